"""What can be said of a job from watching it, with no stages to compare."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import feedcheck
from feedcheck.analysis.gpu_health import gpu_notices, idle_beside_busy
from feedcheck.analysis.timeline import correlation
from feedcheck.base.units import percent
from feedcheck.engine.circumstances import Circumstances
from feedcheck.experiments.watch.evidence import ResolvedWatch, WatchEvidence
from feedcheck.runs.record import Cause, Notice, Verdict
from feedcheck.runs.watch_record import Confidence, Stall, WatchSummary

Column = NDArray[np.float64]

PASS_LEVEL = 0.9
_STALLED, _WORKING = 0.5, 0.02
_MOST_STALLS, _MOST_LAG_S, _FEWEST_ROWS = 1000, 10.0, 10
_WIND_DOWN_S = 2.0
_LINKED, _STRONG = 0.6, 0.8
_CPU_FULL, _IO_WAITING = 0.9, 0.2
#: Reads have stopped when they stay under this share of their earlier rate for this long.
_STOPPED, _STOPPED_S, _LEAST_MB_S = 0.05, 3.0, 0.5

COLUMNS = (
    "time_s",
    "span_s",
    "utilization",
    "nvml_utilization",
    "read_mb_s",
    "delivered_mb_s",
    "cpu_fraction",
    "io_wait_fraction",
)


class _Judgement(NamedTuple):
    verdict: Verdict
    confidence: Confidence
    reason: str
    cause: Cause | None = None


def conclude(resolved: ResolvedWatch, evidence: WatchEvidence, circumstances: Circumstances) -> WatchSummary | None:
    if (watched := evidence.watched) is None:
        return None
    summary = WatchSummary(
        complete=circumstances.complete,
        error=circumstances.error,
        warnings=[*watched.warnings, *circumstances.warnings],
        mount=watched.location.mount,
        machine=circumstances.machine,
        gpus=list(watched.gpus),
        versions={"feedcheck": feedcheck.__version__},
        started_at=circumstances.started_at,
        elapsed_s=watched.elapsed_s,
        folder=circumstances.folder,
        data=watched.location.path,
        command=list(resolved.command),
        exit_status=watched.exit_status,
        interval_s=resolved.settings.interval,
        read_source=watched.read_source,
        nfs=watched.nfs,
    )
    return summary if evidence.timeline is None else with_verdict(summary, evidence.timeline)


def with_verdict(summary: WatchSummary, timeline: pa.Table) -> WatchSummary:
    """Also serves a watch that was killed before it could draw its conclusions."""
    return concluded(summary, {name: timeline[name].to_numpy() for name in COLUMNS})


def concluded(summary: WatchSummary, columns: Mapping[str, Column]) -> WatchSummary:
    """Takes the timeline's `COLUMNS`, with NaN for null."""
    # Start-up and wind-down are not stalls.
    working = np.flatnonzero(np.nan_to_num(columns["nvml_utilization"]) >= _WORKING)
    span = slice(working[0], working[-1] + 1) if len(working) else slice(0)
    active = {name: column[span] for name, column in columns.items()}
    stalls = _stalls(active)
    linked, lag_s = _best_correlation(active, summary.interval_s)
    longest = sorted(stalls, key=lambda stall: -stall.duration_s)[:_MOST_STALLS]
    summary = summary.changed(
        elapsed_s=float(columns["time_s"].max(initial=summary.elapsed_s)),
        read_mb_s=_mean(columns["read_mb_s"], columns["span_s"]),
        cpu_fraction=_mean(columns["cpu_fraction"], columns["span_s"]),
        utilization=_mean(active["utilization"], active["span_s"]),
        correlation=linked,
        lag_s=lag_s,
        stall_count=len(stalls),
        stalled_s=sum(stall.duration_s for stall in stalls),
        stalls=sorted(longest, key=lambda stall: stall.start_s),
        cached_at_s=None if summary.read_source == "delivered" else _cached_at(active if len(working) else columns),
    )
    notices = [*summary.warnings, *gpu_notices(summary.gpus)]
    if idle := idle_beside_busy(summary.gpus):
        message = (
            f"GPU {', '.join(map(str, idle))} was idle while others were busy, which they also seem when they wait "
            "for it. If it is not part of the job, leave it out of CUDA_VISIBLE_DEVICES."
        )
        notices.append(Notice(code="idle-gpu", message=message))
    verdict, confidence, reason, cause = _judgement(summary, columns, active)
    return summary.changed(
        verdict=verdict,
        confidence=confidence,
        reason=reason,
        cause=cause,
        causes=[cause] if cause else [],
        warnings=notices,
    )


