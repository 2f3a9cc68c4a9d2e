"""In a worker: feeds its GPUs for one stage in step with the other workers, and tends a real rank between stages."""

import sys
import time
from dataclasses import dataclass, replace

from feedcheck.base.errors import InputError
from feedcheck.devices import Device
from feedcheck.devices.emulated import EmulatedGpus
from feedcheck.devices.training import Training, open_trainer
from feedcheck.experiments.training.load.job import Job, PacedStep, Steps, TrainingState
from feedcheck.experiments.training.load.pipelines import Pipelines
from feedcheck.runtime.load import Meter
from feedcheck.runtime.worker import Worker

#: Batches drained beyond what the buffers hold, for those that arrive meanwhile.
_EXTRA_DRAIN = 2
_REPORT_EVERY_S = 0.05
_USUAL_SWITCH_S = sys.getswitchinterval()
#: The first steps choose kernels and compile.
_WARM_UP_STEPS = 3


@dataclass(frozen=True)
class Feeding:
    """The load of every stage of a run. All workers know the totals, so only the first reports them."""

    job: Job

    def run(self, worker: Worker, meter: Meter) -> None:
        job = self.job
        # Each thread that waits for the GIL wakes this often to ask for it, and there may be a thousand.
        # Plain reading gives it up at every call, so none need ask.
        sys.setswitchinterval(0.1 if job.reader.lightweight and not job.decoding else _USUAL_SWITCH_S)
        pipelines = Pipelines(worker, job, meter.latencies)
        if job.step_s is None:
            _read_flat_out(worker, meter, pipelines)
        else:
            _step(worker, meter, pipelines, worker.state(TrainingState).trainer or EmulatedGpus(job.step_s))
        pipelines.close()


def _read_flat_out(worker: Worker, meter: Meter, pipelines: Pipelines) -> None:
    reported_samples = 0
    while not (tally := pipelines.fetch()[1]).stop:
        if worker.is_first and tally.samples > reported_samples:
            reported_samples = tally.samples
            meter.report(tally.counts, Steps([], tally))
        time.sleep(_REPORT_EVERY_S)


def _step(worker: Worker, meter: Meter, pipelines: Pipelines, device: Device) -> None:
    steps: list[PacedStep] = []
    fetches, reported_s, taken = 0, 0.0, (0, 0)
    while True:
        batches, tally = pipelines.fetch()
        fetches += 1
        # Full buffers would hide starvation, so they are drained unpaced first. So is the tail of a
        # pass, when some GPUs have nothing left.
        if fetches > tally.buffered_batches + _EXTRA_DRAIN and not tally.any_ended:
            steps.append(PacedStep(device.step(batches, tally.ready_s), *taken))
        elif not tally.any_ended:
            meter.latencies.clear()
        taken = tally.samples, tally.bytes
        last = tally.stop or tally.all_ended
        if last or time.monotonic() - reported_s >= _REPORT_EVERY_S:
            if worker.is_first:
                meter.report(tally.counts, Steps(steps, tally))
            steps, reported_s = [], time.monotonic()
        if last:
            return


def start_trainer(worker: Worker, training: Training) -> None:
    try:
        worker.state(TrainingState).trainer = open_trainer(
            replace(training, meeting_name=f"{training.meeting_name}-{worker.host}"), worker.number
        )
    except ImportError as error:
        raise InputError(f"{training.framework} does not load ({error}). Install it again.") from None


def start_uploader(worker: Worker) -> None:
    from feedcheck.io.cuda import Uploader

    worker.state(TrainingState).uploader = Uploader(worker.number)


def join_ranks(worker: Worker, ranks: int) -> float | None:
    """Gives the weights' checksum, if this worker is one of the ranks."""
    trainer = worker.state(TrainingState).trainer
    assert trainer
    trainer.join(ranks)
    if worker.number >= ranks:
        return None
    for _ in range(_WARM_UP_STEPS):
        trainer.step([], time.monotonic())
    return trainer.finish()


def weights_checksum(worker: Worker) -> float:
    trainer = worker.state(TrainingState).trainer
    assert trainer
    return trainer.finish()
