"""How reads, checkpoints and KV caches share the arrays' time, and what it takes to move a burst of data beside them.

The traffic is counted in the healthy arrays that it keeps busy on average. A burst gets the time that is left. It is a
checkpoint, or a restore: a job that reads its checkpoint back, or servers that read their model after a restart.
"""

import math
from collections.abc import Iterator

from feedcheck.base.units import format_gb_s, format_seconds, percent
from feedcheck.sizing.bandwidth import Bandwidth, reads_through_links, server_links, why_less, writes_through_links
from feedcheck.sizing.limits import SERVER_LINKS, Need
from feedcheck.sizing.study import Group, Study

#: A restore takes this long to start, and then reads at this fraction of the bandwidth. With these figures,
#: no restore in docs/sizing-checks.md comes out shorter than it was measured.
_RESTORE_START_S, _RESTORE_FRACTION = 2.0, 0.95


def restore_s(transfer_s: float) -> float:
    """How long it takes to restore data that the full bandwidth would move in this time."""
    return _RESTORE_START_S + transfer_s / _RESTORE_FRACTION


def transfer_s_within(limit_s: float) -> float:
    """The inverse of `restore_s`. It is 0 or less if the limit leaves no time to read."""
    return (limit_s - _RESTORE_START_S) * _RESTORE_FRACTION


def restore_in_words(limit_s: float) -> str:
    start, fraction = format_seconds(_RESTORE_START_S), percent(_RESTORE_FRACTION)
    return f"in {format_seconds(limit_s)}, with {start} to start and at {fraction} of the bandwidth"


def no_time_to_read(name: str, what: str, limit_s: float) -> Need:
    why = f"{what} takes {format_seconds(_RESTORE_START_S)} to start, of {format_seconds(limit_s)} allowed."
    return Need(name, math.inf, why)


class ArrayTime:
    """What the limits on checkpoints and those on serving have in common."""

    def __init__(self, study: Study) -> None:
        self._study, self._jobs = study, study.jobs
        self._reads = reads_through_links(study)
        # Where nothing is written, no write rate is looked up, since one that is assumed gets a warning.
        self._writes = writes_through_links(study) if self._jobs or study.kv_write_gb_s else self._reads
        #: The fraction of the time for which an array may be busy.
        self._fraction_left = min(each.planned_gb_s / each.healthy_gb_s for each in (self._reads, self._writes))
        #: The arrays that all servers keep busy.
        self._busy = sum(map(self._arrays_busy, study.groups))

    def _arrays_busy(self, group: Group) -> float:
        """The arrays that a group's reads and writes keep busy."""
        reads, writes, measured = self._reads.healthy_gb_s, self._writes.healthy_gb_s, self._study.measured
        if not (serving := group.serving):
            parts = ((job, part) for job in self._jobs for part in job.parts if part.group is group)
            written_gb_s = sum(part.servers * job.server_gb(group) / job.every_s for job, part in parts)
            return group.count * group.demand_gb_s / reads + written_gb_s / writes
        if measured.kv_read_gb_s and measured.kv_write_gb_s:
            # An array was measured to carry both at once. Reads may take the place of writes, but not the reverse.
            both = (serving.read_gb_s + serving.write_gb_s) / (measured.kv_read_gb_s + measured.kv_write_gb_s)
            return group.count * max(both, serving.write_gb_s / measured.kv_write_gb_s)
        return group.count * (serving.read_gb_s / reads + serving.write_gb_s / writes)

    def _burst(self, name: str, aim: str, gb_s: float, verb: str, array: Bandwidth, busy: float) -> Need:
        """The arrays that give this rate, on top of those that the other servers keep `busy`."""
        others = busy / self._fraction_left
        why = (
            f"{aim} takes {format_gb_s(gb_s)}. "
            f"An array {verb} {format_gb_s(array.planned_gb_s)}{why_less(self._study, *array.halved_by)}."
        )
        why += f" The other servers keep {others:,.2f} arrays busy meanwhile." if others >= 0.005 else ""
        return Need(name, gb_s / array.planned_gb_s + others, why)

    def _burst_through_links(self, aim: str, group: Group, gb_s: float) -> Iterator[Need]:
        """Yields a limit that no number of arrays meets, if a server's own links cannot carry this rate."""
        if (links := server_links(self._study, group.server)) and gb_s > links.planned_gb_s * (1 + 1e-9):
            why = (
                f"{aim}, each {group.server.name} needs {format_gb_s(gb_s)}. "
                f"Its links carry {format_gb_s(links.planned_gb_s)}."
            )
            yield Need(SERVER_LINKS, math.inf, why)
