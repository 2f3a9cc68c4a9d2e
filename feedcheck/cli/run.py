"""feedcheck run"""

import argparse

import feedcheck
from feedcheck.cli.common import Commands, add_command, add_options, measure_and_show, options_in
from feedcheck.experiments.training.settings import RunSettings


def add(commands: Commands) -> None:
    parser = add_command(commands, "run", "measure whether storage keeps GPUs busy", _run)
    parser.add_argument(
        "data",
        nargs="*",
        metavar="DATA",
        help="folders, files, patterns, list files or URLs (default: a small dataset on the local disk)",
    )
    add_options(parser, RunSettings)


def _run(arguments: argparse.Namespace) -> int:
    measure_and_show(
        lambda: feedcheck.run(arguments.data or None, **options_in(arguments, RunSettings)), arguments.json
    )
    return 0
