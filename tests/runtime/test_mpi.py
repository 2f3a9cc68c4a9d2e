import json
import signal
import sys
from pathlib import Path

import psutil
import pytest
from pytest import approx

import feedcheck
from tests.rigs.mpi import ranks
from tests.support import FEEDCHECK, wait_until, wait_until_measuring

#: Two GPUs on each of two ranks need 137 MB/s.
LOAD = "--gpus 2 --gpu-rate 312.5 --batch-size 16 --threads 2 --json --out out"


def run(data, more=""):
    return [*FEEDCHECK, "run", data, *f"{LOAD} {more}".split()]


@pytest.mark.slow
def test_two_ranks_share_one_limit_and_rank_0_writes_the_totals(slow_storage, shards):
    with slow_storage(shards, 100) as storage, ranks(*[run(storage.path, "--mpi --duration 5")] * 2) as job:
        out, err = job.communicate(timeout=150)
    assert job.returncode == 0, err
    summary = json.loads(out)
    (point,) = summary["points"]
    assert (point["gpus"], summary["verdict"], summary["cause"]) == (4, "starved", "bandwidth")
    assert (point["read_mb_s"], summary["ceiling_mb_s"]) == approx((100, 100), rel=0.15)
    assert point["utilization"] == approx(0.73, abs=0.1)
    assert [host["read_mb_s"] for host in point["hosts"]] == approx([50, 50], rel=0.2)
    assert Path("rank0/out/report.html").exists() and not any(Path("rank1").iterdir())


@pytest.mark.slow
def test_a_server_with_a_slow_mount_is_the_straggler_and_fails_the_acceptance(slow_storage, shards):
    """The second rank has its own mount under the same path, and a clock that is a day ahead."""
    with slow_storage(shards, 60) as fast, slow_storage(shards, 15) as slow:
        spec = Path("spec.toml").absolute()
        spec.write_text(
            f'[[check]]\ndata = "{fast.path}"\ngpus = 1\ngpu_rate = 273\nbatch_size = 8\nthreads = 2\nduration = 4'
        )
        accept = [*FEEDCHECK, "accept", spec, "--mpi", "--out", "out"]
        apart = ["unshare", "--mount", "--time", "--monotonic", 86400, "--fork", "sh", "-c"]
        with ranks(accept, [*apart, f'mount --bind {slow.path} {fast.path} && exec "$@"', "-", *accept]) as job:
            _, err = job.communicate(timeout=150)
    assert job.returncode == 1, err
    (point,) = feedcheck.load("rank0/out/check-01").points
    assert (point.gpus, point.straggler, point.utilization) == (2, 1, approx(0.5, abs=0.12))
    assert [host.read_mb_s for host in point.hosts] == approx([15, 15], rel=0.3)
    assert not any(Path("rank1").iterdir())


@pytest.mark.slow
def test_a_sign_off_names_the_straggler_behind_a_total_that_passes(slow_storage, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    with slow_storage(scratch, write_rate=20) as fast, slow_storage(scratch, write_rate=3) as slow:
        spec = Path("spec.toml").absolute()
        spec.write_text(
            f'[[check]]\ndata = "{fast.path}"\ntest = "write"\nthreads = 2\nblock_size = "128k"\nduration = 3\n'
            "min_write_mb_s = 12\nmin_server_write_mb_s = 10"
        )
        accept = [*FEEDCHECK, "accept", spec, "--mpi", "--out", "out"]
        apart = ["unshare", "--mount", "sh", "-c", f'mount --bind {slow.path} {fast.path} && exec "$@"', "-"]
        with ranks(accept, [*apart, *accept]) as job:
            out, err = job.communicate(timeout=150)
    assert job.returncode == 1, err
    (check,), (straggler,) = feedcheck.load("rank0/out").checks, feedcheck.load("rank0/out/check-01").stragglers
    assert (check.cause, [each.outcome for each in check.limits]) == ("straggler", ["passed", "failed"])
    assert (straggler.rank, straggler.value, straggler.usual) == approx((1, 3, 20), rel=0.2)
    assert f"FAILED: spec; {straggler.name} is a straggler" in " ".join(out.split())


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)])
def test_a_dead_or_hung_rank_ends_the_job_with_its_name(shards, number):
    with ranks(*[run(shards, "--mpi --duration 120 --timeout 3")] * 2) as job:
        wait_until(Path("rank0/out/summary.json").exists)
        second = next(rank for rank in psutil.Process(job.pid).children() if rank.cwd().endswith("rank1"))
        wait_until_measuring(second.children(), 69)
        second.send_signal(number)
        _, err = job.communicate(timeout=60)
    assert job.returncode and "rank 1" in err
    assert not feedcheck.load("rank0/out").complete


def test_several_ranks_without_mpi_get_a_warning(in_ram, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    found = feedcheck.run(in_ram, gpus=1, gpu_rate=500, duration=0.2, progress=False)
    assert "no-mpi" in [warning.code for warning in found.warnings]


def test_sessions_run_on_parts_of_a_cluster_one_after_another_and_at_the_same_time():
    with ranks(*[[sys.executable, "-m", "tests.rigs.cluster_sessions"]] * 3) as job:
        out, err = job.communicate(timeout=120)
    assert job.returncode == 0, err
    seen = json.loads(out)
    assert seen["one_after_another"] == [[[2, 0, 1]], [[0, 0, 1]], [[1, 0, 2], [2, 1, 2]]]
    assert seen["at_once"] == [[[0, 0, 2], [1, 1, 2]], [[1, 0, 2], [2, 1, 2]]]
    assert seen["first_of_last_two"] == "1" and seen["refusal"].startswith("On rank 2 (")
