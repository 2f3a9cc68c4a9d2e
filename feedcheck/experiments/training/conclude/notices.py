"""Warnings: what a reader of the verdict should also know."""

import math
from collections.abc import Iterator, Sequence

from feedcheck.analysis.data_notices import damage_notices
from feedcheck.analysis.gpu_health import gpu_notices
from feedcheck.analysis.servers import far_behind
from feedcheck.analysis.trace import LONG_STALL_S
from feedcheck.base.host_names import fold_names
from feedcheck.base.measured import known, reaches
from feedcheck.base.units import format_mb_s, percent, plural
from feedcheck.experiments.server_answers import names_of, what_differs
from feedcheck.experiments.training.conclude.ceiling import best_trial, slow_mirror
from feedcheck.experiments.training.conclude.verdict import may_be_cached
from feedcheck.monitors.machine import LOOPS
from feedcheck.readers import reader_named
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice
from feedcheck.runs.servers_record import Straggler
from feedcheck.runs.training_record import Point, Summary

#: Constituents are uneven when the busiest serves over this many times their mean.
_UNEVEN = 2.0
#: The bytes fetched for each byte used that are worth a warning.
_AMPLIFIED = 2.0
#: A ceiling that falls below this fraction of the earlier one is worth a warning.
_BURST_SPENT = 0.8
#: So is storage that stands still for this fraction of the time.
_OFTEN_PAUSED = 0.02


def _loops_would_help(summary: Summary) -> bool:
    """Whether the host was the limit while feedcheck's own code read loose files."""
    loose = summary.dataset is not None and summary.dataset.files == summary.dataset.samples
    causes = {point.cause for point in summary.points}
    only_reads = reader_named(summary.reader).uses_sources and summary.settings.decode == "none"
    only_reads &= not summary.settings.compute_ms
    return loose and ("client" in causes or ("cpu" in causes and only_reads))


def notices_of(summary: Summary) -> Iterator[Notice]:
    setup, dataset = summary.settings, summary.dataset
    reservation = may_be_cached(summary)
    if reservation and summary.max_gpus != 0 and all(point.reason != reservation for point in summary.points):
        yield Notice(code=Code.SMALL_DATASET, message=reservation)
    if LOOPS not in summary.versions and _loops_would_help(summary):
        yield Notice(
            code=Code.NO_COMPILED_LOOPS,
            message="feedcheck was installed without its compiled loops, so it takes more CPU time for small files. "
            "Install a C compiler, and then install feedcheck again.",
        )
    gpus = max(setup.gpus) * setup.hosts
    if dataset and dataset.access == "stream" and dataset.files < gpus:
        yield Notice(
            code=Code.FEW_FILES,
            message=f"With {plural(dataset.files, 'file')} for {gpus} GPUs, some GPUs shared a "
            "pipeline. A real job needs at least one shard a GPU: split the data into more.",
        )
    elif setup.replay and dataset and dataset.access == "stream" and dataset.files < gpus * setup.threads:
        yield Notice(
            code=Code.FEW_FILES,
            message=f"With {plural(dataset.files, 'file')} for {gpus * setup.threads:,} workers, each worker read a "
            "part of one. The job itself needs at least one for each worker: split the data into more.",
        )
    yield from gpu_notices(summary.gpus)
    for point in summary.points:
        if point.weights and not _in_step(point.weights.after):
            yield Notice(
                code=Code.WEIGHTS_DIFFER,
                message=f"At {plural(point.gpus, 'GPU')} the ranks' weights were not equal and finite after training, "
                "so the rates may be off. Check the GPUs and their links, or try --precision fp32.",
            )
    yield from damage_notices(summary.damaged, summary.damaged_count)
    if summary.retries:
        yield Notice(
            code=Code.RETRIES, message=f"{plural(summary.retries, 'request')} failed, and had to be made again."
        )
    yield from _amplification(summary)
    yield from _array_behaviour(summary)
    yield from _stalls(summary)
    yield from _mounts(summary)
    yield from _hosts(summary)
    yield from _checkpoints(summary)


