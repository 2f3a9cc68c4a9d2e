"""What the limits that hold each server to a figure share."""

from collections.abc import Collection, Sequence

from feedcheck.analysis.servers import FAR_BEHIND, is_warm, sound_server
from feedcheck.base.host_names import fold_names
from feedcheck.experiments.limit import Reading
from feedcheck.runs.environment_record import Host
from feedcheck.runs.servers_record import ServerFigure


def slowest_server(
    servers: Sequence[ServerFigure],
    hosts: Sequence[Host],
    promised: float,
    stragglers: Collection[int],
    no_pass: str | None,
    no_fail: str | None,
) -> Reading:
    """The lowest of the servers' rates. `no_fail` does not excuse a straggler that is far behind in this very rate."""
    if not servers:
        return Reading(None)

    def names(some: Sequence[ServerFigure]) -> str:
        return fold_names(hosts[each.rank].title for each in some) if hosts else "this server"

    failing = [each for each in servers if each.ends[1] < promised]
    if warm := list(filter(is_warm, servers)):
        no_pass = no_pass or f"The reads of {names(warm)} were not all proven cold."
    far_behind_mb_s = FAR_BEHIND * sound_server(servers).value
    return Reading(
        min(each.value for each in servers),
        interval=(min(each.ends[0] for each in servers), min(each.ends[1] for each in servers)),
        no_pass=no_pass,
        no_fail=None if any(each.rank in stragglers and each.value < far_behind_mb_s for each in failing) else no_fail,
        why_failed=f"The rate promised for each server is missed by {names(failing)}." if failing else None,
    )
