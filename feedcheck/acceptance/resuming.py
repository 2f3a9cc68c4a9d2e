"""`accept --resume`: what must be as it was when the test began, and which checks keep their results."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from feedcheck.acceptance.digest import verification_of
from feedcheck.acceptance.folder import load_acceptance, load_checked_run, locked
from feedcheck.acceptance.promises import promises_in
from feedcheck.acceptance.record import Acceptance
from feedcheck.acceptance.settings import AcceptSettings
from feedcheck.acceptance.spec import Spec, load_spec
from feedcheck.acceptance.together import groups_of
from feedcheck.base.errors import InputError
from feedcheck.base.own_files import replace_file
from feedcheck.base.secrets import shareable
from feedcheck.base.text_files import read_text
from feedcheck.base.units import plural
from feedcheck.runs.folder import ACCEPTANCE
from feedcheck.runs.opening import acceptance_folder
from feedcheck.runtime.cluster import Cluster

#: The copy of the spec in a test's folder. Only its owner can read it.
_WHOLE_SPEC = "private-spec.toml"


@contextmanager
def resumed(path: Path | None, settings: AcceptSettings, cluster: Cluster) -> Iterator[tuple[Path, Spec, Acceptance]]:
    """Locks the folder that `--resume` names, and gives it with its spec and its record.

    `path` is the spec that the user named, if any. It must be the one that the test began with.
    """
    if settings.out:
        raise InputError("--resume goes on in the folder that it names. Drop --out.")
    if not (folder := acceptance_folder(Path(settings.resume or "").absolute())):
        raise InputError(f"{settings.resume}: has no {ACCEPTANCE}. Name the folder of an acceptance test.")
    with locked(folder):
        earlier = load_acceptance(folder)
        if changed := verification_of(folder, with_page=False).changed_files:
            raise InputError(f"{folder}: {changed[0]} has been changed since it was saved. Start a new test.")
        spec_text = _spec_to_resume(folder, earlier, path)
        if earlier.servers not in (None, len(cluster)):
            began_on = plural(earlier.servers or 1, "server")
            fix = "Start it as before."
            if len(cluster) == 1:
                fix = "Add --hosts with the same servers as before, or --mpi under the same launcher."
            raise InputError(f"{folder}: began on {began_on}, and {len(cluster)} would go on with it. {fix}")
        spec = load_spec(path or Path(earlier.spec), cluster, spec_text)
        require_same_gpus(spec, earlier, folder)
        yield folder, spec, earlier


def save_whole_spec(folder: Path, spec_text: str) -> None:
    """Keeps the spec as it was written, commands and all, for `--resume`."""
    replace_file(folder / _WHOLE_SPEC, spec_text.encode(), private=True)


def _spec_to_resume(folder: Path, earlier: Acceptance, named: Path | None) -> str:
    """The text of the spec that the test began with. A folder that was handed over lacks it, and needs it `named`."""
    kept = None
    if earlier.spec_is_whole:
        kept = earlier.spec_text
    elif os.access(folder / _WHOLE_SPEC, os.R_OK):
        kept = read_text(folder / _WHOLE_SPEC)
    text, path = read_text(named) if named else kept, named or folder / _WHOLE_SPEC
    if text is None:
        raise InputError(f"{path}: is missing, or is another user's. Name the spec too, before --resume.")
    same_promises = earlier.spec_is_whole or promises_in(text, path) == earlier.spec_text
    if not same_promises or kept not in (None, text):
        raise InputError(f"{path}: is not the spec that {folder} began with. Use that one, or start a new test.")
    return text


def kept_checks(spec: Spec, earlier: Acceptance) -> set[str]:
    """Names the checks that a resumed test does not run again. A check is run again with its baseline.

    A group is run again whole, unless one of its checks has failed.
    """
    _require_same_workloads(spec, earlier)
    kept = {check.name for check in earlier.checks if check.is_finished}
    failed = {check.name for check in earlier.checks if check.outcome == "failed"}
    for group in groups_of(spec.checks):
        names, baselines = {each.name for each in group}, {x.baseline for x in group if isinstance(x.baseline, str)}
        if not names <= kept or (not baselines <= kept and not names & failed):
            kept -= names
    return kept


def _require_same_workloads(spec: Spec, earlier: Acceptance) -> None:
    for check, result in zip(spec.checks, earlier.checks, strict=False):
        if result.workload_text not in (None, shareable(check.workload_text)):
            raise InputError(
                f"{spec.path}: the workload file of {check.name!r} has changed since the test began. "
                "Put it back as it was, or start a new test."
            )


def require_same_gpus(spec: Spec, earlier: Acceptance, folder: Path) -> None:
    """A check that names no GPU takes the hosts', which must not change in the middle of a test."""
    for check, result in zip(spec.checks, earlier.checks, strict=False):
        if result.run and result.is_finished:
            then, now = map(check.subject.gpu_model, (load_checked_run(folder / result.run), check.resolved))
            if then and now and then != now:
                raise InputError(
                    f"{folder}: {check.name!r} was measured for the {then}, and the test would go on with the {now}. "
                    "Resume it with the same hosts and the same release of feedcheck, or start a new test."
                )
