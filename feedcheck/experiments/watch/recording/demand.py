"""What a job would ask of its storage if it never waited: the pace of its GPUs, and its checkpoints."""

from typing import NamedTuple

import numpy as np

from feedcheck.experiments.watch.losses import losses_of
from feedcheck.experiments.watch.recording.capture import Capture, Writes
from feedcheck.experiments.watch.recording.loader import Loader
from feedcheck.experiments.watch.timeline import SATURATED

#: A pool's threads wait for each other, so it may hold the GPUs up when it is busy for only this fraction of the time.
_BUSY_POOL = 0.4
_FULL_CORES = 0.9
#: Without the GPUs' utilization, the loader must have had time to spare for this fraction of the time.
_MOSTLY = 0.9
#: A checkpoint has at least so many bytes, and no longer gap between its writes.
_LEAST_CHECKPOINT_BYTES, _LONGEST_GAP_S = 10e6, 2.0
#: Smaller bursts than this fraction of the largest are logs, or samples of the model's output.
_OF_THE_LARGEST = 0.3
#: Beside writes that never stop, a checkpoint's are so many times faster.
_STANDS_OUT = 3


class Checkpoints(NamedTuple):
    bytes: int
    #: None if only one was seen.
    every_s: float | None


def unhindered_fraction(steady: Capture, loader: Loader) -> float | None:
    """The fraction of the time that the job would have needed if it had never waited for data or for its writes.

    A GPU's idle time is taken to be such a wait, unless the loader clearly had batches ready, as it has for a job that
    is bound by its kernel launches. None if it cannot be told.
    """
    rows = steady.timeline
    busy = np.maximum(rows.smoothed(rows.workers_waiting + rows.workers_computing, 1.0), loader.busiest)
    # Threads that only decode are not among those that a watch follows, so full cores may hide a pool that is behind.
    pool_has_time = (busy < _BUSY_POOL) & ~(rows.cpu_fraction >= _FULL_CORES) & (not loader.is_trainer)
    has_spare_time = busy < SATURATED if loader.batches else pool_has_time
    if not steady.has_utilization:
        if (rows.mean(has_spare_time.astype(float)) or 0) < _MOSTLY:
            return None
        return max(0.01, 1 - (rows.mean(rows.writing_fraction) or 0))
    own_pauses = losses_of(rows, None)["nothing"] * has_spare_time
    # Only what the job loses in every step counts. Between its evaluations and other pauses, it wants its full rate.
    own_pauses = np.minimum(own_pauses, np.median(own_pauses))
    return max(0.01, rows.mean(rows.utilization + own_pauses) or 0)


def checkpoints_of(steady: Capture) -> Checkpoints | None:
    """What the job wrote as it started up is no checkpoint, and nor is what it writes all the time."""
    since_s, writes = steady.timeline.time_s[0] - steady.timeline.span_s[0], steady.writes
    meanwhile = [each for each in writes if since_s < each.time_s < since_s + steady.seconds]
    if sum(each.span_s for each in meanwhile) > _MOSTLY * steady.seconds:
        usual_bytes_s = np.median([each.bytes / each.span_s for each in meanwhile])
        writes = [each for each in writes if each.bytes / each.span_s > _STANDS_OUT * usual_bytes_s]
    bursts: list[Writes] = []
    for each in writes:
        if bursts and each.time_s - each.span_s - bursts[-1].time_s < _LONGEST_GAP_S:
            last = bursts.pop()
            each = Writes(each.time_s, each.time_s - last.time_s + last.span_s, last.bytes + each.bytes)
        bursts.append(each)
    bursts = [each for each in bursts if each.time_s > since_s and each.bytes >= _LEAST_CHECKPOINT_BYTES]
    if not bursts:
        return None
    largest = max(each.bytes for each in bursts)
    large = [each for each in bursts if each.bytes >= _OF_THE_LARGEST * largest]
    gaps_s = np.diff([each.time_s - each.span_s for each in large])
    size = np.quantile([each.bytes for each in large], 0.5, method="higher")
    return Checkpoints(int(size), float(np.median(gaps_s)) if len(gaps_s) else None)
