import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from feedcheck import InputError
from feedcheck.base.progress import ignore
from feedcheck.datasets.find import find_dataset
from feedcheck.datasets.jpeg import noise_jpeg
from feedcheck.readers import check_pairing, reader_named
from feedcheck.readers.protocol import DamageLog, Decoding, Partition
from feedcheck.storage.cache import CacheControl, direct_reads_work
from tests.support import READERS, files_in, one_pass

pytestmark = pytest.mark.parametrize("reader", READERS)


def share_of(*paths, mode="evict", decoding=None, **more):
    dataset = find_dataset(list(map(str, paths)), ignore).dataset
    if mode == "direct" and not direct_reads_work(dataset.files[0]):
        pytest.skip("this disk has no O_DIRECT")
    return Partition(dataset, 8, 3, 2, decoding, CacheControl(mode, probing=False), ignore, dataset, once=True, **more)


@pytest.mark.parametrize("mode", ["evict", "direct"])
@pytest.mark.parametrize("data", ["few_shards", "few_images"])
def test_a_pass_gives_every_sample_and_every_stored_byte_once(reader, data, mode, request):
    folder = request.getfixturevalue(data)
    if (reader, data, mode) == ("dali", "few_images", "direct"):
        mode = "evict"  # A disk refuses DALI's unaligned reads; the runs on the rig cover them.
    batches = one_pass(reader, share_of(folder, mode=mode))
    counts = [batch.samples for batch in batches]
    # Each of a DataLoader's three processes ends on a short batch of its own.
    assert (sum(counts), max(counts)) == (100, 8) and len(counts) <= (15 if reader == "torch" else 13)
    stored = sum(path.stat().st_size for path in files_in(folder))
    assert sum(batch.bytes for batch in batches) == pytest.approx(stored, abs=20)


def test_one_large_shard_with_a_name_that_is_not_utf8_is_read_whole(reader, few_shards):
    name = os.fsdecode(b"caf\xe9 [1]")
    Path(name).write_bytes(b"".join(path.read_bytes() for path in files_in(few_shards)))
    assert sum(batch.samples for batch in one_pass(reader, share_of(name))) == 100


@pytest.mark.parametrize("distort", [False, True])
@pytest.mark.parametrize("data", ["few_shards", "few_images"])
def test_decoding_gives_pictures_of_the_workloads_size(reader, data, distort, request):
    def pictures(batch):
        data = batch.data.as_tensor() if reader == "dali" else batch.data
        return batch.samples, None if data is None else np.asarray(data).copy()

    batches = one_pass(reader, share_of(request.getfixturevalue(data), decoding=Decoding(96, distort)), pictures)
    assert sum(samples for samples, _ in batches) == 100
    if reader != "native":
        assert sorted(batches[0][1].shape) == [3, 8, 96, 96] and batches[0][1].std() > 0.01


def test_grey_cmyk_progressive_and_misnamed_images_decode(reader):
    picture = Image.effect_noise((64, 48), 40)
    picture.save("grey.JPEG")
    picture.convert("CMYK").save("cmyk.jpg")
    picture.convert("RGB").save("progressive", "JPEG", progressive=True)
    picture.convert("RGBA").save("png.JPEG", "PNG")
    assert sum(batch.samples for batch in one_pass(reader, share_of(".", decoding=Decoding(32, True)))) == 4


def test_an_image_that_cannot_be_decoded_is_bad_input(reader):
    Path("broken.jpg").write_bytes(b"\xff\xd8\xff" + bytes(500))
    with pytest.raises(InputError, match=r"broken\.jpg"):
        one_pass(reader, share_of(".", decoding=Decoding(32, False)))


def test_a_shard_cut_short_after_it_was_listed_is_named(reader, few_shards):
    shard = shutil.copy(files_in(few_shards)[0], Path("shard").absolute())
    partition = share_of(shard, damage=DamageLog(report=(met := []).append))
    os.truncate(shard, os.path.getsize(shard) - 9)
    try:
        one_pass(reader, partition)
    except InputError as error:
        met.append(error)
    assert met and all(f"{shard}: record" in str(each) for each in met)


@pytest.mark.parametrize("kind", ["tfrecord gzip", "webdataset", "webdataset gzip", "parquet", "files"])
def test_each_other_format_is_read_whole_or_names_a_reader_that_can(reader, kind, small):
    partition = share_of(small(kind), decoding=None if kind == "files" else Decoding(32, False))
    try:
        check_pairing(reader_named(reader), partition.dataset)
    except InputError as error:
        assert reader in ("dali", "tfdata") and "--reader native" in str(error)
        return
    batches = one_pass(reader, partition)
    assert sum(batch.samples for batch in batches) == partition.dataset.samples
    assert sum(batch.bytes for batch in batches) == pytest.approx(partition.dataset.bytes, abs=20)


@pytest.mark.parametrize("harm", [os.unlink, lambda path: path.write_bytes(path.read_bytes()[:20])])
def test_one_bad_file_among_many_is_skipped_or_at_least_named(reader, few_images, harm):
    partition = share_of(
        shutil.copytree(few_images, "data"), decoding=Decoding(32, False), damage=DamageLog(report=(met := []).append)
    )
    harm(bad := files_in("data")[7])
    try:
        assert sum(batch.samples for batch in one_pass(reader, partition)) == 99
    except InputError as error:
        assert reader in ("dali", "tfdata")
        met.append(error)
    assert len(met) == 1 and str(bad) in str(met[0])


def test_a_large_jpeg_that_is_cut_short_is_damage_even_undecoded(reader):
    if reader not in ("native", "torch"):
        pytest.skip("only these look at the end of a picture")
    for number in range(2):
        Path(f"{number}.jpg").write_bytes(noise_jpeg(2_500_000, np.random.default_rng(number))[0])
    partition = share_of(".", damage=DamageLog(report=(met := []).append))
    os.truncate("1.jpg", 1_500_000)
    assert sum(batch.samples for batch in one_pass(reader, partition)) == 1 and [each.path for each in met] == [
        "./1.jpg"
    ]


@pytest.mark.parametrize("data", ["few_shards", "few_images"])
def test_a_pass_uploads_the_stored_bytes_of_every_sample(reader, data, request):
    """Of a record, the frameworks' readers give less than all: DALI only the picture."""
    folder, uploaded = request.getfixturevalue(data), []
    one_pass(reader, share_of(folder, upload=lambda content: uploaded.append(np.frombuffer(content, np.uint8).copy())))
    ours, stored = np.concatenate(uploaded), np.concatenate([np.fromfile(x, np.uint8) for x in files_in(folder)])
    slack = 0.005 if data == "few_shards" else 0
    assert (len(ours), ours.sum()) == pytest.approx((len(stored), stored.sum()), rel=slack)
