"""Stragglers and plateaus, on a model of servers that each have a limit of their own and share an array's."""

import math
import random
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck.acceptance.judge import judged
from feedcheck.acceptance.spec import load_spec
from feedcheck.analysis.counters import (
    DELIVERED_BYTES,
    DONE_OPERATIONS,
    FETCHED_BYTES,
    READ_BYTES,
    WRITTEN_BYTES,
)
from feedcheck.analysis.servers import MeasuredSet, curve_of
from feedcheck.analysis.trace import Trace
from feedcheck.base.errors import InputError
from feedcheck.base.options import fill
from feedcheck.experiments.bench.answer import answer_of
from feedcheck.experiments.bench.conclude.comparison import BENCHES
from feedcheck.experiments.bench.evidence import BenchEvidence, BenchStage
from feedcheck.experiments.bench.experiment import BENCH
from feedcheck.experiments.bench.plan.space import filler_bytes
from feedcheck.experiments.bench.quantities import QUANTITIES
from feedcheck.experiments.bench.resolve import resolve
from feedcheck.experiments.bench.settings import BenchSettings
from feedcheck.experiments.location import Location
from feedcheck.loads.threads import Concurrency
from feedcheck.runs.folder import save_summary, save_timeline
from feedcheck.runs.servers_record import ServerSet
from feedcheck.runtime.circumstances import Circumstances, HostReport
from feedcheck.sizing.modelled_ratio import with_modelled_ratio
from feedcheck.storage.proof import DeviceCount
from tests.fake_session import MACHINE, MOUNT, shares_of
from tests.support import cluster_of

RESULTS = {"read": "read_mb_s", "write": "write_mb_s", "metadata": "create_ops_s", "checkpoint": "checkpoint_s"}
SECONDS, CHECKPOINT_MB = 5, 100


def stage_of(name, rates, noise, warm):
    """Each server keeps to its rate, but for the noise. In a checkpoint, it ends once it has written its part."""
    took_s = [SECONDS if QUANTITIES[name].is_rate else CHECKPOINT_MB / rate for rate in rates]
    trace, draw = Trace(DeviceCount(), began_s=1, ended_s=1 + max(took_s), hosts=len(rates)), random.Random(1)
    moved, counter = [0.0] * len(rates), READ_BYTES if QUANTITIES[name].reads else WRITTEN_BYTES
    for second in range(math.ceil(max(took_s)) + 1):
        counts = {}
        for rank, mb in enumerate(moved):
            own = {counter: mb * 1e6, DONE_OPERATIONS: mb, DELIVERED_BYTES: mb * 1e6}
            for each, count in (own | {FETCHED_BYTES: 0 if rank in warm else mb * 1e6}).items():
                counts |= {each.on_host(rank): count, each: counts.get(each, 0) + count}
            moved[rank] += rates[rank] * (second < took_s[rank]) * draw.lognormvariate(0, noise)
        trace.note(1 + second, counts)
    return BenchStage(Concurrency(4), trace, took_s=dict(enumerate(took_s)))


def benched(
    limits, array=math.inf, weights=None, slow_at=RESULTS, noise=0.0, warm=(), folder=None, results=RESULTS, **options
):
    """`limits` are the servers' own in the tests `slow_at`. In any other, all have the highest of them."""

    def one_bench(bench, ranks):
        mounts = [MOUNT.changed(read_ahead_kb=128 if limits[rank] < max(limits) else 4096) for rank in ranks]
        evidence = BenchEvidence(locations=[Location("/mnt", mount, DeviceCount(), None) for mount in mounts])
        for test in bench.setup.tests:
            own = [limits[rank] if test in slow_at else max(limits) for rank in ranks]
            rates = shares_of(array, own, weights and [weights[rank] for rank in ranks])
            own_warm = [place for place, rank in enumerate(ranks) if rank in warm]
            evidence.measured[results[test]].stages = [stage_of(results[test], rates, noise, own_warm)]
        hosts = [HostReport(n, MACHINE.changed(hostname=f"h{x}"), name=f"node{x + 1}") for n, x in enumerate(ranks)]
        return BENCH.conclude(bench, evidence, Circumstances("out", "2026-01-01T00:00:00+00:00", 60, hosts, True))

    bench = with_modelled_ratio(
        resolve("/mnt", fill(BenchSettings, {"test": "read"} | options), cluster_of(len(limits)))
    )
    whole = one_bench(bench, range(len(limits)))
    done = [(each, one_bench(each.resolved, each.ranks)) for each in BENCH.follow_ups(bench, whole)]
    summary = BENCH.joined(bench, whole, done)
    if folder:
        Path(folder).mkdir()
        save_summary(Path(folder), summary)
        save_timeline(Path(folder), [])
    return summary


