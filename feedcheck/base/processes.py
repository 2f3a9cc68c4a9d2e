"""Linux processes, and the signals on which feedcheck winds up."""

import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from feedcheck.base.process_facts import contents, threads_of

_PR_SET_PDEATHSIG = 1
_LIST_EVERY_S = 0.25


def die_with_parent() -> None:
    """The kernel's signal reaches a process even when it is blocked in a read, or holds the GIL."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def exec_until_parent_dies(command: list[str]) -> None:
    """Becomes the command, which gets SIGTERM when its parent dies."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    os.execv(command[0], command)


def end_processes(processes: list[psutil.Process], patience_s: float) -> None:
    """Asks them to end, and kills those that have not after `patience_s`. A pid that was reused is left alone."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(number)
        processes = psutil.wait_procs(processes, patience_s)[1]


def families(pids: Iterable[int]) -> set[int]:
    """These processes and all their descendants."""
    found, todo = set(), list(pids)
    while todo:
        if (pid := todo.pop()) not in found:
            found.add(pid)
            with suppress(OSError, psutil.Error):
                todo += _children(pid)
    return found


def _children(pid: int) -> list[int]:
    if not os.path.exists("/proc/thread-self/children"):
        return [child.pid for child in psutil.Process(pid).children()]  # Reads every process of the host.
    return [int(child) for thread in threads_of(pid) for child in contents(f"{thread}/children").split()]


class ProcessGroup:
    """Some processes, and with `descendants` all that they start. Listing those is costly, so it is done seldom."""

    def __init__(self, roots: Callable[[], Collection[int]], descendants: bool = True) -> None:
        self._roots, self._descendants = roots, descendants
        self._pids: set[int] = set()
        self._listed_s = float("-inf")

    def pids(self) -> set[int]:
        if time.monotonic() - self._listed_s >= _LIST_EVERY_S:
            self._listed_s = time.monotonic()
            self._pids = families(self._roots()) if self._descendants else set(self._roots())
        return self._pids


def python_running(code: str) -> list[str]:
    """The command for a fresh interpreter that runs `code`, with this very package on its path."""
    # The empty entry of the path is the user's folder, where a file of theirs could shadow a module.
    path = f"import sys; sys.path[:] = [*filter(None, sys.path), {str(Path(__file__).parents[2])!r}]"
    return [sys.executable, "-c", f"{path}; {code}"]


def ending_signals() -> list[signal.Signals]:
    """Ctrl-C, a scheduler's SIGTERM, and the SIGHUP of a dropped ssh connection, unless nohup has turned that off."""
    hangup = getattr(signal, "SIGHUP", None)  # Windows has none.
    hangups = [hangup] if hangup and signal.getsignal(hangup) != signal.SIG_IGN else []
    return [signal.SIGINT, signal.SIGTERM, *hangups]
