"""Reads a table of times and rates, as Grafana exports it or a script writes it."""

import re
from collections.abc import Sequence

import numpy as np

from feedcheck.base.errors import InputError
from feedcheck.base.options import squeeze
from feedcheck.experiments.logs.log_file import LogFile
from feedcheck.experiments.logs.rate_cells import DecimalMark, RateColumn
from feedcheck.experiments.logs.rate_units import mb_s_of_heading
from feedcheck.experiments.logs.readings import LoggedValues, ReadLog, picked, read_log_of, refuse_counter
from feedcheck.experiments.logs.settings import LogSettings
from feedcheck.experiments.logs.tables import (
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
