"""Finds a job that was started elsewhere, by the files that it reads."""

import os
import time

from feedcheck.base.process_facts import caught_reading, is_python, is_spawned, lineage_of, maps_under, reads_under
from feedcheck.base.thread_states import file_system_awaited_by, threads_of

_SEARCH_EVERY_S, _UNTIL_FOUND_S = 5.0, 1.0
#: On a host with many processes it searches less often, so as to take no more than this fraction of a core.
_MOST_CPU_FRACTION, _MOST_REST_S = 0.004, 30.0
_FOLLOW_S = 0.1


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
