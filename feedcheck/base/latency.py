"""Times as a histogram, which stays small however many there are."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

#: So a percentile is at most 1.1 % too high.
BUCKETS_A_DOUBLING = 64


def bucket_of(seconds: float) -> int:
    return math.ceil(math.log2(seconds + 1e-9) * BUCKETS_A_DOUBLING)


def buckets_of(seconds: NDArray[np.float64]) -> NDArray[np.int64]:
    buckets: NDArray[np.int64] = np.ceil(np.log2(seconds + 1e-9) * BUCKETS_A_DOUBLING).astype(np.int64)
    return buckets


def percentile_ms(counts: Mapping[int, int], fraction: float) -> float:
    left = fraction * sum(counts.values())
    for bucket in sorted(counts):
        if (left := left - counts[bucket]) <= 0:
            break
    return float(1000 * 2 ** (bucket / BUCKETS_A_DOUBLING))


def total_s(counts: Mapping[int, int]) -> float:
    return float(sum(count * 2 ** (bucket / BUCKETS_A_DOUBLING) for bucket, count in counts.items()))


def histogram_of(seconds: NDArray[np.float64]) -> dict[int, int]:
    """Gives how many of the times fall into each bucket, as `bucket_of` numbers them."""
    buckets, counts = np.unique(buckets_of(seconds), return_counts=True)
    return dict(zip(buckets.tolist(), counts.tolist(), strict=True))
