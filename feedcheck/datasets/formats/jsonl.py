"""JSON Lines, plain or compressed. A line is a sample."""

import bz2
import json
import lzma
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from feedcheck.base.progress import ignore
from feedcheck.datasets import store
from feedcheck.datasets.declaration import SKIPPED_BYTES, Format, Splitter, Standing, spread
from feedcheck.datasets.gunzip import GZIP, Codec, Unpacker
from feedcheck.datasets.model import MAX_RECORD_BYTES, Damage, Dataset, SampleContents
from feedcheck.datasets.names import COMPRESSED_SUFFIXES, suffix_of
from feedcheck.datasets.shards import contents_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_SUFFIXES = frozenset({".jsonl", ".ndjson"})
#: By the bytes with which such a file begins. gzip is undone before the splitter sees anything.
_CODECS: dict[bytes, tuple[Codec, Callable[[bytes], bytes]]] = {
    b"\x28\xb5\x2f\xfd": (Codec("zstd", zstd.ZstdDecompressor, zstd.ZstdError), zstd.compress),
    b"\xfd7zXZ\0": (Codec("xz", lzma.LZMADecompressor, lzma.LZMAError), lambda plain: lzma.compress(plain, preset=0)),
    b"BZh": (Codec("bzip2", bz2.BZ2Decompressor, OSError), bz2.compress),
}
_BOM = b"\xef\xbb\xbf"
_LINE_END = re.compile(rb"\n")
#: No document is as short as an empty line with a carriage return.
_BLANK_BYTES = 2
#: Of a compressed file, no more than this is packed again for the test from RAM.
_MOST_REPACKED_BYTES = 4 << 20
#: Text unpacks to about four times its size. More than this is not believed.
_MOST_EXPANSION = 16
#: Short lines take long to pass over, so they are limited in number as well as in bytes.
_SKIPPED_LINES = 5000


class _LineSplitter(Splitter):
    def __init__(self, path: str) -> None:
        self._path, self._number = path, 0
        #: The bytes of the unfinished line, and of blank lines before it.
        self._held = self._blank = 0
        self._pieces: list[bytes] = []

    def feed(self, chunk: memoryview) -> list[int]:
        sizes: list[int] = []
        start = 0
        for match in _LINE_END.finditer(chunk):
            self._hold(chunk[start : match.end()])
            start = match.end()
            self._end_line(sizes)
        self._hold(chunk[start:])
        if self._held > MAX_RECORD_BYTES:
            raise Damage(self._path, f"line {self._number + 1:,} is over the limit of 2 GiB")
        return sizes

    def end(self) -> list[int]:
        sizes: list[int] = []
        self._end_line(sizes)
        return sizes

    def _hold(self, piece: memoryview) -> None:
        self._held += len(piece)
        if self.collected is not None:
            self._pieces.append(bytes(piece))

    def _end_line(self, sizes: list[int]) -> None:
        self._number += 1
        if self._held <= _BLANK_BYTES:
            self._blank += self._held
        else:
            sizes.append(self._blank + self._held)
            self._blank = 0
            if self.collected is not None:
                line = b"".join(self._pieces)
                problem = None if line.isspace() or _is_json(line) else "is not valid JSON"
                self.collected.append(SampleContents(f"line {self._number:,}", {"line": line}, problem))
        self._held, self._pieces = 0, []


class _AnyPacking(Splitter):
    """Chooses the decompressor once it has seen the first bytes."""

    def __init__(self, path: str, file_bytes: float) -> None:
        self._path = path
        self._inner: Splitter | None = None

    def feed(self, chunk: memoryview) -> list[int]:
        if self._inner is None:
            lines, magic = _LineSplitter(self._path), _magic_in(bytes(chunk[:8]))
            self._inner = Unpacker(self._path, lines, _CODECS[magic][0]) if magic else lines
        self._inner.collected = self.collected
        return self._inner.feed(chunk)

    def end(self) -> list[int]:
        return self._inner.end() if self._inner else []


def _magic_in(head: bytes) -> bytes | None:
    return next(filter(head.startswith, _CODECS), None)


def _is_json(line: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        json.loads(line)
        return True
    return False


def _claims(path: str, head: bytes) -> bool:
    packed = path.endswith(COMPRESSED_SUFFIXES)
    suffix = suffix_of(path.rpartition(".")[0] if packed else path)
    if suffix not in _SUFFIXES and suffix != ".json":
        return False
    first, _, rest = head.removeprefix(_BOM).lstrip().partition(b"\n")
    if suffix in _SUFFIXES:
        return bool(_magic_in(head)) or first.startswith((b"{", b"["))
    # C4 and others call such files .json. Any other JSON is one value, with no whole object on its first line.
    if packed and (_magic_in(head) or (first.startswith(b'{"') and not rest)):
        return True
    return first.startswith(b"{") and rest.startswith(b"{") and _is_json(first)


def _rows(dataset: Dataset, path: str, size: int, at_once: int) -> Iterator[object]:
    for sample in contents_of(dataset, path, size, ignore):
        if not sample.problem and (line := bytes(sample.fields["line"]).strip()):
            yield json.loads(line)


def _spread_rows(dataset: Dataset, path: str, size: int, places: int, length: int) -> Iterator[object]:
    if dataset.gzip or _magic_in(store.read_at(path, 0, 8)) or size <= SKIPPED_BYTES or places == 1:
        lines = spread(_leading_lines(dataset, path, size, places), places, length)
    else:
        span = min(size // places, int(2 * (length + 2) * dataset.mean_sample_bytes))
        starts = ((size - span) * number // (places - 1) for number in range(places))
        # A line that is cut at either end is no JSON, and is left out below.
        lines = [line for start in starts for line in spread(store.read_at(path, start, span).split(b"\n"), length + 2)]
    return (json.loads(line) for line in lines if _is_json(line))


def _leading_lines(dataset: Dataset, path: str, size: int, places: int) -> list[bytes]:
    lines, most_bytes = [], places * SKIPPED_BYTES
    for sample in islice(contents_of(dataset, path, size, ignore), places * _SKIPPED_LINES):
        lines.append(bytes(sample.fields["line"]))
        most_bytes -= len(lines[-1])
        if most_bytes <= 0:
            break
    return lines


def _expansion(path: str) -> float:
    content = store.read_at(path, 0, _MOST_REPACKED_BYTES)
    codec = _CODECS[magic][0] if (magic := _magic_in(content)) else GZIP
    with suppress(codec.error):
        decompressor = codec.decompressor()
        plain = decompressor.decompress(content, _MOST_EXPANSION * len(content))
        return max(1, len(plain) / (len(content) - len(decompressor.unused_data)))
    return 1


def _leading(path: str, size: int, most_bytes: float) -> bytes:
    content = store.read_at(path, 0, int(most_bytes))
    if magic := _magic_in(content):
        codec, compress = _CODECS[magic]
        with suppress(codec.error):
            return compress(codec.decompressor().decompress(content, _MOST_REPACKED_BYTES))
    return content


#: A line of JSON Lines: plain, gzip, zstd, xz or bzip2.
FORMAT = Format(
    "jsonl",
    suffixes=_SUFFIXES,
    claims=_claims,
    shared_suffixes=frozenset({".json", *COMPRESSED_SUFFIXES}),
    # It may be only the list of the samples beside it.
    standing=lambda files: Standing.POSSIBLE,
    rows=_rows,
    spread_rows=_spread_rows,
    expansion=_expansion,
    splitter=_AnyPacking,
    has_headers=False,
    may_be_gzipped=True,
    leading=_leading,
)
