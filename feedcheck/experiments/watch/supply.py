"""The most that the storage is known to give. A watch cannot measure that by itself."""

import socket
from contextlib import suppress
from itertools import islice
from pathlib import Path

from feedcheck.analysis.thresholds import HOST_BOUND, link_is_full
from feedcheck.base.errors import InputError
from feedcheck.base.measured import reaches
from feedcheck.experiments.training.conclude.causes import host_bound, link_bound
from feedcheck.experiments.training.conclude.ceiling import best_trial
from feedcheck.runs.bench_record import BenchSummary
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.folder import DEFAULT_PARENT, SUMMARY
from feedcheck.runs.opening import load_summary
from feedcheck.runs.record import Saved
from feedcheck.runs.training_record import Summary
from feedcheck.runs.watch_record import KnownSupply

#: So that a watch starts at once, it looks at no more than so many folders, and opens only the newest of them.
_MOST_LISTED, _MOST_OPENED = 5000, 50


def given_supply(mb_s: float | None, run: str | None) -> KnownSupply | None:
    if mb_s and run:
        raise InputError("--supply and --supply-from each say what the storage gives. Give one of them.")
    if not run:
        return KnownSupply(mb_s=mb_s) if mb_s else None
    if supply := _supply_in(load_summary(Path(run), Summary, BenchSummary), run):
        return supply
    raise InputError(
        f"{run}: has no ceiling of the storage's for one host. Name a complete run, or a bench with the read test, "
        "that was made on one server, without --rate, and was not limited by its host's CPUs."
    )


def earlier_supply(mount: Mount, own_folder: Path) -> KnownSupply | None:
    """From this host's newest run or bench on the same mount, among the default folders and those beside our own."""
    saved_at: dict[Path, float] = {}
    for parent in {own_folder.parent, Path(DEFAULT_PARENT).absolute()}:
        with suppress(OSError):
            files = islice(parent.glob(f"*/{SUMMARY}"), _MOST_LISTED)
            saved_at |= {file.parent: file.stat().st_mtime for file in files}
    for folder in sorted(saved_at, key=saved_at.__getitem__, reverse=True)[:_MOST_OPENED]:
        with suppress(InputError):
            run = load_summary(folder, Summary, BenchSummary)
            same = run.mount and (run.mount.title, run.machine.hostname) == (mount.title, socket.gethostname())
            if same and (supply := _supply_in(run, str(folder))):
                return supply
    return None


def _supply_in(run: Saved, name: str) -> KnownSupply | None:
    if not isinstance(run, Summary | BenchSummary) or not run.complete or run.settings.hosts > 1:
        return None
    if isinstance(run, BenchSummary):
        read = run.measurement("read_mb_s")
        if read is None or not read.value or read.offered or read.doubt or reaches(read.cpu_fraction, HOST_BOUND):
            return None
        return KnownSupply(mb_s=read.value, run=name, is_link=link_is_full(read.link_fraction))
    best = best_trial(run.raw)
    if not run.ceiling_mb_s or best is None or host_bound(best):
        return None
    return KnownSupply(mb_s=run.ceiling_mb_s, run=name, is_link=link_bound(best))
