"""What a sample is: in each format, in several files, in a tar of any order, or not known."""

import gzip
import os
import random
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from feedcheck import InputError
from feedcheck.base.progress import ignore
from feedcheck.datasets.find import find_dataset
from feedcheck.datasets.model import SampleOptions
from feedcheck.datasets.verify import damage_in
from tests import layouts
from tests.layouts import SAMPLES, SHARDED, npy, parquet, photo, put, tar
from tests.support import files_in

DATA = Path("data")
USUAL_ACCESS = {"jsonl": "stream", "recordio": "stream", "litdata": "stream", "mds": "random", "hdf5": "random"}


def find(**options):
    return find_dataset([str(DATA)], ignore, SampleOptions(**options), tolerant=True)


def all_damage():
    found = find()
    return [
        *found.damaged,
        *(x for at in range(len(found.dataset.files)) for x in damage_in(found.dataset, at, ignore)),
    ]


@pytest.mark.parametrize("kind", SHARDED)
def test_each_format_is_counted_and_verified_and_left_as_it_was(kind):
    SHARDED[kind](DATA)
    before, format = {path: path.read_bytes() for path in files_in(DATA)}, kind.split()[0]
    dataset = find().dataset
    assert (dataset.format, dataset.samples, dataset.exact, dataset.unknown_sample) == (format, SAMPLES, True, None)
    assert dataset.access == USUAL_ACCESS.get(format, "mmap")
    assert all_damage() == [] and dataset.notices == ()
    assert {path: path.read_bytes() for path in files_in(DATA)} == before


@pytest.mark.parametrize("kind", [kind for kind in SHARDED if not kind.startswith("tokens")])
def test_a_file_that_is_cut_short_is_named(kind):
    SHARDED[kind](DATA)
    path = find().dataset.files[0]
    os.truncate(path, os.path.getsize(path) // 2 + 99)
    try:
        damage = all_damage()
    except InputError as error:
        damage = [error]
    assert len(damage) == 1 and path in str(damage[0])


@pytest.mark.parametrize(("kind", "token_bytes"), [("tokens", 2), ("tokens wide", 4), ("megatron", 4)])
def test_a_sample_of_tokens_is_a_sequence(kind, token_bytes):
    SHARDED[kind](DATA)
    dataset = find(sequence_length=1024).dataset
    assert (dataset.samples, dataset.mean_sample_bytes) == (8 * SAMPLES, 1024 * token_bytes)


def test_a_megatron_sequence_takes_a_read_for_each_document_that_it_touches():
    layouts.megatron(DATA)
    dataset = find().dataset
    assert dataset.mean_sample_bytes / dataset.piece_bytes == pytest.approx(9)


def test_short_documents_are_packed_into_a_language_models_sequences():
    layouts.jsonl(DATA)
    dataset = find(sequence_length=2048).dataset
    assert (dataset.mean_sample_bytes, [each.code for each in dataset.notices]) == (8192, ["packed-records"])


def test_long_documents_are_cut_into_a_language_models_sequences():
    put(DATA / "books.jsonl", SAMPLES * b'{"text": "%s"}\n' % (SAMPLES * (b"a" * 100_000,)))
    assert find(sequence_length=2048).dataset.mean_sample_bytes == 8192


@pytest.mark.parametrize("row_tokens", [256, 1024, 4096])
def test_a_table_of_tokens_has_as_many_sequences_as_its_tokens_make(row_tokens):
    rows = layouts.token_ids(SAMPLES * row_tokens).reshape(SAMPLES, -1).tolist()
    put(DATA / "0.parquet", parquet(pa.table({"input_ids": rows, "labels": rows})))
    assert find(sequence_length=1024).dataset.samples == pytest.approx(SAMPLES * row_tokens / 1024, abs=1)


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.int64])
@pytest.mark.parametrize(("padding", "format"), [(0, None), (8192, "tokens")])
def test_a_tokens_width_is_found_from_its_numbers(dtype, padding, format):
    ids = layouts.token_ids(SAMPLES * 8192).astype(dtype)
    ids[:padding] = 0
    put(DATA / "train.bin", ids.tobytes())
    assert find(format=format).dataset.samples == SAMPLES


