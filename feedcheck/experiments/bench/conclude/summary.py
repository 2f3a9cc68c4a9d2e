"""A bench's summary and timeline, at any moment of the bench."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np

from feedcheck.analysis.counters import DONE_OPERATIONS, HOST_BUSY_S, READ_BYTES, RETRIES, WRITTEN_BYTES
from feedcheck.analysis.host_differences import difference_notices
from feedcheck.base.units import MB, plural
from feedcheck.experiments.bench.conclude.figures import (
    fell_behind,
    gpu_direct_of,
    gpu_paths_of,
    p99_of,
    rate_of_stages,
    time_of_sightings,
    time_of_stages,
)
from feedcheck.experiments.bench.conclude.kv_cache import conclude_kv_cache
from feedcheck.experiments.bench.conclude.notices import BenchNotices
from feedcheck.experiments.bench.evidence import BenchEvidence, BenchStage, Measured
from feedcheck.experiments.bench.quantities import QUANTITIES
from feedcheck.experiments.bench.resolve import ResolvedBench
from feedcheck.runs.bench_record import BenchResults, BenchSummary, Measurement
from feedcheck.runs.codes import Code
from feedcheck.runs.record import ColdReads, Moment, Notice
from feedcheck.runtime.circumstances import Circumstances

#: One way of loading a model is preferred only if the other takes this many times as long, and so much longer.
_CLEARLY_SLOWER, _LEAST_GAIN_S = 1.15, 0.1
#: A stage gets a row for about every so many seconds, up to so many rows.
_MOMENT_S, _MOST_MOMENTS = 0.5, 2000


def conclude(bench: ResolvedBench, evidence: BenchEvidence, circumstances: Circumstances) -> BenchSummary:
    hostnames = [host.machine.hostname for host in circumstances.hosts]
    notices, direct = BenchNotices(bench, evidence, hostnames), gpu_direct_of(evidence, hostnames)
    measured = dict(evidence.measured)
    if not direct or direct.state != "proven":
        measured.pop("gpu_direct_mb_s", None)
    found = {each.name: each for each in _measurements(bench, measured, notices, circumstances.complete)}
    for name, sightings in evidence.sightings.items():
        found[name] = notices.added_to(time_of_sightings(name, sightings), Measured())
    if (reads := found.get("mixed_read_mb_s")) and reads.doubt:
        # Where a cache served the reads, the writes had the disks to themselves.
        found["mixed_write_mb_s"] = found["mixed_write_mb_s"].changed(
            doubt=reads.doubt, may_be_cached=reads.may_be_cached
        )
    found |= {each.name: each for each in _derived(found)}
    kv_cache, kv_warnings = None, list[Notice]()
    if evidence.kv_cache:
        kv_cache, of_kv_cache, kv_warnings = conclude_kv_cache(bench, evidence.kv_cache, notices)
        found |= {each.name: each for each in of_kv_cache}
    measurements = [found[name] for name in QUANTITIES if name in found]
    traces, proof = [stage.trace for _, stage, _ in evidence.all_stages()], evidence.proof
    mount, model_mount = (own[0].mount if own else None for own in (evidence.locations, evidence.model_locations))
    hosts = [
        host.record(evidence.locations[host.rank].mount if mount else None)
        for host in (circumstances.hosts if bench.hosts > 1 else [])
    ]
    only_flat = bench.setup.tests == ["kv-cache"] and bench.setup.kv_layout == "flat"
    return BenchSummary(
        **circumstances.summary_fields(),
        warnings=[
            *bench.warnings,
            *evidence.warnings,
            *notices.notices(measurements),
            *kv_warnings,
            *_model_elsewhere(evidence),
            *_retried(round(sum(trace.latest(RETRIES) for trace in traces))),
            *circumstances.warnings,
            *difference_notices(hosts),
        ],
        mount=mount,
        versions=bench.versions,
        results=BenchResults(**{each.name: each.value for each in measurements}),
        measurements=measurements,
        model_bytes=found["read_load_s"].working_set_bytes if "read_load_s" in found else None,
        model_load_way=_faster_way(found.get("read_load_s"), found.get("mapped_load_s")),
        gpu_direct=direct,
        gpu_paths=gpu_paths_of(evidence, direct),
        kv_cache=kv_cache,
        bytes_read=int(sum(trace.latest(READ_BYTES) for trace in traces)),
        bytes_written=int(sum(trace.latest(WRITTEN_BYTES) for trace in traces)),
        cold_reads=ColdReads(
            method="direct" if evidence.direct and not only_flat else "evict", proof=proof.name, obstacle=proof.obstacle
        ),
        hosts=hosts,
        model_mount=model_mount if bench.writes else None,
        model_doubt=next((each.message for each in _model_elsewhere(evidence)), None),
        settings=bench.setup,
    )


def _measurements(
    bench: ResolvedBench, by_name: Mapping[str, Measured], notices: BenchNotices, complete: bool
) -> Iterator[Measurement]:
    """A stage that was cut short gives no figure: its last writes were never synced, or its last reads checked."""
    latencies, behind = [], set()
    for name, measured in by_name.items():
        if not (finished := [stage for stage in measured.stages if stage.finished]):
            continue
        quantity = QUANTITIES[name]
        if not quantity.is_rate:
            if complete or len(finished) == bench.setup.repeats or finished[-1].given_up:
                yield notices.added_to(time_of_stages(quantity, finished, bench.cores), measured)
            continue
        rate = rate_of_stages(quantity, measured, bench.cores, bench.offered(quantity.test))
        if fell_behind(rate):
            rate = rate.changed(fell_behind=True)
            behind.add(rate.test)
        yield notices.added_to(rate, measured)
        if rate.latency or name == "read_ops_s":
            latencies.append((p99_of(rate, finished[-1].trace.latencies), measured))
    for latency, measured in latencies:
        # The mixed test's reads had less beside them than was promised if its writes fell behind.
        yield notices.added_to(latency.changed(fell_behind=latency.test in behind), measured)


def _seconds(measurement: Measurement) -> float:
    return math.inf if measurement.value is None else measurement.value


def _derived(found: dict[str, Measurement]) -> Iterator[Measurement]:
    if ways := [found[name] for name in ("read_load_s", "mapped_load_s") if name in found]:
        yield min(ways, key=_seconds).changed(name="model_load_s")
    if changes := [found[name] for name in ("new_file_visible_s", "new_size_visible_s") if name in found]:
        slower, highs_s = max(changes, key=_seconds), [each.interval[1] for each in changes if each.interval]
        yield slower.changed(name="visible_s", interval=slower.interval and (slower.interval[0], max(highs_s)))


def _faster_way(read: Measurement | None, mapped: Measurement | None) -> Literal["read", "mapped", "either"] | None:
    if not read or not mapped:
        return None
    if abs(_seconds(mapped) - _seconds(read)) < _LEAST_GAIN_S:
        return "either"
    if _clearly_slower(mapped, read):
        return "read"
    return "mapped" if _clearly_slower(read, mapped) else "either"


def _clearly_slower(slow: Measurement, fast: Measurement) -> bool:
    """Whether it took much longer on average, and even its best repeat took longer than the other's worst."""
    if _seconds(slow) <= _CLEARLY_SLOWER * _seconds(fast):
        return False
    return (slow.gave_up_s or min(slow.times_s)) > max(fast.times_s)


