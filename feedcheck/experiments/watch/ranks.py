"""Keeps the ranks of a watched job apart, and says which of them held the others up.

They step together, so the one whose loader is the busiest sets the pace. A GPU that waits for a peer shows 100 %,
and so busy GPUs may prove nothing.
"""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from feedcheck.base.process_facts import files_read_under, rank_of, uses_cuda
from feedcheck.base.units import percent, plural
from feedcheck.experiments.watch.job_threads import JobLook
from feedcheck.experiments.watch.timeline import PASS_LEVEL, Timeline
from feedcheck.experiments.watch.worker_time import WorkerLog
from feedcheck.runs.watch_record import WatchedRank, WatchSummary

_NAMED_FILES, _MOST_KEPT_FILES = 3, 1000
#: A process is a rank if it read in this fraction of the looks of the one that did so the most. Helpers come and go.
_LEAST_LOOKS = 0.5
#: A job may start a helper for each sample, so only this many of the processes that have gone are remembered.
_MOST_GONE = 64
#: A rank stands out if its loader is busy for this fraction of the time, and this many times as much as the median's.
_BUSY, _STANDS_OUT = 0.4, 1.5


class Activity(NamedTuple):
    """What a job was doing during one row, on average. The names are those of the timeline's columns."""

    #: These three are of the rank whose loader was the busiest in that row.
    workers: float
    workers_waiting: float
    workers_computing: float
    writing_fraction: float
    running_threads: float


def activity_of(looks: Sequence[JobLook]) -> Activity:
    loaders = [(0.0, 0.0, 0.0)]
    for pid in {pid for look in looks for pid in look.loaders}:
        own = [look.loaders[pid] for look in looks if pid in look.loaders]
        waiting, computing = sum(each.waiting for each in own), sum(each.computing for each in own)
        loaders.append((max(each.workers for each in own), waiting / len(looks), computing / len(looks)))
    # A process that reads by itself beside others' workers is a helper, and holds up no GPU.
    workers, waiting, computing = max(loaders, key=lambda each: (each[0] > 0, each[1] + each[2]))
    writing, running = sum(look.writing for look in looks), sum(look.running_threads for look in looks)
    return Activity(workers, waiting, computing, writing / len(looks), running / len(looks))


@dataclass
class _RankTotals:
    #: Its number and the job's number of ranks, if its launcher said so.
    launched_as: tuple[int, int] | None
    uses_cuda: bool
    looks: int = 0
    workers: int = 0
    waiting: float = 0.0
    computing: float = 0.0
    awaited_files: Counter[str] = field(default_factory=Counter)
    worker_log: WorkerLog = field(default_factory=WorkerLog)


class RankLog:
    """Adds up each rank's looks over the whole watch."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._totals: dict[int, _RankTotals] = {}
        self._began_s = time.monotonic()

    def note(self, look: JobLook) -> None:
        time_s = time.monotonic() - self._began_s
        if len(self._totals) > len(look.loaders) + 2 * _MOST_GONE:
            gone = sorted(self._totals.keys() - look.loaders.keys(), key=lambda pid: self._totals[pid].looks)
            for pid in gone[:-_MOST_GONE]:
                del self._totals[pid]
        for pid, loader in look.loaders.items():
            if pid not in self._totals:
                self._totals[pid] = _RankTotals(rank_of(pid), uses_cuda(pid))
            own = self._totals[pid]
            own.looks += 1
            own.workers = max(own.workers, loader.workers)
            own.waiting += loader.waiting
            own.computing += loader.computing
            own.worker_log.note(time_s, loader.states)
            if len(look.loaders) > 1 and loader.waiting_pids and len(own.awaited_files) < _MOST_KEPT_FILES:
                own.awaited_files.update(files_read_under(min(loader.waiting_pids), self._folder))

    def ranks(self, active: Timeline | None = None) -> list[WatchedRank]:
        """Ranks that no launcher has numbered are numbered in the order of their ids.

        Their workers' shares are of the `active` time, if it is given.
        """
        found = {pid: x for pid, x in sorted(self._totals.items()) if x.workers or x.launched_as or x.uses_cuda}
        if self._totals and not found:
            # A training process that reads by itself may have been seen before it began to use its GPU.
            found = dict([max(self._totals.items(), key=lambda item: item[1].looks)])
        most_looks = max((own.looks for own in found.values()), default=0)
        lasting = [(pid, own) for pid, own in found.items() if own.looks >= _LEAST_LOOKS * most_looks]
        return [
            WatchedRank(
                rank=own.launched_as[0] if own.launched_as else place,
                of_ranks=own.launched_as[1] if own.launched_as else None,
                pid=pid,
                workers=own.workers,
                workers_waiting=own.waiting / own.looks,
                workers_computing=own.computing / own.looks,
                awaited_files=[path for path, _ in own.awaited_files.most_common(_NAMED_FILES)],
                worker_times=own.worker_log.shares(active),
            )
            for place, (pid, own) in enumerate(lasting)
        ]


def slowest_rank(summary: WatchSummary) -> WatchedRank | None:
    if len(summary.ranks) < 2:
        return None
    *others, slowest = sorted(summary.ranks, key=_busy)
    return slowest if _busy(slowest) >= max(_BUSY, _STANDS_OUT * _busy(others[(len(others) - 1) // 2])) else None


def rank_in_words(rank: WatchedRank) -> str:
    """Says what a rank's loader did."""
    who = f"Rank {rank.rank}'s {plural(rank.workers, 'worker')}" if rank.workers else f"Rank {rank.rank}"
    if rank.workers_computing > rank.workers_waiting:
        return f"{who} computed {percent(rank.workers_computing)} of the time."
    files = f", for files such as {', '.join(rank.awaited_files)}" if rank.awaited_files else ""
    return f"{who} waited on the mount {percent(rank.workers_waiting)} of the time{files}."


def unwatched_ranks(summary: WatchSummary) -> str | None:
    """Says so if the job has ranks whose GPUs were not watched."""
    own_ranks, gpus = len({each.rank for each in summary.ranks}), len(summary.gpus) + summary.gpus_elsewhere
    ranks = max([own_ranks, *(each.of_ranks or 0 for each in summary.ranks)])
    if ranks > gpus or own_ranks > len(summary.gpus):
        return (
            f"the job has {ranks} ranks and only {plural(gpus, 'GPU')} could be watched, and a GPU that "
            "waits for a peer also seems busy. Watch all of its GPUs, and name its servers with --hosts"
        )
    return None


def peer_reservation(summary: WatchSummary) -> str | None:
    """Why the GPUs that were busy may only have been waiting for others, if so."""
    if unwatched := unwatched_ranks(summary):
        return unwatched
    if summary.least_utilization is not None and summary.least_utilization < PASS_LEVEL:
        return (
            "a GPU that waits for a peer also seems busy. If they waited in turn, the job computed for only "
            f"{percent(summary.least_utilization)} of the time"
        )
    return None


def _busy(rank: WatchedRank) -> float:
    return rank.workers_waiting + rank.workers_computing
