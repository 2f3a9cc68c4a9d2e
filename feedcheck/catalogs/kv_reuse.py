"""How a traffic's hit rate grows with its store: what an `LruStore` would find, for all of its sizes at once."""

import math
import os
from functools import lru_cache
from pathlib import Path

import numpy as np

from feedcheck.base.errors import InputError, from_os_error
from feedcheck.catalogs.kv_trace import read_trace
from feedcheck.catalogs.kv_traffic import CHUNK_TOKENS, Integers, KvTraffic, in_chunks, positions_of

_MINUTE_S = 60


class Reuse:
    """The store starts empty, and every block that is not found is written. A store's size is given in tokens."""

    def __init__(self, traffic: KvTraffic) -> None:
        self.traffic = traffic
        places, depths = _stack_depths(traffic)
        order = np.argsort(depths)
        #: For each block that is asked for again: the smallest store that still has it, in rising order, and its
        #: place among the traffic's blocks.
        self._store_tokens, self._places = (depths[order] + 1) * traffic.block_tokens, places[order]

    def hit_rate(self, store_tokens: float = math.inf) -> float:
        return len(self._found(store_tokens)) / len(self.traffic.block_ids)

    def hits(self, store_tokens: float = math.inf) -> Integers:
        """For each request, how many of its blocks are found."""
        return np.bincount(self._requests_at(self._found(store_tokens)), minlength=len(self.traffic))

    def store_for(self, hit_rate: float) -> int:
        """The smallest store that reaches this hit rate, or else the best one."""
        hits = min(math.ceil(hit_rate * len(self.traffic.block_ids) - 1e-9), len(self._store_tokens))
        return int(self._store_tokens[hits - 1]) if hits else 0

    def peaks(self, store_tokens: float) -> tuple[float, float]:
        """The busiest minute's reads and the busiest minute's writes, as multiples of their means."""
        traffic, hits = self.traffic, self.hits(store_tokens)
        # The spans are equal, so they are a little over a minute long. Only those that have requests are numbered.
        spans = max(1, int(traffic.duration_s // _MINUTE_S))
        _, span_of = np.unique(
            np.minimum(traffic.times_s * spans // traffic.duration_s, spans - 1), return_inverse=True
        )
        totals = (np.bincount(span_of, blocks) for blocks in (hits, traffic.block_counts - hits))
        reads, writes = (float(each.max() / each.sum() * spans) if each.any() else 1 for each in totals)
        return reads, writes

    def fraction_of_hits_within(self, seconds: float, store_tokens: float) -> float:
        """The fraction of the hits that come so soon after their block was first asked for."""
        found, times_s = self._found(store_tokens), self.traffic.times_s
        _, firsts, distinct = np.unique(self.traffic.block_ids, return_index=True, return_inverse=True)
        ages_s = times_s[self._requests_at(found)] - times_s[self._requests_at(firsts[distinct[found]])]
        return float((ages_s < seconds).sum() / max(1, len(found)))

    def _found(self, store_tokens: float) -> Integers:
        """The places of the blocks that such a store finds."""
        return self._places[: np.searchsorted(self._store_tokens, int(min(store_tokens, self.traffic.tokens)), "right")]

    def _requests_at(self, places: Integers) -> Integers:
        return np.searchsorted(self.traffic.offsets, places, "right") - 1


def trace_reuse(path: str) -> Reuse:
    """Arrays side by side, and a sweep, read an unchanged trace only once."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise from_os_error(error, Path(path)) from None
    return _trace_reuse(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=4)
def _trace_reuse(path: str, version: tuple[int, ...]) -> Reuse:
    if not (chunks := in_chunks(read_trace(path))).tokens:
        raise InputError(f"{path}: no prompt fills a chunk of {CHUNK_TOKENS} tokens. Give another trace.")
    return Reuse(chunks)


def _stack_depths(traffic: KvTraffic) -> tuple[Integers, Integers]:
    """Gives the places of the blocks that come again, and how many distinct blocks were used since each last was."""
    ids, counts = traffic.block_ids, traffic.block_counts
    starts = np.repeat(traffic.offsets[:-1], counts)
    # A request uses its blocks from the last to the first.
    used_at = np.repeat(traffic.offsets[1:], counts) - 1 - positions_of(traffic.offsets)
    by_id = np.argsort(ids, kind="stable")
    is_repeat = ids[by_id[1:]] == ids[by_id[:-1]]
    last_use = np.full(len(ids), -1)
    last_use[by_id[1:][is_repeat]] = used_at[by_id[:-1][is_repeat]]
    reused = np.flatnonzero(last_use >= 0)
    last_use, starts = last_use[reused], starts[reused]
    # Of the uses in between, those that repeat another use in between do not count. They are looked for among all
    # earlier repeats, in sorted runs of 1, 2, 4 and so on, as in a Fenwick tree.
    depths, earlier = starts - last_use - 1, np.searchsorted(reused, starts)
    for level in range(len(reused).bit_length()):
        runs = np.sort((np.arange(len(reused)) >> level) * len(ids) + last_use)
        asking = np.flatnonzero(earlier >> level & 1)
        run = (earlier[asking] >> level) - 1
        depths[asking] -= ((run + 1) << level) - np.searchsorted(runs, run * len(ids) + last_use[asking], "right")
    return reused, depths
