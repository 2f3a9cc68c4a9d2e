"""Finds the threads that read a job's data: how many there are, how long they compute, and their batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from feedcheck.experiments.watch.recording.capture import Capture
from feedcheck.experiments.watch.recording.mapped_traffic import processes_of
from feedcheck.experiments.watch.recording.trace import READS, Events, Operation, only
from feedcheck.experiments.watch.recording.traffic import Traffic

#: A thread counts if it has this fraction of the faults, or of the calls, of the one that has the most.
_OF_MOST_FAULTS, _OF_MOST_CALLS = 0.25, 0.02
#: With fewer faults that waited for the storage, the data came from RAM, and the other faults show the readers.
_MANY_MAJOR_FAULTS = 20
#: Opens are few up to this fraction of the calls.
_FEW_OPENS = 0.01


@dataclass(frozen=True)
class ReadingThreads:
    """For all of the job's GPUs on this host, and all of the time that was recorded."""

    #: How many can wait for the storage at once; and how many open the files, if others read them.
    threads: int
    opening_threads: int | None
    thread_ids: frozenset[int]
    #: Their CPU time outside their calls.
    compute_s: float
    #: The batches that they were asked for, which is known only of a DataLoader's workers.
    batches: int
    #: The fraction of the time for which the busiest of them was in calls or computing.
    busiest: float
    #: The training process reads by itself, between its steps.
    is_trainer: bool


def reading_threads_of(steady: Capture, kinds: Sequence[Traffic]) -> ReadingThreads:
    main, messages = kinds[0], only(steady.events, Operation.MESSAGE)
    calls = np.concatenate([kind.events for kind in kinds])
    calls = calls[np.argsort(calls["time_ns"], kind="stable")]
    compute_s, busy_s = _times_of_threads(calls)
    pids = {look.pid for look in main.looks} or set(main.events["pid"].tolist())
    if main.access == "mmap":
        readers = _faulting_threads(steady, pids, set(messages["thread"].tolist()), set(compute_s)) or compute_s
        processes = processes_of(main.looks) if main.looks else _at_once(main.events, "pid")
        threads = processes * max(1, round(len(readers) / len(pids)))
    else:
        reads = only(main.events, *READS)
        readers = {each: compute_s[each] for each in np.unique(reads["thread"]).tolist()}
        threads = _at_once(reads, "pid") * _threads_of_a_process(main, reads)
    opens = only(main.events, Operation.OPEN)
    openers = _at_once(opens, "thread") if main.is_whole_files else threads
    is_other_thread = ~np.isin(opens["thread"], list(readers))
    batches = int(np.isin(messages["thread"], list(readers)).sum())
    return ReadingThreads(
        threads=threads,
        opening_threads=openers if openers < threads and is_other_thread.mean() > 0.5 else None,
        thread_ids=frozenset(readers),
        compute_s=sum(readers.values()),
        batches=batches,
        busiest=max([0, *busy_s.values(), *readers.values()]) / steady.seconds,
        is_trainer=not batches and set(readers) <= pids,
    )


def _groups(ids: NDArray[np.uint32]) -> list[NDArray[np.intp]]:
    """For each id, the places that have it, in their order."""
    order = np.argsort(ids, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(ids[order])) + 1) if len(ids) else []


def _times_of_threads(calls: Events) -> tuple[dict[int, float], dict[int, float]]:
    """By thread: its CPU time outside its calls, and that with all its time in them. Neither has its idling."""
    compute_s, busy_s = {}, {}
    for places in _groups(calls["thread"]):
        own = calls[places]
        thread = int(own["thread"][0])
        compute_s[thread] = max(0.0, float(own["compute_ns"][-1] - own["compute_ns"][0]) / 1e9)
        busy_s[thread] = compute_s[thread] + float(own["took_us"].sum()) / 1e6
    return compute_s, busy_s


def _at_once(events: Events, field: str) -> int:
    """How many processes, threads or files are usually in use at once. Workers come and go with the epochs."""
    groups, times_s = _groups(events[field]), events["time_ns"] / 1e9
    least = _OF_MOST_CALLS * max(map(len, groups))
    # The middle of its use gives its span, so that one early call, as of a file that is opened ahead, counts little.
    early, late = np.array([np.quantile(times_s[own], [0.2, 0.8]) for own in groups if len(own) >= least]).T
    starts, ends = np.sort(early - (late - early) / 3), np.sort(late + (late - early) / 3)
    in_use = np.searchsorted(starts, times_s, "right") - np.searchsorted(ends, times_s, "left")
    return max(1, round(float(np.median(in_use))))


def _threads_of_a_process(main: Traffic, reads: Events) -> int:
    """A pool may pass a few tasks among many threads, so the count of its threads is only an upper limit."""
    pids, counts = np.unique(reads["pid"], return_counts=True)
    own = reads[reads["pid"] == pids[counts.argmax()]]
    threads = _at_once(own, "thread")
    if threads == 1:
        return 1
    most = _most_calls_at_once(main.events[main.events["pid"] == own["pid"][0]])
    if main.order == "sequential" and len(own) > 16 * len(np.unique(own["file"])):
        most = _at_once(own, "file")  # Each shard is one stream.
    return min(threads, most)


def _most_calls_at_once(calls: Events) -> int:
    """A thread's calls on one file count as one, from the start of the first to the end of the last."""
    calls = calls[np.argsort(calls["thread"], kind="stable")]
    is_first = (calls["operation"] == Operation.OPEN) | (np.diff(calls["thread"], prepend=0) != 0)
    if (calls["operation"] == Operation.OPEN).mean() <= _FEW_OPENS:
        is_first[:] = True  # The files stay open, so each call stands alone.
    firsts = calls[is_first]
    starts = np.sort(firsts["time_ns"] - 1000 * firsts["took_us"].astype(np.int64))
    ends = np.sort(calls["time_ns"][np.roll(is_first, -1)])
    return int((np.searchsorted(starts, starts, "right") - np.searchsorted(ends, starts, "left")).max())


def _faulting_threads(steady: Capture, pids: set[int], workers: set[int], openers: set[int]) -> dict[int, float]:
    """The threads that touch the mappings, each with its CPU time. The kernel's time is left out, as that of calls is.

    `workers` are the threads that take messages, as the main thread of a DataLoader's worker does. `openers` are those
    that open and map the files, which causes faults of its own.
    """
    first = {thread: own for look in reversed(steady.looks) for thread, own in look.threads.items() if own.pid in pids}
    last = {thread: own for look in steady.looks for thread, own in look.threads.items() if own.pid in pids}
    if not last:
        return {}
    major = {thread: own.major_faults - first[thread].major_faults for thread, own in last.items()}
    minor = {thread: own.minor_faults - first[thread].minor_faults for thread, own in last.items()}
    faults = major if sum(major.values()) >= _MANY_MAJOR_FAULTS else minor
    if pids & workers:
        readers = [thread for thread in last if thread in pids]
    else:
        readers = [thread for thread in last if faults[thread] >= _OF_MOST_FAULTS * max(1, *faults.values())]
        readers = [thread for thread in readers if faults is major or thread not in openers] or readers
    stretch = steady.seconds / max(1e-3, steady.looks[-1].time_s - steady.looks[0].time_s)
    return {thread: (last[thread].user_s - first[thread].user_s) * stretch for thread in readers}
