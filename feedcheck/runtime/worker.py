"""A worker process: it runs the calls that the coordinator sends, one at a time."""

import os
import queue
import socket
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar, cast

from feedcheck.base.errors import FeedcheckError, HostFault, from_os_error, one_line
from feedcheck.base.processes import die_with_parent
from feedcheck.base.progress import Progress
from feedcheck.runtime.channel import Channel
from feedcheck.runtime.messages import Alive, BackgroundCall, Call, Done, Meet, Stop, Touching

T = TypeVar("T")
_TELL_EVERY_S = 0.1


@dataclass
class Worker:
    """What a call is given: its place among the workers, and its ways to reach the coordinator."""

    number: int
    #: This host's place among the session's hosts, and their number.
    host: int
    hosts: int
    coordinator: Channel
    #: For worker 0, a channel to each other worker. For those, the one to worker 0.
    peers: list[Channel]
    #: The session's folder on this host. On a remote host it is removed when the session ends.
    folder: Path
    #: Set when the running call should wind up.
    stop: threading.Event = field(default_factory=threading.Event)
    #: The sums that come back from meetings of the hosts.
    met: "queue.SimpleQueue[Any]" = field(default_factory=queue.SimpleQueue)
    _states: dict[type, Any] = field(default_factory=dict)
    _told_s: float = 0.0

    @property
    def is_first(self) -> bool:
        """Whether it is the first worker of the first host."""
        return self.number == self.host == 0

    def state(self, kind: type[T]) -> T:
        """What an experiment keeps from one call to the next: one object of each class, made when first asked for."""
        if kind not in self._states:
            self._states[kind] = kind()
        return cast(T, self._states[kind])

    def send(self, message: object) -> None:
        self.coordinator.send(message)

    def tell(self, progress: Progress | Alive) -> None:
        """May be called as often as is handy, since it sends only ten messages a second."""
        if (now_s := time.monotonic()) - self._told_s >= _TELL_EVERY_S:
            self._told_s = now_s
            self.send(progress)

    def touching(self, path: str) -> None:
        self.send(Touching(path))


class PeerLost(Exception):
    """Another worker has gone, and the coordinator will say why."""


def load_modules(worker: Worker, names: Sequence[str]) -> None:
    """Done first, so that slow imports are not timed as if they were the mount."""
    for name in names:
        import_module(name)


def main(folder: str, parent: int, number: int, host: int, hosts: int, *fds: int) -> None:
    import resource  # Not on Windows, where the rest of the package must still import.

    die_with_parent()
    if os.getppid() != parent:
        return
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    coordinator, *peers = (Channel(socket.socket(fileno=fd)) for fd in fds)
    worker = Worker(number, host, hosts, coordinator, peers, Path(folder))
    calls: queue.SimpleQueue[Call[Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(worker, calls), daemon=True).start()
    while True:
        _carry_out(worker, calls.get())


def _carry_out(worker: Worker, call: Call[Any], answer: bool = True) -> None:
    try:
        result = call.function(worker, *call.arguments, **call.keywords)
        if answer:
            worker.send(Done(result))
    except PeerLost:
        pass
    except Exception as error:
        traceback.print_exc()
        sys.stderr.flush()
        worker.send(for_users(error))


def _listen(worker: Worker, calls: "queue.SimpleQueue[Call[Any]]") -> None:
    try:
        while True:
            if isinstance(message := worker.coordinator.receive(), Stop):
                worker.stop.set()
            elif isinstance(message, Meet):
                worker.met.put(message.value)
            elif isinstance(message, BackgroundCall):
                threading.Thread(target=_carry_out, args=(worker, message.call, False), daemon=True).start()
            else:
                worker.stop.clear()
                calls.put(message)
    except (EOFError, OSError):
        pass
    except Exception:
        traceback.print_exc()
    os._exit(1)


def for_users(error: Exception) -> FeedcheckError:
    if isinstance(error, FeedcheckError):
        return error
    if isinstance(error, OSError):
        return from_os_error(error)
    said = one_line(error)
    return HostFault(f"A worker failed with {type(error).__name__}: {said}. See workers.log in the run folder.")
