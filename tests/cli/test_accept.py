import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from junitparser import JUnitXml
from pytest import approx

import feedcheck
from feedcheck.acceptance.record import Acceptance
from feedcheck.reports import junit
from feedcheck.reports.acceptance_answer import answer_of
from tests.brief import run_briefly
from tests.support import STORED, cli

#: Two GPUs that need 40 MB/s.
SPEC = """name = "Row <7> & go"
data = "data"
gpus = 2
gpu_rate = 182.3
batch_size = 16
threads = 2
array_cache = 0

[[check]]
name = "<script>fed</script>"
min_utilization = 0.9
min_read_mb_s = 35
"""


def accept(data, spec=SPEC):
    Path("spec.toml").write_text(spec)
    Path("data").unlink(missing_ok=True)
    Path("data").symlink_to(data)
    done = cli("accept", "spec.toml", "--junit", "junit.xml", "--json")
    (suite,) = JUnitXml.fromfile("junit.xml")
    return done.returncode, json.loads(done.stdout), suite


def test_one_spec_passes_and_is_inconclusive_as_the_storage_is(slow_storage, shards, in_ram):
    with slow_storage(shards, 100) as storage:
        status, result, suite = accept(storage.path, SPEC + "duration = 2")
    assert (status, suite.name, [case.is_passed for case in suite]) == (0, "Row <7> & go", [True])
    (check,), (case,) = result["checks"], suite
    assert (check["verdict"], check["warnings"]) == ("fed", [])
    assert "Its run: FED at 2 GPUs" in case.system_out
    assert re.search(r"for 2\.\d s and \d+ MB of distinct data", check["scope"])
    page = Path(result["folder"], "sign-off.html").read_text()
    assert "&lt;script&gt;fed" in page and "<script>fed" not in page and "min_read_mb_s = 35" in page
    assert sum(path.stat().st_size for path in Path(result["folder"]).rglob("*")) < 6e6
    assert "cache: none. No failover was made." in page
    status, _, suite = accept(in_ram, SPEC + "duration = 1")
    assert (status, suite.failures, suite.errors) == (3, 0, 1)
    Path("data").unlink()
    assert cli("accept", "spec.toml", "--junit", "junit.xml").returncode == 2
    assert "No such file" in Path("junit.xml").read_text()


@pytest.mark.bench
def test_the_same_spec_fails_on_slower_storage_by_the_right_margins(slow_storage, shards):
    with slow_storage(shards, 28) as storage:
        status, result, suite = accept(storage.path, SPEC + "duration = 3")
    assert (status, suite.failures, suite.errors) == (1, 1, 0)
    assert [limit["margin"] for limit in result["checks"][0]["limits"]] == [approx(-0.2, abs=0.1), approx(-7, abs=4)]


def test_a_fault_outranks_a_failure_and_keeps_the_other_checks(slow_storage, few_shards):
    with slow_storage(few_shards) as storage:
        storage.hang()
        dead = f'[[check]]\ndata = "{storage.path}"\ntimeout = 1\n[[check]]'
        status, result, _ = accept(few_shards, SPEC.replace("[[check]]", dead) + 'mount_type = "nfs"')
    assert (status, [check["outcome"] for check in result["checks"]]) == (4, ["fault", "failed"])


def test_junit_never_replaces_someone_elses_file():
    Path("spec.toml").write_text(SPEC)
    done = cli("accept", "spec.toml", "--junit", "spec.toml")
    assert done.returncode == 2 and Path("spec.toml").read_text() == SPEC and not Path("feedcheck-runs").exists()


def pytest_here(*arguments):
    return subprocess.run([sys.executable, "-m", "pytest", "-q", *arguments], capture_output=True, text=True).stdout


def test_pytest_collects_a_test_for_each_check_and_offers_a_fixture(in_ram):
    Path("data").symlink_to(in_ram)
    Path("row7.feedcheck.toml").write_text(SPEC + 'duration = 1\n[[check]]\nname = "nfs"\nmount_type = "nfs"')
    Path("test_own.py").write_text(
        "def test_own(feedcheck_run):\n    assert feedcheck_run('data', gpus=1, gpu_rate=500, duration=0.5).complete"
    )
    said = pytest_here()
    assert "2 failed, 1 passed" in said and "INCONCLUSIVE" in said and "promised nfs, measured tmpfs" in said


def test_an_unrelated_pytest_run_loads_only_the_plugins_own_module():
    Path("other.toml").write_text("[[check]]")
    Path("test_other.py").write_text(
        "import sys\ndef test_it():\n"
        "    assert {name for name in sys.modules if 'feedcheck' in name} == {'feedcheck', 'feedcheck.pytest_plugin'}"
    )
    assert "1 passed in" in pytest_here()


@pytest.mark.bench
def test_compare_calls_like_runs_alike_and_reports_a_drop(slow_storage, shards):
    def run(mb_s, **changes):
        with slow_storage(shards, mb_s) as storage:
            load = {"gpus": 4, "gpu_rate": 312.5, "batch_size": 16, "threads": 2, "duration": 4} | changes
            return run_briefly(storage.path, **load).folder

    done = cli("compare", run(100), run(100), run(80, threads=3), "--json", "--out", "page.html")
    same, slower = json.loads(done.stdout)["comparisons"]
    assert same["verdict"] != "different" and all(abs(change["change"]) < 0.1 for change in same["changes"])
    drop = next(change for change in slower["changes"] if change["metric"] == "read_mb_s")
    assert (slower["verdict"], drop["finding"], drop["change"]) == ("different", "lower", approx(-0.2, abs=0.07))
    assert {"name": "settings: threads", "before": "2", "after": "3"} in slower["differences"]
    assert "DIFFERENT" in Path("page.html").read_text()


def test_a_check_that_passes_on_a_starved_run_says_so_at_the_top():
    stored = Acceptance.model_validate_json((STORED / "acceptance" / "acceptance.json").read_text())
    check = stored.checks[0].changed(verdict="starved", answer="STARVED at 2 GPUs")
    assert (
        answer_of(stored.changed(checks=[check])).lines[2] == "two GPUs passed its limits. Its run: STARVED at 2 GPUs."
    )


def test_an_earlier_junit_file_does_not_outlive_a_test_that_is_interrupted_before_it_begins(monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    Path("junit.xml").write_bytes(junit.refusal("The earlier test."))
    monkeypatch.setattr("feedcheck.api.accepting.load_spec", interrupted)
    with pytest.raises(KeyboardInterrupt):
        feedcheck.accept("spec.toml", junit="junit.xml")
    assert "interrupted" in Path("junit.xml").read_text()
