"""Five loaders as people write them, and their data. None of this uses feedcheck.

    python -m benchmarks.real_loaders NAME FOLDER WORKERS SECONDS GPU_RATE    prints the loader's samples/s

A loader stays cold only on data that is far larger than what it reads, so the writers can also make a huge sparse file.
"""

import io
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
from PIL import Image

SEQUENCE_LENGTH, ROW_BYTES, BATCH = 2048, 110_000, 4
_ROWS_A_BATCH, _PICTURE = 1000, (192, 192, 3)
_SETTLING_S = 1.0


@dataclass
class Samples:
    """A dataset for a DataLoader."""

    count: int
    fetch: Callable[[int], Any]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, at: int) -> Any:
        return self.fetch(at)


def write_tokens(folder: Path, size: int, sparse: bool) -> None:
    with (folder / "train.bin").open("wb") as file:
        if sparse:
            file.truncate(size)
        else:
            np.random.default_rng(0).integers(0, 50257, size // 2, np.uint16).tofile(file)


def memmap(folder: Path) -> Samples:
    tokens = np.memmap(folder / "train.bin", np.uint16, "r")
    return Samples(len(tokens) - SEQUENCE_LENGTH, lambda at: int(tokens[at : at + SEQUENCE_LENGTH].sum()))


class _FileWithHoles(io.FileIO):
    def write(self, content: Any) -> int:
        if len(content) < _ROWS_A_BATCH * ROW_BYTES:
            return super().write(content)
        self.seek(len(content), io.SEEK_CUR)
        return len(content)


def write_arrow(folder: Path, size: int, sparse: bool, start: bytes = b"") -> None:
    """Each row has the `start`, and then noise."""

    def batch() -> Any:
        rows = [start + np.random.bytes(ROW_BYTES - len(start)) for _ in range(_ROWS_A_BATCH)]
        return pa.record_batch({"content": rows, "label": range(_ROWS_A_BATCH)})

    first = batch()
    with (
        (_FileWithHoles if sparse else io.FileIO)(folder / "data.arrow", "w") as file,
        pa.ipc.new_stream(file, first.schema) as writer,
    ):
        for _ in range(size // first.nbytes):
            writer.write_batch(first if sparse else batch())


def hugging_face(folder: Path, use: Callable[[bytes], int] = len) -> Any:
    import datasets

    rows = datasets.Dataset.from_file(str(folder / "data.arrow")).shuffle(0, keep_in_memory=True)
    return rows.with_transform(lambda batch: {"size": list(map(use, batch["content"]))})


def _photo() -> bytes:
    """A JPEG that nearly fills a row."""
    Image.frombytes("RGB", (420, 330), np.random.bytes(420 * 330 * 3)).save(encoded := io.BytesIO(), "JPEG", quality=85)
    return encoded.getvalue()


def write_arrow_of_photos(folder: Path, size: int, sparse: bool) -> None:
    write_arrow(folder, size, sparse, _photo())


def hugging_face_photos(folder: Path) -> Any:
    """The rows of a sparse file are zeros, so a photo in memory is decoded in place of each."""
    photo = _photo()
    return hugging_face(folder, lambda row: np.asarray(Image.open(io.BytesIO(photo))).size)


def write_hdf5(folder: Path, size: int, sparse: bool) -> None:
    rows, settings = size // int(np.prod(_PICTURE)), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(folder / "train.h5", "w") as file:
        images = file.create_dataset("images", (rows, *_PICTURE), np.uint8, dcpl=settings, fill_time="never")
        if not sparse:
            images[:] = np.random.default_rng(0).integers(0, 256, images.shape, np.uint8)
        file["labels"] = np.arange(rows, dtype=np.int16)


def hdf5(folder: Path) -> Samples:
    @cache
    def opened() -> tuple[Any, Any]:
        """Each worker opens the file for itself."""
        file = h5py.File(folder / "train.h5", locking=False)
        return file["images"], file["labels"][:]

    with h5py.File(folder / "train.h5", locking=False) as file:
        return Samples(len(file["images"]), lambda at: sum(int(np.max(each[at])) for each in opened()))


def write_photos(folder: Path, size: int, sparse: bool) -> None:
    """There is no sparse kind. A few thousand photos are more than a loader reads in the time that it has."""
    (folder / "images").mkdir(), (folder / "masks").mkdir()
    for number in range(size // ROW_BYTES):
        Image.frombytes("RGB", (440, 330), np.random.bytes(440 * 330 * 3)).save(
            folder / f"images/{number:06}.jpg", quality=85
        )
        Image.new("L", (440, 330), number % 256).save(folder / f"masks/{number:06}.png")


def photos_with_masks(folder: Path) -> Samples:
    names = sorted(path.stem for path in (folder / "images").iterdir())

    def sample(at: int) -> int:
        with Image.open(folder / f"images/{names[at]}.jpg") as photo:
            pixels = np.asarray(photo)
        with Image.open(folder / f"masks/{names[at]}.png") as mask:
            return pixels.size + np.asarray(mask).size

    return Samples(len(names), sample)


def samples_per_s(samples: Any, workers: int, seconds: float, gpu_rate: float) -> float:
    from torch.utils.data import DataLoader

    order = np.random.default_rng().choice(len(samples), min(len(samples), 200_000), replace=False).tolist()
    times_s = []
    for _ in DataLoader(samples, BATCH, sampler=order, num_workers=workers, multiprocessing_context="fork"):
        # A pause stands in for the GPU, which runs on while the next batch is fetched.
        now_s = time.monotonic()
        times_s.append(max(now_s, times_s[-1] + BATCH / gpu_rate) if times_s else now_s)
        time.sleep(times_s[-1] - now_s)
        if times_s[-1] - times_s[0] > _SETTLING_S + seconds:
            break
    steady_s = [each for each in times_s if each > times_s[0] + _SETTLING_S]
    return BATCH * (len(steady_s) - 1) / (steady_s[-1] - steady_s[0])


if __name__ == "__main__":
    name, place, workers, seconds, gpu_rate = sys.argv[1:]
    print(samples_per_s(globals()[name](Path(place)), int(workers), float(seconds), float(gpu_rate)))
