"""The gpu-read test, through the real cuda.bindings and a stand-in driver. devices/test_cuda.py has a real one."""

import json
import os
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck.experiments.gpu_paths import missing_for_direct
from feedcheck.runs.environment_record import Mount
from tests.rigs.fake_nvidia import H100
from tests.rigs.mpi import ranks
from tests.support import FEEDCHECK, cli

BRIEFLY = ["--test", "gpu-read", "--threads", 2, "--size", "32MB"]
SPEC = """
[[check]]
name = "GPUDirect"
data = "{store}"
test = "gpu-read"
duration = 1
threads = 2
size = "32 MB"
min_gpu_direct_mb_s = 1
"""


def bench(store, *more, duration=0.3, status=0):
    done = cli("bench", store, *BRIEFLY, "--duration", duration, "--out", "out", *more)
    assert done.returncode == status, done.stderr
    return feedcheck.load("out"), done


def set_cufile(gpus, *ways):
    for number, way in enumerate(ways):
        gpus.set(number, cufile=way)


def test_both_ways_give_the_storages_rate_and_every_byte_arrives_in_a_gpu(fake_cuda, slow_storage, store):
    set_cufile(fake_cuda, "nvfs", "p2p")
    fake_cuda.set(1, lanes=8)
    with slow_storage(store, 80, write_rate=400) as storage:
        found, done = bench(storage.path, "--block-size", "1MiB", duration=1.5)
    assert (found.results.gpu_copy_mb_s, found.results.gpu_direct_mb_s) == approx((80, 80), rel=0.25)
    assert sum(fake_cuda.received(number)[0] for number in (0, 1)) == approx(storage.bytes_served, rel=0.01)
    for name in ("gpu_copy_mb_s", "gpu_direct_mb_s"):
        assert sum(getattr(path, name) for path in found.gpu_paths) == approx(found.results[name])
    assert all(each.cold_fraction == 1 and each.cpu_s_per_gb > 0 for each in found.measurements)
    assert found.gpu_direct.state == "proven" and "Gen5 x8 of Gen5 x16" in done.stdout
    assert "Gen5 x8 of Gen5 x16" in Path("out/report.html").read_text() and os.listdir() == ["out"]


def test_copies_overlap_the_reads_and_a_slow_bus_shows_in_its_own_gpus_rate(fake_cuda, slow_storage, store):
    """A block takes 50 ms to read, and 42 ms or 210 ms to copy. Without overlap, GPU 0 would get 11 MB/s."""
    fake_cuda.set(0, bus_mb_s=25)
    fake_cuda.set(1, bus_mb_s=5)
    with slow_storage(store, write_rate=400, read_ms=50) as storage:
        found, _ = bench(storage.path, "--block-size", "1MiB", duration=3)
    quick, slow = (path.gpu_copy_mb_s for path in found.gpu_paths)
    assert 13 < quick < 21 and slow == approx(5, rel=0.2)


def test_a_full_pcie_link_is_not_held_against_the_storage(fake_cuda, store):
    fake_cuda.install(H100 | {"generation": 1, "lanes": 1, "bus_mb_s": 225}, cuda="0")
    found, _ = bench(store, duration=1)
    assert "PCIe link was full" in found.measurements[0].host_limit


@pytest.mark.parametrize(
    ("way", "state", "said"),
    [
        (None, "unavailable", "refused to read: DRIVER_NOT_INITIALIZED (5001). The nvidia-fs module is not loaded"),
        ("posix", "unavailable", "1 of the 2 GPUs: GPU 1"),
        ("unaligned", "unavailable", "not aligned"),
        ("silent", "unproven", "do not show which way"),
    ],
)
def test_one_gpu_that_is_not_shown_to_read_directly_leaves_no_direct_rate(fake_cuda, store, way, state, said):
    set_cufile(fake_cuda, "nvfs", way)
    found, done = bench(store)
    assert found.results.gpu_copy_mb_s > 0 and found.results.gpu_direct_mb_s is None
    assert [path.gpu_direct_mb_s for path in found.gpu_paths] == [None, None]
    assert found.gpu_direct.state == state and said in done.stdout


def test_a_comparison_leads_with_the_loss_of_direct_reads(fake_cuda, store):
    for out, way in (("before", "nvfs"), ("after", "posix")):
        set_cufile(fake_cuda, way, way)
        assert cli("bench", store, *BRIEFLY, "--duration", 0.3, "--out", out).returncode == 0
    said = cli("compare", "before", "after").stdout
    assert "gpu_direct_mb_s is 100 % lower" in said.splitlines()[0] and "unavailable" in said


