"""When requests are made. A load with a pacer holds a rate, and one without goes flat out.

The engine counts a paced request's time from when it was due, and not from when it was made, so that the wait behind a
slow request is not hidden.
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
    """Holds back the requests of one of several threads that share a rate. It needs a blocking engine.

    The threads take turns, so that together their requests are evenly spaced too.
    """

    def __init__(self, stop: threading.Event, bytes_s: float, block_bytes: int, part: int, parts: int) -> None:
        self._stop = stop
        self._began_s: float | None = None
        self._bytes_s, self._first_s, self._passed_bytes = bytes_s / parts, part * block_bytes / bytes_s, 0

    def release(self, requests: Requests) -> Iterator[Requests]:
        """Yields the requests shortly before they are due, with `due_s` by the monotonic clock, until a stop."""
        self._began_s = self._began_s or time.monotonic() + _EARLY_S
        ends = self._passed_bytes + np.cumsum(requests["length"])
        self._passed_bytes = int(ends[-1])
        requests["due_s"] = self._began_s + self._first_s + (ends - requests["length"]) / self._bytes_s
        while len(requests) and not self._stop.wait(requests["due_s"][0] - _EARLY_S - time.monotonic()):
            due = np.searchsorted(requests["due_s"], time.monotonic() + 2 * _EARLY_S, side="right")
            yield requests[:due]
            requests = requests[due:]

    def backlog(self, moved_bytes: int, block_bytes: int) -> dict[int, int]:
        """Gives the histogram of how long the requests have waited that are due, and were never made."""
        if not self._began_s:
            return {}
        behind_s = time.monotonic() - self._began_s - self._first_s - moved_bytes / self._bytes_s
        count = max(0, int(behind_s * self._bytes_s / block_bytes))
        weight = count // _BACKLOG_SAMPLES + 1
        waits_s = np.linspace(behind_s, 0, count // weight, endpoint=False)
        return {bucket: requests * weight for bucket, requests in histogram_of(waits_s).items()}


def pacer_at(bytes_s: float | None, stop: threading.Event, block_bytes: int, part: int, parts: int) -> Pacer | None:
    """Gives None for a load that goes flat out."""
    return Pacer(stop, bytes_s, block_bytes, part, parts) if bytes_s else None
