"""Why a point is starved."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from feedcheck.analysis.thresholds import HOST_BOUND, link_is_full, threads_to_advise
from feedcheck.base.measured import known, reaches
from feedcheck.base.units import format_mb_s, percent, plural
from feedcheck.experiments.training.conclude.ceiling import slow_mirror
from feedcheck.experiments.training.conclude.stragglers import (
    SlowServer,
    others_keep_up,
    slow_servers,
    straggler_finding,
)
from feedcheck.runs.record import Finding
from feedcheck.runs.storage_record import ArrayCache, Uneven
from feedcheck.runs.training_record import Point, RawTrial, Setup

#: A limit explains a point whose utilization reaches this fraction of what the limit allows.
_EXPLAINS = 0.85
#: The rate of uncached data is known less well, since some of the sweep's first reads may have been cached.
_UNCACHED_EXPLAINS = 0.7
#: The CPU explains more, since cold reads take CPU time of their own.
_CPU_EXPLAINS = 0.6


@dataclass(frozen=True)
class Clues:
    """What the other stages found for one point. What was not measured is None."""

    ceiling_mb_s: float | None = None
    raw: RawTrial | None = None
    #: Whether the raw rate was still rising at the most threads that were tried.
    raw_still_rose: bool = False
    cached_utilization: float | None = None
    #: The fraction of the usable cores that were busy in the cached stage.
    cached_cpu_fraction: float | None = None
    trial_threads: int | None = None
    trial_utilization: float | None = None
    #: For a user's own reader that RAM can feed, which has no trial: the threads per GPU that waited or computed.
    busy_threads: float | None = None
    #: For a point that was measured beside other checks: their names, and its utilization once they had ended.
    beside: Sequence[str] = ()
    alone_utilization: float | None = None
    #: Where a recorded job's few opening threads held it back: the utilization once every thread opened its own files.
    own_opens_utilization: float | None = None
    #: For a recorded job that the ceiling starves: a trial with one GPU on each host, if it starved too, and its clues.
    fewest_gpus: "tuple[Point, Clues] | None" = None
    #: For a fed point: the fewest threads per GPU that stayed fed.
    min_threads: int | None = None
    array_cache: ArrayCache | None = None
    uneven: Uneven | None = None
    #: All the raw trials, and what the user calls each server.
    trials: Sequence[RawTrial] = ()
    names: Sequence[str] = ()


def host_bound(raw: RawTrial | None) -> bool:
    return raw is not None and raw.cpu_fraction >= HOST_BOUND


def link_bound(raw: RawTrial) -> bool:
    return link_is_full(raw.link_fraction)


def allowed_utilization(point: Point, clues: Clues) -> float:
    """What the ceiling and the CPU leave of the GPUs' rate."""
    limits = [1.0, clues.cached_utilization]
    if clues.ceiling_mb_s is not None:
        limits.append(clues.ceiling_mb_s / point.demand_mb_s)
    return min(limit for limit in limits if limit is not None)


def explained(point: Point, clues: Clues, pass_level: float) -> bool:
    """Whether the ceiling, the CPU or a straggler is enough to account for the point's utilization."""
    if _held_by_cpu(point, clues, pass_level) or _held_by_slow_files(point, clues):
        return True
    if stragglers_of(point, clues, pass_level):
        return True
    best = _highest_utilization(point)
    ceiling = clues.ceiling_mb_s
    fraction = _UNCACHED_EXPLAINS if clues.array_cache else _EXPLAINS
    return ceiling is not None and ceiling < point.demand_mb_s and best >= fraction * ceiling / point.demand_mb_s


def _highest_utilization(point: Point) -> float:
    return point.utilization_interval[1] if point.utilization_interval else 0


def _held_by_cpu(point: Point, clues: Clues, pass_level: float) -> bool:
    best, cached = _highest_utilization(point), clues.cached_utilization
    return cached is not None and cached < pass_level and best >= _CPU_EXPLAINS * cached


def stragglers_of(point: Point, clues: Clues, pass_level: float) -> list[SlowServer]:
    """A server that was dealt the slow files, or that is short of CPU, has a cause of its own."""
    if _held_by_cpu(point, clues, pass_level) or _held_by_slow_files(point, clues):
        return []
    return slow_servers(point, clues.trials, clues.ceiling_mb_s)


def _held_by_slow_files(point: Point, clues: Clues) -> bool:
    return clues.uneven is not None and clues.uneven.epoch_mb_s < point.demand_mb_s


