"""`acceptance.json`. Programs rely on these names."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import StringConstraints

from feedcheck.experiments.comparison import BaselineResult
from feedcheck.runs.base import Record, Text
from feedcheck.runs.bench_record import ResultWarning
from feedcheck.runs.disruption_record import Disruptions, Event
from feedcheck.runs.environment_record import Machine, Mount
from feedcheck.runs.record import FORMAT_VERSION, Cause, Notice, Verdict
from feedcheck.runs.storage_record import Controller

Outcome = Literal["passed", "failed", "inconclusive", "fault", "invalid"]
#: Worst first.
EXIT_STATUS: dict[Outcome, int] = {"fault": 4, "invalid": 2, "failed": 1, "inconclusive": 3, "passed": 0}
#: The name of a check's run folder, within the acceptance's.
RunName = Annotated[str, StringConstraints(pattern=r"^check-[0-9-]+$")]
NOT_FINISHED = "It was not run to its end."


def rank_of(outcome: Outcome) -> int:
    """The worst outcome has the lowest rank."""
    return list(EXIT_STATUS).index(outcome)


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return min(outcomes, key=rank_of, default="inconclusive")


class LimitResult(Record):
    name: str
    outcome: Outcome
    promised: float | Text
    #: At the worst point.
    measured: float | Text | None = None
    interval: tuple[float, float] | None = None
    gpus: int | None = None
    #: The room to spare, in the limit's own unit. Negative if there is none.
    margin: float | None = None
    reason: Text | None = None


class Attempt(Record):
    """An earlier try of a check, which a resumed test made again."""

    outcome: Outcome
    reason: Text | None = None
    started_at: str | None = None
    run: RunName | None = None


class Together(Record):
    """What ran at the same time as a check."""

    #: The name of their group.
    name: Text
    #: The names of the other checks.
    beside: list[Text]
    #: How long this check was measured while their loads ran.
    shared_s: float = 0.0
    #: Those of them whose data lay on another NFS server or local disk than its own.
    elsewhere: list[Text] = []


class ArrayIdentity(Record):
    """Which array was tested."""

    #: As the spec states them.
    model: list[Text] = []
    serial: list[Text] = []
    firmware: list[Text] = []
    #: As ONTAP gave them. One whose answer had changed when the test was resumed is listed again.
    controllers: list[Controller] = []
    #: Why an array that the spec names gave none.
    troubles: list[Text] = []


class Baseline(Record):
    """The earlier test that `--baseline` names."""

    folder: Text
    name: Text
    started_at: str
    digest: str | None
    max_loss: float
    #: Its own outcome.
    outcome: Outcome | None = None
    #: Its checks that this test's spec lacks. They follow the spec's in `checks`, as `inconclusive`.
    left_out: list[Text] = []


class CheckResult(Record):
    name: Text
    description: Text | None = None
    outcome: Outcome
    reason: Text | None = None
    #: For a `fault`: `host` if a test host or feedcheck itself is known to be the cause, and otherwise `storage`.
    fault_of: Literal["storage", "host"] | None = None
    #: How far its result reaches.
    scope: str | None = None
    #: All that its workload file says, if it names one. The digest so covers it, even if the check never ran.
    workload_text: Text | None = None
    #: In words, so that a check that measured nothing still shows them.
    promises: list[Text] = []
    limits: list[LimitResult] = []
    #: With `--baseline`. The limit named `baseline_loss` has the worst of their outcomes.
    against_baseline: list[BaselineResult] = []
    #: Its run's own. A check may pass despite that, and despite warnings.
    verdict: Verdict | None = None
    cause: Cause | None = None
    #: The first line of that run's answer.
    answer: Text | None = None
    warnings: list[ResultWarning | Notice] = []
    #: The servers that its run showed to be far slower than the others.
    stragglers: list[Text] = []
    disruptions: Disruptions | None = None
    #: If it reads: how the array's own cache was dealt with, in words.
    array_cache: Text | None = None
    #: The hosts that the spec gives it. Null if it runs on all of the test's.
    hosts: list[Text] | None = None
    together: Together | None = None
    #: Its run's folder, within the test's.
    run: RunName | None = None
    #: The SHA-256 of each file of results in that folder.
    files: dict[str, str] = {}
    #: Null if it was never begun.
    started_at: str | None = None
    elapsed_s: float = 0.0
    #: Whether it has a result that a resumed test must not replace. Null in the folders of release 0.1.0.
    finished: bool | None = None
    earlier_attempts: list[Attempt] = []

    @property
    def events(self) -> list[Event]:
        return self.disruptions.events if self.disruptions else []

    def why_failed(self, limit_name: str) -> str | None:
        """The reason of the limit with this name, if that limit failed."""
        return next((x.reason for x in self.limits if x.name == limit_name and x.outcome == "failed"), None)

    @property
    def is_finished(self) -> bool:
        if self.finished is None:
            return self.outcome not in ("fault", "invalid") and self.run is not None
        return self.finished


class Acceptance(Record):
    format_version: int = FORMAT_VERSION
    kind: Literal["acceptance"] = "acceptance"
    name: Text
    customer: Text | None = None
    vendor: Text | None = None
    description: Text | None = None
    outcome: Outcome
    exit_status: int
    complete: bool
    checks: list[CheckResult]
    spec: Text
    #: The spec without its comments and commands, unless `spec_is_whole`, as in releases up to 0.2.0.
    spec_text: Text
    spec_is_whole: bool = True
    machine: Machine
    versions: dict[str, str]
    servers: int | None = None
    array: ArrayIdentity = ArrayIdentity()
    baseline: Baseline | None = None
    started_at: str
    resumed_at: list[str] = []
    saved_at: str | None = None
    folder: Text
    #: The SHA-256 of all else in this file.
    digest: str | None = None


class CheckOutlook(Record):
    """What is known of a check before it runs."""

    name: Text
    #: The best outcome that it can still have, and why. Null if nothing stands in the way of a pass.
    outcome: Outcome | None = None
    reason: Text | None = None
    #: A resumed test has its result already.
    kept: bool = False
    promises: list[Text] = []
    mounts: list[Mount] = []
    #: Where the setup of some hosts differs from that of the others, in sentences.
    host_differences: list[Text] = []
    needed_bytes: int = 0
    free_bytes: int | None = None
    #: What it writes or reads only to get behind the array's cache.
    cache_work_bytes: int = 0
    #: The rate at which that counts in its time.
    cache_work_mb_s: float | None = None
    estimated_s: float = 0.0
    #: It also does a fixed amount of work, whose time depends on the storage or on an operator.
    open_ended: bool = False
    events: list[Event] = []
    #: A Python file of the spec's that it runs.
    own_code: Text | None = None
    #: The address to which it sends the user's ONTAP login.
    logs_in_to: Text | None = None
    #: Its own hosts, if the spec gives it some.
    hosts: list[Text] | None = None
    #: The other checks that run at the same time.
    beside: list[Text] = []
    #: The load that each server holds, if the check is paced.
    rate_mb_s: float | None = None
    #: It writes as fast as it can, over the same space, and so writes far more than `needed_bytes`.
    writes_flat_out: bool = False


class Outlook(Record):
    """What `accept --dry-run` prints."""

    kind: Literal["dry-run"] = "dry-run"
    name: Text
    spec: Text
    ready: bool
    #: The exit status of the best outcome that the test can still have.
    exit_status: int
    estimated_s: float
    checks: list[CheckOutlook]
    #: The servers under test, unless that is only this host.
    hosts: list[Text] = []
    baseline: Baseline | None = None


class Verification(Record):
    """What `report --verify` prints."""

    folder: Text
    #: Null if it has no digest.
    unchanged: bool | None
    digest: str | None
    #: The files that differ from what the digest covers.
    changed_files: list[Text] = []
