"""What an inspection is asked and what it gathers, and the record and the words that follow from that."""

from dataclasses import dataclass, field

from feedcheck.analysis.advice import advice_for
from feedcheck.analysis.data_notices import damage_notices
from feedcheck.base.answer import Answer, Table
from feedcheck.base.paths import absolute
from feedcheck.base.units import plural
from feedcheck.datasets.formats import OPAQUE
from feedcheck.datasets.model import Dataset
from feedcheck.experiments.facts import dataset_facts, mount_facts
from feedcheck.experiments.gpu_paths import paths_table
from feedcheck.experiments.inspect.settings import InspectSettings
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.gpu_record import GpuDirect, GpuPath
from feedcheck.runs.inspect_record import Inspection
from feedcheck.runs.record import MOST_DAMAGED, Advice, Damaged, DatasetSummary, Notice
from feedcheck.runtime.circumstances import Circumstances


@dataclass(frozen=True)
class ResolvedInspection:
    data: tuple[str, ...]
    settings: InspectSettings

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
        gpu_direct=evidence.gpu_direct,
        gpu_paths=evidence.gpu_paths,
        verified=settings.verify and circumstances.complete,
        damaged_count=len(damaged),
        damaged=sorted(damaged, key=lambda each: each.path)[:MOST_DAMAGED],
        warnings=[
            *(found.notices if found else []),
            *damage_notices(damaged, 0 if settings.verify else len(damaged)),
            *advice,
        ],
    )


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
    return Answer(lines, [paths_table(found.gpu_paths), damage], next_steps=advice, notes=notes)
