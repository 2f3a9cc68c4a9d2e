"""Makes a failover test's events one after another, and keeps the load going until their effect has been seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from feedcheck.analysis.outages import BACK_FOR_S, CLEAR_FALL, CLEAR_FALL_S
from feedcheck.base.progress import Listener, Progress
from feedcheck.runtime.failover.actions import EVENTS_LOG, Action, ActionEnd, OperatorPrompt, RunningCommand
from feedcheck.runtime.failover.plan import FailoverPlan, PlannedEvent
from feedcheck.runtime.failover.stage_log import StageLog

_USUAL_RATE_S = 30.0


@dataclass
class BegunEvent:
    planned: PlannedEvent
    start_s: float
    #: None if it could not be started.
    action: Action | None = None
    end_s: float | None = None
    failure: str | None = None
    #: Whether the rate has clearly been down since it began.
    rate_fell: bool = False


class EventDriver:
    """An observer of the one stage that an experiment chooses. After an event that fails, it makes no more."""

    def __init__(self, failover: FailoverPlan, run_folder: Path, tell: Listener) -> None:
        self.failover, self._run_folder, self._tell = failover, run_folder, tell
        self.begun: list[BegunEvent] = []
        #: The session sets it when the stage starts.
        self.log: StageLog | None = None
        #: Whether the load may end now.
        self.settled = False

    def observe(self, news: Sequence[object], now_s: float) -> bool:
        assert self.log
        last, from_s = self.begun[-1] if self.begun else None, self.log.trace.measured_from_s()
        if last and not last.rate_fell:
            last.rate_fell = self._rate_is_down()
        if last and last.end_s is None:
            self._follow(last, now_s)
        elif last and last.end_s and (last.failure or len(self.begun) == len(self.failover.events)):
            waited_s = now_s - last.end_s
            # A command may return long before its takeover begins, so a rate that has not fallen yet is not "back".
            is_over = (last.rate_fell or bool(last.failure)) and waited_s > BACK_FOR_S and self._rate_is_back()
            self.settled = waited_s >= self.failover.patience_s or is_over
        elif from_s is not None and now_s - from_s >= (planned := self.failover.events[len(self.begun)]).at_s:
            self._begin(planned, now_s)
        return self.settled

    def usual_rate(self) -> float:
        """The rate of the log's progress shortly before the first event."""
        assert self.log
        until_s, progress = self.begun[0].start_s, self.log.progress()
        return progress.rate(max(self.log.trace.measured_from_s() or 0, until_s - _USUAL_RATE_S), until_s)

    def _rate_is_down(self) -> bool:
        assert self.log
        until_s = self.log.progress_until_s()
        return self.log.progress().rate(until_s - CLEAR_FALL_S, until_s) < CLEAR_FALL * self.usual_rate()

    def _rate_is_back(self) -> bool:
        """It looks a second further back than the conclusion does, which then agrees."""
        assert self.log
        until_s, progress = self.log.progress_until_s(), self.log.progress()
        rates = (progress.rate(until_s - BACK_FOR_S - back_s, until_s - back_s) for back_s in (0, 1))
        return min(rates) >= self.failover.recovered_share * self.usual_rate()

    def _begin(self, planned: PlannedEvent, now_s: float) -> None:
        self._tell(Progress(f"Event: {planned.name}", final=True))
        self.begun.append(event := BegunEvent(planned, now_s))
        if not planned.command:
            event.action = OperatorPrompt(planned.prompt or planned.name)
            return
        try:
            event.action = RunningCommand(planned.command, self.failover.folder, self._run_folder / EVENTS_LOG)
        except OSError as error:
            event.end_s, event.failure = now_s, f"Its command could not be started: {error}."

    def _follow(self, event: BegunEvent, now_s: float) -> None:
        assert event.action
        end = event.action.poll()
        if end is None and now_s - event.start_s > event.planned.timeout_s:
            end = ActionEnd(f"It was given up after {event.planned.timeout_s:g} s. {event.action.given_up()}")
        if end:
            event.end_s, event.failure = now_s, end.failure
            self._tell(Progress(f"{event.planned.name}: {end.failure or 'done'}", final=True))
