"""Finds the model that a bench is given, and loads it in the two ways that model servers do.

Both ways copy each byte once, and keep none. A worker also reads the kv-cache test's model and trace, since those may
lie on the mount under test.
"""

import os
import random
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from feedcheck.analysis.counters import READ_BYTES, Counter
from feedcheck.base.errors import InputError
from feedcheck.base.measured import known
from feedcheck.base.units import format_size_option
from feedcheck.catalogs.kv_trace import read_trace
from feedcheck.catalogs.kv_traffic import KvTraffic, in_chunks
from feedcheck.catalogs.language_models import (
    LanguageModel,
    built_in_model,
    load_model,
    no_such_model,
    refuse_path_of_name,
)
from feedcheck.experiments.bench.load.safetensors import files_of_model, header_page, tensors_in
from feedcheck.experiments.location import Location, locate, locate_folder
from feedcheck.io.blocking import ThreadEngine, WholeMappingEngine, write_all
from feedcheck.io.engine import Requests
from feedcheck.loads.blocks import NOT_PATTERN, BlockIo, blocks_between
from feedcheck.loads.files import ModelFile
from feedcheck.loads.threads import LoadThread, fault_of
from feedcheck.runs.bench_record import BenchSetup
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice
from feedcheck.runtime.messages import Alive
from feedcheck.runtime.worker import Worker
from feedcheck.storage.cache import evict, page_is_cold, settle
from feedcheck.storage.mounts import mount_of
from feedcheck.storage.pattern import PAGE_BYTES

_PIECE_BYTES, _PROBES = 1 << 20, 32
KvInputs = tuple[LanguageModel, KvTraffic | None]


def refuse_folder_of_name(worker: Worker, path: str, setup: BenchSetup) -> None:
    """The coordinator has told a model's name from a path by its text. `path` is what the user may have meant."""
    worker.touching(path)
    generate = f"To generate a model, give --size {format_size_option(known(setup.model_bytes))} in place of --model."
    refuse_path_of_name(path, "" if "kv-cache" in setup.tests else generate)


def locate_model(worker: Worker, path: str, run_folder: str | None = None) -> Location:
    """A spec gives its `run_folder`, which must lie elsewhere."""
    try:
        return locate(worker, path, run_folder) if run_folder else locate_folder(worker, path)
    except FileNotFoundError:
        raise no_such_model(path) from None


def read_kv_inputs(worker: Worker, setup: BenchSetup) -> KvInputs:
    """Gives the model, and the trace in chunks if there is one."""
    if setup.model_name:
        model = built_in_model(setup.model_name, setup.kv_bits)
    else:
        locate_model(worker, known(setup.model))
        model = load_model(known(setup.model), setup.kv_bits)
    if not setup.trace:
        return model, None
    worker.touching(setup.trace)
    return model, in_chunks(read_trace(setup.trace))


def find_model(worker: Worker, path: str) -> tuple[list[ModelFile], list[Notice]]:
    """Also says which copies are left out. Links to one file, as a Hugging Face cache has them, count once."""
    if path.endswith(".json"):
        raise InputError(f"{path}: holds no weights. To time loading them, name their folder. Or give --test kv-cache.")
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
    named = ", ".join(copies[:3]) + (f" and {len(copies) - 3} more" if len(copies) > 3 else "")
    message = f"Left out as further copies of the weights: {named}. To time a copy, name its folder or its file."
    return list(found.values()), [Notice(code=Code.MODEL_COPIES, message=message)] if copies else []


def add_headers(worker: Worker, model: Sequence[ModelFile]) -> None:
    """Turns the files that this host has written into safetensors files. The hosts have written them in turn."""
    for each in model[worker.host :: worker.hosts]:
        try:
            with open(each.path, "r+b", buffering=0) as file:
                write_all(file.fileno(), memoryview(header_page(each.size_bytes)), 0)
                os.fsync(file.fileno())
        except OSError as error:
            raise fault_of(error, each.path) from None
        worker.tell(Alive())


def evict_model(worker: Worker, model: Sequence[ModelFile]) -> float:
    """Gives the fraction of some pages that were cold afterwards.

    Pages that another program has mapped, as a running model server does, cannot be evicted.
    """
    probes = []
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
    """Every host loads all the files, which its threads take in turn."""

    work_counter: ClassVar[Counter] = READ_BYTES
    model: Sequence[ModelFile]
    mapped: bool

    def work(self, thread: LoadThread) -> None:
        with closing((WholeMappingEngine if self.mapped else ThreadEngine)(_PIECE_BYTES)) as engine:
            blocks = BlockIo(engine, thread, thread.stop.is_set)
            for each in self.model[thread.number :: thread.concurrency.threads]:
                thread.path = each.path
                file = engine.open(each.path, direct=False)
                # The header of a generated file is no part of the pattern, so it is read by itself.
                whole = [(0, min(PAGE_BYTES, each.size_bytes)), (PAGE_BYTES, each.size_bytes)]
                spans = tensors_in(each.path, file, each.size_bytes) if self.mapped else whole
                blocks.read(_requests(file, each, start, end) for start, end in spans if start < end)
                engine.close_file(file)
                if thread.stop.is_set():
                    return


def _requests(file: int, model: ModelFile, start: int, end: int) -> Requests:
    requests = blocks_between(file, start, end, _PIECE_BYTES, model.first_page or 0)
    if model.first_page is None or not start:
        requests["page"], requests["check_after_s"] = NOT_PATTERN, np.inf
    return requests
