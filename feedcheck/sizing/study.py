"""A study is all the inputs of one sizing: the servers with their loads and jobs, and one kind of array."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from feedcheck.base.units import GB, all_of, percent
from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.hardware import Server, Shelf, Storage, Switch
from feedcheck.catalogs.workloads import CHECKPOINT_BYTES
from feedcheck.sizing.demand import ServerLoad
from feedcheck.sizing.figures import Figures
from feedcheck.sizing.groups import Where
from feedcheck.sizing.measured_supply import Supply
from feedcheck.sizing.serving_demand import ServingDemand
from feedcheck.sizing.settings import ClusterSettings, GroupTable

#: The time from one checkpoint to the next, unless it is given.
ASSUMED_EVERY_S = 1800.0


@dataclass(frozen=True)
class Group:
    """Servers of one kind, and what they run."""

    settings: GroupTable
    server: Server
    count: int
    loads: list[ServerLoad]
    #: As it was given, or as it was worked out from the servers' SSDs.
    cache_share: float = 0
    #: A group that serves a model has this, and no `loads`.
    serving: ServingDemand | None = None

    @property
    def work(self) -> str:
        if self.serving:
            return f"serving {self.serving.model.name}"
        return " + ".join(f"{percent(x.fraction)} {x.name}" if x.fraction < 1 else x.name for x in self.loads)

    @property
    def label(self) -> str:
        return self.settings.name or f"{self.count:,} x {self.server.name} ({self.work})"

    def mean(self, of: Callable[[ServerLoad], float]) -> float:
        return sum(load.fraction * of(load) for load in self.loads)

    @property
    def uncached(self) -> float:
        return 1 - self.cache_share

    @property
    def cold_demand_gb_s(self) -> float:
        """Of one server that trains, while its cache is empty."""
        return self.mean(lambda load: load.gb_s)

    @property
    def demand_gb_s(self) -> float:
        """Of one server."""
        return self.serving.read_gb_s if self.serving else self.cold_demand_gb_s * self.uncached

    @property
    def most_gb_s(self) -> float:
        """The most that one server moves in one direction, with an empty cache. In a mix each runs one workload."""
        if self.serving:
            return max(self.serving.read_gb_s, self.serving.write_gb_s)
        return max(load.gb_s for load in self.loads)


@dataclass(frozen=True)
class JobPart:
    """The servers that one group gives to a job."""

    group: Group
    servers: float
    #: What all of them read while they train.
    read_gb_s: float


@dataclass(frozen=True)
class TrainingJob:
    """Servers that write one checkpoint together."""

    name: str
    parts: tuple[JobPart, ...]
    checkpoint_gb: float
    #: The time between checkpoints that its workload gives.
    recorded_every_s: float | None = None

    @property
    def settings(self) -> GroupTable:
        """The groups of a job agree on all that concerns its checkpoints."""
        return self.parts[0].group.settings

    @property
    def every_s(self) -> float:
        return self.settings.checkpoint_every or self.recorded_every_s or ASSUMED_EVERY_S

    @property
    def is_shared(self) -> bool:
        """Whether the checkpoint's size is the model's, and so does not grow with the servers."""
        return not isinstance(self.settings.checkpoint, int)

    @property
    def servers(self) -> float:
        return sum(part.servers for part in self.parts)

    @property
    def server_names(self) -> str:
        return all_of(list(dict.fromkeys(part.group.server.name for part in self.parts)))

    @property
    def read_gb_s(self) -> float:
        return sum(part.read_gb_s for part in self.parts)

    def server_gb(self, group: Group) -> float:
        """What one server of a group writes of a checkpoint. Every GPU of the job writes an equal part."""
        if not any(part.group is group for part in self.parts):
            return 0
        if not self.is_shared:
            return self.checkpoint_gb / self.servers
        gpus = sum(part.servers * (part.group.server.gpus or 1) for part in self.parts)
        return self.checkpoint_gb * (group.server.gpus or 1) / gpus


@dataclass(frozen=True)
class Study:
    settings: ClusterSettings
    catalog: Catalog
    groups: list[Group]
    #: Whether the number of servers is known. If not, there is one group of one server.
    counted: bool
    #: None when only its bandwidth is known.
    storage: Storage | None
    shelf: Shelf | None
    switch: Switch | None
    supply_gb_s: float
    supply_source: str
    #: Where a measurement has an interval, these are its low end and its high end.
    measured: Supply
    measured_at_best: Supply
    figures: Figures
    where: Where
    #: If False, the build has the fewest arrays, even where more of them would cost less than their shelves.
    weighs_prices: bool = True

    @property
    def servers(self) -> int:
        return sum(group.count for group in self.groups)

    @property
    def core(self) -> Shelf | None:
        """The enclosure that a system of these arrays needs once, if it needs one."""
        return self.catalog.part_of(self.storage, "core", Shelf)

    def total(self, of: Callable[[Group], float]) -> float:
        """Adds up a figure of one server over all the servers."""
        return sum(group.count * of(group) for group in self.groups)

    @property
    def demand_gb_s(self) -> float:
        """Of all the servers."""
        return self.total(lambda group: group.demand_gb_s)

    @property
    def kv_write_gb_s(self) -> float:
        return self.total(lambda group: group.serving.write_gb_s if group.serving else 0)

    @property
    def training_servers(self) -> int:
        return sum(group.count for group in self.groups if not group.serving)

    @property
    def jobs(self) -> list[TrainingJob]:
        """Groups that name the same `job` have one checkpoint for each model that they train."""
        jobs: dict[object, TrainingJob] = {}
        for number, group in enumerate(self.groups):
            for job in jobs_of(group):
                key = (group.settings.job or number, job.name)
                jobs[key] = _joined(jobs[key], job) if key in jobs else job
        return list(jobs.values())

    def first_servers(self, count: int) -> "Study":
        """The study of only so many servers, in the order of their groups. Its warnings are kept apart."""
        groups = []
        for group in self.groups:
            if count > 0:
                groups.append(replace(group, count=min(count, group.count)))
            count -= group.count
        return replace(self, groups=groups, figures=Figures())


def jobs_of(group: Group) -> Iterator[TrainingJob]:
    """The group is one job if its checkpoint is given. Otherwise each workload that has checkpoints is one."""
    if given := group.settings.checkpoint:
        size = CHECKPOINT_BYTES[given] if isinstance(given, str) else given * group.count
        name = given if isinstance(given, str) else group.settings.job or " + ".join(x.name for x in group.loads)
        every_s = min(filter(None, (x.workload.checkpoint_every for x in group.loads if x.workload)), default=None)
        yield TrainingJob(name, (JobPart(group, group.count, group.count * group.demand_gb_s),), size / GB, every_s)
        return
    for load in group.loads:
        if load.workload and load.workload.checkpoint_bytes:
            servers = group.count * load.fraction
            part = JobPart(group, max(1, servers), servers * load.gb_s * group.uncached)
            # A measured load is named as its run was, and must still join a job that trains the same model.
            checkpoint_gb = load.workload.checkpoint_bytes / GB
            yield TrainingJob(load.workload.name, (part,), checkpoint_gb, load.workload.checkpoint_every)


def _joined(job: TrainingJob, other: TrainingJob) -> TrainingJob:
    gb = max(job.checkpoint_gb, other.checkpoint_gb) if job.is_shared else job.checkpoint_gb + other.checkpoint_gb
    return replace(job, parts=job.parts + other.parts, checkpoint_gb=gb)
