"""Counts the times of many calls at once."""

from collections.abc import Sequence

import numpy as np

from feedcheck.base.latency import BUCKETS_A_DOUBLING


def buckets_between(ends_s: Sequence[float]) -> list[int]:
    """Takes the moments at which calls ended, after the one at which the first began. It gives each call's bucket."""
    ends = np.asarray(ends_s)
    buckets: list[int] = np.ceil(np.log2(ends[1:] - ends[:-1] + 1e-9) * BUCKETS_A_DOUBLING).astype(int).tolist()
    return buckets
