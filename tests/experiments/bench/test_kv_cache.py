"""The kv-cache test: its plan and decision on a model of the storage, and a few real runs."""

import json
import math
import os
import re
from contextlib import nullcontext
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

import feedcheck
from feedcheck.analysis.counters import (
    DELIVERED_BYTES,
    FETCHED_BYTES,
    HOST_BUSY_S,
    READ_BYTES,
    WORKER_CPU_S,
    WRITTEN_BYTES,
)
from feedcheck.base.errors import Fault, InputError
from feedcheck.base.options import fill
from feedcheck.catalogs.kv_mix import Mix
from feedcheck.experiments.bench.answer import answer_of, headline
from feedcheck.experiments.bench.conclude.comparison import BENCHES
from feedcheck.experiments.bench.conclude.summary import conclude
from feedcheck.experiments.bench.evidence import BenchEvidence
from feedcheck.experiments.bench.limits import LIMITS
from feedcheck.experiments.bench.load.folder import MountedFolder
from feedcheck.experiments.bench.load.model import find_model, read_kv_inputs
from feedcheck.experiments.bench.plan import kv_cache as kv_plan
from feedcheck.experiments.bench.plan.kv_cache import measure_kv_cache, prepare_kv_cache
from feedcheck.experiments.bench.plan.kv_jobs import paced_jobs, trace_jobs
from feedcheck.experiments.bench.plan.stages import BenchStages
from feedcheck.experiments.bench.resolve import resolve
from feedcheck.experiments.bench.settings import BenchSettings
from feedcheck.experiments.location import Location, Room
from feedcheck.experiments.readiness import Readiness
from feedcheck.io import loops
from feedcheck.loads import kv_cache
from feedcheck.loads.kv_cache import ChunkStore, Finished, Job, Serving, finished_jobs, take_jobs
from feedcheck.loads.metadata import look_for
from feedcheck.loads.threads import Concurrency, LoadThread
from feedcheck.monitors.machine import describe_machine, usable_cores
from feedcheck.runtime.circumstances import Circumstances, HostReport
from feedcheck.runtime.worker import Worker
from feedcheck.storage.proof import DeviceCount
from tests.experiments.bench.test_conclude import MOUNT, outcome
from tests.rigs.mpi import ranks
from tests.support import FEEDCHECK, cluster_of

#: Llama 3 70B keeps 327,680 bytes a token, and an H100 prefills 6,150 tokens/s.
CHUNK_BYTES, GPU_BYTES_S = 327_680 * 256, 327_680 * 6150
ROOMY = Room(10**15, 10**9)


class ModelStorage:
    """A session. One load gets `stream` bytes a second, and stores queue for `writes` bytes a second.

    Each GPU's traffic lengthens a load by the fraction `crowding`. `bursts_to` is the rate of writes when flat out.
    """

    workers, events, member = 1, None, None

    def __init__(
        self,
        stream,
        writes,
        crowding=0.0,
        bursts_to=None,
        cores=0.0,
        cold=1.0,
        negative_lookup_s=0.0,
        seen=1,
        host_busy=0.0,
    ):
        self.model = SimpleNamespace(**locals())
        self.tell = self.save = lambda *_: None
        self.blaming = nullcontext

    def call(self, call):
        if call.function is take_jobs:
            self.jobs, self.pace, *_ = call.arguments
        return [(True, self.model.negative_lookup_s) if call.function is look_for else getattr(self, "finished", None)]

    def stage(self, load, workers, trace, *_):
        model, jobs, self.finished = self.model, self.jobs, []
        if self.pace == "over and over":
            jobs = list(islice(cycle(jobs), 1000))
        writes = model.bursts_to if model.bursts_to and self.pace != "paced" else model.writes
        stored_bytes = sum(job.chunks for job in jobs if job.is_store) * CHUNK_BYTES
        gpus = stored_bytes / max(job.due_s for job in jobs) / GPU_BYTES_S if self.pace == "paced" else 0
        free_s = 0.0
        for job in jobs:
            if job.is_store:
                free_s = max(free_s, job.due_s) + job.chunks * CHUNK_BYTES / writes
                self.finished.append(Finished(True, job.due_s, free_s - job.due_s, job.chunks))
            else:
                found = int(job.chunks * model.seen)
                wait_s = found * CHUNK_BYTES / model.stream * (1 + model.crowding * gpus)
                self.finished.append(Finished(False, job.due_s, wait_s, found, job.asked, job.chunks, found))
        trace.began_s, trace.ended_s = 1, 1 + max(job.due_s + job.wait_s for job in self.finished)
        read_bytes = sum(job.chunks for job in jobs if not job.is_store) * CHUNK_BYTES
        totals = {READ_BYTES: read_bytes, DELIVERED_BYTES: read_bytes, FETCHED_BYTES: model.cold * read_bytes}
        totals |= {WRITTEN_BYTES: stored_bytes, WORKER_CPU_S: model.cores * (trace.ended_s - 1)}
        totals[HOST_BUSY_S] = model.host_busy * (trace.ended_s - 1)
        trace.note(1, dict.fromkeys(totals, 0))
        trace.note(trace.ended_s, totals)


