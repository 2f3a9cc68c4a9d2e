"""Gathers a study's inputs, from the catalog, numbers or measurements, and states them so that it can be repeated."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from feedcheck.base.errors import InputError
from feedcheck.base.options import key_of
from feedcheck.base.units import format_bytes, format_duration, plural
from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.hardware import Server, Shelf, Storage, Switch
from feedcheck.catalogs.workloads import built_in_named, size_as_typed
from feedcheck.runs.codes import Code
from feedcheck.sizing.demand import published_loads, with_sizes_of
from feedcheck.sizing.figures import Figures
from feedcheck.sizing.groups import Where, bare, groups_of
from feedcheck.sizing.local_cache import with_cached_fractions
from feedcheck.sizing.measured_demand import measured_load
from feedcheck.sizing.measured_supply import BenchHits, Supply, measured_conditions, measured_supply
from feedcheck.sizing.serving_demand import serving_demand
from feedcheck.sizing.settings import ClusterSettings, GroupTable
from feedcheck.sizing.study import ASSUMED_EVERY_S, Group, Study, jobs_of

_OF_CHECKPOINTS = (
    "checkpoint_every",
    "checkpoint_time",
    "max_time_lost",
    "async_checkpoint",
    "restore_time",
    "checkpoints_kept",
)
_KINDS = {"server": Server, "storage": Storage, "switch": Switch, "management_switch": Switch}


Settings = TypeVar("Settings", bound=ClusterSettings)
Result = TypeVar("Result")


def for_each_storage(
    settings: Settings, catalog: Catalog, where: Where, result_of: Callable[[Settings], Result]
) -> tuple[list[Result], list[tuple[Storage, InputError]]]:
    """Gives a result for each array that is named, and why the others have none. If none has one, it raises."""
    results, errors = [], []
    for name in _storage_names(settings, catalog, where):
        try:
            results.append(result_of(replace(settings, storage=name)))
        except InputError as error:
            errors.append((name, error))
    if not results:
        raise errors[0][1]
    return results, [(catalog.find(Storage, name or "", "storage"), error) for name, error in errors]


def _storage_names(settings: ClusterSettings, catalog: Catalog, where: Where) -> list[str | None]:
    """The arrays that are to be sized side by side. None stands for the default."""
    typed = settings.storage
    if not typed or catalog.has_name(Storage, typed):
        return [typed]
    names = [name.strip() for name in re.split("[,;]", typed) if name.strip()] or [typed]
    keys: list[str | None] = list(dict.fromkeys(catalog.find(Storage, name, where("storage")).key for name in names))
    if len(keys) > 1 and (settings.supply or settings.supply_from):
        given = "supply" if settings.supply else "supply_from"
        raise InputError(
            f"{where(given)} describes one array, but {bare(where, 'storage')} names {len(keys)}. "
            "Give each one's read_gb_s in a catalog file."
        )
    return keys


def study_of(settings: ClusterSettings, catalog: Catalog, where: Where) -> Study:
    if settings.supply and settings.supply_from:
        raise InputError(
            f"{where('supply')} and {bare(where, 'supply_from')} each set the same thing. Give one of them."
        )
    if settings.data_growth and not settings.dataset_size:
        raise InputError(f"{where('data_growth')} needs a size to grow from. Give {bare(where, 'dataset_size')}.")
    figures, listed = Figures(), groups_of(settings, catalog, where)
    mount, hits = measured_conditions(settings.supply_from)
    groups = [_group(with_sizes_of(mount, own), catalog, figures, at, hits) for own, at in listed]
    for group, (own, at) in zip(groups, listed, strict=True):
        if group.settings.readahead and not own.readahead and any(load.amplification > 1 for load in group.loads):
            assumed = f"a readahead of {group.settings.readahead >> 10:,} KiB, as where the supply was measured"
            figures.assume(assumed, f"If your servers have another, give {bare(at, 'readahead')}.")
    places = [at for _, at in listed]
    _require_checkpoints_where_asked(settings, groups, places, where)
    _require_jobs_to_agree(groups, places)
    switch = catalog.find(Switch, settings.switch, where("switch")) if settings.switch else None
    storage = None
    if settings.storage or not (settings.supply or settings.supply_from):
        storage = catalog.find(Storage, settings.storage or "a800", where("storage"))
        if not settings.storage:
            figures.assume(
                f"the {storage.name}, which is the default array", f"Name yours with {bare(where, 'storage')}."
            )
    shelf = catalog.part_of(storage, "shelf", Shelf)
    measured = at_best = Supply()
    if settings.supply_from:
        measured, at_best = measured_supply(settings.supply_from, figures, any(group.serving for group in groups))
    if storage and storage.min_arrays > 1:
        measured, at_best = (_of_one_node(each, storage, settings, figures, where) for each in (measured, at_best))
    supply = _supply(settings, storage, measured, not all(group.serving for group in groups), figures, where)
    counted = groups[0].settings.servers is not None
    study = Study(
        settings, catalog, groups, counted, storage, shelf, switch, *supply, measured, at_best, figures, where
    )
    return with_cached_fractions(study, places)


def _of_one_node(
    measured: Supply, storage: Storage, settings: ClusterSettings, figures: Figures, where: Where
) -> Supply:
    """Divides a measurement by the nodes of the smallest system, since nobody can measure fewer than that."""
    nodes, fix = storage.min_arrays, f"give one node's rate as {bare(where, 'supply')}."
    if settings.supply_from:
        fact = f"What was measured is taken to come from the smallest system, of {nodes} nodes, and is divided by that."
        figures.warn(Code.NODES, fact, f"If it had more, {fix}")
    elif (settings.supply or 0) > 1.5 * (storage.read_gb_s or math.inf):
        fact = f"The supply is taken as one node's, though the catalog gives {storage.read_gb_s:g} GB/s for that."
        figures.warn(Code.NODES, fact, f"If it is a whole system's, {fix}")
    return measured.of_one_of(nodes)


def _supply(
    settings: ClusterSettings, storage: Storage | None, measured: Supply, trains: bool, figures: Figures, where: Where
) -> tuple[float, str]:
    """One array's read GB/s, and where that figure comes from."""
    if measured.read_gb_s:
        return measured.read_gb_s, f"measured in {settings.supply_from}"
    if settings.supply:
        return settings.supply, "given"
    if measured.proven_read_gb_s and trains:
        raise InputError(
            f"{settings.supply_from}: has no read test, so it gives no supply for the servers that train. "
            "Add read and write to that bench's --test."
        )
    if measured.proven_read_gb_s:
        return measured.proven_read_gb_s, f"the most that it carried in {settings.supply_from}, which has no read test"
    if not storage:
        raise InputError(
            f"{settings.supply_from}: has no read test. Run one, or name an array with {bare(where, 'storage')}."
        )
    if settings.supply_from:
        fact = f"{settings.supply_from} has no read test, so the {storage.name}'s reads are rated, and not measured."
        figures.warn(Code.UNCHECKED, fact)
    read_gb_s = figures.need(storage, "read_gb_s", f", or size that array alone with {bare(where, 'supply')}")
    return read_gb_s, storage.sources.get("read_gb_s", "assumed")


