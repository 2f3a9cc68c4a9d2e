"""What a run, a comparison and a spec make of a recorded job."""

import math
from dataclasses import dataclass
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck import InputError
from feedcheck.acceptance.outlook import Outlook
from feedcheck.acceptance.resuming import kept_checks
from feedcheck.acceptance.runner import Runner
from feedcheck.acceptance.spec import load_spec
from feedcheck.base.options import fill
from feedcheck.catalogs.workloads import as_toml, load_workload
from feedcheck.datasets.model import Companion, Dataset
from feedcheck.experiments.comparison import comparison_of
from feedcheck.experiments.survey import Survey
from feedcheck.experiments.training.answer.sentences import headline
from feedcheck.experiments.training.conclude.comparison import RUNS
from feedcheck.experiments.training.evidence import Prepared
from feedcheck.experiments.training.resolve import resolve
from feedcheck.experiments.training.settings import RunSettings
from tests.brief import run_briefly
from tests.fake_session import MOUNT, Model, simulated
from tests.layouts import put
from tests.support import cluster_of

CHECKPOINTS = 'checkpoint_bytes = "64GB"\ncheckpoint_every = "1h"\njob_gpus = 16'


def job(more="", kind=""):
    table = f'[[files]]\nfile_bytes = "1GB"\nsample_bytes = "100kB"\n{kind}'
    Path("job.toml").write_text(f"gpu_rate = 250\nbatch_size = 25\nthreads = 2\n{more}\n{table}")
    return "job.toml"


def setup_of(workload, hosts=1, **options):
    return resolve(("/mnt/data",), fill(RunSettings, {"workload": workload, **options}), cluster_of(hosts)).setup


@dataclass
class Workers(Model):
    """Each thread waits for a sample, and then computes. An opening thread takes `open_s` for each."""

    open_s: float = 0.0

    def samples_per_s(self, job, elapsed_s):
        sample_s = (0 if job.from_ram else self.latency_s) + job.loader.compute_s
        limits = [super().samples_per_s(job, elapsed_s), job.gpus * job.threads / sample_s if sample_s else math.inf]
        if (openers := job.loader.calls[0].opening_threads) and not job.from_ram:
            limits.append(job.gpus * openers / self.open_s)
        return min(limits)


@pytest.mark.parametrize(
    ("compute_ms", "model", "causes", "workers", "said"),
    [
        # At 250 samples/s and a pass level of 0.9, each 4.44 ms of a sample take one worker.
        (20, Workers(), ["cpu"], 5, "Give the job 5 workers for each GPU"),
        (2, Workers(latency_s=0.022), ["latency"], 6, "Give the job 6 workers for each GPU"),
        (12, Workers(latency_s=0.016), ["cpu", "latency"], 7, "Give the job 7 workers for each GPU"),
        (2, Workers(mb_s=lambda elapsed_s: 50), ["bandwidth"], None, "no number of workers"),
        (2, Workers(cpu_samples_s=500), ["client"], None, "this test host"),
        (4, Workers(latency_s=0.002), [], None, "The job needs 2 workers for each GPU"),
    ],
)
def test_the_cause_and_the_workers_that_the_job_needs(compute_ms, model, causes, workers, said):
    run, session = simulated(model, workload=job(f"compute_ms = {compute_ms}"))
    assert (run.causes, run.points[0].advised_threads) == (causes, workers)
    assert said in " ".join(headline(run)) and "Replayed a recorded job" in headline(run)[2]
    assert not any(each.loader.compute_s for each, _ in session.stages if each.step_s is None)


def test_the_advised_workers_come_with_their_own_figure():
    run, _ = simulated(Workers(latency_s=0.024), workload=job("compute_ms = 2"))
    assert "31 % with 2 workers per GPU, and 92 % with 6." in headline(run)[1]


