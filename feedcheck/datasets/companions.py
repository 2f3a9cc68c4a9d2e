"""Samples of several files: a photo with its mask, caption or label file, beside it or in a parallel folder.

A few samples are looked up by name among all files. A rule that leads from most of them to another file is then taken
to hold for all.
"""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from feedcheck.base.progress import Listener
from feedcheck.datasets.file_list import Chunk, FileList
from feedcheck.datasets.model import Companion, Dataset
from feedcheck.datasets.names import suffix_of
from feedcheck.datasets.sizes import COUNTING_S, sizes_of

_LOOKED_UP, _MOST_COMPANIONS = 24, 8
#: Photos with nothing in them have no label file, so a rule need hold for only this share.
_ENOUGH = 1 / 3
#: Two files of one type belong together only if such a word tells them apart. `Cat/1.jpg` and `Dog/1.jpg` do not.
_ROLE = re.compile(
    r"mask|label|annot|segm|(?<![a-z])(seg|gt|lr|ann|targets?|right|noisy|flow|normals?|matte|alpha)(?![a-z])|"
    r"gtfine|gtcoarse|ground.?truth|depth|disparity|trimap|panoptic|conditioning",
    re.IGNORECASE,
).search
#: Checksums and indexes are named after each file too, but no loader opens them.
_NOT_OPENED = frozenset(
    {".md5", ".sha1", ".sha256", ".sha512", ".crc", ".sig", ".bak", ".old", ".tmp", ".part", ".lock"}
)
_LAST_WORD = re.compile(r"[-_.][^-_.]*[a-zA-Z][^-_.]*$")