def _goal(point: Point, clues: Clues, pass_level: float) -> float:
    """The pass level, or what another limit leaves of it."""
    allowed = allowed_utilization(point, clues)
    return pass_level if allowed >= 1 else min(pass_level, _EXPLAINS * allowed)


def trial_cures(point: Point, clues: Clues, pass_level: float) -> bool:
    return clues.trial_utilization is not None and clues.trial_utilization >= _goal(point, clues, pass_level)


def contention_explains(point: Point, clues: Clues, pass_level: float) -> bool:
    """Whether the same GPUs and threads were fed, or did clearly better, without the other checks' loads."""
    alone, best = clues.alone_utilization, _highest_utilization(point)
    return alone is not None and (alone >= pass_level or best < _EXPLAINS * alone)


def stalls_explain(point: Point, clues: Clues, pass_level: float) -> bool:
    """A trial that fell between two stalls would seem to cure them, so this is asked first."""
    return bool(point.stalled_s) and _between_stalls(point) >= _goal(point, clues, pass_level)


def _between_stalls(point: Point) -> float:
    return min(1.0, known(point.utilization) / (1 - known(point.stalled_s) / known(point.measured_s)))


def findings_of(point: Point, clues: Clues, setup: Setup, cores: int) -> list[Finding]:
    """Every limit that binds, tightest first. Those that would starve even the fewest GPUs come last."""
    findings = _findings_at(point, clues, setup, cores)
    if not clues.fewest_gpus:
        return findings
    few, own = clues.fewest_gpus
    even = f"The job would starve even {plural(few.gpus, 'GPU')}."
    hidden = [each.changed(evidence=f"{even} {each.evidence}") for each in _findings_at(few, own, setup, cores)]
    return [*(each for each in findings if each.cause not in {other.cause for other in hidden}), *hidden]


def _findings_at(point: Point, clues: Clues, setup: Setup, cores: int) -> list[Finding]:
    limits: list[tuple[float, Finding]] = []
    if clues.cached_utilization is not None and clues.cached_utilization < setup.pass_level:
        limits.append((clues.cached_utilization, _cpu(clues, setup, cores)))
    ceiling_mb_s, uneven = clues.ceiling_mb_s or math.inf, clues.uneven
    if uneven and _held_by_slow_files(point, clues):
        limits.append((uneven.epoch_mb_s / point.demand_mb_s, _uneven(point, uneven)))
        # The ceiling is a limit of its own only if it is clearly lower still.
        ceiling_mb_s = ceiling_mb_s if ceiling_mb_s < _EXPLAINS * uneven.epoch_interval[0] else math.inf
    if slow := stragglers_of(point, clues, setup.pass_level):
        limits.append((0, straggler_finding(point, slow, clues.names)))
        ceiling_mb_s = math.inf if others_keep_up(point, clues.raw) and not clues.array_cache else ceiling_mb_s
    if ceiling_mb_s < point.demand_mb_s:
        limits.append((ceiling_mb_s / point.demand_mb_s, _ceiling(point, clues, ceiling_mb_s, setup)))
    computing = setup.compute_utilization or math.inf
    # Threads that compute for nearly all of their time would gain little from faster storage.
    only_computes = known(point.utilization) >= _EXPLAINS * computing
    if computing < setup.pass_level or only_computes:
        limits.append((computing, _too_few_workers(point, clues, setup)))
    findings = [finding for _, finding in sorted(limits, key=lambda limit: limit[0])]
    if only_computes or explained(point, clues, setup.pass_level):
        return findings
    if stalls_explain(point, clues, setup.pass_level):
        return [_stalls(point), *findings]
    if contention_explains(point, clues, setup.pass_level):
        return [_contention(point, clues), *findings]
    if trial_cures(point, clues, setup.pass_level):
        # Faster storage would not feed workers that cannot compute fast enough, so that cause comes first.
        latency = _latency(point, clues, setup)
        return [*findings, latency] if computing < setup.pass_level else [latency, *findings]
    if reaches(clues.own_opens_utilization, _goal(point, clues, setup.pass_level)):
        return [_few_opening_threads(point, clues), *findings]
    # A reader that takes files one after another may be on the slow ones alone for a while.
    waits = uneven is not None and uneven.slow_mb_s < point.demand_mb_s
    if uneven and waits:
        return [_uneven(point, uneven), *findings]
    if clues.busy_threads is not None and clues.ceiling_mb_s is not None:
        return [_own_latency(point, clues), *findings]
    unknown = _unknown(point, clues, setup)
    return [*findings, unknown] if computing < setup.pass_level else [unknown, *findings]


