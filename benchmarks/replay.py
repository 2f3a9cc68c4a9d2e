"""Six real jobs are recorded, and each record must predict its job's samples/s on slow storage to within 10 %.

Every job and every prediction gets a fresh mount. A prediction is `feedcheck run MOUNT --workload job.toml --gpus 1`
for one job. The others leave out the stages that look for a cause, which take longer than the point itself.
A mean of several runs has its standard error beside it.

    JOBS=dali,masks,nfs        only these rows; `slowdown` and `nfs` are the last two
    JOBS_DATA=FOLDER           keep the jobs' data in this folder, and use what is there
"""

import json
import math
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from statistics import mean, stdev
from typing import Any, NamedTuple

from benchmarks.support import FEEDCHECK, alternating, cost_of, generated, need_rig, ratio_row, row
from feedcheck.catalogs.workloads import load_workload
from tests.brief import command_for
from tests.rigs import fake_nvidia, nfs, real_jobs
from tests.rigs.slow_storage import slow_storage, warm

RECORDED_S, RECORDED_STARVING_S, MEASURED_S, NFS_S = 15, 30, 10, 20
AT_ONCE, JOBS_AT_ONCE = 3, 2


class Case(NamedTuple):
    job: str
    #: The samples/s of its GPU.
    rate: float
    #: Of the mount that is short of bandwidth.
    mb_s: float
    #: Of the mount that is slow to answer.
    read_ms: float
    megabytes: int = 800
    seconds: float = MEASURED_S
    #: How often the job and each prediction are measured on the mount that is slow to answer.
    slow_runs: int = 1
    is_recorded_starving: bool = False
    runs_whole_command: bool = False

    @property
    def mounts(self) -> dict[str, dict[str, float]]:
        delays = {"open_ms": 10, "lookup_ms": 5, "read_ms": self.read_ms}
        return {"short of bandwidth": {"mb_s": self.mb_s}, "slow to answer": delays}

    def runs_on(self, mount: str) -> range:
        return range(self.slow_runs if mount == "slow to answer" else 1)


#: Each job gets about half of its rate on either mount, and reads a small part of its data.
CASES = [
    Case("image-folder", 160, 9, 10),
    Case("masks", 120, 8, 10, is_recorded_starving=True),
    # Readahead fetches its neighbours with each row, so only a far larger file stays cold, and not for long. Its
    # workers hold each other up by chance, so its rate is the mean of several runs.
    Case("hugging-face", 60, 11, 45, megabytes=9000, seconds=25, slow_runs=8),
    Case("webdataset", 160, 9, 90, runs_whole_command=True),
    Case("dali", 120, 7, 10),
    Case("tf-data", 160, 9, 200),
]
#: Code is several times slower in the NFS rig's guest, so the link must be slower still.
ON_NFS = Case("masks", 24, 1.4, 0, megabytes=100)
TARGET, MOST_SLOWDOWN, SLOWDOWN_ROUNDS = 0.1, 0.03, 4
#: A job that gets more of its rate than this is not clearly starved, and so is too easy to predict.
MOST_UTILIZATION = 0.8


class Result(NamedTuple):
    what: str
    #: The figure of each run.
    truths: list[float]
    found: list[float]
    is_fair: bool = True


def job_command(case: Case, data: Path | str, seconds: float) -> list[Any]:
    return [sys.executable, real_jobs.__file__, "train", case.job, data, "--rate", case.rate, "--seconds", seconds]


def job_rate_in(printed: str) -> float:
    return next(json.loads(line) for line in printed.splitlines() if line.startswith('{"samples'))["samples_per_s"]


def prediction_command(case: Case, data: Path | str, record: Path, seconds: float) -> list[Any]:
    if case.runs_whole_command:
        return [*FEEDCHECK, "run", data, "--workload", record, "--gpus", 1, "--duration", seconds, "--json"]
    return command_for(data, workload=str(record), gpus=1, duration=seconds, device="emulated")


