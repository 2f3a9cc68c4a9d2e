"""A study's result: the build with its ratio, its margins, its checkpoints and its cost."""

import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

from feedcheck.base.measured import known
from feedcheck.base.units import format_bytes, format_duration, format_gb_s, plural
from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.hardware import Racked
from feedcheck.runs.codes import Code
from feedcheck.sizing.bandwidth import failure_of
from feedcheck.sizing.build import Build, arrays_for, build_of, servers_per_array, whole_ratio
from feedcheck.sizing.capacity import check_shelves, round_up, volumes_for
from feedcheck.sizing.checkpoints import CheckpointModel
from feedcheck.sizing.demand import LARGE_READAHEAD_BYTES, ServerLoad, workload_in_words
from feedcheck.sizing.figures import Figures, notice
from feedcheck.sizing.gathering import for_each_storage, inputs_of, study_of
from feedcheck.sizing.groups import Where, bare
from feedcheck.sizing.local_cache import check_caches, first_epoch
from feedcheck.sizing.ranges import range_of
from feedcheck.sizing.record import ServerGroup, Serving, Sizing
from feedcheck.sizing.scaling import scaling_of
from feedcheck.sizing.serving import ServingLimits, written_tb_per_day
from feedcheck.sizing.settings import ClusterSettings
from feedcheck.sizing.stated_limits import other_limits, speed_limits
from feedcheck.sizing.study import Group, Study
from feedcheck.sizing.tiers import has_tier, tier_source
from feedcheck.sizing.traffic import MountSizes


def side_by_side(settings: ClusterSettings, catalog: Catalog, where: Where) -> Sizing:
    """Of several arrays, gives the result of the first that can be sized, with each one's under `alternatives`."""

    def sized(own: ClusterSettings) -> Sizing:
        study = study_of(own, catalog, where)
        return sizing_of(study, one_switch_pair=not study.counted)

    sizings, errors = for_each_storage(settings, catalog, where, sized)
    if len(sizings) == 1 and not errors:
        return sizings[0]
    warnings = [
        notice(Code.NOT_SIZED, f"The {storage.name} could not be sized, and is left out.", str(error))
        for storage, error in errors
    ]
    warnings += sizings[0].warnings
    return sizings[0].changed(alternatives=sizings, inputs=inputs_of(settings, catalog), warnings=warnings)


