"""Reads the reports of nfsiostat and iostat. The first of either is a mean since long before, and is dropped."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from feedcheck.base.errors import InputError
from feedcheck.base.units import MB
from feedcheck.experiments.logs.log_file import LogFile
from feedcheck.experiments.logs.readings import LoggedValues, ReadLog, picked
from feedcheck.experiments.logs.times import ClockOptions, TimeColumn, Times, counted_times, require_one_clock

#: The MB/s in each unit. Both tools say kB and MB, and mean KiB and MiB.
_UNITS = {"kB": 1024 / MB, "MB": 1024**2 / MB, "sec": 512 / MB, "Blk": 512 / MB}
_IOSTAT_READS = re.compile(r"r(kB|MB|sec)/s|(kB|MB|Blk)_read/s")
_IOSTAT_WRITES = re.compile(r"w(kB|MB|sec)/s|(kB|MB|Blk)_wrtn/s")
_FIGURE = re.compile(r"(\d+(?:[.,]\d+)?)([BkMGT]?)")
_MOUNTED = re.compile(r"\s*(\S.*) mounted on (.+):\s*")
_CLOCK = re.compile(r"\d:\d\d:\d\d")


def is_nfsiostat(line: str) -> bool:
    return bool(_MOUNTED.fullmatch(line))


def is_iostat(words: Sequence[str]) -> bool:
    """Whether they are the header of a report."""
    return bool({"Device", "Device:"} & set(words)) and any(map(_IOSTAT_READS.fullmatch, words))


class _ReportedFigures:
    """Of each mount or device: the timeline's columns, with the number of the report that each figure is from."""

    def __init__(self) -> None:
        self._columns: dict[str, dict[str, array[float]]] = defaultdict(lambda: defaultdict(lambda: array("d")))
        self.count = 0

    def add(self, name: str, column: str, report: int, value: float) -> None:
        self._columns[name][column].extend((report, value))
        self.count += 1

    def of(self, wanted: str | None, source: str, reports: int, absent: float) -> tuple[str, dict[str, np.ndarray]]:
        """The name that was picked, and its columns with a figure for every report."""
        name, columns = picked(list(self._columns), wanted, source), {"read_mb_s": np.full(reports, np.nan)}
        for column, pairs in self._columns[name].items():
            numbers, values = np.frombuffer(pairs).reshape(-1, 2).T
            columns[column] = np.full(reports, absent)
            columns[column][numbers.astype(int)] = values
        return name, columns


def read_nfsiostat(log: LogFile, wanted: str | None, clock: ClockOptions) -> ReadLog:
    figures, name, heading, report, in_report = _ReportedFigures(), "", "", 0, set[str]()
    for number, line in enumerate(log.lines(), start=1):
        if not (line := line.strip()):
            continue
        if heading and line[0].isdigit() and " mounted on " not in line:
            try:
                _add_operation(figures, name, report, heading, line.split())
            except (ValueError, IndexError):
                log.skip(number, line, "is not a row of nfsiostat")
        elif line.endswith(":") and (mounted := _MOUNTED.fullmatch(line)):
            # Reports have no mark of their own. The next begins where a mount comes again.
            if (name := f"{mounted[1]} on {mounted[2]}") in in_report:
                report, in_report = report + 1, set()
            in_report.add(name)
        elif not line.startswith(("read:", "write:")) and re.search("read:|write:| mounted on ", line):
            log.skip(number, line, "is not a heading of nfsiostat")
        heading = line if line.startswith(("read:", "write:")) else ""
    remarks = log.remarks(figures.count)
    name, columns = figures.of(wanted, log.name, report + 1, math.nan)
    # A mount that was made later, or again, also starts with its mean since mounting.
    since_mounting = np.isnan(np.concatenate(([np.nan], columns["read_mb_s"][:-1])))
    for values in columns.values():
        values[since_mounting] = np.nan
    times = counted_times(np.arange(report + 1), log.name, clock)
    return _read_log(log, name, times, columns, remarks)


