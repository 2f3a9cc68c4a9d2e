"""CPU seconds a GB, against DLIO 2.0.0 on MLPerf Storage's ResNet-50 and an emulated H100.

Start-up is taken out by subtracting a short job from a long one. That cannot be done for feedcheck's run, whose other
stages vary by more than this one costs, so its stage from storage is measured alone. DLIO is installed from PyPI into
the work folder, and needs Open MPI.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import psutil

import feedcheck
from benchmarks.support import FEEDCHECK, alternating, cost_of, ratio_row, row, stages_on
from feedcheck.experiments.training.evidence import PointEvidence
from feedcheck.experiments.training.plan.stages import Stages
from feedcheck.storage.cache import evict

#: Its own list of requirements does not resolve. The frameworks and numpy are this environment's.
PACKAGES = ["dlio-benchmark==2.0.0", "h5py", "pydftracer==1.0.2"]
FILE_GB, FILES, ROUNDS, STAGE_S = 1251 * 114_660 / 1e9, 24, 3, 20
LOOPBACK = {"OMPI_MCA_btl": "self,vader", "OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_ess_singleton_isolated": "1"}


def stage_cpu_s_a_gb(stages: Stages) -> float:
    """The CPU time of the coordinator and its workers in one stage from storage, for each GB that the GPU consumed."""
    processes = [coordinator := psutil.Process(), *coordinator.children(recursive=True)]

    def cpu_s() -> float:
        return sum(each.cpu_times().user + each.cpu_times().system for each in processes)

    before_s = cpu_s()
    stages.storage(1, point := PointEvidence())
    return (cpu_s() - before_s) / (point.traces[0].bytes[-1] / 1e9)


def run(work: Path) -> Iterator[bool]:
    pip = [sys.executable, "-m", "pip", "install", "-q", "--target", work / "packages"]
    cost_of([*pip, "--no-deps", *PACKAGES])
    cost_of([*pip, "hydra-core"])
    boot = f"import sys; sys.path.insert(0, {str(work / 'packages')!r}); from dlio_benchmark.main import main; main()"
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}  # For DALI's tfrecord2idx.
    folders = (work / str(number) for number in count())

    def dlio_cpu_s(folder: Path, files: int, *more: str) -> float:
        dataset = [f"++workload.dataset.data_folder={folder}", f"++workload.dataset.num_files_train={files}"]
        command = [sys.executable, "-c", boot, "workload=resnet50_h100", *dataset, *more]
        return cost_of(command, cwd=work, env=os.environ | LOOPBACK | path)[1]

    def dlio_generates(folder: Path, files: int) -> float:
        return dlio_cpu_s(folder, files, "++workload.workflow.generate_data=True", "++workload.workflow.train=False")

    def we_generate(gb: int) -> float:
        cpu_s = cost_of(
            [*FEEDCHECK, "generate", folder := next(folders), "--size", f"{gb}GB", "--workload", "mlperf-resnet50"]
        )[1]
        shutil.rmtree(folder)
        return cpu_s

    start_up_s = dlio_generates(data := work / "data", 1)
    figures = alternating(
        ROUNDS,
        lambda: (we_generate(3) - we_generate(1)) / 2,
        lambda: (dlio_generates(next(folders), 4) - start_up_s) / 3 / FILE_GB,
    )
    yield ratio_row("`generate`: CPU s a GB against DLIO", *figures, most=1 / 15)

    found = feedcheck.inspect(data, progress=False).dataset
    yield row("Samples that feedcheck finds in a file of DLIO's", found.samples, 1251, met=found.samples == 1251)
    (shard,) = (data / "train").iterdir()
    for number in range(1, FILES):
        shutil.copy(shard, shard.with_name(f"img_{number}_of_{FILES}.tfrecord"))
        for index in (data / "index" / "train").glob(f"{shard.name}*"):
            shutil.copy(index, index.with_name(f"img_{number}_of_{FILES}.tfrecord.idx"))
    os.sync()

    def dlio_reads(files: int) -> float:
        for path in (data / "train").iterdir():
            with path.open("rb") as file:
                evict(file.fileno())
        return dlio_cpu_s(data, files, "++workload.train.epochs=1")

    with stages_on(data, work, workload="mlperf-resnet50", gpu_model="h100", gpus=1, duration=STAGE_S) as stages:
        figures = alternating(
            ROUNDS,
            partial(stage_cpu_s_a_gb, stages),
            lambda: (dlio_reads(FILES) - dlio_reads(2)) / (FILES - 2) / FILE_GB,
        )
    yield ratio_row("An emulated run, cold: CPU s a GB against DLIO", *figures, most=1 / 25)
