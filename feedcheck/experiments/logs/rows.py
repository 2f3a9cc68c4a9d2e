"""Lays the GPUs' readings and the reads on one timeline."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

import numpy as np

from feedcheck.base.errors import InputError
from feedcheck.base.units import format_duration
from feedcheck.experiments.logs.readings import GpuLog, LoggedValues, ReadLog
from feedcheck.experiments.watch.timeline import Column, least_utilization

Span = tuple[float, float]

#: Of longer logs, each row covers several readings.
MOST_ROWS = 700_000
_READINGS_AT_ONCE = 1_000_000
#: A GPU was never used if it showed work for less than this long, and for less than this fraction of the busiest one's.
_BLIP_S, _BLIP_FRACTION = 30.0, 0.02
#: That can be said only of a GPU that has this fraction of the readings that the others have.
_FOLLOWED = 0.9


@dataclass(frozen=True)
class Aligned:
    """The time that both logs cover, in steps as long as those of the coarser one."""

    #: Since 1970. Each row lies between two of these.
    edges_s: Column
    #: Of the job's GPUs, by their labels.
    utilization: Mapping[str, Column]
    unused_gpus: Sequence[str]
    #: The timeline's, by name.
    columns: Mapping[str, Column]


def aligned(gpus: GpuLog, reads: ReadLog, wanted: Span, labels: Sequence[str] | None) -> Aligned:
    """`labels` names the job's GPUs, if the user did."""
    if unknown := [label for label in labels or () if label not in gpus.utilization]:
        raise InputError(f"--gpus: {gpus.source} has no GPU {unknown[0]!r}. Choose from {', '.join(gpus.utilization)}.")
    edges_s = _edges(gpus, reads, wanted)
    spans_s = np.diff(edges_s)
    each = {label: gpus.utilization[label].means(edges_s) for label in labels or gpus.utilization}
    unused = [] if labels else _unused(each, spans_s)
    used = {label: values for label, values in each.items() if label not in unused}
    # One with no figure at all stays among the job's, so that the job is not called fed, but it hides no stall.
    followed = [label for label, values in used.items() if not np.isnan(values).all()] or list(used)
    stacked = np.array([used[label] for label in followed])
    least_busy, in_turn = _of_all_gpus([gpus.utilization[label] for label in followed], edges_s)
    known = np.count_nonzero(~np.isnan(stacked), axis=0)
    columns = {
        "time_s": edges_s[1:] - edges_s[0],
        "span_s": spans_s,
        "utilization": least_busy,
        "least_utilization": in_turn,
        "nvml_utilization": np.nansum(stacked, axis=0) / np.where(known, known, np.nan),
        **{name: readings.means(edges_s) for name, readings in reads.columns.items()},
    }
    return Aligned(edges_s, used, unused, columns)


def _of_all_gpus(logs: Sequence[LoggedValues], edges_s: Column) -> tuple[Column, Column]:
    """For each row: the least busy GPU's utilization, and what is left if they waited in turn.

    Both are taken reading by reading, and only then averaged: a mean of each GPU would hide ranks that wait in turn.
    Where one GPU's figure is missing, neither is known.
    """
    row_s, reading_s = edges_s[1] - edges_s[0], max(log.step_s for log in logs)
    parts = max(1, round(row_s / reading_s)) if reading_s and len(logs) > 1 else 1
    # Logs that are mostly gaps cannot show a job fed, and would take very long to go through reading by reading.
    most_parts = max(_READINGS_AT_ONCE, 4 * max(map(len, logs))) // (len(edges_s) - 1)
    parts = max(1, min(parts, most_parts))
    least_busy, in_turn = [], []
    rows = max(1, _READINGS_AT_ONCE // parts)
    for first in range(0, len(edges_s) - 1, rows):
        own_s = edges_s[first : first + rows + 1]
        fine_s = np.linspace(own_s[0], own_s[-1], (len(own_s) - 1) * parts + 1, dtype=np.float64)
        by_gpu = np.array([log.means(fine_s) for log in logs])
        least_busy.append(_row_means(by_gpu.min(axis=0), parts))
        in_turn.append(_row_means(least_utilization(by_gpu), parts))
    return np.concatenate(least_busy), np.concatenate(in_turn)


def _row_means(values: Column, parts: int) -> Column:
    """The mean of each so many values. It is NaN where over half of them are."""
    rows = values.reshape(-1, parts)
    known = np.count_nonzero(~np.isnan(rows), axis=1)
    return np.asarray(np.nansum(rows, axis=1) / np.where(2 * known >= parts, known, np.nan))


def _unused(each: Mapping[str, Column], spans_s: Column) -> list[str]:
    """Names the GPUs that never worked. One that worked a little, or whose figures end early, is not among them."""
    worked_s = {label: float((values > 0) @ spans_s) for label, values in each.items()}
    known_s = {label: float(~np.isnan(values) @ spans_s) for label, values in each.items()}
    most_s, least_known_s = min(_BLIP_S, _BLIP_FRACTION * max(worked_s.values())), _FOLLOWED * max(known_s.values())
    return [label for label in each if worked_s[label] < most_s and known_s[label] >= least_known_s]


def _edges(gpus: GpuLog, reads: ReadLog, wanted: Span) -> Column:
    gpu_span, read = gpus.span, reads.rates
    start_s, end_s = max(gpu_span[0], read.span[0]), min(gpu_span[1], read.span[1])
    coarser: LoggedValues = max(max(gpus.utilization.values(), key=len), read, key=lambda readings: readings.step_s)
    if end_s - start_s < coarser.step_s:
        if end_s > start_s:
            raise InputError(
                f"The logs overlap for {format_duration(end_s - start_s)}, which is less than the "
                f"{format_duration(coarser.step_s)} between two readings. Check their times; an interval is in seconds."
            )
        raise _apart(gpus, reads)
    if min(end_s, wanted[1]) - max(start_s, wanted[0]) < coarser.step_s:
        raise InputError(f"--start and --end leave nothing of the logs, which cover {described((start_s, end_s))}.")
    start_s, end_s = max(start_s, wanted[0]), min(end_s, wanted[1])
    # The rows keep time with the coarser log, so that none mixes two of its readings.
    step_s = round(coarser.step_s, 3) or coarser.step_s
    start_s += (coarser.times_s[0] - start_s + 1e-3) % step_s - 1e-3
    step_s *= math.ceil((end_s - start_s) / step_s / MOST_ROWS)
    rows = max(1, int((end_s - start_s) / step_s + 1e-3))
    return np.linspace(start_s, start_s + rows * step_s, rows + 1, dtype=np.float64)


def _apart(gpus: GpuLog, reads: ReadLog) -> InputError:
    gpu_span, read_span = gpus.span, reads.rates.span
    shift_s = read_span[0] - gpu_span[0]
    gap_s = max(0.0, read_span[0] - gpu_span[1], gpu_span[0] - read_span[1])
    return InputError(
        f"The logs do not overlap: the reads begin {format_duration(abs(shift_s))} "
        f"{'after' if shift_s > 0 else 'before'} the GPUs' readings, which leaves a gap of {format_duration(gap_s)}. "
        f"{gpus.source} covers {described(gpu_span)}, and {reads.source} {described(read_span)}. "
        "If their time zones differ, give --gpu-zone or --read-zone."
    )


def described(span: Span) -> str:
    start, end = (datetime.fromtimestamp(each, timezone.utc).strftime("%Y-%m-%d %H:%M:%S") for each in span)
    return f"{start} to {end.removeprefix(start[:11])} UTC"
