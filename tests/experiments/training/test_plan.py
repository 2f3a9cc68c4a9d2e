"""The order of the stages, when each stops, the causes and the search, on a model of the storage."""

import pytest
from pytest import approx

from feedcheck.experiments.training.answer.sentences import answer_of
from feedcheck.experiments.training.conclude.notices import notices_of
from feedcheck.experiments.training.conclude.stopping import STORAGE
from tests.fake_session import Model, simulated


def limited(mb_s, **more):
    return Model(mb_s=lambda elapsed_s: mb_s, **more)


def paced(session):
    return [job for job, _ in session.stages if job.step_s]


def test_healthy_storage_is_fed_after_the_shortest_point_and_nothing_is_diagnosed():
    run, session = simulated(limited(300))
    assert (run.verdict, run.ceiling_mb_s, run.max_gpus) == ("fed", approx(300), 13)
    assert run.points[0].measured_s == approx(STORAGE.least_s, abs=0.5)
    assert [job.threads for job in paced(session)] == [2]
    assert run.points[0].min_threads == 1  # Four threads read three times what the four GPUs need.


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (limited(115), {}),
        (limited(300), {"gpus": 2}),
        (limited(300), {"decode": "cpu"}),
        (limited(300, miss_mb_s=200), {}),
    ],
    ids=["little to spare", "fewer GPUs than raw threads", "decoding", "a cache"],
)
def test_one_thread_is_tried_unless_a_raw_trial_vouches_for_it(model, options):
    assert [job.threads for job in paced(simulated(model, **options)[1])] == [2, 1]


@pytest.mark.parametrize(("threads", "tried"), [(2, True), (16, False)])
def test_more_threads_are_not_tried_where_far_fewer_reached_the_ceiling(threads, tried):
    # It is quick for the raw trials alone, so nothing explains the point.
    model = Model(mb_s=lambda elapsed_s: 500 if 9.7 < elapsed_s < 14.2 else 50)
    run, session = simulated(model, duration=5.5, threads=threads)
    assert run.causes == ["unknown"] and any(job.threads > threads for job in paced(session)) == tried


def test_a_point_on_the_pass_level_is_measured_to_the_cap_and_is_inconclusive():
    (point,) = simulated(limited(90))[0].points
    assert (point.verdict, point.measured_s) == ("inconclusive", approx(STORAGE.most_s, abs=0.5))
    assert "too close" in point.reason


def test_a_duration_ends_with_the_step_that_crosses_it():
    (point,) = simulated(limited(40), duration=2.1)[0].points
    assert (point.steps, point.measured_s) == (9, approx(9 * 0.25))


def test_a_rate_that_is_falling_is_followed_until_it_is_clearly_starved():
    run, _ = simulated(Model(mb_s=lambda elapsed_s: 200 if elapsed_s < 8 else 50))
    assert run.verdict == "starved" and run.points[0].measured_s > STORAGE.least_s + 2


def test_warm_reads_are_given_up_on_at_once_and_give_no_ceiling_and_no_count():
    run, _ = simulated(Model(cold=0.1))
    assert (run.verdict, run.ceiling_mb_s, run.max_gpus) == ("inconclusive", None, None)
    assert run.points[0].measured_s < STORAGE.least_s + 0.5


def test_the_raw_stage_raises_its_threads_only_while_that_raises_the_rate():
    run, _ = simulated(limited(500, latency_s=0.01))
    # A thread reads 10 MB/s.
    assert [(trial.threads, round(trial.read_mb_s)) for trial in run.raw[:4]] == [
        (4, 40),
        (16, 160),
        (64, 500),
        (256, 500),
    ]


@pytest.mark.parametrize(
    ("model", "utilization", "causes"),
    [
        (limited(50), 0.5, ["bandwidth"]),
        (limited(50, raw_cpu_fraction=0.95), 0.5, ["client"]),
        (Model(cpu_samples_s=300), 0.3, ["cpu"]),
        (limited(60, cpu_samples_s=300), 0.3, ["cpu", "bandwidth"]),
        (Model(latency_s=0.02), 0.4, ["latency"]),
        (limited(70, latency_s=0.02), 0.4, ["latency", "bandwidth"]),
        # It recovers for the raw stage alone, so no later stage sees what the point saw.
        (Model(mb_s=lambda elapsed_s: 500 if 9.7 < elapsed_s < 14.2 else 50), 0.5, ["unknown"]),
    ],
)
def test_each_limit_is_named_as_the_cause(model, utilization, causes):
    run, _ = simulated(model, duration=5.5)
    assert (run.verdict, run.points[0].utilization, run.causes) == ("starved", approx(utilization), causes)


