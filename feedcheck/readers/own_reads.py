"""How much a user's own pipeline can have fetched from a mount that counts no bytes."""

import math
import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

from feedcheck.base.cgroups import memory_limit_bytes
from feedcheck.base.threads import map_in_threads
from feedcheck.readers.protocol import Partition
from feedcheck.storage.cache import page_is_cold
from feedcheck.storage.opens import OpenWatch

#: Ranks may be this many steps apart, and their samples this much smaller than the dataset's mean.
_STEPS_APART, _SMALLEST_SAMPLES = 2, 0.9
_SAME_DATA = (
    "the ranks consumed more than the shards that they read can hold, so some of it came from the page cache. "
    "Give each rank its own files, as in files[rank::ranks]"
)
_REREAD = (
    "the pipeline left far less of its shards in the page cache than it consumed, so it read the same bytes again and "
    "again. Make it go through its files, with plain reads"
)
#: Probes of the page cache are spaced for so many to hit, and say too little if fewer than the second figure would.
_EXPECTED_HITS, _FEWEST_HITS, _MOST_PROBES = 100, 10, 4000
#: The cache must hold this fraction of what was consumed, as far as that fits into this fraction of the free memory.
_LEAST_CACHED, _MOST_OF_RAM = 0.6, 0.25
_LEAST_CHECKED_BYTES = 4e6


class ReadLedger:
    """A file comes from storage at most once between two evictions, however many ranks read it."""

    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._step_bytes = partition.ranks_on_mount * partition.batch_size * partition.whole.mean_sample_bytes
        self._largest_shard_bytes = max(partition.whole.shard_sizes or [0])
        self._read_since_eviction: set[int] = set()
        self._consumed_bytes = 0.0
        self._unconsumed_bytes = _STEPS_APART * self._step_bytes

    def close_period(self, opens: OpenWatch | None) -> Callable[[], None]:
        """Ends the time between two evictions, and gives the check of it, which must run before the next eviction."""
        shards = opens.paths_of(self._read_since_eviction) if opens and self._largest_shard_bytes else {}
        consumed_bytes, self._consumed_bytes = self._consumed_bytes, 0.0
        self._read_since_eviction.clear()
        return partial(self._require_cached, shards, consumed_bytes)

    def _require_cached(self, shards: dict[int, str], consumed_bytes: float) -> None:
        """What was read since the last eviction is in the page cache now. If little is, the same bytes were reread."""
        partition, sizes = self._partition, self._partition.whole.shard_sizes or []
        ram_bytes = min(psutil.virtual_memory().available, memory_limit_bytes() or math.inf)
        expected_bytes = min(consumed_bytes, _MOST_OF_RAM * ram_bytes)
        total_bytes = sum(sizes[at] for at in shards)
        if expected_bytes < _LEAST_CHECKED_BYTES or not total_bytes:
            return
        step_bytes = max(expected_bytes / _EXPECTED_HITS, total_bytes / _MOST_PROBES)
        if expected_bytes / step_bytes < _FEWEST_HITS:
            return
        probes = [
            (path, offset)
            for at, path in shards.items()
            for offset in range(random.randrange(round(step_bytes)), sizes[at], round(step_bytes))
        ]
        cached = map_in_threads(
            lambda probe: _is_cached(*probe), probes, "Checking the pipeline's reads", partition.tell
        )
        if sum(cached) * step_bytes < _LEAST_CACHED * expected_bytes:
            partition.cache.disprove(_REREAD)

    def note_step(self, files: set[int] | None) -> None:
        """Takes the files that all ranks read during one step, as `OpenWatch.files_read` gives them."""
        cache = self._partition.cache
        self._consumed_bytes += self._step_bytes
        if files is None:
            # So much happened in the folders that the kernel lost count. That vouches for this step alone.
            cache.vouch_for(self._step_bytes)
            self._unconsumed_bytes = math.inf
            return
        new_files = files - self._read_since_eviction
        self._read_since_eviction |= new_files
        if not self._largest_shard_bytes:
            cache.vouch_for(len(new_files) * self._partition.whole.mean_sample_bytes)
            return
        # A shard lasts many steps, and the kernel does not say how much of it was read, so it may have been all.
        cache.vouch_for(len(files) * self._largest_shard_bytes)
        self._unconsumed_bytes += len(new_files) * self._largest_shard_bytes - _SMALLEST_SAMPLES * self._step_bytes
        if self._unconsumed_bytes < 0:
            cache.disprove(_SAME_DATA)


def _is_cached(path: str, offset: int) -> bool:
    """A page that cannot be probed gets the benefit of the doubt."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return not page_is_cold(file.fileno(), offset)
    return True