@pytest.mark.parametrize(("latency_s", "causes", "workers", "most"), [(0.012, ["latency"], 4, 0), (0.002, [], None, 8)])
def test_a_ceiling_does_not_hide_workers_that_would_starve_one_gpu(latency_s, causes, workers, most):
    model = Workers(latency_s=latency_s, mb_s=lambda elapsed_s: 190)
    run, _ = simulated(model, workload=job("compute_ms = 2"), gpus=16)
    assert (run.causes, run.points[0].advised_threads, run.max_gpus) == (["bandwidth", *causes], workers, most)
    assert ("feeds about" in headline(run)[1], "Give the job 4 workers" in headline(run)[1]) == (
        not causes,
        bool(causes),
    )


@pytest.mark.parametrize(("access", "modes"), [("read", ["evict", "keep"]), ("direct", ["direct", "direct"])])
def test_a_job_that_bypasses_the_page_cache_has_no_warm_epoch(access, modes):
    run = resolve(("/mnt/data",), fill(RunSettings, {"workload": job(kind=f'access = "{access}"')}))
    found = Survey(Dataset("files", ["a"], 10**9, 10**4, True, [10**9], is_recorded=True), [], [MOUNT], [], direct=True)
    assert [Prepared(found, []).epoch_mode(run.reader, run.loader_on(found), epoch) for epoch in (1, 2)] == modes


def test_more_workers_are_not_advised_where_one_thread_opens_every_file():
    run, _ = simulated(Workers(open_s=0.01), workload=job(kind="opening_threads = 1"))
    assert (run.cause, run.points[0].advised_threads) == ("latency", None) and "open all the files" in headline(run)[1]


def test_a_fed_headline_says_that_the_checkpoints_were_not_tested():
    run, _ = simulated(Workers(), workload=job(CHECKPOINTS))
    assert run.verdict == "fed" and "checkpoints were not tested" in headline(run)[0]


@pytest.mark.parametrize(("gpus", "hosts", "gigabytes"), [(8, 1, 32), (64, 1, 64), (8, 4, 16)])
def test_each_server_writes_its_part_of_the_jobs_checkpoint(gpus, hosts, gigabytes):
    setup = setup_of(job(CHECKPOINTS), hosts, gpus=gpus, checkpoint_dir="out")
    assert (setup.checkpoint_bytes, setup.checkpoint_every_s, setup.duration_s) == (gigabytes * 10**9, 3600, 60)


def test_only_a_users_own_job_has_checkpoints_as_part_of_its_load():
    Path("own.toml").write_text('model = "resnet50"\ncheckpoint_every = "1h"')
    found = [setup_of(each, device="emulated").workload_has_checkpoints for each in (job(), "own.toml", "llama3-8b")]
    assert found == [True, True, False]


def test_another_gpu_scales_the_recorded_rate_as_the_catalog_does():
    workload = job('recorded_gpu = "v100"\nmodel = "resnet50"')
    ratio = setup_of("resnet50", gpu_model="h100").gpu_rate / setup_of("resnet50", gpu_model="v100").gpu_rate
    assert setup_of(workload, gpu_model="h100").gpu_rate == approx(250 * ratio)
    assert setup_of(workload).gpu_rate == 250
    with pytest.raises(InputError, match="recorded_gpu"):
        setup_of(job('model = "resnet50"'), gpu_model="h100")


@pytest.mark.parametrize("options", [{"reader": "torch"}, {"decode": "cpu"}, {"access": "mmap"}, {"device": "cpu"}])
def test_options_that_would_replace_the_job_are_refused(options):
    with pytest.raises(InputError, match="no replay"):
        setup_of(job(), **options)


@pytest.mark.parametrize(("options", "ms"), [({"gpu_rate": 100}, 2.5), ({"gpu_rate": 4000}, 1), ({"decode": "cpu"}, 0)])
def test_a_built_in_computes_for_at_most_half_of_its_threads_time(options, ms):
    run = resolve(("/mnt/data",), fill(RunSettings, {"device": "emulated", **options}))
    photos = Survey(Dataset("images", ["a.jpg"], 100_000, 1, True), [], [MOUNT], [])
    assert run.loader_on(photos).compute_s_on(8) == approx(ms / 1000)


