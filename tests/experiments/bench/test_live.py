"""Real benches on the rig. `benchmarks/bench_accuracy.py` has the tight margins."""

import json
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck.experiments.bench.load.safetensors import header_page
from tests.rigs.mpi import ranks
from tests.rigs.slow_storage import as_nobody, warm
from tests.support import FEEDCHECK, cli, start, wait_until


def bench(folder, **options):
    return feedcheck.bench(folder, progress=False, **options)


def codes(result):
    return [warning.code for warning in result.warnings]


def data_files(folder):
    with suppress(OSError):
        return [path for path in Path(folder).glob("*/server-0*/data-*") if path.stat().st_size]
    return []


def test_the_rates_and_times_are_the_rigs_and_so_are_the_bytes(slow_storage, store):
    with slow_storage(store, 60, write_rate=40, read_ms=10) as storage:
        found = bench(
            storage.path, test="write,read,random-read,checkpoint", threads=4, duration=1, size="32MB", repeats=1
        )
    truth = {"write_mb_s": 40, "read_mb_s": 60, "read_ops_s": 400, "checkpoint_s": 0.8, "restore_s": 32 / 60}
    assert {name: found.results[name] for name in truth} == approx(truth, rel=0.3)
    assert (found.bytes_read, found.bytes_written) == approx((storage.bytes_served, storage.bytes_written), rel=0.01)
    assert found.results.p99_read_ms > 10 and "small-dataset" in codes(found)
    assert feedcheck.load(found.folder).table()["name"].to_pylist()[0] == "write_mb_s"


def test_threads_are_raised_until_they_hide_the_latency(slow_storage, store):
    """The link carries 244 reads a second, and a thread makes 50."""
    with slow_storage(store, 1, write_rate=400, read_ms=20) as storage:
        found = bench(storage.path, test="random-read", duration=1, size="8MB")
    assert found.results.read_ops_s == approx(244, rel=0.2) and found.measurements[0].threads >= 8
    assert "Rate against concurrency" in (found.folder / "report.html").read_text()


def test_stats_go_to_the_server_though_the_kernel_has_them_cached_and_a_local_disk_is_said_not_to(slow_storage, store):
    with slow_storage(store, write_rate=400, lookup_ms=10) as storage:
        found = bench(storage.path, test="metadata", threads=2, duration=0.3)
    assert 100 < found.results.stat_ops_s <= 200 and 40 < found.results.one_folder_create_ops_s <= 100
    assert [each.name for each in found.measurements if each.doubt] == [] and len(found.measurements) == 10
    local = bench(store, test="metadata", threads=1, duration=0.1)
    assert [each.name for each in local.measurements[:5] if each.doubt] == ["stat_ops_s", "open_ops_s", "list_ops_s"]


def test_a_warm_model_on_a_read_only_mount_is_loaded_cold_both_ways_without_root(slow_storage, disk):
    (model := disk / "model").mkdir()
    (model / "model.safetensors").write_bytes(header_page(20_480_000) + os.urandom(20_480_000 - 4096))
    with slow_storage(model, 40) as storage, tempfile.TemporaryDirectory() as out:
        warm(storage.path)
        os.chmod(out, 0o777)
        command = [*FEEDCHECK, "bench", storage.path, "--model", storage.path, "--repeats=1", "--json", "--out", out]
        found = json.loads(subprocess.check_output(as_nobody(command)))
        refused = cli("bench", storage.path, "--test", "write")
    assert [0.45 < each["value"] < 1.5 and each["cold_fraction"] for each in found["measurements"]] == [1, 1, 1]
    assert refused.returncode == 2 and "cannot be written" in refused.stderr


def test_a_spec_passes_and_fails_by_the_rigs_rate(slow_storage, store):
    """The model's 8 MB take 0.2 s to read."""
    with slow_storage(store, 40, write_rate=40) as storage:
        Path("spec.toml").write_text(
            f'data = "{storage.path}"\n[[check]]\nname = "w"\ntest = ["write", "model-load"]\n'
            'threads = 2\nduration = 1\nsize = "8MB"\nrepeats = 3\nmin_write_mb_s = 15\nmax_model_load_s = "50ms"'
        )
        result = feedcheck.accept("spec.toml", progress=False)
    assert [limit.outcome for limit in result.checks[0].limits] == ["passed", "failed"]
    assert "min_write_mb_s" in Path(result.folder, "sign-off.html").read_text()


@pytest.mark.parametrize("test", ["read", "random-read"])
def test_data_that_changes_on_the_server_is_a_fault(slow_storage, store, test):
    with slow_storage(store, 50, write_rate=400) as storage:
        job = start("bench", storage.path, "--test", test, "--threads", 1, "--size", "2MiB", "--duration", 60)
        wait_until(lambda: any(path.stat().st_size == 2 << 20 for path in data_files(store)))
        with data_files(store)[0].open("r+b") as file:
            file.seek(1_500_000)
            flipped = bytes([file.read(1)[0] ^ 1])
            file.seek(1_500_000)
            file.write(flipped)
        _, said = job.communicate(timeout=50)
    assert job.returncode == 4 and "at byte 1,499,136 is not what was written" in said