def prepared(hosts=1, room=ROOMY, **options):
    settings = fill(BenchSettings, {"test": "kv-cache", "model": "llama3-70b", **options})
    bench = resolve("/mnt", settings, cluster_of(hosts))
    return bench, prepare_kv_cache(bench, read_kv_inputs(SimpleNamespace(touching=id), bench.setup), room)


def summary_on(storage, hosts=1, mount=MOUNT, **options):
    bench, kv = prepared(hosts, **options)
    evidence = BenchEvidence([Location("/mnt", mount, DeviceCount(), None)] * hosts, kv_cache=kv, shift=hosts - 1)
    evidence.work_folder = MountedFolder.new_in("/mnt")
    measure_kv_cache(BenchStages(storage, bench, evidence), kv)
    reports = [HostReport(n, describe_machine().changed(hostname=f"node{n}")) for n in range(hosts)]
    return conclude(bench, evidence, Circumstances("out", "2026-01-01T00:00:00+00:00", 60, reports, complete=True))


def verdicts(summary, *promises):
    return [outcome(summary, "kv-cache", f'model = "llama3-70b"\n{promise}') for promise in promises]


def fast(**changes):
    return ModelStorage(**{"stream": 3.15 * GPU_BYTES_S, "writes": 27 * GPU_BYTES_S} | changes)


def test_the_writes_bound_the_gpus_where_loading_stays_the_faster():
    summary = summary_on(fast())
    assert headline(summary) == "MEASURED: Loading is 3.1 times as fast as recomputing, for up to 24 H100"
    results = summary.results
    assert results.kv_write_mb_s == approx(24 * GPU_BYTES_S / 1e6, rel=0.01)
    assert results.kv_hit_rate == approx(0.37, abs=0.02)
    assert results.kv_read_mb_s / results.kv_write_mb_s == approx(0.37 / 0.63, rel=0.1)
    promises = [f"min_kv_max_gpus = {gpus}" for gpus in (24, 26, 30)]
    assert verdicts(summary, *promises) == ["passed", "inconclusive", "failed"]
    promises = "min_kv_speedup = 3", 'min_kv_hit_rate = "50%"', "max_p99_kv_load_s = 20", 'min_kv_write_mb_s = "90GB/s"'
    assert verdicts(summary, *promises) == ["passed", "failed", "passed", "failed"]


def test_the_wait_bounds_the_gpus_where_it_reaches_that_of_recomputing():
    """3.15 / (1 + 0.2 n) is 1 at 10.75 GPUs."""
    summary = summary_on(fast(crowding=0.2))
    assert summary.results.kv_max_gpus in (9, 10) and 1 < summary.results.kv_speedup < 1.15
    assert verdicts(summary, "min_kv_max_gpus = 13") == ["failed"]


