"""Finds a job that was started elsewhere, by the files that it has open."""

import os
import time
from contextlib import suppress

_SEARCH_EVERY_S = 5.0


class FolderUsers:
    """The processes that have been seen with a file open under a folder. Reading /proc's links never touches it."""

    def __init__(self, folder: str) -> None:
        self._folder = folder.rstrip("/")
        self._pids: set[int] = set()
        self._searched_s = float("-inf")

    def __call__(self) -> set[int]:
        if time.monotonic() - self._searched_s >= (_SEARCH_EVERY_S if self._pids else 1):
            self._searched_s = time.monotonic()
            alive = {int(name) for name in os.listdir("/proc") if name.isdecimal()}
            self._pids = {pid for pid in alive if pid in self._pids or self._uses(pid)}
        return self._pids

    def _uses(self, pid: int) -> bool:
        with suppress(OSError):
            for fd in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    if f"{os.readlink(f'/proc/{pid}/fd/{fd}')}/".startswith(f"{self._folder}/"):
                        return True
        return False
