"""In a worker: its streams for one stage. Files are divided so that no two pipelines read the same bytes."""

import collections
import gc
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from feedcheck.analysis.counters import (
    COLD_PROBES,
    COORDINATOR_WAIT_S,
    DELIVERED_BYTES,
    DISTINCT_BYTES,
    MIRROR_BYTES,
    PROBES,
    RETRIES,
    TAKEN_SAMPLES,
    UPLOADED_BYTES,
    VOUCHED_BYTES,
    WAITED_S,
    Counter,
    Totals,
)
from feedcheck.datasets.portions import divide, on_mirror
from feedcheck.devices import Batch
from feedcheck.experiments.training.load.job import Disproof, Job, Tally, TrainingState
from feedcheck.io.remote import Traffic
from feedcheck.readers import load_reader
from feedcheck.readers.protocol import AskedStream, DamageLog, Partition, Stream
from feedcheck.runs.record import Damaged
from feedcheck.runtime.lockstep import HostMeetings, steps_ahead, sum_over_workers
from feedcheck.runtime.messages import Alive
from feedcheck.runtime.worker import Worker
from feedcheck.storage.cache import CacheControl


class Pipelines:
    def __init__(self, worker: Worker, job: Job, latencies: collections.Counter[int]) -> None:
        state = worker.state(TrainingState)
        assert state.dataset
        self._worker, self._job, self._remote = worker, job, state.dataset.is_remote
        self._cache = CacheControl(job.mode, job.probing)
        self._uploader = state.uploader if job.cuda else None
        self._uploaded_before = self._uploader.sent_bytes if self._uploader else 0
        self._pausing = state.pausing
        self._traffic_before = Traffic.bytes, Traffic.retries
        gpus = gpus_per_pipeline(job.gpus, state.dataset.most_pipelines // worker.hosts)
        first, ranks = worker.host * len(gpus), worker.hosts * len(gpus)
        in_ram = state.in_ram if job.from_ram else None
        mirrors = () if in_ram else job.mirrors
        numbers = range(worker.number, len(gpus), job.workers)
        datasets = (
            [in_ram] * len(numbers) if in_ram else divide(state.dataset, ranks, job.seed, [first + x for x in numbers])
        )
        damage = DamageLog(state.dataset.samples, lambda x: worker.send(Damaged(path=x.path, problem=x.problem)))
        reads_wait = threading.Event() if job.may_be_in_ram or job.mode == "keep" else None
        self._partitions = [
            Partition(
                dataset=on_mirror(dataset, mirrors, first + number),
                batch_size=job.batch_size * gpus[number],
                threads=job.threads * gpus[number],
                prefetch_batches=job.prefetch_batches,
                decoding=job.decoding,
                cache=self._cache,
                tell=worker.tell,
                whole=in_ram or on_mirror(state.dataset, mirrors if job.reader.own else (), first + number),
                rank=first + number,
                ranks=ranks,
                gpu=worker.number if job.cuda else None,
                upload=self._uploader.send if self._uploader else None,
                once=job.once,
                planned_bytes=job.planned_bytes * gpus[number],
                first_on_mount=number < max(1, len(mirrors)),
                ranks_on_mount=max(1, len(gpus) // max(1, len(mirrors))),
                latencies=latencies,
                damage=damage,
                reads_wait=reads_wait,
                loader=job.loader.for_gpus(gpus[number]),
                note_alive=lambda: worker.tell(Alive()),
            )
            for number, dataset in zip(numbers, datasets, strict=True)
        ]
        self._streams: list[Stream] = [load_reader(job.reader).open_stream(partition) for partition in self._partitions]
        self._asked = [stream for stream in self._streams if isinstance(stream, AskedStream)]
        self._bytes = [0] * len(self._streams)
        self._own_bytes = [partition.dataset.all_bytes for partition in self._partitions]
        self._samples = 0
        lag = steps_ahead(worker.hosts, job.step_s) if job.step_s and not job.once and not state.trainer else 0
        self._hosts = OtherHosts(worker, job.step_s, lag) if worker.hosts > 1 and worker.number == 0 else None

    def fetch(self) -> tuple[Sequence[Batch], Tally]:
        """Takes a batch from each stream, then waits for the other workers: one late batch stalls all."""
        batches, full, began_s = [], 0, time.monotonic()
        for asked in self._asked:
            asked.ask()
        for number, stream in enumerate(self._streams):
            if batch := stream.next_batch():
                batches.append(batch)
                self._samples += batch.samples
                self._bytes[number] += batch.bytes
                full += batch.samples == self._partitions[number].batch_size
        if self._uploader:
            self._uploader.wait()
        with self._pausing:
            ready_s = time.monotonic()  # The other workers and hosts then wait for this one.
        tally = Tally(
            ready_s=ready_s,
            samples=self._samples,
            bytes=sum(self._bytes),
            counts=self._counts(),
            obstacle=self._cache.obstacle,
            disproof=self._cache.disproof,
            buffered_batches=max(stream.buffered_batches for stream in self._streams),
            any_ended=full < len(self._streams),
            all_ended=not batches,
            stop=self._worker.stop.is_set(),
        )
        return batches, sum_over_workers(self._worker, self._job.workers, tally, partial(self._meet_hosts, began_s))

    def close(self) -> None:
        if self._hosts:
            self._hosts.close()
        for stream in self._streams:
            stream.close()
        if self._cache.disproof:
            self._worker.send(Disproof(self._cache.disproof))
        # The frameworks stop their threads only when their objects are freed.
        self._streams.clear()
        self._asked.clear()
        if not self._job.reader.lightweight:
            gc.collect()

    def _counts(self) -> Totals:
        counts: dict[Counter, float] = {
            TAKEN_SAMPLES: self._samples,
            DISTINCT_BYTES: sum(map(min, self._bytes, self._own_bytes)),
            PROBES: self._cache.probes,
            COLD_PROBES: self._cache.cold_probes,
        }
        if self._cache.vouched_bytes is not None:
            counts[VOUCHED_BYTES] = self._cache.vouched_bytes
        if self._uploader:
            counts[UPLOADED_BYTES] = self._uploader.sent_bytes - self._uploaded_before
        mirrors = self._job.mirrors
        for mirror, path in enumerate(mirrors):
            taken = zip(self._partitions, self._bytes, strict=True)
            counts[MIRROR_BYTES.of(path)] = sum(
                count for partition, count in taken if partition.rank % len(mirrors) == mirror
            )
        if self._remote:
            # No monitor can count what comes from a URL.
            arrived = Traffic.bytes - self._traffic_before[0]
            counts[DELIVERED_BYTES] = counts[DELIVERED_BYTES.on_host(self._worker.host)] = arrived
            counts[RETRIES] = Traffic.retries - self._traffic_before[1]
        return counts

    def _meet_hosts(self, began_s: float, here: Tally) -> Tally:
        return self._hosts.meet(began_s, here) if self._hosts else here


class OtherHosts:
    """For a host's first worker: keeps it in step with the others, as an all-reduce would, and times its waits."""

    def __init__(
        self, worker: Worker, step_s: float | None, lag: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._meetings, self._host, self._clock = HostMeetings[Tally](worker, lag), worker.host, clock
        self._step_s = step_s or math.inf
        self._waited_s = self._last_idle_s = self._coordinator_wait_s = 0.0

    def meet(self, began_s: float, here: Tally) -> Tally:
        """Takes when this host began to fetch, and where it stands. It gives where all hosts stand."""
        self._waited_s += max(0.0, here.ready_s - began_s)
        counts = {**here.counts, WAITED_S.on_host(self._host): self._waited_s}
        arrived_s = self._clock()
        total = self._meetings.meet(replace(here, counts=counts, coordinator_wait_s=self._last_idle_s))
        met_s = self._clock()
        # The GPUs compute meanwhile, so a meeting costs only the time by which it outlasts their step.
        self._last_idle_s = max(0.0, met_s - arrived_s - self._step_s)
        self._coordinator_wait_s += total.coordinator_wait_s
        # The other hosts' clocks mean nothing here.
        return replace(total, ready_s=met_s, counts={**total.counts, COORDINATOR_WAIT_S: self._coordinator_wait_s})

    def close(self) -> None:
        self._meetings.close()


def gpus_per_pipeline(gpus: int, files: int) -> list[int]:
    """One pipeline a GPU, unless files are too few. GPUs then share a pipeline, never a file."""
    pipelines = min(gpus, files)
    return [len(range(number, gpus, pipelines)) for number in range(pipelines)]
