"""What one server asks of the storage, from a run or from a watch."""

from dataclasses import replace
from pathlib import Path

from feedcheck.analysis.gpu_health import launch_bound
from feedcheck.base.errors import InputError
from feedcheck.base.measured import known
from feedcheck.base.units import MB, format_bytes, percent, plural
from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.hardware import Server
from feedcheck.catalogs.workloads import Workload, built_in_named, from_toml, load_workload, sized_kinds
from feedcheck.datasets.formats import FORMAT_NAMES, format_named
from feedcheck.experiments.watch.ranks import peer_reservation
from feedcheck.experiments.watch.timeline import LEAST_MB_S, PASS_LEVEL
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.opening import load_run, load_summary
from feedcheck.runs.training_record import Setup, Summary
from feedcheck.runs.watch_record import WatchSummary
from feedcheck.sizing.demand import ServerLoad, as_recorded, catalog_rate, mount_sizes, with_sizes_of
from feedcheck.sizing.figures import Figures
from feedcheck.sizing.settings import GroupSettings
from feedcheck.sizing.traffic import array_traffic, mapped_kind, whole_file_operations

#: A watch knows bytes and no samples. Its demand is stated in samples of this size, which is ImageNet's.
_NOMINAL_SAMPLE_BYTES = 110_000
#: The mean of a replay's files differs from the record's by up to this factor by chance.
_SAME = 1.005


def measured_load(path: str, settings: GroupSettings, server: Server, catalog: Catalog, figures: Figures) -> ServerLoad:
    if isinstance(watch := load_summary(Path(path), WatchSummary), WatchSummary):
        return _watched(path, watch, settings, server, figures)
    return _of_run(path, settings, server, catalog, figures)


def _of_run(path: str, settings: GroupSettings, server: Server, catalog: Catalog, figures: Figures) -> ServerLoad:
    run, gpus = load_run(Path(path)), figures.need(server, "gpus")
    if run.dataset and run.dataset.sample_doubt:
        raise InputError(f"{path}: measured nothing. {run.dataset.sample_doubt}")
    if not run.points or not run.dataset:
        raise InputError(f"{path}: ended before it measured a rate. Run it again.")
    if run.device == "cpu":
        raise InputError(f"{path}: trained on the CPU, which says nothing of a GPU's demand. Name another run.")
    if too_low := launch_bound(run.points, run.settings):
        raise InputError(f"{path}: {too_low}")
    whole = [point.synthetic_samples_per_s for point in run.points if point.gpus == gpus]
    rate = whole[0] if whole else gpus * max(point.synthetic_samples_per_s / point.gpus for point in run.points)
    gpu = run.settings.gpu_model
    if run.steps_are_emulated:
        figures.warn(Code.EMULATED, f"The GPUs of {path} were emulated, so their rate was given to it, not measured.")
    built_in = built_in_named(run.settings.workload)
    published, count = catalog_rate(built_in or "", run.settings.precision, server, catalog, figures)
    if published and rate < 0.8 * (usual := published.samples_per_s * count):
        fact = f"{path} gives {rate:,.0f} samples/s; the catalog has {usual:,.0f} for a {server.name}."
        figures.warn(Code.LOW_RATE, fact)
    _warn_of_another_gpu(path, gpu, server, figures)
    source = f"the synthetic rate of {path}" + ("" if whole else f", scaled to {plural(gpus, 'GPU')}")
    workload = _workload_of(run.settings, path, settings.servers)
    # A short run finds names and attributes cached, which a long one will not. So what it counted is only a floor.
    counted = max((point.nfs.rpcs_per_sample or 0 for point in run.points if point.nfs), default=0)
    sample_bytes = settings.sample_size or run.dataset.mean_sample_bytes
    load = ServerLoad(run.settings.workload, 1.0, rate, sample_bytes, counted, source, workload)
    settings = with_sizes_of(run.mount, settings)
    return _as_replayed(load, run, settings) if workload and workload.files else _as_run(load, run, settings)


def _workload_of(setup: Setup, path: str, servers: int | None) -> Workload | None:
    """It is kept for its checkpoints and its kinds of file. The run's sequences may be of another length."""
    if not setup.workload_text:
        built_in = built_in_named(setup.workload)
        return replace(load_workload(built_in), sequence_length=None) if built_in else None
    workload = from_toml(setup.workload_text, Path(path))
    if workload.files and setup.checkpoint_bytes:
        # A record's checkpoint is shared. Of one that only the run had, each server writes as much as each host did.
        writers = setup.hosts if workload.checkpoint_bytes else servers or setup.hosts
        workload = replace(
            workload,
            checkpoint_bytes=max(workload.checkpoint_bytes or 0, setup.checkpoint_bytes * writers),
            checkpoint_every=workload.checkpoint_every or setup.checkpoint_every_s,
        )
    job_gpus = workload.job_gpus or max(setup.gpus, default=1) * setup.hosts
    return replace(workload, sequence_length=None, job_gpus=job_gpus)


def _as_replayed(load: ServerLoad, run: Summary, settings: GroupSettings) -> ServerLoad:
    """The load is the record's, unless the replay was seen to fetch more."""
    kinds, dataset = sized_kinds(known(load.workload)), known(run.dataset)
    recorded_bytes, counted = sum(kind.sample_bytes for kind in kinds), load.operations_per_sample
    load = as_recorded(replace(load, sample_bytes=settings.sample_size or recorded_bytes), kinds, settings)
    load = replace(load, operations_per_sample=max(counted, load.operations_per_sample))
    in_pieces = dataset.access != "stream" or load.amplification > 1
    seen_bytes = dataset.mean_sample_bytes + (_unused_bytes(run, settings) if in_pieces else 0)
    times = 1 + (seen_bytes - recorded_bytes) / load.sample_bytes
    if times <= load.amplification * _SAME:
        return load
    said = f"{load.from_record} The replay fetched {format_bytes(seen_bytes, 4)} for each, which counts in its place."
    return replace(load, amplification=times, from_record=said)


