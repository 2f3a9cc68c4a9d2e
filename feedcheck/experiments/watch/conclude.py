"""What can be said of a job from watching it or from its logs, with no stages to compare."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

import feedcheck
from feedcheck.analysis.gpu_health import gpu_notices, idle_beside_busy
from feedcheck.experiments.watch.evidence import ResolvedWatch, WatchEvidence
from feedcheck.experiments.watch.losses import Losses, losses_of
from feedcheck.experiments.watch.patterns import best_correlation, cached_at, stalls_of
from feedcheck.experiments.watch.ranks import slowest_rank
from feedcheck.experiments.watch.timeline import Timeline
from feedcheck.experiments.watch.verdict import judgement_of
from feedcheck.experiments.watch.worker_time import mean_shares
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice
from feedcheck.runs.watch_record import WatchSummary
from feedcheck.runtime.circumstances import Circumstances


def conclude(resolved: ResolvedWatch, evidence: WatchEvidence, circumstances: Circumstances) -> WatchSummary | None:
    if (watched := evidence.watched) is None:
        return None
    whole = None if evidence.timeline is None else Timeline.of_table(evidence.timeline)
    ranks = watched.rank_log.ranks(whole.active()) if whole else list(watched.ranks)
    summary = WatchSummary(
        **circumstances.summary_fields(),
        warnings=[*watched.warnings, *circumstances.warnings],
        mount=watched.location.mount,
        gpus=list(watched.gpus),
        ranks=ranks,
        worker_time=mean_shares(ranks),
        versions={"feedcheck": feedcheck.__version__},
        data=watched.location.path,
        command=list(resolved.command[:1]),
        exit_status=watched.exit_status,
        interval_s=resolved.settings.interval,
        read_source=watched.read_source,
        nfs=watched.nfs,
        supply=evidence.supply,
        recording=evidence.recording,
        saw_data=watched.saw_data,
    )
    # The watching begins later than the session does.
    summary = summary.changed(elapsed_s=watched.elapsed_s)
    return summary if whole is None else concluded(summary, whole)


def with_verdict(summary: WatchSummary, timeline: pa.Table) -> WatchSummary:
    """Also serves a watch that was killed before it could draw its conclusions."""
    return concluded(summary, Timeline.of_table(timeline))


def concluded(summary: WatchSummary, whole: Timeline) -> WatchSummary:
    active = whole.active()
    losses = losses_of(active, summary.supply) if len(active) else {}
    counted = summary.read_source != "delivered"
    # Where no GPU shows when the job trains, its reads do.
    summary = _with_reads(summary, whole.while_reading() if np.isnan(whole.utilization).all() else active)
    summary = _with_figures(summary, active, losses).changed(
        elapsed_s=float(whole.time_s.max(initial=summary.elapsed_s)),
        warm_up_s=float(whole.at_work().span_s.sum() - active.span_s.sum()),
        read_mb_s=whole.mean(whole.read_mb_s),
        write_mb_s=whole.mean(whole.write_mb_s),
        cpu_fraction=whole.mean(whole.cpu_fraction),
        cached_at_s=cached_at(active if len(active) else whole) if counted else None,
    )
    verdict, confidence, reason, suspects, known = judgement_of(summary, whole, active, losses)
    slowest = slowest_rank(summary)
    causes = [suspect.finding.cause for suspect in suspects]
    summary = summary.changed(
        verdict=verdict,
        confidence=confidence,
        reason=reason,
        known=known,
        starved_rank=slowest.rank if slowest and verdict == "starved" and "writes" not in causes[:1] else None,
        cause=causes[0] if causes else None,
        causes=causes,
        findings=[suspect.finding for suspect in suspects],
        advised_threads=next((suspect.advised_threads for suspect in suspects if suspect.advised_threads), None),
    )
    return summary.changed(warnings=[*summary.warnings, *gpu_notices(summary.gpus), *_notices(summary)])


def _with_reads(summary: WatchSummary, active: Timeline) -> WatchSummary:
    return summary.changed(
        active_read_mb_s=active.mean(active.read_mb_s),
        active_read_interval=active.interval(active.read_mb_s),
        delivered_mb_s=active.mean(active.delivered_mb_s),
    )


def _with_figures(summary: WatchSummary, active: Timeline, losses: Losses) -> WatchSummary:
    """Adds the figures of the time in which the GPUs were at work."""
    if (utilization := active.mean(active.utilization)) is None:
        return summary
    known = ~np.isnan(active.utilization)
    lost = {kind: active.mean(loss, known) or 0.0 for kind, loss in losses.items()}
    linked, lag_s = best_correlation(active, summary.interval_s)
    stalls, read_mb_s = stalls_of(active, losses), summary.active_read_mb_s
    interval = active.interval(active.utilization)
    return summary.changed(
        utilization=utilization,
        utilization_interval=interval and (interval[0], min(1.0, interval[1])),
        least_utilization=active.mean(active.least_utilization),
        demand_mb_s=read_mb_s / utilization if read_mb_s is not None and utilization else None,
        workers=_usual_workers(active),
        lost_fractions=lost,
        checkpoint_fraction=None if active.mean(active.write_mb_s) is None else lost["writing"],
        correlation=linked,
        lag_s=lag_s,
        stall_count=stalls.number,
        stalled_s=stalls.seconds,
        stalls=stalls.longest,
    )


def _usual_workers(active: Timeline) -> int | None:
    """Workers come and go with the epochs, so the times at which they were busy count the most."""
    if np.isnan(active.workers).all():
        return None
    busy = np.nan_to_num(active.workers_waiting + active.workers_computing) + 1e-3
    return int(np.bincount(np.round(np.nan_to_num(active.workers)).astype(int), busy).argmax())


def _notices(summary: WatchSummary) -> Iterator[Notice]:
    if idle := idle_beside_busy(summary.gpus):
        names = ", ".join(summary.gpus[place].label or str(place) for place in idle)
        fix = "name the others with --gpus" if summary.logs else "leave it out of CUDA_VISIBLE_DEVICES"
        message = (
            f"GPU {names} was idle while others were busy, which they also seem when they wait for it. "
            f"If it is not part of the job, {fix}."
        )
        yield Notice(code=Code.IDLE_GPU, message=message)
    if summary.command and summary.complete and summary.utilization is not None and not summary.saw_data:
        message = f"The job was never seen with a file under {summary.data} open. Check that it reads from there."
        yield Notice(code=Code.DATA_NOT_SEEN, message=message)
