"""Finds the times in which a load's rate was down."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from feedcheck.analysis.trace import Series

#: The rate is back once its mean over this long is, so that one good moment does not end a dip.
BACK_FOR_S = 5.0
#: Noise makes shallow dips. One shows an event only if its mean is below this fraction of the usual rate, for so long.
CLEAR_FALL, CLEAR_FALL_S = 0.75, 2.0
_CELL_S = 0.25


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
    """Dips with at most `gap_s` between them count as one: a rate that comes back and falls again was not back."""
    longest_s, start_s, end_s = 0.0, -np.inf, -np.inf
    for dip in dips:
        start_s, end_s = start_s if dip.start_s - end_s <= gap_s else dip.start_s, dip.end_s
        longest_s = max(longest_s, end_s - start_s)
    return longest_s
