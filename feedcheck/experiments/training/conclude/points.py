"""Turns traces into the record's points, each with its checkpoints' cost and every server's part in it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from feedcheck.analysis.counters import (
    DELIVERED_BYTES,
    DISTINCT_BYTES,
    HOST_BUSY_S,
    TAKEN_SAMPLES,
    UPLOADED_BYTES,
    WAITED_S,
    WORKER_CPU_S,
)
from feedcheck.analysis.network import link_fraction, mirror_rates, nfs_stats
from feedcheck.analysis.rate import rate_of
from feedcheck.analysis.servers import COLD_ON_ONE_SERVER
from feedcheck.analysis.timeline import correlation_of, nvml_utilization
from feedcheck.analysis.trace import PacedTrace, Trace
from feedcheck.base.measured import known, reaches
from feedcheck.base.units import MB
from feedcheck.experiments.training.conclude.cache_and_slow_files import epoch_limit, held_to
from feedcheck.experiments.training.conclude.causes import Clues, advised_threads, findings_of
from feedcheck.experiments.training.conclude.ceiling import best_trial, ceiling_of, ended_rising
from feedcheck.experiments.training.conclude.lockstep import with_lockstep_margins
from feedcheck.experiments.training.conclude.stragglers import waited_for
from feedcheck.experiments.training.conclude.verdict import (
    UNFAIR_SAMPLES,
    flaw_of,
    inconclusive_if_dataset_too_small,
    reason_of,
    verdict_of,
    with_findings,
)
from feedcheck.experiments.training.evidence import CheckpointTimes, PointEvidence, RunEvidence
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.runs.environment_record import HostReads, Mount
from feedcheck.runs.servers_record import ServerFigure
from feedcheck.runs.storage_record import Checkpoints, Latency
from feedcheck.runs.training_record import Epoch, Point, Setup


def points_and_ceiling(run: ResolvedRun, evidence: RunEvidence) -> tuple[list[Point], float | None]:
    """The judged points, in order of their GPUs. The ceiling comes with them, since each can correct the other."""
    if evidence.prepared is None:
        return [], None
    survey = evidence.prepared.survey
    measured = {gpus: own for gpus, own in sorted(evidence.points.items()) if own.traces}
    mean_bytes = survey.dataset.mean_sample_bytes
    points = [point_of(gpus, own, run.setup, mean_bytes, survey.mounts) for gpus, own in measured.items()]
    distinct = survey.dataset.unique_bytes
    points = [point.changed(working_set_bytes=min(point.working_set_bytes, distinct)) for point in points]
    limit = epoch_limit(evidence.array_cache, evidence.uneven)
    ceiling_mb_s = ceiling_of(evidence.raw, points, not survey.proof.probed) if evidence.raw_finished else None
    if survey.proof.probed:
        points = [discounted(point, ceiling_mb_s) for point in points]
    points = [held_to(point, limit) for point in points]
    if limit and ceiling_mb_s:
        ceiling_mb_s = min(ceiling_mb_s, limit.mb_s)
    judged_points = [
        judged(
            point,
            clues_for(own, evidence, ceiling_mb_s),
            run.setup,
            run.cores,
            own.traces[0].proof.obstacle or own.traces[0].obstacle,
            survey.stored_fraction,
        )
        for point, own in zip(scaled(points), measured.values(), strict=True)
    ]
    return [
        inconclusive_if_dataset_too_small(point, survey.dataset, run.setup) for point in judged_points
    ], ceiling_mb_s


def clues_for(point: PointEvidence, evidence: RunEvidence, ceiling_mb_s: float | None) -> Clues:
    """The point's own, and those that the whole run has."""
    raw, cache, uneven = best_trial(evidence.raw), evidence.array_cache, evidence.uneven
    rose = ended_rising(evidence.raw)
    return replace(
        point.clues,
        ceiling_mb_s=ceiling_mb_s,
        raw=raw,
        raw_still_rose=rose,
        array_cache=cache,
        uneven=uneven,
        trials=evidence.raw,
        names=evidence.names,
    )