@pytest.mark.parametrize(("requests", "utilization"), [(36, 0.4), (100, 0.8), (300, 0.9)])
def test_a_short_windows_loads_wait_as_long_as_those_of_an_endless_run(requests, utilization):
    """At a link that is shared equally, random arrivals of any sizes are slowed by 1 / (1 - utilization)."""
    mix, ticks = Mix.computing(60_000, None), 5000
    loads = [job for job in paced_jobs(mix, requests, 1, utilization) if not job.is_store]
    starts = np.array([job.due_s for job in loads]) * mix.requests_per_s / requests * ticks
    left = np.array([job.chunks for job in loads]) * utilization * ticks / sum(job.chunks for job in loads)
    waited = 0
    for tick in range(2 * ticks):
        busy = (starts <= tick) & (left > 0)
        left[busy] -= 1 / max(1, busy.sum())
        waited += busy.sum()
    assert waited / (utilization * ticks) == approx(1 / (1 - utilization), rel=0.2)


def test_a_growing_backlog_of_writes_is_not_carried_though_loads_are_quick():
    assert 8 <= summary_on(fast(writes=10 * GPU_BYTES_S, bursts_to=27 * GPU_BYTES_S)).results.kv_max_gpus <= 10


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"stream": GPU_BYTES_S / 10}, "loading takes 10.0 times as long as recomputing, even with no other traffic"),
        ({"writes": 0.505 * GPU_BYTES_S}, "the storage carries only 50 % of the traffic of one H100"),
        ({"writes": GPU_BYTES_S / 2, "bursts_to": 3 * GPU_BYTES_S}, "the storage falls behind at the traffic of one"),
    ],
)
def test_offload_that_does_not_pay_says_why_and_passes_no_limit(changes, why):
    summary = summary_on(fast(**changes))
    assert f"Offload does not pay here: {why}" in headline(summary) and summary.results.kv_max_gpus == 0
    assert "passed" not in verdicts(summary, "min_kv_speedup = 1", "max_p99_kv_load_s = 1000")
    assert verdicts(summary, "min_kv_max_gpus = 1") == ["failed"]


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"stream": GPU_BYTES_S / 10}, "One reader must get well over 2,015 MB/s"),
        ({"stream": GPU_BYTES_S}, "One reader must get well over 2,015 MB/s"),
        ({"writes": 1.02 * GPU_BYTES_S}, "writes well over 2,015 MB/s"),
        ({"writes": GPU_BYTES_S / 2, "bursts_to": 3 * GPU_BYTES_S}, "writes well over 2,015 MB/s"),
        ({"writes": GPU_BYTES_S / 2, "cores": min(32, usable_cores())}, "may not be the cause"),
    ],
)
def test_offload_that_is_not_shown_to_pay_says_what_to_try(changes, advice):
    assert advice in answer_of(summary_on(fast(**changes))).next_steps[0].text


def test_one_load_at_a_time_has_one_thread():
    threads = {each.name: each.threads for each in summary_on(fast(writes=GPU_BYTES_S / 2)).measurements}
    assert (threads["kv_speedup"], threads["p99_kv_load_s"], threads["kv_write_mb_s"]) == (1, 1, 32)


def test_gpus_that_were_not_tried_are_not_shown_as_an_interval_and_fail_nothing():
    """The storage carries 27 GPUs, or 28 with the ceiling's margin of 5 %."""
    summary = summary_on(fast(), kv_gpus=3)
    rows = {name: (interval, caveat) for name, _, interval, *_, caveat in answer_of(summary).tables[0].rows}
    assert rows["kv_max_gpus"] == ("-", "28 not ruled out") and " to " in rows["kv_speedup"][0]
    assert rows["kv_write_mb_s"][0] == "-" and re.match("at 3 GPUs; 5[67],... at 28 not", rows["kv_write_mb_s"][1])
    promises = 'min_kv_write_mb_s = "5GB/s"', 'min_kv_write_mb_s = "20GB/s"'
    assert verdicts(summary, *promises) == ["passed", "inconclusive"] and not answer_of(summary).next_steps


