"""In a worker: where a path leads, and on which mount it lies."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from feedcheck.base.errors import InputError
from feedcheck.base.paths import absolute, fixed_part, is_url
from feedcheck.datasets.names import LIST_SUFFIXES
from feedcheck.runs.environment_record import Mount
from feedcheck.runtime.worker import Worker
from feedcheck.storage.mount_details import block_device, detailed
from feedcheck.storage.mounts import mount_of
from feedcheck.storage.proof import Proof, proof_at


@dataclass(frozen=True)
class Location:
    path: str
    mount: Mount
    proof: Proof
    #: The block device's folder in /sys, if there is one.
    block: str | None


@dataclass(frozen=True)
class Room:
    """What a file system has free. None where it does not say."""

    bytes: int | None
    files: int | None


def room_in(worker: Worker, folder: str) -> Room:
    if is_url(folder):
        return Room(None, None)
    status = os.statvfs(folder)
    return Room(
        status.f_bavail * status.f_frsize if status.f_blocks else None, status.f_favail if status.f_files else None
    )


def locate(worker: Worker, path: str, run_folder: str | None) -> Location:
    """Finds the mount under a dataset's path or pattern. It refuses a dataset that holds `run_folder`."""
    return _location_of(fixed_part(resolve_dataset(worker, path, run_folder)))


def locate_folder(worker: Worker, path: str) -> Location:
    """Finds the mount under a path in which no character is a wildcard."""
    return _location_of(_resolve_pattern(worker, path) if is_url(path) else resolve_links(worker, path))


def mount_of_empty_parent(worker: Worker, path: str) -> Mount | None:
    """For a missing path: the mount of the nearest folder above it, if that is as empty as an unused mount point."""
    worker.touching(path)
    if is_url(path) or os.path.lexists(path):
        return None
    parent = next(each for each in Path(path).absolute().parents if os.path.lexists(each))
    with suppress(OSError), os.scandir(parent) as names:
        return None if any(names) else locate_folder(worker, str(parent)).mount
    return None


def _location_of(path: str) -> Location:
    mount = mount_of(path) if is_url(path) else detailed(mount_of(path))
    block = None if is_url(path) else block_device(mount, path)
    return Location(path, mount, proof_at(mount, path), str(block) if block and block.exists() else None)


def _resolve_pattern(worker: Worker, pattern: str) -> str:
    """Gives the pattern with its links followed, up to the first wildcard."""
    if is_url(pattern := absolute(pattern)):
        worker.touching(pattern)
        return pattern
    fixed = fixed_part(pattern)
    # A list's paths start from where the list is named, not from where a link to it leads.
    fixed = os.path.dirname(fixed) if fixed.lower().endswith(LIST_SUFFIXES) else fixed
    root = resolve_links(worker, fixed)
    return root if fixed == pattern else os.path.join(root, pattern.removeprefix(fixed).lstrip("/"))


def resolve_dataset(worker: Worker, path: str, run_folder: str | None) -> str:
    """Follows its links, and refuses a dataset that would hold the run folder."""
    resolved = _resolve_pattern(worker, path)
    if run_folder and Path(os.path.realpath(run_folder)).is_relative_to(resolved):
        raise InputError(
            f"{run_folder}: the run folder would be inside the dataset, which feedcheck only reads. "
            "Give --out a folder elsewhere."
        )
    return resolved


def resolve_links(worker: Worker, path: str) -> str:
    """Like realpath, but tells the coordinator of each name before it touches it."""
    resolved, todo, links = Path("/"), list(Path(path).absolute().parts[1:]), 0
    while todo:
        name = todo.pop(0)
        candidate = resolved.parent if name == ".." else resolved / name
        worker.touching(str(candidate))
        try:
            is_link = stat.S_ISLNK(candidate.lstat().st_mode)
        except OSError as error:
            error.filename = path
            raise
        if not is_link:
            resolved = candidate
        elif (links := links + 1) > 40:
            raise InputError(f"{path}: its symbolic links form a loop. Name the folder itself.")
        else:
            todo[:0] = candidate.readlink().parts
    with suppress(OSError):
        os.close(os.open(resolved, os.O_DIRECTORY))  # An automount is made by an open, and not by a stat.
    return str(resolved)
