"""How long jobs say what they are doing, without knowing who listens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    doing: str
    fraction: float | None = None
    utilization: float | None = None
    read_mb_s: float | None = None
    #: The latest read MB/s and utilization, oldest first.
    curves: Sequence[tuple[float | None, float | None]] = ()
    #: A result, to be kept on the screen.
    final: bool = False
    #: Its utilization and reads are those of one reading, and so are shown as a mean with those before it.
    momentary: bool = False


Listener = Callable[[Progress], None]


def ignore(progress: Progress) -> None:
    """The listener of a quiet job."""
