"""Checkpoints and short pauses, which a long job would meet though a few measured seconds may not."""

import os
import shutil
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck.experiments.training.conclude.long_job import for_long_job, storage_pauses, with_checkpoints
from feedcheck.experiments.training.evidence import RunEvidence
from feedcheck.experiments.training.plan.run import measure
from feedcheck.runs.storage_record import Checkpoints
from feedcheck.runtime.pauses import Pause
from tests.brief import run_briefly
from tests.fake_session import Model, simulated
from tests.support import point


@pytest.mark.parametrize(("in_background", "utilization"), [(False, 0.5), (True, 1)])
def test_gpus_pause_for_a_checkpoint_unless_it_is_written_in_the_background(
    slow_storage, shards, store, in_background, utilization
):
    load = {"gpus": 1, "gpu_rate": 100, "batch_size": 4, "duration": 4, "async_checkpoint": in_background}
    with slow_storage(store, write_rate=20) as storage:
        run = run_briefly(shards, checkpoint="20MB", checkpoint_every=2, checkpoint_dir=storage.path, **load)
    assert run.points[0].utilization == approx(utilization, abs=0.15)
    assert run.cause == (None if in_background else "writes")


def test_quick_checkpoints_do_not_turn_a_point_that_is_not_trusted_into_a_starved_one():
    setup = simulated(Model())[0].settings.changed(checkpoint_pauses=True, checkpoint_every_s=10)
    untrusted = point(0.5, verdict="inconclusive", checkpoints=Checkpoints.model_construct(writes_s=[0.01]))
    assert with_checkpoints(untrusted, setup).verdict == "inconclusive"


@pytest.mark.parametrize(("duration", "verdict"), [(6, "inconclusive"), (120, "fed")])
def test_a_short_pause_in_another_stage_counts_until_enough_time_outweighs_it(duration, verdict):
    run, session = simulated(Model(lambda elapsed_s: 400), duration=duration)
    pauses = [Pause(session.origin_s - 2, session.origin_s - 0.1)]
    assert run.verdict == "fed"
    assert for_long_job(run.points, run.settings, session.evidence, pauses)[0].verdict == verdict


def test_pauses_that_few_gpus_can_afford_are_named_and_lower_the_estimate_of_more():
    steady, pausing = (simulated(Model(lambda elapsed_s: 1000, stall_s=x), duration=120)[0] for x in (0, 1.9))
    assert (pausing.verdict, pausing.paused_fraction) == ("fed", approx(1.9 / 40, abs=0.01))
    assert pausing.max_gpus < steady.max_gpus and "stall" in [warning.code for warning in pausing.warnings]


def test_the_time_that_a_large_read_takes_is_no_pause():
    evidence = RunEvidence(pauses=[Pause(0, 2, arrived_bytes=120e6), Pause(5, 7, arrived_bytes=6e6)])
    assert [each.seconds for each in storage_pauses(evidence, ceiling_mb_s=60)] == approx([1.9])


@pytest.mark.bench
def test_slow_answers_while_preparing_are_no_stall(slow_storage):
    Path("data").mkdir()
    for name in "ab":
        Path("data", f"{name}.bin").write_bytes(os.urandom(150_000_000))
    with slow_storage(Path("data").absolute(), 60, read_ms=20) as storage:
        run = run_briefly(storage.path, measure, sample_size="110kB", gpus=1, gpu_rate=100, batch_size=8, duration=3)
    assert run.verdict == "fed" and run.longest_stall_s < 1


def test_a_stated_cache_that_could_hold_the_data_leaves_no_point_fed():
    run, _ = simulated(Model(lambda elapsed_s: 400), array_cache="2TB")
    assert run.verdict == "inconclusive" and "--array-cache included" in run.points[0].reason
    assert simulated(Model(lambda elapsed_s: 400), array_cache="10GB")[0].verdict == "fed"


def test_a_stated_cache_that_no_read_was_timed_behind_leaves_no_point_fed():
    run, session = simulated(Model(lambda elapsed_s: 400), array_cache="10GB")
    session.evidence.swept_undisturbed = False
    assert for_long_job(run.points, run.settings, session.evidence, [])[0].verdict == "inconclusive"


@pytest.mark.parametrize(
    ("gpu_rate", "nvml", "verdict"),
    [
        (None, 0.46, "inconclusive"),
        (None, 0.8, "inconclusive"),
        (None, 0.95, "fed"),
        (None, None, "fed"),
        (100, 0.0, "fed"),
    ],
)
def test_real_gpus_that_idle_with_their_data_at_hand_asked_for_too_little(gpu_rate, nvml, verdict):
    run, session = simulated(Model(lambda elapsed_s: 400))
    points, setup = [run.points[0].changed(nvml_utilization=nvml)], run.settings.changed(gpu_rate=gpu_rate)
    assert for_long_job(points, setup, session.evidence, [])[0].verdict == verdict


def test_the_rate_of_gpus_that_waited_for_the_host_sizes_no_storage():
    run = simulated(Model(lambda elapsed_s: 400))[0]
    idle = [run.points[0].changed(nvml_utilization=0.46)]
    real = run.changed(device="cuda", points=idle, settings=run.settings.changed(gpu_rate=None))
    shutil.copytree(Path(__file__).parents[2] / "public/stored/run", "run")
    Path("run/summary.json").write_text(real.model_dump_json())
    with pytest.raises(feedcheck.InputError, match="only 46 % busy"):
        feedcheck.size(server="dgx-h100", storage="a90", demand_from="run")
