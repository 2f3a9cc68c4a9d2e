"""Input pipelines. A reader is a module of this package with `open_stream(partition)`, and one entry in the table.

The table tells the coordinator what each reader can do. Only workers import the modules, and so the frameworks.

A stream must keep these rules:

- Call `partition.cache.prepare(path)` before each time that you open a file. It evicts the file, and on some mounts
  takes the probes that prove reads cold. No other thread may be reading that file meanwhile, which `file_queue.py`
  prevents in a reader that prefetches. Read with `read`, not with mmap.
- Go round `partition.dataset.files`, in their order, until it is closed. With `partition.once`, stop after one pass:
  the last batch may be short, and `next_batch` then gives None.
- A `Batch` has `partition.batch_size` samples, and the bytes that they take up in storage. If `partition.decoding` is
  set, its third field holds the pictures, as an array. `pillow_decode.py` decodes one.
- `buffered_batches` is the most that it can hold read but not yet taken. Keep about `partition.prefetch_batches` ready,
  on `partition.threads` threads, or a trial with more threads will cure nothing.
- Pass what you read to `partition.upload_if_asked`, as a memoryview.
- `close` returns once nothing more is being read.
- Raise `InputError` or `Fault`, with the fix. An `OSError` is worded for you. To skip a bad file and go on, give
  `partition.damage.add` a `Damage(path, problem)`.

Threads may call `prepare` and `damage.add`, and add to `latencies`, at the same time.

For shards, `native_sources.source_of(partition)` gives a `Source`, which reads and splits any format, in any access.
Call its `read` with `buffers.take_buffer()` until it gives None. Each call gives the sizes of some samples, and their
pictures if decoding.

The `native` reader follows a `Loader`: the `Calls` of `io/calls.py` for each kind of file, and the computing that it
sleeps for. `experiments/training/loaders.py` makes one from a recorded job, or from the data's format. `turns.py`
follows a recorded DataLoader whose workers hold the GIL as they read. A built-in workload on mapped Arrow loses the
same time evenly, in `Computing`.
"""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from feedcheck.base.errors import InputError
from feedcheck.base.extras import DALI, TENSORFLOW, TORCH, Extra  # noqa: F401 (for a new line's own library)
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.model import Dataset
from feedcheck.readers.declaration import Reader

if TYPE_CHECKING:
    from feedcheck.readers.protocol import StreamOpener

_TABLE = (
    Reader(
        "native",
        "native",
        direct=True,
        times_reads=True,
        takes_urls=True,
        lightweight=True,
        shuffles=False,
        opens_companions=True,
        uses_sources=True,
    ),
    Reader(
        "dali",
        "DALI",
        DALI,
        formats=("tfrecord", "webdataset", "recordio", "images", "video", "files"),
        opens_companions=True,
        direct=True,
        unaligned=("images", "video", "files"),
        buffered=("webdataset", "recordio"),
        decodes_on_gpu=True,
        preference=1,
    ),
    Reader(
        "tfdata",
        "tf.data",
        TENSORFLOW,
        formats=("tfrecord", "tfrecord.gz", "images", "video", "files"),
        opens_companions=True,
        trains_with=TENSORFLOW,
        preference=3,
    ),
    Reader(
        "torch",
        "PyTorch DataLoader",
        TORCH,
        direct=True,
        times_reads=True,
        forks=True,
        preference=2,
        opens_companions=True,
        uses_sources=True,
    ),
)
READERS = {reader.name: reader for reader in _TABLE}
#: The default for emulated GPUs, which also measures the raw ceiling.
NATIVE = READERS["native"]
#: It reads nothing, and so shows a real device's own rate.
SYNTHETIC_READER = Reader("synthetic", "synthetic")


def reader_named(name: str) -> Reader:
    """Takes a name from the table, or a user's FILE.py:FUNCTION."""
    source = name.rpartition(":")[0]
    return READERS.get(name) or Reader(name, os.path.basename(name), source=source, trains_with=None, forks=True)


def check_pairing(reader: Reader, dataset: Dataset, decoding: bool = False) -> None:
    """Refuses a dataset that the reader cannot read, and names readers that can."""

    def instead(able: Callable[[Reader], bool]) -> str:
        return ", or ".join(f"--reader {each.name}" for each in _TABLE if able(each))

    if dataset.is_remote and not reader.takes_urls:
        raise InputError(f"The {reader.title} reader does not take URLs. Use {instead(lambda each: each.takes_urls)}.")
    if reader.formats and dataset.format + ".gz" * dataset.gzip not in reader.formats:
        what = dataset.format + " in gzip" * dataset.gzip
        raise InputError(f"The {reader.title} reader cannot read {what}. Use {instead(lambda each: not each.formats)}.")
    if reader.own:
        return
    if dataset.companions and not reader.opens_companions:
        fix = instead(lambda each: each.opens_companions)
        raise InputError(f"The {reader.title} reader opens one file a sample, and these have several. Use {fix}.")
    if not reader.uses_sources and (need := _needs_sources(dataset, decoding)):
        raise InputError(f"The {reader.title} reader cannot {need}. Use {instead(lambda each: each.uses_sources)}.")


def _needs_sources(dataset: Dataset, decoding: bool) -> str | None:
    needs = {
        "read clips": dataset.clip_s,
        "read a tar that is not in WebDataset's order": dataset.reading,
        "cut samples by their size": dataset.sample_bytes,
        f"read with --access {dataset.access}": dataset.in_pieces,
        f"decode {dataset.format}": decoding and format_named(dataset.format).decode_file,
    }
    return next((what for what, needed in needs.items() if needed), None)


@cache
def load_reader(reader: Reader) -> "StreamOpener":
    """Imports the reader and its framework. Only workers call this."""
    if reader.own:
        from feedcheck.readers.own import OwnReader

        return OwnReader(reader.name)
    return import_module(f"{__name__}.{reader.name}")
