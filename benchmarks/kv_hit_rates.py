"""Holds the store's hit rates, and the built-in mix, against those of Mooncake's traces.

Set FEEDCHECK_KV_TRACES to the folder FAST25-release/traces of kvcache-ai/Mooncake. Without it, only the mix is checked.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.support import row
from feedcheck.catalogs.kv_mix import conversation_mix
from feedcheck.catalogs.kv_reuse import Reuse
from feedcheck.catalogs.kv_trace import read_trace
from feedcheck.catalogs.kv_traffic import CHUNK_TOKENS, KvTraffic, in_chunks
from feedcheck.experiments.bench.plan.kv_jobs import trace_jobs

TOKEN_BYTES, STORES_TB = 131_072, (0.5, 1, 2, 4)
PERCENTAGES = ("hits, no limit", *(f"hits, {tb} TB" for tb in STORES_TB), "never reused")
OTHERS = ("read GB/s", "written GB/s", "median reuse s")
#: From a separate simulation, with whole blocks of 512 tokens.
EXPECTED = {
    "conversation": (36.6, 17, 26, 33, 36, 76, 2.0, 3.5, 114),
    "synthetic": (64.0, 36, 52, 62, 64, 58, 5.1, 2.9, 59),
}


def statistics(traffic: KvTraffic) -> list[float]:
    reuse = Reuse(traffic)
    best, gb_s = reuse.hit_rate(), traffic.tokens_per_s * TOKEN_BYTES / 1e9
    order = np.argsort(traffic.block_ids, kind="stable")
    times_s = np.repeat(traffic.times_s, traffic.block_counts)[order]
    reuse_s = np.diff(times_s)[np.diff(traffic.block_ids[order]) == 0]
    return [
        100 * best,
        *(100 * reuse.hit_rate(tb * 1e12 / TOKEN_BYTES) for tb in STORES_TB),
        100 * np.mean(np.unique(traffic.block_ids, return_counts=True)[1] == 1),
        best * gb_s,
        (1 - best) * gb_s,
        np.median(reuse_s),
    ]


def compared(what: str, traffic: KvTraffic, trace: str, points: float, fraction: float) -> Iterator[bool]:
    for name, found, expected in zip(PERCENTAGES + OTHERS, statistics(traffic), EXPECTED[trace], strict=True):
        margin = points if name in PERCENTAGES else fraction * expected
        yield row(what, name, f"{found:.2f}", expected, met=abs(found - expected) <= margin)


def as_replayed(traffic: KvTraffic, trace: str) -> Iterator[bool]:
    """The jobs of `bench --trace`, whose chunks have 256 tokens."""
    for name, tb, expected in zip(PERCENTAGES, (None, *STORES_TB), EXPECTED[trace], strict=False):
        jobs = trace_jobs(in_chunks(traffic), traffic.duration_s, tb and int(tb * 1e12 / TOKEN_BYTES / CHUNK_TOKENS))
        hits, asked = np.sum([(job.chunks, job.asked) for job in jobs if not job.is_store], axis=0)
        found = 100 * hits / asked
        yield row(f"{trace}, as bench replays it", name, f"{found:.2f}", expected, met=abs(found - expected) <= 1)


def run(work: Path) -> Iterator[bool]:
    if folder := os.environ.get("FEEDCHECK_KV_TRACES"):
        for trace in EXPECTED:
            traffic = read_trace(Path(folder, f"{trace}_trace.jsonl"))
            yield from compared(trace, traffic, trace, 1, 0.03)
            yield from as_replayed(traffic, trace)
    yield from compared("built-in mix", conversation_mix(), "conversation", 2, 0.1)
