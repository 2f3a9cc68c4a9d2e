import pytest

from feedcheck.acceptance.judge import judged
from feedcheck.acceptance.spec import Check
from feedcheck.experiments.training.conclude.verdict import run_verdict
from feedcheck.experiments.training.experiment import TRAINING_CHECKS
from feedcheck.experiments.training.limits import LIMITS
from feedcheck.runs.folder import load_run
from tests.support import STORED, point


def check_of(mount_type=None, **promises):
    limits = {LIMITS[name]: promised for name, promised in promises.items()}
    return Check("check", (), TRAINING_CHECKS, None, limits, mount_type)


@pytest.fixture
def run_of(released_run):
    def run(*points):
        points = [each.model_copy(update={"samples_per_s": each.utilization * 250 * each.gpus}) for each in points]
        return load_run(released_run).model_copy(update={"points": points, "verdict": run_verdict(points, True)})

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
        ([point(longest_stall_s=3)], {"max_stall_s": 2}, "failed"),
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


@pytest.mark.parametrize(("most", "outcome"), [(0.25, "passed"), (0.2, "inconclusive"), (0.1, "failed")])
def test_loss_is_held_against_the_baseline_with_both_runs_doubt(run_of, most, outcome):
    (result,) = judged(run_of(point(0.8)), check_of(max_loss=most), run_of(point(1)))
    assert (result.outcome, result.measured) == (outcome, pytest.approx(0.2))


def test_checkpoints_that_went_to_other_storage_decide_nothing():
    run = load_run(STORED / "run")
    elsewhere = judged(run, check_of(max_checkpoint_s=10), None)[0]
    assert elsewhere.outcome == "inconclusive" and "checkpoint_elsewhere = true" in elsewhere.reason
    assert judged(run.changed(warnings=[]), check_of(max_checkpoint_s=10), None)[0].outcome == "passed"
