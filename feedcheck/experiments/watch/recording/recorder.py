"""Gathers a capture while a watched job runs, and saves its record once the job has ended.

The job's calls arrive in the trace by themselves. A thread of the coordinator reads /proc for the rest, and the watch
hands over its GPUs' readings. After enough steady training the trace is switched off, and only writes are followed.
The files' format is found last, in a worker, so that this disturbs nothing.
"""

import os
import tempfile
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from feedcheck.base import process_facts as facts
from feedcheck.base.errors import InputError
from feedcheck.base.paths import absolute, fixed_part
from feedcheck.base.processes import families
from feedcheck.base.progress import Progress
from feedcheck.base.units import MB
from feedcheck.catalogs.loading import load_catalog
from feedcheck.datasets.find import find_dataset
from feedcheck.datasets.formats import OPAQUE
from feedcheck.experiments.watch.recording.capture import (
    ENOUGH_S,
    ByteCounts,
    Capture,
    DataFormat,
    Look,
    NoRecord,
    Writes,
)
from feedcheck.experiments.watch.recording.mappings import MappedLook, ProcessMappings, thread_counts_of
from feedcheck.experiments.watch.recording.model import model_of
from feedcheck.experiments.watch.recording.trace import Trace, require_tracer, suffix_code
from feedcheck.experiments.watch.recording.workload_file import text_of
from feedcheck.experiments.watch.timeline import LEAST_MB_S, Column, Timeline, least_utilization
from feedcheck.runs.gpu_record import Gpu, GpuReading
from feedcheck.runs.record import Moment
from feedcheck.runs.watch_record import Recording, WatchedRank
from feedcheck.runtime.messages import Call
from feedcheck.runtime.session import Session, call_once
from feedcheck.runtime.worker import Worker

_LOOK_EVERY_S = 0.25
#: What is costly and changes slowly is read in only one of so many looks.
_SELDOM = 8
#: At a large job it looks less often, so as to take no more than this fraction of the host's cores, and of one core.
_MOST_OF_THE_HOST, _MOST_OF_A_CORE = 0.005, 0.25
#: It traces for so long while the job trains; and for so long in all, where no GPU shows when that is.
_TRACING_S, _TRACING_WITHOUT_GPUS_S = ENOUGH_S + 20, 600.0
#: A GPU is at work from this utilization on.
_WORKING = 0.02
#: The format is found from so many files of each of so many suffixes.
_SURVEYED_FILES, _SURVEYED_SUFFIXES = 32, 8
_UNSEEN_INTERFACES = {b"[io_uring]": "io_uring", b"/[aio]": "Linux AIO", b"/dev/nvidia-fs": "GPUDirect Storage"}


def check_record_path(path: str, data: str) -> None:
    """Before the job starts, so that no run is wasted."""
    require_tracer()
    if not path.lower().endswith(".toml"):
        raise InputError(f"--record: {path} is to be a workload file. End its name in .toml.")
    if os.path.lexists(path):
        raise InputError(f"--record: {path} exists, and feedcheck overwrites nothing. Give a new name, or remove it.")
    if Path(os.path.realpath(path)).is_relative_to(data):
        raise InputError(f"--record: {path} would be inside the dataset, which feedcheck only reads. Put it elsewhere.")
    try:
        tempfile.TemporaryFile(dir=os.path.dirname(absolute(path))).close()
    except OSError as error:
        raise InputError(f"--record: {path}: {error.strerror}. Name a file in a folder that you can write.") from None


