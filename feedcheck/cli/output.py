"""Standard output and error that outlive their readers. A closed pipe or terminal must not end a run."""

import errno
import io
import os
import stat
import sys
from typing import Any, TextIO


class _Outlet(io.FileIO):
    """Drops what nobody is left to read."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            # A terminal that has hung up gives EIO. From a file, that means a failing disk.
            hung_up = error.errno == errno.EIO and stat.S_ISCHR(os.fstat(self.fileno()).st_mode)
            if error.errno != errno.EPIPE and not hung_up:
                raise
            return len(content)


def outlive_readers() -> None:
    """Streams that a calling program has replaced are left as they are."""
    if sys.stdout is sys.__stdout__:
        sys.stdout = _lasting(sys.stdout)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _lasting(sys.stderr)


def _lasting(stream: TextIO | None) -> TextIO:
    """`stream` is None if it was closed before the start."""
    outlet = _Outlet(stream.fileno(), "w", closefd=False) if stream else _Outlet(os.devnull, "w")
    encoding = stream.encoding if stream else None
    return io.TextIOWrapper(io.BufferedWriter(outlet), encoding, "backslashreplace", line_buffering=True)
