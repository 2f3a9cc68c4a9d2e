"""Finds where a figure that is measured again and again has stepped or drifted, apart from its noise.

It works on logarithms, so that noise and changes are fractions. Brief outliers are taken out. The rest is cut into the
flat or sloping pieces that fit it best, where each cut and each slope must repay a penalty (optimal partitioning).

The noise is taken from the series itself, and the fewer results show it, the higher the penalty is. A short series
may instead go by its results' own intervals, if it bears those out.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
#: A smaller change is not reported, however clear it is.
LEAST_CHANGE = 0.1
#: A level that fewer results show may be an outlier.
CONFIRMING_RESULTS = 3
#: A shorter series shows its noise only roughly.
ENOUGH_RESULTS = 10
_WINDOW = 2 * CONFIRMING_RESULTS - 1
#: The least noise that a short series is taken to have, and how many results that assumption counts for.
_USUAL_NOISE, _USUAL_NOISE_WEIGHT = 0.03, 2
_LEAST_NOISE = 0.005
#: The bound on the chance that one repeat among noisy results is luck. It overstates that chance about twofold.
_LUCK = 0.16
#: Of normal noise: the median size of the difference between two values, in standard deviations.
_MEDIAN_DIFFERENCE = 0.954


@dataclass(frozen=True)
class LevelChange:
    kind: Literal["step", "drift"]
    #: The places of the last result at the old level, and of the first at the new one.
    before: int
    after: int
    #: The results from `after` up to the next step.
    results_after: int


@dataclass(frozen=True)
class Levels:
    #: For each result, the value without its noise.
    fitted: list[float]
    #: The standard deviation of a result, as a fraction.
    noise: float
    changes: list[LevelChange]


def levels_of(values: Sequence[float], own_noise: float = 0.0) -> Levels:
    """`values` are positive, and in the order of time. `own_noise` is the standard deviation that each claims."""
    logs = np.log(np.asarray(values, dtype=np.float64))
    assumed_noise = max(_USUAL_NOISE, own_noise)
    # This allows for the many places where a cut may fall.
    squared_deviations = 4 + 4.4 * math.log(len(logs))
    if len(logs) < ENOUGH_RESULTS and _repeat_within(logs, own_noise):
        noise, penalty = assumed_noise, squared_deviations * assumed_noise**2
    else:
        near_noise = _noise_of(logs, 1, assumed_noise)
        noise = max(near_noise, _noise_of(logs, min(_WINDOW, 1 + len(logs) // 15), assumed_noise))
        # Noise that lingers from one result to the next, as in a busy week, averages out more slowly.
        correlation = min(0.8, 1 - (near_noise / noise) ** 2)
        # As with Student's t, noise that is known from few results needs more deviations. The factors were
        # set by simulation, for false marks in about one series in twenty at worst.
        freedom = max(0.5, 1.25 * (len(logs) - 2.6))
        squared_deviations = freedom * math.expm1(squared_deviations / freedom)
        penalty = squared_deviations * noise**2 * (1 + correlation) / (1 - correlation)
    cleaned = _without_outliers(logs, noise)
    pieces = list(pairwise(_best_cuts(cleaned, penalty)))
    fitted = np.concatenate([_fit(cleaned[start:end], penalty) for start, end in pieces])
    steps = [start for start, _ in pieces[1:] if _differ(fitted[start - 1], fitted[start])]
    return Levels(np.exp(fitted).tolist(), noise, list(_changes(fitted, steps)))


def _differ(first: float, second: float) -> bool:
    return abs(second - first) >= math.log(1 + LEAST_CHANGE)


def _changes(fitted: Values, steps: Sequence[int]) -> Iterator[LevelChange]:
    """Slopes and small steps between two large steps add up to a drift."""
    for start, end in pairwise([0, *steps, len(fitted)]):
        if start:
            yield LevelChange("step", start - 1, start, end - start)
        if _differ(fitted[start], fitted[end - 1]):
            moving = start + np.flatnonzero(np.diff(fitted[start:end]))
            yield LevelChange("drift", int(moving[0]), int(moving[-1]) + 1, end - int(moving[-1]) - 1)


def _repeat_within(logs: Values, own_noise: float) -> bool:
    """Whether the results fall into groups that agree within their intervals, and too closely for luck."""
    ordered = np.sort(logs)
    groups = np.split(ordered, 1 + np.flatnonzero(np.diff(ordered) > max(4 * own_noise, LEAST_CHANGE / 2)))
    repeats = len(logs) - len(groups)
    if not repeats or len(groups) == 1:
        return False
    within = max(sum(float(group.var()) * len(group) for group in groups), repeats * _LEAST_NOISE**2)
    groupings = len(groups) ** len(logs) / math.factorial(len(groups))
    return bool(groupings * (within / (logs.var() * len(logs))) ** (repeats / 2) < _LUCK / repeats)


def _noise_of(logs: Values, lag: int, assumed_noise: float) -> float:
    """Differences between results `lag` apart show the noise whatever the level is. The largest may span a step."""
    differences = np.sort(np.abs(logs[lag:] - logs[:-lag]))[:-lag]
    if not len(differences):
        return assumed_noise
    differences = differences[differences <= 4 * max(float(np.median(differences)) / _MEDIAN_DIFFERENCE, 0.01)]
    squares = float(np.sum(differences**2)) / 2
    with_assumed = (squares + _USUAL_NOISE_WEIGHT * assumed_noise**2) / (len(differences) + _USUAL_NOISE_WEIGHT)
    return max(_LEAST_NOISE, math.sqrt(max(with_assumed, squares / len(differences))))


def _without_outliers(logs: Values, noise: float) -> Values:
    """A Hampel filter. Results at either end may begin a new level, so they stay unless outliers as large are usual."""
    cleaned, half = logs.copy(), CONFIRMING_RESULTS - 1
    if len(logs) < _WINDOW:
        return cleaned
    for _ in range(2):  # The second pass takes those that the first one's outliers hid.
        medians = np.median(np.lib.stride_tricks.sliding_window_view(cleaned, _WINDOW), axis=1)
        inner = cleaned[half:-half]
        inner[:] = np.where(np.abs(inner - medians) > 3 * noise, medians, inner)
    removed = np.sort(np.abs(logs - cleaned))
    usual = 1.5 * removed[-1] if removed[-2] else 0
    for end, beside in ((cleaned[:half], cleaned[half:][:_WINDOW]), (cleaned[-half:], cleaned[:-half][-_WINDOW:])):
        distances = np.abs(end - np.median(beside))
        end[(distances > 3 * noise) & (distances < usual)] = np.median(beside)
    return cleaned


def _slope_gain(count: Values, covariance: Values) -> Values:
    """How much of the squared error of so many results a slope removes."""
    return np.where(count >= _WINDOW, 12 * covariance**2 / np.maximum(count**3 - count, 1), 0)


def _best_cuts(logs: Values, penalty: float) -> list[int]:
    """Gives the start of each piece, and then the end of the last."""
    centred, places = logs - logs.mean(), np.arange(len(logs) + 1.0)
    sums, moments = (np.concatenate([[0], np.cumsum(each)]) for each in (centred, centred * places[:-1]))
    # The sum of the squared values is the same for any cuts, so costs leave it out.
    costs, starts = np.zeros(len(places)), [0]
    for end in range(1, len(places)):
        count, total = end - places[:end], sums[end] - sums[:end]
        covariance = moments[end] - moments[:end] - total * (places[:end] + end - 1) / 2
        options = costs[:end] + penalty - total**2 / count - np.maximum(_slope_gain(count, covariance) - penalty, 0)
        starts.append(int(options.argmin()))
        costs[end] = options[starts[end]]
    cuts = [len(logs)]
    while cuts[-1]:
        cuts.append(starts[cuts[-1]])
    return cuts[::-1]


def _fit(piece: Values, penalty: float) -> Values:
    offsets = np.arange(len(piece)) - (len(piece) - 1) / 2
    covariance = offsets @ piece
    slopes = _slope_gain(np.array(float(len(piece))), covariance) > penalty
    fitted: Values = piece.mean() + offsets * (covariance / (offsets @ offsets) if slopes else 0)
    return fitted
