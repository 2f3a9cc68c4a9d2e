"""Writes feedcheck's own files, so that none is left half written, and none replaces a file of someone else's."""

import os
from contextlib import suppress
from pathlib import Path

from feedcheck.base.errors import HostFault, InputError


def check_ours(path: Path, signature: bytes, flag: str) -> None:
    """Refuses a place that cannot be written, or whose file feedcheck did not write."""
    try:
        # Opening a pipe or reading a terminal would otherwise wait.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0))) as file:
            if not path.is_file() or signature not in file.read(500):
                raise InputError(f"{path}: exists, and feedcheck did not write it. Give {flag} another name.")
    except FileNotFoundError:
        if not path.parent.is_dir():
            raise InputError(f"{path.parent}: no such folder. Make it, or give {flag} another name.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give {flag} the name of a new file.") from None


def replace_file(path: Path, content: bytes, private: bool = False, public: bool = False, flag: str = "--out") -> None:
    """A run that is killed leaves the old file or the new one, never half of either.

    Only its owner can read a `private` file. Anyone can read a `public` one, whatever the umask.
    """
    # Others may be able to write to the folder, and must not be able to plant a link under this name.
    unfinished = path.with_name(f".{path.name}.{os.urandom(4).hex()}.part")
    try:
        with open(
            unfinished, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)
        ) as file:
            file.write(content)
            if public:
                os.fchmod(file.fileno(), 0o644)
        unfinished.replace(path)
    except OSError as error:
        with suppress(OSError):
            unfinished.unlink()
        raise HostFault(
            f"{path}: cannot be saved ({error.strerror}). Make room, or give {flag} another place."
        ) from None


def try_lock(fd: int) -> bool | None:
    """Takes the lock that keeps other feedcheck processes out of a folder, without waiting.

    It gives False if another process has the lock, and None if the mount has no locks.
    """
    import fcntl  # Not on Windows, where the rest of the package must still import.

    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True
