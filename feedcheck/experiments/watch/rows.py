"""From the changes in a watch's counters to a row of its timeline."""

from collections.abc import Sequence

import numpy as np

from feedcheck.analysis.counters import (
    BLOCK_DEVICE_BYTES,
    DELIVERED_BYTES,
    FETCHED_BYTES,
    FILE_WRITTEN_BYTES,
    HOST_BUSY_S,
    IMPORT_BYTES,
    IMPORT_FETCHED_BYTES,
    IO_WAIT_S,
    MAPPED_BYTES,
    MOUNT_DELIVERED_BYTES,
    NFS_ROUND_TRIP_MS,
    PAGED_IN_BYTES,
    SERVER_BYTES,
    SERVER_WRITTEN_BYTES,
    Totals,
)
from feedcheck.analysis.network import link_fraction, per_read
from feedcheck.base.units import MB
from feedcheck.experiments.watch.ranks import Activity
from feedcheck.experiments.watch.timeline import least_utilization
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.gpu_record import GpuReading
from feedcheck.runs.record import Moment
from feedcheck.runs.watch_record import ReadSource

#: Readahead brings a page into the cache a little before the job touches it. This fraction of the lead is
#: kept each row.
_LEAD_KEPT = 0.5


class RowMaker:
    def __init__(self, source: ReadSource, mount: Mount) -> None:
        self._source, self._mount = source, mount
        self._paged_in_lead = 0.0

    def row(
        self, time_s: float, span_s: float, changes: Totals, readings: Sequence[GpuReading], activity: Activity | None
    ) -> Moment:
        def rate(count: float | None, unit: float = MB, most: float = float("inf")) -> float | None:
            return None if count is None else min(most, count / span_s / unit)

        busy = [reading.utilization for reading in readings if reading.utilization is not None]
        return Moment(
            time_s=time_s,
            span_s=span_s,
            stage="watch",
            gpus=len(readings),
            measured=True,
            utilization=min(busy, default=None),
            least_utilization=float(least_utilization(np.array(busy))) if busy else None,
            nvml_utilization=sum(busy) / len(busy) if busy else None,
            read_mb_s=rate(self._read_bytes(changes)),
            delivered_mb_s=rate(_delivered_bytes(changes)),
            write_mb_s=rate(changes.get(FILE_WRITTEN_BYTES if activity else SERVER_WRITTEN_BYTES)),
            cpu_fraction=rate(changes.get(HOST_BUSY_S), 1, most=1),
            io_wait_fraction=rate(changes.get(IO_WAIT_S), 1, most=1),
            nfs_round_trip_ms=per_read(changes, NFS_ROUND_TRIP_MS),
            link_fraction=link_fraction(changes, span_s, [self._mount]),
            **(activity._asdict() if activity else {}),
        )

    def _read_bytes(self, changes: Totals) -> float | None:
        if self._source in ("server", "device"):
            return changes.get(SERVER_BYTES if self._source == "server" else BLOCK_DEVICE_BYTES)
        if DELIVERED_BYTES not in changes:
            return None
        if self._source == "job":
            # The job's own count includes other disks, and the disk's includes other programs.
            own = max(0.0, changes[FETCHED_BYTES] - changes[IMPORT_FETCHED_BYTES])
            return min(own, changes.get(BLOCK_DEVICE_BYTES, own))
        # Each worker touches a shared page anew, but it comes into the cache only once.
        paged_in = self._paged_in_lead + changes[PAGED_IN_BYTES]
        mapped = min(changes[MAPPED_BYTES], paged_in)
        self._paged_in_lead = _LEAD_KEPT * (paged_in - mapped)
        return _bytes_of_read_calls(changes) + mapped


def _bytes_of_read_calls(changes: Totals) -> float:
    return max(0.0, changes[DELIVERED_BYTES] - changes[IMPORT_BYTES])


def _delivered_bytes(changes: Totals) -> float | None:
    if MOUNT_DELIVERED_BYTES in changes:
        return changes[MOUNT_DELIVERED_BYTES] + changes[MAPPED_BYTES]
    return _bytes_of_read_calls(changes) + changes[MAPPED_BYTES] if DELIVERED_BYTES in changes else None
