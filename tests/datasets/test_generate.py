import io
import lzma
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import feedcheck
from feedcheck.base.progress import ignore
from feedcheck.datasets import jpeg
from feedcheck.datasets.generate import generate_dataset
from tests.support import files_in


def test_tensorflow_checks_the_crcs_parses_the_features_and_decodes_the_images(few_shards):
    tf = pytest.importorskip("tensorflow")
    features = {f"image/{name}": tf.io.FixedLenFeature([], tf.int64) for name in ("height", "width", "class/label")}
    features["image/encoded"] = tf.io.FixedLenFeature([], tf.string)
    records = list(tf.data.TFRecordDataset(list(map(str, files_in(few_shards)))))
    assert len(records) == 100
    for record in records:
        example = tf.io.parse_single_example(record, features)
        image = tf.io.decode_jpeg(example["image/encoded"], channels=3, try_recover_truncated=False)
        assert image.shape == (example["image/height"], example["image/width"], 3)
        assert 1 <= example["image/class/label"] <= 1000


def test_sizes_have_imagenets_spread(images):
    sizes_kb = [path.stat().st_size / 1000 for path in files_in(images)]
    assert np.mean(sizes_kb) == pytest.approx(109.6, rel=0.01)
    assert np.percentile(sizes_kb, [5, 25, 50, 75, 95]) == pytest.approx([16, 57, 107, 146, 212], rel=0.08)


@pytest.mark.parametrize("size", [2000, 2001, 16_000, 89_000, 101_700, 118_000, 724_000])
def test_a_jpeg_has_exactly_its_size_and_is_mostly_picture(size):
    for seed in range(50):
        data, width, height = jpeg.noise_jpeg(size, np.random.default_rng(seed))
        image = Image.open(io.BytesIO(data))
        assert (len(data), image.size) == (size, (width, height))
        assert len(image.info.get("comment", b"")) < 0.16 * size + 500
    assert 100 < np.mean(image) < 156 and np.std(image) > 20


def test_an_array_can_neither_compress_nor_deduplicate_it(few_shards):
    feedcheck.generate("again", size="11MB", progress=False)
    data = [path.read_bytes() for folder in (few_shards, "again") for path in files_in(folder)]
    blocks = [each[at : at + 4096] for each in data for at in range(0, len(each) - 4096, 4096)]
    assert len(set(blocks)) == len(blocks)
    sample = b"".join(data[:3])
    assert len(lzma.compress(sample)) > 0.99 * len(sample)


@pytest.mark.parametrize("format", ["tfrecord", "images"])
def test_it_resumes_without_touching_what_was_finished(format):
    folder, size = Path("data").absolute(), 120_000_000

    def interrupt(progress):
        if progress.doing.startswith("Writing") and progress.fraction > 0.9:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        generate_dataset(folder, format, size, interrupt)
    finished = {path: path.stat().st_mtime_ns for path in files_in(folder) if not path.parent.name.startswith(".")}
    made = generate_dataset(folder, format, size, ignore)
    assert 0 < len(finished) < made.files == len(files_in(folder))
    assert all(path.stat().st_mtime_ns == time for path, time in finished.items())
    assert made.bytes == pytest.approx(size, rel=0.02)
    assert not list(folder.glob("*.part")) and not list(folder.glob(".*.part"))


def test_it_refuses_a_folder_with_other_files_or_other_settings(few_shards):
    Path("theirs").mkdir()
    Path("theirs/train-00000-of-00016").write_text("precious")
    with pytest.raises(feedcheck.InputError, match="did not write"):
        feedcheck.generate("theirs", size="11MB")
    assert Path("theirs/train-00000-of-00016").read_text() == "precious"
    with pytest.raises(feedcheck.InputError, match="--size 11000000"):
        feedcheck.generate(few_shards, size="12MB")


def test_it_checks_free_space_before_writing_anything():
    with pytest.raises(feedcheck.InputError, match="is free"):
        feedcheck.generate("big/data", size=2 * shutil.disk_usage(".").free)
    assert not os.listdir()
