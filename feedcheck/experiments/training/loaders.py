"""Gives the model of the loader that a run follows: a recorded job's own, or that of the format's usual loader."""

from collections import Counter
from dataclasses import replace

from feedcheck.catalogs.workloads import Workload, sized_kinds
from feedcheck.datasets.file_kind import OPENED_EACH_TIME, PILLOW, FileKind
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.model import Dataset
from feedcheck.datasets.names import PICTURE_SUFFIXES
from feedcheck.experiments.survey import Survey
from feedcheck.io.calls import BLOCK_BYTES, Calls
from feedcheck.readers.loader import Loader

#: The page cache takes several times the CPU time of O_DIRECT. Where that would limit a test host, direct reads stand
#: for readahead's requests: its first two for a photo, and the windows that a stream of small reads keeps in flight.
_FIRST_WINDOWS_BYTES, _WINDOWS_IN_FLIGHT = (16384, 65536), 1.6
#: What a DataLoader's worker spends on any sample; and for each byte of a JPEG, on decoding it and on a mask of its
#: size. On one core, Pillow 13 took 13 to 19 ms for each MB of JPEG, and 3 to 4 ms for the PNG mask.
_SAMPLE_S, _DECODING_S_A_BYTE, _MASK_S_A_BYTE = 0.001, 15e-9, 3.5e-9
#: A loader that keeps up with its GPU is taken to compute for at most this fraction of its threads' time.
_MOST_COMPUTING = 0.5
#: The names of so few files stay in the client's cache, even in a long job.
_FEW_NAMES = 1000
_LARGEST_READ_BYTES = 16 << 20


def loader_for(workload: Workload, found: Survey, gpu_rate: float | None, waits: bool) -> Loader:
    """`waits` is False where the reader really decodes, or is a framework's, or nothing is to be computed."""
    dataset = found.dataset
    if workload.files:
        parts = list(zip(sized_kinds(workload), dataset.parts, strict=True))
        names = Counter[int]()
        for kind, own in parts:
            names[kind.file_bytes] += len(own.files)
        calls = tuple(_recorded_calls(kind, own, found, names[kind.file_bytes]) for kind, own in parts)
    else:
        calls = (_usual_calls(found),)
    # Hugging Face's loader takes a batch's rows from the mapping in one call, which holds the GIL.
    is_mapped_arrow = dataset.format == "arrow" and dataset.access == "mmap"
    loader = Loader(calls, waits_for_gil=workload.holds_gil or (is_mapped_arrow and not workload.files))
    if not waits:
        return loader
    if workload.files or workload.compute_ms is not None:
        compute_s = (workload.compute_ms or 0) / 1000
        return Loader(calls, compute_s, holds_gil=True) if workload.holds_gil else replace(loader, compute_s=compute_s)
    least_samples_per_s = gpu_rate and gpu_rate / _MOST_COMPUTING
    return replace(loader, compute_s=_usual_compute_s(dataset), least_samples_per_s=least_samples_per_s)


def _recorded_calls(kind: FileKind, dataset: Dataset, found: Survey, names: int) -> Calls:
    """`names` counts the files of all the kinds that have this one's size."""
    calls = Calls(
        kind.access,
        _read_sizes(kind, found.dataset),
        opening_threads=kind.opening_threads,
        buffer_bytes=_buffer_bytes(kind, found.dataset),
        stand_for="loader",
    )
    a_sample = kind.opens_per_sample, kind.lookups_per_sample
    if dataset.in_pieces:
        opens, lookups = (each * kind.piece_bytes / kind.sample_bytes for each in a_sample)
    elif kind.is_loose:
        opens, lookups = (each / kind.files_read_per_sample for each in a_sample)
    else:
        # A short run may never reach a shard's end. So all but one of each call are spread over its bytes.
        shard_bytes = dataset.bytes / len(dataset.files)
        opens, lookups = (each * shard_bytes / kind.sample_bytes for each in a_sample)
        more_opens, more_lookups = (max(0.0, each - 1) / shard_bytes for each in (opens, lookups))
        calls = replace(calls, opens_a_byte=more_opens, lookups_a_byte=more_lookups)
        opens, lookups = 1, min(1, lookups)
    new_names = not dataset.in_pieces or names > _FEW_NAMES
    cold_names = new_names and (lookups >= OPENED_EACH_TIME or _opens_skip_lookups(found))
    return replace(calls, opens=opens, lookups=lookups, cold_names=cold_names)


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
        windows = FileKind(access="direct", read_bytes=sizes, block_buffered=True)
        return Calls("direct", _read_sizes(windows, dataset), stand_for="readahead")
    return Calls(read_bytes=_read_sizes(PILLOW, dataset), cold_names=_opens_skip_lookups(found), stand_for="loader")


def _is_read_in_python(dataset: Dataset) -> bool:
    """Whether the usual loader streams the files in small calls, as Pillow and tarfile do."""
    is_streamed = not dataset.is_remote and not dataset.in_pieces
    return is_streamed and (format_named(dataset.format).is_picture or dataset.format == "webdataset")


def _usual_compute_s(dataset: Dataset) -> float:
    """A shard's stream never stops for the decoding: other threads do that, or readahead goes on meanwhile."""
    is_picture = format_named(dataset.format).is_picture
    if not (dataset.in_pieces or is_picture):
        return 0.0
    if not (is_picture or dataset.image_feature):
        return _SAMPLE_S
    masks = sum(each.example.lower().endswith(tuple(PICTURE_SUFFIXES)) for each in dataset.companions)
    return _SAMPLE_S + (_DECODING_S_A_BYTE + masks * _MASK_S_A_BYTE) * dataset.mean_sample_bytes


def flat_out(loader: Loader) -> Loader:
    """For the ceiling: the same calls, with no computing, and with every thread opening its own files.

    Direct reads that only stand for a usual loader's readahead give way to large ones.
    """
    if loader.calls[0].stand_for == "readahead":
        return Loader()
    return Loader(loader.without_opening_threads().calls)
