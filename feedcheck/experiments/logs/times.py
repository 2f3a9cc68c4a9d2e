"""The times in a log, however they are spelt."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo

import numpy as np
from dateutil import parser

from feedcheck.base.errors import InputError
from feedcheck.experiments.watch.timeline import Column

#: A log has few distinct hours, so only those go through the slow parser. This cuts out the rest.
_MINUTES_AND_SECONDS = re.compile(r"(?<=\d):([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))?")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([/.-])(\d\d?)\2\d\d")
_NO_DATE = datetime(1904, 1, 1)
#: Numbers in this range are seconds since 1970. Larger ones count thousandths, millionths or billionths.
_UNIX_TIMES = (1e8, 1e10)
_CLOCK_SET_BACK_S = (1800, 3700)


@dataclass(frozen=True)
class ClockOptions:
    """What the user said of one log's times."""

    #: "gpu" or "read", with which the names of its options begin.
    side: str
    start: str | None = None
    interval_s: float | None = None
    zone: tzinfo | None = None
    date_order: str | None = None


@dataclass(frozen=True)
class Times:
    #: Since 1970.
    seconds: Column
    zone_assumed: bool


class TimeColumn:
    """Gathers times one by one, and reads them all together, since only all dates show which number is the day."""

    def __init__(self, source: str, clock: ClockOptions) -> None:
        self._source, self._clock = source, clock
        #: The distinct hours, each with its number. The empty one stands for the start of 1970.
        self._hours: dict[str, int] = {}
        self._hour_numbers, self._seconds = array("i"), array("d")

    def add(self, text: str) -> None:
        """Raises ValueError, with the end of a sentence about its line, if it is no time."""
        parts = _MINUTES_AND_SECONDS.split(text, 1)
        if len(parts) == 1:
            hour, seconds = "", _unix_time(text)
        else:
            hour, seconds = f"{parts[0]}:00{parts[3]}", 60 * int(parts[1]) + float((parts[2] or "0").replace(",", "."))
        if (number := self._hours.get(hour)) is None:
            if hour:
                _parsed(hour, day_first=False)
            number = self._hours[hour] = len(self._hours)
        self._hour_numbers.append(number)
        self._seconds.append(seconds)

    def times(self) -> Times:
        if self._clock.interval_s is not None:
            raise InputError(f"{self._source}: has times of its own. Drop --{self._clock.side}-interval.")
        day_first = self._is_day_first()
        hours = [_parsed(hour, day_first) if hour else datetime.fromtimestamp(0, timezone.utc) for hour in self._hours]
        numbers, seconds = np.frombuffer(self._hour_numbers, np.int32), np.frombuffer(self._seconds)
        if any(hour.year == _NO_DATE.year for hour in hours):
            hours, numbers = self._dated(hours, numbers)
        elif self._clock.start is not None:
            raise InputError(
                f"{self._source}: has times of its own. Drop --{self._clock.side}-start, or trim it with --start."
            )
        zoned = [hour.replace(tzinfo=hour.tzinfo or self._clock.zone) for hour in hours]
        times_s = np.array([hour.timestamp() for hour in zoned])[numbers] + seconds
        # When summer time ends, an hour comes twice.
        if back := _set_back_at(times_s):
            times_s[back:] += np.array([x.replace(fold=1).timestamp() - x.timestamp() for x in zoned])[numbers[back:]]
        return Times(times_s, any(hour.tzinfo is None for hour in zoned))

    def _is_day_first(self) -> bool:
        dates = [found for hour in self._hours if (found := _DAY_AND_MONTH.match(hour.strip()))]
        orders = {"dmy"} if all(date[2] == "." for date in dates) else {"dmy", "mdy"}
        orders = {self._clock.date_order} if self._clock.date_order else orders
        orders -= {order for date in dates for order, month in (("mdy", date[1]), ("dmy", date[3])) if int(month) > 12}
        unclear = next((date for date in dates if int(date[1]) != int(date[3])), None)
        if unclear and len(orders) != 1:
            problem = "may have the day or the month first" if orders else "does not fit the order of day and month"
            day = unclear.string.split()[0]
            raise InputError(f"{self._source}: the date {day} {problem}. Say which with --date-order dmy or mdy.")
        return "dmy" in orders

    def _dated(self, hours: Sequence[datetime], numbers: np.ndarray) -> tuple[list[datetime], np.ndarray]:
        """Times of day get the date of the start, and the next one after each midnight."""
        if self._clock.start is None:
            side = self._clock.side
            raise InputError(f"{self._source}: its times have no dates. Say when it began with --{side}-start.")
        start_s = time_given(self._clock.start, f"--{self._clock.side}-start", self._clock).seconds[0]
        zone = self._clock.zone or (_parsed(self._clock.start, False).tzinfo if ":" in self._clock.start else None)
        first = datetime.fromtimestamp(start_s, zone)
        of_day = np.array([hour.hour for hour in hours])[numbers]
        days = np.cumsum(np.diff(of_day, prepend=first.hour) < -12)
        midnight = datetime(first.year, first.month, first.day, tzinfo=zone)
        return [midnight + timedelta(hours=hour) for hour in range(24 * (days[-1] + 1))], 24 * days + of_day