def point_of(
    gpus: int, evidence: PointEvidence, setup: Setup, mean_sample_bytes: float, mounts: Sequence[Mount] = ()
) -> Point:
    """Not yet judged. Of several epochs the first is the cold one, and it alone gives the point's figures."""
    cold = whole = evidence.traces[0]
    # The GPUs' own pauses are no wait for data. `long_job.py` puts them back, at the rate at which they recur.
    for write_s in reversed(evidence.checkpoints.writes_s) if setup.checkpoint_pauses else ():
        cold = cold.without(*write_s)
    synthetic = gpus * setup.batch_size / cold.step_s
    point = Point(
        gpus=gpus,
        verdict="inconclusive",
        complete=not cold.cut_short,
        synthetic_samples_per_s=synthetic,
        demand_mb_s=synthetic * mean_sample_bytes / MB,
        working_set_bytes=0 if whole.disproved else round(whole.latest(DISTINCT_BYTES)),
        epochs=[
            _epoch(number, trace, gpus * setup.batch_size)
            for number, trace in enumerate(evidence.traces, start=1)
            if setup.epochs
        ],
        weights=evidence.weights,
    )
    if (rate := rate_of(cold)) is None:
        return point
    fairness = rate.sample_bytes / mean_sample_bytes
    low, high = rate.interval
    if rate.fell_to is not None:  # A long job would get the final rate, and not the mean.
        low = min(low, rate.fell_to)
    start_s = cold.starts_s[cold.window().start]
    end_s, samples = start_s + rate.measured_s, rate.samples_per_s * rate.measured_s
    changes = cold.changes(start_s, end_s)
    busy_s = changes.get(HOST_BUSY_S)
    consumed_bytes = rate.sample_bytes * samples
    refilled, *refilled_by_host = _refilled_fractions(whole, cold, evidence.checkpoints, setup)
    hosts = reads_by_host(cold, start_s, end_s, consumed_bytes, refilled_by_host)
    amplification = rate.supply and max(1.0, rate.supply)
    if (fetched := cold.proof.fetched_bytes(cold, start_s, end_s)) and changes.get(DELIVERED_BYTES):
        # Pieces are drawn at random, and so are fair. The storage must give all that they bring along.
        amplification, fairness = fairness * max(1.0, fetched / changes[DELIVERED_BYTES]), 1.0
        point = point.changed(demand_mb_s=point.demand_mb_s * amplification)
    point = point.changed(
        read_amplification=amplification,
        samples_per_s=rate.samples_per_s,
        read_mb_s=rate.read_mb_s,
        utilization=rate.utilization,
        utilization_interval=(low * fairness if fairness < UNFAIR_SAMPLES else low, high),
        cold_fraction=cold_on_all(_plus(rate.cold_fraction, refilled), hosts),
        hosts=hosts,
        checkpoints=checkpoints_of(whole, evidence.checkpoints, setup.checkpoint_bytes),
        correlation=correlation_of(cold),
        sample_size_ratio=fairness,
        cpu_fraction=busy_s and min(1.0, busy_s / rate.measured_s),
        reader_cores=changes[WORKER_CPU_S] / rate.measured_s if WORKER_CPU_S in changes else None,
        steady=rate.steady,
        steps=rate.steps,
        startup_s=start_s - cold.began_s,
        nvml_utilization=nvml_utilization(cold, start_s, end_s),
        gpu_copy_mb_s=changes[UPLOADED_BYTES] / rate.measured_s / MB if UPLOADED_BYTES in changes else None,
        measured_s=rate.measured_s,
        worst_window_utilization=(rate if cold is whole else rate_of(whole) or rate).worst_window_utilization,
        longest_stall_s=rate.longest_stall_s,
        stalled_s=rate.stalled_s,
        read_latency=Latency.of(cold.latencies) if cold.latencies else None,
        nfs=nfs_stats(changes, rate.measured_s, samples),
        link_fraction=link_fraction(changes, rate.measured_s, mounts, cold.machines),
        mirrors=mirror_rates(changes, rate.measured_s),
    )
    return with_lockstep_margins(point, cold, setup)


