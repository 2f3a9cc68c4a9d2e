"""Advice on a mount and a dataset. Each piece says what was seen, why it matters, and what to try.

The figures are NetApp's for AI training (NVA-1173): nconnect=16, rsize=262144 and an MTU of 9000.
"""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence

from feedcheck.base.measured import reaches
from feedcheck.base.units import format_bytes, plural
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Machine, Mount
from feedcheck.runs.record import Advice, Cause, DatasetSummary

_RSIZE, _JUMBO, _FAST_LINK_MB_S = 262_144, 9000, 1250
_SMALL_FILE_BYTES, _MANY_FILES = 1e6, 1000
#: What the kernel lists among the options by itself, and defaults not worth repeating.
_NOT_REPEATED = {"addr", "clientaddr", "mountaddr", "mountvers", "mountport", "mountproto", "namlen", "relatime"}
_DEFAULTS = {"rw": "", "timeo": "600", "retrans": "2", "sec": "sys", "local_lock": "none", "port": "0"}
_ATTRIBUTE_CACHE = ("noac", "sync", "lookupcache", "acregmin", "acregmax", "acdirmin", "acdirmax")
#: It lies in RAM, so that making it writes to no volume, and a reboot removes it.
TRIAL_POINT = "/run/feedcheck-trial"
_FIRST_MOUNT = (
    "A second mount may reuse the first one's connections, so try this on a host that has not mounted this server, "
    f"and check it with feedcheck inspect {TRIAL_POINT}."
)
#: The first release of ONTAP that serves each version of NFS over RDMA, from its page "NFS over RDMA".
_RDMA_SINCE = {"3": "9.15.1", "4": "9.10.1", "4.0": "9.10.1", "4.1": "9.14.1"}


def advice_for(
    mount: Mount | None, dataset: DatasetSummary | None, machine: Machine, gpus: int, retransmissions: int = 0
) -> list[Advice]:
    advice = []
    if mount and mount.is_nfs:
        advice += [*_transport(mount, dataset), *_network(mount, retransmissions), *_caching(mount, dataset)]
    if dataset:
        advice += _layout(dataset, machine, gpus)
    return advice


def fitting(advice: Sequence[Advice], causes: Sequence[Cause]) -> list[Advice]:
    return [each for each in advice if set(each.causes) & set(causes)]


def _faults(mount: Mount) -> dict[Code, dict[str, str | None]]:
    """Maps the code of each fault in the mount's options to the changes that cure it. None removes an option."""
    proto, uncached = mount.option("proto") or "tcp", mount.option("noac") is not None or mount.number("acregmax") == 0
    faults: dict[Code, tuple[bool, dict[str, str | None]]] = {
        # An array that serves NFS 4.0 over RDMA may serve no other version that way.
        Code.NFS_VERSION: (mount.option("vers") in ("2", "4", "4.0") and not mount.uses_rdma, {"vers": "4.1"}),
        Code.UDP: (proto.startswith("udp"), {"proto": proto.replace("udp", "tcp"), "timeo": None, "retrans": None}),
        Code.NCONNECT: (not mount.uses_rdma and mount.connections_to_server == 1, {"nconnect": "16"}),
        Code.RSIZE: ((mount.number("rsize") or _RSIZE) < _RSIZE, {"rsize": str(_RSIZE)}),
        Code.SOFT_MOUNT: (
            mount.option("soft") is not None or mount.option("softerr") is not None,
            {"soft": None, "softerr": None, "softreval": None, "hard": ""},
        ),
        Code.ATTRIBUTE_CACHE: (uncached or mount.option("lookupcache") == "none", dict.fromkeys(_ATTRIBUTE_CACHE)),
    }
    return {code: cure for code, (seen, cure) in faults.items() if seen}


def _with_options(mount: Mount, changes: Mapping[str, str | None]) -> Mount:
    own = {key: x for key, x in mount.option_values.items() if key not in _NOT_REPEATED and _DEFAULTS.get(key) != x}
    options = {**own, **changes}
    listed = (f"{key}={value}" if value else key for key, value in options.items() if value is not None)
    return mount.changed(options=",".join(listed))


