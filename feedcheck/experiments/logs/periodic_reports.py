"""What the logs of iostat and nfsiostat share: a report at each interval, with figures for each device or mount."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import compress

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


class Reports:
    """What an importer has found in a log's reports, which are numbered from 0: their times and their figures."""

    def __init__(self, log: LogFile) -> None:
        self.log = log
        #: How many reports there are so far, and how many figures.
        self.count = self.figures = 0
        #: The numbers of the reports that have a time; and each such time, after the number of its line.
        self.stamped: list[int] = []
        self._stamps: list[tuple[int, str]] = []
        #: By mount or device, and then by the timeline's column: each figure, after the number of its report.
        self._columns: dict[str, dict[str, array[float]]] = defaultdict(lambda: defaultdict(lambda: array("d")))

    def begin(self, stamp: tuple[int, str] | None) -> None:
        """Begins the next report. `stamp` is the number of the line that has its time, and that time."""
        if stamp:
            self.stamped.append(self.count)
            self._stamps.append(stamp)
        self.count += 1

    def add(self, name: str, column: str, value: float) -> None:
        """Adds a figure of a mount or device to the latest report."""
        self._columns[name][column].extend((self.count - 1, value))
        self.figures += 1

    def times(self, clock: ClockOptions) -> Times:
        """Gives each report's time, which is NaN where it has none."""
        column = TimeColumn(self.log.name, clock)
        good = column.add(pa.array([text for _, text in self._stamps], pa.string()))
        for number, text in compress(self._stamps, ~good):
            self.log.skip(number, text, time_problem(text))
        self.log.warnings(int(good.sum()))
        times, seconds = column.times(), np.full(self.count, np.nan)
        seconds[np.array(self.stamped)[good]] = times.seconds
        return replace(times, seconds=seconds)

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def columns_of(self, name: str, absent: float) -> dict[str, np.ndarray]:
        """Gives a mount's or a device's columns, with `absent` for each report that has no figure."""
        columns = {"read_mb_s": np.full(self.count, absent)}
        for column, pairs in self._columns.get(name, {}).items():
            numbers, values = np.frombuffer(pairs).reshape(-1, 2).T
            columns[column] = np.full(self.count, absent)
            columns[column][numbers.astype(int)] = values
        return columns

    def read_log(self, name: str, times: Times, columns: Mapping[str, np.ndarray]) -> ReadLog:
        """Gives the result for this mount or device. If it shows no reads, the result names the busiest other one."""
        timed = ~np.isnan(times.seconds)
        readings = {column: LoggedValues.of(times.seconds[timed], values[timed]) for column, values in columns.items()}
        reads = read_log_of(self.log.name, name, readings, times.zone_assumed, self.log.warnings(self.figures))
        if reads.rates.values.any():
            return reads
        # The first report of each is left out, since it is a mean of all the time before.
        totals = {other: sum(own["read_mb_s"][3::2]) for other, own in self._columns.items() if "read_mb_s" in own}
        busiest = max(totals, key=totals.__getitem__) if any(totals.values()) else name
        return reads if busiest == name else replace(reads, busier=busiest)