def test_arrays_of_sound_are_no_tokens():
    for number in range(8):
        put(DATA / f"{number}.npy", npy(np.random.default_rng(number).normal(0, 900, 160_000).astype(np.int16)))
    dataset = find().dataset
    assert (dataset.format, dataset.samples) == ("files", 8)


@pytest.mark.parametrize("kind", ["jsonl gzip", "jsonl zstd", "jsonl xz", "jsonl bzip2"])
def test_compressed_text_has_as_many_sequences_as_plain_text(kind):
    SHARDED[kind](DATA)
    assert find(sequence_length=100).dataset.samples == pytest.approx(SAMPLES * 1213 / 400, rel=0.05)


@pytest.mark.parametrize(
    ("kind", "name"), [("arrow", "data-00001-of-00002.arrow"), ("mds", "shard.00001.mds"), ("litdata", "chunk-0-1.bin")]
)
def test_a_shard_that_should_be_there_is_named(kind, name):
    SHARDED[kind](DATA)
    (DATA / name).unlink()
    (notice,) = find().dataset.notices
    assert notice.code == "missing-shards" and name in notice.message


def test_rows_that_share_a_chunk_leave_room_for_few_threads():
    layouts.hdf5(DATA, chunks=(10, 20, 20, 1), compression="gzip")
    assert find().dataset.most_threads == 1


def test_compressed_arrow_is_streamed():
    layouts.arrow(DATA, partial(pa.ipc.new_file, options=pa.ipc.IpcWriteOptions(compression="zstd")))
    dataset = find().dataset
    assert (dataset.samples, dataset.access) == (SAMPLES, "stream")


def test_hdf5_files_of_one_volume_each_are_doubted_unless_the_workload_says_so():
    DATA.mkdir()
    for number in range(10):
        with pytest.importorskip("h5py").File(DATA / f"{number}.h5", "w") as file:
            file["volume"] = np.ones((4, 16, 16, 16))
    assert "may be one sample or 4" in find().dataset.unknown_sample.message
    dataset = find(whole_files=True).dataset
    assert (dataset.samples, dataset.unknown_sample, dataset.access) == (10, None, "stream")


def test_a_video_is_one_sample_or_its_clips():
    layouts.video(DATA)
    assert [find(clip_s=clip_s).dataset.samples for clip_s in (None, 1, 2, 60)] == [4, 20, 8, 4]
    assert all_damage() == []
    os.truncate(DATA / "2.mp4", 5000)
    assert [each.path for each in all_damage()] == ["data/2.mp4"]


@pytest.mark.parametrize(
    ("main", "others"),
    [
        ("{}.jpg", ["{}.txt"]),
        ("{}.jpg", ["{}.txt", "{}.json"]),
        ("{}.jpg", ["{}.jpg.json"]),
        ("{}.png", ["{}_mask.png"]),
        ("images/train/{}.jpg", ["labels/train/{}.txt"]),
        ("images/{}.png", ["masks/{}.png"]),
        ("JPEGImages/{}.jpg", ["Annotations/{}.xml", "SegmentationClass/{}.png"]),
        (
            "leftImg8bit/a/a_{}_leftImg8bit.png",
            [
                f"gtFine/a/a_{{}}_gtFine_{end}"
                for end in ("labelIds.png", "color.png", "instanceIds.png", "polygons.json")
            ],
        ),
        ("{}/image.jpg", ["{}/mask.png"]),
        ("images/image_{}.png", ["masks/mask_{}.png"]),
        ("img{}.png", ["mask{}.png"]),
        ("HR/{}.png", ["LR/{}x2.png"]),
        ("input/{}.png", ["output/{}.png"]),
    ],
)
def test_a_photo_and_its_mask_caption_or_labels_are_one_sample(main, others):
    layouts.with_companions(DATA, main, others)
    found = find()
    assert (found.dataset.samples, found.dataset.companion_files, found.strays) == (SAMPLES, SAMPLES * len(others), 0)
    assert len(found.dataset.companions) == len(others)
    assert found.dataset.bytes == sum(path.stat().st_size for path in files_in(DATA))