def advised_threads(point: Point, clues: Clues) -> int | None:
    """Those that cure `latency`: a trial's, or else an estimate from the threads that were busy."""
    if clues.own_opens_utilization is not None:
        return None
    if clues.busy_threads is None:
        return clues.trial_threads
    # A reader that waits on sockets, or without blocking a thread, shows no busy threads.
    return threads_to_advise(clues.busy_threads * _shortfall(point, clues)) if clues.busy_threads >= 0.3 else None


def _shortfall(point: Point, clues: Clues) -> float:
    return allowed_utilization(point, clues) / max(0.01, known(point.utilization))


def _cpu(clues: Clues, setup: Setup, cores: int) -> Finding:
    busy = clues.cached_cpu_fraction
    load = "" if busy is None else f", with this host's {plural(cores, 'core')} {percent(busy)} busy"
    if busy is None:
        advice = "Give the reader more threads if this host's cores are idle, and otherwise more cores."
    elif busy < HOST_BOUND:
        advice = "Cores are idle, so give the reader more threads: --threads, or in the code of your own pipeline."
    elif setup.decode == "none":
        advice = "Run feedcheck on a host with more free cores. Of all readers, native on shards needs the fewest."
    else:
        advice = "Decode on more cores. To test the storage alone, use --decode none."
    if setup.replay or setup.compute_ms:
        # The job's own computing is only waited for, so it is the test host that ran out of CPU time.
        return Finding(
            cause="client",
            evidence=f"From RAM, with no computing, they reach only {percent(known(clues.cached_utilization))}{load}.",
            advice="Run feedcheck on a host with more free cores, or on several with --hosts.",
        )
    return Finding(
        cause="cpu",
        evidence=f"From RAM too they reach only {percent(known(clues.cached_utilization))}{load}.",
        advice=advice,
    )


def _too_few_workers(point: Point, clues: Clues, setup: Setup) -> Finding:
    computing, workers = known(setup.compute_utilization), plural(setup.threads, "worker")
    least = max(setup.threads + 1, math.ceil(setup.threads * setup.pass_level / computing))
    advice = f"Give the job at least {least} workers for each GPU, with a core for each, or make a sample cheaper."
    if reaches(clues.trial_utilization, setup.pass_level):
        needed = advised_threads(point, clues)
        advice = f"Give the job {needed} workers for each GPU, and the cores for them: --threads {needed}."
    bound = f"Even on storage that takes no time they reach only {percent(computing)}"
    if computing >= setup.pass_level:
        bound = "The job's workers have hardly any time left to read"
    return Finding(
        cause="cpu",
        evidence=f"{bound}: each GPU has {workers}, and a sample takes {setup.compute_ms:.3g} ms of computing.",
        advice=advice,
    )


def _few_opening_threads(point: Point, clues: Clues) -> Finding:
    return Finding(
        cause="latency",
        evidence=f"They reach {percent(known(point.utilization))}, and more workers do not cure it, since few threads "
        f"open all the files. If each worker opens its own, it is {percent(known(clues.own_opens_utilization))}.",
        advice="Have the job open files on more threads, or put the data into shards.",
    )


def _uneven(point: Point, uneven: Uneven) -> Finding:
    named = ", ".join(uneven.slow_files[:3]) + (" and others" if uneven.slow_count > 3 else "")
    effect = f"which holds an epoch to {format_mb_s(uneven.epoch_mb_s)}"
    if uneven.epoch_mb_s >= point.demand_mb_s:
        effect = "and this reader waits for those files"
    return Finding(
        cause="uneven",
        evidence=f"They need {format_mb_s(point.demand_mb_s)}; {percent(uneven.slow_fraction)} of the data comes at "
        f"only {format_mb_s(uneven.slow_mb_s)}, {effect}.",
        advice=f"See what the slow files share, such as a FlexGroup constituent or a tier, and move them: {named}.",
    )


