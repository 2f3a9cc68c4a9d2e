"""Declares an option once, for the command line, the Python call and files alike.

A parser takes what the user gave and returns the value, or raises ValueError with the end of a
sentence that begins with that value.
"""

import dataclasses
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from feedcheck.base.errors import InputError, suggestion
from feedcheck.base.secrets import safe_to_echo
from feedcheck.base.units import parse_quantity

T = TypeVar("T")
Parser = Callable[[object], Any]
_MOST_QUOTED = 120


class UnquotedValueError(ValueError):
    """A parser raises it for a value that may hold a secret, which the message then leaves out."""


class Name(str):
    """A built-in name, given for an option that also takes a path."""

    #: Where a file of this name would lie, had the user meant one.
    folder = ""

    def beside(self, folder: Path) -> "Name":
        name = Name(self)
        name.folder = str(folder)
        return name


def option(
    default: Any,
    parse: Parser,
    help: str = "",
    metavar: str | None = None,
    names_file: Callable[[str], bool] | None = None,
) -> Any:
    """`names_file` says whether a value names a file, which a spec then finds from its own folder."""
    metadata = {"parse": parse, "help": help, "metavar": metavar, "names_file": names_file}
    return dataclasses.field(default=default, metadata=metadata)


def always(value: str) -> bool:
    """The `names_file` of an option whose every value is a path."""
    return True


def found_from(folder: Path, settings: T) -> T:
    """Gives the same settings, with the files that they name found from `folder`."""
    paths = {
        field.name: value.beside(folder) if isinstance(value, Name) else str(folder / value)
        for field in dataclasses.fields(settings)  # type: ignore[arg-type]
        if (value := getattr(settings, field.name)) and (names_file := field.metadata["names_file"])
        if isinstance(value, str) and names_file(value)
    }
    return dataclasses.replace(settings, **paths)  # type: ignore[type-var]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def key_of(typed: str) -> str:
    return re.sub(r"[-\s]+", "_", typed.strip().lower())


def keyed(table: object, where: str) -> dict[str, Any]:
    """A file's table, with its keys as we spell them."""
    if not isinstance(table, Mapping):
        raise InputError(f"{where} must be a table: a [heading] with key = value lines below it.")
    values: dict[str, Any] = {}
    for key, value in table.items():
        if not isinstance(key, str):
            raise InputError(f"{where} {key!r} is not a name. Write it in quotes.")
        if key_of(key) in values:
            raise InputError(f"{where} {key} is given twice. Keep one.")
        values[key_of(key)] = value
    return values


def fill(cls: type[T], values: Mapping[str, object], where: Callable[[str], str] = flag) -> T:
    """Builds a dataclass of options. None means the default; `where` names a key in messages."""
    fields = {field.name: field for field in dataclasses.fields(cls) if field.metadata}  # type: ignore[arg-type]
    parsed: dict[str, object] = {}
    for key, value in values.items():
        name = key_of(key)
        if name not in fields:
            raise InputError(f"{where(key)} is not a setting. {suggestion(name, fields)}")
        if name in parsed:
            raise InputError(f"{where(key)} is given twice. Keep one.")
        if value is not None:
            parsed[name] = parse_value(fields[name].metadata["parse"], value, where(key))
    return cls(**parsed)


def holds_huge_integer(value: object) -> bool:
    """Python refuses to print an integer of thousands of digits, so no message could quote it."""
    if isinstance(value, dict | list | tuple):
        return any(map(holds_huge_integer, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and abs(value) >= 10**30


def parse_value(parse: Parser, value: object, where: str) -> Any:
    if holds_huge_integer(value):
        raise InputError(f"{where}: is a number of over 30 digits. Give a smaller one.")
    try:
        return parse(value)
    except ValueError as error:
        subject = "it" if isinstance(error, UnquotedValueError) else quoted(value)
        raise InputError(f"{where}: {subject} {str(error).rstrip('.')}.") from None


def quoted(value: object) -> str:
    """A value as a message shows it: with no login, and cut short if it is long."""
    whole = safe_to_echo(repr(value))
    return whole if len(whole) <= _MOST_QUOTED else f"{whole[:_MOST_QUOTED]}..."


def squeeze(name: str) -> str:
    """A name without the case and punctuation in which people differ: ResNet-50 is resnet50."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-")


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("must be text, in quotes and not empty")
    if re.search(r"[\x00-\x08\x0a-\x1f\ud800-\udfff\ufffe\uffff]", value.strip()):
        raise ValueError("must be one line of plain text")
    return value.strip()


def paragraphs(value: object) -> str:
    """Text that may have several lines."""
    if not isinstance(value, str) or not value.strip():
        return text(value)
    return "\n".join(line.strip() and text(line) for line in value.strip().split("\n"))


def choice(*names: str) -> Parser:
    def parse(value: object) -> str:
        for name in names:
            if squeeze(str(value)) == squeeze(name):
                return name
        raise ValueError(f"is not known. {suggestion(str(value), names)}")

    return parse


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be true or false")
    return value


def number(value: object) -> float:
    return parse_quantity(value, {"": 1}, "312.5")


def fraction(value: object) -> float:
    return parse_quantity(value, {"": 1, "%": 0.01}, '0.9 or "90%"')


def whole(value: object) -> int:
    parsed = parse_quantity(value, {"": 1}, "8")
    if not parsed.is_integer():
        raise ValueError("must be a whole number")
    return int(parsed)


def whole_of(parse: Parser) -> Parser:
    return lambda value: whole(parse(value))


def within(parse: Parser, low: float, high: float, span: str | None = None) -> Parser:
    def checked(value: object) -> Any:
        parsed = parse(value)
        if not low <= parsed <= high:
            raise ValueError(f"is out of range. Give {span or f'{low:,} to {high:,}'}")
        return parsed

    return checked
