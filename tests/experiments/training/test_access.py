"""Whole runs on data that is fetched in pieces, or as several files a sample, against the rig's known limits."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck.base.options import fill
from feedcheck.experiments.training.resolve import resolve
from feedcheck.experiments.training.settings import RunSettings
from tests import layouts
from tests.brief import command_for, run_briefly
from tests.rigs.slow_storage import NOBODY, as_nobody, warm
from tests.support import cli

#: Sequences of 4 kB. The rig's readahead is 32 times that.
TOKENS = {"sequence_length": 1024, "gpus": 1, "batch_size": 4, "threads": 4, "duration": 3}
READAHEAD_BYTES = 128 << 10


@pytest.fixture(scope="module")
def tokens(disk):
    feedcheck.generate(disk / "tokens", size="40MB", workload="llama3-8b", progress=False)
    return disk / "tokens"


def test_a_mapped_loader_starves_on_readahead_though_the_file_is_small_cached_and_not_ours(slow_storage, tokens):
    with slow_storage(tokens, 20) as storage, tempfile.TemporaryDirectory() as out:
        os.chown(out, NOBODY, NOBODY)
        warm(storage.path)
        run = json.loads(subprocess.check_output(as_nobody(command_for(storage.path, gpu_rate=300, out=out, **TOKENS))))
    point = run["points"][0]
    assert (run["verdict"], run["dataset"]["access"]) == ("starved", "mmap") and point["cold_fraction"] > 0.9
    assert point["samples_per_s"] == approx(20e6 / READAHEAD_BYTES, rel=0.15)
    assert (point["read_mb_s"], point["read_amplification"]) == approx((20, 32), rel=0.15)
    assert "read-amplification" in [each["code"] for each in run["warnings"]]


@pytest.mark.bench
def test_plain_reads_of_the_same_pieces_are_fed(slow_storage, tokens):
    with slow_storage(tokens, 20) as storage:
        run = run_briefly(storage.path, gpu_rate=300, access="random", **TOKENS)
    assert run.verdict == "fed" and run.points[0].read_amplification < 2.5


@pytest.mark.bench
def test_threads_wait_for_their_page_faults_side_by_side(slow_storage, tokens):
    with slow_storage(tokens, read_ms=20) as storage:
        run = run_briefly(storage.path, gpu_rate=1000, **TOKENS)
    assert run.points[0].samples_per_s == approx(4 / 0.02, rel=0.2)


def test_a_photo_with_a_label_file_takes_two_opens(slow_storage):
    layouts.with_companions(Path("data"), others=["labels/{}.txt"], samples=400)
    with slow_storage("data", open_ms=20) as storage:
        run = run_briefly(storage.path, gpus=1, gpu_rate=160, batch_size=4, threads=4, duration=3)
    assert run.verdict == "starved" and run.points[0].samples_per_s == approx(4 / 0.04, rel=0.3)


def test_an_unknown_sample_gets_no_verdict_and_passes_no_check():
    layouts.put("data/all.dat", os.urandom(2_000_000))
    run = feedcheck.run("data", gpus=1, gpu_rate=100, progress=False)
    assert (run.verdict, run.points, run.max_gpus, run.complete) == ("inconclusive", [], None, True)
    assert "--sample-size" in run.report("page.html").read_text()
    Path("spec.toml").write_text('[[check]]\ndata = "data"\ngpus = 1\ngpu_rate = 100\n')
    done = cli("accept", "spec.toml")
    assert done.returncode == 3 and "It is not known what a sample is" in " ".join(done.stdout.split())


@pytest.mark.parametrize(("length", "times"), [(None, 1), (2048, 4)])
def test_a_language_models_tokens_a_second_hold_at_any_sequence_length(length, times):
    options = {"workload": "llama3-8b", "gpu_model": "h100", "sequence_length": length}
    assert resolve(("data",), fill(RunSettings, options)).setup.gpu_rate == approx(times * 14451 / 8192, rel=0.001)


@pytest.mark.parametrize(("format", "size"), [("tokens", "4MB"), ("arrow", "4MB"), ("video", "12MB")])
def test_generated_data_is_found_as_what_it_is(format, size):
    made = feedcheck.generate("data", size=size, format=format, progress=False)
    found = feedcheck.inspect("data", verify=True, progress=False)
    assert (found.dataset.format, found.dataset.samples, found.damaged) == (format, made["samples"], [])
    assert made["bytes"] == approx(float(size[:-2]) * 1e6, rel=0.3)
