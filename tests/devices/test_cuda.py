"""The CUDA paths: `make test ARGS="-m gpu"`. Those of PyTorch need neither TensorFlow nor DALI."""

import pytest

import feedcheck
from feedcheck.monitors.nvml import visible_gpus
from feedcheck.readers import READERS

GPUS = len(visible_gpus().gpus)
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not GPUS, reason="needs an NVIDIA GPU")]


@pytest.mark.parametrize(
    ("reader", "decode", "precision"),
    [
        ("torch", "cpu", "mixed"),
        ("torch", "none", "fp32"),
        ("native", "cpu", "mixed"),
        ("dali", "gpu", "mixed"),
        ("dali", "cpu", "mixed"),
        ("tfdata", "cpu", "mixed"),
    ],
)
def test_real_gpus_train_and_nvml_sees_them_work(shards, reader, decode, precision):
    if (extra := READERS[reader].extra) and not extra.installed:
        pytest.skip(f"needs the {extra.name} extra")
    options = {"reader": reader, "decode": decode, "precision": precision, "duration": 3}
    run = feedcheck.run(shards, device="cuda", gpus=[1, min(2, GPUS)], **options)
    weights = run.points[-1].weights
    assert run.complete and len(set(weights.after)) == 1 and weights.after != weights.before
    assert run.measured_gpu_rate > 50 and run.gpus[0].peak_memory_bytes > 1e9
    assert run.gpus[0].mig or max(filter(None, run.gpu_timeline()["utilization"].to_pylist())) > 0.5


def test_a_batch_that_cannot_fit_names_a_smaller_one(shards):
    with pytest.raises(feedcheck.InputError, match="--batch-size 8192"):
        feedcheck.run(shards, device="cuda", gpus=1, reader="torch", batch_size=16384)
