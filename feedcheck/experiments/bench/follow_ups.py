"""The further benches on parts of the hosts, which follow the bench of all of them, and what they add to its summary.

Servers that fell far behind run those tests once more without the others, which shows whether they are slow or only
got a small share of a full array. `--each` does that for every server, and `--servers` measures growing sets.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from feedcheck.analysis.servers import (
    ROOM_TO_SPARE,
    MeasuredSet,
    curve_of,
    far_behind,
    fraction_of_speed,
    shared_cpu_limit,
    sound_server,
    still_behind,
    total_speed,
)
from feedcheck.base.host_names import fold_names
from feedcheck.base.measured import known
from feedcheck.base.units import plural
from feedcheck.experiments.bench.answer import straggler_evidence
from feedcheck.experiments.bench.quantities import QUANTITIES, SCALED_RESULTS, SCALED_TESTS
from feedcheck.experiments.bench.resolve import SHARED_TESTS, ResolvedBench
from feedcheck.experiments.server_answers import with_differences
from feedcheck.experiments.server_sets import ServerSets
from feedcheck.runs.bench_record import BenchSummary, Measurement
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Host
from feedcheck.runs.record import Notice
from feedcheck.runs.servers_record import Scaling, ServerFigure, ServerSet, Straggler
from feedcheck.runtime.experiment import FollowUp

Done = Sequence[tuple[FollowUp[ResolvedBench], BenchSummary]]
_SUSPECTS, _ALONE, _SET = "suspects", "alone", "servers"
#: A gap as wide as a straggler's shows in this time.
_SECOND_LOOK_S = 3.0
#: Times that differ by less than this may differ only in when their threads were scheduled.
_LEAST_GAP_S = 0.25


def follow_ups(bench: ResolvedBench, whole: BenchSummary) -> Iterator[FollowUp[ResolvedBench]]:
    behind = {each.name: ranks for each in whole.measurements if (ranks := _suspects(each))}
    suspects = tuple(sorted({rank for ranks in behind.values() for rank in ranks}))
    if bench.setup.each:
        alone = _on_fewer(bench, 1, set(bench.setup.tests) - SHARED_TESTS)
        for host in whole.hosts:
            yield FollowUp(f"{_ALONE}-{host.rank}", f"Testing {host.title} alone", (host.rank,), alone)
    else:
        # One test may have other suspects than the next, and all of them together might fill the array again.
        by_test = {QUANTITIES[name].test: ranks for name, ranks in sorted(behind.items(), key=lambda x: len(x[1]))}
        for number, ranks in enumerate(dict.fromkeys(by_test.values()), start=1):
            tests = {test for test, own in by_test.items() if own == ranks}
            doing = f"Testing {fold_names(whole.hosts[rank].title for rank in ranks)} again, without the faster servers"
            yield FollowUp(f"{_SUSPECTS}-{number}", doing, ranks, _second_look(bench, len(ranks), tests))
    for ranks in bench.sets.ranks(bench.hosts, suspects):
        doing = f"Measuring {plural(len(ranks), 'server')}"
        yield FollowUp(f"{_SET}-{len(ranks)}", doing, ranks, _smaller_set(bench, len(ranks)))


def _on_fewer(bench: ResolvedBench, hosts: int, tests: Collection[str], **changes: object) -> ResolvedBench:
    """The data that gets it behind a stated cache follows from the number of hosts, so fewer each write more."""
    kept = [test for test in bench.setup.tests if test in tests]
    model = bench.setup.model if "model-load" in kept else None
    setup = bench.setup.changed(hosts=hosts, tests=kept, model=model, each=False, **changes)
    return replace(bench, setup=setup, sets=ServerSets(), has_events=False, warnings=[], baseline=())


def _second_look(bench: ResolvedBench, hosts: int, tests: Collection[str]) -> ResolvedBench:
    """The array's cache can only help a server, so this need not get behind it."""
    duration_s = min(bench.setup.duration_s or math.inf, _SECOND_LOOK_S)
    size_bytes = bench.setup.size_bytes if "model-load" in tests else None
    return _on_fewer(
        bench, hosts, tests, duration_s=duration_s, size_bytes=size_bytes, repeats=1, array_cache="included"
    )


def _smaller_set(bench: ResolvedBench, hosts: int) -> ResolvedBench:
    """Fewer servers share as much data as all did, so that no cache holds more of it."""
    size_bytes = bench.setup.size_bytes and math.ceil(bench.setup.size_bytes * bench.hosts / hosts)
    return _on_fewer(bench, hosts, SCALED_TESTS, size_bytes=size_bytes)


def _compares_servers(found: Measurement) -> bool:
    """Servers that share one folder take turns at its lock, which is seldom fair."""
    quantity = QUANTITIES[found.name]
    return not (quantity.derived or quantity.test == "visibility" or quantity.one_folder)


def _behind(name: str, servers: Sequence[ServerFigure]) -> list[ServerFigure]:
    is_rate = QUANTITIES[name].is_rate
    behind = far_behind(servers, is_rate)
    if is_rate or not behind:
        return behind
    usual_s = sound_server(servers, is_rate).value
    return [each for each in behind if each.value - usual_s >= _LEAST_GAP_S]


def _suspects(found: Measurement) -> tuple[int, ...]:
    return tuple(sorted(each.rank for each in _behind(found.name, found.servers))) if _compares_servers(found) else ()


