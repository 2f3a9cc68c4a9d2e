"""Outages and dips, from made-up readings every 50 ms."""

import numpy as np
import pytest
from pytest import approx

from feedcheck.analysis.outages import Dip, OutageFinder, Unanswered, dips_in, longest_down_s, merged
from feedcheck.analysis.trace import Series

TIMES_S = np.arange(0, 30, 0.05)


def found(work, unanswered_s):
    finder = OutageFinder(0, 0)
    for now_s in TIMES_S:
        finder.note(now_s, work(now_s), unanswered_s(now_s))
    return finder.found(TIMES_S[-1])


def stopped(start_s, end_s):
    return lambda now_s: start_s if start_s <= now_s < end_s else now_s


def waiting(start_s, end_s):
    return lambda now_s: now_s - start_s + 0.01 if start_s <= now_s < end_s else 0


def test_a_load_that_asks_for_nothing_meets_no_outage():
    assert found(lambda now_s: now_s // 5, lambda now_s: 0) == []


def test_one_slow_file_among_answers_is_no_outage():
    assert found(lambda now_s: now_s, waiting(10, 17)) == []


def test_an_outage_reaches_back_over_what_readahead_still_served():
    (outage,) = found(stopped(12, 17), waiting(10, 17))
    assert (outage.start_s, outage.duration_s) == approx((10, 7), abs=0.1)


def test_an_outage_begins_with_the_first_request_and_knows_the_last_answer():
    (outage,) = found(stopped(8, 17), waiting(10, 17))
    assert (outage.duration_s, outage.heard_s) == approx((7, 8), abs=0.1)


def test_threads_that_wake_to_try_again_do_not_cut_an_outage_in_pieces():
    (outage,) = found(stopped(10, 20), lambda now_s: waiting(10, 20)(now_s) and (now_s - 10) % 3 + 0.01)
    assert outage.duration_s == approx(10, abs=0.1)


def test_an_outage_that_has_not_ended_says_so():
    (outage,) = found(stopped(10, 99), waiting(10, 99))
    assert not outage.ended and outage.duration_s == approx(20, abs=0.2)


def test_servers_that_wait_together_meet_one_outage_as_long_as_the_worst():
    spans = [(0, 10, 14), (1, 11, 18), (0, 25, 26)]
    first, second = merged(Unanswered(start, end, start, frozenset([rank])) for rank, start, end in spans)
    assert (first.duration_s, first.ranks, second.duration_s) == (7, {0, 1}, 1)


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ({(10, 17): 0}, [(10, 17, True)]),
        ({(10, 13): 0, (15.5, 15.75): 60}, [(10, 13, True)]),
        ({(10, 12): 0, (12, 13): 100, (13, 20): 50}, [(10, 20, True)]),
        ({(10, 30): 80}, [(10, 29.75, False)]),
        ({(10, 20): 93}, []),
    ],
)
def test_a_dip_lasts_until_the_rate_is_back_to_stay(rates, expected):
    series, total = Series(), 0.0
    for now_s in TIMES_S:
        series.add(now_s, total, 0)
        total += 0.05 * next((rate for (start, end), rate in rates.items() if start <= now_s < end), 100)
    assert [tuple(dip) for dip in dips_in(series, 5, TIMES_S[-1], 90)] == [approx(each, abs=0.3) for each in expected]


def test_one_look_without_a_waiting_thread_does_not_cut_an_outage():
    (outage,) = found(stopped(10, 20), lambda now_s: waiting(10, 14)(now_s) or waiting(14.2, 20)(now_s))
    assert outage.duration_s == approx(10, abs=0.1)


def test_a_silence_is_known_even_where_no_thread_is_seen_to_wait():
    finder = OutageFinder(0, 0)
    for now_s in TIMES_S:
        finder.note(now_s, max(8, stopped(10, 17)(now_s)), 0)
    assert finder.longest_quiet_s == approx(7, abs=0.1)


def test_a_rate_that_soon_falls_again_was_not_back():
    dips = [Dip(10, 20, True), Dip(28, 40, True), Dip(200, 215, True)]
    assert (longest_down_s(dips, 30), longest_down_s(dips, 0)) == (30, 15)
