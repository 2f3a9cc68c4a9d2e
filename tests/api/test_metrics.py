"""`--metrics`, and the alert rules and the dashboard that read it."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx

import feedcheck
from feedcheck.acceptance.record import CheckResult
from feedcheck.acceptance.settings import AcceptSettings
from feedcheck.api.acceptance_result import AcceptanceResult
from feedcheck.api.calls import on_cluster
from feedcheck.base.own_files import replace_file
from feedcheck.experiments.bench.quantities import QUANTITIES
from feedcheck.experiments.comparison import BaselineResult
from feedcheck.reports.metrics import State, _figure_labels, metrics_of, state_of
from tests.rigs.mpi import ranks
from tests.support import FEEDCHECK, STORED, start, wait_until

MONITORING = Path(__file__).parents[2] / "pipelines" / "monitoring"
RUN, BENCH = STORED / "0.2.0" / "run", STORED / "0.2.0" / "bench"
QUICK = {"test": "write", "threads": 1, "duration": 0.2, "size": "4MB", "progress": False}


def values(text, name, label="test"):
    """A metric's values, by one of its labels."""
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {each.labels[label]: each.value for each in samples if each.name == f"feedcheck_{name}"}


def outcomes(path="night.prom"):
    return [name for name, value in values(Path(path).read_text(), "outcome", "outcome").items() if value]


def text_of(summary):
    return metrics_of("night", state_of(summary, {}, 1)).decode()


def summary_in(folder):
    return feedcheck.load(folder)._summary


def sound_bench(**doubts):
    bench = summary_in(BENCH)
    cleared = {"doubt": None, "host_limit": None}
    return bench.changed(measurements=[x.changed(**cleared | doubts.get(x.name, {})) for x in bench.measurements])


@pytest.fixture
def passed_yesterday():
    Path("night.prom").write_bytes(metrics_of("night", State(time.time() - 86_400, "passed", 1)))


@pytest.fixture
def promtool():
    if not shutil.which("promtool"):
        (pytest.fail if os.environ.get("FEEDCHECK_REQUIRE_RIG") else pytest.skip)("needs promtool")

    def run(*arguments, text=None):
        done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
        return done.returncode and done.stdout + done.stderr

    return run


def test_figures_are_in_base_units_and_what_was_not_measured_is_absent():
    text, stored = text_of(sound_bench()), json.loads((BENCH / "summary.json").read_text())["results"]
    throughputs = values(text, "throughput_bytes_per_second", "figure")
    assert throughputs["read"] == approx(stored["read_mb_s"] * 1e6) and "gpu_copy" not in throughputs
    assert values(text, "operations_per_second", "figure")["read_ops"] == stored["read_ops_s"]
    assert values(text, "time_seconds", "figure")["p99_read"] == approx(stored["p99_read_ms"] / 1000)
    assert "utilization" not in text and set(values(text, "doubtful", "figure").values()) == {0}


def test_a_figure_keeps_its_name_when_it_is_doubtful_or_the_host_limited_it():
    text = text_of(sound_bench(read_mb_s={"doubt": "Warm."}, write_mb_s={"host_limit": "No cores."}))
    assert {"read", "write"} <= values(text, "throughput_bytes_per_second", "figure").keys()
    for flag, flagged in (("doubtful", "read"), ("host_limited", "write")):
        assert [figure for figure, value in values(text, flag, "figure").items() if value] == [flagged]
    assert values(text, "margin_ratio", "figure")["p99_read"] > 0.25


def test_no_two_figures_of_a_bench_share_their_labels():
    assert len({_figure_labels("", name, None)["figure"] for name in QUANTITIES}) == len(QUANTITIES)


