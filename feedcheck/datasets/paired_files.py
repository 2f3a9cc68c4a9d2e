"""Files of one type that make a sample together though no word like "mask" says so, as rainy/1.png and clear/1.png do.

Class folders can have the same file names too, so the pictures, the sizes and the folders' names are weighed as well.
Where nothing shows that the files are separate, they count as one sample, which is the heavier reading.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import islice

import numpy as np

from feedcheck.base.progress import Listener
from feedcheck.datasets import store
from feedcheck.datasets.companions import below_common_folder, few_of, namesakes_of, rule_between, without_companions
from feedcheck.datasets.file_list import Chunk, count_of
from feedcheck.datasets.likeness import PicturePairs
from feedcheck.datasets.model import Companion, Damage
from feedcheck.datasets.names import (
    CLASS_NAME,
    PAIR_WORD,
    PICTURE_SUFFIXES,
    VIDEO_SUFFIXES,
    are_splits,
    are_views,
    names_suggest_one_sample,
    suffix_of,
)
from feedcheck.datasets.sizes import sizes_of

#: A sample has no more files than this. More folders side by side are classes.
_MOST_FILES = 16
#: A satellite has up to this many bands. A folder with more files is a class.
_MOST_IN_OWN_FOLDER = 13
#: So many pictures of different scenes may still be one sample, as a triplet is. More are of different classes.
_MOST_UNRELATED = 3
#: The size of such a file follows from its length or its shape, which the parts of one sample share.
_SIZED_BY_LENGTH = VIDEO_SUFFIXES | {".wav", ".npy", ".pt"}
_LEAST_SAMPLES, _LEAST_GROUPS, _COMPARED_GROUPS = 8, 3, 12
#: A pattern that fewer of the files follow is chance.
_NEARLY_ALL = 0.75
#: Parallel folders differ in their numbers of files by at most the first fraction, and usually by under the second.
_MOST_COUNT_GAP, _USUAL_COUNT_GAP = 0.1, 0.02
#: Rain, haze or darkness leave a photo's thumbnail this close to the clean one's.
_SAME_SCENE = 0.35
_COMPARED_BYTES = 1 << 20
_LAST_NUMBER = re.compile(r"(.*\D)(\d+)(\D*\.\w+)", re.DOTALL)


class _Reading(Enum):
    ONE_SAMPLE = auto()
    SEPARATE = auto()
    #: Many folders hold pictures of different scenes under the same numbers, as CIFAR's classes do.
    PROBABLY_CLASSES = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Pairing:
    #: It is 1 where like-named files are taken to be of different classes, though they might make one sample.
    files_a_sample: float
    #: One sample's files, for messages.
    example: str
    #: How each further file follows from a sample's first. It is empty if the names follow no single rule.
    rules: tuple[Companion, ...]


class _Folders:
    """The files by folder, and the folders by their parents."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._names: dict[str, list[bytes]] = defaultdict(list)
        self._children: dict[str, set[str]] = defaultdict(set)
        for folder, names in chunks:
            self._names[folder.rstrip("/")].append(names)
        for folder in self._names:
            while folder:
                folder, _, name = folder.rpartition("/")
                if name in self._children[folder]:
                    break
                self._children[folder].add(name)
        self._counts: dict[str, int] = {}

    def count_beside(self, path: str) -> int:
        if (folder := path.rpartition("/")[0]) not in self._counts:
            self._counts[folder] = sum(names.count(b"\0") for names in self._names.get(folder, ()))
        return self._counts[folder]

    def own_folder_of(self, path: str) -> list[str]:
        """The files beside it, if they are a few in one of many numbered folders, as in 0001/view1.jpg."""
        folder = path.rpartition("/")[0]
        parent, _, name = folder.rpartition("/")
        is_one_of_many = len(self._children[parent]) > _MOST_FILES and re.search(r"\d", name)
        if not is_one_of_many or CLASS_NAME.search(name) or not 1 < self.count_beside(path) <= _MOST_IN_OWN_FOLDER:
            return []
        return sorted(f"{folder}/{os.fsdecode(each)}" for each in b"".join(self._names[folder]).split(b"\0")[:-1])

    def numbered_parts_of(self, path: str) -> list[str]:
        """The files beside it that differ only in their last number, as case_7_0.png and case_7_1.png do, if few."""
        folder, _, name = path.rpartition("/")
        if not (match := _LAST_NUMBER.fullmatch(name)) or not re.search(r"\d", match[1]):
            return []
        pattern = re.compile(os.fsencode(rf"\x00({re.escape(match[1])}\d+{re.escape(match[3])})(?=\x00)"))
        found = (each for names in self._names[folder] for each in pattern.finditer(b"\0" + names))
        parts = sorted(f"{folder}/{os.fsdecode(each[1])}" for each in islice(found, _MOST_FILES + 1))
        return parts if 1 < len(parts) <= min(_MOST_FILES, self.count_beside(path) / _LEAST_SAMPLES) else []

    def near(self, path: str) -> Iterator[Chunk]:
        """The file's own folder, and those with about as many files whose paths differ from it in one part."""
        parts, own_count = path.split("/")[:-1], self.count_beside(path)
        folders = {"/".join(parts)}
        for depth in range(len(parts)):
            if len(siblings := self._children["/".join(parts[:depth])]) <= _MOST_FILES:
                folders |= {"/".join([*parts[:depth], name, *parts[depth + 1 :]]) for name in siblings}
        for folder in sorted(folders):
            if abs(self.count_beside(f"{folder}/") - own_count) <= _MOST_COUNT_GAP * own_count:
                yield folder, b"".join(self._names[folder])


