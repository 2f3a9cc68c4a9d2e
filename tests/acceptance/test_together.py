"""Checks that run at the same time. The rig's reads and writes share one limit, which is the truth."""

import os
import shutil
import signal
import tempfile
import threading
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck.acceptance.judge import judged
from feedcheck.acceptance.record import CheckResult, LimitResult
from feedcheck.acceptance.spec import load_spec
from feedcheck.acceptance.together import groups_of, held_to_partners, use_different_storage
from feedcheck.experiments.table import kind_of
from feedcheck.reports.acceptance_answer import hosts_and_partners_line
from feedcheck.runs.environment_record import Mount
from feedcheck.runtime.cluster import Cluster
from feedcheck.runtime.group import Group, PartnerLost, Phase
from tests.experiments.bench.test_paced import paced as paced_bench
from tests.fake_session import FakeSession, Model, simulated
from tests.support import cluster_of, start

READS = 'test = "read"\nthreads = 2\nsize = "16MB"\nduration = 1\nmin_read_mb_s = 45'
WRITES = 'test = "write"\nthreads = 2\nsize = "16MB"\nduration = 1\nmin_write_mb_s = 10'
CHECKPOINTS = 'test = "checkpoint"\nthreads = 2\ncheckpoint = "30MB"\nmax_checkpoint_s = 0.8'
TRAINING = "gpus = 1\ngpu_rate = 400\nbatch_size = 16\nthreads = 2\nduration = 2\nmin_utilization = 0.9"
BOTH = '\ntogether = "both"'


def write_spec(data, **checks):
    tables = "".join(f'[[check]]\nname = "{name}"\n{keys}\n' for name, keys in checks.items())
    Path("spec.toml").write_text(f'data = "{data}"\narray_cache = 0\n{tables}')
    return Path("spec.toml")


@pytest.fixture
def storage(slow_storage, disk):
    with tempfile.TemporaryDirectory(dir=disk) as store, slow_storage(store, write_rate=999, shared_rate=60) as mounted:
        mounted.store = Path(store)
        yield mounted


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        (READS + BOTH, WRITES, "check 1: no other check has together"),
        (READS + BOTH, 'test = "metadata"\nmin_stat_ops_s = 1' + BOTH, "check 2: together needs one steady test"),
        (READS + BOTH, CHECKPOINTS + BOTH + "\nmax_restore_s = 9", "check 2: max_restore_s is not measured beside"),
        (TRAINING + BOTH + "\nmin_ceiling_mb_s = 1", TRAINING, "check 1: min_ceiling_mb_s is not measured beside"),
        (TRAINING + BOTH + "\nmin_server_read_mb_s = 1", READS, "check 1: min_server_read_mb_s is not measured"),
        (READS + BOTH + "\nservers = [1, 3]", READS, "check 1: together measures one set of servers"),
        ("gpu_rate = 9\ngpus = [1, 2]" + BOTH, TRAINING, "check 1: .* one count of GPUs"),
        ('gpu_rate = 9\ngpus = "max"' + BOTH, TRAINING, "check 1: .* one count of GPUs"),
        ("gpu_rate = 9\nepochs = 2" + BOTH, TRAINING, "check 1: .* a duration in place of epochs"),
        (TRAINING + BOTH, TRAINING + BOTH + '\nhosts = "node1"', "check 2: 'a' reads /mnt/data on node1 at the same"),
        (
            TRAINING + BOTH,
            TRAINING + BOTH + '\nbaseline = "a"\nmax_loss = 0.1',
            "check 2: its baseline must run before",
        ),
        (READS + '\nhosts = "node[3-4]"', WRITES, "check 1: node4: not among the hosts under test"),
        (READS + "\nhosts = 2", WRITES, "check 1: hosts.* must be names"),
    ],
)
def test_a_group_that_could_not_be_judged_is_refused_with_its_place(first, second, said):
    with pytest.raises(feedcheck.InputError, match=f"spec.toml: {said}"):
        load_spec(write_spec("/mnt/data", a=first, b=second), cluster_of(3))


def test_a_check_is_resolved_for_its_own_hosts_and_a_group_runs_at_the_place_of_its_first():
    own = READS + '\nhosts = ["node[1,3]"]' + BOTH
    spec = load_spec(write_spec("/mnt/data", a=own, b=READS, c=WRITES + BOTH.upper()), cluster_of(3))
    assert [check.resolved.hosts for check in spec.checks] == [2, 3, 3]
    assert spec.checks[0].cluster.names == ("node1", "node3")
    assert [[check.name for check in group] for group in groups_of(spec.checks)] == [["a", "c"], ["b"]]


