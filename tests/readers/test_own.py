import os
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import feedcheck
from feedcheck.base.progress import ignore
from feedcheck.catalogs import shipped
from feedcheck.devices.training import as_array
from feedcheck.readers.own import _first_field
from feedcheck.readers.protocol import Decoding
from feedcheck.storage.opens import OpenWatch
from tests.brief import run_briefly
from tests.readers.test_streams import one_pass, share_of
from tests.rigs.slow_storage import warm
from tests.support import SAMPLE_BYTES, files_in

BYTES = """
def batches(files, *, rank, ranks, batch_size):
    mine = {mine}
    for start in range(0, len(mine), batch_size):
        yield [open(path, "rb").read() for path in mine[start : start + batch_size]]
"""


@pytest.mark.parametrize(
    ("example", "data"),
    [
        ("iterable.py:batches", "few_images"),
        ("dali_images.py:pipeline", "few_images"),
        ("tfdata_shards.py:dataset", "few_shards"),
    ],
)
def test_each_example_gives_a_pass_of_pictures_that_a_model_can_take(example, data, request):
    partition = share_of(request.getfixturevalue(data), decoding=Decoding(224, False))
    shapes = one_pass(f"{shipped('pipelines')}/examples/{example}", partition, lambda batch: as_array(batch.data).shape)
    assert len(shapes) in (12, 13) and set(shapes) == {(8, 224, 224, 3)}


@pytest.mark.parametrize("size", [1, 2, 3, 16])
def test_a_batchs_samples_are_counted_however_it_is_wrapped(size):
    pictures, labels = np.zeros((size, 5, 5, 3)), np.zeros(size)
    for batch in (
        pictures,
        (pictures, labels),
        [pictures, labels],
        {"y": labels, "x": pictures},
        [{"data": pictures, "label": labels}],
        [b"ab"] * size,
        list(pictures),
    ):
        assert len(_first_field(batch, size)) == size


@pytest.mark.parametrize(
    ("mine", "verdicts"),
    [
        ("[path for path in files[rank::ranks] if path.endswith('.JPEG')]", ["starved"]),
        # Ranks that share a fetch may keep up, but then only half of what they consume is proven cold.
        pytest.param("files", ["starved", "inconclusive"], marks=pytest.mark.bench),
    ],
)
def test_an_own_pipeline_gets_only_the_bandwidth_that_there_is(slow_storage, images, mine, verdicts):
    Path("mine.py").write_text(BYTES.format(mine=mine))
    with slow_storage(images, 25) as storage:
        warm(storage.path)
        run = run_briefly(storage.path, reader="mine.py:batches", gpus=2, gpu_rate=200, batch_size=10, duration=3)
    assert run.verdict in verdicts and (run.scope, run.cold_reads.proof) == ("pipeline", "probe")
    assert mine == "files" or run.points[0].utilization == pytest.approx(25 / 43.8, abs=0.12)


def test_a_rank_that_follows_another_through_the_same_files_is_never_fed(slow_storage, images):
    """The second rank is three batches behind, so it finds all its files in the page cache."""
    Path("mine.py").write_text(BYTES.format(mine="files[30:] if rank == 0 else files"))
    with slow_storage(images, 30) as storage:
        run = run_briefly(storage.path, reader="mine.py:batches", gpus=2, gpu_rate=200, batch_size=10, duration=2)
    assert run.verdict != "fed" and run.points[0].cold_fraction < 0.7


SHARDS = """
def batches(files, *, rank, ranks, batch_size):
    for path in {mine}:
        with open(path, "rb") as shard:
            while len(data := shard.read(batch_size * {sample_bytes})) == batch_size * {sample_bytes}:
                yield [data] * batch_size
"""


@pytest.mark.parametrize(("mine", "limit_mb_s", "fed"), [("files", 30, False), ("files[rank::ranks]", 100, True)])
def test_ranks_are_fed_from_shards_only_if_each_reads_its_own(slow_storage, shards, mine, limit_mb_s, fed):
    Path("mine.py").write_text(SHARDS.format(mine=mine, sample_bytes=SAMPLE_BYTES))
    with slow_storage(shards, limit_mb_s) as storage:
        run = run_briefly(storage.path, reader="mine.py:batches", gpus=2, gpu_rate=200, batch_size=10, duration=2)
    assert (run.verdict == "fed", bool(run.points[0].cold_fraction)) == (fed, fed)


def test_a_pipeline_that_reads_its_first_batch_again_and_again_is_never_fed(slow_storage, shards):
    Path("mine.py").write_text(
        "def batches(files, *, rank, ranks, batch_size):\n"
        "    while True:\n"
        "        with open(files[rank], 'rb') as file:\n"
        "            yield [file.read(110_000) for _ in range(batch_size)]\n"
    )
    with slow_storage(shards, 60) as storage:
        run = run_briefly(storage.path, reader="mine.py:batches", gpus=1, gpu_rate=200, batch_size=8, duration=2)
    assert (run.verdict, run.working_set_bytes) == ("inconclusive", 0)


