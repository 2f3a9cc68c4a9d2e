"""Reads a table of times and rates, as Grafana exports it or a script writes it.

"1.250" may be one and a quarter, or over a thousand. So each cell is read both ways, and the table as a whole decides.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedcheck.base.errors import InputError
from feedcheck.base.options import squeeze
from feedcheck.experiments.logs.log_file import LogFile
from feedcheck.experiments.logs.rate_units import mb_s_of_heading, mb_s_of_unit
from feedcheck.experiments.logs.readings import RARE_MB_S, LoggedValues, ReadLog, picked, read_log_of, refuse_counter
from feedcheck.experiments.logs.settings import LogSettings
from feedcheck.experiments.logs.tables import (
    NOT_GIVEN,
    TableChunk,
    TableLayout,
    chunks_of,
    each_distinct,
    layout_by_header,
    layout_by_names,
    time_places,
)
from feedcheck.experiments.logs.times import ClockOptions, TimeColumn, require_one_clock

#: In a table with a row for each mount or host at each time, the columns that say which.
_SERIES = ("series", "mount", "mountpoint", "export", "device", "metric", "host", "hostname", "instance", "node")
_NO_BANDWIDTH = re.compile(r"latency|rtt|await|iops|(?<![a-z])(ops|ms)(?![a-z])", re.IGNORECASE)
_PATH = re.compile(r"(?<![\w/])/\w")
_MARKS = {"point": ".", "comma": ","}
_SPACES = r"'\x{2019} \x{a0}\x{2009}\x{202f}"
_RATE = rf"^\+?(?P<figure>[\d.,{_SPACES}]*\d(?:[eE][+-]?\d+)?)[\s{_SPACES}]*(?P<unit>[a-zA-Z/]*)$"
#: The unit of a cell that has none of its own.
_BARE = 0.0


def read_rate_table(log: LogFile, settings: LogSettings, clock: ClockOptions) -> ReadLog:
    layout = _layout(log, settings.read_columns)
    names, of_time = layout.names, time_places(layout.names)
    series = [place for place, name in enumerate(names) if squeeze(name) in _SERIES]
    places = _rate_places(log, layout, {*of_time, *series}, None if series else settings.mount)
    used = {*of_time, *series, *places.values()}
    stamps, mark = TimeColumn(log.name, clock), DecimalMark(settings.decimal_mark)
    rates = {column: RateColumn(place, mark) for column, place in places.items()}
    labels: dict[str, int] = {}
    label_numbers = [np.empty(0)]
    for chunk in chunks_of(log, layout, used):
        for rate in rates.values():
            rate.read(chunk)
        chunk.add_times_to(stamps, of_time)
        for rate in rates.values():
            rate.keep(chunk.good)
        if series:
            cells = chunk.good_cells(*series)
            label_numbers.append(each_distinct(cells, lambda cell: labels.setdefault(cell, len(labels))))
    warnings, times = log.warnings(len(rates["read_mb_s"])), stamps.times()
    label = picked(list(labels), settings.mount, log.name) if series else ""
    own = np.concatenate(label_numbers) == labels[label] if series else np.ones(len(times.seconds), bool)
    require_one_clock(times.seconds[own], log.name, clock)
    unread = [name for place, name in enumerate(names) if name and place not in used]
    if unread and len(np.unique(times.seconds[own])) <= own.sum() / 2:
        raise InputError(
            f"{log.name}: has several rows for each time, perhaps one for each {unread[0]}. "
            "Keep the rows of this server's mount, or name the column that tells them apart series."
        )
    columns = {}
    for column, place in places.items():
        unit = settings.read_unit or mb_s_of_heading(names[place]) or mb_s_of_heading(label)
        values = rates[column].mb_s(own, unit, f"{log.name}: the column {names[place]!r}")
        columns[column] = LoggedValues.of(times.seconds[own], values)
    heading = names[places["read_mb_s"]]
    refuse_counter(columns["read_mb_s"], f"{label} {heading}", log.name)
    if settings.mount and not label and _PATH.search(heading):
        picked([heading], settings.mount, log.name)
    return read_log_of(log.name, label or settings.mount or heading, columns, times.zone_assumed, warnings)


def _layout(log: LogFile, names: Sequence[str] | None) -> TableLayout:
    def is_header(names: Sequence[str]) -> bool:
        return 0 < len(time_places(names)) < len(names)

    if names and not is_header(names):
        raise InputError("--read-columns: must name a time and a rate, like time,MB/s.")
    if layout := layout_by_names(log, names, "--read-columns") if names else layout_by_header(log, is_header):
        return layout
    raise InputError(
        f"{log.name}: is not from nfsiostat or iostat, and has no header with a time and a rate. "
        "If it is such a table, name its columns, like --read-columns time,MB/s."
    )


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


def _values_of(figures: Any, mark: str) -> np.ndarray:
    """Reads figures with this decimal mark. One that cannot have it gives NaN."""
    between_thousands = f"[{'.,'.replace(mark, '')}{_SPACES}]"
    plain = rf"(\d{{1,30}}|\d{{0,30}}[{mark}]\d+)([eE][+-]?0?\d\d?)?"
    grouped = rf"[1-9]\d{{0,2}}({between_thousands}\d{{2,3}}){{0,8}}{between_thousands}\d{{3}}([{mark}]\d+)?"
    fitting = pc.if_else(pc.match_substring_regex(figures, f"^({plain}|{grouped})$"), figures, None)
    digits = pc.replace_substring(pc.replace_substring_regex(fitting, between_thousands, ""), mark, ".")
    return np.asarray(digits.cast(pa.float64()))


class DecimalMark:
    """Finds out which mark a table has, unless the user has said."""

    def __init__(self, given: str | None) -> None:
        self._given = given
        #: For each mark, the first figure that can have no other; and the first that can have either.
        self._proofs: dict[str, str] = {}
        self._ambiguous = ""

    def values_of(self, figures: Any) -> np.ndarray:
        """A row of values for each mark, with NaN for a figure that cannot have that mark."""
        values = np.array([_values_of(figures, _MARKS[self._given or name]) for name in _MARKS])
        fits = ~np.isnan(values)
        for row, name in enumerate(_MARKS):
            if (proves := fits[row] & ~fits[1 - row]).any():
                self._proofs.setdefault(name, figures[int(proves.argmax())].as_py())
        if (ambiguous := fits.all(axis=0) & (values[0] != values[1])).any():
            self._ambiguous = self._ambiguous or figures[int(ambiguous.argmax())].as_py()
        return values

    def chosen(self, mb_s: np.ndarray, where: str) -> np.ndarray:
        """Takes a column's rates in a row for each mark, and gives the right row."""
        if len(self._proofs) > 1:
            raise InputError(
                f"{where} cannot be read, since the table has both {self._proofs['point']} and "
                f"{self._proofs['comma']}. Write all its figures with one decimal mark."
            )
        differ = mb_s[0] < mb_s[1], mb_s[0] > mb_s[1]
        if not self._proofs and (differ[0].any() or differ[1].any()):
            # Scripts often print three decimals. As thousands, these may be more than a server can read.
            if differ[1].any() or np.median(mb_s[1][differ[0]]) < RARE_MB_S:
                raise InputError(
                    f"{where} has figures like {self._ambiguous}, whose mark may stand for decimals or thousands. "
                    "Say which mark is the decimal one, with --decimal-mark point or comma."
                )
            self._proofs["point"] = self._ambiguous
        return np.asarray(mb_s[1 if "comma" in self._proofs else 0])


