"""What an experiment's plan can ask of the runtime. `LiveSession` does it with processes, and tests with a model."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from feedcheck.analysis.trace import Trace
from feedcheck.base.progress import Progress
from feedcheck.monitors.protocol import MonitorSet
from feedcheck.runs.environment_record import Machine
from feedcheck.runtime.failover.events import EventDriver
from feedcheck.runtime.group import Member
from feedcheck.runtime.load import Load
from feedcheck.runtime.messages import Call
from feedcheck.runtime.pauses import Pause

R = TypeVar("R")
#: Runs on each host, and gives the variables for its workers. It raises `InputError` if the host will not do.
Environment = Callable[[], Mapping[str, str]]
#: Runs on one host, and takes the ids of its workers.
MonitorOpener = Callable[[Sequence[int]], MonitorSet]

#: The allowance for what never touches the storage: starting Python, and importing a framework.
STARTUP_S = 600.0


class FirstHost(NamedTuple):
    """What the monitors of the first host under test need in order to keep a time series."""

    #: A folder on that host, whose files are in the run folder once the session has ended.
    folder: Path
    #: When the session began, by that host's clock.
    origin_s: float


class Observer(Protocol):
    """Follows a stage from the coordinator. The load is stopped once all of the stage's observers are satisfied."""

    def observe(self, news: Sequence[object], now_s: float) -> bool:
        """Takes what the workers have sent, at once and at least every 50 ms, and says whether it is satisfied."""


class Session(Protocol):
    """Every host has as many workers, and what is asked of workers is asked of every host unless it says otherwise.

    A call that makes no progress for `timeout_s`, plus its `allowance_s`, raises a `Fault` that names the mount.
    """

    folder: Path
    timeout_s: float
    hosts: int
    #: The hosts under test, in order: what the user calls each, and what it is.
    names: tuple[str, ...]
    machines: list[Machine]
    first_host: FirstHost
    #: When the session began, by the clock of `now_s`.
    origin_s: float
    #: The times in which the storage answered no read, and for how long it has been used in all.
    pauses: list[Pause]
    observed_s: float
    #: Whether outages are being timed, for which the load must never pause by itself.
    times_outages: bool
    #: The events of a failover test, if there are any. The plan makes this an observer of its main stage.
    events: EventDriver | None
    #: Its place among experiments that run at the same time, if it has one. The plan keeps its main stage in step.
    member: Member | None

    @property
    def workers(self) -> int:
        """How many each host has."""

    @property
    def touching(self) -> str | None:
        """The path that a worker last said it would use."""

    def now_s(self) -> float: ...

    def sleep(self, seconds: float) -> None: ...

    def tell(self, progress: Progress) -> None: ...

    def save(self) -> None:
        """Concludes from the evidence so far, and keeps that in case the process is killed."""

    def start_workers(self, count: int, modules: Sequence[str], environment: Environment = dict) -> None:
        """The workers import `modules` first, so that slow imports are not timed as if they were the mount."""

    def stop_workers(self) -> None:
        """Ends the workers early. The runtime ends them all in any case."""

    def start_monitors(self, openers: Sequence[MonitorOpener], own: MonitorSet | None = None) -> None:
        """Takes one opener for each host. `own` are open in the coordinator, as an array's is, and keep no counters."""

    def tell_monitors(self, news: object) -> None: ...

    def call(
        self,
        call: Call[R],
        workers: int = 1,
        allowance_s: float = 0.0,
        here_only: bool = False,
        listen: Callable[[Sequence[object]], bool] | None = None,
        also_suspect: str | None = None,
    ) -> list[R]:
        """Runs it on the first so many workers, and gives their results host by host.

        With `here_only`, only the first host under test runs it, which need not be the coordinator's.
        `listen` gets the call's own messages, at once and at least every 50 ms. It says whether it sees progress
        that no message shows. `also_suspect` names code that is not ours, and whose hang would look like the mount's.
        """

    def call_in_background(self, call: Call[None]) -> None:
        """Starts it on each host's first worker, beside the running stage. Its messages go to the observers."""

    def stage(
        self,
        load: Load,
        workers: int,
        trace: Trace,
        observers: Sequence[Observer],
        allowance_s: float = 0.0,
        also_suspect: str | None = None,
    ) -> None:
        """Runs a load, and fills in the caller's trace, so that a fault leaves it with what was measured."""

    def blaming(self, path: str | None) -> AbstractContextManager[None]:
        """Meanwhile a hang is the fault of this path's mount, or with None of no mount."""


def call_once(session: Session, call: Call[R]) -> R:
    """Runs a single call in a worker that is started for it alone."""
    session.start_workers(1, [call.function.__module__])
    (result,) = session.call(call)
    session.stop_workers()
    return result
