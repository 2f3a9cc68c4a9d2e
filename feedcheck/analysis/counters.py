"""Running totals. Each declares how it is kept over time, and how it adds up over hosts."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from enum import IntEnum, auto
from typing import NamedTuple


class OverHosts(IntEnum):
    """How the counts of several MPI ranks make one. As an integer it is quick to hash, and so is a `Counter`."""

    #: Each rank counts only its own work.
    SUM = auto()
    MEAN = auto()
    #: Ranks on one machine all see the same count, so only the first of them is added.
    SUM_OF_MACHINES = auto()


class Counter(NamedTuple):
    name: str
    over_hosts: OverHosts = OverHosts.SUM_OF_MACHINES
    #: Whether each host's count is kept beside the total.
    by_host: bool = False
    #: A trace keeps only one reading a second of a detail, and its total does not wait until every host has it.
    detail: bool = False
    #: Which of a family it is, such as the mount or the kind of operation that it counts.
    label: str | None = None
    #: The rank whose own count it is, or None for the total.
    host: int | None = None

    def of(self, label: str) -> "Counter":
        return self._replace(label=label)

    def on_host(self, rank: int | None) -> "Counter":
        return self._replace(host=rank)

    def by_label(self, counts: "Totals") -> dict[str, float]:
        """Picks this family's members out of some counts."""
        return {each.label: count for each, count in counts.items() if each.name == self.name and each.label}


Totals = Mapping[Counter, float]

#: All that the processes read, whether or not it was cached.
DELIVERED_BYTES = Counter("delivered_bytes", OverHosts.SUM, by_host=True)
#: What the kernel had to ask of a disk or an NFS server for them.
FETCHED_BYTES = Counter("fetched_bytes", OverHosts.SUM, by_host=True)
WORKER_CPU_S = Counter("worker_cpu_s", OverHosts.MEAN)
#: The time for which the usable cores were busy with any program, as a mean of the cores.
HOST_BUSY_S = Counter("host_busy_s", OverHosts.MEAN, by_host=True)
IO_WAIT_S = Counter("io_wait_s", OverHosts.MEAN)
BLOCK_DEVICE_BYTES = Counter("block_device_bytes")
LINK_BYTES = Counter("link_bytes", detail=True)
#: Not a total: for how long the workers have waited for storage without any of them being woken. 0 while none waits.
UNANSWERED_S = Counter("unanswered_s", OverHosts.MEAN, by_host=True, detail=True)
#: Not a total: for how long the thread that has waited the longest has done so, whatever the others did meanwhile.
LONGEST_WAIT_S = Counter("longest_wait_s", OverHosts.MEAN, by_host=True, detail=True)
#: The time for which their threads have waited for storage, added up over the threads.
WAITING_THREAD_S = Counter("waiting_thread_s", OverHosts.SUM, detail=True)

# Only a watch keeps these.
#: The parts of the delivered and of the fetched bytes that were Python's imports.
IMPORT_BYTES = Counter("import_bytes")
IMPORT_FETCHED_BYTES = Counter("import_fetched_bytes")
#: What the job touched of the data that it maps, cached or not.
MAPPED_BYTES = Counter("mapped_bytes")
#: What came into the host's page cache, for any program.
PAGED_IN_BYTES = Counter("paged_in_bytes")
#: What the job wrote to files, on any mount.
FILE_WRITTEN_BYTES = Counter("file_written_bytes")

#: What NFS servers sent, and what programs read from their mounts. Both include other programs' reads.
SERVER_BYTES = Counter("server_bytes", by_host=True)
MOUNT_DELIVERED_BYTES = Counter("mount_delivered_bytes", by_host=True)
SERVER_WRITTEN_BYTES = Counter("server_written_bytes", detail=True)
NFS_READS = Counter("nfs_reads", detail=True)
NFS_ROUND_TRIP_MS = Counter("nfs_round_trip_ms", detail=True)
NFS_QUEUE_MS = Counter("nfs_queue_ms", detail=True)
NFS_RETRANSMISSIONS = Counter("nfs_retransmissions", detail=True)
NFS_TIMEOUTS = Counter("nfs_timeouts", detail=True)
#: Families, labelled by mount point, by operation and by connection.
MOUNT_SERVER_BYTES = Counter("mount_server_bytes", detail=True)
NFS_OPERATIONS = Counter("nfs_operations", detail=True)
CONNECTION_SENDS = Counter("connection_sends", detail=True)

#: The undecoded bytes that were sent to the GPUs.
UPLOADED_BYTES = Counter("uploaded_bytes", OverHosts.SUM)
#: The time for which NVML gave a utilization, and the part of it in which the GPUs were busy.
NVML_KNOWN_S = Counter("nvml_known_s", OverHosts.SUM)
NVML_BUSY_S = Counter("nvml_busy_s", OverHosts.SUM)

# A load counts the rest by itself, from the start of its stage.
DONE_OPERATIONS = Counter("done_operations", OverHosts.SUM, by_host=True)
READ_BYTES = Counter("read_bytes", OverHosts.SUM, by_host=True)
WRITTEN_BYTES = Counter("written_bytes", OverHosts.SUM, by_host=True)
SYNCED_BYTES = Counter("synced_bytes", OverHosts.SUM)
TAKEN_SAMPLES = Counter("taken_samples", detail=True)
DISTINCT_BYTES = Counter("distinct_bytes", detail=True)
#: Pages that were probed just before they were read, and those of them that were not cached.
PROBES = Counter("probes", detail=True)
COLD_PROBES = Counter("cold_probes", detail=True)
#: The most that a user's own pipeline can have read from the dataset's files, where the mount counts nothing.
VOUCHED_BYTES = Counter("vouched_bytes")
#: Requests to a URL that had to be made again.
RETRIES = Counter("retries", detail=True)
#: A family, labelled by the mirror's path.
MIRROR_BYTES = Counter("mirror_bytes", detail=True)
#: How long a host has waited for its own batches.
WAITED_S = Counter("waited_s", by_host=True, detail=True)
#: How long the GPUs of all hosts have stood idle with their batches ready, waiting for the coordinator.
COORDINATOR_WAIT_S = Counter("coordinator_wait_s")


def added(*parts: Totals) -> dict[Counter, float]:
    sums: dict[Counter, float] = {}
    for part in parts:
        for counter, count in part.items():
            sums[counter] = sums.get(counter, 0) + count
    return sums


def over_hosts(by_rank: Mapping[int, Totals], hosts: int, machines: Collection[int]) -> dict[Counter, float]:
    """Adds up the ranks' counts. `machines` has the first rank on each machine."""
    sums: dict[Counter, float] = defaultdict(float)
    ranks_seen: dict[Counter, int] = defaultdict(int)
    own = {}
    for rank, totals in by_rank.items():
        for counter, total in totals.items():
            ranks_seen[counter] += 1
            if counter.over_hosts is not OverHosts.SUM_OF_MACHINES or rank in machines:
                sums[counter] += total / hosts if counter.over_hosts is OverHosts.MEAN else total
            if counter.by_host:
                own[counter.on_host(rank)] = total
    # A sum that lacked one host would jump when that host joined it.
    return {each: total for each, total in sums.items() if each.detail or ranks_seen[each] == hosts} | own
