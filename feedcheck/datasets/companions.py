"""Samples of several files: a photo with its mask, caption or label file, beside it or in a parallel folder.

A few samples are looked up by name among all files. A rule that leads from most of them to another file is then taken
to hold for all.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product, takewhile
from typing import Any

from feedcheck.base.progress import Listener
from feedcheck.datasets import store
from feedcheck.datasets.file_list import Chunk, FileList
from feedcheck.datasets.model import Companion, Dataset
from feedcheck.datasets.names import ROLE, suffix_of
from feedcheck.datasets.sizes import COUNTING_S, sizes_of

_LOOKED_UP, _MOST_COMPANIONS = 24, 8
#: Photos with nothing in them have no label file, so a rule need hold for only this fraction.
_ENOUGH = 1 / 3
#: Checksums and indexes are named after each file too, but no loader opens them.
_NOT_OPENED = frozenset(
    {".md5", ".sha1", ".sha256", ".sha512", ".crc", ".sig", ".bak", ".old", ".tmp", ".part", ".lock"}
)
_LAST_WORD = re.compile(r"[-_.][^-_.]*[a-zA-Z][^-_.]*$")
#: The words before a name's number, as in `mask_0001`.
_FIRST_WORDS = re.compile(r"^[-_a-zA-Z]+(?=\d)")
#: What may follow the shared part of two names. Super-resolution data has 0001.png beside 0001x2.png.
_AFTER_SHARED = r"(?:[-_.]|x\d)"
#: Loaders such as YOLO's are given this folder, and find the labels beside it by themselves.
_PICTURE_FOLDERS = ("images", "imgs", "JPEGImages")
_NNUNET_CHANNEL = re.compile(r"((?:.*/)?imagesTr/[^/]+)_\d{4}(\.[a-z.]+)")
_LABEL_SUFFIXES = (".txt", ".png", ".xml", ".json", ".jpg", ".npy")


def companions_of(own: Sequence[Chunk], everything: dict[str, list[Chunk]]) -> tuple[Companion, ...]:
    """Finds the companions of `own`, the files of one format, among `everything`, which has all files by suffix."""
    few = few_of(own)
    if labels := _nnunet_labels_of(few):
        return (labels,)
    opened = {suffix: chunks for suffix, chunks in everything.items() if suffix not in _NOT_OPENED}
    if len(opened) == 1 and not any(map(ROLE.search, few)):
        return ()
    chunks = [chunk for each in opened.values() for chunk in each]
    suffixes, votes, examples = set(map(suffix_of, few)), Counter[Companion](), dict[Companion, str]()
    mains = dict.fromkeys(_main_of(_group_of(path, chunks), suffixes) for path in few)
    for main in mains:
        rules = {
            rule: other for other in _group_of(main, chunks) if other != main and (rule := _rule_from(main, other))
        }
        votes.update(rules.keys())
        examples |= rules
    return _common(votes, examples, len(mains))


def _nnunet_labels_of(paths: Sequence[str]) -> Companion | None:
    """nnU-Net numbers the channels of a scan, but not its labels. Those go with the first channel."""
    for match in filter(None, map(_NNUNET_CHANNEL.fullmatch, paths)):
        start, suffix = match.groups()
        rule = Companion(("/imagesTr/", "/labelsTr/"), os.path.splitext(f"_0000{suffix}")[0], suffix)
        if store.exists(example := rule.of(f"{start}_0000{suffix}")):
            return replace(rule, example=example)
    return None


def companions_outside(own: Sequence[Chunk]) -> tuple[Companion, ...]:
    """Finds companions in a folder such as `labels`, where the user has named only the `images` beside it."""
    few, votes, examples = few_of(own), Counter[Companion](), dict[Companion, str]()
    folders = few[0].split("/")[:-1]
    if not (depths := [at for at, name in enumerate(folders) if name in _PICTURE_FOLDERS]):
        return ()
    with suppress(OSError):
        beside = os.listdir("/".join([*folders[: depths[-1]], "."]))
        for name, suffix in product(sorted(filter(ROLE.fullmatch, beside)), _LABEL_SUFFIXES):
            rule = Companion((f"/{folders[depths[-1]]}/", f"/{name}/"), "", suffix)
            for other in filter(os.path.isfile, {rule.of(path) for path in few} - set(few)):
                votes[rule], examples[rule] = votes[rule] + 1, other
    return _common(votes, examples, len(few))


def few_of(chunks: Sequence[Chunk]) -> list[str]:
    """Picks a few files at random, from all parts of the tree."""
    return list(FileList.shuffled(chunks[:: max(1, len(chunks) // 256)])[:_LOOKED_UP])


def _common(votes: Counter[Companion], examples: dict[Companion, str], looked_up: int) -> tuple[Companion, ...]:
    common = (rule for rule, count in votes.most_common(_MOST_COMPANIONS) if count >= max(3, _ENOUGH * looked_up))
    return tuple(replace(rule, example=examples[rule]) for rule in common)


def _group_of(path: str, chunks: Sequence[Chunk]) -> list[str]:
    """The file, and those that are named like it and could belong with it."""
    if own_folder := _own_folder_of(path, chunks):
        return own_folder
    related = (other for other in namesakes_of(path, chunks) if _rule_from(path, other) or _rule_from(other, path))
    return [path, *related]


def _own_folder_of(path: str, chunks: Sequence[Chunk]) -> list[str]:
    """The files beside it, if each sample has a folder of its own, as in 0001/image.jpg and 0001/mask.png."""
    own_folder, _, own_name = path.rpartition("/")
    if re.search(r"\d", os.path.splitext(own_name)[0]):
        return []
    beside = b"".join(blob for folder, blob in chunks if folder == own_folder)
    if not 1 < beside.count(b"\0") <= 1 + _MOST_COMPANIONS:
        return []
    return [f"{own_folder}/{os.fsdecode(name)}" for name in beside.split(b"\0")[:-1]]


def namesakes_of(path: str, chunks: Sequence[Chunk]) -> Iterable[str]:
    """The files whose names or folder mark the same sample as this one's, itself among them."""
    if own_folder := _own_folder_of(path, chunks):
        return own_folder
    # Cityscapes has x_leftImg8bit.png beside x_gtFine_labelIds.png. Without a number, the rest would name no sample.
    key = os.path.splitext(path.rpartition("/")[2].removesuffix(".gz"))[0]
    while (shorter := _LAST_WORD.sub("", key)) != key and re.search(r"\d", shorter):
        key = shorter
    return _named_with(_FIRST_WORDS.sub("", key), chunks)


