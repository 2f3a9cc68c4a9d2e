"""Traces, chunks, the LRU store and the built-in mix."""

import gzip
import json
import math
import random
from pathlib import Path

import pytest

from feedcheck import InputError
from feedcheck.catalogs import kv_trace
from feedcheck.catalogs.kv_mix import Mix, conversation_mix
from feedcheck.catalogs.kv_reuse import Reuse
from feedcheck.catalogs.kv_traffic import LruStore, in_chunks


def line(timestamp, tokens, ids, **more):
    return json.dumps({"timestamp": timestamp, "input_length": tokens, "hash_ids": list(ids), **more}) + "\n"


def trace(content):
    Path("trace").write_bytes(content if isinstance(content, bytes) else content.encode())
    return kv_trace.read_trace("trace")


MOONCAKE = line(5000, 1600, [0, 1, 3, 4]) + line(1000, 1300, [0, 1, 2])


@pytest.mark.parametrize(
    "content",
    [
        MOONCAKE,
        gzip.compress(MOONCAKE.encode()),
        "\ufeff" + MOONCAKE.replace("\n", "\r\n\r\n"),
        MOONCAKE.encode("utf-16"),
    ],
    ids=["plain", "gzip", "windows", "utf-16"],
)
def test_mooncakes_times_are_in_ms_and_its_blocks_have_512_tokens(content):
    traffic = trace(content)
    assert (traffic.times_s.tolist(), traffic.input_tokens.tolist()) == ([0, 4], [1300, 1600])
    assert (Reuse(traffic).hit_rate(), traffic.tokens_per_s) == (2 / 7, 7 * 512 / 4)


def test_a_split_block_keeps_its_hits_and_a_partial_chunk_is_left_out():
    chunks = in_chunks(trace(MOONCAKE))
    assert ([len(set(ids)) for ids in chunks], Reuse(chunks).hits().tolist()) == ([5, 6], [0, 4])


def test_a_qwen_block_hits_only_after_the_same_prefix():
    prompts = [range(32), [99, *range(1, 32)], [*range(20), 99, *range(21, 32)], [1, 0, *range(2, 32)]]
    traffic = trace("".join(line(at, 512, ids, chat_id=at) for at, ids in enumerate(prompts)))
    assert (traffic.duration_s, Reuse(traffic).hits().tolist()) == (3, [0, 0, 20, 0])
    assert Reuse(in_chunks(traffic)).hits().tolist() == [0, 0, 1, 0]
    assert len(set(in_chunks(traffic).block_ids)) == 7


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "no prompts"),
        (MOONCAKE + '\n{"timestamp": 1', "line 4: is not a whole JSON"),
        (line("noon", 5, [1]), "line 1: timestamp"),
        (line(float("nan"), 5, [1]), "line 1: timestamp"),
        (line(0, 5, [1.5]), "line 1: hash_ids"),
        (MOONCAKE + line(0, 64, range(4)), "line 3: 4 hash_ids do not fit"),
        (line(0, 5, [1]), "no rate"),
        (gzip.compress(MOONCAKE.encode(), mtime=0)[:-12], "cut short"),
        ("version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (gzip.compress(MOONCAKE.encode() * 20, mtime=0), "first lines only"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_bad_trace_gets_one_message(content, said, monkeypatch):
    monkeypatch.setattr(kv_trace, "MOST_TRACE_BYTES", 1000)
    with pytest.raises(InputError, match=said):
        trace(content)


def test_the_store_evicts_the_oldest_prompts_tail_first():
    store = LruStore(4)
    assert store.request([1, 2, 3]) == (0, [1, 2, 3], [])
    assert store.request([7, 8]) == (0, [7, 8], [3])
    assert store.request([1, 2, 3]) == (2, [3], [8])
    assert store.request([1, 2, 3, 4, 5]) == (3, [4], [7])
    assert LruStore(0).request([1]) == (0, [], [])


@pytest.mark.parametrize("blocks", [0, 1, 5, 40, 200, 10**6])
def test_the_hits_of_every_size_are_those_of_a_store_that_is_played_through(blocks):
    draw = random.Random(3).randrange
    prompts = [[draw(3) for _ in range(draw(9))] for _ in range(300)]
    traffic = trace("".join(line(at, 512 * len(ids), ids) for at, ids in enumerate(prompts)))
    reuse, store = Reuse(traffic), LruStore(blocks)
    assert reuse.hits(512 * blocks).tolist() == [store.request(ids).hits for ids in traffic]
    least = reuse.store_for(0.1)
    assert reuse.hit_rate(least - 512) < 0.1 <= reuse.hit_rate(least)


def test_the_mix_has_the_conversation_traces_statistics():
    reuse = Reuse(mix := conversation_mix())
    hit_rates = [reuse.hit_rate(tokens) for tokens in (0.5e12 / 131_072, 2e12 / 131_072, math.inf)]
    assert hit_rates == pytest.approx([0.17, 0.33, 0.366], abs=0.025)
    assert (len(mix), mix.input_tokens.mean()) == pytest.approx((12_031, 12_035), rel=0.05)


def test_a_higher_rate_needs_a_larger_store_for_the_same_hits():
    assert Mix(34, 10e12 / 131_072).hit_rate == pytest.approx(0.26, abs=0.025)


@pytest.mark.parametrize("requests", [8, 100])
def test_a_small_sample_hits_as_the_whole_mix_does(requests):
    hits, asked = Mix().sample(requests)
    assert len(hits) == requests and hits.sum() / asked.sum() == pytest.approx(0.37, abs=0.04)
    assert 256 * asked.mean() == pytest.approx(12_035, rel=0.15)
