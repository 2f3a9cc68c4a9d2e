"""Gives the model of the loader that a run follows: a recorded job's own, or that of the format's usual loader."""

from feedcheck.base.measured import known
from feedcheck.catalogs.estimates import sized_kinds
from feedcheck.catalogs.loader_model import FileKind
from feedcheck.catalogs.workloads import Workload
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.model import Access, Dataset, FileShape
from feedcheck.experiments.survey import Survey
from feedcheck.io.calls import BLOCK_BYTES, Calls
from feedcheck.readers.loader import Loader

#: What Pillow asks for, through Python's buffer.
_PILLOW = FileKind(read_bytes=(4096, 61440, 65536), block_buffered=True)
#: The page cache takes several times the CPU time of O_DIRECT. Where that would limit a test host, direct reads stand
#: for readahead's requests: its first two for a photo, and the windows that a stream of small reads keeps in flight.
_FIRST_WINDOWS_BYTES, _WINDOWS_IN_FLIGHT = (16384, 65536), 1.6
#: What a DataLoader's worker spends on any sample, and what decoding a JPEG adds for each byte.
_SAMPLE_S, _DECODING_S_A_BYTE = 0.001, 15e-9
#: A loader that keeps up with its GPU is taken to compute for at most this fraction of its threads' time.
_MOST_COMPUTING = 0.5
#: A file that is a whole sample is opened at least so often for each.
_OPENED_EACH_TIME = 0.5
#: A file of at most this fraction of the main kind's size, which stays open, is an index that stays in the page cache.
_INDEX = 0.01
#: The names of so few files stay in the client's cache, even in a long job.
_FEW_NAMES = 1000
#: A short record of large shards shows mostly their opening, so it overstates the calls for each.
_MOST_LOOKUPS_A_SHARD = 4
_LARGEST_READ_BYTES = 16 << 20


def replayed_kinds(workload: Workload) -> list[tuple[FileKind, FileShape]]:
    """The recorded kinds of file that reach the storage, each with what it asks of the data."""
    kinds = [(kind, _shape_of(kind)) for kind in sized_kinds(workload)]

    def is_index(kind: FileKind, shape: FileShape) -> bool:
        stays_open = kind.order == "random" and kind.opens_per_sample < _INDEX
        return stays_open and kind.access != "direct" and shape.file_bytes <= _INDEX * kinds[0][1].file_bytes

    return [*kinds[:1], *(each for each in kinds[1:] if not is_index(*each))]


def _shape_of(kind: FileKind) -> FileShape:
    file_bytes, sample_bytes = known(kind.file_bytes), known(kind.sample_bytes)
    opens, reopened = kind.opens_per_sample, kind.opens_per_sample >= _OPENED_EACH_TIME
    # A loader that opens a large file for each sample reads only a piece of it.
    in_pieces = kind.order == "random" or (reopened and sample_bytes / min(1, opens) < file_bytes / 2)
    access: Access = "stream" if not in_pieces else "mmap" if kind.access == "mmap" else "random"
    pieces = kind.pieces_per_sample if kind.order == "random" else opens if in_pieces else 1
    return FileShape(file_bytes, sample_bytes, access, max(1, sample_bytes / pieces), opens)


def loader_for(workload: Workload, found: Survey, gpu_rate: float | None, waits: bool) -> Loader:
    """`waits` is False where the reader really decodes, or is a framework's, or nothing is to be computed."""
    dataset = found.dataset
    if workload.files:
        parts = zip(replayed_kinds(workload), (dataset, *dataset.further), strict=True)
        calls = tuple(_recorded_calls(kind, shape, own, found) for (kind, shape), own in parts)
    else:
        calls = (_usual_calls(found),)
    if not waits:
        return Loader(calls)
    if workload.files or workload.compute_ms is not None:
        return Loader(calls, (workload.compute_ms or 0) / 1000, holds_gil=workload.holds_gil)
    return Loader(calls, _usual_compute_s(dataset), gpu_rate and gpu_rate / _MOST_COMPUTING)


