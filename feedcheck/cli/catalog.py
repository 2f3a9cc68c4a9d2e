"""feedcheck catalog"""

import argparse

import feedcheck
from feedcheck.cli.common import Commands, add_command, print_json, show

_EXAMPLES = {
    "List everything": "feedcheck catalog",
    "Show one entry, with its sources": "feedcheck catalog dgx-h100",
}


def add(commands: Commands) -> None:
    parser = add_command(commands, "catalog", "list the hardware and the workloads, with sources", _catalog, _EXAMPLES)
    parser.add_argument("name", nargs="?", metavar="NAME", help="one piece of hardware, with each figure's source")
    parser.add_argument("--catalog", metavar="FILE", help="your own catalog file, which adds and overrides entries")


def _catalog(arguments: argparse.Namespace) -> int:
    found = feedcheck.catalog(arguments.name, catalog=arguments.catalog)
    if arguments.json:
        print_json(found.to_dict())
    else:
        show(found, as_json=False)
    return 0