def test_a_burst_that_a_later_step_disproved_is_not_the_rate():
    summary = summary_on(fast(writes=GPU_BYTES_S / 2, bursts_to=3 * GPU_BYTES_S))
    assert summary.results.kv_write_mb_s == approx(GPU_BYTES_S / 2e6, rel=0.02)
    assert verdicts(summary, 'min_kv_write_mb_s = "5GB/s"') == ["failed"]
    assert answer_of(summary).lines[-1].endswith("but it fell behind at 1.")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "passed"),
        ({"writes": 16.5 * GPU_BYTES_S}, "inconclusive"),
        ({"writes": 3 * GPU_BYTES_S}, "failed"),
        ({"writes": 10 * GPU_BYTES_S, "bursts_to": 27 * GPU_BYTES_S}, "failed"),
    ],
)
def test_waits_pass_only_at_the_load_that_was_asked_for(changes, expected):
    summary = summary_on(fast(**changes), kv_gpus=16)
    assert verdicts(summary, "min_kv_speedup = 2", "max_p99_kv_load_s = 20") == [expected] * 2


def test_the_headline_says_if_the_gpus_that_hold_the_model_may_recompute_faster():
    """141 GB take two GPUs of 80 GB."""
    summary = summary_on(fast(stream=1.5 * GPU_BYTES_S), prefill_rate=6150)
    assert headline(summary).endswith("against one GPU, and the 2 that hold the model may recompute faster")


@pytest.mark.parametrize(
    ("name", "promised", "options", "said"),
    [
        ("min_kv_hit_rate", 0.8, {}, "hits 3[67]"),
        ("min_kv_hit_rate", 0.3, {}, "^None"),
        ("min_kv_speedup", 2, {"kv_gpus": 2, "duration": 5}, "of the 20 needed. Give --duration 1"),
        ("min_kv_speedup", 2, {"kv_gpus": 2}, "^None"),
        ("max_p99_kv_load_s", 9, {"kv_gpus": 2}, "of the 300 needed"),
        ("max_p99_kv_load_s", 9, {"kv_gpus": 8}, "^None"),
    ],
)
def test_a_limit_that_no_storage_could_pass_is_known_beforehand(name, promised, options, said):
    """An H100 takes 0.8 requests of the mix a second."""
    (bench, kv), limit = prepared(**options), next(each for each in LIMITS if each.name == name)
    assert re.search(said, str(limit.out_of_reach(bench, promised, Readiness(timed_requests=kv.timed_requests))))


@pytest.mark.parametrize(("own", "host_busy"), [(1, 0), (0.3, 0.75)])
def test_a_busy_test_host_gives_a_least_count_and_fails_nothing(own, host_busy):
    summary = summary_on(fast(cores=own * min(32, usable_cores()), host_busy=host_busy))
    assert "for at least 24 H100" in headline(summary) and "CPUs" in summary.kv_cache.host_limit
    assert verdicts(summary, "min_kv_max_gpus = 24", "min_kv_max_gpus = 99") == ["passed", "inconclusive"]


@pytest.mark.parametrize(
    ("storage", "options"),
    [(fast(cold=0.5), {}), (fast(), {"mount": MOUNT.changed(type="nfs4")}), (fast(), {"duration": 0.5})],
    ids=["warm", "unknown array cache", "few requests"],
)
def test_doubtful_evidence_passes_no_limit(storage, options):
    summary = summary_on(storage, **options)
    assert headline(summary).count("perhaps") == 2
    assert verdicts(summary, "min_kv_max_gpus = 1", "min_kv_speedup = 1") == ["inconclusive"] * 2


def test_a_percentile_needs_more_requests_than_a_speedup_and_says_how_to_get_them():
    summary = summary_on(fast(), kv_gpus=2)
    assert "for at least 2 H100" in headline(summary)
    assert verdicts(summary, "min_kv_speedup = 2", "max_p99_kv_load_s = 99") == ["passed", "inconclusive"]
    duration = re.search(r"--duration (\d+)", summary.measurement("p99_kv_load_s").doubt)[1]
    assert verdicts(summary_on(fast(), kv_gpus=2, duration=duration), "max_p99_kv_load_s = 99") == ["passed"]


