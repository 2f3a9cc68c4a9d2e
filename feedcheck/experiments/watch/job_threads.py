"""Finds the threads that read a job's data, and samples what they are doing."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from feedcheck.base.process_facts import (
    Doing,
    SystemCall,
    Transfers,
    doing_of,
    file_system_awaited_by,
    purpose_of_wait,
    system_call_of,
    threads_of,
    transfers_of,
)
from feedcheck.experiments.watch.job_reads import DATA_BYTES, JobProcess
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.watch_record import WorkerState

#: A worker that has done nothing for this long, while others have, belongs to a loader that is not in use.
_RESTING_S = 5.0
#: A training process that reads by itself is preparing data only for this long after a read.
_PREPARING_S = 1.0
#: In place of a worker's id, for a training process that reads by itself.
TRAINER = -1
#: A worker with several threads is in the first of these states that any of them is in.
_PRECEDENCE: tuple[WorkerState, ...] = ("reading", "opening", "waiting", "computing", "writing", "idle")
_WAITS = ("opening", "reading", "waiting")


class LoaderLook(NamedTuple):
    """What those who read for one training process were doing at one look."""

    #: It is 0 where that process reads by itself.
    workers: int
    #: Fractions of those who read.
    waiting: float
    computing: float
    waiting_pids: set[int]
    #: By each worker's id. Unlike the figures above, it includes those that are resting.
    states: dict[int, WorkerState]


class JobLook(NamedTuple):
    #: By the id of each training process.
    loaders: dict[int, LoaderLook]
    #: Whether any thread was writing to a file.
    writing: bool
    #: All of the job's threads that were on a core or waiting for one, whether or not they read.
    running_threads: int


@dataclass
class _Thread:
    pid: int
    is_main: bool
    transfers: Transfers
    doing: Doing = Doing.IDLE
    state: WorkerState = "idle"
    writing: bool = False
    reads_data: bool = False
    #: It has been seen waiting for a write, so what it writes goes to files and not to pipes.
    writes_files: bool = False
    wrote_last: bool = False
    read_bytes: int = 0
    stored_bytes: int = 0
    handed_bytes: int = 0
    read_at_s: float = float("-inf")
    active_at_s: float = float("-inf")


class JobThreads:
    def __init__(self, mount: Mount) -> None:
        self._mount = mount
        self._threads: dict[str, _Thread] = {}
        #: What its threads wrote to files. Unlike the kernel's own count, this includes FUSE.
        self.written_bytes = 0

    def look(self, processes: Mapping[int, JobProcess]) -> JobLook | None:
        now_s, threads = time.monotonic(), {}
        for pid, process in processes.items():
            for path in threads_of(pid):
                if thread := self._looked_at(path, pid, process, now_s):
                    threads[path] = thread
        self._threads = threads
        return self._look_of(processes, now_s) if processes else None

    def _looked_at(self, path: str, pid: int, process: JobProcess, now_s: float) -> _Thread | None:
        doing, thread, is_main = doing_of(path), self._threads.get(path), path.endswith(f"/{pid}")
        if (thread is None and doing is Doing.IDLE and not is_main) or (now := transfers_of(path)) is None:
            return None
        thread = thread or _Thread(pid, is_main, now)
        moved = Transfers(*(after - before for after, before in zip(now, thread.transfers, strict=True)))
        thread.transfers, thread.doing = now, doing
        call = system_call_of(path) if doing is Doing.WAITING_FOR_STORAGE else None
        self._note_writes(thread, moved, call)
        if thread.doing is Doing.WAITING_FOR_STORAGE and not thread.writing and self._waits_elsewhere(path):
            thread.doing = Doing.IDLE
        thread.state = _state_of(path, thread, call)
        if not process.importing:
            thread.read_bytes += moved.read
            waits = thread.doing is Doing.WAITING_FOR_STORAGE and not thread.writing
            thread.reads_data |= waits or thread.read_bytes >= DATA_BYTES or (is_main and process.maps_data)
        if moved.read or (is_main and process.mapped_at_s > thread.active_at_s):
            thread.read_at_s = thread.active_at_s = now_s
        if thread.doing is not Doing.IDLE:
            thread.active_at_s = now_s
        return thread

    def _note_writes(self, thread: _Thread, moved: Transfers, call: SystemCall | None) -> None:
        if moved.read or moved.written >= DATA_BYTES:
            thread.wrote_last = moved.written >= max(DATA_BYTES, 10 * moved.read)
        waits_to_write = False
        if thread.doing is Doing.WAITING_FOR_STORAGE:
            waits_to_write = call == "write" or (call in ("close", None) and thread.wrote_last)
        thread.writes_files |= waits_to_write
        # The kernel has two counts, each of which misses some writes. One moves during a write, and one after it.
        before = max(thread.stored_bytes, thread.handed_bytes)
        thread.stored_bytes += moved.stored
        thread.handed_bytes += moved.written * thread.writes_files
        self.written_bytes += (to_files := max(thread.stored_bytes, thread.handed_bytes) - before)
        thread.writing = waits_to_write or (thread.doing is Doing.COMPUTING and to_files >= DATA_BYTES)

    def _waits_elsewhere(self, path: str) -> bool:
        """Whether its wait is plainly for another kind of storage than the mount's."""
        awaited = file_system_awaited_by(path)
        # An overlay or a virtual machine's shared folder passes its waits on to whatever lies below it.
        return awaited is not None and not self._mount.type.startswith((awaited, "overlay", "virtiofs"))

    def _look_of(self, processes: Mapping[int, JobProcess], now_s: float) -> JobLook:
        readers = [thread for thread in self._threads.values() if thread.reads_data]
        # A process whose children read only receives their batches.
        parents = {processes[thread.pid].lineage.parent for thread in readers}
        by_trainer: dict[int, list[_Thread]] = defaultdict(list)
        for thread in readers:
            if thread.pid not in parents:
                is_worker = _is_worker(thread.pid, processes)
                by_trainer[processes[thread.pid].lineage.parent if is_worker else thread.pid].append(thread)
        return JobLook(
            {pid: _loader_of(pid, own, now_s) for pid, own in by_trainer.items()},
            writing=any(thread.writing for thread in self._threads.values()),
            running_threads=sum(thread.doing is Doing.COMPUTING for thread in self._threads.values()),
        )


