"""What the logs of iostat and nfsiostat share: a report at each interval, with figures for each device or mount."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from feedcheck.base.units import MB
from feedcheck.experiments.logs.log_file import LogFile
from feedcheck.experiments.logs.readings import LoggedValues, ReadLog, read_log_of
from feedcheck.experiments.logs.times import ClockOptions, TimeColumn, Times, time_problem

#: The MB/s in each unit. Both tools say kB and MB, and mean KiB and MiB.
UNITS = {"kB": 1024 / MB, "MB": 1024**2 / MB, "sec": 512 / MB, "Blk": 512 / MB}
_LONGEST_LINE = 1000
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
#: A time as `date`, `ts` or awk writes it.
_STAMP = (
    r"(?:[\w,/.-]{1,12}[ T]{1,2}){0,4}?\d\d?:\d\d:\d\d(?:[.,]\d+)?(?: [AP]M)?"
    r"(?:Z| ?[+-]\d\d(?::?\d\d)?| [A-Z]{3,4})?(?: \d{4})?|\d{10}(?:\.\d+)?"
)
_STAMP_IN_FRONT = re.compile(rf"\[?({_STAMP})\]?(?: ?[:,|-])?(?:\s+|$)")
_STAMP_ALONE = re.compile(rf"(?<![\w:])(?:{_STAMP})(?![\w.])")
_HAS_TIME = re.compile(r"\d:\d\d:\d\d|^\d{10}$")


def stamp_in(line: str) -> str | None:
    """The time on a line of its own, without any rule or mark around it."""
    if not _HAS_TIME.search(line):
        return None
    return found[0] if (found := _STAMP_ALONE.search(line[:100])) else line


def report_lines(log: LogFile, opens_report: Callable[[str], bool]) -> Iterator[tuple[int, str]]:
    """Gives the lines that are not blank, with their numbers.

    `ts` puts a time in front of every line. That is taken off, and a report's own comes as a line before the report.
    """
    is_stamped = any(opens_report(line) and _STAMP_IN_FRONT.match(line.strip()) for line in log.head)
    for first, text in log.chunks():
        text = _COLOUR_CODE.sub("", text).replace("\xa0", " ")
        for number, whole in enumerate(text.split("\n"), start=first):
            line = whole[:_LONGEST_LINE].strip()
            if is_stamped and (found := _STAMP_IN_FRONT.match(line)):
                line = line[found.end() :]
                if opens_report(line):
                    yield number, found[1]
            if line:
                yield number, line


class ReportStamps:
    """The times that a log has for its reports."""

    def __init__(self, log: LogFile) -> None:
        self._log = log
        self._texts: list[str] = []
        self._line_numbers: list[int] = []
        #: For each time, the number of the report that follows it.
        self.reports: list[int] = []

    def add(self, report: int, line_number: int, text: str) -> None:
        self.reports.append(report)
        self._line_numbers.append(line_number)
        self._texts.append(text)

    def times(self, reports: int, clock: ClockOptions) -> Times:
        """One for each report, which is NaN where it has none."""
        column = TimeColumn(self._log.name, clock)
        good = column.add(pa.array(self._texts, pa.string()))
        for place in np.flatnonzero(~good):
            self._log.skip(self._line_numbers[place], self._texts[place], time_problem(self._texts[place]))
        self._log.warnings(int(good.sum()))
        times, seconds = column.times(), np.full(reports, np.nan)
        seconds[np.array(self.reports)[good]] = times.seconds
        return replace(times, seconds=seconds)


class ReportedFigures:
    """Of each mount or device: the timeline's columns, with the number of the report that each figure is from."""

    def __init__(self) -> None:
        self._columns: dict[str, dict[str, array[float]]] = defaultdict(lambda: defaultdict(lambda: array("d")))
        self.count = 0

    def add(self, name: str, column: str, report: int, value: float) -> None:
        self._columns[name][column].extend((report, value))
        self.count += 1

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def columns_of(self, name: str, reports: int, absent: float) -> dict[str, np.ndarray]:
        """With a figure for every report."""
        columns = {"read_mb_s": np.full(reports, absent)}
        for column, pairs in self._columns.get(name, {}).items():
            numbers, values = np.frombuffer(pairs).reshape(-1, 2).T
            columns[column] = np.full(reports, absent)
            columns[column][numbers.astype(int)] = values
        return columns

    def busiest(self) -> str | None:
        """The one that read the most after its first report, if any read."""
        totals = {name: sum(own["read_mb_s"][3::2]) for name, own in self._columns.items() if "read_mb_s" in own}
        return max(totals, key=totals.__getitem__) if any(totals.values()) else None


def reported_reads(
    log: LogFile, name: str, times: Times, columns: Mapping[str, np.ndarray], figures: ReportedFigures
) -> ReadLog:
    timed = ~np.isnan(times.seconds)
    readings = {column: LoggedValues.of(times.seconds[timed], values[timed]) for column, values in columns.items()}
    reads = read_log_of(log.name, name, readings, times.zone_assumed, log.warnings(figures.count))
    if reads.columns["read_mb_s"].values.any() or (busiest := figures.busiest()) == name:
        return reads
    return replace(reads, busier=busiest)
