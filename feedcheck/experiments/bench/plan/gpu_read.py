"""The gpu-read test: reads the large files into all GPUs at once, through host memory and then through cuFile."""

from dataclasses import replace

from feedcheck.base.progress import Progress
from feedcheck.experiments.bench.evidence import BenchStage
from feedcheck.experiments.bench.load.gpu_reading import (
    ReadingIntoGpus,
    close_engines,
    open_engines,
    open_gpu,
    try_direct,
)
from feedcheck.experiments.bench.plan.stages import MOST_TRIED_THREADS, BenchStages, Length
from feedcheck.loads.files import Counts
from feedcheck.loads.threads import Concurrency, Task
from feedcheck.runtime.messages import Call
from feedcheck.runtime.session import STARTUP_S, Observer


class _GpuStages(BenchStages):
    """Each GPU has one worker, with as many threads as the others. Engines open and close outside the timed stage."""

    def __init__(self, usual: BenchStages, reading: ReadingIntoGpus) -> None:
        super().__init__(usual.session, usual.bench, usual.evidence)
        self._reading = reading
        self.also_suspect = "cuFile" if reading.through_cufile else None

    @property
    def workers(self) -> int:
        return self.bench.gpus

    def run(
        self,
        stages: list[BenchStage],
        task: Task,
        concurrency: Concurrency,
        doing: str,
        length: Length,
        counts: Counts | None = None,
        events: Observer | None = None,
    ) -> BenchStage:
        session, gpus = self.session, self.workers
        with session.blaming(None):
            session.call(
                Call(open_engines, self._reading, concurrency.threads, gpus), gpus, also_suspect=self.also_suspect
            )
        stage = super().run(stages, task, concurrency, doing, length, counts, events)
        with session.blaming(None):
            stage.gpus = session.call(Call(close_engines, self._reading), gpus)
        return stage


def measure_gpu_read(usual: BenchStages, copying: ReadingIntoGpus, most_threads: int, length: Length) -> None:
    session, evidence, gpus = usual.session, usual.evidence, usual.bench.gpus
    most_threads = min(most_threads, usual.setup.threads or MOST_TRIED_THREADS) // gpus * gpus
    session.tell(Progress("Opening the GPUs"))
    with session.blaming(None):
        session.call(Call(open_gpu, evidence.locations), gpus, STARTUP_S)
    _measure(usual, "gpu_copy_mb_s", copying, most_threads, length)
    direct = replace(copying, through_cufile=True)
    session.tell(Progress("Trying GPUDirect Storage"))
    with session.blaming(None):
        evidence.direct_trials = session.call(Call(try_direct, direct), gpus, also_suspect="cuFile")
    if all(each.state == "proven" for each in evidence.direct_trials):
        _measure(usual, "gpu_direct_mb_s", direct, most_threads, length)


def _measure(usual: BenchStages, name: str, reading: ReadingIntoGpus, most_threads: int, length: Length) -> None:
    stages = _GpuStages(usual, reading)
    tried, task = usual.for_trials_and_measuring(name, reading)
    threads = stages.choose_threads(name, tried, usual.bench.data_s, most_threads, fewest=usual.bench.gpus)
    stages.measure(name, task, threads, length)
