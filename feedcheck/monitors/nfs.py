"""What NFS mounts exchange with their servers, for all programs on this host."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from feedcheck.analysis.counters import (
    CONNECTION_SENDS,
    MOUNT_DELIVERED_BYTES,
    MOUNT_SERVER_BYTES,
    NFS_OPERATIONS,
    NFS_QUEUE_MS,
    NFS_READS,
    NFS_RETRANSMISSIONS,
    NFS_ROUND_TRIP_MS,
    NFS_TIMEOUTS,
    SERVER_BYTES,
    SERVER_WRITTEN_BYTES,
    Counter,
    Totals,
    added,
)
from feedcheck.base.processes import ProcessGroup
from feedcheck.monitors.protocol import Monitor, Target
from feedcheck.runs.environment_record import Mount
from feedcheck.storage.mountstats import MountStats, read_mountstats


@dataclass
class _PendingRequests:
    """Whether requests of one kind are waiting for answers while none comes, and since when."""

    since_s: float = 0.0
    waiting: bool = False
    _answers: int = -1
    _connects: int = 0
    #: Requests lost long ago stay in the difference between requests and answers.
    _fewest_owed: float = float("inf")

    def note(self, now_s: float, requests: int, answers: int, connects: int = 0) -> None:
        self._fewest_owed = min(self._fewest_owed, requests - answers)
        answered = answers != self._answers
        self.waiting = not answered and (requests - answers > self._fewest_owed or connects > self._connects)
        if not self.waiting:
            self.since_s, self._answers, self._connects = now_s, answers, connects


class Silence:
    """Whether a server owes answers. Under a hard mount only the counters show it.

    A pNFS data server can hang while the server that was mounted goes on renewing the lease, so each is followed.
    """

    def __init__(self) -> None:
        self._server, self._data_servers = _PendingRequests(), _PendingRequests()

    def note(self, stats: MountStats, now_s: float) -> None:
        sends, receives, connects = (
            sum(getattr(each, name) for each in stats.connections) for name in ("sends", "receives", "connects")
        )
        self._server.note(now_s, sends, receives, connects)
        self._data_servers.note(now_s, stats.pnfs_reads, sum(read.count for read in stats.reads))

    @property
    def since_s(self) -> float | None:
        """None while nothing is owed."""
        return min((pending.since_s for pending in (self._server, self._data_servers) if pending.waiting), default=None)


class NfsMonitor(Monitor):
    def __init__(self, mounts: Sequence[Mount]) -> None:
        # Mounts of one device print the same counters, which must not be added up.
        self._mounts = list({mount.device or mount.path: mount for mount in reversed(mounts)}.values())[::-1]
        self._silences = {mount.path: Silence() for mount in self._mounts}

    def read(self) -> Totals:
        found, totals, now_s = read_mountstats(self._silences), [], time.monotonic()
        for mount in self._mounts:
            if (stats := found.get(mount.path)) is None or stats.server_bytes is None:
                return {}
            self._silences[mount.path].note(stats, now_s)
            totals.append(totals_of(mount.path, stats))
        return added(*totals)

    def silent_mounts(self) -> Mapping[Mount, float]:
        silences = ((mount, self._silences[mount.path].since_s) for mount in self._mounts)
        return {mount: time.monotonic() - since_s for mount, since_s in silences if since_s is not None}


def totals_of(path: str, stats: MountStats) -> dict[Counter, int]:
    operations, reads = stats.operations, stats.reads
    return {
        SERVER_BYTES: stats.server_bytes or 0,
        MOUNT_DELIVERED_BYTES: stats.delivered_bytes or 0,
        MOUNT_SERVER_BYTES.of(path): stats.server_bytes or 0,
        SERVER_WRITTEN_BYTES: stats.written_bytes or 0,
        NFS_READS: sum(read.count for read in reads),
        NFS_ROUND_TRIP_MS: sum(read.round_trip_ms for read in reads),
        NFS_QUEUE_MS: sum(read.queue_ms for read in reads),
        NFS_RETRANSMISSIONS: sum(max(0, each.transmissions - each.count) for each in operations.values()),
        NFS_TIMEOUTS: sum(each.timeouts for each in operations.values()),
        **{NFS_OPERATIONS.of(name): each.count for name, each in operations.items()},
        **{CONNECTION_SENDS.of(f"{path} {number}"): each.sends for number, each in enumerate(stats.connections)},
    }


def open_monitor(target: Target, processes: ProcessGroup) -> Monitor | None:
    return NfsMonitor([mount for mount in target.mounts if mount.is_nfs]) if target.mounts[0].is_nfs else None
