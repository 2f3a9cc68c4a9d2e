"""TFRecord shards, and the little of tf.train.Example that is needed without TensorFlow.

A record is a 64-bit length, its masked CRC-32C, the payload, and the payload's masked CRC-32C.
"""

import os
import struct
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import BinaryIO

import google_crc32c

from feedcheck.datasets.declaration import Format, Splitter
from feedcheck.datasets.model import MAX_RECORD_BYTES, Damage, Sample, SampleContents

_HEADER, _RAW_HEADER, _MASK = struct.Struct("<QI"), struct.Struct("<8sI"), 0xA282EAD8
HEADER_BYTES = _HEADER.size
FRAME_BYTES = HEADER_BYTES + 4
_BYTES_LIST, _INT64_LIST = 1, 3


def _write(file: BinaryIO, samples: Iterator[Sample]) -> None:
    for sample in samples:
        features: dict[str, bytes | int] = {
            "image/encoded": sample.jpeg,
            "image/format": b"JPEG",
            "image/filename": sample.name.encode(),
            "image/height": sample.height,
            "image/width": sample.width,
            "image/channels": 3,
            "image/colorspace": b"RGB",
            "image/class/label": sample.label,
            "image/class/synset": sample.synset.encode(),
            "image/class/text": f"class {sample.label}".encode(),
        }
        file.writelines(frame(encode(features)))


def _masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + _MASK) & 0xFFFFFFFF


def frame(payload: bytes) -> tuple[bytes, bytes, bytes]:
    length = struct.pack("<Q", len(payload))
    return length + struct.pack("<I", _masked_crc(length)), payload, struct.pack("<I", _masked_crc(payload))


def payload_length(header: bytes) -> int | None:
    """Gives the length that a record's header states, or None if these bytes do not begin a record."""
    if len(header) < HEADER_BYTES:
        return None
    length, crc = _HEADER.unpack_from(header)
    return length if crc == _masked_crc(header[:8]) else None


def _frame_size(header: bytes, path: str, number: int, offset: int, file_bytes: float) -> int:
    length = payload_length(header)
    if length is None:
        problem = "is cut short" if len(header) < HEADER_BYTES else "has a corrupt header"
    elif length > MAX_RECORD_BYTES:
        problem = f"claims {length:,} bytes, over the limit of 2 GiB"
    elif offset + length + FRAME_BYTES > file_bytes:
        problem = "is cut short"
    else:
        return length + FRAME_BYTES
    raise Damage(path, f"{_place(number, offset)} {problem}")


def walk_headers(path: str) -> Iterator[tuple[int, int]]:
    """Each record's offset and framed size, fetching about a page a record."""
    with open(path, "rb", buffering=0) as file:
        fd = file.fileno()
        # Readahead would fetch the whole file.
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
        file_bytes, offset, number = os.fstat(fd).st_size, 0, 1
        while offset < file_bytes:
            size = _frame_size(os.pread(fd, HEADER_BYTES, offset), path, number, offset, file_bytes)
            yield offset, size
            offset += size
            number += 1


