import numpy as np
import pytest

from feedcheck.experiments.watch.conclude import COLUMNS, concluded
from feedcheck.runs.gpu_record import Gpu
from feedcheck.runs.watch_record import WatchSummary

WATCH = WatchSummary.model_construct(
    complete=True, interval_s=1, read_source="server", gpus=[Gpu(uuid="a", name="GPU", utilization=0.9)]
)
BURSTS = ([100] * 8 + [5] * 5 + [100] * 13 + [5] * 3) * 4


def watched(reads, busy, cpu=0.2):
    rows = len(reads)
    known = {
        "time_s": np.arange(1, rows + 1), "span_s": [1] * rows, "utilization": busy, "nvml_utilization": busy,
        "read_mb_s": reads, "cpu_fraction": [cpu] * rows,
    }  # fmt: skip
    return concluded(WATCH, {name: np.array(known.get(name, [None] * rows), float) for name in COLUMNS})


def test_the_lag_is_how_long_prefetching_hides_a_drop_in_reads():
    run = watched(BURSTS, np.roll(BURSTS, 3) / 100)
    assert (run.lag_s, run.correlation, run.verdict) == (3, pytest.approx(1), "starved")


def test_start_up_is_no_stall_but_a_job_that_goes_quiet_for_good_is_not_fed():
    assert watched([0] * 30 + [100] * 30, [0] * 30 + [1] * 30).verdict == "fed"
    assert watched([100] * 30 + [0] * 30, [1] * 30 + [0] * 30).verdict == "inconclusive"


def test_a_job_that_collapses_to_a_trickle_is_starved():
    assert watched([100] * 20 + [8] * 30, [1] * 20 + [0.08] * 30).verdict == "starved"


def test_steadily_low_utilization_is_blamed_only_with_evidence():
    assert watched([50] * 30, [0.6] * 30).verdict == "inconclusive"
    assert watched([50] * 30, [0.6] * 30, cpu=0.97).cause == "cpu"


def test_a_pause_between_bursts_of_reads_is_not_the_dataset_fitting_into_ram():
    assert watched(([500] + [0] * 9) * 5, [1] * 50).cached_at_s is None
    assert watched([300] * 20 + [0] * 30, [1] * 50).cached_at_s == 20
