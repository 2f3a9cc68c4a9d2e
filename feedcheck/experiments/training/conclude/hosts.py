"""Each server's part in a point."""

from collections.abc import Sequence
from statistics import median

from feedcheck.analysis.counters import HOST_BUSY_S, WAITED_S
from feedcheck.analysis.trace import Trace
from feedcheck.base.measured import known
from feedcheck.base.units import MB
from feedcheck.runs.host_record import HostReads

#: One warm server would hardly show in the total of many, so a cold fraction below this one stands for all servers.
#: A smaller shortfall may be due to buffers alone.
_WARM = 0.8


def reads_by_host(trace: Trace, start_s: float, end_s: float, consumed_bytes: float) -> list[HostReads]:
    hosts, span_s = [], end_s - start_s
    for rank in range(trace.hosts) if trace.hosts > 1 else ():
        own = trace.of_host(rank)
        proven = own.storage_bytes(start_s, end_s)
        busy_s, waited_s = (own.change(each, start_s, end_s) for each in (HOST_BUSY_S, WAITED_S))
        hosts.append(
            HostReads(
                rank=rank,
                read_mb_s=own.read_bytes(start_s, end_s) / span_s / MB,
                cold_fraction=proven and min(1.0, proven * trace.hosts / consumed_bytes),
                cpu_fraction=busy_s and min(1.0, busy_s / span_s),
                wait_fraction=waited_s and min(1.0, waited_s / span_s),
            )
        )
    return hosts


def cold_on_all(total: float | None, hosts: Sequence[HostReads]) -> float | None:
    """None if it is not known for some server."""
    if any(each.cold_fraction is None for each in hosts):
        return None
    warmest = min((known(each.cold_fraction) for each in hosts), default=1)
    return min(total, warmest) if total and warmest < _WARM else total


def straggler_of(hosts: Sequence[HostReads], utilization: float) -> int | None:
    if len(hosts) < 2 or utilization > 0.97 or any(each.wait_fraction is None for each in hosts):
        return None
    *others, last = sorted(hosts, key=lambda each: known(each.wait_fraction))
    usual = median(known(each.wait_fraction) for each in others)
    return last.rank if known(last.wait_fraction) > 2 * usual + 0.1 else None