@pytest.mark.parametrize("folders", [("Cat", "Dog"), ("0", "1"), ("NORMAL", "PNEUMONIA"), ("with_mask", "plain")])
def test_photos_with_the_same_names_in_two_classes_are_two_samples(folders):
    for folder in folders:
        layouts.with_companions(DATA / folder, "{}.jpg", ["{}.jpg.md5"])
    dataset = find().dataset
    assert (dataset.samples, dataset.companions) == (2 * SAMPLES, ())


@pytest.mark.parametrize("names", [("{}.jpg", "{}.txt", "{}.json"), ("cat.{}.jpg",)])
def test_a_tar_that_webdataset_would_misread_is_counted_by_its_photos_with_a_warning(names):
    members = [(name.format(n), photo(n) if "jpg" in name else b"{}") for n in range(SAMPLES) for name in names]
    random.Random(0).shuffle(members)
    put(DATA / "0.tar", tar(members))
    dataset = find().dataset
    assert (dataset.samples, [each.code for each in dataset.notices]) == (SAMPLES, ["tar-order"])


@pytest.mark.parametrize("count", [SAMPLES, 900])
@pytest.mark.parametrize("order", ["by kind", "labels first", "shuffled"])
@pytest.mark.parametrize(
    "names",
    [("{}.jpg", "{}.txt"), ("images/{}.jpg", "masks/{}.png"), ("{}.png", "{}_mask.png"), ("{}.png", "{}.mask.png")],
)
def test_a_tars_members_may_come_in_any_order(names, order, count):
    members = [(name.format(n), NOISE[: 3000 if name == names[0] else 9]) for name in names for n in range(count)]
    if order == "shuffled":
        random.Random(0).shuffle(members)
    put(DATA / "0.tar", tar(members[::-1] if order == "labels first" else members))
    dataset = find().dataset
    assert (dataset.samples, [each.code for each in dataset.notices]) == (count, ["tar-order"])
    assert bool(dataset.sample_bytes) == (count > SAMPLES and order != "shuffled")


@pytest.mark.parametrize(
    "names", [["{}.png", "{}.mask.png", "{}.txt"], ["a{}.jpg", "b{}.png"], ["0/{}.jpg", "1/{}.jpg"]]
)
def test_a_tar_in_order_is_left_to_webdatasets_rule(names):
    put(DATA / "0.tar", tar((name.format(n), b"1") for n in range(700) for name in names))
    dataset = find().dataset
    assert (dataset.samples, dataset.notices) == (700 if len(names) == 3 else 1400, ())


@pytest.mark.parametrize("places", [["data/images/train"], ["images", "labels"]])
def test_labels_are_found_from_the_folder_that_yolo_is_given(places):
    for folder in (DATA, Path()):
        layouts.with_companions(folder, "images/train/{}.jpg", ["labels/train/{}.txt"])
    dataset = find_dataset(places, ignore).dataset
    assert (dataset.samples, dataset.companion_files) == (SAMPLES, SAMPLES)
    assert find_dataset(places[:1], ignore, SampleOptions("images")).dataset.companions == ()


def test_labels_and_checksums_are_no_samples_though_each_file_is_said_to_be_one():
    for number in range(SAMPLES):
        for suffix, content in {"dat": NOISE, "json": b"{}", "dat.md5": b"0"}.items():
            put(DATA / f"{number}.{suffix}", content)
    dataset = find(format="files").dataset
    assert (dataset.samples, dataset.companion_files) == (SAMPLES, SAMPLES)


def test_a_training_script_is_no_training_part():
    layouts.with_companions(DATA, "test_images/{}.jpg", [])
    put(DATA / "train.py", b"pass")
    assert find().dataset.samples == SAMPLES


def test_held_out_archives_and_empty_ones_are_neither_samples_nor_damage():
    for name, count in {"train_images_0": 30, "train_images_1": 10, "train_images_2": 0, "val_images": 5}.items():
        put(DATA / f"{name}.tar.gz", gzip.compress(tar((f"{n}.jpg", photo(n)) for n in range(count))))
    assert (find().dataset.samples, all_damage()) == (SAMPLES, [])