@pytest.mark.parametrize(("cache", "pool_bytes"), [("2GB", 4e9), ("1TB", 2e12)])
def test_the_pool_has_twice_the_arrays_cache_and_no_more_where_writes_are_slow(cache, pool_bytes, monkeypatch):
    monkeypatch.setattr(BenchStages, "flush_array_cache", lambda stages: None)
    summary = summary_on(fast(writes=1e8), array_cache=cache)
    assert summary.measurement("kv_speedup").working_set_bytes == approx(pool_bytes, rel=0.03)


def test_an_estimated_prefill_rate_is_marked_and_the_users_own_is_not():
    assert headline(summary_on(fast(), gpu_model="b200")).endswith("B200 (at an estimated prefill rate)")
    assert headline(summary_on(fast(), prefill_rate=6150)).endswith("for up to 24 GPUs")


def test_a_missing_name_that_stays_cached_costs_the_hits_that_come_sooner():
    """In Mooncake's trace, half of the hits come within about two minutes of the chunk's last use."""
    summary = summary_on(fast(negative_lookup_s=60), hosts=2)
    assert 0.25 < summary.results.kv_hit_rate < 0.35
    assert "lookupcache=positive" in next(each.message for each in summary.warnings if each.code == "lost-hits")
    lost = summary.kv_cache.lost_hit_fraction
    assert summary.results.kv_speedup == approx(1 / ((1 - lost) / 3.15 + lost)) and lost > 0.05


def test_offload_does_not_pay_where_every_hit_is_lost():
    summary = summary_on(fast(negative_lookup_s=math.inf), hosts=2)
    assert "does not pay" in headline(summary) and "100 % of the hits lost" in headline(summary)
    assert verdicts(summary, "min_kv_max_gpus = 1", "min_kv_speedup = 2") == ["failed"] * 2


@pytest.mark.parametrize("has_trace", [True, False])
def test_chunks_that_are_not_found_lighten_the_load_so_nothing_passes(has_trace):
    summary = summary_on(fast(seen=0.5), **({"trace": conversations(30, 50_000)} if has_trace else {}))
    assert "hits lost" in headline(summary) and "falls behind" not in headline(summary)
    assert verdicts(summary, "min_kv_speedup = 1.1", "min_kv_write_mb_s = 1") == ["inconclusive"] * 2


def test_a_comparison_takes_no_longer_wait_for_a_loss_if_the_load_was_higher():
    def findings(before, after):
        return {change.metric: change.finding for change in BENCHES.changes(summary_on(before), summary_on(after))}

    same = findings(fast(), fast())
    assert len(same) == 6 and same["kv_max_gpus"] == same["kv_speedup"] == "noise"
    more = findings(fast(crowding=0.02, writes=9 * GPU_BYTES_S), fast(crowding=0.02))
    assert more["kv_max_gpus"] == "higher" and "kv_speedup" not in more
    slow = findings(fast(), fast(stream=GPU_BYTES_S / 2))
    assert slow["kv_max_gpus"] == slow["kv_speedup"] == "lower"


def write_trace(*requests):
    """Takes each request's time in ms, and its blocks of 512 tokens."""
    lines = (json.dumps({"timestamp": ms, "input_length": 512 * len(ids), "hash_ids": ids}) for ms, ids in requests)
    Path("trace.jsonl").write_text("\n".join(lines))
    return os.path.abspath("trace.jsonl")


