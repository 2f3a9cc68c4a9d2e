"""Requests to a KV cache, and a store that says which blocks each of them loads, writes and evicts."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

#: The tokens in one file of LMCache and of llm-d.
CHUNK_TOKENS = 256

Integers = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class KvTraffic:
    """Requests in order of time. Each asks for the blocks of its prompt, from the first to the last.

    An id stands for a block and all that comes before it, as a cache's keys do. It is a hash from 0 to 2**63 - 1.
    """

    #: For each request: when it comes, from 0 to `duration_s`, and the length of its prompt.
    times_s: NDArray[np.float64]
    input_tokens: Integers
    #: All requests' ids, end to end. Those of request `n` lie from `offsets[n]` to `offsets[n + 1]`.
    block_ids: Integers
    offsets: Integers
    block_tokens: int
    duration_s: float

    def __len__(self) -> int:
        return len(self.times_s)

    def __iter__(self) -> Iterator[list[int]]:
        """Gives each request's ids."""
        return (self.block_ids[start:end].tolist() for start, end in pairwise(self.offsets.tolist()))

    @property
    def requests_per_s(self) -> float:
        return len(self) / self.duration_s

    @property
    def block_counts(self) -> Integers:
        """How many blocks each request asks for."""
        return np.diff(self.offsets)

    @property
    def tokens(self) -> int:
        """Of all requests. Every block counts as a whole one."""
        return len(self.block_ids) * self.block_tokens

    @property
    def tokens_per_s(self) -> float:
        return self.tokens / self.duration_s

    @property
    def tokens_per_request(self) -> float:
        return self.tokens / len(self)


def offsets_of(counts: Integers) -> Integers:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def positions_of(offsets: Integers) -> Integers:
    """Each block's place within its request."""
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))


def chained(contents: Integers, offsets: Integers) -> Integers:
    """Turns numbers for the blocks' own contents into ids, which are equal only where the whole prefix is equal."""
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(_hashed(contents, positions_of(offsets)))])
    return _as_ids(sums[1:] - np.repeat(sums[offsets[:-1]], np.diff(offsets)))


def _hashed(values: Integers, positions: Integers) -> NDArray[np.uint64]:
    """Applies the finalizer of SplitMix64 to each value, and again once its position is added."""
    mixed = values.astype(np.uint64)
    for addend in (np.uint64(0x9E3779B97F4A7C15), positions.view(np.uint64)):
        mixed += addend
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            mixed ^= mixed >> np.uint64(shift)
            mixed *= np.uint64(factor)
    return mixed


def _as_ids(hashes: NDArray[np.uint64]) -> Integers:
    return (hashes >> np.uint64(1)).view(np.int64)


def in_chunks(traffic: KvTraffic) -> KvTraffic:
    """The same requests in blocks of `CHUNK_TOKENS`. A prompt's last, partial chunk is left out, as vLLM leaves it."""
    known_tokens = np.minimum(traffic.input_tokens, traffic.block_counts * traffic.block_tokens)
    offsets = offsets_of(known_tokens // CHUNK_TOKENS)
    positions = positions_of(offsets)
    # The block that holds a chunk's last token stands for the whole prefix.
    last_blocks = ((positions + 1) * CHUNK_TOKENS - 1) // traffic.block_tokens
    ids = traffic.block_ids[np.repeat(traffic.offsets[:-1], np.diff(offsets)) + last_blocks]
    chunk_ids = _as_ids(_hashed(ids, positions))
    return KvTraffic(traffic.times_s, traffic.input_tokens, chunk_ids, offsets, CHUNK_TOKENS, traffic.duration_s)


class Lookup(NamedTuple):
    #: How many of the request's first blocks were in the store, and are loaded.
    hits: int
    #: The blocks to write, and those to delete to make room for them.
    stored: list[int]
    evicted: list[int]


class LruStore:
    """Evicts the least recently used blocks, and a prompt's last ones first, so that what stays is a usable prefix."""

    def __init__(self, most_blocks: int | None = None) -> None:
        self._most_blocks = most_blocks
        self._blocks: OrderedDict[int, None] = OrderedDict()

    def request(self, ids: Sequence[int]) -> Lookup:
        """Looks a prompt up, and stores what is missing. Of one that is longer than the store, the start is kept."""
        blocks, kept = self._blocks, ids[: self._most_blocks]
        hits = next((place for place, block in enumerate(kept) if block not in blocks), len(kept))
        stored = [block for block in kept[hits:] if block not in blocks]
        for block in reversed(kept):
            blocks[block] = None
            blocks.move_to_end(block)
        excess = 0 if self._most_blocks is None else len(blocks) - self._most_blocks
        return Lookup(hits, stored, [blocks.popitem(last=False)[0] for _ in range(excess)])
