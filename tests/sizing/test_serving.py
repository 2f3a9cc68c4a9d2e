"""Serving groups, against hand calculations. A token of Llama 3 70B is 2 x 80 layers x 8 heads x 128 x 2 bytes."""

import json
import math
import shutil
from functools import partial
from pathlib import Path

import pytest

import feedcheck
from feedcheck.catalogs import shipped
from feedcheck.runs.folder import save_summary
from tests.experiments.bench.test_kv_cache import GPU_BYTES_S, fast, summary_on
from tests.support import STORED

#: A store holds whole blocks, so it finds a little more than was asked.
approx = partial(pytest.approx, rel=1e-4)
TOKEN_GB, WEIGHTS_GB = 327_680e-9, 141.1
CHAT = {"server": "dgx-h100", "model": "llama3-70b", "tokens_per_s": 200_000, "hit_rate": "25%"}
#: The arrays that CHAT keeps busy. An A90 reads 46 GB/s, and is taken to write a third of that.
CHAT_BUSY = 200_000 * TOKEN_GB * (0.25 / 46 + 0.75 / (46 / 3))
NO_CACHE = {"tokens_per_s": None, "hit_rate": None, "kv_size": 0}


def size(**changes):
    return feedcheck.size(**CHAT | {"servers": 8, "storage": "a90"} | changes)


def need(sizing, name):
    return max(limit.arrays or 0 for limit in sizing.limits if limit.name == name)


def codes(sizing):
    return {warning.code for warning in sizing.warnings}


def write_trace(path="trace.jsonl"):
    """Of 8 blocks in 120 s, 2 come again after 2 others. The second minute has both hits, and 4 of the 6 misses."""
    prompts = {0: [1, 2], 70: [3, 4], 80: [1, 2], 120: [5, 6]}
    lines = [{"timestamp": s * 1000, "input_length": 1024, "hash_ids": ids} for s, ids in prompts.items()]
    Path(path).write_text("\n".join(map(json.dumps, lines)))
    return str(path)


def test_reads_and_writes_share_the_arrays_time():
    found = size()
    serving = found.groups[0].serving
    assert (serving.read_gb_s, serving.write_gb_s) == approx((16.384, 49.152))
    assert need(found, "reads and writes") == approx(CHAT_BUSY / 0.9)
    assert (found.arrays, found.limited_by) == (4, "reads and writes")
    assert found.written_tb_per_day == approx(49.152 * 86.4) and "endurance" in codes(found)
    assert found.stored_tb == approx(serving.store_tb + WEIGHTS_GB / 1000, abs=1e-4)
    assert need(size(survive="controller", kv_bits=8), "reads and writes") == approx(CHAT_BUSY / 0.9)
    assert feedcheck.size(**found.inputs).to_dict() == found.to_dict()


def test_with_only_a_model_the_gpus_prefill_all_the_time():
    found = size(tokens_per_s=None, hit_rate=None)
    assert found.groups[0].serving.write_gb_s == approx(64 * 6150 * TOKEN_GB)
    assert "assumed-traffic" in codes(found) and "serving-overload" not in codes(found)
    assert found.arrays_range[0] < found.arrays <= found.arrays_range[1]
    assert feedcheck.size(server="dgx-h100", model="llama3-70b", storage="a90").ratio == "2:1"


def test_a_trace_is_sized_for_its_busiest_minute():
    serving = size(trace=write_trace(), tokens_per_s=None, hit_rate=None).groups[0].serving
    block_gb = 512 * TOKEN_GB
    assert (serving.read_gb_s, serving.write_gb_s) == approx((2 * block_gb / 120, 6 * block_gb / 120))
    assert (serving.peak_read_gb_s, serving.peak_write_gb_s) == approx((2 * block_gb / 60, 4 * block_gb / 60))
    assert (serving.hit_rate, serving.store_tb) == approx((0.25, 4 * block_gb / 1000))


def test_the_store_grows_with_the_rate_and_a_smaller_one_hits_less():
    options = {"trace": write_trace(), "tokens_per_s": None, "requests_per_s": 100 * 4 / 120}
    assert size(**options).groups[0].serving.store_tb == approx(400 * 512 * TOKEN_GB / 1000)
    small = size(**options, kv_size=310 * 512 * 327_680)
    assert small.groups[0].serving.hit_rate == 0.125 and "hit-rate" in codes(small)


