from pathlib import Path
from types import SimpleNamespace

import pytest
from pytest import approx

import feedcheck
from feedcheck.analysis.counters import DELIVERED_BYTES, FETCHED_BYTES, SERVER_BYTES
from feedcheck.analysis.rate import rate_of
from feedcheck.experiments.training.conclude.points import checkpoints_of
from feedcheck.experiments.training.evidence import CheckpointTimes
from feedcheck.experiments.training.load.checkpoints import ReadBack, make_room, write_checkpoint
from feedcheck.experiments.training.load.job import TrainingState
from feedcheck.experiments.training.plan.checkpoints import CheckpointWriter
from feedcheck.runs.environment_record import Mount
from feedcheck.storage.proof import DeviceCount, ServerCount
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


def test_a_worker_says_how_much_reading_a_checkpoint_back_added_to_its_counts(disk):
    sent, state = [], TrainingState()
    worker = SimpleNamespace(host=0, state=lambda _: state, send=sent.append, tell=lambda _: None)
    write_checkpoint(worker, str(disk), 16 << 20, 2, False)
    make_room(worker, str(disk), checking=True)
    told = [each for each in sent if isinstance(each, ReadBack)]
    assert sum(each.delivered_bytes for each in told) == approx(16 << 20, rel=0.01)
    assert sum(each.fetched_bytes for each in told) == approx(16 << 20, rel=0.05)


@pytest.mark.parametrize("cold", [0.2, 1.0])
@pytest.mark.parametrize(("proof", "device"), [(DeviceCount(), "8:0"), (ServerCount(), "0:1"), (ServerCount(), "0:2")])
def test_a_checkpoint_that_is_read_back_past_the_windows_end_is_no_part_of_the_reads(cold, proof, device):
    trace, data = (
        trace_of([0.125] * 100, cold=cold, proof=proof),
        Mount(path="/d", type="nfs", source="a:/", options="", device="0:1"),
    )
    trace.last = 80
    setup = SimpleNamespace(
        checkpoint_dir="/c", checkpoint_bytes=1, checkpoint_every_s=9, duration_s=9, checkpoint_pauses=False
    )
    writer = CheckpointWriter(SimpleNamespace(member=None, timeout_s=60), setup, trace, CheckpointTimes(), 1)
    for step, now_s in enumerate(trace.starts_s):
        read_back = 5e6 * max(0, step - 50)
        trace.note(now_s, {SERVER_BYTES: cold * 1e6 * step + (read_back if device == data.device else 0)})
        for counter in (DELIVERED_BYTES, FETCHED_BYTES):
            trace.counters[counter].totals[step] += read_back
        if step >= 50:
            writer.observe([ReadBack(0, *[5_000_000 if step > 50 else 0] * 2)], now_s)
    writer.leave_out_read_backs(data.changed(device=device), [data])
    rate = rate_of(trace)
    assert (rate.cold_fraction, rate.read_mb_s, rate.utilization, rate.measured_s) == approx((cold, 8 * cold, 0.8, 10))
