"""Keeps the ranks of a watched job apart, and says which of them held the others up.

They step together, so the one whose loader is the busiest sets the pace. A GPU that waits for a peer shows 100 %,
and so busy GPUs may prove nothing.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from feedcheck.base.process_facts import files_read_under, rank_of, uses_cuda
from feedcheck.base.units import percent, plural
from feedcheck.experiments.watch.job_threads import JobLook
from feedcheck.experiments.watch.timeline import PASS_LEVEL
from feedcheck.runs.watch_record import WatchedRank, WatchSummary

_NAMED_FILES, _MOST_KEPT_FILES = 3, 1000
#: A process is a rank if it read in this fraction of the looks of the one that did so the most. Helpers come and go.
_LEAST_LOOKS = 0.5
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


class RankLog:
    """Adds up each rank's looks over the whole watch."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._totals: dict[int, _RankTotals] = {}

    def note(self, look: JobLook) -> None:
        for pid, loader in look.loaders.items():
            if pid not in self._totals:
                self._totals[pid] = _RankTotals(rank_of(pid), uses_cuda(pid))
            own = self._totals[pid]
            own.looks += 1
            own.workers = max(own.workers, loader.workers)
            own.waiting += loader.waiting
            own.computing += loader.computing
            if len(look.loaders) > 1 and loader.waiting_pids and len(own.awaited_files) < _MOST_KEPT_FILES:
                own.awaited_files.update(files_read_under(min(loader.waiting_pids), self._folder))

    def ranks(self) -> list[WatchedRank]:
        """Ranks that no launcher has numbered are numbered in the order of their ids."""
        found = {pid: x for pid, x in sorted(self._totals.items()) if x.workers or x.launched_as or x.uses_cuda}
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


def peer_reservation(summary: WatchSummary) -> str | None:
    """Why the GPUs that were busy may only have been waiting for others, if so."""
    own_ranks, gpus = len({each.rank for each in summary.ranks}), len(summary.gpus) + summary.gpus_elsewhere
    ranks = max([own_ranks, *(each.of_ranks or 0 for each in summary.ranks)])
    if ranks > gpus or own_ranks > len(summary.gpus):
        return (
            f"the job has {ranks} ranks and only {plural(gpus, 'GPU')} could be watched, and a GPU that "
            "waits for a peer also seems busy. Watch all of its GPUs, and name its servers with --hosts"
        )
    if summary.least_utilization is not None and summary.least_utilization < PASS_LEVEL:
        return (
            "a GPU that waits for a peer also seems busy. If they waited in turn, the job computed for only "
            f"{percent(summary.least_utilization)} of the time"
        )
    return None


def _busy(rank: WatchedRank) -> float:
    return rank.workers_waiting + rank.workers_computing