class Recorder:
    def __init__(self, session: Session, path: str, data: str, real_folder: str) -> None:
        """`data` is as the user named it, and `real_folder` is where that leads."""
        check_record_path(path, real_folder)
        self._session, self._path, self._folder = session, path, real_folder
        self._trace = Trace(real_folder, os.path.normpath(fixed_part(absolute(data))))
        self._ended = threading.Event()
        self._thread: threading.Thread | None = None
        self._looks: deque[Look] = deque()
        self._mapped: deque[MappedLook] = deque()
        self._mappings: dict[int, ProcessMappings] = {}
        self._mapping_pids: set[int] = set()
        #: The folders of the data's files, which may be links out of the data.
        self._folders: set[str] = set()
        self._unseen_interface: str | None = None
        #: For each row of the timeline until the trace was switched off: each GPU's utilization, by its number.
        self._utilizations: list[dict[int, float]] = []
        self._traced_s = 0.0
        self._writes: list[Writes] = []
        #: Two running totals of the job's writes, each of which misses some: the kernel's, and the watch's own.
        self._stored_bytes, self._watched_bytes, self._noted_bytes = 0, 0.0, 0.0

    def environment(self) -> dict[str, str]:
        return self._trace.environment(os.environ)

    def follow(self, pid: int) -> None:
        self._thread = threading.Thread(target=self._keep_looking, args=(pid,), daemon=True)
        self._thread.start()

    def note(self, moment: Moment, readings: Sequence[GpuReading]) -> None:
        """Takes each row of the watch's timeline."""
        self._watched_bytes += (moment.write_mb_s or 0) * MB * moment.span_s
        before, self._noted_bytes = self._noted_bytes, max(self._stored_bytes, self._watched_bytes)
        if (written := self._noted_bytes - before) >= LEAST_MB_S * MB * moment.span_s:
            self._writes.append(Writes(time.monotonic(), moment.span_s, round(written)))
        if not self._trace.counter("on"):
            return
        busy = {each.gpu: each.utilization for each in readings if each.utilization is not None}
        self._utilizations.append(busy)
        if self._trace.counter("device") and max(busy.values(), default=1) >= _WORKING:
            self._traced_s += moment.span_s
        if self._traced_s >= (_TRACING_S if any(self._utilizations) else _TRACING_WITHOUT_GPUS_S):
            self._trace.switch_off()
            said = "The record has its reads, and now only waits for checkpoints. It is written when the job ends."
            self._session.tell(Progress(said, final=True))

    def stop(self) -> None:
        self._ended.set()
        self._trace.close()
        if self._thread:
            self._thread.join(self._session.timeout_s)  # A job that is stuck on its mount can block a read of /proc.

    def save(self, timeline: pa.Table, origin_s: float, gpus: Sequence[Gpu], ranks: Sequence[WatchedRank]) -> Recording:
        """`origin_s` is when the timeline began, by the monotonic clock."""
        capture = self._capture(timeline, origin_s, gpus, ranks)
        if names := self._trace.names():
            capture = replace(capture, formats=call_once(self._session, Call(formats_of, names)))
        try:
            model = model_of(capture)
        except NoRecord as refusal:
            return Recording(problem=str(refusal))
        return Recording(
            path=self._write(text_of(model)),
            seconds=model.seconds,
            coverage=model.coverage,
            gpu_rate=model.workload.gpu_rate,
            gpus=model.gpus,
        )

    def _write(self, text: str) -> str:
        """If the name has been taken meanwhile, or its folder has gone, the record goes into the run folder."""
        with suppress(OSError), open(self._path, "x") as file:
            file.write(text)
            file.flush()
            return self._path
        (spare := self._session.folder / "job.toml").write_text(text)
        return str(spare)

    def _capture(self, table: pa.Table, origin_s: float, gpus: Sequence[Gpu], ranks: Sequence[WatchedRank]) -> Capture:
        rows = Timeline.of_table(table)[: len(self._utilizations)]
        rows = replace(rows, time_s=rows.time_s + origin_s)
        by_gpu = np.array([[row.get(number, np.nan) for row in self._utilizations] for number in range(len(gpus))])
        if own := own_gpus(by_gpu, gpus, len(ranks)):
            rows = replace(rows, utilization=least_utilization(by_gpu[own]), nvml_utilization=by_gpu[own].mean(axis=0))
        events, overflowed = self._trace.events()
        here, count = max(1, len(ranks)), max(1, len(ranks), len(own))
        card = load_catalog().card(gpus[own[0]].name) if own else None
        return Capture(
            events,
            rows,
            list(self._looks),
            list(self._mapped),
            self._writes,
            overflowed,
            self._unseen_interface,
            gpus=count,
            job_gpus=count * max([here, *(rank.of_ranks or 0 for rank in ranks)]) // here,
            gpu_model=card.key if card else None,
        )

    def _keep_looking(self, pid: int) -> None:
        fraction = min(_MOST_OF_A_CORE, _MOST_OF_THE_HOST * max(4, os.cpu_count() or 1))
        costs_s = deque([0.0], maxlen=2)
        # One costly look alone, as the first at a mapping is, leaves no gap.
        while not self._ended.wait(max(_LOOK_EVERY_S, min(costs_s) / fraction)):
            began_s = time.thread_time()
            self._look(families([pid]))
            costs_s.append(time.thread_time() - began_s)

    def _look(self, pids: set[int]) -> None:
        traced = [self._trace.counter(name) for name in ("data_bytes", "elsewhere_bytes", "no_data_bytes")]
        # A process's counts include those of its children that have ended.
        each = filter(None, (facts.transfers_of(f"/proc/{pid}") for pid in pids))
        total = facts.Transfers(*map(sum, zip(*each, strict=True)))
        self._stored_bytes, now_s = max(self._stored_bytes, total.stored), time.monotonic()
        if not self._trace.counter("on"):
            return
        if self._trace.counter("has_mappings"):
            self._look_at_mappings(pids, now_s)
        if len(self._looks) % _SELDOM == _SELDOM - 1 and not self._unseen_interface:
            self._unseen_interface = _unseen_interface_of(pids)
        threads = {thread: own for pid in self._mapping_pids & pids for thread, own in thread_counts_of(pid)}
        self._looks.append(Look(now_s, ByteCounts(total.read, total.fetched, *traced), threads))
        for kept in self._looks, self._mapped:
            while kept and kept[0].time_s < now_s - _TRACING_WITHOUT_GPUS_S:
                kept.popleft()

    def _look_at_mappings(self, pids: set[int], now_s: float) -> None:
        if not self._mappings or len(self._looks) % _SELDOM == 0:
            self._folders = set(map(os.path.dirname, self._trace.names()))

        def is_data(path: str) -> bool:
            return f"{path}/".startswith(f"{self._folder}/") or os.path.dirname(path) in self._folders

        self._mappings = {pid: self._mappings.get(pid) or ProcessMappings(pid) for pid in pids}
        for pid, mappings in self._mappings.items():
            if looks := mappings.look(now_s, is_data):
                self._mapped += looks
                self._mapping_pids.add(pid)