def pairing_of(chunks: Sequence[Chunk], tell: Listener) -> Pairing | None:
    """Takes the files of one format. Gives None if each is a sample by itself."""
    few, folders, files = few_of(chunks), _Folders(chunks), count_of(chunks)
    by_labels: dict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for path in few:
        for group in _groups_of(path, folders):
            by_labels[_labels_of(group)].append(group)
    group_of: dict[str, list[str]] = {}
    classes = None
    for labels, groups in by_labels.items():
        distinct = list({group[0]: group for group in groups}.values())
        is_common = len(distinct) >= _LEAST_GROUPS and files >= _LEAST_SAMPLES * len(labels)
        if not is_common:
            continue
        reading = _reading_of(labels, distinct, folders, tell)
        are_most_files = len(groups) >= _NEARLY_ALL * len(few)
        # With no evidence the heavier reading holds, unless these are just a few of many classes.
        if reading is _Reading.ONE_SAMPLE or (reading is _Reading.UNKNOWN and are_most_files):
            group_of |= {path: group for group in groups for path in group}
        elif reading is _Reading.PROBABLY_CLASSES and are_most_files:
            classes = Pairing(1, _example_of(distinct[0]), ())
    found = [group_of[path] for path in few if path in group_of]
    if len(found) < len(few) / 2:
        return _numbered_parts(few, folders, tell) or _cameras(few, folders) or classes
    samples = sum(1 / len(group) for group in found) + len(few) - len(found)
    return Pairing(len(few) / samples, _example_of(found[0]), _rules_of(found, chunks))


def _numbered_parts(few: Sequence[str], folders: _Folders, tell: Listener) -> Pairing | None:
    """Finds channels or views, which end in the same numbers in every sample, unlike photos that are only counted."""
    by_numbers = defaultdict(list)
    for group in filter(None, map(folders.numbered_parts_of, few)):
        by_numbers[tuple(_LAST_NUMBER.sub(r"\2", os.path.basename(path)) for path in group)].append(group)
    groups = max(by_numbers.values(), key=len, default=[])
    if len(groups) < _NEARLY_ALL * len(few) or _compared_pictures(groups, tell)[0].differ_in_shape:
        return None
    return Pairing(len(groups[0]), _example_of(groups[0]), ())


