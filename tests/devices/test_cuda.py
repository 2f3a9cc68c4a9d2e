"""The CUDA paths, for `make test-gpu`. The most telling come first, and each skips what is not installed.

With FEEDCHECK_TEST_DEVICE=cpu, a tiny model on the CPU rehearses those that can do without a GPU.
"""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck.base.extras import CUDA, TENSORFLOW, TORCH
from feedcheck.devices.gpu_check import failure_of
from feedcheck.experiments.training.conclude.stopping import Patience
from feedcheck.monitors.nvml import visible_gpus
from feedcheck.readers import READERS
from tests.brief import run_briefly
from tests.support import SAMPLE_BYTES, cli, files_in

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]
DEVICE = os.environ.get("FEEDCHECK_TEST_DEVICE", "cuda")
GPUS = [gpu.description for gpu in visible_gpus().gpus]
PRECISION = "mixed" if DEVICE == "cuda" else "fp32"
FRAMEWORK = "torch" if TORCH.installed else "tensorflow"
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="cannot be rehearsed")
needs_bindings = pytest.mark.skipif(not CUDA.installed, reason="needs the cuda extra")
#: No test begins after this long, so that all end within the time that `make test-gpu` has.
LAST_START_S = 360
#: A pipeline that reads its files, and gives one batch every so many seconds.
PACED = """
import itertools, time
import {framework}

def batches(files, *, rank, ranks, batch_size):
    began_s = time.monotonic()
    for number, path in enumerate(itertools.cycle(files), start=1):
        with open(path, "rb") as file:
            file.read(4096)
        time.sleep(max(0, began_s + number * {period_s} - time.monotonic()))
        yield [b"sample"] * batch_size
"""
#: Reads 3 MiB of a file through cuFile, and prints what cuFile counted.
COUNTED = """
import json, sys
from feedcheck.io.cuda import CudaGpu
from feedcheck.io.gpu_direct import GpuDirectEngine, direct_counts, open_cufile

open_cufile(gpu := CudaGpu(0), fall_back=True)
engine, block = GpuDirectEngine(gpu, 1 << 20), bytearray(1 << 20)
fd = engine.open(sys.argv[1], direct=True)
with open(sys.argv[1], "rb") as file:
    for number in range(3):
        engine.read(fd, number << 20, 1 << 20)
        engine.copy_back(memoryview(block))
        assert block == file.read(1 << 20)
print(json.dumps(direct_counts(gpu)._asdict()))
"""


@pytest.fixture(scope="module", autouse=True)
def began_s():
    """It comes before the module's other fixtures, which already need the GPU."""
    required = os.environ.get("FEEDCHECK_REQUIRE_GPU")
    if DEVICE == "cuda" and not GPUS:
        (pytest.exit if required else pytest.skip)("needs an NVIDIA GPU")
    if not (TORCH.installed or TENSORFLOW.installed):
        (pytest.exit if required else pytest.skip)("needs PyTorch or TensorFlow: see docs/install.md")
    return time.monotonic()


@pytest.fixture(autouse=True)
def in_time(began_s):
    if time.monotonic() - began_s > LAST_START_S:
        pytest.skip("out of time: choose it with ARGS='-k NAME'")


@pytest.fixture(scope="module")
def workload(disk):
    (tiny := disk / "tiny.toml").write_text('model = "resnet50"\nimage_size = 32\nbatch_size = 4\nthreads = 1\n')
    return "resnet50" if DEVICE == "cuda" else str(tiny)


@pytest.fixture(scope="module")
def first_run(shards, workload, disk):
    """As a user would start it."""
    options = ["--device", DEVICE, "--gpus", 1, "--workload", workload, "--precision", PRECISION]
    done = cli("run", shards, *options, "--duration", 6, "--json", "--out", disk / "first-run")
    print(done.stderr)
    assert done.returncode == 0
    return feedcheck.load(json.loads(done.stdout)["folder"])


def test_the_command_trains_and_gives_a_verdict(first_run):
    print(f"Ran on {[gpu.name for gpu in first_run.gpus] or DEVICE} with {first_run.versions}")
    assert first_run.complete and first_run.device == DEVICE and first_run.points[0].steps > 0
    assert "weights-differ" not in [warning.code for warning in first_run.warnings]


@needs_gpu
@needs_bindings
def test_files_are_read_into_every_gpu_and_a_direct_rate_comes_only_with_its_proof(store):
    done = cli("bench", store, "--test", "gpu-read", "--duration", 1, "--size", "1GB", "--out", "out")
    print(done.stdout, done.stderr)
    found = feedcheck.load("out")
    assert done.returncode == 0 and found.measurements[0].cold_fraction > 0.99
    assert len(found.gpu_paths) == len(GPUS) and all(path.gpu_copy_mb_s and path.pcie for path in found.gpu_paths)
    assert (found.results.gpu_direct_mb_s is not None) == (found.gpu_direct.state == "proven")
    assert os.listdir() == ["out"]


@needs_gpu
@needs_bindings
def test_cufiles_statistics_show_its_own_fallback(shards):
    """The real library is made to fall back, so that its counts have a known truth."""
    command = [sys.executable, "-c", COUNTED, files_in(shards)[0]]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    if "HANDLE_NOT_REGISTERED" in done.stderr:
        pytest.skip("cuFile takes no file on this mount, not even to fall back")
    print(done.stdout, done.stderr)
    counts = json.loads(done.stdout)
    assert counts["posix_reads"] >= 3 and (counts["read_bytes"], counts["p2p_reads"], counts["nvfs_reads"]) == (
        3 << 20,
        0,
        0,
    )


