"""What `feedcheck inspect` finds."""

from feedcheck.runs.base import Record, Text
from feedcheck.runs.environment_record import Host, Machine, Mount
from feedcheck.runs.gpu_record import GpuDirect, GpuPath
from feedcheck.runs.record import FORMAT_VERSION, Advice, Damaged, DatasetSummary, Notice


class Inspection(Record):
    format_version: int = FORMAT_VERSION
    complete: bool
    error: Text | None = None
    data: list[Text]
    dataset: DatasetSummary | None = None
    mount: Mount | None = None
    machine: Machine
    #: With `--hosts`, each host's view. One that lacks the data has no mount. The rest is the first host's.
    hosts: list[Host] = []
    #: Null for a URL. It is never `proven`, since nothing is read into a GPU.
    gpu_direct: GpuDirect | None = None
    gpu_paths: list[GpuPath] = []
    verified: bool = False
    damaged_count: int = 0
    damaged: list[Damaged] = []
    warnings: list[Advice | Notice] = []
