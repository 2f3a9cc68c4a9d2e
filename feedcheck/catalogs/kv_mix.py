"""The built-in KV traffic: a seeded model of chat conversations.

Every prompt starts with the same system prompt. After a pause a conversation may go on, with its last prompt and some
new tokens. The figures below were fitted to the statistics of Mooncake's conversation trace (kvcache-ai/Mooncake,
FAST25-release/traces, commit 3b5a594), and `benchmarks/kv_hit_rates.py` compares the two.
Prompts average 12,000 tokens, 37 % of them hit a store with no limit, and half of the reuses come within 2 minutes.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from feedcheck.base.errors import InputError
from feedcheck.catalogs.kv_traffic import (
    CHUNK_TOKENS,
    Integers,
    KvTraffic,
    StoreLoad,
    chained,
    in_chunks,
    offsets_of,
    positions_of,
    store_load,
)


class _LogNormal(NamedTuple):
    median: float
    sigma: float

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        return self.median * random.lognormal(0, self.sigma, count)


#: The trace's rate and length.
MIX_REQUESTS_PER_S, MIX_DURATION_S = 3.4, 3537.0
_BLOCK_TOKENS, _LEAST_TOKENS, _MOST_TOKENS = 512, 890, 126_000
#: A first prompt is the system prompt and a question, and most also have a document.
_QUESTION_TOKENS, _DOCUMENT_TOKENS, _WITH_DOCUMENT = _LogNormal(40, 1.2), _LogNormal(7100, 1.13), 0.77
_ADDED_TOKENS, _PAUSE_S = _LogNormal(600, 1.5), _LogNormal(146, 1.05)
#: The chance of another turn, after each turn.
_GOES_ON = (0.28, 0.42, 0.51, 0.59, 0.6, 0.68, *[0.76] * 34, 0.0)
#: Conversations begin so long before the mix does, so that its rate is even from the start.
_LEAD_S = 3600
_MOST_REQUESTS, _MOST_REQUESTS_PER_S = 1_000_000, 2000
#: A sample of requests is the most typical of so many draws.
_DRAWS = 200


def conversation_mix(
    duration_s: float = MIX_DURATION_S, requests_per_s: float = MIX_REQUESTS_PER_S, seed: int = 0
) -> KvTraffic:
    """Gives blocks of 512 tokens. A higher rate is more conversations at once, with the same pauses."""
    if requests_per_s > _MOST_REQUESTS_PER_S or duration_s * requests_per_s > _MOST_REQUESTS:
        raise InputError(
            f"The built-in mix has at most {_MOST_REQUESTS:,} requests, and {_MOST_REQUESTS_PER_S:,} a second. "
            "Give a shorter time or a lower rate."
        )
    random = np.random.default_rng(seed)
    mean_turns = 1 + np.cumprod(_GOES_ON).sum()
    count = round((_LEAD_S + duration_s) * requests_per_s / mean_turns)
    conversations, times_s = np.arange(1, count + 1), random.uniform(-_LEAD_S, duration_s, count)
    documents = _DOCUMENT_TOKENS.draw(random, count) * (random.random(count) < _WITH_DOCUMENT)
    tokens = np.minimum(_LEAST_TOKENS + _QUESTION_TOKENS.draw(random, count) + documents, _MOST_TOKENS)
    turns = []
    for chance in _GOES_ON:
        turns.append(np.stack([times_s, tokens, conversations])[:, (times_s >= 0) & (times_s < duration_s)])
        times_s = times_s + _PAUSE_S.draw(random, len(tokens))
        tokens = tokens + _ADDED_TOKENS.draw(random, len(tokens))
        goes_on = (random.random(len(tokens)) < chance) & (tokens <= _MOST_TOKENS)
        times_s, tokens, conversations = times_s[goes_on], tokens[goes_on], conversations[goes_on]
    requests = np.concatenate(turns, axis=1)
    requests = requests[:, np.argsort(requests[0])]
    input_tokens, conversations = requests[1:].astype(np.int64)
    counts = -(-input_tokens // _BLOCK_TOKENS)
    offsets = offsets_of(counts)
    contents = np.repeat(conversations, counts)
    contents[offsets[:-1]] = 0
    # The next turn fills up a partial last block, and so changes it.
    partial_blocks = (offsets[1:] - 1)[input_tokens % _BLOCK_TOKENS > 0]
    contents[partial_blocks] = -partial_blocks
    return KvTraffic(requests[0], input_tokens, chained(contents, offsets), offsets, _BLOCK_TOKENS, duration_s)


def mix_load(requests_per_s: float, store_tokens: float | None = None, chunk_tokens: int = CHUNK_TOKENS) -> StoreLoad:
    """What an hour of the mix asks of a store, at any rate. It takes no longer for a high rate than for a low one."""
    traffic, load = _typical_hour(requests_per_s, store_tokens, chunk_tokens)
    factor = requests_per_s / traffic.requests_per_s
    stored_tokens = round(min(load.stored_tokens * factor, np.inf if store_tokens is None else store_tokens))
    return StoreLoad(
        load.hit_rate, load.read_tokens_per_s * factor, load.written_tokens_per_s * factor, stored_tokens, load.hits
    )


def fraction_of_hits_within(seconds: float, requests_per_s: float, store_tokens: float | None = None) -> float:
    """The fraction of the mix's hits that come so soon after their chunk was first asked for."""
    hour, load = _typical_hour(requests_per_s, store_tokens, CHUNK_TOKENS)
    counts = np.diff(hour.offsets)
    times_s, is_hit = np.repeat(hour.times_s, counts), positions_of(hour.offsets) < np.repeat(load.hits, counts)
    _, firsts, chunks = np.unique(hour.block_ids, return_index=True, return_inverse=True)
    return float(((times_s - times_s[firsts[chunks]] < seconds) & is_hit).sum() / max(1, is_hit.sum()))


