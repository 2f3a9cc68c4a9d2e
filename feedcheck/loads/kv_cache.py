"""Stores and loads the chunks of a KV cache, with the system calls of vLLM's file tier.

One worker on each host is a model server. The coordinator gives it a stage's jobs with `take_jobs`, runs `Serving` on
its threads, and fetches the jobs' times with `finished_jobs`. As in vLLM, a job has one thread, and half the threads
prefer loads and the others stores.
"""

import errno
import hashlib
import os
import random
import secrets
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, cycle, islice
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from feedcheck.analysis.counters import WRITTEN_BYTES, Counter
from feedcheck.io.blocking import ThreadEngine
from feedcheck.io.engine import AT_POSITION, new_requests
from feedcheck.loads.blocks import BlockIo
from feedcheck.loads.reading import probe
from feedcheck.loads.threads import LoadThread
from feedcheck.runtime.messages import Alive
from feedcheck.runtime.worker import Worker
from feedcheck.storage.cache import evict
from feedcheck.storage.pattern import PAGE_BYTES
from feedcheck.storage.work_folder import WorkFolder

#: `paced` jobs start at their times. The others start as soon as a thread is free, `once` or `over and over`.
Pace = Literal["paced", "once", "over and over"]
#: A server gives up once a job has waited so long for a thread. llm-d drops writes at the same backlog.
_MOST_BACKLOG_S = 30.0
#: The time for all threads to start, and the longest that an idle server stays silent.
_LEAD_S, _ALIVE_EVERY_S = 0.05, 1.0
#: A whole check adds about 2 % to a read that is this slow.
_SLOW_S_A_BYTE = 5e-9
_PROBED_FRACTION = 0.125


class Job(NamedTuple):
    is_store: bool
    #: How many chunks it stores; or how many it loads, if they are found.
    chunks: int
    #: How many chunks a load asks for, of which the first are those that it expects.
    asked: int = 0
    due_s: float = 0.0
    #: The host that does it. None is every host.
    rank: int | None = None
    #: Without them, a load takes the next chunks of another host's pool, and a store makes up new ones.
    ids: Sequence[int] = ()
    #: The chunks that a store deletes first.
    evicted: Sequence[int] = ()


class Finished(NamedTuple):
    is_store: bool
    due_s: float
    #: From when it was due.
    wait_s: float
    #: The chunks that it stored or loaded. They are fewer than `found` only if it was stopped.
    moved: int
    #: Of a load: the chunks that were asked for, those that should have been there, and those that were.
    asked: int = 0
    expected: int = 0
    found: int = 0


def pool_ids(rank: int, chunks: int) -> range:
    """The chunks that a host stores beforehand, and that another host's loads go round."""
    return range(rank << 40, (rank << 40) + chunks)


@dataclass(frozen=True)
class ChunkStore:
    """The files, which all hosts share."""

    folder: WorkFolder
    chunk_bytes: int
    flat: bool
    direct: bool
    #: Whether the proof of cold reads needs probes of the page cache.
    probes: bool = False
    #: A host loads the pool of the host so many ranks on.
    shift: int = 0
    pool_chunks: int = 1
    #: A host keeps so many of the chunks that it has made up, and deletes the oldest.
    kept_chunks: int = 0
    #: Whether jobs delete chunks that a load may be reading.
    evicts: bool = False

    def place_of(self, chunk: int) -> tuple[str, int]:
        """Gives a chunk's path, and the pattern's page with which it begins."""
        digest = hashlib.sha256(f"{self.folder.token}{chunk}".encode()).hexdigest()
        folders = () if self.flat else (digest[:3], f"{digest[3:5]}_g0")
        return self.folder.inside("kv", *folders, f"{digest}.bin"), int(digest[-15:], 16)