def _judgement(summary: WatchSummary, columns: Mapping[str, Column], active: Mapping[str, Column]) -> _Judgement:
    def unsure(reason: str) -> _Judgement:
        return _Judgement("inconclusive", "low", reason)

    if not summary.gpus:
        return unsure("No GPU was found, so only the storage and the CPU were recorded.")
    if all(gpu.utilization is None for gpu in summary.gpus):
        if (gpu := summary.gpus[0]).mig:
            return unsure("Under MIG, GPUs do not report their utilization. Use feedcheck run.")
        said = gpu.utilization_error or "no answer"
        return unsure(f"NVML gave no utilization ({said}). Check nvidia-smi and the kernel log, or use feedcheck run.")
    if idle_beside_busy(summary.gpus):
        return unsure("Not healthy: one GPU sat idle while others were busy, and perhaps only waiting for it.")
    if summary.utilization is None or len(active["time_s"]) < _FEWEST_ROWS:
        return unsure("The GPUs were hardly seen at work. Watch for longer, while the job trains.")
    busy = f"The least busy GPU averaged {percent(summary.utilization)}"
    if summary.utilization < PASS_LEVEL:
        waiting = active["utilization"] < PASS_LEVEL
        cpu, io_wait = (
            _mean(active[name][waiting], active["span_s"][waiting]) or 0
            for name in ("cpu_fraction", "io_wait_fraction")
        )
        if cpu >= _CPU_FULL:
            return _Judgement(
                "starved", "medium", f"{busy}, and the CPUs were {percent(cpu)} busy while it waited.", "cpu"
            )
        if (linked := abs(summary.correlation or 0)) >= _LINKED:
            how = "rose and fell with the reads" if (summary.correlation or 0) > 0 else "waited whenever the job read"
            return _Judgement("starved", "high" if linked >= _STRONG else "medium", f"{busy}, and {how}.", "unknown")
        if io_wait >= _IO_WAITING and (summary.read_mb_s or 0) >= _LEAST_MB_S:
            return _Judgement(
                "starved", "low", f"{busy}, while the job waited for I/O {percent(io_wait)} of the time.", "unknown"
            )
        return unsure(f"{busy}, but nothing ties that to the storage. feedcheck run can tell.")
    gaps = np.isnan(columns["utilization"]).mean() > 0.1
    if gaps or not summary.complete or any(gpu.lost or gpu.utilization is None for gpu in summary.gpus):
        return unsure(f"{busy}, but not every GPU was followed to the end.")
    idle_s = columns["time_s"][-1] - active["time_s"][-1]
    if idle_s > (1 - PASS_LEVEL) * active["span_s"].sum() + _WIND_DOWN_S:
        return unsure(f"{busy}, but then all were idle for the last {idle_s:,.0f} s: the job ended, or it hung.")
    if summary.read_source == "delivered":
        return unsure(f"{busy}, but on this mount reads from storage cannot be told from cache hits.")
    read_mb_s, delivered_mb_s = (_mean(active[name], active["span_s"]) or 0 for name in ("read_mb_s", "delivered_mb_s"))
    if summary.cached_at_s is not None or read_mb_s < max(_LEAST_MB_S, 0.8 * delivered_mb_s):
        return unsure(f"{busy}, but much of its data came from RAM, so the storage was not tested throughout.")
    sure: Confidence = "medium" if len(summary.gpus) == 1 and summary.command else "low"
    return _Judgement("fed", sure, f"{busy} while this mount was read. A GPU also seems busy when it waits for a peer.")


def _mean(values: Column, spans_s: Column) -> float | None:
    known = ~np.isnan(values)
    return float(np.average(values[known], weights=spans_s[known])) if known.any() else None


def _stalls(active: Mapping[str, Column]) -> list[Stall]:
    edges = np.flatnonzero(np.diff(np.concatenate(([False], active["utilization"] < _STALLED, [False]))))
    stalls = []
    for start, end in edges.reshape(-1, 2):
        spans_s = active["span_s"][start:end]
        mean = {name: _mean(column[start:end], spans_s) for name, column in active.items()}
        stalls.append(
            Stall(
                start_s=active["time_s"][start] - spans_s[0],
                duration_s=spans_s.sum(),
                utilization=mean["utilization"] or 0,
                read_mb_s=mean["read_mb_s"],
                cpu_fraction=mean["cpu_fraction"],
                io_wait_fraction=mean["io_wait_fraction"],
            )
        )
    return stalls


def _best_correlation(active: Mapping[str, Column], interval_s: float) -> tuple[float | None, float | None]:
    """The strongest over the lags that prefetching can cause. A longer lag must be clearly stronger."""
    rows = len(active["time_s"])
    best: tuple[float | None, float | None] = (None, None)
    for lag in range(min(round(_MOST_LAG_S / interval_s), rows // 8) + 1):
        reads, busy = active["read_mb_s"][: rows - lag], active["utilization"][lag:]
        known = ~np.isnan(reads + busy)
        found = correlation(reads[known], busy[known], active["span_s"][lag:][known])
        if found is not None and (best[0] is None or abs(found) > abs(best[0]) + 0.05):
            best = (found, lag * interval_s)
    return best


def _cached_at(columns: Mapping[str, Column]) -> float | None:
    """The end of the reads from storage, if the job then went on reading or its GPUs went on working."""
    reads, spans_s = np.nan_to_num(columns["read_mb_s"]), columns["span_s"]
    reading = reads[reads >= _LEAST_MB_S]
    if len(reading) < 2:
        return None
    usual_mb_s = float(np.average(reading, weights=reading))
    # Stray reads, of a log or a library, are a small share of all the bytes.
    later_mb = np.cumsum((reads * spans_s)[::-1])[::-1]
    end = int(np.flatnonzero(later_mb > 0.01 * later_mb[0])[-1]) + 1
    after = {name: column[end:] for name, column in columns.items()}
    gaps = np.diff(np.flatnonzero(reads[:end] > _STOPPED * usual_mb_s), prepend=0)
    # A job that reads in bursts is only between two of them.
    if after["span_s"].sum() < max(_STOPPED_S, 2 * gaps[1:].max(initial=0) * float(np.median(spans_s))):
        return None
    read_mb_s, delivered_mb_s, busy = (
        _mean(after[name], after["span_s"]) or 0 for name in ("read_mb_s", "delivered_mb_s", "utilization")
    )
    went_on = delivered_mb_s >= 0.25 * usual_mb_s or busy >= _STALLED
    return float(columns["time_s"][end - 1]) if went_on and read_mb_s < _STOPPED * usual_mb_s else None