def sizing_of(study: Study, one_switch_pair: bool = False) -> Sizing:
    if not study.counted:
        study = _at_smallest_whole_build(study, one_switch_pair)
    build, servers = build_of(study, one_switch_pair), study.servers
    ratio, arrays = _ratio(study, build), build.arrays
    check_caches(study)
    if arrays and build.drives and build.stored.total_tb:
        check_shelves(study, build.stored, build.drives, arrays, build.added_shelves)
    volumes = volumes_for(study, build.stored, _parts_of_data(study, build))
    checkpoints = CheckpointModel(study)
    jobs = checkpoints.on(arrays) if arrays else []
    _say_what_staggering_saves(study, build)
    _say_if_readahead_matters(study, build)
    spread = range_of(study, arrays) if arrays else None
    widest = spread.widest if spread else None
    serving = ServingLimits(study)
    groups = [_group(study, x, serving.on(x, arrays) if x.serving else None) for x in study.groups]
    usable_tb = build.drives.usable_tb(arrays, build.added_shelves) if arrays and build.drives else None
    read_bytes_s = study.total(lambda group: group.mean(lambda load: load.samples_per_s * load.sample_bytes))
    samples_per_s = study.total(lambda group: group.mean(lambda load: load.samples_per_s))
    counts_samples = all(group.samples_per_s for group in groups)
    tokens = [group.tokens_per_s * group.servers for group in groups if group.tokens_per_s]
    storage = {name: storage_total(study, build, name) for name in ("units", "power_w", "price")}
    power_w, cost = (
        total_with_servers(study, name, storage[name]) if arrays and counts_samples else None
        for name in ("power_w", "price")
    )
    headroom, drop = _margins(study, build, ratio)
    return Sizing(
        server=_joined(" + ", [group.server for group in groups]),
        storage=study.storage.name if study.storage else "array",
        workload=_joined("; ", [group.workload for group in groups]),
        precision=_joined(", ", [group.precision for group in groups]),
        precision_applies=any(map(_precision_applies, study.groups)),
        servers_per_storage=int(ratio) if ratio.denominator == 1 else float(ratio),
        ratio=f"{ratio.denominator}:{ratio.numerator}" if ratio else None,
        ratio_holds_to=_ratio_holds_to(study, build, ratio),
        limited_by=build.limited_by,
        demand_gb_s=study.demand_gb_s / servers,
        supply_gb_s=study.supply_gb_s,
        samples_per_s=samples_per_s / servers if counts_samples else None,
        tokens_per_s=sum(tokens) / servers if len(tokens) == len(groups) else None,
        sample_bytes=read_bytes_s / samples_per_s if samples_per_s else None,
        demand_source=_demand_source(groups),
        supply_source=study.supply_source,
        supply_is_cited=bool(study.storage and study.supply_source == study.storage.sources.get("read_gb_s")),
        tier_source=tier_source(study),
        servers=servers,
        arrays=arrays,
        arrays_range=(spread.fewest, spread.most) if spread else None,
        narrow_by=widest.measurement if widest else None,
        narrowing_advice=widest.advice if widest else "",
        workload_arrays=_build_with(study, tier="none").arrays,
        shelves=build.shelves if arrays and build.drives else None,
        shelf=study.shelf.name if study.shelf and build.shelves else None,
        usable_tb=usable_tb,
        stored_tb=build.stored.total_tb or None,
        capacity_arrays=None if build.capacity_arrays is None else max(1, round_up(build.capacity_arrays)),
        clusters=build.clusters,
        smallest_cluster=build.cluster_sizes.smallest if build.cluster_sizes else None,
        largest_cluster=build.cluster_sizes.largest if build.cluster_sizes else None,
        large_system=bool(arrays and scaling_of(study, healthy=True).is_large(arrays)),
        failure=failure_of(study),
        volumes=volumes[0] if volumes else None,
        demand_headroom=headroom,
        build_headroom=_build_headroom(study, build),
        demand_drop_to_gain=drop,
        checkpoint_s=max((job.checkpoint_s for job in jobs), default=None),
        restore_s=max((job.restore_s for job in jobs), default=None),
        gpu_time_lost=sum(job.gpu_time_lost * job.servers for job in jobs) / study.training_servers if jobs else None,
        start_s=max((x.serving.start_s for x in groups if x.serving and x.serving.start_s), default=None),
        written_tb_per_day=written_tb_per_day(study, usable_tb),
        first_epoch=first_epoch(study, checkpoints.reads_left_gb_s(arrays)) if arrays else None,
        storage_units=round(storage["units"]) if storage["units"] else None,
        storage_power_w=storage["power_w"],
        storage_cost=storage["price"],
        currency=study.catalog.currency,
        power_w_per_1000_samples_s=None if power_w is None else power_w / samples_per_s * 1000,
        cost_per_1000_samples_s=None if cost is None else cost / samples_per_s * 1000,
        demand_arithmetic=_joined("; ", [group.demand_arithmetic for group in groups]),
        groups=groups,
        checkpoints=jobs,
        limits=[*speed_limits(study, build), *other_limits(study, build, volumes)],
        inputs=inputs_of(study.settings, study.catalog),
        warnings=study.figures.notices,
    )


def _parts_of_data(study: Study, build: Build) -> list[tuple[int, float]]:
    """For each size of cluster: how many there are, and the part of the data on one."""
    if not (sizes := build.cluster_sizes):
        return [(1, 1.0)]
    scaling, arrays = scaling_of(study), sum(size * count for size, count in sizes.by_size.items())
    return [(count, scaling.data_fraction(size, arrays, sizes.clusters)) for size, count in sizes.by_size.items()]


def _at_smallest_whole_build(study: Study, one_switch_pair: bool) -> Study:
    """As many servers as the smallest system feeds, or one if it feeds none."""
    per_array = _ratio(study, build_of(study, one_switch_pair))
    count = max(1, math.floor(per_array * (study.storage.min_arrays if study.storage else 1)))
    return replace(study, groups=[replace(study.groups[0], count=count)])


def _ratio(study: Study, build: Build) -> Fraction:
    """Whole servers for each array, as in vendors' tables. The build itself is not rounded to it."""
    return whole_ratio(min(servers_per_array(study, build, need) for need in build.needs))


