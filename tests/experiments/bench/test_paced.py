"""Paced loads on a made-up array that serves requests in order, from the options to the signed promise."""

from pathlib import Path

import numpy as np
import pytest

import feedcheck
from feedcheck.acceptance.judge import judged
from feedcheck.acceptance.record import CheckResult
from feedcheck.acceptance.spec import load_spec
from feedcheck.analysis.counters import READ_BYTES, WRITTEN_BYTES
from feedcheck.base.latency import histogram_of
from feedcheck.experiments.bench.answer import headline, results_table, scope_of
from feedcheck.experiments.bench.conclude.summary import conclude
from feedcheck.experiments.bench.evidence import BenchEvidence, Measured
from feedcheck.experiments.location import Location
from feedcheck.monitors.machine import describe_machine
from feedcheck.reports.acceptance_answer import warning_notes
from feedcheck.reports.sign_off import promises_table
from feedcheck.runtime.circumstances import Circumstances, HostReport
from feedcheck.storage.proof import DeviceCount
from tests.experiments.bench.test_conclude import MOUNT, bench_of, stage_of
from tests.support import cluster_of

#: For each test: its rates, the limit on its latency, and a load that makes 100 of each rate.
TESTS = {
    "write": (["write_mb_s"], "max_p99_write_ms", "100MB/s"),
    "read": (["read_mb_s"], "max_p99_sequential_read_ms", "100MB/s"),
    "random-read": (["read_ops_s"], "max_p99_read_ms", "100iops"),
    "mixed": (["mixed_read_mb_s", "mixed_write_mb_s"], "max_p99_mixed_read_ms", "200MB/s"),
}


def paced(test, reached, cores=0.0, still_rising=False, **options):
    """A minute in which the array made `reached` of the test's last rate. A request takes 10 ms after its wait."""
    names, _, rate = TESTS[test]
    evidence = BenchEvidence(locations=[Location("/mnt", MOUNT, DeviceCount(), None)])
    for name in names:
        own = reached if name == names[-1] else 100
        stage = stage_of([own] * 60, WRITTEN_BYTES if "write" in name else READ_BYTES, cores=cores)
        stage.trace.latencies = histogram_of(0.01 + np.linspace(0, 60 * (1 - own / 100), 6000))
        trials = [] if "threads" in options else [stage]
        evidence.measured[name] = Measured(trials, [stage], still_rising, 4096 if "ops" in name else 1 << 20)
    circumstances = Circumstances("out", "2026-01-01T00:00:00+00:00", 60, [HostReport(0, describe_machine())], True)
    return conclude(bench_of(test=test, rate=rate, **options), evidence, circumstances)


def check_of(lines):
    Path("spec.toml").write_text(f'[[check]]\ndata = "/mnt"\n{lines}')
    return load_spec(Path("spec.toml"), cluster_of(1)).checks[0]


def latency_limit(summary, test):
    _, limit, rate = TESTS[test]
    return judged(summary, check_of(f'test = "{test}"\nrate = "{rate}"\n{limit} = "100s"'), None)[0]


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize(
    ("reached", "how", "expected", "said"),
    [
        (100, {}, "passed", ""),
        (100, {"threads": 4}, "passed", ""),
        (98, {}, "failed", "storage could not hold"),
        (50, {}, "failed", "storage could not hold"),
        (75, {"threads": 4}, "inconclusive", "Drop --threads"),
        (75, {"still_rising": True}, "inconclusive", "Give more --threads"),
        (75, {"cores": 1000}, "inconclusive", "CPUs"),
    ],
)
def test_a_latency_passes_only_at_a_rate_that_was_reached(test, reached, how, expected, said):
    summary = paced(test, reached, **how)
    result = latency_limit(summary, test)
    assert result.outcome == expected and said in (result.reason or "")
    assert ("was not reached" in headline(summary)) == (reached < 100)
    assert ("rate-not-reached" in [each.code for each in summary.warnings]) == (reached < 100)


@pytest.mark.parametrize("test", TESTS)
def test_a_load_that_was_held_shows_its_latency_and_its_own_time_and_warns_of_nothing(test):
    summary = paced(test, 100)
    assert TESTS[test][1].removeprefix("max_") in [row[0] for row in results_table(summary).rows]
    assert "99 % within 10." in headline(summary) and "for 60 s" in scope_of(summary) and not summary.warnings


def test_too_few_threads_do_not_fail_the_storages_rate():
    check = check_of('test = "random-read"\nrate = "100iops"\nmin_read_ops_s = 90')
    outcomes = [judged(paced("random-read", 75, **how), check, None)[0].outcome for how in ({}, {"threads": 4})]
    assert outcomes == ["failed", "inconclusive"]


def test_more_threads_are_advised_with_the_size_that_they_need():
    assert "raise --size" in paced("read", 75, still_rising=True, size="5MB").measurements[0].host_limit


def test_the_signed_promise_states_its_load():
    summary = paced("random-read", 100)
    check = CheckResult.model_construct(name="a", outcome="passed", limits=[latency_limit(summary, "random-read")])
    assert "at 0.4096 MB/s (100 ops/s) of 4 KiB reads" in promises_table([check], {"a": summary}).rows[0][1]


@pytest.mark.parametrize("typed", ["5000iops", "5000 IOPS", "5kIOPS", "5000 ops/s", "20.48MB/s"])
def test_a_rate_is_taken_in_iops(typed):
    assert bench_of(test="random-read", rate=typed).offered("random-read") == 5000


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"rate": 5000}, "5000iops or 5000MB/s"),
        ({"rate": "5000iops", "test": "read,random-read"}, "one size of block"),
        ({"rate": "2iops"}, "Give 5iops"),
        ({"rate": "1kB/s", "test": "random-read"}, r"or more\.$"),
        ({"rate": "20MB/s", "engine": "aio", "size": "16MB"}, "Drop --engine"),
        ({"rate": "20MB/s", "engine": "mmap", "queue_depth": 4}, "Drop --engine"),
        ({"engine": "aio", "size": "16MB"}, "lower --queue-depth or --block-size"),
        ({"test": "random-write"}, "no test makes"),
    ],
)
def test_a_refusal_gives_advice_that_works(options, said):
    with pytest.raises(feedcheck.InputError, match=said):
        bench_of(**options)


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ('test = "read"\nrate = "20MB/s"\nmax_p99_read_ms = 20', "use max_p99_sequential_read_ms"),
        ('test = "write"\nthreads = 4\nmax_p99_write_ms = 20', "needs a line like rate"),
        ('data = "s3://b/x"\ntest = "write"\nrate = "20MB/s"\nmin_write_mb_s = 1', r"or more\.$"),
    ],
)
def test_a_spec_is_told_what_its_paced_check_needs(lines, said):
    Path("spec.toml").write_text(f'data = "/mnt"\n[[check]]\n{lines}')
    with pytest.raises(feedcheck.InputError, match=said):
        load_spec(Path("spec.toml"), cluster_of(1))


def test_the_sign_off_gives_a_warnings_results_and_an_unfinished_checks_promises_in_words():
    check = CheckResult(
        name="a", outcome="fault", promises=["Writes at least 9 MB/s"], warnings=paced("write", 50).warnings
    )
    assert "Writes at least 9 MB/s" in promises_table([check], {}).rows[0][1]
    notes = " ".join(warning_notes([check]))
    assert "(Writes)." in notes and "write_mb_s" not in notes