def _cameras(few: Sequence[str], folders: _Folders) -> Pairing | None:
    """Finds the folders of several cameras. They hold equally many files, though each has names of its own."""
    firsts = [f"{folder}/" + os.fsdecode(min(names.split(b"\0")[:-1])) for folder, names in folders.near(few[0])]
    counts = list(map(folders.count_beside, firsts))
    if not 1 < len(firsts) <= _MOST_FILES or min(counts) < _LEAST_SAMPLES or not _are_as_many(counts):
        return None
    labels = _labels_of(firsts)
    are_cameras = len(set(labels)) == len(labels) and are_views(labels)
    return Pairing(len(firsts), _example_of(firsts), ()) if are_cameras else None


def _are_as_many(counts: Sequence[int]) -> bool:
    return max(counts) - min(counts) <= _USUAL_COUNT_GAP * max(counts)


def _example_of(group: Sequence[str]) -> str:
    main, *others = (below_common_folder(path, group) for path in group)
    return f"{main} with {' and '.join(others[:3])}"


def _groups_of(path: str, folders: _Folders) -> Iterator[list[str]]:
    """The file with its namesakes, for each single part of the path in which those may differ from it."""
    if whole_folder := folders.own_folder_of(path):
        yield whole_folder
        return
    own_folder, _, name = path.rpartition("/")
    by_depth, ended_name = defaultdict(list), os.fsencode(name) + b"\0"
    for folder, names in folders.near(path):
        if folder == own_folder:
            beside = list(islice(namesakes_of(path, [(folder, names)]), _MOST_FILES + 1))
            if 1 < len(beside) <= _MOST_FILES:
                yield sorted(beside)
            continue
        parts = zip(path.split("/"), folder.split("/"), strict=False)
        depth = next(at for at, (own, other) in enumerate(parts) if own != other)
        if names.startswith(ended_name) or b"\0" + ended_name in names:
            by_depth[depth].append(f"{folder}/{name}")
        elif len(others := list(islice(namesakes_of(path, [(folder, names)]), 2))) == 1:
            by_depth[depth] += others
    yield from (sorted([path, *others]) for others in by_depth.values())


def _labels_of(group: Sequence[str]) -> tuple[str, ...]:
    """What tells the files apart: their folders' names, or else the words of their own names that differ."""
    for parts in zip(*(path.split("/")[:-1] for path in group), strict=True):
        if len(set(parts)) > 1:
            return parts
    names = [re.split(r"[-_. ]|(?<=[a-zA-Z]{3})(?=\d)", path.rpartition("/")[2]) for path in group]
    shared = set(names[0]).intersection(*names)
    return tuple("_".join(word for word in words if word not in shared) for words in names)


def _reading_of(labels: Sequence[str], groups: list[list[str]], folders: _Folders, tell: Listener) -> _Reading:
    """Weighs the evidence, from the strongest to the weakest.

    First come pictures of one scene and a numbered folder for each sample. Then come the words in the folders' names,
    exact copies, and file names that are too particular to match by chance. Shapes, sizes and counts decide the rest.
    """
    compared = _compared_pictures(groups, tell)
    pictures, first = compared[0], groups[0]
    if any(each.are_alike(_SAME_SCENE) for each in compared):
        return _Reading.ONE_SAMPLE
    if folders.own_folder_of(first[0]) and not pictures.differ_in_shape:
        return _Reading.ONE_SAMPLE
    suggested = names_suggest_one_sample(labels)
    is_named_as_pair = suggested is None and len(labels) == 2 and any(map(PAIR_WORD.search, labels))
    if suggested or (is_named_as_pair and not pictures.differ_in_shape):
        return _Reading.ONE_SAMPLE
    if are_splits(labels) or all(_are_copies(*group[:2]) for group in groups[:_LEAST_GROUPS]):
        return _Reading.SEPARATE
    counts = [folders.count_beside(path) for path in first]
    # The same speakers say yes and no, so such classes share many names, but not all.
    are_uneven_classes = any(map(CLASS_NAME.search, labels)) and not _are_as_many(counts)
    if not are_uneven_classes and not _are_counted_off([group[0] for group in groups], folders):
        return _Reading.ONE_SAMPLE
    if suggested is False:
        return _Reading.SEPARATE
    has_own_folder = len(set(map(os.path.dirname, first))) == 1 and counts[0] == len(labels)
    if has_own_folder or pictures.match_in_size:
        return _Reading.ONE_SAMPLE
    if not _are_as_many(counts) or pictures.differ_in_shape or _differ_in_length(groups, tell):
        return _Reading.SEPARATE
    are_many_scenes = pictures.could_be_compared and len(labels) > _MOST_UNRELATED
    return _Reading.PROBABLY_CLASSES if are_many_scenes else _Reading.UNKNOWN


