"""What 1,000 hosts cost the coordinator, and how large their summary and page are.

Only the coordinator is whole. Behind its socket, one real follower does the first host's work, and each of its
messages is copied for every other host, with the counters of an NFS mount added. So the copies cost no CPU time here
that a real host would spend elsewhere, and MPI and the relay are not in the figures.
"""

import multiprocessing
import os
import queue
import select
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import feedcheck
from benchmarks.support import generated, peak_so_far_mb, row, side_by_side
from feedcheck.analysis.counters import CONNECTION_SENDS, NFS_OPERATIONS
from feedcheck.base.options import fill
from feedcheck.base.progress import ignore
from feedcheck.experiments.bench import resolve as bench
from feedcheck.experiments.bench.experiment import BENCH
from feedcheck.experiments.bench.settings import BenchSettings
from feedcheck.experiments.training import resolve as training
from feedcheck.experiments.training.experiment import TRAINING
from feedcheck.experiments.training.settings import RunSettings
from feedcheck.loads.threads import HostFinished
from feedcheck.runs.environment_record import Machine
from feedcheck.runtime.channel import Channel
from feedcheck.runtime.cluster import Cluster
from feedcheck.runtime.messages import Call, Counted, Envelope, Meet
from feedcheck.runtime.mpi import orders
from feedcheck.runtime.mpi.dispatcher import Dispatcher
from feedcheck.runtime.mpi.follower import serve
from feedcheck.runtime.saving import conduct_and_save

HOSTS = 1000
_NAMES = [f"dgx{number:04}" for number in range(1, HOSTS + 1)]
_MOST_CORES, _MOST_MB, _MOST_FILE_MB = 0.8, 1000, 10
#: An NFS 4 mount counts some sixty kinds of operation, most of which never happen, and 16 connections.
_IDLE_COUNTERS = {NFS_OPERATIONS.of(f"operation {number}"): 0.0 for number in range(60)}
_BUSY_COUNTERS = [CONNECTION_SENDS.of(f"/mnt {number}") for number in range(16)]


class _Copier:
    """The one real follower's communicator."""

    rank, broken = 1, None

    def __init__(self, channel: Channel) -> None:
        self._channel, self._call_is_for_all = channel, True
        #: The hosts of each conversation. The real follower plays the first of them.
        self._ranks: dict[int, Sequence[int]] = {orders.NO_CONVERSATION: range(1, HOSTS + 1)}
        self._orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with suppress(EOFError):
            while True:
                ranks, packed = self._channel.receive()
                conversation, order = orders.unpack(packed)
                if ranks[0] != self._ranks.setdefault(conversation, ranks)[0]:
                    continue
                if isinstance(order, orders.Begin):
                    order = replace(order, ranks=[self.rank] * len(ranks))
                elif isinstance(order, orders.Forward) and isinstance(order.message, Call):
                    self._call_is_for_all = len(ranks) > 1
                self._orders.put(orders.pack(conversation, order))

    def receive(self, wait_s: float) -> list[tuple[int, bytes]]:
        with suppress(queue.Empty):
            return [(0, self._orders.get(timeout=wait_s))]
        return []

    def send(self, ranks: Sequence[int], packed: bytes) -> None:
        conversation, message = orders.unpack(packed)
        if isinstance(message, orders.News) and message.totals is not None:
            nfs = dict.fromkeys(_BUSY_COUNTERS, time.monotonic()) | (_IDLE_COUNTERS if message.whole else {})
            message = replace(message, totals={**message.totals, **nfs})
        copies = {n: self._copy(message, host) if host else message for host, n in enumerate(self._ranks[conversation])}
        self._channel.send([(n, orders.pack(conversation, x)) for n, x in copies.items() if x])

    def _copy(self, message: Any, host: int) -> Any:
        match message:
            case Machine():
                return message.changed(hostname=_NAMES[host], gpu_driver="570.1" if host % 400 == 399 else "580.2")
            case orders.News():
                own = [_on_host(each, host) for each in message.envelopes if self._call_is_for_all]
                own = [each for each in own if each.message]
                return replace(message, envelopes=own) if own or message.totals is not None else None
            case orders.Heartbeat() | orders.Begun() | orders.Ended():
                return message
        return None


