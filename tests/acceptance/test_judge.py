import re
from types import SimpleNamespace

import pytest

from feedcheck.acceptance.judge import judged
from feedcheck.acceptance.spec import Check
from feedcheck.experiments.disruption_limits import outage_limit
from feedcheck.experiments.training.conclude.verdict import run_verdict
from feedcheck.experiments.training.experiment import TRAINING_CHECKS
from feedcheck.experiments.training.limits import LIMITS
from feedcheck.runs.disruption_record import Disruptions, Event, Outage
from feedcheck.runs.opening import load_run
from feedcheck.runs.storage_record import ArrayCache, Latency
from tests.fake_session import Model, simulated
from tests.support import STORED, point


def check_of(mount_type=None, **promises):
    limits = {LIMITS[name]: promised for name, promised in promises.items()}
    resolved = SimpleNamespace(paths=("/mnt/data",), setup=SimpleNamespace(checkpoint_dir=None))
    return Check("check", (), TRAINING_CHECKS, resolved, limits, mount_type)


@pytest.fixture
def run_of(released_run):
    def run(*points, array_cache=0):
        points = [each.model_copy(update={"samples_per_s": each.utilization * 250 * each.gpus}) for each in points]
        stored = load_run(released_run)
        settings = stored.settings.changed(array_cache=array_cache)
        return stored.model_copy(update={"points": points, "verdict": run_verdict(points, True), "settings": settings})

    return run


@pytest.mark.parametrize(
    ("points", "limit", "outcome"),
    [
        ([point(1, 2), point(0.8)], {"min_utilization": 0.75}, "passed"),
        ([point(1, 2), point(0.8)], {"min_utilization": 0.9}, "failed"),
        ([point(0.8)], {"min_utilization": 0.795}, "inconclusive"),
        ([point(0.8, cold_fraction=0.5)], {"min_samples_per_s": 100}, "inconclusive"),
        ([point(0.8, cold_fraction=0.5)], {"min_samples_per_s": 900}, "failed"),
        ([point(0.5, cause="client")], {"min_utilization": 0.9}, "inconclusive"),
        ([point(verdict="inconclusive")], {"min_read_mb_s": 1}, "inconclusive"),
        ([point()], {"max_p99_read_ms": 10}, "inconclusive"),
        ([point(read_latency=Latency.of({-600: 50}))], {"max_p99_read_ms": 10}, "inconclusive"),
        ([point(read_latency=Latency.of({-600: 500}))], {"max_p99_read_ms": 10}, "passed"),
        ([point(worst_window_utilization=0.95, cold_fraction=1)], {"min_window_utilization": 0.9}, "passed"),
        ([point(worst_window_utilization=0.95, cold_fraction=0.91)], {"min_window_utilization": 0.9}, "inconclusive"),
        ([point(longest_stall_s=3)], {"max_stall_s": 2}, "failed"),
        ([point(verdict="inconclusive", reason="Still falling.", longest_stall_s=6)], {"max_stall_s": 10}, "passed"),
        ([point(verdict="inconclusive", longest_stall_s=6, cold_fraction=0.2)], {"max_stall_s": 10}, "inconclusive"),
        ([point(0.9, verdict="inconclusive", reason="Close.", too_close=True)], {"min_read_mb_s": 50}, "passed"),
        (
            [point(0.9, verdict="inconclusive", reason="Close.", too_close=True)],
            {"min_utilization": 0.9},
            "inconclusive",
        ),
        ([point(1, 4), point(0.5, 8)], {"min_gpus_fed": 4}, "passed"),
        ([point(1, 4), point(0.5, 8)], {"min_gpus_fed": 6}, "inconclusive"),
        ([point(1, 4), point(0.5, 8)], {"min_gpus_fed": 8}, "failed"),
        ([point()], {"min_read_mb_s": 500}, "inconclusive"),
        ([point(read_mb_s=115)], {"min_read_mb_s": 105}, "inconclusive"),
        ([point()], {"mount_type": "nfs"}, "failed"),
    ],
)
def test_a_limit_passes_or_fails_only_on_evidence(run_of, points, limit, outcome):
    assert [each.outcome for each in judged(run_of(*points), check_of(**limit), None)] == [outcome]


@pytest.mark.parametrize(
    ("array_cache", "outcome"),
    [(None, "inconclusive"), (10**12, "inconclusive"), (0, "passed"), ("included", "passed")],
)
def test_a_dataset_that_may_lie_in_the_arrays_cache_can_fail_but_not_pass(run_of, array_cache, outcome):
    run = run_of(point(0.8), array_cache=array_cache)
    assert judged(run, check_of(min_utilization=0.75), None)[0].outcome == outcome
    assert judged(run, check_of(min_utilization=0.9), None)[0].outcome == "failed"


def test_latencies_do_not_pass_where_a_cache_was_seen_to_serve_reads(run_of):
    cache = ArrayCache(first_read_mb_s=150, reread_mb_s=400, uncached_mb_s=150)
    run = run_of(point(read_latency=Latency.of({-600: 500}))).changed(array_cache=cache)
    assert judged(run, check_of(max_p99_read_ms=10), None)[0].outcome == "inconclusive"


@pytest.mark.parametrize(("most", "outcome"), [(0.25, "passed"), (0.2, "inconclusive"), (0.1, "failed")])
def test_loss_is_held_against_the_baseline_with_both_runs_doubt(run_of, most, outcome):
    (result,) = judged(run_of(point(0.8)), check_of(max_loss=most), run_of(point(1)))
    assert (result.outcome, result.measured) == (outcome, pytest.approx(0.2))


