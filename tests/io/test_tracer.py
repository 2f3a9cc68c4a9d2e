"""The tracer must leave a job as it is. These programs do what Python cannot."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from feedcheck.base.errors import InputError
from feedcheck.experiments.watch.recording import trace as tracing
from feedcheck.experiments.watch.recording.trace import Operation, Trace, only, require_tracer

HEADERS = "assert dlfcn errno fcntl pthread stdio string unistd sys/mman sys/prctl sys/stat sys/syscall sys/uio"
#: Makes one call of each kind, and checks what it gives.
USE_THE_FILE = """
static void *use(void *unused) {
    char got[3] = ""; struct iovec part = {got, 2}; struct stat status; struct statx more;
    int fd = open("data/digits", O_RDONLY);
    assert(read(fd, got, 2) == 2 && !strcmp(got, "01"));
    assert(readv(fd, &part, 1) == 2 && !strcmp(got, "23"));
    assert(pread(fd, got, 2, 5) == 2 && !strcmp(got, "56"));
    assert(preadv(fd, &part, 1, 7) == 2 && !strcmp(got, "78"));
    assert(preadv2(fd, &part, 1, 1, 0) == 2 && !strcmp(got, "12"));
    assert(fread(got, 1, 2, fopen("data/digits", "r")) == 2 && !strcmp(got, "01"));
    assert(!stat("data/digits", &status) && status.st_size == 10);
    assert(!statx(AT_FDCWD, "data/digits", 0, STATX_SIZE, &more) && more.stx_size == 10);
    assert(!access("data/digits", R_OK) && access("data/missing", F_OK) && errno == ENOENT);
    char *mapped = mmap(NULL, 10, PROT_READ, MAP_SHARED, fd, 0);
    assert(mapped[9] == '9' && !munmap(mapped, 10));
    return unused;
}
"""
IN_A_CONSTRUCTOR = """
__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    assert(!pthread_create(&thread, NULL, use, NULL) && !pthread_join(thread, NULL));
}
"""
#: The last is stdio's, which fills its buffer.
READS = [(0, 2), (2, 2), (5, 2), (7, 2), (1, 2), (0, 10)]


@pytest.fixture(autouse=True)
def tracer_and_data():
    if not (tracing.LIBRARY.exists() and shutil.which("cc")):
        (pytest.fail if os.environ.get("FEEDCHECK_REQUIRE_RIG") else pytest.skip)("needs the tracer and a C compiler")
    Path("data").mkdir()
    Path("data/digits").write_text("0123456789")


def compiled(name, code, *options):
    source = "".join(f"#include <{header}.h>\n" for header in HEADERS.split()) + code
    command = ["cc", "-D_GNU_SOURCE", "-pthread", "-o", name, "-xc", "-", "-xnone", *options, "-ldl"]
    subprocess.run(command, input=source, text=True, check=True)
    return f"./{name}"


def events_of(*command, **variables):
    trace = Trace(os.path.realpath("data"), os.path.abspath("data"))
    try:
        done = subprocess.run(command, env=trace.environment(os.environ | variables), capture_output=True, timeout=20)
    finally:
        trace.close()
    assert (done.returncode, done.stderr) == (0, b"")
    return trace.events()[0]


def reads_in(events):
    return only(events, Operation.READ)[["offset", "got"]].tolist()


def test_a_plug_in_may_wait_for_a_thread_that_reads_while_it_is_loaded():
    compiled("plug.so", USE_THE_FILE + IN_A_CONSTRUCTOR, "-shared", "-fPIC")
    assert reads_in(events_of(compiled("job", 'int main() { return !dlopen("./plug.so", RTLD_NOW); }'))) == READS


def test_calls_work_before_the_tracer_has_started():
    library = compiled("early.so", USE_THE_FILE + IN_A_CONSTRUCTOR, "-shared", "-fPIC")
    assert not len(events_of(compiled("job", "int main() {}", "-Wl,--no-as-needed", library)))


def test_a_job_finds_its_own_dlerror_and_no_other():
    main = 'int main() { assert(!dlerror()); dlopen("nope.so", RTLD_NOW); use(0); assert(strstr(dlerror(), "nope")); }'
    assert reads_in(events_of(compiled("job", USE_THE_FILE + main))) == READS


def test_a_program_that_is_linked_with_address_sanitizer_runs_with_its_own_options():
    if not os.path.isabs(subprocess.check_output(["cc", "-print-file-name=libasan.so"])):
        pytest.skip("needs libasan")
    main = 'char *getenv(); int main() { use(0); assert(strstr(getenv("ASAN_OPTIONS"), "detect_leaks=0")); }'
    job = compiled("job", USE_THE_FILE + main, "-fsanitize=address")
    assert reads_in(events_of(job, ASAN_OPTIONS="detect_leaks=0")) == READS


def test_each_way_to_look_up_a_file_is_logged_but_no_folder_or_other_file():
    code = """
import ctypes, os
c, status, here, name = ctypes.CDLL(None), ctypes.create_string_buffer(256), -100, b"data/digits"
version = int(os.uname().machine == "x86_64")
assert os.stat(name) and c.statx(here, name, 0, 0x7FF, status) == 0
assert c.__fxstatat(version, here, name, status, 0) == c.__fxstatat64(version, here, name, status, 0) == 0
assert os.access(name, os.R_OK) and c.statx(here, b"data/missing", 0, 0x7FF, status) == -1
assert c.statx(here, b"data", 0, 0x7FF, status) == 0 and os.access("/", os.R_OK) and c.statx(0, None, 0, 0, None) == -1
os.open(name, os.O_RDONLY)
"""
    events = events_of(sys.executable, "-S", "-c", code)
    (file,) = only(events, Operation.OPEN)["file"]
    assert only(events, Operation.LOOKUP)["file"].tolist() == [file] * 4 + [0] * 2


@pytest.mark.parametrize("folder", ["a b", "a:b", "$LIB"])
def test_the_tracer_loads_from_any_folder_and_leaves_nothing_behind(folder, monkeypatch):
    Path(folder).mkdir()
    Path("runtime").mkdir()
    monkeypatch.setenv("XDG_RUNTIME_DIR", os.path.abspath("runtime"))
    monkeypatch.setattr(tracing, "LIBRARY", Path(shutil.copy(tracing.LIBRARY, folder)).absolute())
    events = events_of("env", "LD_LIBRARY_PATH=/nowhere", "head", "-c4", "data/digits")
    assert reads_in(events) == [(0, 4)] and not os.listdir("runtime")


def test_a_missing_tracer_is_reported_with_its_fix(monkeypatch):
    require_tracer()
    monkeypatch.setattr(tracing, "LIBRARY", Path("missing.so"))
    with pytest.raises(InputError, match="Install a C compiler"):
        require_tracer()


@pytest.mark.parametrize("error", [errno.ENOSYS, errno.EPERM], ids=["old kernel", "old seccomp profile"])
def test_a_system_without_statx_is_refused_before_the_job_starts(error):
    code = """
#include <linux/filter.h>
#include <linux/seccomp.h>
int main(int count, char **words) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_statx, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ERROR), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    struct sock_fprog filter = {4, rules};
    assert(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
    return execv(words[1], words + 1);
}
"""
    check = f"import {tracing.__name__} as trace; trace.require_tracer()"
    command = [compiled("without-statx", code, f"-DERROR={error}"), sys.executable, "-c", check]
    assert "--record needs the statx system call" in subprocess.run(command, capture_output=True, text=True).stderr
