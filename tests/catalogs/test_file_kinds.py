"""What every command makes of a recorded job's file."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from feedcheck import InputError
from feedcheck.catalogs.workloads import as_toml, load_workload, settings_in, sized_kinds


def job(head="", kind="", size="110 kB"):
    table = f'[[files]]\nfile_bytes = "110 kB"\nsample_bytes = "{size}"\n{kind}'
    Path("job.toml").write_text(f"gpu_rate = 100\nthreads = 4\n{head}\n{table}")
    return load_workload("job.toml")


@pytest.mark.parametrize(
    ("kind", "size", "opens"),
    [("", "110 kB", 1), ("", "11 kB", 0.1), ("opens_per_sample = 3", "220 kB", 3), ('order = "random"', "11 kB", 0)],
)
def test_a_file_that_is_read_to_its_end_was_opened(kind, size, opens):
    assert sized_kinds(job(kind=kind, size=size))[0].opens_per_sample == opens


def test_no_more_threads_open_than_read():
    assert sized_kinds(job('sample_bytes = "111 kB"', "opening_threads = 4096"))[0].opening_threads == 4


@pytest.mark.parametrize(
    ("head", "kind", "said"),
    [
        ('sample_bytes = "2 MB"', "", "2 MB, but .* add up to 110 kB"),
        ('sample_bytes = "100 kB"', "", "add up to 110 kB"),
        ('gpu_model = "b200"', "", "--gpu-model"),
        ("", "lookups_per_sample = 1e6", "at most 1000"),
        ("", 'order = "random"\npieces_per_sample = 1e-4\nopens_per_sample = 1', "at most 0.1"),
        ("", 'checkpoint_every = "1h"', "Move it above the first"),
    ],
)
def test_what_would_be_ignored_or_never_end_is_refused(head, kind, said):
    with pytest.raises(InputError, match=said):
        sized_kinds(job(head, kind))


@pytest.mark.parametrize("model", ["llama3-8b", "cosmoflow"])
def test_a_model_gives_a_record_only_its_rates(model):
    workload = job(f'model = "{model}"')
    assert (workload.pass_level, workload.checkpoint_bytes, workload.sample_bytes) == (0.9, None, None)


@pytest.mark.parametrize(("typed", "ms"), [('"5 ms"', 5), ('"0.25 s"', 250), ("1.1250", 1.125)])
def test_the_kept_text_has_small_sizes_and_any_time(typed, ms):
    workload = job(f'sample_bytes = "500 B"\ncompute_ms = {typed}\nmodel = "flux"', size="500 B")
    Path("kept.toml").write_text(as_toml(workload))
    assert load_workload("kept.toml") == workload and workload.compute_ms == ms


@pytest.mark.parametrize(("name", "kept"), [("a = b", "a = b"), ("caf\udce9", r"caf\udce9"), ("a\x7f", r"a\x7f")])
def test_the_kept_text_can_be_read_whatever_the_file_was_called(name, kept):
    settings = settings_in(as_toml(replace(job(size="500 B"), name=name)))
    assert (json.loads(settings["name"]), settings["files 1 sample_bytes"]) == (kept, '"500 B"')
