"""The keys of a site file, besides the options of `size`."""

import datetime
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from feedcheck.base.options import number, option, switch, text, whole, whole_of, within
from feedcheck.base.units import parse_kg, parse_kw, parse_units
from feedcheck.sizing.planning.record import FEEDS
from feedcheck.sizing.settings import ClusterSettings, parse_servers

_MOST_PHASES = 20
_parse_price = within(number, 0, 1e12)


def _parse_phases(value: object) -> tuple[int, ...]:
    parts = re.split("[,;]", value) if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
    counts = tuple(map(parse_servers, parts))
    if any(later <= earlier for earlier, later in pairwise(counts)):
        raise ValueError("does not rise. Give the servers that the site has in all after each phase, like [48, 96]")
    if len(counts) > _MOST_PHASES:
        raise ValueError(f"is over the limit of {_MOST_PHASES} phases. Join some")
    return counts


def _parse_date(value: object) -> str:
    """Text is printed as it was typed, so no way of writing a date can be misread."""
    return value.isoformat()[:10] if isinstance(value, datetime.date) else text(value)


def _parse_version(value: object) -> str:
    return text(str(value) if type(value) in (int, float) else value)


@dataclass(frozen=True)
class RackLimits:
    """The keys of a [rack], or of each [[rack]]."""

    #: The name of this kind of rack. Of several, the default is `kind 1` and so on.
    name: str | None = option(None, text)
    #: How many such racks there is room for. By default, as many as are needed.
    count: int | None = option(None, within(whole, 1, 10_000))
    #: A rack's height.
    units: int = option(42, within(whole_of(parse_units), 1, 100))
    #: The most that a rack may draw, also with one of its feeds down. It is required.
    power_kw: float | None = option(None, within(parse_kw, 0.1, 500))
    #: The most heat per rack. By default, `power_kw`.
    cooling_kw: float | None = option(None, within(parse_kw, 0.1, 500))
    #: The most load per rack. By default an assumed 1,000, or the weight of a heavier whole-rack system that it can
    #: power.
    weight_kg: float | None = option(None, within(parse_kg, 1, 10_000))
    #: The power feeds of each rack, 2 to 8. By default, as many as the devices in these racks need.
    feeds: int | None = option(None, within(whole, 2, len(FEEDS)))
    #: The racks in a row. By default, `count` if that is 24 or less, and else 10.
    per_row: int | None = option(None, within(whole, 1, 100))
    #: The racks and their PDUs are already there.
    owned: bool = option(False, switch)
    #: Of a rack.
    price: float | None = option(None, _parse_price)
    #: Of each of its PDUs.
    pdu_price: float | None = option(None, _parse_price)


@dataclass(frozen=True)
class Site(ClusterSettings):
    name: str = option("Site", text, "the site's name")
    author: str | None = option(None, text, "who makes the proposal")
    version: str = option("1", _parse_version, "the proposal's version (default: 1)")
    #: The proposal's date. One in quotes is printed as it is.
    date: str | None = option(None, _parse_date, "the proposal's date (default: today)")
    #: The servers that the site has in all after each phase, like `[48, 96]`. By default there is one phase.
    phases: tuple[int, ...] = option((), _parse_phases, "the servers that the site has after each phase")
    #: The management switch, from the catalog. By default a Nexus 3048 with Cisco switches, and else an SN2201.
    management_switch: str | None = option(None, text, "a switch from the catalog")
    spine_uplinks: int = option(0, within(whole, 0, 512), "ports of each leaf to keep free (default: 0)")
    currency: str | None = option(None, text, "that of the prices (default: the catalog's)")
    #: One `[rack]`, or a `[[rack]]` for each kind of rack. Each has the keys of the table below.
    rack: tuple[Mapping[str, Any], ...] = option(
        (), lambda tables: tables, "the racks' limits, or a list of their kinds"
    )
