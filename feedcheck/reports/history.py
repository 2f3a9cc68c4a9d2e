"""Sorts many results into series of like figures, finds where each changed, and what else changed then."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from itertools import pairwise
from statistics import median
from typing import Literal, NamedTuple

from feedcheck.acceptance.record import Acceptance, CheckResult
from feedcheck.analysis.level_changes import ENOUGH_RESULTS, LEAST_CHANGE, LevelChange, levels_of
from feedcheck.base.answer import NOT_MEASURED
from feedcheck.base.units import all_of, percent
from feedcheck.experiments.comparison import REQUESTS_IN_FLIGHT, Difference, Figure, differences_between, figure_name
from feedcheck.experiments.table import kind_of
from feedcheck.runs.base import Record, Text
from feedcheck.runs.record import Saved

#: Noise may put a step so many results from where it was.
_NEAR_RESULTS = 2
#: A mount or host is taken to be out of use once another has had so many runs of the same check since it was due.
_RUNS_TO_RETIRE = 2
#: The settings that a test's name may list.
_MOST_TOLD = 3
#: A figure's margin holds for the difference of two runs, at 95 %.
_MARGIN_IN_DEVIATIONS = 2 * math.sqrt(2)


class HistoryPoint(Record):
    started_at: str
    #: Its run folder, within the history's.
    folder: Text
    value: float
    #: The value without its noise.
    level: float
    #: The test host set it, so the storage may be better.
    host_limited: bool


class FactChange(Difference):
    #: When the first result with the new value began.
    at: str


class HistoryChange(Record):
    kind: Literal["step", "drift"]
    #: When the last result at the old level began, and the first at the new one.
    since: str
    at: str
    before: float
    after: float
    #: As a fraction of `before`.
    change: float
    worse: bool
    #: The figure has not come back since.
    lasts: bool
    #: How many results show the new level.
    results: int
    #: The test host set most of those, so the storage may not be the cause.
    host_limited: bool
    also_changed: list[FactChange]


class HistorySeries(Record):
    """One figure of one test: the same check, mount, host and settings."""

    test: Text
    #: The name of its check, or else of its command.
    check: Text
    #: The host of its latest result.
    host: Text
    metric: str
    gpus: int | None
    unit: str
    #: Its figures may be too good, as where reads were not proven cold.
    doubtful: bool
    #: A latency has a series for each load at which it was measured. They are numbered from 1.
    load: int
    #: The standard deviation of a result, as a fraction.
    noise: float
    points: list[HistoryPoint]
    changes: list[HistoryChange]


class LeftOut(Record):
    folder: Text
    reason: Text
    #: The check or the command, and when it began. Both are null where they cannot be read.
    check: Text | None = None
    started_at: str | None = None


class HistoryRecord(Record):
    folder: Text
    #: `slower` if a loss lasts, and otherwise `unclear` if one may be hidden.
    verdict: Literal["slower", "changed", "unchanged", "unclear"]
    #: Why a loss may be hidden, in sentences.
    unclear_because: list[Text]
    #: The runs, benches and acceptance tests that it rests on.
    results: int
    series: list[HistorySeries]
    left_out: list[LeftOut]


def _unix_time(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


@dataclass(frozen=True, eq=False)
class StoredRun:
    folder: str
    summary: Saved
    #: Only for a run of an acceptance test.
    acceptance: Acceptance | None = None
    check: CheckResult | None = None

    @property
    def name(self) -> str:
        return self.check.name if self.check else self.summary.kind

    @property
    def name_and_mount(self) -> str:
        return self.name + (f" on {self.summary.mount.path}" if self.summary.mount else "")

    @cached_property
    def started_s(self) -> float:
        return _unix_time(self.summary.started_at)

    @cached_property
    def all_figures(self) -> list[Figure]:
        return kind_of(self.summary).comparable.doubted_figures(self.summary)

    @cached_property
    def figures(self) -> list[Figure]:
        return [each for each in self.all_figures if each.value > 0]

    @cached_property
    def facts(self) -> dict[str, str]:
        groups = dict(kind_of(self.summary).comparable.facts(self.summary))
        if self.acceptance:
            array = self.acceptance.array
            groups["array"] = array.model_dump(include={"model", "serial", "firmware"})
            groups |= {f"controller {each.name}": each.model_dump(exclude={"name"}) for each in array.controllers}
        return {
            f"{group}: {key}": ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            for group, values in groups.items()
            for key, value in values.items()
            if value not in (None, [], ())
        }

    @property
    def settings(self) -> dict[str, str]:
        """The settings that two runs must share to be in one series. A baseline must share the same ones."""
        load = kind_of(self.summary).comparable.load(self.summary)
        chosen = {each.name: each.after for each in differences_between({}, load)}
        if self.check and self.check.together:
            chosen["beside"] = ", ".join(self.check.together.beside)
        if self.summary.events:
            chosen["events"] = ", ".join(event.name for event in self.summary.events)
        return chosen


class _Line(NamedTuple):
    """What tells a series from the others of its test."""

    metric: str
    gpus: int | None
    doubtful: bool
    load: int


def history_of(folder: str, runs: Sequence[StoredRun], left_out: Sequence[LeftOut]) -> HistoryRecord:
    runs = sorted(runs, key=lambda run: run.started_s)
    series = [each for name, own in _tests_of(runs).items() for each in _series_of(name, own)]
    changes = [change for each in series for change in each.changes]
    is_slower = any(change.worse and change.lasts for change in changes)
    unclear = list(_why_unclear(runs, series, left_out))
    return HistoryRecord(
        folder=folder,
        verdict="slower" if is_slower else "unclear" if unclear else "changed" if changes else "unchanged",
        unclear_because=unclear,
        results=len({id(run.acceptance or run) for run in runs}),
        series=series,
        left_out=list(left_out),
    )


def _why_unclear(
    runs: Sequence[StoredRun], series: Sequence[HistorySeries], left_out: Sequence[LeftOut]
) -> Iterator[str]:
    """Says where the latest result of a check, on any mount and host, may hold a loss that no series marks.

    `runs` are in the order of time.
    """
    hosts = _hosts_of(runs)
    by_check: dict[str, dict[tuple[str, str], list[StoredRun]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        by_check[run.name][run.name_and_mount, hosts[run]].append(run)
    places = {check: list(own.values()) for check, own in by_check.items()}
    if missing := {x.check for x in left_out if x.check and _may_be_latest(x, places.get(x.check, [runs[-1:]]))}:
        yield f"The latest result of {all_of(sorted(missing))} was left out."
    if all(len(each.points) == 1 for each in series):
        yield "No figure was measured twice with the same mount and settings."
        return
    for run in (own[-1] for alike in places.values() for own in alike if not _is_retired(own, alike)):
        has_several_hosts = len({host for _, host in by_check[run.name]}) > 1
        name = run.name_and_mount + f" from {run.summary.machine.hostname}" * has_several_hosts
        own = [each for each in series if each.check == run.name and each.points[-1].folder == run.folder]
        if any(change.worse and change.lasts for each in own for change in each.changes):
            continue
        if run.check and run.check.outcome == "failed":
            yield f"The latest result of {name} failed. {run.check.reason or ''}".strip()
        for figure in run.all_figures:
            if not figure.value and not figure.is_time:
                yield f"The latest {figure_name(*figure.key)} of {name} is 0."
        for each in own:
            alike = [x for x in series if (x.check, x.metric, x.gpus) == (run.name, each.metric, each.gpus)]
            # This is another series only if the figure has become doubtful, or has ceased to be.
            first = next(x for x in alike if (x.test, x.load) == (each.test, each.load))
            said = f"The latest {figure_name(each.metric, each.gpus)} of {name}"
            if len(each.points) == 1 and len(alike) > 1:
                yield f"{said} has no earlier one with the same mount, host, settings and doubts."
            elif first is not each and (loss := _loss_since(first, run)):
                yield f"{said} is {percent(loss)} worse than the first, but one of the two is doubtful."
            elif len(each.points) < ENOUGH_RESULTS and (loss := _loss_since(each, run)):
                yield f"{said} is {percent(loss)} worse than the first, with too few results to tell that from noise."


def _most_runs_since(time_s: float, places: Sequence[Sequence[StoredRun]]) -> int:
    return max(sum(run.started_s > time_s for run in own) for own in places)


def _is_retired(own: Sequence[StoredRun], places: Sequence[Sequence[StoredRun]]) -> bool:
    """Whether a check has long missed its turn on one mount and host, while it ran again and again on another."""
    longest_pause_s = max((after.started_s - before.started_s for before, after in pairwise(own)), default=0)
    return _most_runs_since(own[-1].started_s + longest_pause_s, places) >= _RUNS_TO_RETIRE


def _may_be_latest(gap: LeftOut, places: Sequence[Sequence[StoredRun]]) -> bool:
    """A result that was left out names no mount or host, so it may be the latest of any that has had none since."""
    with suppress(ValueError):
        gap_s = _unix_time(gap.started_at or "")
        silent = [own for own in places if own[-1].started_s <= gap_s]
        is_recent = _most_runs_since(gap_s, places) < _RUNS_TO_RETIRE
        return any(is_recent or not _is_retired(own, places) for own in silent)
    return False


def _loss_since(series: HistorySeries, run: StoredRun) -> float | None:
    """How much worse the run's figure is than the first of the series, if that is large and beyond its margin."""
    figure = next(x for x in run.figures if x.key == (series.metric, series.gpus))
    change = figure.value / series.points[0].value - 1
    loss = change if figure.is_time else -change
    return loss if loss > max(LEAST_CHANGE, figure.margin) else None


