"""Shares out the time that the GPUs were idle, by what the job was doing meanwhile.

That reads fall when utilization does shows nothing: a job that pauses for its own reasons also stops reading.
"""

import numpy as np
from numpy.typing import NDArray

from feedcheck.analysis.thresholds import FULL_LINK
from feedcheck.experiments.watch.timeline import IO_WAITING, LEAST_MB_S, PASS_LEVEL, SATURATED, Column, Timeline
from feedcheck.runs.watch_record import KnownSupply, SpentOn

Rows = NDArray[np.bool_]
#: For each kind, the fraction of each row's time that was lost to it.
Losses = dict[SpentOn, Column]

_WINDOW_S = 1.0
#: A job that spends this fraction of a row's time writing has paused to write.
_WRITING = 0.25
#: The fraction of the host's time at which its CPUs count as full.
FULL_CORES = 0.9
#: Reads sit at a ceiling between these fractions of it. Well above it, the ceiling is out of date.
AT_SUPPLY = (0.85, 1.25)
#: Without sight of the job, a figure in a stall must be so many times that in busy times to count.
_MORE_READS, _MORE_WRITES, _SLOWER_READS = 2, 5, 3
#: A read is never slow under the first of these times. From the second on, it counts even if it is a stray one.
_SLOW_READ_MS, _STUCK_READ_MS = 2.0, 100.0
#: Reads are few when they are under this fraction of those in busy times.
_FEW_READS = 0.25
#: GPUs that are less busy than this are stalled.
STALLED = 0.5


def losses_of(active: Timeline, supply: KnownSupply | None) -> Losses:
    lost = np.nan_to_num(1 - active.utilization)
    seen = ~np.isnan(active.workers)
    waiting, computing = np.nan_to_num(active.workers_waiting), np.nan_to_num(active.workers_computing)
    # A training process that reads by itself holds up its GPU for just as long as it waits.
    reading = np.minimum(lost, waiting)
    preparing = np.minimum(lost - reading, computing)
    held_up = lost * saturated(active) / np.maximum(waiting + computing, 1e-9)
    reading = np.where(active.workers > 0, held_up * waiting, reading)
    preparing = np.where(active.workers > 0, held_up * computing, preparing)

    writing = (lost - reading - preparing) * np.where(seen, _job_writes(active), _mount_is_written(active))
    rest = lost - reading - preparing - writing
    # A pool of threads may be mostly idle while the few that read wait.
    at_ceiling = at_a_ceiling(active, supply) & (~seen | (waiting > 0))
    limited = at_ceiling | _held_by_one_worker(active) | (~seen & _reads_hold_it_up(active))
    reading, rest = reading + rest * limited, rest * ~limited
    # Threads that decode without reading, as DALI's do, show only in the host's CPU time.
    decoding = (active.cpu_fraction >= FULL_CORES) & is_reading(active) & ~_has_several_workers(active)
    # Full cores may be another program's doing, so a job that is seen must be at work itself.
    decoding &= ~seen | (active.smoothed(active.running_threads, _WINDOW_S) >= SATURATED)
    preparing, rest = preparing + rest * decoding, rest * ~decoding
    return {
        "reading": reading,
        "preparing": preparing,
        "writing": writing,
        "nothing": rest * seen,
        "unknown": rest * ~seen,
    }


def possibly_reading(active: Timeline, losses: Losses) -> Column:
    """The part of each row's loss to "nothing" that waits for the storage can still have caused.

    Batches are handed over in order, so a GPU can be held up for as long as any one worker waits.
    """
    some_worker_waits = np.nan_to_num(active.workers * active.workers_waiting)
    return np.where(_waits_for_disk(active), losses["nothing"], np.minimum(losses["nothing"], some_worker_waits))


def saturated(active: Timeline) -> Rows:
    return active.smoothed(active.workers_waiting + active.workers_computing, _WINDOW_S) >= SATURATED


def is_reading(active: Timeline) -> Rows:
    return np.fmax(active.read_mb_s, active.delivered_mb_s) >= LEAST_MB_S


def at_a_ceiling(active: Timeline, supply: KnownSupply | None) -> Rows:
    return at_full_link(active) | at_supply(active, supply)


def at_full_link(active: Timeline) -> Rows:
    return _between(active.smoothed(active.link_fraction, _WINDOW_S), FULL_LINK)


def at_supply(active: Timeline, supply: KnownSupply | None) -> Rows:
    return _between(active.smoothed(active.read_mb_s, _WINDOW_S) / (supply.mb_s if supply else np.inf), AT_SUPPLY)


def _between(values: Column, ends: tuple[float, float]) -> Rows:
    return (values >= ends[0]) & (values <= ends[1])


def reads_are_slow(active: Timeline) -> Rows:
    """Where an NFS read took much longer than it does while the GPUs are busy. A stray read in a pause says little."""
    usual_ms = _while_busy(active, active.nfs_round_trip_ms)
    slower = (active.nfs_round_trip_ms >= max(_SLOW_READ_MS, _SLOWER_READS * usual_ms)) & (usual_ms > 0)
    return slower & (is_reading(active) | (active.nfs_round_trip_ms >= _STUCK_READ_MS))


def _held_by_one_worker(active: Timeline) -> Rows:
    """Batches are handed over in order, so one worker that is stuck on a read leaves the others and the GPU idle."""
    one_waits = active.smoothed(active.workers * active.workers_waiting, _WINDOW_S) >= SATURATED
    few_reads = active.read_mb_s < _FEW_READS * _while_busy(active, active.read_mb_s)
    return one_waits & few_reads & (active.utilization < STALLED)


def _has_several_workers(active: Timeline) -> Rows:
    """A loader's lone reading thread is idle too while others decode, but several idle workers are simply ahead."""
    return active.workers > 1


def _job_writes(active: Timeline) -> Rows:
    """NVML reports a little late, so the row after a write counts too."""
    writes = active.writing_fraction >= _WRITING
    return writes | np.concatenate(([False], writes[:-1]))


def _mount_is_written(active: Timeline) -> Rows:
    least_mb_s = max(LEAST_MB_S, _MORE_WRITES * _while_busy(active, active.write_mb_s))
    return (active.write_mb_s >= least_mb_s) & ~(active.read_mb_s > active.write_mb_s)


def _reads_hold_it_up(active: Timeline) -> Rows:
    """The signs that remain where the job's processes are not seen."""
    usual_mb_s = _while_busy(active, active.read_mb_s)
    in_turn = active.read_mb_s >= max(LEAST_MB_S, _MORE_READS * usual_mb_s)
    in_turn &= np.mean(active.utilization >= PASS_LEVEL) >= 0.1
    return in_turn | reads_are_slow(active) | _waits_for_disk(active)


def _waits_for_disk(active: Timeline) -> Rows:
    return (active.io_wait_fraction >= IO_WAITING) & is_reading(active)


def _while_busy(active: Timeline, values: Column) -> float:
    return active.mean(values, active.utilization >= PASS_LEVEL) or 0.0
