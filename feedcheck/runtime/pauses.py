"""Finds the times in which the storage answered none of the workers' reads, during any call or stage.

That the workers are silent does not show a pause: they may be idle, computing, or making many small calls between two
messages. So while they are silent, the threads of the first host's workers are looked at in /proc.
"""

import time
from typing import NamedTuple, Protocol

from feedcheck.analysis.trace import LONG_STALL_S
from feedcheck.base.process_facts import Doing, doing_of, system_call_of, threads_of, transfers_of, wakings_of
from feedcheck.base.processes import ProcessGroup
from feedcheck.base.units import MB

#: A pause of half a second is seen to last at least this long. Shorter waits are not kept.
LEAST_PAUSE_S = 0.4
_LOOK_EVERY_S, _MOST_CPU_FRACTION = 0.1, 0.05


class Pause(NamedTuple):
    start_s: float
    end_s: float
    #: What arrived as it ended. A read is counted only once it is whole, so the storage may have been sending this.
    arrived_bytes: float = 0.0

    @property
    def seconds(self) -> float:
        return self.end_s - self.start_s

    def idle_s(self, mb_s: float | None) -> float:
        """The part of it in which storage of this rate cannot have been at work."""
        return max(0.0, self.seconds - self.arrived_bytes / MB / mb_s) if mb_s else self.seconds


class ThreadsSeen(NamedTuple):
    #: The threads that wait for a read, each with the mark of when it last ran.
    waiting: dict[str, bytes]
    all_idle: bool


class WorkerThreads(Protocol):
    #: For how long after a look a thread is taken to be still waiting, if no other look says so.
    trusted_s: float

    def look(self) -> ThreadsSeen | None:
        """None if there is no fresh look yet."""

    def bytes_read(self) -> int: ...


class LocalThreads:
    """The threads of this host's workers. Looking at them takes at most a twentieth of a core."""

    trusted_s = float("inf")

    def __init__(self, processes: ProcessGroup) -> None:
        self._processes, self._next_look_s = processes, 0.0

    def look(self) -> ThreadsSeen | None:
        if (now_s := time.monotonic()) < self._next_look_s:
            return None
        cpu_s = time.thread_time()
        doings = {thread: doing_of(thread) for pid in self._processes.pids() for thread in threads_of(pid)}
        waiting = {
            thread: wakings_of(thread)
            for thread, doing in doings.items()
            if doing is Doing.WAITING_FOR_STORAGE and system_call_of(thread) not in ("write", "close")
        }
        self._next_look_s = now_s + max(_LOOK_EVERY_S, (time.thread_time() - cpu_s) / _MOST_CPU_FRACTION)
        return ThreadsSeen(waiting, all(doing is Doing.IDLE for doing in doings.values()))

    def bytes_read(self) -> int:
        return sum(own.read for pid in self._processes.pids() if (own := transfers_of(f"/proc/{pid}")))


class PauseFinder:
    """Follows one call. `allowance_s` is how long its workers may have nothing to ask of the storage."""

    def __init__(self, threads: WorkerThreads, allowance_s: float, now_s: float) -> None:
        self._threads, self._allowance_s, self._alive_s = threads, allowance_s, now_s
        #: The threads that wait for a read, each with the mark of when it last ran; and the bytes read until then.
        self._waiting: dict[str, bytes] = {}
        self._read_bytes, self._looked_s = 0, now_s

    def note(self, now_s: float, progressed: bool) -> Pause | None:
        """Gives the pause that has just ended, if one has."""
        if progressed:
            return self._ended(now_s)
        if now_s < self._alive_s + _LOOK_EVERY_S or not (seen := self._threads.look()):
            return None
        waiting = seen.waiting
        if not self._waiting.items() <= waiting.items():
            return self._ended(now_s)
        if waiting and not self._waiting:
            self._alive_s, self._read_bytes = max(self._alive_s, now_s - 2 * _LOOK_EVERY_S), self._threads.bytes_read()
        elif not waiting and not seen.all_idle:
            self._alive_s = now_s
        self._waiting, self._looked_s = waiting, now_s
        return None

    def excuse(self, now_s: float) -> None:
        """Forgets the time until now, as after this process was suspended."""
        self._alive_s, self._waiting = now_s, {}

    def _ended(self, now_s: float) -> Pause | None:
        start_s, seen_waiting = self._alive_s, bool(self._waiting)
        self.excuse(now_s)
        end_s = min(now_s, self._looked_s + self._threads.trusted_s)
        if seen_waiting and end_s - start_s >= LEAST_PAUSE_S:
            return Pause(start_s, end_s, max(0, self._threads.bytes_read() - self._read_bytes))
        # A wait for a socket, or on another host, cannot be seen. Only a long silence shows that.
        return Pause(start_s, now_s) if now_s - start_s > self._allowance_s + LONG_STALL_S else None
