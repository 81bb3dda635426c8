"""`statsagg report`: the diagnosis of a logdir, or of TensorFlow profiles."""

import argparse
import sys
from pathlib import Path

from statsagg._cli import terminal
from statsagg._cli.reading import read_reports
from statsagg._picture.page import report_page

HELP = "diagnose a logdir or TensorFlow profiles"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    parser.add_argument("--pipeline", metavar="NAME", help="report on this pipeline alone")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page that draws it")


def main(options: argparse.Namespace) -> int:
    reports = read_reports(options.paths, options.pipeline)
    if options.html is not None:
        options.html.write_text(report_page(reports), encoding="utf-8")
    out = terminal.console(sys.stdout)
    if options.json:
        terminal.print_json(out, reports[0].to_dict())
    else:
        terminal.print_reports(out, reports)
    return 0
