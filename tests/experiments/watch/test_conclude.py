from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from feedcheck.experiments.comparison import comparison_of
from feedcheck.experiments.watch import hosts
from feedcheck.experiments.watch.answer import answer_of
from feedcheck.experiments.watch.conclude import concluded
from feedcheck.experiments.watch.experiment import WATCHES
from feedcheck.experiments.watch.timeline import Timeline, least_utilization
from feedcheck.monitors.gpus import _RunningFigures
from feedcheck.reports import comparison
from feedcheck.runs.gpu_record import Gpu, GpuReading
from feedcheck.runs.watch_record import KnownSupply, Recording, WatchedRank, WatchSummary
from tests.fake_session import MACHINE

WATCH = WatchSummary.model_construct(
    complete=True,
    data="/mnt/data",
    interval_s=1,
    read_source="server",
    gpus=[Gpu(uuid="a", name="GPU", utilization=0.9)],
    machine=MACHINE,
    saw_data=True,
)
BURSTS = ([100] * 8 + [5] * 5 + [100] * 13 + [5] * 3) * 4
#: 1 while the job trains, and 0 in its pauses, which take a quarter of the time.
TRAINING = np.array(([1] * 7 + [0] * 5 + [1] * 8) * 3, float)


def watched(reads, busy, supply=None, gpus=WATCH.gpus, ranks=(), source="server", status=None, **more):
    """Each column is a list, or one value for all of a minute."""
    known = {"read_mb_s": reads, "utilization": busy, "nvml_utilization": busy, "span_s": 1, "cpu_fraction": 0.2} | more
    rows = max(np.size(column) for column in known.values())
    rows = 60 if rows == 1 else rows
    columns = {name: np.broadcast_to(np.array(column, float), rows) for name, column in known.items()}
    summary = WATCH.changed(
        gpus=gpus, ranks=list(ranks), read_source=source, exit_status=status, supply=supply and KnownSupply(mb_s=supply)
    )
    return concluded(summary, Timeline.of(columns | {"time_s": np.arange(1.0, rows + 1)}))


def workers(count, waiting=0.0, computing=0.0, writing=0.0):
    return {"workers": count, "workers_waiting": waiting, "workers_computing": computing, "writing_fraction": writing}


def test_the_lag_is_how_long_prefetching_hides_a_drop_in_reads():
    run = watched(BURSTS, np.roll(BURSTS, 3) / 100)
    assert (run.lag_s, run.correlation) == (3, approx(1))


def test_start_up_is_no_stall_but_a_job_that_goes_quiet_for_good_is_not_fed():
    assert watched([0] * 30 + [100] * 30, [0] * 30 + [1] * 30).verdict == "fed"
    assert watched([100] * 30 + [0] * 30, [1] * 30 + [0] * 30).verdict == "inconclusive"


def test_reads_that_fall_with_utilization_prove_nothing_alone():
    run = watched(100 * TRAINING, TRAINING)
    assert (run.verdict, run.cause, run.correlation) == ("inconclusive", None, approx(1))


def test_a_job_that_pauses_with_idle_workers_is_told_to_look_elsewhere_even_on_a_busy_host():
    run = watched(100 * TRAINING, TRAINING, cpu_fraction=1, **workers(4, waiting=0.3 * TRAINING))
    assert run.verdict == "inconclusive" and "Look elsewhere" in run.reason
    assert {stall.spent_on for stall in run.stalls} == {"nothing"} and run.lost_fractions["nothing"] == approx(0.25)


def test_cores_that_are_full_count_only_if_the_jobs_own_threads_are_running():
    idle, decoding = (watched(50, 0.6, cpu_fraction=1, running_threads=count, **workers(0)) for count in (0.05, 8))
    assert (idle.verdict, idle.cause, decoding.cause) == ("inconclusive", None, "cpu")


def test_a_slow_training_loop_is_not_blamed_on_workers_that_have_time_to_spare():
    run = watched(50, 0.5, **workers(4, waiting=0.4, computing=0.1))
    assert run.verdict == "inconclusive" and "time to spare" in run.reason


