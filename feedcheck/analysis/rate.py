"""A stage's steady-state rate, and how sure it is."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedcheck.analysis.trace import PacedTrace
from feedcheck.base.measured import known
from feedcheck.base.units import MB

#: Fewer steps give no interval; and fewer than `STEADY_STEPS` are never steady, so never fed.
FEWEST_STEPS, STEADY_STEPS = 4, 10
WORST_WINDOW_S = 10.0
_BLOCKS = 10
_STEPS_AT_ONCE = 10_000
#: Reads can speak for the steps when the bytes read and the bytes consumed differ by no more than this.
_BALANCED = 0.05
#: No rate of a few seconds is surer than this fraction, however even: its samples are not quite of the mean size.
_LEAST_MARGIN = 0.008
_CYCLE_MARGIN = 0.03
#: A step is a stall when it takes this many times as long as the usual one, and waits for at least so long.
_STALL_TIMES, _LEAST_STALL_S = 5, 0.25
#: Reads have stopped when they fall below this fraction of their mean.
_SILENT = 0.25
#: Student's t for a two-sided 95 % interval, for 1 to 9 degrees of freedom. The last also serves for more.
_T_95 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)


@dataclass(frozen=True)
class Rate:
    steps: int
    measured_s: float
    samples_per_s: float
    sample_bytes: float
    read_mb_s: float
    utilization: float
    interval: tuple[float, float]
    #: Bytes from storage for each byte consumed. Above 1, buffers were filling or the reader over-fetches.
    supply: float | None
    #: The utilization at the end, if that is clearly below what went before.
    fell_to: float | None
    worst_window_utilization: float | None
    longest_stall_s: float
    #: The time in long waits during which next to nothing was read.
    stalled_s: float

    @property
    def cold_fraction(self) -> float | None:
        return None if self.supply is None else min(1.0, self.supply)

    @property
    def relative_error(self) -> float:
        return min(1.0, (self.interval[1] - self.interval[0]) / 2 / self.utilization)

    @property
    def steady(self) -> bool:
        return self.steps >= STEADY_STEPS and self.fell_to is None


def rate_of(trace: PacedTrace) -> Rate | None:
    """Gives the rate of the trace's steady state, or None if not one step was measured."""
    window = trace.window()
    if not window:
        return None
    edges_s = np.array(trace.starts_s[window.start : window.stop + 1])
    start_s, end_s = float(edges_s[0]), float(edges_s[-1])
    samples = trace.samples[window.stop] - trace.samples[window.start]
    consumed = trace.bytes[window.stop] - trace.bytes[window.start]
    proven = trace.storage_bytes(start_s, end_s)
    longest_s = max(float(np.diff(edges_s).max()), trace.ended_s - trace.starts_s[-1] if trace.cut_short else 0)
    intervals = [_interval(edges_s, trace.step_s, trace.step_error)]
    if proven is not None and abs(proven / consumed - 1) <= _BALANCED and len(window) >= STEADY_STEPS:
        intervals.append(_interval_by_reads(trace, edges_s, consumed))
    low, high = min(intervals, key=lambda interval: interval[1] - interval[0])
    return Rate(
        steps=len(window),
        measured_s=end_s - start_s,
        samples_per_s=samples / (end_s - start_s),
        sample_bytes=consumed / samples,
        read_mb_s=trace.read_bytes(start_s, end_s) / (end_s - start_s) / MB,
        utilization=_utilization(edges_s, trace.step_s),
        interval=(low, min(high, _most_despite_stalls(edges_s, trace.step_s))),
        supply=None if proven is None else proven / consumed,
        fell_to=_fell_to(edges_s, trace.step_s),
        worst_window_utilization=_worst_window(edges_s, trace.step_s),
        longest_stall_s=max(0.0, longest_s - trace.step_s),
        stalled_s=_stalled_s(trace, edges_s, consumed / (end_s - start_s)),
    )


def _utilization(edges_s: NDArray[np.float64], step_s: float) -> float:
    return min(1.0, float((len(edges_s) - 1) * step_s / (edges_s[-1] - edges_s[0])))


def _blocks(edges_s: NDArray[np.float64], count: int) -> list[NDArray[np.float64]]:
    cuts = np.linspace(0, len(edges_s) - 1, count + 1).round().astype(int)
    return [edges_s[start : end + 1] for start, end in pairwise(cuts)]


def _interval(edges_s: NDArray[np.float64], step_s: float, step_error: float) -> tuple[float, float]:
    """Batch means: neighbouring steps share buffers and are not independent, but long blocks nearly are."""
    steps = len(edges_s) - 1
    if steps < FEWEST_STEPS:
        return 0.0, 1.0
    blocks = _blocks(edges_s, min(_BLOCKS, steps))
    periods_s = np.array([(block[-1] - block[0]) / (len(block) - 1) for block in blocks])
    period_s = (edges_s[-1] - edges_s[0]) / steps
    spread_s = margin_of_mean(periods_s)
    # Even perfectly regular steps leave in doubt how full the buffers were at either end.
    buffers_s = 0.25 * period_s / steps
    # GPUs that never waited do not show the storage's rate, nor its margin.
    rate_s = min(_LEAST_MARGIN * period_s, max(0.0, period_s - step_s))
    margin_s = math.hypot(spread_s, buffers_s, rate_s, step_error * period_s)
    return min(1.0, float(step_s / (period_s + margin_s))), float(step_s / max(step_s, period_s - margin_s))


