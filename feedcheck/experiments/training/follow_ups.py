"""The further runs that `--servers` makes on smaller sets of the hosts, and what they add to the run's summary."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from feedcheck.analysis.servers import MeasuredSet, curve_of, far_behind
from feedcheck.base.units import plural
from feedcheck.experiments.server_sets import ServerSets
from feedcheck.experiments.training.conclude.causes import host_bound, link_bound
from feedcheck.experiments.training.conclude.ceiling import best_trial
from feedcheck.experiments.training.conclude.verdict import may_be_cached
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.runs.servers_record import Scaling, ServerSet
from feedcheck.runs.training_record import Point, Summary
from feedcheck.runtime.experiment import FollowUp

_SERVERS_OWN_LIMIT = "The servers' own CPUs or links set the limit, not the storage."
#: A set that starves for one of these shows that the array feeds no more.
_CAUSES_IN_THE_ARRAY = ("bandwidth", "uneven", "stalls", "writes")


def follow_ups(run: ResolvedRun, whole: Summary) -> Iterator[FollowUp[ResolvedRun]]:
    """Each set reads the whole dataset, and gets behind a stated cache by itself. Its servers have the most GPUs."""
    if not (raw := best_trial(whole.raw)):
        return
    slow = {each.rank for each in far_behind(raw.servers)} | {each.rank for each in whole.stragglers}
    for ranks in run.sets.ranks(run.hosts, slow):
        setup = run.setup.changed(hosts=len(ranks), gpus=[max(run.setup.gpus)])
        smaller = replace(run, setup=setup, sets=ServerSets(), warnings=[])
        yield FollowUp(f"servers-{len(ranks)}", f"Measuring {plural(len(ranks), 'server')}", ranks, smaller)


def joined(run: ResolvedRun, whole: Summary, done: Sequence[tuple[FollowUp[ResolvedRun], Summary]]) -> Summary:
    if not run.sets.counts:
        return whole
    parts = [*((follow_up.ranks, part) for follow_up, part in done), (tuple(range(run.hosts)), whole)]
    sets = [found for ranks, part in parts if (found := _measured_set(ranks, part, whole))]
    if len(sets) < 2:
        return whole.changed(scaling=Scaling(model=run.sets.model))
    curve, fed, is_lower_bound = curve_of("ceiling_mb_s", sets), 0, True
    for ranks, part in parts:
        verdict, point = _verdict(part, whole), _largest(part)
        if verdict == "starved":
            is_lower_bound = point.cause not in (*_CAUSES_IN_THE_ARRAY, None) or len(ranks) > fed + 1
            break
        fed = len(ranks) if verdict == "fed" else fed
    scaling = Scaling(
        curves=[curve],
        demand_mb_s=_largest(whole).demand_mb_s / run.hosts,
        servers_per_array=None if may_be_cached(whole) else fed,
        is_lower_bound=is_lower_bound,
        model=run.sets.model,
    )
    return whole.changed(scaling=scaling)


def _largest(run: Summary) -> Point:
    return max(run.points, key=lambda point: point.gpus)


def _uncached_mb_s(whole: Summary) -> float:
    """The first run may have filled a cache that it found, so a later set could be served from that unawares."""
    return whole.array_cache.uncached_mb_s if whole.array_cache else float("inf")


def _verdict(part: Summary, whole: Summary) -> str:
    point = _largest(part)
    outran = point.demand_mb_s * part.settings.pass_level > _uncached_mb_s(whole)
    return "starved" if point.verdict == "fed" and outran else point.verdict


def _measured_set(ranks: Sequence[int], part: Summary, whole: Summary) -> MeasuredSet | None:
    if not part.ceiling_mb_s or not part.points or not (raw := best_trial(part.raw)):
        return None
    total = min(part.ceiling_mb_s, _uncached_mb_s(whole))
    record = ServerSet(
        servers=len(ranks),
        total=total,
        doubt=may_be_cached(part),
        host_limit=_SERVERS_OWN_LIMIT if host_bound(raw) or link_bound(raw) else None,
        stragglers=[each.name for each in whole.stragglers if each.rank in ranks],
        verdict=_verdict(part, whole),
    )
    return MeasuredSet(record, {ranks[each.rank]: each.value * total / raw.read_mb_s for each in raw.servers})
