"""Whole runs on storage whose limits are known: one for each reader and each cause, and more under `make test-slow`.

Their margins are wide. `benchmarks/accuracy.py` holds the tight ones.
"""

import json
import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck.experiments.training.plan.run import measure
from tests.brief import command_for, points_and_causes, points_and_ceiling, run_briefly
from tests.rigs.slow_storage import NOBODY, as_nobody, warm
from tests.support import FEEDCHECK, READERS, SAMPLE_BYTES, files_in

#: Four GPUs that need 68.6 MB/s, in steps of 0.1 s.
LOAD = {"gpus": 4, "gpu_rate": 156.25, "batch_size": 16}
DEMAND_MB_S = 4 * 156.25 * SAMPLE_BYTES / 1e6


@pytest.mark.parametrize("reader", [*READERS[:2], *(pytest.param(x, marks=pytest.mark.slow) for x in READERS[2:])])
def test_half_the_bandwidth_is_half_the_utilization_though_cached_and_not_ours(slow_storage, shards, reader):
    with slow_storage(shards, DEMAND_MB_S / 2) as storage, tempfile.TemporaryDirectory() as out:
        os.chown(out, NOBODY, NOBODY)
        warm(storage.path)
        options = f"--gpus 4 --gpu-rate 156.25 --batch-size 16 --threads 2 --duration 5 --json --out {out}"
        command = [*FEEDCHECK, "run", storage.path, *options.split()]
        if reader != "native":
            # The ceiling is the native reader's, whichever reader is tested.
            duration_s = 10 if reader == "tfdata" else 5  # It delivers in bursts.
            command = command_for(storage.path, reader=reader, threads=2, duration=duration_s, out=out, **LOAD)
        run = json.loads(subprocess.check_output(as_nobody(command)))
    assert (run["verdict"], run["complete"]) == ("starved", True)
    assert run["points"][0]["utilization"] == approx(0.5, abs=0.1)
    assert run["points"][0]["read_mb_s"] == approx(DEMAND_MB_S / 2, rel=0.2)
    if reader == "native":
        assert run["ceiling_mb_s"] == approx(DEMAND_MB_S / 2, rel=0.15)
        assert run["max_gpus"] in (1, 2) and run["causes"] == ["bandwidth"]


@pytest.mark.parametrize(
    ("reader", "data"),
    [
        ("native", "shards"),
        pytest.param("dali", "images", marks=pytest.mark.slow),
        pytest.param("tfdata", "images", marks=pytest.mark.slow),
    ],
)
def test_ample_bandwidth_is_fed_and_the_server_did_send_the_bytes(slow_storage, reader, data, request):
    with slow_storage(request.getfixturevalue(data), 2.5 * DEMAND_MB_S) as storage:
        run = feedcheck.run(storage.path, reader=reader, **LOAD)
    assert (run.verdict, run.cause, run.scope) == ("fed", None, "storage")
    assert run.points[0].read_mb_s == approx(DEMAND_MB_S, rel=0.15)
    assert 7 <= run.max_gpus <= 12
    claimed = sum(row["read_mb_s"] * row["span_s"] * 1e6 for row in run.timeline().to_pylist())
    assert storage.bytes_served >= 0.97 * claimed > 0


@pytest.mark.slow
def test_gpus_in_several_workers_step_together_and_share_one_limit(slow_storage, shards):
    load = LOAD | {"gpus": [1, 4], "reader": "torch", "threads": 2, "duration": 4}
    with slow_storage(shards, 0.6 * DEMAND_MB_S) as storage:
        run = run_briefly(storage.path, measure, lambda run: replace(run, workers=3), **load)
    assert [point.verdict for point in run.points] == ["fed", "starved"]
    assert run.points[1].utilization == approx(0.6, abs=0.1)
    assert run.points[1].measured_s == approx(4, abs=1)
    assert run.ceiling_mb_s == approx(0.6 * DEMAND_MB_S, rel=0.15)


@pytest.mark.parametrize("reader", ["native", pytest.param("dali", marks=pytest.mark.slow)])
def test_slow_opens_are_latency_and_the_advised_threads_cure_it(slow_storage, images, reader):
    load = LOAD | {"gpus": 2, "gpu_rate": 250, "reader": reader}
    with slow_storage(images, open_ms=20) as storage:
        run = run_briefly(storage.path, points_and_causes, threads=2, duration=2, **load)
        assert (run.verdict, run.cause) == ("starved", "latency")
        assert run.points[0].utilization == approx(2 / 0.020 / 250, abs=0.1)
        assert f"--threads {run.points[0].advised_threads}" in repr(run)
        assert run_briefly(storage.path, threads=run.points[0].advised_threads, duration=3, **load).verdict == "fed"


@pytest.mark.parametrize("reader", ["native", pytest.param("tfdata", marks=pytest.mark.slow)])
def test_decoding_on_too_few_cores_is_cpu(shards, reader):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        run = run_briefly(
            shards, points_and_causes, reader=reader, decode="cpu", duration=2, **LOAD | {"gpus": 1, "gpu_rate": 2000}
        )
    finally:
        os.sched_setaffinity(0, cores)
    assert (run.verdict, run.cause) == ("starved", "cpu")
    assert run.scope == ("storage" if reader == "native" else "pipeline")