@pytest.mark.parametrize(("count", "busy"), [(2, 0.44), (1, 0.05), (8, 0.85), (16, 0.3)])
def test_the_advised_workers_would_do_and_are_not_twice_too_many(count, busy):
    run = watched(100 * busy, busy, **workers(count, waiting=0.95, computing=0.05))
    assert run.cause == "latency" and count / busy <= run.advised_threads <= 2 * 0.9 * count / busy
    assert run.demand_mb_s == approx(100) and f"num_workers={run.advised_threads}" in run.findings[0].advice


def test_a_training_process_that_reads_by_itself_is_starved_for_as_long_as_it_waits():
    run = watched(70, 0.7, **workers(0, waiting=0.3, computing=0.7))
    assert (run.causes, run.workers) == (["latency"], 0) and run.advised_threads >= 2


@pytest.mark.parametrize(
    ("known", "causes"),
    [
        ({"supply": 52}, ["bandwidth"]),
        ({"link_fraction": 0.95}, ["link"]),
        ({"supply": 70}, ["latency", "bandwidth"]),
        ({"supply": 500}, ["latency"]),
        ({"supply": 10}, ["latency"]),
    ],
)
def test_waiting_workers_are_held_against_the_ceilings_that_are_known_and_still_true(known, causes):
    run = watched(50, 0.5, **known, **workers(4, waiting=1))
    assert run.causes == causes and (run.advised_threads is None) == (causes[0] != "latency")


def test_workers_that_compute_get_more_workers_only_if_cores_are_free():
    assert watched(50, 0.5, cpu_fraction=0.3, **workers(2, computing=1)).advised_threads in (4, 5, 6)
    full = watched(50, 0.5, cpu_fraction=0.98, **workers(8, computing=1))
    assert (full.cause, full.advised_threads) == ("cpu", None) and "cheaper" in full.findings[0].advice


@pytest.mark.parametrize("seen", [workers(4, writing=1 - TRAINING), {}], ids=["watched", "logged"])
def test_stalls_that_are_spent_writing_are_the_checkpoints_share(seen):
    run = watched(100 * TRAINING, TRAINING, write_mb_s=400 * (1 - TRAINING), **seen)
    assert (run.cause, run.checkpoint_fraction, run.write_mb_s) == ("writes", approx(0.25), approx(100))


def test_workers_that_wait_while_nothing_comes_have_met_a_stall_that_more_of_them_would_not_cure():
    run = watched(100 * TRAINING, TRAINING, **workers(4, waiting=1 - 0.8 * TRAINING))
    assert (run.cause, run.advised_threads) == ("stalls", None)


def test_without_sight_of_the_job_low_utilization_is_blamed_only_with_evidence():
    assert watched(50, 0.6).verdict == "inconclusive"
    assert watched(50, 0.6, cpu_fraction=0.97).cause == "cpu"
    assert watched(50, 0.6, supply=50).cause == "bandwidth"
    assert watched(100 * (1 - TRAINING), TRAINING).cause == "unknown"
    slow = watched(10 + 90 * TRAINING, TRAINING, nfs_round_trip_ms=41 - 40 * TRAINING)
    assert (slow.cause, slow.confidence) == ("latency", "low")


def test_a_pause_between_bursts_of_reads_is_not_the_dataset_fitting_into_ram():
    assert watched(([500] + [0] * 9) * 5, [1] * 50).cached_at_s is None
    assert watched([300] * 20 + [0] * 30, [1] * 50).cached_at_s == 20


@pytest.mark.parametrize("reads", [[0] * 540 + [100] * 60, [100] * 60 + [0] * 530 + [100] * 10])
def test_busy_gpus_are_not_fed_by_a_mount_that_was_read_for_a_small_part_of_the_time(reads):
    assert watched(reads, 1).verdict == "inconclusive"
    assert watched(([3000] + [0] * 29) * 20, 1).verdict == "fed"


def test_one_worker_that_is_stuck_on_a_read_does_not_clear_the_storage():
    run = watched(100 * TRAINING, TRAINING, **workers(8, waiting=0.3 * TRAINING + (1 - TRAINING) / 8))
    assert (run.verdict, run.cause) == ("starved", "stalls")


def test_a_stray_slow_read_in_a_pause_is_not_latency():
    assert watched(0.004 + 100 * TRAINING, TRAINING, nfs_round_trip_ms=3 - 2.2 * TRAINING).verdict == "inconclusive"


