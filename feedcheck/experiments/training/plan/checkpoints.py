"""Has every host write a checkpoint at the same moments, while a stage goes on reading."""

from collections.abc import Sequence

from feedcheck.analysis.trace import PacedTrace
from feedcheck.base.errors import Fault
from feedcheck.engine.messages import Call
from feedcheck.engine.session import Session
from feedcheck.experiments.training.evidence import CheckpointTimes
from feedcheck.experiments.training.load.checkpoints import (
    Freed,
    Wrote,
    drop_checkpoint,
    evict_checkpoint,
    make_room,
    restore_checkpoint,
    write_checkpoint,
)
from feedcheck.runs.record import Setup

_MOST_FILES = 16


class CheckpointWriter:
    """An observer of a stage. Reads go on until a checkpoint is written, so it never has the storage to itself."""

    def __init__(self, session: Session, setup: Setup, trace: PacedTrace, times: CheckpointTimes, gpus: int) -> None:
        assert setup.checkpoint_dir and setup.checkpoint_bytes and setup.checkpoint_every_s and setup.duration_s
        self._session, self._trace, self._times, self._folder = session, trace, times, setup.checkpoint_dir
        self._write = Call(write_checkpoint, self._folder, setup.checkpoint_bytes, min(gpus, _MOST_FILES))
        self._every_s, self._duration_s = setup.checkpoint_every_s, setup.duration_s
        self._due_s = min(self._every_s, self._duration_s) / 2
        self._began_s = self._heard_s = 0.0
        self._hosts_writing = self._hosts_freeing = 0

    def observe(self, news: Sequence[object], now_s: float) -> bool:
        trace, timeout_s = self._trace, self._session.timeout_s
        for message in news:
            if isinstance(message, Freed):
                self._heard_s, self._hosts_freeing = now_s, self._hosts_freeing - 1
                if not self._hosts_freeing:
                    # Freeing the checkpoint before it is no part of this one's time.
                    self._began_s = now_s
                    self._session.call_in_background(self._write)
            elif isinstance(message, Wrote):
                self._heard_s, self._hosts_writing = now_s, self._hosts_writing - message.done
                if message.done and not self._hosts_writing:
                    self._times.writes_s.append((self._began_s, now_s))
        if self._hosts_writing and now_s - self._heard_s > timeout_s:
            raise Fault(
                f"{self._folder}: a checkpoint made no progress for {timeout_s:g} s. "
                "Check its storage, or raise --timeout."
            )
        if not self._hosts_writing and trace.first is not None and trace.last is None:
            elapsed_s = now_s - trace.starts_s[trace.first]
            if self._due_s <= min(elapsed_s, self._duration_s):
                self._due_s, self._hosts_writing = elapsed_s + self._every_s, self._session.hosts
                self._heard_s, self._hosts_freeing = now_s, self._session.hosts
                self._session.call_in_background(Call(make_room))
        return not self._hosts_writing

    def restore(self, provable: bool) -> None:
        """Comes after the stage, whose proof of cold reads these reads would swell."""
        session = self._session
        with session.blaming(self._folder):
            if self._times.writes_s and provable and all(session.call(Call(evict_checkpoint))):
                began_s = session.now_s()
                session.call(Call(restore_checkpoint, self._folder))
                self._times.restore_s = session.now_s() - began_s
            session.call(Call(drop_checkpoint))
