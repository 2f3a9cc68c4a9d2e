import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedcheck.experiments.training.conclude.search import next_count, search_result
from tests.support import point


def search(utilization_at, first, cause="bandwidth", margin=0.002, **changes):
    points = []
    while gpus := next_count(points, first, 512, 0.9):
        assert gpus not in [tried.gpus for tried in points]
        utilization = min(1, utilization_at(gpus))
        verdict = "inconclusive" if abs(utilization - 0.9) < margin else "fed" if utilization > 0.9 else "starved"
        points.append(point(utilization, gpus, **{"verdict": verdict, "cause": cause} | changes))
    return search_result(points, 512), points


@given(st.floats(1.1, 400), st.sampled_from([0.01, 0.5, 1, 1.1, 3]))
def test_a_shared_limit_is_found_from_any_first_guess(feeds, guess):
    found, points = search(lambda gpus: 0.9 * feeds / gpus, int(feeds * guess))
    assert found.confirmed and feeds - 1.01 - feeds / 25 <= found.gpus <= feeds
    assert len(points) <= (4 if guess == 1 else 13)


@pytest.mark.parametrize(("cause", "limit"), [("client", "host"), ("cpu", "host"), ("link", "link")])
def test_it_says_when_the_storage_did_not_set_the_limit(cause, limit):
    assert search(lambda gpus: 10 / gpus, 11, cause)[0].limit == limit


def test_a_limit_of_each_gpu_feeds_none():
    found, _ = search(lambda gpus: 0.85, 40, "latency")
    assert (found.gpus, found.confirmed) == (0, True)


def test_storage_beyond_the_search_is_not_confirmed():
    found, _ = search(lambda gpus: 1, 9000)
    assert (found.gpus, found.confirmed, found.limit) == (512, False, "search")


def test_warm_reads_give_no_count():
    found, points = search(lambda gpus: 1, 1, verdict="inconclusive", cold_fraction=None)
    assert (found.gpus, len(points)) == (None, 1)
