"""A user's own pipeline: `function(files, *, rank, ranks, batch_size)` in a Python file."""

import importlib.machinery
import importlib.util
import math
import random
import re
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from feedcheck.base.cgroups import memory_limit_bytes
from feedcheck.base.errors import FeedcheckError, InputError, suggestion
from feedcheck.base.progress import Progress
from feedcheck.base.threads import map_in_threads
from feedcheck.devices import Batch
from feedcheck.readers.ahead import Preparer
from feedcheck.readers.protocol import Partition, Stream
from feedcheck.storage.cache import page_is_cold
from feedcheck.storage.opens import OpenWatch

#: Its buffers cannot be seen. Any beyond these show as bytes consumed but not read, and so never as fed.
_ASSUMED_BUFFER_BATCHES = 16
_OTHER_DATA = "the pipeline opened nothing in its files argument, so it is reading other data. Make it read those files"
_NOT_WATCHED = (
    "the kernel would not report whether the pipeline opens the dataset's files. "
    "Check that this user may list their folders, and raise fs.inotify.max_user_watches with sysctl"
)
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


class OwnReader:
    def __init__(self, name: str) -> None:
        path, _, function = name.rpartition(":")
        self.name, self._path = name, path
        loader = importlib.machinery.SourceFileLoader(_module_name(path), path)
        spec = importlib.util.spec_from_loader(loader.name, loader)
        assert spec
        module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(Path(path).parent))
        sys.dont_write_bytecode = True
        with self.blamed():
            loader.exec_module(module)
        functions = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        if not callable(getattr(module, function, None)):
            raise InputError(f"{path}: has no function {function}. {suggestion(function, functions)}")
        self.function: Callable[..., Any] = getattr(module, function)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turns an error in the user's code into one line that names its place."""
        try:
            yield
        except FeedcheckError:
            raise
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            # An error from a DataLoader's process carries that process's traceback as its text.
            told = traceback.format_exc()
            lines = re.findall(rf'File "{re.escape(self._path)}", line (\d+)', told)
            said = [line.strip() for line in told.splitlines() if line.strip()][-1][:300].rstrip(".")
            kind, text = type(error).__name__, said.removeprefix(f"{type(error).__name__}: ")
            if lines:
                raise InputError(f"{self._path}, line {lines[-1]}: {kind}: {text}.", private=text) from None
            fix = "It must be a function(files, *, rank, ranks, batch_size) that gives batches."
            raise InputError(f"{self.name}: {kind}: {text}. {fix}", private=text) from None

    def open_stream(self, partition: Partition) -> Stream:
        return _OwnStream(self, partition)


class _OwnStream:
    buffered_batches = _ASSUMED_BUFFER_BATCHES

    def __init__(self, reader: OwnReader, partition: Partition) -> None:
        self._reader, self._partition = reader, partition
        if partition.gpu is not None:
            _confine_tensorflow(partition.gpu)
        self._preparer = Preparer(partition)
        self._evicting: threading.Thread | None = None
        self._taken = self._evicted_at = 0
        if partition.first_on_mount:
            for _ in self._preparer.prepared(partition.whole.files):
                partition.tell(Progress("Evicting the dataset from the cache"))
        # Our own evictions open the files too, so the watch begins after the first of them.
        watching = partition.first_on_mount and partition.cache.evicting
        self._opens = OpenWatch(partition.whole.files, partition.tell) if watching else None
        self._batches = self._pass()
        self._whole_batches = 0
        self._ledger = ReadLedger(partition)

    def next_batch(self) -> Batch | None:
        partition = self._partition
        if partition.once and self._taken * partition.ranks >= partition.whole.samples:
            return None
        with self._reader.blamed():
            while (data := self._next_full()) is None:
                if partition.once:
                    return None
                if not self._whole_batches:
                    raise InputError(
                        f"{self._reader.name}: gave rank {partition.rank} of {partition.ranks} no batch of "
                        f"{partition.batch_size} samples. Batch by its batch_size argument, "
                        "or give a smaller --batch-size."
                    )
                self._batches, self._whole_batches = self._pass(), 0
        self._taken += partition.batch_size
        self._whole_batches += 1
        self._check_that_it_read_the_dataset()
        self._evict_when_due()
        size = round(partition.batch_size * partition.whole.mean_sample_bytes)
        if partition.upload:
            _upload(data, size, partition)
        return Batch(partition.batch_size, size, data if partition.decoding else None)

    def close(self) -> None:
        self._batches = iter(())
        if self._evicting:
            self._evicting.join()
        self._ledger.close_period(self._opens)()
        self._preparer.close()
        if self._opens:
            self._opens.close()

    def _check_that_it_read_the_dataset(self) -> None:
        """Its first batch must come from the dataset's files. Where no count of bytes shows it, so must the others."""
        partition, opens = self._partition, self._opens
        if opens is None:
            return
        first = self._taken == partition.batch_size
        if (first and not opens.saw_any()) or (partition.cache.probing and not opens.whole):
            partition.cache.disprove(_OTHER_DATA if opens.whole else _NOT_WATCHED)
        if not partition.cache.probing:
            opens.close()
            self._opens = None
        else:
            self._ledger.note_step(opens.files_read())

    def _pass(self) -> Iterator[Any]:
        partition = self._partition
        with self._reader.blamed():
            made = self._reader.function(
                list(partition.whole.files), rank=partition.rank, ranks=partition.ranks, batch_size=partition.batch_size
            )
            if hasattr(made, "build") and hasattr(made, "run"):
                made.build()
                return iter(made.run, None)
            return (batch for batch in made)

    def _next_full(self) -> Any:
        """A short batch, as at the end of a pass, is dropped: a step on it would count as a whole one."""
        for batch in self._batches:
            data = _first_field(batch, self._partition.batch_size)
            if len(data) == self._partition.batch_size:
                return data
            if len(data) > self._partition.batch_size:
                raise InputError(
                    f"{self._reader.name}: gave a batch of {len(data):,} where {self._partition.batch_size} was asked "
                    "for. Batch by its batch_size argument."
                )
        return None

    def _evict_when_due(self) -> None:
        """Which file it reads next is not known, so one rank evicts them all, twice a pass."""
        partition = self._partition
        due = (self._taken - self._evicted_at) * partition.ranks >= partition.whole.samples / 2
        if not due or not partition.first_on_mount or partition.once:
            return
        if self._evicting and self._evicting.is_alive():
            partition.cache.give_up(
                "the pipeline went round the dataset faster than it could be evicted. Use a larger one"
            )
            return
        self._evicted_at = self._taken
        self._evicting = threading.Thread(
            target=self._evict, args=[self._ledger.close_period(self._opens)], daemon=True
        )
        self._evicting.start()

    def _evict(self, check_reads: Callable[[], None]) -> None:
        check_reads()
        deque(self._preparer.prepared(self._partition.whole.files), 0)


