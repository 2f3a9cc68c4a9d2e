"""Which GPU a run emulates if none is named."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pynvml
import pytest

from feedcheck.base.options import fill
from feedcheck.experiments.training import resolve as resolving
from feedcheck.experiments.training.settings import RunSettings
from feedcheck.monitors.nvml import installed_gpus
from feedcheck.runs.gpu_record import Gpu
from feedcheck.runtime.cluster import Cluster
from tests.rigs.fake_nvidia import H100

#: As the driver names them, with their MiB.
V100, A100 = ("Tesla V100-SXM2-32GB", 32768), ("NVIDIA A100-SXM4-80GB", 81920)
B200, L4, GH200 = ("NVIDIA B200", 183359), ("NVIDIA L4", 23034), ("NVIDIA GH200 480GB", 97871)


def resolved(*cards_by_host, **options):
    """As from a login node, which is none of the hosts."""

    def ask(ranks, function, *times_s):
        def result(cards):
            gpus = [Gpu(uuid="", name=name, memory_bytes=mib and mib << 20) for name, mib in cards]
            return gpus if function is installed_gpus else function()

        return [SimpleNamespace(error=None, result=result(cards_by_host[rank - 1])) for rank in ranks]

    ranks = tuple(range(1, len(cards_by_host) + 1))
    dispatcher = SimpleNamespace(ask=ask, forwards_variables=False)
    cluster = Cluster(tuple(f"node{rank}" for rank in ranks), ranks, dispatcher)
    return resolving.resolve(("/mnt/data",), fill(RunSettings, {"device": "emulated"} | options), cluster)


@pytest.mark.parametrize(
    ("hosts", "emulated", "warned"),
    [
        ([[]], "H100", False),
        ([[V100]], "V100", False),
        ([[V100, A100]], "A100", False),
        ([[V100], [], [B200], [A100]], "B200", False),
        ([[L4]], "H100", True),
        ([[("NVIDIA H800", 81559)]], "H100", True),
        ([[V100], [GH200]], "H200", True),
        ([[L4], [B200]], "B200", True),
        ([[("A later GPU", 400_000)]], "GB300", True),
        ([[("GPU", None)]], "GB300", True),
    ],
)
def test_the_fastest_of_the_tested_hosts_gpus_is_emulated(hosts, emulated, warned):
    run = resolved(*hosts)
    assert (run.setup.gpu_model, "unknown-gpu" in [warning.code for warning in run.warnings]) == (emulated, warned)


@pytest.mark.parametrize(
    ("workload", "options", "emulated"),
    [
        ('model = "resnet50"', {"gpu_model": "v100"}, ("V100", 1492)),
        ('model = "resnet50"', {"gpu_rate": 300}, (None, 300)),
        ('model = "resnet50"\ngpu_model = "a100"', {}, ("A100", 3411)),
        ('model = "resnet50"\ngpu_rate = 300', {}, (None, 300)),
        ('gpu_rate = 300\nrecorded_gpu = "v100"', {}, ("V100", 300)),
        ('model = "llama3-8b"', {}, ("H100", 1.764)),
    ],
)
def test_a_gpu_or_a_rate_that_is_named_comes_before_the_hosts(workload, options, emulated):
    Path("job.toml").write_text(workload)
    setup = resolved([B200], workload="job.toml", **options).setup
    assert (setup.gpu_model, setup.gpu_rate) == emulated


def test_a_card_from_your_own_catalog_has_its_own_rate():
    catalog = {"gpu": {"l4": {"name": "L4", "relative_speed": 0.1}}}
    assert resolved([L4], catalog=catalog).setup.gpu_model == "L4"


@pytest.mark.parametrize(
    ("error", "emulated"),
    [(pynvml.NVML_ERROR_DRIVER_NOT_LOADED, "H100"), (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "GB300")],
)
def test_a_driver_that_does_not_answer_may_have_the_fastest_gpu(monkeypatch, error, emulated):
    monkeypatch.setattr(pynvml, "nvmlInit", Mock(side_effect=pynvml.NVMLError(error)))
    run = resolved([(gpu.name, gpu.memory_bytes) for gpu in installed_gpus()])
    assert run.setup.gpu_model == emulated and (emulated == "GB300") == ("NVML could not" in str(run.warnings))


def test_the_driver_names_a_hosts_gpus_even_if_cuda_is_to_hide_them(fake_gpus, monkeypatch):
    fake_gpus.install(H100 | {"name": "NVIDIA B200"}, H100)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = "import json, feedcheck.monitors.nvml as n; print(json.dumps([gpu.name for gpu in n.installed_gpus()]))"
    assert json.loads(subprocess.check_output([sys.executable, "-c", code])) == ["NVIDIA B200", "NVIDIA H100"]
