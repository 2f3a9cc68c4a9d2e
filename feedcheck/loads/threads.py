"""Runs a task on many threads, spread over a host's workers, and counts what they do.

The workers of a host add up their threads' counts twenty times a second, and the first of them reports the sum.
"""

import errno
import math
import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Protocol

from feedcheck.analysis.counters import (
    COLD_PROBES,
    DELIVERED_BYTES,
    DONE_OPERATIONS,
    PROBES,
    READ_BYTES,
    RETRIES,
    SYNCED_BYTES,
    WRITTEN_BYTES,
    Counter,
    Totals,
    added,
)
from feedcheck.base.errors import Fault, FeedcheckError, HostFault, from_os_error
from feedcheck.io import THREADS, EngineKind
from feedcheck.io.engine import EngineUnavailable, IoEngine
from feedcheck.io.remote import Traffic
from feedcheck.loads.blocks import Tally
from feedcheck.runtime.load import Meter
from feedcheck.runtime.lockstep import sum_over_workers
from feedcheck.runtime.worker import Worker

_REPORT_EVERY_S = 0.05


class Concurrency(NamedTuple):
    """How a host keeps requests in flight."""

    threads: int
    #: The requests of each thread.
    queue_depth: int = 1
    engine: EngineKind = THREADS

    @property
    def in_flight(self) -> int:
        return self.threads * self.queue_depth


@dataclass(slots=True, kw_only=True)
class LoadThread(Tally):
    """One thread's place among those of its host, and its counts."""

    worker: Worker
    number: int
    concurrency: Concurrency
    #: From 0 to 1, and different in each stage, so that a stage need not start on what the last one left cached.
    turn: float = 0.0
    #: What it is working on, for messages.
    path: str = ""
    probes: int = 0
    cold_probes: int = 0
    #: How far it has got with each of its files, or series of files, by their numbers.
    reached: dict[int, int] = field(default_factory=dict)
    #: When it began and ended its work, by the monotonic clock that a host's workers share.
    began_s: float = math.inf
    ended_s: float = -math.inf

    @property
    def host(self) -> int:
        return self.worker.host

    @property
    def stop(self) -> threading.Event:
        return self.worker.stop

    def new_engine(self, block_bytes: int) -> AbstractContextManager[IoEngine]:
        return closing(self.concurrency.engine.open(block_bytes, self.concurrency.queue_depth))


class Task(Protocol):
    #: What its rate is counted in.
    work_counter: ClassVar[Counter]

    def work(self, thread: LoadThread) -> None:
        """Works until it is done or `thread.stop` is set, and finishes what it has begun."""


@dataclass(frozen=True)
class HostFinished:
    """The last news from a host in a stage."""

    host: int
    reached: dict[int, int]
    #: From the start of its first thread to the end of its last.
    took_s: float


@dataclass(frozen=True)
class _Status:
    totals: dict[Counter, float]
    running: int
    reached: dict[int, int]
    began_s: float
    ended_s: float

    def __add__(self, other: "_Status") -> "_Status":
        return _Status(
            added(self.totals, other.totals),
            self.running + other.running,
            self.reached | other.reached,
            min(self.began_s, other.began_s),
            max(self.ended_s, other.ended_s),
        )


@dataclass(frozen=True)
class OnThreads:
    """The load of every stage of a bench."""

    task: Task
    concurrency: Concurrency
    #: The processes of each host over which the threads are spread.
    workers: int
    turn: float = 0.0

    def run(self, worker: Worker, meter: Meter) -> None:
        numbers = range(worker.number, self.concurrency.threads, self.workers)
        threads = [LoadThread(worker=worker, number=n, concurrency=self.concurrency, turn=self.turn) for n in numbers]
        reporter, retries_before = _Reporter(worker.host, meter), Traffic.retries
        if worker.number == 0:
            reporter.report(_status_of([], running=1))
        # The pool is never waited for after an error: other threads may hang, and the worker is about to be ended.
        pool = ThreadPoolExecutor(len(threads))
        running = {pool.submit(_work, self.task, thread) for thread in threads}
        while True:
            done, running = wait(running, _REPORT_EVERY_S, FIRST_EXCEPTION)
            for future in done:
                future.result()
            status = _status_of(threads, len(running))
            # Retries are told only at the end, since a count that changes says that the storage still answers.
            status.totals[RETRIES] = 0 if running else Traffic.retries - retries_before
            if not sum_over_workers(worker, self.workers, status, reporter.report).running:
                break
        pool.shutdown()
        for thread in threads:
            meter.latencies.update(thread.latencies)


@dataclass
class _Reporter:
    host: int
    meter: Meter
    _reported: Totals | None = None

    def report(self, status: _Status) -> _Status:
        """Counts that have not changed are not sent, since a report says that the storage still answers."""
        if status.totals != self._reported or not status.running:
            own = {counter.on_host(self.host): total for counter, total in status.totals.items() if counter.by_host}
            news = None if status.running else HostFinished(self.host, status.reached, status.ended_s - status.began_s)
            self.meter.report({**status.totals, **own}, news)
            self._reported = status.totals
        return status


def _status_of(threads: Sequence[LoadThread], running: int) -> _Status:
    read_bytes = sum(thread.read_bytes for thread in threads)
    totals: dict[Counter, float] = {
        DONE_OPERATIONS: sum(thread.operations for thread in threads),
        READ_BYTES: read_bytes,
        # The kernel's own count of what a process has read leaves out queued and mapped reads.
        DELIVERED_BYTES: read_bytes,
        WRITTEN_BYTES: sum(thread.written_bytes for thread in threads),
        SYNCED_BYTES: sum(thread.synced_bytes for thread in threads),
        PROBES: sum(thread.probes for thread in threads),
        COLD_PROBES: sum(thread.cold_probes for thread in threads),
    }
    reached = {} if running else {number: count for thread in threads for number, count in thread.reached.items()}
    began_s = min((thread.began_s for thread in threads), default=math.inf)
    ended_s = max((thread.ended_s for thread in threads), default=-math.inf)
    return _Status(totals, running, reached, began_s, ended_s)


def _work(task: Task, thread: LoadThread) -> None:
    thread.began_s = time.monotonic()
    try:
        task.work(thread)
    except EngineUnavailable as error:
        raise HostFault(f"The {thread.concurrency.engine.name} engine cannot start: {error}.") from None
    except OSError as error:
        raise fault_of(error, error.filename if os.path.isabs(error.filename or "") else thread.path) from None
    thread.ended_s = time.monotonic()


def fault_of(error: OSError, path: str) -> FeedcheckError:
    """For an error on a file that was there, or that we were allowed to create. So it is never the user's mistake."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Fault(f"{path}: {error.strerror}. Make room, raise the quota, or give a smaller size.")
    if error.errno in (errno.ENOENT, errno.ESTALE):
        return Fault(f"{path}: has gone ({error.strerror}). Check whether another program removed it.")
    explained = from_os_error(error, path)
    return explained if isinstance(explained, Fault) else Fault(str(explained))


def engine_problem(worker: Worker, most: Concurrency) -> str | None:
    """Says why this host cannot have so many queues at once, or gives None."""
    try:
        with ExitStack() as stack:
            for _ in range(most.threads):
                stack.enter_context(closing(most.engine.open(block_bytes=4096, queue_depth=most.queue_depth)))
    except EngineUnavailable as error:
        return str(error)
    return None
