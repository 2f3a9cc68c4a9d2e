import json
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck.sizing.figures import Figures
from feedcheck.sizing.measured_supply import measured_supply

TRAINING = {"train_io_mean_MB_per_second": 10_000, "train_au_meet_expectation": "success"}
LOADS = {"checkpoint_size_GB": 100, "load_checkpoint_duration_mean_seconds": 5}
LOADS |= {"load_checkpoint_io_mean_GB_per_second": 25}
SAVES = {"save_checkpoint_duration_mean_seconds": 10, "save_checkpoint_io_mean_GB_per_second": 11}


def summary(metric, data_gib=1000, ram_gib=(400, 0)):
    """Of two hosts. DLIO may put the RAM of both into the first one's place."""
    sizes = {"host_memory_GB": ram_gib, "data_size_per_host_GB": data_gib}
    return json.dumps({"num_accelerators": 8, "num_hosts": 2, "metric": metric} | sizes)


def saved(text, name="run/summary.json"):
    Path("run").mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def test_a_training_runs_rate_is_in_mib_whether_its_summary_or_its_folder_is_named():
    for path in (saved(summary(TRAINING)), "run", saved(summary(TRAINING), "unet3d.json")):
        found = feedcheck.size(supply_from=path)
        assert found.supply_gb_s == approx(10.48576) and "client-limit" in [each.code for each in found.warnings]


def test_what_the_clients_ram_may_have_served_is_taken_off():
    assert feedcheck.size(supply_from=saved(summary(TRAINING, data_gib=400))).supply_gb_s == approx(10.48576 / 2)


def test_checkpoints_give_writes_and_give_reads_only_if_ram_cannot_hold_one():
    large, _ = measured_supply(saved(summary(LOADS | SAVES, ram_gib=[32, 32])), Figures())
    assert (large.read_gb_s, large.write_gb_s) == (approx(21.47, abs=0.01), approx(10.74, abs=0.01))
    small, _ = measured_supply(saved(summary(LOADS | SAVES)), Figures())
    assert (small.read_gb_s, small.write_gb_s) == (None, large.write_gb_s)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (summary(TRAINING, data_gib=150), "may have read from RAM"),
        (summary(LOADS), "fits in the clients' RAM"),
        (summary({}), "no rate"),
        (summary(TRAINING)[:-20], "neither"),
        (summary({"train_io_mean_MB_per_second": float("inf")}), "neither"),
    ],
)
def test_a_summary_that_proves_no_supply_is_refused(text, said):
    with pytest.raises(feedcheck.InputError, match=said):
        feedcheck.size(supply_from=saved(text))