def _refilled_fractions(whole: PacedTrace, between: PacedTrace, times: CheckpointTimes, setup: Setup) -> list[float]:
    """The fraction of the bytes consumed between checkpoints that were read cold, into buffers, during them.

    The first is for all hosts together, and each host's own follows. `between` is `whole` without the checkpoints.
    """
    if between is whole or not between.window() or not setup.checkpoint_every_s:
        return [0.0] * (1 + whole.hosts)
    # A run that is shorter than its checkpoints' periods has more refills than a long job would.
    window, periods_s = whole.window(), len(times.writes_s) * setup.checkpoint_every_s
    recurring = min(1.0, (whole.starts_s[window.stop] - whole.starts_s[window.start]) / periods_s)

    def totals(steps: PacedTrace, counts: Trace, hosts: int) -> tuple[float, float, float]:
        """The bytes that were consumed, read, and proven cold in the measured time."""
        first, last = steps.window().start, steps.window().stop
        span_s = steps.starts_s[first], steps.starts_s[last]
        consumed = (steps.bytes[last] - steps.bytes[first]) / hosts
        return consumed, counts.counted(DELIVERED_BYTES, *span_s), counts.storage_bytes(*span_s) or 0.0

    def fraction(in_all: Trace, in_between: Trace, hosts: int) -> float:
        kept = consumed, read, _ = totals(between, in_between, hosts)
        paused_consumed, paused_read, paused_cold = np.subtract(totals(whole, in_all, hosts), kept)
        filled, drained = min(paused_read, paused_cold) - paused_consumed, consumed - read
        return max(0.0, float(min(recurring * filled, drained))) / consumed

    by_host = zip(whole.of_each_host(), between.of_each_host(), strict=True)
    return [fraction(whole, between, 1), *(fraction(*own, whole.hosts) for own in by_host)]


def _plus(cold_fraction: float | None, refilled: float) -> float | None:
    return None if cold_fraction is None else min(1.0, cold_fraction + refilled)


def _epoch(number: int, trace: PacedTrace, samples_a_step: int) -> Epoch:
    """Rates are the steady state's, or the whole pass's if it was too short to have one."""
    rate, seconds = rate_of(trace), trace.ended_s - trace.began_s
    proven = trace.storage_bytes(trace.began_s, trace.ended_s)
    samples, distinct_bytes = round(trace.latest(TAKEN_SAMPLES)), trace.latest(DISTINCT_BYTES)
    # A reader may fetch on into the next pass, or read an index first. Neither is this pass's data.
    read_bytes = min(trace.read_bytes(trace.began_s, trace.ended_s), distinct_bytes)
    return Epoch(
        epoch=number,
        seconds=seconds,
        samples=samples,
        steps=math.ceil(samples / samples_a_step),
        samples_per_s=rate.samples_per_s if rate else samples / seconds,
        utilization=rate.utilization if rate else None,
        read_mb_s=rate.read_mb_s if rate else read_bytes / seconds / MB,
        cold_fraction=min(1.0, proven / distinct_bytes) if proven is not None and distinct_bytes else None,
    )


def scaled(points: Sequence[Point]) -> list[Point]:
    if len(points) < 2 or not points[0].samples_per_s:
        return list(points)
    first = points[0].samples_per_s / points[0].gpus
    fractions = (point.samples_per_s and point.samples_per_s / point.gpus / first for point in points)
    return [point.changed(scaling_efficiency=fraction) for point, fraction in zip(points, fractions, strict=True)]


def discounted(point: Point, ceiling_mb_s: float | None) -> Point:
    """For probed reads. A probe cannot see everything, so what outruns the raw ceiling does not count as cold."""
    if point.cold_fraction is None or not ceiling_mb_s or not point.read_mb_s or point.read_mb_s <= ceiling_mb_s:
        return point
    possible = ceiling_mb_s / point.demand_mb_s / (point.utilization or 1)
    if point.checkpoints:
        # GPUs may outrun the ceiling on buffers that refilled during the checkpoints, though the reads may not.
        possible = max(possible, point.cold_fraction * ceiling_mb_s / point.read_mb_s)
    return point.changed(cold_fraction=min(point.cold_fraction, possible))


