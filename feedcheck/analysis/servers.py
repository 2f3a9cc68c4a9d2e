"""Compares servers with each other, and sets of servers with larger sets.

A small share alone does not make a server slow, since a full array need not be fair. So `far_behind` gives only
suspects. Each experiment then looks at them while the array has room to spare.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from feedcheck.analysis.rate import margin_of_mean
from feedcheck.analysis.thresholds import HOST_BOUND
from feedcheck.analysis.trace import Series
from feedcheck.base.measured import known, reaches
from feedcheck.runs.environment_record import Host
from feedcheck.runs.servers_record import ScalingCurve, ServerFigure, ServerSet

#: A server is far behind below this fraction of a sound server's speed.
FAR_BEHIND = 0.7
#: An array has room to spare while it gives less than this fraction of what it was seen to give.
ROOM_TO_SPARE = 0.85
#: One warm server would hardly show in the total of many. A smaller shortfall than this may be due to buffers alone.
COLD_ON_ONE_SERVER = 0.8
#: The sound server is the fastest but for this fraction of them, which may only have been lucky.
_LUCKY = 0.1
#: A total has stopped growing when more servers raise it by less than this factor.
_FLAT = 1.1
#: A server's counters are read about once a second, so its margin comes from spans of that length.
_FEWEST_SPANS, _MOST_SPANS = 3, 10


def relative_margin(series: Series | None, start_s: float, end_s: float) -> float:
    """The 95 % margin of a counter's mean rate, as a fraction of that rate."""
    if series is None:
        return 0.0
    spans = min(_MOST_SPANS, max(_FEWEST_SPANS, int(end_s - start_s)))
    totals = [series.at(start_s + (end_s - start_s) * edge / spans) for edge in range(spans + 1)]
    growth = totals[-1] - totals[0]
    return margin_of_mean(np.diff(totals)) * spans / growth if growth > 0 else 0.0


def is_warm(server: ServerFigure) -> bool:
    """Whether its own cache may have served it. That is never so for writes, or where there is no proof either way."""
    return server.cold_fraction is not None and server.cold_fraction < COLD_ON_ONE_SERVER


def sound_server(servers: Sequence[ServerFigure], is_rate: bool = True) -> ServerFigure:
    """Picks the server to compare the others with. The median would not do, since most of the servers may be slow.

    A warm server only looks fast. If all are warm, none sets a standard, and the slowest is given.
    """
    fastest_first = sorted(servers, key=lambda each: each.value, reverse=is_rate)
    cold = [each for each in fastest_first if not is_warm(each)] or fastest_first[-1:]
    return cold[math.floor(_LUCKY * (len(cold) - 1))]


def fraction_of_speed(value: float, usual: float, is_rate: bool = True) -> float:
    """How fast a rate or a time is, against the usual one."""
    part, whole = (value, usual) if is_rate else (usual, value)
    return part / whole if whole else 1.0


def far_behind(servers: Sequence[ServerFigure], is_rate: bool = True) -> list[ServerFigure]:
    """Gives the servers that are much slower than a sound one, by more than noise explains, the slowest first."""
    if len(servers) < 2:
        return []
    sound = sound_server(servers, is_rate)
    behind = [
        each
        for each in servers
        if fraction_of_speed(each.value, sound.value, is_rate) < FAR_BEHIND
        and (each.ends[1] < sound.ends[0] if is_rate else each.ends[0] > sound.ends[1])
    ]
    return sorted(behind, key=lambda each: each.value, reverse=not is_rate)


def still_behind(
    together: Sequence[ServerFigure], again: Sequence[ServerFigure], is_rate: bool = True
) -> list[ServerFigure]:
    """Of the servers that were tested `again` without the others: those that stayed far behind, with room to spare."""
    if total_speed(again, is_rate) >= ROOM_TO_SPARE * total_speed(together, is_rate):
        return []
    usual = sound_server(together, is_rate).value
    return [each for each in again if fraction_of_speed(each.value, usual, is_rate) < FAR_BEHIND]


def total_speed(servers: Sequence[ServerFigure], is_rate: bool = True) -> float:
    """The sum of the rates that they got from the storage. For times, it is the repeats that they do in a second."""
    total = 0.0
    for each in servers:
        speed = each.value if is_rate else 1 / each.value
        total += speed * known(each.cold_fraction) if is_warm(each) else speed
    return total


def shared_cpu_limit(cpu_fraction: float | None, hosts: Sequence[Host]) -> str | None:
    """Says so if ranks that share a machine may have filled its CPUs. `cpu_fraction` is that of one rank."""
    most_ranks = max(Counter(host.machine.hostname for host in hosts).values(), default=1)
    if most_ranks > 1 and reaches(cpu_fraction, HOST_BOUND / most_ranks):
        return "Ranks that share a machine may have filled its CPUs. Run one rank on each server."
    return None


class MeasuredSet(NamedTuple):
    record: ServerSet
    #: Each of its servers' own rate, by its rank among all the hosts.
    rates: Mapping[int, float]


def curve_of(result: str, measured: Sequence[MeasuredSet]) -> ScalingCurve:
    """Gives the totals by servers, and any plateau. The sets may be in any order, and each is part of the largest."""
    *smaller, whole = sorted(measured, key=lambda each: each.record.servers)
    curve = ScalingCurve(result=result, sets=[each.record for each in (*smaller, whole)])
    highest = max(each.record.total for each in measured if whole.record.doubt or not each.record.doubt)
    near_the_top = (each for each in smaller if highest < _FLAT * each.record.total)
    first = next((each for each in near_the_top if _filled_the_array(each, whole)), None)
    return curve.changed(plateau=whole.record.total, plateau_servers=first.record.servers) if first else curve


def _filled_the_array(part: MeasuredSet, whole: MeasuredSet) -> bool:
    """Slow servers add little to a total too. But only a full array makes the earlier servers give way to them."""
    if whole.record.host_limit or (part.record.doubt and not whole.record.doubt):
        return False
    if not whole.record.total or not part.record.total:
        return False
    had, kept = sum(part.rates.values()), sum(whole.rates.get(rank, math.inf) for rank in part.rates)
    least_had = had * part.record.ends[0] / part.record.total
    most_kept = kept * whole.record.ends[1] / whole.record.total
    return kept < ROOM_TO_SPARE * had and most_kept < least_had
