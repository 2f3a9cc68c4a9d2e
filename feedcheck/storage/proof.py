"""How each kind of mount can show that reads came from storage, and not from this host's memory."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from feedcheck.analysis.counters import (
    COLD_PROBES,
    DELIVERED_BYTES,
    FETCHED_BYTES,
    MOUNT_DELIVERED_BYTES,
    PROBES,
    SERVER_BYTES,
    VOUCHED_BYTES,
)
from feedcheck.analysis.trace import Trace
from feedcheck.base.paths import is_url
from feedcheck.base.process_facts import contents
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.record import ProofName
from feedcheck.storage.mount_details import block_device, with_all_beneath

_IN_RAM = ("tmpfs", "ramfs", "devtmpfs", "hugetlbfs", "rootfs")
#: Their caches are not the page cache, so a probe would call a hit cold.
_OWN_CACHE = ("zfs", "gpfs")
#: Clients that can keep data on this host, in their own memory or on a local disk, and confirm writes from there.
#: A FUSE mount has the name in its type or as its source. The last ones lie on other mounts, whose caches they use.
_CACHING_CLIENT = re.compile(
    r"(fuse\.)?(rclone|s3fs|gcsfuse|blobfuse2?|mountpoint-s3|geesefs|juicefs|alluxio-fuse|seaweedfs|cvmfs2?|catfs|s3ql"
    r"|davfs|afs|mergerfs|bindfs|unionfs|fuse-overlayfs|gocryptfs|encfs|ecryptfs|squashfuse)(:.*)?",
    re.IGNORECASE,
)
#: These have no cache on this host, so all that is read from them is cold.
_UNCACHED_URLS = (
    *("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "adl", "oci", "oss"),
    *("http", "https", "ftp", "sftp", "ssh", "hdfs", "webhdfs"),
)


@dataclass(frozen=True)
class Proof:
    #: As it is stored in a summary.
    name: ClassVar[ProofName]
    #: Whether it rests on probes of the page cache, which a load must then make, and not on a count of bytes.
    probed: ClassVar[bool] = False
    #: Why nothing can be proven, if that is so.
    obstacle: str | None = None

    def proven_bytes(self, trace: Trace, start_s: float, end_s: float) -> float | None:
        raise NotImplementedError

    def fetched_bytes(self, trace: Trace, start_s: float, end_s: float) -> float | None:
        """What the storage gave, where that may be far more than was used."""
        return None


@dataclass(frozen=True)
class NoProof(Proof):
    name = "none"
    obstacle: str = "nothing was read from storage"
    #: Whether a write that was synced has reached the storage all the same.
    hides_only_reads: bool = False

    def proven_bytes(self, trace: Trace, start_s: float, end_s: float) -> None:
        return None


class DeviceCount(Proof):
    """The kernel counts what each process had to fetch from a disk."""

    name = "device"

    def proven_bytes(self, trace: Trace, start_s: float, end_s: float) -> float | None:
        return trace.change(FETCHED_BYTES, start_s, end_s)


class ArrivalCount(Proof):
    """Nothing on this host caches a URL, so all that arrives from it is cold."""

    name = "remote"

    def proven_bytes(self, trace: Trace, start_s: float, end_s: float) -> float | None:
        return trace.change(DELIVERED_BYTES, start_s, end_s)


@dataclass(frozen=True)
class ServerCount(Proof):
    """An NFS mount counts what its server sent."""

    name = "server"
    #: Whether FS-Cache may answer buffered reads from a local disk.
    fs_cache: bool = False

    def proven_bytes(self, trace: Trace, start_s: float, end_s: float) -> float | None:
        served, fetched, delivered = (
            trace.change(counter, start_s, end_s) for counter in (SERVER_BYTES, FETCHED_BYTES, DELIVERED_BYTES)
        )
        if served is None or fetched is None or delivered is None:
            return None
        # The mount's count includes other programs. The workers' own includes FS-Cache hits, and for
        # O_DIRECT all that was asked for, even past the end of a file.
        if trace.direct and min(served, fetched) > 1.1 * delivered:
            return delivered
        if self.fs_cache and not trace.direct:
            served -= _read_by_others(trace, start_s, end_s)
        return max(0.0, min(served, fetched))


class CacheProbes(Proof):
    """The mount counts nothing, so the fraction of probed pages that were cold stands for all that was read."""

    name = "probe"
    probed = True

    def proven_bytes(self, trace: Trace, start_s: float, end_s: float) -> float | None:
        delivered, probes = trace.change(DELIVERED_BYTES, start_s, end_s), trace.latest(PROBES)
        if delivered is None or not probes or trace.obstacle:
            return None
        if (vouched := trace.change(VOUCHED_BYTES, start_s, end_s)) is not None:
            delivered = min(delivered, vouched)
        return delivered * trace.latest(COLD_PROBES) / probes


class ProbedServerCount(ServerCount):
    """For kernels from about 5.18 to early 6.2, which leave buffered NFS reads out of a process's own count.

    The mount's count includes other programs. So their reads are taken off, and probes must agree with the rest.
    """

    probed = True

    def proven_bytes(self, trace: Trace, start_s: float, end_s: float) -> float | None:
        if trace.direct:
            return super().proven_bytes(trace, start_s, end_s)
        served, probed = trace.change(SERVER_BYTES, start_s, end_s), CacheProbes().proven_bytes(trace, start_s, end_s)
        if served is None or probed is None:
            return None
        return max(0.0, min(served - _read_by_others(trace, start_s, end_s), probed))


@dataclass(frozen=True)
class PieceProof(Proof):
    """For pieces at random places. Readahead may fetch thirty times their bytes, and so hide cached pieces.

    So the mount's own proof is not enough: the pieces themselves must have been seen to be cold.
    """

    of_mount: Proof = field(default_factory=NoProof)
    #: On a mount that counts nothing: the bytes fetched for each byte read, as it was gauged before the stages.
    fetched_per_byte: float = 1.0

    def proven_bytes(self, trace: Trace, start_s: float, end_s: float) -> float | None:
        counted, probed = (proof.proven_bytes(trace, start_s, end_s) for proof in (self.of_mount, CacheProbes()))
        return None if counted is None or probed is None else min(counted, probed)

    def fetched_bytes(self, trace: Trace, start_s: float, end_s: float) -> float | None:
        counted = self.of_mount.proven_bytes(trace, start_s, end_s)
        return counted and counted * self.fetched_per_byte


def _read_by_others(trace: Trace, start_s: float, end_s: float) -> float:
    everyone, ours = (trace.counted(each, start_s, end_s) for each in (MOUNT_DELIVERED_BYTES, DELIVERED_BYTES))
    return max(0.0, everyone - ours)


def proof_at(mount: Mount, path: str) -> Proof:
    """Chooses the proof for the files at this path. It touches the path, so only a worker may call it."""
    if is_url(path):
        cached = NoProof(f"{mount.type}:// may be served from this host's memory")
        return ArrivalCount() if mount.type in _UNCACHED_URLS else cached
    if mount.is_nfs:
        return ServerCount(fs_cache=mount.option("fsc") is not None)
    move = "Put the data on the storage that you want to test"
    if mount.type in _IN_RAM:
        return NoProof(f"{mount.path} is {mount.type}, which is RAM and not storage. {move}")
    if mount.type in _OWN_CACHE:
        return NoProof(f"{mount.type} keeps a cache of its own, which feedcheck can neither empty nor see", True)
    names = (mount.type, mount.source if mount.type == "fuse" else "")
    if client := next(filter(None, map(_CACHING_CLIENT.fullmatch, names)), None):
        return NoProof(
            f"{client[2]} can answer reads and writes from a cache on this host. Test the storage behind it, by its "
            "own mount or its URL"
        )
    if mount.option("fsc") is not None:
        return NoProof(f"FS-Cache may answer the reads of {mount.path} from a local disk. Mount it without fsc", True)
    if name := _memory_backed(block_device(mount, path)):
        return NoProof(f"{mount.path} lies on {name}, which may be served from RAM or a cache. {move}")
    return DeviceCount() if mount.is_on_block_device else CacheProbes()


def joint_proof(proofs: Sequence[Proof], mirrored: bool) -> Proof:
    """The proof for files on several mounts. The first is that of the mount with the most files."""
    first = proofs[0]
    # A server's count leaves out all other mounts. Any other proof may count their warm reads as cold.
    if not isinstance(first, ServerCount) and (unprovable := next((each for each in proofs if each.obstacle), None)):
        return unprovable
    if len({proof.name for proof in proofs}) > 1 and (mirrored or first.probed):
        return NoProof("the files lie on mounts of several kinds. Measure one at a time")
    if isinstance(first, ServerCount):
        return replace(first, fs_cache=any(isinstance(each, ServerCount) and each.fs_cache for each in proofs))
    return first


def _memory_backed(block: Path) -> str | None:
    """A RAM disk, a cached volume, or a loop device, whose file has a cache of its own; also beneath LVM or RAID."""
    for device in with_all_beneath(block):
        if (name := device.resolve().name).startswith(("loop", "ram", "zram", "bcache")):
            return name
        # lvmcache gives these endings to the hidden volume that it caches.
        if contents(f"{device}/dm/name").strip().endswith((b"_corig", b"_wcorig")):
            return "lvmcache"
    return None
