"""Made-up runs with a known truth, held to a baseline by `accept`, by a spec's `max_loss` and by `compare`."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest
from junitparser import JUnitXml
from pytest import approx

import feedcheck
from feedcheck.acceptance.baseline import open_baseline
from feedcheck.acceptance.folder import load_acceptance, save_acceptance
from feedcheck.acceptance.judge import judged
from feedcheck.acceptance.outlook import _why_no_comparison
from feedcheck.acceptance.record import CheckOutlook, CheckResult, LimitResult, Outlook
from feedcheck.acceptance.resuming import require_same_gpus
from feedcheck.acceptance.runner import Runner
from feedcheck.acceptance.spec import load_spec
from feedcheck.base.errors import Fault, HostFault
from feedcheck.cli import main
from feedcheck.experiments.baseline import compare_to_baseline, reason_with_name
from feedcheck.experiments.bench.conclude.comparison import BENCHES
from feedcheck.experiments.bench.plan.stages import BenchStages
from feedcheck.experiments.training.conclude.comparison import RUNS
from feedcheck.io import THREADS
from feedcheck.reports import acceptance_answer
from feedcheck.runs.bench_record import ResultWarning, Trial
from feedcheck.runs.codes import Code
from feedcheck.runs.disruption_record import Disruptions, Event
from feedcheck.runs.opening import load_run
from feedcheck.runs.record import Notice
from tests.experiments.bench.test_conclude import stage_of, summary_of
from tests.support import STORED, point


def reads(mb_s, cold=1.0, swing=0, **settings):
    """A bench of ten seconds, whose rate is by turns `swing` above and below its mean."""
    stage = stage_of([mb_s + swing, mb_s - swing] * 5, cold=cold)
    return summary_of({"read_mb_s": [stage]}, **{"test": ("read",), "threads": 4} | settings)


def with_figure(name, value, **changes):
    """A bench with one steady result."""
    bench = reads(60)
    figure = bench.measurements[0].changed(name=name, value=value, interval=(0.99 * value, 1.01 * value), **changes)
    return bench.changed(measurements=[figure])


def outcomes(kind, before, after):
    return {each.metric: each.outcome for each in compare_to_baseline(kind, before, after, 0.1)}


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        (reads(60), reads(60), "passed"),
        (reads(60), reads(90), "passed"),
        (reads(60), reads(56), "passed"),
        (reads(60, swing=6), reads(59, swing=6), "passed"),
        (reads(60), reads(53.5), "inconclusive"),
        (reads(60), reads(48), "failed"),
        (reads(60, swing=12), reads(32, swing=8), "failed"),
        (reads(60, swing=50), reads(32, swing=30), "inconclusive"),
        (reads(60), reads(60, swing=30), "inconclusive"),
        (reads(60), reads(60, cold=0.5), "inconclusive"),
        (reads(60), reads(32, cold=0.5), "failed"),
        (reads(600, cold=0.1), reads(60), "inconclusive"),
        (reads(60), reads(60, threads=64), "inconclusive"),
        (reads(60), reads(32, threads=1), "inconclusive"),
        (reads(60, array_cache=10**9), reads(60, array_cache="included"), "inconclusive"),
        (reads(60), reads(60, array_cache="included", timeout=5), "passed"),
        (reads(60), reads(600).changed(mount=reads(60).mount.changed(type="ext4")), "inconclusive"),
        (reads(60), reads(60).changed(measurements=[]), "inconclusive"),
        (reads(60).changed(measurements=[]), reads(60), "inconclusive"),
        (reads(60), reads(60).changed(complete=False), "inconclusive"),
        (reads(60), reads(60).changed(model_doubt="It lies elsewhere."), "inconclusive"),
        (reads(60), with_figure("read_mb_s", 32, host_limit="The CPUs."), "inconclusive"),
        (with_figure("read_mb_s", 60, host_limit="The link."), reads(60), "inconclusive"),
        (with_figure("read_mb_s", 60, host_limit="The link."), reads(90), "passed"),
        (with_figure("read_mb_s", 60, host_limit="The link."), reads(32), "failed"),
        (*[with_figure("read_mb_s", 60, host_limit="The link.")] * 2, "passed"),
        (
            with_figure("read_mb_s", 60, offered=60),
            with_figure("read_mb_s", 32, offered=60, fell_behind=True),
            "failed",
        ),
    ],
)
def test_a_rate_fails_only_if_clearly_worse_and_passes_only_on_sound_figures(before, after, outcome):
    assert outcomes(BENCHES, before, after)["read_mb_s"] == outcome


@pytest.mark.parametrize(
    ("name", "ratio", "own_cpu", "host_cpu", "outcome"),
    [
        ("checkpoint_s", 1.25, 0, 0, "failed"),
        ("checkpoint_s", 0.5, 0, 0, "passed"),
        ("p99_read_ms", 1.25, 0, 0, "inconclusive"),
        ("p99_read_ms", 2, 0, 0, "failed"),
        ("stat_ops_s", 0.8, 0.01, 1, "failed"),
        ("stat_ops_s", 0.8, 0.3, 0.3, "inconclusive"),
        ("stat_ops_s", 0.4, 0.15, 0.3, "failed"),
        ("stat_ops_s", 0.36, 0.36, 0.3, "inconclusive"),
        ("stat_ops_s", 0.1, 0.95, 0.3, "failed"),
        ("stat_ops_s", 0.4, 0.15, 1, "inconclusive"),
        ("read_mb_s", 0.8, 0.1, 1, "failed"),
    ],
)
def test_a_time_is_worse_if_longer_and_the_test_host_excuses_only_what_rests_on_it(
    name, ratio, own_cpu, host_cpu, outcome
):
    before, after = (with_figure(name, x, cpu_fraction=own_cpu, host_cpu_fraction=host_cpu) for x in (100, 100 * ratio))
    assert outcomes(BENCHES, before, after) == {name: outcome}


@pytest.mark.parametrize(
    ("before_s", "after_s", "outcome"),
    [
        (0.2, 0.75, "inconclusive"),
        (0.2, 2, "failed"),
        (0.85, 2.7, "inconclusive"),
        (4, 10, "failed"),
        (3, 3.1, "passed"),
        (20, 28, "failed"),
    ],
)
def test_the_longer_deletes_take_the_smaller_is_the_loss_that_fails(before_s, after_s, outcome):
    before, after = (
        with_figure("delete_ops_s", 9000 / s, measured_s=s, cpu_fraction=0.02) for s in (before_s, after_s)
    )
    assert outcomes(BENCHES, before, after) == {"delete_ops_s": outcome}


def fed(ceiling_mb_s, gpus=1, **settings):
    run = load_run(STORED / "0.2.0" / "run")
    return run.changed(
        points=[point(gpus=gpus, samples_per_s=250 * gpus)],
        verdict="fed",
        ceiling_mb_s=ceiling_mb_s,
        raw=[],
        settings=run.settings.changed(array_cache=0, **settings),
    )


@pytest.mark.parametrize(("mb_s", "outcome"), [(58, "passed"), (48, "failed"), (32, "failed"), (None, "inconclusive")])
def test_gpus_that_stay_fed_do_not_hide_a_lower_ceiling(mb_s, outcome):
    found = outcomes(RUNS, fed(60), fed(mb_s))
    assert (found["ceiling_mb_s"], found["samples_per_s"]) == (outcome, "passed")
    first = '[[check]]\nname = "a"\n[[check]]\nbaseline = "a"\nmax_loss = "10%"'
    Path("spec.toml").write_text(f'data = "/mnt"\ngpus = 1\ngpu_rate = 250\n{first}')
    assert judged(fed(mb_s), load_spec(Path("spec.toml")).checks[1], fed(60))[0].outcome == outcome


def searched(gpus):
    run = fed(60, gpus, search=True)
    return run.changed(points=[*run.points, point(0.8, gpus=gpus + 1, verdict="starved")], max_gpus=gpus)


@pytest.mark.parametrize(("gpus", "outcome"), [(4, "failed"), (15, "passed"), (16, "passed"), (30, "passed")])
def test_a_search_is_judged_by_the_gpus_that_it_feeds(gpus, outcome):
    assert outcomes(RUNS, searched(16), searched(gpus))["max_gpus"] == outcome


def test_runs_that_share_only_their_ceiling_do_not_pass():
    for search in (True, False):
        runs = (fed(60, gpus, search=search).changed(max_gpus=None) for gpus in (1, 2))
        assert "inconclusive" in outcomes(RUNS, *runs).values()


def with_latency(p99_ms, threads=4):
    """A steady rate, and a latency at a concurrency that the bench chose."""
    bench, (latency,) = reads(60), with_figure("p99_read_ms", p99_ms, threads=threads, cpu_fraction=0).measurements
    return bench.changed(measurements=[*bench.measurements, latency], settings=bench.settings.changed(threads=None))


@pytest.mark.parametrize(
    ("after", "outcome"),
    [
        (with_latency(10.5), "passed"),
        (with_latency(12.5), "not judged"),
        (with_latency(20), "failed"),
        (with_latency(20, threads=8), "not judged"),
        (with_latency(20, threads=2), "inconclusive"),
        (with_latency(300, threads=8), "inconclusive"),
    ],
)
def test_a_latency_is_excused_only_within_its_usual_spread_and_its_load(after, outcome):
    assert outcomes(BENCHES, with_latency(10), after) == {"read_mb_s": "passed", "p99_read_ms": outcome}


@pytest.mark.parametrize(("most", "tried"), [(64, [8]), (4, [1, 2, 4])])
def test_a_bench_takes_its_baselines_threads_if_it_has_room_for_them(monkeypatch, most, tried):
    trials = [Trial(threads=8, value=60)]
    baseline = with_figure("stat_ops_s", 60, threads=8, trials=trials).measurements
    bench = SimpleNamespace(setup=SimpleNamespace(threads=None), baseline=baseline)
    evidence = Mock(work_folder=Mock(engine=THREADS), queued_engines=[], measured={"stat_ops_s": Mock()})
    stages, threads = BenchStages(None, bench, evidence), []
    monkeypatch.setattr(stages, "_trial", lambda name, task, each, *_: threads.append(each.threads) or each.threads)
    assert stages.choose_threads("stat_ops_s", None, 1, most).threads == tried[-1] and threads == tried


def test_a_large_allowed_loss_does_not_let_twice_as_much_pass():
    (figure,) = compare_to_baseline(BENCHES, reads(60), reads(45, swing=15), 0.3)
    assert figure.loss < 0.3 and 0.4 < figure.interval[1] < 0.6 and figure.outcome == "inconclusive"


@pytest.mark.parametrize(("outage_s", "outcome"), [(20, "passed"), (23, "not judged"), (40, "failed")])
def test_one_failover_may_be_a_quarter_longer_than_another(outage_s, outcome):
    events = [Event(name="takeover", at_s=5)]
    runs = (reads(60).changed(disruptions=Disruptions(longest_outage_s=s, events=events)) for s in (20, outage_s))
    assert outcomes(BENCHES, *runs)["longest_outage_s"] == outcome


def test_a_run_that_is_inconclusive_does_not_pass():
    flawed = fed(60).points[0].changed(verdict="inconclusive", reason="Its samples were too small.")
    assert set(outcomes(RUNS, fed(60), fed(60).changed(points=[flawed], verdict="inconclusive")).values()) == {
        "inconclusive"
    }


def beside_steady_writes(name, value, width=0.01, **changes):
    (figure,) = with_figure(name, value, **changes).measurements
    bench = with_figure("write_mb_s", 40)
    return bench.changed(
        measurements=[*bench.measurements, figure.changed(interval=(value * (1 - width), value * (1 + width)))]
    )


@pytest.mark.parametrize(
    ("name", "before", "after", "outcome"),
    [
        ("read_mb_s", {"width": 0.4}, {"value": 65}, "inconclusive"),
        ("stat_ops_s", {"width": 0.4, "cpu_fraction": 0.05}, {"value": 70}, "inconclusive"),
        ("stat_ops_s", {"cpu_fraction": 0.1}, {"value": 85, "width": 0.8}, "inconclusive"),
        (
            "stat_ops_s",
            {"cpu_fraction": 0.9, "host_limit": "The CPUs."},
            {"value": 40, "cpu_fraction": 0.36},
            "inconclusive",
        ),
        ("stat_ops_s", {"cpu_fraction": 0.36}, {"value": 80, "cpu_fraction": 0.36}, "not judged"),
    ],
)
def test_neither_a_wide_interval_nor_the_baselines_host_limit_excuses_a_loss(name, before, after, outcome):
    runs = (beside_steady_writes(name, **{"value": 100, "host_cpu_fraction": 0} | each) for each in (before, after))
    assert outcomes(BENCHES, *runs) == {"write_mb_s": "passed", name: outcome}


def test_two_runs_without_an_outage_pass_without_a_reason():
    run = reads(60).changed(disruptions=Disruptions(longest_outage_s=0))
    figures = compare_to_baseline(BENCHES, run, run, 0.1)
    assert [(each.outcome, reason_with_name(each)) for each in figures] == [("passed", None)] * 2


@pytest.mark.parametrize("results", [None, ["read_mb_s"], []])
def test_a_doubt_is_said_once(results):
    doubt = "Cold reads cannot be proven: it is tmpfs."
    limits = [
        LimitResult(name="x", outcome="inconclusive", promised=1, reason=x) for x in (doubt, f"{doubt} Also this.")
    ]
    warnings = [Notice(code=Code.DOUBTFUL_RUN, message=x) for x in (doubt, "Another matter: it is tmpfs.")]
    if results is not None:
        warnings[0] = ResultWarning.of(warnings[0], results)
    checks = [CheckResult(name="a", outcome="inconclusive", reason=doubt, limits=limits, warnings=warnings)]
    checks = [CheckResult.model_validate_json(each.shareable().model_dump_json()) for each in checks]
    said = " ".join([*acceptance_answer.reason_notes(checks), *acceptance_answer.warning_notes(checks)])
    assert [said.count(each) for each in ("Cold reads", "Also this", "Another matter")] == [1, 1, 1]


SPEC = 'data = "/mnt"\ntest = "read"\nthreads = 4\nmin_read_mb_s = 20\n'


@pytest.mark.parametrize(("mb_s", "outcome"), [(60, "passed"), (32, "failed")])
def test_a_storage_test_takes_max_loss(mb_s, outcome):
    Path("spec.toml").write_text(f'{SPEC}max_loss = "10%"\n[[check]]\nname = "a"\n[[check]]\nbaseline = "a"')
    check = load_spec(Path("spec.toml")).checks[1]
    assert [each.outcome for each in judged(reads(mb_s), check, reads(60))] == ["passed", outcome]


def all_ready(spec, folder=None, tell=None, kept=()):
    checks = [CheckOutlook(name=check.name, kept=check.name in kept) for check in spec.checks]
    return Outlook(name="", spec="", ready=True, exit_status=0, estimated_s=0, checks=checks)


@pytest.fixture
def accept(monkeypatch):
    """Runs a spec with a check for each of `rates`, on storage that gives them. None is a fault."""

    def run(rates, plots=False, **options):
        def measure(check, out, member, progress):
            if rates[check.name] is None:
                raise Fault("The mount hung.")
            reads(rates[check.name], folder=out)
            if plots:
                feedcheck.load(out).report(plots=False)

        monkeypatch.setattr("feedcheck.api.accepting.run_check", measure)
        monkeypatch.setattr("feedcheck.api.accepting.outlook_of", all_ready)
        monkeypatch.setattr("feedcheck.reports.sign_off._MOST_PLOTS", int(plots))  # They are slow to draw.
        Path("spec.toml").write_text(SPEC + "".join(f'[[check]]\nname = "{name}"\n' for name in rates))
        return feedcheck.accept("spec.toml", progress=False, **options)

    return run


def test_a_loss_is_in_the_record_the_digest_the_junit_file_the_page_and_the_exit_status(accept):
    first = accept({"a": 60, "b": 60, "gone": 60}, out="first")
    result = accept({"a": 32, "b": 60, "new": 60}, baseline=first, out="second", junit="junit.xml")
    assert (result.exit_status, [x.outcome for x in result.checks]) == (1, ["failed", "passed", *["inconclusive"] * 2])
    assert (result.baseline.digest, result.checks[0].limits[-1].measured) == (first.digest, approx(28 / 60, abs=1e-3))
    said, page = "read_mb_s is 47 % lower, from 60.0 to 32.0 MB/s", Path("second/sign-off.html").read_text()
    assert (
        said in repr(result) and "spec lacks it" in result.checks[-1].reason and said in page and first.digest in page
    )
    (suite,) = JUnitXml.fromfile("junit.xml")
    assert (suite.failures, suite.errors) == (1, 2) and said in next(iter(suite)).result[0].message
    assert result.verify().unchanged
    record = Path("second/acceptance.json")
    record.write_text(record.read_text().replace('"max_loss": 0.1', '"max_loss": 0.5'))
    assert not result.verify().unchanged
    with pytest.raises(feedcheck.InputError, match="has been changed"):
        accept({"a": 32}, baseline="second")


def test_a_check_that_the_spec_lost_is_inconclusive_in_accept_and_in_compare(accept):
    accept({"a": 60, "gone": 60}, out="first")
    assert accept({"a": None}, baseline="first", out="second").outcome == "fault"
    assert accept({"a": 60}, resume="second").exit_status == 3
    assert feedcheck.compare("first", "second", max_loss=0.1).exit_status == 3


def test_compare_uses_its_own_allowed_loss_and_not_the_tests(accept):
    accept({"a": 60}, out="first")
    assert accept({"a": 48}, baseline="first", out="second").outcome == "failed"
    assert [feedcheck.compare("first", "second", max_loss=x).outcome for x in (0.3, 0.1)] == ["passed", "failed"]
    with pytest.raises(feedcheck.InputError, match="Put it after the folders"):
        feedcheck.compare("second", max_loss="first")


def test_a_baseline_that_cannot_be_compared_is_known_before_the_test(accept):
    accept({"a": 60, "hung": None}, out="first")
    Path("spec.toml").write_text(SPEC + '[[check]]\nname = "a"\nsize = "2 GB"\n[[check]]\nname = "hung"\n[[check]]')
    spec = replace(load_spec(Path("spec.toml")), baseline=open_baseline("first", None, ["a"], None))
    other, hung, new = (_why_no_comparison(check, spec, []) for check in spec.checks)
    assert "size was not set and is 2 GB" in other and "ended as fault" in hung and "its earlier name" in new


def test_a_test_is_not_resumed_with_another_gpu():
    folder = STORED / "acceptance"
    earlier = load_acceptance(folder)
    Path("spec.toml").write_text('data = "/mnt"\ngpu_model = "b200"\n[[check]]')
    run = load_run(folder / "check-01")
    with patch("feedcheck.acceptance.resuming.load_checked_run") as load:
        load.return_value = run.changed(settings=run.settings.changed(gpu_model="H100"))
        with pytest.raises(feedcheck.InputError, match="for the H100, and the test would go on with the B200"):
            require_same_gpus(load_spec(Path("spec.toml")), earlier, folder)


def test_a_resumed_test_keeps_its_baseline(accept):
    accept({"a": 60}, out="first")
    assert accept({"a": None}, baseline="first", max_loss="30%", out="second").outcome == "fault"
    with pytest.raises(feedcheck.InputError, match="a loss of 30 %"):
        accept({"a": 32}, resume="second", max_loss=0.6)
    assert accept({"a": 32}, resume="second").outcome == "failed"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"max_loss": 0.1}, "Name its folder with --baseline"),
        ({"baseline": STORED / "run"}, "has no acceptance.json"),
        ({"baseline": STORED / "acceptance"}, "no check that has a name from this spec"),
        ({"baseline": STORED / "acceptance", "max_loss": 10}, "a percentage like"),
    ],
)
def test_a_baseline_that_cannot_serve_is_refused_before_anything_is_measured(accept, options, said):
    with pytest.raises(feedcheck.InputError, match=said):
        accept({"a": None}, **options)
    assert not Path("feedcheck-runs").exists()


def test_compare_leads_with_all_that_got_worse_and_fails_only_if_asked(accept, monkeypatch, capsys):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    accept({"a": 60, "b": 60, "c": 60, "d": 60}, out="first")
    accept({"a": 600, "b": 10, "c": 15, "d": 40}, out="second")
    for options, status in (([], 0), (["--max-loss"], 1)):
        assert main(["compare", "first", "second", "--out", "page.html", *options]) == status
        opening = capsys.readouterr().out.partition("Run 1 is")[0]
        assert opening.count("went from passed to failed") == 2 and "in d is 33 % lower" in opening
        assert "higher" not in opening and Path("page.html").read_text().count('word failed">') >= 5
    pairs = (("first", "first"), ("second", "second"), ("second/check-04", "first/check-04"))
    assert [feedcheck.compare(*pair, max_loss="10%").exit_status for pair in pairs] == [0, 0, 0]
    assert feedcheck.compare("first", accept({"a": 60}), max_loss=0.1).exit_status == 3


def test_an_unclear_comparison_says_why_and_no_figure_has_stray_digits():
    reads(60, folder="first", duration=1 / 3)
    reads(61, swing=30, folder="second")
    comparison = feedcheck.compare("first", "second")
    assert re.search(r"read_mb_s may be anything from 3\d % lower to 3\d % higher. Measure", repr(comparison))
    (pair,) = json.loads(json.dumps(comparison.to_dict()))["comparisons"]
    assert (pair["changes"][0]["change"], pair["differences"][0]["before"]) == (0.0167, "0.3333")


def test_a_folder_holds_plotly_once_and_drops_plots_to_stay_under_its_limit(accept):
    def stored():
        return [path.read_bytes() for path in Path("out").rglob("*") if path.is_file()]

    result = accept({"a": 60, "b": 60}, plots=True, out="out")
    assert sum(b"plotly.js v" in each for each in stored()) == 1 and sum(map(len, stored())) < 6e6
    assert b"plotly.js v" in Path("out/sign-off.html").read_bytes()
    Path("out/check-01/gpus.parquet").write_bytes(bytes(2_000_000))
    result.report()
    assert sum(map(len, stored())) < 6e6 and result.verify().unchanged
    assert "Its plot is left out" in Path("out/sign-off.html").read_text()
    Path("out/check-01/report.html").write_bytes(bytes(4_700_000))  # As in the folders of earlier releases.
    assert b"plotly.js v" in result.report().read_bytes()


@pytest.mark.parametrize(("kind", "fault_of"), [(Fault, "storage"), (HostFault, "host"), (ZeroDivisionError, "host")])
def test_a_fault_is_recorded_as_the_storages_or_the_hosts(kind, fault_of):
    Path("spec.toml").write_text(f"{SPEC}[[check]]")
    spec = load_spec(Path("spec.toml"))
    runner = Runner(spec, all_ready(spec), Path(), Mock(side_effect=kind("It broke.")))
    runner.run(spec.checks[0])
    save_acceptance(Path(), runner.record())
    assert f'"fault_of": "{fault_of}"' in Path("acceptance.json").read_text()


def test_no_check_is_begun_after_a_server_is_lost():
    def measure(check, out, member):
        begun.append(check.name)
        raise Fault("node2 died.")

    Path("spec.toml").write_text(f"{SPEC}[[check]]\n[[check]]")
    spec, begun = load_spec(Path("spec.toml")), []
    object.__setattr__(spec.cluster, "dispatcher", SimpleNamespace(broken="node2 died.", machines={}))
    runner = Runner(spec, all_ready(spec), Path(), measure)
    first, second = map(runner.run, spec.checks)
    assert (begun, first.outcome) == (["check 1"], "fault") and "a server was lost" in second.reason


def test_a_takeover_that_is_still_running_is_not_said_to_be_missing():
    event = Event(name="takeover", at_s=5, began_at="2026-01-01T00:00:05+00:00", start_s=5)
    record = Path(shutil.copytree(STORED / "acceptance", "out"), "acceptance.json")
    document = json.loads(record.read_text())
    document["checks"][0]["disruptions"] = Disruptions(events=[event]).model_dump()
    record.write_text(json.dumps(document))
    said = repr(feedcheck.load("out"))
    assert "begun and not completed: takeover" in said and "No failover" not in said


@pytest.mark.parametrize(
    ("message", "said"),
    [
        ("write_mb_s, stat_ops_s: A link was full.", "A link was full (Writes; Stats)."),
        ("All results: A link was full.", "All results: A link was full."),
        ("Note well: a link was full.", "Note well: a link was full."),
    ],
)
def test_a_released_warning_that_names_its_results_only_in_its_text_gets_their_titles(message, said):
    stored = {"name": "Bench", "outcome": "passed", "warnings": [{"code": "link-limit", "message": message}]}
    assert acceptance_answer.warning_notes([CheckResult.model_validate(stored)]) == [f"Bench: {said}"]
