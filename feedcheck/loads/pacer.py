"""When requests are made: flat out, at a rate, or by timestamps.

There is one mechanism. A request's `due_s` says how long after the load's start it is due. A rate gives evenly spaced
timestamps, and a load without a pacer goes flat out. The engine counts a paced request's time from when it was due, and
not from when it was made, so that the wait behind a slow request is not hidden.
"""

import threading
import time
from collections.abc import Iterator

import numpy as np

from feedcheck.base.latency import histogram_of
from feedcheck.io.engine import Requests

#: Requests go to the engine this long before they are due. It waits out the rest, more exactly than Python could.
_EARLY_S = 0.005
#: A backlog is counted from so many of its requests at most.
_BACKLOG_SAMPLES = 1000


class Pacer:
    """Holds one thread's requests back until their timestamps, which must not fall. It needs a blocking engine."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._began_s: float | None = None

    def timestamps_of(self, requests: Requests) -> np.ndarray:
        return requests["due_s"]

    def release(self, requests: Requests) -> Iterator[Requests]:
        """Yields the requests shortly before they are due, with `due_s` by the monotonic clock, until a stop."""
        self._began_s = self._began_s or time.monotonic() + _EARLY_S
        requests["due_s"] = self._began_s + self.timestamps_of(requests)
        while len(requests) and not self._stop.wait(requests["due_s"][0] - _EARLY_S - time.monotonic()):
            due = np.searchsorted(requests["due_s"], time.monotonic() + 2 * _EARLY_S, side="right")
            yield requests[:due]
            requests = requests[due:]

    def backlog(self, moved_bytes: int, block_bytes: int) -> dict[int, int]:
        """Gives the histogram of how long the requests have waited that are due, and were never made."""
        return {}


class RatePacer(Pacer):
    """For one of several threads that share a rate. They take turns, so that together they are evenly spaced too."""

    def __init__(self, stop: threading.Event, bytes_s: float, block_bytes: int, part: int, parts: int) -> None:
        super().__init__(stop)
        self._bytes_s, self._first_s, self._passed_bytes = bytes_s / parts, part * block_bytes / bytes_s, 0

    def timestamps_of(self, requests: Requests) -> np.ndarray:
        ends = self._passed_bytes + np.cumsum(requests["length"])
        self._passed_bytes = int(ends[-1])
        return np.asarray(self._first_s + (ends - requests["length"]) / self._bytes_s)

    def backlog(self, moved_bytes: int, block_bytes: int) -> dict[int, int]:
        if not self._began_s:
            return {}
        behind_s = time.monotonic() - self._began_s - self._first_s - moved_bytes / self._bytes_s
        count = max(0, int(behind_s * self._bytes_s / block_bytes))
        weight = count // _BACKLOG_SAMPLES + 1
        waits_s = np.linspace(behind_s, 0, count // weight, endpoint=False)
        return {bucket: requests * weight for bucket, requests in histogram_of(waits_s).items()}


def pacer_at(bytes_s: float | None, stop: threading.Event, block_bytes: int, part: int, parts: int) -> Pacer | None:
    """Gives None for a load that goes flat out."""
    return RatePacer(stop, bytes_s, block_bytes, part, parts) if bytes_s else None
