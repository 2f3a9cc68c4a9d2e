"""What a job would ask of its storage if it never waited: the pace of its GPUs, and its checkpoints."""

from typing import NamedTuple

import numpy as np

from feedcheck.experiments.watch.losses import FULL_CORES, losses_of, possibly_reading
from feedcheck.experiments.watch.recording.capture import Capture, Writes
from feedcheck.experiments.watch.recording.reading_threads import ReadingThreads
from feedcheck.experiments.watch.recording.trace import Operation, only
from feedcheck.experiments.watch.timeline import SATURATED, Column

#: A pool's threads wait for each other, so it may hold the GPUs up when it is busy for only this fraction of the time.
_BUSY_POOL = 0.4
#: Without the GPUs' utilization, the loader must have had time to spare for this fraction of the time.
_MOSTLY = 0.9
#: A loader that is saturated, or has a worker that waits, for more than this fraction of the time may starve the GPUs.
_OFTEN = 0.25
#: A pause is at least so long, and so many times the usual gap. The workers wait for under this fraction of it.
_LEAST_PAUSE_S, _TIMES_THE_USUAL_GAP, _HARDLY_WAITING = 1.0, 4, 0.05
#: More gaps than this between a loader's reads are its own bursts.
_MOST_PAUSES = 4
#: Writes never stop if they go on for this fraction of the time.
_ALL_THE_TIME = 0.9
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


def unhindered_fraction(steady: Capture, loader: ReadingThreads) -> float | None:
    """The fraction of the time that the job would have needed if it had never waited for data, written or paused.

    A GPU's idle time is taken to be such a wait, unless the loader clearly had batches ready, as it has for a job that
    is bound by its kernel launches. None if it cannot be told.
    """
    rows, busy = steady.timeline, _busy_fractions(steady, loader)
    # Threads that only decode are not among those that a watch follows, so full cores may hide a pool that is behind.
    pool_has_time = (busy < _BUSY_POOL) & ~(rows.cpu_fraction >= FULL_CORES) & (not loader.is_trainer)
    has_spare_time = busy < SATURATED if loader.batches else pool_has_time
    if steady.has_utilization:
        losses = losses_of(rows, None)
        own_idling = (losses["nothing"] - possibly_reading(rows, losses)) * has_spare_time
        # Only what the job loses in every step counts. Between its pauses, it wants its full rate.
        needed = rows.utilization + np.minimum(own_idling, np.median(own_idling))
    else:
        # Batches are handed over in order, so a GPU can be held up for as long as any one worker waits.
        waits = np.minimum(1, np.nan_to_num(rows.workers * rows.workers_waiting))
        if (rows.mean(has_spare_time.astype(float)) or 0) < _MOSTLY or (rows.mean(waits) or 0) > _OFTEN:
            return None
        needed = np.maximum(0, 1 - np.nan_to_num(rows.writing_fraction) - waits)
    return max(0.01, rows.mean(needed * (1 - _paused_fractions(steady, loader))) or 0)


def may_hide_starving(steady: Capture, loader: ReadingThreads) -> bool:
    """A starved GPU seems busy while it waits for a peer, or runs another program."""
    is_saturated = _busy_fractions(steady, loader) >= SATURATED
    has_others = steady.job_gpus > 1 or steady.shares_gpus
    return has_others and (steady.timeline.mean(is_saturated.astype(float)) or 0) > _OFTEN


def _busy_fractions(steady: Capture, loader: ReadingThreads) -> Column:
    rows = steady.timeline
    return np.maximum(rows.smoothed(rows.workers_waiting + rows.workers_computing, 1.0), loader.busiest)


def _paused_fractions(steady: Capture, loader: ReadingThreads) -> Column:
    """For each row, the part in which the loader was idle and was asked for nothing, as during an evaluation."""
    rows = steady.timeline
    starts_s = rows.time_s - rows.span_s
    if steady.overflowed:
        grew = np.diff([look.bytes.data for look in steady.looks], prepend=0) > 0
        times_s = np.array([look.time_s for look in steady.looks])[grew]
    elif loader.batches:
        messages = only(steady.events, Operation.MESSAGE)
        times_s = messages["time_ns"][np.isin(messages["thread"], list(loader.thread_ids))] / 1e9
    else:
        calls_s = steady.events["time_ns"][steady.events["operation"] != Operation.MESSAGE] / 1e9
        times_s = np.concatenate([calls_s, [look.time_s for look in steady.mapped if look.growth.new]])
    times_s = np.sort(np.concatenate([[starts_s[0]], times_s, [rows.time_s[-1]]]))
    gaps_s = np.diff(times_s)
    # The usual gap is that in which the job spends its time. Reads come in bursts more often than batches do.
    ordered_s = np.sort(gaps_s)
    usual_s = ordered_s[np.searchsorted(np.cumsum(ordered_s), (0.25 if loader.batches else 0.5) * gaps_s.sum())]
    is_pause = gaps_s > max(_LEAST_PAUSE_S, _TIMES_THE_USUAL_GAP * usual_s)
    if not loader.batches and is_pause.sum() > _MOST_PAUSES:
        return np.zeros(len(rows))
    so_far_s = np.concatenate([[0], np.cumsum((gaps_s - usual_s) * is_pause)])
    paused_s = np.interp(rows.time_s, times_s, so_far_s) - np.interp(starts_s, times_s, so_far_s)
    is_idle = ~(rows.workers_waiting > _HARDLY_WAITING) & ~(rows.workers_computing >= SATURATED)
    return np.asarray(paused_s / rows.span_s * is_idle)


def checkpoints_of(steady: Capture) -> Checkpoints | None:
    """What the job wrote as it started up is no checkpoint, and nor is what it writes all the time."""
    since_s, writes = steady.timeline.time_s[0] - steady.timeline.span_s[0], steady.writes
    meanwhile = [each for each in writes if since_s < each.time_s < since_s + steady.seconds]
    if sum(each.span_s for each in meanwhile) > _ALL_THE_TIME * steady.seconds:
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
