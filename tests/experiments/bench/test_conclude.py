"""Made-up stages with a known truth, through the conclusion, a spec's limits, a comparison and a sizing."""

from itertools import accumulate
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
    NFS_OPERATIONS,
    NFS_RETRANSMISSIONS,
    NFS_TIMEOUTS,
    READ_BYTES,
    SERVER_BYTES,
    SYNCED_BYTES,
    WORKER_CPU_S,
    WRITTEN_BYTES,
)
from feedcheck.analysis.trace import Trace
from feedcheck.base.options import fill
from feedcheck.experiments.bench.answer import headline
from feedcheck.experiments.bench.conclude.summary import conclude, timeline_of
from feedcheck.experiments.bench.evidence import BenchEvidence, BenchStage, Sighting
from feedcheck.experiments.bench.plan.space import allowance_of
from feedcheck.experiments.bench.resolve import resolve
from feedcheck.experiments.bench.settings import BenchSettings, Rate
from feedcheck.experiments.location import Location, Room
from feedcheck.experiments.watch.supply import given_supply
from feedcheck.loads.threads import Concurrency
from feedcheck.monitors.machine import describe_machine
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.folder import save_summary, save_timeline
from feedcheck.runtime.circumstances import Circumstances, HostReport
from feedcheck.sizing.measured_supply import measured_supply
from feedcheck.storage.proof import DeviceCount, NoProof
from tests.support import cluster_of

MOUNT = Mount(path="/mnt", type="xfs", source="/dev/sda", options="rw")


def stage_of(mb_each_second, counter=READ_BYTES, cold=1.0, cores=0.0, proof=None):
    trace = Trace(proof or DeviceCount(), began_s=100, ended_s=100 + len(mb_each_second), latencies={-640: 1000})
    for second, mb in enumerate(accumulate(mb_each_second, initial=0)):
        totals = {READ_BYTES: 0, WRITTEN_BYTES: 0, counter: mb * 1e6, DONE_OPERATIONS: mb, WORKER_CPU_S: cores * second}
        trace.note(100 + second, totals | {DELIVERED_BYTES: mb * 1e6, FETCHED_BYTES: cold * mb * 1e6})
    return BenchStage(Concurrency(4), trace)


def summary_of(stages, proof=None, sightings=None, hostnames=("a",), folder=None, **settings):
    evidence = BenchEvidence(locations=[Location("/mnt", MOUNT, proof or DeviceCount(), None)] * len(hostnames))
    for name, own in stages.items():
        evidence.measured[name].stages = own
    evidence.sightings |= sightings or {}
    hosts = [HostReport(n, describe_machine().changed(hostname=name)) for n, name in enumerate(hostnames)]
    circumstances = Circumstances("out", "2026-01-01T00:00:00+00:00", 60, hosts, complete=True)
    summary = conclude(resolve("/mnt", BenchSettings(**settings), cluster_of(len(hosts))), evidence, circumstances)
    if folder:
        Path(folder).mkdir()
        save_summary(Path(folder), summary)
        save_timeline(Path(folder), timeline_of(evidence))
    return summary


def outcome(summary, test, promise):
    Path("spec.toml").write_text(f'[[check]]\ndata = "/mnt"\ntest = "{test}"\n{promise}')
    return judged(summary, load_spec(Path("spec.toml"), cluster_of(2)).checks[0], None)[0].outcome


@pytest.mark.parametrize(
    ("stage", "promised", "expected"),
    [
        (stage_of([100] * 10), 95, "passed"),
        (stage_of([100] * 10), 100, "inconclusive"),
        (stage_of([100] * 10), 105, "failed"),
        (stage_of([60, 140] * 5), 90, "inconclusive"),
        (stage_of([100] * 10, cold=0.5), 10, "inconclusive"),
        (stage_of([100] * 10, cold=0.92), 95, "inconclusive"),
        (stage_of([100] * 10, cores=1000), 200, "inconclusive"),
        (stage_of([100] * 10, cores=1000), 95, "passed"),
        (stage_of([200] * 6 + [50] * 4), 70, "inconclusive"),
        (stage_of([200] * 8 + [50] * 2), 70, "inconclusive"),
    ],
)
def test_a_rate_passes_only_if_it_is_cold_steady_and_clear_of_the_limit(stage, promised, expected):
    assert outcome(summary_of({"read_mb_s": [stage]}), "read", f"min_read_mb_s = {promised}") == expected


def test_writes_to_ram_pass_nothing_but_writes_behind_a_cache_of_reads_do():
    for proof, expected in ((NoProof("it is RAM"), "inconclusive"), (NoProof("it is ZFS", True), "passed")):
        summary = summary_of({"write_mb_s": [stage_of([100] * 10, WRITTEN_BYTES, proof=proof)]}, proof)
        assert outcome(summary, "write", "min_write_mb_s = 50") == expected


def test_a_stage_that_was_cut_short_gives_no_figure():
    (stage := stage_of([100] * 10, WRITTEN_BYTES)).trace.cut_short = True
    assert summary_of({"write_mb_s": [stage]}).results.write_mb_s is None