def _recorded_calls(kind: FileKind, shape: FileShape, dataset: Dataset, found: Survey) -> Calls:
    if dataset.in_pieces:
        reads = shape.sample_bytes / shape.piece_bytes
        opens, lookups = kind.opens_per_sample / reads, kind.lookups_per_sample / reads
    elif shape.is_loose:
        opens, lookups = (each / shape.files_a_sample for each in (kind.opens_per_sample, kind.lookups_per_sample))
    else:
        shards = max(kind.opens_per_sample, shape.sample_bytes / shape.file_bytes)
        opens, lookups = 1, min(_MOST_LOOKUPS_A_SHARD, kind.lookups_per_sample / shards)
    new_names = not dataset.in_pieces or len(dataset.files) > _FEW_NAMES
    cold_names = new_names and (lookups >= _OPENED_EACH_TIME or _opens_skip_lookups(found))
    sizes, buffer_bytes = _read_sizes(kind, found.dataset), _buffer_bytes(kind, found.dataset)
    return Calls(kind.access, sizes, opens, lookups, cold_names, kind.opening_threads, buffer_bytes)


def _opens_skip_lookups(found: Survey) -> bool:
    """Whether opening a name that we have listed spares the server a request. NFS asks it all the same."""
    return not found.mount.is_nfs and not found.mount.is_on_block_device and not found.proof.obstacle


def _buffer_bytes(kind: FileKind, dataset: Dataset) -> int:
    return min(_LARGEST_READ_BYTES, dataset.block_bytes) if kind.block_buffered and kind.access != "mmap" else 1


def _read_sizes(kind: FileKind, dataset: Dataset) -> tuple[int, ...]:
    least_bytes, unit = _buffer_bytes(kind, dataset), BLOCK_BYTES if kind.access == "direct" else 1
    sizes = (min(_LARGEST_READ_BYTES, max(least_bytes, size)) for size in kind.read_bytes)
    return tuple(size + -size % unit for size in sizes)


def _usual_calls(found: Survey) -> Calls:
    """The default serves loaders that make large reads, as DALI does of TFRecords, or one read for each piece."""
    dataset = found.dataset
    # Data that may lie in RAM is never called fed, and further calls would only add CPU time there.
    if not _is_read_in_python(dataset) or (found.proof.obstacle and not dataset.companions):
        return Calls()
    is_on_disk = found.mount.is_on_block_device and found.direct
    if dataset.sharded or (is_on_disk and not dataset.companions):
        sizes = *(() if dataset.sharded else _FIRST_WINDOWS_BYTES), round(_WINDOWS_IN_FLIGHT * dataset.readahead_bytes)
        return Calls("direct", _read_sizes(FileKind(access="direct", read_bytes=sizes, block_buffered=True), dataset))
    return Calls(read_bytes=_read_sizes(_PILLOW, dataset), cold_names=_opens_skip_lookups(found))


def _is_read_in_python(dataset: Dataset) -> bool:
    """Whether the usual loader streams the files in small calls, as Pillow and tarfile do."""
    is_streamed = not dataset.is_remote and not dataset.in_pieces
    return is_streamed and (format_named(dataset.format).is_picture or dataset.format == "webdataset")


def _usual_compute_s(dataset: Dataset) -> float:
    """A shard's stream never stops for the decoding: other threads do that, or readahead goes on meanwhile."""
    is_picture = format_named(dataset.format).is_picture
    if not (dataset.in_pieces or is_picture):
        return 0.0
    decodes = is_picture or dataset.image_feature
    return _SAMPLE_S + (_DECODING_S_A_BYTE * dataset.mean_sample_bytes if decodes else 0)


def flat_out(loader: Loader, dataset: Dataset) -> Loader:
    """For the ceiling: the same calls, with no computing, and with every thread opening its own files.

    Direct reads that only stand for a usual loader's readahead give way to large ones.
    """
    if not dataset.is_recorded and loader.calls[0].access == "direct":
        return Loader()
    return Loader(loader.without_opening_threads().calls)