def _state_of(path: str, thread: _Thread, call: SystemCall | None) -> WorkerState:
    if thread.writing:
        return "writing"
    if thread.doing is Doing.WAITING_FOR_STORAGE:
        return purpose_of_wait(path, call) or "waiting"
    return "computing" if thread.doing is Doing.COMPUTING else "idle"


def _loader_of(trainer: int, readers: Sequence[_Thread], now_s: float) -> LoaderLook:
    awake = [thread for thread in readers if now_s - thread.active_at_s < _RESTING_S] or readers
    states = _worker_states(trainer, awake, now_s)
    waiting = sum(state in _WAITS for state in states.values()) / len(states)
    computing = sum(state == "computing" for state in states.values()) / len(states)
    waiting_pids = {thread.pid for thread in awake if thread.doing is Doing.WAITING_FOR_STORAGE}
    with_resting = states if len(awake) == len(readers) else _worker_states(trainer, readers, now_s) | states
    return LoaderLook(0 if TRAINER in states else len(states), waiting, computing, waiting_pids, with_resting)


def _worker_states(trainer: int, readers: Sequence[_Thread], now_s: float) -> dict[int, WorkerState]:
    """A worker that is a process counts once, however many threads it has."""
    workers: dict[int, list[WorkerState]] = defaultdict(list)
    for thread in readers:
        if thread.pid != trainer or not thread.is_main:
            workers[id(thread) if thread.pid == trainer else thread.pid].append(thread.state)
    if workers:
        return {worker: min(states, key=_PRECEDENCE.index) for worker, states in workers.items()}
    (main,) = readers
    is_other_work = main.state == "computing" and now_s - main.read_at_s >= _PREPARING_S
    return {TRAINER: "idle" if is_other_work else main.state}


def _is_worker(pid: int, processes: Mapping[int, JobProcess]) -> bool:
    """Whether a process was started to read for another, and is not one that trains."""
    return processes[pid].lineage.parent in processes and (processes[pid].lineage.forked or processes[pid].spawned)
