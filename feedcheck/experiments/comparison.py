"""What changed between runs of one kind, and whether it is more than noise."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from feedcheck.runs.base import Record, Text
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice, Saved

#: A run's interval cannot see what differs from one run to the next, so this much is allowed for that.
BETWEEN_RUNS = 0.02
#: An interval that reaches further than this from zero cannot show that two runs are alike.
_ALIKE = 0.1

ChangeFinding = Literal["higher", "lower", "noise", "unclear"]
PairVerdict = Literal["alike", "different", "unclear"]
#: Named groups of named values.
Facts = Mapping[str, Mapping[str, Any]]
T = TypeVar("T")


class Change(Record):
    metric: str
    gpus: int | None
    before: float
    after: float
    #: As fractions of `before`.
    change: float
    interval: tuple[float, float]
    finding: ChangeFinding
    #: Between acceptance tests, the check that it is of.
    check: Text | None = None


class OutcomeChange(Record):
    """A check's outcome in two acceptance tests. It is null in one that has no such check."""

    check: Text
    before: str | None
    after: str | None

    @property
    def differs(self) -> bool:
        return bool(self.before and self.after) and self.before != self.after


class Difference(Record):
    name: str
    before: Text
    after: Text


class Pair(Record):
    run: Text
    verdict: PairVerdict
    changes: list[Change]
    differences: list[Difference]
    outcomes: list[OutcomeChange] = []


class ComparisonRecord(Record):
    #: The first is the baseline for all others.
    runs: list[Text]
    comparisons: list[Pair]
    warnings: list[Notice]


@dataclass(frozen=True)
class Comparable(Generic[T]):
    """How summaries of one kind are set against each other."""

    changes: Callable[[T, T], list[Change]]
    #: Takes a summary and the metrics that are compared. It says why those may not be the storage's, if so, in words
    #: that follow the summary's name.
    reservation: Callable[[T, Collection[str]], str | None]
    facts: Callable[[T], Facts]
    #: What two of them must have in common to give a change.
    common: str
    #: Metrics that are known only roughly. They can show that runs differ, but are not needed to show them alike.
    rough: tuple[str, ...] = ()


def change_between(metric: str, gpus: int | None, before: float, after: float, down: float, up: float) -> Change:
    """The true ratio of the two may be lower by the fraction `down`, or higher by `up`."""
    ratio = after / before
    low, high = max(0.0, ratio * (1 - down)) - 1, ratio * (1 + up) - 1
    finding: ChangeFinding = (
        "higher" if low > 0 else "lower" if high < 0 else "unclear" if max(-low, high) > _ALIKE else "noise"
    )
    return Change(
        metric=metric, gpus=gpus, before=before, after=after, change=ratio - 1, interval=(low, high), finding=finding
    )


def comparison_of(kind: Comparable[T], names: Sequence[str], runs: Sequence[T]) -> ComparisonRecord:
    pairs = [_pair(kind, name, runs[0], run) for name, run in zip(names[1:], runs[1:], strict=True)]
    metrics = {change.metric for pair in pairs for change in pair.changes}
    warnings = [
        Notice(code=Code.DOUBTFUL_RUN, message=f"{name} {reservation}, so its figures may not be the storage's.")
        for name, run in zip(names, runs, strict=True)
        if (reservation := kind.reservation(run, metrics))
    ]
    warnings += [
        Notice(code=Code.NO_COMMON_POINTS, message=f"{pair.run} and {names[0]} have no {kind.common} in common.")
        for pair in pairs
        if all(change.metric in kind.rough for change in pair.changes)
    ]
    return ComparisonRecord(runs=list(names), comparisons=pairs, warnings=warnings)


def _pair(kind: Comparable[T], name: str, before: T, after: T) -> Pair:
    changes = kind.changes(before, after)
    metrics = {change.metric for change in changes}
    shown = metrics - set(kind.rough) and not kind.reservation(before, metrics) and not kind.reservation(after, metrics)
    findings = {x.finding for x in changes if x.metric not in kind.rough or x.finding != "unclear"}
    verdict: PairVerdict = (
        "different" if findings & {"higher", "lower"} else "alike" if shown and findings == {"noise"} else "unclear"
    )
    first, second = dict(_flat(kind.facts(before))), dict(_flat(kind.facts(after)))
    differences = [
        Difference(name=key, before=str(first.get(key, "-")), after=str(second.get(key, "-")))
        for key in first | second
        if first.get(key) != second.get(key)
    ]
    return Pair(run=name, verdict=verdict, changes=changes, differences=differences)


def common_facts(run: Saved) -> Facts:
    """The facts of where it ran, which every kind of summary has."""
    groups: dict[str, Mapping[str, Any]] = {
        "machine": run.machine.model_dump(),
        "versions": run.versions,
        "gpu": run.gpus[0].model_dump(include={"name", "virtualization", "mig", "ecc"}) if run.gpus else {},
    }
    if mount := run.mount:
        options = (option.partition("=") for option in mount.options.split(","))
        groups["mount"] = mount.model_dump(exclude={"options", "device", "link"})
        groups["mount option"] = {key: value or "on" for key, _, value in options if key != "mountport"}
        groups["link"] = mount.link.model_dump() if mount.link else {}
    return groups


def _flat(groups: Facts) -> Iterator[tuple[str, Any]]:
    for group, values in groups.items():
        for key, value in values.items():
            if value is not None:
                yield f"{group}: {key}", ", ".join(map(str, value)) if isinstance(value, list) else value
