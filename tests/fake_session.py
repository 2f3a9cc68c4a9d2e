"""A `Session` with no processes and a clock of its own, so that minutes of measuring take a moment.

A model of the storage and the CPUs stands in for the workers. Its truth is plain arithmetic.
"""

import collections
import heapq
import math
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from feedcheck.analysis.counters import (
    DELIVERED_BYTES,
    DISTINCT_BYTES,
    FETCHED_BYTES,
    HOST_BUSY_S,
    TAKEN_SAMPLES,
    WAITED_S,
    WORKER_CPU_S,
)
from feedcheck.base.options import fill
from feedcheck.datasets.model import Dataset
from feedcheck.experiments.survey import Survey, survey, survey_here
from feedcheck.experiments.training.experiment import TRAINING
from feedcheck.experiments.training.load.job import PacedStep, Steps, Tally
from feedcheck.experiments.training.load.sweep import Piece, read_pieces
from feedcheck.experiments.training.resolve import resolve
from feedcheck.experiments.training.settings import RunSettings
from feedcheck.runs.environment_record import Machine, Mount
from feedcheck.runtime.circumstances import Circumstances, HostReport
from feedcheck.runtime.cluster import this_host
from feedcheck.runtime.messages import Counted
from feedcheck.runtime.pauses import Pause
from feedcheck.runtime.session import FirstHost
from feedcheck.runtime.stage import StageFollower
from feedcheck.storage.proof import DeviceCount
from tests.support import cluster_of

SAMPLE_SIZE, FILES = 100_000, 1024
MOUNT = Mount(path="/mnt/data", type="ext4", source="/dev/sda", options="ro")
MACHINE = Machine(hostname="node1", system="Linux", cpu="any", cores=8, memory_bytes=10**11, python="3")


@dataclass
class Model:
    #: What all readers share. It may depend on the time since the run began.
    mb_s: Callable[[float], float] = lambda elapsed_s: 10_000
    #: How long a thread takes over one sample.
    latency_s: float = 0.0
    #: The most that the CPUs prepare for the GPUs, even from RAM.
    cpu_samples_s: float = math.inf
    #: The share of the cores that reading flat out takes.
    raw_cpu_fraction: float = 0.1
    #: The share of the bytes that come from the storage, and not from a cache on the host.
    cold: float = 1.0
    #: Nothing moves for the last so many seconds of every 40.
    stall_s: float = 0.0
    # Only the sweep meets the rest, as if every stage happened on cached data and fast files.
    #: The disks behind the array's cache, and the share of the data that the cache holds at the start.
    miss_mb_s: float = math.inf
    cached: float = 0.0
    #: Every so many files lie on a slow constituent, which gives this much.
    slow_every: int = FILES + 1
    slow_mb_s: float = math.inf

    def samples_per_s(self, job, elapsed_s):
        limits = [self.cpu_samples_s if job.step_s else math.inf]
        if not job.from_ram:
            limits.append(self.mb_s(elapsed_s) * 1e6 / SAMPLE_SIZE)
            limits.append(job.gpus * job.threads / self.latency_s if self.latency_s else math.inf)
        return min(limits)


