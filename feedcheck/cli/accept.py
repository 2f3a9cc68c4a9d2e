"""feedcheck accept"""

import argparse
import os

import feedcheck
from feedcheck.acceptance.settings import AcceptSettings
from feedcheck.cli.common import Commands, add_command, add_options, options_in, show


def add(commands: Commands) -> None:
    parser = add_command(commands, "accept", "hold the storage to what a spec promises", _accept)
    parser.add_argument("spec", metavar="SPEC.toml", help="the checks and their limits")
    add_options(parser, AcceptSettings)


def _accept(arguments: argparse.Namespace) -> int:
    from feedcheck.runs.folder import SIGN_OFF

    result = feedcheck.accept(arguments.spec, **options_in(arguments, AcceptSettings))
    if result is None:  # Under MPI, only rank 0 has it.
        return 0
    show(result, arguments.json, f"Page: {os.path.join(result.folder, SIGN_OFF)}")
    return int(result.exit_status)
