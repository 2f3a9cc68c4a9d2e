"""How a traffic's hit rate grows with its store: what `LruStore` would find, for all sizes at once."""

import math
import os
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from feedcheck.base.errors import InputError, from_os_error
from feedcheck.catalogs.kv_mix import conversation_mix
from feedcheck.catalogs.kv_trace import read_trace
from feedcheck.catalogs.kv_traffic import CHUNK_TOKENS, Integers, KvTraffic, in_chunks, positions_of

_MINUTE_S = 60


@dataclass(frozen=True, eq=False)
class Reuse:
    """A prompt counts in whole chunks, as in the bench, and every chunk that is not found is written."""

    requests_per_s: float
    tokens: int
    tokens_per_s: float
    #: For each chunk that is asked for again: the smallest store that still has it, in rising order, and its minute.
    store_tokens: Integers
    minutes: Integers
    #: Only the minutes that have requests are listed. `spans` counts the others too.
    tokens_by_minute: NDArray[np.float64]
    spans: int

    @property
    def best_hit_rate(self) -> float:
        return self.hit_rate(np.inf)

    def hit_rate(self, store_tokens: float) -> float:
        return self._hits(store_tokens) * CHUNK_TOKENS / self.tokens

    def store_for(self, hit_rate: float) -> int:
        """The smallest store, in tokens, that reaches this hit rate or else the best one."""
        hits = min(math.ceil(hit_rate * self.tokens / CHUNK_TOKENS - 1e-9), len(self.store_tokens))
        return int(self.store_tokens[hits - 1]) if hits else 0

    def peaks(self, store_tokens: float) -> tuple[float, float]:
        """The busiest minute's reads and the busiest minute's writes, as multiples of their means."""
        hits = np.bincount(self.minutes[: self._hits(store_tokens)], minlength=len(self.tokens_by_minute))
        misses = self.tokens_by_minute - hits * CHUNK_TOKENS
        reads, writes = (float(x.max() / x.sum() * self.spans) if x.any() else 1 for x in (hits, misses))
        return reads, writes

    def _hits(self, store_tokens: float) -> int:
        return int(np.searchsorted(self.store_tokens, int(min(store_tokens, self.tokens)), "right"))


@cache
def mix_reuse() -> Reuse:
    return reuse_of(conversation_mix())


def trace_reuse(path: str) -> Reuse:
    """Arrays side by side, and a sweep, read an unchanged trace only once."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise from_os_error(error, Path(path)) from None
    return _trace_reuse(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=4)
def _trace_reuse(path: str, version: tuple[int, ...]) -> Reuse:
    if not (reuse := reuse_of(read_trace(path))).tokens:
        raise InputError(f"{path}: no prompt fills a chunk of {CHUNK_TOKENS} tokens. Give another trace.")
    return reuse


def reuse_of(traffic: KvTraffic) -> Reuse:
    chunks = in_chunks(traffic)
    tokens = np.diff(chunks.offsets) * CHUNK_TOKENS
    reused, depths = _stack_depths(chunks)
    order = np.argsort(depths)
    # The spans are equal, so they are a little over a minute long.
    spans = max(1, int(traffic.duration_s // _MINUTE_S))
    _, minutes = np.unique(np.minimum(traffic.times_s * spans // traffic.duration_s, spans - 1), return_inverse=True)
    return Reuse(
        requests_per_s=traffic.requests_per_s,
        tokens=int(tokens.sum()),
        tokens_per_s=int(tokens.sum()) / traffic.duration_s,
        store_tokens=(depths[order] + 1) * CHUNK_TOKENS,
        minutes=np.repeat(minutes, np.diff(chunks.offsets))[reused[order]],
        tokens_by_minute=np.bincount(minutes, tokens).astype(np.float64),
        spans=spans,
    )


def _stack_depths(traffic: KvTraffic) -> tuple[Integers, Integers]:
    """Gives the places of the blocks that come again, and how many distinct blocks were used since each last was."""
    ids, counts = traffic.block_ids, np.diff(traffic.offsets)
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