@pytest.mark.parametrize(("companion", "ms"), [("masks/a.PNG", 2.85), ("labels/a.txt", 2.5)])
def test_a_built_in_decodes_a_photos_mask_too(companion, ms):
    run = resolve(("/mnt/data",), fill(RunSettings, {"device": "emulated", "gpu_rate": 100}))
    photos = Dataset(
        "images", ["a.jpg"], 100_000, 1, True, companions=(Companion(("", ""), "", "", example=companion),)
    )
    assert run.loader_on(Survey(photos, [], [MOUNT], [])).compute_s == approx(ms / 1000)


@pytest.mark.parametrize(
    ("format", "access", "waits_for_gil"),
    [("arrow", "mmap", True), ("arrow", "stream", False), ("lmdb", "mmap", False)],
)
@pytest.mark.parametrize("options", [{}, {"decode": "cpu"}, {"workload": "own.toml"}])
def test_only_the_loader_of_mapped_arrow_waits_for_the_gil(format, access, waits_for_gil, options):
    Path("own.toml").write_text('model = "resnet50"\ncompute_ms = 1')
    run = resolve(
        ("/mnt/data",), fill(RunSettings, {"device": "emulated", "gpu_rate": 100, "batch_size": 8, **options})
    )
    rows = Dataset(format, ["a"], 10**9, 10_000, True, [10**9], access=access)
    assert run.loader_on(Survey(rows, [], [MOUNT], [])).waits_for_gil == waits_for_gil


def test_a_comparison_names_a_change_in_the_model():
    runs = [simulated(Workers(), workload=job(kind=f"read_bytes = {size}"))[0] for size in (4096, 8192)]
    differences = comparison_of(RUNS, ["a", "b"], runs).comparisons[0].differences
    assert [(x.name, x.after) for x in differences] == [("workload: files 1 read_bytes", "[8192]")]


@pytest.mark.parametrize("more", [CHECKPOINTS, 'model = "flux"\nname = "café \\"x\\""\npass_level = 0.9'])
def test_the_kept_text_is_the_same_workload(more):
    workload = load_workload(job(more, "block_buffered = true"))
    Path("kept.toml").write_text(as_toml(workload))
    assert load_workload("kept.toml") == workload


def test_a_spec_keeps_its_job_and_neither_leaves_out_checkpoints_nor_resumes_with_another():
    (path := Path("spec.toml")).write_text(f'[[check]]\ndata = "/mnt/data"\ngpus = 1\nworkload = "{job("# secret")}"')
    outlook = Outlook(name="", spec="", ready=True, exit_status=0, estimated_s=0, checks=[])
    earlier = Runner(load_spec(path), outlook, Path("out"), None).record()
    assert "gpu_rate = 250" in earlier.checks[0].workload_text and "secret" not in earlier.model_dump_json()
    assert kept_checks(load_spec(path), earlier) == set()
    job("compute_ms = 1")
    with pytest.raises(InputError, match="has changed"):
        kept_checks(load_spec(path), earlier)
    job(CHECKPOINTS)
    with pytest.raises(InputError, match="Add checkpoint_dir"):
        load_spec(path)


def test_a_replay_waits_for_each_lookup_and_open_and_for_the_computing(slow_storage):
    for number in range(40):
        put(Path(f"data/a/{number}.dat"), b"\1" * 30_000)
        put(Path(f"data/b/{number}.dat"), b"\1" * 2000)
    tables = "".join(f"[[files]]\nfile_bytes = {size}\nopens_per_sample = 1\n" for size in (30_000, 2000))
    Path("job.toml").write_text(f"gpu_rate = 200\nbatch_size = 2\nthreads = 4\ncompute_ms = 40\n{tables}")
    with slow_storage("data", open_ms=15, lookup_ms=15) as storage:
        run = run_briefly(storage.path, workload="job.toml", gpus=1, duration=2)
    assert run.points[0].samples_per_s == approx(4 / 0.1, rel=0.2) and run.points[0].cold_fraction > 0.8
    assert "files 2 file_bytes" in feedcheck.load(run.folder).report("page.html").read_text()
