"""What /proc tells a process's own user of its files, counters and threads. Nothing here touches the files.

A `task` is a folder in /proc, of a process or of one of its threads. Of one that has gone, nothing is known.
"""

import os
import platform
import re
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import Enum, auto
from typing import Literal, NamedTuple

#: `open` is any call that looks up a path, `list` one that asks about a descriptor, and `fault` a page fault.
SystemCall = Literal["open", "list", "read", "fault", "write", "close", "other"]

_CALL_NUMBERS: dict[str, dict[SystemCall, tuple[int, ...]]] = {
    "x86_64": {
        "open": (2, 257, 437, 4, 6, 262, 332, 21, 269, 439, 89, 267),  # open, stat, access, readlink
        "list": (217, 5),  # getdents, fstat
        "read": (0, 17, 19, 295, 327, 187, 221),  # read, readahead, fadvise
        "write": (1, 18, 20, 296, 328, 74, 75, 26),  # write, fsync, msync
        "close": (3,),
        "fault": (-1,),
    },
    "aarch64": {
        "open": (56, 437, 79, 291, 48, 439, 78),
        "list": (61, 80),
        "read": (63, 67, 65, 69, 286, 213, 223),
        "write": (64, 68, 66, 70, 287, 82, 83, 227),
        "close": (57,),
        "fault": (-1,),
    },
}
#: This processor's calls, by their numbers as /proc writes them.
_CALLS = {b"%d" % each: call for call, own in _CALL_NUMBERS.get(platform.machine(), {}).items() for each in own}
_FORKED_WITHOUT_EXEC = 0x40
#: Those of torchrun, Open MPI, MPICH and srun.
_RANK_VARIABLES = (
    (b"RANK", b"WORLD_SIZE"),
    (b"OMPI_COMM_WORLD_RANK", b"OMPI_COMM_WORLD_SIZE"),
    (b"PMI_RANK", b"PMI_SIZE"),
    (b"SLURM_PROCID", b"SLURM_STEP_NUM_TASKS"),
)
_CODE = re.compile(rb"\.(pyc?|so)(\.[\d.]+)?$")
#: Where in the kernel a thread sleeps while it waits for another thread, a timer, a pipe, a socket or a GPU. File
#: systems have too many places to list, so a sleep anywhere else is taken as a wait for storage.
_IDLE_PLACES = re.compile(
    rb"futex|poll|select|sleep|pipe|unix_stream|sk_wait|skb_wait|sock_|inet_|do_wait|sig|pause|wait_woken|tty|eventfd"
    rb"|inotify|os_acquire|os_wait|nv_|uvm_"
)
#: File systems that wait for their servers' sockets in the caller's thread, in places that are named like those above.
_STORAGE_PLACES = re.compile(
    rb"nfs|rpc_|SocketTk|IBVSocket|Fhgfs|(?i:beegfs)|cifs|smb2|ceph|ptlrpc|wekafs|gpfs|cxiWait"
)
#: Places that serve only one purpose. A wait for a FUSE or NFS server's answer, or for a block, may serve either.
_OPENING_PLACES = re.compile(rb"lookup|d_alloc_parallel|walk_component|path_openat|iterate_dir|nfs4?_\w*open")
_READING_PLACES = re.compile(
    rb"folio_wait_bit|folio_lock|on_page_bit|lock_page|filemap_|file_read|_dio_|direct_(?i:io)"
)
_NO_PLACE = (b"0", b"")


class Transfers(NamedTuple):
    """Counts of bytes. `read` and `written` include pipes and cache hits; the others count only disks and NFS."""

    read: int = 0
    written: int = 0
    fetched: int = 0
    stored: int = 0


class Lineage(NamedTuple):
    parent: int
    #: It is a copy of its parent, as a DataLoader's worker usually is, and so has imported nothing by itself.
    forked: bool
    major_faults: int


def contents(path: str) -> bytes:
    """The bytes of a file in /proc, or none if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def transfers_of(task: str) -> Transfers | None:
    words = contents(f"{task}/io").split()
    return Transfers(*(int(words[place]) for place in (1, 3, 9, 11))) if len(words) > 11 else None


def lineage_of(pid: int) -> Lineage | None:
    fields = contents(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
    return Lineage(int(fields[1]), bool(int(fields[6]) & _FORKED_WITHOUT_EXEC), int(fields[9])) if fields else None


def is_python(pid: int) -> bool:
    with suppress(OSError):
        return os.path.basename(os.readlink(f"/proc/{pid}/exe")).startswith("python")
    return False


def is_spawned(pid: int) -> bool:
    """Whether Python's multiprocessing started it as a new interpreter."""
    return b"--multiprocessing-fork" in contents(f"/proc/{pid}/cmdline")


def system_call_of(thread: str) -> SystemCall | None:
    """Gives the system call in which the thread sleeps.

    Where `kernel.yama.ptrace_scope` is 1, as on Ubuntu, the kernel shows that only to root and the process's ancestors.
    """
    number = contents(f"{thread}/syscall").partition(b" ")[0]
    return _CALLS.get(number, "other") if _CALLS and number.lstrip(b"-").isdigit() else None


def purpose_of_wait(thread: str, call: SystemCall | None) -> Literal["opening", "reading"] | None:
    """What it waits on storage for, by its call or else by the place of its sleep. It is None if neither says."""
    if call in ("open", "list", "close"):
        return "opening"
    if call in ("read", "fault"):
        return "reading"
    place = contents(f"{thread}/wchan")
    if _OPENING_PLACES.search(place):
        return "opening"
    return "reading" if _READING_PLACES.search(place) else None