def result_of(summary, promise, test="read"):
    Path("spec.toml").write_text(f'[[check]]\ndata = "/mnt"\ntest = "{test}"\n{promise}')
    return judged(summary, load_spec(Path("spec.toml"), cluster_of(summary.settings.hosts)).checks[0], None)[0]


@pytest.mark.parametrize(
    ("limits", "array", "named"),
    [
        ([20, 20, 3, 20], math.inf, "node3 is a straggler"),
        ([20, 3], math.inf, "node2 is a straggler"),
        ([3, 6, 3, 20], math.inf, "node[1-3] are stragglers"),
        ([20, 20, 3, 20], 30, "node3 is a straggler"),
        ([20] * 998 + [3, 9], math.inf, "node[999-1000] are stragglers"),
    ],
)
def test_the_headline_names_the_slow_servers_and_what_differs_about_them(limits, array, named):
    bench = benched(limits, array, noise=0.03)
    assert bench.cause == "straggler" and len(answer_of(bench).tables[2].rows) == min(32, len(limits))
    assert answer_of(bench).lines[0].endswith(f"; {named}, with readahead 128 KiB (others: 4096 KiB)")


@pytest.mark.parametrize("test", ["write", "metadata", "checkpoint"])
def test_a_server_that_is_slow_at_only_one_thing_is_named_for_that(test):
    (straggler,) = benched([20, 20, 3], slow_at=[test], test=list(RESULTS)).stragglers
    assert (straggler.name, straggler.result) == ("node3", RESULTS[test])


@pytest.mark.parametrize("weights", [[1, 1, 0.2, 1], [7, 1, 1, 1], [1, 4]])
def test_equal_servers_that_share_a_full_array_unfairly_are_no_stragglers(weights):
    bench = benched([100] * len(weights), array=40, weights=weights)
    assert not bench.stragglers and [each.code for each in bench.warnings] == ["uneven-shares"]
    assert "--each" in bench.warnings[0].message


@pytest.mark.parametrize(("test", "result"), [("read", "read_mb_s"), ("checkpoint", "restore_s")])
@pytest.mark.parametrize(("limits", "named"), [([100, 20], []), ([100, 20, 20, 3], ["node4"])])
def test_no_server_is_held_against_one_that_read_from_its_own_cache(test, result, limits, named):
    bench = benched(limits, warm=[0], test=test, results={test: result})
    assert [each.name for each in bench.stragglers] == named


def test_a_straggler_at_something_else_does_not_fail_a_rate_that_its_host_limited():
    bench = benched([20, 20, 3], slow_at=["metadata"], test=["read", "metadata"])
    bench = bench.changed(measurements=[each.changed(host_limit="Its CPUs.") for each in bench.measurements])
    assert bench.stragglers and result_of(bench, "min_server_read_mb_s = 30").outcome == "inconclusive"


def test_noise_makes_no_straggler():
    bench = benched([20] * 200, noise=0.5)
    assert (bench.stragglers, bench.cause) == ([], None)


@pytest.mark.parametrize(
    ("limits", "array", "sick", "full"),
    [([20, 20, 3], 100, ["node3"], False), ([20] * 3, 30, [], True), ([20, 20, 10], 15, ["node3"], True)],
)
def test_one_at_a_time_tells_a_sick_client_from_a_full_array(limits, array, sick, full):
    bench = benched(limits, array, each=True)
    said = " ".join(answer_of(bench).lines)
    assert [each.alone for each in bench.measurements[0].servers] == approx([min(x, array) for x in limits])
    assert [each.name for each in bench.stragglers] == sick
    assert ("node3 is a sick client" in said, "a full array" in said) == (bool(sick), full)


