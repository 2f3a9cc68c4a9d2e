"""Datasets with many samples a file."""

import gzip
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from feedcheck.base.progress import Listener, Progress
from feedcheck.base.threads import map_in_threads
from feedcheck.datasets import gunzip, store
from feedcheck.datasets.declaration import Format, Splitter
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.model import Damage, Dataset, NoSamples, SampleContents, SampleOptions
from feedcheck.datasets.pictures import is_picture
from feedcheck.datasets.sizes import sizes_of
from feedcheck.runs.codes import Code

#: Counting takes one small read a sample, so past this many the count is estimated. Where headers cannot be
#: read alone, as under gzip or over HTTP, the same holds past so many bytes.
COUNT_UP_TO, STREAM_UP_TO_BYTES = 40_000, 500e6
_SAMPLED_SHARDS, _SAMPLED_RECORDS, _SAMPLED_BYTES = 64, 256, 4e6
#: So many are counted from end to end where the start of one says nothing of the rest.
_SAMPLED_UNEVEN_SHARDS = 4
_CHUNK_BYTES, _HEADER_BYTES = 1 << 20, 512


def splitter_of(dataset: Dataset, path: str, size: float) -> Splitter:
    if dataset.is_recorded or (new := format_named(dataset.format).splitter) is None:
        return Splitter()
    if dataset.gzip:
        return gunzip.Unpacker(path, new(path, math.inf, **dataset.reading))
    return new(path, size, **dataset.reading)


def walk(splitter: Splitter, path: str, size: int, headers_only: bool = False) -> Iterator[list[int]]:
    """The sizes of the samples that each read completes."""
    with store.opened(path, size, sparse=headers_only) as file:
        while chunk := file.read(_HEADER_BYTES if headers_only else _CHUNK_BYTES):
            yield splitter.feed(memoryview(chunk))
            if headers_only and file.seek(splitter.skip(), 1) > size:
                raise Damage(path, "is cut short")
    yield splitter.end()


def contents_of(dataset: Dataset, path: str, size: int, tell: Listener) -> Iterator[SampleContents]:
    """A shard's samples in order. A format that cannot give their contents gives none, but is still read through."""
    if own := format_named(dataset.format).contents:
        yield from own(path, size)
        return
    splitter = splitter_of(dataset, path, size)
    collected = splitter.collected = []
    for _ in walk(splitter, path, size):
        tell(Progress("Reading samples"))
        yield from collected
        collected.clear()


def unread(format: Format, zipped: bool, files: list[str], damaged: list[Damage], tell: Listener) -> Dataset | None:
    """The shards and their sizes, as a dataset of one sample."""
    found = sizes_of(files, damaged, tell)
    kept, sizes = [files[at] for at in found.positions.tolist()], found.bytes.tolist()
    if not kept:
        return None
    return Dataset(format.name, kept, sum(sizes), 1, False, sizes, gzip=zipped, distinct_bytes=found.distinct_bytes)


def describe(
    format: Format, zipped: bool, files: list[str], options: SampleOptions, damaged: list[Damage], tell: Listener
) -> Dataset | None:
    if (dataset := unread(format, zipped, files, damaged, tell)) is None:
        return None
    sizes = dict(zip(dataset.files, dataset.shard_sizes or (), strict=True))
    dataset = format.examine(dataset, options)
    counter = _SampleCounter(dataset, sizes, damaged, tell)
    if not (samples := counter.count()):
        return None
    if format.used_bytes:
        sizes = dict(zip(sizes, map_in_threads(format.used_bytes, list(sizes), "Counting samples", tell), strict=True))
    dataset = replace(
        dataset,
        files=list(sizes),
        shard_sizes=list(sizes.values()),
        bytes=sum(sizes.values()),
        samples=samples,
        exact=counter.whole >= sizes.keys(),
    )
    return replace(dataset, image_feature=_image_feature(dataset, tell)) if format.shows_fields else dataset


def noting_missing(dataset: Dataset) -> Dataset:
    """Warns of shards that the dataset says it has, and that are not there, as after a copy that did not finish.

    A shard that is there but was not named is not missing. At a URL that cannot be told.
    """
    announced = format_named(dataset.format).announced(dataset.files[0])
    found = set(dataset.files)
    absent = (path for path in announced if path not in found and not store.exists(path))
    if dataset.is_remote or not (missing := list(islice(absent, 3))):
        return dataset
    message = (
        f"The dataset should have {len(announced):,} shards, and some are not there, such as {', '.join(missing)}. "
        "Only the others count. If that is not meant, finish the copy."
    )
    return dataset.with_notice(Code.MISSING_SHARDS, message)


