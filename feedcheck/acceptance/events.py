"""Reads the events of a check: the tables under [[check.event]]."""

from dataclasses import dataclass
from itertools import pairwise

from feedcheck.base.errors import InputError
from feedcheck.base.options import UnquotedValueError, fill, keyed, option, switch, text, within
from feedcheck.base.parsers import parse_span
from feedcheck.base.units import parse_seconds
from feedcheck.runtime.failover.plan import PlannedEvent

MAX_EVENTS = 100
_parse_time = within(parse_seconds, 2, 7 * 86_400, "2 s to 7 days, so that there is a rate before it")


def _parse_command(value: object) -> str:
    try:
        return text(value)
    except ValueError as error:
        raise UnquotedValueError(error) from None


@dataclass(frozen=True)
class _EventKeys:
    #: Its name on the sign-off page. By default, `event 1` and so on.
    name: str | None = option(None, text)
    #: When it is due, from 2 s to 7 days after the measurement starts. It is required, and events stand in this order.
    #: It is delayed until the previous event is over.
    at: float | None = option(None, _parse_time)
    #: One line for bash, run in the spec's folder on the host where you run `accept`. It needs `--allow-commands`.
    #: The event has happened if no part of it fails.
    command: str | None = option(None, _parse_command)
    #: In place of a command: what the operator is asked to do. The event has happened once they type `done`.
    prompt: str | None = option(None, text)
    #: How long to wait for the command or the operator, in seconds or with a unit.
    timeout: float = option(900.0, parse_span)
    #: The load should not notice the event at all, as when one cable of a bonded link is pulled.
    seamless: bool = option(False, switch)


def events_in(tables: object, where: str) -> tuple[PlannedEvent, ...]:
    if not isinstance(tables, list):
        raise InputError(f"{where} begin each event with a line [[check.event]], in double brackets.")
    if len(tables) > MAX_EVENTS:
        raise InputError(f"{where} {len(tables):,} events, over the limit of {MAX_EVENTS}. Split the check.")
    events = tuple(_event(table, place, f"{where} event {place}:") for place, table in enumerate(tables, start=1))
    for place, (earlier, later) in enumerate(pairwise(events), start=2):
        if later.at_s < earlier.at_s:
            raise InputError(
                f"{where} event {place}: at {later.at_s:g} s is before the event above it. Give each time from the "
                "start of the load, in rising order."
            )
    return events


def _event(table: object, place: int, where: str) -> PlannedEvent:
    values = keyed(table, where)
    if limit := next((key for key in values if key.startswith(("min_", "max_"))), None):
        raise InputError(f"{where} {limit} is the check's, not the event's. Move it above the first [[check.event]].")
    keys = fill(_EventKeys, values, lambda key: f"{where} {key}")
    if keys.at is None:
        raise InputError(f'{where} it has no time. Add a line like at = "2min".')
    if bool(keys.command) == bool(keys.prompt):
        raise InputError(f'{where} give it either a command = "..." to run, or a prompt = "..." for the operator.')
    return PlannedEvent(keys.name or f"event {place}", keys.at, keys.command, keys.prompt, keys.timeout, keys.seamless)
