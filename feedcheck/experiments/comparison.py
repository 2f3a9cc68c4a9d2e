"""What changed between runs of one kind, and whether it is more than noise."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from feedcheck.base.units import percent, plural
from feedcheck.experiments.bench.quantities import format_figure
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
#: A bench's results go by their keys.
_TITLES = {
    "samples_per_s": "samples/s",
    "active_read_mb_s": "read MB/s",
    "ceiling_mb_s": "ceiling MB/s",
    "longest_outage_s": "longest outage (s)",
    "recovery_s": "recovery (s)",
}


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
    #: Whether it is a time, so that higher is worse.
    is_time: bool = False

    @property
    def loss(self) -> float:
        """How much worse it is. A gain is negative."""
        return self.change if self.is_time else -self.change

    @property
    def loss_interval(self) -> tuple[float, float]:
        return self.interval if self.is_time else (-self.interval[1], -self.interval[0])

    @property
    def is_worse(self) -> bool:
        return self.loss_interval[0] > 0


class HeldFigure(Record):
    """A figure, held to the baseline's."""

    #: Null if no figure could be compared.
    metric: str | None = None
    gpus: int | None = None
    #: In a comparison of acceptance tests, the check that it is of.
    check: Text | None = None
    before: float | None = None
    after: float | None = None
    #: How much lower a rate is, or how much longer a time, as a fraction of `before`.
    loss: float | None = None
    interval: tuple[float, float] | None = None
    outcome: Literal["passed", "failed", "inconclusive"] = "inconclusive"
    reason: Text | None = None


class OutcomeChange(Record):
    """A check's outcome in two acceptance tests. It is null in one that has no such check."""

    check: Text
    before: str | None
    after: str | None

    @property
    def differs(self) -> bool:
        return bool(self.before and self.after) and self.before != self.after

    @property
    def is_worse(self) -> bool:
        return self.differs and self.after != "passed" and (self.before == "passed" or self.after != "inconclusive")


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
    #: Why the verdict is `unclear`.
    reason: Text | None = None
    #: With `--max-loss`: the worst outcome of its figures, and of the checks that did not fail before.
    outcome: str | None = None
    against_baseline: list[HeldFigure] = []


class ComparisonRecord(Record):
    #: The first is the baseline for all others.
    runs: list[Text]
    comparisons: list[Pair]
    warnings: list[Notice]
    max_loss: float | None = None
    #: With `--max-loss`: the worst of the comparisons'.
    outcome: str | None = None
    exit_status: int = 0


@dataclass(frozen=True)
class Caveats:
    """What must be known of one figure before the storage is cleared of a loss in it, or blamed for one."""

    #: Why the storage may be worse than the later figure, and why it may be better.
    doubt: str | None = None
    host_limit: str | None = None
    #: How much more it varies from one run to the next than its interval says, as a fraction of it.
    leeway: float = 0.0
    #: Whether another run with the same settings may well lack it.
    optional: bool = False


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
    #: The settings that must be the same if a summary is held to a baseline. By default, its facts' "settings".
    load: Callable[[T], Mapping[str, Any]] | None = None
    #: Takes the earlier summary, the later one, and one of their changes.
    caveats: Callable[[T, T, Change], Caveats] = lambda before, after, change: Caveats()


def change_between(
    metric: str, gpus: int | None, before: float, after: float, down: float, up: float, is_time: bool = False
) -> Change:
    """The true ratio of the two may be lower by the fraction `down`, or higher by `up`."""
    ratio = after / before
    change, low, high = (round(each - 1, 4) for each in (ratio, max(0.0, ratio * (1 - down)), ratio * (1 + up)))
    finding: ChangeFinding = (
        "higher" if low > 0 else "lower" if high < 0 else "unclear" if max(-low, high) > _ALIKE else "noise"
    )
    return Change(
        metric=metric,
        gpus=gpus,
        before=before,
        after=after,
        change=change,
        interval=(low, high),
        finding=finding,
        is_time=is_time,
    )


def metric_name(metric: str, gpus: int | None) -> str:
    return "read MB/s" if gpus and metric == "read_mb_s" else _TITLES.get(metric, metric)


def figure_name(metric: str, gpus: int | None, check: str | None = None) -> str:
    at = f" at {plural(gpus, 'GPU')}" if gpus else ""
    return metric_name(metric, gpus) + at + (f" in {check}" if check else "")


def value_in_words(metric: str, value: float) -> str:
    return percent(value) if metric == "utilization" else format_figure(value)


def direction_of(change: Change) -> str:
    up, down = ("longer", "shorter") if change.is_time else ("higher", "lower")
    return up if change.change > 0 else down


def change_in_words(change: Change) -> str:
    before, after = (value_in_words(change.metric, each) for each in (change.before, change.after))
    name = figure_name(change.metric, change.gpus, change.check)
    return f"{name} is {percent(abs(change.change))} {direction_of(change)}, from {before} to {after}"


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
    differs = any(change.finding in ("higher", "lower") for change in changes)
    reason = None if differs else _why_unclear(kind, before, after, changes)
    return Pair(
        run=name,
        verdict="different" if differs else "unclear" if reason else "alike",
        reason=reason,
        changes=changes,
        differences=differences_between(_flat(kind.facts(before)), _flat(kind.facts(after))),
    )


def _why_unclear(kind: Comparable[T], before: T, after: T, changes: Sequence[Change]) -> str | None:
    """Why runs that show no change are not shown to be alike either."""
    if not (needed := [change for change in changes if change.metric not in kind.rough]):
        return f"They have no {kind.common} in common. Run both with the same options."
    if noisy := [change for change in needed if change.finding == "unclear"]:
        widest = max(noisy, key=lambda change: change.interval[1] - change.interval[0])
        low, high = (percent(abs(end)) for end in widest.interval)
        name = figure_name(widest.metric, widest.gpus, widest.check)
        return f"{name} may be anything from {low} lower to {high} higher. Measure both for longer."
    for which, run in (("earlier", before), ("later", after)):
        if reservation := kind.reservation(run, {change.metric for change in changes}):
            return f"Their figures agree, but the {which} one {reservation}. Measure it again."
    return None


def differences_between(first: Mapping[str, Any], second: Mapping[str, Any], absent: str = "-") -> list[Difference]:
    def shown(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.4g}"
        return absent if value is None else ", ".join(map(str, value)) if isinstance(value, list) else str(value)

    both = (Difference(name=x, before=shown(first.get(x)), after=shown(second.get(x))) for x in {**first, **second})
    return [each for each in both if each.before != each.after]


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


def _flat(groups: Facts) -> dict[str, Any]:
    return {f"{group}: {key}": value for group, values in groups.items() for key, value in values.items()}
