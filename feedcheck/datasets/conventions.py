"""What the names in one folder say of it: which part is held out, which is bookkeeping, and what cannot be read."""

import re
from collections.abc import Sequence

from feedcheck.datasets.model import UnknownSample
from feedcheck.datasets.names import IMAGE_SUFFIXES, LIST_SUFFIXES, LOOSE_SUFFIXES, STRAY_SUFFIXES, suffix_of

_TRAIN, _HELD_OUT = "train|training", "val|valid|validation|test|testing|eval|dev"
#: A folder is the word alone, as in `val2017`. A shard has it beside a number, as in `imagenet-val-0001.tar`.
_ALONE = r"^({0})\d*$|(^|[-_.])({0})([-_.]|\.tfrecords?-)\d+"
#: In the name of an archive it may stand anywhere, as in `photos_img_val.tar`.
_ANYWHERE = r"(?<![a-z])({0})(?![a-z])"
#: What Spark, Dask and Delta Lake write beside a table's parts, and what Hugging Face and LMDB write beside theirs.
_BOOKKEEPING = frozenset({"_metadata", "_common_metadata", "_SUCCESS", "_temporary", "_delta_log"}) | {
    "state.json",
    "dataset_info.json",
    "dataset_dict.json",
    "lock.mdb",
}
#: What Hugging Face derives from a dataset, and keeps beside it.
_DERIVED = re.compile(r"(cache-.*|indices)\.arrow").fullmatch


def without_bookkeeping(names: list[str]) -> list[str]:
    present = set(names)
    # In a Hugging Face hub cache, the snapshots link to the blobs, and only they have the files' real names.
    left_out = _BOOKKEEPING | ({"blobs", "refs"} if {"blobs", "snapshots"} <= present else set())
    if any(name.endswith(".arrow") and not _DERIVED(name) for name in names):
        left_out |= set(filter(_DERIVED, names))
    if "index.json" in present and any(name.endswith(".mds") or name.startswith("chunk-") for name in names):
        left_out |= {"index.json"}
    left_out |= {name for name in names if name.endswith(".idx") and name.removesuffix("idx") + "bin" in present}
    return [name for name in names if name not in left_out]


def held_out_among(folder: str, names: Sequence[str]) -> set[str]:
    """Names the validation and test data among these. Training does not read it, and its samples may differ."""
    if re.search(_ALONE.format(_TRAIN), folder.rpartition("/")[2], re.IGNORECASE):
        return set()

    def having(words: str, other_words: str) -> set[str]:
        anywhere, alone = (re.compile(each.format(words), re.IGNORECASE) for each in (_ANYWHERE, _ALONE))
        suffixes = {name: suffix_of(name) for name in filter(anywhere.search, names)}

        def has_twin(name: str) -> bool:
            """`val_images` has one in `train_images`. The class `test_tube` has none in `bullet_train`."""
            return any(anywhere.sub(word, name.lower()) in lowered for word in other_words.split("|"))

        lowered = set(map(str.lower, names)) if suffixes else set()
        return {
            name
            for name, suffix in suffixes.items()
            if suffix not in IMAGE_SUFFIXES
            and suffix not in LIST_SUFFIXES
            and (alone.search(name) or has_twin(name) or (suffix and suffix not in LOOSE_SUFFIXES))
        }

    if not (training := having(_TRAIN, _HELD_OUT)):
        return set()
    held_out, suffixes = having(_HELD_OUT, _TRAIN) - training, set(map(suffix_of, training))
    # A train.py or a train.csv is no training part. It stands only against its own kind.
    return {name for name in held_out if suffix_of(name) in suffixes} if suffixes <= STRAY_SUFFIXES else held_out


def unknown_sample_in(folder: str, names: Sequence[str]) -> UnknownSample | None:
    """Why the files below this folder do not show what a sample is."""
    if "_delta_log" in names:
        return UnknownSample(
            f"{folder} is a Delta table, and its files may include versions that were overwritten. "
            "A list of its current files would do as DATA"
        )
    if "meta" in names and "data" in names and "videos" in names:
        return UnknownSample(
            f"{folder} is laid out as LeRobot data, whose sample is a frame of each of several videos and a row"
        )
    return None
