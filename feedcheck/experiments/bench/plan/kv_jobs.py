"""Turns KV traffic into jobs for the hosts: a trace as it is, and the built-in mix at the load of so many GPUs.

One GPU's traffic is that of a GPU that never stops prefilling. It stores every token that it computes, at an even
pace, and requests come as fast as their misses keep it busy.
"""

import heapq
import math
from array import array
from collections.abc import Iterator
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

from feedcheck.catalogs.kv_mix import Mix
from feedcheck.catalogs.kv_traffic import CHUNK_TOKENS, Integers, KvTraffic, LruStore
from feedcheck.loads.kv_cache import Job, pool_ids

#: A server stores a prompt as it computes it, so many chunks at a time.
_STORED_AT_ONCE = 8
_CEILING_JOBS, _IDLE_REQUESTS = 100, 40
_MOST_DRAWS, _DRAWN_REQUESTS = 200, 50_000


def paced_jobs(mix: Mix, requests: int, hosts: int, utilization: float) -> list[Job]:
    """They last for `requests / mix.requests_per_s`. `utilization` is this load's fraction of the ceiling."""
    hits, asked = mix.sample(requests)
    seconds = requests / mix.requests_per_s
    times_s = seconds * _typical_times(hits, utilization)
    loads = [Job(False, int(hits[n]), int(asked[n]), float(times_s[n]), n % hosts) for n in range(requests)]
    chunks_s = mix.computed_tokens_per_s / CHUNK_TOKENS
    chunks = math.ceil(chunks_s * seconds)
    return loads + [
        Job(True, min(_STORED_AT_ONCE, chunks - before), due_s=before / chunks_s, rank=number % hosts)
        for number, before in enumerate(range(0, chunks, _STORED_AT_ONCE))
    ]


def ceiling_jobs(mix: Mix) -> list[Job]:
    """Single chunks, so that even a few of them have the mix's proportion of loads to stores."""
    loads = max(1, math.ceil(mix.hit_rate * _CEILING_JOBS))
    load, store = Job(False, 1, round(_CEILING_JOBS / loads)), Job(True, 1)
    return [load if number * loads % _CEILING_JOBS < loads else store for number in range(_CEILING_JOBS)]


def _typical_times(sizes: Integers, utilization: float) -> NDArray[np.float64]:
    """Random times from 0 to 1, at which loads of these sizes wait for each other as long as in an endless run.

    Most short windows have too few bursts. So it keeps the draw that is nearest to queueing theory, by which a shared
    link slows its loads by 1 / (1 - utilization). It tries half that utilization too, since writes may set the ceiling.
    """
    random, total = np.random.default_rng(0), max(1, sizes.sum())

    def draw() -> NDArray[np.float64]:
        # It is turned round in time to begin where, were it repeated, the backlog would be least.
        order, times = random.permutation(len(sizes)), np.empty(len(sizes))
        times[order] = np.sort(random.random(len(sizes)))
        ahead = (np.cumsum(sizes[order]) - sizes[order]) / total - times[order]
        return np.asarray((times - times[order[ahead.argmin()]]) % 1)

    def error(times: NDArray[np.float64]) -> float:
        both = (utilization, utilization / 2)
        return max(abs(_total_wait(times, sizes * each / total) / each * (1 - each) - 1) for each in both)

    return min((draw() for _ in range(max(1, min(_MOST_DRAWS, _DRAWN_REQUESTS // len(sizes))))), key=error)


def _total_wait(times: NDArray[np.float64], alone: NDArray[np.float64]) -> float:
    """At a link that the loads in progress share equally, and that would take `alone` for each by itself."""
    # `served` is what one load would have got by now, had it always been there. `ends` are by that measure.
    now, served, waited, ends = 0.0, 0.0, 0.0, list[float]()
    for due, size in [*sorted(zip(times.tolist(), alone.tolist(), strict=True)), (math.inf, 0)]:
        while ends and now < due:
            span = min(due - now, (ends[0] - served) * len(ends))
            now, waited = now + span, waited + span * len(ends)
            served = heapq.heappop(ends) if now < due else served + span / len(ends)
        now = due
        heapq.heappush(ends, served + size)
    return waited


def idle_jobs(most_chunks: float) -> list[Job]:
    """Loads for the first host alone."""
    jobs = []
    for hits, asked in np.column_stack(Mix().sample(_IDLE_REQUESTS)).tolist():
        if chunks := min(hits, most_chunks):
            jobs.append(Job(False, int(chunks), asked, rank=0))
            most_chunks -= chunks
    return jobs


def pool_jobs(first: int, end: int, hosts: int, threads: int) -> list[Job]:
    """They store these chunks of each host's pool."""
    parts = ((rank, pool_ids(rank, end)[first + part :: threads]) for rank in range(hosts) for part in range(threads))
    return [Job(True, len(ids), rank=rank, ids=ids) for rank, ids in parts if ids]


def trace_jobs(
    traffic: KvTraffic, seconds: float, most_chunks: int | None, hosts: int = 1, shift: int = 0
) -> Iterator[Job]:
    """A conversation stays with one host, and the host `shift` ranks on stores its chunks.

    So a host has looked for a chunk in vain before it loads it, and may remember that.
    """
    store, in_turn, loaders = LruStore(most_chunks), cycle(range(hosts)), dict[int, int]()
    for due_s, tokens, ids in zip(traffic.times_s.tolist(), traffic.input_tokens.tolist(), traffic, strict=True):
        if due_s > seconds:
            return
        hits, stored, evicted = store.request(ids)
        # Only the first prompt to go on from a chunk is its conversation's. Later ones share a system prompt.
        rank = loaders.pop(ids[hits - 1], None) if hits else None
        rank = next(in_turn) if rank is None else rank
        loaders.update(dict.fromkeys(stored, rank))
        # A prompt's last, partial chunk is never stored, and so counts as a miss.
        yield Job(False, hits, math.ceil(tokens / CHUNK_TOKENS), due_s, rank, array("q", ids))
        for start in range(0, len(stored), _STORED_AT_ONCE):
            new, old = (array("q", each[start : start + _STORED_AT_ONCE]) for each in (stored, evicted))
            yield Job(True, len(new), 0, due_s, (rank + shift) % hosts, new, old)