def _compared_pictures(groups: list[list[str]], tell: Listener) -> list[PicturePairs]:
    """Compares each of a group's first few pictures with the next. Of three, any two may be the ones that are alike."""
    few = groups[:_COMPARED_GROUPS] if suffix_of(groups[0][0]) in PICTURE_SUFFIXES else []
    size = len(groups[0])
    places = range(1 if size == 2 else min(size, _MOST_UNRELATED + 1))
    return [PicturePairs([(group[at], group[(at + 1) % size]) for group in few], tell) for at in places]


def _differ_in_length(groups: list[list[str]], tell: Listener) -> bool:
    """Whether the folders' files have the same range of sizes, and yet one's size says nothing of its namesake's."""
    if suffix_of(groups[0][0]) not in _SIZED_BY_LENGTH or len(groups) < _LEAST_SAMPLES:
        return False
    sizes = sizes_of([path for group in groups for path in group], [], tell).bytes
    if len(sizes) < sum(map(len, groups)):
        return False
    by_folder = np.log1p(sizes.reshape(len(groups), -1).T.astype(float))
    if by_folder.std(axis=1).min() < 0.01 or np.ptp(by_folder.mean(axis=1)) > np.log(2):
        return False
    return bool(np.median(np.corrcoef(by_folder)[np.triu_indices(len(by_folder), 1)]) < 0.6)


def _are_copies(path: str, other: str) -> bool:
    """Whether two files begin with the same bytes, as they do in a dataset that was enlarged by copying."""
    with suppress(Damage):
        return store.read_at(path, 0, _COMPARED_BYTES) == store.read_at(other, 0, _COMPARED_BYTES)
    return False


def _are_counted_off(paths: Sequence[str], folders: _Folders) -> bool:
    """Whether the files are simply numbered in turn. Only such names turn up in two classes by chance."""
    numbers = [re.findall(r"\d+", os.path.splitext(os.path.basename(path))[0]) for path in paths]
    if not all(numbers):
        return False
    # Numbers are matched from the end of the names. In patient_7919_0, it is not the last that names the sample.
    places = zip(*([int(digits[-18:]) for digits in reversed(each)] for each in numbers), strict=False)
    widest: int = max(max(place) - min(place) for place in places)
    return widest < 2 * max(map(folders.count_beside, paths))


def _rules_of(groups: list[list[str]], chunks: Sequence[Chunk]) -> tuple[Companion, ...]:
    """The rules that lead from every sample's first file to its others, if there are such."""
    main, *others = groups[0]
    rules = tuple(replace(rule, example=other) for other in others if (rule := rule_between(main, other)))
    if any([rule.of(first) for rule in rules] != rest for first, *rest in groups):
        return ()
    # Other parts of the tree may follow other rules, and their files would then each count as a whole sample.
    expected = count_of(chunks) / (1 + len(rules))
    return rules if abs(count_of(without_companions(chunks, rules)) / expected - 1) <= _MOST_COUNT_GAP else ()
