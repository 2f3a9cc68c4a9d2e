import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedcheck.analysis.counters import DELIVERED_BYTES, FETCHED_BYTES
from feedcheck.experiments.training.conclude.causes import Clues, findings_of
from feedcheck.experiments.training.conclude.ceiling import ceiling_of, max_gpus_of
from feedcheck.experiments.training.conclude.points import discounted, judged, point_of
from feedcheck.experiments.training.conclude.verdict import run_verdict, verdict_of
from feedcheck.experiments.training.evidence import CheckpointTimes, PointEvidence
from feedcheck.runs.training_record import RawTrial
from tests.support import SETUP, point, trace_of


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"cold_fraction": None}, "cannot be proven"),
        ({"cold_fraction": 0.78}, "78 %"),
        ({"sample_size_ratio": 0.5, "utilization_interval": (0.5, 1)}, "no fair test"),
        ({"steady": False}, "still falling"),
        ({"steady": False, "steps": 6}, "6 steps"),
        ({"complete": False}, "ended before"),
        ({"utilization_interval": (0.88, 0.95)}, "too close"),
    ],
)
def test_busy_gpus_without_the_evidence_are_inconclusive_and_say_why(changes, why):
    result = judged(point(1.0, **changes), Clues(), SETUP, 2, None)
    assert (result.verdict, result.cause) == ("inconclusive", None)
    assert why in result.reason


def test_starved_needs_no_proof_of_cold():
    assert verdict_of(point(0.5, cold_fraction=None), 0.9) == "starved"


def test_a_run_takes_its_worst_verdict_and_an_incomplete_one_is_never_fed():
    fed, unsure, starved = point(), point(verdict="inconclusive"), point(0.5)
    assert run_verdict([fed, unsure, starved], True) == "starved"
    assert run_verdict([unsure, fed], True) == "inconclusive"
    assert run_verdict([fed], True) == "fed"
    assert run_verdict([fed], False) == run_verdict([], False) == "inconclusive"


def test_a_probed_point_that_outruns_the_ceiling_was_not_cold():
    assert verdict_of(discounted(point(1.0), ceiling_mb_s=50), 0.9) == "inconclusive"
    assert verdict_of(discounted(point(1.0), ceiling_mb_s=86), 0.9) == "inconclusive"
    assert verdict_of(discounted(point(1.0), ceiling_mb_s=98), 0.9) == "fed"


def test_keeping_up_on_samples_smaller_than_the_datasets_is_not_fed():
    assert verdict_of(point_of(1, PointEvidence([trace_of([0.1] * 50)]), SETUP, 100_000), 0.9) == "fed"
    assert verdict_of(point_of(1, PointEvidence([trace_of([0.1] * 50)]), SETUP, 200_000), 0.9) == "inconclusive"


def paused_point(cold_in_pauses=1.0, cold_between=1.0, buffered=True, every_s=2.0, hosts=1):
    """In each 2 s, one step of 1 MB waits 1 s for a checkpoint, and ten follow. Three of those are read ahead."""
    periods_s, read_mb = [1.0, *[0.1] * 10] * 5, [4.0, *[0.7 if buffered else 1.0] * 10] * 5
    trace, read, cold = trace_of(periods_s), 0.0, 0.0
    trace.counters.clear()
    trace.hosts = hosts
    for start_s, period_s, size_mb in zip(trace.starts_s, [0, *periods_s], [0, *read_mb], strict=True):
        read += size_mb * 1e6
        cold += size_mb * 1e6 * (cold_in_pauses if period_s == 1 else cold_between)
        totals = {DELIVERED_BYTES: read, FETCHED_BYTES: cold}
        trace.note(start_s, totals)
        for host in range(hosts if hosts > 1 else 0):
            for counter, total in totals.items():
                trace.counters[counter.on_host(host)].add(start_s, total / hosts, 0)
    times = CheckpointTimes([(start_s + 0.1, start_s + 0.9) for start_s in trace.starts_s[:-1:11]])
    setup = SETUP.changed(checkpoint_bytes=10**6, checkpoint_every_s=every_s, checkpoint_pauses=True)
    return point_of(1, PointEvidence([trace], times), setup, 100_000)


