"""Gathers a capture while a watched job runs, and saves its record once the job has ended.

The job's calls arrive in the trace by themselves. A thread of the coordinator reads /proc for the rest, and the watch
hands over its GPUs' readings. After enough steady training the trace is switched off, and only writes are followed.
The files' format is found last, in a worker, so that this disturbs nothing.
"""

import os
import re
import threading
import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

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
from feedcheck.experiments.watch.recording.job_gpus import GpuUsers
from feedcheck.experiments.watch.recording.mappings import MappedLook, ProcessMappings, thread_counts_of
from feedcheck.experiments.watch.recording.model import model_of
from feedcheck.experiments.watch.recording.trace import Trace, suffix_code
from feedcheck.experiments.watch.recording.workload_file import check_record_path, save_new, text_of
from feedcheck.experiments.watch.timeline import IN_USE, LEAST_MB_S, Timeline, least_utilization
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
#: Mappings outside the data are followed from this size on, unless they are devices, shared memory or code.
_LEAST_MAPPED_ELSEWHERE = 64 << 20
_NO_DATA = re.compile(r"^/(dev/|proc/|sys/|memfd:|SYSV|\[)|/bin/|\.so(\.[\d.]+)?$| \(deleted\)$")
#: The format is found from so many files of each of so many suffixes.
_SURVEYED_FILES, _SURVEYED_SUFFIXES = 32, 8
_UNSEEN_INTERFACES = {b"[io_uring]": "io_uring", b"/[aio]": "Linux AIO", b"/dev/nvidia-fs": "GPUDirect Storage"}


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
        self._mapped_elsewhere: deque[MappedLook] = deque()
        self._mappings_elsewhere: dict[int, ProcessMappings] = {}
        self._pids: set[int] = set()
        self._turn = 0
        self._gpu_users = GpuUsers()
        #: The folders of the data's files, which may be links out of the data.
        self._folders: set[str] = set()
        self._unseen_interface: str | None = None
        #: For each row of the timeline until the trace was switched off: each GPU's utilization, by its number.
        self._utilizations: list[dict[int, float]] = []
        #: For how long the job's own GPUs have worked since it opened the data, and for how long any may have.
        self._trained_s = self._traced_s = 0.0
        self._writes: list[Writes] = []
        #: Two running totals of the job's writes, each of which misses some: the kernel's, and the watch's own.
        self._stored_bytes, self._watched_bytes, self._noted_bytes = 0, 0.0, 0.0

    def environment(self) -> dict[str, str]:
        return self._trace.environment(os.environ)

    def follow(self, pid: int) -> None:
        self._thread = threading.Thread(target=self._keep_looking, args=(pid,), daemon=True)
        self._thread.start()

    def note(self, moment: Moment, readings: Sequence[GpuReading], pids_by_gpu: Sequence[Collection[int]]) -> None:
        """Takes each row of the watch's timeline, and the processes that NVML lists."""
        self._watched_bytes += (moment.write_mb_s or 0) * MB * moment.span_s
        before, self._noted_bytes = self._noted_bytes, max(self._stored_bytes, self._watched_bytes)
        if (written := self._noted_bytes - before) >= LEAST_MB_S * MB * moment.span_s:
            self._writes.append(Writes(time.monotonic(), moment.span_s, round(written)))
        if not self._trace.counter("on"):
            return
        busy = {each.gpu: each.utilization for each in readings if each.utilization is not None}
        self._utilizations.append(busy)
        if readings:
            self._gpu_users.note(pids_by_gpu, self._pids)
        if self._trace.counter("device"):
            working = [number for number in busy if busy[number] >= IN_USE]
            self._traced_s += moment.span_s * (bool(working) or not busy)
            self._trained_s += moment.span_s * any(map(self._gpu_users.may_be_the_jobs, working))
        if self._trained_s >= _TRACING_S or self._traced_s >= _TRACING_WITHOUT_GPUS_S:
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
        try:
            model = model_of(replace(self._capture(timeline, origin_s, gpus, ranks), formats=self._formats()))
            path = save_new(text_of(model), self._path, self._session.folder)
        except NoRecord as refusal:
            return Recording(problem=str(refusal))
        return Recording(
            path=path,
            seconds=model.seconds,
            coverage=model.coverage,
            gpu_rate=model.workload.gpu_rate,
            gpus=model.gpus,
            warnings=list(model.warnings),
        )

    def _formats(self) -> Mapping[int, DataFormat]:
        """The record is true without them, so neither a hung mount nor Ctrl-C may lose it here."""
        if not (names := self._trace.names()):
            return {}
        try:
            return call_once(self._session, Call(formats_of, names))
        except (Exception, KeyboardInterrupt):
            said = "The data's format could not be found, so a sample of the record is a file or a piece of one."
            self._session.tell(Progress(said, final=True))
            return {}

    def _capture(self, table: pa.Table, origin_s: float, gpus: Sequence[Gpu], ranks: Sequence[WatchedRank]) -> Capture:
        rows = Timeline.of_table(table)[: len(self._utilizations)]
        rows = replace(rows, time_s=rows.time_s + origin_s)
        by_gpu = np.array([[row.get(number, np.nan) for row in self._utilizations] for number in range(len(gpus))])
        if own := self._gpu_users.own_gpus(by_gpu, len(ranks), "CUDA_VISIBLE_DEVICES" in os.environ):
            rows = replace(rows, utilization=least_utilization(by_gpu[own]), nvml_utilization=by_gpu[own].mean(axis=0))
        events, overflowed = self._trace.events()
        here, count = max(1, len(ranks)), max(1, len(ranks), len(own))
        card = load_catalog().card(gpus[own[0]].name) if own else None
        return Capture(
            events,
            rows,
            list(self._looks),
            list(self._mapped),
            list(self._mapped_elsewhere),
            self._writes,
            overflowed,
            self._unseen_interface,
            gpus=count,
            job_gpus=count * max([here, *(rank.of_ranks or 0 for rank in ranks)]) // here,
            gpu_model=card.key if card else None,
            shares_gpus=any(map(self._gpu_users.is_shared, own)),
        )

    def _keep_looking(self, pid: int) -> None:
        fraction = min(_MOST_OF_A_CORE, _MOST_OF_THE_HOST * max(4, os.cpu_count() or 1))
        costs_s = deque([0.0], maxlen=2)
        # One costly look alone, as the first at a mapping is, leaves no gap.
        while not self._ended.wait(max(_LOOK_EVERY_S, min(costs_s) / fraction)):
            began_s = time.thread_time()
            self._pids = families([pid])
            self._look(self._pids)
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
        if self._turn % _SELDOM == _SELDOM - 1:
            self._unseen_interface = self._unseen_interface or _unseen_interface_of(pids)
            self._look_at_mappings_elsewhere(pids, now_s)
        threads = {thread: own for pid in self._mapping_pids & pids for thread, own in thread_counts_of(pid)}
        self._looks.append(Look(now_s, ByteCounts(total.read, total.fetched, *traced), threads))
        self._turn += 1
        for kept in self._looks, self._mapped, self._mapped_elsewhere:
            while kept and kept[0].time_s < now_s - _TRACING_WITHOUT_GPUS_S:
                kept.popleft()

    def _look_at_mappings(self, pids: set[int], now_s: float) -> None:
        if not self._mappings or self._turn % _SELDOM == 0:
            self._folders = set(map(os.path.dirname, self._trace.names()))

        self._mappings = {pid: self._mappings.get(pid) or ProcessMappings(pid) for pid in pids}
        for pid, mappings in self._mappings.items():
            if looks := mappings.look(now_s, self._is_data):
                self._mapped += looks
                self._mapping_pids.add(pid)

    def _look_at_mappings_elsewhere(self, pids: set[int], now_s: float) -> None:
        known = self._mappings_elsewhere
        self._mappings_elsewhere = {x: known.get(x) or ProcessMappings(x, _LEAST_MAPPED_ELSEWHERE) for x in pids}
        self._folders = set(map(os.path.dirname, self._trace.names()))
        for mappings in self._mappings_elsewhere.values():
            self._mapped_elsewhere += mappings.look(
                now_s, lambda path: not (_NO_DATA.search(path) or self._is_data(path))
            )

    def _is_data(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self._folder}/") or os.path.dirname(path) in self._folders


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
