"""In a worker: the calls of `inspect`."""

from collections.abc import Sequence

from feedcheck.base.progress import ignore
from feedcheck.base.threads import map_in_threads
from feedcheck.datasets.model import Dataset, SampleOptions
from feedcheck.datasets.verify import damage_in
from feedcheck.experiments.gpu_paths import missing_for_proof, missing_on_mount, path_to, without_proof
from feedcheck.experiments.inspect.conclude import Description, FilesVerified
from feedcheck.experiments.location import locate, resolve_dataset
from feedcheck.experiments.survey import describe
from feedcheck.io import remote
from feedcheck.monitors.nvml import visible_gpus
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.gpu_record import GpuDirect, GpuPath
from feedcheck.runs.record import Damaged
from feedcheck.runtime.messages import Alive
from feedcheck.runtime.worker import Worker
from feedcheck.storage.mount_details import block_device

_THREADS = 8


def examine(worker: Worker, paths: Sequence[str], sample_options: SampleOptions, verifying: bool) -> Description:
    found = describe(worker, [resolve_dataset(worker, path, None) for path in paths], sample_options, tolerant=True)[0]
    dataset = found.dataset if verifying else None
    return Description(found.dataset_summary, found.mount, found.notices, found.damaged, dataset)


def mount_under(worker: Worker, path: str) -> Mount | None:
    """None if this host lacks the path, or may not enter it."""
    try:
        return locate(worker, path, None).mount
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def look_at_gpus(worker: Worker, mount: Mount) -> tuple[GpuDirect, list[GpuPath]]:
    """It takes no memory on a GPU and never calls cuFile, so it is safe beside a running job."""
    visible = visible_gpus()
    if not visible.gpus:
        no_gpu = f"No GPU is usable: {visible.trouble}."
        return GpuDirect(state="unavailable", reasons=[no_gpu, *missing_on_mount(mount)]), []
    device = block_device(mount, mount.path)
    block = str(device) if device.exists() else None
    paths = [path_to(gpu, 0, number, mount, block, in_use=False) for number, gpu in enumerate(visible.gpus)]
    advice = "To try it, run feedcheck bench DIR --test gpu-read."
    return without_proof(mount, *missing_for_proof(visible.gpus[0]), advice), paths


def verify(worker: Worker, dataset: Dataset, workers: int) -> None:
    """Sends each piece of damage, and now and then the number of files that it has finished."""

    def check(batch: range) -> None:
        for at in batch:
            for damage in damage_in(dataset, at, lambda progress: worker.tell(Alive())):
                worker.send(Damaged(path=damage.path, problem=damage.problem))
        worker.send(FilesVerified(len(batch)))

    remote.use_signed_urls(dataset.signed_urls)
    own = range(worker.number, len(dataset.files), workers)
    size = 1 if dataset.mean_sample_bytes > 1e6 or dataset.sharded else 16
    map_in_threads(check, [own[at : at + size] for at in range(0, len(own), size)], "", ignore, _THREADS)