def test_one_slow_checkpoint_keeps_the_mean_from_passing():
    summary = summary_of({"checkpoint_s": [stage_of([1] * seconds, WRITTEN_BYTES) for seconds in [4] * 9 + [14]]})
    assert summary.results.checkpoint_s == approx(5)
    assert outcome(summary, "checkpoint", 'size = "1GB"\nmax_checkpoint_s = 10') == "inconclusive"


def test_one_checkpoint_alone_can_fail_but_not_pass():
    summary = summary_of({"checkpoint_s": [stage_of([1] * 4, WRITTEN_BYTES)]})
    outcomes = [outcome(summary, "checkpoint", f'size = "1GB"\nmax_checkpoint_s = {most}') for most in (2, 10)]
    assert outcomes == ["failed", "inconclusive"]


def test_a_model_of_holes_is_not_cold_though_its_pages_were():
    stages = [stage_of([100] * 5, cold=0.0) for _ in range(3)]
    for stage in stages:
        stage.vouched_cold, stage.counts_fetches = 1.0, True
    summary = summary_of({"read_load_s": stages})
    assert outcome(summary, "model-load", 'size = "1GB"\nmax_read_load_s = 60') == "inconclusive"


def test_a_mapped_load_that_was_given_up_advises_reading_and_fails_its_own_limit():
    (mapped := stage_of([1] * 60)).given_up = True
    summary = summary_of({"read_load_s": [stage_of([100] * 5)], "mapped_load_s": [mapped]})
    assert (summary.results.model_load_s, summary.results.mapped_load_s, summary.model_load_way) == (5, None, "read")
    outcomes = [outcome(summary, "model-load", f'size = "1GB"\nmax_mapped_load_s = {most}') for most in (30, 600)]
    assert outcomes == ["failed", "inconclusive"]


@pytest.mark.parametrize(
    ("seen", "hostnames", "most_s", "expected"),
    [(True, "ab", 5, "passed"), (True, "ab", 2, "failed"), (True, "aa", 5, "inconclusive"), (False, "ab", 2, "failed")],
)
def test_visibility_is_the_longest_wait_and_needs_two_caches(seen, hostnames, most_s, expected):
    sightings = {"new_file_visible_s": [Sighting(0.1, 0.2, [0, 0.1], True), Sighting(3, 3.1, [3, 0], seen)]}
    summary = summary_of({}, sightings=sightings, hostnames=hostnames)
    assert outcome(summary, "visibility", f"max_visible_s = {most_s}") == expected


def test_benches_compare_with_each_other_and_not_with_a_run(released_run):
    for folder, mb_s in (("before", 100), ("again", 101), ("after", 150)):
        summary_of({"read_mb_s": [stage_of([mb_s] * 10)]}, folder=folder)
    comparison = feedcheck.compare("before", "again", "after")
    assert [pair.verdict for pair in comparison.comparisons] == ["alike", "different"]
    assert "read_mb_s is 50 % higher" in repr(comparison) and comparison.report("page.html").exists()
    with pytest.raises(feedcheck.InputError, match="a bench and a run"):
        feedcheck.compare("before", released_run)


def test_a_sizing_takes_reads_writes_and_operations_but_nothing_warm():
    stages = {"read_mb_s": [stage_of([20_000] * 10)], "write_mb_s": [stage_of([2000] * 10, WRITTEN_BYTES)]}
    summary_of(stages | {"read_ops_s": [stage_of([90_000] * 10)]}, folder="bench")
    demand = {"server_rate": 10_000, "sample_size": "100kB", "format": "images", "reserve": 0}
    size = feedcheck.size(supply_from="bench", checkpoint="100GB", checkpoint_every=1000, **demand)
    # A server needs 1 GB/s in 30,000 operations/s, and writes 0.1 GB/s. Each supply is the low end of its interval.
    expected = {"read bandwidth": 20, "small-file operations": 3, "checkpoint writes": 10}
    assert {each.name: each.servers for each in size.limits if each.name in expected} == approx(expected, rel=0.01)
    summary_of({"read_mb_s": [stage_of([100] * 10, cold=0.2)]}, folder="warm")
    with pytest.raises(feedcheck.InputError, match="20 % of the reads"):
        feedcheck.size(supply_from="warm")


def bench_of(hosts=1, **options):
    return resolve("/mnt", fill(BenchSettings, options), cluster_of(hosts))


def test_options_as_people_type_them():
    assert bench_of(test="Random_Read, WRITE").setup.tests == ["write", "random-read"]
    assert {bench_of(block_size=typed).setup.block_bytes for typed in ("512k", "512 KB", "512KiB", 524_288)} == {
        524_288
    }
    shared = bench_of(hosts=8, checkpoint="Llama-3-70B").setup
    assert (shared.tests, shared.checkpoint_bytes * 8 / 1e9) == (["checkpoint"], approx(978.4, abs=0.05))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"test": "read,wirte"}, "Did you mean write"),
        ({"test": "visibility"}, "two servers"),
        ({"test": "read", "checkpoint": "1GB"}, "--checkpoint is for the test checkpoint"),
        ({"checkpoint": "llama3-7b"}, "Did you mean llama3-70b"),
        ({"block_size": 5000}, "power of two"),
        ({"size": "8MB", "threads": 64}, "more than --size"),
    ],
)
def test_what_cannot_work_is_refused_with_its_fix(options, said):
    with pytest.raises(feedcheck.InputError, match=said):
        bench_of(**options)


