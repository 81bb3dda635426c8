"""`statsagg run`: runs a script with its loaders watched, and ends with the report."""

import argparse
import contextlib
import sys
import time
from pathlib import Path

from statsagg._cli import terminal
from statsagg._cli.reading import read_reports
from statsagg._probes import machine
from statsagg._watch.script import run_script

HELP = "run a script, watching every DataLoader in it"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--logdir", type=Path, metavar="DIR", help="default: runs/ and its name")
    # One argument, since argparse would take a `--` that follows a separate SCRIPT for its own.
    parser.add_argument("script", nargs=argparse.PARSER, metavar="SCRIPT", help="and its arguments")


def main(options: argparse.Namespace) -> int:
    script, *args = options.script[options.script[0] == "--" :]
    logdir = (options.logdir or Path("runs", Path(script).stem)).absolute()
    began, errors = time.time(), sys.stderr
    try:
        status = run_script(script, args, logdir)
    except (OSError, ValueError) as error:
        terminal.say(f"error: {error}")
        return 2
    if not machine.rank() and not machine.watching_is_off():
        # The script may have replaced or closed stderr, and its status stands whatever happens.
        with contextlib.redirect_stderr(errors), contextlib.suppress(OSError, ValueError):
            _report_on_run(logdir, began)
    return status


def _report_on_run(logdir: Path, began: float) -> None:
    try:
        reports = read_reports([logdir], None, began)
    except (OSError, ValueError):
        terminal.say(f"nothing to report: no DataLoader wrote statistics to {logdir}")
    else:
        terminal.print_reports(terminal.console(sys.stderr), reports)
        terminal.say(f"to see it drawn: tensorboard --logdir {logdir}")
