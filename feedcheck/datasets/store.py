"""Plain reads of a file, local or remote: for finding out what it is, not for measuring."""

import errno
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, cast

from feedcheck.base.paths import is_url
from feedcheck.base.progress import Listener, Progress
from feedcheck.datasets.model import Damage
from feedcheck.io import remote

_CHUNK_BYTES = 1 << 20
_PROBLEMS = {
    errno.ENOENT: "is gone, or is a link that leads nowhere",
    errno.ENOTDIR: "is not there, since a part of its path is a file",
    errno.ENAMETOOLONG: "has too long a name",
    errno.ELOOP: "is a link that leads round in a loop",
    errno.EACCES: "cannot be read by this user",
    errno.EISDIR: "is a folder",
    errno.ESTALE: "was replaced or removed on the server",
}


class RangedFile(io.RawIOBase):
    """A file over a function that gives the bytes from one offset up to another."""

    def __init__(self, fetch: Callable[[int, int], bytes | bytearray], size: int) -> None:
        self._fetch, self._size, self._at = fetch, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        if (end := min(self._size, self._at + len(buffer))) <= self._at:
            return 0
        content = self._fetch(self._at, end)
        buffer[: len(content)] = content
        self._at += len(content)
        return len(content)


def damage_of(error: OSError, path: str) -> Exception:
    """Gives `Damage` for an error that concerns only this file. Any other is the storage's, and is given back."""
    kind = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES}.get(type(error), error.errno)
    error.filename = path
    return Damage(path, _PROBLEMS[kind]) if kind in _PROBLEMS else error


def is_io_error(problem: str) -> bool:
    """Whether the storage refused a damaged file, as opposed to giving bytes that make no sense."""
    return problem in _PROBLEMS.values()


@contextmanager
def opened(path: str, size: int | None = None, sparse: bool = False) -> Iterator[BinaryIO]:
    """With `sparse`, a read fetches about a page: readahead would fetch the whole file."""
    try:
        if is_url(path):
            yield cast(BinaryIO, RangedFile(partial(remote.read, path), remote.size_of(path) if size is None else size))
        else:
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
                if sparse:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
                yield file
    except OSError as error:
        raise damage_of(error, path) from None


def contents(path: str) -> bytes:
    if is_url(path):
        try:
            return remote.read(path)
        except OSError as error:
            raise damage_of(error, path) from None
    with opened(path) as file:
        return file.read()


def read_at(path: str, offset: int, length: int) -> bytes:
    with opened(path, sparse=True) as file:
        file.seek(offset)
        return file.read(length) or b""


def read_through(path: str, tell: Listener) -> None:
    with opened(path) as file:
        while file.read(_CHUNK_BYTES):
            tell(Progress("Verifying"))


def exists(path: str) -> bool:
    """A URL exists if it was listed."""
    return path in remote.sizes if is_url(path) else os.path.exists(path)