def test_the_free_space_bounds_the_default_size_and_refuses_a_given_one():
    assert allowance_of(bench_of(hosts=4), Room(400 * 10**9, None)).data_bytes == 10 * 10**9
    with pytest.raises(feedcheck.InputError, match=r"needs 408 GB, and 400 GB is free"):
        allowance_of(bench_of(hosts=4, size="100GB"), Room(400 * 10**9, None))
    with pytest.raises(feedcheck.InputError, match="room for 500"):
        allowance_of(bench_of(), Room(None, 500))


@pytest.mark.parametrize(("requests", "expected"), [(1000, "passed"), (100, "inconclusive")])
def test_opens_that_a_delegation_answered_cannot_pass(requests, expected):
    stage = stage_of([100] * 10)
    for time_s, count in ((100, 0), (110, requests)):
        idle = dict.fromkeys([SERVER_BYTES, NFS_RETRANSMISSIONS, NFS_TIMEOUTS], 0)
        stage.trace.note(time_s, idle | {NFS_OPERATIONS.of("OPEN"): count, NFS_OPERATIONS.of("CLOSE"): count})
    assert outcome(summary_of({"open_ops_s": [stage]}), "metadata", "min_open_ops_s = 50") == expected


def test_mixed_writes_pass_nothing_if_a_cache_served_the_reads_beside_them():
    for cold, expected in ((1, "passed"), (0.5, "inconclusive")):
        stages = {
            "mixed_read_mb_s": [stage_of([100] * 10, cold=cold)],
            "mixed_write_mb_s": [stage_of([100] * 10, WRITTEN_BYTES)],
        }
        assert outcome(summary_of(stages), "mixed", "min_mixed_write_mb_s = 50") == expected


def test_a_paced_rate_is_never_taken_for_the_storages_ceiling():
    paced = summary_of({"read_mb_s": [stage_of([100] * 10)]}, folder="paced", rate=Rate(100))
    summary_of({"read_mb_s": [stage_of([900] * 10)]}, folder="flat")
    assert "reads 100 MB/s (paced at 100 MB/s, 99 % within" in headline(paced)
    assert feedcheck.compare("flat", "paced").comparisons[0].changes == []
    with pytest.raises(feedcheck.InputError, match="was paced"):
        measured_supply("paced", None)
    with pytest.raises(feedcheck.InputError, match="has no ceiling"):
        given_supply(None, "paced")
    assert outcome(paced, "read", 'rate = "50 MB/s"\nmin_read_mb_s = 90') == "passed"
    with pytest.raises(feedcheck.InputError, match="offers only 100 MB/s"):
        outcome(paced, "read", 'rate = "50 MB/s"\nmin_read_mb_s = 101')


def on_servers(name, *mb_each_second, last_syncs_at_its_end=False):
    """The result of servers that each finish when their own seconds run out."""
    counter, seconds = WRITTEN_BYTES if "write" in name else READ_BYTES, max(map(len, mb_each_second))
    trace = Trace(DeviceCount(), began_s=100, ended_s=100 + seconds, hosts=len(mb_each_second))
    for second in range(seconds + 1):
        done = [sum(own[:second]) for own in mb_each_second]
        synced = sum(done[:-1] if last_syncs_at_its_end and second < seconds else done)
        for rank, mb in [*enumerate(done), (None, sum(done))]:
            trace.note(100 + second, {counter.on_host(rank): mb * 1e6, DONE_OPERATIONS.on_host(rank): mb})
        trace.note(100 + second, {SYNCED_BYTES: synced * 1e6})
    took_s = dict(enumerate(map(len, mb_each_second)))
    stage = BenchStage(Concurrency(4), trace, 1.0, took_s=took_s, finished_s={n: 100 + s for n, s in took_s.items()})
    return summary_of({name: [stage]}, hostnames="abcd").measurement(name)


@pytest.mark.parametrize("name", ["read_mb_s", "write_mb_s", "mixed_write_mb_s", "stat_ops_s"])
def test_the_tail_of_a_slow_server_neither_lowers_the_total_nor_raises_it_nor_hides_a_slowdown(name):
    steady = on_servers(name, *[[20] * 10] * 3, [3] * 14)
    assert (steady.value, steady.slowed_to) == (approx(63), None) and steady.interval == approx((63, 63), rel=0.01)
    assert on_servers(name, *[[20] * 10] * 3, [0] * 10 + [60]).value == approx(60)
    assert on_servers(name, *[[20] * 7 + [5] * 3] * 3, [3] * 14).slowed_to == approx(18)


def test_what_a_slow_server_had_not_synced_is_not_in_the_total():
    found = on_servers("write_mb_s", *[[20] * 10] * 3, [3] * 14, last_syncs_at_its_end=True)
    assert found.value == approx(60) and found.interval[1] > 63
