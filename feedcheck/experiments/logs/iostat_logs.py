"""Reads the reports of iostat, as text or as JSON. The first after each start, a mean since booting, is dropped."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from feedcheck.base.errors import InputError
from feedcheck.base.units import MB
from feedcheck.experiments.logs.log_file import LogFile
from feedcheck.experiments.logs.periodic_reports import UNITS, Reports, report_lines, stamp_in
from feedcheck.experiments.logs.readings import ReadLog, picked
from feedcheck.experiments.logs.times import ClockOptions, counted_times, require_one_clock

_COLUMNS = {
    "read_mb_s": re.compile(r"r(kB|MB|sec)/s|(kB|MB|Blk)_read/s"),
    "write_mb_s": re.compile(r"w(kB|MB|sec)/s|(kB|MB|Blk)_wrtn/s"),
}
_FIGURE = re.compile(r"([0-9]{1,30}(?:[.,][0-9]+)?(?:[eE][+-]?[0-9]{1,2})?)([BkMGTP]?)")
#: The kernel counts the reads of nvme0n1 on its hidden paths, nvme0c0n1 and so on, and may count none on the device.
_NVME_PATH = re.compile(r"(nvme\d+)c\d+(n\d+)")
_JSON_START, _JSON_NEXT = re.compile(r'"statistics"\s*:\s*\['), re.compile(r"[\s,]*(?=\{)")


def is_iostat(line: str) -> bool:
    """Whether a line is the header of a table of devices."""
    has_rates = "Device" in line and any(word.endswith(("B/s", "sec/s", "_read/s")) for word in line.split())
    return has_rates and not re.search('[,;"]', line.partition("Device")[2])


def is_iostat_json(line: str) -> bool:
    return '"sysstat"' in line


def read_iostat(log: LogFile, wanted: str | None, clock: ClockOptions) -> ReadLog:
    reports, stamp, starts = Reports(log), None, [0]
    # It is empty between tables, and in one that has no rates.
    header: tuple[str, ...] = ()
    for number, line in report_lines(log, is_iostat):
        words = line.split()
        if words[0] == "Linux":
            starts.append(reports.count)
            header = ()
        elif text := stamp_in(line):
            stamp, header = (number, text), ()
        elif words[0] == "avg-cpu:":
            header = ()
        elif "Device" in line:
            places = _places_in(tuple(words))
            header = tuple(words) if places else ()
            if "read_mb_s" in places:
                reports.begin(stamp)
                stamp = None
        elif header and reports.count:
            try:
                _add_device(reports, header, words)
            except ValueError as error:
                log.skip(number, line, str(error))
    return _read_log(reports, starts, wanted, clock)


@lru_cache(maxsize=16)
def _places_in(header: tuple[str, ...]) -> dict[str, tuple[int, float]]:
    """Each column's place and unit. With -h, a report is several tables, of which one has the reads."""
    return {
        column: (place, UNITS[found[1] or found[2]])
        for column, pattern in _COLUMNS.items()
        for place, word in enumerate(header)
        if (found := pattern.fullmatch(word))
    }


def _add_device(reports: Reports, header: tuple[str, ...], words: Sequence[str]) -> None:
    if len(words) != len(header):
        raise ValueError(f"has {len(words)} cells, where the report has {len(header)} columns")
    for column, (place, unit) in _places_in(header).items():
        # iostat never groups thousands, so either mark is the decimal one.
        if not (figure := _FIGURE.fullmatch(words[place])):
            raise ValueError(f"has {words[place]!r} for a rate")
        unit = 1024 ** "BkMGTP".index(figure[2]) / MB if figure[2] else unit
        device = words[0 if header[0].startswith("Device") else -1]
        reports.add(device, column, float(figure[1].replace(",", ".")) * unit)


def read_iostat_json(log: LogFile, wanted: str | None, clock: ClockOptions) -> ReadLog:
    reports, starts = Reports(log), []
    for number, is_first, report in _json_reports(log):
        if is_first:
            starts.append(reports.count)
        time = str(report["timestamp"]).encode(errors="replace").decode() if "timestamp" in report else None
        reports.begin(None if time is None else (number, time))
        try:
            for disk in report["disk"]:
                words = [str(value) for value in (disk["disk_device"], *disk.values())]
                _add_device(reports, ("Device", *disk), words)
        except (ValueError, LookupError, TypeError, AttributeError):
            log.skip(number, "{", "begins a report whose devices cannot be read")
    return _read_log(reports, starts, wanted, clock)


def _json_reports(log: LogFile) -> Iterator[tuple[int, bool, Any]]:
    """Gives each report, with its line and whether it is the first since a start.

    They are decoded one by one, because iostat leaves its document open if it is killed.
    """
    text, decoder, end, number, counted_to = log.take_text(), json.JSONDecoder(), 0, 1, 0
    while start := _JSON_START.search(text, end):
        end = start.end()
        while following := _JSON_NEXT.match(text, end):
            number += text.count("\n", counted_to, following.end())
            counted_to = following.end()
            try:
                report, report_end = decoder.raw_decode(text, following.end())
            except (ValueError, RecursionError):
                _skip_last_report(log, text, following.end(), number)
                break
            if "sysstat" in report:  # It was killed, and started again.
                break
            yield number, end == start.end(), report
            end = report_end


def _skip_last_report(log: LogFile, text: str, start: int, number: int) -> None:
    """Only the last report before the end, or before a new start, can have been cut short."""
    new_start = _JSON_START.search(text, start)
    if text.count('"disk"', start, new_start.start() if new_start else None) > 1:
        raise InputError(f"{log.name}: the report at line {number:,} is not valid JSON. Correct or remove it.")
    log.skip(number, "{", "begins a report that was cut short")


def _read_log(reports: Reports, starts: Sequence[int], wanted: str | None, clock: ClockOptions) -> ReadLog:
    """`starts` has the number of the first report after each start of iostat."""
    log, count = reports.log, reports.count
    if not reports.figures and any("kB/s" in line and "rkB/s" not in line for line in log.head):
        raise InputError(f"{log.name}: adds reads and writes together, as iostat -xs does. Run iostat without -s.")
    log.warnings(reports.figures)
    name, columns = _device(reports, wanted)
    if 0 < (timed := len(reports.stamped)) < count:
        raise InputError(f"{log.name}: only {timed:,} of its {count:,} reports have a time. Give one log of iostat -t.")
    if not timed and len(set(starts)) > 1:
        raise InputError(f"{log.name}: iostat was started again in it, and it has no times. Give one start's reports.")
    times = reports.times(clock) if timed else counted_times(np.arange(count), log.name, clock)
    require_one_clock(times.seconds[~np.isnan(times.seconds)], log.name, clock)
    for values in columns.values():
        values[[first for first in starts if first < count]] = np.nan
    return reports.read_log(name, times, columns)


def _device(reports: Reports, wanted: str | None) -> tuple[str, dict[str, np.ndarray]]:
    """The device that holds the data, and its columns. With -z, a device that did nothing is left out of a report."""
    device_of = {name: _NVME_PATH.sub(r"\1\2", name) for name in reports.names}
    is_path = wanted and _NVME_PATH.search(wanted)
    name = picked(reports.names if is_path else list(dict.fromkeys(device_of.values())), wanted, reports.log.name)
    columns = reports.columns_of(name, 0.0)
    if not columns["read_mb_s"][1:].any():
        for path in (path for path, device in device_of.items() if path != device == name):
            for column, values in reports.columns_of(path, 0.0).items():
                columns[column] = columns.get(column, 0) + values
    return name, columns