@pytest.mark.slow
def test_dali_reads_loose_images_cold_from_a_disk_that_wants_alignment(images):
    point = run_briefly(images, reader="dali", duration=2, **LOAD | {"gpus": 1}).points[0]
    assert point.cold_fraction > 0.8


def test_data_in_ram_is_never_fed_even_behind_links_on_a_disk(in_ram):
    Path("links").mkdir()
    for path in files_in(in_ram):
        Path("links", path.name).symlink_to(path)
    for data in (in_ram, "links"):
        run = feedcheck.run(data, duration=1.2, **LOAD)
        assert (run.verdict, run.max_gpus, run.ceiling_mb_s) == ("inconclusive", None, None)
        assert "tmpfs" in repr(run)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reader", "files", "limit"),
    [("tfdata", 1, 0.4), ("dali", 2, 0.4), ("dali", 4, 0.7), ("tfdata", 16, 0.7), ("native", 1, 0.4)],
)
def test_few_and_small_shards_do_not_hide_starving(slow_storage, few_shards, reader, files, limit):
    """Left alone, ranks share fetches, reopen files before they are evicted, or stay within one chunk."""
    Path("data").mkdir()
    for number, path in enumerate(files_in(few_shards)):
        with open(f"data/{number % files}", "ab") as shard:
            shard.write(path.read_bytes())
    with slow_storage(Path("data").absolute(), limit * DEMAND_MB_S) as storage:
        run = run_briefly(storage.path, reader=reader, **LOAD)
    assert (run.verdict, run.points[0].utilization) == ("starved", approx(limit, abs=0.15))


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["dali", "tfdata"])
def test_full_prefetch_queues_do_not_hide_a_small_shortfall(slow_storage, shards, reader):
    with slow_storage(shards, 0.86 * DEMAND_MB_S) as storage:
        # A large read counts when it ends, which can flatter so short a time. Every real run holds it to the ceiling.
        short = run_briefly(storage.path, points_and_ceiling, reader=reader, duration=3, **LOAD)
        until_clear = run_briefly(storage.path, reader=reader, **LOAD)
    assert short.verdict in ("starved", "inconclusive")
    assert (until_clear.verdict, until_clear.points[0].utilization) == ("starved", approx(0.86, abs=0.04))


@pytest.mark.parametrize(
    ("reader", "verdict"), [("native", "starved"), pytest.param("dali", "inconclusive", marks=pytest.mark.slow)]
)
def test_without_o_direct_rereading_is_never_fed(slow_storage, few_shards, reader, verdict):
    def buffered(run):
        return replace(run, choice=replace(run.choice, reader=replace(run.reader, direct=False)))

    with slow_storage(few_shards, DEMAND_MB_S / 2) as storage:
        run = run_briefly(storage.path, adapt=buffered, reader=reader, duration=2, **LOAD)
    assert (run.verdict, run.cold_reads.method) == (verdict, "evict")


@pytest.mark.slow
def test_the_first_epoch_is_cold_and_decides_and_the_second_is_warm(slow_storage, shards):
    with slow_storage(shards, DEMAND_MB_S / 2) as storage:
        warm(storage.path)
        run = run_briefly(storage.path, epochs=2, threads=2, **LOAD)
    cold, later = run.points[0].epochs
    assert run.verdict == "starved"
    assert cold.samples == later.samples == run.dataset.samples
    assert cold.utilization == approx(0.5, abs=0.12) and cold.cold_fraction > 0.8
    assert later.utilization > 0.85 and later.cold_fraction < 0.2


@pytest.mark.slow
def test_the_search_finds_the_most_gpus_that_stay_fed(slow_storage, shards):
    with slow_storage(shards, 3.5 * 0.9 * DEMAND_MB_S / 4) as storage:
        run = feedcheck.run(storage.path, duration=3, gpus_per_server=2, threads=2, **LOAD | {"gpus": "max"})
    assert (run.max_gpus, run.max_servers, run.max_gpus_confirmed, run.max_gpus_limit) == (3, 1, True, "storage")
    assert repr(run).startswith("FEEDS 3 GPUs")


@pytest.mark.slow
def test_a_slow_mirror_holds_back_the_gpus_on_a_fast_one(slow_storage, shards):
    with slow_storage(shards, 2 * DEMAND_MB_S) as fast, slow_storage(shards, DEMAND_MB_S / 4) as slow:
        run = feedcheck.run([fast.path, slow.path], mirrors=True, duration=3, threads=2, **LOAD)
    assert (run.verdict, run.cause) == ("starved", "bandwidth") and run.max_gpus < 3
    assert run.points[0].utilization == approx(0.5, abs=0.12)
    assert [mirror.share for mirror in run.points[0].mirrors] == approx([0.5, 0.5], abs=0.05)
    assert any(warning.code == "slow-mirror" and str(slow.path) in warning.message for warning in run.warnings)