def test_a_signal_leaves_nothing_and_the_next_bench_removes_only_what_a_killed_one_left(store):
    (theirs := store / "feedcheck-bench-0123456789ab").mkdir()
    for number in (signal.SIGKILL, signal.SIGTERM):
        earlier = set(data_files(store))
        job = start("bench", store, "--test", "write", "--threads", 1, "--size", "4MB", "--duration", 60, "--json")
        wait_until(lambda earlier=earlier: set(data_files(store)) - earlier)
        job.send_signal(number)
        printed, _ = job.communicate(timeout=30)
    assert job.returncode == 130 and "leftover-removed" in [each["code"] for each in json.loads(printed)["warnings"]]
    theirs.rmdir()


def test_a_disk_that_fills_meanwhile_is_a_fault_and_is_left_as_it_was(slow_storage, store):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40M", "tmpfs", store], check=True)
    try:
        with slow_storage(store, write_rate=10) as storage:
            job = start("bench", storage.path, "--checkpoint", "30MB")
            wait_until(lambda: list(store.glob("*/server-0*/checkpoint*")))
            (store / "other").write_bytes(bytes(20_000_000))
            _, said = job.communicate(timeout=50)
        assert job.returncode == 4 and "No space left" in said and os.listdir(store) == ["other"]
    finally:
        subprocess.run(["umount", "-l", store], check=True)


@pytest.mark.bench
def test_a_mount_that_hangs_is_named_and_is_tidied_once_it_answers(slow_storage, store):
    with slow_storage(store, write_rate=20) as storage:
        job = start("bench", storage.path, "--test", "write", "--duration", 60, "--timeout", 2)
        wait_until(lambda: data_files(store))
        storage.hang()
        printed, said = job.communicate(timeout=50)
        storage.resume()
        wait_until(lambda: not os.listdir(store), 20)
    assert job.returncode == 4 and "gave no answer for 2 s" in said and "removes it as soon as" in printed


def test_two_ranks_share_the_rate_and_read_each_others_files(slow_storage, store):
    options = "--test write,read,visibility --threads 2 --duration 1 --repeats 1 --mpi --json --out out"
    with (
        slow_storage(store, 60, write_rate=40) as storage,
        ranks(*[[*FEEDCHECK, "bench", storage.path, *options.split()]] * 2) as job,
    ):
        printed, said = job.communicate(timeout=90)
    assert job.returncode == 0, said
    writes, reads, visible = json.loads(printed)["measurements"][:3]
    assert (writes["value"], reads["value"], reads["cold_fraction"]) == approx((40, 60, 1), rel=0.3)
    assert [each["value"] for each in reads["servers"]] == approx([30, 30], rel=0.4)
    assert visible["value"] < 1 and "share one machine" in visible["doubt"]
    assert "Each server's share" in Path("rank0/out/report.html").read_text()


@pytest.mark.parametrize("engine", ["aio", "io_uring"])
def test_a_queue_hides_the_latency_and_its_reads_are_proven_cold(slow_storage, store, engine):
    """Eight reads in flight, of 20 ms each, make 400 a second."""
    with slow_storage(store, 100, write_rate=400, read_ms=20) as storage:
        found = bench(storage.path, test="random-read", engine=engine, threads=1, queue_depth=8, duration=1, size="8MB")
    reads, latency = found.measurements
    assert reads.value == approx(400, rel=0.3) and (reads.engine, reads.in_flight, reads.cold_fraction) == (
        engine,
        8,
        1,
    )
    assert 20 <= latency.latency.p50_ms < 30 and found.bytes_read == approx(storage.bytes_served, rel=0.05)


@pytest.mark.parametrize("engine", ["aio", "mmap"])
def test_the_disks_own_count_proves_reads_that_no_read_call_made(store, engine):
    found = bench(store, test="write,read,random-read", engine=engine, threads=1, duration=0.3, size="64MB")
    assert [each.cold_fraction for each in found.measurements[1:]] == approx([1, 1, 1], abs=0.05)


def test_a_queue_is_refused_where_it_would_read_the_page_cache():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as ram, pytest.raises(feedcheck.InputError, match="O_DIRECT"):
        bench(ram, queue_depth=8, size="16MB")


def test_mixed_reads_and_writes_each_get_the_rigs_rate_and_are_held_to_limits(slow_storage, store):
    keys = 'test = "mixed"\nthreads = 4\nduration = 2\nsize = "32MB"\narray_cache = 0'
    with slow_storage(store, 60, write_rate=30) as storage:
        limits = "min_mixed_read_mb_s = 30\nmin_mixed_write_mb_s = 60"
        Path("spec.toml").write_text(f'[[check]]\ndata = "{storage.path}"\n{keys}\n{limits}')
        result = feedcheck.accept("spec.toml", progress=False)
    (run,), limits = result.runs().values(), result.checks[0].limits
    assert [each.measured for each in limits] == approx([60, 30], rel=0.3)
    assert [each.outcome for each in limits] == ["passed", "failed"]
    assert (run.bytes_read, run.bytes_written) == approx((storage.bytes_served, storage.bytes_written), rel=0.01)


def test_a_paced_test_holds_its_rate_and_one_that_the_storage_cannot_hold_shows_its_backlog(slow_storage, store):
    with slow_storage(store, 10, write_rate=400) as storage:
        found = bench(storage.path, test="write,read", rate="20MB/s", block_size="64k", threads=4, duration=1)
    writes, _, reads, _ = found.measurements
    assert (writes.value, reads.value) == approx((20, 10), rel=0.2) and "rate-not-reached" in codes(found)
    # The last reads fell due half a second before they were made.
    assert reads.latency.p99_ms > 350 and reads.offered == 20