def predicted_rate_in(printed: str) -> float:
    return json.loads(printed)["points"][0]["samples_per_s"]


def data_of(case: Case, work: Path) -> Path:
    """Jobs that read the same kind of data share it."""
    first = next(name for name, (_, writer) in real_jobs.JOBS.items() if writer is real_jobs.JOBS[case.job][1])
    folder = Path(os.environ.get("JOBS_DATA") or work / "data", first).absolute()
    if not folder.exists():
        shutil.rmtree(unfinished := folder.with_suffix(".part"), ignore_errors=True)
        cost_of([sys.executable, real_jobs.__file__, "write", case.job, unfinished, case.megabytes])
        unfinished.rename(folder)
    return folder


def with_gpu(folder: Path) -> dict[str, str]:
    """The environment of a job with one stand-in GPU of its own."""
    fake_nvidia.FakeGpus(folder / "gpus").install(fake_nvidia.H100 | {"utilization": 0})
    return os.environ | {"LD_LIBRARY_PATH": str(fake_nvidia.build(folder)), "FAKE_NVIDIA": str(folder / "gpus")}


def record(case: Case, data: Path, folder: Path, seconds: float = RECORDED_S) -> float:
    """Writes `job.toml` into the folder, and gives the job's samples/s meanwhile."""
    (folder / "job.toml").unlink(missing_ok=True)
    command = [*FEEDCHECK, "watch", data, "--record", "job.toml", "--", *job_command(case, data, seconds)]
    # A watch of a starved job may end with a status of its own, so the record is what shows success.
    printed = cost_of(["sh", "-c", '"$@"; test -f job.toml', "sh", *command], cwd=folder, env=with_gpu(folder))[2]
    return job_rate_in(printed)


def true_rate(case: Case, data: Path, limits: dict[str, float]) -> float:
    with slow_storage(data, **limits) as storage:
        return job_rate_in(cost_of(job_command(case, storage.path, case.seconds))[2])


def predicted_rate(case: Case, data: Path, folder: Path, limits: dict[str, float]) -> float:
    with slow_storage(data, **limits) as storage:
        command = prediction_command(case, storage.path, folder / "job.toml", case.seconds)
        return predicted_rate_in(cost_of(command, cwd=folder)[2])


def prepare(case: Case, data: Path, folder: Path) -> None:
    """Records the job, and generates data like its own."""
    starving = slow_storage(data, **case.mounts["slow to answer"]) if case.is_recorded_starving else nullcontext()
    with starving as storage:
        record(case, storage.path if storage else data, folder, RECORDED_STARVING_S if storage else RECORDED_S)
    generated(folder / "generated", f"{1.1 * case.megabytes}MB", workload=folder / "job.toml")


def job_rows(data: dict[Case, Path], work: Path) -> Iterator[bool]:
    """Whatever waits for a core is slower than its storage makes it. So nothing is measured beside heavy work."""
    with ThreadPoolExecutor(AT_ONCE) as pool:
        prepared = {case: pool.submit(prepare, case, path, work / case.job) for case, path in data.items()}
    for case, future in prepared.items():
        if error := future.exception():
            yield row(case.job, f"failed: {error}", met=False)
    cases = [case for case, future in prepared.items() if not future.exception()]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        found = {
            (case, mount, source): [
                pool.submit(predicted_rate, case, path, work / case.job, case.mounts[mount])
                for _ in case.runs_on(mount)
            ]
            for mount in reversed(CASES[0].mounts)
            for case in cases
            for source, path in (("its own", data[case]), ("generated", work / case.job / "generated"))
        }
    with ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
        truths = {
            (case, mount): [pool.submit(true_rate, case, data[case], limits) for _ in case.runs_on(mount)]
            for case in cases
            for mount, limits in case.mounts.items()
        }
        for case in cases:
            when = "while it starved" if case.is_recorded_starving else "on fast storage"
            gpu_rate = load_workload(str(work / case.job / "job.toml")).gpu_rate or 0
            yield result_row(case, Result(f"`gpu_rate`, recorded {when}", [case.rate], [gpu_rate]))
            for mount, source in product(case.mounts, ("its own", "generated")):
                true_rates = [each.result() for each in truths[case, mount]]
                rates = [each.result() for each in found[case, mount, source]]
                is_fair = mean(true_rates) <= MOST_UTILIZATION * case.rate
                yield result_row(case, Result(f"{mount}, from {source} data", true_rates, rates, is_fair))


