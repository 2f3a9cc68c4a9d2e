"""DALI's indexes, made from the shards' headers alone."""

from dataclasses import dataclass
from itertools import accumulate

from feedcheck.base.progress import Progress
from feedcheck.base.threads import map_in_threads
from feedcheck.datasets import store
from feedcheck.datasets.formats.recordio import RecordIoSplitter
from feedcheck.datasets.formats.tar_splitter import TarSplitter
from feedcheck.datasets.formats.tfrecord import walk_headers
from feedcheck.datasets.shards import walk
from feedcheck.readers.protocol import Partition

_DOING = "Indexing shards for DALI"
#: They are kept for the life of the worker only, so that an index can never be stale or left behind.
_built: dict[tuple[str, int], "Index"] = {}


@dataclass(frozen=True)
class Index:
    path: str
    text: str
    records: int
    bytes: int
    extensions: frozenset[str] = frozenset()


def indexes_for(partition: Partition) -> list[Index]:
    """Indexes as many whole shards as the stage is likely to read. Partial indexes make DALI over-fetch."""
    shards, total = [], 0
    for path, size in zip(partition.dataset.files, partition.dataset.shard_sizes or (), strict=True):
        shards.append((path, size))
        total += size
        if total >= partition.planned_bytes and len(shards) > 1:
            break

    def index(shard: tuple[str, int]) -> Index:
        if shard not in _built:
            _built[shard] = _BUILDERS[partition.dataset.format](*shard, partition)
        return _built[shard]

    return map_in_threads(index, shards, _DOING, partition.tell)


def _record_index(path: str, size: int, partition: Partition) -> Index:
    lines = []
    for offset, length in walk_headers(path):
        lines.append(f"{offset} {length}\n")
        partition.tell(Progress(_DOING))
    return Index(path, "".join(lines), len(lines), size)


def _tar_index(path: str, size: int, partition: Partition) -> Index:
    splitter = TarSplitter(path, size)
    samples = splitter.members = []
    for _ in walk(splitter, path, size, headers_only=True):
        partition.tell(Progress(_DOING))
    # The fields are parted by blanks, and DALI uses a name only in messages.
    lines = (
        " ".join(f"{kind} {offset} {length} {at}.{kind}" for kind, offset, length, _ in own)
        for at, own in enumerate(samples)
    )
    extensions = frozenset(member[0] for own in samples for member in own)
    return Index(path, "\n".join([f"v1.2 {len(samples)}", *lines, ""]), len(samples), size, extensions)


def _recordio_index(path: str, size: int, partition: Partition) -> Index:
    """Its text is only the offsets. One such file may be a whole dataset, so any index beside it is used."""
    if store.exists(beside := path.removesuffix(".rec") + ".idx"):
        offsets = sorted(int(word) for word in store.contents(beside).split()[1::2] if word.isdigit())
    else:
        sizes = []
        for ended in walk(RecordIoSplitter(path, size), path, size, headers_only=True):
            sizes += ended
            partition.tell(Progress(_DOING))
        offsets = list(accumulate(sizes[:-1], initial=0))
    return Index(path, " ".join(map(str, offsets)), len(offsets), size)


_BUILDERS = {"tfrecord": _record_index, "webdataset": _tar_index, "recordio": _recordio_index}
