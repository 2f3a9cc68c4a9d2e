"""Layouts in which a sample could be taken for a fraction of itself, and ordinary ones that resemble them."""

import gzip
import io
import json
import pydoc_data.topics
import re
import shutil
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import feedcheck
from feedcheck import InputError
from feedcheck.base.progress import ignore
from feedcheck.datasets import path_tables
from feedcheck.datasets.find import find_dataset
from feedcheck.datasets.model import SampleOptions
from tests import layouts
from tests.brief import run_briefly
from tests.layouts import SAMPLES, arrow_stream, npy, parquet, photo, put, tar
from tests.support import files_in

DATA = Path("data")


def find(place=DATA, **options):
    return find_dataset([str(place)], ignore, SampleOptions(**options)).dataset


def codes(dataset):
    return [notice.code for notice in dataset.notices]


def bytes_in(folder):
    return sum(path.stat().st_size for path in files_in(folder))


def scene(seed, shift=0, size=(96, 64), dimmed=1.0):
    """A smooth picture, seen through a window that `shift` moves."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 8, 3)) * dimmed
    wide = Image.fromarray(coarse.astype(np.uint8)).resize((size[0] + 40, size[1]), Image.Resampling.BICUBIC)
    wide.crop((shift, 0, shift + size[0], size[1])).save(out := io.BytesIO(), "JPEG")
    return out.getvalue()


def noise_photos(patterns, count=20):
    """Unrelated pictures of one size, so that only their names can tell anything."""
    for at, pattern in enumerate(patterns):
        for number in range(count):
            put(DATA / pattern.format(number + 1, id=f"{zlib.crc32(bytes([number])):08x}"), photo(at * count + number))


def tiles(count):
    return np.random.default_rng(0).integers(0, 4000, (count, 8, 64, 64), np.uint16)


def test_litdata_chunks_of_16_bit_pixels_have_the_samples_that_their_index_lists():
    layouts.litdata_chunks(DATA, [struct.pack("<I", tile.nbytes) + tile.tobytes() for tile in tiles(20)], ["numpy"])
    dataset = find()
    assert (dataset.format, dataset.samples, dataset.unknown_sample) == ("litdata", 20, None)
    assert dataset.mean_sample_bytes == pytest.approx(2 * 8 * 64 * 64, rel=0.001)
    (DATA / "index.json").unlink()
    with pytest.raises(InputError, match=r"index\.json: is gone"):
        find()


def test_litdata_chunks_that_are_compressed_are_counted_from_their_index():
    layouts.litdata(DATA)
    index = json.loads((DATA / "index.json").read_text())
    for entry in index["chunks"]:
        plain, entry["filename"] = DATA / entry["filename"], entry["filename"].replace(".bin", ".zstd.bin")
        put(DATA / entry["filename"], pa.compress(plain.read_bytes(), "zstd", asbytes=True))
        plain.unlink()
    index["config"]["compression"] = "zstd"
    (DATA / "index.json").write_text(json.dumps(index))
    dataset = find()
    assert (dataset.format, dataset.samples, dataset.image_feature) == ("litdata", SAMPLES, None)


def test_a_sample_of_litdata_tokens_is_a_sequence():
    documents = [layouts.token_ids(3000).tobytes()] * SAMPLES
    layouts.litdata_chunks(DATA, documents, ["no_header_numpy:5"], item_loader="TokensLoader")
    assert find(sequence_length=1000).mean_sample_bytes == pytest.approx(2000, rel=0.01)


def smooth_numbers(most):
    wave = np.cumsum(np.random.default_rng(0).normal(size=300_000)) % 200
    return (np.abs(wave - 100) * most / 100).astype(np.uint16)


NO_TOKENS = {
    "12-bit noise": {"0.bin": tiles(10).tobytes()},
    "16-bit pixels": {"0.bin": smooth_numbers(60_000)[np.argmax(smooth_numbers(60_000) < 3000) :].tobytes()},
    "offsets": {"0.npy": npy(np.arange(100_000) * 5)},
    "rows of features": {"0.bin": np.random.default_rng(0).integers(0, [9, 300, 90_000], (50_000, 3)).tobytes()},
    "an unknown index": {"0.bin": layouts.token_ids(200_000).tobytes(), "0.idx": bytes(range(200))},
}


@pytest.mark.parametrize("kind", NO_TOKENS)
def test_numbers_are_tokens_only_if_they_look_like_text_or_the_user_says_so(kind):
    for name, content in NO_TOKENS[kind].items():
        put(DATA / name, content)
    assert find().format == "files" and "--format tokens" in find().unknown_sample.message
    assert (find(format="tokens").format, find(format="tokens").unknown_sample) == ("tokens", None)


@pytest.mark.parametrize("token", [r"[\s\S]", r"\w+|\S"])
def test_real_text_is_tokens_even_with_a_small_vocabulary(token):
    words = re.findall(token, " ".join(pydoc_data.topics.topics.values()))
    put(DATA / "train.bin", np.tile(np.unique(words, return_inverse=True)[1], 2).astype(np.uint16).tobytes())
    assert (find().format, find().unknown_sample) == ("tokens", None)


def shard_sets(members_by_set, key="utt{part}-{number}"):
    for name, (suffixes, size) in members_by_set.items():
        for part in range(2):
            keys = [key.format(part=part, number=number) for number in range(SAMPLES // 2)]
            members = ((f"{each}.{x}", bytes(size if x == suffixes[0] else 2)) for each in keys for x in suffixes)
            put(DATA / name.format(part), tar(members))


@pytest.mark.parametrize(
    "sets",
    [
        {"recording.{:06}.tar": (["wav", "json"], 9000), "features.{:06}.tar": (["npy", "json"], 5000)},
        {"recording.{:06}.tar": (["wav", "json"], 9000), "enhanced.{:06}.tar": (["wav", "json"], 9000)},
        {"rgb/{}.tar": (["jpg"], 9000), "surface/{}.tar": (["png"], 4000), "caption/{}.tar": (["json"], 90)},
        {"s1/{}.tar": (["wav"], 9000), "s2/{}.tar": (["wav"], 9000)},
        {"cam0/{}.tar": (["jpg"], 9000), "cam1/{}.tar": (["jpg"], 9000)},
    ],
)
def test_tars_with_the_same_keys_hold_parts_of_the_same_samples(sets):
    shard_sets(sets)
    dataset = find()
    assert (dataset.samples, codes(dataset)) == (SAMPLES, ["parallel-shards"])
    assert dataset.mean_sample_bytes == pytest.approx(bytes_in(DATA) / SAMPLES, abs=1)
    assert find(sample_files=1).samples == len(sets) * SAMPLES


@pytest.mark.parametrize("names", [("cc/{}.tar", "web/{}.tar"), ("part0/{}.tar", "part1/{}.tar")])
def test_two_whole_datasets_that_both_count_from_zero_stay_apart(names):
    shard_sets(dict.fromkeys(names, (["jpg", "txt"], 9000)), key="{part}{number:04}")
    assert (find().samples, codes(find())) == (2 * SAMPLES, [])


@pytest.mark.parametrize(("other", "samples"), [("caption", SAMPLES), ("image", 2 * SAMPLES)])
def test_tables_with_as_many_rows_are_parts_of_the_same_samples_if_their_columns_differ(other, samples):
    for folder, column in {"one": "image", "two": other}.items():
        table = pa.table({"id": range(SAMPLES), column: list(map(photo, range(SAMPLES)))})
        put(DATA / folder / "0.parquet", parquet(table))
    assert find().samples == samples


def test_as_many_records_in_another_format_may_be_parts_of_the_same_samples():
    shard_sets({"sound.{}.tar": (["wav"], 30_000)})
    put(DATA / "faces.parquet", parquet(layouts.photo_table(SAMPLES)))
    assert "--format parquet" in find().unknown_sample.message and find(format="parquet").unknown_sample is None


def test_rows_and_their_labels_in_two_hdf5_files_are_one_sample():
    DATA.mkdir()
    for name, array in {"x": tiles(SAMPLES), "y": np.arange(SAMPLES)}.items():
        with pytest.importorskip("h5py").File(DATA / f"train_{name}.h5", "w") as file:
            file[name] = array
    assert find().samples == SAMPLES


def test_two_databases_with_the_same_keys_hold_pairs():
    DATA.mkdir()
    for name in ("wet.lmdb", "dry.lmdb"):
        layouts.lmdb(DATA / name)
    assert find().samples == SAMPLES


def as_csv(rows, delimiter=",", encoding="utf-8"):
    lines = [delimiter.join(map(str, cells)) for cells in (rows[0], *(row.values() for row in rows))]
    return "\r\n".join(lines).encode(encoding)


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def as_images(rows):
    """As Hugging Face's `imagefolder` caches them."""
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    return pa.table({key: pa.array([{"path": row[key]} for row in rows], kind) for key in rows[0] if key != "label"})


