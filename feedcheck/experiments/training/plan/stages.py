"""Each kind of stage: the job that its workers get, and when it ends."""

import math
import secrets
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from feedcheck.analysis.counters import RETRIES
from feedcheck.analysis.timeline import moments_of
from feedcheck.analysis.trace import PacedTrace
from feedcheck.base.progress import Progress
from feedcheck.base.units import plural
from feedcheck.experiments.survey import Survey
from feedcheck.experiments.training.conclude.ceiling import raw_trial_of
from feedcheck.experiments.training.conclude.lockstep import synthetic_step
from feedcheck.experiments.training.conclude.stopping import BRIEF, THOROUGH, Patience, enough, synthetic_enough
from feedcheck.experiments.training.evidence import PointEvidence, Prepared, RunEvidence
from feedcheck.experiments.training.load.feeding import Feeding, join_ranks
from feedcheck.experiments.training.load.job import Job
from feedcheck.experiments.training.load.readying import copy_to_ram
from feedcheck.experiments.training.loaders import flat_out
from feedcheck.experiments.training.plan.checkpoints import CheckpointWriter
from feedcheck.experiments.training.plan.observers import (
    Ending,
    Lasting,
    LiveFigures,
    RawWindow,
    SharedWindow,
    StepRecorder,
    WhenEnough,
    never,
)
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.monitors.gpus import GpusInUse
from feedcheck.readers import NATIVE, SYNTHETIC_READER
from feedcheck.readers.loader import Loader
from feedcheck.readers.protocol import CHUNK_BYTES, Decoding, chunk_bytes_for
from feedcheck.runs.training_record import RawTrial
from feedcheck.runtime.messages import Call
from feedcheck.runtime.session import STARTUP_S, Observer, Session
from feedcheck.storage.proof import DeviceCount, NoProof, Proof

#: Prefetch covers this long, so that very short steps are not starved by the scheduler alone.
_PREFETCH_S = 0.2
_NOMINAL_STEP_S = 1e-6
#: What one worker reads with ease in a second.
_LIGHT_BYTES_S, _LIGHT_FILES_S = 500e6, 3000
#: Small calls through the page cache take so many times the CPU time of large, direct ones.
_SMALL_CALLS_COST = 2
#: What each worker adds to the time of the meeting at every step.
_MEETING_S = 0.0002


class _Label(NamedTuple):
    """What a stage is called in the timeline, and while it runs."""

    stage: str
    doing: str
    gpus: int | None
    epoch: int | None = None


