"""Whatever a dataset's files hold, our parsers give a result, damage or an `InputError`, and read a bounded amount."""

import gzip
import json
import os
import random
import struct
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedcheck import InputError
from feedcheck.base.progress import ignore
from feedcheck.datasets.find import find_dataset
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.formats import tfrecord as tfrecord_format
from feedcheck.datasets.verify import damage_in
from feedcheck.experiments.bench.load.safetensors import files_of_model, header_page, tensors_in
from tests import layouts
from tests.layouts import arrow_stream, parquet, photo, put, tar

DATA = Path("data")
ODD_VALUES = [None, True, -1, 0, 2**32, 10**30, 1.5, float("inf"), "", "\0", "x" * 300, "\ud800", "..", [], [[]], {}]
ODD_BYTES = [
    b"\0" * 4,
    b"\xff" * 4,
    b"\xff\xff\xff\x7f",
    b"\1\0\0\0",
    b"\xff" * 8,
    b"[" * 3000,
    b'"',
    b"\n",
    b"9" * 5000,
]


def manifests(name, write):
    def written(folder):
        for number in range(12):
            put(f"photos/{number}.jpg", photo(number))
        put(folder / name, write([{"image": f"photos/{number}.jpg", "label": number} for number in range(12)]))

    return written


def tfrecord(folder):
    records = (tfrecord_format.frame(tfrecord_format.encode({"v": b"x" * 90, "n": 1})) for _ in range(9))
    put(folder / "0.tfrecord", b"".join(piece for record in records for piece in record))


def tars(folder):
    for suffix in ("wav", "npy"):
        put(folder / f"{suffix}.0.tar", tar((f"{'é' * 30 * number}{number}.{suffix}", b"x") for number in range(4)))


WRITERS = {
    **{kind: layouts.SHARDED[kind] for kind in ("mds", "litdata", "megatron", "recordio", "tokens npy", "jsonl zstd")},
    "tfrecord": tfrecord,
    "tars": tars,
    "parquet": manifests("0.parquet", lambda rows: parquet(pa.Table.from_pylist(rows))),
    "arrow": manifests("0.arrow", lambda rows: arrow_stream(pa.Table.from_pylist(rows))),
    "jsonl": manifests("0.jsonl", lambda rows: "\n".join(map(json.dumps, rows)).encode()),
    "jsonl gzip": manifests("0.jsonl.gz", lambda rows: gzip.compress("\n".join(map(json.dumps, rows)).encode(), 0)),
    "json": manifests("0.json", lambda rows: json.dumps(rows).encode()),
    "csv": manifests("0.csv", lambda rows: "".join(f"{row['image']},{row['label']}\n" for row in rows).encode()),
}


def read_everything(folder):
    """Finds and verifies the dataset, and asks where some of its samples lie."""
    with suppress(InputError):
        dataset = find_dataset([str(folder)], ignore, tolerant=True).dataset
        assert dataset.samples > 0
        for at, size in enumerate(dataset.shard_sizes or ()):
            list(damage_in(dataset, at, ignore))
            if layout_of := format_named(dataset.format).layout:
                content = Path(dataset.files[at]).read_bytes()
                layout = layout_of(dataset.files[at], size, dataset.image_feature)
                for piece in range(min(layout.pieces, 50)):
                    extents = layout.extents(piece, lambda at, content=content: content[at.offset : sum(at)])
                    layout.fields([content[offset : offset + length] for offset, length in extents])


def garbled(content, random):
    """Headers and footers are hit most often, since that is where the structure is."""
    near = min(len(content) - 1, int(random.expovariate(1 / 150)))
    at = random.choice([near, near // 4 * 4, len(content) - 1 - near, random.randrange(len(content))])
    new = random.choice([*ODD_BYTES, random.randbytes(1), random.randbytes(4), None])
    return content[:at] if new is None else content[:at] + new + content[at + len(new) :]


def variants_of(value):
    """The JSON value with each of its parts replaced by each odd value. Of a list, only the first item is."""
    yield from ODD_VALUES
    if isinstance(value, dict):
        for key in value:
            yield {other: inner for other, inner in value.items() if other != key}
            yield from ({**value, key: inner} for inner in variants_of(value[key]))
    elif isinstance(value, list) and value:
        yield from ([inner, *value[1:]] for inner in variants_of(value[0]))


@pytest.mark.parametrize("kind", WRITERS)
def test_garbled_bytes_give_a_result_or_an_input_error(kind):
    WRITERS[kind](DATA)
    seeded, files = random.Random(kind), {path: path.read_bytes() for path in sorted(DATA.iterdir())}
    for _ in range(25):
        path = seeded.choice(list(files))
        path.write_bytes(garbled(files[path], seeded))
        read_everything(DATA)
        path.write_bytes(files[path])


@pytest.mark.parametrize("kind", ["mds", "litdata"])
def test_any_value_in_an_index_gives_a_result_or_an_input_error(kind):
    WRITERS[kind](DATA)
    for number, index in enumerate(variants_of(json.loads((DATA / "index.json").read_text()))):
        # The padding gives each index its own size, and so keeps them apart however coarse the clock is.
        (DATA / "index.json").write_text(json.dumps(index).ljust(1000 + number))
        with suppress(InputError):
            assert find_dataset([str(DATA)], ignore).dataset.samples in (layouts.SAMPLES // 2, layouts.SAMPLES)


@pytest.mark.parametrize("index", ["[" * 100_000, "[]", '{"shards": [{"raw_data": {"basename": "\\u0000"}}]}', "{"])
@pytest.mark.parametrize("kind", ["mds", "litdata"])
def test_a_malformed_index_is_named(kind, index):
    WRITERS[kind](DATA)
    (DATA / "index.json").write_text(index)
    with pytest.raises(InputError, match=r"data/index\.json: is not"):
        find_dataset([str(DATA)], ignore)


def test_any_value_among_an_mds_shards_columns_gives_a_result_or_an_input_error():
    for config in variants_of({"column_names": ["a"], "column_sizes": [4]}):
        text = json.dumps(config).encode()
        put(DATA / "0.mds", struct.pack("<III", 1, 12 + len(text), 16 + len(text)) + text + bytes(4))
        read_everything(DATA)


def check_tensors(content):
    put("model/a.safetensors", content)
    with open("model/a.safetensors", "rb") as file, suppress(InputError):
        assert all(
            8 < start <= end <= len(content) for start, end in tensors_in(file.name, file.fileno(), len(content))
        )
    os.remove("model/a.safetensors")


def test_any_value_in_a_safetensors_header_or_index_gives_a_result_or_an_input_error():
    for header in variants_of({"a": {"data_offsets": [0, 8]}, "__metadata__": {}}):
        text = json.dumps(header).encode()
        check_tensors(len(text).to_bytes(8, "little") + text + bytes(8))
    for index in variants_of({"weight_map": {"a": "a.safetensors"}}):
        put("model/model.safetensors.index.json", json.dumps(index).encode())
        with suppress(InputError):
            assert all(path is None or path.startswith("model/") for path in files_of_model("model"))


@given(st.randoms(use_true_random=True))
def test_a_garbled_safetensors_header_gives_its_tensors_or_an_input_error(seeded):
    check_tensors(garbled(header_page(1 << 14).ljust(1 << 14), seeded))