def test_checkpoints_that_went_to_other_storage_decide_nothing():
    run = load_run(STORED / "run")
    elsewhere = judged(run, check_of(max_checkpoint_s=10), None)[0]
    assert elsewhere.outcome == "inconclusive" and "checkpoint_elsewhere = true" in elsewhere.reason
    assert judged(run.changed(checkpoint_doubt=None), check_of(max_checkpoint_s=10), None)[0].outcome == "passed"


def disrupted(outage_s, idle_s=0.0, **event):
    outages = [Outage(began_at="", start_s=5, duration_s=outage_s, at_most_s=outage_s + idle_s)] * bool(outage_s)
    usual = {"happened": True, "noticed": bool(outage_s), "recovery_s": outage_s, "recovered": True}
    return Disruptions(longest_outage_s=outage_s, outages=outages, events=[Event(name="x", at_s=5, **usual | event)])


@pytest.mark.parametrize(
    ("found", "cold", "limit", "outcomes"),
    [
        (disrupted(7), 1, {"max_outage_s": 6.5}, "passed failed"),
        (disrupted(7), 1, {"max_outage_s": 7.1}, "passed inconclusive"),
        (disrupted(7), 1, {"max_outage_s": 10}, "passed passed"),
        (disrupted(7), 0.1, {"max_outage_s": 10}, "passed inconclusive"),
        (disrupted(7, idle_s=4), 1, {"max_outage_s": 10}, "passed inconclusive"),
        (disrupted(0), 1, {"max_outage_s": 10}, "inconclusive inconclusive"),
        (disrupted(0, seamless=True), 1, {"max_outage_s": 10}, "passed passed"),
        (disrupted(7, happened=False), 1, {"max_outage_s": 10}, "inconclusive inconclusive"),
        (disrupted(7, happened=False), 1, {"min_utilization": 0.5}, "inconclusive passed"),
        (disrupted(7, recovery_s=30), 1, {"max_recovery_s": 20}, "passed failed"),
        (disrupted(7, recovered=False), 1, {"max_recovery_s": 20}, "passed inconclusive"),
        (disrupted(7), 1, {"max_recovery_s": 20}, "passed passed"),
    ],
)
def test_a_failover_passes_only_if_it_happened_under_real_load_and_was_short(run_of, found, cold, limit, outcomes):
    run = run_of(point(0.6, cold_fraction=cold)).changed(disruptions=found)
    assert [each.outcome for each in judged(run, check_of(**limit), None)] == outcomes.split()


def test_one_request_that_hangs_while_others_are_answered_keeps_the_outage_limit_from_passing():
    run = SimpleNamespace(disruptions=Disruptions(longest_outage_s=0, longest_wait_s=15))
    limit = outage_limit(unreached=lambda run: None)
    (short,), (long,) = (limit.read(run, promised, None) for promised in (5, 20))
    assert "One request waited for 15.0 s" in short.no_pass and long.no_pass is None


def test_warmer_reads_than_the_baselines_do_not_hide_a_loss(run_of):
    baseline, check = run_of(point(1, cold_fraction=1)), check_of(max_loss=0.05)
    outcomes = [judged(run_of(point(1, cold_fraction=cold)), check, baseline)[0].outcome for cold in (0.98, 0.91)]
    assert outcomes == ["passed", "inconclusive"]


def test_a_mount_type_is_not_passed_on_files_that_lie_on_several_mounts_whatever_the_warnings(run_of):
    run = run_of(point()).changed(warnings=[])
    check = check_of(run.mount.type)
    assert [judged(run.changed(several_mounts=x), check, None)[0].outcome for x in (False, True)] == [
        "passed",
        "inconclusive",
    ]


@pytest.mark.parametrize(
    ("points", "hosts", "promised", "said"),
    [
        ([point(0.9, 16, verdict="inconclusive", too_close=True, reason="Too close.")], 1, 16, "At 16 .* Too close.$"),
        ([point(1, 8), point(0.5, 32)], 2, 16, r"8 \(fed\), 32 \(starved\). Give gpus = 8, which is 16 on the 2"),
        ([point(0.5, 16)], 2, 15, "Promise a multiple of 2"),
    ],
)
def test_a_promised_count_of_gpus_that_is_undecided_says_what_would_decide_it(run_of, points, hosts, promised, said):
    run = run_of(*points)
    (result,) = judged(run.changed(settings=run.settings.changed(hosts=hosts)), check_of(min_gpus_fed=promised), None)
    assert result.outcome == "inconclusive" and re.search(said, result.reason)


@pytest.mark.parametrize(("promised", "outcome"), [(0.35, "passed"), (0.42, "inconclusive"), (0.89, "failed")])
@pytest.mark.parametrize("falls_at_s", [52, 56, 58])
def test_a_starved_point_whose_rate_fell_at_its_end_passes_only_what_it_still_gave(promised, outcome, falls_at_s):
    # The GPUs ask for 100 MB/s, and burst credits run out shortly before the end.
    run, _ = simulated(Model(mb_s=lambda elapsed_s: 80 if elapsed_s < falls_at_s else 40), duration=60, array_cache=0)
    assert run.verdict == "starved" and run.points[0].utilization > 0.7
    assert judged(run, check_of(min_utilization=promised), None)[0].outcome == outcome
