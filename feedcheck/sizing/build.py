"""From the limits to a build: so many arrays and shelves, and the one limit that set them."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from feedcheck.sizing.capacity import Drives, Stored, drives_of, fewest_arrays_for, prices_of, round_up, stored_by
from feedcheck.sizing.checkpoints import CheckpointModel
from feedcheck.sizing.limits import Need, read_needs, switch_ports
from feedcheck.sizing.scaling import ClusterSizes, Scaling, scaling_of
from feedcheck.sizing.serving import ServingLimits
from feedcheck.sizing.study import Study
from feedcheck.sizing.tiers import reference_architecture

CAPACITY, SMALLEST_SYSTEM = "capacity", "the smallest system"


@dataclass(frozen=True)
class Build:
    needs: list[Need]
    #: The limit on speed that asks for the most arrays.
    tightest: Need
    limited_by: str
    #: None if no number of arrays would do.
    arrays: int | None
    #: The arrays that capacity alone would take, not rounded.
    capacity_arrays: float | None
    #: The shelves besides those that come with the arrays.
    added_shelves: int
    stored: Stored
    drives: Drives | None
    #: None if there are several arrays, and it is not known how many a cluster takes.
    cluster_sizes: ClusterSizes | None
    #: If more arrays were chosen because they cost less than shelves: the arrays and added shelves that would also do.
    dearer: tuple[int, int] | None = None

    @property
    def clusters(self) -> int | None:
        return self.cluster_sizes.clusters if self.cluster_sizes else None

    @property
    def shelves(self) -> int:
        return self.added_shelves + (self.arrays or 0) * (self.drives.included_shelves if self.drives else 0)


def whole_ratio(servers: float) -> Fraction:
    """Servers for each array: whole servers, or one server for whole arrays."""
    # This rounds down, but keeps a whole number that floating point has made a little too small.
    if (whole := -round_up(-servers)) >= 1:
        return Fraction(whole)
    return Fraction(1, round_up(1 / servers)) if servers else Fraction(0)


def needs_of(study: Study, one_switch_pair: bool = False) -> list[Need]:
    serving = ServingLimits(study).needs() if any(group.serving for group in study.groups) else ()
    needs = [*read_needs(study), *serving, *CheckpointModel(study).needs()]
    needs += reference_architecture(study)
    return [*needs, *switch_ports(study)] if one_switch_pair else needs


def exact_arrays_for(study: Study, need: Need) -> float:
    """The arrays that meet a limit, in a system that scales as this one does. It is not rounded."""
    return scaling_of(study).arrays_for(need.arrays) if need.is_of_speed else need.arrays


def arrays_for(study: Study, need: Need) -> float:
    """The arrays to buy for one limit, or infinity. Only the total is rounded, and not the servers of each array."""
    exact = exact_arrays_for(study, need)
    return exact if exact in (0, math.inf) else _arrays_to_buy(scaling_of(study), [need])


def _arrays_to_buy(scaling: Scaling, needs: list[Need], at_least: float = 1) -> int:
    in_effect = max((need.arrays for need in needs if need.is_of_speed), default=0)
    for_ports = max((need.arrays for need in needs if not need.is_of_speed), default=0)
    return scaling.arrays_to_buy(in_effect, max(at_least, for_ports))


def servers_per_array(study: Study, build: Build, need: Need) -> float:
    """The servers that each array could feed under this limit, in a system of the size that speed takes."""
    if not need.arrays:
        return math.inf
    efficiency = 1.0
    if build.arrays and need.is_of_speed:
        arrays = int(arrays_for(study, build.tightest))
        efficiency = scaling_of(study).in_effect(arrays) / arrays
    return 0 if exact_arrays_for(study, need) == math.inf else study.servers / need.arrays * efficiency


def build_of(study: Study, one_switch_pair: bool = False) -> Build:
    needs, stored, drives = needs_of(study, one_switch_pair), stored_by(study), drives_of(study)
    tightest = max(needs, key=lambda need: (exact_arrays_for(study, need), need.arrays))
    for_speed, for_capacity = exact_arrays_for(study, tightest), None
    if stored.total_tb:
        for_capacity = drives.arrays_for(stored.total_tb) if drives else fewest_arrays_for(study, stored.total_tb)
    if for_speed == math.inf:
        return Build(needs, tightest, tightest.name, None, for_capacity, 0, stored, drives, None)
    scaling, needed = scaling_of(study), max(1, round_up(max(for_speed, for_capacity or 0)))
    arrays = _arrays_to_buy(scaling, needs, 1 if scaling.shares_shelves else for_capacity or 1)
    added = drives.shelves_to_add(stored.total_tb, arrays, scaling.clusters(arrays)) if drives else 0
    dearer = None
    if drives and (cheapest := _cheapest(study, needs, drives, stored, arrays)) > arrays:
        dearer, arrays = (arrays, added), cheapest
        added = drives.shelves_to_add(stored.total_tb, arrays, scaling.clusters(arrays))
        for_capacity = drives.arrays_for(stored.total_tb, added // arrays)
    if needed < scaling.min_arrays == arrays:
        limited_by = SMALLEST_SYSTEM
    else:
        limited_by = CAPACITY if (for_capacity or 0) > for_speed else tightest.name
    sizes = scaling.sizes(arrays)
    known = arrays == 1 or study.figures.get(study.storage, "cluster_arrays") or sizes.clusters > 1
    return Build(
        needs, tightest, limited_by, arrays, for_capacity, added, stored, drives, sizes if known else None, dearer
    )


def with_arrays(study: Study, build: Build, at_least: int) -> Build:
    """The build for the same limits with so many arrays or a few more, and the shelves that those need."""
    scaling = scaling_of(study)
    arrays = _arrays_to_buy(scaling, build.needs, at_least)
    sizes = scaling.sizes(arrays)
    added = build.drives.shelves_to_add(build.stored.total_tb, arrays, sizes.clusters) if build.drives else 0
    return replace(build, arrays=arrays, added_shelves=added, cluster_sizes=sizes)


def _cheapest(study: Study, needs: list[Need], drives: Drives, stored: Stored, fewest: int) -> int:
    """The number of arrays that costs the least together with its shelves. More arrays need fewer shelves."""
    if drives.cluster_shelves or not study.weighs_prices or not (prices := prices_of(study)):
        return fewest
    array_price, shelf_price = prices
    # An array that comes without drives needs at least one shelf.
    shelves_each, scaling = range(0 if drives.array_tb else 1, drives.most_added + 1), scaling_of(study)
    counts = {_arrays_to_buy(scaling, needs, max(fewest, drives.arrays_for(stored.total_tb, x))) for x in shelves_each}
    return min(
        sorted({fewest, *counts}),
        key=lambda arrays: arrays * array_price + drives.shelves_to_add(stored.total_tb, arrays) * shelf_price,
    )
