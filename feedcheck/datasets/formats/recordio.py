"""MXNet's RecordIO. A record is a signature, a length with flags, a header with labels, and an encoded image."""

import struct

from feedcheck.datasets.declaration import Format, Splitter
from feedcheck.datasets.model import Damage, SampleContents

_MAGIC = struct.pack("<I", 0xCED7230A)
_FRAME_BYTES, _IMAGE_HEADER_BYTES, _LENGTH_BITS = 8, 24, 29
#: A payload that holds the signature is written in parts, which are cut there. These flags mark a record's end.
_ENDS = (0, 3)


class RecordIoSplitter(Splitter):
    """Face datasets also have records with labels and no image. Their bytes go with the next sample."""

    def __init__(self, path: str, file_bytes: float) -> None:
        self._path, self._file_bytes = path, file_bytes
        self._header, self._pieces = b"", list[bytes]()
        #: Where the current part starts, and where the current sample does.
        self._offset = self._sample_offset = 0
        #: Of the current part: its flags, its payload's length, and its bytes still to come.
        self._flags = self._length = self._left = 0
        self._parts: list[bytes] = []
        self._payload_bytes = 0
        #: The first four bytes of the payload, which are the number of its labels.
        self._labels = b""

    def feed(self, chunk: memoryview) -> list[int]:
        ended: list[int] = []
        at = 0
        while at < len(chunk):
            if len(self._header) < _FRAME_BYTES:
                missing = _FRAME_BYTES - len(self._header)
                self._header += chunk[at : at + missing]
                at += missing
                if len(self._header) < _FRAME_BYTES:
                    break
                self._begin()
            piece = chunk[at : at + self._left]
            at += len(piece)
            self._left -= len(piece)
            self._labels += piece[: max(0, 4 - len(self._labels))]
            if self.collected is not None:
                self._pieces.append(bytes(piece))
            if not self._left:
                self._finish(ended)
        return ended

    def end(self) -> list[int]:
        if self._header or self._flags not in _ENDS:
            raise Damage(self._path, f"the record at byte {self._offset:,} is cut short")
        return []

    def skip(self) -> int:
        skipped = max(0, self._left - 1) if len(self._labels) == 4 else 0
        self._left -= skipped
        return skipped

    def _begin(self) -> None:
        self._flags, self._length = divmod(int.from_bytes(self._header[4:], "little"), 1 << _LENGTH_BITS)
        self._left = self._length + -self._length % 4
        if self._header[:4] != _MAGIC:
            raise Damage(self._path, f"the record at byte {self._offset:,} has a corrupt header")
        if self._offset + _FRAME_BYTES + self._left > self._file_bytes:
            raise Damage(self._path, f"the record at byte {self._offset:,} is cut short")

    def _finish(self, ended: list[int]) -> None:
        self._offset += _FRAME_BYTES + self._length + -self._length % 4
        self._parts.append(b"".join(self._pieces)[: self._length])
        self._header, self._pieces, self._payload_bytes = b"", [], self._payload_bytes + self._length
        if self._flags not in _ENDS:
            return
        image_start = _IMAGE_HEADER_BYTES + 4 * int.from_bytes(self._labels, "little")
        if self._payload_bytes != image_start:
            if self.collected is not None:
                image = _MAGIC.join(self._parts)[image_start:]
                self.collected.append(SampleContents(f"the record at byte {self._sample_offset:,}", {"image": image}))
            ended.append(self._offset - self._sample_offset)
            self._sample_offset = self._offset
        self._parts, self._payload_bytes, self._labels = [], 0, b""


#: A record with an image, in MXNet's `.rec`.
FORMAT = Format("recordio", lambda head: head.startswith(_MAGIC), frozenset({".rec"}), splitter=RecordIoSplitter)
