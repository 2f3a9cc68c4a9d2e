"""What the coordinator and the followers send each other.

Every message carries the number of its conversation, so that several can go on at once. A conversation is one
`Question` and its `Answer`, or a whole session. For a session the coordinator sends `Begin`, then what the plan asks
for, then `End`, and the follower answers the first and the last. In between it sends `News`. Outside any conversation,
a follower first says what `Machine` it is, and each side sends a `Heartbeat` and takes a long silence for death.
"""

import copyreg
import io
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedcheck.analysis.counters import Totals
from feedcheck.base.errors import FeedcheckError
from feedcheck.base.memory_files import PICKLED_WHOLE
from feedcheck.monitors.protocol import MonitorReport
from feedcheck.runtime.messages import Envelope
from feedcheck.runtime.session import Environment, MonitorOpener

NO_CONVERSATION = 0
BEAT_EVERY_S = 1.0
#: How often a host sends its counters; and how many such messages the coordinator gets in a second, at most.
NEWS_EVERY_S, _MOST_NEWS_A_SECOND = 0.05, 2000


def news_interval_s(hosts: int) -> float:
    return max(NEWS_EVERY_S, hosts / _MOST_NEWS_A_SECOND)


def pack(conversation: int, message: object) -> bytes:
    pickler = pickle.Pickler(packed := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = copyreg.dispatch_table | PICKLED_WHOLE
    pickler.dump((conversation, message))
    return packed.getvalue()


def unpack(packed: bytes) -> tuple[int, Any]:
    conversation, message = pickle.loads(packed)
    return conversation, message


@dataclass(frozen=True)
class Heartbeat:
    """Says only that its sender is still there."""


@dataclass(frozen=True)
class Dismiss:
    """Says that no more conversations will come."""


@dataclass(frozen=True)
class Question:
    """A function for the follower itself to run."""

    function: Callable[[], object]


@dataclass(frozen=True)
class Answer:
    result: Any = None
    error: FeedcheckError | None = None


@dataclass(frozen=True)
class Begin:
    timeout_s: float
    #: The MPI ranks of the session's hosts, in order.
    ranks: Sequence[int]


@dataclass(frozen=True)
class Begun:
    #: The follower's temporary folder for this session, and the time by its clock.
    folder: Path
    now_s: float


@dataclass(frozen=True)
class StartWorkers:
    count: int
    environment: Environment


@dataclass(frozen=True)
class StopWorkers:
    pass


@dataclass(frozen=True)
class Forward:
    """A message for each of the host's first so many workers."""

    message: object
    workers: int


@dataclass(frozen=True)
class StartMonitors:
    opener: MonitorOpener


@dataclass(frozen=True)
class TellMonitors:
    news: object


@dataclass(frozen=True)
class LookAtThreads:
    """It is answered with `ThreadsSeen`, unless the last look is too recent."""


@dataclass(frozen=True)
class NameSuspects:
    """It is answered with an `Answer` that holds the mounts which a hang or a fault at this path may be due to."""

    touching: str
    ask_monitors: bool


@dataclass(frozen=True)
class News:
    envelopes: Sequence[Envelope]
    #: When it was sent, by the host's clock.
    sent_s: float
    #: The monitors' counters, if they were read. Unless they are `whole`, those that have not changed are left out.
    totals: Totals | None = None
    whole: bool = True
    #: With those, and from the first host alone: all that its workers have read.
    bytes_read: int = 0


@dataclass(frozen=True)
class End:
    pass


@dataclass(frozen=True)
class Ended:
    found: MonitorReport
    #: The end of what the host's workers printed.
    log: bytes
    #: The other files in the session's folder on that host, by name.
    files: Mapping[str, bytes]
