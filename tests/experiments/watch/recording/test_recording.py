"""The tracer in real processes, and `watch --record` around real jobs."""

import json
import os
import resource
import subprocess
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import pytest
from pytest import approx

import feedcheck
from feedcheck.base.errors import Fault, InputError
from feedcheck.catalogs.workloads import load_workload
from feedcheck.experiments.watch.recording import recorder
from feedcheck.experiments.watch.recording import trace as tracing
from feedcheck.experiments.watch.recording.capture import NoRecord
from feedcheck.experiments.watch.recording.trace import Operation, Trace, only
from feedcheck.experiments.watch.recording.workload_file import save_new
from tests.rigs import real_jobs
from tests.rigs.fake_nvidia import H100
from tests.rigs.slow_storage import as_nobody
from tests.support import cli

pytestmark = pytest.mark.skipif(not tracing.LIBRARY.exists(), reason="The tracer needs a C compiler.")


@pytest.fixture
def data():
    (folder := Path("secret-folder").absolute()).mkdir()
    for number in range(20):
        (folder / f"secret-{number}.bin").write_bytes(bytes([number]) * 50_000)
    return folder


def traced(data, code, **variables):
    """Runs the code with `path`, a file of the data."""
    trace = Trace(str(data), str(data))
    code = f"import ctypes, mmap, os; path = {str(data / 'secret-1.bin')!r}\n{code}"
    done = subprocess.run(
        [sys.executable, "-S", "-Wignore", "-c", code],
        env=trace.environment(os.environ | variables),
        capture_output=True,
    )
    trace.close()
    assert done.stderr == b""
    return trace


def reads_in(trace):
    return only(trace.events()[0], Operation.READ)[["offset", "got"]].tolist()


def test_each_way_to_read_is_seen_with_its_place(data):
    code = """
fd = os.open(path, os.O_RDONLY)
assert os.read(fd, 10) == b"\\1" * 10
os.lseek(fd, 100, 0), os.readv(os.dup(fd), [bytearray(5), bytearray(6)])
os.pread(fd, 12, 200), os.preadv(fd, [bytearray(13)], 300), os.stat(path), os.path.exists(path + ".missing")
c = ctypes.CDLL(None)
c.fopen.restype = ctypes.c_void_p
c.fread(ctypes.create_string_buffer(60_000), 1, 60_000, ctypes.c_void_p(c.fopen(path.encode(), b"r")))
with mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapped:
    mapped.read()
"""
    trace = traced(data, code)
    assert reads_in(trace) == [(0, 10), (100, 11), (200, 12), (300, 13), (0, 50_000)]
    block = (data / "secret-1.bin").stat().st_blksize
    assert only(trace.events()[0], Operation.READ)["block_bytes"].tolist() == [block, block, 0, 0, block]
    counts = Counter(trace.events()[0]["operation"].tolist())
    assert [counts[each] for each in (Operation.OPEN, Operation.LOOKUP, Operation.MAP)] == [2, 2, 1]
    assert only(trace.events()[0], Operation.UNMAP)["offset"][0] >= 50_000


@pytest.mark.parametrize(
    "code",
    [
        "os.pread(os.open(path, 0), 7, 3); os.kill(os.getpid(), 9)",
        "os.wait() if os.fork() else (os.pread(os.open(path, 0), 7, 3), os._exit(0))",
        "os.system(f'dd if={path} of=/dev/null bs=7 count=1 skip=3 iflag=skip_bytes status=none')",
        "os.chdir(os.path.dirname(path)); os.pread(os.open('secret-2.bin', 0), 7, 3)",
        "os.symlink(os.path.dirname(path), 'link'); os.pread(os.open('link/secret-2.bin', 0), 7, 3)",
        "open('far', 'w').write('x' * 99); os.symlink('../far', path + '2'); os.pread(os.open(path + '2', 0), 7, 3)",
    ],
    ids=["killed", "forked", "through a shell", "a relative path", "a link to the data", "a link out of the data"],
)
def test_no_read_is_lost(data, code):
    assert reads_in(traced(data, code)) == [(3, 7)]


def test_a_forked_child_and_a_thread_are_told_from_their_parent(data):
    code = """
import threading
read = lambda: os.pread(os.open(path, 0), 1, 0)
read(), (thread := threading.Thread(target=read)).start(), thread.join()
os.wait() if os.fork() else read()
"""
    reads = only(traced(data, code).events()[0], Operation.READ)
    assert (len(set(reads["pid"])), len(set(reads["thread"]))) == (2, 3)


def test_other_files_are_only_counted_even_on_a_descriptor_that_the_data_had(data):
    Path("secret-folder-2").write_bytes(bytes(999))
    trace = traced(data, "os.close(os.open(path, 0)); os.read(os.open('secret-folder-2', 0), 5000)")
    assert reads_in(trace) == [] and 999 <= trace.counter("elsewhere_bytes") < 5000


def test_the_job_keeps_its_errors_modes_descriptors_and_preloaded_libraries(data):
    code = """
assert os.environ["LD_PRELOAD"].startswith("libm.so.6:") and len(os.listdir("/proc/self/fd")) == 4
os.umask(0), os.open("made", os.O_CREAT, 0o641)
assert os.stat("made").st_mode & 0o777 == 0o641
for call, error in (lambda: os.read(99, 1), 9), (lambda: os.open(path + "/x", 0), 20), (lambda: os.stat(path + "x"), 2):
    try:
        call()
        assert False
    except OSError as raised:
        assert raised.errno == error
"""
    traced(data, code, LD_PRELOAD="libm.so.6")


