"""What follows a run's stages from the coordinator. An ending is asked, with the time, until it says yes."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from feedcheck.analysis.counters import DELIVERED_BYTES, TAKEN_SAMPLES
from feedcheck.analysis.rate import Rate, rate_of
from feedcheck.analysis.thresholds import COLD
from feedcheck.analysis.trace import PacedTrace
from feedcheck.base.errors import Fault
from feedcheck.base.progress import Listener, Progress
from feedcheck.base.units import MB
from feedcheck.datasets.store import is_io_error
from feedcheck.experiments.training.load.job import Disproof, Job, Steps
from feedcheck.experiments.training.plan.checkpoints import CheckpointWriter
from feedcheck.readers.protocol import SHUFFLE_SAMPLES
from feedcheck.runs.record import Damaged
from feedcheck.runtime.failover.events import EventDriver
from feedcheck.runtime.group import Member
from feedcheck.storage.proof import NoProof

#: After the drain, storage that keeps up refills the buffers. That is not steady state either.
_SETTLE_STEPS, _SETTLE_LEAST_S, _SETTLE_MOST_S = 10, 1.0, 2.0
Ending = Callable[[PacedTrace, float], bool]

_JUDGE_EVERY_S = 0.25
_RAW_SETTLE_S, _RAW_LEAST_S, _RAW_MOST_S = 0.4, 1.2, 4.0
#: A raw stage on slow storage may go on for this long to show that its reads are cold.
_RAW_PROVING_S = 12.0


@dataclass
class StepRecorder:
    """Writes the workers' steps into the trace, and is satisfied once the stage's ending says so."""

    job: Job
    trace: PacedTrace
    ending: Ending
    damaged: dict[Damaged, None]
    events: EventDriver | None = None
    #: The measured time does not begin until this says so.
    may_begin: Callable[[], bool] = lambda: True
    _ended: bool = False

    def observe(self, news: Sequence[object], now_s: float) -> bool:
        for message in news:
            if isinstance(message, Steps):
                self._add(message)
            elif isinstance(message, Disproof):
                self._disprove(message.why)
            elif isinstance(message, Damaged) and not self.job.from_ram:
                self._note_damage(message)
        if not self._ended and self.ending(self.trace, now_s):
            self._ended = True
            if self.trace.last is None and self.trace.starts_s:
                self.trace.last = len(self.trace.starts_s) - 1
        return self._ended

    def _note_damage(self, damage: Damaged) -> None:
        """A file that an event made unreadable must not be skipped like one that always was."""
        is_new, self.damaged[damage] = damage not in self.damaged, None
        if is_new and self.events and self.events.begun and is_io_error(damage.problem):
            event = self.events.begun[-1].planned.name
            raise Fault(f"{damage.path}: {damage.problem}, after the event {event!r}. Check the storage and the mount.")

    def _add(self, message: Steps) -> None:
        job, trace, tally = self.job, self.trace, message.tally
        settle_s = min(_SETTLE_MOST_S, max(_SETTLE_LEAST_S, _SETTLE_STEPS * trace.step_s))
        for step in message.steps:
            trace.starts_s.append(step.start_s)
            trace.samples.append(step.samples)
            trace.bytes.append(step.bytes)
            if trace.first is None and (job.once or step.start_s - trace.starts_s[0] >= settle_s) and self.may_begin():
                trace.first = len(trace.starts_s) - 1
        if job.once and tally.any_ended:
            # The last batches of a pass were read earlier, so their steps say nothing of the storage.
            shuffled = math.ceil(SHUFFLE_SAMPLES / job.batch_size) if job.reader.shuffles else 0
            trace.last = max(0, len(trace.starts_s) - 1 - tally.buffered_batches - shuffled)
        trace.obstacle = tally.obstacle
        if tally.disproof:
            self._disprove(tally.disproof)

    def _disprove(self, why: str) -> None:
        self.trace.proof, self.trace.disproved = NoProof(why), True


@dataclass
class LiveFigures:
    """Tells the user the latest utilization and read rate. It never holds a stage up."""

    trace: PacedTrace
    doing: str
    tell: Listener
    #: False while a step's own time is still being measured.
    shows_utilization: bool = True

    def observe(self, news: Sequence[object], now_s: float) -> bool:
        trace = self.trace
        since_s = max(trace.began_s, now_s - max(2.0, 4 * trace.step_s))
        if now_s <= since_s:
            return True
        utilization = None
        if trace.starts_s and self.shows_utilization:
            step = max(0, bisect_left(trace.starts_s, since_s) - 1)
            busy_s = (len(trace.starts_s) - 1 - step) * trace.step_s + min(trace.step_s, now_s - trace.starts_s[-1])
            utilization = min(1.0, busy_s / max(now_s - trace.starts_s[step], 1e-9))
        settling = trace.step_s and trace.first is None
        read_mb_s = trace.read_bytes(since_s, now_s) / (now_s - since_s) / MB
        self.tell(Progress(self.doing + (" (warming up)" if settling else ""), None, utilization, read_mb_s))
        return True


def never(trace: PacedTrace, now_s: float) -> bool:
    """For a single pass, which ends by itself."""
    return False


@dataclass
class Lasting:
    duration_s: float
    #: The measured time goes on beyond its duration for as long as this says so.
    held: Callable[[], bool] = lambda: False

    def __call__(self, trace: PacedTrace, now_s: float) -> bool:
        if trace.first is not None and self.held():
            self.duration_s = max(self.duration_s, now_s - trace.starts_s[trace.first])
            return False
        if trace.first is None or trace.starts_s[-1] - trace.starts_s[trace.first] < self.duration_s:
            return False
        # The workers learn of the stop a step or two later. The window ends with the step that crosses the time.
        trace.last = bisect_left(trace.starts_s, trace.starts_s[trace.first] + self.duration_s)
        return True


@dataclass
class WhenEnough:
    """Ends when the rate so far is enough. Working that out is not free, so it is done only now and then."""

    enough: Callable[[Rate], bool]
    _judged_s: float = float("-inf")

    def __call__(self, trace: PacedTrace, now_s: float) -> bool:
        if now_s - self._judged_s < _JUDGE_EVERY_S:
            return False
        self._judged_s, rate = now_s, rate_of(trace)
        return rate is not None and self.enough(rate)


@dataclass
class SharedWindow:
    """Measures a point beside other checks' loads. It ends the measured time, and keeps the stage going for theirs."""

    member: Member
    trace: PacedTrace
    duration_s: float
    events: EventDriver | None
    writer: CheckpointWriter | None
    _closed_s: float | None = None
    _last: int | None = None

    def __call__(self, trace: PacedTrace, now_s: float) -> bool:
        if trace.first is None:
            return False
        if self._last is None:
            measured_s = trace.starts_s[-1] - trace.starts_s[trace.first]
            has_enough = measured_s >= self.duration_s and (self.events is None or self.events.settled)
            # It ends as the next step starts, so that a wait which is under way counts.
            self._last = len(trace.starts_s) if self.member.may_end(measured_s, has_enough) else None
        elif len(trace.starts_s) > self._last:
            trace.last = self._last
        return trace.last is not None

    def observe(self, news: Sequence[object], now_s: float) -> bool:
        """A checkpoint that is under way at the end is timed too, so the others' loads go on until it is written."""
        if self.trace.last is None or (self.writer and self.writer.is_writing):
            return False
        self._closed_s = self._closed_s or now_s
        return self.member.may_stop()

    def leave(self) -> None:
        """Comes after the stage."""
        trace = self.trace
        if trace.first is not None and self._closed_s:
            self.member.loaded.append((trace.starts_s[0], trace.ended_s))
            self.member.measured.append((trace.starts_s[trace.first], self._closed_s))
        self.member.leave()


