"""What /proc and the cgroups say of a process, from made-up copies of their files."""

from pathlib import Path

import pytest

from feedcheck.base.cgroups import memory_limit_bytes, tightest_quota
from feedcheck.base.process_facts import Doing, doing_of, purpose_of_wait


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("place", "state", "doing"),
    [
        ("0", "S", Doing.IDLE),
        ("0", "D", Doing.WAITING_FOR_STORAGE),
        ("0", "R", Doing.COMPUTING),
        ("do_sys_poll", "S", Doing.IDLE),
        ("SocketTk_poll", "S", Doing.WAITING_FOR_STORAGE),
        ("request_wait_answer", "S", Doing.WAITING_FOR_STORAGE),
    ],
)
def test_only_a_sleep_that_shows_storage_is_blamed_on_it(place, state, doing):
    write({"thread/wchan": place, "thread/stat": f"7 (python) {state} 1 1"})
    assert doing_of("thread") is doing


@pytest.mark.parametrize(
    "files",
    [
        {
            "process/cgroup": "0::/job/step\n",
            "root/cpu.max": "max 100000",
            "root/job/cpu.max": "150000 100000",
            "root/job/memory.max": "8000",
            "root/job/step/cpu.max": "400000 100000",
            "root/job/step/memory.max": "max",
        },
        {
            "process/cgroup": "4:cpu,cpuacct:/job/step\n3:memory:/job\n",
            "root/cpu/job/cpu.cfs_quota_us": "150000",
            "root/cpu/job/cpu.cfs_period_us": "100000",
            "root/cpu/job/step/cpu.cfs_quota_us": "-1",
            "root/cpu/job/step/cpu.cfs_period_us": "100000",
            "root/memory/job/memory.limit_in_bytes": "8000",
        },
    ],
)
def test_the_tightest_limit_of_the_nested_cgroups_holds(files):
    write(files)
    assert (tightest_quota("process", Path("root")).cores, memory_limit_bytes("process", Path("root"))) == (1.5, 8000)


@pytest.mark.parametrize(
    ("call", "place", "purpose"),
    [
        ("open", "request_wait_answer", "opening"),
        ("read", "rpc_wait_bit_killable", "reading"),
        ("fault", "0", "reading"),
        (None, "folio_wait_bit_common", "reading"),
        (None, "d_alloc_parallel", "opening"),
        (None, "request_wait_answer", None),
        (None, "rpc_wait_bit_killable", None),
        (None, "0", None),
    ],
)
def test_a_wait_is_for_opening_or_for_reading_only_where_the_kernel_says_which(call, place, purpose):
    write({"thread/wchan": place})
    assert purpose_of_wait("thread", call) == purpose