@pytest.mark.parametrize(
    ("loaded", "trouble", "outcomes", "shared_s"),
    [
        ([(0, 15), (15.01, 30)], {}, ["passed", "failed"], 10),
        ([(0, 19)], {}, ["inconclusive", "failed"], 9),
        ([(11, 30)], {}, ["inconclusive", "failed"], 9),
        ([], {}, ["inconclusive", "failed"], 0),
        ([(0, 30)], {"other": "Its reads were warm."}, ["inconclusive", "failed"], 10),
    ],
)
def test_a_limit_passes_only_under_the_whole_of_its_partners_load(loaded, trouble, outcomes, shared_s):
    group = Group(threading.Event())
    own, other = group.add("own"), group.add("other")
    own.measured, other.loaded = [(10, 20)], loaded
    limits = [LimitResult(name="min_read_mb_s", outcome=each, promised=1) for each in ("passed", "failed")]
    result = held_to_partners(CheckResult(name="own", outcome="failed", limits=limits), "both", own, trouble)
    assert [limit.outcome for limit in result.limits] == outcomes
    assert result.together.shared_s == approx(shared_s, abs=0.02)


def test_a_load_that_fell_short_of_its_pace_cannot_be_relied_on():
    runs = [paced_bench("write", 100), paced_bench("write", 60)]
    runs += [simulated(Model(lambda _, mb_s=mb_s: mb_s), duration=10)[0] for mb_s in (1000, 60)]
    reasons = [kind_of(run).checkable.why_no_load(run) for run in runs]
    assert reasons[::2] == [None, None] and all("lighter than the spec says" in each for each in reasons[1::2])


@pytest.mark.parametrize(
    ("one", "other", "share_a_host", "apart"),
    [
        ("nfs a:/x 0:1", "nfs4 a:/y 0:2", False, False),
        ("nfs a:/x 0:1", "nfs b:/x 0:2", True, True),
        ("nfs a:/x 0:1", "xfs /dev/sda 8:0", True, True),
        ("xfs /dev/sda 8:0", "xfs /dev/sdb 8:16", True, True),
        ("xfs /dev/sda 8:0", "xfs /dev/sda 8:0", True, False),
        ("xfs /dev/sda 8:0", "xfs /dev/sda 8:0", False, True),
        ("fuse x 0:1", "fuse y 0:2", True, False),
    ],
)
def test_partners_on_evidently_different_storage_are_named(one, other, share_a_host, apart):
    mounts = [[Mount(path="/m", type=t, source=s, device=d, options="")] for t, s, d in map(str.split, (one, other))]
    assert use_different_storage(*mounts, share_a_host) == apart
    group = Group(threading.Event())
    own, partner = group.add("own"), group.add("other")
    own.measured = partner.loaded = [(10, 20)]
    result = held_to_partners(CheckResult(name="own", outcome="passed"), "both", own, {}, ["other"] if apart else [])
    assert ("The data of 'other' lay on another" in hosts_and_partners_line(result)) == apart


def simulated_beside(model, monkeypatch, **options):
    """A run beside a check named "writes". Its model takes the time and whether that check's load is running."""
    group = Group(threading.Event())
    own, other = group.add("own"), group.add("writes")
    other.phase = Phase.DONE
    monkeypatch.setattr(FakeSession, "member", own)
    mb_s = model.pop("mb_s")
    return simulated(Model(lambda _: mb_s(Phase.READY <= own.phase < Phase.STOPPED), **model), duration=10, **options)[
        0
    ]


@pytest.mark.parametrize(
    ("alone_mb_s", "beside_mb_s", "latency_s", "causes"),
    [
        (150, 60, 0, ["contention"]),
        (150, 85, 0, ["contention"]),
        (70, 30, 0, ["contention", "bandwidth"]),
        (70, 68, 0, ["bandwidth"]),
        (500, 400, 0.02, ["latency"]),
    ],
)
def test_the_other_loads_are_the_cause_only_if_the_gpus_do_better_alone(
    monkeypatch, alone_mb_s, beside_mb_s, latency_s, causes
):
    """The GPUs need 100 MB/s."""
    model = {"mb_s": lambda loaded: beside_mb_s if loaded else alone_mb_s, "latency_s": latency_s}
    run = simulated_beside(model, monkeypatch)
    assert (run.verdict, run.causes) == ("starved", causes)
    assert ("beside 'writes'" in run.points[0].findings[0].evidence) == (causes[0] == "contention")


@pytest.mark.parametrize(
    ("cache", "slow_files", "together", "outcome"),
    [
        (50 * 10**9, {}, BOTH, "passed"),
        (500 * 10**9, {}, "", "passed"),
        (500 * 10**9, {}, BOTH, "inconclusive"),
        ("included", {}, BOTH, "passed"),
        ("included", {"slow_every": 8, "slow_mb_s": 40}, "", "passed"),
        ("included", {"slow_every": 8, "slow_mb_s": 40}, BOTH, "inconclusive"),
    ],
)
def test_disks_and_slow_files_that_were_timed_alone_vouch_for_nothing_in_a_group(cache, slow_files, together, outcome):
    """The dataset has 1,024 GB, of which the GPUs read 1 GB."""
    run, _ = simulated(Model(lambda _: 1000, **slow_files), duration=10, array_cache="included")
    run = run.changed(settings=run.settings.changed(array_cache=cache))
    spec = load_spec(
        write_spec("/mnt/data", a=TRAINING + together, b=f'{WRITES}\ndata = "/mnt/scratch"{together}'), cluster_of(1)
    )
    assert [limit.outcome for limit in judged(run, spec.checks[0], None)] == [outcome]