def _typical_hour(requests_per_s: float, store_tokens: float | None, chunk_tokens: int) -> tuple[KvTraffic, StoreLoad]:
    """Twice the rate pushes a chunk out in half the time, so it hits as the usual rate does in half the store."""
    scaled_tokens = None if store_tokens is None else store_tokens * MIX_REQUESTS_PER_S / requests_per_s
    return _hour_at_usual_rate(scaled_tokens, chunk_tokens)


@lru_cache(maxsize=4)
def _hour_at_usual_rate(store_tokens: float | None, chunk_tokens: int) -> tuple[KvTraffic, StoreLoad]:
    traffic = in_chunks(conversation_mix(), chunk_tokens)
    return traffic, store_load(traffic, store_tokens)


@dataclass(frozen=True)
class Mix:
    """The built-in mix at one load."""

    computed_tokens_per_s: float
    store_tokens: float | None
    requests_per_s: float
    hit_rate: float

    @classmethod
    def computing(cls, tokens_per_s: float, store_tokens: float | None) -> "Mix":
        """In a bounded store, more requests hit less often, so their rate is found in a few rounds."""
        unbounded = mix_load(MIX_REQUESTS_PER_S)
        asked_tokens = (unbounded.read_tokens_per_s + unbounded.written_tokens_per_s) / MIX_REQUESTS_PER_S
        hit_rate = unbounded.hit_rate
        for _ in range(3):
            requests_per_s = tokens_per_s / (asked_tokens * (1 - hit_rate))
            hit_rate = mix_load(requests_per_s, store_tokens).hit_rate
        return cls(tokens_per_s, store_tokens, requests_per_s, hit_rate)


def sample_of_mix(requests: int, requests_per_s: float, store_tokens: float | None = None) -> tuple[Integers, Integers]:
    """Requests that are typical of `mix_load`. For each, it gives the chunks that hit, and those that it asks for."""
    hour, load = _typical_hour(requests_per_s, store_tokens, CHUNK_TOKENS)
    chunks = np.diff(hour.offsets)
    chosen = _typical_requests(load.hits, chunks - load.hits, requests, np.random.default_rng(0))
    return load.hits[chosen], chunks[chosen]


def _typical_requests(hits: Integers, misses: Integers, count: int, random: np.random.Generator) -> Integers:
    """Draws one request from each of `count` strata, and keeps the draw whose mean hits and misses are the truest."""
    ranked, sizes = np.lexsort((misses, hits)), np.stack([hits, misses])
    means = sizes.mean(axis=1)
    places = ((np.arange(count) + random.random(count)) * len(ranked) / count for _ in range(_DRAWS))
    draws = (ranked[each.astype(np.int64)] for each in places)
    best = min(draws, key=lambda draw: (abs(sizes[:, draw].mean(axis=1) - means) / np.maximum(means, 1)).max())
    return random.permutation(best)
