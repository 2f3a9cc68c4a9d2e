"""From the limits to a build: so many arrays and shelves, and the one limit that set them."""

import math
from dataclasses import dataclass
from fractions import Fraction

from feedcheck.sizing.capacity import Drives, Stored, drives_of, fewest_arrays_for, round_up, stored_by
from feedcheck.sizing.checkpoints import CHECKPOINT_WRITES, CheckpointModel
from feedcheck.sizing.limits import Need, read_needs, switch_ports
from feedcheck.sizing.study import Study

CAPACITY, SMALLEST_SYSTEM = "capacity", "the smallest system"


@dataclass(frozen=True)
class Build:
    needs: list[Need]
    #: The limit on speed that asks for the most arrays.
    tightest: Need
    limited_by: str
    #: None if no number of arrays would do.
    arrays: int | None
    #: The arrays that speed alone would take, and those that capacity alone would.
    speed_arrays: int | None
    capacity_arrays: int | None
    #: The shelves besides those that come with the arrays.
    added_shelves: int
    stored: Stored
    drives: Drives | None
    clusters: int | None

    @property
    def arrays_in_effect(self) -> float:
        """If some arrays hold more of the data than others, the fullest sets the pace of all."""
        assert self.arrays
        if not (self.drives and self.stored.total_tb):
            return self.arrays
        return 1 / self.drives.share_of_fullest(self.arrays, self.added_shelves)

    @property
    def shelves(self) -> int:
        return self.added_shelves + (self.arrays or 0) * (self.drives.included_shelves if self.drives else 0)


def whole_ratio(servers: float) -> Fraction:
    """Servers for each array: whole servers, or one server for whole arrays."""
    if (whole := -round_up(-servers)) >= 1:
        return Fraction(whole)
    return Fraction(1, round_up(1 / servers)) if servers else Fraction(0)


def needs_of(study: Study, one_switch_pair: bool = False) -> list[Need]:
    return [*read_needs(study), *CheckpointModel(study).needs(), *(switch_ports(study) if one_switch_pair else ())]


def arrays_for(study: Study, need: Need) -> float:
    """A whole number, or infinity. Servers of one kind go to an array in whole numbers, as in vendors' ratios."""
    if need.arrays in (0, math.inf):
        return need.arrays
    if need.steady and len(study.groups) == 1:
        return math.ceil(study.servers / whole_ratio(study.servers / need.arrays))
    return round_up(need.arrays)


def tightest_of(study: Study, needs: list[Need]) -> Need:
    def tightness(need: Need) -> tuple[float, Fraction, bool, float]:
        ratio = whole_ratio(study.servers / need.arrays) if need.arrays else Fraction(10**18)
        # The checkpoints' limit includes the reads', and is named only if they cost a whole server or array.
        return arrays_for(study, need), -ratio, need.name != CHECKPOINT_WRITES, need.arrays

    return max(needs, key=tightness)


def as_sold(study: Study, arrays: int) -> int:
    """Rounds up to the smallest system, and from there in the steps by which it grows."""
    least, step = (study.storage.min_arrays, study.storage.array_step) if study.storage else (1, 1)
    return least + max(0, math.ceil((arrays - least) / step)) * step


def build_of(study: Study, one_switch_pair: bool = False) -> Build:
    needs, stored, drives = needs_of(study, one_switch_pair), stored_by(study), drives_of(study)
    tightest = tightest_of(study, needs)
    for_capacity = None
    if stored.total_tb:
        for_capacity = drives.arrays_for(stored.total_tb) if drives else fewest_arrays_for(study, stored.total_tb)
    if tightest.arrays == math.inf:
        return Build(needs, tightest, tightest.name, None, None, for_capacity, 0, stored, drives, None)
    for_speed, least = int(arrays_for(study, tightest)), as_sold(study, 1)
    arrays = as_sold(study, max(for_speed, for_capacity or 0))
    if for_speed < least == arrays:
        limited_by = SMALLEST_SYSTEM
    else:
        limited_by = CAPACITY if (for_capacity or 0) > for_speed else tightest.name
    added = drives.shelves_to_add(stored.total_tb, arrays, max(need.arrays for need in needs)) if drives else 0
    clusters = _clusters(study, arrays, added)
    return Build(needs, tightest, limited_by, arrays, for_speed, for_capacity, added, stored, drives, clusters)


def _clusters(study: Study, arrays: int, shelves: int) -> int | None:
    if arrays == 1:
        return 1
    if not study.storage or not (most := study.figures.get(study.storage, "cluster_arrays")):
        return None
    return max(round_up(arrays / most), round_up(shelves / (study.storage.cluster_shelves or math.inf)))