def test_a_limit_on_each_server_names_those_that_miss_it():
    bench = benched([20, 3, 6, 20], test=["write", "read"])
    assert result_of(bench, "min_read_mb_s = 40").outcome == "passed"
    for test in ("read", "write"):
        missed = result_of(bench, f"min_server_{test}_mb_s = 10", test)
        assert (missed.outcome, missed.measured, missed.reason) == (
            "failed",
            approx(3),
            "The rate promised for each server is missed by node[2-3].",
        )
    outcomes = [result_of(bench, f"min_server_read_mb_s = {mb_s}").outcome for mb_s in (2.5, 3)]
    assert outcomes == ["passed", "inconclusive"]


def test_one_warm_server_among_many_passes_no_limit_on_each():
    result = result_of(benched([20] * 100, warm=[7]), "min_server_read_mb_s = 10")
    assert (result.outcome, result.reason) == ("inconclusive", "The reads of node8 were not all proven cold.")


@pytest.mark.parametrize(
    ("limits", "array", "totals", "plateau"),
    [
        ([20] * 8, 70, [20, 40, 70, 70], (70, 4)),
        ([20] * 8, 15, [15] * 4, (15, 1)),
        ([20] * 8, 1000, [20, 40, 80, 160], (None, None)),
        ([20] * 8, 120, [20, 40, 80, 120], (None, None)),
        ([1, 20, 1, 20, 1, 20, 1, 20], 1000, [20, 40, 80, 84], (None, None)),
    ],
)
def test_a_plateau_is_the_arrays_limit_and_never_that_of_slow_servers(limits, array, totals, plateau):
    (curve,) = benched(limits, array, servers="1,2,4,8").scaling.curves
    assert [each.total for each in curve.sets] == approx(totals)
    assert (curve.plateau, curve.plateau_servers) == approx(plateau)


@pytest.mark.parametrize(
    ("totals", "margin", "plateau_servers"),
    [({1: 20, 2: 40, 4: 70, 8: 40}, 0, 4), ({4: 80, 5: 82}, 0.02, 4), ({4: 80, 5: 82}, 0.2, None)],
)
def test_a_plateau_begins_near_the_highest_total_and_is_not_made_of_noise(totals, margin, plateau_servers):
    sets = [
        MeasuredSet(
            ServerSet(servers=servers, total=total, interval=(total * (1 - margin), total * (1 + margin))),
            dict.fromkeys(range(servers), total / servers),
        )
        for servers, total in totals.items()
    ]
    assert curve_of("read_mb_s", sets).plateau_servers == plateau_servers


@pytest.mark.parametrize(("machines", "plateau"), [("abcd", approx(30)), ("aaaa", None)])
def test_ranks_that_fill_the_cpus_of_one_machine_show_no_plateau(machines, plateau):
    bench = resolve("/mnt", fill(BenchSettings, {"test": "read", "servers": "2,4"}), cluster_of(4))
    whole = benched([20] * 4, 30)
    whole = whole.changed(
        hosts=[x.changed(machine=MACHINE.changed(hostname=machines[x.rank])) for x in whole.hosts],
        measurements=[each.changed(cpu_fraction=0.25) for each in whole.measurements],
    )
    joined = BENCH.joined(bench, whole, [(each, benched([20] * 2, 30)) for each in BENCH.follow_ups(bench, whole)])
    assert joined.scaling.curves[0].plateau == plateau
    assert ("share a machine" in " ".join(answer_of(joined).lines)) == (plateau is None)


def test_a_rate_that_fell_to_nothing_is_not_plotted_at_its_mean():
    bench = resolve("/mnt", fill(BenchSettings, {"test": "read", "servers": "2,4"}), cluster_of(4))
    whole = benched([20] * 4)
    whole = whole.changed(measurements=[each.changed(slowed_to=0.0) for each in whole.measurements])
    joined = BENCH.joined(bench, whole, [(each, benched([20] * 2)) for each in BENCH.follow_ups(bench, whole)])
    assert [each.total for each in joined.scaling.curves[0].sets] == approx([40, 0])


@pytest.mark.parametrize(("offered", "changes"), [((4, None), 0), ((4, 8), 0), ((4, 4), 1), ((None, None), 1)])
def test_latencies_compare_only_under_the_same_load(offered, changes):
    """Each has 4 requests in flight, which is not the load of 4 requests a second."""
    bench = benched([20])
    latency = bench.measurements[0].changed(name="p99_read_ms")
    assert len(BENCHES.changes(*(bench.changed(measurements=[latency.changed(offered=x)]) for x in offered))) == changes


