"""On a host under test: runs its workers and monitors, as the coordinator tells it.

The main thread only hands out orders. Each conversation has a thread of its own, so that a session which starts or
ends its workers does not hold up one that is measuring.
"""

import queue
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from feedcheck.analysis.counters import Totals
from feedcheck.base.errors import FeedcheckError, HostFault
from feedcheck.base.processes import ProcessGroup
from feedcheck.base.progress import Progress
from feedcheck.monitors.machine import describe_machine
from feedcheck.monitors.protocol import MonitorSet
from feedcheck.runs.base import LOG
from feedcheck.runtime.blame import suspect_mounts
from feedcheck.runtime.local_workers import LocalWorkers
from feedcheck.runtime.messages import Alive, Counted, Done, Envelope, Meet, Touching
from feedcheck.runtime.mpi import orders
from feedcheck.runtime.mpi.communicator import Communicator
from feedcheck.runtime.pauses import LocalThreads
from feedcheck.runtime.worker import for_users

_BUSY_TICK_S, _IDLE_TICK_S = 0.001, 0.01
#: The coordinator's silence is borne for a session's timeout and this grace, and with no session for the idle time.
_GRACE_S, _IDLE_S = 10.0, 900.0
#: Counters are read this much before they are due, if a worker's message is to be sent in any case.
_EARLY_S = 0.04
_LOG_TAIL_BYTES, _WINDING_UP_S = 20_000, 5.0

Reply = Callable[[object], None]


def serve(communicator: Communicator) -> None:
    """Returns when the coordinator dismisses it."""
    sessions: dict[int, _HostSession] = {}
    try:
        _follow(communicator, sessions)
    except BaseException:
        communicator.broken = "This rank failed."
        raise
    finally:
        for session in sessions.values():
            session.give(orders.End())
        for session in sessions.values():
            session.join(_WINDING_UP_S)


def _follow(communicator: Communicator, sessions: dict[int, "_HostSession"]) -> None:
    def reply(conversation: int, message: object) -> None:
        communicator.send([0], orders.pack(conversation, message))

    reply(orders.NO_CONVERSATION, describe_machine())
    heard_s = beat_s = time.monotonic()
    while True:
        for _, packed in communicator.receive(_BUSY_TICK_S if sessions else _IDLE_TICK_S):
            heard_s = time.monotonic()
            conversation, order = orders.unpack(packed)
            match order:
                case orders.Dismiss():
                    return
                case orders.Question(function):
                    threading.Thread(target=_answer, args=(function, partial(reply, conversation)), daemon=True).start()
                case orders.Begin():
                    sessions[conversation] = _HostSession(order, communicator.rank, partial(reply, conversation))
                    sessions[conversation].start()
                case _ if conversation in sessions:
                    sessions[conversation].give(order)
        if (now_s := time.monotonic()) - beat_s >= orders.BEAT_EVERY_S:
            beat_s = now_s
            reply(orders.NO_CONVERSATION, orders.Heartbeat())
            for conversation in [number for number, session in sessions.items() if not session.is_alive()]:
                del sessions[conversation]
            patience_s = max((session.timeout_s + _GRACE_S for session in sessions.values()), default=_IDLE_S)
            if now_s - heard_s > patience_s:
                raise HostFault(
                    f"No word from the coordinator for {patience_s:g} s. Check the host that began the test."
                )


def _answer(function: Callable[[], object], reply: Reply) -> None:
    try:
        reply(orders.Answer(function()))
    except Exception as error:
        reply(orders.Answer(error=for_users(error)))


