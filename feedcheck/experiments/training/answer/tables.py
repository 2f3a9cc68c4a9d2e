"""A run's tables."""

from feedcheck.analysis.array_cache import stated_bytes, unknown_cache
from feedcheck.base.answer import NOT_MEASURED, Table, TonedCell, format_fraction, number
from feedcheck.base.units import format_bytes, format_mb_s, percent, plural
from feedcheck.experiments.facts import nfs_table
from feedcheck.experiments.server_answers import slowest_listed
from feedcheck.experiments.training.conclude.ceiling import best_trial
from feedcheck.runs.storage_record import Latency
from feedcheck.runs.training_record import Point, Summary


def array_facts(summary: Summary) -> dict[str, str]:
    if (array := summary.array) is None or array.read_mb_s is None:
        return {}
    means = (
        f"{format_mb_s(array.read_mb_s)} at {number(array.read_latency_ms, 2)} ms a read, as a mean of its readings."
    )
    return {"Array": f"{array.volume} on {array.host}: {means}"}


def _busy(point: Point) -> str:
    if point.utilization is None or point.utilization_interval is None:
        return NOT_MEASURED
    low, high = point.utilization_interval
    return f"{percent(point.utilization)} ({low * 100:.0f}-{high * 100:.0f})"


def points_table(summary: Summary) -> Table:
    return Table(
        ["GPUs", "Verdict", "Utilization", "Samples/s", "Read MB/s", "Need MB/s", "Cold", "To GPUs MB/s"],
        [
            [
                str(point.gpus),
                TonedCell(point.verdict + (f": {', '.join(point.causes)}" if point.causes else ""), point.verdict),
                _busy(point),
                number(point.samples_per_s),
                number(point.read_mb_s),
                number(point.demand_mb_s),
                format_fraction(point.cold_fraction),
                number(point.gpu_copy_mb_s),
            ]
            for point in summary.points
        ],
    )


def steadiness_table(summary: Summary) -> Table:
    return Table(
        ["GPUs", "Start-up s", "Measured s", "Steps", "Worst 10 s", "Longest stall s", "Correlation", "Scaling"],
        [
            [
                str(point.gpus),
                number(point.startup_s, 1),
                number(point.measured_s, 1),
                number(point.steps),
                format_fraction(point.worst_window_utilization),
                number(point.longest_stall_s, 2),
                number(point.correlation, 2),
                format_fraction(point.scaling_efficiency),
            ]
            for point in summary.points
        ],
    )


def epochs_table(summary: Summary) -> Table:
    return Table(
        ["GPUs", "Epoch", "Seconds", "Utilization", "Samples/s", "Read MB/s", "Cold"],
        [
            [
                str(point.gpus),
                str(epoch.epoch),
                number(epoch.seconds, 1),
                format_fraction(epoch.utilization),
                number(epoch.samples_per_s),
                number(epoch.read_mb_s),
                format_fraction(epoch.cold_fraction),
            ]
            for point in summary.points
            for epoch in point.epochs
        ],
    )


def _latency_cells(latency: Latency | None) -> list[str]:
    if latency is None:
        return [NOT_MEASURED] * 4
    return [number(ms) for ms in (latency.p50_ms, latency.p95_ms, latency.p99_ms, latency.max_ms)]


def latency_table(summary: Summary) -> Table:
    headers = [
        "GPUs",
        "Read p50 ms",
        "p95 ms",
        "p99 ms",
        "Longest ms",
        "Bytes fetched per byte used",
        "RPCs per sample",
        "Link load",
    ]
    return Table(
        headers,
        [
            [
                str(point.gpus),
                *_latency_cells(point.read_latency),
                number(point.read_amplification, 2),
                number(point.nfs.rpcs_per_sample if point.nfs else None, 2),
                format_fraction(point.link_fraction),
            ]
            for point in summary.points
            if point.read_latency or point.nfs
        ],
    )


def run_nfs_table(summary: Summary) -> Table:
    return nfs_table([(point.gpus, point.nfs) for point in summary.points])


def mirrors_table(summary: Summary) -> Table:
    stages = [(f"At {plural(point.gpus, 'GPU')}", point.mirrors) for point in summary.points]
    if raw := best_trial(summary.raw):
        stages.append(("Flat out", raw.mirrors))
    return Table(
        ["Stage", "Mirror", "Read MB/s", "Share"],
        [
            [stage, mirror.path, number(mirror.read_mb_s), format_fraction(mirror.share)]
            for stage, mirrors in stages
            for mirror in mirrors
        ],
    )


def hosts_table(summary: Summary) -> Table:
    names = {host.rank: host.title for host in summary.hosts}
    raw, stragglers = best_trial(summary.raw), {each.rank for each in summary.stragglers}
    flat_out = {each.rank: each.value for each in raw.servers} if raw else {}
    return Table(
        ["GPUs", "Rank", "Host", "Read MB/s", "Cold", "CPU", "Batch not ready", "Flat out MB/s"],
        [
            [
                str(point.gpus),
                str(host.rank),
                names.get(host.rank, NOT_MEASURED)
                + (", a straggler" if host.rank in {*stragglers, point.straggler} else ""),
                number(host.read_mb_s),
                *map(format_fraction, (host.cold_fraction, host.cpu_fraction, host.wait_fraction)),
                number(flat_out.get(host.rank)),
            ]
            for point in summary.points
            for host in slowest_listed(point.hosts, lambda host: (host.rank in stragglers, host.wait_fraction or 0))
        ],
    )


def checkpoints_table(summary: Summary) -> Table:
    """A checkpoint is restored just after it was written, so any cache in the array still has it."""
    stated = summary.settings.array_cache
    cached = stated_bytes(stated) or unknown_cache(stated, summary.checkpoint_mount, 0)
    return Table(
        [
            "GPUs",
            "Checkpoints",
            "Longest s",
            "Write MB/s",
            "Cached restore s" if cached else "Restore s",
            "Busy during",
            "Busy between",
        ],
        [
            [
                str(point.gpus),
                f"{len(own.writes_s)} of {format_bytes(own.bytes)}",
                number(own.write_s, 2),
                number(own.write_mb_s),
                number(own.restore_s, 2),
                format_fraction(own.utilization_during),
                format_fraction(own.utilization_between),
            ]
            for point in summary.points
            if (own := point.checkpoints)
        ],
    )


def constituents_table(summary: Summary) -> Table:
    parts = summary.array.constituents if summary.array else []
    return Table(
        ["Constituent", "Read MB/s", "Share"],
        [[part.name, number(part.read_mb_s), format_fraction(part.share)] for part in parts],
    )


def slow_files_table(summary: Summary, most: int = 50) -> Table:
    return Table(["File"], [[path] for path in summary.uneven.slow_files[:most]] if summary.uneven else [], (0,))
