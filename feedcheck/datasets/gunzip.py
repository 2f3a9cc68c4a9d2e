"""Shards inside gzip, or another compression that can be undone as it streams by."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from feedcheck.datasets.declaration import Splitter
from feedcheck.datasets.model import Damage

#: This window setting accepts either header. TensorFlow writes both.
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
#: A chunk may unpack to a thousand times its size, so it is taken a piece at a time.
_PIECE_BYTES = 4 << 20


class Codec(NamedTuple):
    name: str
    #: Gives a decompressor like those of the standard library.
    decompressor: Callable[[], Any]
    error: type[Exception]


GZIP = Codec("gzip", lambda: zlib.decompressobj(_GZIP_OR_ZLIB), zlib.error)


def head_of(head: bytes) -> bytes:
    with suppress(zlib.error):
        return zlib.decompressobj(_GZIP_OR_ZLIB).decompress(head, 1024)
    return b""


def unpacked(file: BinaryIO) -> Iterator[bytes]:
    """Unpacks the first gzip member of a file, a piece at a time."""
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    with suppress(zlib.error):
        while not stream.eof and (packed := stream.unconsumed_tail or file.read(1 << 20)):
            yield stream.decompress(packed, _PIECE_BYTES)


class Unpacker(Splitter):
    """A splitter for a compressed shard. Each sample gets a share of the stored bytes, by its unpacked size."""

    def __init__(self, path: str, inner: Splitter, codec: Codec = GZIP) -> None:
        self._path, self._inner, self._codec = path, inner, codec
        self._zip = codec.decompressor()
        self._stored = self._plain = 0

    def feed(self, chunk: memoryview) -> list[int]:
        self._inner.collected = self.collected
        sizes: list[int] = []
        rest: bytes | memoryview = chunk
        self._stored += len(chunk)
        while True:
            if self._zip.eof:
                # Another member may follow, or padding.
                if not (rest := bytes(rest).lstrip(b"\0")):
                    break
                self._zip = self._codec.decompressor()
            try:
                piece = self._zip.decompress(rest, _PIECE_BYTES)
            except self._codec.error:
                raise Damage(self._path, f"has corrupt {self._codec.name} data") from None
            self._plain += len(piece)
            sizes += self._inner.feed(memoryview(piece))
            # Only zlib hands back the input that it has not used yet. The others keep it.
            rest = self._zip.unused_data if self._zip.eof else getattr(self._zip, "unconsumed_tail", b"")
            if not rest and len(piece) < _PIECE_BYTES:
                break
        return self._stored_sizes(sizes)

    def end(self) -> list[int]:
        if not self._zip.eof:
            raise Damage(self._path, f"is cut short: its {self._codec.name} data has no end")
        self._inner.collected = self.collected
        return self._stored_sizes(self._inner.end())

    def _stored_sizes(self, sizes: list[int]) -> list[int]:
        parts = []
        for size in sizes:
            parts.append(self._stored * size // max(size, self._plain))
            self._stored, self._plain = self._stored - parts[-1], self._plain - size
        return parts
