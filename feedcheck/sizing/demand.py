"""What one server asks of the storage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from feedcheck.base.errors import InputError
from feedcheck.base.units import GB, format_bytes, plural
from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.estimates import recorded_rate_on
from feedcheck.catalogs.hardware import GpuModel, PublishedRate, Server
from feedcheck.catalogs.workloads import Workload, load_workload, sized_kinds
from feedcheck.datasets.file_kind import FileKind
from feedcheck.datasets.formats import format_named
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Mount
from feedcheck.sizing.figures import Figures
from feedcheck.sizing.groups import Where, bare
from feedcheck.sizing.settings import GroupSettings
from feedcheck.sizing.traffic import MountSizes, array_traffic, mapped_kind, whole_file_operations
from feedcheck.storage.pattern import PAGE_BYTES

#: What a load is called if only its bytes a second were given.
GIVEN_DEMAND = "the given demand"
#: How much higher a rate that is known to be low may be. The DGX H100's tuned ResNet-50 is this far above Lambda's.
TUNED_OVER_UNTUNED = 2.5
#: Mounts that are tuned for streams have up to about this much.
LARGE_READAHEAD_BYTES = 16 << 20

Settings = TypeVar("Settings", bound=GroupSettings)


@dataclass(frozen=True)
class ServerLoad:
    """One workload on one server, before any cache."""

    name: str
    #: The fraction of the group's servers that run it.
    fraction: float
    samples_per_s: float
    sample_bytes: float
    #: 0 for shards that are streamed in large reads, unless a record counts those.
    operations_per_sample: float
    #: Where the rate comes from, as in "8 times one GPU's rate, from ...".
    source: str
    #: The workload as the catalog or a file describes it. A watch has none.
    workload: Workload | None = None
    #: False if only its bytes a second are known. `samples_per_s` is then no more than those over `sample_bytes`.
    counts_samples: bool = True
    #: The least and the most that the true rate may be, as multiples of `samples_per_s`.
    rate_range: tuple[float, float] = (1, 1)
    #: The bytes that the array gives for each byte that the job uses.
    amplification: float = 1
    #: Where the mount's readahead is not known: the same at `LARGE_READAHEAD_BYTES`.
    most_amplification: float | None = None
    #: The recorded job's kinds of file, if they apply; and what was worked out from them, in words.
    kinds: tuple[FileKind, ...] = ()
    from_record: str = ""

    @property
    def files_per_byte(self) -> float:
        if self.kinds:
            return sum(x.sample_bytes / x.file_bytes for x in self.kinds) / self.sample_bytes
        return bool(self.operations_per_sample) / self.sample_bytes

    @property
    def only_streams(self) -> bool:
        """Whether it reads large files through readahead, as the tests behind an array's rating do."""
        if not self.kinds:
            return not self.operations_per_sample
        return all(
            x.order == "sequential" and x.access != "direct" and x.opens_per_sample + x.lookups_per_sample < 0.1
            for x in self.kinds
        )

    @property
    def tokens_per_s(self) -> float | None:
        length = self.workload.sequence_length if self.workload else None
        return self.samples_per_s * length if length and self.counts_samples else None

    @property
    def gb_s(self) -> float:
        return self.samples_per_s * self.sample_bytes * self.amplification / GB


def workload_in_words(name: str, article: str = "the") -> str:
    """A workload that is named after its file, like "job", would read as a common word in a sentence."""
    return f"{article} workload {name!r}" if name.islower() and " " not in name else name


