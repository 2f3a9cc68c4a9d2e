"""What is gathered from a job for its record, and the part of that in which it trained steadily."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from feedcheck.experiments.watch.recording.mappings import MappedLook, ThreadCounts
from feedcheck.experiments.watch.recording.trace import Events
from feedcheck.experiments.watch.timeline import Timeline

#: So much steady training is enough for a record, and so little is too little. A full ring may hold less of it.
ENOUGH_S, _LEAST_S, _LEAST_OF_A_FULL_RING_S = 120.0, 3.0, 0.4
#: The queues fill at the start, and drain at the end. Without GPUs to show when the start is over, more is left out.
_SETTLING_S, _SETTLING_FRACTION, _SETTLING_FRACTION_WITHOUT_GPUS, _ENDING_S = 1.5, 0.1, 0.25, 0.5
_SAME_TIME_S = 0.01


class NoRecord(Exception):
    """The capture would not give a true record. The message says why, and what to do."""


class ByteCounts(NamedTuple):
    """Running totals for all of the job's processes."""

    #: The kernel's: what read calls returned, and what was fetched from disks and NFS by any means.
    read: int = 0
    fetched: int = 0
    #: The tracer's: what read calls returned from the data, from other files, and from pipes, code and the like.
    data: int = 0
    elsewhere: int = 0
    no_data: int = 0


class Look(NamedTuple):
    time_s: float
    bytes: ByteCounts
    #: By their ids, the threads of the processes that map the data.
    threads: Mapping[int, ThreadCounts] = {}


class Writes(NamedTuple):
    """What the job wrote to files, on any mount, in the `span_s` up to `time_s`."""

    time_s: float
    span_s: float
    bytes: int


class DataFormat(NamedTuple):
    """What the dataset finder says of some files that the job read."""

    name: str = "files"
    #: The mean stored size of a sample, if the files are shards whose samples can be counted.
    sample_bytes: float | None = None


@dataclass(frozen=True)
class Capture:
    """All times are by the monotonic clock, those of the timeline too."""

    events: Events
    #: Its utilization is that of the job's own GPUs.
    timeline: Timeline
    looks: Sequence[Look] = ()
    mapped: Sequence[MappedLook] = ()
    #: The looks at large mappings of files outside the data.
    mapped_elsewhere: Sequence[MappedLook] = ()
    #: These go on after the rest has ended.
    writes: Sequence[Writes] = ()
    #: Whether the ring has lost its earliest events.
    overflowed: bool = False
    #: An interface that the job uses, and whose reads the tracer cannot see, such as io_uring.
    unseen_interface: str | None = None
    #: The job's GPUs on this host, and on all hosts; and the catalog's name for them.
    gpus: int = 1
    job_gpus: int = 1
    gpu_model: str | None = None
    #: Whether another program was on one of them.
    shares_gpus: bool = False
    #: By the code of the files' suffix.
    formats: Mapping[int, DataFormat] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return float(self.timeline.span_s.sum())

    @property
    def has_utilization(self) -> bool:
        return not np.isnan(self.timeline.nvml_utilization).all()

    def steady(self) -> "Capture":
        """Leaves out the start-up, with its listing and its reads of indexes, and the end."""
        times_s = self.events["time_ns"] / 1e9
        calls_s = times_s[self.events["file_bytes"] > 0]
        at_data_s = [*calls_s[:1], *calls_s[-1:], *(look.time_s for look in self.mapped if look.growth.new)]
        if self.overflowed:
            at_data_s += [look.time_s for look in self.looks if look.bytes.data][:1]
        if not at_data_s:
            raise NoRecord(
                "The job was not seen to open any file under DATA. Name the folder that it reads. The tracer cannot "
                "follow a job into a container, a static program or another host, so start feedcheck in there."
            )
        rows = self.timeline
        if self.has_utilization:
            rows = rows.at_work()
            rows = rows[rows.first_steady_row() :]
        if not len(rows):
            raise NoRecord("The GPUs were never seen at work. Record while the job trains.")
        first_s, last_s = max(min(at_data_s), rows.time_s[0]), min(max(at_data_s), rows.time_s[-1]) - _ENDING_S
        fraction = _SETTLING_FRACTION if self.has_utilization else _SETTLING_FRACTION_WITHOUT_GPUS
        first_s += max(_SETTLING_S, fraction * (last_s - first_s))
        rows = rows[(rows.time_s - rows.span_s >= max(first_s, last_s - ENOUGH_S)) & (rows.time_s <= last_s)]
        if rows.span_s.sum() < _LEAST_S:
            raise NoRecord(self._why_too_short(rows.span_s.sum(), last_s))
        return self._during(rows)

    def traced(self) -> "Capture":
        """The part for which the ring still has the calls."""
        if not self.overflowed:
            return self
        since_s = self.events["time_ns"][0] / 1e9 if len(self.events) else np.inf
        rows = self.timeline[self.timeline.time_s - self.timeline.span_s >= since_s - _SAME_TIME_S]
        if rows.span_s.sum() < _LEAST_OF_A_FULL_RING_S:
            raise NoRecord("The job makes more calls than the tracer can hold. Record it on fewer GPUs.")
        return self._during(rows)

    def _during(self, rows: Timeline) -> "Capture":
        first_s, last_s = rows.time_s[0] - rows.span_s[0], rows.time_s[-1]
        times_s = self.events["time_ns"] / 1e9

        def meanwhile(looks: Sequence[MappedLook]) -> list[MappedLook]:
            return [look for look in looks if first_s <= look.time_s - look.span_s / 2 <= last_s]

        return replace(
            self,
            events=self.events[(times_s > first_s) & (times_s <= last_s)],
            timeline=rows,
            looks=[look for look in self.looks if first_s <= look.time_s <= last_s],
            mapped=meanwhile(self.mapped),
            mapped_elsewhere=meanwhile(self.mapped_elsewhere),
        )

    def _why_too_short(self, steady_s: float, last_read_s: float) -> str:
        said = f"The job was seen to read and train steadily for only {steady_s:.0f} s"
        rows = self.timeline.at_work() if self.has_utilization else self.timeline
        if rows.time_s[-1] - last_read_s < _LEAST_S:
            return f"{said}. Let it train for a minute."
        if self.unseen_interface:
            return f"{said}. It uses {self.unseen_interface}, which the tracer cannot see. Record with that turned off."
        return (
            f"{said}, and then went on without reading. Name the folder that holds its samples. "
            "If it keeps them in RAM, or maps so few that it soon has touched all, record it on more data."
        )
