"""feedcheck report"""

import argparse

import feedcheck
from feedcheck.base.units import printable
from feedcheck.cli.common import Commands, add_command, print_json


def add(commands: Commands) -> None:
    parser = add_command(commands, "report", "write a run's HTML page again", _report)
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("--out", metavar="FILE", help="where to write it (default: report.html in the run folder)")


def _report(arguments: argparse.Namespace) -> int:
    page = str(feedcheck.load(arguments.run).report(arguments.out))
    if arguments.json:
        print_json({"report": page})
    else:
        print(printable(page))
    return 0
