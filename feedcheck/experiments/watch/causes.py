"""Why a watched job is starved, and the setting that would cure it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedcheck.analysis.network import usable_link_mb_s
from feedcheck.analysis.thresholds import HOST_BOUND, link_is_full, threads_to_advise
from feedcheck.base.measured import known, reaches
from feedcheck.base.units import format_mb_s, percent, plural
from feedcheck.experiments.watch.losses import (
    AT_SUPPLY,
    Losses,
    at_full_link,
    at_supply,
    reads_are_slow,
    saturated,
)
from feedcheck.experiments.watch.timeline import PASS_LEVEL, Column, Timeline
from feedcheck.runs.record import Finding
from feedcheck.runs.watch_record import Confidence, KnownSupply, SpentOn, WatchSummary

#: A kind of loss is named if it is at least this fraction of the largest.
_WORTH_NAMING = 0.35
#: Reads have stopped when they are under this fraction of the demand.
_STOPPED = 0.05
#: Free cores count as none while they are fewer than one, or than this fraction of all.
_FEW_CORES = 0.1
#: Reads at this fraction of the supply are held by it, even where it should be enough.
_RIGHT_AT_SUPPLY = 0.95
_TO_MEASURE = "run feedcheck run on this data when the job is over"


class Suspect(NamedTuple):
    finding: Finding
    confidence: Confidence
    advised_threads: int | None = None


@dataclass(frozen=True)
class Case:
    """A job whose GPUs lost too much time. Its summary has all the figures, and no verdict yet."""

    summary: WatchSummary
    active: Timeline
    losses: Losses

    @property
    def input_loss(self) -> Column:
        return self.losses["reading"] + self.losses["preparing"]

    def while_held_up(self, values: Column) -> float | None:
        return self.active.mean(values, self.input_loss)

    def explains(self, rows: np.ndarray) -> bool:
        """Whether most of the time that was lost to reading lies in these rows."""
        return reaches(self.active.mean(rows.astype(float), self.losses["reading"]), 0.5)


def suspects_of(case: Case) -> list[Suspect]:
    """The one that costs the most comes first."""
    explanations = {"reading": _reading, "preparing": _preparing, "writing": _writing}
    lost: dict[SpentOn, float] = {kind: x for kind, x in case.summary.lost_fractions.items() if kind in explanations}
    named = [kind for kind in lost if lost[kind] >= _WORTH_NAMING * max(lost.values())]
    suspects = [each for kind in sorted(named, key=lambda kind: -lost[kind]) for each in explanations[kind](case)]
    # More workers cure nothing where there is no core to run them.
    no_room = "preparing" in named and _no_core_is_free(case)
    return [suspect for suspect in suspects if not (no_room and suspect.advised_threads)]


def _no_core_is_free(case: Case) -> bool:
    host, cores = case.while_held_up(case.active.cpu_fraction), case.summary.machine.cores
    return host is not None and host >= HOST_BOUND and cores * (1 - host) < max(1, _FEW_CORES * cores)


def _sits_at(case: Case, supply: KnownSupply, read_mb_s: float) -> bool:
    """Workers that wait just below a supply which would be enough are short of threads, and not of bandwidth."""
    demand_mb_s = case.summary.demand_mb_s
    would_do = case.summary.workers and demand_mb_s is not None and demand_mb_s <= supply.mb_s
    if would_do and read_mb_s < _RIGHT_AT_SUPPLY * supply.mb_s:
        return False
    return AT_SUPPLY[0] <= read_mb_s / supply.mb_s <= AT_SUPPLY[1] or case.explains(at_supply(case.active, supply))


def _reading(case: Case) -> list[Suspect]:
    summary, active, supply = case.summary, case.active, case.summary.supply
    read_mb_s = case.while_held_up(active.read_mb_s)
    link_load = case.while_held_up(active.link_fraction)
    if link_is_full(link_load) or case.explains(at_full_link(active)):
        full = "full" if link_load is None else f"{percent(min(1, link_load))} full"
        return [_link(case, read_mb_s, f"this host's network link was {full}")]
    if supply and read_mb_s is not None and _sits_at(case, supply, read_mb_s):
        if supply.is_link:
            return [_link(case, read_mb_s, f"at that rate {supply.run} found this host's network link full")]
        return [_bandwidth(case, supply, f"its reads sat at {format_mb_s(read_mb_s)}")]
    if summary.workers is None or not case.while_held_up(active.workers_waiting):
        return [_reading_unseen(case)]
    if (demand_mb_s := summary.demand_mb_s) is None:
        return [_latency(case)]
    stopped = active.read_mb_s < _STOPPED * demand_mb_s
    if summary.workers and case.explains(stopped) and reaches(active.mean(active.utilization, ~stopped), 0.8):
        return [_stalls(case)]
    short = supply and read_mb_s is not None and read_mb_s < supply.mb_s < PASS_LEVEL * demand_mb_s
    return [
        _latency(case),
        *([_bandwidth(case, supply, "more workers cannot get all of it")] if supply and short else []),
    ]


def _demand(case: Case) -> str:
    demand_mb_s = case.summary.demand_mb_s
    return "The job needs more" if demand_mb_s is None else f"The job needs about {format_mb_s(demand_mb_s)}"


def _link(case: Case, read_mb_s: float | None, sign: str) -> Suspect:
    speed_mb_s = usable_link_mb_s([case.summary.mount]) if case.summary.mount else None
    carries = f" The link carries {format_mb_s(speed_mb_s)}." if speed_mb_s else ""
    got = "" if read_mb_s is None else f" and got {format_mb_s(read_mb_s)}"
    evidence = f"{_demand(case)}{got}; {sign}.{carries}"
    advice = "Use a faster link, or more links. More workers will not help, and the storage may give more."
    return Suspect(
        Finding(cause="link", evidence=evidence, advice=advice), "high" if case.summary.workers else "medium"
    )


def _bandwidth(case: Case, supply: KnownSupply, sign: str) -> Suspect:
    source = f"as {supply.run} measured" if supply.run else "as --supply says"
    evidence = f"{_demand(case)}, but {sign}: the storage gives {format_mb_s(supply.mb_s)}, {source}."
    advice = "Add storage bandwidth, put fewer GPUs on this mount, or copy the data to a local disk."
    confidence: Confidence = "high" if case.summary.workers else "medium"
    return Suspect(Finding(cause="bandwidth", evidence=evidence, advice=advice), confidence)


def _stalls(case: Case) -> Suspect:
    evidence = "Its workers waited on the mount while next to nothing was read. At other times it kept up."
    advice = "The page shows when. Look for snapshots, takeovers or other load on the storage at those times."
    return Suspect(Finding(cause="stalls", evidence=evidence, advice=advice), "medium")


def _reading_unseen(case: Case) -> Suspect:
    """Explains time that was lost to reading where no worker was seen to wait."""
    active, advice = case.active, f"To find the cause, {_TO_MEASURE}."
    if case.explains(reads_are_slow(active)):
        slow_ms = known(case.while_held_up(active.nfs_round_trip_ms))
        usual_ms = known(active.mean(active.nfs_round_trip_ms, active.utilization >= PASS_LEVEL))
        evidence = f"While they were idle a read took {slow_ms:,.1f} ms, against {usual_ms:,.1f} ms at other times."
        advice = "Look for other load on the storage at those times. More workers may hide the delay."
        return Suspect(Finding(cause="latency", evidence=evidence, advice=advice), "low")
    read_mb_s = case.while_held_up(active.read_mb_s)
    reads = "the reads are not known" if read_mb_s is None else f"reads went on at {format_mb_s(read_mb_s)}"
    evidence = f"While they were idle, {reads}"
    if io_wait := case.while_held_up(active.io_wait_fraction):
        evidence += f", and the host waited for I/O {percent(io_wait)} of the time"
    return Suspect(Finding(cause="unknown", evidence=f"{evidence}.", advice=advice), "low")


def _who(case: Case) -> str:
    workers = case.summary.workers
    return f"Its {plural(workers, 'worker')}" if workers else "It reads in the training process, which"


def _workers_needed(case: Case) -> float:
    """As many as are busy now, times the factor by which the reads must grow."""
    active = case.active
    rows = saturated(active) if case.summary.workers else np.ones(len(active), bool)
    busy = active.mean(np.fmax(1, active.workers) * (active.workers_waiting + active.workers_computing), rows) or 0
    # Bytes are steadier than utilization, which is only sampled.
    reads = np.fmax(active.read_mb_s, active.delivered_mb_s)
    all_mb_s, held_up_mb_s = active.mean(reads), active.mean(reads, rows)
    if all_mb_s and held_up_mb_s:
        return busy * all_mb_s / held_up_mb_s / max(0.01, known(case.summary.utilization))
    return busy / max(0.01, active.mean(active.utilization, rows) or 0)


def _more_workers(case: Case, most: float = math.inf) -> tuple[int, str]:
    workers = case.summary.workers or 0
    advised = int(max(workers + 1, 2, min(most, threads_to_advise(_workers_needed(case)))))
    return advised, f"Use {advised} workers for each training process: in PyTorch, DataLoader(num_workers={advised})."


def _latency(case: Case) -> Suspect:
    summary, (advised, advice) = case.summary, _more_workers(case)
    waiting = known(case.while_held_up(case.active.workers_waiting))
    evidence = f"{_who(case)} waited on the mount {percent(waiting)} of the time that the GPUs were held up."
    demand_mb_s = summary.demand_mb_s
    has_room = summary.supply and demand_mb_s is not None and summary.supply.mb_s >= PASS_LEVEL * demand_mb_s
    if summary.supply is None or demand_mb_s is None:
        needed = "enough" if demand_mb_s is None else format_mb_s(demand_mb_s)
        advice += (
            f" That cures it if the storage can give {needed}. If the rate does not "
            f"rise, its bandwidth is the limit: to measure that, {_TO_MEASURE}."
        )
    confidence: Confidence = "low" if not summary.saw_data else "high" if has_room else "medium"
    return Suspect(Finding(cause="latency", evidence=evidence, advice=advice), confidence, advised)


def _preparing(case: Case) -> list[Suspect]:
    active, cores = case.active, case.summary.machine.cores
    host, computing = case.while_held_up(active.cpu_fraction), case.while_held_up(active.workers_computing)
    load = "" if host is None else f", with the host's {plural(cores, 'core')} {percent(host)} busy"
    cheaper = "Make decoding cheaper: store smaller pictures, decode on the GPU as DALI does, or get more cores."
    if not computing:
        return [Suspect(Finding(cause="cpu", evidence=f"It went on reading{load}.", advice=cheaper), "low")]
    evidence = f"{_who(case)} computed {percent(computing)} of the time that the GPUs were held up{load}."
    # In the training process, the computing may be the training loop's own.
    confidence: Confidence = "high" if case.summary.workers else "low"
    if _no_core_is_free(case):
        return [Suspect(Finding(cause="cpu", evidence=evidence, advice=f"No core is free. {cheaper}"), confidence)]
    advised, advice = _more_workers(case, most=cores / len(case.summary.gpus))
    if host is None:
        return [
            Suspect(
                Finding(cause="cpu", evidence=evidence, advice=f"See whether cores are free. {advice}"), "low", advised
            )
        ]
    if (needed_cores := math.ceil(cores * host / max(0.01, known(case.summary.utilization)))) > cores:
        advice += f" That helps, but the full rate would take about {needed_cores} cores. {cheaper}"
    return [Suspect(Finding(cause="cpu", evidence=evidence, advice=f"Cores are free. {advice}"), confidence, advised)]


def _writing(case: Case) -> list[Suspect]:
    summary, active = case.summary, case.active
    # A long write is counted only once it returns, which may be after the GPUs are back at work.
    lost, write_mb_s, whole_s = summary.lost_fractions["writing"], active.mean(active.write_mb_s), active.span_s.sum()
    written = "" if write_mb_s is None else f", and {write_mb_s * whole_s:,.0f} MB were written"
    evidence = (
        f"Writing, as of checkpoints, cost {percent(lost)} of the GPUs' time: they stood "
        f"still for {lost * whole_s:,.0f} s{written}."
    )
    advice = (
        "Write checkpoints less often, in the background, or to faster storage. "
        "feedcheck bench DIR --test checkpoint measures a place for them."
    )
    confidence: Confidence = "low" if summary.workers is None else "high"
    return [Suspect(Finding(cause="writes", evidence=evidence, advice=advice), confidence)]
