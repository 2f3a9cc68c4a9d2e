"""Engines with which one thread keeps many requests in flight: Linux AIO and io_uring. `requests.c` does the work."""

import os
import threading
from typing import ClassVar

from feedcheck.io import loops
from feedcheck.io.engine import EngineUnavailable, IoEngine, Requests, new_requests

_MOST_REAPED = 1024


class _QueuedEngine(IoEngine):
    uses_uring: ClassVar[bool]
    usual_refusal: ClassVar[str]
    _has_failed = False

    def __init__(self, block_bytes: int, queue_depth: int) -> None:
        if not loops.are_built():
            raise EngineUnavailable("feedcheck was installed without a C compiler. Install one, then feedcheck again")
        super().__init__(block_bytes, queue_depth)
        self._ffi, self._library = ffi, library = loops.compiled()
        self._memory, self._started = ffi.from_buffer(self.memory), ffi.new("int64_t *")
        self._ended = new_requests(min(len(self.checksums), _MOST_REAPED + queue_depth))
        self._checksums = ffi.from_buffer("uint64_t[]", self.checksums)
        self._queue = library.queue_open(self.uses_uring, queue_depth, self._memory, block_bytes, loops.noise())
        if not self._queue:
            raise EngineUnavailable(f"the kernel refuses it ({os.strerror(ffi.errno)}). {self.usual_refusal}")

    def advance(self) -> tuple[int, Requests]:
        waiting, ended = (self._ffi.from_buffer("struct request[]", each) for each in (self.waiting, self._ended))
        count = self._library.queue_reap(
            self._queue,
            waiting,
            len(self.waiting),
            self._started,
            ended,
            self._checksums,
            len(self._ended),
            loops.TIME_SLICE_S,
        )
        if count < 0:
            self._has_failed = True
            raise OSError(-count, os.strerror(-count))
        return self._started[0], self._ended[:count]

    def close(self) -> None:
        """After an error, the kernel may still read into the memory. It is then held until the process ends."""
        super().close()
        if self._has_failed or self.unreaped > len(self.waiting):
            _abandoned.append(self)
        else:
            # The kernel takes tens of milliseconds to free a queue, which must not count as the storage's time.
            threading.Thread(target=self._library.queue_close, args=[self._queue], daemon=True).start()


_abandoned: list[_QueuedEngine] = []


class AioEngine(_QueuedEngine):
    uses_uring, usual_refusal = False, "Check fs.aio-max-nr with sysctl"


class UringEngine(_QueuedEngine):
    uses_uring, usual_refusal = True, "Containers often forbid it, as does the sysctl kernel.io_uring_disabled"