def with_standard_error(rates: list[float]) -> str:
    return f"{mean(rates):.1f}" + (f" ± {stdev(rates) / math.sqrt(len(rates)):.1f}" if len(rates) > 1 else "")


def result_row(case: Case, result: Result) -> bool:
    error = mean(result.found) / mean(result.truths) - 1
    target = f"within {TARGET * 100:g} %" + ("" if result.is_fair else ", but the job did not starve")
    figures = with_standard_error(result.truths), with_standard_error(result.found)
    cells = case.job, result.what, *figures, f"{error * 100:+.1f} %", target
    return row(*cells, met=result.is_fair and abs(error) <= TARGET)


def nfs_result(folder: Path) -> Result:
    """The job is recorded outside the guest. In it, the job and then its replay read through one slow link."""
    if nfs.missing():
        raise SystemExit(f"The NFS rig needs {nfs.missing()}.")
    real_jobs.write(ON_NFS.job, data := folder / "data", ON_NFS.megabytes)
    record(ON_NFS, data, folder)
    commands = job_command(ON_NFS, "{}", NFS_S), prediction_command(ON_NFS, "{}", folder / "job.toml", NFS_S)
    job, prediction = (shlex.join(map(str, each)) for each in commands)
    script = f"{job} >job.txt && {prediction} >prediction.json"
    cost_of([nfs.HERE / "with-nfs", "--rate", ON_NFS.mb_s, data, "--", "sh", "-c", script], cwd=folder)
    truth = job_rate_in((folder / "job.txt").read_text())
    found = predicted_rate_in((folder / "prediction.json").read_text())
    return Result("NFS 3, short of bandwidth", [truth], [found], truth <= MOST_UTILIZATION * ON_NFS.rate)


def slowdown_row(data: Path, folder: Path) -> bool:
    """The job's GPU is far too fast for it, so the cores set its rate, and all that the recorder uses is lost to it."""
    case, seconds = CASES[0]._replace(rate=5000), 6
    warm(data)

    def plain() -> float:
        return job_rate_in(cost_of(job_command(case, data, seconds), env=with_gpu(folder))[2])

    rates = alternating(SLOWDOWN_ROUNDS, lambda: record(case, data, folder, seconds), plain)
    return ratio_row(f"{case.job} | samples/s while recorded, and alone", *rates, least=1 - MOST_SLOWDOWN)


def run(work: Path) -> Iterator[bool]:
    need_rig()
    names = [*(case.job for case in CASES), "slowdown", "nfs"]
    chosen = os.environ.get("JOBS", ",".join(names)).split(",")
    if unknown := set(chosen) - set(names):
        raise SystemExit(f"JOBS: no row is called {unknown.pop()}. Choose from {', '.join(names)}.")
    os.environ["HF_HUB_OFFLINE"] = "1"
    for name in set(chosen):
        (work / name).mkdir()
    data = {case: data_of(case, work) for case in CASES if case.job in chosen}
    row("Job", "Samples/s", "The job itself", "From its record", "Error", "Target")
    yield from job_rows(data, work)
    if "nfs" in chosen:
        yield result_row(ON_NFS, nfs_result(work / "nfs"))
    if "slowdown" in chosen:
        yield slowdown_row(data_of(CASES[0], work), work / "slowdown")
