"""Storage with a cache, slow files, burst credits or stalls, on a model whose truth is plain arithmetic."""

import re

import pytest
from pytest import approx

from feedcheck.experiments.training.answer.sentences import answer_of
from feedcheck.experiments.training.experiment import TRAINING_CHECKS
from tests.fake_session import Model, simulated


def checked(model, **options):
    return simulated(model, TRAINING_CHECKS.resolve, **options)[0]


def codes(run):
    return {warning.code for warning in run.warnings}


def healthy(elapsed_s):
    return 400


def test_healthy_storage_shows_no_behaviour_and_is_answered_soon():
    run, session = simulated(Model(healthy))
    assert (run.verdict, run.uneven, run.array_cache, run.burst_mb_s) == ("fed", None, None, None)
    assert session.now_s() - session.origin_s < 20
    assert re.search(r"This rests on 6\.\d s and 7\d\d MB of distinct data", answer_of(run).lines[2])


def test_a_slow_constituent_holds_an_epoch_back_though_the_measured_time_was_fed():
    # A sixth of the data at 7 MB/s is an epoch at 42 MB/s, of the 100 that are needed.
    run, _ = simulated(Model(healthy, slow_every=6, slow_mb_s=7))
    (point,) = run.points
    assert (run.verdict, run.causes, point.observed_utilization) == ("starved", ["uneven"], approx(1))
    assert (point.utilization, run.ceiling_mb_s) == approx((0.42, 42), rel=0.15) and run.max_gpus <= 2
    assert {int(path.rpartition("/")[2]) % 6 for path in run.uneven.slow_files} == {5}
    assert run.uneven.slow_files[0] in answer_of(run).next_steps[0].text


def test_slow_files_that_an_epoch_can_afford_lower_only_the_ceiling():
    run, _ = simulated(Model(healthy, slow_every=6, slow_mb_s=30))
    assert (run.verdict, run.ceiling_mb_s) == ("fed", approx(180, rel=0.15)) and "slow-files" in codes(run)


@pytest.mark.parametrize(
    ("cached", "miss_mb_s", "verdict"),
    [(0, 60, "starved"), (0.4, 30, "starved"), (0.4, 70, "inconclusive"), (0.4, 150, "fed")],
)
def test_the_arrays_cache_is_not_taken_for_its_disks(cached, miss_mb_s, verdict):
    """With 40 % cached, an epoch gets between the disks' rate and 1 / 0.6 times that, as the cache's policy has it."""
    run, _ = simulated(Model(healthy, miss_mb_s=miss_mb_s, cached=cached))
    assert (run.verdict, run.ceiling_mb_s) == (verdict, approx(miss_mb_s, rel=0.15))
    assert "array-cache" in codes(run) and run.array_cache.reread_mb_s > 250


def test_a_point_that_was_fed_on_burst_credits_is_measured_again():
    run, _ = simulated(Model(lambda elapsed_s: 400 if elapsed_s < 12 else 50))
    assert (run.verdict, run.cause, run.points[0].utilization) == ("starved", "bandwidth", approx(0.5))
    assert (run.burst_mb_s, run.ceiling_mb_s) == approx((400, 50)) and "burst" in codes(run)


def test_a_search_goes_on_below_counts_that_were_fed_on_burst_credits():
    run, _ = simulated(Model(lambda elapsed_s: 400 if elapsed_s < 15 else 80), gpus="max")
    assert (run.max_gpus, run.max_gpus_confirmed) == (3, True)


def test_a_check_measures_its_largest_point_for_a_minute_unless_it_has_a_duration():
    assert [point.measured_s for point in checked(Model(healthy), gpus=[1, 4]).points] == approx([20, 60], abs=0.5)
    assert checked(Model(healthy), duration=5).points[0].measured_s == approx(5, abs=0.2)


def test_a_check_meets_stalls_that_come_every_40_s_and_is_sure_of_them():
    run = checked(Model(healthy, stall_s=11))
    assert (run.verdict, run.causes, run.points[0].utilization) == ("starved", ["stalls"], approx(29 / 40, abs=0.07))


def test_a_check_with_a_short_duration_still_spends_burst_credits():
    assert checked(Model(lambda elapsed_s: 400 if elapsed_s < 22 else 50), duration=10).verdict == "starved"


def test_a_checks_search_gives_the_count_that_it_finds_a_minute():
    run = checked(Model(healthy), gpus="max")
    assert next(point for point in run.points if point.gpus == run.max_gpus).measured_s >= 60


def test_a_run_that_meets_a_stall_outside_its_points_looks_for_longer():
    assert simulated(Model(healthy, stall_s=29))[0].verdict == "starved"


def test_a_few_very_slow_files_are_found_among_many():
    run, _ = simulated(Model(healthy, slow_every=100, slow_mb_s=0.5))
    assert (run.verdict, run.cause, run.ceiling_mb_s) == ("starved", "uneven", approx(50, rel=0.2))


def test_a_cache_is_found_behind_a_link_that_is_hardly_faster_than_the_disks():
    run, _ = simulated(Model(lambda elapsed_s: 105, miss_mb_s=82))
    assert (run.verdict, run.ceiling_mb_s) == ("starved", approx(82, rel=0.1))


def test_a_small_fall_after_a_burst_lowers_the_ceiling_without_a_warning():
    run, _ = simulated(Model(lambda elapsed_s: 400 if elapsed_s < 12 else 340))
    assert (run.verdict, run.ceiling_mb_s) == ("fed", approx(340)) and "burst" not in codes(run)


def test_a_short_check_between_two_stalls_is_in_doubt():
    run = checked(Model(healthy, stall_s=12), duration=12)
    assert run.verdict == "inconclusive" and "s outside the 12 s that were measured" in TRAINING_CHECKS.reservation(run)
    assert TRAINING_CHECKS.reservation(checked(Model(healthy), duration=10)) is None
