"""Videos that were unpacked into a picture for each frame. Their sample is a clip, whose length only the user knows."""

import os
import re
from collections.abc import Iterable, Sequence

from feedcheck.base.progress import Listener
from feedcheck.base.threads import map_in_threads
from feedcheck.datasets import store
from feedcheck.datasets.companions import below_common_folder
from feedcheck.datasets.likeness import PicturePairs
from feedcheck.datasets.model import Dataset, UnknownSample
from feedcheck.datasets.names import CLASS_NAME, PICTURE_SUFFIXES, VIDEO_WORD, suffix_of

_LOOKED_AT = 12
#: Frames are often kept at a fraction of the video's rate, under their original numbers.
_STEPS = (1, 2, 5, 10)
#: Neighbouring frames have thumbnails this close. Two photos of one class do not.
_NEXT_FRAME = 0.1
_NUMBERED = re.compile(r"(.*?)(\d{1,18})(\D*)", re.DOTALL)
#: The tools for action recognition name frames like this, and count from 1.
_EXTRACTED_NAME = re.compile(r"(img|image)_\d{5}\.jpg")


def unknown_if_frames(dataset: Dataset, tell: Listener) -> UnknownSample | None:
    """Asks what a sample is, if the files are numbered in series and their names or their pictures are a video's."""
    few = list(dataset.files[:_LOOKED_AT])
    if suffix_of(few[0]) not in PICTURE_SUFFIXES | {".npy", ".dcm"}:
        return None
    neighbours = map_in_threads(_neighbour_of, few, "Looking for frames", tell)
    pairs = [(path, other) for path, other in zip(few, neighbours, strict=True) if other]
    folders = {os.path.dirname(path) for path in few}
    # One folder of frames with a label for each is a dataset for detection, which takes them one by one.
    if len(pairs) < 0.75 * len(few) or (dataset.companions and len(folders) == 1):
        return None
    question = clip_question(f"{pairs[0][0]} and its neighbours")
    are_classes = _most(CLASS_NAME.search(os.path.basename(folder)) for folder in folders)
    if suffix_of(few[0]) == ".dcm" and len(folders) > 1 and not are_classes:
        return question
    pictures = PicturePairs([pair for pair in pairs if suffix_of(pair[0]) in PICTURE_SUFFIXES], tell)
    if pictures.differ_in_shape or not (_are_named_as_frames(few) or pictures.are_alike(_NEXT_FRAME)):
        return None
    return question


def clip_question(files: str) -> UnknownSample:
    return UnknownSample(
        f"{files} look like the frames of a video, or the slices of a scan",
        "If a sample is a clip or a volume, give --sample-files with its number of frames. If it is one frame, give "
        "--sample-files 1. Or give --sample-size with the stored bytes of one sample",
    )


def _renumbered(path: str, number: int | None = None, step: int = 0) -> str | None:
    """The name that the file would have with another last number, or None if it has no number."""
    folder, name = os.path.split(path)
    stem, suffix = os.path.splitext(name)
    if not (match := _NUMBERED.fullmatch(stem)):
        return None
    start, digits, end = match.groups()
    number = int(digits) + step if number is None else number
    return os.path.join(folder, f"{start}{number:0{len(digits)}}{end}{suffix}")


def _neighbour_of(path: str) -> str | None:
    names = (_renumbered(path, step=sign * step) for step in _STEPS for sign in (1, -1))
    return next((name for name in names if name and store.exists(name)), None)


def _are_named_as_frames(paths: Sequence[str]) -> bool:
    """Of the folders above the data only the last counts, since /mnt/video may hold anything."""
    above = paths[0].removesuffix(below_common_folder(paths[0], paths)).rstrip("/")
    below = [below_common_folder(path, paths).split("/") for path in paths]
    if _most(VIDEO_WORD.search("/".join(parts)) for parts in below):
        return True
    if all(len(parts) == 1 for parts in below):
        return bool(VIDEO_WORD.search(os.path.basename(above)))
    if any(len(parts) == 1 for parts in below) or _most(CLASS_NAME.search(parts[-2]) for parts in below):
        return False
    if not _most(_starts_anew(path) for path in paths):
        return False
    in_class_folders = _most(len(parts) > 2 and re.search(r"\d", parts[-2]) for parts in below)
    has_extracted_names = _most(_EXTRACTED_NAME.fullmatch(parts[-1]) for parts in below)
    from_one = has_extracted_names and not store.exists(_renumbered(paths[0], 0) or "")
    return bool(in_class_folders or from_one or VIDEO_WORD.search(os.path.basename(above)))


def _starts_anew(path: str) -> bool:
    """Whether the numbers in this file's folder begin at the beginning, as each video's do."""
    return any(store.exists(_renumbered(path, number) or "") for number in (0, 1))


def _most(answers: Iterable[object]) -> bool:
    truths = list(map(bool, answers))
    return sum(truths) > len(truths) / 2
