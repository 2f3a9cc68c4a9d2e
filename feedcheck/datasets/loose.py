"""Datasets of loose files, and what a sample is among them: a file, a pair, a clip, or a photo's cached copy."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from feedcheck.base.errors import InputError
from feedcheck.base.progress import Listener
from feedcheck.base.threads import map_small_calls
from feedcheck.datasets import companions, store
from feedcheck.datasets.file_list import Chunk, FileList, take_with_rest
from feedcheck.datasets.formats import OPAQUE
from feedcheck.datasets.frames import unknown_if_frames
from feedcheck.datasets.likeness import thumbnail_of
from feedcheck.datasets.model import Companion, Damage, Dataset, SampleOptions
from feedcheck.datasets.paired_files import pairing_of
from feedcheck.datasets.pictures import JPEG_END, check_whole
from feedcheck.datasets.sampling import in_groups
from feedcheck.datasets.sizes import COUNTING_S, sizes_of
from feedcheck.runs.codes import Code

_MOST_IN_RAM, _CHECKED_IMAGES = 400, 256
_COMPARED = 4
_NPY_OF_PIXELS = re.compile(rb"\x93NUMPY.*'descr': '\|u1'.*'shape': \((\d{1,9}), (\d{1,9}), 3\)", re.DOTALL)


def describe(
    format: str, files: Sequence[str], damaged: list[Damage], tell: Listener, most_s: float = COUNTING_S
) -> Dataset | None:
    sizes = sizes_of(files, damaged, tell, most_s)
    if not len(sizes.positions):
        return None
    exact, counted = sizes.examined == len(files), int(sizes.bytes.sum())
    if len(sizes.positions) < sizes.examined:
        files = take_with_rest(files, sizes.positions, sizes.examined)
    scale = len(files) / len(sizes.positions)
    distinct = sizes.distinct_bytes
    if not exact and not sizes.repeats and distinct == counted:
        # The sampled files showed no repeats. Their link counts still tell of hard links among the others.
        distinct = max(counted, round((sizes.bytes / sizes.links.clip(1)).sum() * scale))
    return Dataset(format, files, round(counted * scale), len(files), exact, distinct_bytes=distinct)


def without_cut_images(dataset: Dataset, damaged: list[Damage], tell: Listener, tolerant: bool) -> Dataset:
    """A JPEG that is cut short passes for a small one, which would lower the demand. So some are checked."""

    def damage_in(path: str) -> Damage | None:
        try:
            with store.opened(path, sparse=True) as file:
                file.seek(max(0, file.seek(0, 2) - 2))
                if file.read(2) != JPEG_END:
                    check_whole(store.contents(path), path)
        except Damage as damage:
            return damage
        return None

    found = map_small_calls(damage_in, dataset.files[:_CHECKED_IMAGES], "Checking images", tell)
    if not (cut := list(filter(None, found))) or len(cut) == len(dataset.files):
        return dataset
    if not tolerant and len(cut) > max(10, len(found) // 20):
        raise InputError(
            f"{cut[0]} So are {len(cut) - 1} more of {len(found)} checked: run feedcheck inspect --verify."
        )
    damaged += cut
    kept = take_with_rest(dataset.files, np.flatnonzero([each is None for each in found]), len(found))
    lost = int(sizes_of([damage.path for damage in cut], [], tell).bytes.sum())
    return replace(dataset, files=kept, bytes=dataset.bytes - lost, samples=len(kept))


def ram_sample(dataset: Dataset, limit_bytes: int, tell: Listener) -> list[bytes]:
    def contents(path: str) -> bytes:
        with suppress(Damage):
            return store.contents(path)
        return b""

    count = max(1, min(_MOST_IN_RAM, int(limit_bytes / dataset.mean_sample_bytes)))
    return list(filter(None, map_small_calls(contents, dataset.files[:count], "Copying samples to RAM", tell)))


def with_layout_understood(
    dataset: Dataset, own: Sequence[Chunk], arrays: Sequence[Chunk], options: SampleOptions, tell: Listener
) -> Dataset:
    """Takes a dataset whose plain companions are known, the files of its format, and all `.npy` files."""
    if copy := cached_copy_among(dataset.companions, dataset.files):
        if not options.format:
            return _of_cached_copies(dataset, copy, own, arrays, tell)
        photos = describe(dataset.format, dataset.files, [], tell) or dataset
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
    elif paired := describe(dataset.format, FileList.shuffled(firsts), [], tell):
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
    if (copies := describe(OPAQUE, files, [], tell)) is None:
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
