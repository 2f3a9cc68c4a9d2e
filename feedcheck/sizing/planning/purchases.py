"""When each array and shelf is needed, as the servers come. What one phase has bought, every later one keeps."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise

from feedcheck.base.errors import InputError
from feedcheck.base.measured import known
from feedcheck.base.units import plural
from feedcheck.runs.codes import Code
from feedcheck.sizing.build import Build, arrays_for, build_of, needs_of, with_arrays
from feedcheck.sizing.capacity import round_up
from feedcheck.sizing.scaling import scaling_of
from feedcheck.sizing.study import Study

MAX_ARRAYS = 5000


@dataclass
class BoughtArray:
    #: Servers are numbered from 1.
    needed_from: int
    #: The number of the server in the middle of those that it feeds.
    near: float
    cluster: int
    #: For each of the shelves that are added to it, the first server that needs it.
    shelves: list[int] = field(default_factory=list)


@dataclass
class Purchases:
    arrays: list[BoughtArray] = field(default_factory=list)
    #: For each cluster whose arrays share their shelves: the first server that needs each shelf.
    shared_shelves: list[list[int]] = field(default_factory=list)


def purchases_of(study: Study, phase_ends: list[int]) -> Purchases:
    """`phase_ends` has the servers after each phase, and ends with all of the study's."""
    finished = build_of(study)
    _feasible(finished, study.servers)
    bought = Purchases()
    for (before, end), (phase, alone) in zip(pairwise([0, *phase_ends]), _phases(study, phase_ends), strict=True):
        _feasible(alone, end)
        build = _on_the_way_to(finished, alone, phase, bought)
        if known(build.arrays) > max(len(bought.arrays), known(alone.arrays)):
            study.figures.warn(
                Code.EARLY_ARRAYS,
                f"With {plural(end, 'server')}, the site has {build.arrays:,} arrays where {alone.arrays:,} with more "
                "shelves would do. The finished site needs these arrays, and would not need those shelves.",
            )
        _buy(bought, study, build, before, end)
    return bought


def _phases(study: Study, phase_ends: list[int]) -> list[tuple[Study, Build]]:
    """Each phase's study, and the build that it would have alone.

    No array moves to another cluster, so a phase's clusters may be no larger than those of any later phase.
    """
    phases: list[tuple[Study, Build]] = []
    for end in reversed(phase_ends):
        phase = study.first_servers(end)
        build = build_of(phase)
        phases.insert(0, (phase, build))
        if study.storage and build.cluster_sizes and build.cluster_sizes.clusters > 1:
            study = replace(study, storage=replace(study.storage, cluster_arrays=build.cluster_sizes.largest))
    return phases


