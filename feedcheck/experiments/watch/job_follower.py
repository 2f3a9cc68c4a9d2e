"""Looks at a watched job's processes many times between two readings."""

import random
import time

from feedcheck.analysis.counters import FILE_WRITTEN_BYTES, Totals
from feedcheck.base.processes import ProcessGroup
from feedcheck.experiments.location import Location
from feedcheck.experiments.watch.job_reads import JobReads
from feedcheck.experiments.watch.job_threads import JobLook, JobThreads
from feedcheck.experiments.watch.ranks import Activity, RankLog, activity_of

_LOOK_EVERY_S, _WITHOUT_A_JOB_S = 0.05, 0.5
#: At a large job it looks less often, so as to take no more than this fraction of a core.
_MOST_CPU_FRACTION = 0.02
#: It may save up its fraction of so many seconds, so that one costly look leaves no gap.
_SAVED_UP_S = 10.0


class JobFollower:
    def __init__(self, group: ProcessGroup, location: Location, from_start: bool) -> None:
        self._threads = JobThreads(location.mount)
        self._reads = JobReads(group, location.path, location.mount, from_start)
        self._looks: list[JobLook] = []
        self._latest: JobLook | None = None
        self.rank_log = RankLog(location.path)
        self._next_look_s = 0.0
        #: The time by which its fraction of a core has paid for the looks so far.
        self._paid_s = float("-inf")

    @property
    def saw_data(self) -> bool:
        return self._reads.saw_data

    def look_if_due(self) -> float:
        """Returns the seconds until the next look."""
        if (now_s := time.monotonic()) >= self._next_look_s:
            cpu_s = time.thread_time()
            self._reads.look()
            self._latest = self._threads.look(self._reads.processes)
            if self._latest:
                self._looks.append(self._latest)
                self.rank_log.note(self._latest)
            least_s = _LOOK_EVERY_S if self._latest else _WITHOUT_A_JOB_S
            self._paid_s = max(self._paid_s, now_s - _SAVED_UP_S) + (time.thread_time() - cpu_s) / _MOST_CPU_FRACTION
            # At even intervals, the looks could keep time with the job's steps.
            self._next_look_s = now_s + max(least_s, self._paid_s - now_s) * random.uniform(0.5, 1.5)
            self._reads.confirm_folder()
        return max(0.0, self._next_look_s - time.monotonic())

    def totals(self) -> Totals:
        """The imports are taken off counts that are read at the same moment, so they must be up to date."""
        self._reads.count_imports()
        return {**self._reads.totals(), FILE_WRITTEN_BYTES: self._threads.written_bytes}

    def take_activity(self) -> Activity | None:
        """The mean of the looks since the last call, or else the latest look."""
        looks, self._looks = self._looks, []
        if not looks and self._latest:
            looks = [self._latest]
        return activity_of(looks) if looks else None
