"""The engine for object stores, through fsspec; and the removal of what a bench wrote to an S3 bucket."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any

from feedcheck.base.errors import Fault, InputError, one_line
from feedcheck.base.progress import Listener, Progress
from feedcheck.io import remote
from feedcheck.io.blocking import BlockingEngine
from feedcheck.io.remote import Traffic, s3_connection_settings, with_retries

#: S3 takes no part under 5 MiB, and no more than 10,000 of them.
PART_BYTES, MOST_PARTS = 8 << 20, 10_000
_REMOVED_AT_ONCE, _REMOVING = 200, Progress("Removing the test's objects")


@cache
def _store() -> Any:
    """Gives the connection for writes. It makes its own retries, since a part cannot be sent again from here."""
    import fsspec

    store = fsspec.filesystem("s3", config_kwargs=s3_connection_settings(), use_listings_cache=False)
    store.s3.meta.events.register("after-call.s3", _count_retries)
    return store


def _count_retries(parsed: dict[str, Any], **others: Any) -> None:
    with Traffic.lock:
        Traffic.retries += parsed.get("ResponseMetadata", {}).get("RetryAttempts", 0)


@contextmanager
def _writing_to(url: str) -> Iterator[None]:
    """Words what goes wrong while an object is written or removed."""
    try:
        yield
    except PermissionError:
        raise InputError(
            f"{url}: access denied. Name a prefix in which you may write and delete, or check your keys."
        ) from None
    except Exception as error:
        said = one_line(error, 200) or type(error).__name__
        raise Fault(f"{url}: cannot be written ({said}). Check the server, and the bucket's quota.") from None


class ObjectEngine(BlockingEngine):
    """A read is a ranged GET. Writes make an upload in parts, so a load must write each object from start to end."""

    def __init__(self, block_bytes: int, queue_depth: int = 1) -> None:
        super().__init__(block_bytes, queue_depth)
        self._numbers = count()
        self._uploads: dict[int, Any] = {}

    def open(self, path: str, direct: bool, writing: bool = False) -> int:
        file = self.adopt(next(self._numbers), path)
        if writing:
            with _writing_to(path):
                self._uploads[file] = _store().open(path, "wb", block_size=max(PART_BYTES, self.block_bytes))
        return file

    def size_of(self, file: int) -> int:
        return remote.size_of(self.paths[file])

    def read(self, file: int, offset: int, length: int) -> int:
        content = remote.read(self.paths[file], offset, offset + length)
        self.view_of(len(content))[:] = content
        return len(content)

    def write(self, file: int, offset: int, length: int) -> int:
        with _writing_to(self.paths[file]):
            return int(self._uploads[file].write(self.view_of(length)))

    def evict(self, file: int) -> None:
        """A read passes no page cache."""

    def flush(self, file: int) -> None:
        """An upload passes no page cache."""

    def sync(self, file: int) -> None:
        with _writing_to(self.paths[file]):
            self._uploads.pop(file).close()

    def close_file(self, file: int) -> None:
        del self.paths[file]


def names_in(prefix: str) -> list[str]:
    """The names right below a prefix. It raises if the bucket cannot be reached."""

    def listed(filesystem: Any) -> list[str]:
        bucket, _, key = prefix.partition("://")[2].partition("/")
        below = f"{key}/" if key else ""
        found = filesystem.call_s3("list_objects_v2", Bucket=bucket, Prefix=below, Delimiter="/")
        return [each["Prefix"].removeprefix(below).rstrip("/") for each in found.get("CommonPrefixes", [])]

    return with_retries(prefix, listed)


def remove_below(prefix: str, ending: str, tell: Listener, unfinished: bool = False) -> list[str]:
    """Removes the objects below a prefix whose names have this ending, and gives the names of the others.

    With `unfinished`, it also aborts such uploads. Listing those takes a right of its own.
    """
    bucket, _, key = prefix.partition("://")[2].partition("/")
    with _writing_to(prefix):
        store = _store()
        names = store.find(prefix)
        # Some servers list an empty folder too.
        ours = [name for name in names if name.rstrip("/").endswith(ending)]
        for start in range(0, len(ours), _REMOVED_AT_ONCE):
            objects = [{"Key": name.partition("/")[2]} for name in ours[start : start + _REMOVED_AT_ONCE]]
            if errors := store.call_s3("delete_objects", Bucket=bucket, Delete={"Objects": objects}).get("Errors"):
                raise OSError(errors[0].get("Message"))
            tell(_REMOVING)
        aborted: set[str] = set()
        while unfinished and (
            uploads := [x for x in _uploads_below(bucket, key, ending) if x["UploadId"] not in aborted]
        ):
            for upload in uploads:
                aborted.add(upload["UploadId"])
                store.abort_mpu(bucket, upload["Key"], upload["UploadId"])
                tell(_REMOVING)
    return [name for name in names if not name.rstrip("/").endswith(ending)]


def _uploads_below(bucket: str, key: str, ending: str) -> list[dict[str, str]]:
    """Lists the unfinished uploads below a key. S3 gives at most a thousand at once."""
    uploads = _store().call_s3("list_multipart_uploads", Bucket=bucket, Prefix=f"{key}/").get("Uploads", [])
    return [each for each in uploads if each["Key"].startswith(f"{key}/") and each["Key"].endswith(ending)]
