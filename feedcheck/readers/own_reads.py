"""How much a user's own pipeline can have fetched from a mount that counts no bytes."""

import math

from feedcheck.readers.protocol import Share

#: Ranks may be this many steps apart, and their samples this much smaller than the dataset's mean.
_STEPS_APART, _SMALLEST_SAMPLES = 2, 0.9
_SAME_DATA = (
    "the ranks consumed more than the shards that they read can hold, so some of it came from the page cache. "
    "Give each rank its own files, as in files[rank::ranks]"
)


class ReadLedger:
    """A file comes from storage at most once between two evictions, however many ranks read it."""

    def __init__(self, share: Share) -> None:
        self._share = share
        self._step_bytes = share.ranks_on_mount * share.batch_size * share.whole.mean_sample_bytes
        self._largest_shard_bytes = max(share.whole.shard_sizes or [0])
        self._read_since_eviction: set[int] = set()
        self._unconsumed_bytes = _STEPS_APART * self._step_bytes

    def note_eviction(self) -> None:
        self._read_since_eviction.clear()

    def note_step(self, files: set[int] | None) -> None:
        """Takes the files that all ranks read during one step, as `OpenWatch.files_read` gives them."""
        cache = self._share.cache
        if files is None:
            # So much happened in the folders that the kernel lost count. That vouches for this step alone.
            cache.vouch_for(self._step_bytes)
            self._unconsumed_bytes = math.inf
            return
        new_files = files - self._read_since_eviction
        self._read_since_eviction |= new_files
        if not self._largest_shard_bytes:
            cache.vouch_for(len(new_files) * self._share.whole.mean_sample_bytes)
            return
        # A shard lasts many steps, and the kernel does not say how much of it was read, so it may have been all.
        cache.vouch_for(len(files) * self._largest_shard_bytes)
        self._unconsumed_bytes += len(new_files) * self._largest_shard_bytes - _SMALLEST_SAMPLES * self._step_bytes
        if self._unconsumed_bytes < 0:
            cache.disprove(_SAME_DATA)
