"""Times as a histogram, which stays small however many there are."""

import math
from collections.abc import Mapping

#: Buckets to each doubling, so a percentile is at most 4.4 % too high.
_STEPS = 16


def bucket_of(seconds: float) -> int:
    return math.ceil(math.log2(seconds + 1e-9) * _STEPS)


def percentile_ms(counts: Mapping[int, int], share: float) -> float:
    left = share * sum(counts.values())
    for bucket in sorted(counts):
        if (left := left - counts[bucket]) <= 0:
            break
    return float(1000 * 2 ** (bucket / _STEPS))
