"""The errors that users see. Each is one line: what, where, and what next."""

import difflib
import errno
import os
from collections.abc import Iterable
from pathlib import Path


class FeedcheckError(Exception):
    """Base of every error that feedcheck raises on purpose."""

    exit_status = 4
    #: The run folder that keeps what was measured before the error, if there is one.
    folder: Path | None = None


class InputError(FeedcheckError):
    """Bad usage or input."""

    exit_status = 2


class Fault(FeedcheckError):
    """A hung mount, an I/O error, a dead worker or a full disk."""


class HostLimit(Fault):
    """This host ran out of something, which is no fault of the storage."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a run whose measurements so far are kept in `folder`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(f"what was measured is in {folder}")
        self.folder = folder


def from_os_error(error: OSError, path: str | Path | None = None) -> FeedcheckError:
    """Tells what the user can put right (a name, a permission) from what the storage did."""
    name = path or error.filename or "I/O"
    what = f"{os.fsdecode(name) if isinstance(name, bytes) else name}: {error.strerror or error}."
    if error.errno == errno.EMFILE:
        return HostLimit(f"{what} Raise the hard limit, which ulimit -Hn shows, or use fewer --gpus or --threads.")
    if error.errno == errno.ENFILE:
        return HostLimit(f"{what} Raise the host's fs.file-max, or stop other programs.")
    if isinstance(error, PermissionError):
        return InputError(f"{what} Run as a user who has access, or name another path.")
    if isinstance(error, FileNotFoundError) and "://" in what:
        return InputError(f"{what} Check the URL, and the server that it goes to.")
    if isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError | FileExistsError):
        return InputError(f"{what} Check the path, and that its storage is mounted.")
    return Fault(f"{what} Check the storage, its free space and the kernel log (dmesg).")


def closest(typed: str, known: Iterable[str]) -> str | None:
    """Asks whether the most similar name was meant, if any is similar."""
    close = difflib.get_close_matches(typed.lower(), list(known), n=1)
    return f"Did you mean {close[0]}?" if close else None


def suggestion(typed: str, known: Iterable[str]) -> str:
    """The fix for a name that is not known."""
    names = list(known)
    return " ".join(filter(None, [closest(typed, names), f"Choose from {', '.join(names)}."]))