@dataclass
class RawWindow:
    """Chooses the span of an unpaced stage that counts."""

    #: Reads are counted as they end, so the span must dwarf those in flight at its edges.
    in_flight_bytes: float
    lead_s: float = 0.0
    start_s: float = math.inf
    end_s: float = math.inf

    def __call__(self, trace: PacedTrace, now_s: float) -> bool:
        if trace.latest(TAKEN_SAMPLES):
            self.start_s = min(self.start_s, now_s + _RAW_SETTLE_S + self.lead_s)
        if now_s - self.start_s < _RAW_LEAST_S:
            return False
        delivered = trace.counted(DELIVERED_BYTES, self.start_s, now_s)
        if not delivered or (delivered < 5 * self.in_flight_bytes and now_s - self.start_s < _RAW_MOST_S):
            return False
        end_s = trace.counters[DELIVERED_BYTES].times_s[-1]
        if now_s - self.start_s < _RAW_PROVING_S and self._may_only_seem_warm(trace, end_s, delivered):
            return False
        self.end_s = end_s
        return True

    def _may_only_seem_warm(self, trace: PacedTrace, end_s: float, delivered: float) -> bool:
        """The storage sent part of the first reads before the span began. A longer span makes that part small."""
        proven = trace.storage_bytes(self.start_s, end_s)
        return proven is not None and delivered - self.in_flight_bytes <= proven < COLD * delivered
