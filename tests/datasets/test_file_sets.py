"""`generate` with a recorded job's workload."""

import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import feedcheck
from feedcheck.base.progress import ignore
from feedcheck.catalogs.workloads import load_workload, sized_kinds
from feedcheck.datasets import file_sets
from feedcheck.datasets.file_kind import FileKind
from feedcheck.datasets.file_sets import file_sets_for, spread_sizes
from feedcheck.datasets.find import find_dataset
from feedcheck.datasets.formats import FORMAT_NAMES, format_named
from feedcheck.datasets.model import SampleOptions
from tests.support import cli

PHOTO = {"file_bytes": 20_000, "file_sd_bytes": 6000, "sample_bytes": 20_000, "opens_per_sample": 1}
MASK = {"file_bytes": 9000, "file_sd_bytes": 2000, "sample_bytes": 9000, "opens_per_sample": 1}
SHARD = {"file_bytes": 500_000, "file_sd_bytes": 50_000, "sample_bytes": 4000, "opens_per_sample": 0.008}


def record(format, *kinds):
    tables = ("[[files]]\n" + "".join(f"{key} = {value!r}\n" for key, value in kind.items()) for kind in kinds)
    Path("job.toml").write_text(f'gpu_rate = 100\nthreads = 4\nformat = "{format}"\n' + "".join(tables))
    return "job.toml"


def generated(size, format, *kinds):
    return feedcheck.generate("made", workload=record(format, *kinds), size=size, progress=False)


def files_below(folder):
    return sorted(path for path in Path(folder).rglob("[!.]*") if path.is_file())


def sizes_below(folder):
    return np.array([path.stat().st_size for path in files_below(folder)])


def found(**options):
    return find_dataset([str(Path("made").absolute())], ignore, SampleOptions(**options)).dataset


@pytest.mark.parametrize("format", FORMAT_NAMES)
def test_every_format_gets_the_recorded_sizes_and_does_not_compress(format):
    video = {"file_bytes": 200_000, "file_sd_bytes": 30_000, "sample_bytes": 200_000, "opens_per_sample": 1}
    kind = {"images": PHOTO, "files": PHOTO, "video": video}.get(format, SHARD)
    made = generated("3MB", format, kind)
    sizes = sizes_below("made")
    assert sizes.mean() == approx(kind["file_bytes"], rel=0.02)
    assert sizes.std() == approx(kind["file_sd_bytes"], rel=0.1)
    assert made["bytes"] == approx(3e6, rel=0.02) and made["samples"] == approx(3e6 / kind["sample_bytes"], rel=0.02)
    content = b"".join(path.read_bytes() for path in files_below("made")[:3])
    # The framing of such small records compresses, as the job's own does.
    assert len(zlib.compress(content, 1)) > (0.5 if format == "webdataset" else 0.85) * len(content)
    if format in ("tfrecord", "webdataset", "parquet", "arrow", "images", "video", "files"):
        assert (found().format, found().samples, made["notes"]) == (format, approx(made["samples"], rel=0.02), [])
    elif format in ("tokens", "megatron"):
        assert found().format == "tokens"
    else:
        assert found().bytes == made["bytes"] and made["format"] == "files"
        assert f"job's {format} files, but hold noise" in made["notes"][0]


@pytest.mark.parametrize("format", ["images", "files"])
def test_further_kinds_are_found_as_each_samples_companions(format):
    two_labels = {"file_bytes": "150 B", "sample_bytes": "300 B", "opens_per_sample": 2}
    made = generated("6MB", format, PHOTO, MASK, two_labels)
    means = [sizes_below(f"made/{name}").mean() for name in ("data", "labels", "labels-2", "labels-3")]
    assert means == approx([20_000, 9000, 150, 150], rel=0.02)
    dataset = found()
    assert (dataset.format, dataset.samples, made["samples"], made["files"]) == (format, 205, 205, 820)
    assert [each.always for each in dataset.companions] == [True] * 3
    assert dataset.mean_sample_bytes == approx(29_300, rel=0.02)


def test_two_kinds_of_shard_are_found_as_parts_of_the_same_samples():
    made = generated("6MB", "tfrecord", SHARD, SHARD | {"file_bytes": 1_000_000, "sample_bytes": 8000})
    assert (found().samples, found().mean_sample_bytes) == (approx(made["samples"], abs=1), approx(12_000, rel=0.02))


