"""What checkpoints ask of the arrays, and how long they take on a given build.

Reads and writes share an array's time. While one job writes or restores a checkpoint, the other servers go on at
their mean rates, and the job gets the time that they leave.
"""

import math
from collections.abc import Iterator

from feedcheck.base.units import GB, format_bytes, format_gb_s, format_seconds, percent
from feedcheck.sizing.bandwidth import (
    Bandwidth,
    array_links,
    array_reads,
    array_writes,
    server_links,
    why_less,
)
from feedcheck.sizing.groups import bare
from feedcheck.sizing.limits import SERVER_LINKS, Need
from feedcheck.sizing.record import JobCheckpoints
from feedcheck.sizing.study import Study, TrainingJob

CHECKPOINT_WRITES, CHECKPOINT_TIME, RESTORE_TIME = "checkpoint writes", "checkpoint time", "restore time"
#: How fast one GPU's state is copied to its server's RAM. It is below what PCIe 4 carries, to allow for the copying.
_COPY_GB_S = 10
#: A larger loss of GPU time gets a warning, unless the user has set a limit.
_MOST_LOST = 0.05


class CheckpointModel:
    """`needs` gives the arrays that the jobs' checkpoints ask for, and `on` their times on a number of arrays."""

    def __init__(self, study: Study) -> None:
        self._study, self._jobs = study, study.jobs
        if self._jobs:
            self._reads = array_reads(study).within(array_links(study))
            self._writes = array_writes(study).within(array_links(study))
            #: The mean number of arrays that are busy with reads, and with writes.
            self._reading = study.demand_gb_s / self._reads.healthy_gb_s
            self._writing = sum(map(self._arrays_writing, self._jobs))
            self._share_left = min(each.planned_gb_s / each.healthy_gb_s for each in (self._reads, self._writes))

    def needs(self) -> Iterator[Need]:
        if not self._jobs:
            return
        yield self._mean_writes()
        for job in self._jobs:
            settings = job.group.settings
            yield from self._through_links(job, job.every_s, "write")
            if settings.checkpoint_time and settings.async_checkpoint:
                yield self._copy_in_time(job, settings.checkpoint_time)
            elif settings.checkpoint_time:
                yield from self._through_links(job, settings.checkpoint_time, "write")
                yield self._in_time(CHECKPOINT_TIME, job, settings.checkpoint_time, self._writes, "write")
            if settings.restore_time:
                yield from self._through_links(job, settings.restore_time, "read")
                yield self._in_time(RESTORE_TIME, job, settings.restore_time, self._reads, "read")

    def on(self, arrays: float) -> list[JobCheckpoints]:
        """Each job's times on so many arrays, all of them healthy."""
        self._warn_of_coinciding(arrays)
        return [self._times(job, arrays) for job in self._jobs]

    def _warn_of_coinciding(self, arrays: float) -> None:
        if len(pausing := [job for job in self._jobs if not job.group.settings.async_checkpoint]) < 2:
            return
        reading = self._reading - sum(job.read_gb_s for job in pausing) / self._reads.healthy_gb_s
        together_s = sum(job.checkpoint_gb for job in pausing) / self._writes.healthy_gb_s / (arrays - reading)
        if any(together_s > (job.group.settings.checkpoint_time or math.inf) for job in pausing):
            fact = (
                f"If all {len(pausing)} jobs write their checkpoints at once, that takes {format_seconds(together_s)}."
            )
            self._study.figures.warn("checkpoints-together", f"{fact} The limit holds only while they take turns.")

    def _arrays_writing(self, job: TrainingJob) -> float:
        return job.checkpoint_gb / job.every_s / self._writes.healthy_gb_s

    def _busy_with_others(self, job: TrainingJob, it_trains: bool = False) -> float:
        own_reads = 0 if it_trains else job.read_gb_s / self._reads.healthy_gb_s
        return max(0.0, self._reading - own_reads + self._writing - self._arrays_writing(job))

    def _mean_writes(self) -> Need:
        study = self._study
        # A checkpoint that the servers share does not grow with their number, so no server has a load of its own.
        shared = study.counted and any(not isinstance(job.group.settings.checkpoint, int) for job in self._jobs)
        who, servers = ("The servers keep", 1) if shared else ("Each server keeps", study.servers)
        reading, writing = self._reading / servers, self._writing / servers
        if (both := reading + writing) >= 1:
            busy = f"{both:,.2f} arrays busy on average: {reading:,.2f} with reads and {writing:,.2f} with writes"
        else:
            busy = f"an array busy {_share(both)} of the time: {_share(reading)} reading and {_share(writing)} writing"
        why = f"{who} {busy}. An array may be busy {percent(self._share_left)} of the time."
        return Need(CHECKPOINT_WRITES, (self._reading + self._writing) / self._share_left, why)

    def _in_time(self, name: str, job: TrainingJob, limit_s: float, array: Bandwidth, verb: str) -> Need:
        links = array_links(self._study)
        failures = ("controller", "switch") if links and links.planned_gb_s == array.planned_gb_s else ("controller",)
        gb_s, others = job.checkpoint_gb / limit_s, self._busy_with_others(job) / self._share_left
        why = (
            f"To {verb} {_size(job)} in {format_seconds(limit_s)} takes {format_gb_s(gb_s)}. "
            f"An array {verb}s {format_gb_s(array.planned_gb_s)}{why_less(self._study, *failures)}."
        )
        why += f" The other servers keep {others:,.2f} arrays busy meanwhile." if others >= 0.005 else ""
        return Need(name, gb_s / array.planned_gb_s + others, why, steady=False)

    def _through_links(self, job: TrainingJob, limit_s: float, verb: str) -> Iterator[Need]:
        links, gb_s = server_links(self._study, job.group.server), job.checkpoint_gb / job.servers / limit_s
        if links and gb_s > links.planned_gb_s:
            why = (
                f"To {verb} its part of {_size(job)} in {format_seconds(limit_s)}, each {job.group.server.name} needs "
                f"{format_gb_s(gb_s)}. Its links carry {format_gb_s(links.planned_gb_s)}."
            )
            yield Need(SERVER_LINKS, math.inf, why)

    def _copy_in_time(self, job: TrainingJob, limit_s: float) -> Need:
        copy_s = self._copy_s(job)
        why = f"Copying the GPUs' state to RAM takes {format_seconds(copy_s)}, of {format_seconds(limit_s)} allowed."
        return Need(CHECKPOINT_TIME, math.inf if copy_s > limit_s else 0, why)

    def _copy_s(self, job: TrainingJob) -> float:
        figures = self._study.figures
        figures.warn("assumed", f"Assumed: each GPU copies its part of a checkpoint to RAM at {_COPY_GB_S} GB/s.")
        return float(job.checkpoint_gb / (job.servers * figures.need(job.group.server, "gpus") * _COPY_GB_S))

    def _times(self, job: TrainingJob, arrays: float) -> JobCheckpoints:
        settings, server = job.group.settings, job.group.server
        links = server_links(self._study, server)
        most_gb_s = links.healthy_gb_s * job.servers if links else math.inf
        write_gb_s = self._writes.healthy_gb_s * (arrays - self._busy_with_others(job, settings.async_checkpoint))
        read_gb_s = self._reads.healthy_gb_s * (arrays - self._busy_with_others(job))
        checkpoint_s = job.checkpoint_gb / min(write_gb_s, most_gb_s)
        pause_s = self._copy_s(job) if settings.async_checkpoint else checkpoint_s
        times = JobCheckpoints(
            name=job.name,
            server=server.name,
            servers=job.servers,
            checkpoint_bytes=round(job.checkpoint_gb * GB),
            shared=not isinstance(settings.checkpoint, int),
            every_s=job.every_s,
            asynchronous=settings.async_checkpoint,
            checkpoint_s=checkpoint_s,
            pause_s=pause_s,
            restore_s=job.checkpoint_gb / min(read_gb_s, most_gb_s),
            gpu_time_lost=min(1.0, pause_s / job.every_s),
        )
        self._warn(job, times)
        return times

    def _warn(self, job: TrainingJob, times: JobCheckpoints) -> None:
        figures, where, settings, server = self._study.figures, self._study.where, job.group.settings, job.group.server
        if times.gpu_time_lost > _MOST_LOST and not settings.checkpoint_time:
            other_way = (
                ""
                if settings.async_checkpoint
                else f", or {bare(where, 'async_checkpoint')} if the job can write while it trains"
            )
            figures.warn(
                "checkpoint-loss",
                f"Checkpoints cost {job.name} {percent(times.gpu_time_lost)} of its GPU time on this build, which is "
                f"over {percent(_MOST_LOST)}.",
                f"Give {bare(where, 'checkpoint_time')} to size for a shorter pause{other_way}.",
            )
        part_gb = job.checkpoint_gb / job.servers
        if settings.async_checkpoint and server.memory_gb and part_gb > server.memory_gb:
            figures.warn(
                "checkpoint-memory",
                f"Each {server.name}'s part of a checkpoint is {format_bytes(part_gb * GB)}, which does not fit in its "
                "RAM. Its GPUs would pause for much longer than is said here.",
            )


def _size(job: TrainingJob) -> str:
    return f"a checkpoint of {format_bytes(job.checkpoint_gb * GB)} ({job.name} on the {job.group.server.name})"


def _share(share: float) -> str:
    return "under 0.01 %" if share < 0.0001 else f"{share * 100:,.2f} %"
