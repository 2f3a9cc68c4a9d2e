from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck.experiments.training.conclude.points import checkpoints_of
from feedcheck.experiments.training.evidence import CheckpointTimes
from tests.brief import run_briefly
from tests.support import trace_of

LOAD = {"gpus": 2, "gpu_rate": 100, "batch_size": 8, "checkpoint": "50MB", "checkpoint_every": 2}


def test_checkpoints_are_written_restored_cold_and_leave_their_folder_as_it_was(shards, disk):
    (folder := disk / "checkpoints").mkdir()
    (folder / "theirs.pt").write_text("theirs")
    point = run_briefly(shards, checkpoint_dir=folder, duration=2, **LOAD).points[0]
    assert point.checkpoints.bytes == 50_000_000 and point.checkpoints.write_s > 0 and point.checkpoints.restore_s > 0
    assert point.read_mb_s < 1.2 * point.demand_mb_s
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("theirs.pt", "theirs")]


def test_checkpoints_are_never_written_into_the_dataset(few_shards):
    Path("link").symlink_to(few_shards)
    with pytest.raises(feedcheck.InputError, match="inside the dataset"):
        run_briefly(few_shards, checkpoint_dir="link", **LOAD)


def test_the_dip_is_the_utilization_lost_while_writing():
    trace = trace_of([0.1] * 20 + [0.4] * 5 + [0.1] * 20)
    found = checkpoints_of(trace, CheckpointTimes([(102, 104)]), 10**9)
    assert (found.write_mb_s, found.utilization_during, found.dip) == approx((500, 0.25, 0.75))
