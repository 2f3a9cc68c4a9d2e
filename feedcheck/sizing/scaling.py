"""How the bandwidth of a system grows with its arrays.

Each limit is first worked out as if every array added its full rate. Three things make a real system need more. A large
one gives less than the sum of its arrays. One that must survive the failure of a node needs a spare node. And one that
is several clusters goes at the pace of the slowest, since reads go to the cluster that holds the data.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace

from feedcheck.sizing.bandwidth import loses_a_node, reads_through_links
from feedcheck.sizing.capacity import drives_of, round_up, stored_by
from feedcheck.sizing.study import Study

#: In MLPerf Storage 3.0, systems rated at up to 300 GB/s gave 90 % of that or more, and larger ones as little as 76 %.
#: So each GB/s beyond the first figure counts for the second. docs/sizing-checks.md has the results.
PROPORTIONAL_GB_S, FRACTION_BEYOND = 300, 0.75
#: No system has more arrays than this.
_MOST_ARRAYS = 100_000


@dataclass(frozen=True)
class ClusterSizes:
    """Clusters that are as even as the steps allow, so that there are at most two sizes."""

    clusters: int
    #: The arrays of one cluster.
    smallest: int
    largest: int
    #: The clusters that have more arrays than the smallest.
    larger: int

    @property
    def by_size(self) -> dict[int, int]:
        """How many clusters have each number of arrays."""
        return {self.largest: self.larger, self.smallest: self.clusters - self.larger}


@dataclass(frozen=True)
class Scaling:
    #: So many arrays of one cluster add up in full.
    proportional_arrays: float
    #: The most arrays in one cluster. Clusters are separate systems, so each scales by itself.
    cluster_arrays: float
    #: The nodes of each cluster that may be down.
    spare_nodes: int
    #: The fewest clusters that hold the data.
    least_clusters: int
    #: The smallest cluster that is sold, and how many arrays are added to one at a time.
    min_arrays: int
    array_step: int
    #: If so, the clusters have as many shelves as each other, and hold equal parts of the data. Otherwise each holds a
    #: part in proportion to its arrays, since all arrays have the same drives.
    shares_shelves: bool

    def clusters(self, arrays: float) -> int:
        return max(self.clusters_that_fit(arrays), self.least_clusters)

    def data_fraction(self, size: int, arrays: int, clusters: int) -> float:
        """The part of the data on a cluster of `size` arrays, in a system of so many arrays and clusters."""
        return 1 / clusters if self.shares_shelves else size / arrays

    def clusters_that_fit(self, arrays: float) -> int:
        """The clusters that so many arrays make, whatever the data."""
        return max(1, round_up(arrays / self.cluster_arrays))

    def sizes(self, arrays: int) -> ClusterSizes:
        clusters = self.clusters(arrays)
        steps, larger = divmod(max(0, arrays - clusters * self.min_arrays) // self.array_step, clusters)
        smallest = self.min_arrays + steps * self.array_step
        return ClusterSizes(clusters, smallest, smallest + self.array_step * bool(larger), larger)

    def in_effect(self, arrays: int) -> float:
        """How many arrays at their full rate would give as much as these."""
        sizes, full = self.sizes(arrays), self._proportional_in_each(arrays)
        if self.shares_shelves:
            return self._of_a_cluster(sizes.smallest, full) * sizes.clusters
        return min(self._of_a_cluster(size, full) / size for size in (sizes.smallest, sizes.largest)) * arrays

    def is_large(self, arrays: int) -> bool:
        """Whether so many arrays give less than their sum."""
        return self.sizes(arrays).largest - self.spare_nodes > self._proportional_in_each(arrays)

    def most_at(self, efficiency: float, arrays: int) -> int | None:
        """The most that these arrays can grow to while each gives that fraction of its rate, if there is an end."""
        full = self.clusters(arrays) * min(self.cluster_arrays, _MOST_ARRAYS)
        larger = range(arrays, int(full) + 1, self.array_step)
        too_large = bisect_left(larger, True, key=lambda count: self.in_effect(count) < efficiency * count - 1e-6)
        return larger[max(0, too_large - 1)] if too_large < len(larger) else None

    def arrays_for(self, in_effect: float) -> float:
        """The arrays that would give so much if they could be divided exactly among their clusters."""
        if in_effect in (0, math.inf):
            return in_effect
        if self.cluster_arrays <= self.spare_nodes:
            return math.inf
        clusters = 1
        if self.cluster_arrays < math.inf:
            clusters = max(1, round_up(in_effect / self._of_a_cluster(self.cluster_arrays, self.proportional_arrays)))
        while self._in_clusters(in_effect, clusters) > clusters * self.cluster_arrays + 1e-9:
            clusters += 1
        # It takes one more array than the other clusters hold to begin the last.
        fewest = (clusters - 1) * self.cluster_arrays + 1 if clusters > 1 else 0
        return max(self._in_clusters(in_effect, clusters), fewest)

    def arrays_to_buy(self, in_effect: float, at_least: float = 1) -> int:
        """The smallest system that is sold, has `at_least` so many arrays, and gives so much."""
        if self.shares_shelves:
            return self._as_sold(self._in_equal_clusters(in_effect, at_least))
        arrays = self._as_sold(max(self.arrays_for(in_effect), at_least))
        while self.in_effect(arrays) < in_effect - 1e-9 * arrays:
            arrays = self._as_sold(arrays + 1)
        return arrays

    def _in_equal_clusters(self, in_effect: float, at_least: float) -> int:
        """Less data would take fewer clusters, which may round up to more nodes. More data must not lower the nodes."""
        most = 0
        for least in range(self.least_clusters, 0, -1):
            exact = max(replace(self, least_clusters=least).arrays_for(in_effect), at_least)
            clusters = max(self.clusters_that_fit(exact), least)
            most = max(most, clusters * self._as_sold(exact / clusters, clusters=1))
            if clusters > least or most >= exact + clusters * self.array_step:
                break
        return most

    def _as_sold(self, arrays: float, clusters: int | None = None) -> int:
        least = (clusters or self.clusters(arrays)) * self.min_arrays
        return least + max(0, round_up((arrays - least) / self.array_step)) * self.array_step

    def _proportional_in_each(self, arrays: int) -> float:
        """Clusters that only the data's size calls for count as one, or else more data could lower the nodes."""
        return self.proportional_arrays * self.clusters_that_fit(arrays) / self.clusters(arrays)

    def _of_a_cluster(self, arrays: float, proportional: float) -> float:
        working = arrays - self.spare_nodes
        return min(working, proportional + (working - proportional) * FRACTION_BEYOND)

    def _in_clusters(self, in_effect: float, clusters: int) -> float:
        full = self.proportional_arrays * clusters
        spares = self.spare_nodes * max(clusters, self.least_clusters)
        return max(in_effect, full + (in_effect - full) / FRACTION_BEYOND) + spares


