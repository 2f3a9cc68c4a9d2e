"""WebDataset: tar files, in which neighbouring members with one stem make a sample.

Many tars are in another order. The first members of one show whether it is, and what a sample is then.
"""

import math
import re
import tarfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

from feedcheck.datasets import store
from feedcheck.datasets.declaration import Format, Outline, Standing
from feedcheck.datasets.formats.tar_splitter import BLOCK, END, MemberKind, TarSplitter, name_in, size_in
from feedcheck.datasets.frames import clip_question
from feedcheck.datasets.gunzip import Unpacker
from feedcheck.datasets.model import Damage, Dataset, Sample, SampleOptions
from feedcheck.datasets.names import PICTURE_SUFFIXES, ROLE, STRAY_SUFFIXES, VIDEO_WORD
from feedcheck.datasets.shards import STREAM_UP_TO_BYTES, walk
from feedcheck.runs.codes import Code

#: So many members of the first tar, or so many of its reads of 1 MiB, show how it is ordered.
_STUDIED_MEMBERS, _STUDIED_READS = 600, 32
_LOOKED_AT_BYTES = 1 << 20
#: More members of one type than this, under one stem, are no views of one sample.
_MOST_VIEWS = 24
#: A tar in order may have this fraction of samples that look like loose parts of others.
_FEW = 0.1
_ARCHIVES = (".tar", ".tgz", ".zip")
_LABELS = STRAY_SUFFIXES | {".cls"}
_NOT_OF_THE_KEY = re.compile(r"image|img|[-_]", re.IGNORECASE)

#: The names and sizes of the members that WebDataset would take as one sample.
Group = list[tuple[bytes, int]]


def _examine(dataset: Dataset, options: SampleOptions) -> Dataset:
    size, path = max(zip(dataset.shard_sizes or (), dataset.files[:8], strict=False))
    # There is no looking into the middle of a gzip file, so a small dataset's is read through.
    groups = _groups_in(dataset, path, size, whole=dataset.gzip and dataset.bytes <= STREAM_UP_TO_BYTES)
    if not groups:
        return dataset
    if not dataset.gzip and sum(map(len, groups)) >= _STUDIED_MEMBERS and _ends_unlike(groups, path, size):
        groups = _groups_in(dataset, path, size, whole=True)
    main = _main_kind(groups)
    if not options.fixes_sample and _are_frames(groups, main):
        dataset = replace(dataset, unknown_sample=clip_question(f"The members of {path}"))
    if main.suffix not in _ARCHIVES and not _is_unordered(groups, main):
        return dataset
    tenth = len(groups) // 10
    uneven = len(groups) > _STUDIED_MEMBERS and _kinds_in(groups[:tenth]).isdisjoint(_kinds_in(groups[-tenth:]))
    return replace(dataset, reading={"main": main}, uneven=uneven)


def _outline(dataset: Dataset, path: str, size: int) -> Outline:
    if not (groups := _groups_in(dataset, path, size, whole=False)):
        return Outline()
    has_labels = any(kind.suffix in (".cls", ".txt") for kind in _kinds_in(groups))
    return Outline(_main_kind(groups).suffix, frozenset(_key_of(group[0][0]) for group in groups), has_labels)


def _main_kind(groups: list[Group]) -> MemberKind:
    bytes_by_kind = Counter[MemberKind]()
    for name, member_bytes in (member for group in groups for member in group):
        bytes_by_kind[MemberKind.of(name)] += member_bytes
    return bytes_by_kind.most_common(1)[0][0]


def _are_frames(groups: list[Group], main: MemberKind) -> bool:
    """Whether each of WebDataset's samples would be one bare picture, named like a video's frame."""
    frames = sum(len(group) == 1 and bool(VIDEO_WORD.search(group[0][0].decode(errors="replace"))) for group in groups)
    return main.suffix in PICTURE_SUFFIXES and frames > max(_MOST_VIEWS, len(groups) / 2)