@needs_gpu
@needs_bindings
@pytest.mark.parametrize("reader", ["native", "torch"])
def test_undecoded_batches_cross_the_real_bus_at_an_emulated_step_time(shards, reader):
    if READERS[reader].extra and not READERS[reader].extra.installed:
        pytest.skip(f"needs the {READERS[reader].extra.name} extra")
    run = run_briefly(shards, device="cuda", decode="none", reader=reader, gpus=1, gpu_rate=2000, duration=4)
    (point,) = run.points
    print(f"{reader}: {point.gpu_copy_mb_s:.0f} MB/s to the GPU, and NVML saw {run.gpus[0].pcie_receive_mb_s}")
    assert run.framework is None and point.gpu_copy_mb_s == approx(point.samples_per_s * SAMPLE_BYTES / 1e6, rel=0.1)


@needs_gpu
@pytest.mark.skipif(not TORCH.installed, reason="needs PyTorch")
def test_a_watch_of_a_real_job_with_one_worker_finds_it_starved(images):
    job = [sys.executable, Path(__file__).parents[1] / "rigs" / "cuda_job.py", images, "--workers", 1]
    done = cli("watch", images, "--out", "out", "--", *job)
    print(done.stdout, done.stderr)
    watch, truth = feedcheck.load("out"), json.loads(re.search(r"\{.*\}", done.stdout + done.stderr)[0])
    assert (watch.verdict, watch.cause) == ("starved", "cpu")
    assert watch.utilization == approx(truth["utilization"], abs=0.1)


def patient(run):
    """Gives the real device long enough for a steady rate."""
    return replace(run, synthetic_patience=Patience(2, 3, 5))


@pytest.fixture(scope="module")
def own_rate_run(shards, workload, disk):
    """Gives the device's own rate, and needs neither the first run nor any of our readers to work."""
    (pipeline := disk / "unpaced.py").write_text(PACED.format(framework=FRAMEWORK, period_s=0))
    options = {"reader": f"{pipeline}:batches", "decode": "none", "gpus": 1, "workload": workload, "duration": 1}
    return run_briefly(shards, adapt=patient, device=DEVICE, precision=PRECISION, out=disk / "own-rate", **options)


@pytest.mark.parametrize("supply", [0.5, 2.0])
def test_the_emulator_is_as_busy_as_the_real_device_at_the_same_rate(own_rate_run, shards, workload, supply):
    period_s = own_rate_run.settings.batch_size / own_rate_run.points[0].synthetic_samples_per_s / supply
    Path("paced.py").write_text(PACED.format(framework=FRAMEWORK, period_s=period_s))
    same = {"reader": "paced.py:batches", "decode": "none", "gpus": 1, "workload": workload, "duration": 5}
    real = run_briefly(shards, adapt=patient, device=DEVICE, precision=PRECISION, **same)
    rate = real.points[0].synthetic_samples_per_s
    emulated = run_briefly(shards, gpu_rate=rate, batch_size=real.settings.batch_size, **same)
    busy = [run.points[0].utilization for run in (real, emulated)]
    print(f"Given {supply:g} of {rate:.0f} samples/s: real {busy[0]:.3f}, emulated {busy[1]:.3f}")
    assert busy[1] == approx(busy[0], abs=0.05 if DEVICE == "cuda" else 0.3)


@needs_gpu
@pytest.mark.parametrize(
    ("reader", "decode", "precision"),
    [
        ("torch", "cpu", "mixed"),
        ("dali", "gpu", "mixed"),
        ("tfdata", "cpu", "mixed"),
        ("torch", "none", "fp32"),
        ("native", "cpu", "mixed"),
        ("dali", "cpu", "mixed"),
    ],
)
def test_real_gpus_train_and_nvml_sees_them_work(shards, reader, decode, precision):
    framework = READERS[reader].trains_with
    for extra in filter(None, [READERS[reader].extra, framework]):
        if not extra.installed:
            pytest.skip(f"needs the {extra.name} extra")
    if framework is TENSORFLOW and (failure := failure_of(framework.name, GPUS[0].uuid)):
        pytest.skip(failure)  # Beside PyTorch, TensorFlow is usually a build for the CPU.
    options = {"reader": reader, "decode": decode, "precision": precision, "duration": 3}
    run = run_briefly(shards, device="cuda", gpus=min(2, len(GPUS)), **options)
    weights = run.points[-1].weights
    rate = run.points[0].synthetic_samples_per_s
    print(f"{reader}, {decode}, {precision}: {rate:.0f} samples/s, {run.points[0].utilization:.2f} busy")
    assert (
        run.complete and len(set(weights.after)) == 1 and None not in weights.after and weights.after != weights.before
    )
    assert rate > 50 and run.gpus[0].peak_memory_bytes > 1e9
    assert run.gpus[0].mig or max(filter(None, run.gpu_timeline()["utilization"].to_pylist())) > 0.5


@needs_gpu
@pytest.mark.skipif(not TORCH.installed, reason="needs PyTorch")
def test_a_batch_that_cannot_fit_names_a_smaller_one(shards):
    with pytest.raises(feedcheck.InputError, match="--batch-size 8192"):
        feedcheck.run(shards, device="cuda", gpus=1, reader="torch", batch_size=16384)
