"""What was observed during one stage."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Protocol

from feedcheck.analysis.counters import DELIVERED_BYTES, Counter, Totals

#: A wait for the storage of this length is worth telling of.
LONG_STALL_S = 2.0
#: A soak test of days must not keep twenty readings a second.
_DENSE_READINGS, _THINNED_S = 6000, 1.0
#: Details and hosts' own counters are many, so their readings are kept at least this fraction of the time so far apart.
_DETAIL_FRACTION = 0.002


def _column() -> "array[float]":
    return array("d")


@dataclass
class Series:
    """The readings of one counter, and their times."""

    times_s: "array[float]" = field(default_factory=_column)
    totals: "array[float]" = field(default_factory=_column)

    def add(self, time_s: float, total: float, least_gap_s: float) -> None:
        """The latest reading is always kept, and replaces one that came too soon after the one before it."""
        if len(self.times_s) > 1 and self.times_s[-1] - self.times_s[-2] < least_gap_s:
            del self.times_s[-1], self.totals[-1]
        self.times_s.append(time_s)
        self.totals.append(total)

    def at(self, time_s: float) -> float:
        after = bisect_right(self.times_s, time_s)
        if after in (0, len(self.times_s)):
            return self.totals[max(0, after - 1)]
        part = (time_s - self.times_s[after - 1]) / (self.times_s[after] - self.times_s[after - 1])
        return self.totals[after - 1] + part * (self.totals[after] - self.totals[after - 1])

    def rate(self, start_s: float, end_s: float) -> float:
        return (self.at(end_s) - self.at(start_s)) / (end_s - start_s)

    def less(self, part: "Series") -> "Series":
        """The same series without a part that was read at other moments. It never falls."""
        rest = [total - part.at(time_s) for time_s, total in zip(self.times_s, self.totals, strict=True)]
        return Series(self.times_s, array("d", accumulate(reversed(rest), min))[::-1])

    def without(self, start_s: float, end_s: float) -> "Series":
        """The same series, as if this time had never passed."""
        first, after = bisect_right(self.times_s, start_s), bisect_right(self.times_s, end_s)
        times_s = self.times_s[:first] + array("d", [start_s, end_s]) + self.times_s[after:]
        totals = self.totals[:first] + array("d", [self.at(start_s), self.at(end_s)]) + self.totals[after:]
        return Series(_spliced(times_s, first, first + 1), _spliced(totals, first, first + 1))


class ColdProof(Protocol):
    """A way to tell reads from storage from those that a cache on this host served."""

    @property
    def obstacle(self) -> str | None:
        """Why nothing can be proven, if that is so."""

    def proven_bytes(self, trace: "Trace", start_s: float, end_s: float) -> float | None: ...

    def fetched_bytes(self, trace: "Trace", start_s: float, end_s: float) -> float | None: ...


@dataclass
class Trace:
    """The counters of one stage over time. The runtime fills it in."""

    proof: ColdProof
    #: Whether the reads were made with O_DIRECT.
    direct: bool = False
    #: Why the load could not keep its reads cold.
    obstacle: str | None = None
    #: The fraction of the data that the storage holds. The rest is holes in sparse files, which it need not read.
    stored_fraction: float = 1.0
    began_s: float = 0.0
    ended_s: float = 0.0
    #: When the load was told to stop, if it was.
    stopped_s: float | None = None
    #: The counter that rises whenever the storage answers the load.
    work: Counter = DELIVERED_BYTES
    #: Ended by a fault or by Ctrl-C, perhaps in the middle of a stall.
    cut_short: bool = False
    #: The load was seen not to read the data that it claims.
    disproved: bool = False
    hosts: int = 1
    #: Fewer than `hosts` where ranks share one, and so its network link.
    machines: int = 1
    counters: defaultdict[Counter, Series] = field(default_factory=lambda: defaultdict(Series))
    #: The load's calls to the storage, by `latency.bucket_of` their time.
    latencies: dict[int, int] = field(default_factory=dict)

    def note(self, time_s: float, totals: Totals) -> None:
        for counter, total in totals.items():
            series = self.counters[counter]
            if counter.detail or counter.host is not None:
                so_far_s = time_s - series.times_s[0] if series.times_s else 0
                series.add(time_s, total, max(_THINNED_S, _DETAIL_FRACTION * so_far_s))
            else:
                series.add(time_s, total, _THINNED_S if len(series.times_s) > _DENSE_READINGS else 0)

    def measured_from_s(self) -> float | None:
        """When the time that counts began, or None if it has not yet."""
        return self.began_s

    def latest(self, counter: Counter) -> float:
        """The counter's last reading, or 0 if it has none."""
        return self.counters[counter].totals[-1] if counter in self.counters else 0

    def changes(self, start_s: float, end_s: float) -> dict[Counter, float]:
        return {counter: series.at(end_s) - series.at(start_s) for counter, series in self.counters.items()}

    def change(self, counter: Counter, start_s: float, end_s: float) -> float | None:
        series = self.counters.get(counter)
        return None if series is None else series.at(end_s) - series.at(start_s)

    def counted(self, counter: Counter, start_s: float, end_s: float) -> float:
        """For a counter that is noted whenever it rises, as the load's own are. With no readings, nothing happened."""
        return self.change(counter, start_s, end_s) or 0.0

    def storage_bytes(self, start_s: float, end_s: float) -> float | None:
        """The bytes proven to have come from storage, or None if there is no proof."""
        proven = self.proof.proven_bytes(self, start_s, end_s)
        if proven is None or self.stored_fraction == 1:
            return proven
        return min(proven, self.stored_fraction * self.counted(DELIVERED_BYTES, start_s, end_s))

    def read_bytes(self, start_s: float, end_s: float) -> float:
        """The bytes from storage, or without proof all that was read."""
        proven = self.proof.fetched_bytes(self, start_s, end_s) or self.storage_bytes(start_s, end_s)
        return self.counted(DELIVERED_BYTES, start_s, end_s) if proven is None else proven

    def of_each_host(self) -> list["Trace"]:
        """By rank: the same trace, in which each counter that is kept by host has only that host's count."""
        if self.hosts == 1:
            return [self]
        shared = {counter: series for counter, series in self.counters.items() if not counter.by_host}
        own = [defaultdict(Series, shared) for _ in range(self.hosts)]
        for counter, series in self.counters.items():
            if counter.host is not None:
                own[counter.host][counter.on_host(None)] = series
        return [replace(self, counters=counters) for counters in own]