def test_no_workers_are_advised_for_a_host_without_a_free_core():
    run = watched(50, 0.5, cpu_fraction=1, **workers(16, waiting=0.4, computing=0.6))
    assert (run.causes, run.advised_threads) == (["cpu"], None)


def test_a_supply_above_the_demand_is_not_the_cause():
    assert watched(86, 0.88, supply=100, **workers(2, waiting=1)).cause == "latency"


@pytest.mark.parametrize(
    ("silent", "verdict"), [(range(0), "fed"), (range(50), "inconclusive"), (range(3, 60), "inconclusive")]
)
def test_a_gpu_that_is_silent_for_long_may_be_the_one_that_starves(silent, verdict):
    figures = _RunningFigures()
    for time_s in range(60):
        figures.add(GpuReading(time_s=time_s, gpu=1, utilization=None if time_s in silent else 1))
    gpus = [*WATCH.gpus, Gpu(uuid="b", name="GPU", **figures.as_fields())]
    assert watched(100, 1, gpus=gpus).verdict == verdict


def test_a_busy_gpu_of_a_job_with_unseen_ranks_is_not_fed():
    rank = WatchedRank(rank=0, of_ranks=2, pid=1, workers=2, workers_waiting=0.1, workers_computing=0.1)
    assert watched(100, 1).verdict == "fed"
    run = watched(100, 1, ranks=[rank])
    assert run.verdict == "inconclusive" and "2 ranks" in run.reason


def test_gpus_that_are_each_busy_enough_are_not_fed_if_they_may_have_waited_in_turn():
    least = least_utilization(np.array([1, 0.92, 0.92, 0.92]))
    assert least == approx(0.76) and watched(100, 0.92, least_utilization=least).verdict == "inconclusive"


#: The model is moved to the GPU, and a slow first step follows.
WARM_UP = [0, 0, 0.05, 0, 0, 0.3, 0, 0]


def test_warm_up_with_idle_workers_is_left_out():
    run = watched([0] * 8 + [100] * 12, WARM_UP + [1] * 12, **workers(12, waiting=[0] * 8 + [0.1] * 12))
    assert (run.verdict, run.utilization, run.warm_up_s, run.stalls) == ("fed", 1, 6, [])


@pytest.mark.parametrize("doing", ["waiting", "computing", "writing"])
def test_a_slow_start_counts_if_the_job_was_busy_with_its_data(doing):
    run = watched(100, WARM_UP + [1] * 12, **workers(4, **{doing: [1] * 8 + [0] * 12}))
    assert (run.verdict, run.utilization, run.warm_up_s) == ("starved", approx(12.35 / 18), 0)


def test_only_the_part_of_a_warm_up_in_which_a_worker_waited_counts():
    run = watched([0] * 8 + [100] * 12, WARM_UP + [1] * 12, **workers(8, waiting=[0, 0, 0, 1 / 8] + [0] * 16))
    assert (run.utilization, run.warm_up_s) == (approx(12 / 13), 5)


def test_a_stall_after_the_warm_up_still_counts():
    busy = np.array(WARM_UP + [1] * 3 + [0] * 6 + [1] * 11)
    run = watched(100 * (busy == 1), busy, **workers(4, waiting=[0] * 11 + [1] * 6 + [0] * 11))
    assert (run.verdict, run.utilization) == ("starved", approx(0.7))


def test_neither_an_unseen_jobs_start_nor_slow_training_is_taken_for_warm_up():
    assert watched(100, WARM_UP + [1] * 12).warm_up_s == 0
    assert watched(100, [0.3] * 30 + [1] * 30, **workers(4)).utilization == approx(0.65)


RANK = WatchedRank(rank=0, of_ranks=None, pid=1, workers=4, workers_waiting=0.1, workers_computing=0.1)
ONE_OF_TWO = RANK.changed(of_ranks=2)
EXITING = np.array([1] * 20 + [0] * 9)


@pytest.mark.parametrize(
    ("reads", "more"), [(100, {}), ([3] * 20 + [100] * 30, {}), ([0] * 20 + [100] * 30, {"io_wait_fraction": 0.5})]
)
def test_a_start_with_reads_or_waits_for_a_disk_is_no_warm_up_though_the_workers_look_idle(reads, more):
    run = watched(reads, [0.03] * 20 + [1] * 30, ranks=[RANK], **more, **workers(4))
    assert (run.verdict, run.utilization, run.warm_up_s) == ("inconclusive", approx(30.6 / 50), 0)