def _hosts_of(runs: Sequence[StoredRun]) -> dict[StoredRun, str]:
    """A container has a new name each time, so hosts that ran a check on a mount only once count as one."""
    names = {run: run.summary.machine.hostname for run in runs}
    seen = Counter((run.name_and_mount, name) for run, name in names.items())
    return {run: name if seen[run.name_and_mount, name] > 1 else "any other" for run, name in names.items()}


def _tests_of(runs: Sequence[StoredRun]) -> dict[str, list[StoredRun]]:
    """Groups like with like. Each group is named by its check and its mount, and by how it differs from the first."""
    by_place: dict[str, list[StoredRun]] = defaultdict(list)
    for run in runs:
        by_place[run.name_and_mount].append(run)
    hosts = _hosts_of(runs)
    tests: dict[str, list[StoredRun]] = defaultdict(list)
    for place, own in by_place.items():
        names: dict[frozenset[tuple[str, str]], str] = {}
        setups = [{"command": x.summary.kind, "host": hosts[x], **x.settings} for x in own]
        for run, setup in zip(own, setups, strict=True):
            if (key := frozenset(setup.items())) not in names:
                names[key] = place + _told_apart(setup, setups[0], len(names) + 1)
            tests[names[key]].append(run)
    return tests


def _told_apart(setup: Mapping[str, str], first: Mapping[str, str], number: int) -> str:
    own = [f"{key} {setup.get(key, 'not set')}" for key in {**first, **setup} if setup.get(key) != first.get(key)]
    more = f"; and {len(own) - _MOST_TOLD} more" * (len(own) > _MOST_TOLD)
    return f", setup {number} ({'; '.join(own[:_MOST_TOLD])}{more})" if own else ""


