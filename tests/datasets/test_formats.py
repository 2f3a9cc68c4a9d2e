"""Our parsers, against the formats' own libraries and against damage."""

import gzip
import io
import struct
import tarfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedcheck
from feedcheck.base.progress import ignore
from feedcheck.datasets.find import find_dataset
from feedcheck.datasets.formats import tfrecord
from feedcheck.datasets.model import Damage, Dataset
from feedcheck.datasets.shards import splitter_of
from tests.brief import run_briefly
from tests.support import files_in

NAMES = st.lists(st.sampled_from(["a", "b", "é", ".", "/", "_", "x" * 60]), min_size=1, max_size=6).map("".join)
MEMBERS = st.lists(st.tuples(NAMES, st.binary(max_size=600)), max_size=6, unique_by=lambda member: member[0])


def framed(payloads):
    return b"".join(piece for payload in payloads for piece in tfrecord.frame(payload))


def tarred(members, format=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=format) as tar:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return out.getvalue()


def split(format, data, chunk_bytes, zipped=False):
    splitter = splitter_of(Dataset(format, ["shard"], len(data), 1, True, gzip=zipped), "shard", len(data))
    splitter.collected = []
    chunks = (memoryview(data)[at : at + chunk_bytes] for at in range(0, len(data), chunk_bytes))
    return [size for chunk in chunks for size in splitter.feed(chunk)] + splitter.end(), splitter.collected


def count_with_own_library(kind, files):
    if kind.startswith("tfrecord"):
        return sum(1 for _ in pytest.importorskip("tensorflow").data.TFRecordDataset(files, "GZIP"))
    if kind.startswith("webdataset"):
        return sum(1 for _ in pytest.importorskip("webdataset").WebDataset(files, shardshuffle=False))
    return sum(pq.read_table(path).num_rows if kind == "parquet" else np.load(path)["x"].size > 0 for path in files)


@pytest.mark.parametrize("kind", ["tfrecord gzip", "webdataset", "webdataset gzip", "parquet", "files"])
def test_counts_and_bytes_agree_with_the_formats_own_library(small, kind):
    files, dataset = files_in(small(kind)), find_dataset([str(small(kind))], ignore).dataset
    assert (dataset.format, dataset.gzip, dataset.exact) == (kind.split()[0], "gzip" in kind, True)
    assert dataset.samples == count_with_own_library(kind, list(map(str, files)))
    assert dataset.bytes == sum(path.stat().st_size for path in files) == pytest.approx(4e6, rel=0.35)


@given(st.lists(st.binary(max_size=60), max_size=8), st.integers(1, 90), st.booleans())
def test_records_come_out_whole_wherever_chunks_end(values, chunk_bytes, zipped):
    payloads = [tfrecord.encode({"v": value}) for value in values]
    data = gzip.compress(framed(payloads[:2])) + gzip.compress(framed(payloads[2:])) if zipped else framed(payloads)
    sizes, kept = split("tfrecord", data, chunk_bytes, zipped)
    assert [(each.fields["v"], each.problem) for each in kept] == [(value, None) for value in values]
    assert sum(sizes) <= len(data) if zipped else sizes == [len(payload) + 16 for payload in payloads]


@given(MEMBERS, st.integers(100, 3000), st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]))
def test_tar_members_are_grouped_as_webdataset_groups_them(members, chunk_bytes, format):
    tools = pytest.importorskip("webdataset.tariterators")
    data = tarred([member for member in members if not member[0].endswith("/")], format)
    theirs = tools.group_by_keys(each | {"__url__": ""} for each in tools.tar_file_iterator(io.BytesIO(data)))
    expected = [{key: value for key, value in each.items() if key not in ("__key__", "__url__")} for each in theirs]
    sizes, kept = split("webdataset", data, chunk_bytes)
    assert [each.fields for each in kept] == expected and sum(sizes) == (len(data) if expected else 0)


@given(st.binary(max_size=40), st.integers(1, 15), st.integers(1, 90))
def test_a_cut_anywhere_in_the_last_record_is_noticed(payload, lost, chunk_bytes):
    with pytest.raises(Damage, match="record 2"):
        split("tfrecord", framed([b"first", payload])[:-lost], chunk_bytes)


@given(
    st.sampled_from(["tfrecord", "webdataset"]),
    st.booleans(),
    st.integers(0, 4000),
    st.binary(max_size=9),
    st.integers(0, 9000),
)
def test_any_damage_is_damage_and_never_another_error(format, zipped, at, noise, length):
    whole = framed([b"x" * 900] * 4) if format == "tfrecord" else tarred([("é" * 80 + ".jpg", b"x"), ("b.jpg", b"y")])
    whole = gzip.compress(whole, 0) if zipped else whole
    with suppress(Damage):
        assert len(split(format, (whole[:at] + noise + whole[at + len(noise) :])[:length], 700, zipped)[0]) <= 4


def test_a_length_past_the_limit_is_refused_at_its_header():
    length = struct.pack("<Q", 2**40)
    with pytest.raises(Damage, match="over the limit"):
        split("tfrecord", gzip.compress(length + tfrecord.frame(length)[2]), 99, zipped=True)


@given(st.binary(max_size=300), st.integers(0, 2**62), st.integers(0, 400))
def test_an_example_gives_back_its_bytes_and_a_damaged_one_nothing(value, number, cut):
    record = tfrecord.encode({"n": number, "v": value})
    assert tfrecord.bytes_features(record) == {"v": value}
    assert cut >= len(record) or tfrecord.bytes_features(record[:cut]) == {}


def test_parquet_as_pyarrow_writes_it_gives_each_row_once_wherever_chunks_end():
    values = [bytes([number]) * 500 for number in range(25)]
    pq.write_table(pa.table({"image": [{"bytes": value, "path": "x"} for value in values]}), "shard", row_group_size=7)
    for chunk_bytes in (1, 333, 10**6):
        sizes, kept = split("parquet", data := Path("shard").read_bytes(), chunk_bytes)
        assert [each.fields["image.bytes"] for each in kept] == values and sum(sizes) == len(data)


def test_an_mlperf_workload_has_its_own_sample_size_layout_and_pass_level():
    made = feedcheck.generate("data", workload="cosmoflow", size="57MB", progress=False)
    assert (made["files"], made["samples"]) == (20, 20) and made["bytes"] == pytest.approx(20 * 2_828_486, rel=0.03)
    setup = run_briefly("data", workload="cosmoflow", gpu_model="h100", gpus=1, duration=0.3).settings
    assert (setup.pass_level, setup.batch_size / setup.gpu_rate) == pytest.approx((0.7, 0.0035), rel=1e-4)
