"""The facts and tables that the answers of several experiments share."""

from collections.abc import Sequence

from feedcheck.base.answer import Table, format_fraction, number
from feedcheck.base.units import GB, format_bytes, plural
from feedcheck.runs.environment_record import Link, Mount
from feedcheck.runs.record import ColdReads, DatasetSummary, Saved
from feedcheck.runs.storage_record import NfsStats

_METHODS = {"direct": "O_DIRECT", "evict": "each file evicted before it is read"}
_PROOFS = {
    "server": "{method}; proven by the bytes from the NFS server",
    "device": "{method}; proven by the bytes from the block device",
    "probe": "{method}; checked by probing the page cache",
    "remote": "counted as they arrive, with no cache on this host",
    "none": "{method}; not provable",
}
CAUSES = {
    "cpu": "the CPU",
    "bandwidth": "storage bandwidth",
    "uneven": "some files are slow",
    "link": "the network link",
    "client": "this test host",
    "latency": "storage latency",
    "stalls": "the storage stalls",
    "writes": "pauses to write",
    "straggler": "a slow server",
    "contention": "the other checks' loads",
    "unknown": "cause unknown",
}


def dataset_facts(dataset: DatasetSummary | None) -> dict[str, str]:
    if dataset is None:
        return {}
    size = format_bytes(dataset.bytes) + ("" if dataset.bytes_exact else ", estimated from a sample")
    about = "" if dataset.samples_exact else "about "
    facts = {
        "Dataset": f"{dataset.format}{' in gzip' if dataset.gzip else ''}: {plural(dataset.files, 'file')}, {size}",
        "Samples": f"{about}{dataset.samples:,}, mean {format_bytes(dataset.mean_sample_bytes)}",
    }
    if dataset.sample_doubt:
        facts["Samples"] = "not known"
    elif dataset.sample_is:
        facts["A sample"] = dataset.sample_is
    if dataset.access != "stream":
        facts["Access"] = f"{dataset.access}: samples are fetched one by one, from random places in the files"
    if dataset.listing_s is not None:
        facts["Listing"] = f"{dataset.listing_s:.1f} s, to find the files and their sizes"
    return facts


def mount_facts(mount: Mount | None) -> dict[str, str]:
    if mount is None:
        return {}
    facts = {"Mount": mount.title, "Options": mount.options.replace(",", ", ")}
    if mount.read_ahead_kb is not None:
        facts["Readahead"] = f"{mount.read_ahead_kb:,} KiB"
    if links := mount.links or list(filter(None, [mount.link])):
        facts["Links" if len(links) > 1 else "Link"] = "; ".join(map(_link_text, links))
    if mount.has_several_paths:
        facts["Paths"] = ("pNFS" if mount.pnfs else "trunked") + (
            "" if mount.links else ", over links that are unknown"
        )
    return facts


def _link_text(link: Link) -> str:
    speed = f"{link.speed_mb_s * 8 / 1000:g} Gb/s" if link.speed_mb_s else "speed unknown"
    return f"{link.name}: {speed}, MTU {link.mtu or 'unknown'}"


def nfs_table(stats: Sequence[tuple[int, NfsStats | None]]) -> Table:
    """Takes each GPU count with its figures."""
    return Table(
        ["GPUs", "Server MB/s", "Round trip ms", "Queue ms", "Resent", "Connections", "Operations/s"],
        [
            [
                str(gpus),
                number(nfs.server_mb_s),
                number(nfs.round_trip_ms, 2),
                number(nfs.queue_ms, 2),
                str(nfs.retransmissions),
                _connections(nfs.connection_shares),
                ", ".join(f"{name} {number(rate)}" for name, rate in list(nfs.operations_per_s.items())[:4]),
            ]
            for gpus, nfs in stats
            if nfs
        ],
    )


def _connections(fractions: Sequence[float]) -> str:
    return str(len(fractions)) + (
        f" ({min(fractions) * 100:.0f}-{format_fraction(max(fractions))} each)" if len(fractions) > 1 else ""
    )


def gpus_table(summary: Saved) -> Table:
    """NVML's mean covers more time than the answer's utilization does, so it is given only to tell GPUs apart."""
    return Table(
        ["GPU", "Name", "Busy, with start-up", "SM activity", "Peak GB", "Watts", "Peak C", "MHz", "PCIe MB/s"],
        [
            [
                gpu.label or str(index),
                gpu.name or "not logged",
                format_fraction(gpu.utilization if len(summary.gpus) > 1 else None),
                format_fraction(gpu.sm_activity),
                number(gpu.peak_memory_bytes and gpu.peak_memory_bytes / GB),
                number(gpu.power_w),
                number(gpu.peak_temperature_c),
                number(gpu.busy_sm_clock_mhz),
                number(gpu.pcie_receive_mb_s),
            ]
            for index, gpu in enumerate(summary.gpus)
        ],
    )


def cold_reads_in_words(cold: ColdReads) -> str:
    return _PROOFS[cold.proof].format(method=_METHODS[cold.method])


def at_utilization(level: float) -> str:
    """Follows a count of fed GPUs or servers, which cannot be worked out from the throughput without it."""
    return f"at {100 * level:.4g} % utilization{' or more' if level < 1 else ''}"