def _named_with(key: str, chunks: Sequence[Chunk]) -> Iterator[str]:
    """The files whose names have this key after their first words, if they have any."""
    pattern = re.compile(os.fsencode(re.escape(key) + _AFTER_SHARED + r"[^\0]*"))
    for folder, blob in chunks:
        for match in pattern.finditer(blob):
            name = os.fsdecode(blob[blob.rfind(b"\0", 0, match.start()) + 1 : match.end()])
            if _FIRST_WORDS.sub("", name).startswith(key):
                yield f"{folder}/{name}"


def _main_of(group: Sequence[str], suffixes: set[str]) -> str:
    """Picks a sample's main file. It has one of these suffixes, and is preferably a JPEG not named as a mask."""

    def rank(path: str) -> tuple[bool, bool, str]:
        return bool(ROLE.search(below_common_folder(path, group))), suffix_of(path) not in (".jpg", ".jpeg"), path

    return min((path for path in group if suffix_of(path) in suffixes), key=rank)


def _rule_from(main: str, other: str) -> Companion | None:
    """The rule between two files that plainly belong together, since a role or their types tell them apart."""
    if (rule := rule_between(main, other)) is None:
        return None
    own_words = rule.folders[0] + rule.starts[0] + (rule.old_ending or "")
    has_role = ROLE.search(rule.folders[1] + rule.starts[1] + rule.new_ending) and not ROLE.search(own_words)
    is_another_type = suffix_of(main) != suffix_of(other) and not any(rule.starts)
    return rule if has_role or is_another_type else None