def _groups_in(dataset: Dataset, path: str, size: int, whole: bool) -> list[Group]:
    splitter, streamed = TarSplitter(path, size), dataset.gzip or dataset.is_remote
    samples = splitter.members = []
    most_reads = _STUDIED_READS if streamed else math.inf
    with suppress(Damage):
        unpacking = Unpacker(path, splitter) if dataset.gzip else splitter
        for reads, _ in enumerate(walk(unpacking, path, size, headers_only=not streamed)):
            if not whole and (sum(map(len, samples)) >= _STUDIED_MEMBERS or reads > most_reads):
                break
    return [[(name, member_bytes) for _, _, member_bytes, name in sample] for sample in samples]


def _kinds_in(groups: list[Group]) -> set[MemberKind]:
    return {MemberKind.of(name) for group in groups for name, _ in group}


def _ends_unlike(first_groups: list[Group], path: str, size: int) -> bool:
    """Whether the last members are all of other kinds than the first, as when all captions follow all photos."""
    end = store.read_at(path, max(0, size - _LOOKED_AT_BYTES) // BLOCK * BLOCK, _LOOKED_AT_BYTES + BLOCK)
    blocks = (end[at : at + BLOCK] for at in range(0, len(end), BLOCK))
    names = [name_in(block) for block in blocks if size_in(block) and block[156:157] in b"0\0"][-_MOST_VIEWS:]
    if names:
        return _kinds_in(first_groups).isdisjoint(map(MemberKind.of, names))
    # The last member is a large one.
    return max(member_bytes for group in first_groups for _, member_bytes in group) < _LOOKED_AT_BYTES / 2


def _is_unordered(groups: list[Group], main: MemberKind) -> bool:
    mains = [[name for name, _ in group if MemberKind.of(name) == main] for group in groups]
    keys = {_key_of(name) for names in mains for name in names}

    def is_loose_part(name: bytes) -> bool:
        kind = MemberKind.of(name)
        return kind.suffix in _LABELS or kind.has_role != main.has_role or _key_of(name) in keys

    others = (group for group, own in zip(groups, mains, strict=True) if not own)
    loose = sum(all(is_loose_part(name) for name, _ in group) for group in others)
    return loose > _FEW * len(groups) or max(map(len, mains)) > _MOST_VIEWS


def _key_of(name: bytes) -> str:
    """What the names of one sample's members share, wherever they lie."""
    return _NOT_OF_THE_KEY.sub("", ROLE.sub("", name.decode(errors="replace").rpartition("/")[2].partition(".")[0]))


def _interpret(dataset: Dataset, options: SampleOptions) -> Dataset:
    if (main := dataset.reading.get("main")) is None:
        return dataset
    if main.suffix in _ARCHIVES:
        return dataset.with_unknown_sample(f"{dataset.files[0]} holds other archives. Unpack it, and name the folder")
    message = (
        f"WebDataset would misread {dataset.files[0]}, since it takes neighbouring members with one name up to the "
        f"first dot as a sample. Here a sample is a {main.suffix} member with its label, mask or second view. For "
        "WebDataset, give each sample a name without dots, and pack the members in order with tar --sort=name."
    )
    return replace(
        dataset,
        sample_is=f"a {main.suffix} member, with its share of the others",
        # Counted one by one, the samples of such a tar's start would cost too much or too little.
        sample_bytes=dataset.bytes // dataset.samples if dataset.uneven else None,
    ).with_notice(Code.TAR_ORDER, message)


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


#: A tar's neighbouring members whose names match up to the first dot.
FORMAT = Format(
    "webdataset",
    _recognizes,
    frozenset({".tar", ".tgz"}),
    claims=_is_empty,
    standing=_standing,
    examine=_examine,
    interpret=_interpret,
    outline=_outline,
    splitter=TarSplitter,
    may_be_gzipped=True,
    trailer=2 * END,
    write_shard=_write,
    shard_suffix=".tar",
    overhead_bytes=1792,
)