def _trial(mount: Mount, **changes: str | None) -> str:
    """A second mount with every fault cured at once. If it fails, nothing is lost: no advice ever unmounts."""
    # Without nosharecache, the kernel may reuse the first mount and ignore the new options.
    trial = _with_options(mount, {**changes, "ro": "", "nosharecache": ""})
    for cure in _faults(trial).values():
        trial = _with_options(trial, cure)
    line = ["mount", "-t", "nfs", "-o", trial.options, mount.source, TRIAL_POINT]
    return f"mkdir -p {TRIAL_POINT} && {shlex.join(line)}"


def _small_files(dataset: DatasetSummary | None) -> bool:
    return bool(dataset and dataset.files >= _MANY_FILES and dataset.bytes / dataset.files < _SMALL_FILE_BYTES)


def _transport(mount: Mount, dataset: DatasetSummary | None) -> Iterator[Advice]:
    faults, version, proto = _faults(mount), mount.option("vers") or "", mount.option("proto") or "tcp"
    rsize, line = mount.number("rsize") or _RSIZE, _trial(mount)
    if Code.NFS_VERSION in faults:
        why = f"The mount uses NFS {version}, over which ONTAP offers neither nconnect nor pNFS."
        yield Advice.of(Code.NFS_VERSION, why, line, "bandwidth", "latency", "unknown")
    elif version.startswith("4") and _small_files(dataset) and not (mount.has_several_paths or mount.uses_rdma):
        why = (
            f"NFS {version} opens and closes each of these small files on the server, where NFS 3 needs at most one "
            "GETATTR after the first epoch. NFS 3 has no pNFS and no trunking, so measure both."
        )
        yield Advice.of(Code.NFS_VERSION, why, _trial(mount, vers="3"), "latency", "unknown")
    if Code.UDP in faults:
        why = "The mount uses UDP, where one lost packet costs a whole request and a timeout."
        yield Advice.of(Code.UDP, why, line, "bandwidth", "latency", "unknown")
    if Code.NCONNECT in faults:
        why = f"The mount has one connection, which carries about 1.5 GB/s and uses one link of a bond. {_FIRST_MOUNT}"
        yield Advice.of(Code.NCONNECT, why, line, "bandwidth", "link", "unknown")
    if proto.startswith("tcp") and mount.link and mount.link.rdma and not mount.option("xprtsec"):
        why = (
            f"{mount.link.name} can do RDMA, but the mount uses TCP, which costs CPU time for every byte. "
            "First check that the array and the switches are set up for it, and that no LACP bond is in the way."
        )
        why += f" {_FIRST_MOUNT}"
        if version in _RDMA_SINCE:
            why += f" ONTAP serves NFS {version} over RDMA only from {_RDMA_SINCE[version]} on."
        fix = _trial(mount, proto=proto.replace("tcp", "rdma"), port="20049")
        yield Advice.of(Code.RDMA, why, fix, "client", "cpu", "bandwidth")
    if Code.RSIZE in faults:
        why = (
            f"rsize is {rsize}, so each MiB takes {2**20 // rsize} requests. The server may set this limit: "
            "on ONTAP, it is the SVM's tcp-max-xfer-size."
        )
        yield Advice.of(Code.RSIZE, why, line, "bandwidth", "client", "latency", "unknown")
    if Code.SOFT_MOUNT in faults:
        why = "The mount is soft, so a controller takeover can give a job I/O errors where a hard mount would pause."
        yield Advice.of(Code.SOFT_MOUNT, why, line)


