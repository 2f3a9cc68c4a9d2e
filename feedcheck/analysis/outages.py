"""Finds the times in which the storage gave a host no answer, and those in which a load's rate was down."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from feedcheck.analysis.trace import Series
from feedcheck.runs.disruption_record import LEAST_OUTAGE_S

#: The rate is back once its mean over this long is, so that one good moment does not end a dip.
BACK_FOR_S = 5.0
#: Noise makes shallow dips. One shows an event only if its mean is below this fraction of the usual rate, for so long.
CLEAR_FALL, CLEAR_FALL_S = 0.75, 2.0
_CELL_S = 0.25


@dataclass(frozen=True)
class Unanswered:
    """An outage, by the coordinator's clock."""

    start_s: float
    end_s: float
    #: The last answer before it.
    heard_s: float
    ranks: frozenset[int] = frozenset()
    ended: bool = True

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s


@dataclass
class OutageFinder:
    """Follows one host through one stage.

    A count of work that stands still is not enough, since a load with full buffers asks for nothing. So a thread must
    also be waiting. The outage then reaches back to when the waiting began, which may be before the count stopped:
    other threads can go on for a while with what the kernel had read ahead.
    """

    rank: int
    began_s: float
    #: The longest time between two answers, whether or not a thread was seen to wait in it.
    longest_quiet_s: float = 0.0
    _found: list[Unanswered] = field(default_factory=list)
    _work: float | None = None
    _moved_s: float = -math.inf
    _waiting_since_s: float = math.inf
    _last_waited_s: float = -math.inf
    _has_moved: bool = False

    def note(self, now_s: float, work: float, unanswered_s: float) -> None:
        """`unanswered_s` is the reading of the counter of that name."""
        if work != self._work:
            self._close(now_s)
            if self._has_moved:
                self.longest_quiet_s = max(self.longest_quiet_s, now_s - self._moved_s)
            self._has_moved = self._work is not None
            self._work, self._moved_s = work, now_s
        elif not unanswered_s:
            # A thread that wakes to try again may be missed by one look, which does not end the outage.
            if now_s - self._last_waited_s > LEAST_OUTAGE_S:
                self._close(self._last_waited_s)
        else:
            self._last_waited_s = now_s
            # A wait that the host is slow to report as over must not be counted into the next outage too.
            earliest_s = self._found[-1].end_s if self._found else self.began_s
            self._waiting_since_s = min(self._waiting_since_s, max(earliest_s, now_s - unanswered_s))

    def found(self, now_s: float) -> list[Unanswered]:
        return [*self._found, *self._open(now_s, ended=False)]

    def _close(self, end_s: float) -> None:
        self._found += self._open(end_s, ended=True)
        self._waiting_since_s = math.inf

    def _open(self, now_s: float, ended: bool) -> list[Unanswered]:
        if now_s - max(self._moved_s, self._waiting_since_s) < LEAST_OUTAGE_S:
            return []
        heard_s = min(self._moved_s, self._waiting_since_s)
        return [Unanswered(self._waiting_since_s, now_s, heard_s, frozenset([self.rank]), ended)]


def merged(outages: Iterable[Unanswered]) -> list[Unanswered]:
    """Hosts that wait at the same time meet one outage, which is as long as it was for the worst of them."""
    joined: list[Unanswered] = []
    for outage in sorted(outages, key=lambda each: each.start_s):
        if joined and outage.start_s < joined[-1].end_s:
            other = joined.pop()
            worst = max(outage, other, key=lambda each: each.duration_s)
            outage = replace(
                worst,
                heard_s=worst.end_s - max(each.end_s - each.heard_s for each in (outage, other)),
                ranks=outage.ranks | other.ranks,
                ended=outage.ended and other.ended,
            )
        joined.append(outage)
    return joined


class Dip(NamedTuple):
    start_s: float
    end_s: float
    #: False if the rate was still down at the end.
    over: bool


def dips_in(progress: Series, start_s: float, end_s: float, level: float) -> list[Dip]:
    """`level` is a rate, in the series' units a second.

    Means over some seconds find each dip. Its edges are those between which the most is lost against the level, so
    that one slow moment nearby does not stretch it.
    """
    edges_s, cells = np.arange(start_s, end_s, _CELL_S), round(BACK_FOR_S / _CELL_S)
    rates = np.diff(np.interp(edges_s, progress.times_s, progress.totals)) / _CELL_S
    if not (cells := min(cells, len(rates))):
        return []
    low_means = np.convolve(rates, np.ones(cells) / cells, "valid") < level
    covered = np.convolve(low_means, np.ones(cells), "full") > 0
    dips = []
    for first, after in np.flatnonzero(np.diff(covered, prepend=False, append=False)).reshape(-1, 2):
        lost = np.cumsum([0, *(level - rates[first:after])])
        end = int(np.argmax(lost - np.minimum.accumulate(lost)))
        start = int(np.argmin(lost[: end + 1]))
        dips.append(Dip(float(edges_s[first + start]), float(edges_s[first + end]), over=bool(after < len(rates))))
    return dips


def longest_down_s(dips: Iterable[Dip], gap_s: float) -> float:
    """Gives the longest time that the rate was down. Dips with at most `gap_s` between them count as one."""
    longest_s, start_s, end_s = 0.0, -np.inf, -np.inf
    for dip in dips:
        if dip.start_s - end_s > gap_s:
            start_s = dip.start_s
        end_s = dip.end_s
        longest_s = max(longest_s, end_s - start_s)
    return longest_s