def own_gpus(by_gpu: Column, gpus: Sequence[Gpu], ranks: int) -> list[int]:
    """The numbers of the GPUs that the job kept busy. Takes a row of utilizations for each GPU.

    Too many would spread the job's demand too thinly, so those that other programs use count only for lack of others.
    """
    work = np.nansum(by_gpu, axis=1) if len(gpus) else np.zeros(0)
    busy = [number for number in np.argsort(-work).tolist() if work[number] > 0.25 * work.max()]
    return [number for number in busy if not gpus[number].other_pids] or busy[: max(1, ranks)]


def _unseen_interface_of(pids: set[int]) -> str | None:
    maps = b"".join(facts.contents(f"/proc/{pid}/maps") for pid in pids)
    return next((name for sign, name in _UNSEEN_INTERFACES.items() if sign in maps), None)


def formats_of(worker: Worker, names: Sequence[str]) -> Mapping[int, DataFormat]:
    """In a worker: looks into some of the files that the job read, which takes no listing of the whole dataset."""
    by_suffix: dict[int, list[str]] = {}
    for name in names:
        by_suffix.setdefault(suffix_code(name), []).append(name)
    formats = {}
    for suffix, own in sorted(by_suffix.items(), key=lambda item: -len(item[1]))[:_SURVEYED_SUFFIXES]:
        worker.touching(own[0])
        with suppress(InputError, OSError):
            paths = [path for path in own[:_SURVEYED_FILES] if os.path.isfile(path)] or own[:1]
            dataset = find_dataset(paths, worker.tell, tolerant=True).dataset
            counted = dataset.sharded and dataset.format != OPAQUE and not dataset.unknown_sample
            formats[suffix] = DataFormat(dataset.format, dataset.mean_sample_bytes if counted else None)
    return formats