class _HostSession(threading.Thread):
    """This host's part in one session."""

    def __init__(self, begin: orders.Begin, rank: int, reply: Reply) -> None:
        super().__init__(daemon=True)
        self.timeout_s, self._reply, self._host = begin.timeout_s, reply, begin.ranks.index(rank)
        self._interval_s, self._read_s = orders.news_interval_s(len(begin.ranks)), 0.0
        self._orders: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._stack = ExitStack()
        self._folder = Path(self._stack.enter_context(TemporaryDirectory(prefix="feedcheck-rank-")))
        (self._folder / LOG).touch()
        self._workers = LocalWorkers(self._folder / LOG, begin.timeout_s, self._host, len(begin.ranks))
        self._threads = LocalThreads(ProcessGroup(lambda: self._workers.pids))
        self._monitors = MonitorSet()
        self._totals: Totals = {}
        self._routine: dict[object, Envelope] = {}
        #: After a failure, of which the coordinator has been told, the workers are left alone.
        self._failed = self._ending = False

    def give(self, order: object) -> None:
        self._orders.put(order)
        self._workers.wake()

    def run(self) -> None:
        with self._stack:
            self._stack.callback(self._workers.close)
            self._reply(orders.Begun(self._folder, time.monotonic()))
            while not self._ending:
                try:
                    self._take_turn()
                except Exception as error:
                    self._fail(error)
            self._end()

    def _take_turn(self) -> None:
        if self._failed:
            self._obey(self._orders.get())
            return
        self._send_news(self._workers.receive(self._read_s + self._interval_s - time.monotonic()))
        while not self._orders.empty():
            self._obey(self._orders.get())

    def _send_news(self, envelopes: list[Envelope]) -> None:
        age_s = time.monotonic() - self._read_s
        if self._interval_s > orders.NEWS_EVERY_S:
            envelopes = self._unless_routine(envelopes, due=age_s >= self._interval_s)
        # A stage's trace ends with its last answer, and must hold all that the stage read.
        answered = any(isinstance(each.message, Done) for each in envelopes)
        if answered or age_s >= self._interval_s - (_EARLY_S if envelopes else 0):
            self._read_s, before, self._totals = time.monotonic(), self._totals, self._monitors.read()
            whole = before.keys() != self._totals.keys()
            changed = {each: total for each, total in self._totals.items() if whole or total != before[each]}
            bytes_read = 0 if self._host else self._threads.bytes_read()
            self._reply(orders.News(envelopes, time.monotonic(), changed, whole, bytes_read))
        elif envelopes:
            self._reply(orders.News(envelopes, time.monotonic()))

    def _unless_routine(self, envelopes: list[Envelope], due: bool) -> list[Envelope]:
        """In a large cluster, a message that the next of its kind makes worthless waits, and only the last is sent."""
        urgent = []
        for envelope in envelopes:
            match message := envelope.message:
                case Counted(news=None):
                    self._routine[envelope.worker] = envelope
                case Alive() | Touching() | Progress(final=False):
                    self._routine[type(message)] = envelope
                case _:
                    urgent.append(envelope)
        if not due and all(isinstance(each.message, Meet) for each in urgent):
            return urgent
        routine, self._routine = self._routine, {}
        return [*routine.values(), *urgent]

    def _obey(self, order: object) -> None:
        match order:
            case orders.End():
                self._ending = True
            case orders.NameSuspects(touching, ask_monitors):
                self._reply(orders.Answer(suspect_mounts(touching, self._monitors if ask_monitors else MonitorSet())))
            case orders.StopWorkers():
                self._workers.close()
            case _ if self._failed:
                pass
            case orders.StartWorkers(count, environment):
                self._workers.start(count, environment())
            case orders.Forward(message, count):
                self._workers.send(message, count)
            case orders.StartMonitors(opener):
                self._monitors = opener(self._workers.pids)
            case orders.TellMonitors(news):
                self._monitors.hear(news)
            case orders.LookAtThreads():
                if seen := self._threads.look():
                    self._reply(seen)

    def _fail(self, error: Exception) -> None:
        self._failed = True
        if not isinstance(error, FeedcheckError):
            with suppress(OSError), self._workers.log.open("a") as log:
                traceback.print_exc(file=log)
        self._reply(orders.News([Envelope(self._host, 0, for_users(error))], time.monotonic()))

    def _end(self) -> None:
        self._monitors.close()
        self._workers.close()
        found = self._monitors.report()
        found = replace(found, warnings=[*self._workers.warnings(), *found.warnings])
        files = {path.name: path.read_bytes() for path in self._folder.iterdir() if path.is_file()}
        self._reply(orders.Ended(found, files.pop(LOG)[-_LOG_TAIL_BYTES:], files))