def _ceiling(point: Point, clues: Clues, ceiling_mb_s: float, setup: Setup) -> Finding:
    need, got = format_mb_s(point.demand_mb_s), format_mb_s(ceiling_mb_s)
    if (cache := clues.array_cache) and cache.uncached_mb_s <= ceiling_mb_s:
        return Finding(
            cause="bandwidth",
            evidence=f"They need {need}; the storage gives {got} of data that is not in its own cache.",
            advice="Add disks or controllers, or put fewer GPUs on this mount.",
        )
    if clues.raw and link_bound(clues.raw):
        load = known(clues.raw.link_fraction)
        return Finding(
            cause="link",
            evidence=f"They need {need}; at {got} this host's network link was {percent(min(1, load))} full, "
            "so the storage may give more.",
            advice="Use a faster link, or more links with a mount on each"
            + ("." if setup.mirrors else " and --mirrors."),
        )
    if host_bound(clues.raw):
        return Finding(
            cause="client",
            evidence=f"They need {need}; this host's CPUs were full at {got}, so the storage may give more.",
            advice="Run feedcheck on a host with more cores.",
        )
    if slow := slow_mirror(clues.raw):
        return Finding(
            cause="bandwidth",
            evidence=f"They need {need}; {slow.path} gives {format_mb_s(slow.read_mb_s)}, which holds all to {got}.",
            advice=f"Check the path and the controller behind {slow.path}, or leave that mirror out.",
        )
    if clues.raw and clues.raw_still_rose:
        return Finding(
            cause="bandwidth",
            evidence=f"They need {need}; the storage gives {got} to {clues.raw.threads:,} threads, the most that were "
            "tried. The rate was still rising, so it may give more.",
            advice="Shorten the time that each read takes, or put fewer GPUs on this host.",
        )
    is_hopeless = setup.replay and ceiling_mb_s < setup.pass_level * point.demand_mb_s
    more = "so no number of workers would feed them" if is_hopeless else "and more threads add nothing"
    return Finding(
        cause="bandwidth",
        evidence=f"They need {need}; the storage gives {got}, {more}.",
        advice="Add storage or network bandwidth, or put fewer GPUs on this mount.",
    )


def _stalls(point: Point) -> Finding:
    return Finding(
        cause="stalls",
        evidence=f"Reads stopped for {point.stalled_s:.1f} s of {point.measured_s:.0f}, and for up to "
        f"{point.longest_stall_s:.1f} s at a time. In between they were {percent(_between_stalls(point))} busy.",
        advice="The page shows when. Look for snapshots, takeovers or other load on the storage at those times.",
    )


def _contention(point: Point, clues: Clues) -> Finding:
    return Finding(
        cause="contention",
        evidence=f"They reach {percent(known(point.utilization))} beside {' and '.join(map(repr, clues.beside))}, "
        f"and {percent(known(clues.alone_utilization))} alone.",
        advice="Add bandwidth where the loads meet, in the storage or in the hosts that they share, or limit the "
        "other load.",
    )


def _latency(point: Point, clues: Clues, setup: Setup) -> Finding:
    noun, advice = "thread", f"Keep more requests in flight: --threads {clues.trial_threads}."
    if setup.replay:
        noun, needed = "worker", advised_threads(point, clues)
        advice = f"Give the job {needed} workers for each GPU: --threads {needed}."
    return Finding(
        cause="latency",
        evidence=f"They reach {percent(known(point.utilization))} with {plural(setup.threads, noun)} per GPU, "
        f"and {percent(known(clues.trial_utilization))} with {clues.trial_threads}.",
        advice=advice,
    )


def _own_latency(point: Point, clues: Clues) -> Finding:
    more = f"about {_shortfall(point, clues):.1f} times as many"
    advice = f"Keep {more} reads in flight."
    if threads := advised_threads(point, clues):
        advice = (
            f"Keep about {threads} reads in flight per GPU: in PyTorch, DataLoader(num_workers={threads}). "
            f"If the reader has so many workers already, give it {more}."
        )
    not_cpu = "mostly waits" if clues.cached_utilization is None else "does better from RAM"
    return Finding(
        cause="latency",
        evidence=f"They reach {percent(known(point.utilization))}, though the reader {not_cpu} and the "
        f"storage gives up to {format_mb_s(known(clues.ceiling_mb_s))} where they got "
        f"{format_mb_s(known(point.read_mb_s))}.",
        advice=advice,
    )


def _unknown(point: Point, clues: Clues, setup: Setup) -> Finding:
    seen = [f"They reach {percent(known(point.utilization))}"]
    if clues.ceiling_mb_s is not None:
        seen.append(f"need {format_mb_s(point.demand_mb_s)} of a possible {format_mb_s(clues.ceiling_mb_s)}")
    if clues.cached_utilization is not None:
        seen.append(f"reach {percent(clues.cached_utilization)} from RAM")
    if clues.trial_utilization is not None:
        seen.append(f"reach {percent(clues.trial_utilization)} with {clues.trial_threads} threads per GPU")
    advice = "Look for stalls or other load on the storage with a longer --duration"
    advice += "." if setup.replay else ", and compare readers."
    return Finding(cause="unknown", evidence="; ".join(seen) + ".", advice=advice)
