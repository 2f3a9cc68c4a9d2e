"""feedcheck inspect"""

import argparse

from feedcheck.base.errors import Fault, InputError
from feedcheck.base.host_names import fold_names
from feedcheck.cli.common import Commands, add_command, add_options, options_in, show
from feedcheck.experiments.inspect.settings import InspectSettings

_GROUPS = {
    "common options": "verify gpus hosts",
    "the data": "format sample_size sample_files sequence_length clip_seconds",
}
_EXAMPLES = {
    "Describe a dataset and its mount": "feedcheck inspect /mnt/data",
    "Look for damaged samples": "feedcheck inspect /mnt/data --verify",
}


def add(commands: Commands) -> None:
    parser = add_command(commands, "inspect", "describe a dataset and its mount, with advice", _inspect, _EXAMPLES)
    parser.usage = "%(prog)s DATA... [options]"
    parser.add_argument("data", nargs="+", metavar="DATA", help="folders, files, patterns, list files or URLs")
    add_options(parser, InspectSettings, _GROUPS)


def _inspect(arguments: argparse.Namespace) -> int:
    from feedcheck.api.inspecting import inspect_data

    found = inspect_data(arguments.data, options_in(arguments, InspectSettings), progress=True)
    show(found, arguments.json)
    if found.error:
        raise Fault(found.error)
    if lacking := [host.name or host.machine.hostname for host in found.hosts if host.mount is None]:
        raise InputError(f"The data cannot be read on {fold_names(lacking)}. Mount it there, under the same path.")
    return 1 if arguments.verify and found.damaged_count else 0