@dataclass
class PacedTrace(Trace):
    """The trace of a load that takes its data in steps, as GPUs do."""

    #: A step's time when nothing waits for data.
    step_s: float = 0.0
    #: The relative margin of error of that time, if it was measured.
    step_error: float = 0.0
    #: When each paced step started, and the samples and bytes taken by all GPUs before it.
    starts_s: "array[float]" = field(default_factory=_column)
    samples: "array[float]" = field(default_factory=_column)
    bytes: "array[float]" = field(default_factory=_column)
    #: The steps from `first` up to `last` are the steady state.
    first: int | None = None
    last: int | None = None

    def measured_from_s(self) -> float | None:
        return None if self.first is None else self.starts_s[self.first]

    def window(self) -> range:
        """The steps of the steady state. Each lasts until the next one starts."""
        end = len(self.starts_s) - 1 if self.last is None else self.last
        return range(0) if self.first is None else range(self.first, max(self.first, end))

    def without(self, start_s: float, end_s: float) -> "PacedTrace":
        """The same trace, as if the steps that overlap this time, and all that was counted in them, had never been."""
        window = self.window()
        first = max(window.start, bisect_right(self.starts_s, start_s) - 1)
        last = min(window.stop, bisect_right(self.starts_s, end_s))
        if last <= first:
            return self
        cut_s = self.starts_s[first], self.starts_s[last]
        starts_s, samples, taken = (_spliced(each, first, last) for each in (self.starts_s, self.samples, self.bytes))
        return replace(
            self,
            starts_s=starts_s,
            samples=samples,
            bytes=taken,
            last=window.stop - (last - first),
            ended_s=self.ended_s - (cut_s[1] - cut_s[0]),
            counters=defaultdict(Series, {name: own.without(*cut_s) for name, own in self.counters.items()}),
        )


def _spliced(totals: "array[float]", first: int, last: int) -> "array[float]":
    """A running total, without its growth from one place to a later one."""
    growth = totals[last] - totals[first]
    return totals[:first] + array("d", (total - growth for total in totals[last:]))
