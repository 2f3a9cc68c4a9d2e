"""From the changes in a span's counters to what the mounts and links did in it."""

import math
from collections.abc import Sequence

from feedcheck.analysis.counters import (
    CONNECTION_SENDS,
    LINK_BYTES,
    MIRROR_BYTES,
    MOUNT_SERVER_BYTES,
    NFS_OPERATIONS,
    NFS_QUEUE_MS,
    NFS_READS,
    NFS_RETRANSMISSIONS,
    NFS_ROUND_TRIP_MS,
    NFS_TIMEOUTS,
    SERVER_BYTES,
    Counter,
    Totals,
)
from feedcheck.base.units import MB
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.storage_record import MirrorRate, NfsStats


def per_read(changes: Totals, counter: Counter) -> float | None:
    return changes[counter] / reads if (reads := changes.get(NFS_READS, 0)) > 0 else None


def nfs_stats(changes: Totals, span_s: float, samples: float | None = None) -> NfsStats | None:
    if SERVER_BYTES not in changes or span_s <= 0:
        return None
    operations = sorted(NFS_OPERATIONS.by_label(changes).items(), key=lambda item: -item[1])
    sends = list(CONNECTION_SENDS.by_label(changes).values())
    return NfsStats(
        server_mb_s=changes[SERVER_BYTES] / span_s / MB,
        operations_per_s={name: count / span_s for name, count in operations if count > 0},
        rpcs_per_sample=sum(count for _, count in operations) / samples if samples else None,
        round_trip_ms=per_read(changes, NFS_ROUND_TRIP_MS),
        queue_ms=per_read(changes, NFS_QUEUE_MS),
        retransmissions=max(0, round(changes[NFS_RETRANSMISSIONS])),
        timeouts=max(0, round(changes[NFS_TIMEOUTS])),
        connection_shares=[count / sum(sends) for count in sends] if sum(sends) > 0 else [],
    )


def usable_link_mb_s(mounts: Sequence[Mount]) -> float | None:
    """All links together, or None unless all are known. A connection cannot use more than one member of a bond."""
    if not all(mount.links_in_use for mount in mounts):
        return None
    total = 0.0
    for link in {link for mount in mounts for link in mount.links_in_use}:
        if link.speed_mb_s is None:
            return None
        connections = sum({each.device: each.most_connections for each in mounts if link in each.links_in_use}.values())
        total += link.speed_mb_s * min(1, connections / link.members)
    return total or None


def link_fraction(changes: Totals, span_s: float, mounts: Sequence[Mount], machines: int = 1) -> float | None:
    if (speed_mb_s := usable_link_mb_s(mounts)) is None:
        return None
    # RDMA traffic does not show in the interface's counters, but it does in the mount's.
    fraction = max(changes.get(LINK_BYTES, 0), changes.get(SERVER_BYTES, 0)) / span_s / MB / speed_mb_s / machines
    # A pNFS data server is listed only once it has been read from, so reads may have taken links that we do not know.
    over_tcp = not any(each.uses_rdma for each in mounts)
    elsewhere = over_tcp and changes.get(LINK_BYTES, math.inf) < 0.9 * changes.get(SERVER_BYTES, 0)
    return None if (elsewhere or fraction > 1) and any(each.pnfs for each in mounts) else fraction


def mirror_rates(changes: Totals, span_s: float) -> list[MirrorRate]:
    """By the servers' bytes where each mirror has its own count, and else by what its GPUs took."""
    taken, served = MIRROR_BYTES.by_label(changes), list(MOUNT_SERVER_BYTES.by_label(changes).values())
    counts = served if len(served) == len(taken) else list(taken.values())
    return [
        MirrorRate(path=path, read_mb_s=count / span_s / MB, share=count / (sum(counts) or 1))
        for path, count in zip(taken, counts, strict=True)
    ]
