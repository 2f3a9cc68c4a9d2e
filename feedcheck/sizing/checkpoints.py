"""What checkpoints ask of the arrays, and how long they take on a given build.

Reads and writes share an array's time. While one job writes or restores a checkpoint, the other servers go on at
their mean rates, and the job gets the time that they leave. Jobs that pause for their checkpoints may all do so at
once, unless they are staggered. Any one of them may then be the last to finish.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from feedcheck.base.units import GB, format_bytes, format_seconds, percent
from feedcheck.runs.codes import Code
from feedcheck.sizing.array_time import ArrayTime, no_time_to_read, restore_in_words, restore_s, transfer_s_within
from feedcheck.sizing.bandwidth import failure_of, server_links
from feedcheck.sizing.groups import bare
from feedcheck.sizing.limits import Need
from feedcheck.sizing.record import JobCheckpoints
from feedcheck.sizing.scaling import scaling_of
from feedcheck.sizing.study import Study, TrainingJob

CHECKPOINT_WRITES, CHECKPOINT_TIME, RESTORE_TIME = "checkpoint writes", "checkpoint time", "restore time"
TIME_LOST = "time lost"
#: How fast one GPU's state is copied to its server's RAM. It is below what PCIe 4 carries, to allow for the copying.
_COPY_GB_S = 10
#: The fraction of a job's GPU time that its checkpoints may cost, unless the user sets another.
DEFAULT_TIME_LOST = 0.05


class CheckpointModel(ArrayTime):
    """`needs` gives the arrays that the jobs' checkpoints ask for, and `on` their times on a number of arrays."""

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        #: The arrays that are busy with training's reads, and those that are busy with checkpoints.
        self._reading = study.total(lambda x: 0 if x.serving else x.demand_gb_s) / self._reads.healthy_gb_s
        self._writing = sum(map(self._arrays_writing, self._jobs))

    def needs(self) -> Iterator[Need]:
        if not self._jobs:
            return
        # Beside a KV cache, the limit on all reads and writes takes this one's place.
        if not self._study.kv_write_gb_s:
            yield self._mean_writes()
        for job in self._jobs:
            yield from self._through_links(job, job.every_s, f"To write its part of {_size(job)} before the next")
            yield from self._time_lost(job)
            if job.settings.checkpoint_time:
                yield from self._pause(CHECKPOINT_TIME, job, job.settings.checkpoint_time)
            if job.settings.restore_time:
                yield from self._restore(job, job.settings.restore_time)

    def on(self, arrays: int) -> list[JobCheckpoints]:
        """Each job's times on so many arrays."""
        if not self._jobs:
            return []
        in_effect = scaling_of(self._study, healthy=True).in_effect(arrays)
        # A failure slows reads and writes alike, so it is as if there were fewer healthy arrays.
        degraded = scaling_of(self._study).in_effect(arrays) * self._fraction_left / (1 - self._study.settings.reserve)
        self._warn_of_coinciding(min(in_effect, degraded))
        return [self._times(job, in_effect, min(in_effect, degraded)) for job in self._jobs]

    def reads_left_gb_s(self, arrays: int) -> float:
        """What so many healthy arrays can read, in the time that checkpoints and KV caches leave them."""
        in_effect = scaling_of(self._study, healthy=True).in_effect(arrays)
        return self._reads.healthy_gb_s * (in_effect - (self._busy - self._reading))

    def _warn_of_coinciding(self, arrays: float) -> None:
        """Warns where a limit holds only while the jobs take turns. `arrays` is what the failure leaves in effect."""
        if len(self._jobs) < 2:
            return
        figures, failure = self._study.figures, failure_of(self._study)
        jobs = "both jobs" if len(self._jobs) == 2 else f"all {len(self._jobs)} jobs"
        down = f" with {failure} down" if failure else ""
        late_s = [self._write_s(job, arrays, self._others(job)) for job in self._jobs if self._is_late(job, arrays)]
        if late_s:
            fact = (
                f"If {jobs} write their checkpoints at once and at full speed, a pause can last up to "
                f"{format_seconds(max(late_s))}{down}. The limit holds only while they take turns."
            )
            figures.warn(Code.CHECKPOINTS_TOGETHER, fact)
        reading = self._busy - self._writing - sum(job.read_gb_s for job in self._jobs) / self._reads.healthy_gb_s
        reading_s = sum(job.checkpoint_gb for job in self._jobs) / self._reads.healthy_gb_s / (arrays - reading)
        together_s = restore_s(reading_s)
        if any(together_s > (job.settings.restore_time or math.inf) for job in self._jobs):
            fact = (
                f"If {jobs} restore at once, as after a power cut, that takes {format_seconds(together_s)}{down}. "
                "The limit holds only while they take turns."
            )
            figures.warn(Code.CHECKPOINTS_TOGETHER, fact)

    def _is_late(self, job: TrainingJob, arrays: float) -> bool:
        """Whether the arrays would break one of the job's limits on pauses, if every other job wrote with it."""
        if job.settings.async_checkpoint:
            return False
        others = self._others(job)
        longest_s = self._write_s(job, arrays, others) * (1 - 1e-9)
        mean_s = self._write_s(job, arrays, others, on_average=True) * (1 - 1e-9)
        return longest_s > (job.settings.checkpoint_time or math.inf) or mean_s > self._time_lost_s(job)

    def _others(self, job: TrainingJob) -> list[TrainingJob]:
        return [other for other in self._jobs if other is not job]

    def _pausing_with(self, job: TrainingJob) -> list[TrainingJob]:
        """The other jobs that write as fast as they can. One that writes in the background is in no hurry."""
        return [x for x in self._others(job) if not (job.settings.async_checkpoint or x.settings.async_checkpoint)]

    def _write_s(
        self, job: TrainingJob, arrays: float, beside: Sequence[TrainingJob] = (), on_average: bool = False
    ) -> float:
        """The time in which the arrays write the job's checkpoint, together with those of the jobs `beside` it."""
        free = arrays - self._busy_with_others(job, job.settings.async_checkpoint, beside)
        return (job.checkpoint_gb + _written_beside(job, beside, on_average)) / self._writes.healthy_gb_s / free

    def _arrays_writing(self, job: TrainingJob) -> float:
        return job.checkpoint_gb / job.every_s / self._writes.healthy_gb_s

    def _busy_with_others(self, job: TrainingJob, it_trains: bool = False, beside: Sequence[TrainingJob] = ()) -> float:
        """The checkpoint of a job `beside` it is counted apart. If that job writes more often, it may come again."""
        own_reads = 0 if it_trains else job.read_gb_s / self._reads.healthy_gb_s
        counted = [job, *(other for other in beside if other.every_s >= job.every_s)]
        return max(0.0, self._busy - own_reads - sum(map(self._arrays_writing, counted)))

    def _mean_writes(self) -> Need:
        study = self._study
        # A checkpoint that the servers share does not grow with their number, so no server has a load of its own.
        shared = study.counted and any(job.is_shared for job in self._jobs)
        who, servers = ("The servers keep", 1) if shared else ("Each server keeps", study.servers)
        reading, writing = self._reading / servers, self._writing / servers
        if (both := reading + writing) >= 1:
            busy = f"{both:,.2f} arrays busy on average: {reading:,.2f} with reads and {writing:,.2f} with writes"
        else:
            parts = f"{_fine_percent(reading)} reading and {_fine_percent(writing)} writing"
            busy = f"an array busy {_fine_percent(both)} of the time: {parts}"
        why = f"{who} {busy}. An array may be busy {percent(self._fraction_left)} of the time."
        return Need(CHECKPOINT_WRITES, (self._reading + self._writing) / self._fraction_left, why)

    def _time_lost(self, job: TrainingJob) -> Iterator[Need]:
        """A limit that the user sets must be met. The default is met as far as any storage could meet it."""
        given = job.settings.max_time_lost
        most = given or DEFAULT_TIME_LOST
        limit_s = most * job.every_s
        allowed = (
            f"Checkpoints may cost {most * 100:g} % of the GPUs' time, which is {format_seconds(limit_s)} in every "
            f"{format_seconds(job.every_s)}."
        )
        if given:
            needs = list(self._pause(TIME_LOST, job, limit_s))
        elif job.settings.async_checkpoint:
            needs = []
        else:
            if (shortest_s := self._shortest_write_s(job)) > limit_s:
                allowed += f" The servers' links cannot do it in under {format_seconds(shortest_s)}."
            needs = [self._written_in(TIME_LOST, job, self._time_lost_s(job))]
        yield from (replace(need, why=f"{allowed} {need.why}") for need in needs)

    def _time_lost_s(self, job: TrainingJob) -> float:
        """The longest mean pause that the arrays may cause."""
        if given := job.settings.max_time_lost:
            return given * job.every_s
        return max(DEFAULT_TIME_LOST * job.every_s, self._shortest_write_s(job))

    def _shortest_write_s(self, job: TrainingJob) -> float:
        """The time in which the links of all the job's servers together carry a checkpoint."""
        links = [(server_links(self._study, part.group.server), part.servers) for part in job.parts]
        return job.checkpoint_gb / sum(each.healthy_gb_s * servers if each else math.inf for each, servers in links)

    def _pause(self, name: str, job: TrainingJob, limit_s: float) -> Iterator[Need]:
        """What it takes for a checkpoint to pause the GPUs for no longer than this."""
        allowed = format_seconds(limit_s)
        if job.settings.async_checkpoint:
            copy_s = self._copy_s(job)
            why = f"Copying the GPUs' state to RAM takes {format_seconds(copy_s)}, of {allowed} allowed."
            yield Need(name, math.inf if copy_s > limit_s else 0, why)
        else:
            yield from self._through_links(job, limit_s, f"To write its part of {_size(job)} in {allowed}")
            yield self._written_in(name, job, limit_s)

    def _written_in(self, name: str, job: TrainingJob, limit_s: float) -> Need:
        beside = [] if self._study.settings.stagger_checkpoints else self._pausing_with(job)
        beside_gb = _written_beside(job, beside, on_average=name == TIME_LOST)
        aim = f"To write {_size(job)} in {format_seconds(limit_s)}"
        if beside:
            others = "the other job writes" if len(beside) == 1 else f"{len(beside)} other jobs write"
            aim += f", while {others} {format_bytes(beside_gb * GB)},"
        gb_s = (job.checkpoint_gb + beside_gb) / limit_s
        return self._burst(name, aim, gb_s, "writes", self._writes, self._busy_with_others(job, beside=beside))

    def _restore(self, job: TrainingJob, limit_s: float) -> Iterator[Need]:
        if (transfer_s := transfer_s_within(limit_s)) <= 0:
            yield no_time_to_read(RESTORE_TIME, "A restore", limit_s)
            return
        what, gb_s = f"{_size(job)} {restore_in_words(limit_s)}", job.checkpoint_gb / transfer_s
        yield from self._through_links(job, transfer_s, f"To read its part of {what}")
        yield self._burst(RESTORE_TIME, f"To read {what},", gb_s, "reads", self._reads, self._busy_with_others(job))

    def _through_links(self, job: TrainingJob, limit_s: float, aim: str) -> Iterator[Need]:
        for part in job.parts:
            yield from self._burst_through_links(aim, part.group, job.server_gb(part.group) / limit_s)

    def _copy_s(self, job: TrainingJob) -> float:
        figures = self._study.figures
        figures.assume(f"each GPU copies its part of a checkpoint to RAM at {_COPY_GB_S} GB/s")
        gpu_gb = (job.server_gb(part.group) / figures.need(part.group.server, "gpus") for part in job.parts)
        return float(max(gpu_gb) / _COPY_GB_S)

    def _slowest_link_s(self, job: TrainingJob, degraded: bool = False) -> float:
        """The time that the slowest of the job's servers takes to move its part of a checkpoint."""
        groups = [(part.group, server_links(self._study, part.group.server)) for part in job.parts]
        return max(
            (job.server_gb(group) / (x.planned_gb_s if degraded else x.healthy_gb_s) for group, x in groups if x),
            default=0,
        )

    def _pause_s(
        self, job: TrainingJob, arrays: float, beside: Sequence[TrainingJob] = (), degraded: bool = False
    ) -> float:
        if job.settings.async_checkpoint:
            return self._copy_s(job)
        return max(self._write_s(job, arrays, beside), self._slowest_link_s(job, degraded))

    def _times(self, job: TrainingJob, arrays: float, degraded: float) -> JobCheckpoints:
        """`arrays` are those in effect with nothing down, and `degraded` those with the failure."""
        asynchronous, link_s = job.settings.async_checkpoint, self._slowest_link_s(job)
        read_gb_s = self._reads.healthy_gb_s * (arrays - self._busy_with_others(job))
        checkpoint_s, pause_s = max(self._write_s(job, arrays), link_s), self._pause_s(job, arrays)
        beside, fails = self._pausing_with(job), bool(failure_of(self._study))
        times = JobCheckpoints(
            name=job.name,
            job=job.settings.job,
            server=job.server_names,
            servers=job.servers,
            checkpoint_bytes=round(job.checkpoint_gb * GB),
            shared=job.is_shared,
            every_s=job.every_s,
            asynchronous=asynchronous,
            checkpoint_s=checkpoint_s,
            pause_s=pause_s,
            restore_s=restore_s(max(job.checkpoint_gb / read_gb_s, link_s)),
            gpu_time_lost=min(1.0, pause_s / job.every_s),
            write_gb_s=job.checkpoint_gb / checkpoint_s,
            degraded_pause_s=self._pause_s(job, degraded, degraded=True) if fails else None,
            together_pause_s=self._pause_s(job, arrays, beside) if beside else None,
            worst_pause_s=self._pause_s(job, degraded, beside, degraded=True) if fails and beside else None,
        )
        self._warn(job, times)
        return times

    def _warn(self, job: TrainingJob, times: JobCheckpoints) -> None:
        figures, where = self._study.figures, self._study.where
        if times.gpu_time_lost > DEFAULT_TIME_LOST + 1e-9 and not job.settings.max_time_lost:
            cause = "the copy to RAM takes" if times.asynchronous else "the servers' own links take"
            other_way = f", or {bare(where, 'async_checkpoint')} if the job can write while it trains"
            figures.warn(
                Code.CHECKPOINT_LOSS,
                f"Checkpoints cost {job.name} {percent(times.gpu_time_lost)} of its GPU time, which is over "
                f"{percent(DEFAULT_TIME_LOST)}. No storage can cure that, since {cause} too long.",
                f"Give a longer {bare(where, 'checkpoint_every')}{'' if times.asynchronous else other_way}.",
            )
        for group in (part.group for part in job.parts):
            server, part_gb = group.server, job.server_gb(group)
            if times.asynchronous and server.memory_gb and part_gb > server.memory_gb:
                figures.warn(
                    Code.CHECKPOINT_MEMORY,
                    f"Each {server.name}'s part of a checkpoint is {format_bytes(part_gb * GB)}, which does not fit in "
                    "its RAM. Its GPUs would pause for much longer than is said here.",
                )


def shortest_transfer_s(times: JobCheckpoints) -> float:
    """The time in which the network must carry a whole checkpoint, for both its write and its restore to be on time."""
    return min(times.checkpoint_s, transfer_s_within(times.restore_s))


def _written_beside(job: TrainingJob, others: Sequence[TrainingJob], on_average: bool) -> float:
    """The GB that the others write during one of the job's pauses. One that writes less often misses some of them."""
    return sum(x.checkpoint_gb * (min(1, job.every_s / x.every_s) if on_average else 1) for x in others)


def _size(job: TrainingJob) -> str:
    return f"a checkpoint of {format_bytes(job.checkpoint_gb * GB)} ({job.name} on the {job.server_names})"


def _fine_percent(fraction: float) -> str:
    return "under 0.01 %" if fraction < 0.0001 else f"{fraction * 100:,.2f} %"
