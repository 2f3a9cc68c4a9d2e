"""The built-in KV traffic: a seeded model of chat conversations.

Every prompt starts with the same system prompt. After a pause a conversation may go on, with its last prompt and some
new tokens. The figures below were fitted to the statistics of Mooncake's conversation trace (kvcache-ai/Mooncake,
FAST25-release/traces, commit 3b5a594), and `benchmarks/kv_hit_rates.py` compares the two.
Prompts average 12,000 tokens, 37 % of them hit a store with no limit, and half of the reuses come within 2 minutes.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from feedcheck.catalogs.kv_reuse import Reuse
from feedcheck.catalogs.kv_traffic import Integers, KvTraffic, chained, in_chunks, offsets_of


class _LogNormal(NamedTuple):
    median: float
    sigma: float

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        return self.median * random.lognormal(0, self.sigma, count)


#: The trace's rate and length.
_REQUESTS_PER_S, _DURATION_S = 3.4, 3537.0
_BLOCK_TOKENS, _LEAST_TOKENS, _MOST_TOKENS = 512, 890, 126_000
#: A first prompt is the system prompt and a question, and most also have a document.
_QUESTION_TOKENS, _DOCUMENT_TOKENS, _WITH_DOCUMENT = _LogNormal(40, 1.2), _LogNormal(7100, 1.13), 0.77
_ADDED_TOKENS, _PAUSE_S = _LogNormal(600, 1.5), _LogNormal(146, 1.05)
#: The chance of another turn, after each turn.
_GOES_ON = (0.28, 0.42, 0.51, 0.59, 0.6, 0.68, *[0.76] * 34, 0.0)
#: Conversations begin so long before the mix does, so that its rate is even from the start.
_LEAD_S = 3600
#: A sample of requests is the most typical of so many draws.
_DRAWS = 200


def conversation_mix() -> KvTraffic:
    """Gives an hour of requests, in blocks of 512 tokens."""
    random = np.random.default_rng(0)
    mean_turns = 1 + np.cumprod(_GOES_ON).sum()
    count = round((_LEAD_S + _DURATION_S) * _REQUESTS_PER_S / mean_turns)
    conversations, times_s = np.arange(1, count + 1), random.uniform(-_LEAD_S, _DURATION_S, count)
    documents = _DOCUMENT_TOKENS.draw(random, count) * (random.random(count) < _WITH_DOCUMENT)
    tokens = np.minimum(_LEAST_TOKENS + _QUESTION_TOKENS.draw(random, count) + documents, _MOST_TOKENS)
    turns = []
    for chance in _GOES_ON:
        turns.append(np.stack([times_s, tokens, conversations])[:, (times_s >= 0) & (times_s < _DURATION_S)])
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
    return KvTraffic(requests[0], input_tokens, chained(contents, offsets), offsets, _BLOCK_TOKENS, _DURATION_S)


@cache
def mix_reuse() -> Reuse:
    """How often the built-in mix asks for a chunk again, in a store of any size."""
    return Reuse(in_chunks(conversation_mix()))


@dataclass(frozen=True)
class Mix:
    """The built-in mix at one load. A higher rate is more conversations at once, with the same pauses."""

    requests_per_s: float = _REQUESTS_PER_S
    store_tokens: float = math.inf
    #: The misses that its GPUs compute.
    computed_tokens_per_s: float = 0.0

    @classmethod
    def computing(cls, tokens_per_s: float, store_tokens: float | None) -> "Mix":
        """The load that leaves so many tokens to compute. None is a store with no limit.

        In a bounded store, more requests hit less often, so their rate is found in a few rounds.
        """
        mix, asked_tokens = cls(), mix_reuse().traffic.tokens_per_request
        store_tokens = math.inf if store_tokens is None else store_tokens
        for _ in range(3):
            mix = cls(tokens_per_s / (asked_tokens * (1 - mix.hit_rate)), store_tokens, tokens_per_s)
        return mix

    @property
    def hit_rate(self) -> float:
        return mix_reuse().hit_rate(self._store_at_usual_rate)

    def fraction_of_hits_within(self, seconds: float) -> float:
        return mix_reuse().fraction_of_hits_within(seconds, self._store_at_usual_rate)

    def sample(self, requests: int) -> tuple[Integers, Integers]:
        """So many typical requests. For each, it gives the chunks that hit, and those that it asks for."""
        hits, chunks = mix_reuse().hits(self._store_at_usual_rate), mix_reuse().traffic.block_counts
        chosen = _typical_requests(hits, chunks - hits, requests, np.random.default_rng(0))
        return hits[chosen], chunks[chosen]

    @property
    def _store_at_usual_rate(self) -> float:
        """Twice the rate pushes a chunk out in half the time, so it hits as the usual rate does in half the store."""
        return self.store_tokens * _REQUESTS_PER_S / self.requests_per_s


def _typical_requests(hits: Integers, misses: Integers, count: int, random: np.random.Generator) -> Integers:
    """Draws one request from each of `count` strata, and keeps the draw whose mean hits and misses are the truest."""
    ranked, sizes = np.lexsort((misses, hits)), np.stack([hits, misses])
    means = sizes.mean(axis=1)
    places = ((np.arange(count) + random.random(count)) * len(ranked) / count for _ in range(_DRAWS))
    draws = (ranked[each.astype(np.int64)] for each in places)
    best = min(draws, key=lambda draw: (abs(sizes[:, draw].mean(axis=1) - means) / np.maximum(means, 1)).max())
    return random.permutation(best)
