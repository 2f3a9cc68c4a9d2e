"""feedcheck accept"""

import argparse
from pathlib import Path

import feedcheck
from feedcheck.acceptance.settings import AcceptSettings
from feedcheck.base.errors import FeedcheckError
from feedcheck.cli.common import Commands, add_command, add_options, options_in, show, where_saved


def add(commands: Commands) -> None:
    parser = add_command(commands, "accept", "hold the storage to what a spec promises", _accept)
    parser.add_argument("spec", metavar="SPEC.toml", help="the checks and their limits")
    add_options(parser, AcceptSettings)


def _accept(arguments: argparse.Namespace) -> int:
    from feedcheck.api.accepting import saved_acceptance
    from feedcheck.runs.folder import SIGN_OFF

    try:
        result = feedcheck.accept(arguments.spec, **options_in(arguments, AcceptSettings))
    except FeedcheckError as error:
        if error.folder:
            show(saved_acceptance(error.folder), arguments.json, where_saved(error.folder / SIGN_OFF))
        raise
    if result is None:  # Under MPI, only rank 0 has it.
        return 0
    show(result, arguments.json, where_saved(Path(result.folder, SIGN_OFF)))
    return int(result.exit_status)
