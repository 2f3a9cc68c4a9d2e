"""What changed between two runs."""

from collections.abc import Collection, Iterator
from typing import Any

from feedcheck.analysis.array_cache import stated_bytes
from feedcheck.base.units import format_bytes, plural
from feedcheck.catalogs.workloads import settings_in
from feedcheck.experiments.comparison import (
    BETWEEN_RUNS,
    OUTAGE_FIGURES,
    Change,
    Comparable,
    Facts,
    Figure,
    change_between,
    common_facts,
    matched,
    outage_changes,
    outage_figures,
)
from feedcheck.experiments.training.conclude.ceiling import is_warm
from feedcheck.experiments.training.conclude.search import bounds
from feedcheck.experiments.training.conclude.verdict import why_overstated
from feedcheck.experiments.training.readings import (
    HOST_SET_THE_LIMIT,
    fraction_not_warm,
    host_limit_at,
    host_limit_of_ceiling,
    why_untrusted,
)
from feedcheck.runs.training_record import Setup, Summary

#: The ceiling is the best of a few short trials, and has no interval of its own. This is assumed for each.
_CEILING_MARGIN = 0.05
_UNITS_AT_POINTS = {"samples_per_s": "samples/s", "utilization": "fraction", "read_mb_s": "MB/s"}
#: Settings that say where the data lies, what things are called or how a run is judged. They leave its load alone.
_NO_PART_OF_THE_LOAD = {
    *(
        "data",
        "checkpoint_dir",
        "workload",
        "workload_text",
        "workload_has_checkpoints",
        "gpu_model",
        "gpu_rate_source",
    ),
    *("gpus", "gpus_per_server", "pass_level", "timeout_s"),
}


def _own_figures(run: Summary) -> Iterator[Figure]:
    doubt, search = why_overstated(run.settings, run.mount, run.dataset), run.settings.search
    for point in run.points:
        host_limit = host_limit_at(point)
        for name, unit in _UNITS_AT_POINTS.items():
            if (value := getattr(point, name)) and point.utilization and point.utilization_interval:
                low, high = (value * end / point.utilization for end in point.utilization_interval)
                # A search tries other GPU counts from one run to the next.
                yield Figure(name, value, unit, (low, high), point.gpus, doubt, host_limit, optional=search)
    if search and (gpus := run.max_gpus) is not None:
        starved = bounds(run.points)[1]
        host_limit = None if starved else "The search reached no GPU count that starved."
        if run.max_gpus_limit == "host":
            host_limit = HOST_SET_THE_LIMIT
        most = max(gpus, starved.gpus - run.settings.hosts) if starved else gpus
        yield Figure("max_gpus", gpus, "GPUs", (gpus, most), None, doubt, host_limit)
    if mb_s := run.ceiling_mb_s:
        interval = mb_s * (1 - _CEILING_MARGIN), mb_s * (1 + _CEILING_MARGIN)
        yield Figure("ceiling_mb_s", mb_s, "MB/s", interval, None, doubt, host_limit_of_ceiling(run))


def _figures(run: Summary) -> list[Figure]:
    return [*_own_figures(run), *outage_figures(run)]


def run_changes(before: Summary, after: Summary, between_runs: float = BETWEEN_RUNS) -> list[Change]:
    """`between_runs` applies to the points."""
    earlier_points, later_points = ({point.gpus: point for point in run.points} for run in (before, after))
    changes = []
    for earlier, later in matched(list(_own_figures(before)), list(_own_figures(after))):
        if later.gpus:
            # Reads that were warmer than the earlier ones may hide a loss.
            cold = fraction_not_warm(later_points[later.gpus]) / (earlier_points[later.gpus].cold_fraction or 1)
            changes.append(change_between(earlier, later, between_runs, sure=min(1.0, cold)))
        elif earlier.value:
            # A count near the storage's limit is fed in one search, and not in the next.
            step = after.settings.hosts / earlier.value * (later.unit == "GPUs" and later.value != earlier.value)
            changes.append(change_between(earlier, later, step))
    return [*changes, *outage_changes(before, after)]


def _reservation(run: Summary, metrics: Collection[str]) -> str | None:
    if not run.complete:
        return "is incomplete"
    if any(map(is_warm, run.points)):
        return "was not proven cold"
    if not all(point.steady for point in run.points):
        return "had no steady rate"
    return "is inconclusive" if why_untrusted(run) else None


def load_of(setup: Setup) -> dict[str, Any]:
    """The part of a run's load that is known before it starts."""
    return {
        **setup.model_dump(exclude=_NO_PART_OF_THE_LOAD),
        **{f"the workload's {key}": value for key, value in settings_in(setup.workload_text).items()},
        "array_cache": stated_bytes(setup.array_cache),
    }


def _load(run: Summary) -> dict[str, Any]:
    data = run.dataset
    return load_of(run.settings) | {
        "mount type": run.mount and run.mount.kind,
        "device": run.device,
        "reader": run.reader,
        "the dataset": data and f"{format_bytes(data.bytes)} in {plural(data.files, 'file')} ({data.format})",
    }


def _facts(run: Summary) -> Facts:
    setup = run.settings.model_dump(exclude={"gpu_rate_source", "workload_text", "workload_has_checkpoints"})
    return {
        "settings": {"device": run.device, "reader": run.reader, **setup},
        "workload": settings_in(run.settings.workload_text) if run.settings.replay else {},
        "dataset": run.dataset.model_dump(exclude={"listing_s"}) if run.dataset else {},
        **common_facts(run),
    }


RUNS = Comparable(
    _figures, run_changes, _reservation, _facts, "GPU count", approximate=("ceiling_mb_s", *OUTAGE_FIGURES), load=_load
)
