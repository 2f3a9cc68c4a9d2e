import random

import pytest
from pytest import approx

from feedcheck.analysis.counters import SERVER_BYTES
from feedcheck.analysis.rate import rate_of
from feedcheck.analysis.timeline import correlation_of, moments_of
from feedcheck.experiments.training.conclude.stopping import STORAGE, enough
from feedcheck.storage.proof import CacheProbes, NoProof, ServerCount
from tests.support import trace_of


def test_gpus_idle_half_the_time_when_steps_take_twice_as_long():
    rate = rate_of(trace_of([0.2] * 50))
    assert (rate.utilization, rate.samples_per_s, rate.read_mb_s) == approx((0.5, 50, 5))
    assert rate.interval[0] < 0.5 < rate.interval[1]


def test_the_interval_holds_the_truth_nine_times_in_ten():
    rng, held = random.Random(1), 0
    for _ in range(200):
        low, high = rate_of(trace_of([0.1 + rng.expovariate(1 / 0.06) for _ in range(80)])).interval
        held += low <= 0.1 / 0.16 <= high
    assert 180 <= held < 200


def test_three_steps_say_nothing():
    rate = rate_of(trace_of([0.1] * 3))
    assert rate.interval == (0, 1) and not rate.steady


def test_a_rate_that_drops_at_the_end_is_not_steady():
    assert not rate_of(trace_of([0.1] * 100 + [0.115] * 50)).steady
    assert rate_of(trace_of([0.115] * 50 + [0.1] * 100)).steady


def test_a_stall_shows_as_the_longest_and_in_the_worst_window():
    rate = rate_of(trace_of([0.1] * 300 + [4.1] + [0.1] * 300))
    assert (rate.longest_stall_s, rate.worst_window_utilization) == approx((4.0, 0.6))
    assert rate_of(trace_of([0.1] * 50)).worst_window_utilization is None


def test_a_stall_that_never_ended_is_the_longest():
    trace = trace_of([0.1] * 20)
    trace.cut_short, trace.ended_s = True, trace.ended_s + 60.1
    assert rate_of(trace).longest_stall_s == approx(60)
    assert moments_of(trace, "storage", 1, None, 0)[-1].utilization == 0


@pytest.mark.parametrize(
    ("server", "own", "expected"),
    [(1.0, 1.0, 1.0), (5.0, 0.0, 0.0), (0.25, 1.0, 0.25)],
    ids=["cold", "another program's traffic", "FS-Cache"],
)
def test_on_nfs_bytes_count_only_if_the_server_sent_them_to_us(server, own, expected):
    trace = trace_of([0.1] * 20, cold=own, proof=ServerCount())
    for time_s, consumed in zip(trace.starts_s, trace.bytes, strict=True):
        trace.note(time_s, {SERVER_BYTES: server * consumed})
    assert rate_of(trace).cold_fraction == approx(expected)


@pytest.mark.parametrize("proof", [ServerCount(), CacheProbes(), NoProof()])
def test_without_its_proof_the_cold_fraction_is_missing(proof):
    assert rate_of(trace_of([0.1] * 20, proof=proof)).cold_fraction is None


def test_a_stage_goes_on_while_its_verdict_is_open_but_not_past_the_cap():
    assert enough(rate_of(trace_of([0.1] * 70)), STORAGE, 0.9, True)
    assert not enough(rate_of(trace_of([0.1 / 0.9] * 180)), STORAGE, 0.9, True)
    assert enough(rate_of(trace_of([0.1 / 0.9] * 280)), STORAGE, 0.9, True)


def test_a_stage_goes_on_while_it_has_consumed_more_than_it_read():
    assert enough(rate_of(trace_of([0.2] * 80)), STORAGE, 0.9, True)
    assert not enough(rate_of(trace_of([0.2] * 80, cold=0.94)), STORAGE, 0.9, True)


def test_correlation_is_strong_when_reads_come_and_go_and_absent_when_steady():
    assert correlation_of(trace_of(([0.1] * 30 + [0.4] * 10) * 4)) > 0.95
    assert correlation_of(trace_of([0.1] * 200)) is None
    assert correlation_of(trace_of([0.27] * 200)) is None