def published_loads(
    settings: GroupSettings, server: Server, catalog: Catalog, figures: Figures, where: Where
) -> list[ServerLoad]:
    """One for each workload, at the rate that was given or else at the catalog's."""
    loads = []
    for name, fraction in (settings.workload or {"resnet50": 1.0}).items():
        workload = load_workload(name, where("workload"))
        kinds = sized_kinds(workload)
        recorded_bytes = sum(kind.sample_bytes for kind in kinds)
        if not (sample_bytes := settings.sample_size or recorded_bytes or workload.sample_bytes):
            raise InputError(f'{name}: does not say how large a sample is. Add a line like sample_bytes = "110 kB".')
        given = bool(settings.demand or settings.server_rate)
        rate_range = (1.0, 1.0)
        if settings.demand:
            rate, source = settings.demand * GB / sample_bytes, "given"
        elif settings.server_rate:
            rate, source = settings.server_rate, "given"
        else:
            rate, source, rate_range = _published(workload, settings.precision, server, catalog, figures, where)
        label = workload.name if settings.workload or not given else GIVEN_DEMAND
        load = ServerLoad(label, fraction, rate, sample_bytes, 0, source, workload, not settings.demand, rate_range)
        if kinds and settings.format in (None, workload.format):
            load = as_recorded(load, kinds, settings)
        else:
            load = _as_usual(load, settings.format or workload.format, settings)
        guidance = 0 if given or workload.sequence_length else server.guidance_gb_s or 0
        if guidance > load.gb_s:
            figures.warn(
                Code.GUIDANCE,
                f"Vendors allow {guidance:g} GB/s for a {server.name}, which is more than "
                f"{workload_in_words(workload.name)} needs here. "
                f"Source: {server.sources.get('guidance_gb_s', 'assumed')}.",
                f"To allow as much, give that as {bare(where, 'demand')}.",
            )
        loads.append(load)
    return loads


def _scaled(kind: FileKind, times: float) -> FileKind:
    """The same number of files, for samples of another size."""
    sample_bytes, file_bytes = (max(1, round(size * times)) for size in (kind.sample_bytes, kind.file_bytes))
    return replace(kind, sample_bytes=sample_bytes, file_bytes=file_bytes)


def as_recorded(load: ServerLoad, recorded: Sequence[FileKind], settings: GroupSettings) -> ServerLoad:
    """The data is read as the record says, in samples of the load's size."""
    kinds = [_scaled(x, load.sample_bytes / sum(each.sample_bytes for each in recorded)) for x in recorded]
    mount = mount_sizes(settings)
    traffic = array_traffic(kinds, mount)
    used = f"{format_bytes(load.sample_bytes, 4)}{' (as given)' if settings.sample_size else ''}"
    said = (
        f"By the record, a sample of {workload_in_words(load.name)} takes {used}, {plural(traffic.opens, 'open')} and "
        f"{plural(traffic.lookups, 'lookup')}. With a readahead of {mount.readahead_bytes / 1024:g} KiB and an "
        f"rsize of {mount.rsize_bytes / 1024:g} KiB, the array gives it {format_bytes(traffic.fetched_bytes, 4)} in "
        f"{plural(traffic.reads, 'read')}, which makes {plural(traffic.operations, 'operation')} in all."
    )
    load = replace(load, operations_per_sample=traffic.operations, kinds=tuple(kinds), from_record=said)
    return _amplified(load, kinds, settings)


def _as_usual(load: ServerLoad, name: str, settings: GroupSettings) -> ServerLoad:
    """The data is read as its format's usual loader reads it."""
    format, mount = format_named(name), mount_sizes(settings)
    if not format.sharded:
        return replace(load, operations_per_sample=whole_file_operations(format, load.sample_bytes, mount))
    if format.accesses[0] == "stream":
        return load
    operations: float = math.ceil(load.sample_bytes / mount.rsize_bytes)
    if format.accesses[0] != "mmap":
        return replace(load, operations_per_sample=operations)
    kinds = [mapped_kind(load.sample_bytes)]
    if load.counts_samples:
        operations = array_traffic(kinds, mount).operations
    return _amplified(replace(load, operations_per_sample=operations), kinds, settings)


def with_sizes_of(mount: Mount | None, settings: Settings) -> Settings:
    """Takes the readahead and the rsize from a measurement's mount, unless they are given."""
    if not mount:
        return settings
    readahead = None if mount.read_ahead_kb is None else max(PAGE_BYTES, 1024 * mount.read_ahead_kb)
    rsize = max(PAGE_BYTES, size) if (size := mount.number("rsize")) else None
    return replace(settings, readahead=settings.readahead or readahead, rsize=settings.rsize or rsize)


def mount_sizes(settings: GroupSettings) -> MountSizes:
    usual = MountSizes()
    return MountSizes(settings.readahead or usual.readahead_bytes, settings.rsize or usual.rsize_bytes)