def _network(mount: Mount, retransmissions: int) -> Iterator[Advice]:
    fast = [link for link in mount.links or [mount.link] if link and reaches(link.speed_mb_s, _FAST_LINK_MB_S)]
    for link in (link for link in fast if link.mtu and link.mtu < _JUMBO):
        why = (
            f"{link.name} has an MTU of {link.mtu}, so a fast link handles several times the packets that it needs to. "
            f"Set {_JUMBO} on the switches and the storage first: a mismatch hangs the mount."
        )
        fix = shlex.join(["ip", "link", "set", link.name, "mtu", str(_JUMBO)])
        yield Advice.of(Code.MTU, why, fix, "bandwidth", "link", "client")
    if retransmissions:
        why = f"{plural(retransmissions, 'request')} had to be sent again, which points to loss or a server's pauses."
        one_link = [mount.link.name] if mount.link and not mount.has_several_paths else []
        fix = shlex.join(["ip", "-s", "link", "show", *one_link])
        yield Advice.of(Code.RETRANSMISSIONS, why, fix, "bandwidth", "link", "latency", "unknown")


def _caching(mount: Mount, dataset: DatasetSummary | None) -> Iterator[Advice]:
    streamed = dataset is None or dataset.access == "stream"
    setting = f"/sys/class/bdi/{mount.device}/read_ahead_kb"
    if dataset and dataset.access == "mmap" and (mount.read_ahead_kb or 0) * 1024 > 4 * dataset.mean_sample_bytes:
        why = (
            f"Readahead is {mount.read_ahead_kb:,} KiB, and a loader that maps these files fetches that much for each "
            f"sample of {format_bytes(dataset.mean_sample_bytes)}. Less slows down whatever streams from this mount."
        )
        fix = f"echo {max(16, math.ceil(dataset.mean_sample_bytes / 1024))} > {setting}"
        yield Advice.of(Code.LESS_READAHEAD, why, fix, "bandwidth", "link", "client", "latency", "unknown")
    if streamed and mount.read_ahead_kb is not None and mount.read_ahead_kb < 1024:
        why = (
            f"Readahead is {mount.read_ahead_kb} KiB, so a buffered reader such as tf.data keeps little in flight. "
            "O_DIRECT is not affected. More is not always better, so measure again."
        )
        yield Advice.of(Code.READAHEAD, why, f"echo 1024 > {setting}", "latency", "unknown")
    if Code.ATTRIBUTE_CACHE in _faults(mount):
        why = "Attributes or names are not cached, so every open asks the server again about data that never changes."
        yield Advice.of(Code.ATTRIBUTE_CACHE, why, _trial(mount), "latency", "bandwidth", "unknown")
    if mount.option("fsc") is not None:
        why = (
            "FS-Cache keeps a copy on a local disk. That speeds up later epochs, but a buffered reader then no longer "
            "tests the storage, and is not called fed. For the test only, mount without it."
        )
        yield Advice.of(Code.FS_CACHE, why, _trial(mount, fsc=None))


def _layout(dataset: DatasetSummary, machine: Machine, gpus: int) -> Iterator[Advice]:
    if _small_files(dataset):
        why = (
            f"The data is {plural(dataset.files, 'file')} of about {format_bytes(dataset.bytes / dataset.files)}, and "
            "each costs an open and its round trips. Shards of about 140 MB avoid that; measure some to see the gain."
        )
        fix = "feedcheck generate NEW_FOLDER --format tfrecord && feedcheck run NEW_FOLDER"
        yield Advice.of(Code.SMALL_FILES, why, fix, "bandwidth", "client", "unknown")
    if dataset.files < gpus and dataset.access == "stream" and not dataset.sample_doubt:
        why = f"There are fewer files ({dataset.files}) than GPUs ({gpus}), and a job needs at least one shard a GPU."
        fix = f"write a copy of the data as {8 * gpus} shards or more"
        yield Advice.of(Code.FEW_SHARDS, why, fix, "latency", "unknown")
    if dataset.bytes < machine.memory_bytes:
        why = (
            f"The dataset ({format_bytes(dataset.bytes)}) fits in this host's RAM, "
            "so after one epoch a job stops reading the storage. A plain run still tests the storage. "
            "With --epochs 2 it shows a cold epoch beside a warm one."
        )
        yield Advice.of(Code.FITS_IN_RAM, why, "feedcheck run DATA --epochs 2")