def test_smaller_sets_have_as_much_data_and_push_as_much_through_the_arrays_cache():
    bench = resolve("/mnt", fill(BenchSettings, {"servers": "1,2", "size": "1GB", "array_cache": "2GB"}), cluster_of(4))
    setups = [each.resolved.setup for each in BENCH.follow_ups(bench, benched([20] * 4))]
    assert [(x.hosts, x.size_bytes * x.hosts, filler_bytes(x) * x.hosts) for x in setups] == [
        (1, 4e9, 4e9),
        (2, 4e9, 4e9),
    ]


def test_the_measured_ratio_stands_beside_the_models_and_size_takes_the_plateau():
    named = {"server": "dgx-1", "storage": "a800", "workload": "alexnet"}
    model = feedcheck.size(**named)
    demand_mb_s = model.demand_gb_s * 1000
    flat = benched([2 * demand_mb_s] * 8, 3.5 * demand_mb_s, servers=[1, 2, 4, 8], folder="flat", **named)
    said = answer_of(flat).lines[1]
    assert "Measured servers per array: 1:3," in said and f"The model gives {model.ratio} " in said
    assert "that a server needs at 100 % utilization" in said
    rising = benched([1.1 * demand_mb_s] * 4, servers=[1, 2], folder="rising", **named)
    assert "at least 1:4," in answer_of(rising).lines[1]
    for folder, servers in (("flat", 3.5), ("rising", 4.4)):
        sized = feedcheck.size(supply_from=folder)
        assert sized.supply_gb_s == approx(servers * model.demand_gb_s, rel=0.02)
        assert ("no-plateau" in [each.code for each in sized.warnings]) == (folder == "rising")
        assert any("taken as one array's" in each.message for each in sized.warnings)
    assert "The total against the servers" in feedcheck.load("flat").report().read_text()
    assert "read_mb_s" in str(feedcheck.compare("flat", "rising"))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"servers": "1,2,8"}, "goes up to 8, and the test has 4 hosts"),
        ({"servers": 4}, "a count below"),
        ({"servers": "1,024"}, "thousands"),
        ({"servers": "1,2", "test": "checkpoint"}, "--servers is for the test"),
        ({"servers": "1,2", "rate": "100MB/s"}, "--rate would set"),
        ({"servers": "1,2", "server": "dgx-1"}, "go together"),
        ({"servers": "1,2", "server": "dgx-9", "storage": "a800"}, "--server"),
        ({"storage": "a800"}, "are for --servers"),
    ],
)
def test_sets_that_cannot_be_measured_are_refused(options, said):
    with pytest.raises(InputError, match=said):
        resolve("/mnt", fill(BenchSettings, options), cluster_of(4))


@pytest.mark.parametrize(("servers", "counts"), [("4", ()), ("[1, 2, 4]", (1, 2))])
def test_in_a_spec_only_a_list_of_servers_asks_for_sets(servers, counts):
    Path("spec.toml").write_text(f'servers = {servers}\n[[check]]\ndata = "/mnt"\ntest = "read"\nmin_read_mb_s = 1')
    (check,) = load_spec(Path("spec.toml"), cluster_of(4)).checks
    assert (check.servers, check.resolved.sets.counts) == (4, counts)


@pytest.mark.parametrize(
    ("shared", "models"),
    [("", [False] * 4), ('servers = [1, 4]\nserver = "dgx-1"\nstorage = "a800"', [True, True, False, False])],
)
def test_a_check_inherits_only_the_keys_for_sets_that_it_has_a_use_for(shared, models):
    Path("spec.toml").write_text(
        f'workload = "alexnet"\n{shared}\n[[check]]\ndata = "/data"\ngpus = 1\ngpu_model = "v100"\n'
        '[[check]]\ndata = "/mnt"\ntest = "read"\nmin_read_mb_s = 1\n'
        '[[check]]\ndata = "/mnt"\ntest = "checkpoint"\nsize = "1GB"\nmax_checkpoint_s = 9\n'
        '[[check]]\ndata = "/mnt"\ntest = "read"\nrate = "100MB/s"\nmin_read_mb_s = 1'
    )
    checks = load_spec(Path("spec.toml"), cluster_of(4)).checks
    assert [bool(check.resolved.sets.sizing) for check in checks] == models
