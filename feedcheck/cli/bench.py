"""feedcheck bench"""

import argparse

import feedcheck
from feedcheck.cli.common import Commands, add_command, add_options, measure_and_show, options_in
from feedcheck.experiments.bench.settings import BenchSettings


def add(commands: Commands) -> None:
    parser = add_command(commands, "bench", "measure writes, reads, metadata, checkpoints and model loads", _bench)
    parser.add_argument(
        "folder", nargs="?", metavar="DIR", help="a folder on the storage to test, which is left as it was"
    )
    add_options(parser, BenchSettings)


def _bench(arguments: argparse.Namespace) -> int:
    measure_and_show(lambda: feedcheck.bench(arguments.folder, **options_in(arguments, BenchSettings)), arguments.json)
    return 0
