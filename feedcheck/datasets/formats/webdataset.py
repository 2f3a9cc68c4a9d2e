"""WebDataset: tar files, in which neighbouring members with one stem make a sample."""

import tarfile
from collections.abc import Iterator
from typing import BinaryIO

from feedcheck.datasets.declaration import Format, Standing
from feedcheck.datasets.formats import tar_order
from feedcheck.datasets.formats.tar_splitter import BLOCK, END, TarSplitter, size_in
from feedcheck.datasets.model import Sample


def _write(file: BinaryIO, samples: Iterator[Sample]) -> None:
    for sample in samples:
        for extension, content in (("cls", str(sample.label).encode()), ("jpg", sample.jpeg)):
            member = tarfile.TarInfo(f"{sample.name.partition('.')[0]}.{extension}")
            member.size = len(content)
            file.writelines((member.tobuf(tarfile.USTAR_FORMAT), content, bytes(-len(content) % BLOCK)))
    file.write(2 * END)


def _recognizes(head: bytes) -> bool:
    return size_in(head[:BLOCK]) is not None


def _standing(files: int) -> Standing:
    """One or two tars are likely the download from which the other files came."""
    return Standing.POSSIBLE if files <= 2 else Standing.LIKELY


def _is_empty(path: str, head: bytes) -> bool:
    return path.lower().endswith((".tar", ".tar.gz", ".tgz")) and len(head) >= 2 * BLOCK and not head.strip(b"\0")


FORMAT = Format(
    "webdataset",
    _recognizes,
    frozenset({".tar", ".tgz"}),
    claims=_is_empty,
    standing=_standing,
    examine=tar_order.examine,
    interpret=tar_order.interpret,
    outline=tar_order.outline,
    splitter=TarSplitter,
    may_be_gzipped=True,
    trailer=2 * END,
    write_shard=_write,
    shard_suffix=".tar",
    overhead_bytes=1792,
)