def _hosts(summary: Summary) -> Iterator[Notice]:
    for host in summary.hosts:
        for notice in gpu_notices(host.gpus):
            yield Notice(code=notice.code, message=f"On {host.title}: {notice.message}")
    yield from _slow_servers(summary)


def straggler_notice(stragglers: Sequence[Straggler]) -> Notice:
    slowest = stragglers[0]
    message = (
        f"A job on all the servers is held to the pace of {names_of(stragglers)}. {slowest.name} "
        f"{'writes' if slowest.result == 'write_mb_s' else 'reads'} {format_mb_s(slowest.value)}, and a sound server "
        f"{format_mb_s(slowest.usual)}. {what_differs(slowest)}"
    )
    return Notice(code=Code.STRAGGLER, message=message)


def _slow_servers(summary: Summary) -> Iterator[Notice]:
    raw, point = best_trial(summary.raw), next((x for x in summary.points if x.straggler is not None), None)
    if summary.stragglers:
        yield straggler_notice(summary.stragglers)
    elif point:
        name = summary.hosts[known(point.straggler)].title
        message = f"At {plural(point.gpus, 'GPU')} the other servers waited for {name}. Check what else its CPUs do."
        yield Notice(code=Code.STRAGGLER, message=message)
    elif raw and (behind := far_behind(raw.servers)):
        message = (
            f"Flat out, the share of {fold_names(summary.hosts[each.rank].title for each in behind)} was small, which "
            "a full array may cause too. To tell which, test the servers one at a time, in a bench with --each."
        )
        yield Notice(code=Code.UNEVEN_SHARES, message=message)


def _checkpoints(summary: Summary) -> Iterator[Notice]:
    for point in summary.points:
        if point.checkpoints and point.checkpoints.write_s > (summary.settings.checkpoint_every_s or 0):
            message = f"At {plural(point.gpus, 'GPU')} a checkpoint took longer than the time between two."
            yield Notice(code=Code.CHECKPOINT_OVERRUN, message=message)


def _amplification(summary: Summary) -> Iterator[Notice]:
    dataset, mount = summary.dataset, summary.mount
    times = max((point.read_amplification or 0 for point in summary.points), default=0)
    if not dataset or not mount or dataset.access == "stream" or times < _AMPLIFIED:
        return
    if dataset.access == "mmap":
        size = f" of {mount.read_ahead_kb:,} KiB" if mount.read_ahead_kb else ""
        advice = (
            f"Each page fault brings a whole readahead window{size}. Have the loader call madvise(MADV_RANDOM) or use "
            "plain reads, or lower the mount's read_ahead_kb."
        )
        other = "random shows what plain reads"
    else:
        advice = (
            "Each sample brings whole pages, a whole chunk or an index with it. Store each sample in a chunk of its "
            "own, or read neighbouring samples together."
        )
        other = "stream shows what reading in order"
    if not summary.settings.replay:
        advice += f" --access {other} would get."
    said = f"The storage gave {times:.1f} bytes for each byte that was used, and the need counts them all."
    yield Notice(code=Code.READ_AMPLIFICATION, message=f"{said} {advice}")


