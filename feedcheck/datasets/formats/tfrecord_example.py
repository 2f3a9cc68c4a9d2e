"""The little of tf.train.Example that is needed without TensorFlow: write one, and find its bytes."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

_BYTES_LIST, _INT64_LIST = 1, 3


def encode(features: Mapping[str, bytes | int]) -> bytes:
    """Integers must not be negative."""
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