def joined(bench: ResolvedBench, whole: BenchSummary, done: Done) -> BenchSummary:
    """Adds what the follow-ups have shown so far."""
    measurements, slow, full, unproven = [], list[Straggler](), [], []
    for found in whole.measurements:
        again = _without_the_others(found.name, done)
        by_rank = {each.rank: each.value for part in again for each in part}
        measurements.append(found.changed(servers=[x.changed(alone=by_rank.get(x.rank)) for x in found.servers]))
        if not _compares_servers(found) or not found.servers:
            continue
        if bench.setup.each and len(by_rank) == bench.hosts:
            alone = [each for part in again for each in part]
            own, usual = _behind(found.name, alone), sound_server(alone, QUANTITIES[found.name].is_rate)
            if _fills_the_array(found, alone):
                full.append(found.name)
        else:
            own, usual = _still_behind(found, again), sound_server(found.servers, QUANTITIES[found.name].is_rate)
        slow += [
            Straggler(rank=x.rank, name=whole.hosts[x.rank].title, result=found.name, value=x.value, usual=usual.value)
            for x in own
        ]
        if (ranks := set(_suspects(found)) - {each.rank for each in own}) and not bench.setup.each:
            unproven.append((found.name, ranks))
    stragglers = with_differences(_worst_of_each(slow), whole.hosts)
    summary = whole.changed(
        measurements=measurements,
        cause="straggler" if stragglers else None,
        stragglers=stragglers,
        full_array=full if bench.setup.each else None,
        scaling=_scaling(bench, whole, done, slow) if bench.sets.counts else None,
    )
    earlier = {each.message for each in whole.warnings}
    left = (x for _, part in done for x in part.warnings if x.code == Code.LEFT_BEHIND and x.message not in earlier)
    return summary.changed(warnings=[*_notices(summary, unproven), *whole.warnings, *left])


def _without_the_others(name: str, done: Done) -> list[list[ServerFigure]]:
    """For each follow-up that left out the other servers: its figures, under their ranks among all the hosts."""
    return [
        [each.changed(rank=follow_up.ranks[each.rank]) for each in found.servers]
        for follow_up, part in done
        if not follow_up.name.startswith(_SET) and (found := part.measurement(name))
    ]


def _still_behind(found: Measurement, again: Sequence[Sequence[ServerFigure]]) -> list[ServerFigure]:
    is_rate, suspects = QUANTITIES[found.name].is_rate, set(_suspects(found))
    return [each for part in again for each in still_behind(found.servers, part, is_rate) if each.rank in suspects]


def _fills_the_array(found: Measurement, alone: Sequence[ServerFigure]) -> bool:
    """Whether the servers together got clearly less than they did one by one, and not by a limit of their own."""
    is_rate = QUANTITIES[found.name].is_rate
    return not found.host_limit and total_speed(found.servers, is_rate) < ROOM_TO_SPARE * total_speed(alone, is_rate)


def _worst_of_each(found: Sequence[Straggler]) -> list[Straggler]:
    """Each server once, with the result in which it was furthest behind. The slowest comes first."""
    worst: dict[int, Straggler] = {}
    for each in sorted(found, key=lambda x: fraction_of_speed(x.value, x.usual, QUANTITIES[x.result].is_rate)):
        worst.setdefault(each.rank, each)
    return list(worst.values())


def _notices(bench: BenchSummary, unproven: Sequence[tuple[str, set[int]]]) -> Iterator[Notice]:
    if bench.stragglers:
        yield Notice(code=Code.STRAGGLER, message=straggler_evidence(bench))
    if unproven:
        names = fold_names(bench.hosts[rank].title for _, ranks in unproven for rank in sorted(ranks))
        message = (
            f"{', '.join(name for name, _ in unproven)}: The share of {names} was small, which a full array may "
            "cause too. To tell which, test the servers one at a time, with --each."
        )
        yield Notice(code=Code.UNEVEN_SHARES, message=message)


def _scaling(bench: ResolvedBench, whole: BenchSummary, done: Done, slow: Sequence[Straggler]) -> Scaling:
    parts = [(follow_up.ranks, part) for follow_up, part in done if follow_up.name.startswith(_SET)]
    curves = []
    for name in SCALED_RESULTS:
        names = {each.rank: each.name for each in slow if each.result == name}
        sets = [
            _measured_set(found, ranks, part.hosts, [names[rank] for rank in ranks if rank in names])
            for ranks, part in [*parts, (tuple(range(bench.hosts)), whole)]
            if (found := part.measurement(name))
        ]
        if len(sets) > 1:
            curves.append(curve_of(name, sets))
    scaling, model = Scaling(curves=curves, model=bench.sets.model), bench.sets.model
    reads = scaling.curve("read_mb_s")
    if not model or not reads or reads.sets[-1].doubt:
        return scaling
    least_mb_s = reads.sets[-1].ends[0]
    return scaling.changed(
        demand_mb_s=model.demand_mb_s,
        servers_per_array=math.floor(least_mb_s / model.demand_mb_s),
        is_lower_bound=reads.plateau is None,
    )


def _measured_set(
    found: Measurement, ranks: Sequence[int], hosts: Sequence[Host], stragglers: list[str]
) -> MeasuredSet:
    record = ServerSet(
        servers=len(ranks),
        total=known(found.value) if found.slowed_to is None else found.slowed_to,
        interval=found.interval,
        doubt=found.doubt,
        host_limit=found.host_limit or shared_cpu_limit(found.cpu_fraction, hosts),
        stragglers=stragglers,
    )
    return MeasuredSet(record, {ranks[each.rank]: each.value for each in found.servers})
