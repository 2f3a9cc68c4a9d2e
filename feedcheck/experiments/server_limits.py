"""What the limits that hold each server to a figure share."""

from collections.abc import Collection, Sequence

from feedcheck.analysis.servers import COLD_ON_ONE_SERVER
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
    """The lowest of the servers' rates. `no_fail` does not excuse a straggler, since the others did better."""
    if not servers:
        return Reading(None)

    def names(some: Sequence[ServerFigure]) -> str:
        return fold_names(hosts[each.rank].title for each in some) if hosts else "this server"

    failing = [each for each in servers if each.ends[1] < promised]
    if warm := [each for each in servers if each.cold_fraction is not None and each.cold_fraction < COLD_ON_ONE_SERVER]:
        no_pass = no_pass or f"The reads of {names(warm)} were not all proven cold."
    return Reading(
        min(each.value for each in servers),
        interval=(min(each.ends[0] for each in servers), min(each.ends[1] for each in servers)),
        no_pass=no_pass,
        no_fail=None if any(each.rank in stragglers for each in failing) else no_fail,
        why_failed=f"It is missed by {names(failing)}." if failing else None,
    )
