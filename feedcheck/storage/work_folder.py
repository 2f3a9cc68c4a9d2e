"""A folder of our own on the storage under test, which can be told from anyone else's and removed without harm.

The folder's name ends in a random token, and so does the name of everything that we put in it. Nothing without that
token is ever removed. A marker in the folder says which process holds it, and that process keeps the marker locked.
"""

import json
import os
import re
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

from feedcheck.base.own_files import try_lock
from feedcheck.base.progress import Listener, Progress
from feedcheck.base.threads import map_small_calls
from feedcheck.storage.mounts import mount_of

_PREFIX, _MARKER = "feedcheck-bench-", "held-by-feedcheck"
_NAME = re.compile(f"{_PREFIX}([0-9a-f]{{12}})")
#: What NFS and FUSE call a file that was removed while it was open, until it is closed.
_STILL_OPEN = (".nfs", ".fuse_hidden")
_RETRY_S, _RETRY_EVERY_S = 5.0, 0.1
_DOING = "Removing the test's files"
_Folder = TypeVar("_Folder", bound="WorkFolder")


@dataclass(frozen=True)
class WorkFolder:
    parent: str
    token: str

    @classmethod
    def new_in(cls: type[_Folder], parent: str) -> _Folder:
        """Chooses the name of a new folder, which `claim` makes."""
        return cls(parent, secrets.token_hex(6))

    @property
    def path(self) -> str:
        return os.path.join(self.parent, _PREFIX + self.token)

    @property
    def marker(self) -> str:
        return self.inside(_MARKER)

    def name(self, stem: str) -> str:
        return f"{stem}.{self.token}"

    def inside(self, *stems: str) -> str:
        return os.path.join(self.path, *map(self.name, stems))


@dataclass(frozen=True)
class _Holder:
    """What the marker says."""

    hostname: str
    pid: int
    #: In clock ticks since boot, which setting the clock does not change.
    started_at: float | None
    #: Whether other hosts can see its lock.
    locked_on_server: bool
    #: Where `pid` and `started_at` have their meaning.
    process_table: str | None = None


def claim(folder: WorkFolder) -> int:
    """Makes the folder. It is held for as long as the descriptor that this gives stays open."""
    os.mkdir(folder.path)
    marker = os.open(folder.marker, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o644)
    shared = try_lock(marker) is True and _locks_reach_server(folder.parent)
    holder = _Holder(socket.gethostname(), os.getpid(), _start_of(os.getpid()), shared, _process_table())
    os.write(marker, json.dumps(asdict(holder)).encode())
    os.fsync(marker)
    return marker


def is_named_like_ours(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def folders_in(parent: str, tell: Listener) -> Iterator[WorkFolder]:
    """The work folders in `parent`: those with a name like ours, and a marker that fits the name."""
    with os.scandir(parent) as entries:
        for entry in entries:
            tell(Progress("Looking for what a killed test left"))
            named = _NAME.fullmatch(entry.name)
            if named and entry.is_dir(follow_symlinks=False) and os.path.isfile(WorkFolder(parent, named[1]).marker):
                yield WorkFolder(parent, named[1])


def is_abandoned(folder: WorkFolder) -> bool:
    """Whether the process that held it is proven to have gone.

    That can be proven on the same host, in the same container and before any reboot; or from anywhere, on an NFS mount
    with working locks.
    """
    try:
        with open(os.open(folder.marker, os.O_RDWR | os.O_NOFOLLOW), "r+b", buffering=0) as marker:
            holder, locked = _Holder(**json.loads(marker.read(1000))), try_lock(marker.fileno())
        if holder.hostname == socket.gethostname() and holder.process_table == (_process_table() or "unknown"):
            return locked is not False and _start_of(holder.pid) != holder.started_at
    except (OSError, ValueError, TypeError):
        return False
    return locked is True and holder.locked_on_server and _locks_reach_server(folder.parent)


def _process_table() -> str | None:
    """Names the boot and the namespaces in which this process sees others. Containers may share a host's name."""
    with suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):  # Otherwise /proc is that of another namespace.
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            clock = os.readlink("/proc/self/ns/time") if os.path.exists("/proc/self/ns/time") else ""
            return f"{boot} {os.readlink('/proc/self/ns/pid')} {clock}"
    return None


def _start_of(pid: int) -> int | None:
    """It is None if the process has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == b"Z" else int(fields[19])


def _locks_reach_server(path: str) -> bool:
    mount = mount_of(path)
    return mount.is_nfs and mount.option("local_lock") == "none" and mount.option("nolock") is None


def empty(folder: WorkFolder, path: str, tell: Listener) -> list[str]:
    """Removes all that is ours below `path`, but for the marker. It gives the names of what is someone else's."""
    with os.scandir(path) as listing:
        entries = list(listing)
    ours = [entry for entry in entries if entry.name.endswith(folder.name("")) and entry.path != folder.marker]
    others = [entry.name for entry in entries if not entry.name.endswith(folder.name(""))]

    def remove_entry(entry: os.DirEntry[str]) -> None:
        with suppress(FileNotFoundError):
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry.path)
            elif inside := empty(folder, entry.path, tell):
                others.extend(inside)
            else:
                os.rmdir(entry.path)

    map_small_calls(remove_entry, ours, _DOING, tell)
    return others


def remove(folder: WorkFolder, tell: Listener) -> str | None:
    """Removes the folder, or says why it could not. It retries, since killed workers may hold files for a moment."""
    until_s: float | None = None
    while os.path.lexists(folder.path):
        try:
            others = empty(folder, folder.path, tell)
            foreign = [name for name in others if not name.startswith(_STILL_OPEN)]
            if foreign or not others:
                with suppress(FileNotFoundError):
                    os.unlink(folder.marker)
            if foreign:
                return f"it holds {foreign[0]}, which feedcheck did not write"
            os.rmdir(folder.path)
        except OSError as error:
            until_s = until_s or time.monotonic() + _RETRY_S
            if time.monotonic() > until_s:
                return str(error.strerror).lower()
            time.sleep(_RETRY_EVERY_S)
    return None