class RateColumn:
    """Gathers one column of rates. For each chunk, call `read`, and then `keep` once its good rows are known."""

    def __init__(self, place: int, mark: DecimalMark) -> None:
        self._place, self._mark = place, mark
        #: Each has three rows: the values with either mark, and the cells' own units in MB/s.
        self._chunks: list[np.ndarray] = []

    def __len__(self) -> int:
        return sum(chunk.shape[1] for chunk in self._chunks)

    def read(self, chunk: TableChunk) -> None:
        cells = chunk.cells(self._place)
        figures, units = (part.fill_null("") for part in pc.extract_regex(cells, _RATE).flatten())
        units = each_distinct(units, lambda unit: (mb_s_of_unit(unit) or math.nan) if unit else _BARE)
        values = self._mark.values_of(pc.if_else(chunk.good & ~np.isnan(units), figures, ""))
        is_blank = np.asarray(pc.match_substring_regex(cells, f"^({NOT_GIVEN.pattern})$", ignore_case=True))
        chunk.reject(np.isnan(values).all(axis=0) & ~is_blank, cells, lambda cell: f"has {cell!r} for a rate")
        self._chunks.append(np.vstack([values, units]))

    def keep(self, good: np.ndarray) -> None:
        self._chunks[-1] = self._chunks[-1][:, good]

    def mb_s(self, rows: np.ndarray, unit: float | None, where: str) -> np.ndarray:
        """The rates in these rows. `unit` is that of the cells that have none."""
        read = np.hstack(self._chunks)[:, rows]
        values, units = read[:2], read[2]
        if unit is None and len(bare := values[(values > 0) & (units == _BARE)]):
            raise InputError(
                f"{where} has figures like {bare[0]:.12g} with no unit. Give it, like --read-unit B/s or MB/s."
            )
        return self._mark.chosen(values * np.where(units == _BARE, unit or 0, units), where)
