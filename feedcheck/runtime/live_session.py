"""A `Session` with real worker processes, on this host or on others. It never waits for ever."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from feedcheck.analysis.counters import Totals, over_hosts
from feedcheck.analysis.trace import LONG_STALL_S, Trace
from feedcheck.base.errors import Fault, FeedcheckError, InputError, reworded
from feedcheck.base.processes import ProcessGroup
from feedcheck.base.progress import Listener, Progress
from feedcheck.monitors.machine import require_linux
from feedcheck.monitors.protocol import MonitorSet
from feedcheck.monitors.waits import WatchWaits
from feedcheck.runs.base import LOG, timestamp
from feedcheck.runs.environment_record import Mount
from feedcheck.runtime.blame import fault_message, hang_message, suspect_mounts
from feedcheck.runtime.circumstances import Circumstances, HostReport
from feedcheck.runtime.cluster import Cluster, this_host
from feedcheck.runtime.failover.plan import FailoverPlan
from feedcheck.runtime.failover.recorder import FailoverRecorder
from feedcheck.runtime.group import Member
from feedcheck.runtime.load import Load, run_load
from feedcheck.runtime.local_workers import LocalWorkers
from feedcheck.runtime.lockstep import sum_in_pairs
from feedcheck.runtime.messages import Alive, BackgroundCall, Call, Done, Envelope, Meet, Stop, Touching
from feedcheck.runtime.mpi import orders
from feedcheck.runtime.mpi.remote_hosts import RemoteHosts
from feedcheck.runtime.pauses import LocalThreads, Pause, PauseFinder, WorkerThreads
from feedcheck.runtime.session import STARTUP_S, Environment, FirstHost, MonitorOpener, Observer
from feedcheck.runtime.stage import StageFollower
from feedcheck.runtime.worker import load_modules

R = TypeVar("R")
_TICK_S = 0.05


class LiveSession:
    """`Session` documents the methods that experiments call. Leaving its `with` block ends all that it started."""

    def __init__(
        self,
        folder: Path,
        timeout_s: float,
        tell: Listener,
        cluster: Cluster | None = None,
        save: Callable[[], None] = lambda: None,
        failover: FailoverPlan | None = None,
        member: Member | None = None,
    ) -> None:
        require_linux()
        self.folder, self.timeout_s, self._tell, self._save = folder, timeout_s, tell, save
        self._cluster = cluster = cluster or this_host()
        self.hosts, self.names, self.machines = len(cluster), cluster.names, cluster.machines()
        self.origin_s, self._started_at, self.workers = time.monotonic(), timestamp(), 0
        self.pauses: list[Pause] = []
        self.observed_s = 0.0
        self._failover = FailoverRecorder(failover, folder, tell, self.origin_s) if failover else None
        self.member = member
        self.times_outages = failover is not None
        self.events = self._failover.events if self._failover else None
        #: Those in this process: the first host's if it is this one, and those that need no host under test.
        self.monitors = MonitorSet()
        self.touching: str | None = None
        #: Whether the monitors follow the mount that is being used.
        self._monitored = True
        #: It has no workers unless the first host is this one.
        self._local = LocalWorkers(folder / LOG, timeout_s, 0, self.hosts)
        self._threads: WorkerThreads = LocalThreads(ProcessGroup(lambda: self._local.pids))
        self.first_host = FirstHost(folder, self.origin_s)
        self._remote: RemoteHosts | None = None
        if cluster.dispatcher and not cluster.is_only_here:
            self._remote = RemoteHosts(cluster.dispatcher, cluster.ranks, timeout_s, self._local.wake)
            if begun := self._remote.begun.get(0):
                self._threads, self.first_host = self._remote, FirstHost(begun.folder, begun.now_s)
        #: The first of the session's hosts on each machine.
        self._distinct = set({each.hostname: n for n, each in reversed(list(enumerate(self.machines)))}.values())
        #: For each host, the values that it has brought to meetings which others have not reached yet.
        self._meetings: list[deque[Any]] = [deque() for _ in range(self.hosts)]

    def __enter__(self) -> "LiveSession":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.monitors.close()
        finally:
            self._local.close()
            if self._remote:
                lost = self._remote.cause_of_signal() if isinstance(error, KeyboardInterrupt) else None
                self._remote.end(self.folder)
                if lost:
                    self.tell(Progress(str(lost), final=True))
                    raise lost

    def circumstances(self, complete: bool = False, error: str | None = None) -> Circumstances:
        own = self.monitors.report(complete)
        found = [self._remote.report_of(host) for host in range(self.hosts)] if self._remote else [own]
        warnings = [*self._local.warnings(), *own.warnings]
        for host, report in enumerate(found if self._remote else ()):
            warnings += [x.changed(message=f"{self._cluster.on([host])}{x.message}") for x in report.warnings]
        found[0] = own if self._cluster.first_is_here else replace(found[0], array=own.array)
        return Circumstances(
            folder=str(self.folder),
            started_at=self._started_at,
            elapsed_s=self.now_s() - self.origin_s,
            hosts=list(map(HostReport, range(self.hosts), self.machines, found, self.names)),
            complete=complete,
            error=error,
            warnings=warnings,
            disruptions=self._failover.disruptions() if self._failover else None,
        )

    def now_s(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        if self._cluster.interrupted.wait(seconds):
            raise KeyboardInterrupt

    def tell(self, progress: Progress) -> None:
        self._tell(progress)

    def save(self) -> None:
        self._save()

    def start_workers(self, count: int, modules: Sequence[str], environment: Environment = dict) -> None:
        if self._cluster.first_is_here:
            self._local.start(count, environment())
        self._order(orders.StartWorkers(count, environment))
        self.workers = count
        self.call(Call(load_modules, modules), count, STARTUP_S)

    def stop_workers(self) -> None:
        self._local.close()
        self._order(orders.StopWorkers())
        self.workers = 0

    def start_monitors(self, openers: Sequence[MonitorOpener], own: MonitorSet | None = None) -> None:
        self.monitors = own or MonitorSet()
        for host, opener in enumerate(openers):
            if self._is_here(host):
                first = opener(self._local.pids)
                self.monitors = MonitorSet(first.mounts, [first, self.monitors])
            else:
                self._order(orders.StartMonitors(opener), host)
        self._monitored = True
        if self._failover:
            self.tell_monitors(WatchWaits())

    def tell_monitors(self, news: object) -> None:
        self.monitors.hear(news)
        self._order(orders.TellMonitors(news))

    def call(
        self,
        call: Call[R],
        workers: int = 1,
        allowance_s: float = 0.0,
        here_only: bool = False,
        listen: Callable[[Sequence[object]], bool] | None = None,
        also_suspect: str | None = None,
        quiet_s: Callable[[], float] = lambda: 0.0,
    ) -> list[R]:
        self._send(call, workers, here_only)
        called = [(host, number) for host in range(1 if here_only else self.hosts) for number in range(workers)]
        results: dict[tuple[int, int], R] = {}
        progress_s = self.now_s()
        pause_finder = PauseFinder(self._threads, allowance_s, progress_s)
        while len(results) < len(called):
            before_s = self.now_s()
            envelopes = self._receive(max(_TICK_S, quiet_s()))
            # Time spent suspended (Ctrl-Z) is not the mount's.
            if (suspended_s := self.now_s() - before_s - 1) > 0:
                progress_s += suspended_s
                pause_finder.excuse(self.now_s())
            own_messages = self._handle(envelopes, results)
            progressed = bool((listen and listen(own_messages)) or envelopes)
            # Starting Python and its libraries waits for other storage than that under test.
            if self.touching and allowance_s < STARTUP_S:
                self.observed_s += self.now_s() - before_s
                if pause := pause_finder.note(self.now_s(), progressed):
                    self._note_pause(pause, in_stage=listen is not None)
            if progressed:
                progress_s = self.now_s()
            elif self.now_s() - progress_s > self.timeout_s + allowance_s:
                if self._failover and self.touching and not listen:
                    self._failover.note_paused_call(progress_s, self.now_s(), ended=False)
                busy = sorted({host for host, _ in set(called) - results.keys()})
                raise self._hung([host for host in busy if not self._meetings[host]], also_suspect)
        return [results[each] for each in called]

    def _note_pause(self, pause: Pause, in_stage: bool) -> None:
        """A stage finds its outages by itself. Elsewhere a single call may take a while, so only a long wait is one."""
        self.pauses.append(pause)
        if self._failover and not in_stage and pause.seconds > LONG_STALL_S:
            self._failover.note_paused_call(pause.start_s, pause.end_s)

    def call_in_background(self, call: Call[None]) -> None:
        self._send(BackgroundCall(call), 1)

    def stage(
        self,
        load: Load,
        workers: int,
        trace: Trace,
        observers: Sequence[Observer],
        allowance_s: float = 0.0,
        also_suspect: str | None = None,
    ) -> None:
        if self._failover and self.touching:
            observers = [self._failover.log_stage(trace, observers), *observers]
        gap_s = self._remote.interval_s - orders.NEWS_EVERY_S if self._remote else 0.0
        follower = StageFollower(
            trace, observers, self._read_monitors, self.now_s, partial(self._send, Stop(), workers), gap_s
        )
        trace.hosts, trace.machines = self.hosts, len(self._distinct)
        trace.began_s, trace.cut_short = self.now_s(), True
        try:
            trace.note(self.now_s(), self._read_monitors())
            latencies = self.call(
                Call(run_load, load),
                workers,
                allowance_s,
                listen=follower.follow,
                also_suspect=also_suspect,
                quiet_s=lambda: follower.quiet_s,
            )
            if gap_s:
                follower.note_counters()
            trace.latencies, trace.cut_short = sum(latencies, Counter[int]()), False
        finally:
            trace.ended_s = self.now_s()

    @contextmanager
    def blaming(self, path: str | None) -> Iterator[None]:
        usual = self.touching, self._monitored
        self.touching, self._monitored = path, False
        try:
            yield
        finally:
            self.touching, self._monitored = usual

    def _is_here(self, host: int) -> bool:
        return host == 0 and self._cluster.first_is_here

    def _order(self, order: object, host: int | None = None) -> None:
        if self._remote:
            self._remote.order(order, host)

    def _read_monitors(self) -> Totals:
        if self._remote is None:
            return self.monitors.read()
        by_host = self._remote.totals | ({0: self.monitors.read()} if self._cluster.first_is_here else {})
        return over_hosts(by_host, self.hosts, self._distinct) if self.hosts > 1 else by_host.get(0, {})

    def _send(self, message: object, workers: int, first_only: bool = False) -> None:
        if not (first_only and self._cluster.first_is_here):
            self._order(orders.Forward(message, workers), 0 if first_only else None)
        if self._cluster.first_is_here:
            self._local.send(message, workers)

    def _receive(self, wait_s: float) -> list[Envelope]:
        if self._cluster.interrupted.is_set():
            raise KeyboardInterrupt
        if self._remote is None:
            return self._local.receive(wait_s)
        envelopes: list[Envelope] = []
        until_s = self.now_s() + _TICK_S
        while not envelopes and self.now_s() < until_s:
            for envelope in [*self._local.receive(until_s - self.now_s()), *self._remote.receive()]:
                if isinstance(envelope.message, Meet):
                    self._meetings[envelope.host].append(envelope.message.value)
                else:
                    envelopes.append(envelope)
            while all(self._meetings):
                total = sum_in_pairs([waiting.popleft() for waiting in self._meetings])
                self._send(Meet(total), 1, first_only=True)
                self._remote.order_others(orders.Forward(Meet(total.for_other_hosts()), 1))
        return envelopes

    def _handle(self, envelopes: Sequence[Envelope], results: dict[tuple[int, int], R]) -> list[object]:
        """Acts on the runtime's own messages, and gives the others."""
        others = []
        for host, number, message in envelopes:
            match message:
                case Done(result):
                    results[host, number] = result
                case InputError():
                    raise reworded(message, f"{self._cluster.on([host])}{message}")
                case FeedcheckError():
                    said = fault_message(self._suspect_mounts(host), message)
                    raise reworded(message, self._cluster.on([host]) + said)
                case Progress():
                    self.tell(message)
                case Touching(path):
                    self.touching = path
                case Alive():
                    pass
                case _:
                    others.append(message)
        return others

    def _suspect_mounts(self, host: int) -> Sequence[Mount]:
        if self.touching is None:
            return []
        if self._remote and not self._is_here(host):
            return self._remote.suspect_mounts(host, self.touching, self._monitored)
        return suspect_mounts(self.touching, self.monitors if self._monitored else MonitorSet())

    def _hung(self, hosts: Sequence[int], also_suspect: str | None) -> Fault:
        if self._remote:
            self._remote.require_alive(self.timeout_s / 2)
        mounts = self._suspect_mounts(hosts[0] if hosts else 0)
        return Fault(self._cluster.on(hosts) + hang_message(mounts, self.timeout_s, self._local.log, also_suspect))
