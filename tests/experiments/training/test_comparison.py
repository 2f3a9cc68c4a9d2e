import pytest

from feedcheck.experiments.comparison import comparison_of
from feedcheck.experiments.training.conclude.comparison import RUNS
from feedcheck.runs.opening import load_run
from tests.support import point


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        (point(0.71), "alike"),
        (point(0.56), "different"),
        (point(0.7, utilization_interval=(0.4, 1)), "unclear"),
        (point(0.7, cold_fraction=0.1), "unclear"),
        (point(0.7, gpus=8), "unclear"),
    ],
)
def test_runs_are_alike_only_if_both_are_cold_and_sure(released_run, after, verdict):
    runs = [load_run(released_run).model_copy(update={"points": [each]}) for each in (point(0.7), after)]
    assert comparison_of(RUNS, ["a", "b"], runs).comparisons[0].verdict == verdict
