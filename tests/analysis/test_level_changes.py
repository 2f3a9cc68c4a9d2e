import numpy as np
import pytest
from pytest import approx

from feedcheck.analysis.level_changes import levels_of


def measured(truth, noise=0.03, seed=0):
    return np.asarray(truth) * np.exp(np.random.default_rng(seed).normal(0, noise, len(truth)))


def found(values, own_noise=0.0):
    return [(change.kind, change.after) for change in levels_of(values, own_noise).changes]


@pytest.mark.parametrize("nights", [1, 2, 5, 30, 365])
@pytest.mark.parametrize("noise", [0, 0.03])
def test_noise_is_not_marked(nights, noise):
    assert [seed for seed in range(10) if found(measured([100] * nights, noise, seed))] == []


def test_large_noise_and_noise_that_lingers_are_not_marked():
    for seed in range(5):
        shocks = np.random.default_rng(seed).normal(0, 0.04, 365)
        assert not found(100 * np.exp(np.convolve(shocks, 0.6 ** np.arange(12), "valid")))
        assert not found(measured([100] * 365, 0.15, seed))


@pytest.mark.parametrize("nights", [2, 3, 5, 14])
def test_noise_that_each_results_own_interval_hides_is_seldom_marked(nights):
    assert sum(bool(found(measured([100] * nights, 0.1, seed), 0.008)) for seed in range(100)) <= 8


@pytest.mark.parametrize(("values", "step"), [([40.2, 32.2, 32.1], 1), ([40, 40, 32, 20, 32], 2)])
def test_a_few_results_show_a_step_if_they_repeat_within_narrow_intervals(values, step):
    assert found(values, own_noise=0.008)[0] == ("step", step) and not found(values, own_noise=0.1)


def test_bad_nights_are_not_marked_and_nor_is_one_more_like_them_at_the_end():
    values = measured([100] * 90)
    values[[10, 40, 41, 70, 89]] *= 0.6
    assert not found(values)


@pytest.mark.parametrize(("before", "after"), [(3, 3), (1, 20), (20, 1), (20, 2), (200, 165)])
@pytest.mark.parametrize("level", [80, 120])
def test_a_step_of_a_fifth_is_marked_where_it_was(before, after, level):
    values = measured([100] * before + [level] * after, 0.015)
    assert found(values) == [("step", before)] and levels_of(values).fitted[-1] == approx(level, rel=0.03)


def test_two_steps_down_are_not_a_drift_and_a_bad_week_is_two_steps():
    assert found(measured([100] * 40 + [80] * 40 + [64] * 40)) == [("step", 40), ("step", 80)]
    assert found(measured([100] * 40 + [80] * 7 + [100] * 40)) == [("step", 40), ("step", 47)]


def test_a_clear_but_small_step_is_not_marked():
    assert not found(measured([100] * 50 + [95] * 50, 0.005))


def test_a_slow_drift_is_no_step_and_is_told_from_the_steady_time_before_it():
    levels = levels_of(measured([*[100] * 150, *np.linspace(100, 75, 215)]))
    (drift,) = levels.changes
    assert (drift.kind, drift.before, drift.after) == ("drift", approx(150, abs=45), 364)
    assert (levels.fitted[0], levels.fitted[-1]) == approx((100, 75), rel=0.03)