def conversations(count, pause_ms):
    """Each has two turns. Of their five blocks, two are hits."""
    firsts = [(n, [10 * n, 10 * n + 1]) for n in range(count)]
    return write_trace(*firsts, *((pause_ms + n, [*ids, 10 * n + 2]) for n, ids in firsts))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"model": None}, "needs a folder, and a model's name"),
        ({"test": "read", "kv_size": "1TB", "model": None}, "--kv-size is for the test kv-cache"),
        ({"gpu_model": "h1000"}, "--gpu-model: 'h1000' is not known"),
        ({"kv_size": "10MB"}, "more than --kv-size"),
        ({"threads": 512}, "Give --threads 102 or less"),
        ({"size": "1GB"}, "Give --size 8.1"),
        ({"room": Room(10**9, None)}, "needs 8.2.* GB, and 1 GB is free"),
        ({"room": Room(10**12, None), "array_cache": "1TB"}, "must outgrow the array's cache"),
        ({"trace": True, "room": Room(10**10, None)}, "or a --kv-size like 1GB"),
        ({"trace": True, "room": Room(10**11, None)}, "To allow that, give --kv-size 18"),
        ({"trace": True, "room": Room(10**12, 100)}, "Raise the volume's limit on files"),
        ({"trace": True, "duration": 1}, "nothing would be loaded"),
        ({"trace": True, "kv_gpus": 4}, "Drop one of them"),
    ],
)
def test_what_cannot_be_run_is_refused_with_its_fix(options, said):
    with pytest.raises(InputError, match=said):
        prepared(**options | ({"trace": conversations(30, 5000)} if "trace" in options else {}))


def test_a_trace_may_take_the_room_that_is_given_but_only_so_many_chunks(monkeypatch):
    trace = conversations(30, 5000)
    assert prepared(trace=trace, room=Room(10**11, None), kv_size="19GB")[1].timed_requests[0] == 30
    monkeypatch.setattr(kv_plan, "_MOST_TRACE_CHUNKS", 299)
    with pytest.raises(InputError, match="asks for 300 chunks"):
        prepared(trace=trace)


def test_a_config_is_not_taken_for_damaged_weights():
    with pytest.raises(InputError, match="--test kv-cache"):
        find_model(None, "/models/config.json")


def test_a_name_keeps_its_precision():
    bench, kv = prepared(model="DeepSeek-V3-BF16")
    assert bench.setup.model_name == "deepseek-v3-bf16"
    assert bench.setup.model_bytes == kv.model.weight_bytes == approx(2 * 671e9, rel=0.01)


def test_a_trace_that_the_arrays_cache_could_serve_is_not_vouched_for():
    trace = conversations(30, 5000)
    assert "may still hold 100 %" in prepared(trace=trace, array_cache="1TB")[1].cache_reservation
    assert prepared(trace=trace, array_cache="200MB")[1].cache_reservation is None


def test_another_host_stores_a_traces_chunks_than_the_one_that_looked_for_them_and_loads_them():
    jobs = list(trace_jobs(prepared(trace=conversations(6, 100))[1].trace, math.inf, None, hosts=3, shift=1))
    storers = {chunk: job.rank for job in jobs if job.is_store for chunk in job.ids}
    loaded = [(job.rank, storers[chunk]) for job in jobs if not job.is_store for chunk in job.ids[: job.chunks]]
    assert len(loaded) == 24 and set(loaded) == {(0, 1), (1, 2), (2, 0)}


@pytest.fixture
def serve(tmp_path):
    """Does jobs on one real thread."""
    worker = Worker(0, 0, 1, SimpleNamespace(send=id), [], tmp_path, Event())
    os.mkdir((folder := MountedFolder.new_in(str(tmp_path))).path)

    def serve(*jobs, pace="once", **changes):
        take_jobs(worker, jobs, pace, 1, 8192)
        Serving(replace(serve.store, **changes)).work(LoadThread(worker=worker, number=0, concurrency=Concurrency(1)))
        return finished_jobs(worker)

    serve.store = ChunkStore(folder, 8192, flat=False, direct=False)
    return serve