def _array_behaviour(summary: Summary) -> Iterator[Notice]:
    if (cache := summary.array_cache) and not summary.settings.array_cache:
        yield Notice(
            code=Code.ARRAY_CACHE,
            message=f"The storage gave {format_mb_s(cache.reread_mb_s)} of data that had just been read, but only "
            f"{format_mb_s(cache.uncached_mb_s)} of other data. The answer takes the lower rate, since an epoch "
            "larger than the storage's cache gets no more.",
        )
    if uneven := summary.uneven:
        yield Notice(
            code=Code.SLOW_FILES,
            message=f"{uneven.slow_count:,} of {plural(uneven.tried_count, 'file')} tried, such as "
            f"{uneven.slow_files[0]}, gave {format_mb_s(uneven.slow_mb_s)} together, where the others gave "
            f"{format_mb_s(uneven.fast_mb_s)}. The answer is for a whole epoch, which must read them all.",
        )
    # Reads also slow down once they have run past what a cache held.
    burst_mb_s = None if summary.array_cache or summary.settings.array_cache else summary.burst_mb_s
    if burst_mb_s and summary.raw and summary.raw[-1].read_mb_s < _BURST_SPENT * burst_mb_s:
        yield Notice(
            code=Code.BURST,
            message=f"Read flat out, the storage gave {format_mb_s(burst_mb_s)} at first and "
            f"{format_mb_s(summary.raw[-1].read_mb_s)} later, as when burst credits run out or other clients "
            "start to read. The answer takes the later rate.",
        )


def stalled_within(point: Point) -> bool:
    # Where every step waits long, no one wait is an event.
    usual_s = 0 if point.verdict == "fed" else 5 * (point.measured_s or 0) / max(1, point.steps)
    return point.complete and reaches(point.longest_stall_s, max(LONG_STALL_S, usual_s))


def _stalls(summary: Summary) -> Iterator[Notice]:
    if summary.disruptions and summary.disruptions.events:
        return  # They were planned, and have a table of their own.
    look = "Look at the storage's log."
    stalled = [point for point in summary.points if stalled_within(point)]
    for point in stalled:
        worst = point.worst_window_utilization
        window = "" if worst is None else f", and the worst 10 s reached {percent(worst)}"
        stall = f"the longest stall lasted {point.longest_stall_s:.1f} s{window}"
        yield Notice(code=Code.STALL, message=f"At {plural(point.gpus, 'GPU')} {stall}. {look}")
    if not stalled and summary.cause != "stalls" and reaches(summary.paused_fraction, _OFTEN_PAUSED):
        paused = f"{percent(known(summary.paused_fraction))} of the time, and for up to {summary.longest_stall_s:.1f} s"
        yield Notice(code=Code.STALL, message=f"The storage stood still for {paused} at once. {look}")


def _mounts(summary: Summary) -> Iterator[Notice]:
    for point in summary.points:
        if point.nfs and point.read_mb_s is not None and point.nfs.server_mb_s > 1.2 * point.read_mb_s + 1:
            yield Notice(
                code=Code.OTHER_TRAFFIC,
                message=f"At {plural(point.gpus, 'GPU')} other programs read about "
                f"{format_mb_s(point.nfs.server_mb_s - point.read_mb_s)} from this mount. That is not counted, but "
                "it took its share of the storage. Stop them for a clean result.",
            )
            break
    if len({mount.device for mount in summary.mirrors}) < len(summary.mirrors):
        yield Notice(
            code=Code.MIRRORS_SHARED,
            message="Some of the mirrors are one mount to the kernel, so they add nothing. NFS 4 does that to two "
            "addresses of one server: there, mount with vers=3, or use max_connect in place of mirrors.",
        )
    if slow := slow_mirror(best_trial(summary.raw)):
        yield Notice(
            code=Code.SLOW_MIRROR,
            message=f"Read flat out, {slow.path} gave only {format_mb_s(slow.read_mb_s)}, {percent(slow.share)} of the "
            "total. GPUs step together, so it sets the ceiling. Check its path and its controller.",
        )
    if summary.array and (summary.array.imbalance or 0) > _UNEVEN:
        yield Notice(
            code=Code.UNEVEN_CONSTITUENTS,
            message=f"The busiest constituent of {summary.array.volume} served {summary.array.imbalance:.1f} times the "
            "mean. A file lies on one constituent, so use more and smaller files, or rebalance the FlexGroup.",
        )


def _in_step(checksums: list[float | None]) -> bool:
    first = checksums[0]
    return all(first and each and math.isclose(each, first, rel_tol=1e-6) for each in checksums)
