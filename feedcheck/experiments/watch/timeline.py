"""A watch's timeline as columns of numbers, in which NaN stands for what is not known."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedcheck.analysis.rate import margin_of_mean

Column = NDArray[np.float64]

PASS_LEVEL = 0.9
#: Slower reads or writes than this are those of logs and libraries.
LEAST_MB_S = 0.5
#: The GPUs are at work from this mean utilization on.
IN_USE = 0.02
#: Workers that are busy for less of the time than this have batches ready, and so hold nothing up.
SATURATED = 0.75
#: A host waits for a disk from this fraction of its time on.
IO_WAITING = 0.2
#: A job trains steadily once its GPUs keep up this fraction of their usual utilization for so many seconds.
_STEADY, _STEADY_S = 0.75, 2.0
#: GPUs that have computed for longer than this in all are training, however slowly, and not warming up.
_MOST_WARM_UP_WORK_S = 3.0
#: Reads below this fraction of a job's usual rate do not show that it has begun to train.
_STRAY = 0.25
#: GPUs that work in step differ by up to this much in a reading.
_JITTER = 0.055
#: An interval comes from the means of so many stretches of the timeline.
_BLOCKS = 8


def least_utilization(by_gpu: Column) -> Column:
    """Takes a row for each GPU, and gives the least for which all of them can have computed.

    A GPU that waits for a peer counts as busy. So if the GPUs waited for data in turn, their idle times add up.
    """
    busiest = by_gpu.max(axis=0)
    behind = busiest - by_gpu
    return np.asarray(np.maximum(0, busiest - np.where(behind > _JITTER, behind, 0).sum(axis=0)))


@dataclass(frozen=True)
class Timeline:
    """`Moment` says what each column is."""

    time_s: Column
    span_s: Column
    utilization: Column
    least_utilization: Column
    nvml_utilization: Column
    read_mb_s: Column
    delivered_mb_s: Column
    write_mb_s: Column
    cpu_fraction: Column
    io_wait_fraction: Column
    nfs_round_trip_ms: Column
    link_fraction: Column
    workers: Column
    workers_waiting: Column
    workers_computing: Column
    writing_fraction: Column
    running_threads: Column

    @classmethod
    def of(cls, columns: Mapping[str, Column]) -> "Timeline":
        """Columns that are missing are not known."""
        unknown = np.full(len(columns["time_s"]), np.nan)
        return cls(*(columns.get(field.name, unknown) for field in fields(cls)))

    @classmethod
    def of_table(cls, table: pa.Table) -> "Timeline":
        return cls(*(table[field.name].to_numpy() for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.time_s)

    def __getitem__(self, rows: slice | NDArray[np.bool_]) -> "Timeline":
        return Timeline(*(getattr(self, field.name)[rows] for field in fields(self)))

    def at_work(self) -> "Timeline":
        """From the GPUs' first work to their last. Starting up and winding down are not stalls."""
        working = np.flatnonzero(self.nvml_utilization >= IN_USE)
        return self[working[0] : working[-1] + 1] if len(working) else self[:0]

    def while_reading(self) -> "Timeline":
        """From the job's first read to its last, cached or not, without the stray reads of its start-up."""
        reads = np.fmax(self.read_mb_s, self.delivered_mb_s)
        if len(reading := np.flatnonzero(reads >= LEAST_MB_S)) < 2:
            return self[:0]
        return self[int(np.argmax(reads >= _STRAY * np.median(reads[reading]))) : reading[-1] + 1]

    def active(self) -> "Timeline":
        """The time at work, without the warm-up in which the job moves its model to the GPUs and tunes its kernels.

        Only rows that are clear of data can be warm-up, so starving from the start counts.
        """
        own = self.at_work()
        warm_up = own.clear_of_data() & (np.arange(len(own)) < own.first_steady_row())
        return own[~warm_up] if warm_up.any() else own

    def clear_of_data(self) -> NDArray[np.bool_]:
        """The rows in which the job was seen, its workers had time to spare, and nothing read, wrote or waited.

        The workers alone do not show that: a thread that waits for io_uring, or for a client in user space, looks idle.
        """
        have_time = (self.workers_waiting == 0) & (self.workers_computing < SATURATED)
        no_reads = (np.fmax(self.read_mb_s, self.delivered_mb_s) < LEAST_MB_S) & ~(self.io_wait_fraction >= IO_WAITING)
        return np.asarray(have_time & no_reads & ~(self.writing_fraction > 0))

    def first_steady_row(self) -> int:
        """It is 0 if the GPUs did much work before they were steady."""
        if not len(self):
            return 0
        busy, rows = np.nan_to_num(self.nvml_utilization), max(1, round(_STEADY_S / float(np.median(self.span_s))))
        ahead = np.convolve(busy, np.ones(rows) / rows)[rows - 1 :]
        # Weighted by the work done, so that a long warm-up does not lower it.
        usual = np.average(ahead, weights=ahead)
        first = int(np.argmax((ahead >= _STEADY * usual) & (busy >= usual / 2)))
        return first if busy[:first] @ self.span_s[:first] <= _MOST_WARM_UP_WORK_S else 0

    def covers(self, times_s: Column) -> NDArray[np.bool_]:
        """Whether each of these times lies in one of its rows."""
        rows = np.minimum(np.searchsorted(self.time_s, times_s), len(self) - 1)
        return np.asarray((times_s <= self.time_s[rows]) & (times_s >= self.time_s[rows] - self.span_s[rows]))

    def mean(self, values: Column, weights: Column | NDArray[np.bool_] | float = 1.0) -> float | None:
        """Over time. `weights` can pick rows, or make some count for more."""
        seconds = np.where(np.isnan(values), 0, self.span_s * weights)
        return float(np.nan_to_num(values) @ seconds / seconds.sum()) if seconds.sum() > 0 else None

    def interval(self, values: Column) -> tuple[float, float] | None:
        """The 95 % interval of the mean, from the means of a few equal stretches."""
        cuts = np.linspace(0, len(self), _BLOCKS + 1).astype(int)
        found = (self[start:end].mean(values[start:end]) for start, end in pairwise(cuts))
        means = [mean for mean in found if mean is not None]
        if len(means) < _BLOCKS / 2 or (mean := self.mean(values)) is None:
            return None
        return max(0.0, mean - margin_of_mean(means)), mean + margin_of_mean(means)

    def smoothed(self, values: Column, window_s: float) -> Column:
        """The mean of each row and its neighbours. What is not known counts as 0."""
        reach = min(round(window_s / 2 / float(np.median(self.span_s))), (len(self) - 1) // 2)
        window = np.ones(2 * reach + 1)
        return np.convolve(np.nan_to_num(values), window, "same") / np.convolve(np.ones(len(self)), window, "same")
