"""What can be found out about a check before it runs."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from feedcheck.runs.record import DatasetSummary
from feedcheck.runtime.messages import Call

R = TypeVar("R")


class Ask(Protocol):
    def __call__(self, call: Call[R], here_only: bool = False) -> list[R]:
        """Runs it in a worker on every host, or on the first alone. The same call is made only once."""


@dataclass(frozen=True)
class Readiness:
    #: Why it could only be inconclusive, if that is already clear.
    obstacle: str | None = None
    dataset: DatasetSummary | None = None
    #: The most that it will store at one time on the storage, and what is free there.
    needed_bytes: int = 0
    free_bytes: int | None = None
    #: Why the array's cache may serve its reads, with the fix.
    cache_reservation: str | None = None
    #: The same, for a reason that holds only beside the loads of other checks.
    cache_reservation_beside_others: str | None = None
    #: What it will write or read only in order to get behind that cache.
    cache_work_bytes: int = 0
    #: Where the settings fix them: the most requests to a KV cache that it will time, and in how many seconds.
    timed_requests: tuple[int, float] | None = None


class Estimate(NamedTuple):
    seconds: float
    #: Whether it also does a fixed amount of work, whose time depends on the storage.
    open_ended: bool = False
    #: The part of its time that passes at the same time as the other checks', if it is one of a group.
    shared_s: float = 0.0
    #: The load that each server holds meanwhile, if it is paced.
    rate_mb_s: float | None = None
    #: Whether it writes for its whole time as fast as it can, and so far more than it stores.
    writes_flat_out: bool = False