def _on_host(envelope: Envelope, host: int) -> Envelope:
    report = envelope.message
    if isinstance(report, Counted) and isinstance(report.news, HostFinished | None):
        totals = {each if each.host is None else each.on_host(host): count for each, count in report.totals.items()}
        report = replace(report, host=host, totals=totals, news=report.news and replace(report.news, host=host))
    elif isinstance(report, Meet):
        counts = {each if each.host is None else each.on_host(host): n for each, n in report.value.counts.items()}
        report = Meet(replace(report.value, counts=counts))
    elif isinstance(report, Counted):
        report = None  # Only the first host reports a run's steps.
    return Envelope(host, envelope.worker, report)


def _follow(connection: socket.socket) -> None:
    serve(_Copier(Channel(connection)))


class _Socket:
    """The coordinator's transport."""

    broken = None

    def __init__(self, connection: socket.socket) -> None:
        self._channel = Channel(connection)

    def send(self, ranks: Sequence[int], message: bytes) -> None:
        self._channel.send((ranks, message))

    def flushed(self) -> bool:
        return True

    def receive(self, wait_s: float) -> list[tuple[int, bytes]]:
        return self._channel.receive() if select.select([self._channel], [], [], 0.05)[0] else []


def coordinate(job: tuple[str, Path]) -> tuple[float, float, float]:
    """In a process of its own: gives its wall seconds, its CPU seconds and its peak memory in MB."""
    command, work = job
    ours, theirs = socket.socketpair()
    follower = multiprocessing.get_context("spawn").Process(target=_follow, args=(theirs,))
    follower.start()
    dispatcher = Dispatcher(_Socket(ours), dict(enumerate(_NAMES, start=1)), shares_signals=False)
    with dispatcher.joined(60, ""):
        began_s, cpu_s = time.monotonic(), time.process_time()
        cluster = Cluster(tuple(_NAMES), tuple(dispatcher.names), dispatcher)
        if command == "run":
            options = {"gpus": 1, "gpu_rate": 16, "batch_size": 4, "threads": 1, "duration": 15}
            experiment, resolved = (
                TRAINING,
                training.resolve((str(work / "data"),), fill(RunSettings, options), cluster),
            )
        else:
            options = {"test": "write", "size": "4MB", "threads": 1, "block_size": "1MB", "duration": 15}
            experiment, resolved = BENCH, bench.resolve(str(work), fill(BenchSettings, options), cluster)
        feedcheck.load(conduct_and_save(experiment, resolved, str(work / command), ignore, cluster=cluster)).report()
        spent = time.monotonic() - began_s, time.process_time() - cpu_s
    follower.join()
    return *spent, peak_so_far_mb(os.getpid())


def run(work: Path) -> Iterator[bool]:
    generated(work / "data", "450MB", format="images")
    row(f"{HOSTS:,} hosts", "Wall s", "CPU s", "Peak MB", "Summary MB", "Page MB", "GPUs busy")
    for command in ("run", "bench"):
        [(wall_s, cpu_s, peak_mb)] = side_by_side(coordinate, [(command, work)])
        sizes_mb = [(work / command / name).stat().st_size / 1e6 for name in ("summary.json", "report.html")]
        met = cpu_s / wall_s <= _MOST_CORES and peak_mb <= _MOST_MB and max(sizes_mb) <= _MOST_FILE_MB
        # The disk is far faster than the one real host needs, so any idle time is the cost of keeping in step.
        busy = f"{feedcheck.load(work / command).points[0].utilization:.0%}" if command == "run" else "-"
        yield row(
            command, f"{wall_s:.0f}", f"{cpu_s:.1f}", f"{peak_mb:.0f}", *(f"{x:.1f}" for x in sizes_mb), busy, met=met
        )