def _set_back_at(times_s: Column) -> int | None:
    steps_s = -np.diff(times_s)
    places = np.flatnonzero((steps_s > _CLOCK_SET_BACK_S[0]) & (steps_s < _CLOCK_SET_BACK_S[1]))
    return int(places[0]) + 1 if len(places) else None


def require_one_clock(times_s: Column, source: str, clock: ClockOptions) -> None:
    """Takes one series' times, in the log's order. Two hours that were laid on each other would be averaged."""
    if (back := _set_back_at(times_s)) and np.median(np.diff(times_s)) >= 0 and times_s[back] >= times_s[0]:
        raise InputError(
            f"{source}: its clock goes back by about an hour, as at the end of summer time. "
            f"Give its time zone by name, like --{clock.side}-zone Europe/Berlin."
        )


def time_given(text: str, option: str, clock: ClockOptions) -> Times:
    """Reads a time that was typed as the value of an option."""
    column = TimeColumn(option, ClockOptions(clock.side, zone=clock.zone, date_order=clock.date_order))
    try:
        whole = f"{text} 00:00" if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else text
        if ":" in whole and _parsed(whole, day_first=False).year == _NO_DATE.year:
            raise ValueError(text)
        column.add(whole)
    except ValueError:
        example = '"2026-03-01 14:30:00", or with a zone, 2026-03-01T14:30:00+01:00'
        raise InputError(f"{option}: {text!r} is not a date and a time. Write it like {example}.") from None
    return column.times()


def counted_times(counts: np.ndarray, source: str, clock: ClockOptions) -> Times:
    """For a log without times. `counts` says how many intervals after its start each reading was printed."""
    if clock.start is None or clock.interval_s is None:
        raise InputError(
            f"{source}: has no times. Say when it began and how often it was written, like "
            f'--{clock.side}-start "2026-03-01 14:30:00" --{clock.side}-interval 5.'
        )
    start = time_given(clock.start, f"--{clock.side}-start", clock)
    return Times(start.seconds[0] + counts * clock.interval_s, start.zone_assumed)


def _unix_time(text: str) -> float:
    number = float(text.replace(",", ".")) if re.fullmatch(r"\s*\d+([.,]\d*)?([eE]\+?\d+)?\s*", text) else 0
    for scale in (1, 1e3, 1e6, 1e9):
        # A spreadsheet rounds such a number to a few digits, and writes it with an exponent.
        if _UNIX_TIMES[0] <= number / scale < _UNIX_TIMES[1] and not re.search(r"^.{,10}[eE]", text):
            return number / scale
    raise _no_time(text)


def _no_time(text: str) -> ValueError:
    return ValueError(f"has {text.strip()!r}, which is neither a date and a time nor a count of seconds since 1970")


def _parsed(text: str, day_first: bool) -> datetime:
    # The parser would take "UTC+2" as POSIX does, for two hours behind.
    text = re.sub(r"(UTC|GMT)(?=[+-])", "", text.strip())
    try:
        day_first = day_first and bool(_DAY_AND_MONTH.match(text))
        found = parser.parse(text, default=_NO_DATE, dayfirst=day_first, tzinfos=_zone_named)
    except (OverflowError, ValueError):
        raise _no_time(text) from None
    if found != found.replace(year=_NO_DATE.year, month=1, day=1) and not 1980 <= found.year <= 2200:
        raise _no_time(text)
    return found


def _zone_named(name: str | None, offset_s: int | None) -> tzinfo | None:
    """Names such as CST mean different zones in different places."""
    if name and offset_s is None:
        raise ValueError(name)
    return None if offset_s is None else timezone(timedelta(seconds=offset_s))
