"""The limits as a result lists them, with a warning for each that could not be checked."""

import math
from collections.abc import Iterator

from feedcheck.base.units import TB, all_of, format_bytes, format_gb_s, percent, plural
from feedcheck.runs.codes import Code
from feedcheck.sizing.bandwidth import loses_a_node, reads_through_links
from feedcheck.sizing.build import CAPACITY, SMALLEST_SYSTEM, Build, exact_arrays_for, servers_per_array
from feedcheck.sizing.capacity import capacity_in_words, round_up
from feedcheck.sizing.limits import Need
from feedcheck.sizing.record import SizingLimit
from feedcheck.sizing.scaling import FRACTION_BEYOND, PROPORTIONAL_GB_S, scaling_of
from feedcheck.sizing.study import Study

LARGE_SYSTEM = "large system"


def speed_limits(study: Study, build: Build) -> Iterator[SizingLimit]:
    yield from (_stated(study, build, need) for need in build.needs)
    if loses_a_node(study):
        why = "One node may be down, so each limit on speed takes a spare node in each cluster."
        yield SizingLimit(name="failed node", arithmetic=why)
    if build.arrays and scaling_of(study, healthy=True).is_large(build.arrays):
        yield SizingLimit(name=LARGE_SYSTEM, arithmetic=_large_system(study, build.arrays))


def _stated(study: Study, build: Build, need: Need) -> SizingLimit:
    arrays, scaling, spares, why = exact_arrays_for(study, need), scaling_of(study), 0, need.why
    takes_arrays = 0 < arrays < math.inf
    if takes_arrays and need.is_of_speed:
        spares = scaling.spare_nodes * scaling.clusters(arrays)
        if arrays - spares >= need.arrays + 0.005:
            why += f" That is {need.arrays:,.2f} arrays at their full rate, which a large system does not give."
    return SizingLimit(
        name=need.name,
        servers=round(servers_per_array(study, build, need), 9) if arrays else None,
        arrays=arrays if takes_arrays else None,
        spare_arrays=spares,
        arithmetic=why,
        headroom=need.headroom,
    )


def _large_system(study: Study, arrays: int) -> str:
    scaling, gb_s = scaling_of(study, healthy=True), reads_through_links(study).healthy_gb_s
    in_effect = scaling.in_effect(arrays)
    scope = "cluster" if scaling.clusters(arrays) == scaling.clusters_that_fit(arrays) else "system"
    return (
        f"Beyond {format_gb_s(PROPORTIONAL_GB_S)} of reads in one {scope}, only {percent(FRACTION_BEYOND)} of the "
        f"rated bandwidth is counted, as published results show. With nothing down, these {arrays:,} arrays therefore "
        f"count as {in_effect:,.2f} for reads and for writes, and read {format_gb_s(in_effect * gb_s)} in place of "
        f"{format_gb_s(arrays * gb_s)}."
    )


def other_limits(study: Study, build: Build, volumes: tuple[int, str] | None) -> Iterator[SizingLimit]:
    """Capacity, volumes, the smallest system and clusters. `volumes` is what `volumes_for` gave."""
    storage, figures = study.storage, study.figures
    if build.stored.total_tb and build.drives:
        why = capacity_in_words(study, build.stored, build.drives)
        if build.dearer:
            arrays, shelves = build.dearer
            why += f" At these prices, more arrays cost less than {arrays:,} with {shelves:,} added shelves."
        yield SizingLimit(name=CAPACITY, arrays=build.capacity_arrays or None, arithmetic=why)
    elif build.stored.total_tb:
        unknown = f"The {storage.name}'s capacity is not known" if storage else "No array from the catalog is named"
        fact = f"{unknown}, so it was not checked that {format_bytes(build.stored.total_tb * TB)} will fit."
        if build.capacity_arrays:
            full = f"The data takes {plural(round_up(build.capacity_arrays), 'array')} full of shelves"
            fact = f"{unknown}. {full}, not counted here."
            yield SizingLimit(name=CAPACITY, arrays=build.capacity_arrays, arithmetic=f"{full}.")
        figures.warn(Code.UNCHECKED, fact, "Give its capacity_tb in a catalog file.")
    if volumes:
        yield SizingLimit(name="FlexGroup", arithmetic=volumes[1])
    if storage is None or build.arrays is None:
        return
    if build.shelves:
        figures.get(study.shelf, "capacity_tb")  # For its warning, if this figure is assumed.
    is_full = build.limited_by == CAPACITY
    if is_full and build.drives and bool(storage.shelf) != bool(storage.max_capacity_tb or storage.cluster_shelves):
        fact = f"The {storage.name} was given no more shelves, since it is not known which or how many it takes."
        figures.warn(Code.SHELVES, fact, "Give both its shelf and its max_capacity_tb in a catalog file.")
    if is_full and build.drives and not (storage.shelf or storage.max_capacity_tb):
        holds = format_bytes(build.drives.array_tb * TB)
        fact = f"Each {storage.name} is taken to hold {holds}. With larger drives, fewer would do."
        figures.warn(Code.DRIVES, fact, "Give the capacity_tb that you are quoted in a catalog file.")
    if storage.min_arrays > 1 or storage.array_step > 1:
        least, step = figures.get(storage, "min_arrays"), figures.get(storage, "array_step")
        why = f"The smallest system has {least}, and it grows by {step} at a time."
        arrays_needed = least if build.limited_by == SMALLEST_SYSTEM else None
        yield SizingLimit(name=SMALLEST_SYSTEM, arrays=arrays_needed, arithmetic=why)
    if build.clusters and build.arrays > 1:
        why = _clusters_in_words(study, build)
        yield SizingLimit(name="cluster", arithmetic=why)
        if build.clusters > 1:
            figures.warn(Code.CLUSTERS, why)


def _clusters_in_words(study: Study, build: Build) -> str:
    """Says which limit splits the build into clusters, and how the data must be divided for the figures to hold."""
    assert study.storage and build.arrays and build.cluster_sizes
    scaling, sizes = scaling_of(study), build.cluster_sizes
    storage, figure = study.storage, "cluster_shelves"
    if sizes.clusters > scaling.clusters_that_fit(build.arrays):
        limit = f"{storage.cluster_shelves:,} shelves"
    elif scaling.shares_shelves and scaling.cluster_arrays <= (storage.cluster_arrays or math.inf) - scaling.array_step:
        limit = f"{storage.cluster_shelves:,} shelves, which keep {scaling.cluster_arrays:,} arrays reading"
    else:
        limit, figure = f"{storage.cluster_arrays:,} arrays", "cluster_arrays"
    holds = f"A cluster {'is assumed to hold' if figure in study.storage.assumed else 'holds'} at most {limit}"
    if sizes.clusters == 1:
        return f"{holds}, so this build is 1 cluster."
    kinds = sizes.by_size
    if not sizes.larger:
        made_of, parts = f" of {sizes.smallest:,} arrays each", "evenly among them"
    else:
        made_of = ": " + all_of([f"{count:,} with {plural(size, 'array')}" for size, count in kinds.items()])
        shares = [f"{size / build.arrays * 100:.3g} % to a cluster of {size:,}" for size in kinds]
        parts = f"in proportion to their arrays: {all_of(shares)}"
        if scaling.shares_shelves:
            parts = "evenly among them. Each is counted as the smallest"
    return (
        f"{holds}, so this build is {sizes.clusters:,} clusters{made_of}. No volume spans two of them, so the data, "
        f"the reads and each checkpoint must be divided {parts}."
    )
