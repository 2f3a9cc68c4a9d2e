import json
import signal
import sys
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from tests.rigs import scripted_job_path
from tests.rigs.fake_nvidia import H100
from tests.support import cli, start, wait_until


def beside(data, *phases):
    done = cli(
        "watch", data, "--interval", 0.25, "--out", "out", "--", sys.executable, scripted_job_path, data, *phases
    )
    assert (done.returncode, done.stdout) == (0, "")
    return feedcheck.load("out")


def test_a_job_that_idles_by_itself_shows_stalls_and_a_strong_correlation_but_is_not_starved(fake_gpus, shards):
    fake_gpus.install(H100 | {"utilization": 0})
    run = beside(shards, *["fed:2", "starved:1.5"] * 2, "fed:1")
    assert (run.verdict, run.stall_count, run.cached_at_s) == ("inconclusive", 2, None)
    assert "Look elsewhere" in run.reason
    assert run.correlation > 0.7 and run.lag_s <= 0.5
    assert [stall.start_s for stall in run.stalls] == approx([2, 5.5], abs=1)
    assert all(stall.read_mb_s < 20 and stall.cpu_fraction is not None for stall in run.stalls)
    assert "Stall at s" in Path("out/report.html").read_text()


def test_a_steady_job_shows_neither(fake_gpus, shards):
    fake_gpus.install(H100 | {"utilization": 0})
    run = beside(shards, "fed:4")
    assert (run.verdict, run.stalls, run.correlation, run.cached_at_s) == ("fed", [], None, None)
    assert run.confidence != "high" and run.read_mb_s == approx(40, rel=0.25)


def test_the_moment_when_the_data_fitted_into_ram_is_found_and_is_not_fed(fake_gpus, shards):
    fake_gpus.install(H100)
    run = beside(shards, "fed:2", "ram:4.5")
    assert run.verdict == "inconclusive" and run.cached_at_s == approx(2, abs=1)


def test_the_commands_output_and_status_pass_through(few_shards):
    script = ["sh", "-c", "echo out --json; echo err >&2; exit 7"]
    done = cli("watch", few_shards, "--", *script)
    assert (done.returncode, done.stdout) == (7, "out --json\n") and "err\n" in done.stderr
    done = cli("watch", few_shards, "--json", "--", *script)
    assert json.loads(done.stdout)["exit_status"] == done.returncode == 7 and "out --json" in done.stderr


def test_a_schedulers_sigterm_reaches_the_job(few_shards):
    process = start("watch", few_shards, "--out", "out", "--", "sleep", "60")
    wait_until(Path("out/summary.json").exists)
    process.terminate()
    process.communicate(timeout=30)
    assert process.returncode == 128 + signal.SIGTERM and feedcheck.load("out").complete


def test_without_a_gpu_it_records_storage_and_cpu_and_says_so(few_shards, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run = feedcheck.watch(few_shards, duration=1, progress=True)
    assert "not whether GPUs wait for data" in " ".join(capsys.readouterr().err.split())
    assert list(run.figures()) == ["timeline"] and "utilization" not in str(run.figures()["timeline"])
    assert "No GPU" in repr(run) and "no-gpu" in [warning.code for warning in run.warnings]
    assert run.cpu_fraction is not None and run.timeline().num_rows == 2 and run.utilization is None


def test_a_watch_that_is_killed_still_opens_with_its_readings(fake_gpus, few_shards):
    fake_gpus.install(H100)
    process = start("watch", few_shards, "--duration", "1h", "--interval", 0.1, "--out", "out")
    wait_until(lambda: Path("out/timeline.csv").exists() and Path("out/timeline.csv").read_text().count("\n") > 15)
    process.kill()
    process.communicate()
    run = feedcheck.load("out")
    assert (run.complete, run.verdict, run.utilization) == (False, "inconclusive", 1)
    assert run.timeline().num_rows >= 15 <= run.gpu_timeline().num_rows
    assert cli("report", "out").returncode == 0


@pytest.mark.parametrize(("more", "said"), [([], "--duration"), (["--", "no-such-job"], "no-such-job")])
def test_a_watch_that_cannot_start_says_why_and_leaves_nothing(few_shards, more, said):
    done = cli("watch", few_shards, *more)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and said in done.stderr
    assert not list(Path().iterdir())


def test_a_busy_jobs_reads_give_a_servers_demand(fake_gpus, shards):
    fake_gpus.install(H100 | {"utilization": 0})
    run = beside(shards, "fed:4")
    eight_gpus = feedcheck.size(server="dgx-h100", demand="320MB/s")
    assert feedcheck.size(server="dgx-h100", demand_from=run).demand_gb_s == approx(eight_gpus.demand_gb_s, rel=0.25)
