"""Real PyTorch jobs on slow storage, over the stand-in NVML. Each asks for 100 pictures a second, or 11 MB/s."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from tests.rigs import torch_job_path
from tests.rigs.fake_nvidia import H100
from tests.rigs.slow_storage import as_nobody
from tests.support import cli, wait_until

pytest.importorskip("torchvision")


@pytest.fixture(autouse=True)
def one_gpu(fake_gpus):
    fake_gpus.install(H100 | {"utilization": 0})
    return fake_gpus


def job(data, *options):
    return [sys.executable, "-W", "ignore", torch_job_path, data, *map(str, options)]


def watch(*words):
    """Only a new process finds the stand-in."""
    return feedcheck.load(json.loads(cli("watch", "--json", *words).stdout)["folder"])


def watched(data, *options):
    return watch(data, "--", *job(data, *options))


@pytest.mark.slow
def test_too_few_workers_are_found_without_root_and_the_advice_cures_them(slow_storage, images, one_gpu):
    for folder in (Path.cwd(), one_gpu.folder / "0"):
        folder.chmod(0o777)
    with slow_storage(images, open_ms=40) as storage:
        command = [sys.executable, "-m", "feedcheck", "watch", storage.path, "--out", "slow", "--"]
        done = subprocess.run(as_nobody([*command, *job(storage.path)]), capture_output=True, text=True, env=_home())
        slow = feedcheck.load("slow")
        assert (slow.verdict, slow.cause, slow.workers) == ("starved", "latency", 2), done.stderr
        # A worker gives at most 25 pictures a second, so it takes more than 4.
        assert 5 <= slow.advised_threads <= 10 and f"num_workers={slow.advised_threads}" in done.stderr
        cured = watched(storage.path, "--workers", slow.advised_threads)
    assert cured.cause is None and cured.utilization > 0.8  # 0.94 on a quiet host
    gain = feedcheck.compare(slow, cured)
    assert gain.comparisons[0].changes[0].finding == "higher" and "utilization is" in repr(gain)
    assert ("job: workers", "2") in [(each.name, each.before) for each in gain.comparisons[0].differences]
    with pytest.raises(feedcheck.InputError, match="what the job got and not what it needs"):
        feedcheck.size(demand_from=slow)


def _home():
    return os.environ | {"HOME": str(Path.cwd()), "USER": "nobody"}


@pytest.mark.bench
def test_a_job_that_was_started_elsewhere_is_found_and_set_against_an_earlier_runs_ceiling(slow_storage, images):
    with (
        tempfile.TemporaryDirectory(dir=images.parent) as scratch,
        slow_storage(images.parent, mb_s=5, write_rate=50) as storage,
    ):
        data = storage.path / images.name
        folder = storage.path / Path(scratch).name
        bench = feedcheck.bench(folder, test="read", size="20MB", threads=4, duration=2, array_cache=0)
        with subprocess.Popen(job(data, "--workers", 4, "--seconds", 60)) as training:
            try:
                wait_until(lambda: int(Path(os.environ["FAKE_NVIDIA"], "0", "utilization").read_text()))
                run = watch(data, "--duration", 6)
            finally:
                training.terminate()
    assert (run.cause, run.workers, run.supply.run) == ("bandwidth", 4, str(bench.folder))
    assert run.demand_mb_s == approx(11, rel=0.3) and run.advised_threads is None


@pytest.mark.bench
def test_a_worker_that_decodes_all_the_time_is_the_cpu(slow_storage, images):
    with slow_storage(images) as storage:
        run = watched(storage.path, "--workers", 1, "--decode-ms", 25)
    assert (run.verdict, run.cause) == ("starved", "cpu")


@pytest.mark.bench
def test_checkpoints_are_writes_with_their_share_of_the_time(slow_storage, images, disk):
    with (
        tempfile.TemporaryDirectory(dir=disk) as folder,
        slow_storage(folder, write_rate=20) as storage,
    ):
        run = watched(images, "--seconds", 8, "--pause-every", 2, "--checkpoint", storage.path / "model.pt")
    # Each 40 MB take 2 s, after 2 s of training.
    assert run.cause == "writes" and run.checkpoint_fraction == approx(0.42, abs=0.15)
    assert run.write_mb_s * run.elapsed_s == approx(storage.bytes_written / 1e6, rel=0.15)


def test_a_job_that_only_sleeps_is_not_starved_and_its_imports_are_not_reads(slow_storage, images):
    with slow_storage(images) as storage:
        run = watched(storage.path, "--pause-every", 1.5, "--sleep", 2)
    assert (run.verdict, run.cause) == ("inconclusive", None) and "Look elsewhere" in run.reason
    assert run.read_mb_s * run.elapsed_s == approx(storage.bytes_served / 1e6, rel=0.15)


@pytest.mark.bench
def test_mapped_reads_are_counted(slow_storage, disk):
    with tempfile.TemporaryDirectory(dir=disk) as folder:
        Path(folder, "rows.arrow").write_bytes(os.urandom(60_000_000))
        with slow_storage(folder, mb_s=20) as storage:
            run = watched(storage.path, "--mapped", "rows.arrow", "--rate", 1000)
    # Other tests fill and empty the page cache meanwhile, which blurs this estimate.
    assert 0.5 < run.read_mb_s * run.elapsed_s / (storage.bytes_served / 1e6) < 2.5


def test_the_one_rank_whose_files_are_slow_is_named_with_them(slow_storage, images, disk):
    store = disk / "ranks"
    for rank in (0, 1):
        (folder := store / f"rank{'ab'[rank]}" / "class").mkdir(parents=True)
        for number, path in enumerate(sorted(images.rglob("*.JPEG"))[:100]):
            os.link(path, folder / f"{2 * number + 1 - rank}.JPEG")
    with slow_storage(store, 100, slow_every=2, slow_rate=3) as storage:
        # Rank 0's GPU would only spin. Its gauge is a spare one, so that the watched GPU is the starved rank's.
        Path("spare/0").mkdir(parents=True)
        first, second = (shlex.join(map(str, job(storage.path / name))) for name in ("ranka", "rankb"))
        both = f"export WORLD_SIZE=2; RANK=0 FAKE_NVIDIA=spare {first} & RANK=1 {second}; wait"
        run = watch(storage.path, "--", "sh", "-c", both)
    assert (run.verdict, run.starved_rank) == ("starved", 1) and "rankb/class" in repr(run)
