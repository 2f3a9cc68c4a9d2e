"""What must be stored, and the arrays and shelves that hold it."""

import math
from dataclasses import dataclass

from feedcheck.base.units import GB, TB, all_of, format_bytes, percent, plural
from feedcheck.runs.codes import Code
from feedcheck.sizing.groups import bare
from feedcheck.sizing.study import Study

#: No source gives the fraction of raw capacity that is usable, so this one is assumed, and said to be.
_USABLE_FRACTION = 0.7
#: An array with more shelves than this gets a warning, and so does a build that is fuller than this.
_MOST_DIRECT_SHELVES, NEARLY_FULL = 4, 0.9


def round_up(count: float) -> int:
    """Rounds up, but keeps a whole number that floating point has made a little too large."""
    return math.ceil(count - 1e-9)


@dataclass(frozen=True)
class Stored:
    #: After its growth.
    dataset_bytes: float
    checkpoint_bytes: float
    kv_bytes: float
    #: One copy of each model that is served.
    weight_bytes: float

    @property
    def total_tb(self) -> float:
        return (self.dataset_bytes + self.checkpoint_bytes + self.kv_bytes + self.weight_bytes) / TB


def stored_by(study: Study) -> Stored:
    """Besides the checkpoints that are kept, there must be room for the one that is being written."""
    settings = study.settings
    models = {(x.serving.model.name, x.serving.model.weight_bytes) for x in study.groups if x.serving}
    return Stored(
        (settings.dataset_size or 0) * (1 + settings.data_growth) ** settings.years,
        sum(job.checkpoint_gb * GB * ((job.settings.checkpoints_kept or 1) + 1) for job in study.jobs),
        study.total(lambda group: group.serving.store_bytes if group.serving else 0),
        sum(weight_bytes for _, weight_bytes in models),
    )


@dataclass(frozen=True)
class Drives:
    """How a kind of array holds data. Its capacities are usable ones."""

    #: Of one array as it is first bought, with the shelves that come with it.
    array_tb: float
    included_shelves: int = 0
    shelf_tb: float = 0
    #: The most that can be added to one array, if each has its own shelves.
    most_added: int = 0
    #: If the arrays share their shelves: the most in a cluster, the fewest arrays in one, and the shelves that it
    #: takes to keep one array reading at its full rate.
    cluster_shelves: int | None = None
    cluster_min_arrays: int = 1
    shelves_per_array: float = 0

    def usable_tb(self, arrays: int, added_shelves: int) -> float:
        return arrays * self.array_tb + added_shelves * self.shelf_tb

    def clusters_for(self, tb: float) -> int:
        """The fewest clusters whose shared shelves hold this much."""
        return max(1, round_up(tb / self.shelf_tb / self.cluster_shelves)) if self.cluster_shelves else 1

    def arrays_for(self, tb: float, shelves_each: int | None = None) -> float:
        """The arrays that hold this, not rounded, with so many added shelves each or else all that they can take."""
        if not self.cluster_shelves:
            return tb / self.usable_tb(1, self.most_added if shelves_each is None else shelves_each)
        clusters = self.clusters_for(tb)
        # Shared shelves ask for nodes only when they no longer fit in one cluster.
        return self.cluster_min_arrays * clusters if clusters > 1 else 0

    def shelves_that_hold(self, tb: float, arrays: int) -> int:
        return max(0, round_up((tb - arrays * self.array_tb) / self.shelf_tb))

    def shelves_to_add(self, tb: float, arrays: int, clusters: int = 1) -> int:
        if not self.shelf_tb:
            return 0
        added = self.shelves_that_hold(tb, arrays)
        if self.cluster_shelves:
            to_read = round_up(math.ceil(arrays / clusters) * self.shelves_per_array)
            return clusters * max(math.ceil(added / clusters), to_read, 1)
        # An array with one more shelf than the others would hold more of the data, and set the pace of them all.
        return arrays * math.ceil(added / arrays)


def drives_of(study: Study) -> Drives | None:
    """None if the array's capacity is not known."""
    storage, shelf, figures = study.storage, study.shelf, study.figures
    if not storage or storage.capacity_tb is None or not (storage.capacity_tb or (shelf and storage.cluster_shelves)):
        return None
    if not (usable := figures.get(storage, "usable_share")):
        usable = _USABLE_FRACTION
        figures.assume(f"{percent(usable)} of raw capacity is usable, with no savings from compression")
    raw_tb = figures.get(storage, "capacity_tb")
    if shelf is None:
        return Drives(raw_tb * usable)
    # Whether this figure is assumed matters only once a shelf is bought.
    shelf_tb = shelf.capacity_tb or figures.need(shelf, "capacity_tb")
    if storage.cluster_shelves:
        return Drives(
            raw_tb * usable,
            shelf_tb=shelf_tb * usable,
            cluster_shelves=figures.get(storage, "cluster_shelves"),
            cluster_min_arrays=storage.min_arrays,
            shelves_per_array=study.supply_gb_s / (shelf.read_gb_s or math.inf),
        )
    most_added = max(0, math.floor(((storage.max_capacity_tb or 0) - raw_tb) / shelf_tb + 1e-9))
    return Drives(raw_tb * usable, storage.included_shelves, shelf_tb * usable, most_added)