def test_a_hit_rate_that_no_store_reaches_is_said_and_saves_no_writes():
    found = size(hit_rate="80%", kv_size="200TB")
    assert "allows for 80 % of that to be read, and also for 63 % to be written" in " ".join(repr(found).split())
    serving = found.groups[0].serving
    assert "no store reaches a hit rate of 80 %" in repr(found)
    assert serving.read_gb_s == approx(0.8 * 65.536) and serving.write_gb_s > 0.6 * 65.536


def test_all_servers_read_the_model_within_the_time_to_start():
    found = size(**NO_CACHE, servers=32, start_time="30s")
    assert need(found, "start time") == approx(32 * WEIGHTS_GB / (28 * 0.95) / (46 * 0.9))
    assert found.limited_by == "start time" and found.start_s < 30 and found.written_tb_per_day is None
    # 141 GB in under a second is more than two links of 400 Gb/s carry.
    too_soon = size(start_time="3s")
    assert (too_soon.arrays, too_soon.limited_by) == (None, "server links")


def test_every_tray_of_a_whole_rack_reads_the_model():
    found = size(**NO_CACHE, server="gb200-nvl72", servers=1)
    assert need(found, "start time") == approx(18 * WEIGHTS_GB / (298 * 0.95) / (46 * 0.9), rel=1e-3)


def test_too_much_traffic_for_the_gpus_or_their_links_is_said():
    assert "at least 7 servers" in repr(size(servers=2, tokens_per_s=400_000))  # 300,000 / (8 x 6,150)
    assert size(servers=1, tokens_per_s=400_000).limited_by == "server links"  # 98 GB/s of writes, on 95
    assert "serving-overload" not in codes(size())
    assert "serving-overload" in codes(size(**NO_CACHE, servers=1, model="kimi-k2"))


def test_loading_that_is_slower_than_recomputing_is_said():
    # Two H100 compute 4.03 GB/s of cache.
    slow, fast = (size(tokens_per_s=100, storage=None, supply=gb_s, servers=1, tier="none") for gb_s in (2, 8))
    assert [x.groups[0].serving.kv_speedup for x in (slow, fast)] == approx([2 / 4.03, 8 / 4.03], rel=0.05)
    assert "slow-kv-loads" in codes(slow) - codes(fast)


def test_training_and_serving_each_leave_room_for_the_other():
    train = {"server": "dgx-h100", "count": 10, "demand": 2.3, "checkpoint": "46GB", "checkpoint_every": 600}
    alone = feedcheck.size(group=[train], storage="a90", checkpoint_time=25)
    both = feedcheck.size(group=[train, CHAT | {"count": 8, "name": "Chat"}], storage="a90", checkpoint_time=25)
    training_busy = 23 / 46 + 460 / 600 / (46 / 3)
    assert need(both, "reads and writes") == approx((training_busy + CHAT_BUSY) / 0.9)
    assert need(both, "checkpoint time") == approx(need(alone, "checkpoint time") + CHAT_BUSY / 0.9)
    assert need(both, "start time") == approx(need(size(), "start time") + training_busy / 0.9)
    assert both.limited_by == "checkpoint time"
    assert any("3.56 for Chat" in limit.arithmetic for limit in both.limits)


def test_only_the_servers_of_a_mix_that_train_a_model_write_its_checkpoint():
    Path("job.toml").write_text('sample_bytes = "1 kB"\ncheckpoint_bytes = "460 GB"\ngpu_rate = 1')
    train = {"server": "dgx-h100", "count": 10, "workload": "job.toml:20%,resnet50:80%", "demand": 2.3}
    both = feedcheck.size(group=[train | {"checkpoint_every": 60}, CHAT | {"count": 8}], storage="a90")
    assert need(both, "reads and writes") == approx((23 / 46 + 460 / 60 / (46 / 3) + CHAT_BUSY) / 0.9)


def test_a_group_inherits_only_the_keys_of_its_kind_of_work():
    groups = [{"count": 2, "workload": "alexnet"}, {"count": 2}]
    found = feedcheck.size(**CHAT, group=groups, cache_share=0.5, storage="a90")
    assert [(bool(x.serving), x.cache_share) for x in found.groups] == [(False, 0.5), (True, 0)]
    assert size(group=[{"count": 8, "kv_size": "0 GB"}]).groups[0].serving.tokens_per_s == 0