@pytest.mark.parametrize("compiled", [True, False])
def test_a_load_stops_at_the_first_missing_chunk_and_sees_wrong_data(serve, compiled, monkeypatch):
    if not compiled:
        monkeypatch.setattr(loops, "are_built", lambda: False)
    stored, loaded = serve(Job(True, 3, ids=[1, 2, 4]), Job(False, 4, 4, ids=[1, 2, 3, 4]))
    assert (stored.moved, loaded.moved, loaded.found, loaded.expected) == (3, 2, 2, 4)
    with open(serve.store.place_of(2)[0], "r+b") as file:
        os.pwrite(file.fileno(), b"wrong", 5000)
    with pytest.raises(Fault, match="at byte 4,096 is not what was written"):
        serve(Job(False, 2, 2, ids=[1, 2]))


def test_made_up_chunks_stay_within_their_room_and_buffered_ones_are_synced(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fdatasync", (synced := []).append)
    serve(Job(True, 9), kept_chunks=2, flat=True)
    assert (len(list(tmp_path.glob("*/kv.*/*.bin.*"))), len(synced)) == (2, 9)


def test_a_chunk_that_lands_after_its_eviction_is_deleted_later_with_its_folder(serve, tmp_path):
    def store(chunk, *evicted):
        return Job(True, 1, ids=[chunk], evicted=evicted)

    serve(store(2, 1))
    os.makedirs(os.path.dirname(late := serve.store.place_of(1)[0]))
    Path(late).touch()
    serve(store(3, 2), store(4, 5), store(5, 3), store(6, 4))
    assert {str(path) for path in tmp_path.glob("*/kv.*/*/*/*")} == {serve.store.place_of(n)[0] for n in (5, 6)}
    assert len(list(tmp_path.glob("*/kv.*/*/*"))) == 2


def test_a_wait_counts_from_when_it_was_due_and_a_long_backlog_is_given_up(serve, monkeypatch):
    serve(Job(True, 1, ids=[1]))
    assert serve(Job(False, 1, 1, due_s=-5, ids=[1]), pace="paced")[0].wait_s > 4.9
    monkeypatch.setattr(kv_cache, "_MOST_BACKLOG_S", 1)
    assert serve(Job(False, 1, 1, due_s=-5, ids=[1]), pace="paced") == []


def tiny_model():
    """It keeps 256 bytes a token, so a chunk has 64 KiB."""
    config = {"num_hidden_layers": 1, "hidden_size": 64, "num_attention_heads": 1, "vocab_size": 100}
    Path("config.json").write_text(json.dumps(config))
    return os.path.abspath("config.json")


def test_a_real_run_moves_the_bytes_that_it_claims_and_leaves_nothing(slow_storage, store):
    """A load gets under 6.6 MB/s, and the GPU prefills 256 MB/s."""
    with slow_storage(store, 50, write_rate=50, read_ms=10) as storage:
        options = {"model": tiny_model(), "prefill_rate": 10**6, "duration": 0.3, "threads": 4, "array_cache": 0}
        found = feedcheck.bench(storage.path, test="kv-cache", progress=False, **options)
    assert (found.results.kv_max_gpus, found.kv_cache.pays) == (0, False) and found.results.kv_speedup < 0.026
    assert {each.cold_fraction for each in found.measurements if each.name != "kv_hit_rate"} == {1}
    assert (found.bytes_read, found.bytes_written) == approx((storage.bytes_served, storage.bytes_written), abs=20_000)
    assert "Loading against recomputing" in found.report().read_text() and not any(store.iterdir())


@pytest.mark.slow
def test_two_servers_replay_a_trace_through_one_folder(store):
    options = ["--model", tiny_model(), "--trace", conversations(4, 5000), "--kv-layout", "flat", "--mpi", "--json"]
    with ranks(*[[*FEEDCHECK, "bench", store, *options, "--out", "out"]] * 2) as job:
        printed, said = job.communicate(timeout=90)
    assert job.returncode == 0, said
    summary = json.loads(printed)
    assert (summary["results"]["kv_hit_rate"], summary["results"]["kv_max_gpus"]) == (0.4, None)
    assert (summary["bytes_read"], summary["bytes_written"]) == (16 << 16, 24 << 16) and not any(store.iterdir())