def _group(settings: GroupTable, catalog: Catalog, figures: Figures, where: Where, hits: BenchHits) -> Group:
    server = catalog.find(Server, settings.server, where("server"))
    if settings.model:
        serving = serving_demand(settings, server, catalog, figures, where, hits)
        return Group(settings, server, settings.servers or 1, [], serving=serving)
    if settings.demand_from:
        loads = [measured_load(settings.demand_from, settings, server, catalog, figures)]
    else:
        loads = published_loads(settings, server, catalog, figures, where)
    cache_share = 0 if isinstance(settings.cache_share, str) else settings.cache_share
    group = Group(settings, server, settings.servers or 1, loads, cache_share)
    knows_interval = settings.checkpoint_every or all(job.recorded_every_s for job in jobs_of(group))
    if isinstance(settings.checkpoint, int):
        if not knows_interval:
            raise InputError(f"{where('checkpoint')} and {bare(where, 'checkpoint_every')} go together. Give both.")
        model_bytes = max((x.workload.checkpoint_bytes or 0 for x in loads if x.workload), default=0)
        if settings.servers and (given := settings.checkpoint * settings.servers) < 0.5 * model_bytes:
            said = f"The checkpoint is given as {format_bytes(given)} in all"
            fact = f"{said}, but this model's has {format_bytes(model_bytes)}."
            figures.warn(Code.SMALL_CHECKPOINT, fact)
    elif any(jobs_of(group)):
        recorded = (x.workload for x in loads if x.workload and x.workload.files and x.workload.checkpoint_bytes)
        if not (settings.checkpoint or settings.checkpoint_every) and (
            lacking := next((each for each in recorded if not each.checkpoint_every), None)
        ):
            raise InputError(
                f"{lacking.name} has no period for its checkpoints. Give {bare(where, 'checkpoint_every')}, or add a "
                'line like checkpoint_every = "10 min" above its first [[files]].'
            )
        if not knows_interval:
            assumed = f"a checkpoint every {format_duration(ASSUMED_EVERY_S)}"
            figures.assume(assumed, f"If it is not, give {bare(where, 'checkpoint_every')}.")
        if not settings.servers:
            count = _usual_servers(group, figures, where)
            return replace(group, settings=replace(settings, servers=count), count=count)
    return group