def _series_of(test: str, runs: Sequence[StoredRun]) -> Iterator[HistorySeries]:
    @cache
    def comparable(first: StoredRun, second: StoredRun) -> set[tuple[str, int | None]]:
        return {(x.metric, x.gpus) for x in kind_of(first.summary).comparable.changes(first.summary, second.summary)}

    first_at_load: dict[tuple[str, int | None], list[StoredRun]] = defaultdict(list)
    lines: dict[_Line, dict[StoredRun, Figure]] = defaultdict(dict)
    for run in runs:
        for figure in run.figures:
            firsts = first_at_load[key := figure.key]
            if (first := next((each for each in firsts if key in comparable(each, run)), run)) is run:
                firsts.append(run)
            lines[_Line(*key, bool(figure.doubt), firsts.index(first) + 1)][run] = figure
    for line, figures in lines.items():
        yield _analysed(test, line, figures)


def _analysed(test: str, line: _Line, figures: Mapping[StoredRun, Figure]) -> HistorySeries:
    latest = list(figures.values())[-1]
    own_noise = median(each.margin for each in figures.values()) / _MARGIN_IN_DEVIATIONS
    levels = levels_of([each.value for each in figures.values()], own_noise)
    points = [
        HistoryPoint(
            started_at=run.summary.started_at,
            folder=run.folder,
            value=figure.value,
            level=level,
            host_limited=bool(figure.host_limit),
        )
        for (run, figure), level in zip(figures.items(), levels.fitted, strict=True)
    ]
    fact_changes = _fact_changes(list(figures)) if levels.changes else []
    return HistorySeries(
        test=test,
        check=next(iter(figures)).name,
        host=list(figures)[-1].summary.machine.hostname,
        **line._asdict(),
        unit=latest.unit,
        noise=levels.noise,
        points=points,
        changes=[_described(each, points, latest.is_time, fact_changes) for each in levels.changes],
    )


def _fact_changes(runs: Sequence[StoredRun]) -> list[tuple[int, FactChange]]:
    """Lists the changed facts, each with the place of the first run to show it. It omits those that often change."""
    found = [
        (place, name, before.facts.get(name, NOT_MEASURED), after.facts.get(name, NOT_MEASURED))
        for place, (before, after) in enumerate(pairwise(runs), start=1)
        for name in sorted({name for name, _ in before.facts.items() ^ after.facts.items()})
        if not name.startswith(f"{REQUESTS_IN_FLIGHT}: ")
    ]
    times = Counter(name for _, name, _, _ in found)
    return [
        (place, FactChange(name=name, before=before, after=after, at=runs[place].summary.started_at))
        for place, name, before, after in found
        if times[name] <= max(3, len(runs) / 5)
    ]


def _described(
    change: LevelChange, points: Sequence[HistoryPoint], less_is_better: bool, facts: Sequence[tuple[int, FactChange]]
) -> HistoryChange:
    before, after = points[change.before], points[change.after]
    direction = 1 if after.level > before.level else -1
    # A fact that changed several times meanwhile is given once, from its first value to its last.
    then: dict[str, FactChange] = {}
    for fact in (fact for place, fact in facts if change.before < place <= change.after):
        then[fact.name] = fact.changed(before=then.get(fact.name, fact).before)
    near = [fact for place, fact in facts if change.before - _NEAR_RESULTS < place <= change.after + _NEAR_RESULTS]
    showing = points[change.after :][: change.results_after]
    return HistoryChange(
        kind=change.kind,
        since=before.started_at,
        at=after.started_at,
        before=before.level,
        after=after.level,
        change=after.level / before.level - 1,
        worse=(direction > 0) == less_is_better,
        lasts=direction * (points[-1].level / before.level - 1) > LEAST_CHANGE / 2,
        results=len(showing),
        host_limited=2 * sum(point.host_limited for point in showing) > len(showing),
        also_changed=[x for x in then.values() if x.before != x.after] + [x for x in near if x.name not in then],
    )
