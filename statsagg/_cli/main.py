"""Parses the command line and runs one command."""

import argparse
import contextlib
import io
import json
import sys
import time
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from statsagg._cli import demo, terminal
from statsagg._diagnosis.diagnose import diagnose, models_from_paths
from statsagg._diagnosis.report import Report, reports_on
from statsagg._picture.page import report_page
from statsagg._probes import machine
from statsagg._watch.script import run_script

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    if options.name == "run":  # The script's errors and output are its own.
        return _run(options)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options.command(options)
    except (OSError, ValueError) as error:
        _say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="statsagg", description="Find out whether training waits for data, and what to change."
    )
    parser.add_argument("--version", action="version", version=version("statsagg"))
    commands = parser.add_subparsers(dest="name", required=True, metavar="COMMAND")

    shown = commands.add_parser("demo", help="train a small model on text files, and watch it")
    shown.add_argument(
        "data_dir", nargs="?", type=Path, metavar="DATA_DIR", help="default: Python's own sources"
    )
    shown.add_argument(
        "--logdir", type=Path, default=Path("runs/demo"), metavar="DIR", help="default: runs/demo"
    )
    shown.add_argument("--no-serve", action="store_true", help="do not start TensorBoard")
    shown.set_defaults(command=_demo)

    run = commands.add_parser("run", help="run a script, watching every DataLoader in it")
    run.add_argument("--logdir", type=Path, metavar="DIR", help="default: runs/ and its name")
    # One argument, since argparse would take a `--` that follows a separate SCRIPT for its own.
    run.add_argument("script", nargs=argparse.PARSER, metavar="SCRIPT", help="and its arguments")

    report = commands.add_parser("report", help="diagnose a logdir or TensorFlow profiles")
    report.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    report.add_argument("--pipeline", metavar="NAME", help="report on this pipeline alone")
    report.add_argument("--json", action="store_true", help="print the report as JSON")
    report.add_argument("--html", type=Path, metavar="FILE", help="also write a page that draws it")
    report.set_defaults(command=_report)
    return parser


def _demo(options: argparse.Namespace) -> None:
    snapshot = demo.train(options.data_dir, options.logdir)
    console = terminal.console(sys.stdout)
    terminal.print_statistics(console, snapshot)
    terminal.print_reports(console, [diagnose(snapshot)])
    if options.no_serve:
        console.print(terminal.plain(f"To see it drawn: tensorboard --logdir {options.logdir}"))
    else:
        demo.serve(options.logdir)


def _run(options: argparse.Namespace) -> int:
    script, *args = options.script[options.script[0] == "--" :]
    logdir = (options.logdir or Path("runs", Path(script).stem)).absolute()
    began, errors = time.time(), sys.stderr
    try:
        status = run_script(script, args, logdir)
    except (OSError, ValueError) as error:
        _say(f"error: {error}")
        return 2
    if not machine.rank() and not machine.watching_is_off():
        # The script may have replaced or closed stderr, and its status stands whatever happens.
        with contextlib.redirect_stderr(errors), contextlib.suppress(OSError, ValueError):
            _report_on_run(logdir, began)
    return status


def _report_on_run(logdir: Path, began: float) -> None:
    try:
        reports = _reports([logdir], None, began)
    except (OSError, ValueError):
        _say(f"nothing to report: no DataLoader wrote statistics to {logdir}")
    else:
        terminal.print_reports(terminal.console(sys.stderr), reports)
        _say(f"to see it drawn: tensorboard --logdir {logdir}")


def _report(options: argparse.Namespace) -> None:
    reports = _reports(options.paths, options.pipeline)
    if options.json:
        print(json.dumps(reports[0].to_dict(), indent=2))
    else:
        terminal.print_reports(terminal.console(sys.stdout), reports)
    if options.html is not None:
        options.html.write_text(report_page(reports), encoding="utf-8")


def _reports(paths: list[Path], pipeline: str | None, since: float | None = None) -> list[Report]:
    with warnings.catch_warnings(record=True) as caught, terminal.progress("Reading") as advance:
        warnings.simplefilter("always", RuntimeWarning)
        models = models_from_paths(paths, since, None, advance)
    for warning in caught:
        _say(f"warning: {str(warning.message).removeprefix('statsagg: ')}")
    return list(reports_on(models, pipeline))


def _say(message: str) -> None:
    print(f"statsagg: {terminal.printable(message)}", file=sys.stderr)
