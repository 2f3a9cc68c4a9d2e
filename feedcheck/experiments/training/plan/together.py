"""Measures a point beside the loads of other checks, within one stage that outlasts all their measurements."""

from collections.abc import Sequence
from dataclasses import dataclass

from feedcheck.analysis.trace import PacedTrace
from feedcheck.experiments.training.plan.checkpoints import CheckpointWriter
from feedcheck.runtime.failover.events import EventDriver
from feedcheck.runtime.group import Member


@dataclass
class SharedWindow:
    """The ending of the measured time, and an observer that keeps the stage going beyond it."""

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
