"""Finds the servers that starve the others.

A run's servers step together, so all read at the slowest one's rate, and its own rate shows nothing. Nor do the waits
alone: of equal servers, the one that is slower by a hair does all the waiting. So a straggler must also be far behind
when all read flat out, and must keep the others waiting while the array has room to spare.
"""

from collections.abc import Sequence
from typing import NamedTuple

from feedcheck.analysis.servers import FAR_BEHIND, ROOM_TO_SPARE, far_behind, sound_server
from feedcheck.base.host_names import fold_names
from feedcheck.base.measured import known
from feedcheck.base.units import format_mb_s, percent
from feedcheck.experiments.training.conclude.verdict import with_findings
from feedcheck.runs.environment_record import HostReads
from feedcheck.runs.record import Finding
from feedcheck.runs.training_record import Point, RawTrial

#: A server's waits stand out above so many times those of a sound server, plus this fraction of the time.
_WAIT_TIMES, _LEAST_WAIT = 2, 0.05
#: The servers' times over a shorter checkpoint may differ only in when their threads were scheduled.
_LEAST_WRITE_S = 0.5


class SlowServer(NamedTuple):
    rank: int
    #: Its rate when all read or write flat out, and a sound server's at the same time.
    mb_s: float
    usual_mb_s: float


def waited_for(hosts: Sequence[HostReads]) -> list[int]:
    """The ranks whose batches were late much more often than a sound server's. The latest comes first."""
    if len(hosts) < 2 or any(each.wait_fraction is None for each in hosts):
        return []
    latest_first = sorted(hosts, key=lambda each: known(each.wait_fraction), reverse=True)
    usual = known(latest_first[-1 - (len(hosts) - 1) // 10].wait_fraction)
    return [each.rank for each in latest_first if known(each.wait_fraction) > _WAIT_TIMES * usual + _LEAST_WAIT]


def _behind_in(trial: RawTrial) -> dict[int, SlowServer]:
    usual_mb_s = sound_server(trial.servers).value if trial.servers else 0
    behind = (each for each in trial.servers if each.value < FAR_BEHIND * usual_mb_s)
    return {each.rank: SlowServer(each.rank, each.value, usual_mb_s) for each in behind}


def slow_servers(point: Point, trials: Sequence[RawTrial], ceiling_mb_s: float | None) -> list[SlowServer]:
    """The stragglers of a starved point, the slowest first."""
    if not trials or not ceiling_mb_s or (point.read_mb_s or 0) >= ROOM_TO_SPARE * ceiling_mb_s:
        return []
    # A server with a high latency is behind only with few threads, so the first trial that shows it counts.
    by_trial = [_behind_in(trial) for trial in trials]
    behind = {rank: each for found in reversed(by_trial) for rank, each in found.items()}
    if not (slow := {rank for rank in waited_for(point.hosts) if rank in behind}):
        return []
    # The slowest hides those that would starve the others next.
    demand_mb_s = point.demand_mb_s / len(point.hosts)
    slow |= {rank for rank in behind if all(rank in x and x[rank].mb_s < demand_mb_s for x in by_trial)}
    return sorted((behind[rank] for rank in slow), key=lambda each: each.mb_s)


def others_keep_up(point: Point, trial: RawTrial | None) -> bool:
    """Whether a sound server got its demand flat out, so that only the stragglers made the total fall short."""
    if not trial or not trial.servers:
        return False
    return sound_server(trial.servers).value * len(trial.servers) >= point.demand_mb_s


def straggler_finding(point: Point, slow: Sequence[SlowServer], names: Sequence[str]) -> Finding:
    slowest, all_names = slow[0], fold_names(names[each.rank] for each in slow)
    waits = max(known(point.hosts[each.rank].wait_fraction) for each in slow)
    return Finding(
        cause="straggler",
        evidence=f"Each server needs {format_mb_s(point.demand_mb_s / len(point.hosts))}. The next batch of "
        f"{all_names} was still being read {percent(waits)} of the time, and held up the others. "
        f"Flat out, {names[slowest.rank]} reads "
        f"{format_mb_s(slowest.mb_s)}, and a sound server {format_mb_s(slowest.usual_mb_s)}.",
        advice=_advice(all_names),
    )


def slow_writers(point: Point) -> list[SlowServer]:
    """The servers whose checkpoints went on long after the others', though they then had the array to themselves."""
    servers = point.checkpoints.servers if point.checkpoints else []
    if not point.checkpoints or not (behind := far_behind(servers)) or point.checkpoints.write_s < _LEAST_WRITE_S:
        return []
    # By the time that so many servers were done, the array had taken at least so many checkpoints.
    rates = sorted((each.value for each in servers), reverse=True)
    shown_mb_s = max(done * mb_s for done, mb_s in enumerate(rates, start=1))
    if len(rates) * rates[-1] >= FAR_BEHIND * shown_mb_s:
        return []
    return [SlowServer(each.rank, each.value, sound_server(servers).value) for each in behind]


def with_slow_writers(point: Point, names: Sequence[str]) -> Point:
    """Where the pauses to write are a cause, any servers that made them long come before it."""
    if "writes" not in point.causes or "straggler" in point.causes or not (slow := slow_writers(point)):
        return point
    all_names = fold_names(names[each.rank] for each in slow)
    finding = Finding(
        cause="straggler",
        evidence=f"At each checkpoint all waited for {all_names}. {names[slow[0].rank]} writes "
        f"{format_mb_s(slow[0].mb_s)}, and a sound server {format_mb_s(slow[0].usual_mb_s)}.",
        advice=_advice(all_names),
    )
    place = point.causes.index("writes")
    findings = [*point.findings[:place], finding, *point.findings[place:]]
    return with_findings(point, findings).changed(straggler=slow[0].rank)


def _advice(names: str) -> str:
    return f"Mend {names}, or run on the other servers. feedcheck bench --each tests them one at a time."