def _ratio_holds_to(study: Study, build: Build, ratio: Fraction) -> int | None:
    if not (ratio and build.arrays):
        return None
    busy = max(need.arrays for need in build.needs if need.is_of_speed) / study.servers * float(ratio)
    return scaling_of(study).most_at(busy, int(arrays_for(study, build.tightest)))


def _build_with(study: Study, **changes: Any) -> Build:
    return build_of(replace(study, settings=replace(study.settings, **changes), figures=Figures()))


def _say_what_staggering_saves(study: Study, build: Build) -> None:
    if len(study.jobs) < 2 or not build.arrays:
        return
    if (staggered := _build_with(study, stagger_checkpoints=True).arrays) and staggered < build.arrays:
        study.figures.warn(
            Code.UNSTAGGERED,
            "This build lets the jobs write their checkpoints at the same time. If they always took turns, "
            f"{plural(staggered, 'array')} would do.",
            f"If they do, give {bare(study.where, 'stagger_checkpoints')}. "
            f"If they are really one job, give {bare(study.where, 'job')}.",
        )


def _say_if_readahead_matters(study: Study, build: Build) -> None:
    """Warns of a readahead that was assumed, unless a large one would leave the build as it is."""

    def at_most(load: ServerLoad) -> ServerLoad:
        return replace(load, amplification=max(load.most_amplification or 0, load.amplification))

    if not (loads := [load for group in study.groups for load in group.loads if load.most_amplification]):
        return
    groups = [replace(group, loads=list(map(at_most, group.loads))) for group in study.groups]
    if build.arrays and _build_with(replace(study, groups=groups)).arrays == build.arrays:
        return
    for load in loads:
        study.figures.warn(
            Code.READ_AMPLIFICATION,
            f"{workload_in_words(load.name, 'The')} fetches {load.amplification:.3g} times the bytes that it uses, at "
            f"Linux's usual readahead of "
            f"{MountSizes().readahead_bytes >> 10} KiB, and {load.most_amplification:,.1f} times at "
            f"{LARGE_READAHEAD_BYTES >> 20} MiB.",
            f"Give your mount's as {bare(study.where, 'readahead')}.",
        )


def _margins(study: Study, build: Build, ratio: Fraction) -> tuple[float | None, float | None]:
    """How far demand may rise at this ratio, and how far it must fall for the next better one."""
    if not ratio:
        return None, None
    exact, fixed = (
        min((servers_per_array(study, build, x) for x in build.needs if x.grows_with_demand == grows), default=math.inf)
        for grows in (True, False)
    )
    better = ratio + 1 if ratio >= 1 else Fraction(1, math.ceil(1 / ratio) - 1)
    drop = 1 - exact / better if exact < better <= fixed + 1e-9 else None
    return _within_links(build, exact / ratio - 1), drop


def _build_headroom(study: Study, build: Build) -> float | None:
    """How far demand may rise on the arrays that are bought, which may be more than the ratio asks for."""
    if not build.arrays:
        return None
    busy = max(need.arrays for need in build.needs if need.grows_with_demand)
    return _within_links(build, scaling_of(study).in_effect(build.arrays) / busy - 1)


def _within_links(build: Build, headroom: float) -> float:
    """No number of arrays gives a server more than its own links carry."""
    return max(0.0, min([headroom, *(need.headroom for need in build.needs if need.headroom is not None)]))


def _precision_applies(group: Group) -> bool:
    """Whether the rate was looked up for the precision. A language model's rate is for FP8 in either case."""
    given = group.settings.demand or group.settings.server_rate or group.settings.demand_from
    return not given and not all(load.tokens_per_s for load in group.loads)


