"""Writes a dataset like ImageNet or like a recorded job's, and resumes one that was interrupted."""

import errno
import gzip
import json
import os
import secrets
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from feedcheck.base.errors import Fault, InputError, from_os_error
from feedcheck.base.own_files import try_lock
from feedcheck.base.progress import Listener, Progress, ignore
from feedcheck.base.threads import map_in_threads
from feedcheck.base.units import format_bytes
from feedcheck.datasets import jpeg
from feedcheck.datasets.declaration import Format
from feedcheck.datasets.file_sets import FileSet, spread_sizes, written_format
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.model import Sample

MANIFEST = ".feedcheck-generate.json"
#: Room for the labels and the folders. Besides that, a file takes whole blocks.
_SPACE_MARGIN, _BLOCK_BYTES = 1.03, 4096
_THREADS, _WRITE_BYTES = 8, 1 << 20
#: As in ImageNet.
_SHARD_BYTES, _CLASSES = 143e9 / 1024, 1000
_FEWEST_SHARDS, _FEWEST_A_CLASS = 16, 100
#: Loose files go round a table of so many sizes.
_MOST_SIZES = 1 << 16
#: The records of a shard vary by this fraction, unless the workload says by how much.
_USUAL_DEVIATION = 0.1
#: Any two such bytes are a valid token of 16 bits.
_HIGHEST_TOKEN_BYTE = 0xFD


@dataclass(frozen=True)
class Generated:
    path: str
    format: str
    files: int
    bytes: int
    samples: int


@dataclass(frozen=True)
class _Manifest:
    format: str
    size_bytes: int
    #: Differs between datasets, so that an array cannot deduplicate one against another.
    seed: int
    format_version: int = 1
    gzip: bool = False
    #: None is ImageNet's spread of sizes.
    sample_bytes: int | None = None
    sample_sd_bytes: int = 0
    samples_per_file: int | None = None
    #: A recorded job's files.
    file_sets: tuple[FileSet, ...] = ()