class _SampleCounter:
    """Counts the samples of some shards, and of all if that is cheap. It takes damaged shards out of `sizes`."""

    def __init__(self, dataset: Dataset, sizes: dict[str, int], damaged: list[Damage], tell: Listener) -> None:
        self._dataset, self._sizes, self._damaged, self._tell = dataset, sizes, damaged, tell
        self._format = format_named(dataset.format)
        self._streamed = dataset.gzip or dataset.is_remote or not self._format.has_headers
        self._counts: dict[str, float] = {}
        #: The shards that were counted to their ends.
        self.whole: set[str] = set()

    def count(self) -> int:
        sizes, total = self._sizes, self._dataset.bytes
        # Every large shard is in the sample, and the shuffled order makes the rest of it fair.
        small = [path for path in sizes if sizes[path] * _SAMPLED_SHARDS < total]
        sampled = [*(sizes.keys() - set(small)), *small[:_SAMPLED_SHARDS]]
        more = max(1, _SAMPLED_SHARDS // max(1, len(sampled)))
        if self._dataset.uneven:
            small = list(sizes)
            self._count_all(small[:_SAMPLED_UNEVEN_SHARDS], math.inf, math.inf)
        else:
            self._count_all(sampled, _SAMPLED_RECORDS * more, _SAMPLED_BYTES * more)
        cheap = total <= STREAM_UP_TO_BYTES if self._streamed else self._estimate(small) <= COUNT_UP_TO
        if (cheap or self._format.count) and len(sizes) <= self._format.most_counted:
            self._count_all(list(sizes.keys() - self.whole), math.inf, math.inf)
        return round(self._estimate(small))

    def _estimate(self, small: list[str]) -> float:
        sizes, counts = self._sizes, self._counts
        sampled = [path for path in small if path in sizes and path in counts]
        each = sum(counts[path] for path in sampled) / sum(sizes[path] for path in sampled) if sampled else 0
        return sum(counts.get(path, size * each) for path, size in sizes.items())

    def _count_all(self, paths: list[str], most_samples: float, most_bytes: float) -> None:
        def count(path: str) -> None:
            try:
                if not (samples := self._samples_in(path, most_samples, most_bytes)):
                    raise NoSamples(path)
                self._counts[path] = samples
            except Damage as damage:
                self._damaged.append(damage)
                del self._sizes[path]

        map_in_threads(count, paths, "Counting samples", self._tell)

    def _samples_in(self, path: str, most_samples: float, most_bytes: float) -> float:
        samples, walked, size = 0, 0, self._sizes[path]
        if self._format.count:
            samples = self._format.count(path, size, **self._dataset.reading)
        else:
            for ended in walk(splitter_of(self._dataset, path, size), path, size, not self._streamed):
                samples, walked = samples + len(ended), walked + sum(ended)
                self._tell(Progress("Counting samples"))
                if walked < size and (walked >= most_bytes if self._streamed else samples >= most_samples):
                    return samples * size / walked
        self.whole.add(path)
        return samples


def _image_feature(dataset: Dataset, tell: Listener) -> str | None:
    """Names the field that holds the largest picture of the first samples."""
    fields = first_fields(dataset, *dataset.first_shard, tell)
    pictures = [(len(value), name) for name, value in fields if is_picture(bytes(value[:16]))]
    return max(pictures)[1] if pictures else None


def first_fields(dataset: Dataset, path: str, size: int, tell: Listener) -> list[tuple[str, bytes | memoryview]]:
    """The fields of a shard's first few samples, as far as those are not damaged."""
    fields: list[tuple[str, bytes | memoryview]] = []
    with suppress(Damage):
        if own := format_named(dataset.format).first_fields:
            return [*own(path, size).items()]
        for sample in islice(contents_of(dataset, path, size, tell), 8):
            fields += sample.fields.items()
            if sum(len(value) for _, value in fields) > _CHUNK_BYTES:
                break
    return fields


def _leading_samples(dataset: Dataset, path: str, size: int, least_bytes: float, tell: Listener) -> bytes:
    """Whole samples from the start of a shard, unpacked, until there are so many bytes of them or no more."""
    splitter = splitter_of(replace(dataset, gzip=False), path, 2**62)
    content, end = bytearray(), 0
    with store.opened(path, size) as file:
        for chunk in gunzip.unpacked(file) if dataset.gzip else iter(partial(file.read, _CHUNK_BYTES), b""):
            content += chunk
            end += sum(splitter.feed(memoryview(chunk)))
            tell(Progress("Copying samples to RAM"))
            if end >= least_bytes:
                return bytes(content[:end])
    return bytes(content[: end + sum(splitter.end())])


def ram_sample(dataset: Dataset, limit_bytes: int, tell: Listener) -> list[bytes]:
    """The leading samples of a few shards, each as a valid shard. The format must have a splitter."""
    format, few = format_named(dataset.format), list(zip(dataset.files[:8], dataset.shard_sizes or (), strict=False))

    def leading(shard: tuple[str, int]) -> bytes:
        with suppress(Damage):
            if format.leading and not dataset.gzip:
                return format.leading(*shard, limit_bytes / len(few))
            plain = _leading_samples(dataset, *shard, limit_bytes / len(few), tell) + format.trailer
            return gzip.compress(plain, 1) if dataset.gzip else plain
        return b""

    return list(filter(None, map_in_threads(leading, few, "Copying samples to RAM", tell)))
