"""The errors that users see. Each is one line: what, where, and what next."""

import difflib
import errno
import os
import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from feedcheck.base.secrets import shareable

#: What other tools call our keys.
_SYNONYMS = {"min_iops": "min_read_ops_s", "min_read_iops": "min_read_ops_s", "iodepth": "queue_depth"}


class FeedcheckError(Exception):
    """Base of every error that feedcheck raises on purpose."""

    exit_status = 4
    #: The run folder that keeps what was measured before the error, if there is one.
    folder: Path | None = None
    #: The record of what was measured, if it could not be saved there.
    unsaved: Any = None

    def __init__(self, *parts: object, private: str | None = None) -> None:
        """`private` is a part of the message that the user's own code said, and that may hold a secret."""
        super().__init__(*map(shareable, parts))
        self.private: str | None = shareable(private)

    @property
    def shareable_message(self) -> str:
        """The message for records, pages and JUnit files."""
        return str(self).replace(f": {self.private}", " (its text is in workers.log)") if self.private else str(self)


class InputError(FeedcheckError):
    """Bad usage or input."""

    exit_status = 2


class Fault(FeedcheckError):
    """A hung mount, an I/O error, a dead worker or a full disk."""


class HostFault(Fault):
    """The test host or feedcheck itself went wrong, which is no fault of the storage."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a run whose measurements so far are kept in `folder`, or else in `unsaved`."""

    def __init__(self, folder: Path, unsaved: Any = None) -> None:
        where = f"could not be saved in {folder}" if unsaved else f"is in {folder}"
        super().__init__(f"what was measured {where}")
        self.folder, self.unsaved = folder, unsaved


def reworded(error: FeedcheckError, message: str) -> FeedcheckError:
    """Gives another message to an error that a worker or another host sent, and keeps whose fault it is."""
    kind = next((each for each in (InputError, HostFault) if isinstance(error, each)), Fault)
    return kind(message, private=error.private)


def from_os_error(error: OSError, path: str | Path | None = None) -> FeedcheckError:
    """Tells what the user can put right (a name, a permission) from what the storage did."""
    name = path or error.filename or "I/O"
    what = f"{os.fsdecode(name) if isinstance(name, bytes) else name}: {error.strerror or error}."
    if error.errno == errno.ENAMETOOLONG:
        return InputError(f"{what[:100]}...: {error.strerror}. Check the path, or give a shorter one.")
    if error.errno == errno.EMFILE:
        return HostFault(f"{what} Raise the hard limit, which ulimit -Hn shows, or use fewer --gpus or --threads.")
    if error.errno == errno.ENFILE:
        return HostFault(f"{what} Raise the host's fs.file-max, or stop other programs.")
    if error.errno == errno.ENOMEM:
        return HostFault(f"{what} Stop other programs, or use fewer --gpus or --threads.")
    if isinstance(error, PermissionError) and "://" in what:
        keys = " (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE)" * bool(re.match("s3a?://", what))
        return InputError(f"{what} Check your login{keys}, and that it has access there.")
    if isinstance(error, PermissionError):
        return InputError(f"{what} Run as a user who has access, or name another path.")
    if isinstance(error, FileNotFoundError) and "://" in what:
        return InputError(f"{what} Check the URL, and the server that it goes to.")
    if isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError | FileExistsError):
        return InputError(f"{what} Check the path, and that its storage is mounted.")
    return Fault(f"{what} Check the storage, its free space and the kernel log (dmesg).")


def one_line(error: Exception, most: int = 300) -> str:
    """The text of a library's error, on one line of at most so many characters, for quoting in a message."""
    return " ".join(str(error).split())[:most].rstrip(".")


@contextmanager
def bugs_as_faults(doing: str) -> Iterator[None]:
    """Python ends an uncaught error with status 1, which for an acceptance test means that the storage failed."""
    try:
        yield
    except FeedcheckError:
        raise
    except OSError as error:
        raise from_os_error(error) from error
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise HostFault(
            f"A bug in feedcheck stopped {doing}: {type(error).__name__}: {one_line(error)} "
            f"({os.path.basename(place.filename)}, line {place.lineno}). Please report it."
        ) from error


def closest(typed: str, known: Iterable[str]) -> str | None:
    """Asks whether the most similar name was meant, if any is similar."""
    names, meant = list(known), _SYNONYMS.get(typed.lower())
    close = [meant] if meant in names else difflib.get_close_matches(typed.lower(), names, n=1)
    return f"Did you mean {close[0]}?" if close else None


def suggestion(typed: str, known: Iterable[str]) -> str:
    """The fix for a name that is not known."""
    names = list(known)
    return " ".join(filter(None, [closest(typed, names), f"Choose from {', '.join(names)}."]))
