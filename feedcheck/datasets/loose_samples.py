"""What one sample is among loose files: a file, a pair, a clip of frames, or a photo's cached copy."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from feedcheck.base.progress import Listener
from feedcheck.datasets import companions, loose, store
from feedcheck.datasets.file_list import Chunk, FileList
from feedcheck.datasets.formats import OPAQUE
from feedcheck.datasets.frames import unknown_if_frames
from feedcheck.datasets.likeness import thumbnail_of
from feedcheck.datasets.model import Companion, Damage, Dataset, SampleOptions
from feedcheck.datasets.paired_files import pairing_of
from feedcheck.datasets.sampling import in_groups
from feedcheck.runs.codes import Code

_COMPARED = 4
_NPY_OF_PIXELS = re.compile(rb"\x93NUMPY.*'descr': '\|u1'.*'shape': \((\d{1,9}), (\d{1,9}), 3\)", re.DOTALL)


def with_layout_understood(
    dataset: Dataset, own: Sequence[Chunk], arrays: Sequence[Chunk], options: SampleOptions, tell: Listener
) -> Dataset:
    """Takes a dataset whose plain companions are known, the files of its format, and all `.npy` files."""
    if copy := cached_copy_among(dataset.companions, dataset.files):
        if not options.format:
            return _of_cached_copies(dataset, copy, own, arrays, tell)
        photos = loose.describe(dataset.format, dataset.files, [], tell) or dataset
        return companions.with_companions(photos, [rule for rule in dataset.companions if rule != copy], tell)
    if options.fixes_sample or options.format == OPAQUE:
        return dataset
    if not options.whole_files and (unknown_sample := unknown_if_frames(dataset, tell)):
        return replace(dataset, unknown_sample=dataset.unknown_sample or unknown_sample)
    main = companions.without_companions(own, dataset.companions)
    if (pairing := pairing_of(main, tell)) is None:
        return dataset
    if pairing.files_a_sample == 1:
        said = f"one picture; if files like {pairing.example} make one together, give --sample-files with their number"
        return replace(dataset, sample_is=dataset.sample_is or said)
    message = (
        f"Files such as {pairing.example} are named alike, so they count as one sample. If each is a sample by itself, "
        "as in a folder for each class, give --sample-files 1."
    )
    firsts = companions.without_companions(main, pairing.rules)
    if not pairing.rules:
        dataset = in_groups(dataset, pairing.files_a_sample, f"files that are named alike, such as {pairing.example}")
    elif paired := loose.describe(dataset.format, FileList.shuffled(firsts), [], tell):
        # A rule that leads from a pair's second file to their mask would lead from the first to itself.
        rules = [rule for rule in dataset.companions if rule.of(paired.files[0]) != paired.files[0]]
        dataset = companions.with_companions(
            replace(paired, unknown_sample=dataset.unknown_sample), [*pairing.rules, *rules], tell
        )
    return dataset.with_notice(Code.PAIRED_FILES, message)


def _of_cached_copies(
    photos: Dataset, copy: Companion, own: Sequence[Chunk], arrays: Sequence[Chunk], tell: Listener
) -> Dataset:
    folders = {folder for folder, _ in own}
    files = FileList.shuffled([chunk for chunk in arrays if chunk[0] in folders])
    if (copies := loose.describe(OPAQUE, files, [], tell)) is None:
        return photos
    message = (
        f"Each photo has a decoded copy beside it, such as {copy.example}, which YOLO reads in its place. So the "
        "copies count, and the photos do not. If your loader reads the photos, give --format images."
    )
    labels = [rule for rule in photos.companions if rule != copy and rule.old_ending is not None]
    return companions.with_companions(copies, labels, tell).with_notice(Code.CACHED_COPIES, message)


def cached_copy_among(rules: Sequence[Companion], photos: Sequence[str]) -> Companion | None:
    """The rule that leads from each photo to an array of its own pixels. A depth map or a mask has another type."""
    for rule in rules:
        is_beside = rule.folders == ("/", "/") and not rule.old_ending and rule.new_ending == ".npy"
        if is_beside and all(_is_copy_of(rule.of(photo), photo) for photo in photos[:_COMPARED]):
            return rule
    return None


def _is_copy_of(array: str, photo: str) -> bool:
    with suppress(Damage):
        if (header := _NPY_OF_PIXELS.match(store.read_at(array, 0, 256))) and (thumbnail := thumbnail_of(photo)):
            # The copy is turned upright, which may swap its sides.
            return sorted(map(int, header.groups())) == sorted(thumbnail.size)
    return False
