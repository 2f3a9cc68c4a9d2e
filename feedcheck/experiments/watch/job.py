"""Starts the watched job, or finds it by the files that it reads, and looks at its processes between readings.

Whatever befalls the watching, a command that the watch was given runs to its end.
"""

import os
import random
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from feedcheck.analysis.counters import FILE_WRITTEN_BYTES, Totals
from feedcheck.base.errors import InputError
from feedcheck.base.process_facts import (
    caught_reading,
    file_system_awaited_by,
    is_python,
    is_spawned,
    lineage_of,
    maps_under,
    reads_under,
    threads_of,
)
from feedcheck.base.processes import ProcessGroup, ending_signals
from feedcheck.base.secrets import program_of
from feedcheck.experiments.location import Location
from feedcheck.experiments.watch.evidence import ResolvedWatch
from feedcheck.experiments.watch.job_reads import JobReads
from feedcheck.experiments.watch.job_threads import JobLook, JobThreads
from feedcheck.experiments.watch.ranks import Activity, RankLog, activity_of

_SEARCH_EVERY_S, _UNTIL_FOUND_S = 5.0, 1.0
#: On a host with many processes it searches less often, so as to take no more than this fraction of a core.
_MOST_CPU_FRACTION, _MOST_REST_S = 0.004, 30.0
_FOLLOW_S = 0.1
_LOOK_EVERY_S, _WITHOUT_A_JOB_S = 0.05, 0.5
#: At a large job it looks less often, so as to take no more than this fraction of a core.
_MOST_FOLLOWING_CPU_FRACTION = 0.02
#: It may save up its fraction of so many seconds, so that one costly look leaves no gap.
_SAVED_UP_S = 10.0


class WatchedJob:
    def __init__(
        self,
        watch: ResolvedWatch,
        hung: Callable[[], object],
        stack: ExitStack,
        env: dict[str, str] | None = None,
    ) -> None:
        """Starts it, and passes it our signals until `stack` closes. `hung` says whether its storage is dead."""
        try:
            self._process = subprocess.Popen(watch.command, stdout=watch.stdout, env=env)
        except OSError as error:
            program = program_of(watch.command[0], otherwise="The first word after --")
            raise InputError(f"{program}: {error.strerror}. Check the command, and give it without quotes.") from None
        self.pid, self._hung = self._process.pid, hung
        stack.callback(lambda: watch.on_exit(self.exit_status))
        stack.callback(lambda: hung() or self._process.wait())
        with suppress(ValueError):  # Only the main thread has signals.
            for number in ending_signals():
                stack.callback(signal.signal, number, signal.signal(number, self._pass_on))

    def has_ended(self) -> bool:
        """It is not reaped yet, so its counters can still be read."""
        unreaped = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return self._process.returncode is not None or os.waitid(os.P_PID, self.pid, unreaped) is not None

    @property
    def exit_status(self) -> int | None:
        """As a shell would give it."""
        status = self._process.returncode
        return 128 - status if status and status < 0 else status

    def _pass_on(self, number: int, frame: object) -> None:
        if number != signal.SIGINT or not _in_foreground():
            self._process.send_signal(number)
        if self._hung():
            raise KeyboardInterrupt  # A job that is stuck in the kernel may never act on it.


def _in_foreground() -> bool:
    """Whether a terminal sends its Ctrl-C to the job as well."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


class FolderUsers:
    """The processes that have been seen reading under a folder, or for a worker the process that it reads for."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._roots: set[int] = set()
        self._next_search_s = 0.0

    def __call__(self) -> set[int]:
        if time.monotonic() >= self._next_search_s:
            began_s = time.thread_time()
            self._search()
            rest_s = min(_MOST_REST_S, (time.thread_time() - began_s) / _MOST_CPU_FRACTION)
            self._next_search_s = time.monotonic() + max(_SEARCH_EVERY_S if self._roots else _UNTIL_FOUND_S, rest_s)
        return self._roots

    def _search(self) -> None:
        alive = {int(name) for name in os.listdir("/proc") if name.isdecimal()} - {os.getpid()}
        self._roots &= alive
        users = {pid for pid in alive - self._roots if reads_under(pid, self._folder)}
        if not users and not self._roots:
            waiting = [pid for pid in alive if any(map(file_system_awaited_by, threads_of(pid)))]
            users = {pid for pid in alive if maps_under(pid, self._folder)}
            users = users or caught_reading(waiting, self._folder, _FOLLOW_S)
        self._roots |= set(map(_trainer_of, users))


def _trainer_of(pid: int) -> int:
    while (lineage := lineage_of(pid)) and (lineage.forked or is_spawned(pid)) and is_python(lineage.parent):
        pid = lineage.parent
    return pid


class JobFollower:
    def __init__(self, group: ProcessGroup, location: Location, from_start: bool) -> None:
        self._threads = JobThreads(location.mount)
        self._reads = JobReads(group, location.path, location.mount, from_start)
        self._looks: list[JobLook] = []
        self._latest: JobLook | None = None
        self.rank_log = RankLog(location.path)
        self._next_look_s = 0.0
        #: The time by which its fraction of a core has paid for the looks so far.
        self._paid_s = float("-inf")

    @property
    def saw_data(self) -> bool:
        return self._reads.saw_data

    def look_if_due(self) -> float:
        """Returns the seconds until the next look."""
        if (now_s := time.monotonic()) >= self._next_look_s:
            cpu_s = time.thread_time()
            self._reads.look()
            self._latest = self._threads.look(self._reads.processes)
            if self._latest:
                self._looks.append(self._latest)
                self.rank_log.note(self._latest)
            least_s = _LOOK_EVERY_S if self._latest else _WITHOUT_A_JOB_S
            self._paid_s = (
                max(self._paid_s, now_s - _SAVED_UP_S) + (time.thread_time() - cpu_s) / _MOST_FOLLOWING_CPU_FRACTION
            )
            # At even intervals, the looks could keep time with the job's steps.
            self._next_look_s = now_s + max(least_s, self._paid_s - now_s) * random.uniform(0.5, 1.5)
            self._reads.confirm_folder()
        return max(0.0, self._next_look_s - time.monotonic())

    def totals(self) -> Totals:
        """The imports are taken off counts that are read at the same moment, so they must be up to date."""
        self._reads.count_imports()
        return {**self._reads.totals(), FILE_WRITTEN_BYTES: self._threads.written_bytes}

    def take_activity(self) -> Activity | None:
        """The mean of the looks since the last call, or else the latest look."""
        looks, self._looks = self._looks, []
        if not looks and self._latest:
            looks = [self._latest]
        return activity_of(looks) if looks else None