def _on_the_way_to(finished: Build, alone: Build, phase: Study, bought: Purchases) -> Build:
    """Fits the build that a phase would have alone to the finished site's, so that nothing is bought in vain.

    All arrays have as many shelves as each other in every phase, and never more than they have in the end. Where the
    data needs more room than that, the phase buys arrays early.
    """
    drives, stored_tb = alone.drives, alone.stored.total_tb
    if not (drives and drives.shelf_tb and stored_tb) or drives.cluster_shelves:
        return alone
    assert alone.arrays and finished.arrays and phase.storage
    for_data = round_up(drives.arrays_for(stored_tb, finished.added_shelves // finished.arrays))
    build = with_arrays(phase, alone, max(len(bought.arrays), min(alone.arrays, finished.arrays), for_data))
    kept = known(build.arrays) * len(bought.arrays[0].shelves) if bought.arrays else 0
    return replace(build, added_shelves=max(kept, build.added_shelves))


def _feasible(build: Build, servers: int) -> int:
    """Gives the build's arrays, or says why a plan cannot be made of it."""
    if build.arrays is None:
        raise InputError(
            f"with {plural(servers, 'server')}, no number of arrays is enough, because of the {build.limited_by}. "
            f"{build.tightest.why} Choose other hardware, or ask less of it."
        )
    if build.arrays > MAX_ARRAYS or build.shelves > MAX_ARRAYS:
        raise InputError(
            f"it needs {build.arrays:,} arrays and {build.shelves:,} shelves, over the limit of {MAX_ARRAYS:,} each. "
            "Plan a hall at a time."
        )
    return build.arrays


def _buy(bought: Purchases, study: Study, build: Build, before: int, end: int) -> None:
    """Adds what one phase lacks of its `build`. That phase takes the site from `before` servers to `end`."""
    owned = len(bought.arrays)
    clusters = _clusters(bought, study, build, max(_feasible(build, end), owned))
    total = owned + len(clusters)
    shared = bool(build.drives and build.drives.cluster_shelves)
    shelves = [0] * total if shared else _dealt([0] * total, build.added_shelves)
    starts = _starts(study, before, end, owned, total, _arrays_that_hold_the_data(build, shelves))
    for number, (start, cluster) in enumerate(zip(starts, clusters, strict=True)):
        bought.arrays.append(BoughtArray(start, before + (number + 0.5) / len(starts) * (end - before), cluster))
    for array, count in zip(bought.arrays, shelves, strict=True):
        array.shelves += [max(array.needed_from, before + 1)] * (count - len(array.shelves))
    if shared:
        assert build.drives
        sizes = _cluster_sizes(bought)
        bought.shared_shelves += [[] for _ in sizes[len(bought.shared_shelves) :]]
        least = [
            max(len(own), math.ceil(size * build.drives.shelves_per_array), 1)
            for own, size in zip(bought.shared_shelves, sizes, strict=True)
        ]
        for own, count in zip(bought.shared_shelves, _dealt(least, build.added_shelves), strict=True):
            own += [before + 1] * (count - len(own))


def _arrays_that_hold_the_data(build: Build, shelves: list[int]) -> int:
    """Counts the arrays that the first server already needs, since it may read any of the data."""
    if not build.drives:
        return 1
    if build.drives.cluster_shelves:
        return len(shelves) if (build.clusters or 1) > 1 else 1
    held_tb = 0.0
    for count, own in enumerate(shelves, start=1):
        held_tb += build.drives.usable_tb(1, own)
        if held_tb >= build.stored.total_tb:
            return count
    return len(shelves)


def _starts(study: Study, before: int, end: int, owned: int, total: int, least: int) -> list[int]:
    """For each array that this phase adds, the first server that needs it."""
    starts: list[int] = []
    for servers in range(before + 1, end):
        if owned + len(starts) == total:
            break
        part = study.first_servers(servers)
        # So few servers may be unable to write a whole checkpoint in time, whatever the arrays.
        counts = (arrays_for(part, need) for need in needs_of(part) if need.arrays < math.inf)
        needed = min(total, scaling_of(part).arrays_to_buy(0, max(least, *counts)))
        starts += [servers] * (needed - owned - len(starts))
    return starts + [end] * (total - owned - len(starts))


def _clusters(bought: Purchases, study: Study, build: Build, total: int) -> list[int]:
    """For each array that this phase adds, its cluster. Clusters are kept even, and none is smaller than is sold."""
    assert study.storage
    sizes = _cluster_sizes(bought)
    old = sizes + [0] * ((build.clusters or 1) - len(sizes))
    new = _dealt([max(size, study.storage.min_arrays) for size in old], total, study.storage.array_step)
    return [cluster for cluster, count in enumerate(new) for _ in range(count - old[cluster])]


def _cluster_sizes(bought: Purchases) -> list[int]:
    clusters = [array.cluster for array in bought.arrays]
    return [clusters.count(cluster) for cluster in range(max(clusters, default=-1) + 1)]


def _dealt(counts: list[int], total: int, step: int = 1) -> list[int]:
    """Raises the lowest of the counts by `step`, again and again, until they add up to `total` or more."""
    counts = list(counts)
    for _ in range(math.ceil((total - sum(counts)) / step)):
        counts[counts.index(min(counts))] += step
    return counts