def companions_of(own: Sequence[Chunk], everything: dict[str, list[Chunk]]) -> tuple[Companion, ...]:
    """Takes the files of one format, and all files by their suffixes."""
    few = list(FileList.shuffled(own[:: max(1, len(own) // 256)])[:_LOOKED_UP])
    opened = {suffix: chunks for suffix, chunks in everything.items() if suffix not in _NOT_OPENED}
    if len(opened) == 1 and not any(map(_ROLE, few)):
        return ()
    chunks = [chunk for each in opened.values() for chunk in each]
    suffixes, votes, examples = set(map(suffix_of, few)), Counter[Companion](), dict[Companion, str]()
    for path in few:
        group = _group_of(path, chunks)
        main = min((each for each in group if suffix_of(each) in suffixes), key=lambda each: _rank(each, group))
        rules = {rule: other for other in group if other != main and (rule := _rule_from(main, other))}
        votes.update(rules.keys())
        examples |= rules
    common = (rule for rule, count in votes.most_common(_MOST_COMPANIONS) if count >= max(3, _ENOUGH * len(few)))
    return tuple(replace(rule, example=examples[rule]) for rule in common)


def _group_of(path: str, chunks: Sequence[Chunk]) -> list[str]:
    """The file, and those that are named like it and could belong with it."""
    own_folder, _, own_name = path.rpartition("/")
    stem = os.path.splitext(own_name)[0]
    beside = b"".join(blob for folder, blob in chunks if folder == own_folder)
    if not re.search(r"\d", stem) and 1 < beside.count(b"\0") <= 1 + _MOST_COMPANIONS:
        # Each sample has a folder of its own, as in 0001/image.jpg and 0001/mask.png.
        return [f"{own_folder}/{os.fsdecode(name)}" for name in beside.split(b"\0")[:-1]]
    # Cityscapes has x_leftImg8bit.png beside x_gtFine_labelIds.png. Without a number, the rest would name no sample.
    key = shorter if re.search(r"\d", shorter := _LAST_WORD.sub("", stem)) else stem
    start = os.fsencode(key)
    pattern = re.compile(rb"\0(" + re.escape(start) + rb"[-_.][^\0]*)")
    named = (
        f"{folder}/{os.fsdecode(name)}"
        for folder, blob in chunks
        if start in blob
        for name in pattern.findall(b"\0" + blob)
    )
    return [path, *(other for other in named if _rule_from(path, other) or _rule_from(other, path))]


def _rank(path: str, group: Sequence[str]) -> tuple[bool, bool, str]:
    """The main file is the one whose name marks no role, and else the photo."""
    return bool(_ROLE(_below_common_folder(path, group))), suffix_of(path) not in (".jpg", ".jpeg"), path


def _rule_from(main: str, other: str) -> Companion | None:
    (*folders, name), (*other_folders, other_name) = main.split("/"), other.split("/")
    old, new = _differing(folders, other_folders)
    stem = os.path.splitext(name)[0]
    if other_name.startswith(f"{name}."):
        rule = Companion((old, new), None, other_name.removeprefix(name))
    else:
        shared = stem if re.match(re.escape(stem) + "[-_.]", other_name) else _LAST_WORD.sub("", stem)
        shared = shared if other_name.startswith(shared) or old != new else ""
        rule = Companion((old, new), stem.removeprefix(shared), other_name.removeprefix(shared))
    has_role = _ROLE(new + rule.new_ending) and not _ROLE(old + (rule.old_ending or ""))
    return rule if (has_role or suffix_of(name) != suffix_of(other_name)) and rule.of(main) == other else None


def _differing(folders: list[str], others: list[str]) -> tuple[str, str]:
    """The parts of two folders' paths that are left when their common start and end are taken away."""
    if folders == others:
        return "/", "/"
    start = _shared_length(folders, others)
    end = _shared_length(folders[start:][::-1], others[start:][::-1])
    # Where one folder lies within the other, their parent is needed to find the place.
    start -= len(folders) - end == start
    old, new = ("/" + "".join(f"{part}/" for part in each[start : len(each) - end]) for each in (folders, others))
    return old, new


def _shared_length(*lists: list[str]) -> int:
    return sum(1 for _ in takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False)))


def _below_common_folder(path: str, paths: Sequence[str]) -> str:
    return "/".join(path.split("/")[_shared_length(*(each.split("/")[:-1] for each in paths)) :])


def without_companions(own: Sequence[Chunk], companions: Sequence[Companion]) -> list[Chunk]:
    """Masks are images too, but no samples."""
    kept = []
    for folder, blob in own:
        here = (each for each in companions if each.folders[1] in f"{folder}/" and _is_below_target(folder, each))
        if endings := tuple(os.fsencode(each.new_ending) for each in here):
            blob = b"".join(name + b"\0" for name in blob.split(b"\0")[:-1] if not name.endswith(endings))
        if blob:
            kept.append((folder, blob))
    return kept


def _is_below_target(folder: str, companion: Companion) -> bool:
    """The companions' folder may have a name that also occurs above the main files' folder."""
    old, new = companion.folders
    path = f"{folder}/"
    return old == new or path.rfind(new) + len(new) > path.rfind(old) + len(old) * (old in path)


@dataclass(frozen=True)
class _Paths(Sequence[str]):
    """Each file's companion, with no list of millions of them."""

    files: Sequence[str]
    companion: Companion

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(self.companion.of, self.files[index]))
        return self.companion.of(self.files[index])


def with_companions(dataset: Dataset, companions: Sequence[Companion], tell: Listener) -> Dataset:
    """Adds their bytes."""
    for companion in companions:
        sizes = sizes_of(_Paths(dataset.files, companion), [], tell, COUNTING_S / len(companions))
        scale, always = len(dataset.files) / sizes.examined, len(sizes.positions) == len(dataset.files)
        dataset = replace(
            dataset,
            bytes=dataset.bytes + round(scale * int(sizes.bytes.sum())),
            distinct_bytes=(dataset.distinct_bytes or 0) + sizes.distinct_bytes,
            exact=dataset.exact and scale == 1,
            companions=(*dataset.companions, replace(companion, always=always)),
            companion_files=dataset.companion_files + round(scale * (sizes.examined - sizes.missing)),
        )
    return replace(dataset, sample_is=_example(dataset)) if companions else dataset


def _example(dataset: Dataset) -> str:
    paths = [dataset.files[0], *(companion.of(dataset.files[0]) for companion in dataset.companions)]
    main, *others = (_below_common_folder(path, paths) for path in paths)
    return f"{len(paths)} files, like {main} with {' and '.join(others)}"


def existing_paths(path: str, companions: Sequence[Companion]) -> list[str]:
    """A sample's files, for a framework that cannot skip one. Another sample's stands in for one that is missing."""
    own = ((each, each.of(path)) for each in companions)
    return [path, *(other if each.always or os.path.exists(other) else each.example for each, other in own)]