def is_in_file_call(thread: str) -> bool:
    """Whether it sleeps in a call on a path, or on a descriptor that is no pipe, socket, terminal or other device."""
    number, descriptor, *_ = [*contents(f"{thread}/syscall").split(), b"", b""]
    if (call := _CALLS.get(number)) in ("list", "read", "write"):
        with suppress(OSError, ValueError):
            target = os.readlink(f"{thread}/fd/{int(descriptor, 16)}")
            return target.startswith("/") and not target.startswith(("/dev/", "/proc/"))
    return call == "open"


def resident_file_bytes(pid: int) -> int:
    """The pages of all its mapped files that it has touched."""
    found = re.search(rb"RssFile:\s*(\d+)", contents(f"/proc/{pid}/status"))
    return int(found[1]) * 1024 if found else 0


def reads_under(pid: int, folder: str) -> bool:
    return next(files_read_under(pid, folder), None) is not None


def files_read_under(pid: int, folder: str) -> Iterator[str]:
    """The files of data that it has open for reading there. Folders and code are no data."""
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if _is_data(path := os.readlink(os.fsencode(f"/proc/{pid}/fd/{descriptor}")), folder):
                    flags = re.search(rb"flags:\s*(\d+)", contents(f"/proc/{pid}/fdinfo/{descriptor}"))
                    if not flags or not int(flags[1], 8) & (os.O_DIRECTORY | os.O_WRONLY):
                        yield os.fsdecode(path)


def caught_reading(pids: Collection[int], folder: str, most_s: float) -> set[int]:
    """A reader of small files has one open only for an instant, so this keeps looking until it sees one."""
    until_s = time.monotonic() + most_s
    while pids and time.monotonic() < until_s:
        if readers := {pid for pid in pids if reads_under(pid, folder)}:
            return readers
    return set()


def rank_of(pid: int) -> tuple[int, int] | None:
    """Its rank in a distributed job and the number of ranks, as its launcher told it. No other variable is kept."""
    environment = b"\0" + contents(f"/proc/{pid}/environ")
    for names in _RANK_VARIABLES:
        rank, ranks = (re.search(rb"\0%b=(\d+)\0" % name, environment) for name in names)
        if rank and ranks:
            return int(rank[1]), int(ranks[1])
    return None


def uses_cuda(pid: int) -> bool:
    return b"/dev/nvidia" in contents(f"/proc/{pid}/maps")


def maps_under(pid: int, folder: str) -> bool:
    paths = re.findall(rb" (%b.*)" % re.escape(os.fsencode(folder)), contents(f"/proc/{pid}/maps"))
    return any(_is_data(path, folder) for path in paths)


def touched_bytes_under(pid: int, folder: str) -> int:
    """The part of `resident_file_bytes` that is data there. The kernel walks all the process's pages for this."""
    pattern = rb" (%b.*)\n(?:.*\n)*?Rss:\s*(\d+)" % re.escape(os.fsencode(folder))
    mappings = re.findall(pattern, contents(f"/proc/{pid}/smaps"))
    return sum(int(size) * 1024 for path, size in mappings if _is_data(path, folder))


def _is_data(path: bytes, folder: str) -> bool:
    return (path + b"/").startswith(os.fsencode(folder).rstrip(b"/") + b"/") and not _CODE.search(path)


class Doing(Enum):
    COMPUTING = auto()
    WAITING_FOR_STORAGE = auto()
    IDLE = auto()


def threads_of(pid: int) -> Iterator[str]:
    """Gives the folders in /proc of a process's threads. A process that has gone has none."""
    with suppress(OSError):
        yield from (f"/proc/{pid}/task/{thread}" for thread in os.listdir(f"/proc/{pid}/task"))


def _state_of(thread: str) -> bytes:
    """The letter that follows its name, which may itself hold brackets."""
    return contents(f"{thread}/stat").rpartition(b") ")[2][:1]


def doing_of(thread: str) -> Doing:
    if _is_idle_place(place := contents(f"{thread}/wchan")):
        return Doing.IDLE
    state = _state_of(thread)
    if state == b"R":
        return Doing.COMPUTING
    if state not in (b"D", b"S", b"I"):
        return Doing.IDLE
    if place in _NO_PLACE:
        place = contents(f"{thread}/wchan")  # It may have fallen asleep between the two readings.
    # Some kernels never name the place. Then only a sleep that cannot be interrupted, or the call, shows storage.
    waits = state == b"D" or is_in_file_call(thread) if place in _NO_PLACE else not _is_idle_place(place)
    return Doing.WAITING_FOR_STORAGE if waits else Doing.IDLE


def _is_idle_place(place: bytes) -> bool:
    return bool(_IDLE_PLACES.search(place)) and not _STORAGE_PLACES.search(place)


def file_system_awaited_by(thread: str) -> str | None:
    """It is "fuse" or "nfs" where the place of its sleep shows that. A wait for a cached page does not."""
    place = contents(f"{thread}/wchan")
    if re.search(rb"fuse|request_wait_answer", place):
        return "fuse"
    return "nfs" if re.search(rb"nfs|rpc_", place) else None


def surely_waits_for_storage(thread: str) -> bool:
    """Unlike `doing_of`, it does not take a sleep in an unknown place for a wait for storage."""
    return bool(file_system_awaited_by(thread)) or _state_of(thread) == b"D"


def wakings_of(thread: str) -> bytes:
    """A mark that changes whenever the thread has run."""
    return contents(f"{thread}/status").rpartition(b"\nvoluntary_ctxt_switches")[2]
