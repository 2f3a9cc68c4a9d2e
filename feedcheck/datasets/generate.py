"""Writes an ImageNet-like dataset, and resumes one that was interrupted."""

import errno
import gzip
import json
import os
import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from feedcheck.base.errors import Fault, InputError, from_os_error
from feedcheck.base.file_locks import try_lock
from feedcheck.base.progress import Listener, Progress, ignore
from feedcheck.base.threads import map_in_threads
from feedcheck.base.units import format_bytes
from feedcheck.datasets import jpeg
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.model import Sample

MANIFEST = ".feedcheck-generate.json"
#: Room for the labels, and for files that do not fill their last block.
_SPACE_MARGIN = 1.03
_THREADS, _WRITE_BYTES = 8, 1 << 20
#: As in ImageNet.
_SHARD_BYTES, _CLASSES = 143e9 / 1024, 1000
_FEWEST_SHARDS, _FEWEST_A_CLASS = 16, 100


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


@dataclass(frozen=True)
class _Part:
    """A shard or a class's folder: what is finished at once, and skipped on resuming."""

    name: str
    samples: int
    label: int | None = None


def _parts(plan: _Manifest) -> list[_Part]:
    format = format_named(plan.format)
    samples = max(1, round(plan.size_bytes / ((plan.sample_bytes or jpeg.MEAN_BYTES) + format.overhead_bytes)))
    if format.write_sample:
        count = max(1, min(_CLASSES, samples, max(samples // _FEWEST_A_CLASS, round(plan.size_bytes / _SHARD_BYTES))))
        return [_Part(f"n{n + 1:08d}", len(range(n, samples, count)), label=n + 1) for n in range(count)]
    wanted = -(-samples // plan.samples_per_file) if plan.samples_per_file else round(plan.size_bytes / _SHARD_BYTES)
    count = min(samples, max(_FEWEST_SHARDS, wanted))
    suffix = format.shard_suffix + (".gz" if plan.gzip else "")
    return [_Part(f"train-{n:05d}-of-{count:05d}{suffix}", len(range(n, samples, count))) for n in range(count)]


def generate_dataset(folder: Path, format: str, size_bytes: int, tell: Listener, **shape: Any) -> Generated:
    """`shape` is any further fields of the manifest."""
    plan = _Manifest(format, size_bytes, secrets.randbits(63), **shape)
    try:
        if (manifest := _earlier_manifest(folder, plan)) is None:
            _check_space(folder, size_bytes)  # At once, since planning a petabyte takes a while.
        parts = _parts(plan)
        present = set(os.listdir(folder)) if manifest else set()
        todo = [(number, part) for number, part in enumerate(parts) if part.name not in present]
        _check_space(folder, sum(part.samples for _, part in todo) * (plan.sample_bytes or jpeg.MEAN_BYTES))
        if manifest is None:
            manifest = plan
            folder.mkdir(parents=True, exist_ok=True)
            with (folder / MANIFEST).open("x") as file:
                json.dump(asdict(manifest), file)
        if todo:
            with _only_writer(folder):
                _write_parts(folder, manifest, todo, sum(part.samples for part in parts), tell)
        tallies = map_in_threads(lambda part: _tally(folder / part.name), parts, "Checking", tell)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise Fault(f"{folder}: {error.strerror}. Make room, then run this again to resume.") from None
        if error.errno == errno.EROFS:
            raise InputError(f"{folder}: the file system is read-only. Name a writable folder.") from None
        raise from_os_error(error, error.filename or folder) from None
    files, total = (sum(column) for column in zip(*tallies, strict=True))
    return Generated(str(folder), format, files, total, sum(part.samples for part in parts))


def _earlier_manifest(folder: Path, plan: _Manifest) -> _Manifest | None:
    if not (folder / MANIFEST).exists():
        if folder.exists() and set(os.listdir(folder)) - {"lost+found", ".snapshot"}:
            raise InputError(f"{folder}: holds files that feedcheck did not write. Name a new or empty folder.")
        return None
    try:
        manifest = _Manifest(**json.loads((folder / MANIFEST).read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"{folder / MANIFEST}: damaged, so this cannot resume. Name a new folder.") from None
    if replace(manifest, seed=plan.seed) != plan:
        raise InputError(
            f"{folder}: was begun with --format {manifest.format} --size {manifest.size_bytes}. "
            "Give the same options to resume, or name a new folder."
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
    folder: Path, manifest: _Manifest, todo: list[tuple[int, _Part]], total_samples: int, tell: Listener
) -> None:
    done = total_samples - sum(part.samples for _, part in todo)
    doing = f"{'Resuming' if done else 'Writing'} {format_bytes(manifest.size_bytes)} of {manifest.format}"
    counting = threading.Lock()

    def samples_of(number: int, part: _Part) -> Iterator[Sample]:
        nonlocal done
        rng = np.random.default_rng([manifest.seed, number])
        sizes = jpeg.sizes(part.samples, rng)
        if mean := manifest.sample_bytes:
            spread = rng.normal(0, manifest.sample_sd_bytes, part.samples).clip(-0.9 * mean, 0.9 * mean)
            sizes = np.maximum(jpeg.LEAST_BYTES, mean + spread).astype(np.int64)
        for index, size in enumerate(sizes.tolist()):
            label = part.label or int(rng.integers(1, _CLASSES + 1))
            yield Sample(f"n{label:08d}_{number}_{index}.JPEG", label, *jpeg.noise_jpeg(size, rng))
            with counting:
                done += 1
            tell(Progress(doing, done / total_samples))

    def write(numbered: tuple[int, _Part]) -> None:
        # A hidden name until it is whole: a part that can be seen is finished.
        unfinished = folder / f".{numbered[1].name}.{manifest.seed:x}.part"
        _write_part(unfinished, manifest, samples_of(*numbered))
        if not os.path.lexists(folder / numbered[1].name):
            unfinished.rename(folder / numbered[1].name)

    # Loose files wait for the server at every open. For shards, more threads only fight over the GIL.
    map_in_threads(write, todo, doing, ignore, _THREADS if format_named(manifest.format).write_sample else 2)


def _write_part(path: Path, manifest: _Manifest, samples: Iterator[Sample]) -> None:
    format = format_named(manifest.format)
    if format.write_sample:
        path.mkdir(exist_ok=True)
        written = [format.write_sample(path, sample) for sample in samples]
    elif format.write_shard:
        written = [path]
        with (
            path.open("wb", _WRITE_BYTES) as file,
            gzip.GzipFile("", "wb", 1, file) if manifest.gzip else nullcontext(file) as sink,
        ):
            format.write_shard(cast(BinaryIO, sink), samples)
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