def test_the_advised_threads_cure_latency():
    advised = simulated(Model(latency_s=0.02))[0].points[0].advised_threads
    # Five threads per GPU would just do.
    assert 5 < advised <= 10 and simulated(Model(latency_s=0.02), threads=advised)[0].verdict == "fed"


def test_ram_is_tried_only_for_the_largest_starved_point_if_it_feeds_that_one():
    run, session = simulated(limited(20), gpus=[1, 2, 4], decode="cpu")
    assert [point.cause for point in run.points] == ["bandwidth"] * 3
    assert [job.gpus for job in paced(session) if job.from_ram] == [4]


@pytest.mark.parametrize("truth", [1, 3, 12, 40, 200])
def test_the_search_finds_the_most_gpus_that_stay_fed_in_a_few_points(truth):
    run, _ = simulated(limited((truth + 0.5) * 0.9 * 25), gpus="max", gpus_per_server=2)
    assert truth * 0.98 <= run.max_gpus <= truth and len(run.points) <= 6
    assert (run.max_servers, run.max_gpus_confirmed, run.max_gpus_limit) == (run.max_gpus // 2, True, "storage")
    assert answer_of(run).lines[0].startswith(f"FEEDS {run.max_gpus} GPU")
    assert " at 90 % utilization or more (" in answer_of(run).lines[0]


@pytest.mark.parametrize(("level", "said"), [(0.9, "13 GPUs at 90 %"), (0.975, "12 GPUs at 97.5 %")])
def test_the_gpus_that_are_fed_come_with_the_utilization_that_they_follow_from(level, said):
    """A GPU that never waits reads 25 MB/s."""
    run, _ = simulated(limited(300), pass_level=level)
    assert f"That feeds about {said} utilization or more." in answer_of(run).lines[1]


def test_a_search_that_decodes_climbs_from_one_gpu_and_says_that_the_host_set_the_limit():
    run, session = simulated(Model(cpu_samples_s=1500), gpus="max", decode="cpu")
    assert (paced(session)[0].gpus, run.max_gpus, run.max_gpus_limit) == (1, 6, "host")


@pytest.mark.parametrize(("latency_s", "fewest"), [(0.001, 1), (0.006, 2), (0.02, 5), (0.04, 10), (0.06, 14)])
def test_a_fed_point_gives_the_fewest_threads_that_stay_fed(latency_s, fewest):
    """A GPU takes 250 samples a second, and 90 % of that is enough."""
    run, _ = simulated(Model(latency_s=latency_s), threads=16, gpus="2,4")
    assert [point.min_threads for point in run.points] == [fewest] * 2 and run.verdict == "fed"
    assert ("One read" if fewest == 1 else f"took {fewest} reads") in answer_of(run).lines[1]


def test_more_threads_are_not_said_to_add_nothing_where_the_most_that_were_tried_still_did():
    runs = simulated(Model(latency_s=2))[0], simulated(limited(40))[0]
    capped, level = ({each.cause: each.evidence for each in run.points[0].findings}["bandwidth"] for run in runs)
    assert "still rising" in capped and "add nothing" in level


@pytest.mark.parametrize("built", [False, True])
def test_a_host_that_is_the_limit_on_loose_files_is_told_if_it_lacks_the_compiled_loops(monkeypatch, built):
    monkeypatch.setattr("feedcheck.io.loops.are_built", lambda: built)
    run, _ = simulated(limited(50, raw_cpu_fraction=0.95))
    loose = run.changed(dataset=run.dataset.changed(files=run.dataset.samples))
    from_ram = loose.changed(points=[loose.points[0].changed(cause="cpu")])
    decoding = from_ram.changed(settings=run.settings.changed(decode="cpu"))
    codes = [{notice.code for notice in notices_of(each)} for each in (run, loose, from_ram, decoding)]
    assert ["no-compiled-loops" in each for each in codes] == [False, not built, not built, False]
