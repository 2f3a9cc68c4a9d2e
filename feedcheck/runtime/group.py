"""Keeps experiments that run at the same time in step, so that each is measured under the others' loads.

Each experiment runs on a thread of its own, and is a `Member` of the group. The members prepare one at a time, so
that no trial or ceiling meets another's load. Then all start their loads. The measured time begins once every load
is running, and goes on until every member has measured enough. No load stops before the last measurement is closed.
Lastly the members finish one at a time.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum, auto

from feedcheck.base.errors import Fault

#: A start and an end, by the coordinator's monotonic clock.
Span = tuple[float, float]
#: A rate is measured beside the other loads for at least this long, whatever its own duration.
LEAST_SHARED_S = 3.0
_LOOK_EVERY_S = 0.01


class Phase(IntEnum):
    PREPARING = auto()
    READY = auto()
    LOADING = auto()
    HAS_ENOUGH = auto()
    MEASURED = auto()
    STOPPED = auto()
    DONE = auto()


class PartnerLost(Fault):
    """Another member's load never ran, or ended too soon, so there is no use in measuring on."""


@dataclass
class Group:
    #: It is set on Ctrl-C.
    interrupted: threading.Event
    members: list["Member"] = field(default_factory=list)
    #: The folders that the members have made on the storage.
    folders: set[str] = field(default_factory=set)

    def add(self, name: str, has_events: bool = False) -> "Member":
        self.members.append(Member(self, name, has_events))
        return self.members[-1]


@dataclass(eq=False)
class Member:
    """A plan calls `meet`, then asks `may_begin`, `may_end` and `may_stop` until each says yes, then calls `leave`.

    Only its own thread changes a member, and its phase only rises, so the others may read it without a lock.
    """

    group: Group = field(repr=False)
    name: str
    #: Once its load runs, it goes on even if a partner is lost. A takeover must not be left without its giveback.
    has_events: bool = False
    phase: Phase = Phase.PREPARING
    #: It ended before the others had done with its load.
    lost: bool = False
    #: The times in which its load ran, and those on which its figures rest. The plan adds to both.
    loaded: list[Span] = field(default_factory=list)
    measured: list[Span] = field(default_factory=list)

    @property
    def partners(self) -> list["Member"]:
        return [each for each in self.group.members if each is not self]

    @contextmanager
    def taking_part(self) -> Iterator[None]:
        """Holds the whole experiment. It first waits until the earlier members are ready."""
        try:
            self._wait_for(self._earlier(), Phase.READY)
            self._require_partners()
            yield
        finally:
            self.lost = self.phase < Phase.STOPPED
            self.phase = Phase.DONE

    def meet(self) -> None:
        """Says that its load could start, and waits until all the others' could."""
        self.phase = Phase.READY
        self._wait_for(self.group.members, Phase.READY)
        self._require_partners()

    def may_begin(self) -> bool:
        """Says that its load is running, and asks whether all are."""
        self._require_partners()
        return self._all_reach(Phase.LOADING)

    def may_end(self, measured_s: float, has_enough: bool) -> bool:
        """Asks whether the measured time is over for all."""
        if not self.has_events:
            self._require_partners()
        return has_enough and measured_s >= LEAST_SHARED_S and self._all_reach(Phase.HAS_ENOUGH)

    def may_stop(self) -> bool:
        """Says that its measurement is closed, and asks whether all are."""
        return self._all_reach(Phase.MEASURED)

    def leave(self) -> None:
        """Says that its load has stopped, and waits for its turn to use the storage alone."""
        self.phase = Phase.STOPPED
        self._wait_for(self.group.members, Phase.STOPPED)
        self._wait_for(self._earlier(), Phase.DONE)

    def _earlier(self) -> list["Member"]:
        return self.group.members[: self.group.members.index(self)]

    def _all_reach(self, phase: Phase) -> bool:
        self.phase = max(self.phase, phase)
        return all(member.phase >= phase for member in self.group.members)

    def _wait_for(self, members: Sequence["Member"], phase: Phase) -> None:
        while any(member.phase < phase for member in members):
            if self.group.interrupted.wait(_LOOK_EVERY_S):
                raise KeyboardInterrupt

    def _require_partners(self) -> None:
        if self.group.interrupted.is_set():
            raise KeyboardInterrupt
        if any(member.lost for member in self.group.members):
            raise PartnerLost("It was stopped, since a check that was to run beside it ended too soon.")


def fraction_covered(measured: Span, loaded: Sequence[Span]) -> float:
    """The fraction of a measured time in which a load ran. The spans of one load do not overlap."""
    start_s, end_s = measured
    shared_s = sum(max(0.0, min(end_s, until_s) - max(start_s, from_s)) for from_s, until_s in loaded)
    return shared_s / (end_s - start_s) if end_s > start_s else 0.0
