"""Runs on several servers that step together, on a model of their limits and the array's."""

import math
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck.acceptance.judge import judged
from feedcheck.acceptance.spec import load_spec
from feedcheck.experiments.training.answer.sentences import answer_of
from feedcheck.experiments.training.conclude.stragglers import slow_writers
from feedcheck.runs.folder import save_summary, save_timeline
from feedcheck.runs.servers_record import ServerFigure
from feedcheck.runs.storage_record import Checkpoints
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
    assert (missed.outcome, missed.reason, met.outcome) == ("failed", "It is missed by node2.", "passed")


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