def _as_run(load: ServerLoad, run: Summary, settings: GroupSettings) -> ServerLoad:
    """For a run that read its data as the format's usual loader does."""
    dataset, mount = known(run.dataset), mount_sizes(settings)
    reads, operations, fetched_bytes = max(1, dataset.reads_per_sample or 1), 0.0, load.sample_bytes
    if dataset.access != "stream":
        operations, fetched_bytes = reads, fetched_bytes + _unused_bytes(run, settings)
    elif (name := settings.format or dataset.format) in FORMAT_NAMES and not format_named(name).sharded:
        operations = reads * whole_file_operations(format_named(name), load.sample_bytes / reads, mount)
    if dataset.access == "mmap" and mount.readahead_bytes != _readahead_bytes(run.mount):
        traffic = array_traffic([mapped_kind(load.sample_bytes, reads)], mount)
        operations, fetched_bytes = traffic.operations, max(fetched_bytes, traffic.fetched_bytes)
    operations = operations and max(operations, load.operations_per_sample)
    return replace(load, sample_bytes=round(fetched_bytes), operations_per_sample=operations)


def _unused_bytes(run: Summary, settings: GroupSettings) -> float:
    """What the storage gave beyond each sample. It is 0 where a smaller readahead than the run's will change that."""
    dataset = known(run.dataset)
    is_modelled = dataset.access == "mmap" or run.settings.replay
    if is_modelled and mount_sizes(settings).readahead_bytes < _readahead_bytes(run.mount):
        return 0
    return dataset.mean_sample_bytes * (max(point.read_amplification or 1 for point in run.points) - 1)


def _readahead_bytes(mount: Mount | None) -> int:
    return mount_sizes(with_sizes_of(mount, GroupSettings())).readahead_bytes


def _warn_of_another_gpu(path: str, gpu: str | None, server: Server, figures: Figures) -> None:
    if gpu and server.gpu and server.gpu.lower() not in gpu.lower().replace(" ", ""):
        figures.warn(Code.OTHER_GPU, f"{path} ran the {gpu}, but the {server.name} has the {server.gpu.upper()}.")


def _watched(path: str, watch: WatchSummary, settings: GroupSettings, server: Server, figures: Figures) -> ServerLoad:
    """All that the job read counts, cached or not, since a larger dataset would not be cached."""
    read_mb_s, gpus = _full_rate_mb_s(path, watch), figures.need(server, "gpus")
    _warn_of_another_gpu(path, watch.gpus[0].name, server, figures)
    if watch.delivered_mb_s is None:
        message = f"{path} counts only reads from storage. If RAM served some of the job's, its demand is higher."
        figures.warn(Code.UNCOUNTED_CACHE, message)
    sample_bytes, operations = settings.sample_size or _NOMINAL_SAMPLE_BYTES, 0.0
    if settings.format and not format_named(settings.format).sharded:
        operations = whole_file_operations(format_named(settings.format), sample_bytes, mount_sizes(settings))
    if settings.readahead and settings.readahead != _readahead_bytes(watch.mount):
        figures.warn(
            Code.UNCHECKED,
            f"The demand is what {path} saw, and is not adjusted to a readahead of {settings.readahead >> 10:,} KiB. "
            "A job that reads pieces of files fetches more on a mount with more.",
            "Record the job, and give that as its workload.",
        )
    if watch.nfs and watch.nfs.server_mb_s >= LEAST_MB_S:
        counted = sum(watch.nfs.operations_per_s.values()) / (watch.nfs.server_mb_s * MB) * sample_bytes
        operations = max(operations, counted)
    rate = read_mb_s * MB / len(watch.gpus) * gpus / sample_bytes
    source = f"the reads that {path} saw on {plural(len(watch.gpus), 'GPU')}, scaled to {gpus} that never wait"
    return ServerLoad("the watched job", 1.0, rate, sample_bytes, operations, source, counts_samples=False)


def _full_rate_mb_s(path: str, watch: WatchSummary) -> float:
    """What the job would read if its GPUs were busy all the time. Only a job that nearly was can tell."""
    again = "Watch it again while it trains"
    if not watch.complete or watch.utilization is None or watch.active_read_mb_s is None:
        raise InputError(f"{path}: has no whole record of busy GPUs and their reads. {again}.")
    if watch.utilization < PASS_LEVEL:
        raise InputError(
            f"{path}: its GPUs were only {percent(watch.utilization)} busy, so it shows what the job got and not "
            "what it needs. Cure that and watch it again, or give --demand."
        )
    if reservation := peer_reservation(watch):
        raise InputError(f"{path}: does not show what the job needs, since {reservation}. Or give --demand.")
    if watch.cached_at_s is not None and watch.delivered_mb_s is None:
        raise InputError(f"{path}: the job's data came to lie in RAM, which hid its reads. {again} its first epoch.")
    if (read_mb_s := max(watch.active_read_mb_s, watch.delivered_mb_s or 0)) <= 0.01:
        raise InputError(f"{path}: saw no reads. Watch the folder that the job reads.")
    return read_mb_s / watch.utilization
