"""What was not measured stays so. It reaches no result and no sentence as a zero."""

import numpy as np
import pytest

from feedcheck.acceptance.judge import judged
from feedcheck.analysis.gpu_health import gpu_notices
from feedcheck.experiments.training.answer.sentences import basis_of
from feedcheck.experiments.training.conclude.causes import Clues, findings_of
from feedcheck.experiments.training.conclude.points import cold_on_all, discounted
from feedcheck.experiments.training.conclude.stragglers import waited_for
from feedcheck.experiments.training.conclude.verdict import verdict_of
from feedcheck.runs.environment_record import HostReads
from feedcheck.runs.gpu_record import Gpu
from feedcheck.runs.opening import load_run
from tests.acceptance.test_judge import check_of
from tests.experiments.watch.test_conclude import TRAINING, watched, workers
from tests.support import SETUP, point


def servers(**figures):
    ((name, values),) = figures.items()
    usual = {"read_mb_s": 1, "cold_fraction": 1, "cpu_fraction": 0.1, "wait_fraction": 0}
    return [HostReads(rank=rank, **usual | {name: value}) for rank, value in enumerate(values)]


def test_a_stall_that_was_not_timed_passes_no_limit(released_run):
    stored = load_run(released_run)
    run = stored.changed(settings=stored.settings.changed(array_cache=0), longest_stall_s=None)
    results = [
        judged(run.changed(points=[point(longest_stall_s=x)]), check_of(max_stall_s=1), None)[0] for x in (0, None)
    ]
    assert [(each.outcome, each.measured) for each in results] == [("passed", 0), ("inconclusive", None)]


def test_a_point_without_one_step_is_not_said_to_rest_on_0_s(released_run):
    assert basis_of(load_run(released_run).changed(points=[point(measured_s=None)])) == "no measurement"


def test_reads_without_proof_are_neither_0_percent_cold_nor_fed():
    assert cold_on_all(1.0, servers(cold_fraction=[1, None])) is None
    unproven = discounted(point(cold_fraction=None), ceiling_mb_s=10)
    assert (unproven.cold_fraction, verdict_of(unproven, 0.9)) == (None, "inconclusive")


def test_no_server_is_the_straggler_only_because_the_others_waits_are_unknown():
    assert [waited_for(servers(wait_fraction=[x, x, 0.4])) for x in (0, None)] == [[2], []]


def test_cores_that_were_not_measured_are_not_called_idle():
    (of_run,) = findings_of(point(0.5), Clues(cached_utilization=0.5), SETUP, 8)
    (of_watch,) = watched(50, 0.5, cpu_fraction=np.nan, **workers(2, computing=1)).findings
    for finding in (of_run, of_watch):
        assert finding.cause == "cpu" and "busy" not in finding.evidence and "Cores are" not in finding.advice


@pytest.mark.parametrize("known", [{}, {"supply": 500}, {"link_fraction": 0.95}])
def test_a_job_whose_reads_are_unknown_is_not_said_to_need_none(known):
    run = watched(np.nan, 0.5, **known, **workers(4, waiting=1))
    assert run.verdict == "starved" and " 0 MB/s" not in run.reason + run.findings[0].advice
    assert run.cause == "link" or run.confidence == "medium"


def test_time_lost_to_writes_that_the_mount_does_not_count_is_still_stated():
    run = watched(100 * TRAINING, TRAINING, **workers(4, writing=1 - TRAINING))
    assert "cost 25 % of the GPUs' time: they stood still for 15 s." in run.reason


def test_ecc_errors_that_a_gpu_does_not_report_are_not_counted_as_none():
    (notice,) = gpu_notices([Gpu(uuid="a", name="GPU", new_ecc_corrected=3)])
    assert "(3 corrected meanwhile)" in notice.message
