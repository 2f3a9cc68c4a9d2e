"""For how long the workers have waited for storage. Looking at every thread is costly, so it is done on request."""

import time

from feedcheck.analysis.counters import LONGEST_WAIT_S, UNANSWERED_S, WAITING_THREAD_S, Totals
from feedcheck.base.process_facts import Doing, doing_of, surely_waits_for_storage, threads_of, wakings_of
from feedcheck.base.processes import ProcessGroup
from feedcheck.monitors.protocol import Monitor, Target

_LOOK_EVERY_S = 0.1
#: With very many threads it looks less often, so as to take no more than this fraction of a core.
_MOST_CPU_FRACTION = 0.05


class WatchWaits:
    """The news that turns this monitor on."""


class WaitMonitor(Monitor):
    def __init__(self, processes: ProcessGroup) -> None:
        self._processes, self._on = processes, False
        #: The threads that were waiting at the last look, each with the mark of when it last ran.
        self._waiting: dict[str, bytes] = {}
        #: For each of those threads and marks, when it was first seen.
        self._began_s: dict[tuple[str, bytes], float] = {}
        self._longest_s = 0.0
        self._since_s = self._next_look_s = self._looked_s = self._waiting_thread_s = 0.0

    def hear(self, news: object) -> None:
        self._on |= isinstance(news, WatchWaits)

    def read(self) -> Totals:
        if not self._on:
            return {}
        if time.monotonic() >= self._next_look_s:
            self._look()
        unanswered_s = time.monotonic() - self._since_s if self._waiting else 0.0
        return {UNANSWERED_S: unanswered_s, LONGEST_WAIT_S: self._longest_s, WAITING_THREAD_S: self._waiting_thread_s}

    def _look(self) -> None:
        now_s, cpu_s = time.monotonic(), time.thread_time()
        threads = (thread for pid in self._processes.pids() for thread in threads_of(pid))
        waiting = {each: wakings_of(each) for each in threads if doing_of(each) is Doing.WAITING_FOR_STORAGE}
        if not self._waiting or not self._waiting.items() <= waiting.items():
            self._since_s = now_s
        self._waiting_thread_s += len(self._waiting) * (now_s - self._looked_s)
        self._waiting, self._looked_s = waiting, now_s
        self._began_s = {wait: self._began_s.get(wait, now_s) for wait in waiting.items()}
        old = ((thread, began_s) for (thread, _), began_s in self._began_s.items() if began_s < now_s)
        self._longest_s = max(
            (now_s - began_s for thread, began_s in old if surely_waits_for_storage(thread)), default=0
        )
        self._next_look_s = now_s + max(_LOOK_EVERY_S, (time.thread_time() - cpu_s) / _MOST_CPU_FRACTION)


def open_monitor(target: Target, processes: ProcessGroup) -> Monitor:
    return WaitMonitor(processes)
