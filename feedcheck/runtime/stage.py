"""Follows a running stage from the coordinator."""

from collections.abc import Callable, Sequence

from feedcheck.analysis.counters import DELIVERED_BYTES, UNANSWERED_S, WORKER_CPU_S, Totals, added
from feedcheck.analysis.trace import PacedTrace, Trace
from feedcheck.runtime.messages import Counted
from feedcheck.runtime.session import Observer

#: The least reading, and the least computing, that count as progress.
_PROGRESS_BYTES, _PROGRESS_CPU_S = 16_384, 0.25
#: A load may take this long to get ready, without one read, as long as it is computing.
_GETTING_READY_S = 30.0
#: Steps up to this long are too short to hold a pause. One is on time if it takes at most so many times its own time.
_SHORT_STEP_S, _ON_TIME = 0.25, 1.05


class StageFollower:
    """Writes the monitors' and the load's counters into the trace, and stops the load when that is due."""

    def __init__(
        self,
        trace: Trace,
        observers: Sequence[Observer],
        read_monitors: Callable[[], Totals],
        clock: Callable[[], float],
        stop: Callable[[], None],
        least_gap_s: float = 0.0,
    ) -> None:
        """The counters of a large cluster are costly to add up, and so are noted only once in `least_gap_s`."""
        self._least_gap_s, self._noted_s = least_gap_s, float("-inf")
        self._unnoted = self._times_waits = False
        self._trace, self._observers = trace, observers
        self._read_monitors, self._clock, self._stop = read_monitors, clock, stop
        self._counted: dict[tuple[int, int], Totals] = {}
        self._delivered: float | None = None
        self._cpu_s = 0.0
        #: For how long nothing needs a look, unless a message comes.
        self.quiet_s = 0.0

    def follow(self, messages: Sequence[object]) -> bool:
        """Says whether the counters show progress."""
        reports = [message for message in messages if isinstance(message, Counted)]
        for report in reports:
            self._counted[report.host, report.worker], self._unnoted = report.totals, True
        moved = self._clock() - self._noted_s >= self._least_gap_s and self.note_counters()
        now_s = self._clock()
        news = [message.news if isinstance(message, Counted) else message for message in messages]
        satisfied = [observer.observe(news, now_s) for observer in self._observers]
        if all(satisfied) and self._trace.stopped_s is None:
            self._trace.stopped_s = now_s
            self._stop()
        # A monitor that times the threads' waits must look between the steps too.
        self.quiet_s = self._until_next_step_s() if reports and not self._times_waits else 0.0
        return moved

    def note_counters(self) -> bool:
        """Says whether they show progress."""
        # Reading the counters as a load's report arrives puts a reading at each edge of the measured time.
        totals, now_s = self._read_monitors(), self._clock()
        self._trace.note(now_s, totals)
        if self._unnoted:
            self._trace.note(now_s, added(*self._counted.values()))
        self._noted_s, self._unnoted, self._times_waits = now_s, False, UNANSWERED_S in totals
        return self._moved(totals, now_s)

    def _until_next_step_s(self) -> float:
        """While short steps come on time, a reading at each is enough. Waking between them only costs CPU time."""
        trace = self._trace
        if not isinstance(trace, PacedTrace) or len(trace.starts_s) < 2 or trace.step_s > _SHORT_STEP_S:
            return 0.0
        due_s = _ON_TIME * trace.step_s
        return due_s if trace.starts_s[-1] - trace.starts_s[-2] <= due_s else 0.0

    def _moved(self, totals: Totals, now_s: float) -> bool:
        """Whether the workers got anywhere since this last said so."""
        delivered, cpu_s = totals.get(DELIVERED_BYTES, 0), totals.get(WORKER_CPU_S, 0)
        getting_ready = not self._counted and now_s - self._trace.began_s < _GETTING_READY_S
        if (
            self._delivered is None
            or delivered - self._delivered >= _PROGRESS_BYTES
            or (getting_ready and cpu_s - self._cpu_s >= _PROGRESS_CPU_S)
        ):
            self._delivered, self._cpu_s = delivered, cpu_s
            return True
        return False