class Stages:
    def __init__(self, session: Session, run: ResolvedRun, evidence: RunEvidence) -> None:
        self.session, self.run, self.evidence = session, run, evidence
        self._copied_to_ram = False
        #: For a real device, by GPU count: the measured time of a step, and its relative error.
        self._steps: dict[int, tuple[float, float]] = {}

    @property
    def prepared(self) -> Prepared:
        assert self.evidence.prepared
        return self.evidence.prepared

    @property
    def survey(self) -> Survey:
        return self.prepared.survey

    @property
    def provable(self) -> bool:
        return not self.survey.proof.obstacle

    @property
    def loader(self) -> Loader:
        return self.run.loader_on(self.survey)

    def use(self, gpus: int) -> list[float | None]:
        """Readies this many ranks of a real device, and gives the checksums of the first host's weights."""
        session, ranks = self.session, gpus // self.run.hosts
        session.tell_monitors(GpusInUse(ranks))
        if not self.run.choice.framework:
            return []
        session.tell(Progress(f"Warming up {plural(ranks, 'rank')}"))
        with session.blaming(None):
            return session.call(Call(join_ranks, ranks), session.workers, STARTUP_S)[:ranks]

    def synthetic(self, gpus: int) -> None:
        """Measures the step of a real device that never waits for data."""
        # Against a nominal step, the interval gives the relative error of the real one.
        self._steps[gpus] = (_NOMINAL_STEP_S, 0.0)
        job, trace = replace(self._job(gpus, 0), reader=SYNTHETIC_READER), self._new_trace(gpus, NoProof())
        ending = WhenEnough(partial(synthetic_enough, patience=self.run.synthetic_patience))
        with self.session.blaming(None):
            self._run(job, trace, _Label("synthetic", f"{plural(gpus, 'GPU')}, synthetic", gpus), ending)
        self._steps[gpus] = synthetic_step(trace)

    def storage(self, gpus: int, point: PointEvidence) -> None:
        setup, target = self.run.setup, self.prepared.checkpoint_target
        patience = THOROUGH if point.thorough else self.run.patience
        events = self.session.events if gpus == max(self.run.planned_gpus, default=0) else None
        job, trace = self._job(gpus, setup.duration_s or patience.most_s), self._new_trace(gpus)
        point.traces.append(trace)
        writer = CheckpointWriter(self.session, setup, trace, point.checkpoints, job.gpus) if target else None
        ending = self._until_clear(patience)
        if setup.duration_s:
            ending = Lasting(setup.duration_s, held=lambda: events is not None and not events.settled)
        shared = None
        if member := self.session.member:
            ending = shared = SharedWindow(member, trace, setup.duration_s or patience.least_s, events, writer)
            member.meet()
        label = _Label("storage", f"{plural(gpus, 'GPU')}, from storage", gpus)
        try:
            self._run(job, trace, label, ending, writer, events, shared)
        finally:
            if writer and target:
                writer.leave_out_read_backs(target.mount, self.prepared.mounts_by_host[0])
        if shared:
            shared.leave()
        if writer and target:
            writer.restore(provable=not target.obstacle)

    def epochs(self, gpus: int, point: PointEvidence) -> None:
        for epoch in range(1, (self.run.setup.epochs or 0) + 1):
            mode = self.prepared.epoch_mode(self.run.reader, self.loader, epoch)
            loader = self.loader if epoch == 1 else self.loader.with_warm_names()
            job = replace(self._job(gpus, math.inf), once=True, mode=mode, loader=loader)
            point.traces.append(trace := self._new_trace(gpus))
            self._run(job, trace, _Label("storage", f"{plural(gpus, 'GPU')}, epoch {epoch}", gpus, epoch), never)

    def cached(self, gpus: int) -> PacedTrace:
        if not self._copied_to_ram:
            self.session.call(Call(copy_to_ram), self.session.workers)
            self._copied_to_ram = True
        # With no computing to wait for, it shows what this host's own CPUs allow.
        loader = Loader(self.loader.calls[:1])
        job = replace(self._job(gpus, BRIEF.most_s), from_ram=True, mode="keep", probing=False, loader=loader)
        # Counting what is fetched from a disk makes the timeline show that nothing was.
        trace, label = self._new_trace(gpus, DeviceCount()), _Label("cached", f"{plural(gpus, 'GPU')}, from RAM", gpus)
        with self.session.blaming(None):
            self._run(job, trace, label, self._until_clear(BRIEF, needs_cold=False))
        return trace

    def trial(self, gpus: int, threads: int, loader: Loader | None = None) -> PacedTrace:
        job = replace(self._job(gpus, BRIEF.most_s), threads=threads, loader=loader or self.loader)
        trace = self._new_trace(gpus)
        label = _Label("trial", f"{plural(gpus, 'GPU')}, {plural(threads, 'thread')} each", gpus)
        self._run(job, trace, label, self._until_clear(BRIEF))
        return trace

    def raw(self, threads: int, lead_s: float = 0.0) -> RawTrial:
        """Cold reads with no GPUs to wait for, always by the native reader.

        `threads` is for each host. The first `lead_s` of reading do not count.
        """
        survey, dataset, hosts = self.survey, self.survey.dataset, self.run.hosts
        workers = min(self.session.workers, max(1, dataset.most_threads // hosts), threads)
        mirrors = len(survey.mirrors) or 1
        pipelines, loader = math.ceil(workers / mirrors) * mirrors, flat_out(self.loader)
        job = Job(
            reader=NATIVE,
            gpus=pipelines,
            workers=workers,
            threads=math.ceil(threads / pipelines),
            mirrors=survey.mirrors,
            batch_size=1,
            step_s=None,
            prefetch_batches=None,
            mode=self.prepared.cold_mode(NATIVE, loader),
            loader=loader,
            probing=self.prepared.probing,
            seed=secrets.randbits(32),
            may_be_in_ram=not self.provable,
        )
        trace = PacedTrace(self.prepared.proof, stored_fraction=survey.stored_fraction)
        all_threads = job.threads * pipelines * hosts
        read_bytes = dataset.mean_sample_bytes if dataset.in_pieces else dataset.bytes / len(dataset.files)
        window = RawWindow(threads * hosts * min(CHUNK_BYTES, read_bytes), lead_s)
        self._run(job, trace, _Label("raw", f"Raw reads, {plural(all_threads, 'thread')}", None), window)
        return raw_trial_of(trace, window.start_s, window.end_s, all_threads, self.run.cores, survey.mounts)

    def reads_as_raw(self, gpus: int) -> bool:
        """Whether these GPUs' threads make the same reads as a raw trial's, and do nothing else."""
        job = self._job(gpus, 0)
        same_size = chunk_bytes_for(job.prefetch_batches, job.batch_size, self.survey.dataset) == CHUNK_BYTES
        same_calls = job.loader.calls == flat_out(job.loader).calls
        pauses = job.loader.compute_s or job.loader.holds_gil or job.loader.waits_for_gil
        return self.run.only_fetches and same_size and same_calls and not pauses

    def step(self, gpus: int) -> tuple[float, float]:
        """The time of a step that never waits, and its relative error."""
        rate = self.run.setup.gpu_rate
        return (self.run.setup.batch_size / rate, 0.0) if rate else self._steps[gpus]

    def _new_trace(self, gpus: int, proof: Proof | None = None) -> PacedTrace:
        step_s, step_error = self.step(gpus)
        return PacedTrace(
            proof or self.prepared.proof,
            stored_fraction=self.survey.stored_fraction,
            step_s=step_s,
            step_error=step_error,
        )

    def _until_clear(self, patience: Patience, needs_cold: bool = True) -> Ending:
        return WhenEnough(lambda rate: enough(rate, patience, self.run.setup.pass_level, needs_cold))

    def _job(self, gpus: int, planned_s: float) -> Job:
        run, setup, dataset, step_s = self.run, self.run.setup, self.survey.dataset, self.step(gpus)[0]
        decoding = Decoding(setup.image_size, setup.distort, setup.decode == "gpu")
        return Job(
            reader=run.reader,
            gpus=gpus // run.hosts,
            workers=min(self._useful_workers(gpus, step_s), min(gpus, dataset.most_pipelines) // run.hosts),
            threads=setup.threads,
            batch_size=setup.batch_size,
            step_s=step_s,
            prefetch_batches=min(64, max(2, math.ceil(_PREFETCH_S / step_s))),
            mode=self.prepared.cold_mode(run.reader, self.loader, run.asks_for_decoding),
            loader=self.loader,
            probing=self.prepared.probing,
            # Each stage starts at other files, so that one does not warm the array's cache for the next.
            seed=secrets.randbits(32),
            decoding=decoding if run.asks_for_decoding else None,
            may_be_in_ram=not self.provable,
            cuda=run.choice.device == "cuda",
            mirrors=self.survey.mirrors,
            planned_bytes=(planned_s + 5) * setup.batch_size / step_s * dataset.mean_sample_bytes,
        )

    def _useful_workers(self, gpus: int, step_s: float) -> int:
        """Workers meet at every step, so light reading is left to few of them."""
        dataset, most = self.survey.dataset, self.session.workers
        if not self.run.only_fetches or dataset.is_compressed or dataset.is_remote or dataset.clip_s:
            return most
        samples_per_s = gpus / self.run.hosts * self.run.setup.batch_size / step_s
        load = samples_per_s * (dataset.mean_sample_bytes / _LIGHT_BYTES_S + dataset.reads_a_sample / _LIGHT_FILES_S)
        if self.loader.calls[0].stand_for != "fewest":
            load *= _SMALL_CALLS_COST
        return min(most, math.ceil(load), max(1, int(step_s / _MEETING_S)))

    def _run(self, job: Job, trace: PacedTrace, label: _Label, ending: Ending, *beside: Observer | None) -> None:
        session, evidence, synthetic = self.session, self.evidence, job.reader is SYNTHETIC_READER
        recorder = StepRecorder(job, trace, ending, evidence.damaged, session.events)
        if isinstance(ending, SharedWindow):
            recorder.may_begin = ending.member.may_begin
        observers: list[Observer] = [
            *filter(None, beside),
            recorder,
            LiveFigures(trace, label.doing, session.tell, shows_utilization=not synthetic),
        ]
        proof, trace.direct = trace.proof, job.mode == "direct"
        allowance_s = STARTUP_S if synthetic else job.step_s or 0
        try:
            session.stage(
                Feeding(job), job.workers, trace, observers, allowance_s, job.reader.title if job.reader.own else None
            )
        finally:
            moments = moments_of(trace, label.stage, label.gpus, label.epoch, session.origin_s)
            evidence.moments += [each.changed(utilization=None) for each in moments] if synthetic else moments
            evidence.observed_s = session.observed_s
            evidence.retries += round(trace.latest(RETRIES))
            if trace.proof is not proof and isinstance(trace.proof, NoProof):
                # The reader was seen to read other data, so no later stage can prove anything either.
                evidence.prepared = replace(self.prepared, survey=replace(self.survey, proof=trace.proof))
