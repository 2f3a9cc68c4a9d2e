"""feedcheck compare"""

import argparse

import feedcheck
from feedcheck.cli.common import Commands, add_command, show, show_with_page

_EXAMPLES = {
    "Did a change make a difference?": "feedcheck compare before after --out change.html",
}


def add(commands: Commands) -> None:
    parser = add_command(commands, "compare", "set runs side by side, with their uncertainty", _compare, _EXAMPLES)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="run folders, the baseline first")
    parser.add_argument("--out", metavar="FILE", help="also write an HTML page")


def _compare(arguments: argparse.Namespace) -> int:
    comparison = feedcheck.compare(*arguments.runs)
    if arguments.out:
        show_with_page(comparison, arguments.json, lambda: comparison.report(arguments.out))
    else:
        show(comparison, arguments.json, "For a page, add --out FILE.html.")
    return 0
