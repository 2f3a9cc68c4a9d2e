"""One session's view of those of its hosts that have a follower. It shares no folder with them."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from feedcheck.analysis.counters import Totals
from feedcheck.base.errors import Fault, HostFault
from feedcheck.base.secrets import open_private
from feedcheck.monitors.protocol import MonitorReport
from feedcheck.runs.base import LOG
from feedcheck.runs.environment_record import Mount
from feedcheck.runtime.messages import Call, Counted, Envelope, Timed
from feedcheck.runtime.mpi import orders
from feedcheck.runtime.mpi.dispatcher import Dispatcher
from feedcheck.runtime.pauses import ThreadsSeen

#: How long a host may be silent, however short the timeout is.
_LEAST_PATIENCE_S = 5.0
#: After a launcher's signal, a host whose news is this late is taken to be its cause.
_SUSPECT_S = 0.45
_TRUSTED_S = 0.15
_TICK_S, _CHECK_EVERY_S, _FRESH_LOOK_S, _NAMING_S, _ENDING_S = 0.005, 0.25, 0.2, 3.0, 30.0


class RemoteClock:
    """Puts the first host's times on the coordinator's clock, to within the time that its quickest message takes."""

    #: The offset follows the drift of the two clocks no faster than NTP would, so that it never shows in a rate.
    _MOST_DRIFT = 0.0005

    def __init__(self) -> None:
        self._lags_s: deque[float] = deque(maxlen=200)
        self._offset_s: float | None = None
        self._used_s = 0.0

    def note(self, sent_s: float, arrived_s: float) -> None:
        self._lags_s.append(arrived_s - sent_s)

    def reset(self) -> None:
        """Between two stages the offset may jump."""
        self._offset_s = None

    def offset_s(self, now_s: float) -> float:
        best_s, most_s = min(self._lags_s), self._MOST_DRIFT * (now_s - self._used_s)
        before_s = best_s if self._offset_s is None else self._offset_s
        self._offset_s, self._used_s = min(before_s + most_s, max(before_s - most_s, best_s)), now_s
        return self._offset_s


class RemoteHosts:
    """Hosts go by their places in the session. It is also the `WorkerThreads` of a first host that is remote."""

    def __init__(
        self, dispatcher: Dispatcher, ranks: Sequence[int], timeout_s: float, wake: Callable[[], None]
    ) -> None:
        """`ranks` has the MPI rank of each of the session's hosts. Rank 0 is this process, and has no follower."""
        self._dispatcher, self._patience_s = dispatcher, max(timeout_s, _LEAST_PATIENCE_S)
        self._ranks = {host: rank for host, rank in enumerate(ranks) if rank}
        self._hosts = {rank: host for host, rank in self._ranks.items()}
        self.interval_s = orders.news_interval_s(len(ranks))
        # A large cluster's progress shows late, which must not pass for a wait that went on.
        self.trusted_s = _TRUSTED_S if self.interval_s > orders.NEWS_EVERY_S else float("inf")
        #: Each host's latest counters.
        self.totals: dict[int, Totals] = {}
        self.begun: dict[int, orders.Begun] = {}
        self._ended: dict[int, orders.Ended] = {}
        self._envelopes: list[Envelope] = []
        self._suspects: dict[int, Sequence[Mount]] = {}
        self._seen: ThreadsSeen | None = None
        self._seen_s = self._checked_s = 0.0
        self._bytes_read, self._clock = 0, RemoteClock()
        self._stack = ExitStack()
        self._conversation = self._stack.enter_context(dispatcher.conversation(wake))
        try:
            self.order(orders.Begin(timeout_s, ranks))
            self._await(self.begun)
        except BaseException:
            self.order(orders.End())
            self._stack.close()
            raise

    def order(self, order: object, host: int | None = None) -> None:
        """Sends it to this host, or by default to all."""
        if isinstance(order, orders.Forward) and isinstance(order.message, Call):
            self._clock.reset()
        ranks = list(self._hosts) if host is None else [self._ranks[host]]
        self._dispatcher.send(ranks, self._conversation.number, order)

    def order_others(self, order: object) -> None:
        """Sends it to all but the session's first host."""
        self._dispatcher.send([rank for host, rank in self._ranks.items() if host], self._conversation.number, order)

    def receive(self) -> list[Envelope]:
        """The messages of their workers. It raises a `Fault` once a host is lost."""
        self._take_in()
        envelopes, self._envelopes = self._envelopes, []
        if time.monotonic() - self._checked_s >= _CHECK_EVERY_S:
            self._checked_s = time.monotonic()
            self.require_alive(self._patience_s)
        return envelopes

    def require_alive(self, patience_s: float) -> None:
        self._dispatcher.require_alive(self._hosts, max(patience_s, 2 * orders.BEAT_EVERY_S))

    def report_of(self, host: int) -> MonitorReport:
        return self._ended[host].found if host in self._ended else MonitorReport()

    def suspect_mounts(self, host: int, touching: str, ask_monitors: bool) -> Sequence[Mount]:
        self._suspects.pop(host, None)
        self.order(orders.NameSuspects(touching, ask_monitors), host)
        deadline_s = time.monotonic() + _NAMING_S
        while host not in self._suspects and time.monotonic() < deadline_s:
            time.sleep(_TICK_S)
            self._take_in()
        return self._suspects.get(host, [])

    def look(self) -> ThreadsSeen | None:
        """Gives the answer to an earlier look, and asks for the next."""
        seen, self._seen = self._seen, None
        self.order(orders.LookAtThreads(), 0)
        return seen if time.monotonic() - self._seen_s < _FRESH_LOOK_S else None

    def bytes_read(self) -> int:
        return self._bytes_read

    def cause_of_signal(self) -> Fault | None:
        """A launcher sends a signal when a rank has died, and then leaves only a second."""
        if not self._dispatcher.shares_signals:
            return None
        lost = self._dispatcher.find_lost(self._hosts, self.interval_s + _SUSPECT_S)
        self._dispatcher.give_up("Interrupted.")
        return HostFault(self._dispatcher.broken) if lost else None

    def end(self, folder: Path) -> None:
        """Ends their workers and monitors, and brings their logs and files into the run folder."""
        with self._stack:
            self.order(orders.End())
            if not self._dispatcher.broken:
                self._await(self._ended)
        # A log that cannot be written must not cost the results.
        with suppress(OSError), open_private(folder / LOG, "ab") as log:
            for host, ended in sorted(self._ended.items()):
                for name, contents in ended.files.items():
                    (folder / name).write_bytes(contents)
                if ended.log:
                    log.write(f"--- {self._dispatcher.names[self._ranks[host]]}\n".encode() + ended.log)

    def _await(self, answers: Mapping[int, object]) -> None:
        deadline_s = time.monotonic() + self._patience_s + _ENDING_S
        while len(answers) < len(self._ranks):
            self.require_alive(self._patience_s)
            if time.monotonic() > deadline_s:
                self._dispatcher.lose([rank for host, rank in self._ranks.items() if host not in answers])
            time.sleep(_TICK_S)
            self._take_in()

    def _take_news(self, host: int, news: orders.News) -> None:
        if news.totals is not None:
            self.totals[host] = news.totals if news.whole else {**self.totals.get(host, {}), **news.totals}
        if host:
            self._envelopes += news.envelopes
            return
        self._clock.note(news.sent_s, now_s := time.monotonic())
        if news.totals is not None:
            self._bytes_read = news.bytes_read
        for envelope in news.envelopes:
            if isinstance(report := envelope.message, Counted) and isinstance(report.news, Timed):
                report = replace(report, news=report.news.later_by(self._clock.offset_s(now_s)))
            self._envelopes.append(envelope._replace(message=report))

    def _take_in(self) -> None:
        inbox = self._conversation.inbox
        for _ in range(len(inbox)):
            rank, message = inbox.popleft()
            host = self._hosts[rank]
            match message:
                case orders.News():
                    self._take_news(host, message)
                case ThreadsSeen():
                    self._seen, self._seen_s = message, time.monotonic()
                case orders.Answer(mounts):
                    self._suspects[host] = mounts
                case orders.Begun():
                    self.begun[host] = message
                case orders.Ended():
                    self._ended[host] = message
