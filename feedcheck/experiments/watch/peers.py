"""A GPU that waits for a peer shows 100 %. This says when busy GPUs therefore prove nothing, and who held them up."""

from feedcheck.base.units import percent, plural
from feedcheck.experiments.watch.timeline import PASS_LEVEL
from feedcheck.runs.watch_record import WatchedRank, WatchSummary

#: A rank stands out if its loader is busy for this fraction of the time, and this many times as much as the median's.
_BUSY, _STANDS_OUT = 0.4, 1.5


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
    ranks = max([len({each.rank for each in summary.ranks}), *(each.of_ranks or 0 for each in summary.ranks)])
    if ranks > len(summary.gpus):
        return (
            f"the job has {ranks} ranks and only {plural(len(summary.gpus), 'GPU')} could be watched, and a GPU that "
            "waits for a peer also seems busy. Watch all of its GPUs, with the job on one server"
        )
    if summary.least_utilization is not None and summary.least_utilization < PASS_LEVEL:
        return (
            "a GPU that waits for a peer also seems busy. If they waited in turn, the job computed for only "
            f"{percent(summary.least_utilization)} of the time"
        )
    return None


def _busy(rank: WatchedRank) -> float:
    return rank.workers_waiting + rank.workers_computing
