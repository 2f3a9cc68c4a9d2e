"""What the commands share."""

import argparse
import dataclasses
import json
import logging
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from feedcheck.base.errors import Fault, FeedcheckError, InputError, Interrupted, bugs_as_faults
from feedcheck.base.options import flag, switch
from feedcheck.base.secrets import safe_to_echo
from feedcheck.base.units import printable

if TYPE_CHECKING:
    import feedcheck
    from feedcheck.api.base import Result

Commands: TypeAlias = "argparse._SubParsersAction[CommandParser]"
_Group: TypeAlias = argparse._ActionsContainer
GENERAL_OPTIONS = "options of every command"


class _StoreOnce(argparse.Action):
    """Refuses a second value, where argparse would drop the first without a word."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        if option and getattr(namespace, self.dest) not in (self.default, values):
            parser.error(f"{option} is given twice. Give it once. If it takes a list, join the values with commas")
        setattr(namespace, self.dest, values)


class _SwitchOnce(argparse.BooleanOptionalAction):
    """Refuses a switch beside its opposite."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        earlier = getattr(namespace, self.dest)
        super().__call__(parser, namespace, values, option)
        if earlier not in (None, getattr(namespace, self.dest)):
            parser.error(f"{' and '.join(self.option_strings)} are both given. Keep one")


class CommandParser(argparse.ArgumentParser):
    def __init__(self, examples: Mapping[str, str] | None = None, **keywords: Any) -> None:
        """`examples` are whole command lines, each under what it does. They end the help."""
        self.examples = examples or {}
        #: The dataclass that declares its options, if one does.
        self.settings: Any = None
        shown = "".join(f"\n  # {purpose}\n  {line}" for purpose, line in self.examples.items())
        super().__init__(
            allow_abbrev=False,  # An abbreviation that works today would break when an option is added.
            epilog=f"examples:{shown}" if shown else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **keywords,
        )
        self.register("action", None, _StoreOnce)

    def error(self, message: str) -> NoReturn:
        hint = " In bench, that is --queue-depth." if "--iodepth" in message else ""
        raise InputError(f"{safe_to_echo(message)}.{hint} See {self.prog} --help.")


def add_command(
    commands: Commands,
    name: str,
    help: str,
    function: Callable[[argparse.Namespace], int],
    examples: Mapping[str, str] | None = None,
) -> CommandParser:
    description = help[0].upper() + help[1:] + "."
    parser = commands.add_parser(name, help=help, description=description, examples=examples, add_help=False)
    parser.set_defaults(command=function)
    return parser


def add_options(parser: CommandParser, settings: Any, groups: Mapping[str, str] | None = None) -> _Group:
    """`groups` has the titles that the help shows, each with the names of its options.

    The options that it does not name come last, in the group that is returned.
    """
    parser.settings = settings
    fields = {field.name: field for field in dataclasses.fields(settings)}
    for title, names in (groups or {}).items():
        group = parser.add_argument_group(title)
        for name in names.split():
            _add_option(group, fields.pop(name))
    others = parser.add_argument_group("other options") if groups else parser
    for field in fields.values():
        _add_option(others, field)
    return others


def _add_option(group: _Group, field: dataclasses.Field[Any]) -> None:
    if field.metadata["parse"] is switch:
        action: Any = "store_true" if field.default is False else _SwitchOnce
        group.add_argument(flag(field.name), action=action, default=None, help=field.metadata["help"])
    else:
        group.add_argument(flag(field.name), metavar=field.metadata["metavar"], help=field.metadata["help"])


def add_general_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(GENERAL_OPTIONS)
    group.add_argument("--json", action="store_true", help="print one JSON document on stdout, and the rest on stderr")
    group.add_argument("--verbose", action="store_true", help="say on stderr why each stage runs")
    group.add_argument("-h", "--help", action="help", help="show this help")


def options_in(arguments: argparse.Namespace, settings: Any) -> dict[str, Any]:
    return {field.name: getattr(arguments, field.name) for field in dataclasses.fields(settings)}


def show(result: "Result", as_json: bool, *last_lines: str, aside: bool = False) -> None:
    """Prints the answer in words, and then `last_lines`. They go to stderr with `as_json` or `aside`."""
    from rich.console import Console

    from feedcheck.reports.terminal import print_answer, say

    console = Console(stderr=as_json or aside)
    print_answer(console, result._answer())
    for line in last_lines:
        say(console, line)
    if as_json:
        print_json(result.to_dict())


def show_with_page(result: "Result", as_json: bool, write_page: Callable[[], object]) -> None:
    """`write_page` gives the page's path. The answer is printed even if a full disk or a bug stops it."""
    try:
        with bugs_as_faults("the drawing of the page"):
            page = write_page()
    except Fault:
        show(result, as_json)
        raise
    show(result, as_json, f"Page: {page}")


def measure_and_show(measure: Callable[[], "feedcheck.Run"], as_json: bool, aside: bool = False) -> "feedcheck.Run":
    """If the run fails, this shows what it had measured by then, and raises the error."""
    from feedcheck.runs.folder import REPORT

    try:
        run = measure()
    except (FeedcheckError, Interrupted) as error:
        show_measured_before(error, REPORT, as_json, aside)
        raise
    if run is not None:  # Under MPI, only rank 0 has it.
        show(run, as_json, where_saved(run.folder / REPORT), aside=aside)
    return run


def show_measured_before(error: FeedcheckError | Interrupted, page: str, as_json: bool, aside: bool = False) -> None:
    from feedcheck.api.calls import measured_before

    if error.folder and (result := measured_before(error)):
        where = "This answer could not be saved." if error.unsaved else where_saved(error.folder / page)
        show(result, as_json, where, aside=aside)


def where_saved(page: Path) -> str:
    return f"Page: {page}" if page.is_file() else f"Saved in {page.parent}, without a page."


def log_to_stderr() -> None:
    handler = logging.StreamHandler(_CurrentStderr())
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logging.getLogger("feedcheck").addHandler(handler)
    logging.getLogger("feedcheck").setLevel(logging.INFO)


class _CurrentStderr:
    """A live progress line replaces sys.stderr for a while, so that other lines are printed above it."""

    def write(self, line: str) -> None:
        sys.stderr.write(line)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def complain(message: str) -> None:
    print(f"feedcheck: {printable(message)}", file=sys.stderr)
