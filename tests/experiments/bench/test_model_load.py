"""A model by its name, and one model for all servers."""

import json
import os
import re
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck import InputError
from feedcheck.acceptance.spec import load_spec
from feedcheck.base.options import Name, fill
from feedcheck.experiments.bench.answer import answer_of
from feedcheck.experiments.bench.plan.space import allowance_of
from feedcheck.experiments.bench.resolve import resolve
from feedcheck.experiments.bench.settings import BenchSettings
from feedcheck.experiments.location import Room
from tests.experiments.bench.test_conclude import stage_of, summary_of
from tests.rigs.mpi import ranks
from tests.support import FEEDCHECK, cluster_of

#: Meta publishes 70.6 billion parameters, and each has two bytes.
LLAMA_70B_BYTES = 141.1e9


def bench_of(hosts=1, folder="/mnt", **options):
    return resolve(folder, fill(BenchSettings, options), cluster_of(hosts))


@pytest.mark.parametrize(
    ("typed", "name", "size_bytes"),
    [
        ("llama3-70b", "llama3-70b", LLAMA_70B_BYTES),
        ("meta-llama/Llama-3.3-70B-Instruct", "llama3-70b", LLAMA_70B_BYTES),
        ("Llama-3.1-70B-FP8", "llama3-70b-fp8", 72.7e9),
    ],
)
def test_a_name_stands_for_the_size_of_its_weights(typed, name, size_bytes):
    setup = bench_of(model=typed).setup
    assert (setup.tests, setup.model, setup.model_name) == (["model-load"], None, name)
    assert setup.model_bytes == approx(size_bytes, rel=0.01)


@pytest.mark.parametrize("typed", ["./llama3-70b", "llama3-70b/", "models/llama3-70b", "mine", Path("llama3-70b")])
def test_anything_else_is_a_path(typed):
    setup = bench_of(model=typed).setup
    assert (Path(setup.model), setup.model_name) == (Path.cwd() / typed, None)


def test_a_spec_finds_only_a_path_from_its_folder_and_its_size_is_for_the_other_checks():
    os.mkdir("specs")
    check = '[[check]]\ntest = "model-load"\nmax_model_load_s = 60\n'
    Path("specs/spec.toml").write_text(
        f'data = "/mnt"\nsize = "1TB"\n{check}model = "qwen3-8b"\n{check}model = "./qwen3-8b"\n{check}'
    )
    named, given, sized = (each.resolved for each in load_spec(Path("specs/spec.toml"), cluster_of(1)).checks)
    assert (named.setup.model_name, named.setup.size_bytes, sized.setup.size_bytes) == ("qwen3-8b", None, 10**12)
    assert Path(given.setup.model) == Path(named.model_name_as_path) == Path.cwd() / "specs/qwen3-8b"


def test_size_beside_a_name_is_only_for_other_tests():
    with pytest.raises(InputError, match="sets the model's size"):
        bench_of(model="llama3-70b", size="1GB")
    setup = bench_of(model="llama3-70b", size="1GB", test="write,model-load").setup
    assert (setup.size_bytes, setup.model_bytes) == approx((1e9, LLAMA_70B_BYTES), rel=0.01)


@pytest.mark.parametrize(
    ("array_cache", "needed_bytes"),
    [(None, LLAMA_70B_BYTES), ("50GB", LLAMA_70B_BYTES), ("1TB", 6 * LLAMA_70B_BYTES + 2e12)],
)
def test_many_servers_need_room_for_one_model_or_for_a_copy_a_load(array_cache, needed_bytes):
    bench = bench_of(16, model="llama3-70b", array_cache=array_cache)
    assert allowance_of(bench, Room(10**13, None)).peak_bytes == approx(needed_bytes, rel=0.01)
    with pytest.raises(InputError, match="the model-load test needs"):
        allowance_of(bench, Room(int(0.99 * needed_bytes), None))


def test_a_folder_with_a_models_name_is_never_taken_for_the_name(store):
    os.mkdir("llama3-8b")
    with pytest.raises(InputError, match=r"write \./llama3-8b"):
        feedcheck.bench(model="llama3-8b", progress=False)
    with pytest.raises(InputError, match=r"llama3-8b: exists.*write \./"):
        feedcheck.bench(store, model="llama3-8b", progress=False)


def test_a_mistyped_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean llama3-70b"):
        feedcheck.bench(model="lama3-70b", progress=False)
    check = '[[check]]\ndata = "."\ntest = "model-load"\nmodel = "lama3-70b"\nmax_model_load_s = 9'
    Path("spec.toml").write_text(check)
    assert "Did you mean llama3-70b" in feedcheck.accept("spec.toml", dry_run=True, progress=False).checks[0].reason


def test_the_answer_names_the_model_and_the_servers_and_counts_its_bytes_once():
    stages = [stage_of([2 * 14_110] * 10) for _ in range(3)]
    for stage in stages:
        stage.trace.hosts = 2
    summary = summary_of({"read_load_s": stages}, hostnames="ab", model=Name("llama3-70b"))
    assert summary.model_bytes == summary.measurement("model_load_s").working_set_bytes == LLAMA_70B_BYTES
    headline, where = answer_of(summary).lines
    assert headline == "MEASURED: llama3-70b loaded in 10.0 s" and "from 2 servers" in where and "141 GB" in where
    assert re.search(r"loaded it at 14,1\d\d MB/s", where)


@pytest.mark.slow
def test_ranks_write_one_model_between_them_and_each_loads_all_of_it(store):
    options = ["--test=model-load", "--size=20MiB", "--threads=5", "--repeats=1", "--mpi", "--json"]
    with ranks(*[[*FEEDCHECK, "bench", store, *options]] * 2) as job:
        found = json.loads(job.communicate(timeout=120)[0])
    assert found["model_bytes"] == found["bytes_written"] == 20 << 20
    assert found["bytes_read"] == approx(2 * 2 * (20 << 20), rel=0.01)
    loaded = found["measurements"][0]
    assert loaded["working_set_bytes"] == approx(20 << 20, rel=0.01)
    # These two share one page cache.
    assert "one rank on each server" in loaded["doubt"] and not os.listdir(store)
