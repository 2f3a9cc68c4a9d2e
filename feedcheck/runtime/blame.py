"""Says which mount a hang or an I/O error is likely due to."""

from collections.abc import Sequence
from pathlib import Path

from feedcheck.base.errors import FeedcheckError, HostFault
from feedcheck.monitors.protocol import MonitorSet
from feedcheck.runs.environment_record import Mount
from feedcheck.storage.mounts import mount_of


def suspect_mounts(touching: str, monitors: MonitorSet) -> Sequence[Mount]:
    """On the host whose workers use this path. Its monitors know which of several mounts has stopped answering."""
    return list(monitors.silent_mounts()) or monitors.mounts or [mount_of(touching)]


def hang_message(mounts: Sequence[Mount], timeout_s: float, log: Path, also_suspect: str | None) -> str:
    if not mounts:
        where = f" in {also_suspect}" if also_suspect else ""
        return f"A worker made no progress{where} for {timeout_s:g} s. See {log}, or raise --timeout."
    other = f", and whether {also_suspect} is stuck" if also_suspect else ""
    return (
        f"The mount {' or '.join(mount.title for mount in mounts)} gave no answer for {timeout_s:g} s. "
        f"Check its server and the network{other}, or raise --timeout."
    )


def fault_message(mounts: Sequence[Mount], fault: FeedcheckError) -> str:
    """A soft mount turns a dead server into I/O errors, which do not name it."""
    served = " or ".join(mount.title for mount in mounts if mount.is_nfs)
    if served and not isinstance(fault, HostFault):
        return f"{fault} It was using {served}: check that server."
    return str(fault)
