"""feedcheck watch"""

import argparse
import sys
from functools import partial

from feedcheck.base.errors import FeedcheckError, bugs_as_faults
from feedcheck.cli.common import Commands, add_command, add_options, complain, measure_and_show, options_in
from feedcheck.experiments.watch.settings import WatchSettings

_GROUPS = {
    "common options": "duration record hosts out",
    "what the storage can give": "supply supply_from",
}
_EXAMPLES = {
    "Start a job, and watch it until it ends": "feedcheck watch /mnt/data -- python train.py",
    "Watch a job that is already running": "feedcheck watch /mnt/data --duration 5min",
    "Record a job, for run --workload": "feedcheck watch /mnt/data --record job.toml -- python train.py",
}


def add(commands: Commands) -> None:
    parser = add_command(commands, "watch", "find what holds up a real job's GPUs, while it runs", _watch, _EXAMPLES)
    parser.usage = "%(prog)s DATA [options] (--duration S | -- COMMAND...)"
    parser.add_argument("data", metavar="DATA", help="the folder that the job reads")
    add_options(parser, WatchSettings, _GROUPS)


def _watch(arguments: argparse.Namespace) -> int:
    from feedcheck.api.calls import watch_job

    options = options_in(arguments, WatchSettings)
    # stdout holds one thing only: the JSON if that is asked for, and else the watched command's own output.
    stdout = sys.stderr.fileno() if arguments.json else None
    job_status: int | None = None

    def note_exit(status: int | None) -> None:
        nonlocal job_status
        job_status = status

    watch = partial(watch_job, arguments.data, arguments.job, options, progress=True, stdout=stdout, on_exit=note_exit)
    try:
        with bugs_as_faults("the watch"):
            measure_and_show(watch, arguments.json, aside=bool(arguments.job))
            sys.stdout.flush()
    except FeedcheckError as error:
        if job_status is None:
            raise
        # A scheduler acts on the job's status, so the watch's own trouble must not change it.
        complain(str(error))
    return 0 if job_status is None else job_status
