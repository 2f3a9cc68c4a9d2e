"""feedcheck compare"""

import argparse

import feedcheck
from feedcheck.base.parsers import USUAL_MAX_LOSS
from feedcheck.cli.common import Commands, add_command, show, show_with_page

_EXAMPLES = {
    "Did a change make a difference?": "feedcheck compare before after --out change.html",
    "Exit with 1 if anything is over 10 % worse": "feedcheck compare go-live last-night --max-loss 10%",
}


def add(commands: Commands) -> None:
    parser = add_command(commands, "compare", "set runs side by side, with their uncertainty", _compare, _EXAMPLES)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="run folders, the baseline first")
    parser.add_argument(
        "--max-loss",
        nargs="?",
        const=USUAL_MAX_LOSS,
        metavar="FRACTION",
        help="exit as accept does, and fail if a figure is clearly worse by more than this (10%% if none follows)",
    )
    parser.add_argument("--out", metavar="FILE", help="also write an HTML page")


def _compare(arguments: argparse.Namespace) -> int:
    comparison = feedcheck.compare(*arguments.runs, max_loss=arguments.max_loss)
    if arguments.out:
        show_with_page(comparison, arguments.json, lambda: comparison.report(arguments.out))
    else:
        show(comparison, arguments.json, "For a page, add --out FILE.html.")
    return int(comparison.exit_status)