def test_it_resumes_a_kind_that_was_not_finished_and_refuses_another_record():
    made = generated("1MB", "images", PHOTO, MASK)
    before = {path: path.read_bytes() for path in files_below("made")}
    Path("made/labels").rename("gone")
    assert generated("1MB", "images", PHOTO, MASK) == made
    assert {path: path.read_bytes() for path in files_below("made")} == before
    with pytest.raises(feedcheck.InputError, match="the same options and workload"):
        generated("1MB", "images", PHOTO)


@pytest.mark.parametrize(
    ("size_gb", "sequential", "files", "file_gb", "note"),
    [
        (2000, True, 2000, 1, None),
        (2.9, True, 2, 1, "has 4 workers, and this size holds only 2 shards. Give --size 4GB or"),
        (0.4, True, 4, 0.1, "100 MB each, where the job's have 1 GB"),
        (0.4, False, 1, 0.4, "400 MB each"),
        (1, False, 1, 1, None),
    ],
)
def test_files_keep_their_size_unless_not_even_one_fits(size_gb, sequential, files, file_gb, note):
    kind = FileKind(10**9, 0, 100_000, "sequential" if sequential else "random")
    (only,), notes = file_sets_for(format_named("arrow"), [kind], size_gb * 1e9, workers=4)
    assert (only.files, only.file_bytes, only.samples) == (files, file_gb * 1e9, files * file_gb * 10_000)
    assert note in notes[0] if note else not notes


def test_the_command_says_what_it_changed_and_refuses_less_than_a_sample():
    done = cli("generate", "made", "--workload", record("tfrecord", SHARD | {"file_bytes": "1GB"}), "--size", "1MB")
    assert "250 kB each, where the job's have 1 GB" in done.stdout
    with pytest.raises(feedcheck.InputError, match="less than one sample, which takes 150 MB"):
        generated("100MB", "files", {"file_bytes": "150MB", "opens_per_sample": 1})


@pytest.mark.parametrize(("count", "sd"), [(1, 50), (2, 0), (16, 300), (5000, 3000)])
def test_even_a_few_sizes_have_the_mean(count, sd):
    sizes = spread_sizes(count, 1000, sd, 100, np.random.default_rng(0))
    assert sizes.mean() == approx(1000, abs=1) and sizes.min() >= 100


@pytest.mark.parametrize(("order", "taken"), [("sequential", 200_000), ("random", 25_000)])
def test_two_ways_to_read_the_same_files_give_one_set_of_files(order, taken):
    mapped = {"file_bytes": 200_000, "sample_bytes": taken, "order": order, "access": "mmap", "opens_per_sample": 1}
    headers = {"file_bytes": 200_000, "sample_bytes": 8192, "opens_per_sample": 2}
    made = generated("4MB", "files", headers, mapped)
    assert (made["files"], made["samples"]) == (20, 4e6 / taken) and not Path("made/labels").exists()
    assert sizes_below("made") == approx(200_000, rel=0.01)


@pytest.mark.parametrize("format", ["tfrecord", "hdf5"])
def test_very_many_shards_go_into_class_folders(format, monkeypatch):
    monkeypatch.setattr(file_sets, "_MOST_IN_A_FOLDER", 100)
    made = generated("4MB", format, {"file_bytes": 20_000, "sample_bytes": 4000})
    assert [len(list(folder.iterdir())) for folder in Path("made").glob("n*")] == [100, 100]
    assert (made["samples"], made["bytes"]) == (1000, approx(4e6, rel=0.02))
    assert found().format == made["format"] and (format != "tfrecord" or found().samples == approx(1000, rel=0.02))


def test_tiny_files_need_room_for_whole_blocks(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=2_400_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    # Each of 100 samples takes five blocks and one, and 3 % are added.
    with pytest.raises(feedcheck.InputError, match=r"needs 2\.53 MB"):
        generated("2.01MB", "images", PHOTO | {"file_sd_bytes": 0}, {"file_bytes": "100 B", "opens_per_sample": 1})


@pytest.mark.parametrize("order", ["sequential", "random"])
def test_small_parts_of_files_get_a_label_for_each_sample_of_the_replay(order):
    part = {"file_bytes": 400_000, "sample_bytes": 20_000, "order": order, "opens_per_sample": 1}
    made = generated("4.04MB", "files", part, {"file_bytes": "200 B", "opens_per_sample": 1})
    dataset = found(recorded=tuple(sized_kinds(load_workload("job.toml"))))
    assert (len(dataset.files), made["samples"], dataset.samples, dataset.further[0].samples) == (10, 200, 200, 200)
