"""In a worker: writes a checkpoint and reads it back.

Its files lose their names as soon as they are made. So they vanish however the worker ends, and nothing
that anyone else wrote can ever be removed.
"""

import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from feedcheck.base.errors import Fault, InputError
from feedcheck.base.process_facts import contents
from feedcheck.base.progress import Progress
from feedcheck.base.units import format_bytes
from feedcheck.experiments.location import resolve_links
from feedcheck.experiments.training.evidence import CheckpointTarget
from feedcheck.experiments.training.load.job import CheckpointFile, TrainingState
from feedcheck.io import THREADS
from feedcheck.loads.blocks import CHECKPOINT_BLOCK_BYTES, BlockIo, Tally, blocks_between
from feedcheck.loads.files import bytes_of_each_file
from feedcheck.runtime.worker import Worker
from feedcheck.storage.cache import evict, page_is_cold
from feedcheck.storage.mounts import mount_of
from feedcheck.storage.proof import proof_at
from feedcheck.storage.scratch import nameless_file

_PREFIX = "feedcheck-checkpoint-"


@dataclass(frozen=True)
class Wrote:
    """Shows that the checkpoint's storage still answers."""

    done: bool
    host: int


@dataclass(frozen=True)
class Freed:
    """This host's last checkpoint is gone."""


@dataclass(frozen=True)
class ReadBack:
    """What reading a checkpoint has added to a worker's counts, since its thread last said so."""

    host: int
    delivered_bytes: int
    fetched_bytes: int


def check_folder(worker: Worker, folder: str, size_bytes: int, data: list[str]) -> CheckpointTarget:
    path = resolve_links(worker, folder)
    if any(Path(path).is_relative_to(os.path.realpath(each)) for each in data):
        raise InputError(f"{folder}: lies inside the dataset, which feedcheck only reads. Name a folder beside it.")
    with _explained(folder, InputError):
        os.close(nameless_file(path, _PREFIX))
    if size_bytes * worker.hosts > (free := shutil.disk_usage(path).free):
        need = format_bytes(size_bytes * worker.hosts)
        raise InputError(f"{folder}: a checkpoint needs {need}, and {format_bytes(free)} is free. Make room.")
    return CheckpointTarget(mount_of(path), proof_at(mount_of(path), path).obstacle)


def write_checkpoint(worker: Worker, folder: str, size_bytes: int, count: int, gpus_pause: bool) -> None:
    def write(file: CheckpointFile) -> None:
        with _blocks_of(worker, file, folder, lambda: worker.send(Wrote(False, worker.host))) as (blocks, number):
            blocks.write(number, file.first_page, range(file.size_bytes), direct=False)

    state = worker.state(TrainingState)
    with _explained(folder, Fault), state.pausing if gpus_pause else nullcontext():
        file_bytes = bytes_of_each_file(size_bytes, count)
        fds = [nameless_file(folder, _PREFIX) for _ in range(count)]
        state.checkpoint = [CheckpointFile(fd, file_bytes, secrets.randbits(62)) for fd in fds]
        _on_each(write, state.checkpoint)
    worker.send(Wrote(True, worker.host))


def evict_checkpoint(worker: Worker) -> bool:
    """Says whether it is cold now."""
    cold = True
    for file in _files_of(worker):
        evict(file.fd)
        cold &= bool(page_is_cold(file.fd, file.size_bytes // 2))
        evict(file.fd)
        worker.tell(Progress("Evicting the checkpoint"))
    return cold


def restore_checkpoint(worker: Worker, folder: str) -> None:
    """Reads it back, and checks it."""
    import fcntl  # Not on Windows, where the rest of the package must still import.

    def read(file: CheckpointFile) -> None:
        with suppress(OSError):
            fcntl.fcntl(file.fd, fcntl.F_SETFL, fcntl.fcntl(file.fd, fcntl.F_GETFL) | os.O_DIRECT)
        told = _read_by_this_thread()

        def tell() -> None:
            nonlocal told
            before, told = told, _read_by_this_thread()
            worker.send(ReadBack(worker.host, told[0] - before[0], told[1] - before[1]))

        tell()
        with _blocks_of(worker, file, folder, tell) as (blocks, number):
            blocks.read(iter([blocks_between(number, 0, file.size_bytes, CHECKPOINT_BLOCK_BYTES, file.first_page)]))

    with _explained(folder, Fault):
        _on_each(read, _files_of(worker))


def drop_checkpoint(worker: Worker) -> None:
    while _files_of(worker):
        os.close(_files_of(worker).pop().fd)


def make_room(worker: Worker, folder: str, checking: bool) -> None:
    """With `checking`, the checkpoint is read back before it goes."""
    if checking and _files_of(worker):
        evict_checkpoint(worker)
        restore_checkpoint(worker, folder)
    drop_checkpoint(worker)
    worker.send(Freed())


@contextmanager
def _blocks_of(
    worker: Worker, file: CheckpointFile, folder: str, report: Callable[[], None]
) -> Iterator[tuple[BlockIo, int]]:
    """Gives what a bench writes and reads its checkpoints with, and the file's number there."""

    def report_and_go_on() -> bool:
        report()
        return False

    with closing(THREADS.open(CHECKPOINT_BLOCK_BYTES)) as engine:
        yield BlockIo(engine, Tally(), report_and_go_on), engine.adopt(os.dup(file.fd), f"A checkpoint in {folder}")


def _read_by_this_thread() -> tuple[int, int]:
    """The bytes that were delivered to it, and those that were fetched for it, as the kernel counts them."""
    counts = dict(line.split(b": ") for line in contents("/proc/thread-self/io").splitlines())
    return int(counts.get(b"rchar", 0)), int(counts.get(b"read_bytes", 0))


def _files_of(worker: Worker) -> list[CheckpointFile]:
    return worker.state(TrainingState).checkpoint


def _on_each(function: Callable[[CheckpointFile], None], files: list[CheckpointFile]) -> None:
    with ThreadPoolExecutor(len(files)) as threads:
        list(threads.map(function, files))


@contextmanager
def _explained(folder: str, kind: type[InputError | Fault]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Make room" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Give --checkpoint-dir a writable folder"
        raise kind(f"{folder}: cannot hold a checkpoint ({error.strerror}). {fix}.") from None
