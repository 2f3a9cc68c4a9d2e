"""Raises the requests in flight until the throughput stops rising."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

#: The fewest requests are taken that come this near to the best rate, since more would only lengthen the queue.
_NEAR_BEST = 0.98


@dataclass(frozen=True)
class Ramp:
    #: Each trial has so many times the requests of the one before.
    factor: int
    #: More requests have helped if they raise the rate by this factor.
    gain: float
    #: It ends after so many trials in a row that did not help. One alone may have been unlucky.
    patience: int

    def has_levelled(self, rates: Sequence[float], patience: int | None = None) -> bool:
        last = patience or self.patience
        return len(rates) > last and max(rates[-last:]) <= self.gain * max(rates[:-last])

    def climb(
        self, rate_at: Callable[[int], float], first: int, most: int, to_beat: float = 0.0, enough: float = math.inf
    ) -> dict[int, float]:
        """Gives each trial's rate by its requests in flight. `to_beat` stands for the trials before the first.

        It ends early at a rate that is `enough`.
        """
        rates: dict[int, float] = {}
        in_flight, earlier = min(first, most), [to_beat] if to_beat else []
        while in_flight not in rates and not self.has_levelled([*earlier, *rates.values()]):
            rates[in_flight] = rate_at(in_flight)
            if rates[in_flight] >= enough:
                break
            in_flight = min(self.factor * in_flight, most)
        return rates


def fewest_near_best(rates: Mapping[int, float]) -> int:
    return min(in_flight for in_flight, rate in rates.items() if rate >= _NEAR_BEST * max(rates.values()))