def _confine_tensorflow(gpu: int) -> None:
    """A pipeline may use TensorFlow where something else trains. Left to itself, it would start on every GPU."""
    if tensorflow := sys.modules.get("tensorflow"):
        with suppress(RuntimeError):  # The pipeline's file has started it already.
            tensorflow.config.set_visible_devices(tensorflow.config.list_physical_devices("GPU")[gpu : gpu + 1], "GPU")


def _module_name(path: str) -> str:
    """The file's own name, by which spawned children can import it, unless a library has that name."""
    stem = Path(path).stem
    return stem if stem.isidentifier() and not importlib.util.find_spec(stem) else "feedcheck_own_reader"


def _upload(data: Any, stored_bytes: int, partition: Partition) -> None:
    """A batch of other objects than bytes and arrays has no bytes to take, so as many as it has in storage go."""
    uploaded = False
    for part in _parts_of(data):
        if re.search("cuda|gpu", f"{type(part).__name__} {getattr(part, 'device', '')}", re.IGNORECASE):
            uploaded = True
        elif (content := _bytes_of(part)) is not None:
            partition.upload_if_asked(content)
            uploaded = True
    if not uploaded:
        partition.upload_if_asked(memoryview(bytes(stored_bytes)))


def _parts_of(data: Any) -> Iterator[Any]:
    if type(data).__name__ == "TensorListCPU":
        yield from (data.at(number) for number in range(len(data)))
    elif isinstance(data, list | tuple | Mapping):
        for part in data.values() if isinstance(data, Mapping) else data:
            yield from _parts_of(part)
    else:
        yield data


def _bytes_of(part: Any) -> memoryview | None:
    if isinstance(part, bytes | bytearray):
        return memoryview(part)
    if not (hasattr(part, "__array__") or hasattr(part, "__array_interface__") or isinstance(part, memoryview)):
        return None
    with suppress(TypeError, RuntimeError):  # NumPy lacks some of the frameworks' types.
        array = np.ascontiguousarray(part).reshape(-1)
        return memoryview(b"".join(array)) if array.dtype == object else array.view(np.uint8).data
    return None


def _first_field(batch: Any, batch_size: int) -> Any:
    """The samples of a batch that may come with labels: (images, labels), or {"image": ..., "label": ...}."""
    if isinstance(batch, list) and len(batch) == 1 and isinstance(batch[0], Mapping):
        batch = batch[0]  # From DALI's iterators for PyTorch.
    if isinstance(batch, Mapping):
        return max(batch.values(), key=lambda field: len(field.shape) if hasattr(field, "ndim") else 0)
    if isinstance(batch, tuple | list) and batch and not isinstance(batch[0], bytes | bytearray | memoryview | str):
        lengths = {len(field) if hasattr(field, "__len__") else None for field in batch[:8]}
        # A list of the right length is the samples themselves, unless its members have that length too.
        if len(lengths) == 1 and None not in lengths and (len(batch) != batch_size or lengths == {batch_size}):
            return batch[0] if len(batch) < 8 or isinstance(batch, tuple) else batch
    return batch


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
