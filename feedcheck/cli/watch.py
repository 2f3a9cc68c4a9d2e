"""feedcheck watch"""

import argparse
import sys

from feedcheck.cli.common import Commands, add_command, add_options, measure_and_show, options_in
from feedcheck.experiments.watch.settings import WatchSettings


def add(commands: Commands) -> None:
    parser = add_command(commands, "watch", "find what holds up a real job's GPUs, while it runs", _watch)
    parser.usage = "%(prog)s DATA [options] (--duration S | -- COMMAND...)"
    parser.add_argument("data", metavar="DATA", help="the folder that the job reads")
    add_options(parser, WatchSettings)


def _watch(arguments: argparse.Namespace) -> int:
    from feedcheck.api.calls import watch_job

    options = options_in(arguments, WatchSettings)
    # stdout holds one thing only: the JSON if that is asked for, and else the watched command's own output.
    stdout = sys.stderr.fileno() if arguments.json else None
    run = measure_and_show(
        lambda: watch_job(arguments.data, arguments.job, options, progress=True, stdout=stdout),
        arguments.json,
        aside=bool(arguments.job),
    )
    return int(run.exit_status or 0)