def scaling_of(study: Study, healthy: bool = False) -> Scaling:
    """Gives the scaling after the failure that the build must survive, or if `healthy`, with nothing down."""
    storage, reads = study.storage, reads_through_links(study)
    least, step = (storage.min_arrays, storage.array_step) if storage else (1, 1)
    gb_s = reads.healthy_gb_s if healthy else reads.planned_gb_s / (1 - study.settings.reserve)
    proportional = PROPORTIONAL_GB_S / gb_s
    if study.measured.read_gb_s:
        # A measurement already shows what the smallest system gives.
        proportional = max(proportional, least)
    most = (storage and storage.cluster_arrays) or math.inf
    least_clusters = 1
    shared = drives_of(study) if storage and storage.cluster_shelves else None
    if shared and shared.cluster_shelves:
        least_clusters = shared.clusters_for(stored_by(study).total_tb)
        if shared.shelves_per_array:
            # A cluster has no use for more nodes than its shelves can keep reading.
            most = min(most, math.floor(shared.cluster_shelves / shared.shelves_per_array + 1e-9))
    if most < math.inf:
        most = least + max(0, most - least) // step * step
    shares_shelves = bool(shared and shared.cluster_shelves)
    spare_nodes = int(loses_a_node(study) and not healthy)
    return Scaling(proportional, most, spare_nodes, least_clusters, least, step, shares_shelves)
