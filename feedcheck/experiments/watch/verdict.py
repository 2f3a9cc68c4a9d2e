"""Whether a watched job was fed, and how sure that is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedcheck.analysis.gpu_health import idle_beside_busy
from feedcheck.base.measured import reaches
from feedcheck.base.units import percent, plural
from feedcheck.experiments.watch.causes import Case, Suspect, suspects_of
from feedcheck.experiments.watch.losses import Losses, is_reading, possibly_reading
from feedcheck.experiments.watch.patterns import fraction_without_reads
from feedcheck.experiments.watch.ranks import peer_reservation, rank_in_words, slowest_rank, unwatched_ranks
from feedcheck.experiments.watch.timeline import LEAST_MB_S, PASS_LEVEL, Timeline
from feedcheck.runs.record import Verdict
from feedcheck.runs.watch_record import Confidence, Known, WatchSummary

_FEWEST_ROWS = 10
_WIND_DOWN_S = 2.0
#: Idle GPUs raise no doubt for so long in a warm-up, and in the exit of a command that succeeded.
_MOST_WARM_UP_S, _MOST_EXIT_S = 30.0, 10.0
#: A job is starved if data and writes cost it more than the pass level allows, or this fraction of all that it lost.
_MOST_OF_THE_LOSS = 0.6
#: For a job to be fed, at most these fractions of its time may lack readings, and may pass without reads.
_MOST_GAPS, _MOST_WITHOUT_READS = 0.1, 0.2
#: At least this fraction of what a fed job reads comes from the storage.
_COLD = 0.8


class Judgement(NamedTuple):
    verdict: Verdict
    confidence: Confidence
    reason: str
    suspects: Sequence[Suspect] = ()
    known: Known | None = None


def _unsure(reason: str, known: Known | None = None) -> Judgement:
    return Judgement("inconclusive", "low", reason, known=known)


def judgement_of(summary: WatchSummary, whole: Timeline, active: Timeline, losses: Losses) -> Judgement:
    if not summary.gpus:
        return _unsure("No GPU was found, so only the storage and the CPU were recorded.")
    if all(gpu.utilization is None for gpu in summary.gpus):
        if summary.logs:
            return _unsure("The GPUs' log has no figures for the time that the reads cover.")
        if (gpu := summary.gpus[0]).mig:
            return _unsure("Under MIG, GPUs do not report their utilization. Use feedcheck run.")
        said = gpu.utilization_error or "no answer"
        return _unsure(f"NVML gave no utilization ({said}). Check nvidia-smi and the kernel log, or use feedcheck run.")
    if idle_beside_busy(summary.gpus):
        return _unsure("Not healthy: one GPU sat idle while others were busy, and perhaps only waiting for it.")
    if summary.utilization is None or len(active) < _FEWEST_ROWS:
        longer = "Give logs that cover more of the job" if summary.logs else "Watch for longer, while the job trains"
        return _unsure(f"The GPUs were seen at work in fewer than {_FEWEST_ROWS} readings. {longer}.")
    busy = f"The least busy GPU averaged {percent(summary.utilization)}"
    if summary.logs and summary.logs.shifted:
        return _unsure(f"{busy}, but the logs may be out of step.")
    if summary.utilization < PASS_LEVEL:
        return _of_idle_gpus(Case(summary, active, losses), busy)
    if reservation := peer_reservation(summary):
        slowest = slowest_rank(summary)
        return _unsure(f"{busy}, but {reservation}." + (f" {rank_in_words(slowest)}" if slowest else ""))
    if reservation := _reservation_about_busy_gpus(summary, whole, active):
        return _unsure(f"{busy}, but {reservation}.")
    if reservation := _reservation_about_reads(summary, active):
        if not summary.ranks:  # A job whose processes were not seen may have peers on other servers.
            return _unsure(f"{busy}, but {reservation}.")
        unknown = f"It is not known whether the storage alone can keep it that busy: {reservation}."
        return _unsure(f"{busy}. {unknown}", "not_held_up")
    # A GPU that waits for another looks busy too, so the confidence is never high.
    sure: Confidence = "medium" if len(summary.gpus) == 1 and summary.command else "low"
    return Judgement("fed", sure, f"{busy} while this mount was read.")


def _of_idle_gpus(case: Case, busy: str) -> Judgement:
    summary, lost = case.summary, case.summary.lost_fractions
    elsewhere = lost["nothing"] + lost["unknown"]
    to_data = sum(lost.values()) - elsewhere
    if (
        summary.command
        and not summary.saw_data
        and not reaches(summary.active_read_mb_s, LEAST_MB_S)
        and lost["reading"] > elsewhere
    ):
        return _unsure(
            f"{busy}, but the job was never seen to read under {summary.data}. Watch the folder that it reads."
        )
    starving = min(1 - PASS_LEVEL, _MOST_OF_THE_LOSS * sum(lost.values()))
    if to_data >= starving:
        suspects = suspects_of(case)
        reason = f"{busy}. {suspects[0].finding.evidence}"
        if lost["nothing"] >= 1 - PASS_LEVEL:
            reason += f" Another {percent(lost['nothing'])} of the time was lost with nobody waiting for data."
        return Judgement("starved", suspects[0].confidence, reason, suspects)
    if lost["unknown"] > lost["nothing"]:
        unseen = "Logs cannot show" if summary.logs else "The job's processes were not found, so it is not known"
        fix = "Start it under feedcheck watch DATA -- COMMAND to see"
        if summary.command:
            fix = "Start the training itself under the watch, and not through a scheduler or a container"
        return _unsure(
            f"{busy}, but nothing ties that to the storage: reads also fall when a job pauses for its own reasons. "
            f"{unseen} whether it was waiting for data. {fix}"
            + ("." if summary.supply else ", or give --supply if you know the most that the storage gives.")
        )
    reading = case.active.mean(is_reading(case.active).astype(float), case.losses["nothing"]) or 0
    sign = "nobody was reading, writing or preparing data while it was idle"
    if reading >= 0.5 and summary.workers:
        sign = f"the job's {plural(summary.workers, 'worker')} had time to spare"
    elif reading >= 0.5:
        sign = "the job was hardly seen to wait for data"
    if unwatched := unwatched_ranks(summary):
        return _unsure(f"{busy}, and {sign}. Another rank may have waited for its data: {unwatched}.")
    places = "at pauses between epochs, evaluation, logging, other ranks, or the training loop itself"
    in_doubt = case.active.mean(possibly_reading(case.active, case.losses)) or 0
    if to_data + in_doubt >= starving:
        return _unsure(
            f"{busy}. Waits for the storage may have cost it up to {percent(lost['reading'] + in_doubt)} of the time, "
            f"though the job's loader had time to spare: batches come in order, so one slow read holds up the rest. "
            f"To tell, test the storage with feedcheck run. Look elsewhere too: {places}."
        )
    if not (summary.complete and summary.saw_data and to_data + in_doubt + lost["unknown"] < 1 - PASS_LEVEL):
        return _unsure(
            f"{busy}, and {sign}, but too little of the job was seen to rule out the storage. "
            f"Look elsewhere too: {places}."
        )
    return _unsure(
        f"{busy}, but {sign}, so the storage did not hold it up. Look elsewhere: {places}.", "idle_not_for_data"
    )


def _reservation_about_busy_gpus(summary: WatchSummary, whole: Timeline, active: Timeline) -> str | None:
    """Why the readings do not show that they were busy throughout."""
    silent = max(gpu.silent_fraction or 0 for gpu in summary.gpus)
    gaps = max(silent, np.isnan(whole.utilization).mean()) > _MOST_GAPS
    if gaps or not summary.complete or any(gpu.lost or gpu.utilization is None for gpu in summary.gpus):
        return "not every GPU has readings for all of the time"
    active_s, warm_up_s = float(active.span_s.sum()), summary.warm_up_s
    # A stall of the storage that the job's threads do not show looks just like a warm-up, or like an exit.
    with_warm_up = (summary.utilization or 0) * active_s / (active_s + warm_up_s)
    if warm_up_s > min(_MOST_WARM_UP_S, active_s) and with_warm_up < PASS_LEVEL:
        return f"only for {active_s:,.0f} s, after {warm_up_s:,.0f} s of a warm-up or a stall. Watch for longer"
    idle_s = whole.time_s[-1] - active.time_s[-1]
    # A status of 0 does not rule out a hang: a pipe, a wrapper script or a handler for SIGTERM gives it too.
    exiting = whole.clear_of_data() & (whole.time_s > active.time_s[-1]) & (summary.exit_status == 0)
    exit_s = min(float(whole.span_s[exiting].sum()), _MOST_EXIT_S, active_s)
    if idle_s - exit_s > (1 - PASS_LEVEL) * active_s + _WIND_DOWN_S:
        if_ended = ". If it ended, say when with --end" if summary.logs else ""
        return f"then all were idle for the last {idle_s:,.0f} s: the job ended, or it hung{if_ended}"
    if summary.logs and summary.logs.short_overlap:
        return "the logs cover only a part of the time"
    return None


def much_was_cached(summary: WatchSummary) -> bool:
    """Whether the job read clearly more than the storage gave."""
    read_mb_s, delivered_mb_s = summary.active_read_mb_s, summary.delivered_mb_s or 0
    counted = summary.read_source != "delivered"
    return counted and read_mb_s is not None and delivered_mb_s >= LEAST_MB_S and read_mb_s < _COLD * delivered_mb_s


def storage_was_idle(summary: WatchSummary) -> bool:
    """Whether the storage's own count shows next to no reads. The job's cached reads may have gone unseen."""
    read_mb_s = summary.read_mb_s if summary.active_read_mb_s is None else summary.active_read_mb_s
    return summary.read_source != "delivered" and read_mb_s is not None and read_mb_s < LEAST_MB_S


def _reservation_about_reads(summary: WatchSummary, active: Timeline) -> str | None:
    """Why busy GPUs do not show that the storage fed them."""
    if summary.read_source == "delivered":
        return "this mount does not say whether the data came from the storage or from RAM"
    if np.isnan(active.read_mb_s).mean() > _MOST_GAPS:
        return "for much of that time the reads are not known"
    if summary.cached_at_s is not None or much_was_cached(summary) or not reaches(summary.active_read_mb_s, LEAST_MB_S):
        return "much of its data came from RAM or from elsewhere, so the storage was not tested throughout"
    if (fraction := fraction_without_reads(active)) > _MOST_WITHOUT_READS:
        return (
            f"for {percent(fraction)} of that time next to nothing was read, so the storage was not tested throughout"
        )
    return None
