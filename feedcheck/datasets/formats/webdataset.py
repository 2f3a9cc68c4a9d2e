"""WebDataset: tar files, in which neighbouring members with one stem make a sample.

`tarfile` must be given a file to read, and takes longer over a header than a fast disk takes over a sample.
"""

import re
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

from feedcheck.datasets.gunzip import Unpacker
from feedcheck.datasets.model import (
    MAX_RECORD_BYTES,
    Damage,
    Dataset,
    Format,
    Remark,
    Sample,
    SampleContents,
    Sampling,
    Standing,
)
from feedcheck.datasets.names import suffix_of
from feedcheck.datasets.shards import walk

BLOCK = 512
_MOST_NAME_BYTES = 1 << 20
#: As the webdataset library splits a name: at the first dot after the last slash.
_STEM_AND_EXTENSION = re.compile(rb"((?:.*/|)[^.]+)[.]([^/]*)", re.DOTALL)
_META = re.compile(rb"__[^/]*__($|/)")
_PAX = re.compile(rb"(?:^|\n)\d+ path=([^\n]*)\n")
_END = bytes(BLOCK)
#: tar pads even an empty archive to this size.
_EMPTY_BYTES = 20 * BLOCK
#: So many members of the first tar, or so many of its bytes, show how it is ordered.
_STUDIED_MEMBERS, _STUDIED_BYTES = 600, 32e6
#: More members of one type than this, under one stem, are no views of one sample.
_MOST_VIEWS = 24
_ARCHIVES = (".tar", ".tgz", ".zip")


def _size_in(header: bytes) -> int | None:
    """None if this is no header."""
    try:
        # Adler-32's low half is the sum of the bytes, plus one, for up to 256 of them.
        total = (zlib.adler32(header[:256]) & 0xFFFF) + (zlib.adler32(header[256:]) & 0xFFFF) - 2
        if len(header) != BLOCK or int(header[148:156].strip(b" \0"), 8) != total - sum(header[148:156]) + 256:
            return None
        size = (
            int.from_bytes(header[125:136], "big")
            if header[124] == 0x80
            else int(header[124:136].strip(b" \0") or b"0", 8)
        )
    except ValueError:
        return None
    return size if size >= 0 else None


class TarSplitter:
    """With `main_suffix`, the tar is not in WebDataset's order, and each member with that suffix begins a sample."""

    def __init__(self, path: str, file_bytes: float, main_suffix: str | None = None) -> None:
        self._main_suffix, self._has_main = main_suffix, False
        self.collected: list[SampleContents] | None = None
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
                if header == _END:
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
        self._kind, size = header[156:157], _size_in(header)
        naming = self._kind in b"Lx"
        if size is None or size > (_MOST_NAME_BYTES if naming else MAX_RECORD_BYTES):
            problem = "has a corrupt header" if size is None else f"claims {size:,} bytes, over the limit of 2 GiB"
            raise Damage(self._path, f"the member at byte {self._offset:,} {problem}")
        self._size = 0 if self._kind in b"123456" else size
        self._left, self._pieces = self._size + -self._size % BLOCK, [] if naming else None
        if naming:
            return
        name, self._long_name = self._long_name or _name_in(header), None
        if self._kind in b"0\x007" and not _META.match(name) and (parts := _STEM_AND_EXTENSION.fullmatch(name)):
            extension, begins = parts[2].decode(errors="replace"), parts[1] != self._stem
            if self._main_suffix:
                extension = extension.rpartition(".")[2]
                is_main = f".{extension.lower()}" == self._main_suffix
                begins, self._has_main = self._stem is None or (is_main and self._has_main), self._has_main or is_main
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
            self.collected.append(
                SampleContents(f"sample {(self._stem or b'').decode(errors='replace')}", self._fields)
            )
        size, self._sample_offset, self._fields, self._stem = end - self._sample_offset, end, {}, None
        return size


def _name_in(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    return header[345:500].partition(b"\0")[0] + b"/" + name if header[345] and header[257:263] == b"ustar\0" else name


def _write(file: BinaryIO, samples: Iterator[Sample]) -> None:
    for sample in samples:
        for extension, content in (("cls", str(sample.label).encode()), ("jpg", sample.jpeg)):
            member = tarfile.TarInfo(f"{sample.name.partition('.')[0]}.{extension}")
            member.size = len(content)
            file.writelines((member.tobuf(tarfile.USTAR_FORMAT), content, bytes(-len(content) % BLOCK)))
    file.write(2 * _END)


def _recognizes(head: bytes) -> bool:
    return _size_in(head[:BLOCK]) is not None


def _standing(files: int) -> Standing:
    """One or two tars are likely the download from which the other files came."""
    return Standing.DOUBTFUL if files <= 2 else Standing.LIKELY


def _is_empty(path: str, head: bytes) -> bool:
    return path.lower().endswith((".tar", ".tar.gz", ".tgz")) and len(head) >= 2 * BLOCK and not head.strip(b"\0")


def _first_members(dataset: Dataset) -> list[list[tuple[str, int, int, bytes]]]:
    """Those of the largest of the first tars, in the samples that WebDataset would make of them."""
    size, path = max(zip(dataset.shard_sizes or (), dataset.files[:8], strict=False))
    splitter, streamed = TarSplitter(path, size), dataset.gzip or dataset.is_remote
    samples = splitter.members = []
    with suppress(Damage):
        for reads, _ in enumerate(
            walk(Unpacker(path, splitter) if dataset.gzip else splitter, path, size, not streamed)
        ):
            if sum(map(len, samples)) >= _STUDIED_MEMBERS or (streamed and reads << 20 > _STUDIED_BYTES):
                break
    return samples


def _reading_of(dataset: Dataset, sampling: Sampling) -> dict[str, str]:
    samples, bytes_by_suffix = _first_members(dataset), Counter[str]()
    for _, _, size, name in (member for sample in samples for member in sample):
        bytes_by_suffix[suffix_of(name.decode(errors="replace").removesuffix(".gz"))] += size
    if not samples:
        return {}
    main = bytes_by_suffix.most_common(1)[0][0]
    stems = [sample[0][3].removesuffix(sample[0][0].encode()) for sample in samples]
    most_views = max(sum(member[0].lower().endswith(main[1:]) for member in sample) for sample in samples)
    unordered = len(set(stems)) < 0.9 * len(stems) or most_views > _MOST_VIEWS
    return {"main_suffix": main} if unordered or main in _ARCHIVES else {}


def _interpret(dataset: Dataset, sampling: Sampling) -> Dataset:
    if (main := dataset.reading.get("main_suffix")) is None:
        return dataset
    if main in _ARCHIVES:
        return replace(dataset, doubt=f"{dataset.files[0]} holds other archives. Unpack it, and name the folder")
    message = (
        f"WebDataset would misread {dataset.files[0]}, since it takes neighbouring members with one name up to the "
        f"first dot as a sample. Each {main} member counts as one here. For WebDataset, give each sample a name "
        "without dots, and pack the members in order with tar --sort=name."
    )
    remarks = (*dataset.remarks, Remark("tar-order", message))
    return replace(dataset, sample_is=f"a {main} member, with its share of the others", remarks=remarks)


FORMAT = Format(
    "webdataset",
    _recognizes,
    frozenset({".tar", ".tgz"}),
    claims=_is_empty,
    standing=_standing,
    reading_of=_reading_of,
    interpret=_interpret,
    splitter=TarSplitter,
    may_be_gzipped=True,
    trailer=2 * _END,
    write_shard=_write,
    shard_suffix=".tar",
    overhead_bytes=1792,
)