class _Queue:
    """A stage's jobs on one host. Free threads line up at its lock, and the first of them waits for the next job."""

    def __init__(self, jobs: Sequence[Job], pace: Pace) -> None:
        self._lock, self._paced = threading.Lock(), pace == "paced"
        self._in_turn = cycle(jobs) if pace == "over and over" else iter(jobs)
        by_time = sorted(jobs, key=lambda job: job.due_s)
        self._by_kind = [deque(job for job in by_time if job.is_store == stores) for stores in (False, True)]
        self._taken, self._began_s = 0, 0.0
        self.finished: list[Finished] = []

    def take(self, worker: Worker, prefers_stores: bool) -> tuple[Job, float] | None:
        """Gives a job and when it was due, by the monotonic clock, or None once there is no more to do."""
        with self._lock:
            if not self._paced:
                # However late the threads start, a stage does one job.
                job = None if self._taken and worker.stop.is_set() else next(self._in_turn, None)
                self._taken += 1
                return job and (job, time.monotonic())
            self._began_s = self._began_s or time.monotonic() + _LEAD_S
            while (waiting := self._waiting(prefers_stores)) and not worker.stop.is_set():
                now_s = time.monotonic() - self._began_s
                next_s = min(jobs[0].due_s for jobs in waiting)
                if now_s - next_s > _MOST_BACKLOG_S:
                    break
                if due := next((jobs for jobs in waiting if jobs[0].due_s <= now_s), None):
                    self._taken += 1
                    job = due.popleft()
                    return job, self._began_s + job.due_s
                if self._taken == len(self.finished):
                    worker.tell(Alive())
                worker.stop.wait(min(next_s - now_s, _ALIVE_EVERY_S))
            return None

    def _waiting(self, prefers_stores: bool) -> list[deque[Job]]:
        return [jobs for jobs in (self._by_kind[prefers_stores], self._by_kind[not prefers_stores]) if jobs]


@dataclass
class _Server:
    """What a host keeps from one stage to the next."""

    engines: list[ThreadEngine] = field(default_factory=list)
    queue: _Queue = field(default_factory=lambda: _Queue([], "once"))
    #: Guards the rest.
    lock: threading.Lock = field(default_factory=threading.Lock)
    #: The loads go on round the pool, so that they come back to a chunk as late as can be.
    loaded: Iterator[int] = field(default_factory=count)
    new_ids: Iterator[int] = field(default_factory=count)
    kept: deque[str] = field(default_factory=deque)
    #: The chunks that were evicted before their store had ended, the oldest first.
    overdue: dict[int, None] = field(default_factory=dict)


def take_jobs(worker: Worker, jobs: Sequence[Job], pace: Pace, threads: int, chunk_bytes: int) -> None:
    """It also readies each thread's memory, whose first use would otherwise count as a wait."""
    server = worker.state(_Server)
    server.queue = _Queue([job for job in jobs if job.rank in (None, worker.host)], pace)
    while len(server.engines) < threads:
        server.engines.append(engine := ThreadEngine(chunk_bytes))
        np.frombuffer(engine.memory, np.uint8)[::PAGE_BYTES] = 0
        worker.tell(Alive())


def finished_jobs(worker: Worker) -> list[Finished]:
    return worker.state(_Server).queue.finished


@dataclass(frozen=True)
class Serving:
    work_counter: ClassVar[Counter] = WRITTEN_BYTES
    store: ChunkStore
    #: Whether each job's time is kept.
    timed: bool = True

    def work(self, thread: LoadThread) -> None:
        server = thread.worker.state(_Server)
        files = _ChunkFiles(self.store, server, thread)
        while taken := server.queue.take(thread.worker, prefers_stores=thread.number % 2 == 1):
            finished = files.store(*taken) if taken[0].is_store else files.load(*taken)
            if self.timed:
                server.queue.finished.append(finished)


