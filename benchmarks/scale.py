"""ImageNet's number of files: `inspect` against `du`, and a run's memory. Then a run's memory on ten times as many."""

import io
import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from PIL import Image

import feedcheck
from benchmarks.support import FEEDCHECK, alternating, cost_of, peak_mb, ratio_row, row, side_by_side

FOLDERS, FILES_A_FOLDER = 1000, 1281


def fill(folder: Path, linked_to: Path | None = None) -> None:
    """Fills a class folder with tiny pictures, or with hard links to those of another."""
    Image.new("L", (8, 8)).save(picture := io.BytesIO(), "JPEG")
    folder.mkdir(parents=True)
    for number in range(FILES_A_FOLDER):
        path = f"{folder}/{folder.name}_{number}.JPEG"
        if linked_to:
            os.link(f"{linked_to}/{linked_to.name}_{number}.JPEG", path)
        else:
            Path(path).write_bytes(picture.getvalue())


def class_folders(data: Path, count: int) -> list[Path]:
    return [data / f"n{number:08}" for number in range(count)]


def seconds_of(command: list[object], cold: bool) -> float:
    if cold:
        os.sync()
        Path("/proc/sys/vm/drop_caches").write_text("3")
    return cost_of(command)[0]


def memory_row(data: Path, folders: int, most_mb: int, work: Path) -> bool:
    """The row counts the files that the run kept, since it leaves out the repeated links that it notices."""
    options = "--gpus", 8, "--gpu-rate", 312.5, "--duration", 2, "--out", (out := work / f"run-{folders}")
    memory, files = peak_mb([*FEEDCHECK, "run", data, *options], work), feedcheck.load(out).dataset.files
    met = memory < most_mb and files >= 0.9 * folders * FILES_A_FOLDER
    return row(f"`run` on {files / 1e6:.3g} million files: MB", f"{memory:,.0f}", f"under {most_mb:,}", met=met)


def on_disk(work: Path) -> Iterator[bool]:
    folders = class_folders(data := work / "data", FOLDERS)
    list(side_by_side(fill, folders))
    for cold in (False, True):
        commands = [*FEEDCHECK, "inspect", data], ["du", "-s", data]
        figures = alternating(3, *(partial(seconds_of, command, cold) for command in commands))
        what = f"`inspect` on 1.28 million files, {'cold' if cold else 'cached'}: s against `du`"
        yield ratio_row(what, *figures, most=2)
    yield memory_row(data, FOLDERS, 500, work)
    list(side_by_side(shutil.rmtree, folders))


def ten_times_as_many(work: Path) -> bool:
    """So many real files would take 50 GB and an hour to make and delete. These are hard links on a tmpfs."""
    (data := work / "many").mkdir()
    cost_of(["mount", "-t", "tmpfs", "-o", "nr_inodes=0", "feedcheck-bench", data])
    try:
        first, *others = class_folders(data, 10 * FOLDERS)
        fill(first)
        list(side_by_side(partial(fill, linked_to=first), others))
        return memory_row(data, 10 * FOLDERS, 1000, work)
    finally:
        cost_of(["umount", data])


def run(work: Path) -> Iterator[bool]:
    yield from on_disk(work)
    yield ten_times_as_many(work)
