"""What an inspection is asked and what it gathers, and the record and the words that follow from that."""

from collections import defaultdict
from dataclasses import dataclass, field

from feedcheck.analysis.advice import advice_for
from feedcheck.analysis.data_notices import damage_notices
from feedcheck.analysis.host_differences import difference_notices
from feedcheck.base.answer import NOT_MEASURED, Answer, Table
from feedcheck.base.host_names import fold_names
from feedcheck.base.paths import absolute
from feedcheck.base.units import plural
from feedcheck.datasets.formats import OPAQUE
from feedcheck.datasets.model import Dataset
from feedcheck.experiments.facts import dataset_facts, mount_facts
from feedcheck.experiments.gpu_paths import paths_table
from feedcheck.experiments.inspect.settings import InspectSettings
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Host, Mount
from feedcheck.runs.gpu_record import GpuDirect, GpuPath
from feedcheck.runs.inspect_record import Inspection
from feedcheck.runs.record import MOST_DAMAGED, Advice, Damaged, DatasetSummary, Notice
from feedcheck.runtime.circumstances import Circumstances
from feedcheck.runtime.cluster import Cluster


@dataclass(frozen=True)
class ResolvedInspection:
    data: tuple[str, ...]
    settings: InspectSettings
    cluster: Cluster

    @property
    def timeout_s(self) -> float:
        return self.settings.timeout


@dataclass(frozen=True)
class Description:
    summary: DatasetSummary
    mount: Mount
    notices: list[Notice]
    damaged: list[Damaged]
    #: With its list of files, which may be large, and so is sent only if the files are to be read.
    dataset: Dataset | None


@dataclass(frozen=True)
class FilesVerified:
    """From a worker: it has finished this many more."""

    count: int


@dataclass
class InspectEvidence:
    description: Description | None = None
    damaged: list[Damaged] = field(default_factory=list)
    #: After a fault, this is what the mount table alone shows.
    mount: Mount | None = None
    gpu_direct: GpuDirect | None = None
    gpu_paths: list[GpuPath] = field(default_factory=list)
    #: The mount's requests that were sent again, if they are more than any old mount has.
    retransmissions: int = 0
    hosts: list[Host] = field(default_factory=list)


def conclude(resolved: ResolvedInspection, evidence: InspectEvidence, circumstances: Circumstances) -> Inspection:
    settings, found, damaged = resolved.settings, evidence.description, evidence.damaged
    dataset = found.summary if found else None
    advice = advice_for(evidence.mount, dataset, circumstances.machine, settings.gpus, evidence.retransmissions)
    return Inspection(
        complete=circumstances.complete,
        error=circumstances.error,
        data=list(map(absolute, resolved.data)),
        dataset=dataset,
        mount=evidence.mount,
        machine=circumstances.machine,
        hosts=evidence.hosts,
        gpu_direct=evidence.gpu_direct,
        gpu_paths=evidence.gpu_paths,
        verified=settings.verify and circumstances.complete,
        damaged_count=len(damaged),
        damaged=sorted(damaged, key=lambda each: each.path)[:MOST_DAMAGED],
        warnings=[
            *(found.notices if found else []),
            *damage_notices(damaged, 0 if settings.verify else len(damaged)),
            *_lacking_notices(evidence.hosts),
            *difference_notices(evidence.hosts),
            *advice,
        ],
    )


def _lacking_notices(hosts: list[Host]) -> list[Notice]:
    lacking = [host.title for host in hosts if host.mount is None]
    message = f"On {fold_names(lacking)}, the data is missing or may not be read. Mount it there, under the same path."
    return [Notice(code=Code.HOSTS_DIFFER, message=message)] if lacking else []


def _hosts_table(hosts: list[Host]) -> Table:
    """Hosts that see the same share a row."""
    alike = defaultdict(list)
    for host in hosts:
        facts, machine = mount_facts(host.mount), host.machine
        link = facts.get("Link") or facts.get("Links")
        view = facts.get("Mount", "missing"), facts.get("Readahead"), link, machine.system, machine.gpu_driver
        alike[tuple(cell or NOT_MEASURED for cell in view)].append(host.title)
    rows = [[fold_names(names), *view] for view, names in alike.items()]
    return Table(["Hosts", "Mount", "Readahead", "Link", "Kernel", "GPU driver"], rows, prose_columns=(0, 1, 3))


def answer_of(found: Inspection) -> Answer:
    facts = dataset_facts(found.dataset) | mount_facts(found.mount)
    if found.gpu_direct:
        facts["GPUDirect"] = found.gpu_direct.in_words
    lines = [", ".join(found.data) + ("" if found.complete else ": incomplete")]
    lines += [f"{name + ':':<11}{value}" for name, value in facts.items()]
    advice = [warning.next_step for warning in found.warnings if isinstance(warning, Advice)]
    notes = [warning.message for warning in found.warnings if not isinstance(warning, Advice)]
    if found.verified:
        outcome = f"damage in {plural(found.damaged_count, 'place')}" if found.damaged_count else "no damage"
        if found.dataset and found.dataset.sample_doubt and found.dataset.format == OPAQUE and not found.damaged_count:
            outcome = "every file can be read, but their format is not known, so their contents were not checked"
        lines.append(f"{'Verified:':<11}{outcome}")
    damage = Table(["File", "Problem"], [[each.path, each.problem] for each in found.damaged if found.verified])
    return Answer(
        lines, [_hosts_table(found.hosts), paths_table(found.gpu_paths), damage], next_steps=advice, notes=notes
    )
