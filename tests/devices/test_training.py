import json
import os
import queue
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

import feedcheck
from feedcheck.catalogs.workloads import load_workload
from feedcheck.devices import Batch
from feedcheck.devices.gpu_check import cure_for, fitting_extra
from feedcheck.devices.training import LEARNING_RATE, Training, open_trainer
from feedcheck.experiments.training.device_choice import DeviceChoice, default_batch_size
from feedcheck.experiments.training.settings import RunSettings
from feedcheck.readers import NATIVE
from tests.brief import command_for
from tests.rigs.fake_nvidia import H100
from tests.support import cli

TINY = 'model = "resnet50"\nimage_size = 32\nbatch_size = 4\nthreads = 1\n'
#: TensorFlow's ranks open a port on every interface for a moment, so they get a network of their own.
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


@pytest.mark.bench
@pytest.mark.parametrize("reader", ["native", "dali", "torch", "tfdata"])
def test_every_reader_trains_two_ranks_whose_weights_change_and_stay_equal(few_shards, reader):
    Path("tiny.toml").write_text(TINY)
    if reader == "tfdata" and (not shutil.which("ip") or subprocess.run([*LOOPBACK_ONLY, "true"]).returncode):
        pytest.skip("needs iproute2 and a network namespace")
    options = {"device": "cpu", "gpus": 2, "workload": "tiny.toml", "duration": 1, "precision": "fp32"}
    command = [*(LOOPBACK_ONLY if reader == "tfdata" else []), *command_for(few_shards, reader=reader, **options)]
    run = json.loads(subprocess.check_output(command))
    (point,) = run["points"]
    before, after = point["weights"]["before"], point["weights"]["after"]
    assert before[0] == before[1] != after[0] == after[1]
    assert (run["device"], run["framework"]) == ("cpu", "tensorflow" if reader == "tfdata" else "torch")
    assert (
        run["measured_gpu_rate"] == pytest.approx(point["synthetic_samples_per_s"] / 2) and point["samples_per_s"] > 0
    )


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("alexnet", 61.1),
        pytest.param("inception4", 42.7, marks=pytest.mark.bench),
        pytest.param("inception3", 23.8, marks=pytest.mark.bench),
        pytest.param("vgg16", 138.4, marks=pytest.mark.bench),
        pytest.param("resnet152", 60.2, marks=pytest.mark.bench),
    ],
)
def test_models_have_their_published_size_in_both_frameworks(name, millions):
    import torch

    from feedcheck.devices import keras_trainer, torch_trainer

    side = 299 if name.startswith("inception") else 224
    with torch.device("meta"):
        model = torch_trainer.build_model(name)
        assert model(torch.zeros(2, 3, side, side)).shape == (2, 1000)
    assert sum(weights.numel() for weights in model.parameters()) / 1e6 == pytest.approx(millions, abs=0.15)
    model = keras_trainer.build_model(name, side)
    assert model.output_shape == (None, 1000)
    assert sum(w.shape.num_elements() for w in model.trainable_variables) / 1e6 == pytest.approx(millions, abs=0.15)


@pytest.fixture(scope="module")
def trainer():
    return open_trainer(Training("torch", "resnet50", 32, 8, True, False, 1, 1, "", ()), 0)


def test_a_mixed_precision_step_learns_from_the_batch_that_it_is_given(trainer):
    import numpy as np

    before = trainer.finish()
    trainer.step([Batch(8, 0, np.random.default_rng(0).integers(0, 255, (8, 32, 32, 3), np.uint8))], 0)
    assert 0 < trainer.finish() != before
    with pytest.raises(feedcheck.InputError, match="--decode none"):
        trainer.step([Batch(8, 0, [b"not decoded"] * 8)], 0)


def test_running_out_of_gpu_memory_names_a_batch_size(trainer, monkeypatch):
    import torch

    def full(images):
        raise torch.cuda.OutOfMemoryError

    monkeypatch.setattr(trainer, "_parallel", full)
    with pytest.raises(feedcheck.InputError, match="--batch-size 4"):
        trainer.step([], 0)


@pytest.mark.bench
def test_cuda_is_refused_without_enough_gpus_and_auto_says_why_it_emulates(fake_gpus, few_shards):
    fake_gpus.install(H100)
    done = cli("run", few_shards, "--device", "cuda", "--gpus", 2)
    assert done.returncode == 2 and "this host shows 1" in done.stderr
    run = json.loads(subprocess.check_output(command_for(few_shards, gpus=2, duration=0.2)))
    assert run["warnings"][0]["message"] == "The GPUs are emulated because --gpus asks for 2, and this host shows 1."


@pytest.mark.bench
def test_a_gpu_that_runs_no_kernel_is_emulated_and_the_build_to_install_is_named(fake_gpus, few_shards):
    fake_gpus.install(H100 | {"name": "Tesla V100", "major": 7, "minor": 0})
    run = json.loads(subprocess.check_output(command_for(few_shards, gpus=1, duration=0.2)))
    said = run["warnings"][0]["message"]
    assert run["device"] == "emulated" and "cannot run on the Tesla V100" in said and "[torch-cuda12]" in said