class RecordSplitter(Splitter):
    def __init__(self, path: str, file_bytes: float) -> None:
        self._path, self._file_bytes = path, file_bytes
        self._number, self._offset = 1, 0
        self._header = b""
        self._size = self._left = 0
        self._pieces: list[bytes] = []

    def feed(self, chunk: memoryview) -> list[int]:
        ended: list[int] = []
        at, end = 0, len(chunk)
        while at < end:
            if not self._left:
                if self.collected is None and not self._header:
                    at = self._whole_records(chunk, at, ended)
                    if at == end:
                        break
                missing = HEADER_BYTES - len(self._header)
                self._header += chunk[at : at + missing]
                at += missing
                if at > end:
                    break
                self._size = _frame_size(self._header, self._path, self._number, self._offset, self._file_bytes)
                self._header, self._left = b"", self._size - HEADER_BYTES
            if self.collected is not None:
                self._pieces.append(bytes(chunk[at : at + self._left]))
            if (at := at + self._left) > end:
                self._left = at - end
                break
            if self.collected is not None:
                self.collected.append(self._record())
            ended.append(self._size)
            self._left, self._number, self._offset = 0, self._number + 1, self._offset + self._size
        return ended

    def _whole_records(self, chunk: memoryview, at: int, ended: list[int]) -> int:
        """The hot loop. It stops at a record that is damaged or runs past the chunk, and says where."""
        start, count, end, unpack, crc_of = at, len(ended), len(chunk), _RAW_HEADER.unpack_from, google_crc32c.value
        while at + HEADER_BYTES <= end:
            length, masked = unpack(chunk, at)
            size, crc = int.from_bytes(length, "little") + FRAME_BYTES, crc_of(length)
            if at + size > end or ((crc >> 15 | crc << 17) + _MASK) & 0xFFFFFFFF != masked:
                break
            ended.append(size)
            at += size
        self._number, self._offset = self._number + len(ended) - count, self._offset + at - start
        return at

    def end(self) -> list[int]:
        if self._header or self._left:
            raise Damage(self._path, f"{_place(self._number, self._offset)} is cut short")
        return []

    def skip(self) -> int:
        skipped = max(0, self._left - 1)
        self._left -= skipped
        return skipped

    def _record(self) -> SampleContents:
        framed, self._pieces = b"".join(self._pieces), []
        payload = framed[:-4]
        problem = None if frame(payload)[2] == framed[-4:] else "has a wrong CRC"
        return SampleContents(_place(self._number, self._offset), dict(bytes_features(payload)), problem)


def _place(number: int, offset: int) -> str:
    return f"record {number:,} (byte {offset:,})"


def encode(features: Mapping[str, bytes | int]) -> bytes:
    """Encodes features as a tf.train.Example. Integers must not be negative."""
    pieces = []
    for name, value in features.items():
        kind, item = (_BYTES_LIST, value) if isinstance(value, bytes) else (_INT64_LIST, _varint(value))
        pieces += [_before(name, kind, len(item)), item]
    return b"".join([_header(1, sum(map(len, pieces))), *pieces])


@lru_cache(maxsize=1024)
def _before(name: str, kind: int, length: int) -> bytes:
    """Headers are built around an item's length, so that an image is copied only once."""
    head = _header(1, length)
    head = _header(kind, len(head) + length) + head
    head = _header(1, len(name)) + name.encode() + _header(2, len(head) + length) + head
    return _header(1, len(head) + length) + head


def bytes_features(record: bytes) -> dict[str, memoryview]:
    """The first value of each bytes feature; nothing if the record is not an Example."""
    found = {}
    try:
        for features in _fields(memoryview(record), 1):
            for entry in _fields(features, 1):
                name = b"".join(_fields(entry, 1)).decode()
                for feature in _fields(entry, 2):
                    for values in _fields(feature, _BYTES_LIST):
                        found[name] = next(_fields(values, 1), memoryview(b""))
    except (ValueError, IndexError):
        return {}
    return found


def _header(field: int, length: int) -> bytes:
    return bytes([field << 3 | 2]) + _varint(length)


def _varint(value: int) -> bytes:
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[at + count] & 0x7F) << 7 * count
        if data[at + count] < 0x80:
            return value, at + count + 1
    raise ValueError("endless varint")


def _fields(message: memoryview, wanted: int) -> Iterator[memoryview]:
    at = 0
    while at < len(message):
        tag, at = _read_varint(message, at)
        length, at = _read_varint(message, at)
        if tag & 7 != 2 or at + length > len(message):
            raise ValueError("every field on the way to a bytes value is length-delimited")
        if tag >> 3 == wanted:
            yield message[at : at + length]
        at += length


#: A record.
FORMAT = Format(
    "tfrecord",
    lambda head: payload_length(head) is not None,
    frozenset({".tfrecord", ".tfrecords"}),
    splitter=RecordSplitter,
    may_be_gzipped=True,
    write_shard=_write,
    overhead_bytes=280,
)