def test_a_dry_run_foresees_that_the_cache_may_serve_a_group(few_shards, store):
    training = f'gpus = 1\ngpu_rate = 10\nbatch_size = 1\ndata = "{few_shards}"\narray_cache = "4MB"'
    spec = write_spec(store, alone=training, beside=training + BOTH, writes=WRITES + BOTH)
    alone, beside, _ = feedcheck.accept(spec, dry_run=True, progress=False).checks
    assert (alone.outcome, beside.outcome) == (None, "inconclusive") and "40 MB or more" in beside.reason


def test_a_member_that_ends_before_its_load_frees_the_others():
    cluster = Cluster(("node1",))
    group = Group(cluster.interrupted)
    waiting, ending = group.add("waiting"), group.add("ending")

    def wait():
        with pytest.raises(PartnerLost), waiting.taking_part():
            waiting.meet()

    def end():
        with ending.taking_part():
            pass

    cluster.at_once([wait, end])


def test_a_dry_run_counts_the_shared_time_once_and_the_space_of_all(store):
    def dry_run(keys):
        return feedcheck.accept(write_spec(store, a=keys, b=keys), dry_run=True, progress=False)

    long = 'test = "write"\nthreads = 2\nduration = 600\nmin_write_mb_s = 1'
    assert dry_run(long + BOTH).estimated_s == approx(600, abs=30)
    over_half = dry_run(f"{long}\nsize = {round(shutil.disk_usage(store).free * 0.6)}{BOTH}")
    assert over_half.exit_status == 2 and "at once" in over_half.checks[0].reason


@pytest.mark.slow
def test_reads_that_pass_alone_fail_beside_checkpoints(storage):
    spec = write_spec(storage.path, alone=READS, reads=READS + BOTH, checkpoints=CHECKPOINTS + BOTH)
    result = feedcheck.accept(spec, junit="junit.xml", out="out", progress=False)
    alone, reads, checkpoints = result.checks
    assert [check.outcome for check in (alone, reads)] == ["passed", "failed"]
    # What the two got adds up to the limit, so each was measured while the other ran.
    assert reads.limits[0].measured + 30 / checkpoints.limits[0].measured == approx(60, rel=0.2)
    assert reads.together.beside == ["checkpoints"] and reads.together.shared_s >= 2.9
    assert not reads.warnings and os.listdir(storage.store) == []
    for page in ("junit.xml", "out/sign-off.html"):
        assert "Measured for 3 s beside" in Path(page).read_text()


@pytest.mark.bench
def test_gpus_that_are_fed_alone_lose_what_a_paced_load_takes(storage, shards):
    """They need 44 MB/s of the 60, and the writes take 30."""
    shutil.copytree(shards, storage.store / "data")
    training = f'{TRAINING}\ndata = "{storage.path}/data"'
    paced = WRITES.replace("threads = 2", 'threads = 12\nrate = "30MB/s"')
    spec = write_spec(storage.path, alone=training, training=training + BOTH, writes=paced + BOTH)
    alone, beside, writes = feedcheck.accept(spec, progress=False).checks
    assert [check.outcome for check in (alone, beside, writes)] == ["passed", "failed", "inconclusive"]
    assert beside.limits[0].measured == approx(30 / 44, abs=0.08) and beside.cause == "contention"


@pytest.mark.bench
def test_ctrl_c_passes_nothing_and_a_resumed_group_runs_again_whole(storage):
    keys = {"reads": READS.replace("45", "10") + BOTH, "writes": WRITES.replace("= 1\n", "= 6\n") + BOTH}
    job = start("accept", write_spec(storage.path, **keys), "--out", "out")
    next(line for line in job.stderr if line.startswith("reads: Reads"))
    job.send_signal(signal.SIGINT)
    job.communicate(timeout=60)
    assert job.returncode == 130 and os.listdir(storage.store) == []
    assert [check.outcome for check in feedcheck.load("out").checks] == ["inconclusive"] * 2
    result = feedcheck.accept(resume="out", progress=False)
    assert [(check.outcome, check.run) for check in result.checks] == [("passed", f"check-0{n}-2") for n in (1, 2)]
    assert result.checks[0].together.shared_s > 5.5


@pytest.mark.bench
def test_no_check_passes_beside_one_that_met_a_fault(storage, slow_storage, disk):
    with tempfile.TemporaryDirectory(dir=disk) as store, slow_storage(store, write_rate=30) as other:
        writes = WRITES.replace("= 1\n", "= 60\n") + f'\ndata = "{other.path}"\ntimeout = 2'
        job = start("accept", write_spec(storage.path, reads=READS + BOTH, writes=writes + BOTH), "--out", "out")
        next(line for line in job.stderr if line.startswith("writes: Writes"))
        other.hang()
        job.communicate(timeout=60)
    checks = feedcheck.load("out").checks
    assert [(check.outcome, check.finished) for check in checks] == [("inconclusive", False), ("fault", False)]
