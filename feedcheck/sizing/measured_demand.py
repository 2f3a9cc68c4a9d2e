"""What one server asks of the storage, from a run or from a watch."""

from dataclasses import replace
from pathlib import Path

from feedcheck.analysis.gpu_health import launch_bound
from feedcheck.base.errors import InputError
from feedcheck.base.units import MB, percent, plural
from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.hardware import Server
from feedcheck.catalogs.workloads import built_in_named, load_workload
from feedcheck.datasets.formats import FORMAT_NAMES, format_named
from feedcheck.experiments.watch.ranks import peer_reservation
from feedcheck.experiments.watch.timeline import LEAST_MB_S, PASS_LEVEL
from feedcheck.runs.codes import Code
from feedcheck.runs.opening import load_run, load_summary
from feedcheck.runs.watch_record import WatchSummary
from feedcheck.sizing.demand import OPERATIONS_PER_FILE, ServerLoad, catalog_rate
from feedcheck.sizing.figures import Figures
from feedcheck.sizing.settings import GroupSettings

#: A watch knows bytes and no samples. Its demand is stated in samples of this size, which is ImageNet's.
_NOMINAL_SAMPLE_BYTES = 110_000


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
    known = built_in_named(run.settings.workload)
    published, count = catalog_rate(known or "", run.settings.precision, server, catalog, figures)
    if published and rate < 0.8 * (usual := published.samples_per_s * count):
        fact = f"{path} gives {rate:,.0f} samples/s; the catalog has {usual:,.0f} for a {server.name}."
        figures.warn(Code.LOW_RATE, fact)
    _warn_of_another_gpu(path, gpu, server, figures)
    counted = [point.nfs.rpcs_per_sample or 0 for point in run.points if point.nfs]
    operations, reads = 0.0, max(1, run.dataset.reads_per_sample or 1)
    if run.dataset.access != "stream":
        operations = max([reads, *counted])
    elif (format := settings.format or run.dataset.format) in FORMAT_NAMES and not format_named(format).sharded:
        # A short run finds names and attributes cached, which a long one will not.
        operations = max([OPERATIONS_PER_FILE * reads, *counted])
    source = f"the synthetic rate of {path}" + ("" if whole else f", scaled to {gpus} GPUs")
    # A loader that fetches pieces asks the storage for more than it uses.
    times = max(x.read_amplification or 1 for x in run.points) if run.dataset.access != "stream" else 1
    sample_bytes = settings.sample_size or round(run.dataset.mean_sample_bytes * times)
    # A built-in language model keeps its checkpoints. The run's sequences may be of another length.
    workload = replace(load_workload(known), sequence_length=None) if known else None
    return ServerLoad(run.settings.workload, 1.0, rate, sample_bytes, operations, source, workload)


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
        operations = OPERATIONS_PER_FILE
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
