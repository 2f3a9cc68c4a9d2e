"""Files that lie in RAM, have no name, and vanish with the process."""

import ctypes
import os

_CLOSE_ON_EXEC = 1


def new_memory_file() -> int:
    """Gives its descriptor. Some of conda's Pythons lack `os.memfd_create`, so this asks the C library."""
    if (descriptor := int(ctypes.CDLL(None, use_errno=True).memfd_create(b"feedcheck", _CLOSE_ON_EXEC))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