def _group(study: Study, group: Group, serving: Serving | None) -> ServerGroup:
    terms = (f"{x.fraction:.3g} x {_reads_of(x)}" if x.fraction < 1 else _reads_of(x) for x in group.loads)
    cold = " + ".join(terms)
    if group.cache_share:
        cold = f"({cold}) x {group.uncached:.3g} not cached"
    # Bytes a second that were given or watched are the demand itself, and take no arithmetic.
    counts_samples = not serving and all(load.counts_samples for load in group.loads)
    demand = format_gb_s(group.demand_gb_s)
    is_text = not serving and all(load.tokens_per_s for load in group.loads)
    return ServerGroup(
        name=group.settings.name,
        owned=group.settings.owned,
        server=group.server.name,
        servers=group.count,
        workload=group.work,
        precision=group.settings.precision,
        cache_share=group.cache_share,
        has_tier=has_tier(study, group.server),
        samples_per_s=group.mean(lambda load: load.samples_per_s) if counts_samples else None,
        tokens_per_s=group.mean(lambda load: known(load.tokens_per_s)) if is_text else None,
        demand_gb_s=group.demand_gb_s,
        demand_arithmetic=f"{cold} = {demand}" if counts_samples or group.cache_share else demand,
        demand_sources={group.work: serving.traffic_source} if serving else {x.name: x.source for x in group.loads},
        from_records={x.name: x.from_record + _recorded_checkpoints(group, x) for x in group.loads if x.from_record},
        serving=serving,
    )


def _recorded_checkpoints(group: Group, load: ServerLoad) -> str:
    """Says which of the checkpoints' figures are the record's, and were not given."""
    workload, settings, parts = known(load.workload), group.settings, []
    if workload.checkpoint_bytes and not settings.checkpoint:
        parts.append(f"size of {format_bytes(workload.checkpoint_bytes)}")
    if workload.checkpoint_every and not settings.checkpoint_every and (parts or settings.checkpoint):
        parts.append(f"interval of {format_duration(workload.checkpoint_every)}")
    return f" The record also gives the checkpoints' {' and their '.join(parts)}." if parts else ""


def _reads_of(load: ServerLoad) -> str:
    if not load.counts_samples:
        return format_gb_s(load.gb_s)
    readahead = f" x {load.amplification:.3g} for readahead" if load.amplification >= 1.005 else ""
    if tokens := load.tokens_per_s:
        return f"{tokens:,.0f} tokens/s x {load.samples_per_s * load.sample_bytes / tokens:.3g} B{readahead}"
    return f"{load.samples_per_s:,.0f} samples/s x {format_bytes(load.sample_bytes, 4)}{readahead}"


def _demand_source(groups: list[ServerGroup]) -> str:
    """Where there are several sources, each says what it is the source of."""
    sources = [(f"{group.server} on {name}", x) for group in groups for name, x in group.demand_sources.items()]
    if len({source for _, source in sources}) == 1:
        return sources[0][1]
    return _joined(". ", [f"For the {subject}: {source}" for subject, source in sources])


def _joined(separator: str, names: list[str]) -> str:
    return separator.join(dict.fromkeys(names))


def storage_total(study: Study, build: Build, name: str) -> float | None:
    """Adds up a figure over the arrays, their shelves and their core. It is None if any of them lacks the figure."""
    if study.storage is None or build.arrays is None:
        return None
    parts: list[tuple[Racked, int]] = [(study.storage, build.arrays)]
    # An array's price includes the shelves that come with it.
    if study.shelf and (shelves := build.added_shelves if name == "price" else build.shelves):
        parts.append((study.shelf, shelves))
    if core := study.core:
        parts.append((core, 1))
    if lacking := [entry for entry, _ in parts if getattr(entry, name) is None]:
        if len(lacking) < len(parts):
            study.figures.warn(_code(name), f"The {lacking[0].name} has no {name}, so the storage has no total.")
        return None
    return float(sum(study.figures.get(entry, name) * count for entry, count in parts))


def _code(name: str) -> Code:
    return Code.NO_PRICE if name == "price" else Code.UNKNOWN


def total_with_servers(study: Study, name: str, of_storage: float | None) -> float | None:
    """Adds the servers' figure to the storage's total. An unknown figure is never counted as 0 without a word."""
    lacking = [group.server for group in study.groups if getattr(group.server, name) is None]
    of_servers = None if lacking else study.total(lambda group: study.figures.get(group.server, name))
    if of_servers is not None and of_storage is not None:
        return of_servers + of_storage
    if name == "power_w" and of_servers:
        fact = "The storage's power is not known, so the power given is the servers' alone."
        study.figures.warn(Code.POWER_INCOMPLETE, fact)
        return of_servers
    if name == "power_w" or of_servers is not None:
        unknown = lacking[0].name if lacking else "storage"
        study.figures.warn(_code(name), f"The {unknown} has no {name}, so there is no total.")
    return None
