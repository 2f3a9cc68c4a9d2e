"""Where each worker's time went, from made-up looks at a job, and from real readers on a mount with known delays."""

import json
import sys
import tracemalloc

import numpy as np
import pytest
from pytest import approx

import feedcheck
from feedcheck.experiments.watch.job_threads import TRAINER, JobLook, LoaderLook
from feedcheck.experiments.watch.ranks import RankLog
from feedcheck.experiments.watch.timeline import Timeline
from feedcheck.experiments.watch.worker_time import WorkerLog
from tests.support import cli

READERS = """
import os, pathlib, sys, time
files = sorted(pathlib.Path(sys.argv[1]).iterdir())
for worker in range(4):
    if not os.fork():
        for path in files[worker::4]:
            with open(path, "rb", buffering=0) as file:
                file.read(4096)
            time.sleep(0.02)
        os._exit(0)
for worker in range(4):
    os.wait()
"""


def test_workers_that_are_started_anew_each_epoch_take_the_places_of_the_old():
    log = WorkerLog()
    for epoch in range(100):
        log.note(epoch, {TRAINER: "idle"})
        for state in ("opening", "opening", "opening", "computing"):
            log.note(epoch, {2 * epoch: state, 2 * epoch + 1: "reading"})
    shares = [(each.worker, each.opening, each.reading, each.computing) for each in log.shares(None)]
    assert shares == [(0, 0.75, 0, 0.25), (1, 0, 1, 0)]


def test_a_days_shares_are_those_of_the_time_in_which_the_gpus_worked():
    log, hours_s = WorkerLog(), np.arange(1, 25) * 3600.0
    for time_s in range(0, 86_400, 60):
        log.note(time_s, {7: "idle" if time_s < 6 * 3600 else "reading"})
    active = Timeline.of({"time_s": hours_s[6:], "span_s": np.full(18, 3600.0)})
    assert log.shares(None)[0].idle == 0.25 and log.shares(active)[0].reading == approx(1, abs=0.01)


def test_helpers_that_come_and_go_do_not_fill_the_memory():
    log, no_such_pid = RankLog("/data"), 10**8
    rank, helper = LoaderLook(1, 1, 0, set(), {1: "reading"}), LoaderLook(0, 1, 0, set(), {TRAINER: "reading"})
    tracemalloc.start()
    for number in range(1, 1000):
        log.note(JobLook({no_such_pid: rank, no_such_pid + number: helper}, False, 0))
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used < 2e6 and [each.pid for each in log.ranks()] == [no_such_pid]


@pytest.mark.parametrize(("open_ms", "read_ms"), [(60, 20), pytest.param(20, 60, marks=pytest.mark.bench)])
def test_the_shares_are_those_of_the_mounts_delays(slow_storage, tmp_path, open_ms, read_ms):
    (folder := tmp_path / "files").mkdir()
    for number in range(160):
        (folder / str(number)).write_bytes(bytes(4096))
    with slow_storage(folder, open_ms=open_ms, read_ms=read_ms) as storage:
        done = cli("watch", storage.path, "--json", "--", sys.executable, "-c", READERS, storage.path)
    run = feedcheck.load(json.loads(done.stdout)["folder"])
    shares = run.worker_time
    assert (shares.opening, shares.reading, shares.idle) == approx((open_ms / 100, read_ms / 100, 0.2), abs=0.15)
    assert "% opening" in repr(run) and (run.folder / "report.html").read_text().count('class="worker"') == 4
