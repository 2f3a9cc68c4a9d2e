"""Reads the reports of nfsiostat. The first one after each start is a mean since mounting, and is dropped."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from feedcheck.base.errors import InputError
from feedcheck.experiments.logs.log_file import LogFile
from feedcheck.experiments.logs.periodic_reports import UNITS, Reports, report_lines, stamp_in
from feedcheck.experiments.logs.readings import ReadLog, picked
from feedcheck.experiments.logs.times import ClockOptions, Times, counted_times, require_one_clock

_MOUNTED_ON = " mounted on "
_DAMAGED_HEADING = re.compile(f"read:|write:|{_MOUNTED_ON}")
#: A row begins with ops/s, kB/s, kB/op, the retransmissions and their percentage, and the round trip.
_ROW_WORDS = 6


def is_nfsiostat(line: str) -> bool:
    """Whether a line opens a mount's part of a report."""
    return _MOUNTED_ON in line and line.rstrip().endswith(":")


def read_nfsiostat(log: LogFile, wanted: str | None, clock: ClockOptions) -> ReadLog:
    reports = _parsed(log)
    log.warnings(reports.figures)
    name = picked(reports.names, wanted, log.name)
    columns = reports.columns_of(name, math.nan)
    # A mount that was made later, or again, also starts with its mean since mounting.
    since_mounting = np.isnan(np.concatenate(([np.nan], columns["read_mb_s"][:-1])))
    operations_s = columns.pop("reads_s", np.empty(0))
    reports_per_stamp = np.median(np.diff(reports.stamped, append=reports.count)) if reports.stamped else 0
    is_started_again = len(reports.stamped) > 1 and reports_per_stamp >= 2
    if not reports.stamped or (clock.start and clock.interval_s and not is_started_again):
        times = counted_times(np.arange(reports.count), log.name, clock)
    elif reports_per_stamp >= 2:
        times = _counted_from_stamps(reports, reports_per_stamp, clock)
        since_mounting[reports.stamped] = True
    else:
        times = reports.times(clock)
    timed_s = times.seconds[~np.isnan(times.seconds)]
    require_one_clock(timed_s, log.name, clock)
    _refuse_means_since_mounting(operations_s[~np.isnan(operations_s)], timed_s, log.name)
    for values in columns.values():
        values[since_mounting] = np.nan
    return reports.read_log(name, times, columns)


def _parsed(log: LogFile) -> Reports:
    """Some builds put a heading's words, and each figure, on a line of their own."""
    reports, name, in_report = Reports(log), "", set[str]()
    heading, words, stamp = "", list[str](), None
    for number, line in report_lines(log, is_nfsiostat):
        if ":" not in line:
            if heading and line[0] in "-0123456789":
                words += line.split()
                if len(words) >= _ROW_WORDS:
                    if not _add_operation(reports, name, heading, words):
                        log.skip(number, " ".join(words), "is not a row of nfsiostat")
                    heading, words = "", []
            elif heading and "B/s" in line:
                heading += line
            elif line.isdecimal() and stamp_in(line):
                stamp = number, line
            continue
        if words:
            log.skip(number - 1, " ".join(words), "is not a whole row of nfsiostat")
        heading, words = "", []
        if line.startswith(("read:", "write:")):
            heading = line if name else ""
        elif is_nfsiostat(line):
            name = line[:-1].replace(_MOUNTED_ON, " on ", 1)
            # Reports have no mark of their own. The next begins where a mount comes again.
            if name in in_report or not in_report:
                reports.begin(stamp)
                in_report.clear()
            in_report.add(name)
            stamp = None
        elif _DAMAGED_HEADING.search(line):
            log.skip(number, line, "is not a heading of nfsiostat")
        elif text := stamp_in(line):
            stamp = number, text
    return reports


def _add_operation(reports: Reports, name: str, heading: str, words: Sequence[str]) -> bool:
    """Gives False for a damaged row."""
    try:
        operations_s, rate, round_trip_ms = float(words[0]), float(words[1]), float(words[5])
    except ValueError:
        return False
    if not (words[4].startswith("(") and 0 <= rate < 1e30 and 0 <= operations_s < 1e30):
        return False
    mb_s = rate * UNITS["MB" if "MB/s" in heading else "kB"]
    if heading.startswith("write"):
        reports.add(name, "write_mb_s", mb_s)
        return True
    reports.add(name, "read_mb_s", mb_s)
    reports.add(name, "reads_s", operations_s)
    if mb_s and 0 <= round_trip_ms < 1e9:
        reports.add(name, "nfs_round_trip_ms", round_trip_ms)
    return True


def _counted_from_stamps(reports: Reports, reports_per_stamp: float, clock: ClockOptions) -> Times:
    """For a script that prints the time and then starts nfsiostat, once or in a loop."""
    starts = reports.times(replace(clock, interval_s=None))
    starts_s = starts.seconds[~np.isnan(starts.seconds)]
    if clock.interval_s is None and len(starts_s) < 2:
        raise InputError(
            f"{reports.log.name}: has a time only for its start. Say how often it was written, like --read-interval 5."
        )
    interval_s = clock.interval_s or np.median(np.diff(starts_s)) / (reports_per_stamp - 1)
    numbers = np.arange(reports.count)
    firsts = np.maximum.accumulate(np.where(np.isin(numbers, reports.stamped), numbers, 0))
    return replace(starts, seconds=starts.seconds[firsts] + (numbers - firsts) * interval_s)


def _refuse_means_since_mounting(operations_s: np.ndarray, times_s: np.ndarray, source: str) -> None:
    """nfsiostat with no interval, run again and again, gives only means since mounting, which look like steady reads.

    Such means drift slowly. And a real rate is a whole count over whole seconds, which a mean hardly ever is.
    """
    rates = operations_s[1:1000]
    changes = np.abs(np.diff(rates))
    if len(rates) < 10 or len(times_s) < 2 or not rates.all() or not 0 < np.median(changes / rates[1:]) < 0.005:
        return
    for seconds in range(1, int(np.clip(np.median(np.diff(times_s)) + 2, 2, 302))):
        counts = rates * seconds
        if np.mean(np.abs(counts - np.round(counts)) <= 0.00051 * seconds) > 0.9:
            return
    raise InputError(
        f"{source}: each report is a mean since mounting, as when nfsiostat is run again and again with no interval. "
        "Give the log of one nfsiostat that has an interval, like nfsiostat 5."
    )
