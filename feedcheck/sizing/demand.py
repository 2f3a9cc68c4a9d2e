"""What one server asks of the storage."""

from dataclasses import dataclass

from feedcheck.base.errors import InputError
from feedcheck.base.units import GB
from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.hardware import GpuModel, PublishedRate, Server
from feedcheck.catalogs.workloads import Workload, load_workload
from feedcheck.datasets.formats import format_named
from feedcheck.runs.codes import Code
from feedcheck.sizing.figures import Figures
from feedcheck.sizing.groups import Where, bare
from feedcheck.sizing.settings import GroupSettings

#: What a load is called if only its bytes a second were given.
GIVEN_DEMAND = "the given demand"
#: A cold file costs a LOOKUP, an ACCESS and a READ on NFS 3, and an OPEN, a READ and a CLOSE on NFS 4.
OPERATIONS_PER_FILE = 3
#: How much higher a rate that is known to be low may be. The DGX H100's tuned ResNet-50 is this far above Lambda's.
_TUNED_OVER_UNTUNED = 2.5


@dataclass(frozen=True)
class ServerLoad:
    """One workload on one server, before any cache."""

    name: str
    #: The fraction of the group's servers that run it.
    fraction: float
    samples_per_s: float
    sample_bytes: float
    #: 0 for shards that are streamed, in large reads.
    operations_per_sample: float
    #: Where the rate comes from, as in "8 times one GPU's rate, from ...".
    source: str
    #: The workload as the catalog or a file describes it, unless the load was measured.
    workload: Workload | None = None
    #: False if only its bytes a second are known. `samples_per_s` is then no more than those over `sample_bytes`.
    counts_samples: bool = True
    #: The least and the most that the true rate may be, as multiples of `samples_per_s`.
    rate_range: tuple[float, float] = (1, 1)

    @property
    def tokens_per_s(self) -> float | None:
        length = self.workload.sequence_length if self.workload else None
        return self.samples_per_s * length if length and self.counts_samples else None

    @property
    def gb_s(self) -> float:
        return self.samples_per_s * self.sample_bytes / GB


def published_loads(
    settings: GroupSettings, server: Server, catalog: Catalog, figures: Figures, where: Where
) -> list[ServerLoad]:
    """One for each workload, at the rate that was given or else at the catalog's."""
    loads = []
    for name, fraction in (settings.workload or {"resnet50": 1.0}).items():
        workload = load_workload(name, where("workload"))
        if not (sample_bytes := settings.sample_size or workload.sample_bytes):
            raise InputError(f'{name}: does not say how large a sample is. Add a line like sample_bytes = "110 kB".')
        given = bool(settings.demand or settings.server_rate)
        rate_range = (1.0, 1.0)
        if settings.demand:
            rate, source = settings.demand * GB / sample_bytes, "given"
        elif settings.server_rate:
            rate, source = settings.server_rate, "given"
        else:
            rate, source, rate_range = _published(workload, settings.precision, server, catalog, figures, where)
        guidance = 0 if given or workload.sequence_length else server.guidance_gb_s or 0
        if guidance > rate * sample_bytes / GB:
            figures.warn(
                Code.GUIDANCE,
                f"Vendors allow {guidance:g} GB/s for a {server.name}, which is more than {workload.name} needs "
                f"here. Source: {server.sources.get('guidance_gb_s', 'assumed')}.",
                f"To allow as much, give that as {bare(where, 'demand')}.",
            )
        format = format_named(settings.format or workload.format)
        operations = OPERATIONS_PER_FILE if not format.sharded else int(format.accesses[0] != "stream")
        if format.sharded and format.accesses[0] == "mmap" and not settings.demand:
            figures.warn(
                Code.READ_AMPLIFICATION,
                f"A loader maps {format.name} into memory, and can then fetch 30 times the bytes that it uses, or "
                "more. Only the bytes that it uses are counted here.",
                f"To count what it fetches, give {bare(where, 'demand_from')} a run on your mount.",
            )
        label = workload.name if settings.workload or not given else GIVEN_DEMAND
        counted = not settings.demand
        loads.append(ServerLoad(label, fraction, rate, sample_bytes, operations, source, workload, counted, rate_range))
    return loads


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
    if workload.gpu_rate:
        source = f"{server.gpus} times the rate that the workload gives for one GPU"
        return workload.gpu_rate * figures.need(server, "gpus"), source, (1, 1)
    model = workload.model or ""
    rate, times = catalog_rate(model, precision, server, catalog, figures)
    if rate is None:
        raise InputError(
            f"The catalog has no rate for {workload.name} on the {server.name} at {precision} precision. "
            f"Give {bare(where, 'server_rate')} in samples/s, or {bare(where, 'demand_from')} a run."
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
    return samples_per_s, source, (rate.least_fraction, _TUNED_OVER_UNTUNED if rate.caveat else 1)
