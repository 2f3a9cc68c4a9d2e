"""Passes over data that is read in pieces, in clips, or as several files a sample."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from feedcheck import InputError
from feedcheck.base.progress import ignore
from feedcheck.datasets.find import find_dataset
from feedcheck.datasets.model import SampleOptions
from feedcheck.datasets.portions import part_of_each
from feedcheck.readers import check_pairing, reader_named
from feedcheck.readers.pieces import PieceOrder
from feedcheck.readers.protocol import Decoding, Partition
from feedcheck.storage.cache import CacheControl
from tests import layouts
from tests.layouts import SAMPLES, SHARDED
from tests.support import READERS, one_pass

DATA = Path("data")


def share_of(decoding=None, **options):
    dataset = find_dataset([str(DATA)], ignore, SampleOptions(**options)).dataset
    return Partition(dataset, 8, 3, 2, decoding, CacheControl("evict", probing=False), ignore, dataset, once=True)


def samples_and_bytes(reader, partition):
    batches = one_pass(reader, partition)
    assert not partition.decoding or reader == "native" or all(batch.data is not None for batch in batches)
    return sum(batch.samples for batch in batches), sum(batch.bytes for batch in batches)


@pytest.mark.parametrize("access", [None, "stream", "random", "mmap"])
@pytest.mark.parametrize("kind", SHARDED)
def test_a_pass_gives_each_sample_once_in_any_access(kind, access):
    SHARDED[kind](DATA)
    if kind.startswith("jsonl ") and access in ("random", "mmap"):
        access = "stream"
    partition = share_of(access=access)
    samples, read_bytes = samples_and_bytes("native", partition)
    assert samples == pytest.approx(SAMPLES, abs=1)
    # Each row of a compressed chunk of four takes the whole chunk.
    times = 4 if kind == "hdf5 chunked" and access != "stream" else 1
    assert read_bytes == pytest.approx(times * partition.dataset.bytes, rel=0.05)


@pytest.mark.parametrize("kind", ["arrow", "arrow file", "mds", "recordio"])
@pytest.mark.parametrize("reader", ["native", "torch"])
def test_pictures_are_found_in_their_true_places_and_decoded(reader, kind):
    SHARDED[kind](DATA)
    assert samples_and_bytes(reader, share_of(Decoding(32, False)))[0] == SAMPLES


@pytest.mark.parametrize("indexed", [True, False])
def test_dali_reads_recordio(indexed):
    layouts.recordio(DATA)
    if not indexed:
        (DATA / "train.idx").unlink()
    assert samples_and_bytes("dali", share_of(Decoding(32, False)))[0] == SAMPLES


@pytest.mark.parametrize("decoding", [None, Decoding(32, False)])
@pytest.mark.parametrize("reader", READERS)
def test_every_file_of_a_sample_is_read(reader, decoding):
    layouts.with_companions(DATA, others=["masks/{}.png", "labels/{}.txt"])
    (DATA / "labels/0007.txt").unlink()
    partition = share_of(decoding)
    assert samples_and_bytes(reader, partition) == (SAMPLES, pytest.approx(partition.dataset.bytes, abs=10))


@pytest.mark.parametrize(("clip_s", "samples"), [(None, 4), (1, 20)])
@pytest.mark.parametrize("reader", ["native", "torch"])
def test_videos_are_decoded_whole_or_as_clips(reader, clip_s, samples):
    layouts.video(DATA)
    assert samples_and_bytes(reader, share_of(Decoding(32, False), clip_s=clip_s))[0] == samples


def test_pipelines_that_share_a_file_take_each_piece_once_and_neighbours_lie_apart():
    layouts.tokens(DATA)
    partition = share_of(sequence_length=256)
    orders = [PieceOrder(replace(partition, dataset=part_of_each(partition.dataset, number, 3))) for number in range(3)]
    taken = [[piece for _, piece in iter(order.take, None)] for order in orders]
    assert sorted(piece for own in taken for piece in own) == list(range(32 * SAMPLES))
    assert min(abs(a - b) for a in taken[0][:8] for b in taken[0][:8] if a != b) > 20


@pytest.mark.parametrize("reader", ["dali", "tfdata"])
def test_a_reader_that_cannot_fetch_pieces_names_one_that_can(reader, few_shards):
    dataset = find_dataset([str(few_shards)], ignore, SampleOptions(access="random")).dataset
    with pytest.raises(InputError, match=r"cannot read with --access random\. Use --reader native"):
        check_pairing(reader_named(reader), dataset)


@pytest.mark.parametrize(("access", "chunks_read"), [(None, SAMPLES), ("stream", 4)])
def test_a_shuffled_row_of_zarr_costs_its_chunk(access, chunks_read):
    layouts.put(DATA / ".zarray", b"{}")
    for number in range(4):
        layouts.put(DATA / f"{number}.0", os.urandom(10_000))
    partition = share_of(sample_bytes=1000, access=access)
    assert samples_and_bytes("native", partition) == (SAMPLES, chunks_read * 10_000)