@pytest.mark.parametrize(
    ("how", "cold_fraction"),
    [
        ({}, 1.0),
        ({"hosts": 2}, 1.0),
        ({"cold_in_pauses": 0}, 0.7),
        ({"cold_between": 0.5}, 0.65),
        ({"cold_between": 0.5, "buffered": False}, 0.5),
        ({"every_s": 20}, 0.73),
    ],
)
def test_buffers_that_refill_during_checkpoints_count_only_as_far_as_they_were_cold_and_used(how, cold_fraction):
    found = paused_point(**how)
    assert [each.cold_fraction for each in (found, *found.hosts)] == pytest.approx(
        [cold_fraction] * (1 + len(found.hosts))
    )
    assert found.read_mb_s <= 7.01, "The storage's rate is still that between the checkpoints."


def test_refilled_buffers_may_outrun_the_ceiling_but_probed_reads_may_not():
    """Between the checkpoints, the GPUs take 10 MB/s and the reader gets 7."""
    assert discounted(paused_point(), ceiling_mb_s=6.93).cold_fraction == pytest.approx(0.99)
    assert discounted(paused_point(), ceiling_mb_s=3.5).cold_fraction == pytest.approx(0.5)


def trial(mb_s, cold=1.0, cpu=0.1):
    return RawTrial(threads=16, read_mb_s=mb_s, cold_fraction=cold, cpu_fraction=cpu)


@pytest.mark.parametrize(
    ("utilization", "evidence", "expected"),
    [
        (0.5, Clues(50, cached_utilization=1), ["bandwidth"]),
        (0.5, Clues(50, trial(50, cpu=0.95), cached_utilization=1), ["client"]),
        (0.3, Clues(500, cached_utilization=0.31), ["cpu"]),
        (0.3, Clues(60, cached_utilization=0.31), ["cpu", "bandwidth"]),
        (0.3, Clues(30, cached_utilization=0.6), ["bandwidth", "cpu"]),
        (0.3, Clues(500, cached_utilization=1, trial_threads=16, trial_utilization=1), ["latency"]),
        (0.3, Clues(70, cached_utilization=1, trial_threads=8, trial_utilization=0.69), ["latency", "bandwidth"]),
        (0.3, Clues(500, cached_utilization=1, trial_threads=16, trial_utilization=0.3), ["unknown"]),
        (0.3, Clues(95, cached_utilization=1, trial_threads=16, trial_utilization=0.3), ["unknown", "bandwidth"]),
        (0.16, Clues(900, cached_utilization=0.22, trial_threads=16, trial_utilization=0.22), ["cpu"]),
        (0.3, Clues(), ["unknown"]),
    ],
)
def test_causes_are_the_limits_that_bind_tightest_first(utilization, evidence, expected):
    assert [finding.cause for finding in findings_of(point(utilization), evidence, SETUP, 2)] == expected


def test_warm_reads_give_no_ceiling_and_no_gpu_count():
    assert ceiling_of([trial(9000, cold=0.1), trial(9000, cold=None)], [], counted=True) is None
    assert max_gpus_of([point(cold_fraction=0.2)], 500, 0.9) is None


def test_the_gpu_count_is_what_the_ceiling_holds_at_the_pass_level():
    assert max_gpus_of([point(0.73, cause="bandwidth")], 73, 0.9) == 3
    assert max_gpus_of([point()], 230, 0.9) == 10


def test_with_decoding_the_gpu_count_is_no_more_than_the_cpus_can_serve():
    assert max_gpus_of([point(gpus=1, cpu_fraction=0.3)], 5000, 0.9, decoding=True) == 3


def test_bandwidth_to_spare_promises_nothing_to_gpus_starved_by_latency():
    assert max_gpus_of([point(0.3, cause="latency")], 5000, 0.9) == 0


@given(st.lists(st.floats(0.02, 1), min_size=4, max_size=4), st.floats(1, 1e4), st.sampled_from(["bandwidth", "cpu"]))
def test_the_gpu_count_is_below_every_starved_point(utilizations, ceiling_mb_s, cause):
    points = [point(u, 2**n, cause=cause if u < 0.9 else None) for n, u in enumerate(utilizations)]
    most = max_gpus_of(points, ceiling_mb_s, 0.9)
    assert most >= 0 and all(most < each.gpus for each in points if each.verdict == "starved")