def _retried(requests: int) -> Iterator[Notice]:
    if requests:
        message = f"{plural(requests, 'request')} failed, and had to be made again. That time counts in the results."
        yield Notice(code=Code.RETRIES, message=message)


def _model_elsewhere(evidence: BenchEvidence) -> Iterator[Notice]:
    if evidence.model_locations and evidence.named_mount:
        mount = evidence.model_locations[0].mount
        if not mount.same_storage_as(evidence.named_mount):
            message = f"The model lies on {mount.title}, so its times are not those of {evidence.named_mount.title}."
            yield Notice(code=Code.MODEL_ELSEWHERE, message=message)


def timeline_of(evidence: BenchEvidence) -> Sequence[Moment]:
    moments = (
        moment
        for name, stage, counts in evidence.all_stages()
        if stage.trace.ended_s
        for moment in _moments_of(stage, name, counts, evidence.origin_s)
    )
    return sorted(moments, key=lambda moment: moment.time_s)


def _moments_of(stage: BenchStage, name: str, counts: bool, origin_s: float) -> Iterator[Moment]:
    trace, spans = stage.trace, min(max(1, int(stage.elapsed_s / _MOMENT_S)), _MOST_MOMENTS)
    if stage.burst_bytes:
        spans = min(spans, max(1, int((trace.latest(READ_BYTES) + trace.latest(WRITTEN_BYTES)) / stage.burst_bytes)))
    for start_s, end_s in pairwise(np.linspace(trace.began_s, trace.ended_s, spans + 1).tolist()):
        read, written, operations = (
            trace.counted(counter, start_s, end_s) / (end_s - start_s)
            for counter in (READ_BYTES, WRITTEN_BYTES, DONE_OPERATIONS)
        )
        busy_s = trace.change(HOST_BUSY_S, start_s, end_s)
        yield Moment(
            time_s=end_s - origin_s,
            span_s=end_s - start_s,
            stage=name,
            measured=counts,
            threads=stage.concurrency.threads,
            read_mb_s=read / MB,
            write_mb_s=written / MB,
            ops_s=operations,
            cpu_fraction=None if busy_s is None else min(1.0, busy_s / (end_s - start_s)),
        )
