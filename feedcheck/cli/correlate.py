"""feedcheck correlate"""

import argparse

import feedcheck
from feedcheck.cli.common import Commands, add_command, add_options, measure_and_show, options_in
from feedcheck.experiments.logs.settings import LogSettings


def add(commands: Commands) -> None:
    parser = add_command(
        commands, "correlate", "set a past job's GPU utilization against its reads, from logs", _correlate
    )
    parser.usage = (
        "%(prog)s (--gpu-log FILE --read-log FILE | --prometheus URL --host NAME --start T --end T) [options]"
    )
    add_options(parser, LogSettings)


def _correlate(arguments: argparse.Namespace) -> int:
    measure_and_show(lambda: feedcheck.correlate(**options_in(arguments, LogSettings)), arguments.json)
    return 0
