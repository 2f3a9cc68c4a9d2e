"""Has every host write a checkpoint at the same moments, during a stage.

The first begins half a period into each point. Each host writes one file for each GPU, up to 16. The checkpoint before
is freed before the timing starts. GPUs that pause get at least a quarter of a period between two checkpoints. In a
check that times outages, a pause would pass for one, so there the GPUs go on reading, and the time of the writes is
still taken off their utilization. Bytes that refill the buffers during a pause count as cold if they were proven so.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from feedcheck.analysis.counters import DELIVERED_BYTES, FETCHED_BYTES, MOUNT_DELIVERED_BYTES, SERVER_BYTES, Counter
from feedcheck.analysis.trace import PacedTrace, Series
from feedcheck.base.errors import Fault
from feedcheck.base.paths import is_url
from feedcheck.experiments.training.evidence import CheckpointTimes
from feedcheck.experiments.training.load.checkpoints import (
    Freed,
    ReadBack,
    Wrote,
    drop_checkpoint,
    evict_checkpoint,
    make_room,
    restore_checkpoint,
    write_checkpoint,
)
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.training_record import Setup
from feedcheck.runtime.messages import Call
from feedcheck.runtime.session import Session

_MOST_FILES = 16
#: However long a checkpoint pauses them, the GPUs get this fraction of a period before the next, to be measured in.
_LEAST_TRAINING = 0.25


class CheckpointWriter:
    """An observer of a stage. The stage lasts until the checkpoint that is under way has been written."""

    def __init__(self, session: Session, setup: Setup, trace: PacedTrace, times: CheckpointTimes, gpus: int) -> None:
        assert setup.checkpoint_dir and setup.checkpoint_bytes and setup.checkpoint_every_s and setup.duration_s
        self._session, self._trace, self._times, self._folder = session, trace, times, setup.checkpoint_dir
        # A pause would pass for an outage. Without one, the time of the write is still taken off the utilization.
        pauses = setup.checkpoint_pauses and not session.times_outages
        self._write = Call(write_checkpoint, self._folder, setup.checkpoint_bytes, min(gpus, _MOST_FILES), pauses)
        self._every_s, self._duration_s = setup.checkpoint_every_s, setup.duration_s
        self._least_gap_s = _LEAST_TRAINING * self._every_s if setup.checkpoint_pauses else 0.0
        self._due_s = min(self._every_s, self._duration_s) / 2
        if session.member:
            self._duration_s = math.inf  # The measured time lasts until the other checks have enough too.
        self._asked_s = self._began_s = self._heard_s = self._not_before_s = 0.0
        self._hosts_writing = self._hosts_freeing = 0
        self._read_back: defaultdict[Counter, Series] = defaultdict(Series)

    @property
    def is_writing(self) -> bool:
        return self._hosts_writing > 0

    def observe(self, news: Sequence[object], now_s: float) -> bool:
        trace, timeout_s = self._trace, self._session.timeout_s
        for message in news:
            if isinstance(message, Freed):
                self._heard_s, self._hosts_freeing = now_s, self._hosts_freeing - 1
                if not self._hosts_freeing:
                    self._began_s = now_s
                    self._session.call_in_background(self._write)
            elif isinstance(message, ReadBack):
                self._heard_s = now_s
                self._note(message, now_s)
            elif isinstance(message, Wrote):
                self._heard_s, self._hosts_writing = now_s, self._hosts_writing - message.done
                if message.done:
                    self._times.took_s.setdefault(message.host, []).append(now_s - self._timed_from_s())
                if message.done and not self._hosts_writing:
                    self._times.writes_s.append((self._timed_from_s(), now_s))
                    self._not_before_s = now_s + self._least_gap_s
        if self._hosts_writing and now_s - self._heard_s > timeout_s:
            raise Fault(
                f"{self._folder}: a checkpoint made no progress for {timeout_s:g} s. "
                "Check its storage, or raise --timeout."
            )
        if not self._hosts_writing and trace.first is not None and trace.last is None:
            elapsed_s = now_s - trace.starts_s[trace.first]
            if self._due_s <= min(elapsed_s, self._duration_s) and now_s >= self._not_before_s:
                self._due_s, self._hosts_writing = elapsed_s + self._every_s, self._session.hosts
                self._asked_s, self._heard_s, self._hosts_freeing = now_s, now_s, self._session.hosts
                # Freeing a checkpoint would hide that an event has damaged it.
                after_event = bool(self._session.events and self._session.events.begun)
                self._session.call_in_background(Call(make_room, self._folder, after_event))
        return not self._hosts_writing

    def _note(self, news: ReadBack, now_s: float) -> None:
        for counter, count in ((DELIVERED_BYTES, news.delivered_bytes), (FETCHED_BYTES, news.fetched_bytes)):
            for series in (self._read_back[counter], self._read_back[counter.on_host(news.host)]):
                series.add(now_s, (series.totals[-1] if series.totals else 0) + count, 0)

    def leave_out_read_backs(self, checkpoints: Mount, data: Sequence[Mount]) -> None:
        """Takes the checkpoints that were read back out of the stage's counts, which are to be the dataset's alone."""
        swollen = {FETCHED_BYTES: FETCHED_BYTES}
        if not is_url(data[0].path):  # The load counts a URL's bytes by itself.
            swollen[DELIVERED_BYTES] = DELIVERED_BYTES
        if any(each.is_nfs and each.device == checkpoints.device for each in data):
            swollen |= {SERVER_BYTES: FETCHED_BYTES, MOUNT_DELIVERED_BYTES: DELIVERED_BYTES}
        for counter, series in self._trace.counters.items():
            if (by := swollen.get(counter.on_host(None))) and (part := self._read_back.get(by.on_host(counter.host))):
                self._trace.counters[counter] = series.less(part)

    def _timed_from_s(self) -> float:
        """Freeing the checkpoint before is no part of this one's time, unless the storage stood still meanwhile."""
        waits_s = (max(each.start_s, self._asked_s) for each in self._session.pauses if each.end_s > self._asked_s)
        return min([self._began_s, *waits_s])

    def restore(self, provable: bool) -> None:
        """Comes after the stage, whose proof of cold reads these reads would swell."""
        session = self._session
        with session.blaming(self._folder):
            if self._times.writes_s:
                cold = all(session.call(Call(evict_checkpoint)))
                began_s = session.now_s()
                session.call(Call(restore_checkpoint, self._folder))
                self._times.restore_s = session.now_s() - began_s if provable and cold else None
            session.call(Call(drop_checkpoint))
