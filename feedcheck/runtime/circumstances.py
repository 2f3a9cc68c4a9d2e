"""What the runtime knows of any experiment, and gives to its conclusion."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from feedcheck.monitors.protocol import MonitorReport
from feedcheck.runs.disruption_record import Disruptions
from feedcheck.runs.environment_record import Host, Machine, Mount
from feedcheck.runs.record import Notice


@dataclass(frozen=True)
class HostReport:
    rank: int
    machine: Machine
    #: What its monitors found. A remote host sends that only at the end.
    found: MonitorReport = field(default_factory=MonitorReport)
    #: What the user calls it.
    name: str | None = None

    def record(self, mount: Mount | None) -> Host:
        return Host(rank=self.rank, name=self.name, machine=self.machine, mount=mount, gpus=list(self.found.gpus))


class SummaryFields(TypedDict):
    """The fields of `Saved` that the runtime knows for any experiment."""

    complete: bool
    error: str | None
    machine: Machine
    started_at: str
    elapsed_s: float
    folder: str
    disruptions: Disruptions | None


@dataclass(frozen=True)
class Circumstances:
    folder: str
    started_at: str
    elapsed_s: float
    #: The hosts under test, in order.
    hosts: Sequence[HostReport]
    #: False while it is still going, and after an error.
    complete: bool = False
    error: str | None = None
    #: The runtime's own, and those of every host's monitors.
    warnings: Sequence[Notice] = ()
    #: What a failover test has seen, if there is one.
    disruptions: Disruptions | None = None

    @property
    def machine(self) -> Machine:
        return self.hosts[0].machine

    def summary_fields(self) -> SummaryFields:
        return SummaryFields(
            complete=self.complete,
            error=self.error,
            machine=self.machine,
            started_at=self.started_at,
            elapsed_s=self.elapsed_s,
            folder=self.folder,
            disruptions=self.disruptions,
        )