def test_an_own_pipeline_that_waits_for_each_file_in_turn_is_told_how_many_workers_it_needs(
    slow_storage, images, monkeypatch
):
    """One thread opens 50 files a second, so 200 samples/s take four."""
    # On a busy host the cause is rightly left unknown, and other tests keep this one busy.
    monkeypatch.setattr("feedcheck.experiments.training.plan.diagnosis._BUSY", 2)
    Path("mine.py").write_text(BYTES.format(mine="[path for path in files if path.endswith('.JPEG')]"))
    with slow_storage(images, open_ms=20) as storage:
        options = {"gpus": 1, "gpu_rate": 200, "batch_size": 5, "duration": 3, "progress": False}
        run = feedcheck.run(storage.path, reader="mine.py:batches", **options)
    assert (run.verdict, run.cause) == ("starved", "latency")
    assert 4 <= run.points[0].advised_threads <= 8 and "TFRecord" not in repr(run)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def other(files, **more): pass", "has no function batches"),
        ("def batches(files, **more):\n    yield len(files) / 0", "mine.py, line 2: ZeroDivisionError"),
        ("def batches(files): pass", "rank, ranks, batch_size"),
        ("def batches(files, **more): return []", "no batch of 64"),
    ],
)
def test_a_mistake_in_an_own_pipeline_is_bad_input_that_names_its_place(few_images, source, said):
    Path("mine.py").write_text(source)
    with pytest.raises(feedcheck.InputError, match=said):
        feedcheck.run(few_images, reader="mine.py:batches", gpus=1, gpu_rate=640, progress=False)


@pytest.mark.parametrize("mine", ["glob.glob('{other}/*/*')", "glob.glob('{other}/*/*')[: 10 * len(files)]"])
def test_a_pipeline_that_reads_a_path_of_its_own_is_never_fed(few_images, images, mine):
    Path("mine.py").write_text("import glob" + BYTES.format(mine=mine.format(other=images)))
    run = feedcheck.run(few_images, reader="mine.py:batches", gpus=1, gpu_rate=100, batch_size=5, duration=1)
    assert (run.verdict, run.cold_reads.proof) == ("inconclusive", "none") and "files argument" in repr(run)


def test_opens_of_the_datasets_files_are_seen_through_links_and_others_are_not(few_images):
    files = []
    for number, path in enumerate(files_in(few_images)):
        files.append(str(link := Path(f"{number}.jpg").absolute()))
        link.symlink_to(path)
    with closing(OpenWatch(files[1:], ignore)) as opens:
        Path(files[0]).read_bytes()
        os.listdir(path.parent)
        assert not opens.saw_any()
        Path(files[5]).read_bytes()
        assert opens.saw_any()


def test_a_pipeline_that_goes_over_to_local_copies_is_never_fed(slow_storage, few_images):
    """It reads one file of each pass from the mount, and so its first batch looks honest."""
    copies = f"[files[0], *glob.glob('{few_images}/*/*')]"
    Path("mine.py").write_text("import glob" + BYTES.format(mine=copies))
    with slow_storage(few_images, 10) as storage:
        run = run_briefly(storage.path, reader="mine.py:batches", gpus=1, gpu_rate=200, batch_size=4, duration=2)
    assert run.verdict == "inconclusive" and "local copies" in run.points[0].reason


@pytest.mark.parametrize(
    ("example", "data"),
    [
        ("iterable.py:batches", "few_images"),
        ("dali_images.py:pipeline", "few_images"),
        ("tfdata_shards.py:dataset", "few_shards"),
    ],
)
def test_a_pipelines_batches_are_uploaded_as_it_gives_them(example, data, request):
    uploaded = []
    partition = share_of(request.getfixturevalue(data), upload=lambda content: uploaded.append(content.nbytes))
    batches = one_pass(f"{shipped('pipelines')}/examples/{example}", partition)
    assert sum(uploaded) / len(batches) / (8 * 224 * 224 * 3) in (1, 4)  # As bytes, or as 32-bit floats.


def test_a_pipeline_that_imports_tensorflow_sees_only_its_own_gpu(few_images, monkeypatch):
    import tensorflow

    shown = []
    monkeypatch.setattr(tensorflow.config, "list_physical_devices", lambda kind: ["first", "second", "third"])
    monkeypatch.setattr(tensorflow.config, "set_visible_devices", lambda gpus, kind: shown.append(gpus))
    Path("both.py").write_text("import tensorflow, torch" + BYTES.format(mine="files"))
    one_pass(f"{os.path.abspath('both.py')}:batches", share_of(few_images, gpu=1))
    assert shown == [["second"]]


@pytest.mark.parametrize("sample", ["len(path)", "torch.zeros(3, dtype=torch.bfloat16)"])
def test_a_batch_with_no_bytes_to_take_loads_the_bus_with_its_stored_size(few_images, sample):
    uploaded = []
    Path("odd.py").write_text("import torch" + BYTES.format(mine="files").replace('open(path, "rb").read()', sample))
    partition = share_of(few_images, upload=lambda content: uploaded.append(content.nbytes))
    assert (
        sum(batch.bytes for batch in one_pass(f"{os.path.abspath('odd.py')}:batches", partition)) == sum(uploaded) > 1e7
    )
