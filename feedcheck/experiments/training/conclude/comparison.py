"""What changed between runs, and whether it is more than noise."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from feedcheck.experiments.training.conclude.ceiling import is_warm
from feedcheck.runs.base import Record, Text
from feedcheck.runs.record import Notice, Point, Summary

#: A run's interval cannot see what differs from one run to the next, so this much is allowed for that.
_BETWEEN_RUNS = 0.02
#: The ceiling is the best of a few short trials, and has no interval of its own. This is assumed for each.
_CEILING_DOUBT = 0.05
#: An interval that reaches further than this from zero cannot show that two runs are alike.
_ALIKE = 0.1
_METRICS = ("samples_per_s", "utilization", "read_mb_s")

ChangeFinding = Literal["higher", "lower", "noise", "unclear"]
PairVerdict = Literal["alike", "different", "unclear"]


class Change(Record):
    metric: str
    gpus: int | None
    before: float
    after: float
    #: As shares of `before`.
    change: float
    interval: tuple[float, float]
    finding: ChangeFinding


class Difference(Record):
    name: str
    before: Text
    after: Text


class Pair(Record):
    run: Text
    verdict: PairVerdict
    changes: list[Change]
    differences: list[Difference]


class ComparisonRecord(Record):
    #: The first is the baseline for all others.
    runs: list[Text]
    comparisons: list[Pair]
    warnings: list[Notice]


def _change(metric: str, gpus: int | None, before: float, after: float, down: float, up: float) -> Change:
    ratio = after / before
    low, high = max(0.0, ratio * (1 - down)) - 1, ratio * (1 + up) - 1
    finding: ChangeFinding = (
        "higher" if low > 0 else "lower" if high < 0 else "unclear" if max(-low, high) > _ALIKE else "noise"
    )
    return Change(
        metric=metric, gpus=gpus, before=before, after=after, change=ratio - 1, interval=(low, high), finding=finding
    )


def change_in(metric: str, before: Point, after: Point, between_runs: float = _BETWEEN_RUNS) -> Change | None:
    doubts = []
    for point in (before, after):
        if not getattr(point, metric) or not point.utilization or not point.utilization_interval:
            return None
        low, high = (end / point.utilization for end in point.utilization_interval)
        doubts.append((1 - low, high - 1))
    down, up = (math.hypot(doubts[1][side], doubts[0][1 - side], between_runs) for side in (0, 1))
    return _change(metric, after.gpus, getattr(before, metric), getattr(after, metric), down, up)


def comparison_of(names: Sequence[str], runs: Sequence[Summary]) -> ComparisonRecord:
    pairs = [_pair(name, runs[0], run) for name, run in zip(names[1:], runs[1:], strict=True)]
    warnings = [
        Notice(code="doubtful-run", message=f"{name} {doubt}, so its figures may not be the storage's.")
        for name, run in zip(names, runs, strict=True)
        if (doubt := _doubt(run))
    ]
    warnings += [
        Notice(code="no-common-points", message=f"{pair.run} and {names[0]} have no GPU count in common.")
        for pair in pairs
        if not any(change.gpus for change in pair.changes)
    ]
    return ComparisonRecord(runs=list(names), comparisons=pairs, warnings=warnings)


def _doubt(run: Summary) -> str | None:
    if not run.complete:
        return "is incomplete"
    return "was not proven cold" if any(map(is_warm, run.points)) else None


def _pair(name: str, before: Summary, after: Summary) -> Pair:
    earlier = {point.gpus: point for point in before.points}
    changes = [
        change
        for point in after.points
        for metric in _METRICS
        if point.gpus in earlier and (change := change_in(metric, earlier[point.gpus], point))
    ]
    shown = bool(changes) and not _doubt(before) and not _doubt(after)
    if before.ceiling_mb_s and after.ceiling_mb_s:
        doubt = math.hypot(_CEILING_DOUBT, _CEILING_DOUBT)
        changes.append(_change("ceiling_mb_s", None, before.ceiling_mb_s, after.ceiling_mb_s, doubt, doubt))
    findings = {change.finding for change in changes if change.gpus or change.finding != "unclear"}
    verdict: PairVerdict = (
        "different" if findings & {"higher", "lower"} else "alike" if shown and findings == {"noise"} else "unclear"
    )
    first, second = dict(_facts(before)), dict(_facts(after))
    differences = [
        Difference(name=key, before=str(first.get(key, "-")), after=str(second.get(key, "-")))
        for key in first | second
        if first.get(key) != second.get(key)
    ]
    return Pair(run=name, verdict=verdict, changes=changes, differences=differences)


def _facts(run: Summary) -> Iterator[tuple[str, Any]]:
    groups: dict[str, dict[str, Any]] = {
        "settings": {
            "device": run.device,
            "reader": run.reader,
            **run.settings.model_dump(exclude={"gpu_rate_source"}),
        },
        "dataset": run.dataset.model_dump() if run.dataset else {},
        "machine": run.machine.model_dump(),
        "versions": run.versions,
        "gpu": run.gpus[0].model_dump(include={"name", "virtualization", "mig", "ecc"}) if run.gpus else {},
    }
    if mount := run.mount:
        options = (option.partition("=") for option in mount.options.split(","))
        groups["mount"] = mount.model_dump(exclude={"options", "device", "link"})
        groups["mount option"] = {key: value or "on" for key, _, value in options if key != "mountport"}
        groups["link"] = mount.link.model_dump() if mount.link else {}
    for group, values in groups.items():
        for key, value in values.items():
            if value is not None:
                yield f"{group}: {key}", ", ".join(map(str, value)) if isinstance(value, list) else value
