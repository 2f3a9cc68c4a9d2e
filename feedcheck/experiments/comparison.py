"""What changed between runs of one kind, and whether it is more than noise."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeVar

from feedcheck.base.units import percent, plural
from feedcheck.experiments.bench.quantities import format_figure
from feedcheck.runs.base import Record, Text
from feedcheck.runs.codes import Code
from feedcheck.runs.disruption_record import LEAST_OUTAGE_S
from feedcheck.runs.record import Notice, Saved

#: A run's interval cannot see what differs from one run to the next, so this much is allowed for that.
BETWEEN_RUNS = 0.02
#: An interval that reaches further than this from zero cannot show that two runs are alike.
_ALIKE = 0.1
OUTAGE_FIGURES = ("longest_outage_s", "recovery_s")
#: The group of facts that a bench finds by measuring. They explain no change.
REQUESTS_IN_FLIGHT = "requests in flight"
#: A check times each failover once, and the next one is taken to differ from it by this fraction.
_FAILOVER_MARGIN = 0.25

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
    "max_gpus": "GPUs fed",
    "longest_outage_s": "longest outage (s)",
    "recovery_s": "recovery (s)",
}


@dataclass(frozen=True)
class Figure:
    """One figure of a run, as comparisons, baselines, metrics and histories take it."""

    #: Its key in the summary.
    name: str
    value: float
    #: Like "MB/s", "ops/s", "samples/s", "ms", "s", "fraction" or "GPUs".
    unit: str
    #: At 95 %.
    interval: tuple[float, float]
    #: The GPU count of its point, if it has one.
    gpus: int | None = None
    #: Why the storage may be worse than this, and why it may be better.
    doubt: str | None = None
    host_limit: str | None = None
    #: How much more it varies from one run to the next than its interval says, as a fraction of it.
    run_to_run_margin: float = 0.0
    #: Whether another run with the same settings may well lack it.
    optional: bool = False
    #: For a latency: the requests in flight, if the run chose them.
    in_flight: int | None = None

    @property
    def key(self) -> tuple[str, int | None]:
        return self.name, self.gpus

    @property
    def is_time(self) -> bool:
        """Less of a time is better, and more of any other figure."""
        return self.unit in ("s", "ms")

    @property
    def below_and_above(self) -> tuple[float, float]:
        """How far its interval reaches, as fractions of it."""
        return (1 - self.interval[0] / self.value, self.interval[1] / self.value - 1) if self.value else (0, 0)

    @property
    def margin(self) -> float:
        """The fraction by which a second measurement of unchanged storage may differ."""
        return math.hypot(*self.below_and_above, BETWEEN_RUNS) + self.run_to_run_margin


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
    #: That of `before` and `after`.
    unit: str = ""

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


class BaselineResult(Record):
    """How a figure compares with the baseline's."""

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
    #: One that is `not judged` varies too much by itself to pass, and shows no clear loss. It decides nothing.
    outcome: Literal["passed", "failed", "inconclusive", "not judged"] = "inconclusive"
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
    against_baseline: list[BaselineResult] = []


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
class Comparable(Generic[T]):
    """How summaries of one kind are set against each other."""

    figures: Callable[[T], list[Figure]]
    #: Takes the earlier summary and the later one. It leaves out the figures that were measured under other loads.
    changes: Callable[[T, T], list[Change]]
    #: Takes a summary and the metrics that are compared. It says why those may not be the storage's, if so, in words
    #: that follow the summary's name.
    reservation: Callable[[T, Collection[str]], str | None]
    facts: Callable[[T], Facts]
    #: What two of them must have in common to give a change.
    common: str
    #: Metrics that are known only roughly. They can show that runs differ, but are not needed to show them alike.
    approximate: tuple[str, ...] = ()
    #: The settings that must be the same for two summaries' figures to be of the same load.
    load: Callable[[T], Mapping[str, Any]] = lambda summary: {}
    #: Why a summary has no figures at all and what to do, if so, in words that follow its name.
    why_no_figures: Callable[[T], str | None] = lambda summary: None

    def with_doubt(self, summary: T, figure: Figure) -> Figure:
        """Adds the summary's `reservation` to a figure that has no doubt of its own."""
        reservation = self.reservation(summary, [figure.name])
        return replace(figure, doubt=figure.doubt or (reservation and f"Its run {reservation}."))

    def doubted_figures(self, summary: T) -> list[Figure]:
        return [self.with_doubt(summary, figure) for figure in self.figures(summary)]