@dataclass(frozen=True)
class _Part:
    """A shard or a class's folder: what is finished at once, and skipped on resuming."""

    name: str
    samples: int
    label: int | None = None
    #: In a recorded job's data: the sizes of a class's files, or the size of a shard alone; and whether they are noise.
    file_sizes: Callable[[], NDArray[np.int64]] | None = None
    opaque: bool = False
    #: Whether its samples are further parts of other samples.
    is_companion: bool = False

    def disk_bytes(self, plan: _Manifest) -> int:
        if self.file_sizes:
            return int(-(-self.file_sizes() // _BLOCK_BYTES).sum()) * _BLOCK_BYTES
        sample_bytes = plan.sample_bytes or jpeg.MEAN_BYTES
        return self.samples * (sample_bytes + (-sample_bytes % _BLOCK_BYTES if self.label else 0))


def _parts(plan: _Manifest) -> list[_Part]:
    format = format_named(plan.format)
    if plan.file_sets:
        main, *others = plan.file_sets
        further = (_parts_of(each, format, _classes(max(main.files, each.files), plan.size_bytes)) for each in others)
        companions = (replace(part, is_companion=True) for parts in further for part in parts)
        return [*_parts_of(main, format, _classes(main.files, plan.size_bytes)), *companions]
    samples = max(1, round(plan.size_bytes / ((plan.sample_bytes or jpeg.MEAN_BYTES) + format.overhead_bytes)))
    if format.write_sample:
        count = _classes(samples, plan.size_bytes)
        return [_Part(f"n{n + 1:08d}", len(range(n, samples, count)), label=n + 1) for n in range(count)]
    wanted = -(-samples // plan.samples_per_file) if plan.samples_per_file else round(plan.size_bytes / _SHARD_BYTES)
    count = min(samples, max(_FEWEST_SHARDS, wanted))
    suffix = format.shard_suffix + (".gz" if plan.gzip else "")
    return [_Part(_shard_name(n, count, suffix), len(range(n, samples, count))) for n in range(count)]


def _classes(files: int, size_bytes: int) -> int:
    return max(1, min(_CLASSES, files, max(files // _FEWEST_A_CLASS, round(size_bytes / _SHARD_BYTES))))


def _shard_name(number: int, count: int, suffix: str) -> str:
    return f"train-{number:05d}-of-{count:05d}{suffix}"


def _parts_of(files: FileSet, format: Format, classes: int) -> Iterator[_Part]:
    """The sizes do not depend on the seed, so a command that resumes plans the same ones."""
    least = 1 if files.opaque else jpeg.SMALLEST_BYTES + format.overhead_bytes
    count = min(files.files, _MOST_SIZES) if files.loose else files.files
    sizes = spread_sizes(count, files.file_bytes, files.file_sd_bytes, least, np.random.default_rng(0))

    def sizes_at(numbers: range) -> Callable[[], NDArray[np.int64]]:
        return lambda: sizes[np.arange(numbers.start, numbers.stop, numbers.step) % count]

    if files.loose:
        for n in range(min(classes, files.files)):
            name, own = os.path.join(files.folder, f"n{n + 1:08d}"), range(n, files.files, classes)
            yield _Part(name, len(range(n, files.samples, classes)), n + 1, sizes_at(own), files.opaque)
        return
    suffix = _noise_suffix(format) if files.opaque else format.shard_suffix
    samples = _samples_in(sizes, files.samples)
    for n in range(count):
        name = os.path.join(files.folder, _shard_name(n, count, suffix))
        yield _Part(name, samples[n], None, sizes_at(range(n, n + 1)), files.opaque)


def _samples_in(shard_sizes: NDArray[np.int64], samples: int) -> list[int]:
    counts = np.diff(np.rint(np.cumsum(shard_sizes) / shard_sizes.sum() * samples), prepend=0).clip(1)
    return [int(count) for count in counts]


def _noise_suffix(format: Format) -> str:
    return ".bin" if format.holds_tokens else ".dat"


def generate_dataset(folder: Path, format: str, size_bytes: int, tell: Listener, **shape: Any) -> Generated:
    """`shape` is any further fields of the manifest."""
    plan = _Manifest(format, size_bytes, secrets.randbits(63), **shape)
    try:
        if (manifest := _earlier_manifest(folder, plan)) is None:
            _check_space(folder, size_bytes)  # At once, since planning a petabyte takes a while.
        parts = _parts(plan)
        subfolders = {os.path.dirname(part.name) for part in parts}
        begun = (each for each in subfolders if manifest and (folder / each).exists())
        present = {os.path.join(each, name) for each in begun for name in os.listdir(folder / each)}
        todo = [(number, part) for number, part in enumerate(parts) if part.name not in present]
        _check_space(folder, sum(part.disk_bytes(plan) for _, part in todo))
        if manifest is None:
            manifest = plan
            folder.mkdir(parents=True, exist_ok=True)
            with (folder / MANIFEST).open("x") as file:
                json.dump(asdict(manifest), file)
        if todo:
            with _only_writer(folder):
                for each in subfolders:
                    (folder / each).mkdir(exist_ok=True)
                _write_parts(folder, manifest, parts, todo, tell)
        tallies = map_in_threads(lambda part: _tally(folder / part.name), parts, "Checking", tell)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise Fault(f"{folder}: {error.strerror}. Make room, then run this again to resume.") from None
        if error.errno == errno.EROFS:
            raise InputError(f"{folder}: the file system is read-only. Name a writable folder.") from None
        raise from_os_error(error, error.filename or folder) from None
    files, total = (sum(column) for column in zip(*tallies, strict=True))
    samples = sum(part.samples for part in parts if not part.is_companion)
    return Generated(str(folder), written_format(format_named(format), plan.file_sets), files, total, samples)


def _earlier_manifest(folder: Path, plan: _Manifest) -> _Manifest | None:
    if not (folder / MANIFEST).exists():
        if folder.exists() and set(os.listdir(folder)) - {"lost+found", ".snapshot"}:
            raise InputError(f"{folder}: holds files that feedcheck did not write. Name a new or empty folder.")
        return None
    try:
        manifest = _Manifest(**json.loads((folder / MANIFEST).read_bytes()))
        manifest = replace(manifest, file_sets=tuple(FileSet(**cast(Any, each)) for each in manifest.file_sets))
    except (ValueError, TypeError):
        raise InputError(f"{folder / MANIFEST}: damaged, so this cannot resume. Name a new folder.") from None
    if replace(manifest, seed=plan.seed) != plan:
        raise InputError(
            f"{folder}: was begun with --format {manifest.format} --size {manifest.size_bytes}. "
            "Give the same options and workload to resume, or name a new folder."
        )
    return manifest


def _check_space(folder: Path, needed_bytes: float) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if needed_bytes * _SPACE_MARGIN > free:
        raise InputError(
            f"{folder}: needs {format_bytes(needed_bytes * _SPACE_MARGIN)}, and {format_bytes(free)} is free. "
            "Give a smaller --size, or make room."
        )


@contextmanager
def _only_writer(folder: Path) -> Iterator[None]:
    with (folder / MANIFEST).open("r+") as file:
        if try_lock(file.fileno()) is False:
            raise InputError(f"{folder}: another feedcheck generate is writing here. Wait for it.")
        yield


def _write_parts(
    folder: Path, manifest: _Manifest, parts: list[_Part], todo: list[tuple[int, _Part]], tell: Listener
) -> None:
    done_parts = float(len(parts) - len(todo))
    format = format_named(manifest.format)
    what = f"{format_bytes(manifest.size_bytes)} of {written_format(format, manifest.file_sets)}"
    doing = f"{'Resuming' if done_parts else 'Writing'} {what}"
    counting = threading.Lock()

    def advance(fraction_of_part: float) -> None:
        nonlocal done_parts
        with counting:
            done_parts += fraction_of_part
        tell(Progress(doing, min(1, done_parts / len(parts))))

    def write(numbered: tuple[int, _Part]) -> None:
        number, part = numbered
        finished, rng = folder / part.name, np.random.default_rng([manifest.seed, number])
        # A hidden name until it is whole: a part that can be seen is finished.
        unfinished = finished.with_name(f".{finished.name}.{manifest.seed:x}.part")
        if part.opaque:
            _sync(_write_noise(unfinished, manifest, part, rng, advance))
        elif part.label and format.sharded:
            _sync(_write_shards(unfinished, manifest, part, rng, advance))
        else:
            _sync(_write_samples(unfinished, manifest, _samples_of(manifest, number, part, rng, advance)))
        if not os.path.lexists(finished):
            unfinished.rename(finished)

    # Loose files wait for the server at every open. For shards of samples, more threads only fight over the GIL.
    map_in_threads(write, todo, doing, ignore, _THREADS if parts[0].label or parts[0].opaque else 2)


def _stem(label: int, number: int, index: int) -> str:
    return f"n{label:08d}_{number}_{index}"


def _samples_of(
    manifest: _Manifest, number: int, part: _Part, rng: np.random.Generator, advance: Callable[[float], None]
) -> Iterator[Sample]:
    sizes = _jpeg_sizes(manifest, part, rng)
    for index, size in enumerate(sizes.tolist()):
        label = part.label or int(rng.integers(1, _CLASSES + 1))
        yield Sample(f"{_stem(label, number, index)}.JPEG", label, *jpeg.noise_jpeg(size, rng))
        advance(1 / len(sizes))


def _jpeg_sizes(manifest: _Manifest, part: _Part, rng: np.random.Generator) -> NDArray[np.int64]:
    overhead_bytes = format_named(manifest.format).overhead_bytes
    if part.file_sizes and part.label:
        return part.file_sizes() - overhead_bytes
    if part.file_sizes:
        record_bytes = int(part.file_sizes().sum()) / part.samples
        sd = manifest.sample_sd_bytes or _USUAL_DEVIATION * record_bytes
        sizes = spread_sizes(part.samples, record_bytes - overhead_bytes, sd, jpeg.SMALLEST_BYTES, rng)
        return sizes.clip(jpeg.SMALLEST_BYTES)
    if mean := manifest.sample_bytes:
        spread = rng.normal(0, manifest.sample_sd_bytes, part.samples).clip(-0.9 * mean, 0.9 * mean)
        return cast(NDArray[np.int64], np.maximum(jpeg.LEAST_BYTES, mean + spread).astype(np.int64))
    return jpeg.sizes(part.samples, rng)


def _write_noise(
    path: Path, manifest: _Manifest, part: _Part, rng: np.random.Generator, advance: Callable[[float], None]
) -> list[Path]:
    """A class's files are named as the main kind's are, so that they pair up."""
    assert part.file_sizes
    sizes, paths, format = part.file_sizes().tolist(), [path], format_named(manifest.format)
    if part.label:
        path.mkdir(exist_ok=True)
        paths = [
            path / f"{_stem(part.label, part.label - 1, index)}{_noise_suffix(format)}" for index in range(len(sizes))
        ]
    as_tokens, total_bytes = format.holds_tokens, sum(sizes)
    for each, size in zip(paths, sizes, strict=True):
        with each.open("wb") as file:
            for start in range(0, size, _WRITE_BYTES):
                length = min(_WRITE_BYTES, size - start)
                noise = rng.bit_generator.random_raw(length // 8 + 1).view(np.uint8)[:length]
                file.write((noise.clip(0, _HIGHEST_TOKEN_BYTE) if as_tokens else noise).data)
                advance(length / total_bytes)
    return paths


def _write_shards(
    folder: Path, manifest: _Manifest, part: _Part, rng: np.random.Generator, advance: Callable[[float], None]
) -> list[Path]:
    """Fills a class's folder, where there are too many shards for one folder."""
    assert part.file_sizes and part.label
    folder.mkdir(exist_ok=True)
    sizes, suffix, paths = part.file_sizes(), format_named(manifest.format).shard_suffix, []
    for index, samples in enumerate(_samples_in(sizes, part.samples)):
        number = index * _CLASSES + part.label - 1
        shard = _Part(f"train-{number:08d}{suffix}", samples, file_sizes=sizes[index : index + 1].copy)
        made = _samples_of(manifest, number, shard, rng, lambda fraction: advance(fraction / len(sizes)))
        paths += _write_samples(folder / shard.name, manifest, made)
    return paths


def _write_samples(path: Path, manifest: _Manifest, samples: Iterator[Sample]) -> list[Path]:
    format = format_named(manifest.format)
    if format.write_sample:
        path.mkdir(exist_ok=True)
        return [format.write_sample(path, sample) for sample in samples]
    assert format.write_shard
    with (
        path.open("wb", _WRITE_BYTES) as file,
        gzip.GzipFile("", "wb", 1, file) if manifest.gzip else nullcontext(file) as sink,
    ):
        format.write_shard(cast(BinaryIO, sink), samples)
    return [path]


def _sync(written: Sequence[Path]) -> None:
    # Syncing afterwards lets one journal commit serve many files.
    for each in written:
        with each.open("rb") as synced:
            os.fsync(synced.fileno())
            if hasattr(os, "posix_fadvise"):
                # Or else a large dataset would push everything else out of the cache.
                os.posix_fadvise(synced.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _tally(part: Path) -> tuple[int, int]:
    files = list(part.iterdir()) if part.is_dir() else [part]
    return len(files), sum(file.stat().st_size for file in files)