def test_a_trace_that_is_off_or_gone_logs_nothing_and_harms_nothing(data):
    trace, command = Trace(str(data), str(data)), ["cat", data / "secret-1.bin"]
    variables = trace.environment(os.environ)
    for end in (trace.switch_off, trace.close):
        end()
        assert subprocess.check_output(command, env=variables) == b"\1" * 50_000
    assert trace.counter("count") == 0


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"record": "taken.toml"}, "overwrites nothing"),
        ({"record": "missing/job.toml"}, "a folder that you can write"),
        ({"record": "secret-folder/job.toml"}, "inside the dataset"),
        ({"record": "job"}, r"\.toml"),
        ({"record": "job.toml", "hosts": "a,b"}, "Drop --hosts"),
        ({"record": "job.toml", "command": [], "duration": 5}, "must start the job"),
    ],
)
def test_what_would_waste_the_run_is_refused_before_the_job_starts(data, options, why):
    Path("taken.toml").write_text("mine")
    with pytest.raises(InputError, match=why):
        feedcheck.watch(data, **{"command": ["touch", "started"]} | options, progress=False)
    assert not Path("started").exists() and Path("taken.toml").read_text() == "mine"


#: It reads 100 files a second, and saves two checkpoints of 20 MB.
SECRET_JOB = """
import pathlib, sys, time
files, began = list(pathlib.Path(sys.argv[1]).iterdir()), time.monotonic()
for number in range(750):
    files[number % len(files)].read_bytes()
    if number in (250, 600):
        pathlib.Path(sys.argv[2], f"secret-{number}.pt").write_bytes(bytes(20_000_000))
    time.sleep(max(0, began + number / 100 - time.monotonic()))
"""


def test_a_record_made_without_root_has_the_jobs_figures_and_none_of_its_names(data, fake_gpus, disk):
    fake_gpus.install(H100)
    (saved := disk / "saved-by-a-recorded-job").mkdir()
    Path.cwd().chmod(0o777), saved.chmod(0o777)
    command = [sys.executable, "-m", "feedcheck", "watch", data, "--record", "job.toml", "--"]
    command += [sys.executable, "-c", SECRET_JOB, data, saved]
    variables = os.environ | {"HOME": os.getcwd()}
    done = subprocess.run(as_nobody(command) if os.geteuid() == 0 else command, env=variables, capture_output=True)
    assert b"--workload job.toml --gpus 1" in done.stdout + done.stderr, done.stderr
    job, text = load_workload("job.toml"), Path("job.toml").read_text()
    assert (job.files[0].sample_bytes, job.threads, job.recorded_gpu) == (50_000, 1, "h100")
    assert (job.gpu_rate, job.checkpoint_bytes, job.checkpoint_every) == approx((100, 20e6, 3.5), rel=0.25)
    assert not [word for word in ("secret", ".bin", "python", os.getcwd(), os.uname().nodename + " ") if word in text]


def test_a_record_overwrites_nothing_even_in_the_run_folder():
    Path("job.toml").write_text("mine")
    assert Path(save_new("ours", "job.toml", Path())).read_text() == "ours"
    assert Path("job.toml").read_text() == "mine"


def test_a_record_that_is_cut_short_is_removed():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(NoRecord, match="another disk"):
            save_new("x" * 200, "mine.toml", Path())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(Path().glob("*.toml"))


@pytest.mark.parametrize("error", [Fault("The mount hangs."), KeyboardInterrupt()])
def test_trouble_in_finding_the_format_does_not_lose_the_record(data, monkeypatch, error):
    monkeypatch.setattr(recorder, "call_once", Mock(side_effect=error))
    own = recorder.Recorder(session := Mock(), "job.toml", str(data), str(data))
    subprocess.run(["cat", data / "secret-1.bin"], env=own.environment(), capture_output=True, check=True)
    own.stop()
    assert own._formats() == {} and "format" in str(session.tell.call_args)


def test_a_refused_record_leaves_no_file_and_the_jobs_own_status(data):
    done = cli("watch", data, "--record", "job.toml", "--", "sh", "-c", "exit 7")
    assert done.returncode == 7
    assert "NO RECORD" in done.stdout + done.stderr and not Path("job.toml").exists()


@pytest.mark.bench
@pytest.mark.parametrize("name", real_jobs.JOBS)
def test_six_real_jobs_are_recorded_truly_while_they_starve(name, disk, slow_storage, fake_gpus):
    fake_gpus.install(H100 | {"utilization": 0})
    rig = [sys.executable, real_jobs.__file__]
    subprocess.run([*rig, "write", name, disk / f"recorded-{name}", "600"], check=True)
    with slow_storage(disk / f"recorded-{name}", mb_s=7) as storage:
        job = [*rig, "train", name, storage.path, "--rate", "100", "--seconds", "30"]
        summary = json.loads(cli("watch", storage.path, "--json", "--record", "job.toml", "--", *job).stdout)
    assert summary["utilization"] < 0.8 and summary["recording"]["coverage"] > 0.98
    record = load_workload("job.toml")
    assert (record.gpu_rate, record.files[0].sample_bytes) == approx((100, real_jobs.PHOTO_BYTES), rel=0.1)
    assert record.threads == 4
