"""What an experiment gives the runtime, and how the runtime carries one out."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from feedcheck.base.errors import FeedcheckError, InputError, from_os_error
from feedcheck.base.progress import Listener
from feedcheck.runs.base import Record
from feedcheck.runs.record import Moment
from feedcheck.runtime.circumstances import Circumstances
from feedcheck.runtime.cluster import Cluster, this_host
from feedcheck.runtime.failover.plan import FailoverPlan
from feedcheck.runtime.group import Member
from feedcheck.runtime.live_session import LiveSession
from feedcheck.runtime.session import Session


class Resolved(Protocol):
    """An experiment's options, checked and with every default filled in. The runtime needs only this one."""

    @property
    def timeout_s(self) -> float: ...


S = TypeVar("S", bound=Resolved)
E = TypeVar("E")
R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class FollowUp(Generic[S]):
    """The same experiment once more, on a part of the hosts."""

    #: The name of its own run folder, inside the experiment's; and what the user is told as it begins.
    name: str
    doing: str
    #: The places of its hosts in the cluster, in rising order.
    ranks: tuple[int, ...]
    resolved: S


@dataclass(frozen=True)
class Experiment(Generic[S, E, R]):
    """It turns its resolved options `S` into evidence `E`, and that into a record `R`."""

    #: Makes the evidence of an experiment that has measured nothing yet.
    new_evidence: Callable[[], E]
    #: The plan. It adds to the evidence as it goes, so that an error loses nothing.
    measure: Callable[[Session, S, E], None]
    #: A pure function, which takes the evidence at any moment. It gives None while there is nothing worth keeping.
    conclude: Callable[[S, E, Circumstances], R | None]
    #: The rows of the timeline so far, unless the plan writes them by itself or has none.
    timeline: Callable[[E], Sequence[Moment]] | None = None
    #: Runs once the workers are gone, however the experiment ended. It may add to the evidence.
    tidy: Callable[[S, E, Cluster, Listener], None] = lambda resolved, evidence, cluster, tell: None
    #: Takes the record of all the hosts, and says what must be measured after that.
    follow_ups: Callable[[S, R], Iterable[FollowUp[S]]] = lambda resolved, whole: ()
    #: A pure function, which adds to that record what those of the follow-ups so far show.
    joined: Callable[[S, R, Sequence[tuple[FollowUp[S], R]]], R] = lambda resolved, whole, done: whole


def conduct(
    experiment: Experiment[S, E, R],
    resolved: S,
    folder: Path,
    tell: Listener,
    keep: Callable[[R, Sequence[Moment] | None], None],
    failover: FailoverPlan | None = None,
    cluster: Cluster | None = None,
    member: Member | None = None,
) -> None:
    """Gives `keep` the record and the timeline whenever the plan saves, and at the end, however that comes.

    `cluster` is the one for which the options were resolved, and by default this host alone.
    Bad input that shows before the first save leaves nothing to keep.
    """
    evidence, kept = experiment.new_evidence(), False

    def save(complete: bool = False, error: str | None = None) -> None:
        nonlocal kept
        if record := experiment.conclude(resolved, evidence, session.circumstances(complete, error)):
            keep(record, experiment.timeline and session.monitors.annotated(experiment.timeline(evidence)))
            kept = True

    cluster = cluster or this_host()
    session = LiveSession(folder, resolved.timeout_s, tell, cluster, save, failover, member)
    try:
        with ExitStack() as stack:
            stack.callback(experiment.tidy, resolved, evidence, cluster, tell)
            experiment.measure(stack.enter_context(session), resolved, evidence)
        save(complete=True)
    except KeyboardInterrupt:
        save(error="Interrupted.")
        raise
    except (FeedcheckError, OSError) as caught:
        error = from_os_error(caught, caught.filename or folder) if isinstance(caught, OSError) else caught
        if kept or not isinstance(error, InputError):
            save(error=error.shareable_message)
        raise error from None