@pytest.mark.parametrize("way", ["tiring", "refusing"])
def test_a_fallback_or_a_refusal_after_the_first_reads_takes_the_direct_rate_away(fake_cuda, store, way):
    set_cufile(fake_cuda, "nvfs", way)
    found, _ = bench(store)
    assert "gpu_direct_mb_s" in found.timeline()["stage"].to_pylist()
    assert found.results.gpu_direct_mb_s is None and found.gpu_direct.state == "unavailable"


@pytest.mark.parametrize(
    ("way", "driver_cuda", "outcome", "said"),
    [
        ("nvfs", 13000, "passed", ""),
        ("posix", 13000, "failed", "fell back"),
        ("nvfs", 12080, "inconclusive", "driver to 580"),
    ],
)
def test_a_limit_on_direct_reads_passes_only_on_proof(fake_cuda, store, way, driver_cuda, outcome, said):
    set_cufile(fake_cuda, way, way)
    fake_cuda.set(-1, driver_cuda=driver_cuda)
    Path("spec.toml").write_text(SPEC.format(store=store))
    done = cli("accept", "spec.toml", "--json", "--out", "out")
    (check,) = json.loads(done.stdout)["checks"]
    assert check["outcome"] == outcome and said in (check["limits"][0]["reason"] or "")
    page = Path("out/sign-off.html").read_text()
    assert said in page and "Real GPUs: NVIDIA H100" in page


@pytest.mark.parametrize(
    ("figures", "said"),
    [
        ({"corrupt": 1}, "is not what was written there"),
        ({"cufile": "eio"}, "Input/output error"),
        ({"cufile": "hang"}, "no progress in cuFile"),
    ],
)
def test_wrong_data_in_a_gpu_and_a_broken_cufile_are_faults(fake_cuda, store, figures, said):
    set_cufile(fake_cuda, "nvfs", "nvfs")
    fake_cuda.set(1, **figures)
    found, done = bench(store, "--timeout", 5, status=4)
    assert said in done.stderr and "Traceback" not in done.stderr and found.results.gpu_direct_mb_s is None
    assert (found.results.gpu_copy_mb_s is None) == ("corrupt" in figures)


def test_each_rank_reads_into_its_own_gpus(fake_cuda, store):
    set_cufile(fake_cuda, "nvfs", "nvfs")
    with ranks(*[[*FEEDCHECK, "bench", store, *BRIEFLY, "--duration", 0.3, "--out", "out", "--mpi"]] * 2) as job:
        assert job.wait(120) == 0, job.stderr.read()
    found = feedcheck.load("rank0/out")
    assert [(path.rank, path.gpu) for path in found.gpu_paths] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert sum(path.gpu_direct_mb_s for path in found.gpu_paths) == approx(found.results.gpu_direct_mb_s)


def test_with_no_gpu_it_is_refused_before_anything_is_made(fake_gpus, store):
    fake_gpus.install()
    done = cli("bench", store, "--test", "gpu-read")
    assert (done.returncode, done.stderr.count("\n"), os.listdir()) == (2, 1, []) and "needs a GPU" in done.stderr


def test_threads_that_the_gpus_cannot_share_equally_are_refused(fake_cuda, store):
    done = cli("bench", store, "--test", "gpu-read", "--threads", 3)
    assert done.returncode == 2 and "multiple of 2" in done.stderr


def test_inspect_names_what_is_missing_and_never_calls_cufile(fake_cuda, few_shards):
    fake_cuda.set(0, cufile="hang", generation=1, lanes=4)  # An idle GPU lowers its generation, but not its lanes.
    found = json.loads(cli("inspect", few_shards, "--json").stdout)
    assert found["gpu_direct"]["state"] == "unproven" and "nvidia-fs" in found["gpu_direct"]["reasons"][0]
    assert found["gpu_paths"][0]["pcie"] == {"generation": 5, "lanes": 4} and fake_cuda.received(0) == (0, 0)


@pytest.mark.parametrize(
    ("kind", "options", "module", "named"),
    [
        ("nfs4", "proto=rdma", True, []),
        ("nfs", "proto=rdma6", False, ["nvidia-fs"]),
        ("nfs4", "proto=tcp", False, ["nvidia-fs", "not an RDMA mount"]),
        ("lustre", "", True, []),
        ("fuse.s3fs", "", True, ["no direct path"]),
    ],
)
def test_what_a_mount_lacks_is_named(tmp_path, kind, options, module, named):
    mount = Mount(path="/mnt", type=kind, source="array:/vol", options=options)
    lacking = list(missing_for_direct(mount, tmp_path if module else tmp_path / "absent"))
    assert all(words in sentence for words, sentence in zip(named, lacking, strict=True))
