import os
import random
import shutil
import tempfile
import zlib
from pathlib import Path

import pytest

from feedcheck import InputError
from feedcheck.base.progress import ignore
from feedcheck.datasets import loose
from feedcheck.datasets import shards as sharded
from feedcheck.datasets.find import find_dataset
from feedcheck.datasets.formats import tfrecord
from feedcheck.datasets.model import SampleOptions
from feedcheck.datasets.zeros import Zeros, zeros_in
from tests.support import files_in


def find(*paths):
    return find_dataset(list(map(str, paths)), ignore)


def framed(payloads):
    return b"".join(piece for payload in payloads for piece in tfrecord.frame(payload))


def test_shards_that_tensorflow_wrote_are_found_by_content_whatever_their_names(few_images):
    tf = pytest.importorskip("tensorflow")
    picture = tf.train.Feature(bytes_list=tf.train.BytesList(value=[files_in(few_images)[0].read_bytes()]))
    record = tf.train.Example(features=tf.train.Features(feature={"pixels": picture})).SerializeToString()
    for name, count in {"a": 3, "b.jpg": 4, "c d.tfrecords": 5}.items():
        with tf.io.TFRecordWriter(name) as writer:
            for _ in range(count):
                writer.write(record)
    Path("README").write_text("Not a shard, though it has no extension either.")
    found = find(".")
    dataset, ignored = found.dataset, found.stray_names
    assert (dataset.format, dataset.samples, dataset.exact, dataset.image_feature) == ("tfrecord", 12, True, "pixels")
    assert (dataset.mean_sample_bytes, ignored) == (len(record) + 16, ["./README"])


def test_snapshots_strays_and_second_links_are_not_more_data(few_images):
    shutil.copytree(few_images, "data")
    shutil.copytree(few_images, "data/.snapshot/hourly")
    Path("data/empty.jpg").touch()
    Path("data/loop").symlink_to(".")
    Path("data/dangling.jpg").symlink_to("nowhere")
    os.link(files_in("data/n00000001")[0], "data/again.JPEG")
    for stray in ("README.md", "labels.csv", ".DS_Store", "._a.JPEG", "MD5SUMS", "train.idx"):
        Path("data", stray).write_text("0 1")
    found = find("data", "data/n00000001")
    dataset = found.dataset
    assert (dataset.format, dataset.samples, found.strays, len(found.damaged)) == ("images", 100, 5, 2)
    assert dataset.bytes == sum(path.stat().st_size for path in files_in(few_images))


def test_the_samples_of_many_shards_are_estimated_closely_and_say_so(monkeypatch, shards):
    monkeypatch.setattr(sharded, "COUNT_UP_TO", 0)
    monkeypatch.setattr(sharded, "_SAMPLED_SHARDS", 8)
    dataset = find(shards).dataset
    assert not dataset.exact and (dataset.bytes, dataset.mean_sample_bytes) == pytest.approx((240e6, 109_700), rel=0.12)


