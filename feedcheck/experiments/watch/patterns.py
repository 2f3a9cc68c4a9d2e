"""Stalls, the correlation of reads with utilization, and the end of the reads, in a watch's timeline."""

from typing import NamedTuple

import numpy as np

from feedcheck.analysis.timeline import correlation
from feedcheck.experiments.watch.losses import STALLED, Losses, Rows
from feedcheck.experiments.watch.timeline import LEAST_MB_S, Column, Timeline
from feedcheck.runs.watch_record import Stall

_LONG_GAP_S, _LONG_GAP_FRACTION = 5.0, 0.1
_MOST_STALLS, _MOST_LAG_S = 1000, 10.0
#: Reads have stopped when they stay under this fraction of their earlier rate for this long.
_STOPPED, _STOPPED_S = 0.05, 3.0


class Stalls(NamedTuple):
    number: int
    seconds: float
    #: In order of time.
    longest: list[Stall]


def _stretches(active: Timeline, rows: Rows) -> tuple[np.ndarray, Column]:
    """The first row and the end of each unbroken run of these rows, and how long each lasts."""
    edges = np.flatnonzero(np.diff(np.concatenate(([False], rows, [False])))).reshape(-1, 2)
    elapsed_s = np.concatenate(([0], np.cumsum(active.span_s)))
    return edges, elapsed_s[edges[:, 1]] - elapsed_s[edges[:, 0]]


def fraction_without_reads(active: Timeline) -> float:
    """The fraction of the time that lies in long gaps between reads. A job that reads in bursts has short ones."""
    _, gaps_s = _stretches(active, ~(active.read_mb_s > _STOPPED * (active.mean(active.read_mb_s) or 0)))
    whole_s = float(active.span_s.sum())
    return float(gaps_s[gaps_s > max(_LONG_GAP_S, _LONG_GAP_FRACTION * whole_s)].sum() / whole_s)


def stalls_of(active: Timeline, losses: Losses) -> Stalls:
    edges, durations_s = _stretches(active, active.utilization < STALLED)
    longest = np.sort(np.argsort(-durations_s, kind="stable")[:_MOST_STALLS])
    stalls = [_stall(active, losses, slice(start, end)) for start, end in edges[longest]]
    return Stalls(len(edges), float(durations_s.sum()), stalls)


def _stall(active: Timeline, losses: Losses, rows: slice) -> Stall:
    own = active[rows]
    return Stall(
        start_s=own.time_s[0] - own.span_s[0],
        duration_s=own.span_s.sum(),
        utilization=own.mean(own.utilization) or 0,
        read_mb_s=own.mean(own.read_mb_s),
        write_mb_s=own.mean(own.write_mb_s),
        cpu_fraction=own.mean(own.cpu_fraction),
        io_wait_fraction=own.mean(own.io_wait_fraction),
        spent_on=max(losses, key=lambda kind: own.mean(losses[kind][rows]) or 0),
    )


def best_correlation(active: Timeline, interval_s: float) -> tuple[float | None, float | None]:
    """The strongest over the lags that prefetching can cause, and its lag. A longer lag must be clearly stronger."""
    rows = len(active)
    best: tuple[float | None, float | None] = (None, None)
    for lag in range(min(round(_MOST_LAG_S / interval_s), rows // 8) + 1):
        reads, busy = active.read_mb_s[: rows - lag], active.utilization[lag:]
        known = ~np.isnan(reads + busy)
        found = correlation(reads[known], busy[known], active.span_s[lag:][known])
        if found is not None and (best[0] is None or abs(found) > abs(best[0]) + 0.05):
            best = (found, lag * interval_s)
    return best


def cached_at(timeline: Timeline) -> float | None:
    """The end of the reads from storage, if the job then went on reading or its GPUs went on working."""
    reads, spans_s = np.nan_to_num(timeline.read_mb_s), timeline.span_s
    reading = reads[reads >= LEAST_MB_S]
    if len(reading) < 2:
        return None
    usual_mb_s = float(np.average(reading, weights=reading))
    # Stray reads, of a log or a library, are a small fraction of all the bytes.
    later_mb = np.cumsum((reads * spans_s)[::-1])[::-1]
    end = int(np.flatnonzero(later_mb > 0.01 * later_mb[0])[-1]) + 1
    after = timeline[end:]
    gaps = np.diff(np.flatnonzero(reads[:end] > _STOPPED * usual_mb_s), prepend=0)
    # A job that reads in bursts is only between two of them.
    if after.span_s.sum() < max(_STOPPED_S, 2 * gaps[1:].max(initial=0) * float(np.median(spans_s))):
        return None
    read_mb_s, delivered_mb_s, busy = (
        after.mean(column) or 0 for column in (after.read_mb_s, after.delivered_mb_s, after.utilization)
    )
    went_on = delivered_mb_s >= 0.25 * usual_mb_s or busy >= STALLED
    return float(timeline.time_s[end - 1]) if went_on and read_mb_s < _STOPPED * usual_mb_s else None
