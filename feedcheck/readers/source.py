"""What the native reader's threads, and a DataLoader's processes, take their samples from."""

import threading
from typing import Protocol

from feedcheck.readers.pillow_decode import Picture

#: The sizes of some samples, and their pictures if they are decoded.
Samples = tuple[list[int], list[Picture]]


class Source(Protocol):
    threads: int
    #: Set to abandon large files that are being read.
    closing: bool

    def read(self, thread: int, buffer: memoryview) -> Samples | None:
        """Reads a little, and gives the samples thus completed. None ends the thread."""

    def close(self) -> None: ...


class SampleCutter:
    """Counts out samples of one size from stored bytes, whatever the pieces in which those arrive."""

    def __init__(self, sample_bytes: float) -> None:
        self._sample_bytes, self._lock = sample_bytes, threading.Lock()
        self._stored = self._read = 0.0

    def sizes(self, stored_bytes: float, read_bytes: int) -> list[int]:
        """A sample's size is what was read for it, which may be more or less than its fraction of the file."""
        with self._lock:
            self._stored, self._read = self._stored + stored_bytes, self._read + read_bytes
            # Rounding must not lose a pass's last sample.
            if not (count := int(self._stored / self._sample_bytes + 1e-6)):
                return []
            each = round(self._read * self._sample_bytes / self._stored)
            self._stored, self._read = self._stored - count * self._sample_bytes, self._read - count * each
            return [each] * count
