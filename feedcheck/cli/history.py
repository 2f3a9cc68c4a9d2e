"""feedcheck history"""

import argparse

import feedcheck
from feedcheck.cli.common import Commands, add_command, show_with_page

_EXAMPLES = {
    "When did the storage get slower, and what changed then?": "feedcheck history feedcheck-runs",
}


def add(commands: Commands) -> None:
    parser = add_command(commands, "history", "plot each figure over time, and mark its changes", _history, _EXAMPLES)
    parser.add_argument(
        "folder",
        nargs="?",
        default="feedcheck-runs",
        metavar="FOLDER",
        help="holds the results (default: feedcheck-runs)",
    )
    parser.add_argument(
        "--out",
        metavar="FILE",
        help="where to write the page (default: history.html in FOLDER, but never in a result)",
    )


def _history(arguments: argparse.Namespace) -> int:
    history = feedcheck.history(arguments.folder)
    show_with_page(history, arguments.json, lambda: history.report(arguments.out))
    return 0
