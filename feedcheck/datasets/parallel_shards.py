"""Sets of shards that are read side by side, each for one field of the same samples.

Lhotse has `recording.000000.tar` with `features.000000.tar`, and others keep `x.h5` with `y.h5`, or an LMDB of sharp
photos with one of blurred ones. Such sets have equally many samples, with the same keys or with different fields.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from feedcheck.base.progress import Listener
from feedcheck.datasets import shards
from feedcheck.datasets.companions import below_common_folder
from feedcheck.datasets.declaration import Outline
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.model import Damage, Dataset, SampleOptions, UnknownSample
from feedcheck.datasets.names import ROLE, family_of, names_suggest_one_sample
from feedcheck.datasets.sampling import in_groups
from feedcheck.runs.codes import Code

_MOST_SETS = 16
#: Two estimates of one number of samples differ by less than this fraction.
_ESTIMATE_GAP = 0.15


@dataclass
class _ShardSet:
    """Shards whose names differ only in their numbers."""

    dataset: Dataset
    #: Each shard's size, in the order of their names.
    sizes: dict[str, int]
    options: SampleOptions
    tell: Listener

    @property
    def first(self) -> str:
        return next(iter(self.sizes))

    @cached_property
    def outline(self) -> Outline:
        format, shard = format_named(self.dataset.format), (self.first, self.sizes[self.first])
        with suppress(Damage):
            if format.outline:
                return format.outline(self.dataset, *shard)
            if format.rows:
                row = next(format.rows(self.dataset, *shard, 1), None)
                return Outline.of_fields(row if isinstance(row, dict) else {})
            if format.shows_fields:
                return Outline.of_fields(dict(shards.first_fields(self.dataset, *shard, self.tell)))
        return Outline()

    @cached_property
    def count(self) -> tuple[int, bool]:
        """Its samples, and whether that is exact. Files of tokens have as many as they are long."""
        format = format_named(self.dataset.format)
        if format.holds_tokens:
            return sum(self.sizes.values()), True
        own = shards.describe(format, self.dataset.gzip, list(self.sizes), self.options, [], self.tell)
        return (own.samples, own.exact) if own else (0, True)


def with_parallel_sets_joined(dataset: Dataset, options: SampleOptions, tell: Listener) -> Dataset:
    """Makes one sample of the records that belong together. All sets are still read, and so cost what they should."""
    if options.sequence_length and not format_named(dataset.format).holds_tokens:
        return dataset  # Sets of text are packed into sequences by their bytes, and differ in their fields anyway.
    groups: list[list[_ShardSet]] = []
    for each in _sets_in(dataset, options, tell):
        if own := next((group for group in groups if _are_parallel(group[0], each)), None):
            own.append(each)
        else:
            groups.append([each])
    if not (joined := [group for group in groups if len(group) > 1]):
        return dataset
    records = sum(each.count[0] for group in groups for each in group)
    samples = sum(min(each.count[0] for each in group) for group in groups)
    if not format_named(dataset.format).holds_tokens and not dataset.sample_bytes:
        # An estimate from all shards together is poor where one set's records are far larger than another's.
        dataset = replace(dataset, samples=records)
    firsts = [each.first for each in joined[0]]
    names = " and ".join(below_common_folder(path, firsts) for path in firsts[:4])
    message = (
        f"{names} seem to hold different parts of the same samples, so a sample counts a record of each. If each "
        "record is a whole sample, give --sample-files 1."
    )
    sample_is = f"a record from each of {len(firsts)} sets of shards, like {names}"
    return in_groups(dataset, records / samples, sample_is).with_notice(Code.PARALLEL_SHARDS, message)


def unknown_beside_other_format(dataset: Dataset, others: Sequence[Dataset]) -> UnknownSample | None:
    """The sample is unknown if another format has just as many records, unless those are small or a converted copy."""
    for other in others:
        is_as_long = dataset.sharded and other.sharded and other.samples == dataset.samples > len(dataset.files)
        is_as_large = abs(other.bytes / dataset.bytes - 1) < _ESTIMATE_GAP
        is_copy = is_as_large or (dataset.image_feature and other.image_feature)
        if is_as_long and other.format != dataset.format and other.bytes > dataset.bytes / 10 and not is_copy:
            return UnknownSample(
                f"{dataset.files[0]} and {other.files[0]} belong to sets of {other.samples:,} records each, which may "
                f"be parts of the same samples. If only the first is read, give --format {dataset.format}"
            )
    return None


def _sets_in(dataset: Dataset, options: SampleOptions, tell: Listener) -> list[_ShardSet]:
    """Groups shards by their paths without the numbers. If that fails, folders' numbers count, as for two cameras."""
    sizes = sorted(zip(dataset.files, dataset.shard_sizes or (), strict=True))
    for folder_numbers in (r"\d+", "^$"):
        sets: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        for path, size in sizes:
            sets[re.sub(folder_numbers, "#", os.path.dirname(path)), family_of(path)][path] = size
        if 1 < len(sets) <= _MOST_SETS:
            return [_ShardSet(dataset, own, options, tell) for own in sets.values()]
    return []


def _are_parallel(one: _ShardSet, other: _ShardSet) -> bool:
    if not _look_parallel(one.outline, other.outline, _labels_of([one.first, other.first])):
        return False
    (count, exact), (other_count, other_exact) = one.count, other.count
    # Shards with the same keys belong together even if a few samples lack a part.
    gap = 0 if exact and other_exact and not one.outline.keys else _ESTIMATE_GAP
    return count > 1 and abs(count - other_count) <= gap * count


def _labels_of(paths: Sequence[str]) -> list[str]:
    """The words in each path that the other lacks."""
    words = [re.split(r"[-_./]", path) for path in paths]
    return ["_".join(word for word in own if not all(word in each for each in words)) for own in words]


def _look_parallel(one: Outline, other: Outline, labels: Sequence[str]) -> bool:
    suggested = names_suggest_one_sample(labels)
    if suggested or len({bool(ROLE.search(label)) for label in labels}) > 1:
        return True
    if not one.keys or not other.keys:
        return one.main_field != other.main_field
    if len(one.keys & other.keys) < min(len(one.keys), len(other.keys)) / 2:
        return False
    # Two whole datasets may both number their samples from 0.
    return one.main_field != other.main_field or (suggested is None and not (one.has_labels and other.has_labels))