def _usual_servers(group: Group, figures: Figures, where: Where) -> int:
    """Assumes the job's usual number of servers. A checkpoint that they share gives no ratio without one."""
    gpus = [x.workload.job_gpus / x.fraction for x in group.loads if x.workload and x.workload.job_gpus]
    if not gpus:
        raise InputError(
            f"{where('servers')} is missing. The job's servers share its checkpoint, so give their number."
        )
    count: int = math.ceil(max(gpus) / figures.need(group.server, "gpus"))
    assumed = f"{plural(count, 'server')}, a usual size for this job"
    figures.assume(assumed, f"Give your own number as {bare(where, 'servers')}.", code=Code.ASSUMED_SERVERS)
    return count


def _require_checkpoints_where_asked(
    settings: ClusterSettings, groups: list[Group], places: list[Where], where: Where
) -> None:
    """Refuses a limit on checkpoints that are never written, which would be met without meaning anything."""
    writing = [any(jobs_of(group)) for group in groups]
    for group, writes, at in zip(groups, writing, places, strict=True):
        for name in _OF_CHECKPOINTS:
            value = getattr(group.settings, name)
            inherited = value == getattr(settings, name)
            if value and not (any(writing) if inherited else writes):
                here = where if inherited else at
                raise InputError(
                    f"{here(name)} needs checkpoints, and the workload does not know their size. "
                    f"Give {bare(here, 'checkpoint')}."
                )


def _require_jobs_to_agree(groups: list[Group], places: list[Where]) -> None:
    """The groups of one job have one checkpoint, so all that is said of it must be the same."""
    firsts: dict[str, Group] = {}
    for group, at in zip(groups, places, strict=True):
        if not (job := group.settings.job):
            continue
        first = firsts.setdefault(job, group)
        names = ("checkpoint", *_OF_CHECKPOINTS)
        differing = [name for name in names if getattr(group.settings, name) != getattr(first.settings, name)]
        if {each.name for each in jobs_of(group)} != {each.name for each in jobs_of(first)}:
            differing.append("workload")
        if differing:
            raise InputError(
                f"{at(differing[0])} differs from that of an earlier group of the job {job!r}. "
                "A job has one checkpoint, so give all of its groups the same, or name another job."
            )


def inputs_of(settings: ClusterSettings, catalog: Catalog) -> dict[str, Any]:
    """Every setting, in the unit that a bare number has. Names are spelt as the catalog spells them."""
    values = _spelt(asdict(settings), catalog) | {"group": [_spelt(table, catalog) for table in settings.group]}
    for table in (values, *values["group"]):
        if isinstance(size := table.get("sample_size"), int):
            table["sample_size"] = size_as_typed(size)
    return dict(to_jsonable_python(values, fallback=str))


def _spelt(table: Mapping[str, Any], catalog: Catalog) -> dict[str, Any]:
    values = {key_of(key): value for key, value in table.items()}
    for key, kind in _KINDS.items():
        if isinstance(values.get(key), str) and (entry := catalog.match(kind, values[key])):
            values[key] = entry.key
    if isinstance(mix := values.get("workload"), Mapping):
        names = [built_in_named(name) or name for name in mix]
        values["workload"] = names[0] if len(names) == 1 else dict(zip(names, mix.values(), strict=True))
    return values