TABLES = {
    "train.arrow": lambda rows: arrow_stream(as_images(rows)),
    "train.parquet": lambda rows: parquet(pa.Table.from_pylist(rows)),
    "train.jsonl": as_lines,
    "train.jsonl.gz": lambda rows: gzip.compress(as_lines([{"recording": {"sources": [row]}} for row in rows])),
    "train.json": lambda rows: json.dumps(rows, indent=1).encode(),
    "train.csv": as_csv,
    "excel.csv": lambda rows: as_csv(rows, ";", "utf-8-sig"),
    "train.tsv": lambda rows: as_csv(rows, "\t", "utf-16"),
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize(("start", "columns"), [("{cwd}/data/photos/", 1), ("photos/", 2), ("", 1)])
def test_a_row_of_paths_costs_the_files_that_it_names(name, start, columns):
    noise_photos(["photos/é{}.jpg"], SAMPLES)
    paths = [f"{start.format(cwd=Path.cwd())}é{number + 1}.jpg" for number in range(SAMPLES)]
    rows = [
        {"label": 1, **dict(zip("ab", paths[at : at + columns], strict=False))} for at in range(0, SAMPLES, columns)
    ]
    put(DATA / "tables" / name, TABLES[name](rows))
    for place in [DATA / "tables", DATA] if columns > 1 else [DATA / "tables"]:
        dataset = find(place)
        assert (dataset.format, dataset.unknown_sample, codes(dataset)) == ("images", None, ["table-of-paths"])
        assert dataset.mean_sample_bytes == pytest.approx(bytes_in(DATA / "photos") / len(rows), abs=1)


@pytest.mark.parametrize("is_copied", [True, False])
def test_absolute_paths_lead_to_the_copy_on_the_tables_own_storage_if_there_is_one(is_copied):
    noise_photos(["photos/{}.jpg"])
    rows = [{"image": str(path.resolve())} for path in files_in(DATA)]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as mount:
        put(f"{mount}/cache/0.arrow", arrow_stream(as_images(rows)))
        if is_copied:
            shutil.copytree(DATA / "photos", f"{mount}/photos")
        dataset = find(f"{mount}/cache")
    assert (dataset.samples, dataset.files[0].startswith(mount)) == (20, is_copied)
    assert is_copied or "not on the table's mount" in dataset.sample_is


def test_a_table_that_was_moved_with_its_files_is_followed_past_a_bad_row():
    noise_photos(["photos/{}.jpg"])
    names = [*(f"{number + 1}.jpg" for number in range(20)), "1.jpg/2.jpg"]
    put(DATA / "tables/train.csv", as_csv([{"file": f"/old/home/photos/{name}"} for name in names]))
    found = find_dataset([str(DATA / "tables")], ignore)
    assert (found.dataset.samples, len(found.damaged)) == (20, 1)
    assert "/old/home/ was replaced by" in found.dataset.notices[0].message


def test_lost_files_are_not_taken_for_their_namesakes_in_another_folder():
    noise_photos(["thumbnails/{}.jpg"])
    put(DATA / "tables/0.jsonl", as_lines([{"file": f"/elsewhere/img/{number + 1}.jpg"} for number in range(20)]))
    assert "/elsewhere/img/" in find(DATA / "tables").unknown_sample.message


def test_the_rows_alone_count_only_if_the_user_says_so():
    noise_photos(["{}.jpg"])
    put("table/0.arrow", arrow_stream(as_images([{"image": str(path.resolve())} for path in files_in(DATA)])))
    assert (find("table", format="arrow").format, find("table", sample_files=1).format) == ("images", "arrow")


@pytest.mark.parametrize("name", ["train.arrow", "train.parquet", "train.jsonl.gz"])
@pytest.mark.parametrize(
    "path",
    [
        *("/gone/{}.jpg", "https://example.invalid/{}.jpg?w=9", "zip://{}.wav::a.zip"),
        *("v/{}", "https://example.invalid/get?id={}", "/gone/{}", "gone/clip{}/", "D:\\frames\\{}"),
    ],
)
def test_paths_that_cannot_be_followed_leave_the_sample_in_doubt(name, path):
    for number in range(SAMPLES):
        Path(f"v/{number}").mkdir(parents=True)
    put(DATA / name, TABLES[name]([{"file": path.format(number)} for number in range(SAMPLES)]))
    assert "--sample-files 1" in find().unknown_sample.message and find(sample_files=1).unknown_sample is None


def noise_bytes(number, size):
    return np.random.default_rng(number).bytes(size)


@pytest.mark.parametrize(
    ("path", "cell"),
    [
        ("/gone/{}.jpg", lambda number: noise_bytes(number, 64)),
        ("/gone/{}.jpg", lambda number: noise_bytes(number, 3000)),
        ("https://example.invalid/{}", lambda number: noise_bytes(number, 64)),
        ("/gone/{}.mp4", photo),
    ],
)
def test_a_checksum_an_embedding_or_a_preview_is_not_the_file_that_its_row_names(path, cell):
    rows = [{"file": path.format(number), "other": cell(number)} for number in range(SAMPLES)]
    put(DATA / "0.parquet", parquet(pa.Table.from_pylist(rows)))
    assert "name other files" in find().unknown_sample.message


@pytest.mark.parametrize(
    ("row", "is_doubted"),
    [
        ({"url": "https://example.invalid/news/{}", "text": "A line of news, {}. " * 20}, False),
        ({"path": "/home/src/{}.py", "content": "x = {}\n" * 60}, False),
        ({"id": "a{}", "day": "2024/01/{}", "topic": "/Arts/Music", "text": "Yes and/or no, {}."}, False),
        ({"url": "https://example.invalid/{}", "text": "A cat, {}."}, True),
        ({"image_url": "https://example.invalid/{}", "text": "A long caption, {}. " * 80}, True),
        ({"frame_dir": "vid{}"}, True),
        ({"value": "Picture 1: <img>/gone/{}.jpg</img> What is it?"}, True),
        ({"top_image": "https://example.invalid/{}.jpg", "text": "An article, {}. " * 300}, False),
    ],
)
def test_a_documents_origin_is_no_file_to_fetch_but_a_captions_is(row, is_doubted):
    rows = [{key: text.replace("{}", str(number)) for key, text in row.items()} for number in range(SAMPLES)]
    put(DATA / "0.jsonl", as_lines(rows))
    assert bool(find().unknown_sample) == is_doubted


LONG_TABLES = {
    **{name: TABLES[name] for name in ("train.parquet", "train.jsonl", "train.jsonl.gz", "train.json", "train.csv")},
    "train.arrow": lambda rows: arrow_stream(pa.Table.from_pylist(rows)),
    "padded.jsonl": lambda rows: as_lines([row | {"text": "a b " * 100} for row in rows]),
}


@pytest.mark.parametrize("name", LONG_TABLES)
def test_paths_are_found_after_many_rows_of_text(name):
    noise_photos(["photos/{}.jpg"])
    rows = [{"text": "Hello", "file": "" if at < 2500 else f"photos/{at % 20 + 1}.jpg"} for at in range(3000)]
    put(DATA / "tables" / name, LONG_TABLES[name](rows))
    assert find(DATA / "tables").mean_sample_bytes == pytest.approx(bytes_in(DATA / "photos") / 20)


def test_paths_are_found_in_the_last_of_many_shards():
    for part in range(20):
        rows = [{"image": f"/gone/{number}.jpg"} if part == 19 else {"text": "Hello"} for number in range(SAMPLES)]
        put(DATA / f"{part:02}.jsonl", as_lines(rows))
    assert "19.jsonl name other files" in find().unknown_sample.message


def test_small_records_that_name_photos_are_doubted_in_any_format():
    paths = [b"/photos/%04d.jpg" % number for number in range(SAMPLES)]
    layouts.litdata_chunks(DATA, [struct.pack("<I", len(path)) + path for path in paths], ["str"])
    assert "/photos/00" in find().unknown_sample.message


@pytest.mark.parametrize("origin", ["data/{}.jpg", "/gone/{}.jpg"])
def test_a_row_that_holds_its_photo_is_not_followed_to_its_origin(origin):
    noise_photos(["{}.jpg"])
    names = [origin.format(number + 1) for number in range(20)]
    rows = [{"image": {"bytes": photo(at), "path": name}, "file": name} for at, name in enumerate(names)]
    put("table/0.parquet", parquet(pa.Table.from_pylist(rows)))
    assert (find("table").format, find("table").unknown_sample) == ("parquet", None)


def test_a_table_of_a_few_pairs_does_not_replace_the_photos_beside_it():
    noise_photos(["{}.jpg"], SAMPLES)
    put(DATA / "pairs.csv", as_csv([{"a": f"{number}.jpg", "b": f"{number + 5}.jpg"} for number in range(1, 6)]))
    assert (find().samples, codes(find())) == (SAMPLES, [])


def test_a_very_long_table_is_followed_only_so_far_and_says_so(monkeypatch):
    monkeypatch.setattr(path_tables, "MOST_PATHS", 15)
    noise_photos(["{}.jpg"])
    put("train.csv", as_csv([{"file": path} for path in files_in(DATA)]))
    assert "first 15 paths" in find("train.csv").notices[0].message


@pytest.mark.parametrize(
    "patterns",
    [
        ["rainy/{}.jpg", "clear/{}.jpg"],
        ["wet/city1_x{}.jpg", "dry/city1_x{}.jpg"],
        ["wet/{:04}.jpg", "dry/{:04}.jpg"],
        ["A/x/{}.jpg", "B/x/{}.jpg", "C/x/{}.jpg"],
        ["rain/rain-{:03}.jpg", "norain/norain-{:03}.jpg"],
        ["{:03}_day.jpg", "{:03}_night.jpg"],
        ["{:03}/day.jpg", "{:03}/night.jpg"],
        [f"tile{{:03}}/{number}.jpg" for number in range(4)],
        [f"cam{number}/{{}}.jpg" for number in range(6)],
        [f"{name}/{{id}}.jpg" for name in ("person", "cloth", "pose", "parse")],
        [f"{name}/{{id}}.wav" for name in ("mix", "s1", "s2")],
        ["s1/{}.jpg", "s2/{}.jpg"],
        [f"B{{:02}}_s1_w{number}.jpg" for number in range(1, 7)],
        [f"chair/chair_{{:04}}_{number:03}.jpg" for number in range(12)],
        [f"train_{band}/{band}_patch_{{}}.jpg" for band in ("red", "green", "blue", "nir")],
        [f"{name}/{{:05}}_00.jpg" for name in ("cloth", "image", "agnostic", "openpose")],
        [f"CAM_{side}/n15_{side}_{at + 1}{{:03}}7.jpg" for at, side in enumerate(("FRONT", "BACK", "LEFT"))],
        ["anchor/{}.jpg", "positive/{}.jpg", "negative/{}.jpg"],
        ["positive/{id}.jpg", "negative/{id}.jpg"],
        [f"{number}/{{id}}_0.jpg" for number in range(5)],
    ],
)
def test_files_that_are_named_alike_are_one_sample_unless_the_user_says_otherwise(patterns):
    noise_photos(patterns)
    dataset = find()
    assert (dataset.samples, dataset.unknown_sample, codes(dataset)) == (20, None, ["paired-files"])
    assert dataset.mean_sample_bytes == pytest.approx(bytes_in(DATA) / 20, abs=1)
    assert find(sample_files=1).samples == 20 * len(patterns)


def arrays_in(folders, name="{number}.npy", length=lambda folder, number: 500):
    for at, folder in enumerate(folders):
        for number in range(30):
            values = np.frombuffer(noise_bytes([at, number], length(at, number)), np.uint8)
            put(DATA / folder / name.format(number=number, id=7919 * number), npy(values))


@pytest.mark.parametrize("name", ["{number}.npy", "patient_{id:07}.npy", "{number}.wav"])
@pytest.mark.parametrize("folders", ["t1 t2", "t1 t2 flair t1ce", "bass drums vocals other", "query positive"])
def test_like_named_arrays_and_sounds_are_one_sample_where_nothing_shows_otherwise(folders, name):
    arrays_in(folders.split(), name)
    assert (find().samples, codes(find())) == (30, ["paired-files"])


@pytest.mark.parametrize(("are_stems", "samples"), [(True, 30), (False, 120)])
def test_sounds_of_unrelated_lengths_are_of_different_classes(are_stems, samples):
    lengths = np.random.default_rng(0).integers(500, 3000, (4, 30))
    arrays_in("abcd", "{number}.wav", lambda folder, number: lengths[0 if are_stems else folder, number])
    assert find().samples == samples


@pytest.mark.parametrize("folders", ["0 1 2", "class_a class_b", "yes no", "part-0 part-1"])
def test_arrays_in_class_folders_need_no_flag(folders):
    arrays_in(folders.split())
    assert (find().samples, codes(find())) == (30 * len(folders.split()), [])


def test_any_two_pictures_that_are_alike_make_their_group_one_sample():
    for at, folder in enumerate("abcd"):
        for number in range(12):
            put(DATA / f"{folder}/{number}.jpg", scene([min(at, 2), number], dimmed=1 - at / 6))
    assert find().samples == 12


def test_many_folders_of_unrelated_pictures_are_classes_and_the_other_reading_is_named():
    noise_photos([f"{name}/{{}}.jpg" for name in "abcd"])
    assert find().samples == 80 and "--sample-files" in find().sample_is


@pytest.mark.parametrize("channels", [1, 4])
def test_an_nnunet_case_is_its_channels_and_its_labels(channels):
    for case in range(20):
        names = [f"imagesTr/case_{case:03}_{channel:04}" for channel in range(channels)]
        for at, name in enumerate([*names, f"labelsTr/case_{case:03}"]):
            put(DATA / f"{name}.nii.gz", gzip.compress(noise_bytes([case, at], 3000)))
    assert find().mean_sample_bytes == pytest.approx(bytes_in(DATA) / 20, abs=1)


def test_photos_that_are_counted_within_each_person_are_separate():
    names = [f"{person:04}_{number:02}.jpg" for person in range(30) for number in range(1 + person % 4)]
    for at, name in enumerate(names):
        put(DATA / name, photo(at))
    assert find().samples == len(names)


def test_words_that_mostly_the_same_speakers_say_are_classes():
    arrays_in(["yes", "no", "up"], "{id:08}_nohash_0.wav")
    (DATA / "up/00000000_nohash_0.wav").unlink()
    assert find().samples == 89


def test_two_photos_and_their_mask_are_one_sample():
    noise_photos(["A/{}.jpg", "B/{}.jpg", "label/{}.jpg"])
    assert (find().samples, find().bytes) == (20, bytes_in(DATA))


def test_pictures_of_the_same_scene_are_one_sample_whatever_their_folders_are_called():
    for folder in range(5):
        for number in range(12):
            put(DATA / f"{folder}/{number}.jpg", scene(number, dimmed=1 - folder / 6))
    assert find().samples == 12


@pytest.mark.parametrize(
    "patterns",
    [
        [f"n0144076{number}/{{:04}}.jpg" for number in range(3)],
        [f"n0144076{number}/n0144076{number}_{{}}.JPEG" for number in range(2)],
        [f"{name}/{{:04}}.jpg" for name in ("daisy", "rose", "tulip", "lily")],
        [f"{name}/{name}_{{}}.jpg" for name in ("rain", "sun", "fog", "snow")],
        ["cats/{:04}.jpg", "dogs/{:04}.jpg"],
        ["real/{}.jpg", "fake/{}.jpg"],
        ["0/{}.jpg", "1/{}.jpg"],
        ["cat.{}.jpg", "dog.{}.jpg"],
        ["train/class_a/img_{:05}.jpg", "train/class_b/img_{:05}.jpg"],
        ["a/airport/{:08}.jpg", "a/attic/{:08}.jpg", "b/bar/{:08}.jpg", "b/barn/{:08}.jpg", "c/cave/{:08}.jpg"],
        ["{:06}.jpg"],
    ],
)
def test_class_folders_need_no_flag_even_with_numbered_photos(patterns):
    noise_photos(patterns)
    dataset = find()
    assert (dataset.samples, dataset.unknown_sample, codes(dataset)) == (20 * len(patterns), None, [])


def test_two_classes_of_any_name_are_told_from_pairs_by_the_shapes_of_their_photos():
    random = np.random.default_rng(0)
    for at, folder in enumerate(["hotdog", "other"]):
        for number in range(20):
            put(DATA / f"{folder}/{number}.jpg", scene([at, number], size=tuple(random.integers(50, 150, 2).tolist())))
    assert (find().samples, find().unknown_sample) == (40, None)


@pytest.mark.parametrize(
    "pattern",
    [
        "rawframes/class{odd}/vid{video:03}/img_{{:05}}.jpg",
        "{video}/frame{{:04}}.jpg",
        "v_Archery_g0{video}/{{}}.jpg",
        "kind_{odd}x/g0{video}_c01/{{:04}}.jpg",
        "1{video}/img_{{:05}}.jpg",
        "episode{video}_{{:03}}.jpg",
        "patient{video}/1-{{:03}}.dcm",
    ],
)
def test_the_frames_of_videos_are_no_samples_until_the_user_says_how_many_make_one(pattern):
    noise_photos([pattern.format(video=video, odd=video % 2) for video in range(4)], 16)
    assert "--sample-files with its number of frames" in find().unknown_sample.message
    clips, frames = find(sample_files=8), find(sample_files=1)
    assert (clips.unknown_sample, clips.samples, frames.unknown_sample, frames.samples) == (None, 8, None, 64)


def test_frames_are_known_by_their_likeness_whatever_their_names():
    for at, folder in enumerate(["alley", "bamboo", "cave", "market", "temple"]):
        for number in range(16):
            put(DATA / f"{folder}/{5 * number:05}.jpg", scene(at, shift=number))
    assert "frames of a video" in find().unknown_sample.message


def test_frames_in_a_tar_are_doubted_too():
    put(DATA / "0.tar", tar((f"vid{video}/{number:04}.jpg", photo()) for video in range(4) for number in range(16)))
    assert "frames of a video" in find().unknown_sample.message and find(sample_files=16).samples == 4


def test_one_folder_of_labelled_frames_is_a_dataset_for_detection():
    layouts.with_companions(DATA, "images/frame_{}.jpg", ["labels/frame_{}.txt"])
    assert (find().samples, find().unknown_sample) == (SAMPLES, None)


@pytest.mark.parametrize(("array", "is_copy"), [(np.ones((96, 128, 3), np.uint8), True), (np.ones((96, 128)), False)])
def test_a_photos_cached_copy_is_read_in_its_place_but_a_depth_map_with_it(array, is_copy):
    layouts.with_companions(DATA, "images/{}.jpg", ["labels/{}.txt"])
    photos, labels = bytes_in(DATA / "images"), bytes_in(DATA / "labels")
    for number in range(SAMPLES):
        put(DATA / f"images/{number:04}.npy", npy(array))
    arrays = SAMPLES * len(npy(array))
    for place in (DATA, DATA / "images"):
        dataset = find(place)
        assert (dataset.samples, dataset.unknown_sample) == (SAMPLES, None)
        assert dataset.bytes == arrays + labels + photos * (not is_copy)
    assert find(format="images").bytes == photos + labels + arrays * (not is_copy)


def test_a_parquet_footer_that_says_no_rows_gives_way_to_the_row_groups():
    content = parquet(pa.table({"text": list("abcdef")}))
    # In the footer, the number of rows is the 64-bit field before the list of row groups.
    assert content.count(b"\x16\x0c\x19\x1c") == 1
    put(path := DATA / "0.parquet", content.replace(b"\x16\x0c\x19\x1c", b"\x16\x00\x19\x1c"))
    assert (pq.read_metadata(path).num_rows, pq.ParquetFile(path).read().num_rows, find().samples) == (0, 6, 6)


def test_frames_give_no_verdict_no_pass_and_no_size_until_their_clip_is_known():
    noise_photos([f"vid{video}/{{:04}}.jpg" for video in range(4)], 16)
    run = feedcheck.run(DATA, gpus=1, gpu_rate=1, batch_size=1, out="run", progress=False)
    assert (run.verdict, list(run.points)) == ("inconclusive", [])
    with pytest.raises(InputError, match=r"^run: "):
        feedcheck.size(demand_from="run")
    Path("spec.toml").write_text(
        'data = "data"\n[[check]]\nname = "fed"\ngpus = 1\ngpu_rate = 9\nbatch_size = 1\nmin_utilization = 0.1'
    )
    assert feedcheck.accept("spec.toml", progress=False).outcome == "inconclusive"
    told = run_briefly(DATA, gpus=1, gpu_rate=20, batch_size=1, sample_files=8, duration=0.3)
    assert told.dataset.mean_sample_bytes == pytest.approx(bytes_in(DATA) / 8, abs=1)
