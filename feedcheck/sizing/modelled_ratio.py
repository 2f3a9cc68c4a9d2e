"""The ratio that `size` gives, for a run or a bench to set beside the one that it measures."""

from dataclasses import replace
from typing import TypeVar

from feedcheck.base.options import fill, flag
from feedcheck.base.units import GB, MB
from feedcheck.catalogs.loading import load_catalog
from feedcheck.experiments.bench.resolve import ResolvedBench
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.runs.servers_record import ModelledRatio
from feedcheck.sizing.result import side_by_side
from feedcheck.sizing.settings import ClusterSettings

T = TypeVar("T")


def with_modelled_ratio(resolved: T) -> T:
    """Takes any experiment's resolved options, and fills in the model's ratio if they ask for it."""
    if not isinstance(resolved, ResolvedRun | ResolvedBench) or not (options := resolved.sets.sizing):
        return resolved
    settings = replace(fill(ClusterSettings, options | {"catalog": None}), catalog=options["catalog"])
    sizing = side_by_side(settings, load_catalog(settings.catalog), flag)
    model = ModelledRatio(
        server=sizing.server,
        storage=sizing.storage,
        workload=sizing.workload,
        servers_per_array=sizing.servers_per_storage,
        limited_by=sizing.limited_by,
        demand_mb_s=sizing.demand_gb_s * GB / MB,
    )
    return replace(resolved, sets=replace(resolved.sets, model=model))