@pytest.mark.parametrize(
    ("source", "passed"), [("server", ("fed", None)), ("delivered", ("inconclusive", "not_held_up"))]
)
@pytest.mark.parametrize(
    ("before_s", "training_s", "after_s", "passes"),
    [
        (8, 15, 5, True),
        (25, 60, 0, True),
        (60, 600, 0, True),
        (25, 15, 0, False),
        (60, 120, 0, False),
        (600, 15, 0, False),
        (0, 15, 20, False),
        (0, 120, 30, False),
        (0, 15, 600, False),
    ],
)
def test_only_a_short_warm_up_and_a_short_exit_are_forgiven(before_s, training_s, after_s, passes, source, passed):
    training = np.repeat([0, 0, 1, 0], [1, before_s, training_s, after_s])
    run = watched(100 * training, [0.05, *training[1:]], ranks=[RANK], source=source, status=0, **workers(4))
    assert (run.verdict, run.known) == (passed if passes else ("inconclusive", None))


def test_a_job_that_goes_on_reading_is_not_exiting():
    verdicts = [watched(reads, EXITING, status=0, **workers(4)).verdict for reads in (100 * EXITING, 100)]
    assert verdicts == ["fed", "inconclusive"]


def test_the_most_that_waits_can_have_cost_is_the_time_in_which_some_worker_waited():
    assert "up to 20 % of the time" in watched(50, 0.5, **workers(4, waiting=0.05)).reason
    assert "up to 50 % of the time" in watched(50, 0.5, **workers(4, waiting=0.65)).reason


@pytest.mark.parametrize("unseen", [{"complete": False}, {"saw_data": False}])
def test_a_watch_that_saw_too_little_does_not_clear_the_storage(unseen, monkeypatch):
    monkeypatch.setitem(globals(), "WATCH", WATCH.changed(**unseen))
    run = watched(100 * TRAINING, TRAINING, **workers(4))
    assert run.known is None and "too little of the job was seen" in run.reason


@pytest.mark.parametrize(
    ("reads", "busy", "more", "lead"),
    [
        (100, 1, {"source": "delivered"}, "GPUs NOT HELD UP"),
        ([100] * 20 + [0] * 40, 1, {}, "GPUs NOT HELD UP"),
        (100 * TRAINING, TRAINING, workers(4), "GPUs IDLE, BUT NOT FOR LACK OF DATA"),
        (100 * EXITING, EXITING, {"source": "delivered", "status": 0, **workers(4)}, "GPUs NOT HELD UP"),
        (100 * EXITING, EXITING, {"source": "delivered", "status": 130, **workers(4)}, "INCONCLUSIVE"),
        (100 * EXITING, EXITING, {"source": "delivered", "status": 0, **workers(4, waiting=0.25)}, "INCONCLUSIVE"),
        (50, 0.5, workers(4, waiting=0.01, computing=0.3), "GPUs IDLE, BUT NOT FOR LACK OF DATA"),
        (50, 0.5, workers(4, waiting=0.65, computing=0.05), "INCONCLUSIVE"),
        (50, 0.5, workers(32, waiting=1 / 32), "INCONCLUSIVE"),
        (50, 0.5, {"io_wait_fraction": 0.5, **workers(4)}, "INCONCLUSIVE"),
        (100, 1, {"source": "delivered", "ranks": [ONE_OF_TWO]}, "INCONCLUSIVE"),
        (100, 1, {"source": "delivered", "ranks": []}, "INCONCLUSIVE"),
        (100, 0.92, {"source": "delivered", "least_utilization": 0.76}, "INCONCLUSIVE"),
        (100, [1] * 30 + [0] * 30, {"source": "delivered"}, "INCONCLUSIVE"),
        (100 * TRAINING, TRAINING, {**workers(4), "ranks": [ONE_OF_TWO]}, "INCONCLUSIVE"),
    ],
)
def test_an_inconclusive_answer_leads_with_what_is_known_and_claims_no_more(reads, busy, more, lead):
    run = watched(reads, busy, **{"ranks": [RANK], **more})
    answer = answer_of(run)
    assert run.verdict == answer.tone == "inconclusive" and answer.lines[0].startswith(f"{lead} (")
    if lead == "INCONCLUSIVE":
        assert "not held up" not in run.reason and "did not hold" not in run.reason
    else:
        assert answer.next_steps[0].command == "feedcheck run /mnt/data"


