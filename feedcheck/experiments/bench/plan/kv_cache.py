"""The kv-cache test: replays a trace, or finds the most GPUs' worth of the built-in mix at which loading still wins.

For the mix it stores a pool of chunks, finds the ceiling flat out, times loads with no other traffic, and then tries
whole numbers of GPUs at the mix's own pace.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from feedcheck.analysis.array_cache import stated_bytes
from feedcheck.analysis.counters import WRITTEN_BYTES
from feedcheck.analysis.thresholds import COLD, FEWEST_TIMED_READS
from feedcheck.base.errors import InputError
from feedcheck.base.measured import known
from feedcheck.base.progress import Progress
from feedcheck.base.units import format_bytes, format_duration, percent, plural
from feedcheck.catalogs.hardware import PrefillRate
from feedcheck.catalogs.kv_mix import Mix
from feedcheck.catalogs.kv_traffic import CHUNK_TOKENS, KvTraffic
from feedcheck.catalogs.prefill import prefill_rate
from feedcheck.experiments.bench.conclude.kv_cache import most_that_pays, step_of
from feedcheck.experiments.bench.evidence import BenchStage, KvEvidence, KvStepEvidence
from feedcheck.experiments.bench.load.model import KvInputs
from feedcheck.experiments.bench.plan.kv_jobs import ceiling_jobs, idle_jobs, paced_jobs, pool_jobs, trace_jobs
from feedcheck.experiments.bench.plan.space import filler_bytes, require_room, unasked_chunks
from feedcheck.experiments.bench.plan.stages import BenchStages, Length
from feedcheck.experiments.bench.resolve import MOST_BUFFER_BYTES, ResolvedBench
from feedcheck.experiments.location import Room
from feedcheck.loads.kv_cache import ChunkStore, Job, Pace, Serving, finished_jobs, take_jobs
from feedcheck.loads.metadata import append_page, look_for
from feedcheck.runs.bench_record import BenchSetup
from feedcheck.runs.kv_record import KvStep
from feedcheck.runtime.messages import Call
from feedcheck.storage.pattern import PAGE_BYTES

#: vLLM has 16 that prefer loads and 16 that prefer stores. LMCache has 4 for each of a server's GPUs.
_USUAL_THREADS, _GPUS_A_SERVER = 32, 8
_POOL_S, _IDLE_S, _LEAST_STEP_S, _LONGEST_STEP_TIMES = 10.0, 5.0, 30.0, 9
_MOST_STEPS, _MOST_STEP_REQUESTS, _LONGEST_TRACE_S = 5, 100_000, 7 * 86_400
#: The chunks that a replay may ask for. Each takes about 200 bytes of memory while its jobs are made.
_MOST_TRACE_CHUNKS = 5_000_000
#: A window has fewer long bursts than an endless run, which matters only near the ceiling. So the load stays below
#: that by a tenth, or if it is more, by about the standard error of the load of so many requests.
_LEAST_HEADROOM, _REQUEST_SPREAD = 0.1, 1.5
#: The threads may have set the ceiling if they gave so many times what half of them did.
_STILL_RISING = 1.15
#: A chunk is moved in one call. Storage of this speed must not look as if it hung.
_SLOWEST_BYTES_S = 20e6
_MOST_NEGATIVE_LOOKUP_S = 120.0
#: A paced step is given up at so many times its length, and so many seconds more.
_GIVE_UP_TIMES, _GIVE_UP_S = 1.5, 10.0


def prepare_kv_cache(bench: ResolvedBench, inputs: KvInputs, room: Room) -> KvEvidence:
    """Sizes the test, and refuses one that would not fit."""
    setup, (model, trace) = bench.setup, inputs
    chunk_bytes = -(-model.kv_bytes_per_token * CHUNK_TOKENS // PAGE_BYTES) * PAGE_BYTES
    threads = setup.threads or min(_USUAL_THREADS, MOST_BUFFER_BYTES // 2 // chunk_bytes)
    said = f"A chunk of {model.name} has {format_bytes(chunk_bytes)}"
    if chunk_bytes > MOST_BUFFER_BYTES // 8:
        raise InputError(f"{said}, over the limit of {MOST_BUFFER_BYTES >> 33} GiB. Check the model's config.json.")
    if threads * chunk_bytes > MOST_BUFFER_BYTES:
        raise InputError(
            f"{said}, and each thread holds one. Give --threads {MOST_BUFFER_BYTES // chunk_bytes} or less."
        )
    if setup.kv_size_bytes and setup.kv_size_bytes < chunk_bytes:
        raise InputError(f"{said}, which is more than --kv-size. Raise that.")
    if setup.prefill_rate:
        prefill = PrefillRate(model.name, setup.prefill_rate, "--prefill-rate", from_user=True)
    else:
        prefill = prefill_rate(model, known(bench.kv_gpu))
    model_gpus = model.gpus_to_hold(known(bench.kv_gpu).memory_gb or math.inf) or 1
    kv = KvEvidence(model, prefill, chunk_bytes, threads, setup.kv_size_bytes, model_gpus)
    if trace is not None:
        return _for_trace(setup, kv, trace, room)
    if setup.kv_gpus:
        requests_per_s = _mix_of(kv, setup.kv_gpus).requests_per_s
        seconds = step_seconds(bench, requests_per_s)
        kv.timed_requests = math.ceil(seconds * requests_per_s), seconds
    # Each thread may be writing one more.
    chunks = (
        setup.size_bytes // chunk_bytes if setup.size_bytes else unasked_chunks(setup, room, chunk_bytes)
    ) - threads
    if setup.size_bytes and chunks < 2 * threads:
        least = format_bytes(3 * threads * chunk_bytes * 1.01)
        raise InputError(
            f"{said}, and each thread needs room for three. Give --size {least} or more, or fewer --threads."
        )
    kv.kept_chunks = max(threads, chunks // 2)
    kv.most_pool_chunks = max(kv.kept_chunks, math.ceil(filler_bytes(setup) / chunk_bytes))
    files = (kv.most_pool_chunks + kv.kept_chunks + threads) * setup.hosts
    kv.peak_bytes = files * chunk_bytes + filler_bytes(setup) * setup.hosts
    require_room(setup, room, kv.peak_bytes, files)
    return kv


def _for_trace(setup: BenchSetup, kv: KvEvidence, trace: KvTraffic, room: Room) -> KvEvidence:
    kv.trace, kv.trace_s = trace, min(trace.duration_s, setup.duration_s or math.inf)
    if kv.trace_s > _LONGEST_TRACE_S:
        raise InputError(f"{setup.trace}: lasts {format_duration(kv.trace_s)}. Cut it with --duration.")
    if (asked := int(trace.offsets[trace.times_s.searchsorted(kv.trace_s, "right")])) > _MOST_TRACE_CHUNKS:
        raise InputError(
            f"{setup.trace}: asks for {asked:,} chunks, over the limit of {_MOST_TRACE_CHUNKS:,}. "
            "Cut it with --duration."
        )
    requests, hits, stored = _totals(trace_jobs(trace, kv.trace_s, kv.store_chunks))
    kv.timed_requests = requests, kv.trace_s
    if not hits:
        raise InputError(
            f"{setup.trace}: no prompt finds a chunk of {CHUNK_TOKENS} tokens from an earlier one, so nothing would be "
            "loaded. Give a longer trace or --duration, or a larger --kv-size."
        )
    files = min(stored, kv.store_chunks or 2**62) + kv.threads * setup.hosts
    kv.peak_bytes = files * kv.chunk_bytes
    require_room(setup, room, kv.peak_bytes, files)
    if cache_bytes := stated_bytes(setup.array_cache):
        cached = _totals(trace_jobs(trace, kv.trace_s, cache_bytes // kv.chunk_bytes))[1] / hits
        if cached > 1 - COLD:
            kv.cache_reservation = (
                f"The array's cache may still hold {percent(min(1, cached))} of the chunks that the trace loads. Drop "
                "--trace to read from behind it, or give --array-cache included if cached reads are to count."
            )
    return kv


def _totals(jobs: Iterable[Job]) -> tuple[int, int, int]:
    """The requests with hits, the chunks to load, and those to store."""
    requests = loaded = stored = 0
    for job in jobs:
        if job.is_store:
            stored += job.chunks
        elif job.chunks:
            requests, loaded = requests + 1, loaded + job.chunks
    return requests, loaded, stored


def _mix_of(kv: KvEvidence, gpus: float) -> Mix:
    return Mix.computing(gpus * kv.prefill.tokens_per_s, kv.store_chunks and kv.store_chunks * CHUNK_TOKENS)


def step_seconds(bench: ResolvedBench, requests_per_s: float = math.inf) -> float:
    """Without `--duration`, a step lasts for enough requests to give a 99th percentile, within limits."""
    usual_s, enough_s = bench.usual_data_s, FEWEST_TIMED_READS / requests_per_s
    return bench.setup.duration_s or min(max(enough_s, usual_s, _LEAST_STEP_S), _LONGEST_STEP_TIMES * usual_s)


def next_gpus(most: int, steps: Sequence[KvStep]) -> int | None:
    """Tries the most, and then bisects. If the most pays, it tries half of that, which shows how the wait grows."""
    tried = [round(step.gpus) for step in steps if step.load == "paced"]
    if not tried:
        return most or None
    best = most_that_pays(steps)
    if (above := min((gpus for gpus in tried if gpus > best), default=None)) is None:
        return most // 2 if len(tried) == 1 and most > 1 else None
    if above - best <= max(1, best // 10) or (best and len(tried) >= _MOST_STEPS):
        return None
    if not best and len(tried) >= 3:
        return max(1, above // 8)
    return (best + above) // 2


def measure_kv_cache(usual: BenchStages, kv: KvEvidence) -> None:
    stages = _KvStages(usual, kv)
    if kv.trace is None:
        stages.search()
    else:
        stages.replay(kv.trace)
    kv.finished = True


class _KvStages(BenchStages):
    """One worker on each host runs all the threads, as one model server would."""

    def __init__(self, usual: BenchStages, kv: KvEvidence) -> None:
        super().__init__(usual.session, usual.bench, usual.evidence)
        self._usual, self._kv, flat = usual, kv, self.setup.kv_layout == "flat"
        self.allowance_s = kv.threads * kv.chunk_bytes / _SLOWEST_BYTES_S
        self._store = ChunkStore(
            self.folder,
            kv.chunk_bytes,
            flat,
            direct=self.evidence.direct and not flat,
            probes=self.evidence.proof.probed,
            shift=self.evidence.shift,
            kept_chunks=kv.kept_chunks,
            evicts=bool(kv.trace is not None and kv.store_bytes),
        )

    @property
    def workers(self) -> int:
        return 1

    @property
    def direct(self) -> bool:
        return self._store.direct

    def replay(self, trace: KvTraffic) -> None:
        kv = self._kv
        jobs = list(trace_jobs(trace, kv.trace_s, kv.store_chunks, self.setup.hosts, self.evidence.shift))
        gpus = _totals(jobs)[2] * CHUNK_TOKENS / kv.trace_s / kv.prefill.tokens_per_s
        self._paced(
            KvStepEvidence("trace", gpus), jobs, kv.trace_s, f"Replaying {format_duration(kv.trace_s)} of trace"
        )

    def search(self) -> None:
        kv = self._kv
        self._store_pool()
        ceiling = self._ceiling()
        idle = self._idle()
        mix = _mix_of(kv, ceiling)
        requests = mix.requests_per_s * step_seconds(self.bench, mix.requests_per_s)
        headroom = max(_LEAST_HEADROOM, _REQUEST_SPREAD / math.sqrt(requests))
        most = max(int(ceiling * (1 - headroom)), int(ceiling * (1 - _LEAST_HEADROOM) >= 1))
        most = min(most, self.setup.kv_gpus or most)
        if (idle.speedup or 0) <= 1:
            most = 0
        steps: list[KvStep] = []
        while gpus := next_gpus(most, steps):
            mix = _mix_of(kv, gpus)
            only_for_plot = gpus < most_that_pays(steps)
            seconds = step_seconds(self.bench, math.inf if only_for_plot else mix.requests_per_s)
            requests = min(math.ceil(seconds * mix.requests_per_s - 1e-6), _MOST_STEP_REQUESTS)
            jobs = paced_jobs(mix, requests, self.setup.hosts, gpus / ceiling)
            doing = f"KV cache: the traffic of {plural(gpus, 'GPU')}"
            step = KvStepEvidence("paced", gpus, hidden_fraction=self._hidden_fraction(mix))
            steps.append(self._paced(step, jobs, requests / mix.requests_per_s, doing))
        kv.mix = _mix_of(kv, most_that_pays(steps) or 1)

    def _hidden_fraction(self, mix: Mix) -> float:
        seconds = self._kv.negative_lookup_s
        return seconds and mix.fraction_of_hits_within(seconds)

    def _store_pool(self) -> None:
        """It is as large as can be written in a few seconds, or large enough to get behind the array's cache."""
        kv, hosts, doing = self._kv, self.setup.hosts, "KV cache: storing the chunks to load"
        first = self._run(self.evidence.preparations, pool_jobs(0, kv.threads, hosts, kv.threads), "once", doing)
        in_time = int(kv.threads * min(_POOL_S, self.bench.data_s) / first.elapsed_s)
        past_cache = math.ceil(filler_bytes(self.setup) / kv.chunk_bytes)
        chunks = min(max(kv.threads, in_time, past_cache), kv.most_pool_chunks)
        if chunks > kv.threads:
            self._run(self.evidence.preparations, pool_jobs(kv.threads, chunks, hosts, kv.threads), "once", doing)
        self._store = replace(self._store, pool_chunks=chunks)
        kv.pool_bytes = chunks * kv.chunk_bytes * hosts
        if filler_bytes(self.setup):
            self._usual.flush_array_cache()
        if hosts > 1:
            kv.negative_lookup_s = self._time_missing_name()

    def _time_missing_name(self) -> float:
        """For how long a host that has looked for a file in vain does not see it, once another has made it."""
        self.session.tell(Progress("KV cache: timing how long a missing name is cached"))
        own, watched = self.own_and_watched("chunk")
        self.session.call(Call(look_for, watched, 1, 0.0))
        self.session.call(Call(append_page, own))
        looks = self.session.call(Call(look_for, watched, 1, _MOST_NEGATIVE_LOOKUP_S))
        return max(looked_s if seen else math.inf for seen, looked_s in looks)

    def _ceiling(self) -> float:
        """Gives the GPUs whose traffic the storage takes flat out. In a bounded store, that changes the hit rate."""
        kv, doing, length, gpus = self._kv, "KV cache: flat out", Length(self.bench.data_s), 1.0
        for _ in range(2 if kv.store_bytes else 1):
            jobs, step = ceiling_jobs(_mix_of(kv, gpus)), KvStepEvidence("ceiling")
            kv.steps.append(step)
            stage = self._run(step.stages, jobs, "over and over", doing, length)
            gpus = max(step_of(kv, step).gpus, 0.01)
        # More GPUs than these hosts could hold would bring more threads of their own.
        if gpus > _GPUS_A_SERVER * self.setup.hosts and kv.threads > 1:
            shorter = Length(self.bench.data_s / 2)
            fewer = self._run(self.evidence.preparations, jobs, "over and over", doing, shorter, kv.threads // 2)
            kv.still_rising = stage.rate(WRITTEN_BYTES) > _STILL_RISING * fewer.rate(WRITTEN_BYTES)
        self.session.save()
        return gpus

    def _idle(self) -> KvStep:
        # One host's pool alone may fit in the array's cache, so it must not be gone round.
        once = bool(filler_bytes(self.setup)) and self.setup.hosts > 1
        jobs, length = idle_jobs(self._store.pool_chunks if once else math.inf), Length(min(_IDLE_S, self.bench.data_s))
        step = KvStepEvidence("idle", hidden_fraction=self._hidden_fraction(_mix_of(self._kv, 1)))
        return self._timed(step, jobs, "once", "KV cache: one load at a time", length, threads=1)

    def _paced(self, step: KvStepEvidence, jobs: Sequence[Job], seconds: float, doing: str) -> KvStep:
        step.seconds, step.jobs = seconds, len(jobs)
        step.offered_chunks = _totals(jobs)[1:]
        return self._timed(step, jobs, "paced", doing, Length(_GIVE_UP_TIMES * seconds + _GIVE_UP_S))

    def _timed(
        self, step: KvStepEvidence, jobs: Sequence[Job], pace: Pace, doing: str, length: Length, threads: int = 0
    ) -> KvStep:
        self._kv.steps.append(step)
        self._run(step.stages, jobs, pace, doing, length, threads)
        step.finished = [job for own in self.session.call(Call(finished_jobs)) for job in own]
        self.session.save()
        return step_of(self._kv, step)

    def _run(
        self,
        stages: list[BenchStage],
        jobs: Sequence[Job],
        pace: Pace,
        doing: str,
        length: Length | None = None,
        threads: int = 0,
    ) -> BenchStage:
        threads = threads or self._kv.threads
        self.session.call(Call(take_jobs, jobs, pace, threads, self._kv.chunk_bytes))
        serving = Serving(self._store, timed=pace != "over and over")
        stage = self.run(stages, serving, self.plain(threads), doing, length or Length())
        stage.burst_bytes = threads * self.setup.hosts * self._kv.chunk_bytes
        return stage
