"""The further runs on parts of the hosts, which follow the run on all of them, and what they add to its summary.

Servers that fell far behind flat out, but starved nobody, read once more without the others. That shows whether they
are slow or only got a small share of a full array. `--servers` then measures growing sets.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from feedcheck.analysis.servers import (
    ROOM_TO_SPARE,
    MeasuredSet,
    curve_of,
    far_behind,
    shared_cpu_limit,
    sound_server,
    still_behind,
)
from feedcheck.base.host_names import fold_names
from feedcheck.base.units import plural
from feedcheck.experiments.server_answers import with_differences
from feedcheck.experiments.server_sets import ServerSets
from feedcheck.experiments.training.conclude.causes import host_bound, link_bound
from feedcheck.experiments.training.conclude.ceiling import best_trial
from feedcheck.experiments.training.conclude.notices import straggler_notice
from feedcheck.experiments.training.conclude.stopping import STORAGE
from feedcheck.experiments.training.conclude.verdict import many_zeros, may_be_cached
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.runs.codes import Code
from feedcheck.runs.servers_record import Scaling, ServerSet, Straggler
from feedcheck.runs.training_record import Point, Summary
from feedcheck.runtime.experiment import FollowUp

Done = Sequence[tuple[FollowUp[ResolvedRun], Summary]]
_SUSPECTS = "suspects-1"
#: A second look needs only the ceiling, so its one point is this short.
_SECOND_LOOK_S = 1.0
_SERVERS_OWN_LIMIT = "The servers' own CPUs or links set the limit, not the storage."
_WARMED = "It read from the array's cache, so its total is held to what all the servers got from behind that."
#: A set that starves for one of these shows that the array feeds no more.
_CAUSES_IN_THE_ARRAY = ("bandwidth", "uneven", "stalls", "writes")


def follow_ups(run: ResolvedRun, whole: Summary) -> Iterator[FollowUp[ResolvedRun]]:
    """A set of servers reads the whole dataset with the most GPUs, and gets behind a stated cache by itself."""
    if not (raw := best_trial(whole.raw)):
        return
    behind, named = {each.rank for each in far_behind(raw.servers)}, {each.rank for each in whole.stragglers}
    # Where some files are slow or cached, a server's rate may show only which of them it was dealt.
    if (suspects := tuple(sorted(behind - named))) and not (whole.uneven or whole.array_cache):
        doing = f"Testing {fold_names(whole.hosts[rank].title for rank in suspects)} again, without the faster servers"
        yield FollowUp(_SUSPECTS, doing, suspects, _second_look(run, len(suspects)))
    for ranks in run.sets.ranks(run.hosts, behind | named):
        setup = run.setup.changed(hosts=len(ranks), gpus=[max(run.setup.gpus)])
        smaller = replace(run, setup=setup, sets=ServerSets(), warnings=[])
        yield FollowUp(f"servers-{len(ranks)}", f"Measuring {plural(len(ranks), 'server')}", ranks, smaller)


def _second_look(run: ResolvedRun, hosts: int) -> ResolvedRun:
    """The array's cache can only help a server, so this need not get behind it."""
    no_checkpoints = dict.fromkeys(["checkpoint_bytes", "checkpoint_every_s", "checkpoint_dir"])
    setup = run.setup.changed(hosts=hosts, gpus=[1], search=False, array_cache="included", **no_checkpoints)
    setup = setup.changed(duration_s=_SECOND_LOOK_S, epochs=None, checkpoint_pauses=False)
    return replace(run, setup=setup, sets=ServerSets(), warnings=[], thorough=False, patience=STORAGE, array=None)


def joined(run: ResolvedRun, whole: Summary, done: Done) -> Summary:
    """Adds what the follow-ups have shown so far."""
    for follow_up, part in done:
        if follow_up.name == _SUSPECTS:
            whole = _with_stragglers(whole, follow_up.ranks, part)
    return _with_scaling(run, whole, [each for each in done if each[0].name != _SUSPECTS]) if run.sets.counts else whole


def _with_stragglers(whole: Summary, ranks: Sequence[int], part: Summary) -> Summary:
    together, alone = best_trial(whole.raw), max(part.raw, key=lambda trial: trial.read_mb_s, default=None)
    if not together or not alone:
        return whole
    again, usual = [each.changed(rank=ranks[each.rank]) for each in alone.servers], sound_server(together.servers).value
    found = [
        Straggler(rank=each.rank, name=whole.hosts[each.rank].title, result="read_mb_s", value=each.value, usual=usual)
        for each in sorted(still_behind(together.servers, again), key=lambda each: each.value)
    ]
    if not found:
        return whole
    stragglers = with_differences([*whole.stragglers, *found], whole.hosts)
    others = [each for each in whole.warnings if each.code not in (Code.STRAGGLER, Code.UNEVEN_SHARES)]
    return whole.changed(stragglers=stragglers, warnings=[straggler_notice(stragglers), *others])


def _with_scaling(run: ResolvedRun, whole: Summary, done: Done) -> Summary:
    parts = [*((follow_up.ranks, part) for follow_up, part in done), (tuple(range(run.hosts)), whole)]
    sets = [found for ranks, part in parts if (found := _measured_set(ranks, part, whole))]
    if len(sets) < 2:
        return whole.changed(scaling=Scaling(model=run.sets.model))
    curve, fed, is_lower_bound = curve_of("ceiling_mb_s", sets), 0, True
    for ranks, part in parts:
        verdict, point = _verdict(part, whole), _largest(part)
        if verdict == "starved":
            # One server may starve by a limit of its own, such as its one connection's.
            is_shared = fed > 0 or curve.plateau_servers == 1
            is_lower_bound = not (is_shared and point.cause in (*_CAUSES_IN_THE_ARRAY, None) and len(ranks) == fed + 1)
            break
        fed = len(ranks) if verdict == "fed" else fed
    scaling = Scaling(
        curves=[curve],
        demand_mb_s=_largest(whole).demand_mb_s / run.hosts,
        servers_per_array=None if may_be_cached(whole) or many_zeros(whole.dataset) else fed,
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
    own_limit = _SERVERS_OWN_LIMIT if host_bound(raw) or link_bound(raw) else None
    warmed = _WARMED if total < ROOM_TO_SPARE * part.ceiling_mb_s else None
    record = ServerSet(
        servers=len(ranks),
        total=total,
        doubt=may_be_cached(part) or many_zeros(part.dataset) or warmed,
        host_limit=own_limit or shared_cpu_limit(raw.cpu_fraction, part.hosts),
        stragglers=[each.name for each in whole.stragglers if each.rank in ranks],
        verdict=_verdict(part, whole),
    )
    return MeasuredSet(record, {ranks[each.rank]: each.value * total / raw.read_mb_s for each in raw.servers})
