"""Runs on several servers that step together, on a model of their limits and the array's."""

import math
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck.acceptance.judge import judged
from feedcheck.acceptance.spec import load_spec
from feedcheck.analysis.counters import DELIVERED_BYTES, FETCHED_BYTES
from feedcheck.analysis.trace import Trace
from feedcheck.base.errors import InputError
from feedcheck.base.options import fill
from feedcheck.experiments.training.answer.sentences import answer_of
from feedcheck.experiments.training.conclude.ceiling import raw_trial_of
from feedcheck.experiments.training.conclude.stragglers import slow_writers
from feedcheck.experiments.training.follow_ups import follow_ups
from feedcheck.experiments.training.resolve import resolve
from feedcheck.experiments.training.settings import RunSettings
from feedcheck.runs.folder import save_summary, save_timeline
from feedcheck.runs.servers_record import ServerFigure
from feedcheck.runs.storage_record import ArrayCache, Checkpoints
from feedcheck.storage.proof import DeviceCount
from tests.fake_session import simulated_on_servers
from tests.support import cluster_of


@pytest.mark.parametrize(
    ("limits", "named"),
    [
        ([20, 20, 3, 20], "node3 is a straggler"),
        ([3, 20], "node1 is a straggler"),
        ([6, 3, 6, 20], "node[1-3] are stragglers"),
        ([20] * 11 + [5], "node12 is a straggler"),
    ],
)
def test_a_slow_server_is_the_cause_though_all_read_at_its_rate(limits, named):
    run = simulated_on_servers(limits)
    assert (run.verdict, run.causes) == ("starved", ["straggler"])
    assert [host.read_mb_s for host in run.points[0].hosts] == approx([min(limits)] * len(limits), rel=0.05)
    assert answer_of(run).lines[0].endswith(named) and run.max_gpus < len(limits)


def test_a_slow_server_is_named_though_it_still_feeds_its_gpus():
    run = simulated_on_servers([40, 12, 40])
    assert (run.verdict, run.cause, run.max_gpus) == ("fed", None, 4)
    assert answer_of(run).lines[0].endswith("; node2 is a straggler")


@pytest.mark.parametrize("weights", [[1, 1, 0.2, 1], [7, 1, 1, 1]])
def test_an_unfair_share_of_a_full_array_makes_no_straggler(weights):
    run = simulated_on_servers([100] * 4, array=20, weights=weights)
    assert (run.causes, run.stragglers, run.points[0].straggler) == (["bandwidth"], [], None)
    assert "uneven-shares" in [each.code for each in run.warnings]


def test_of_equal_servers_the_one_that_does_all_the_waiting_is_no_straggler():
    run = simulated_on_servers([5, 5, 4.8, 5])
    assert (run.causes, run.stragglers) == (["bandwidth"], [])


def test_each_server_is_held_to_its_rate_flat_out():
    Path("spec.toml").write_text('[[check]]\ndata = "/mnt"\ngpus = 1\ngpu_rate = 100\nmin_server_read_mb_s = 15')
    (check,) = load_spec(Path("spec.toml"), cluster_of(3)).checks
    (missed,), (met,) = (judged(simulated_on_servers([20, mb_s, 20]), check, None) for mb_s in (12, 18))
    assert (missed.outcome, missed.reason, met.outcome) == (
        "failed",
        "The rate promised for each server is missed by node2.",
        "passed",
    )


def test_only_a_servers_own_cold_reads_are_sure():
    trace, counts = Trace(DeviceCount(), hosts=2), {DELIVERED_BYTES: 40e6, FETCHED_BYTES: 40e6}
    for rank, fetched in enumerate([23e6, 17e6]):
        counts |= {DELIVERED_BYTES.on_host(rank): 20e6, FETCHED_BYTES.on_host(rank): fetched}
    for second in range(2):
        trace.note(second, {counter: count * second for counter, count in counts.items()})
    assert [each.ends[0] for each in raw_trial_of(trace, 0, 1, 2, 1, []).servers] == approx([19.4, 16.4])


