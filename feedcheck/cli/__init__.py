"""The command line. A command is one module with `add(commands)`; it parses, calls the library and prints.

Commands import the library only when they run, which keeps `--help` quick.
"""

import signal
import sys
from collections.abc import Sequence

from feedcheck import __version__
from feedcheck.base.errors import FeedcheckError, bugs_as_faults
from feedcheck.base.processes import ending_signals
from feedcheck.cli import (
    accept,
    bench,
    catalog,
    compare,
    correlate,
    generate,
    history,
    inspect,
    plan,
    report,
    run,
    size,
    watch,
)
from feedcheck.cli.common import CommandParser, add_general_options, complain, log_to_stderr
from feedcheck.cli.output import tolerate_closed_output

_COMMANDS = (run, bench, generate, inspect, watch, correlate, report, compare, history, accept, size, plan, catalog)


def parsers() -> tuple[CommandParser, dict[str, CommandParser]]:
    """Gives the program's parser, and each command's by its name."""
    parser = CommandParser(
        prog="feedcheck",
        description="Can this storage keep these GPUs busy, and if not, why?",
        examples={
            "Test a dataset's storage": "feedcheck run /mnt/data",
            "List a command's options": "feedcheck run -h",
        },
    )
    parser.add_argument("--version", action="version", version=f"feedcheck {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for command in _COMMANDS:
        command.add(commands)
    for each in commands.choices.values():
        add_general_options(each)
    return parser, commands.choices


def main(argv: Sequence[str] | None = None) -> int:
    parser, _ = parsers()
    tolerate_closed_output()
    for number in ending_signals():
        signal.signal(number, _interrupt)
    try:
        words = list(sys.argv[1:] if argv is None else argv)
        # What follows -- is the watched job's, whatever it looks like.
        split = words.index("--") if words[:1] == ["watch"] and "--" in words else len(words)
        arguments = parser.parse_args(words[:split])
        if words[:1] == ["watch"]:
            arguments.job = words[split + 1 :]
        if "command" not in arguments:
            parser.print_help(sys.stderr)
            return 2
        if arguments.verbose:
            log_to_stderr()
        with bugs_as_faults("the command"):
            status: int = arguments.command(arguments)
            sys.stdout.flush()
        return status
    except FeedcheckError as error:
        complain(str(error))
        return error.exit_status
    except KeyboardInterrupt as interrupt:
        complain(f"interrupted; {interrupt}." if interrupt.args else "interrupted.")
        return 130


def _interrupt(number: int, frame: object) -> None:
    """Later signals are ignored, since they would lose the measurements. Winding up takes a bounded time."""
    for each in ending_signals():
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt
