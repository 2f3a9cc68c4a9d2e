"""Turns a bench's stages into rates and times with their intervals, and into each GPU's rates in gpu-read."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedcheck.analysis.counters import (
    DELIVERED_BYTES,
    DONE_OPERATIONS,
    FETCHED_BYTES,
    HOST_BUSY_S,
    READ_BYTES,
    SERVER_BYTES,
    WORKER_CPU_S,
    WRITTEN_BYTES,
    Counter,
)
from feedcheck.analysis.network import nfs_stats
from feedcheck.analysis.rate import margin_of_mean
from feedcheck.analysis.servers import relative_margin
from feedcheck.base.latency import percentile_ms
from feedcheck.base.measured import known
from feedcheck.base.units import GB, MB
from feedcheck.experiments.bench.evidence import BenchEvidence, BenchStage, Measured, Sighting
from feedcheck.experiments.bench.quantities import LATENCY_OF, QUANTITIES, Quantity
from feedcheck.runs.bench_record import Measurement, Trial
from feedcheck.runs.gpu_record import GpuDirect, GpuPath
from feedcheck.runs.servers_record import ServerFigure
from feedcheck.runs.storage_record import Latency

_SPANS = 10
#: The margin of even a perfectly steady stage: a fraction of its figure, and the time to start and to end it.
_LEAST_MARGIN, _EDGES_S = 0.005, 0.01
#: A rate has slowed when its last fifth is below this fraction of its first half, and noise does not explain that.
_SLOWED = 0.85
#: The histogram's buckets may put a percentile this much too high.
_BUCKET_MARGIN = 0.011
_MOST_NAMED = 8
#: A paced load fell behind if its backlog at the end is over this fraction of its time, and over so many seconds.
_BACKLOG_FRACTION, _LEAST_BACKLOG_S = 0.01, 0.1
#: Below this fraction of its rate it fell behind, whatever its latencies say.
NEARLY_HELD = 0.9


def rate_of_stages(quantity: Quantity, measured: Measured, cores: int, offered: float | None) -> Measurement:
    """The rate is over the stage's time, without a slow server's tail. The interval comes from ten spans of that."""
    stage, in_bytes = measured.stages[-1], quantity.unit == "MB/s"
    counter, unit = (READ_BYTES if quantity.reads else WRITTEN_BYTES, MB) if in_bytes else (DONE_OPERATIONS, 1)
    value, spans = stage.rate(counter) / unit, _rates_by_span(stage, counter) / unit
    margin = math.hypot(margin_of_mean(spans), value * _LEAST_MARGIN, value * _EDGES_S / stage.elapsed_s)
    # The last span alone shows nothing, since the threads end one by one in it. Deletes run out of files that way.
    early, late = spans[:5], spans[-2:]
    slowed = late.max() < min(_SLOWED * early.mean(), early.min()) and not quantity.one_pass
    # What a slow server had yet to sync is not in the rate, though the storage may have had it.
    most = max(value, float(spans.mean())) if stage.tail_from_s else value
    moved = stage.trace.latest(WRITTEN_BYTES) + stage.trace.latest(READ_BYTES)
    own_bytes = stage.trace.latest(counter) if in_bytes else moved
    is_timed = offered and stage.trace.latencies and quantity.name in LATENCY_OF
    return without_value(quantity, [stage], cores).changed(
        value=value,
        offered=offered,
        latency=Latency.of(stage.trace.latencies) if is_timed else None,
        interval=(max(0.0, min(value - margin, float(late.mean()) if slowed else value)), most + margin),
        slowed_to=float(late.mean()) if slowed else None,
        block_bytes=measured.block_bytes,
        cpu_s_per_gb=cpu_s_of(stage) * stage.trace.hosts / (moved / GB) if in_bytes and moved else None,
        working_set_bytes=measured.files and int(min(own_bytes, measured.files.stored_bytes)),
        trials=[Trial(**_concurrency_of(x), value=x.rate(counter) / unit) for x in measured.trials if x.finished],
        servers=list(_rates_of_servers(stage, counter, unit, quantity.reads)),
    )


def _rates_of_servers(stage: BenchStage, counter: Counter, unit: float, reads: bool) -> Iterator[ServerFigure]:
    """Each one's is over its own time. Only its cold fraction is sure to be the storage's work."""
    traces, began_s = stage.trace.of_each_host(), stage.trace.began_s
    for rank, took_s in sorted(stage.took_s.items()):
        own = traces[rank]
        value, spread = (
            own.latest(counter) / took_s / unit,
            relative_margin(own.counters.get(counter), began_s, began_s + took_s),
        )
        margin = value * math.hypot(spread, _LEAST_MARGIN, _EDGES_S / took_s)
        cold = _cold_fraction_of(replace(stage, trace=own)) if reads else None
        interval = (max(0.0, value - margin) * (1 if cold is None else cold), value + margin)
        yield ServerFigure(rank=rank, value=value, interval=interval, cold_fraction=cold)


def _rates_by_span(stage: BenchStage, counter: Counter) -> NDArray[np.float64]:
    trace, tail_from_s = stage.trace, stage.tail_from_s
    edges_s = np.linspace(trace.began_s, tail_from_s or trace.ended_s, _SPANS + 1)
    counted_s = tail_from_s - trace.began_s if tail_from_s else stage.elapsed_s
    return np.diff([trace.counters[counter].at(edge_s) * _SPANS / counted_s for edge_s in edges_s])


def backlog_s(rate: Measurement) -> float:
    """How far the slowest server of a paced load was behind its schedule at the end."""
    reached = min((each.value * len(rate.servers) for each in rate.servers), default=known(rate.value))
    return rate.measured_s * (1 - reached / known(rate.offered))


def fell_behind(rate: Measurement) -> bool:
    """Whether a paced load's backlog grew, so that a longer test would find a longer latency."""
    if not rate.offered:
        return False
    behind_s = backlog_s(rate)
    if behind_s > (1 - NEARLY_HELD) * rate.measured_s:
        return True
    if rate.latency:
        # A load that is held also ends late, by one usual latency and its last sync. Only a backlog makes the last
        # requests wait longer than the median one, and a backlog that grows evenly is twice that difference.
        behind_s = 2 * (min(behind_s, rate.latency.max_ms / 1000) - rate.latency.p50_ms / 1000)
    return behind_s > max(_BACKLOG_FRACTION * rate.measured_s, _LEAST_BACKLOG_S)


def quantiles_around_p99(count: int) -> tuple[float, float]:
    """Of so many figures, the true 99th percentile lies between these two quantiles 95 times in 100."""
    reach = 1.96 * math.sqrt(0.99 * 0.01 / count)
    return 0.99 - reach, min(1.0, 0.99 + reach)


def p99_of(rate: Measurement, latencies: Mapping[int, int]) -> Measurement:
    low, high = (percentile_ms(latencies, quantile) for quantile in quantiles_around_p99(sum(latencies.values())))
    latency = Latency.of(latencies)
    return rate.changed(
        name=LATENCY_OF[rate.name],
        value=latency.p99_ms,
        interval=(low * (1 - _BUCKET_MARGIN), high),
        latency=latency,
        slowed_to=None,
        trials=[],
        servers=[],
    )


def time_of_stages(quantity: Quantity, stages: Sequence[BenchStage], cores: int) -> Measurement:
    """The mean of the repeats, each of which lasts until the slowest host is done. The interval holds the slowest."""
    common, times_s = without_value(quantity, stages, cores), [stage.elapsed_s for stage in stages]
    if stages[-1].given_up:
        return common.changed(gave_up_s=times_s[-1], times_s=times_s[:-1])
    mean_s = float(np.mean(times_s))
    margin_s = math.hypot(margin_of_mean(times_s) if len(times_s) > 1 else 0, mean_s * _LEAST_MARGIN, _EDGES_S)
    last = stages[-1].trace
    # Every host loads the same model.
    times_moved = last.hosts if quantity.test == "model-load" else 1
    return common.changed(
        value=mean_s,
        # Three repeats can give a margin that reaches below zero, though none of them came near that.
        interval=(max(mean_s - margin_s, min(times_s) / 2), max(mean_s + margin_s, *times_s)),
        times_s=times_s,
        working_set_bytes=int(last.latest(WRITTEN_BYTES) + last.latest(READ_BYTES)) // times_moved,
        servers=list(_times_of_servers(stages, quantity.reads)),
    )


def _times_of_servers(stages: Sequence[BenchStage], reads: bool) -> Iterator[ServerFigure]:
    """Each one's interval reaches from its best repeat to its worst."""
    by_host = [[replace(stage, trace=own) for own in stage.trace.of_each_host()] for stage in stages]
    for rank in sorted(stages[-1].took_s):
        times_s, cold = [stage.took_s[rank] for stage in stages], None
        if reads:
            cold = least_cold_fraction([repeat[rank] for repeat in by_host])
        interval = min(times_s), max(times_s)
        yield ServerFigure(rank=rank, value=float(np.mean(times_s)), interval=interval, cold_fraction=cold)


def least_cold_fraction(stages: Sequence[BenchStage]) -> float | None:
    colds = [_cold_fraction_of(stage) for stage in stages]
    return None if None in colds else min(map(known, colds), default=None)


def time_of_sightings(name: str, sightings: Sequence[Sighting]) -> Measurement:
    """The longest of the repeats, since a promise of visibility is for every change."""
    times_s, by_rank = [each.after_end_s for each in sightings], np.max([x.looked_s for x in sightings], axis=0)
    common = Measurement(name=name, test=QUANTITIES[name].test, value=None, measured_s=sum(times_s))
    if not sightings[-1].seen:
        return common.changed(gave_up_s=float(by_rank.max()), times_s=times_s[:-1])
    return common.changed(
        value=max(times_s),
        interval=(max(0.0, float(by_rank.max()) - _EDGES_S), max(each.after_start_s for each in sightings)),
        times_s=times_s,
        servers=[ServerFigure(rank=rank, value=float(looked_s)) for rank, looked_s in enumerate(by_rank)],
    )


def without_value(quantity: Quantity, stages: Sequence[BenchStage], cores: int) -> Measurement:
    """Starts a measurement with what rates and times share: its threads, cold fraction, CPU and NFS load."""
    last, measured_s = stages[-1].trace, sum(stage.elapsed_s for stage in stages)
    cpu_s, host_s = sum(map(cpu_s_of, stages)), last.change(HOST_BUSY_S, last.began_s, last.ended_s)
    # In the mixed test, either half of the threads may have been the busy one.
    busy_threads = stages[-1].concurrency.threads // (2 if quantity.test == "mixed" else 1)
    return Measurement(
        name=quantity.name,
        test=quantity.test,
        value=None,
        **_concurrency_of(stages[-1]),
        measured_s=measured_s,
        cold_fraction=least_cold_fraction(stages) if quantity.reads else None,
        cpu_fraction=min(1.0, cpu_s / measured_s / min(cores, busy_threads)),
        host_cpu_fraction=host_s and min(1.0, host_s / stages[-1].elapsed_s),
        nfs=nfs_stats(last.changes(last.began_s, last.ended_s), stages[-1].elapsed_s),
    )


def _concurrency_of(stage: BenchStage) -> dict[str, Any]:
    return stage.concurrency._asdict() | {"engine": stage.concurrency.engine.name}


def cpu_s_of(stage: BenchStage) -> float:
    """The mean of the hosts."""
    return stage.trace.counted(WORKER_CPU_S, stage.trace.began_s, stage.trace.ended_s)


def _cold_fraction_of(stage: BenchStage) -> float | None:
    """The fraction of the bytes read that is shown to have come from the storage."""
    trace = stage.trace
    if trace.proof.obstacle:
        return None
    if stage.gpus and all(each.direct and each.direct.state == "proven" for each in stage.gpus):
        return 1.0  # The reads never passed through the host's memory.
    if stage.vouched_cold is not None and stage.counts_fetches and trace.latest(READ_BYTES):
        fetched = max(trace.change(each, trace.began_s, trace.ended_s) or 0 for each in (FETCHED_BYTES, SERVER_BYTES))
        return min(stage.vouched_cold, fetched / trace.latest(READ_BYTES))
    if stage.vouched_cold is not None:
        return stage.vouched_cold
    proven = trace.storage_bytes(trace.began_s, trace.ended_s)
    delivered = trace.change(DELIVERED_BYTES, trace.began_s, trace.ended_s)
    return None if proven is None or not delivered else min(1.0, proven / delivered)


def gpu_direct_of(evidence: BenchEvidence, hostnames: Sequence[str]) -> GpuDirect | None:
    """The worst that cuFile said of any GPU, in its first read or in any stage. None until that is known."""
    if not (copying := _measured_stage(evidence, "gpu_copy_mb_s")):
        return None
    found = list(zip((each.path for each in copying.gpus), evidence.direct_trials, strict=False))
    if measured := evidence.measured.get("gpu_direct_mb_s"):
        reports = (each for stage in (*measured.trials, *measured.stages) for each in stage.gpus)
        found += [(each.path, each.direct) for each in reports if each.direct]
    for state in ("unavailable", "unproven"):
        if worst := {(path.rank, path.gpu): direct for path, direct in found if direct.state == state}:
            first = next(iter(worst.values()))
            if len(worst) == len(copying.gpus):
                return first
            names = [f"GPU {gpu} of {hostnames[rank]}" for rank, gpu in list(worst)[:_MOST_NAMED]]
            which = f"This is so for {len(worst)} of the {len(copying.gpus)} GPUs: {', '.join(names)}."
            return first.changed(reasons=[*first.reasons, which])
    return GpuDirect(state="proven") if _measured_stage(evidence, "gpu_direct_mb_s") else None


def gpu_paths_of(evidence: BenchEvidence, direct: GpuDirect | None) -> list[GpuPath]:
    if not (copying := _measured_stage(evidence, "gpu_copy_mb_s")):
        return []
    paths = [
        each.path.changed(gpu_copy_mb_s=rate) for each, rate in zip(copying.gpus, rates_mb_s(copying), strict=True)
    ]
    if direct and direct.state == "proven" and (stage := _measured_stage(evidence, "gpu_direct_mb_s")):
        return [path.changed(gpu_direct_mb_s=rate) for path, rate in zip(paths, rates_mb_s(stage), strict=True)]
    return paths


def rates_mb_s(stage: BenchStage) -> list[float]:
    """Each GPU's, over the whole stage."""
    return [each.read_bytes / stage.elapsed_s / MB for each in stage.gpus]


def _measured_stage(evidence: BenchEvidence, name: str) -> BenchStage | None:
    measured = evidence.measured.get(name)
    return measured.stages[-1] if measured and measured.stages and measured.stages[-1].gpus else None