@pytest.mark.parametrize("flaw", ["warm", "cut short", "array cache"])
def test_no_figure_of_a_flawed_run_looks_sound(flaw):
    run = summary_in(RUN)
    run = run.changed(settings=run.settings.changed(array_cache="included"))
    assert values(text_of(run), "utilization_ratio", "gpus") == {str(x.gpus): x.utilization for x in run.points}
    changes = {
        "warm": {"points": [point.changed(cold_fraction=0.2) for point in run.points]},
        "cut short": {"complete": False},
        "array cache": {"settings": run.settings.changed(array_cache=None), "mount": run.mount.changed(type="nfs")},
    }
    text = text_of(run.changed(**changes[flaw]))
    assert set(values(text, "doubtful", "figure").values()) == {1}


def test_an_acceptance_test_gives_each_checks_outcome_and_figures_to_any_user(passed_yesterday):
    test = feedcheck.load(STORED / "0.2.0" / "acceptance")
    on_cluster(AcceptSettings, {"metrics": "night.prom", "dry_run": True}, lambda *_: test)
    assert outcomes() == ["passed"] and not values(Path("night.prom").read_text(), "check_outcome")
    umask = os.umask(0o077)
    try:
        on_cluster(AcceptSettings, {"metrics": "night.prom"}, lambda *_: test)
    finally:
        os.umask(umask)
    text, names = Path("night.prom").read_text(), {check.name for check in test.checks}
    assert outcomes() == [test.outcome] and values(text, "check_outcome", "check").keys() == names
    assert values(text, "margin_ratio", "check").keys() == names and Path("night.prom").stat().st_mode & 0o777 == 0o644


def test_storage_that_is_not_mounted_is_told_from_slow_storage(passed_yesterday, monkeypatch):
    monkeypatch.setattr(AcceptanceResult, "report", lambda self: None)
    Path("mount").mkdir()
    name = json.dumps('a "b" \\ https://me:hunter2@host/x?token=hunter2')
    keys = f'name = {name}\ntest = "write"\nmin_write_mb_s = 1'
    Path("spec.toml").write_text(f'data = "{Path.cwd()}/mount/scratch"\nmount_type = "nfs"\n[[check]]\n{keys}\n')
    began = time.time()
    feedcheck.accept("spec.toml", metrics="night.prom", progress=False)
    text = Path("night.prom").read_text()
    assert outcomes() == ["failed"] and values(text, "not_mounted", "check") == {'a "b" \\ https://host/x': 1}
    assert began - 1 <= values(text, "start_timestamp_seconds")["night"] <= time.time() and "hunter2" not in text


@pytest.mark.parametrize(("error", "outcome"), [(KeyboardInterrupt, "interrupted"), (feedcheck.Fault, "fault")])
def test_a_test_has_no_outcome_until_it_ends(error, outcome, passed_yesterday):
    def measure(*_):
        assert outcomes() == [] and values(Path("night.prom").read_text(), "running") == {"night": 1}
        raise error

    with pytest.raises(error):
        on_cluster(AcceptSettings, {"metrics": "night.prom"}, measure)
    assert outcomes() == [outcome]


def test_a_link_at_the_temporary_name_is_not_followed(monkeypatch):
    monkeypatch.setattr(os, "urandom", bytes)
    Path("theirs").write_text("theirs")
    Path(".night.prom.00000000.part").symlink_to("theirs")
    with pytest.raises(feedcheck.Fault):
        replace_file(Path("night.prom"), b"ours", public=True)
    assert Path("theirs").read_text() == "theirs"


@pytest.mark.parametrize(
    "refused",
    [
        lambda **options: feedcheck.bench("no-such-mount", **options),
        lambda **options: feedcheck.run([], **options),
        lambda **options: feedcheck.run(threads=0, **options),
        lambda **options: feedcheck.accept("no-such-spec.toml", **options),
    ],
)
def test_a_refusal_replaces_yesterdays_pass(refused, passed_yesterday):
    with pytest.raises(feedcheck.InputError):
        refused(metrics="night.prom", progress=False)
    assert outcomes() == ["invalid"]


