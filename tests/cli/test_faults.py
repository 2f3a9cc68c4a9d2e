import json
import signal
from pathlib import Path

import psutil
import pytest

import feedcheck
from tests.support import cli, start, wait_until, wait_until_measuring

SOAK = ["--gpus", 2, "--gpu-rate", 200, "--batch-size", 10, "--duration", 120, "--out", "out", "--json"]


@pytest.fixture
def soak():
    started = []

    def begin(data, *more):
        """Returns a run that is well into measuring, and its workers."""
        started.append(process := start("run", data, *SOAK, *more))
        wait_until(Path("out/summary.json").exists)
        workers = psutil.Process(process.pid).children()
        wait_until_measuring(workers, 44)
        return process, workers

    yield begin
    for process in started:
        process.kill()
        process.communicate()


def gone(workers):
    try:
        return all(not worker.is_running() or worker.status() == "zombie" for worker in workers)
    except psutil.NoSuchProcess:
        return False


def test_a_mount_that_hangs_is_named_and_what_was_measured_is_kept(slow_storage, shards, soak):
    with slow_storage(shards) as storage:
        process, workers = soak(storage.path, "--timeout", 2)
        storage.hang()
        out, err = process.communicate(timeout=30)
    run = json.loads(out)
    assert (process.returncode, run["complete"], run["verdict"]) == (4, False, "inconclusive")
    assert f"mount {storage.path} " in err.splitlines()[-1]
    assert run["points"][0]["steps"] > 0 and run["points"][0]["longest_stall_s"] > 1
    assert "incomplete" in Path("out/report.html").read_text()
    wait_until(lambda: gone(workers))


def test_a_mount_that_is_dead_from_the_start_is_named_even_through_a_link(slow_storage, shards):
    with slow_storage(shards) as storage:
        Path("link").symlink_to(storage.path)
        storage.hang()
        done = cli("run", "link", "--timeout", 1, timeout=30)
    assert done.returncode == 4 and f"mount {storage.path} " in done.stderr


@pytest.mark.parametrize(
    "number",
    [*(pytest.param(each, marks=pytest.mark.bench) for each in (signal.SIGINT, signal.SIGTERM)), signal.SIGHUP],
)
def test_an_interrupt_gives_130_and_keeps_what_was_measured(shards, soak, number):
    process, workers = soak(shards)
    process.send_signal(number)
    out, err = process.communicate(timeout=30)
    run = feedcheck.load("out")
    assert (process.returncode, run.complete, run.verdict) == (130, False, "inconclusive")
    assert run.points[0].utilization > 0.5 and run.timeline().num_rows > 0
    assert json.loads(out) == run.to_dict() and "Traceback" not in err
    assert workers and gone(workers)


def test_workers_die_with_a_run_that_is_killed_and_its_folder_still_opens(shards, soak):
    process, workers = soak(shards)
    process.kill()
    wait_until(lambda: gone(workers))
    assert workers and not feedcheck.load("out").complete


def test_a_dead_worker_is_a_fault(shards, soak):
    process, workers = soak(shards)
    workers[0].kill()
    _, err = process.communicate(timeout=30)
    assert process.returncode == 4 and "signal 9" in err