@pytest.mark.parametrize(
    ("other", "known"), [({"busy": 1}, "not_held_up"), ({"busy": 0.92}, None), ({"busy": 0.5}, None), (None, None)]
)
def test_a_job_on_several_hosts_was_not_held_up_only_if_none_may_have_waited_for_another(other, known):
    watches = {"a": watched(100, 0.95, source="delivered", ranks=[RANK])}
    watches |= {"b": watched(100, **other, ranks=[RANK])} if other else {}
    machines = [SimpleNamespace(name=name) for name in "ab"]
    circumstances = SimpleNamespace(hosts=machines, complete=True, error=None, folder="out", warnings=[])
    run = hosts.conclude(SimpleNamespace(command=()), hosts.HostsEvidence(watches, over=True), circumstances)
    assert (run.verdict, run.known) == ("inconclusive", known)


def without_gpu(read_mb_s, delivered_mb_s=None, start_up_s=10):
    """The job starts up with a stray read, reads for 40 s, and takes 5 s to exit."""
    reading = np.repeat([0, 1, 0], [start_up_s, 40, 5])
    delivered = [0.6, *reading[1:] * (delivered_mb_s or read_mb_s)]
    return watched(reading * read_mb_s, np.nan, gpus=[], source="job", delivered_mb_s=delivered)


def compared(before, after):
    sides = [each.changed(mount=None, versions={}) for each in (before, after)]
    return comparison.answer_of(comparison_of(WATCHES, ["before", "after"], sides))


def test_a_watch_with_no_gpu_counts_none_and_says_what_to_do():
    run = without_gpu(4)
    answer = answer_of(run)
    assert answer.lines[0] == "INCONCLUSIVE (watched for 55 s with no GPU)" and "averaged 4 MB/s" in answer.lines[2]
    assert [step.command for step in answer.next_steps] == ["feedcheck run /mnt/data"]
    recorded = answer_of(run.changed(recording=Recording(path="job.toml", seconds=30, coverage=1, gpus=1, gpu_rate=9)))
    assert "30 s of training in job.toml" in recorded.lines[3] and "1 GPU" not in " ".join(recorded.lines)


def test_watches_with_no_gpu_are_compared_by_their_reads_whatever_their_start_up_took():
    assert "read MB/s is 50 % higher" in compared(without_gpu(4), without_gpu(6)).lines[0]
    assert compared(without_gpu(4), without_gpu(4, start_up_s=60)).lines[0].startswith("ALIKE")


@pytest.mark.parametrize(
    ("later", "why"),
    [
        ({"reads": 0, "delivered_mb_s": 17}, "The later one read next to nothing from the storage"),
        ({"reads": 0}, "not in the page cache"),
        ({"reads": [9, 9]}, "Watch it for longer"),
    ],
)
def test_a_watch_with_no_figure_is_not_blamed_on_its_options_nor_named_twice(later, why):
    answer = compared(without_gpu(17), watched(busy=np.nan, gpus=[], **later))
    assert why in answer.lines[1] and "in common" not in " ".join([*answer.lines, *answer.notes])


@pytest.mark.parametrize(("read_mb_s", "cached"), [(0, True), (8, True), (16, False)])
def test_reads_that_the_page_cache_served_are_named_with_or_without_a_gpu(read_mb_s, cached):
    for run in without_gpu(read_mb_s, 17), watched(read_mb_s, 1, delivered_mb_s=17):
        assert ("17 MB/s in all, so the rest came from the page cache" in answer_of(run).lines[2]) == cached
        assert (run.verdict == "fed") == bool(run.gpus and not cached)


def test_a_job_whose_cached_reads_went_unseen_is_told_that_those_do_not_count():
    run = watched(0, np.nan, gpus=[], source="job", delivered_mb_s=[0.6] + [0] * 20)
    assert answer_of(run).lines[2] == "Reads averaged 0 MB/s; reads from the page cache are not counted."
