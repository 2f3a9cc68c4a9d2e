"""Finds the members of a tar as it streams by, and makes samples of them.

`tarfile` must be given a file to read, and takes longer over a header than a fast disk takes over a sample.
"""

import re
import zlib
from typing import NamedTuple

from feedcheck.datasets.declaration import Splitter
from feedcheck.datasets.model import MAX_RECORD_BYTES, Damage, SampleContents
from feedcheck.datasets.names import ROLE, suffix_of

BLOCK = 512
_MOST_NAME_BYTES = 1 << 20
#: As the webdataset library splits a name: at the first dot after the last slash.
_STEM_AND_EXTENSION = re.compile(rb"((?:.*/|)[^.]+)[.]([^/]*)", re.DOTALL)
_META = re.compile(rb"__[^/]*__($|/)")
_PAX = re.compile(rb"(?:^|\n)\d+ path=([^\n]*)\n")
END = bytes(BLOCK)
#: tar pads even an empty archive to this size.
_EMPTY_BYTES = 20 * BLOCK


class MemberKind(NamedTuple):
    suffix: str
    #: Whether its name marks it as a mask or the like.
    has_role: bool

    @classmethod
    def of(cls, name: bytes) -> "MemberKind":
        text = name.decode(errors="replace").removesuffix(".gz")
        return cls(suffix_of(text), bool(ROLE.search(text)))


def size_in(header: bytes) -> int | None:
    """Gives the size of the member that a header describes, or None if these bytes are no header."""
    try:
        # Adler-32's low half is the sum of the bytes, plus one, for up to 256 of them.
        total = (zlib.adler32(header[:256]) & 0xFFFF) + (zlib.adler32(header[256:]) & 0xFFFF) - 2
        if len(header) != BLOCK or int(header[148:156].strip(b" \0"), 8) != total - sum(header[148:156]) + 256:
            return None
        if header[124] == 0x80:
            return int.from_bytes(header[125:136], "big")
        size = int(header[124:136].strip(b" \0") or b"0", 8)
    except ValueError:
        return None
    return size if size >= 0 else None


class TarSplitter(Splitter):
    """With `main`, the tar is not in WebDataset's order, and each member of that kind begins a sample."""

    def __init__(self, path: str, file_bytes: float, main: MemberKind | None = None) -> None:
        self._main, self._has_main = main, False
        #: If this is a list, it gets each sample's members: extension, offset, size and name.
        self.members: list[list[tuple[str, int, int, bytes]]] | None = None
        self._path = path
        self._header = b""
        #: Where the current header starts; where its long name does; and where the current sample does.
        self._offset = self._entry_offset = self._sample_offset = 0
        self._size = self._left = 0
        self._kind, self._extension = b"", ""
        self._pieces: list[bytes] | None = None
        self._stem: bytes | None = None
        self._long_name: bytes | None = None
        self._fields: dict[str, bytes | memoryview] = {}
        self._closed = False

    def feed(self, chunk: memoryview) -> list[int]:
        ended: list[int] = []
        at, end = 0, len(chunk)
        while at < end and not self._closed:
            if not self._left:
                missing = BLOCK - len(self._header)
                self._header += chunk[at : at + missing]
                if (at := at + missing) > end:
                    break
                header, self._header = self._header, b""
                if header == END:
                    self._closed, at = True, at - BLOCK
                    break
                self._begin(header, ended)
            if self._pieces is not None:
                self._pieces.append(bytes(chunk[at : at + self._left]))
            if (at := at + self._left) > end:
                self._left = at - end
                break
            self._finish()
        if self._closed:
            if bytes(chunk[max(0, at) :]).strip(b"\0"):
                raise Damage(self._path, f"has a gap of zeros near byte {self._offset:,}, and more data after it")
            self._offset += end - at
        return ended

    def end(self) -> list[int]:
        if not self._closed:
            raise Damage(self._path, f"the member at byte {self._offset:,} is cut short")
        if self._stem is None and self._entry_offset == 0 and self._offset > _EMPTY_BYTES:
            raise Damage(self._path, "holds nothing but zeros")
        return [] if self._stem is None else [self._sample(self._offset)]

    def skip(self) -> int:
        skipped = max(0, self._left - 1) if self._pieces is None else 0
        self._left -= skipped
        return skipped

    def _begin(self, header: bytes, ended: list[int]) -> None:
        self._kind, size = header[156:157], size_in(header)
        naming = self._kind in b"Lx"
        if size is None or size > (_MOST_NAME_BYTES if naming else MAX_RECORD_BYTES):
            problem = "has a corrupt header" if size is None else f"claims {size:,} bytes, over the limit of 2 GiB"
            raise Damage(self._path, f"the member at byte {self._offset:,} {problem}")
        self._size = 0 if self._kind in b"123456" else size
        self._left, self._pieces = self._size + -self._size % BLOCK, [] if naming else None
        if naming:
            return
        name, self._long_name = self._long_name or name_in(header), None
        if self._kind in b"0\x007" and not _META.match(name) and (parts := _STEM_AND_EXTENSION.fullmatch(name)):
            extension, begins = parts[2].decode(errors="replace"), parts[1] != self._stem
            if self._main:
                extension, is_main = extension.rpartition(".")[2], MemberKind.of(name) == self._main
                begins = self._stem is None or (is_main and self._has_main)
                self._has_main |= is_main
            if begins:
                if self._stem is not None:
                    ended.append(self._sample(self._entry_offset))
                if self.members is not None:
                    self.members.append([])
            self._stem = parts[1]
            if self.collected is not None:
                self._extension, self._pieces = extension.lower(), []
            if self.members is not None:
                self.members[-1].append((extension, self._offset + BLOCK, size, name))

    def _finish(self) -> None:
        self._left, self._offset = 0, self._offset + BLOCK + self._size + -self._size % BLOCK
        content = b"" if self._pieces is None else b"".join(self._pieces)[: self._size]
        if self._kind == b"L":
            self._long_name = content.rstrip(b"\0")
        elif self._kind == b"x":
            self._long_name = match[1] if (match := _PAX.search(content)) else None
        else:
            self._entry_offset = self._offset
            if self._pieces is not None:
                self._fields[self._extension] = content
        self._pieces = None

    def _sample(self, end: int) -> int:
        if self.collected is not None:
            stem = (self._stem or b"").decode(errors="replace")
            self.collected.append(SampleContents(f"sample {stem}", self._fields))
        size = end - self._sample_offset
        self._sample_offset, self._fields, self._stem = end, {}, None
        return size


def name_in(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    return header[345:500].partition(b"\0")[0] + b"/" + name if header[345] and header[257:263] == b"ustar\0" else name
