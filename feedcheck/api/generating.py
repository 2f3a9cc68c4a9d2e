"""`generate`, as a function."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from feedcheck.api.common import PathLike, listening, paths_in
from feedcheck.api.keywords import keywords_from
from feedcheck.base.errors import InputError
from feedcheck.base.options import fill
from feedcheck.base.paths import is_url
from feedcheck.catalogs.workloads import Workload, is_imagenet, load_workload, sized_kinds
from feedcheck.datasets.declaration import Format
from feedcheck.datasets.file_sets import MOST_SAMPLE_BYTES, file_sets_for
from feedcheck.datasets.formats import all_formats, format_named
from feedcheck.datasets.generate import generate_dataset
from feedcheck.datasets.settings import GenerateSettings


@keywords_from(GenerateSettings)
def generate(folder: PathLike, *, progress: bool = True, **options: Any) -> dict[str, Any]:
    """Writes data like ImageNet's or a recorded job's, or resumes doing so, and returns what `generate --json` prints.

    `options` are those of `feedcheck generate`: `generate("/mnt/data/fake", size="143GB")`.
    """
    settings = fill(GenerateSettings, options)
    workload, path = load_workload(settings.workload), Path(paths_in([folder])[0]).absolute()
    format = format_named(settings.format or workload.format)
    if is_url(str(folder)):
        raise InputError(f"{folder}: generate writes to a folder. Write it there, and upload it.")
    kinds = sized_kinds(workload)
    notes: list[str] = []
    if kinds and format.name == workload.format and not settings.gzip:
        sets, notes = file_sets_for(format, kinds, settings.size, workload.threads)
        shape: dict[str, Any] = {"file_sets": tuple(sets), "sample_sd_bytes": workload.sample_sd_bytes or 0}
    else:
        shape = _usual_shape(settings, workload, format, sum(kind.sample_bytes for kind in kinds))
        if kinds:
            notes = ["With --format or --gzip the samples have the job's size, but the files do not have its shape."]
    with listening(progress) as tell:
        return asdict(generate_dataset(path, format.name, settings.size, tell, **shape)) | {"notes": notes}


def _usual_shape(settings: GenerateSettings, workload: Workload, format: Format, recorded_bytes: int) -> dict[str, Any]:
    """ImageNet's layout, with the workload's size of sample."""
    shape: dict[str, Any] = {"gzip": settings.gzip, "samples_per_file": workload.samples_per_file}
    if not (format.write_shard or format.write_sample):
        raise InputError(f"generate cannot write {format.name} data. Give another --format.")
    if settings.gzip and not format.may_be_gzipped:
        able = " and ".join(each.name for each in all_formats() if each.may_be_gzipped and each.write_shard)
        raise InputError(f"--gzip is for {able} shards. Drop it, or change --format.")
    if recorded_bytes or not is_imagenet(workload):
        if (sample_bytes := recorded_bytes or workload.sample_bytes or 0) > MOST_SAMPLE_BYTES:
            raise InputError(f"{settings.workload}: sample_bytes is over the 1 GB that generate writes. Lower it.")
        shape |= {"sample_bytes": sample_bytes, "sample_sd_bytes": workload.sample_sd_bytes or 0}
    elif format.usual_sample_bytes:
        shape["sample_bytes"] = format.usual_sample_bytes
    if format.codec:
        format.codec.require_for(f"--format {format.name}")
    return shape