@pytest.fixture(scope="module")
def many_files():
    """45,000 files of 100 bytes, 5,000 further links to one of them, and three files of 10 MB."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        for number in range(45_003):
            Path(folder, f"{number}.npy").write_bytes(b"\1" * (100 if number < 45_000 else 10**7))
        for number in range(5000):
            os.link(f"{folder}/0.npy", f"{folder}/link{number}.npy")
        yield folder


def test_a_few_large_files_and_many_links_among_very_many_are_counted_exactly(many_files):
    dataset = find(many_files).dataset
    assert (dataset.samples, dataset.bytes, dataset.exact) == (45_003, 45_000 * 100 + 3 * 10**7, True)


def test_a_count_that_would_take_too_long_is_an_estimate_that_claims_only_the_distinct_bytes_that_it_saw(many_files):
    files = sorted(str(path) for path in Path(many_files).iterdir() if path.stat().st_size == 100)
    random.Random(0).shuffle(files)
    dataset = loose.describe("files", files, [], ignore, most_s=0)
    assert not dataset.exact and dataset.mean_sample_bytes == 100 and 300_000 < dataset.distinct_bytes < 450_000


def test_zeros_are_noticed_but_only_a_sparse_files_are_holes(few_shards):
    Path("zeros").write_bytes(bytes(1_000_000))
    assert zeros_in(["zeros"], ignore) == Zeros(zero_fraction=1, hole_fraction=0)
    assert zeros_in(list(map(str, files_in(few_shards))), ignore) == Zeros(0, 0)


def test_a_truncated_shard_is_named_with_its_place():
    Path("shard").write_bytes(framed([b"x" * 100] * 3)[:-5])
    with pytest.raises(InputError, match=r"shard: record 3 \(byte 232\) is cut short"):
        find(".")


def test_bad_shards_among_good_ones_are_named_with_their_causes(few_shards):
    empty, cut, pointer, garbled, *good = files_in(shutil.copytree(few_shards, "data"))
    empty.write_bytes(b"")
    os.truncate(cut, cut.stat().st_size - 9)
    pointer.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    garbled.write_bytes(bytes(20) + garbled.read_bytes()[20:])
    found = find("data")
    assert sorted(found.dataset.files) == list(map(str, good)) and not found.strays
    for damage, cause in zip(found.damaged, ["empty", "cut short", "git lfs pull", "does not begin"], strict=True):
        assert cause in str(damage)
    with pytest.raises(InputError, match="git lfs pull"):
        find(pointer)


def test_only_the_training_part_counts_unless_the_others_are_named(few_images):
    for part in ("train", "val"):
        shutil.copytree(few_images, f"data/{part}")
    assert (find("data").dataset.samples, find("data").held_out) == (100, ["data/val"])
    assert find("data/train", "data/val").dataset.samples == 200


def test_shards_of_other_splits_are_held_out_but_a_class_is_not(few_shards, few_images):
    for name in ("set-train.tfrecord-00000-of-00001", "set-validation.tfrecord-00000-of-00001"):
        shutil.copy(files_in(few_shards)[0], name)
    assert len(find(".").dataset.files) == 1
    for name in ("train", "test_tube"):
        shutil.copytree(few_images / "n00000001", f"classes/{name}")
    assert find("classes").dataset.samples == 200


def test_jpegs_that_are_cut_short_never_pass_for_small_ones(few_images):
    files = files_in(shutil.copytree(few_images, "data"))
    for path in files[:3]:
        os.truncate(path, 600)
    assert (find("data").dataset.samples, len(find("data").damaged)) == (97, 3)
    for path in files[:40]:
        os.truncate(path, 600)
    with pytest.raises(InputError, match="39 more"):
        find("data")


def test_a_zlib_shard_is_a_shard_and_a_plot_is_no_dataset(few_shards, few_images):
    Path("a.tfrecord").write_bytes(zlib.compress(files_in(few_shards)[0].read_bytes()))
    assert find("a.tfrecord").dataset.samples == 7
    Path("a.tfrecord").unlink()
    Path("a.npy").write_bytes(bytes(1000))
    shutil.copy(files_in(few_images)[0], "plot.jpg")
    assert find(".").dataset.format == "files"


def test_a_download_or_a_model_beside_the_images_is_not_the_dataset(few_images, small):
    shutil.copytree(few_images, "data")
    shutil.copy(files_in(small("webdataset"))[0], "data/download.tar")
    Path("data/model.pt").write_bytes(bytes(20_000_000))
    assert find("data").dataset.format == "images"
    assert find_dataset(["data"], ignore, SampleOptions("webdataset")).dataset.format == "webdataset"


@pytest.mark.parametrize(
    "place", ["d/train-0000[0-3]*", "d/train-{00000..00003}-of-00016", "d/*{0,1,2,3}-of-*", "list.txt"]
)
def test_patterns_ranges_and_lists_name_the_same_files(few_shards, place):
    Path("d").symlink_to(few_shards)
    Path("list.txt").write_bytes("".join(f"d/train-0000{n}-of-00016\r\n\r\n" for n in range(4)).encode("utf-16"))
    names = {os.path.basename(path)[6:11] for path in find(place).dataset.files}
    assert names == {f"0000{n}" for n in range(4)} | ({f"0001{n}" for n in range(4)} if "*{" in place else set())


@pytest.mark.parametrize(
    ("place", "said"), [("x*", "matches no file"), ("x{0..99999999}", "over 1,000,000"), ("l.txt", "line 1")]
)
def test_a_place_that_names_nothing_or_too_much_is_refused(place, said):
    Path("l.txt").write_text("gone.tar")
    with pytest.raises(InputError, match=said):
        find(place)