@pytest.mark.parametrize(
    ("framework", "capability", "driver_cuda", "named"),
    [
        ("torch", (6, 0), 12, "[torch-pascal]"),
        ("torch", (7, 0), 13, "[torch-cuda12]"),
        ("torch", (9, 0), 12, "[torch-cuda12]"),
        ("torch", (9, 0), 13, "nvidia-smi"),
        ("tensorflow", (9, 0), 13, "[tensorflow-cuda]"),
    ],
)
def test_the_cure_fits_the_gpu_and_its_driver(framework, capability, driver_cuda, named):
    extra = fitting_extra(framework, capability, driver_cuda)
    assert named in cure_for("no kernel image is available", extra)
    assert "feedcheck[" not in cure_for("CUDA error: out of memory", extra)


def test_a_first_step_that_overflows_leaves_no_stray_momentum():
    import torch

    from feedcheck.devices.torch_trainer import new_optimizer

    model, scaler = torch.nn.Linear(64, 1, bias=False), torch.amp.GradScaler("cpu")
    optimizer, before = new_optimizer(model, fused=True), model.weight.detach().clone()
    torch.use_deterministic_algorithms(True)  # It fills new memory with NaN, as a GPU's may happen to be.
    try:
        for value in (float("inf"), 1.0):
            optimizer.zero_grad()
            scaler.scale(model(torch.full((1, 64), value)).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.allclose(model.weight, before - LEARNING_RATE, atol=1e-6)


def test_a_cuda_run_trains_two_ranks_in_step_and_records_nvml_beside_its_own_utilization(fake_gpus, few_shards):
    # Below 85, whether the GPUs count as idle with their data at hand would depend on how busy this host is.
    fake_gpus.install(*[H100 | {"utilization": 93, "reasons": 0x20}] * 2)
    Path("tiny.toml").write_text(TINY)
    root = Path(__file__).parents[2]
    subprocess.run(
        [sys.executable, "-m", "tests.rigs.cuda_on_cpu", few_shards],
        env=os.environ | {"PYTHONPATH": str(root)},
        check=True,
    )
    run = feedcheck.load("out")
    (point,) = run.points
    assert (run.device, run.framework, point.nvml_utilization) == ("cuda", "torch", pytest.approx(0.93))
    assert point.weights.before[0] == point.weights.before[1] != point.weights.after[0] == point.weights.after[1]
    assert "thermal-slowdown" in [warning.code for warning in run.warnings]
    assert set(run.gpu_timeline()["power_w"].to_pylist()) == {612.5}
    assert f"--gpu-rate {point.synthetic_samples_per_s / 2:.1f}" in run.report().read_text()


@pytest.mark.parametrize("extra", ["torch-cuda12", "tensorflow-cuda"])
def test_on_grace_no_extra_is_advised_whose_build_lacks_cuda(extra, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    said = cure_for("Torch not compiled with CUDA enabled", extra)
    assert extra not in said and "NGC container" in said


def test_keras_waits_for_an_earlier_step_and_never_for_the_one_just_launched(monkeypatch):
    """As on a GPU, fetching any result waits for all the steps that have been launched by then."""
    from feedcheck.devices.keras_trainer import KerasTrainer

    ended = [threading.Event() for _ in range(3)]
    launched, fetches = [], queue.SimpleQueue()

    def fetch():
        latest = launched[-1]
        fetches.put(latest)
        assert ended[latest].wait(30)

    monkeypatch.setattr(KerasTrainer, "_build", lambda self: None)
    monkeypatch.setattr("tensorflow.config.threading.set_intra_op_parallelism_threads", lambda threads: None)
    trainer = KerasTrainer(Training("tensorflow", "resnet50", 32, 8, False, False, 1, 1, "", ()), 0)
    trainer._synthetic = None
    trainer._train = lambda images: launched.append(len(launched)) or SimpleNamespace(numpy=fetch)
    for step in range(2):
        trainer.step([], 0)
        assert fetches.get(timeout=30) == step
    ended[0].set()
    trainer.step([], 0)
    assert launched == [0, 1, 2]
    for each in ended:
        each.set()


def test_tfdata_keeps_each_batchs_sizes_on_the_host_and_in_order():
    import tensorflow as tf

    from feedcheck.readers.tfdata import with_data_on

    batches = tf.data.Dataset.range(40).batch(4).map(lambda numbers: (numbers, 10 * numbers)).prefetch(3)
    taken = list(with_data_on("/CPU:0", batches))
    assert len(taken) == 10 and all(not tf.is_tensor(x) and list(10 * x) == list(data.numpy()) for x, data in taken)


@pytest.mark.parametrize(
    ("memory_gib", "options", "batch"),
    [
        (32, {}, 64),
        (40, {}, 128),
        (80, {}, 256),
        (80, {"precision": "fp32"}, 64),
        (80, {"workload": "alexnet"}, 512),
        (80, {"workload": "own.toml"}, 64),
    ],
)
def test_a_large_gpu_trains_built_in_workloads_on_a_larger_batch(memory_gib, options, batch):
    Path("own.toml").write_text('model = "resnet50"')
    settings = RunSettings(**options)
    choice = DeviceChoice("cuda", NATIVE, (1,), gpu_memory_bytes=memory_gib << 30)
    assert default_batch_size(settings, load_workload(settings.workload), choice) == batch
