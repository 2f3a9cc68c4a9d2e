"""Loads a model in the two ways that model servers do. Both copy each byte once, and keep none."""

import mmap
import os
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from feedcheck.analysis.counters import READ_BYTES, Counter
from feedcheck.base.errors import InputError
from feedcheck.base.memory_files import new_memory_file
from feedcheck.experiments.bench.load.safetensors import files_of_model, header_page, tensors_in
from feedcheck.io.blocking import write_all
from feedcheck.loads.files import LargeFiles, ModelFile
from feedcheck.loads.threads import LoadThread, fault_of
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice
from feedcheck.runtime.messages import Alive
from feedcheck.runtime.worker import Worker
from feedcheck.storage.cache import evict, page_is_cold, settle
from feedcheck.storage.mounts import mount_of
from feedcheck.storage.pattern import PAGE_BYTES, PatternBuffer, wrong_data
from feedcheck.storage.ranges import copy_mapped

_PIECE_BYTES, _PROBES = 1 << 20, 32


def find_model(worker: Worker, path: str) -> tuple[list[ModelFile], list[Notice]]:
    """Also says which copies are left out. Links to one file, as a Hugging Face cache has them, count once."""
    copies: list[str] = []
    found, mount = {}, mount_of(os.path.realpath(path))
    for name in files_of_model(path, copies):
        worker.tell(Alive())
        if name:
            with open(name, "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                tensors_in(name, file.fileno(), status.st_size)
            if not (own := mount_of(os.path.realpath(name))).same_storage_as(mount):
                raise InputError(
                    f"{name}: lies on {own.title}, and its folder on {mount.title}. Name the folder that holds it."
                )
            found[os.path.realpath(name)] = ModelFile(name, status.st_size)
    if not found:
        raise InputError(f"{path}: holds no .safetensors file. Name a model's folder, or drop --model to generate one.")
    named = ", ".join(copies[:3]) + f" and {len(copies) - 3} more" * (len(copies) > 3)
    message = f"Left out as further copies of the weights: {named}. To time a copy, name its folder or its file."
    return list(found.values()), [Notice(code=Code.MODEL_COPIES, message=message)] if copies else []


def add_headers(worker: Worker, files: LargeFiles) -> None:
    """Turns this host's files into safetensors files."""
    for number in range(files.count):
        try:
            with open(files.path(worker.host, number), "r+b", buffering=0) as file:
                write_all(file.fileno(), memoryview(header_page(files.file_bytes)), 0)
                os.fsync(file.fileno())
        except OSError as error:
            raise fault_of(error, files.path(worker.host, number)) from None
        worker.tell(Alive())


def evict_model(worker: Worker, models: Sequence[Sequence[ModelFile]]) -> float:
    """Takes each host's model. It gives the fraction of some pages that were cold afterwards.

    Pages that another program has mapped, as a running model server does, cannot be evicted.
    """
    model, probes = models[worker.host], []
    probed = random.choices(model, [each.size_bytes for each in model], k=_PROBES)
    for each in model:
        with open(each.path, "rb", buffering=0) as file:
            settle(fd := file.fileno())
            for _ in range(probed.count(each)):
                evict(fd)
                probes.append(page_is_cold(fd, random.randrange(each.size_bytes)))
                worker.tell(Alive())
            evict(fd)
        worker.tell(Alive())
    return probes.count(True) / len(probes)


@dataclass(frozen=True)
class LoadingModel:
    """The threads take the files in turn."""

    work_counter: ClassVar[Counter] = READ_BYTES
    #: Each host's files.
    models: Sequence[Sequence[ModelFile]]
    mapped: bool

    def work(self, thread: LoadThread) -> None:
        # The kernel copies a mapping into this file. A page fault in Python would hold the GIL, and an I/O error
        # would kill the process.
        with open(new_memory_file(), "r+b", buffering=0) as copy:
            copy.truncate(_PIECE_BYTES)
            buffer = PatternBuffer(_PIECE_BYTES, mmap.mmap(copy.fileno(), _PIECE_BYTES))
            for each in self.models[thread.host][thread.number :: thread.concurrency.threads]:
                thread.path = each.path
                with open(each.path, "rb", buffering=0) as file:
                    if self.mapped:
                        _load_mapped(thread, each, file.fileno(), copy.fileno(), buffer)
                    else:
                        _load_whole(thread, each, file.fileno(), buffer)
                if thread.stop.is_set():
                    return


def _load_whole(thread: LoadThread, file: ModelFile, fd: int, buffer: PatternBuffer) -> None:
    offset = 0
    while offset < file.size_bytes:
        # The header of a generated file is no part of the pattern, so it is read by itself.
        if not (size := os.preadv(fd, [buffer.bytes if offset else buffer.bytes[:PAGE_BYTES]], offset)):
            raise wrong_data(file.path, offset)
        _count_and_check(thread, file, offset, size, buffer)
        offset += size


def _load_mapped(thread: LoadThread, file: ModelFile, fd: int, copy: int, buffer: PatternBuffer) -> None:
    tensors = tensors_in(file.path, fd, file.size_bytes)
    with mmap.mmap(fd, 0, mmap.MAP_PRIVATE, mmap.PROT_READ) as mapping, memoryview(mapping) as content:
        for start, end in tensors:
            offset = start
            while offset < end and not thread.stop.is_set():
                with content[offset : min(end, offset + _PIECE_BYTES)] as piece:
                    size = copy_mapped(piece, copy, 0)
                _count_and_check(thread, file, offset, size, buffer)
                offset += size


def _count_and_check(thread: LoadThread, file: ModelFile, offset: int, size: int, buffer: PatternBuffer) -> None:
    thread.operations += 1
    thread.read_bytes += size
    if file.first_page is not None and offset and len(places := np.arange(size // PAGE_BYTES)):
        wrong = buffer.wrong_pages(places, file.first_page + offset // PAGE_BYTES + places)
        if wrong.any():
            raise wrong_data(file.path, offset + int(wrong.argmax()) * PAGE_BYTES)
