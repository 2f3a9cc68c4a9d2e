"""A stage over time, and the correlation between its reads and its utilization."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from feedcheck.analysis.counters import HOST_BUSY_S, NFS_ROUND_TRIP_MS, NVML_BUSY_S, NVML_KNOWN_S
from feedcheck.analysis.network import per_read
from feedcheck.analysis.trace import PacedTrace
from feedcheck.base.units import MB
from feedcheck.runs.record import Moment

_SPAN_S = 0.5
#: A long stage has longer spans, so that its timeline stays small. A stall still gets a span of its own.
_MOST_SPANS = 4000
_FEWEST_SPANS = 6
#: Below these deviations, in utilization and as a fraction of the mean read rate, a curve hardly varies.
_FLAT_UTILIZATION, _FLAT_READS = 0.05, 0.1


def _cuts(trace: PacedTrace, steps: range, span_s: float, fewest_steps: int) -> list[int]:
    """Spans of whole steps. Fixed spans would show a beat between their length and the step's."""
    cuts, stall_s = [steps.start], max(2 * span_s, 10 * trace.step_s)
    span_s = max(span_s, (trace.starts_s[steps.stop] - trace.starts_s[steps.start]) / _MOST_SPANS)
    for step in range(steps.start + 1, steps.stop + 1):
        elapsed_s = trace.starts_s[step] - trace.starts_s[cuts[-1]]
        stalled = trace.starts_s[step] - trace.starts_s[step - 1] >= stall_s
        if stalled and step - 1 > cuts[-1]:
            cuts.append(step - 1)
        if stalled or (elapsed_s >= span_s and step - cuts[-1] >= fewest_steps):
            cuts.append(step)
    if len(cuts) > 1:
        cuts[-1] = steps.stop
    return cuts


def moments_of(trace: PacedTrace, stage: str, gpus: int | None, epoch: int | None, origin_s: float) -> list[Moment]:
    def moment(start_s: float, end_s: float, steps: range | None, measured: bool) -> Moment:
        span_s, busy_s = end_s - start_s, trace.change(HOST_BUSY_S, start_s, end_s)
        samples = None if steps is None else trace.samples[steps.stop] - trace.samples[steps.start]
        return Moment(
            time_s=end_s - origin_s,
            span_s=span_s,
            stage=stage,
            gpus=gpus,
            epoch=epoch,
            measured=measured,
            utilization=None if steps is None else min(1.0, len(steps) * trace.step_s / span_s),
            samples_per_s=None if samples is None else samples / span_s,
            read_mb_s=trace.read_bytes(start_s, end_s) / span_s / MB,
            nvml_utilization=nvml_utilization(trace, start_s, end_s),
            cpu_fraction=None if busy_s is None else min(1.0, busy_s / span_s),
            nfs_round_trip_ms=per_read(trace.changes(start_s, end_s), NFS_ROUND_TRIP_MS),
        )

    if not trace.starts_s:
        edges_s = np.arange(trace.began_s, trace.ended_s, _SPAN_S).tolist()
        return [moment(start_s, end_s, None, False) for start_s, end_s in pairwise(edges_s)]
    last = len(trace.starts_s) - 1
    window = trace.window() or range(last, last)
    moments = [
        moment(trace.starts_s[start], trace.starts_s[end], range(start, end), steps is window)
        for steps in (range(window.start), window, range(window.stop, last))
        for start, end in pairwise(_cuts(trace, steps, _SPAN_S, 2))
    ]
    if trace.cut_short and trace.ended_s - trace.starts_s[-1] > trace.step_s + _SPAN_S:
        moments.append(moment(trace.starts_s[-1] + trace.step_s, trace.ended_s, range(0), False))
    return moments


def nvml_utilization(trace: PacedTrace, start_s: float, end_s: float) -> float | None:
    known_s = trace.change(NVML_KNOWN_S, start_s, end_s)
    return trace.counted(NVML_BUSY_S, start_s, end_s) / known_s if known_s else None


def correlation_of(trace: PacedTrace) -> float | None:
    if not trace.window():
        return None
    cuts = list(pairwise(_cuts(trace, trace.window(), 2 * _SPAN_S, 4)))
    spans_s = [trace.starts_s[end] - trace.starts_s[start] for start, end in cuts]
    busy_s = [(end - start) * trace.step_s for start, end in cuts]
    read = [trace.read_bytes(trace.starts_s[start], trace.starts_s[end]) for start, end in cuts]
    return correlation(np.divide(read, spans_s), np.divide(busy_s, spans_s), np.array(spans_s))


def correlation(
    reads: NDArray[np.float64], utilizations: NDArray[np.float64], spans_s: NDArray[np.float64]
) -> float | None:
    """Pearson's, weighted by time. None when either curve hardly varies, since it would then be noise."""
    if len(spans_s) < _FEWEST_SPANS:
        return None
    covariance = np.cov(reads, utilizations, aweights=spans_s, ddof=0)
    read_spread, utilization_spread = np.sqrt(np.diag(covariance))
    if utilization_spread < _FLAT_UTILIZATION or read_spread <= _FLAT_READS * np.average(reads, weights=spans_s):
        return None
    return float(np.clip(covariance[0, 1] / read_spread / utilization_spread, -1, 1))
