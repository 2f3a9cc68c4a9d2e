"""Sorts what a job read into kinds of file, and keeps those that matter to the storage."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from feedcheck.experiments.watch.recording.capture import Capture
from feedcheck.experiments.watch.recording.mapped_traffic import traffic_of_mappings
from feedcheck.experiments.watch.recording.mappings import BLOCK_BYTES
from feedcheck.experiments.watch.recording.trace import Events, Operation, only
from feedcheck.experiments.watch.recording.traffic import (
    FAR_MORE_OFTEN,
    MANY_OPENS,
    MOST_CACHED_BYTES,
    SMALL_PART,
    STAY_OPEN,
    Traffic,
    follows_on_same_file,
    traffic_of_calls,
)

_MOST_KINDS = 8
#: A kind is left out if it has less than these fractions of the bytes and of the calls.
_FEW_BYTES, _FEW_CALLS = 0.01, 0.05
#: Kinds take turns if their sizes differ by this factor, and one follows itself this fraction as often as by chance.
_OTHER_SIZE, _SELDOM = 1.22, 0.2


def traffic_of(steady: Capture) -> list[Traffic]:
    """The main kind, which has the most bytes, comes first."""
    calls = only(steady.events, *set(Operation) - {Operation.MESSAGE})
    found = [each for own in _by_kind(calls) for each in traffic_of_calls(own)]
    seen_whole = {each.suffix for each in found if each.access == "mmap"}
    for suffix in {look.suffix for look in steady.mapped} - seen_whole:
        found += filter(None, [traffic_of_mappings(steady, suffix)])
    least_bytes = _FEW_BYTES * max((each.bytes for each in found), default=0)
    least_calls = max(MANY_OPENS, _FEW_CALLS * max((len(each.events) for each in found), default=0))
    least_requests = max(MANY_OPENS, _FEW_CALLS * max((each.requests for each in found), default=0))
    kept = [x for x in found if x.bytes >= least_bytes or len(x.events) > least_calls or x.requests > least_requests]
    kept = sorted(kept, key=lambda each: -each.bytes)[:_MOST_KINDS]
    if not kept:
        return []
    # Lookups of files that are not read, or are missing, cost the storage as much as those of the main kind.
    strays = _lookups_in_data(calls) - sum(_lookups_in_data(each.events) for each in kept)
    return [replace(kept[0], lookups=kept[0].lookups + strays), *kept[1:]]


def _lookups_in_data(events: Events) -> int:
    return int((only(events, Operation.LOOKUP)["got"] > 0).sum())


def uncached(kinds: Sequence[Traffic]) -> list[Traffic]:
    """Leaves out indexes and the like: a few small files that stay open, and so stay in the page cache."""
    most_bytes = min(MOST_CACHED_BYTES, SMALL_PART * max(each.total_bytes for each in kinds))

    def is_index(kind: Traffic) -> bool:
        if kind.order != "random" or kind.access == "direct" or kind.opens + kind.lookups > STAY_OPEN * kind.pieces:
            return False
        all_were_seen = kind.pieces >= FAR_MORE_OFTEN * kind.total_bytes / kind.file_bytes
        return all_were_seen and kind.total_bytes <= most_bytes and kind.bytes / kind.pieces <= BLOCK_BYTES

    return [each for each in kinds if not is_index(each)]


def _by_kind(calls: Events) -> Iterator[Events]:
    """Whole files are one kind, whatever their suffixes, unless they are opened in turn as photos and masks are."""
    suffixes, counts = np.unique(calls["suffix"], return_counts=True)
    whole = []
    for suffix in suffixes[np.argsort(-counts)][: 8 * _MOST_KINDS]:
        own = calls[calls["suffix"] == suffix]
        if any(each.is_whole_files for each in traffic_of_calls(own)[:1]):
            whole.append(suffix)
        else:
            yield own
    pooled = calls[np.isin(calls["suffix"], whole)]
    opens = only(pooled, Operation.OPEN)
    opens = opens[np.argsort(opens["thread"], kind="stable")]
    opens = opens[~follows_on_same_file(opens)]  # A file that is opened several times in a row has one turn.
    for of_opens, of_all in zip(_labels(opens), _labels(pooled), strict=True):
        if _take_turns(of_opens, opens["file_bytes"]):
            yield from (pooled[of_all == label] for label in np.unique(of_opens))
            return
    yield pooled


def _labels(events: Events) -> list[NDArray[np.uint32]]:
    """What may tell a photo from its mask: the suffix, one of the folders, or the letters of the name."""
    return [events["suffix"], *events["parts"].T]


def _take_turns(labels: NDArray[np.uint32], sizes: NDArray[np.int64]) -> bool:
    """Whether one kind is larger than the rest, and follows itself far more seldom than a shuffled class would."""
    values, which = np.unique(labels, return_inverse=True)
    if not 2 <= len(values) <= _MOST_KINDS:
        return False
    is_main = which == np.bincount(which, sizes).argmax()
    if is_main.sum() < MANY_OPENS:
        return False
    stands_out = abs(math.log(sizes[is_main].mean() / sizes[~is_main].mean())) > math.log(_OTHER_SIZE)
    return bool(stands_out and (is_main[1:] & is_main[:-1]).mean() < _SELDOM * is_main.mean() ** 2)