def fewest_arrays_for(study: Study, tb: float) -> float | None:
    """The arrays that hold this, not rounded, where only an array's largest capacity is known."""
    if not study.storage or not study.storage.max_capacity_tb:
        return None
    return tb / study.storage.max_capacity_tb / (study.storage.usable_share or _USABLE_FRACTION)


def prices_of(study: Study) -> tuple[float, float] | None:
    """The price of an array and that of a shelf, if both are known."""
    if not study.storage or not study.shelf or study.storage.price is None or study.shelf.price is None:
        return None
    return study.storage.price, study.shelf.price


def capacity_in_words(study: Study, stored: Stored, drives: Drives) -> str:
    settings, parts = study.settings, []
    if stored.dataset_bytes:
        growth = f" after {settings.years:g} years of {percent(settings.data_growth)} growth"
        parts.append(f"{format_bytes(stored.dataset_bytes)} of data{growth if settings.data_growth else ''}")
    if stored.checkpoint_bytes:
        parts.append(f"{format_bytes(stored.checkpoint_bytes)} of checkpoints, counting one that is being written")
    parts += [f"{format_bytes(stored.kv_bytes)} of KV cache"] if stored.kv_bytes else []
    parts += [f"{format_bytes(stored.weight_bytes)} of weights"] if stored.weight_bytes else []
    if drives.cluster_shelves:
        shelves, clusters = drives.shelves_that_hold(stored.total_tb, 0), drives.clusters_for(stored.total_tb)
        holds = f"A shelf holds {format_bytes(drives.shelf_tb * TB)}, so that takes {shelves:,}"
        if clusters > 1:
            holds += (
                f". At {drives.cluster_shelves:,} shelves to a cluster, that is {clusters:,} clusters of at least "
                f"{drives.cluster_min_arrays} nodes"
            )
        else:
            holds += ". All nodes share the shelves, so capacity adds no nodes"
    else:
        holds = f"An array holds {format_bytes(drives.array_tb * TB)}"
        if drives.most_added:
            full = format_bytes(drives.usable_tb(1, drives.most_added) * TB)
            holds += f", or {full} with the {drives.most_added} more shelves that it can take"
    return f"There must be room for {all_of(parts)}. {holds}."


def check_shelves(study: Study, stored: Stored, drives: Drives, arrays: int, added: int) -> None:
    """Warns of a build that is nearly full, and explains one that has more shelves than its data fills."""
    if (full := stored.total_tb / drives.usable_tb(arrays, added)) > NEARLY_FULL:
        study.figures.warn(
            Code.NEARLY_FULL,
            f"The storage will be {percent(full)} full, and no space is held in reserve.",
            f"To keep some free, count it in {bare(study.where, 'dataset_size')}.",
        )
    if drives.cluster_shelves or not added:
        return
    check_direct_shelves(study, math.ceil(added / arrays) + drives.included_shelves)
    if added > (enough := drives.shelves_that_hold(stored.total_tb, arrays)):
        without = round_up(stored.total_tb / drives.array_tb)
        may_be_cheaper = without - arrays <= added / 2 and not prices_of(study)
        other_way = f" {without:,} arrays with no added shelf would also do, and may cost less."
        study.figures.warn(
            Code.EVEN_SHELVES,
            f"The data alone would fill {enough:,} of the {added:,} added shelves. The others even out the arrays, "
            f"since one with more shelves gets more of the traffic.{other_way if may_be_cheaper else ''}",
        )


def check_direct_shelves(study: Study, most_on_one_array: int) -> None:
    if most_on_one_array > _MOST_DIRECT_SHELVES:
        study.figures.warn(
            Code.SHELF_PORTS,
            f"An array has {most_on_one_array} shelves. It may have too few ports for so many, and then needs a pair "
            "of storage switches, which are not counted here.",
        )


def volumes_for(study: Study, stored: Stored, parts: list[tuple[int, float]]) -> tuple[int, str] | None:
    """The FlexGroup volumes that the dataset needs, and the reason.

    Each of the `parts` is a number of clusters, and the fraction of the data on each of them.
    """
    if not stored.dataset_bytes:
        return None
    volume_tb, volume_files = (study.figures.get(study.storage, name) for name in ("volume_tb", "volume_files"))
    if not (volume_tb and volume_files):
        return None
    files_per_byte = study.total(lambda x: x.mean(lambda load: load.files_per_byte))
    files = stored.dataset_bytes * files_per_byte / max(1, study.training_servers)
    filled = max(stored.dataset_bytes / TB / volume_tb, files / volume_files)
    volumes = sum(count * max(1, round_up(filled * fraction)) for count, fraction in parts)
    clusters = sum(count for count, _ in parts)
    in_one = " and lies in one cluster," * (clusters > 1)
    why = (
        f"A FlexGroup volume holds {format_bytes(volume_tb * TB)} and {volume_files / 1e9:g} billion files,{in_one} "
        f"so the data needs {plural(volumes, 'volume')}."
    )
    if volumes > clusters:
        study.figures.warn(Code.VOLUMES, why)
    return volumes, why