def test_a_trace_that_would_store_nothing_is_refused():
    lines = [{"timestamp": ms, "input_length": 200, "hash_ids": [1]} for ms in (0, 9000)]
    Path("short.jsonl").write_text("\n".join(map(json.dumps, lines)))
    with pytest.raises(feedcheck.InputError, match="256 tokens"):
        size(trace="short.jsonl")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"workload": "resnet50"}, "--workload is for training"),
        ({"model": None}, "is for serving. Give --model"),
        ({"servers": None}, "--servers is missing"),
        ({"requests_per_s": 5}, "each set the same thing"),
        ({"server": "dgx-h100:4,dgx-b200:4"}, "one kind of server"),
        ({"hit_rate": 30}, "percentage"),
        ({"kv_size": 20}, "with its unit"),
        ({"kv_size": 0.5}, "with its unit"),
        ({"kv_size": 0}, "--tokens-per-s is for a KV cache"),
        ({"hit_rate": "80%"}, "Give --kv-size or --trace"),
        ({"trace": "none.jsonl"}, "none.jsonl: No such file"),
    ],
)
def test_bad_input_is_refused_with_its_fix(changes, message):
    with pytest.raises(feedcheck.InputError, match=message):
        size(**changes)


def test_a_plan_buys_for_serving_in_the_phase_that_brings_it():
    plan = feedcheck.plan(shipped("sizing") / "examples" / "serving.toml", dataset_size="100TB")
    assert [phase.arrays for phase in plan.phases] == [1, 3]
    answer, _, _ = (plan.save("plan") / "plan.html").read_text().partition("Assumptions and sources")
    assert "After a restart" in answer and "prompt tokens/s" in answer
    assert plan.phases[1].stored_tb > plan.phases[0].stored_tb + plan.sizing.groups[1].serving.store_tb


def test_a_sites_trace_is_found_beside_its_file():
    Path("site").mkdir()
    write_trace("site/t.jsonl")
    keys = 'server = "dgx-h100"\nservers = 2\nstorage = "a90"\nmodel = "llama3-8b"\ntrace = "t.jsonl"\n'
    Path("site/site.toml").write_text(f"{keys}[rack]\npower_kw = 45\n")
    assert feedcheck.plan("site/site.toml").sizing.groups[0].serving.hit_rate == 0.25


def test_a_sites_model_is_a_name_or_a_path_beside_its_file_and_never_both():
    Path("site/qwen3-8b").mkdir(parents=True)
    Path("site/qwen3-8b/config.json").write_text('{"n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257}')
    keys = 'storage = "a90"\n[rack]\npower_kw = 45\n[[group]]\nserver = "dgx-h100"\ncount = 1\nkv_size = 0\n'
    Path("site/site.toml").write_text(f'{keys}model = "./qwen3-8b"')
    assert feedcheck.plan("site/site.toml").sizing.groups[0].serving.kv_bytes_per_token == 2 * 12 * 768 * 2
    Path("site/site.toml").write_text(f'{keys}model = "qwen3-8b"')
    with pytest.raises(feedcheck.InputError, match=r"site/qwen3-8b: exists.*write \./"):
        feedcheck.plan("site/site.toml")


def bench(load="paced", carried=True, lost=0, tests=("kv-cache", "model-load"), **changes):
    """A bench on 2 servers that carried 2 GB/s of loads with 4 of stores, and loaded 100 GB on each in 40 to 50 s."""
    shutil.copytree(STORED / "0.2.0" / "bench", "bench", dirs_exist_ok=True)
    summary = json.loads(Path("bench/summary.json").read_text())
    summary["settings"] |= {"array_cache": 0, "hosts": 2}
    results = {"kv_read_mb_s": 2000, "kv_write_mb_s": 4000, "kv_speedup": 1.5, "kv_hit_rate": 0.1}
    found = [{"name": name, "test": "kv-cache", "value": value} for name, value in results.items()]
    found.append({"name": "model_load_s", "test": "model-load", "value": 45, "interval": [40, 50]})
    summary["measurements"] = [each | changes.get(each["name"], {}) for each in found if each["test"] in tests]
    summary |= {"model_bytes": 100 * 10**9, "model_doubt": None}
    step = {"gpus": 2, "measured_s": 30, "read_mb_s": 2000, "write_mb_s": 4000}
    summary["kv_cache"] = {
        **{"model": "llama3-70b", "bytes_per_token": 327_680, "chunk_bytes": 256 * 327_680, "gpu_model": "H100"},
        **{"prefill_tokens_per_s": 6150, "prefill_source": "", "prefill_assumed": False, "layout": "hashed"},
        "store_bytes": None,
        "steps": [step | {"load": "idle", "speedup": 3}, step | {"load": load, "speedup": 1.5, "carried": carried}],
        "deciding_step": 1,
        "lost_hit_fraction": lost,
    }
    Path("bench/summary.json").write_text(json.dumps(summary))
    return "bench"