def _interval_by_reads(trace: PacedTrace, edges_s: NDArray[np.float64], consumed: float) -> tuple[float, float]:
    """Buffers make steps uneven even on steady storage, but in the long run GPUs consume what is read.

    So the truth lies between the two rates, give or take the unsteadiness of the reads.
    """
    cuts_s = np.linspace(edges_s[0], edges_s[-1], _BLOCKS + 1)
    read = np.array([known(trace.storage_bytes(start_s, end_s)) for start_s, end_s in pairwise(cuts_s)])
    supply = float(read.sum()) / consumed
    spread = margin_of_mean(read) * _BLOCKS / consumed
    margin = math.hypot(spread, _LEAST_MARGIN, trace.step_error)
    utilization = _utilization(edges_s, trace.step_s)
    return max(0.0, utilization * (min(1, supply) - margin)), min(1.0, utilization * (max(1, supply) + margin))


def _long_steps(edges_s: NDArray[np.float64], step_s: float) -> NDArray[np.intp]:
    periods_s = np.diff(edges_s)
    return np.flatnonzero(periods_s >= max(step_s + _LEAST_STALL_S, _STALL_TIMES * float(np.median(periods_s))))


def _stalled_s(trace: PacedTrace, edges_s: NDArray[np.float64], mean_bytes_s: float) -> float:
    """Adds up the long waits in which little was read. A reader that gives batches in bursts reads while it waits."""
    total_s = 0.0
    for step in _long_steps(edges_s, trace.step_s):
        start_s, length_s = float(edges_s[step]), float(edges_s[step + 1] - edges_s[step])
        # Reads end some time before the GPUs run out, and resume before they go on.
        if trace.read_bytes(start_s, start_s + length_s / 2) < _SILENT * mean_bytes_s * length_s / 2:
            total_s += length_s - trace.step_s
    return total_s


def _most_despite_stalls(edges_s: NDArray[np.float64], step_s: float) -> float:
    """Two or three stalls make the blocks' means vary widely, but stalls that recur set a bound of their own.

    From the end of one to the end of a later one lie whole cycles, wherever the measuring began.
    """
    if len(stalls := _long_steps(edges_s, step_s)) < 2:
        return 1.0
    cycles = _utilization(edges_s[stalls[0] + 1 : stalls[-1] + 2], step_s)
    return max(cycles, _utilization(edges_s, step_s)) + _CYCLE_MARGIN


def _fell_to(edges_s: NDArray[np.float64], step_s: float) -> float | None:
    """The final utilization, if the end is clearly slower, as when a cache or a burst credit runs out."""
    if len(edges_s) <= STEADY_STEPS:
        return None
    sixths = [_utilization(block, step_s) for block in _blocks(edges_s, 6)]
    before = float(np.mean(sixths[:4]))
    noise = 2 * float(np.std(sixths[:4]))
    if max(sixths[4:]) >= before - max(0.03, noise) and sixths[5] >= before - max(0.15, 2 * noise):
        return None
    # The fall may have come late in the last sixth, so the slowest stretch that runs to the end is taken.
    steps = np.arange(FEWEST_STEPS, max(FEWEST_STEPS, len(edges_s) // 6) + 1)
    return min(sixths[5], float((steps * step_s / (edges_s[-1] - edges_s[-1 - steps])).min()))


def _worst_window(edges_s: NDArray[np.float64], step_s: float) -> float | None:
    if edges_s[-1] - edges_s[0] < WORST_WINDOW_S:
        return None
    # A soak has a great many steps, so they are taken in stretches, which overlap by a window.
    firsts = np.arange(0, len(edges_s) - 1, _STEPS_AT_ONCE)
    lasts = np.searchsorted(edges_s, edges_s[np.minimum(firsts + _STEPS_AT_ONCE, len(edges_s) - 1)] + WORST_WINDOW_S)
    stretches = (edges_s[first : last + 1] for first, last in zip(firsts, lasts, strict=True))
    return min(_worst_within(each, step_s) for each in stretches if each[-1] - each[0] >= WORST_WINDOW_S)


def _worst_within(edges_s: NDArray[np.float64], step_s: float) -> float:
    # Busy time rises during each step and is flat in the wait after it. The worst window starts or ends at a bend.
    busy_s = np.minimum(step_s, np.diff(edges_s))
    total_s = np.concatenate(([0.0], np.cumsum(busy_s)))
    bends_s = np.append(np.column_stack((edges_s[:-1], edges_s[:-1] + busy_s)).ravel(), edges_s[-1])
    totals_s = np.repeat(total_s, 2)[1:]
    starts_s = np.clip(np.concatenate((bends_s, bends_s - WORST_WINDOW_S)), edges_s[0], edges_s[-1] - WORST_WINDOW_S)
    inside_s = np.interp(starts_s + WORST_WINDOW_S, bends_s, totals_s) - np.interp(starts_s, bends_s, totals_s)
    return min(1.0, float(inside_s.min() / WORST_WINDOW_S))


def margin_of_mean(figures: ArrayLike) -> float:
    """Half the width of the 95 % interval. It takes two figures or more."""
    count = int(np.size(figures))
    return _T_95[min(count - 1, len(_T_95)) - 1] * float(np.std(np.asarray(figures), ddof=1)) / math.sqrt(count)
