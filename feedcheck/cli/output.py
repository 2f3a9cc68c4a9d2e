"""Keeps a closed pipe or terminal from ending a run, by dropping what can no longer be printed."""

import errno
import io
import os
import stat
import sys
from typing import Any, TextIO

from feedcheck.base.errors import HostFault


class _TolerantOutput(io.FileIO):
    """Drops what nobody is left to read."""

    #: Whether a failure to write, as on a full disk, is still to be reported. That is done once, and only for results.
    reports_failure = False

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            # A terminal that has hung up gives EIO. From a file, that means a failing disk.
            hung_up = error.errno == errno.EIO and stat.S_ISCHR(os.fstat(self.fileno()).st_mode)
            if self.reports_failure and error.errno != errno.EPIPE and not hung_up:
                self.reports_failure = False
                raise HostFault(f"The output cannot be written ({error.strerror}). Send it elsewhere.") from None
            return len(content)


def tolerate_closed_output() -> None:
    """Streams that a calling program has replaced are left as they are."""
    if sys.stdout is sys.__stdout__:
        sys.stdout = _tolerant(sys.stdout, reports_failure=True)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _tolerant(sys.stderr, reports_failure=False)


def _tolerant(stream: TextIO | None, reports_failure: bool) -> TextIO:
    """`stream` is None if it was closed before the start."""
    raw = _TolerantOutput(stream.fileno(), "w", closefd=False) if stream else _TolerantOutput(os.devnull, "w")
    raw.reports_failure = reports_failure
    encoding = stream.encoding if stream else None
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)
