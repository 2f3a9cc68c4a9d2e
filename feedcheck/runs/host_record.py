"""The servers of a run under MPI."""

from feedcheck.runs.base import Record
from feedcheck.runs.environment_record import Machine, Mount
from feedcheck.runs.gpu_record import Gpu


class Host(Record):
    rank: int
    machine: Machine
    mount: Mount | None = None
    gpus: list[Gpu] = []


class HostReads(Record):
    """One server at one point. All step together, so they have the same samples/s."""

    rank: int
    read_mb_s: float
    cold_fraction: float | None
    cpu_fraction: float | None
    #: The fraction of the time in which its own next batch was not yet there.
    wait_fraction: float | None
