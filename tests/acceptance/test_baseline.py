"""Made-up runs with a known truth, held to a baseline by `accept`, by a spec's `max_loss` and by `compare`."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from junitparser import JUnitXml
from pytest import approx

import feedcheck
from feedcheck.acceptance.judge import judged
from feedcheck.acceptance.record import CheckOutlook, Outlook
from feedcheck.acceptance.runner import Runner
from feedcheck.acceptance.spec import load_spec
from feedcheck.base.errors import Fault
from feedcheck.cli import main
from feedcheck.experiments.baseline import compare_to_baseline
from feedcheck.experiments.bench.experiment import BENCHES
from feedcheck.experiments.training.conclude.comparison import RUNS
from feedcheck.runs.disruption_record import Disruptions, Event
from feedcheck.runs.opening import load_run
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
        (reads(60), with_figure("read_mb_s", 32, host_limit="The CPUs."), "inconclusive"),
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
        ("stat_ops_s", 0.4, 0.3, 0.3, "failed"),
        ("stat_ops_s", 0.4, 0.3, 1, "inconclusive"),
        ("read_mb_s", 0.8, 0.1, 1, "failed"),
    ],
)
def test_a_time_is_worse_if_longer_and_the_test_host_excuses_only_what_rests_on_it(
    name, ratio, own_cpu, host_cpu, outcome
):
    before, after = (with_figure(name, x, cpu_fraction=own_cpu, host_cpu_fraction=host_cpu) for x in (100, 100 * ratio))
    assert outcomes(BENCHES, before, after) == {name: outcome}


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


def test_only_a_search_may_have_other_gpu_counts_than_its_baseline():
    def found(search):
        return set(outcomes(RUNS, fed(60, 1, search=search), fed(60, 2, search=search)).values())

    assert (found(True), found(False)) == ({"passed"}, {"passed", "inconclusive"})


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
    assert (result.exit_status, [x.outcome for x in result.checks]) == (1, ["failed", "passed", "inconclusive"])
    assert (result.baseline.digest, result.checks[0].limits[-1].measured) == (first.digest, approx(28 / 60, abs=1e-3))
    said, page = "read_mb_s is 47 % lower, from 60.0 to 32.0", Path("second/sign-off.html").read_text()
    assert said in repr(result) and "were not run: gone" in repr(result) and said in page and first.digest in page
    (suite,) = JUnitXml.fromfile("junit.xml")
    assert (suite.failures, suite.errors) == (1, 1) and said in next(iter(suite)).result[0].message
    assert result.verify().unchanged
    record = Path("second/acceptance.json")
    record.write_text(record.read_text().replace('"max_loss": 0.1', '"max_loss": 0.5'))
    assert not result.verify().unchanged
    with pytest.raises(feedcheck.InputError, match="has been changed"):
        accept({"a": 32}, baseline="second")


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
    assert b"plotly.js v" in result.report("elsewhere.html").read_bytes()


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