@pytest.mark.parametrize("ending", ["2017", "_images"])
def test_held_out_folders_are_left_out_at_any_depth(ending):
    for name in (f"train{ending}", f"val{ending}", f"test{ending}"):
        layouts.with_companions(DATA / "coco" / name, name[0] + name[1] + "{}.jpg", [])
    assert find().dataset.samples == SAMPLES


def test_a_hub_cache_and_a_tables_bookkeeping_are_not_more_rows():
    for name, rows in {"train-00000": SAMPLES, "test-00000": 7}.items():
        put(DATA / f"blobs/{rows}abc", parquet(layouts.photo_table(rows)))
        (DATA / "snapshots/abc").mkdir(parents=True, exist_ok=True)
        (DATA / f"snapshots/abc/{name}.parquet").symlink_to(f"../../blobs/{rows}abc")
    put(DATA / "snapshots/abc/_metadata", parquet(layouts.photo_table(3)))
    assert (find().dataset.samples, all_damage()) == (SAMPLES, [])


def test_the_first_of_a_rows_images_can_be_decoded():
    put(DATA / "0.parquet", parquet(pa.Table.from_pylist([{"images": [{"bytes": photo(), "path": None}]}])))
    assert find().dataset.image_feature == "images.bytes"


NOISE = np.random.default_rng(0).bytes(300_000)
UNCLEAR = {
    "unknown shards": {f"chunk-0-{n}.bin": NOISE for n in range(8)},
    "a zarr array": {".zarray": b"{}", **{f"{n}.0.0": NOISE for n in range(20)}},
    "a zarr 3 array": {"zarr.json": b"{}", **{f"c/{n}/0": NOISE for n in range(20)}},
    "weights": {"model.bin": np.random.default_rng(0).normal(0, 0.02, 200_000).astype(np.float16).tobytes()},
    "a tar of tars": {"train.tar": tar((f"n{n}.tar", tar([("a.jpg", NOISE)])) for n in range(3))},
    "an array beside its labels": {"x.npy": npy(np.ones(200_000)), "y.npy": npy(np.arange(50_000) % 100)},
    "a list of sound files": {"train.jsonl": b'{"audio": "/speech/1.wav", "text": "yes"}\n' * 900},
    "an index beside its data": {"index.parquet": parquet(pa.table({"at": [0, 1]})), "all.dat": NOISE},
    "a delta table": {"_delta_log/0.json": b"{}", "part-0.parquet": parquet(layouts.photo_table(20))},
    "lerobot": {"meta/info.json": b"{}", "data/0.parquet": parquet(layouts.photo_table(20)), "videos/0.x": NOISE},
}


@pytest.mark.parametrize("kind", UNCLEAR)
def test_what_cannot_be_told_is_doubted_until_the_user_says(kind):
    for name, content in UNCLEAR[kind].items():
        put(DATA / name, content)
    assert "--sample-size" in find().dataset.unknown_sample.message
    told = find(sample_bytes=10_000).dataset
    assert (told.unknown_sample, told.samples) == (None, told.bytes // 10_000)
    assert told.bytes >= max(map(len, UNCLEAR[kind].values()))
    assert find(format="files").dataset.unknown_sample is None


@pytest.mark.parametrize("suffix", [".npz", ".flac", ".wav", ".nii.gz"])
def test_files_that_are_plainly_one_sample_each_are_not_doubted(suffix):
    for number in range(8):
        put(DATA / f"{number}{suffix}", NOISE)
    dataset = find().dataset
    assert (dataset.format, dataset.samples, dataset.unknown_sample) == ("files", 8, None)


@pytest.mark.parametrize(
    ("kind", "options", "fix"),
    [
        ("jsonl gzip", {"access": "random"}, "Use --access stream"),
        ("arrow", {"clip_s": 2}, "Drop --clip-seconds"),
        ("tokens", {"sequence_length": 10**7}, "lower --sample-size or --sequence-length"),
    ],
)
def test_an_option_that_does_not_fit_the_data_is_refused(kind, options, fix):
    SHARDED[kind](DATA)
    with pytest.raises(InputError, match=fix):
        find(**options)