def matched(before: Sequence[Figure], after: Sequence[Figure]) -> list[tuple[Figure, Figure]]:
    earlier = {figure.key: figure for figure in before}
    return [(earlier[figure.key], figure) for figure in after if figure.key in earlier]


def change_between(before: Figure, after: Figure, between_runs: float = BETWEEN_RUNS, sure: float = 1) -> Change:
    """Its interval combines those of both figures. Only the fraction `sure` of the later one is proven."""
    (before_down, before_up), (after_down, after_up) = before.below_and_above, after.below_and_above
    down = 1 - sure * (1 - math.hypot(after_down, before_up, between_runs))
    up, ratio = math.hypot(after_up, before_down, between_runs), after.value / before.value
    change, low, high = (round(each - 1, 4) for each in (ratio, max(0.0, ratio * (1 - down)), ratio * (1 + up)))
    finding: ChangeFinding = (
        "higher" if low > 0 else "lower" if high < 0 else "unclear" if max(-low, high) > _ALIKE else "noise"
    )
    return Change(
        metric=after.name,
        gpus=after.gpus,
        before=before.value,
        after=after.value,
        change=change,
        interval=(low, high),
        finding=finding,
        is_time=after.is_time,
        unit=after.unit,
    )


def outage_figures(run: Saved) -> list[Figure]:
    if not (found := run.disruptions):
        return []
    recoveries_s = [event.recovery_s for event in found.events if event.recovery_s is not None]
    times_s = zip(OUTAGE_FIGURES, (found.longest_outage_s, max(recoveries_s, default=None)), strict=True)
    return [Figure(name, s, "s", (s, s), run_to_run_margin=_FAILOVER_MARGIN) for name, s in times_s if s is not None]


def outage_changes(before: Saved, after: Saved) -> Iterator[Change]:
    """Outages and recoveries are timed to half a second, so a shorter one counts as half a second."""
    # A check that broke nothing says nothing of how well a failure is survived.
    if len({bool(run.events) for run in (before, after)}) > 1:
        return
    for pair in matched(outage_figures(before), outage_figures(after)):
        if longer_s := max(figure.value for figure in pair):
            times_s = (max(figure.value, LEAST_OUTAGE_S) for figure in pair)
            earlier, later = (Figure(pair[0].name, s, "s", (s, s)) for s in times_s)
            yield change_between(earlier, later, min(1, LEAST_OUTAGE_S / longer_s))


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
    unit = f" {change.unit}" if name.startswith(change.metric) and change.unit in ("MB/s", "ops/s", "ms", "s") else ""
    return f"{name} is {percent(abs(change.change))} {direction_of(change)}, from {before} to {after}{unit}"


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
        if all(change.metric in kind.approximate for change in pair.changes)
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
    sides = ("earlier", before), ("later", after)
    for which, run in sides:
        if why := kind.why_no_figures(run):
            return f"The {which} one {why}."
    if not (needed := [change for change in changes if change.metric not in kind.approximate]):
        return f"They have no {kind.common} in common. Run both with the same options."
    if noisy := [change for change in needed if change.finding == "unclear"]:
        widest = max(noisy, key=lambda change: change.interval[1] - change.interval[0])
        low, high = (percent(abs(end)) for end in widest.interval)
        name = figure_name(widest.metric, widest.gpus, widest.check)
        return f"{name} may be anything from {low} lower to {high} higher. Measure both for longer."
    for which, run in sides:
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
        groups["mount"] = mount.model_dump(exclude={"options", "device", "link"})
        groups["mount option"] = {
            key: value or "on" for key, value in mount.option_values.items() if key != "mountport"
        }
        groups["link"] = mount.link.model_dump() if mount.link else {}
    return groups


def _flat(groups: Facts) -> dict[str, Any]:
    return {f"{group}: {key}": value for group, values in groups.items() for key, value in values.items()}