def _amplified(load: ServerLoad, kinds: Sequence[FileKind], settings: GroupSettings) -> ServerLoad:
    """A demand that was given is what the array gives already."""
    mount = mount_sizes(settings)
    times = array_traffic(kinds, mount).fetched_bytes / load.sample_bytes
    if settings.demand:
        return replace(load, operations_per_sample=load.operations_per_sample / (times if load.kinds else 1))
    most = array_traffic(kinds, replace(mount, readahead_bytes=LARGE_READAHEAD_BYTES)).fetched_bytes / load.sample_bytes
    return replace(load, amplification=times, most_amplification=None if settings.readahead or most <= times else most)


def catalog_rate(
    model: str, precision: str, server: Server, catalog: Catalog, figures: Figures
) -> tuple[PublishedRate | None, int]:
    """Gives the server's own rate and 1, or else its GPU's rate and the number of its GPUs."""
    rate = server.rate(model, precision)
    gpu = None if rate and rate.from_user else catalog.part_of(server, "gpu", GpuModel)
    if gpu and (single := gpu.rate(model, precision)) and (rate is None or single.from_user):
        figures.get(server, "gpu")  # For its warning, if the kind of GPU is assumed.
        return single, figures.need(server, "gpus")
    return rate, 1


def _published(
    workload: Workload, precision: str, server: Server, catalog: Catalog, figures: Figures, where: Where
) -> tuple[float, str, tuple[float, float]]:
    """Gives the server's samples/s, their source, and their `rate_range`."""
    if workload.has_recorded_rate:
        return _recorded(workload, precision, server, catalog, figures, where)
    if workload.gpu_rate:
        source = f"{server.gpus} times the rate that the workload gives for one GPU"
        return workload.gpu_rate * figures.need(server, "gpus"), source, (1, 1)
    if not (model := workload.model):
        above = " above the first [[files]]" if workload.files else ""
        raise InputError(
            f"{workload.name}: has no gpu_rate. Add a line like gpu_rate = 1000{above}, with the samples/s of one GPU "
            f"that never waits. Or give {bare(where, 'server_rate')}."
        )
    rate, times = catalog_rate(model, precision, server, catalog, figures)
    if rate is None:
        raise InputError(
            f"The catalog has no rate for {workload_in_words(workload.name)} on the {server.name} at {precision} "
            f"precision. Give {bare(where, 'server_rate')} in samples/s, or {bare(where, 'demand_from')} a run."
        )
    if rate.caveat:
        figures.warn(Code.LOW_RATE, f"The {server.name}'s {workload.name} rate may be too low: {rate.caveat}.")
    if rate.assumed:
        figures.warn(
            Code.ASSUMED_RATE,
            f"No {workload.name} rate is published for the {server.name}, so its rate is assumed. It is {rate.source}.",
            f"If you know the rate, give {bare(where, 'server_rate')}.",
        )
    # A language model's tokens a second are taken to stay the same at any length of sequence.
    published, used = load_workload(model).sequence_length, workload.sequence_length
    samples_per_s = rate.samples_per_s * times * (published / used if published and used else 1)
    source = rate.source if rate.assumed else f"from {rate.source}"
    if times > 1:
        source = f"{times} times one GPU's rate, which is {source}"
    return samples_per_s, source, (rate.least_fraction, TUNED_OVER_UNTUNED if rate.caveat else 1)


def _recorded(
    workload: Workload, precision: str, server: Server, catalog: Catalog, figures: Figures, where: Where
) -> tuple[float, str, tuple[float, float]]:
    """Like `_published`, for a rate that may have been recorded on another GPU."""
    gpus = figures.need(server, "gpus")
    figures.get(server, "gpu")  # For its warning, if the kind of GPU is assumed.
    rate = recorded_rate_on(catalog.part_of(server, "gpu", GpuModel), workload, catalog, precision)
    advice = f"Record the job on such a GPU, or give {bare(where, 'server_rate')}."
    if rate.caveat:
        figures.warn(Code.LOW_RATE, f"The {server.name}'s {workload.name} rate may be too low: {rate.caveat}.", advice)
    if rate.assumed:
        named = workload_in_words(workload.name, "The")
        fact = f"{named} was recorded on another GPU than the {server.name}'s, so its rate is {rate.source}."
        figures.warn(Code.ASSUMED_RATE, fact, advice)
    source = f"{gpus} times one GPU's {rate.samples_per_s:,.5g} samples/s, which is {rate.source}"
    return rate.samples_per_s * gpus, source, (rate.least_fraction, TUNED_OVER_UNTUNED if rate.caveat else 1)
