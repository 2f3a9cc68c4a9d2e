"""What changed between two runs."""

import math
from collections.abc import Collection

from feedcheck.experiments.comparison import BETWEEN_RUNS, Change, Comparable, Facts, change_between, common_facts
from feedcheck.experiments.training.conclude.ceiling import is_warm
from feedcheck.runs.training_record import Point, Summary

#: The ceiling is the best of a few short trials, and has no interval of its own. This is assumed for each.
_CEILING_MARGIN = 0.05
_METRICS = ("samples_per_s", "utilization", "read_mb_s")


def change_in(metric: str, before: Point, after: Point, between_runs: float = BETWEEN_RUNS) -> Change | None:
    margins = []
    for point in (before, after):
        if not getattr(point, metric) or not point.utilization or not point.utilization_interval:
            return None
        low, high = (end / point.utilization for end in point.utilization_interval)
        margins.append((1 - low, high - 1))
    down, up = (math.hypot(margins[1][side], margins[0][1 - side], between_runs) for side in (0, 1))
    return change_between(metric, after.gpus, getattr(before, metric), getattr(after, metric), down, up)


def _changes(before: Summary, after: Summary) -> list[Change]:
    earlier = {point.gpus: point for point in before.points}
    changes = [
        change
        for point in after.points
        for metric in _METRICS
        if point.gpus in earlier and (change := change_in(metric, earlier[point.gpus], point))
    ]
    if before.ceiling_mb_s and after.ceiling_mb_s:
        margin = math.hypot(_CEILING_MARGIN, _CEILING_MARGIN)
        changes.append(change_between("ceiling_mb_s", None, before.ceiling_mb_s, after.ceiling_mb_s, margin, margin))
    return changes


def _reservation(run: Summary, metrics: Collection[str]) -> str | None:
    if not run.complete:
        return "is incomplete"
    return "was not proven cold" if any(map(is_warm, run.points)) else None


def _facts(run: Summary) -> Facts:
    setup = run.settings.model_dump(exclude={"gpu_rate_source", "workload_text"})
    return {
        "settings": {"device": run.device, "reader": run.reader, **setup},
        "workload": run.settings.workload_settings if run.settings.replay else {},
        "dataset": run.dataset.model_dump() if run.dataset else {},
        **common_facts(run),
    }


RUNS = Comparable(_changes, _reservation, _facts, common="GPU count", rough=("ceiling_mb_s",))
