"""Through `feedcheck watch`, the real bindings, and a stand-in for the driver."""

import json
import sys

import pytest

import feedcheck
from feedcheck.monitors.cuda_order import infer
from tests.rigs.fake_nvidia import GEFORCE, H100, uuid_of
from tests.support import cli


def watched(data, *job):
    done = cli("watch", data, "--interval", 0.1, "--json", *(["--", *job] if job else ["--duration", 1.3]))
    assert done.returncode == 0, done.stderr
    run = feedcheck.load(json.loads(done.stdout)["folder"])
    return run, {warning.code for warning in run.warnings}


def test_a_healthy_gpu_gives_every_figure_in_our_units_and_a_geforce_nulls(fake_gpus, few_shards):
    fake_gpus.install(H100 | {"reasons": 0x1 | 0x2 | 0x4}, GEFORCE)  # Idle, set clocks, and its own power cap.
    run, codes = watched(few_shards)
    h100, geforce = run.gpus
    assert (h100.utilization, h100.power_w, h100.pcie_receive_mb_s) == (1, 612.5, 1250)
    assert (h100.sm_activity, h100.peak_memory_bytes, h100.peak_temperature_c) == (pytest.approx(0.61), 30 << 30, 66)
    assert (h100.ecc, h100.mig, h100.virtualization, h100.pci_bus_id) == (
        True,
        False,
        "pass-through",
        "00000000:01:00.0",
    )
    assert (geforce.ecc, geforce.ecc_uncorrected, geforce.sm_activity, geforce.mig) == (None,) * 4
    assert geforce.utilization == 1 and not codes
    last = run.gpu_timeline().to_pylist()[-2]
    assert (last["gpu"], last["sm_clock_mhz"], last["memory_clock_mhz"], last["slowdowns"]) == (0, 1980, 2619, "none")


def test_under_mig_the_instance_is_followed_and_utilization_is_null(fake_gpus, few_shards, monkeypatch):
    fake_gpus.install(H100 | {"mig": 1, "utilization": None})
    fake_gpus.set(100, uuid="MIG-abc123", name="H100 MIG 1g.10gb", memory=10 << 30, used=1 << 30)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-abc123")
    run, _ = watched(few_shards)
    (gpu,) = run.gpus
    assert (gpu.uuid, gpu.mig, gpu.memory_bytes, gpu.utilization, gpu.power_w) == (
        "MIG-abc123",
        True,
        10 << 30,
        None,
        612.5,
    )
    assert run.verdict == "inconclusive" and "MIG" in run.reason


def test_error_999_costs_one_figure_and_a_refused_gpu_only_itself(fake_gpus, few_shards):
    fake_gpus.install(H100 | {"fail": "!4"}, H100 | {"utilization": "!999"})
    run, _ = watched(few_shards)
    (gpu,) = run.gpus
    assert "999" in run.reason and "MIG" not in run.reason
    assert (gpu.uuid, gpu.utilization, gpu.power_w, gpu.lost) == (uuid_of(1), None, 612.5, False)


def test_numbers_in_the_variable_mean_what_cuda_says_not_nvmls_order(fake_gpus, few_shards, monkeypatch):
    fake_gpus.install(GEFORCE, H100, H100, cuda="21")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    assert [gpu.uuid for gpu in watched(few_shards)[0].gpus] == [uuid_of(2), uuid_of(1)]


@pytest.mark.parametrize(
    ("variable", "alike", "expected"),
    [
        ("1,0", True, ["bb", "aa"]),
        ("1", False, None),
        ("GPU-b,GPU-aa", False, ["bb", "aa"]),
        ("0,7,1", True, ["aa"]),
        ("", True, []),
    ],
)
def test_without_the_cuda_driver_the_variable_is_read_only_where_it_is_certain(variable, alike, expected):
    assert infer(["aa", "bb"], ["aa", "bb"], alike, {"CUDA_VISIBLE_DEVICES": variable}) == expected


@pytest.mark.parametrize("failure", ["!15", "hang"])
def test_a_gpu_that_is_lost_or_hangs_midway_keeps_its_earlier_readings(fake_gpus, few_shards, failure):
    fake_gpus.install(H100, H100)
    run, codes = watched(few_shards, "sh", "-c", f"sleep 1.5; printf '{failure}' > {fake_gpus.folder}/1/fail; sleep 1")
    assert run.gpus[1].utilization == 1 and run.verdict == "inconclusive"
    assert "readings for all of the time" in run.reason
    assert ("gpu-lost" in codes) == (failure == "!15")


def test_each_trouble_gets_its_warning(fake_gpus, few_shards):
    fake_gpus.install(
        H100 | {"reasons": 0x40, "sm_mhz": 1200},
        H100 | {"reasons": 0x4, "limit_mw": 400_000, "ecc": 0},
        H100 | {"uncorrected": 2, "pids": "4000001 4000002"},
        H100 | {"utilization": 0},
    )
    run, codes = watched(few_shards, sys.executable, "-c", "import time; time.sleep(1.5)")
    assert codes == {
        "thermal-slowdown",
        "slow-gpu",
        "power-slowdown",
        "ecc-off",
        "ecc-errors",
        "shared-gpu",
        "idle-gpu",
        "data-not-seen",
    }
    assert run.verdict == "inconclusive" and "Not healthy" in run.reason
