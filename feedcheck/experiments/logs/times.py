"""The times in a log, however they are spelt."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from feedcheck.base.errors import InputError
from feedcheck.experiments.watch.timeline import Column

#: What follows a time's first colon. A log has few distinct hours, so only those go through the slow parser.
_AFTER_THE_HOUR = r"^(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-6]\d(?:[.,]\d+)?))?(?P<rest>(?:[^\d:.,].*)?)$"
#: A spreadsheet rounds such a number to a few digits and writes it with an exponent, which leaves no time in it.
_UNIX_TIME = r"^(\d{1,20}([.,]\d*)?|\d[.,]\d{9,}[eE]\+?\d\d?)$"
#: As `ts` and syslog write a date.
_NO_YEAR = re.compile(r"[A-Z][a-z]{2} +\d\d? \d\d?:00")
_LONGEST_TIME, _MOST_BAD_HOURS = 64, 1000
_MOST_HOURS = 2 * 366 * 24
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
    #: A time near the log's own, in seconds since 1970. It gives the year to dates that have none.
    near_s: float | None = None


@dataclass(frozen=True)
class Times:
    #: Since 1970.
    seconds: Column
    zone_assumed: bool


class TimeColumn:
    """Gathers times, and reads them all together, since only all dates show which number is the day."""

    def __init__(self, source: str, clock: ClockOptions) -> None:
        self._source, self._clock = source, clock
        #: The distinct hours, each with its number. The empty one stands for the start of 1970.
        self._hours: dict[str, int] = {}
        self._bad_hours: set[str] = set()
        self._hour_numbers, self._seconds = array("i"), array("d")

    def add(self, texts: Any) -> np.ndarray:
        """Takes a pyarrow array of text. It keeps those that are times, and gives a mask of them."""
        has_colon = np.asarray(pc.match_substring(texts, ":"))
        numbers, seconds = np.full(len(texts), -1, np.int32), np.full(len(texts), np.nan)
        if has_colon.any():
            numbers[has_colon], seconds[has_colon] = self._hours_and_seconds(texts.filter(pa.array(has_colon)))
        seconds[~has_colon] = _unix_times(texts.filter(pa.array(~has_colon)))
        if (counted := ~has_colon & ~np.isnan(seconds)).any():
            numbers[counted] = self._hours.setdefault("", len(self._hours))
        good: np.ndarray = numbers >= 0
        self._hour_numbers.frombytes(numbers[good].tobytes())
        self._seconds.frombytes(seconds[good].tobytes())
        return good

    def _hours_and_seconds(self, texts: Any) -> tuple[np.ndarray, np.ndarray]:
        halves = pc.split_pattern(texts, ":", max_splits=1)
        after = pc.extract_regex(pc.list_element(halves, 1), _AFTER_THE_HOUR)
        minutes, seconds, rest = after.flatten()
        hours = pc.binary_join_element_wise(pc.list_element(halves, 0), rest, ":00").dictionary_encode()
        numbers = np.array([*map(self._number_of, hours.dictionary.to_pylist()), -1])
        seconds = pc.binary_join_element_wise("0", pc.replace_substring(seconds, ",", "."), "")
        return numbers[hours.indices.fill_null(-1).to_numpy()], 60 * _floats(minutes) + _floats(seconds)

    def _number_of(self, hour: str) -> int:
        """Gives the number of a distinct hour, or -1 if the text is no time."""
        self._limit_hours(len(self._hours))
        if hour not in self._hours and hour not in self._bad_hours and len(self._bad_hours) < _MOST_BAD_HOURS:
            try:
                _parsed(hour, False, self._clock)
                self._hours[hour] = len(self._hours)
            except _UnclearZone as error:
                raise InputError(
                    f"{self._source}: has times in {error}, a name that may stand for several time zones. "
                    f"Give the zone by its place, like --{self._clock.side}-zone Europe/Berlin."
                ) from None
            except ValueError:
                self._bad_hours.add(hour)
        return self._hours.get(hour, -1)

    def _limit_hours(self, hours: int) -> None:
        if hours > _MOST_HOURS:
            raise InputError(f"{self._source}: covers over two years. Cut out the part that covers the job.")

    def times(self) -> Times:
        if self._clock.interval_s is not None:
            raise InputError(f"{self._source}: has times of its own. Drop --{self._clock.side}-interval.")
        day_first = self._is_day_first()
        epoch = datetime.fromtimestamp(0, timezone.utc)
        try:
            hours = [_parsed(hour, day_first, self._clock) if hour else epoch for hour in self._hours]
        except ValueError as error:
            raise InputError(f"{self._source}: {error}. Check --date-order.") from None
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

    @property
    def has_dates(self) -> bool:
        return all(_parsed(hour, False, self._clock).year != _NO_DATE.year for hour in self._hours if hour)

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
        if (start := self._clock.start) is None:
            side = self._clock.side
            raise InputError(f"{self._source}: its times have no dates. Say when it began with --{side}-start.")
        start_s = time_given(start, f"--{self._clock.side}-start", self._clock).seconds[0]
        zone = self._clock.zone or (_parsed(start, False, self._clock).tzinfo if ":" in start else None)
        first = datetime.fromtimestamp(start_s, zone)
        of_day = np.array([hour.hour for hour in hours])[numbers]
        days = np.cumsum(np.diff(of_day, prepend=first.hour) < -12)
        self._limit_hours(24 * days[-1])
        midnight = datetime(first.year, first.month, first.day, tzinfo=zone)
        return [midnight + timedelta(hours=hour) for hour in range(24 * (days[-1] + 1))], 24 * days + of_day


def _set_back_at(times_s: Column) -> int | None:
    steps_s = -np.diff(times_s)
    places = np.flatnonzero((steps_s > _CLOCK_SET_BACK_S[0]) & (steps_s < _CLOCK_SET_BACK_S[1]))
    return int(places[0]) + 1 if len(places) else None


def require_one_clock(times_s: Column, source: str, clock: ClockOptions) -> None:
    """Refuses a series whose clock goes back by an hour, since the two hours would be averaged."""
    if (back := _set_back_at(times_s)) and np.median(np.diff(times_s)) >= 0 and times_s[back] >= times_s[0]:
        raise InputError(
            f"{source}: its clock goes back by about an hour, as at the end of summer time. "
            f"Give its time zone by name, like --{clock.side}-zone Europe/Berlin."
        )


def time_given(text: str, option: str, clock: ClockOptions) -> Times:
    """Reads a time that was typed as the value of an option."""
    column = TimeColumn(option, ClockOptions(clock.side, zone=clock.zone, date_order=clock.date_order))
    whole = f"{text} 00:00" if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else text
    if not column.add(pa.array([whole]))[0] or not column.has_dates:
        example = '"2026-03-01 14:30:00", or with a zone, 2026-03-01T14:30:00+01:00'
        raise InputError(f"{option}: {text!r} is not a date and a time. Write it like {example}.")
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


def _unix_times(texts: Any) -> np.ndarray:
    """In seconds, or NaN for what is no such time."""
    figures = pc.if_else(pc.match_substring_regex(texts, _UNIX_TIME), texts, None)
    numbers = _floats(pc.replace_substring(figures, ",", "."))
    scaled = [numbers / scale for scale in (1, 1e3, 1e6, 1e9)]
    in_range = [(each >= _UNIX_TIMES[0]) & (each < _UNIX_TIMES[1]) for each in scaled]
    return np.asarray(np.select(in_range, scaled, np.nan))


def _floats(figures: Any) -> np.ndarray:
    return np.asarray(figures.cast(pa.float64()))


def time_problem(text: str) -> str:
    """The end of a sentence about a line whose time cannot be read."""
    return f"has {text.strip()[:60]!r}, which is neither a date and a time nor a count of seconds since 1970"


class _UnclearZone(ValueError):
    """Names such as CST mean different zones in different places."""


def _parsed(text: str, day_first: bool, clock: ClockOptions) -> datetime:
    names: list[str] = []

    def zone_of(name: str | None, offset_s: int | None) -> tzinfo | None:
        if name and offset_s is None:
            names.append(name)
        return None if offset_s is None else timezone(timedelta(seconds=offset_s))

    if len(text) > _LONGEST_TIME or not re.search(r"\d:", text):
        raise ValueError(time_problem(text))
    # The parser would take "UTC+2" as POSIX does, for two hours behind.
    text = re.sub(r"(UTC|GMT)(?=[+-])", "", text.strip())
    try:
        day_first = day_first and bool(_DAY_AND_MONTH.match(text))
        found = parser.parse(text, default=_NO_DATE, dayfirst=day_first, tzinfos=zone_of)
        if clock.near_s is not None and _NO_YEAR.fullmatch(text):
            near = datetime.fromtimestamp(clock.near_s, timezone.utc)
            found = found.replace(year=near.year + round((near.month - found.month) / 12))
    except (ArithmeticError, ValueError):
        raise ValueError(time_problem(text)) from None
    has_date = found != found.replace(year=_NO_DATE.year, month=1, day=1) or _NO_YEAR.fullmatch(text)
    if has_date and not 1980 <= found.year <= 2200:
        raise ValueError(time_problem(text))
    # A zone's name is believed if the zone that was given, or else this host's, has that name at that time.
    for fold in (0, 1) if names else ():
        zoned = found.replace(tzinfo=clock.zone, fold=fold) if clock.zone else found.replace(fold=fold).astimezone()
        if zoned.tzname() == names[0]:
            return found.replace(tzinfo=timezone(zoned.utcoffset() or timedelta()))
    if names:
        raise _UnclearZone(names[0])
    return found