@pytest.mark.parametrize("storage", ["a90", None])
def test_a_bench_gives_the_rates_that_it_carried(storage):
    found = size(supply_from=bench(), storage=storage, tokens_per_s=50_000, tier="none")
    assert need(found, "reads and writes") == approx(50_000 * TOKEN_GB * 0.75 / 4 / 0.9)
    assert need(found, "start time") == approx(8 * WEIGHTS_GB / (298 * 0.95) / (200 / 50 * 0.9), rel=1e-3)
    assert found.arrays == math.ceil(3.072 / 0.9) and found.start_s > WEIGHTS_GB / 2
    # The bench's speedup is over one GPU, and the model takes two.
    assert found.groups[0].serving.kv_speedup == approx(0.75) and "slow-kv-loads" in codes(found)


@pytest.mark.parametrize(("test", "gb_s"), [("kv-cache", 2 + 4), ("model-load", 100 / 50)])
def test_no_rating_stands_beside_a_bench_that_has_no_read_test(test, gb_s):
    found = size(supply_from=bench(tests=[test]), tokens_per_s=50_000)
    assert found.supply_gb_s == approx(gb_s) and "46 GB/s" not in repr(found)
    with pytest.raises(feedcheck.InputError, match="no supply for the servers that train"):
        size(supply_from="bench", group=[{"count": 4}, {"count": 4, "workload": "resnet50"}])


def test_a_model_that_two_servers_shared_is_not_counted_twice_for_two_models():
    groups = [{"count": 1}, {"count": 1, "model": "llama3-8b"}]
    found = size(**NO_CACHE, servers=2, group=groups, supply_from=bench())
    assert need(found, "start time") == approx((WEIGHTS_GB + 16.06) / (298 * 0.95) / (100 / 50 * 0.9), rel=1e-3)


def test_a_bench_that_read_little_does_not_limit_the_reads_to_that():
    found = size(supply_from=bench(kv_read_mb_s={"value": 10}), tier="none")
    assert need(found, "reads and writes") == approx(65.536 / 4.01 / 0.9)


def test_a_write_rate_that_slowed_counts_as_it_ended():
    found = size(supply_from=bench(kv_write_mb_s={"slowed_to": 1000}), tier="none")
    assert need(found, "reads and writes") == approx(49.152 / 1 / 0.9)


def test_hits_that_the_bench_lost_are_written_again():
    serving = size(supply_from=bench(lost=0.4)).groups[0].serving
    assert (serving.read_gb_s, serving.write_gb_s) == approx((0.25 * 65.536, 0.85 * 65.536))


def test_a_measured_load_is_slowed_by_traffic_that_the_bench_did_not_have():
    # The idle step's 3 times one GPU is 1.5 times two. This traffic keeps 3.072 of 4 arrays busy.
    found = size(supply_from=bench(carried=False), tokens_per_s=50_000, tier="none")
    assert found.groups[0].serving.kv_speedup == approx(1.5 * (4 - 3.072))


@pytest.mark.parametrize(("times_one_gpu", "is_slower"), [(0.5, True), (1.6, True), (3.15, False)])
def test_the_bench_and_the_sizing_agree_on_whether_loading_beats_recomputing(times_one_gpu, is_slower):
    """The model takes two GPUs, and the bench's speedup is over one."""
    summary = summary_on(fast(stream=times_one_gpu * GPU_BYTES_S), array_cache=0)
    shutil.copytree(STORED / "0.2.0" / "bench", "bench")
    save_summary(Path("bench"), summary)
    found = size(supply_from="bench")
    assert ("slow-kv-loads" in codes(found)) == (summary.results.kv_speedup < 2) == is_slower
    assert is_slower or found.groups[0].serving.kv_speedup == approx(summary.results.kv_speedup / 2)


def test_a_doubt_of_the_bench_stands_in_the_answer():
    assert "Too few" in repr(size(supply_from=bench(kv_speedup={"doubt": "Too few requests were timed."})))


def test_a_benchs_hit_rate_counts_only_for_the_users_own_traffic():
    own, mix = (size(supply_from=bench(x), hit_rate=None).groups[0].serving for x in ("trace", "paced"))
    assert own.hit_rate == 0.1 and mix.hit_rate > 0.3 and own.store_tb == mix.store_tb


@pytest.mark.parametrize("name", ["kv_read_mb_s", "kv_write_mb_s", "model_load_s"])
def test_a_doubtful_figure_is_refused(name):
    with pytest.raises(feedcheck.InputError, match=f"its {name} gives no supply"):
        size(supply_from=bench(**{name: {"doubt": "Its reads were not cold."}}))
