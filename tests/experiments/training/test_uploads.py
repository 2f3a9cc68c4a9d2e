"""`run --device cuda --decode none`, through the real cuda.bindings and a stand-in driver."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import feedcheck
from tests.brief import command_for
from tests.rigs.fake_nvidia import H100
from tests.support import cli, files_in


def run(data, **options):
    return json.loads(subprocess.check_output(command_for(data, device="cuda", **options)))


def test_an_epoch_puts_each_byte_of_the_dataset_into_one_of_the_gpus(fake_cuda, few_images):
    run(few_images, decode="none", gpus=2, gpu_rate=200, batch_size=4, epochs=1)
    stored = np.concatenate([np.fromfile(path, np.uint8) for path in files_in(few_images)])
    first, second = fake_cuda.received(0), fake_cuda.received(1)
    assert (first[0] + second[0], first[1] + second[1]) == (len(stored), stored.sum()) and min(
        first[0], second[0]
    ) > 4e6


def test_a_slow_bus_starves_all_gpus(fake_cuda, shards):
    """Each needs 22 MB/s."""
    fake_cuda.set(1, bus_mb_s=11)
    (point,) = run(shards, decode="none", gpus=2, gpu_rate=200, batch_size=20, duration=3)["points"]
    assert point["verdict"] == "starved" and point["utilization"] == approx(0.5, abs=0.1)
    assert point["gpu_copy_mb_s"] == approx(22, rel=0.25)


def test_a_language_model_takes_the_step_time_of_the_gpu_that_is_there(fake_cuda, small):
    fake_cuda.install(H100 | {"name": "NVIDIA B200"}, cuda="0")
    found = run(small("tokens"), workload="llama3-8b", duration=0.5, out="out")
    assert (found["device"], found["framework"], found["measured_gpu_rate"]) == ("cuda", None, None)
    assert (found["settings"]["gpu_model"], found["settings"]["gpu_rate"]) == ("B200", 3.7383)
    assert fake_cuda.received(0)[0] > 0 and "step time emulated" in feedcheck.load("out").report().read_text()
    assert "emulated" in [warning.code for warning in feedcheck.size(server="dgx-b200", demand_from="out").warnings]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--gpu-rate", 100], "add --decode none"),
        (["--workload", "unet3d", "--decode", "cpu"], "--decode none"),
    ],
)
def test_what_cannot_work_is_refused_with_its_fix(fake_cuda, few_shards, options, said):
    done = cli("run", few_shards, "--device", "cuda", *options)
    assert done.returncode == 2 and said in done.stderr and not Path("feedcheck-runs").exists()
