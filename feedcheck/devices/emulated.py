"""GPUs that take a batch and are then busy for one step time."""

import time
from collections.abc import Callable, Sequence

from feedcheck.devices import Batch

#: A longer lapse is not made up, so that a paused process cannot come back faster than a GPU.
_MOST_FORGIVEN_S = 0.05


class EmulatedGpus:
    def __init__(
        self,
        step_s: float,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._step_s, self._clock, self._sleep = step_s, clock, sleep
        self._free_at_s = float("-inf")
        self._late_s = 0.0

    def step(self, batches: Sequence[Batch], ready_s: float) -> float:
        # The fetch began late by as much as the last sleep overran, which is not the reader's fault.
        start_s = max(self._free_at_s, ready_s - self._late_s)
        if (left_s := start_s - self._clock()) > 0:
            self._sleep(left_s)
        # Only a late wake-up is made up for in the next step. Time spent waiting for data never is.
        on_time = start_s == self._free_at_s
        self._late_s = min(_MOST_FORGIVEN_S, self._clock() - start_s) if on_time else 0.0
        self._free_at_s = start_s + self._step_s
        return start_s
