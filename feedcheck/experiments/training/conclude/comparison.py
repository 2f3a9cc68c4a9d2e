"""What changed between two runs."""

import math
from collections.abc import Collection
from typing import Any

from feedcheck.analysis.array_cache import stated_bytes
from feedcheck.base.units import format_bytes
from feedcheck.experiments.comparison import (
    BETWEEN_RUNS,
    Caveats,
    Change,
    Comparable,
    Facts,
    change_between,
    common_facts,
)
from feedcheck.experiments.training.conclude.causes import host_bound
from feedcheck.experiments.training.conclude.ceiling import best_trial, is_warm
from feedcheck.experiments.training.conclude.verdict import why_overstated
from feedcheck.experiments.training.readings import HOST_SET_THE_LIMIT, fraction_not_warm
from feedcheck.runs.training_record import Point, Summary

#: The ceiling is the best of a few short trials, and has no interval of its own. This is assumed for each.
_CEILING_MARGIN = 0.05
_METRICS = ("samples_per_s", "utilization", "read_mb_s")
#: Settings that say where the data lies, what things are called or how a run is judged. They leave its load alone.
_NO_PART_OF_THE_LOAD = {
    *("data", "checkpoint_dir", "workload", "workload_text", "gpu_model", "gpu_rate_source"),
    *("gpus", "gpus_per_server", "pass_level", "timeout_s"),
}


def change_in(metric: str, before: Point, after: Point, between_runs: float = BETWEEN_RUNS) -> Change | None:
    margins = []
    for point in (before, after):
        if not getattr(point, metric) or not point.utilization or not point.utilization_interval:
            return None
        low, high = (end / point.utilization for end in point.utilization_interval)
        margins.append((1 - low, high - 1))
    down, up = (math.hypot(margins[1][side], margins[0][1 - side], between_runs) for side in (0, 1))
    # Reads that were warmer than the earlier ones may hide a loss.
    down = 1 - (1 - down) * min(1.0, fraction_not_warm(after) / (before.cold_fraction or 1))
    return change_between(metric, after.gpus, getattr(before, metric), getattr(after, metric), down, up)


def _changes(before: Summary, after: Summary) -> list[Change]:
    earlier = {point.gpus: point for point in before.points}
    changes = [
        change
        for point in after.points
        for metric in _METRICS
        if point.gpus in earlier and (change := change_in(metric, earlier[point.gpus], point))
    ]
    return [*changes, *filter(None, [ceiling_change(before, after)])]


def ceiling_change(before: Summary, after: Summary) -> Change | None:
    if not before.ceiling_mb_s or not after.ceiling_mb_s:
        return None
    margin = math.hypot(_CEILING_MARGIN, _CEILING_MARGIN)
    return change_between("ceiling_mb_s", None, before.ceiling_mb_s, after.ceiling_mb_s, margin, margin)


def _reservation(run: Summary, metrics: Collection[str]) -> str | None:
    if not run.complete:
        return "is incomplete"
    if any(map(is_warm, run.points)):
        return "was not proven cold"
    return None if all(point.steady for point in run.points) else "had no steady rate"


def _caveats(before: Summary, after: Summary, change: Change) -> Caveats:
    """A search tries other GPU counts from one run to the next."""
    if change.gpus:
        by_host = any(point.gpus == change.gpus and point.cause == "client" for point in after.points)
    else:
        by_host = host_bound(best_trial(after.raw))
    return Caveats(
        doubt=why_overstated(after.settings, after.mount, after.dataset),
        host_limit=HOST_SET_THE_LIMIT if by_host else None,
        optional=bool(change.gpus) and after.settings.search,
    )


def _load(run: Summary) -> dict[str, Any]:
    setup, data = run.settings, run.dataset
    return {
        **setup.model_dump(exclude=_NO_PART_OF_THE_LOAD),
        **{f"the workload's {key}": value for key, value in setup.workload_settings.items()},
        "array_cache": stated_bytes(setup.array_cache),
        "device": run.device,
        "reader": run.reader,
        "the dataset": data and f"{format_bytes(data.bytes)} in {data.files:,} files ({data.format})",
    }


def _facts(run: Summary) -> Facts:
    setup = run.settings.model_dump(exclude={"gpu_rate_source", "workload_text"})
    return {
        "settings": {"device": run.device, "reader": run.reader, **setup},
        "workload": run.settings.workload_settings if run.settings.replay else {},
        "dataset": run.dataset.model_dump(exclude={"listing_s"}) if run.dataset else {},
        **common_facts(run),
    }


RUNS = Comparable(
    _changes, _reservation, _facts, common="GPU count", rough=("ceiling_mb_s",), load=_load, caveats=_caveats
)
