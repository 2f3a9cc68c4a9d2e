"""Files that lie in RAM, have no name, and vanish with the process."""

import ctypes
import os
from collections.abc import Callable
from typing import Any

_CLOSE_ON_EXEC = 1
#: Classes that are pickled as the path of such a file, each with the reducer that pickles it whole for another host.
PICKLED_WHOLE: dict[type, Callable[[Any], Any]] = {}


def new_memory_file() -> int:
    """Gives its descriptor. Some of conda's Pythons lack `os.memfd_create`, so this asks the C library."""
    if (descriptor := int(ctypes.CDLL(None, use_errno=True).memfd_create(b"feedcheck", _CLOSE_ON_EXEC))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