def rule_between(main: str, other: str) -> Companion | None:
    """How the second path follows from the first, if a `Companion` can say it."""
    *folders, name = main.split("/")
    *other_folders, other_name = other.split("/")
    old, new = _differing(folders, other_folders)
    starts = _first_words_of(name), _first_words_of(other_name)
    if starts[0] == starts[1]:
        starts = ("", "")
    name, other_name = name.removeprefix(starts[0]), other_name.removeprefix(starts[1])
    stem = os.path.splitext(name)[0]
    if other_name.startswith(f"{name}."):
        rule = Companion((old, new), None, other_name.removeprefix(name), starts)
    else:
        shared = stem if re.match(re.escape(stem) + _AFTER_SHARED, other_name) else _LAST_WORD.sub("", stem)
        shared = shared if other_name.startswith(shared) or old != new else ""
        rule = Companion((old, new), stem.removeprefix(shared), other_name.removeprefix(shared), starts)
    return rule if rule.of(main) == other else None


def _first_words_of(name: str) -> str:
    return match[0] if (match := _FIRST_WORDS.match(name)) else ""


def _differing(folders: list[str], others: list[str]) -> tuple[str, str]:
    """The parts of two folders' paths that are left when their common start and end are taken away."""
    if folders == others:
        return "/", "/"
    start = _shared_length(folders, others)
    end = _shared_length(folders[start:][::-1], others[start:][::-1])
    # Where one folder lies within the other, their parent is needed to find the place.
    if start + end == len(folders):
        start -= 1
    old, new = ("/" + "".join(f"{part}/" for part in each[start : len(each) - end]) for each in (folders, others))
    return old, new


def _shared_length(*lists: list[str]) -> int:
    """How many items all the lists have in common at their start."""
    return sum(1 for _ in takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False)))


def below_common_folder(path: str, paths: Sequence[str]) -> str:
    return "/".join(path.split("/")[_shared_length(*(each.split("/")[:-1] for each in paths)) :])


def without_companions(own: Sequence[Chunk], companions: Sequence[Companion]) -> list[Chunk]:
    """Takes the companions out of a format's files. A mask is an image too, but it is not a sample."""
    kept = []
    for folder, blob in own:
        for each in companions:
            if _holds_companions(folder, each):
                start, ending = os.fsencode(each.starts[1]), os.fsencode(each.new_ending)
                names = blob.split(b"\0")[:-1]
                mains = (name for name in names if not (name.endswith(ending) and name.startswith(start)))
                blob = b"".join(name + b"\0" for name in mains)
        if blob:
            kept.append((folder, blob))
    return kept


def _holds_companions(folder: str, companion: Companion) -> bool:
    """Whether this folder holds such companions. In a path like /masks/set/images, the later name decides."""
    path = f"/{folder}/"
    main_end, own_end = (path.rfind(part) + len(part) if part in path else 0 for part in companion.folders)
    return own_end > main_end or companion.folders[0] == companion.folders[1]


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
    """Gives the dataset with these companions, whose files and bytes count towards it."""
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
    whole = (path for path in dataset.files[:_LOOKED_UP] if all(store.exists(x.of(path)) for x in dataset.companions))
    first = next(whole, dataset.files[0])
    paths = [first, *(companion.of(first) for companion in dataset.companions)]
    main, *others = (below_common_folder(path, paths) for path in paths)
    return f"{len(paths)} files, like {main} with {' and '.join(others)}"


def existing_paths(path: str, companions: Sequence[Companion]) -> list[str]:
    """Lists a sample's files, for a framework that cannot skip one. A missing one is replaced by another sample's."""
    own = ((each, each.of(path)) for each in companions)
    return [path, *(other if each.always or os.path.exists(other) else each.example for each, other in own)]