@pytest.mark.bench
def test_a_hung_mount_is_a_fault(slow_storage, store, passed_yesterday):
    with slow_storage(store, write_rate=50) as storage:
        storage.hang()
        with pytest.raises(feedcheck.Fault):
            feedcheck.bench(storage.path, timeout=1, metrics="night.prom", **QUICK)
    assert outcomes() == ["fault"]


@pytest.mark.bench
def test_sigterm_gives_a_test_an_outcome(few_shards, passed_yesterday):
    with start("run", few_shards, "--gpus", 1, "--duration", 600, "--metrics", "night.prom") as process:
        try:
            wait_until(lambda: values(Path("night.prom").read_text(), "running") == {"night": 1})
            process.send_signal(signal.SIGTERM)
            process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, outcomes()) == (130, ["interrupted"])


@pytest.mark.parametrize(
    "path", ["theirs.prom", "link.prom", "pipe.prom", "a.txt", "no/a.prom", "out/a.prom", "/proc/a.prom"]
)
def test_a_bad_path_is_refused_before_the_test_and_nothing_is_changed(path, store):
    Path("theirs.prom").write_text("feedcheck_mine 1\n")
    Path("link.prom").symlink_to("elsewhere")
    os.mkfifo("pipe.prom")
    with pytest.raises(feedcheck.InputError, match="--metrics"):
        feedcheck.bench(store, metrics=path, out="out", **QUICK)
    assert sorted(os.listdir()) == ["link.prom", "pipe.prom", "theirs.prom"]
    assert Path("theirs.prom").read_text() == "feedcheck_mine 1\n"


def every_metric():
    loss = BaselineResult(metric="read_mb_s", loss=0.2)
    check = CheckResult(name="a", outcome="failed", against_baseline=[loss])
    return metrics_of("night", State(1, "failed", 1, [check], {"a": sound_bench(), "b": summary_in(RUN)})).decode()


def test_promtool_finds_no_fault_with_the_names_or_with_any_query_of_the_dashboard(promtool):
    assert not promtool("check", "metrics", text=every_metric())
    panels = json.loads((MONITORING / "grafana-dashboard.json").read_text())["panels"]
    queries = [re.sub(r"\$\w+", ".*", target["expr"]) for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query:{number}", "expr": query} for number, query in enumerate(queries)]
    Path("rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert queries and not promtool("check", "rules", "rules.yml")


@pytest.mark.parametrize("name", ["alerts.yml", "grafana-dashboard.json"])
def test_the_rules_and_the_dashboard_use_only_metrics_and_labels_that_are_written(name):
    samples = [sample for family in text_string_to_metric_families(every_metric()) for sample in family.samples]
    text = (MONITORING / name).read_text()
    assert set() < set(re.findall(r"feedcheck_\w+", text)) <= {each.name for each in samples}
    used = set(re.findall(r"(?:\$labels\.|\{\{)(\w+)", text)) | set(re.findall(r"(\w+)[=!]~?=?\\?\"", text))
    assert used <= {"instance", *(label for each in samples for label in each.labels)}


def test_each_alert_fires_when_it_should_and_not_before(promtool):
    assert not promtool("test", "rules", Path(__file__).with_name("alerts_test.yml"))


@pytest.mark.bench
@pytest.mark.parametrize("path", ["night.prom", "missing/night.prom"])
def test_only_rank_0_writes_and_its_refusal_ends_the_others(path, store):
    command = [*FEEDCHECK, "bench", store, "--mpi", "--test", "write", "--size", "4MB", "--threads", 1]
    with ranks(*[[*command, "--duration", 0.2, "--metrics", path]] * 2) as job:
        job.communicate(timeout=120)
    written = {str(each): outcomes(each) for each in Path().rglob("*.prom")}
    assert (job.returncode, written) == ((2, {}) if "missing" in path else (0, {"rank0/night.prom": ["measured"]}))
