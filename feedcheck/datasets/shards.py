"""Datasets with many samples a file."""

import gzip
import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from feedcheck.base.paths import is_url
from feedcheck.base.progress import Listener, Progress
from feedcheck.base.threads import map_in_threads
from feedcheck.datasets import gunzip, store
from feedcheck.datasets.model import Damage, Dataset, Format, Splitter
from feedcheck.datasets.pictures import is_picture
from feedcheck.datasets.sizes import sizes_of

#: Counting takes one small read a sample, so past this many the count is estimated. Where headers cannot be
#: read alone, as under gzip or over HTTP, the same holds past so many bytes.
COUNT_UP_TO, _STREAM_UP_TO_BYTES = 40_000, 500e6
_SAMPLED_SHARDS, _SAMPLED_RECORDS, _SAMPLED_BYTES = 64, 256, 4e6
_CHUNK_BYTES, _HEADER_BYTES = 1 << 20, 512


def splitter_of(format: Format, zipped: bool, path: str, size: int) -> Splitter:
    assert format.splitter
    return gunzip.Gunzip(path, format.splitter(path, math.inf)) if zipped else format.splitter(path, size)


def walk(splitter: Splitter, path: str, size: int, headers_only: bool = False) -> Iterator[list[int]]:
    """The sizes of the samples that each read completes."""
    with store.opened(path, size, sparse=headers_only) as file:
        while chunk := file.read(_HEADER_BYTES if headers_only else _CHUNK_BYTES):
            yield splitter.feed(memoryview(chunk))
            if headers_only and file.seek(splitter.skip(), 1) > size:
                raise Damage(path, "is cut short")
    yield splitter.end()


def describe(format: Format, zipped: bool, files: list[str], damaged: list[Damage], tell: Listener) -> Dataset | None:
    found = sizes_of(files, damaged, tell)
    sizes = {files[at]: size for at, size in zip(found.positions.tolist(), found.bytes.tolist(), strict=True)}
    streamed, total = zipped or is_url(files[0]), sum(sizes.values())
    counts: dict[str, float] = {}
    whole: set[str] = set()

    def count(path: str, most_samples: float, most_bytes: float) -> None:
        samples = walked = 0
        try:
            if format.count:
                samples = format.count(path, sizes[path])
            else:
                for ended in walk(splitter_of(format, zipped, path, sizes[path]), path, sizes[path], not streamed):
                    samples, walked = samples + len(ended), walked + sum(ended)
                    tell(Progress("Counting samples"))
                    if walked < sizes[path] and (walked >= most_bytes if streamed else samples >= most_samples):
                        counts[path] = samples * sizes[path] / walked
                        return
            if not samples:
                raise Damage(path, "holds no samples")
        except Damage as damage:
            damaged.append(damage)
            del sizes[path]
            return
        counts[path] = samples
        whole.add(path)

    def estimate() -> float:
        sampled = [path for path in small if path in sizes and path in counts]
        each = sum(counts[path] for path in sampled) / sum(sizes[path] for path in sampled) if sampled else 0
        return sum(counts.get(path, size * each) for path, size in sizes.items())

    # Every large shard is in the sample, and the shuffled order makes the rest of it fair.
    small = [path for path in sizes if sizes[path] * _SAMPLED_SHARDS < total]
    sampled = [*(sizes.keys() - set(small)), *small[:_SAMPLED_SHARDS]]
    more = max(1, _SAMPLED_SHARDS // max(1, len(sampled)))
    map_in_threads(
        lambda path: count(path, _SAMPLED_RECORDS * more, _SAMPLED_BYTES * more), sampled, "Counting samples", tell
    )
    cheap = (
        len(sizes) <= 4096 if format.count else total <= _STREAM_UP_TO_BYTES if streamed else estimate() <= COUNT_UP_TO
    )
    if cheap and len(sizes) <= 4096:
        map_in_threads(
            lambda path: count(path, math.inf, math.inf), list(sizes.keys() - whole), "Counting samples", tell
        )
    if not sizes or not estimate():
        return None
    feature = _image_feature(format, zipped, *next(iter(sizes.items())))
    exact = whole >= sizes.keys()
    return Dataset(
        format.name,
        list(sizes),
        sum(sizes.values()),
        round(estimate()),
        exact,
        list(sizes.values()),
        feature,
        zipped,
        found.distinct_bytes,
    )


def _image_feature(format: Format, zipped: bool, path: str, size: int) -> str | None:
    """The largest picture of the first samples."""
    with suppress(Damage):
        if format.first_fields:
            fields = [*format.first_fields(path, size).items()]
        else:
            splitter = splitter_of(format, zipped, path, size)
            collected = splitter.collected = []
            next((True for _ in walk(splitter, path, size) if collected), None)
            fields = [field for sample in collected[:8] for field in sample.fields.items()]
        pictures = [(len(value), name) for name, value in fields if is_picture(bytes(value[:16]))]
        return max(pictures)[1] if pictures else None
    return None


def ram_sample(format: Format, dataset: Dataset, limit_bytes: int, tell: Listener) -> list[bytes]:
    """The leading samples of a few shards, each as a valid shard."""
    few = list(zip(dataset.files[:8], dataset.shard_sizes or (), strict=False))

    def leading(shard: tuple[str, int]) -> bytes:
        with suppress(Damage):
            if format.leading:
                return format.leading(*shard, limit_bytes / len(few))
            content, end, splitter = bytearray(), 0, splitter_of(format, False, shard[0], 2**62)
            with store.opened(*shard) as file:
                for chunk in gunzip.unpacked(file) if dataset.gzip else iter(partial(file.read, _CHUNK_BYTES), b""):
                    content += chunk
                    end += sum(splitter.feed(memoryview(chunk)))
                    tell(Progress("Copying samples to RAM"))
                    if end >= limit_bytes / len(few):
                        break
                else:
                    end += sum(splitter.end())
            plain = bytes(content[:end]) + format.trailer
            return gzip.compress(plain, 1) if dataset.gzip else plain
        return b""

    return list(filter(None, map_in_threads(leading, few, "Copying samples to RAM", tell)))
