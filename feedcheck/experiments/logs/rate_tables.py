"""Reads a table of times and rates, as Grafana exports it or a script writes it."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedcheck.base.errors import InputError
from feedcheck.base.options import squeeze
from feedcheck.experiments.logs.log_file import LogFile, TableLayout, bare_name, layout_by_header, layout_by_names
from feedcheck.experiments.logs.rate_units import mb_s_of_heading, mb_s_of_unit
from feedcheck.experiments.logs.readings import LoggedValues, ReadLog, picked, refuse_counter
from feedcheck.experiments.logs.settings import LogSettings
from feedcheck.experiments.logs.times import ClockOptions, TimeColumn, require_one_clock

_TIME = re.compile(r"(date)?time(stamp)?(s|ms|utc)?|ts|date|epoch|unixtime")
#: In a table with a row for each mount or host at each time, the columns that say which.
_SERIES = ("series", "mount", "mountpoint", "export", "device", "metric", "host", "hostname", "instance", "node")
_NO_BANDWIDTH = re.compile(r"latency|rtt|await|iops|(?<![a-z])(ops|ms)(?![a-z])", re.IGNORECASE)
_RATE = re.compile(r"\+?(?P<figure>\d[\d.,' \u00a0\u202f]*(?<=\d)(?:[eE][+-]?\d+)?)\s*(?P<unit>[a-zA-Z/]*)")
_PATH = re.compile(r"(?<![\w/])/\w")
_NOT_GIVEN = re.compile(r"|-|#?n/?a|nan|null|undefined", re.IGNORECASE)
#: Figures that show which mark is the decimal one.
_DECIMAL_COMMA = re.compile(r",(\d{1,2}|\d{4,})([eE]|$)|^(0|\d{4,}),|\..*[,.]")
_DECIMAL_POINT = re.compile(r"\.(\d{1,2}|\d{4,})([eE]|$)|^(0|\d{4,})\.|,.*[,.]")


class _RateCell(NamedTuple):
    """A cell, before it is known which mark is the decimal one."""

    figure: str
    #: In MB/s, if the cell has its own.
    unit: float | None


def read_rate_table(log: LogFile, settings: LogSettings, clock: ClockOptions) -> ReadLog:
    layout = _layout(log, settings.read_columns)
    names, time_places = layout.names, _time_places(layout.names)
    series = [place for place, name in enumerate(names) if squeeze(name) in _SERIES]
    places = _rate_places(log, layout, {*time_places, *series}, None if series else settings.mount)
    stamps, labels, rows = TimeColumn(log.name, clock), [], []
    for number, cells in layout.rows(log):
        try:
            layout.require_width(cells)
            rates = [_rate(cells[place]) for place in places.values()]
            stamps.add(" ".join(cells[place] for place in time_places))
        except ValueError as error:
            if not layout.is_filler(cells):
                log.skip(number, (layout.separator or " ").join(cells), str(error))
            continue
        rows.append(rates)
        labels.append(" ".join(cells[place].strip() for place in series))
    remarks, times = log.remarks(len(rows)), stamps.times()
    label = picked(list(dict.fromkeys(labels)), settings.mount, log.name) if series else ""
    own = np.array([each == label for each in labels])
    require_one_clock(times.seconds[own], log.name, clock)
    unread = [
        name for place, name in enumerate(names) if name and place not in {*time_places, *series, *places.values()}
    ]
    if unread and len(np.unique(times.seconds[own])) <= own.sum() / 2:
        raise InputError(
            f"{log.name}: has several rows for each time, perhaps one for each {unread[0]}. "
            "Keep the rows of this server's mount, or name the column that tells them apart series."
        )
    columns = {}
    for (column, place), cells_of_column in zip(places.items(), zip(*rows, strict=True), strict=True):
        unit = settings.read_unit or mb_s_of_heading(names[place]) or mb_s_of_heading(label)
        values = _in_mb_s(cells_of_column, unit, f"{log.name}: the column {names[place]!r}")
        columns[column] = LoggedValues.of(times.seconds[own], values[own])
    heading = names[places["read_mb_s"]]
    refuse_counter(columns["read_mb_s"], f"{label} {heading}", log.name)
    if settings.mount and not label and _PATH.search(heading):
        picked([heading], settings.mount, log.name)
    name = label or settings.mount or heading
    return ReadLog(source=log.name, zone_assumed=times.zone_assumed, remarks=remarks, name=name, columns=columns)


def _layout(log: LogFile, names: Sequence[str] | None) -> TableLayout:
    def is_header(names: Sequence[str]) -> bool:
        return 0 < len(_time_places(names)) < len(names)

    if names and not is_header(names):
        raise InputError("--read-columns: must name a time and a rate, like time,MB/s.")
    if layout := layout_by_names(log, names, "--read-columns") if names else layout_by_header(log, is_header):
        return layout
    raise InputError(
        f"{log.name}: is not from nfsiostat or iostat, and has no header with a time and a rate. "
        "If it is such a table, name its columns, like --read-columns time,MB/s."
    )


def _time_places(names: Sequence[str]) -> list[int]:
    """One column, or one for the date and one for the time of day."""
    bare = [bare_name(name) for name in names]
    if "date" in bare and "time" in bare:
        return [bare.index("date"), bare.index("time")]
    return [place for place, name in enumerate(bare) if _TIME.fullmatch(name)][:1]


def _rate_places(log: LogFile, layout: TableLayout, taken: set[int], wanted: str | None) -> dict[str, int]:
    """The column of the reads, and that of the writes if it plainly belongs to them."""
    names = {
        place: name
        for place, name in enumerate(layout.names)
        if place not in taken and name and not _NO_BANDWIDTH.search(name)
    }
    writes = [place for place, name in names.items() if re.search("writ", name, re.IGNORECASE)]
    others = [place for place in names if place not in writes]
    reads = [place for place in others if re.search("(?<!th)read", names[place], re.IGNORECASE)]
    if not others:
        raise InputError(f"{log.name}: has no column of reads, only {', '.join(layout.names)}. Export the reads too.")
    if len(others) == 1 or (len(reads) == 1 and not wanted):
        return {"read_mb_s": (reads or others)[0]} | ({"write_mb_s": writes[0]} if len(writes) == 1 else {})
    headings = [names[place] for place in others]
    return {"read_mb_s": others[headings.index(picked(headings, wanted, log.name))]}


def _rate(cell: str) -> _RateCell | None:
    if _NOT_GIVEN.fullmatch(text := cell.strip()):
        return None
    found = _RATE.fullmatch(text)
    unit = mb_s_of_unit(found["unit"]) if found and found["unit"] else None
    if not found or (found["unit"] and not unit):
        raise ValueError(f"has {text!r} for a rate")
    return _RateCell(re.sub(r"['\s]", "", found["figure"]), unit)


def _in_mb_s(rates: Sequence[_RateCell | None], unit: float | None, where: str) -> np.ndarray:
    given = [rate for rate in rates if rate]
    if unit is None and (bare := next((x for x in given if not x.unit and x.figure.strip("0.,")), None)):
        raise InputError(f"{where} has figures like {bare.figure} with no unit. Give it, like --read-unit B/s or MB/s.")
    marks = str.maketrans(",", ".", ".") if _has_decimal_commas([x.figure for x in given], where) else {ord(","): None}
    try:
        values = np.array([float(x.figure.translate(marks)) * (x.unit or unit or 0) if x else math.nan for x in rates])
    except ValueError as error:
        raise InputError(f"{where} has a figure that cannot be read ({error}). Correct it.") from None
    if np.isinf(values).any():
        raise InputError(f"{where} has a figure that is too large for a rate. Correct it.")
    return values


def _has_decimal_commas(figures: Sequence[str], where: str) -> bool:
    with_comma = next((figure for figure in figures if "," in figure), None)
    commas, points = (any(map(pattern.search, figures)) for pattern in (_DECIMAL_COMMA, _DECIMAL_POINT))
    if with_comma and commas == points:
        raise InputError(
            f"{where} has {with_comma}, whose comma may mark decimals or thousands. "
            "Export it without formatting, or with decimal points."
        )
    return commas and not points
