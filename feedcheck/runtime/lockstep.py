"""In a worker: keeps a load in step with the other workers, on this host and on others.

Each worker sends a value to its host's first worker, which adds them up and sends the sum back. Between hosts, the
first workers do the same through the coordinator.
"""

from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar, cast

from feedcheck.runtime.messages import Meet
from feedcheck.runtime.worker import PeerLost, Worker


class Summable(Protocol):
    def __add__(self, other: Any, /) -> Any: ...


class SummableOverHosts(Summable, Protocol):
    def for_other_hosts(self) -> Any:
        """The sum without what only the first host needs, which may grow with the number of hosts."""


T = TypeVar("T", bound=Summable)
H = TypeVar("H", bound=SummableOverHosts)
#: A meeting of the hosts is given this long, or so long for each host if that is more.
_MEETING_S, _MEETING_A_HOST_S = 0.04, 0.0005


def steps_ahead(hosts: int, step_s: float) -> int:
    """How far a host may get ahead of the slowest, so that it need not wait for a meeting that outlasts a step."""
    return int(max(_MEETING_S, _MEETING_A_HOST_S * hosts) / step_s)


def sum_in_pairs(values: Sequence[T]) -> T:
    """A sum that grows with each value would be copied once for each, if they were added one by one."""
    middle = len(values) // 2
    return cast(T, sum_in_pairs(values[:middle]) + sum_in_pairs(values[middle:])) if middle else values[0]


def sum_over_workers(worker: Worker, workers: int, value: T, finish: Callable[[T], T]) -> T:
    """Waits for the first `workers` of this host. The first of them applies `finish` to the sum, and all get that."""
    try:
        if worker.number:
            worker.peers[0].send(value)
            return cast(T, worker.peers[0].receive())
        peers = worker.peers[: workers - 1]
        total = finish(sum((peer.receive() for peer in peers), start=value))
        for peer in peers:
            peer.send(total)
        return total
    except (EOFError, OSError):
        raise PeerLost from None


class HostMeetings(Generic[H]):
    """For a host's first worker. It may get up to `lag` meetings ahead of the slowest host."""

    def __init__(self, worker: Worker, lag: int) -> None:
        self._worker, self._lag, self._unanswered = worker, lag, 0
        self._latest: H | None = None

    def meet(self, value: H) -> H:
        """Adds a value over all hosts. The sum may be `lag` meetings old."""
        self._worker.send(Meet(value))
        self._unanswered += 1
        self._catch_up(0 if self._latest is None else self._lag)
        assert self._latest is not None
        return self._latest

    def close(self) -> None:
        self._catch_up(0)

    def _catch_up(self, lag: int) -> None:
        while self._unanswered > lag:
            self._latest = self._worker.met.get()
            self._unanswered -= 1
