"""The coordinator's side of an inspection."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from feedcheck.analysis.counters import NFS_RETRANSMISSIONS
from feedcheck.base.errors import Fault
from feedcheck.base.paths import absolute, is_url
from feedcheck.base.progress import Listener, Progress
from feedcheck.datasets.model import Dataset, SampleOptions
from feedcheck.experiments.every_host import hosts_with
from feedcheck.experiments.inspect.conclude import FilesVerified, InspectEvidence, ResolvedInspection, conclude
from feedcheck.experiments.inspect.load import examine, look_at_gpus, mount_under, verify
from feedcheck.experiments.inspect.settings import InspectSettings
from feedcheck.experiments.logins import forward_logins
from feedcheck.monitors.nfs import totals_of
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.inspect_record import Inspection
from feedcheck.runs.record import Damaged
from feedcheck.runtime.cluster import Cluster
from feedcheck.runtime.experiment import Experiment, conduct
from feedcheck.runtime.messages import Call
from feedcheck.runtime.session import Session
from feedcheck.storage.mount_details import detailed
from feedcheck.storage.mounts import mount_of
from feedcheck.storage.mountstats import read_mountstats

#: A mount that is months old has resent a few requests, whatever its network is like.
_WORRYING_FRACTION = 1e-4
_MOST_WORKERS = 16


def measure(session: Session, resolved: ResolvedInspection, evidence: InspectEvidence) -> None:
    settings, cluster = resolved.settings, resolved.cluster
    data = resolved.data if cluster.is_only_here else tuple(map(absolute, resolved.data))
    sample_options = SampleOptions(
        format=settings.format,
        sample_bytes=settings.sample_size,
        sample_files=settings.sample_files,
        clip_s=settings.clip_seconds,
        sequence_length=settings.sequence_length,
    )
    try:
        workers = min(session.machines[0].cores, _MOST_WORKERS) if settings.verify else 1
        session.start_workers(workers, [examine.__module__])
        if settings.hosts:
            evidence.hosts = hosts_with(session.names, session.machines, session.call(Call(mount_under, data[0])))
        (found,) = session.call(Call(examine, data, sample_options, settings.verify), here_only=True)
        evidence.description, evidence.mount, evidence.damaged = found, found.mount, list(found.damaged)
        if not is_url(found.mount.path):
            with session.blaming(None):
                [(evidence.gpu_direct, evidence.gpu_paths)] = session.call(
                    Call(look_at_gpus, found.mount), here_only=True
                )
        if found.dataset:
            _verify(session, found.dataset, evidence.damaged)
    finally:
        with suppress(Fault):  # A host has died, which is the error that is on its way.
            if evidence.mount is None and session.touching:
                evidence.mount = cluster.on_first(_mount_in_table, session.touching)
            evidence.retransmissions = cluster.on_first(_retransmissions, evidence.mount)


def _mount_in_table(path: str) -> Mount:
    return detailed(mount_of(path))


def _verify(session: Session, dataset: Dataset, damaged: list[Damaged]) -> None:
    done = 0

    def listen(messages: Sequence[object]) -> bool:
        nonlocal done
        damaged.extend(message for message in messages if isinstance(message, Damaged))
        done += sum(message.count for message in messages if isinstance(message, FilesVerified))
        session.tell(Progress("Verifying", done / len(dataset.files)))
        return False

    session.call(Call(verify, dataset, session.workers), session.workers, here_only=True, listen=listen)


def _retransmissions(mount: Mount | None) -> int:
    if not mount or not mount.is_nfs or not (stats := read_mountstats([mount.path]).get(mount.path)):
        return 0
    resent = totals_of(mount.path, stats)[NFS_RETRANSMISSIONS]
    return resent if resent > _WORRYING_FRACTION * sum(each.count for each in stats.operations.values()) else 0


INSPECTION = Experiment(InspectEvidence, measure, conclude)


def inspection_of(data: tuple[str, ...], settings: InspectSettings, cluster: Cluster, tell: Listener) -> Inspection:
    """It saves nothing. After a fault it gives what the mount table alone shows, with the `error`."""
    forward_logins(cluster, data)
    kept: list[Inspection] = []
    resolved = ResolvedInspection(data, settings, cluster)
    with TemporaryDirectory(prefix="feedcheck-inspect-") as folder:
        try:
            conduct(INSPECTION, resolved, Path(folder), tell, lambda found, _: kept.append(found), cluster=cluster)
        except Fault:
            if not kept:
                raise
    return kept[-1]