def judged(
    point: Point, clues: Clues, setup: Setup, cores: int, obstacle: str | None, stored_fraction: float = 1.0
) -> Point:
    verdict = verdict_of(point, setup.pass_level)
    point = with_findings(point, findings_of(point, clues, setup, cores) if verdict == "starved" else [])
    causes, cached = point.causes, clues.cached_utilization
    tried, trial_clues = clues.fewest_gpus or (point, clues)
    more_workers_feed = "cpu" in causes and reaches(trial_clues.trial_utilization, setup.pass_level)
    return point.changed(
        verdict=verdict,
        straggler=next(iter(waited_for(point.hosts)), None) if point.cause in ("straggler", "cpu") else None,
        reason=reason_of(point, setup, obstacle, stored_fraction) if verdict == "inconclusive" else None,
        too_close=verdict == "inconclusive" and not flaw_of(point, setup, obstacle, stored_fraction),
        cached_samples_per_s=None if cached is None else cached * point.synthetic_samples_per_s,
        advised_threads=advised_threads(tried, trial_clues) if "latency" in causes or more_workers_feed else None,
        min_threads=clues.min_threads if verdict == "fed" else None,
    )


def checkpoints_of(trace: PacedTrace, times: CheckpointTimes, size_bytes: int | None) -> Checkpoints | None:
    if not size_bytes or not times.writes_s or not (window := trace.window()):
        return None
    starts_s = np.array(trace.starts_s[window.start :])

    def busy_s(start_s: float, end_s: float) -> float:
        return float((np.clip(starts_s + trace.step_s, start_s, end_s) - np.clip(starts_s, start_s, end_s)).sum())

    writes_s = [end_s - start_s for start_s, end_s in times.writes_s]
    during_s = sum(busy_s(*span) for span in times.writes_s)
    end_s = max(starts_s[-1], times.writes_s[-1][1])
    rest_s = end_s - starts_s[0] - sum(writes_s)
    during = min(1.0, during_s / sum(writes_s))
    between = min(1.0, (busy_s(starts_s[0], end_s) - during_s) / rest_s) if rest_s > trace.step_s else None
    return Checkpoints(
        bytes=size_bytes * trace.hosts,
        writes_s=writes_s,
        write_s=max(writes_s),
        write_mb_s=size_bytes * trace.hosts * len(writes_s) / sum(writes_s) / MB,
        restore_s=times.restore_s,
        servers=[_write_rate(rank, took_s, size_bytes) for rank, took_s in sorted(times.took_s.items())],
        utilization_during=during,
        utilization_between=between,
        dip=None if between is None else max(0.0, between - during),
    )


def _write_rate(rank: int, took_s: Sequence[float], size_bytes: int) -> ServerFigure:
    size_mb = size_bytes / MB
    interval = size_mb / max(took_s), size_mb / min(took_s)
    return ServerFigure(rank=rank, value=size_mb * len(took_s) / sum(took_s), interval=interval)


def reads_by_host(
    trace: Trace, start_s: float, end_s: float, consumed_bytes: float, refilled: Sequence[float] = ()
) -> list[HostReads]:
    """`refilled` gives, by rank, the fraction of its bytes that were read cold while a checkpoint paused the GPUs."""
    span_s = end_s - start_s
    hosts = []
    for rank, own in enumerate(trace.of_each_host() if trace.hosts > 1 else ()):
        proven = own.storage_bytes(start_s, end_s)
        busy_s, waited_s = (own.change(each, start_s, end_s) for each in (HOST_BUSY_S, WAITED_S))
        hosts.append(
            HostReads(
                rank=rank,
                read_mb_s=own.read_bytes(start_s, end_s) / span_s / MB,
                cold_fraction=_plus(
                    proven and proven * trace.hosts / consumed_bytes, refilled[rank] if refilled else 0
                ),
                cpu_fraction=busy_s and min(1.0, busy_s / span_s),
                wait_fraction=waited_s and min(1.0, waited_s / span_s),
            )
        )
    return hosts


def cold_on_all(total: float | None, hosts: Sequence[HostReads]) -> float | None:
    """None if it is not known for some server."""
    if any(each.cold_fraction is None for each in hosts):
        return None
    warmest = min((known(each.cold_fraction) for each in hosts), default=1)
    return min(total, warmest) if total and warmest < COLD_ON_ONE_SERVER else total