def _add_operation(figures: _ReportedFigures, name: str, report: int, heading: str, words: Sequence[str]) -> None:
    """The row has ops/s, kB/s, kB/op, the retransmissions and their share, and the round trip."""
    round_trip_ms, mb_s = float(words[5]), float(words[1]) * _UNITS["MB" if "MB/s" in heading else "kB"]
    if not 0 <= mb_s < math.inf:
        raise ValueError(mb_s)
    figures.add(name, "read_mb_s" if heading.startswith("read") else "write_mb_s", report, mb_s)
    if heading.startswith("read") and mb_s:
        figures.add(name, "nfs_round_trip_ms", report, round_trip_ms)


def read_iostat(log: LogFile, wanted: str | None, clock: ClockOptions) -> ReadLog:
    figures, stamps, stamp, report, since_boot = _ReportedFigures(), TimeColumn(log.name, clock), "", -1, [0]
    header: list[str] = []
    places: dict[str, tuple[int, float]] = {}
    timed = 0
    for number, line in enumerate(log.lines(), start=1):
        words = line.split()
        if not words:
            continue
        try:
            if words[0] == "Linux":
                since_boot, places = [*since_boot, report + 1], {}
            elif _CLOCK.search(line):
                stamp, places = line, {}
            elif words[0] == "avg-cpu:":
                places = {}
            elif "Device" in line:
                header, places = words, _iostat_places(tuple(words))
                if "read_mb_s" in places:
                    report += 1
                    if stamp:
                        stamps.add(stamp)
                        stamp, timed = "", timed + 1
            elif places:
                _add_device(figures, report, header, places, words)
        except ValueError as error:
            log.skip(number, line, str(error))
    remarks = log.remarks(figures.count)
    # With -z, a device that did nothing is left out of a report.
    name, columns = figures.of(wanted, log.name, report + 1, 0.0)
    if 0 < timed <= report:
        raise InputError(
            f"{log.name}: only {timed:,} of its {report + 1:,} reports have a time. Give one log of iostat -t."
        )
    if not timed and len(set(since_boot)) > 1:
        raise InputError(f"{log.name}: iostat was started again in it, and it has no times. Give one start's reports.")
    times = stamps.times() if timed else counted_times(np.arange(report + 1), log.name, clock)
    require_one_clock(times.seconds, log.name, clock)
    for values in columns.values():
        values[[first for first in since_boot if first <= report]] = np.nan
    return _read_log(log, name, times, columns, remarks)


@lru_cache(maxsize=16)
def _iostat_places(header: tuple[str, ...]) -> dict[str, tuple[int, float]]:
    """Each column's place and unit. With -h, a report is several tables, of which one has the reads."""
    return {
        column: (place, _UNITS[found[1] or found[2]])
        for column, pattern in (("read_mb_s", _IOSTAT_READS), ("write_mb_s", _IOSTAT_WRITES))
        for place, word in enumerate(header)
        if (found := pattern.fullmatch(word))
    }


def _add_device(
    figures: _ReportedFigures,
    report: int,
    header: Sequence[str],
    places: Mapping[str, tuple[int, float]],
    words: Sequence[str],
) -> None:
    if len(words) != len(header):
        raise ValueError(f"has {len(words)} cells, where the report has {len(header)} columns")
    for column, (place, unit) in places.items():
        if not (figure := _FIGURE.fullmatch(words[place])):
            raise ValueError(f"has {words[place]!r} for a rate")
        unit = 1024 ** "BkMGT".index(figure[2]) / MB if figure[2] else unit
        device = words[0 if header[0].startswith("Device") else -1]
        figures.add(device, column, report, float(figure[1].replace(",", ".")) * unit)


def _read_log(log: LogFile, name: str, times: Times, columns: Mapping[str, np.ndarray], remarks: list[str]) -> ReadLog:
    readings = {column: LoggedValues.of(times.seconds, values) for column, values in columns.items()}
    return ReadLog(source=log.name, zone_assumed=times.zone_assumed, remarks=remarks, name=name, columns=readings)
