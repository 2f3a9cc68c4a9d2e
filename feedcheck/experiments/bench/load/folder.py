"""The bench's own folder on the storage: on a mounted file system, or in a bucket.

The methods that take a `Worker` are sent to the workers as calls. `remove` runs in a process of its own.
"""

import errno
import math
import os
import shlex
import time
from collections.abc import Collection
from contextlib import suppress
from typing import ClassVar

from feedcheck.base.errors import FeedcheckError, InputError
from feedcheck.base.paths import is_url
from feedcheck.base.progress import Listener, Progress
from feedcheck.io import ENGINES, THREADS, EngineKind, buckets
from feedcheck.loads.blocks import CHECKPOINT_BLOCK_BYTES
from feedcheck.loads.files import ONE_FOLDER, server_folder
from feedcheck.loads.threads import fault_of
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice
from feedcheck.runtime.messages import Alive
from feedcheck.runtime.worker import Worker
from feedcheck.storage import work_folder
from feedcheck.storage.cache import direct_reads_work
from feedcheck.storage.pattern import PAGE_BYTES
from feedcheck.storage.work_folder import WorkFolder

#: Some file systems take a moment to show one host what another has made.
_APPEARS_WITHIN_S = 5.0
_SAY_EVERY_S = 0.2


class MountedFolder(WorkFolder):
    #: The engine that makes one request at a time here.
    engine: ClassVar[EngineKind] = THREADS
    block_bytes: ClassVar[int] = 1 << 20
    checkpoint_block_bytes: ClassVar[int] = CHECKPOINT_BLOCK_BYTES
    #: The largest file that can be written, and the largest for a test that must end on time.
    most_file_bytes: ClassVar[float] = math.inf
    most_timed_file_bytes: ClassVar[float] = math.inf

    def check_writable(self, worker: Worker) -> None:
        worker.touching(self.parent)
        if not os.path.isdir(self.parent):
            raise InputError(f"{self.parent}: is not a folder. Name a folder on the storage to test.")
        if os.statvfs(self.parent).f_flag & os.ST_RDONLY or not os.access(self.parent, os.W_OK | os.X_OK):
            raise self._unwritable("it is read-only, or another user's")

    def _unwritable(self, why: str) -> InputError:
        return InputError(
            f"{self.parent}: cannot be written ({why}). Name a folder that you may write to. "
            "Only model-load of a model's own folder works without one."
        )

    def clear_leftovers(self, worker: Worker, partners: Collection[str] = ()) -> list[Notice]:
        """Removes the folders of killed benches beside this one, and tells of those that it must leave.

        `partners` are the folders of checks that are meant to run at the same time.
        """
        self.check_writable(worker)
        others = list(work_folder.folders_in(self.parent, lambda progress: worker.tell(Alive())))
        return [_clear_leftover(other, worker.tell) for other in others if other.path not in partners]

    def claim(self, worker: Worker) -> None:
        """Makes the folder. The worker holds it until it ends."""
        try:
            work_folder.claim(self)
            for stem in (ONE_FOLDER, *map(server_folder, range(worker.hosts))):
                os.mkdir(self.inside(stem))
                worker.tell(Alive())
        except OSError as error:
            if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
                raise self._unwritable(str(error.strerror)) from None
            raise fault_of(error, self.parent) from None

    def join(self, worker: Worker) -> bool:
        """Says whether direct reads bypass this host's page cache."""
        own, until_s = self.inside(server_folder(worker.host)), time.monotonic() + _APPEARS_WITHIN_S
        while not os.path.isdir(own):
            if time.monotonic() > until_s:
                raise InputError(
                    f"{self.parent}: is not the folder that the first host sees. Mount the same storage everywhere."
                )
            worker.tell(Alive())
            time.sleep(0.05)
        path = os.path.join(own, self.name("trial"))
        try:
            with open(path, "xb") as file:
                file.write(os.urandom(PAGE_BYTES))
            direct = direct_reads_work(path, own_file=True)
            os.unlink(path)
        except OSError as error:
            raise fault_of(error, self.parent) from None
        return direct

    def empty(self, worker: Worker) -> None:
        """Removes this host's files."""
        try:
            work_folder.empty(self, self.inside(server_folder(worker.host)), worker.tell)
        except OSError as error:
            raise fault_of(error, error.filename or self.path) from None

    def remove(self, tell: Listener) -> str | None:
        """Says why the folder is left, if it is."""
        return work_folder.remove(self, tell)


def _clear_leftover(folder: WorkFolder, tell: Listener) -> Notice:
    if not work_folder.is_abandoned(folder):
        message = (
            f"{folder.path} belongs to another bench, which may still be running and would then share the "
            f"storage. If you know that it has ended, remove the folder with: rm -r {shlex.quote(folder.path)}"
        )
        return Notice(code=Code.OTHER_BENCH, message=message)
    if why := work_folder.remove(folder, tell):
        return Notice(code=Code.LEFT_BEHIND, message=f"A killed bench's {folder.path} is left: {why}.")
    return Notice(code=Code.LEFTOVER_REMOVED, message=f"Removed {folder.path}, left by a killed bench.")


class BucketFolder(WorkFolder):
    """A prefix in a bucket. Its attributes and methods mean what those of `MountedFolder` do."""

    engine = ENGINES["fsspec"]
    block_bytes = checkpoint_block_bytes = buckets.PART_BYTES
    most_file_bytes = buckets.PART_BYTES * buckets.MOST_PARTS
    #: An object that is begun is finished, so it must not take long.
    most_timed_file_bytes = 32 << 20

    def check_writable(self, worker: Worker) -> None:
        self.clear_leftovers(worker)

    def clear_leftovers(self, worker: Worker, partners: Collection[str] = ()) -> list[Notice]:
        """A bucket has no locks, so nothing proves that another bench has ended."""
        worker.touching(self.parent)
        message = "{}/{} belongs to another bench. If that is no longer running, delete it, and its unfinished uploads."
        names = filter(work_folder.is_named_like_ours, buckets.names_in(self.parent))
        others = (name for name in names if f"{self.parent}/{name}" not in partners)
        return [Notice(code=Code.OTHER_BENCH, message=message.format(self.parent, name)) for name in others]

    def claim(self, worker: Worker) -> None:
        """A prefix need not be made."""

    def join(self, worker: Worker) -> bool:
        return True

    def empty(self, worker: Worker) -> None:
        buckets.remove_below(self.inside(server_folder(worker.host)), self.token, worker.tell)

    def remove(self, tell: Listener) -> str | None:
        try:
            others = buckets.remove_below(self.path, self.token, tell, unfinished=True)
        except FeedcheckError:
            return "it, or its unfinished uploads, could not be removed. Look for them, and delete them"
        return f"it holds {others[0]}, which feedcheck did not write" if others else None


BenchFolder = MountedFolder | BucketFolder


def folder_type(parent: str | None) -> type[BenchFolder]:
    return BucketFolder if parent and is_url(parent) else MountedFolder


def remove_and_report(parent: str, token: str) -> None:
    """It prints an empty line now and then while it is getting on, and at the end why the folder is left, if it is."""
    said_s = 0.0

    def say(text: str) -> None:
        with suppress(OSError):  # It goes on even if nobody is left to listen.
            os.write(1, os.fsencode(text))

    def tell(progress: Progress) -> None:
        nonlocal said_s
        if time.monotonic() - said_s >= _SAY_EVERY_S:
            said_s = time.monotonic()
            say("\n")

    say(folder_type(parent)(parent, token).remove(tell) or "")
