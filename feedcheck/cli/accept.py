"""feedcheck accept"""

import argparse
import shlex
from pathlib import Path

import feedcheck
from feedcheck.acceptance.settings import AcceptSettings
from feedcheck.base.errors import FeedcheckError, Interrupted
from feedcheck.base.options import flag
from feedcheck.cli.common import (
    Commands,
    add_command,
    add_options,
    complain,
    options_in,
    show,
    show_measured_before,
    where_saved,
)
from feedcheck.runs.codes import Code

_EXAMPLES = {
    "Check a spec and its mounts, and measure nothing": "feedcheck accept spec.toml --dry-run",
    "Run it from 16 servers": "feedcheck accept spec.toml --hosts 'dgx[01-16]' --out row7",
    "Has the storage become slower since then?": "feedcheck accept spec.toml --baseline row7 --max-loss 10%",
    "Go on after an interruption": "feedcheck accept --resume row7",
}


def add(commands: Commands) -> None:
    parser = add_command(commands, "accept", "hold the storage to what a spec promises", _accept, _EXAMPLES)
    parser.usage = "%(prog)s [SPEC.toml] [options]"
    parser.add_argument("spec", nargs="?", metavar="SPEC.toml", help="the checks and their limits")
    add_options(parser, AcceptSettings)


def _accept(arguments: argparse.Namespace) -> int:
    from feedcheck.runs.folder import SIGN_OFF

    try:
        result = feedcheck.accept(arguments.spec, **options_in(arguments, AcceptSettings))
    except Interrupted as interrupt:
        for check in feedcheck.load(interrupt.folder).checks:
            for warning in (each for each in check.warnings if each.code == Code.EVENTS_UNFINISHED):
                complain(f"{check.name}: {warning.message}")
        _say_how_to_resume(interrupt.folder, arguments)
        raise
    except FeedcheckError as error:
        show_measured_before(error, SIGN_OFF, arguments.json)
        raise
    if result is None:  # Under MPI, only rank 0 has it.
        return 0
    saved = [] if arguments.dry_run else [where_saved(Path(result.folder, SIGN_OFF))]
    show(result, arguments.json, *saved)
    if not arguments.dry_run and any(check.outcome == "fault" and not check.finished for check in result.checks):
        _say_how_to_resume(result.folder, arguments)
    return int(result.exit_status)


def _say_how_to_resume(folder: Path | str, arguments: argparse.Namespace) -> None:
    flags = [flag(name) for name in ("allow_commands", "mpi") if getattr(arguments, name)]
    flags += ["--hosts", arguments.hosts] if arguments.hosts else []
    complain(f"To go on: {shlex.join(['feedcheck', 'accept', '--resume', str(folder), *flags])}")