@pytest.mark.parametrize(
    ("promised", "doubt", "cause", "outcome"),
    [
        (7, None, None, "passed"),
        (9, None, None, "inconclusive"),
        (15, None, None, "failed"),
        (7, "warm", None, "inconclusive"),
        (15, None, "client", "inconclusive"),
    ],
)
def test_each_server_is_held_to_its_slowest_checkpoint(promised, doubt, cause, outcome):
    Path("spec.toml").write_text(
        '[[check]]\ndata = "/mnt"\ngpus = 1\ngpu_rate = 100\ncheckpoint = "1GB"\ncheckpoint_every = "60s"\n'
        f'checkpoint_dir = "/scratch"\nmin_server_write_mb_s = {promised}'
    )
    (check,), run = load_spec(Path("spec.toml"), cluster_of(2)).checks, simulated_on_servers([20, 20])
    servers = [ServerFigure(rank=0, value=20), ServerFigure(rank=1, value=10, interval=(8, 12))]
    point = run.points[0].changed(checkpoints=Checkpoints.model_construct(servers=servers), cause=cause)
    (result,) = judged(run.changed(points=[point], checkpoint_doubt=doubt), check, None)
    assert (result.outcome, result.measured) == (outcome, 10)
    assert (result.reason == "The rate promised for each server is missed by node2.") == (outcome == "failed")


def test_the_slowest_server_sets_the_most_gpus_though_it_is_no_straggler():
    """In step, three servers get 3 * 30 MB/s, and a GPU needs 9 MB/s to pass."""
    run = simulated_on_servers([40, 30, 40])
    assert (run.stragglers, run.max_gpus) == ([], 10)


def test_a_server_that_may_only_have_missed_the_arrays_cache_is_not_tested_again():
    run = resolve(("/mnt/data",), fill(RunSettings, {"gpus": 1, "gpu_rate": 100}), cluster_of(2))
    whole = simulated_on_servers([40, 12]).changed(stragglers=[])
    cached = whole.changed(array_cache=ArrayCache(first_read_mb_s=20, reread_mb_s=80, uncached_mb_s=12))
    assert [[each.ranks for each in follow_ups(run, found)] for found in (whole, cached)] == [[(1,)], []]


@pytest.mark.parametrize(("limit", "array", "said"), [(5, math.inf, ": not known,"), (20, 5, ": less than 1:1,")])
def test_one_starved_server_shows_the_arrays_limit_only_if_more_get_no_more(limit, array, said):
    assert said in answer_of(simulated_on_servers([limit] * 2, array, servers="1,2")).lines[-1]


def test_a_run_on_zeros_gives_no_supply():
    run = simulated_on_servers([20, 20])
    (folder := Path("run")).mkdir()
    save_summary(folder, run.changed(dataset=run.dataset.changed(zero_fraction=1.0)))
    save_timeline(folder, [])
    with pytest.raises(InputError, match="zeros"):
        feedcheck.size(supply_from="run")


@pytest.mark.parametrize(("times_s", "slow"), [([5, 5, 30, 5], [2]), ([5, 10, 15, 20], []), ([5, 5, 6, 5], [])])
def test_a_server_is_a_slow_writer_only_if_the_array_had_room_while_it_went_on(times_s, slow):
    """In the second case the array is full throughout, and serves one server after another."""
    servers = [ServerFigure(rank=rank, value=100 / time_s) for rank, time_s in enumerate(times_s)]
    written = Checkpoints.model_construct(write_s=max(times_s), servers=servers)
    point = simulated_on_servers([20, 20]).points[0].changed(checkpoints=written)
    assert [each.rank for each in slow_writers(point)] == slow


@pytest.mark.parametrize(
    ("limits", "array", "plateau", "said"),
    [
        ([20] * 6, 35, 35, ": 1:3,"),
        ([20] * 6, math.inf, None, ": at least 1:6,"),
        ([1, 20, 20, 1, 20, 20], math.inf, None, ": at least 1:4,"),
    ],
)
def test_the_measured_ratio_is_the_most_servers_that_were_fed(limits, array, plateau, said):
    run = simulated_on_servers(limits, array, servers="1,2,3,4,5")
    assert run.scaling.curves[0].plateau == (plateau and approx(plateau, rel=0.05)) and said in answer_of(run).lines[-1]
    (folder := Path("run")).mkdir()
    save_summary(folder, run)
    save_timeline(folder, [])
    Path("site.toml").write_text(
        'server = "dgx-1"\ndemand = "10MB/s"\nservers = 4\nstorage = "a800"\nsupply_from = "run"\n[rack]\npower_kw = 30'
    )
    for sized in (feedcheck.size(supply_from="run"), feedcheck.plan("site.toml")):
        warnings = " ".join(each.message for each in sized.warnings)
        assert ("The plateau of" in warnings, "only a lower bound" in warnings) == (bool(plateau), not plateau)