class _ChunkFiles:
    """One thread's way to the store."""

    def __init__(self, store: ChunkStore, server: _Server, thread: LoadThread) -> None:
        self._store, self._server, self._thread = store, server, thread
        self._engine = server.engines[thread.number]
        self._blocks = BlockIo(self._engine, thread, thread.stop.is_set)
        self._temporary = store.folder.name(f"_{secrets.token_hex(16)}.tmp")

    def load(self, job: Job, due_s: float) -> Finished:
        """The last chunk is checked whole once the wait is over. So are slow ones, and the others by their start."""
        places = list(map(self._store.place_of, job.ids or self._ids_to_load(job)))
        exist = [self._exists(path) for path, _ in places]
        found, loaded, wait_s = [*exist[: job.chunks], False].index(False), 0, None
        try:
            for path, page in places[:found]:
                if loaded + 1 < found:
                    self._read(path, page, check_after_s=self._store.chunk_bytes * _SLOW_S_A_BYTE)
                else:
                    wait_s = self._read(path, page, due_s=due_s)
                loaded += 1
                if self._thread.stop.is_set():
                    break
        except OSError as error:
            if not (self._store.evicts and error.errno in (errno.ENOENT, errno.ESTALE)):
                raise
            found = loaded
        wait_s = wait_s or time.monotonic() - due_s
        if not self._store.direct:
            # Otherwise the next load of these chunks would have to spend its own time on that.
            for path, _ in places[:loaded]:
                with suppress(OSError), open(path, "rb", buffering=0) as file:
                    evict(file.fileno())
        return Finished(False, job.due_s, wait_s, loaded, job.asked, job.chunks, found)

    def store(self, job: Job, due_s: float) -> Finished:
        self._evict(job)
        stored = 0
        for path, page in map(self._store.place_of, job.ids or self._new_ids(job.chunks)):
            if not self._exists(path):
                self._write(path, page)
                stored += 1
            if not job.ids:
                self._keep(path)
            if self._thread.stop.is_set():
                break
        return Finished(True, job.due_s, time.monotonic() - due_s, stored)

    def _evict(self, job: Job) -> None:
        """A chunk that is not there yet is tried again by a later job, unless it is stored anew."""
        overdue = self._server.overdue
        with self._server.lock:
            again = list(islice(overdue, len(job.evicted)))
            for chunk in (*again, *job.ids):
                overdue.pop(chunk, None)
        for chunk in (*again, *job.evicted):
            if chunk not in job.ids and not self._delete(self._store.place_of(chunk)[0]):
                with self._server.lock:
                    overdue[chunk] = None

    def _ids_to_load(self, job: Job) -> list[int]:
        worker = self._thread.worker
        pool = pool_ids((worker.host + self._store.shift) % worker.hosts, self._store.pool_chunks)
        with self._server.lock:
            hits = [pool[number % len(pool)] for number in islice(self._server.loaded, job.chunks)]
        return hits + self._new_ids(job.asked - job.chunks)

    def _new_ids(self, chunks: int) -> list[int]:
        """They are negative, as no others are."""
        with self._server.lock:
            return [~((self._thread.host << 40) + number) for number in islice(self._server.new_ids, chunks)]

    def _keep(self, path: str) -> None:
        kept = self._server.kept
        with self._server.lock:
            kept.append(path)
            oldest = kept.popleft() if len(kept) > self._store.kept_chunks else None
        if oldest:
            self._delete(oldest)

    def _exists(self, path: str) -> bool:
        exists = os.access(path, os.F_OK)
        self._thread.operations += 1
        return exists

    def _delete(self, path: str) -> bool:
        """Whether it was there. Its hashed folder goes too if empty, or a million of them would pile up."""
        self._thread.operations += 1
        try:
            os.unlink(path)
        except FileNotFoundError:
            return False
        if not self._store.flat:
            with suppress(OSError):
                os.rmdir(os.path.dirname(path))
        return True

    def _read(self, path: str, page: int, **fields: float) -> float:
        self._thread.path = path
        file = self._engine.open(path, self._store.direct)
        try:
            if not self._store.direct:
                evict(file)
                if self._store.probes and (not self._thread.probes or random.random() < _PROBED_FRACTION):
                    probe(self._thread, file, random.randrange(self._store.chunk_bytes))
            return self._transfer(file, page, **fields)
        finally:
            self._engine.close_file(file)

    def _write(self, path: str, page: int) -> None:
        """No model server syncs. But a write that stays in the page cache would say nothing of the storage."""
        self._thread.path = temporary = path + self._temporary
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_TRUNC | (os.O_DIRECT if self._store.direct else 0)
        file = self._engine.adopt(_create(temporary, flags), temporary)
        self._transfer(file, page, writes=True)
        if not self._store.direct:
            self._engine.flush(file)
            evict(file)
        self._engine.close_file(file)
        os.rename(temporary, path)
        self._thread.synced_bytes = self._thread.written_bytes

    def _transfer(self, file: int, page: int, **fields: float) -> float:
        length = self._store.chunk_bytes
        return self._blocks.transfer(new_requests(1, file=file, offset=AT_POSITION, length=length, page=page, **fields))


def _create(path: str, flags: int, retries: int = 2) -> int:
    """Another thread or host may remove the folder while it is still empty."""
    _make_folders(os.path.dirname(path))
    try:
        return os.open(path, flags, 0o644)
    except OSError as error:
        if not retries or error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
    return _create(path, flags, retries - 1)


def _make_folders(path: str) -> None:
    if not os.path.exists(path):
        _make_folders(os.path.dirname(path))
        with suppress(FileExistsError):
            os.mkdir(path)