class FakeSession:
    times_outages = False
    member = None

    def __init__(self, model):
        self.model, self.folder, self.timeout_s, self.hosts = model, Path("out"), 60, 1
        self.origin_s = self._now_s = 1000.0
        self.names, self.machines, self.first_host = ("node1",), [MACHINE], FirstHost(self.folder, self.origin_s)
        self.pauses, self.workers, self.touching, self.events = [], 0, None, None
        #: Each stage's job, and how long it took.
        self.stages, self._array_cache = [], set()
        self._totals = dict.fromkeys([DELIVERED_BYTES, FETCHED_BYTES, WORKER_CPU_S, HOST_BUSY_S], 0.0)

    def now_s(self):
        return self._now_s

    @property
    def observed_s(self):
        return self._now_s - self.origin_s

    def start_workers(self, count, modules, environment):
        self.workers = count

    def _nothing(self, *arguments):
        pass

    tell = save = stop_workers = start_monitors = tell_monitors = _nothing

    def blaming(self, path):
        return nullcontext()

    def call(self, call, workers=1, allowance_s=0, here_only=False, also_suspect=None):
        if call.function is read_pieces:
            return [self._pieces(*call.arguments)]
        if call.function is not survey:
            return [None] * workers
        files, sizes = [f"/mnt/data/{number}" for number in range(FILES)], [10**9] * FILES
        dataset = Dataset("tfrecord", files, sum(sizes), sum(sizes) // SAMPLE_SIZE, True, sizes, "image")
        return [Survey(dataset, [], [MOUNT], [], direct=True, proof=DeviceCount())]

    def stage(self, load, workers, trace, observers, allowance_s=0, also_suspect=None):
        job, stop, samples = load.job, threading.Event(), 0
        follower = StageFollower(trace, observers, lambda: dict(self._totals), self.now_s, stop.set)
        trace.began_s = self._now_s
        follower.follow([])
        while not stop.is_set():
            assert self._now_s - trace.began_s < 40_000, "the stage never ends"
            rate = self.model.samples_per_s(job, self._now_s - self.origin_s)
            taken = job.gpus * job.batch_size if job.step_s else rate * 0.05
            self._pass(job, max(job.step_s or 0, taken / rate), taken)
            steps = [PacedStep(self._now_s, samples, samples * SAMPLE_SIZE)] if job.step_s else []
            samples += taken
            counts = {TAKEN_SAMPLES: samples, DISTINCT_BYTES: samples * SAMPLE_SIZE}
            tally = Tally(self._now_s, samples, samples * SAMPLE_SIZE, counts)
            follower.follow([Counted(0, 0, counts, Steps(steps, tally))])
        trace.ended_s = self._now_s
        self.stages.append((job, trace.ended_s - trace.began_s))

    def _pieces(self, sweep):
        """Each thread reads one piece after another. A piece queues for the disks, its constituent and the link."""
        model, size, pieces = self.model, sweep.piece_bytes, []
        threads, free_s = [0.0] * sweep.threads, dict.fromkeys(["disks", "slow"], 0.0)
        link_mb_s, link_free_s = model.mb_s(self._now_s - self.origin_s), 0.0
        for spot in sweep.spots:
            if (start_s := heapq.heappop(threads)) >= sweep.most_s:
                break
            queues = {"slow": model.slow_mb_s} if spot[0] % model.slow_every == model.slow_every - 1 else {}
            if spot not in self._array_cache and spot[1] >= model.cached:
                queues["disks"] = model.miss_mb_s
            self._array_cache.add(spot)
            done_s = start_s + model.latency_s
            for queue, mb_s in queues.items():
                if mb_s < math.inf:
                    done_s = free_s[queue] = max(done_s, free_s[queue]) + size / mb_s / 1e6
            # Pieces queue for the link only while none waits elsewhere, which would leave it idle.
            if not any(end > start_s for end in free_s.values()):
                done_s = link_free_s = max(done_s, link_free_s) + size / link_mb_s / 1e6
            else:
                done_s += size / link_mb_s / 1e6
            heapq.heappush(threads, done_s)
            pieces.append(Piece(spot, 10**9, size, start_s, done_s - start_s))
        self._now_s += max(each.start_s + each.took_s for each in pieces)
        return pieces

    def _pass(self, job, seconds, samples):
        busy = max(0.02, samples / seconds / self.model.cpu_samples_s) if job.step_s else self.model.raw_cpu_fraction
        self._now_s += seconds
        if (left_s := 40 - (self._now_s - self.origin_s) % 40) < self.model.stall_s:
            self.pauses.append(Pause(self._now_s, self._now_s + left_s))
            self._now_s += left_s
        self._totals[DELIVERED_BYTES] += samples * SAMPLE_SIZE
        self._totals[FETCHED_BYTES] += 0 if job.from_ram else samples * SAMPLE_SIZE * self.model.cold
        self._totals[HOST_BUSY_S] += seconds * busy
        self._totals[WORKER_CPU_S] += seconds * busy * MACHINE.cores


def simulated(model, resolve=resolve, **options):
    """Gives the summary of a whole run, and its session. By default each of 4 GPUs needs 25 MB/s, in steps of 0.1 s."""
    settings = fill(RunSettings, {"gpus": 4, "gpu_rate": 250, "batch_size": 25, "threads": 2} | options)
    run = replace(resolve(("/mnt/data",), settings, this_host()), cores=MACHINE.cores, workers=MACHINE.cores)
    session, evidence = FakeSession(model), TRAINING.new_evidence()
    TRAINING.measure(session, run, evidence)
    session.evidence = evidence
    circumstances = Circumstances(
        "out",
        "",
        session.now_s() - session.origin_s,
        [HostReport(0, MACHINE)],
        complete=True,
    )
    return TRAINING.conclude(run, evidence, circumstances), session


def shares_of(array, limits, weights=None):
    """Shares an array's rate by the weights, and gives to the others what a server's own limit leaves over."""
    weights, shares = weights or [1] * len(limits), list(limits)
    weight_left = sum(weights)
    for rank in sorted(range(len(limits)), key=lambda rank: limits[rank] / weights[rank]):
        shares[rank] = min(limits[rank], array * weights[rank] / weight_left)
        array, weight_left = array - shares[rank], weight_left - weights[rank]
    return shares


class FakeServers(FakeSession):
    """Servers with MB/s of their own. In step, all read at one rate, and the one with the least does the waiting."""

    def __init__(self, names, limits, array, weights):
        super().__init__(Model(mb_s=lambda elapsed_s: min(array, sum(limits))))
        self.names, self.hosts, self.machines = names, len(names), [MACHINE] * len(names)
        self._flat_out, self._in_step = shares_of(array, limits, weights), min(*limits, array / len(limits))

    def call(self, call, *arguments, **keywords):
        if call.function is survey_here:
            return [call.arguments[1]] * self.hosts
        return super().call(call, *arguments, **keywords) * (1 if keywords.get("here_only") else self.hosts)

    def stage(self, load, workers, trace, observers, allowance_s=0, also_suspect=None):
        job, stop, totals, samples = load.job, threading.Event(), collections.Counter(), 0
        follower = StageFollower(trace, observers, lambda: dict(totals), self.now_s, stop.set)
        trace.began_s, trace.hosts, seconds, mb_s = self._now_s, self.hosts, 0.05, self._flat_out
        if job.step_s:
            step_mb = job.gpus * job.batch_size * SAMPLE_SIZE / 1e6
            seconds = job.step_s if job.from_ram else max(job.step_s, step_mb / self._in_step)
            mb_s = [step_mb / seconds] * self.hosts
        while not stop.is_set():
            self._now_s += seconds
            for rank, own in enumerate(mb_s):
                for counter in (DELIVERED_BYTES, FETCHED_BYTES):
                    totals.update(dict.fromkeys([counter, counter.on_host(rank)], own * 1e6 * seconds))
                waits = job.step_s and self._flat_out[rank] == min(self._flat_out)
                totals[WAITED_S.on_host(rank)] += seconds - job.step_s if waits else 0
            steps = [PacedStep(self._now_s, samples, samples * SAMPLE_SIZE)] if job.step_s else []
            samples = totals[DELIVERED_BYTES] / SAMPLE_SIZE
            tally = Tally(self._now_s, samples, samples * SAMPLE_SIZE, {TAKEN_SAMPLES: samples})
            follower.follow([Counted(0, 0, tally.counts, Steps(steps, tally))])
        trace.ended_s = self._now_s


def simulated_on_servers(limits, array=math.inf, weights=None, **options):
    """Gives the summary of a run with its follow-ups. Each server has one GPU, which needs 10 MB/s."""

    def one_run(run, ranks):
        names, own_weights = [f"node{rank + 1}" for rank in ranks], weights and [weights[rank] for rank in ranks]
        session = FakeServers(names, [limits[rank] for rank in ranks], array, own_weights)
        evidence, hosts = TRAINING.new_evidence(), [HostReport(n, MACHINE, name=x) for n, x in enumerate(names)]
        TRAINING.measure(session, run, evidence)
        return TRAINING.conclude(run, evidence, Circumstances("out", "", session.observed_s, hosts, complete=True))

    usual = {"gpus": 1, "gpu_rate": 100, "batch_size": 25, "threads": 1, "duration": 10, "array_cache": "included"}
    run = resolve(("/mnt/data",), fill(RunSettings, usual | options), cluster_of(len(limits)))
    whole = one_run(run, range(len(limits)))
    done = [(each, one_run(each.resolved, each.ranks)) for each in TRAINING.follow_ups(run, whole)]
    return TRAINING.joined(run, whole, done)
