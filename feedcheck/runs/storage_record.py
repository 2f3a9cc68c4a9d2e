"""What the storage's own counters showed: at the NFS mount, and at the array."""

from collections.abc import Mapping
from typing import Literal

from feedcheck.base.latency import percentile_ms
from feedcheck.runs.base import Record, Text
from feedcheck.runs.servers_record import ServerFigure


class NfsStats(Record):
    """For all programs that used the mount meanwhile."""

    server_mb_s: float
    operations_per_s: dict[str, float]
    rpcs_per_sample: float | None = None
    #: The mean for READ, on the wire and in the server.
    round_trip_ms: float | None = None
    #: Its mean wait before that, in this host's queue.
    queue_ms: float | None = None
    retransmissions: int = 0
    timeouts: int = 0
    #: Each connection's fraction of the requests.
    connection_shares: list[float] = []


class Latency(Record):
    """How long the reader's calls took: a read of a shard, or opening and reading a loose file."""

    #: Each time is overstated by at most 1.1 %.
    p50_ms: float
    p95_ms: float
    p99_ms: float
    max_ms: float
    #: How many calls were timed. Null in a folder of release 0.1.0.
    reads: int | None = None

    @classmethod
    def of(cls, counts: Mapping[int, int]) -> "Latency":
        """Takes the number of calls in each bucket of `base/latency.py`."""
        p50, p95, p99, most = (percentile_ms(counts, fraction) for fraction in (0.5, 0.95, 0.99, 1))
        return cls(p50_ms=p50, p95_ms=p95, p99_ms=p99, max_ms=most, reads=sum(counts.values()))


class MirrorRate(Record):
    path: Text
    read_mb_s: float
    share: float


class Constituent(Record):
    name: Text
    read_mb_s: float | None
    share: float | None


class Array(Record):
    """An ONTAP volume's means over the whole run, for all of its clients."""

    host: Text
    volume: Text
    read_mb_s: float | None = None
    read_latency_ms: float | None = None
    constituents: list[Constituent] = []
    #: The busiest constituent's reads against the mean of all: 1 is even.
    imbalance: float | None = None


class Controller(Record):
    """One node of an ONTAP cluster, as it describes itself."""

    name: Text
    model: Text | None = None
    serial: Text | None = None
    firmware: Text | None = None


class Checkpoints(Record):
    #: Of one checkpoint, from all servers together.
    bytes: int
    #: Each checkpoint's time, until the last fsync returned.
    writes_s: list[float]
    #: The longest of those.
    write_s: float
    write_mb_s: float
    #: The time to read one back. Null where it could not be shown to be cold.
    restore_s: float | None
    utilization_during: float | None
    utilization_between: float | None
    #: How far utilization was lower during the writes.
    dip: float | None
    #: Each server's own MB/s. Its interval reaches from its slowest checkpoint to its fastest.
    servers: list[ServerFigure] = []


#: What the user says of the array's cache: its size in bytes, or that cached reads count.
StatedCache = int | Literal["included"]


class ArrayCache(Record):
    """Bytes that had just been read came faster than others, so a cache stands before slower disks."""

    first_read_mb_s: float
    reread_mb_s: float
    #: The first reads, less those that were cached already.
    uncached_mb_s: float


class Uneven(Record):
    """Some files are much slower than the rest, and an epoch must read them all."""

    #: Their fraction of the bytes.
    slow_fraction: float
    #: What they give together.
    slow_mb_s: float
    #: What the other files give.
    fast_mb_s: float
    #: The most that a whole epoch can get.
    epoch_mb_s: float
    epoch_interval: tuple[float, float]
    #: How many files were tried.
    tried_count: int
    slow_count: int
    #: The first 1,000 of the slow ones.
    slow_files: list[Text]
