"""What the coordinator and its workers send each other.

The coordinator sends a worker one `Call` at a time, and the worker answers with `Done` or with an error. Meanwhile
the worker may send `Progress`, `Touching`, `Counted` or messages of the experiment's own, and the coordinator may
send `Stop` or a `BackgroundCall`. Any message from a worker shows that its storage still answers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

from feedcheck.analysis.counters import Totals

P = ParamSpec("P")
R = TypeVar("R")


class Call(Generic[R]):
    """A function for a worker to run, which takes the `Worker` first.

    It is sent by its name, so it must stand at the top of a module.
    """

    def __init__(self, function: Callable[Concatenate[Any, P], R], *arguments: P.args, **keywords: P.kwargs) -> None:
        self.function: Callable[..., R] = function
        self.arguments: tuple[Any, ...] = arguments
        self.keywords: dict[str, Any] = keywords


@dataclass(frozen=True)
class BackgroundCall:
    """Runs on a thread of its own, beside the running call. It is not answered with `Done`."""

    call: Call[None]


@dataclass(frozen=True)
class Stop:
    """Asks the running call to wind up."""


@dataclass(frozen=True)
class Meet:
    """Each host's first worker sends a value. Once all have, each of them is sent the sum."""

    value: Any


@dataclass(frozen=True)
class Done:
    result: Any


@dataclass(frozen=True)
class Alive:
    """Says only that the worker is getting somewhere."""


@dataclass(frozen=True)
class Touching:
    """The path that the worker is about to use, so that a hang can be blamed on the right mount."""

    path: str


class Timed(ABC):
    """News from the first host that holds times by its `time.monotonic`. No other message may hold such a time."""

    @abstractmethod
    def later_by(self, seconds: float) -> "Timed":
        """The runtime calls it to put those times on the coordinator's clock."""


@dataclass(frozen=True)
class Counted:
    """One worker's running totals for a stage, and anything else that its load has for the stage's observers."""

    host: int
    worker: int
    totals: Totals
    news: object = None


class Envelope(NamedTuple):
    """A worker's message, as the coordinator gets it."""

    host: int
    worker: int
    message: object
