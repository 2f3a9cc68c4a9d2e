"""What counts as evidence in every experiment."""

import math

#: Reads count as cold when at least this fraction of them is proven to be.
COLD = 0.9
#: The buffers have settled when the bytes read are within this fraction of the bytes consumed.
SETTLED_SUPPLY = 0.025
#: The test host is the limit when feedcheck takes this fraction of its cores.
HOST_BOUND = 0.8
#: Headers take some of a full link. Well above its speed, a virtual adapter has made that speed up.
FULL_LINK = (0.85, 1.1)
#: With fewer reads, the slowest of them may well lie below the true 99th percentile.
FEWEST_TIMED_READS = 300


def link_is_full(fraction: float | None) -> bool:
    return fraction is not None and FULL_LINK[0] <= fraction <= FULL_LINK[1]


def threads_to_advise(needed: float) -> int:
    """Takes an estimate of the threads that would just do. Advice that only just cures would fail on a worse day."""
    return math.ceil(1.35 * needed)
