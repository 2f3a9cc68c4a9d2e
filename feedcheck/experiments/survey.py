"""Finds the dataset and its mounts in a worker, and chooses how to keep reads cold and prove it."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from feedcheck.analysis.data_notices import content_notices, left_out
from feedcheck.base.errors import InputError
from feedcheck.base.paths import is_url
from feedcheck.base.progress import Progress
from feedcheck.base.threads import map_in_threads
from feedcheck.datasets.file_list import shared
from feedcheck.datasets.find import ListedFiles, dataset_among, list_by_kind, unread_shards
from feedcheck.datasets.model import Dataset, SampleOptions
from feedcheck.datasets.zeros import Zeros, zeros_in
from feedcheck.experiments.location import resolve_dataset
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.record import Damaged, DatasetSummary, Notice
from feedcheck.runtime.worker import Worker
from feedcheck.storage.cache import buffered_reads_are_counted, direct_reads_work
from feedcheck.storage.mount_details import detailed
from feedcheck.storage.mounts import mount_of
from feedcheck.storage.proof import NoProof, ProbedServerCount, Proof, ServerCount, joint_proof, proof_at

_SAMPLED_FILES, _LEAST_READAHEAD_KB = 32, 64


@dataclass(frozen=True)
class Survey:
    dataset: Dataset
    notices: list[Notice]
    #: With mirrors, the mount of each. Else those that hold the files, the main one first.
    mounts: list[Mount]
    damaged: list[Damaged]
    mirrors: tuple[str, ...] = ()
    #: Whether O_DIRECT bypasses the cache there, and whether it does so for reads that are not aligned.
    direct: bool = False
    unaligned_direct: bool = False
    proof: Proof = field(default_factory=NoProof)
    #: None for a URL, which is not sampled.
    zeros: Zeros | None = None
    listing_s: float | None = None
    #: The files of one copy of the data lie on more than one mount.
    several_mounts: bool = False

    @property
    def stored_fraction(self) -> float:
        return 1 - self.zeros.hole_fraction if self.zeros else 1.0

    @property
    def mount(self) -> Mount:
        return self.mounts[0]

    @property
    def dataset_summary(self) -> DatasetSummary:
        dataset = self.dataset
        return DatasetSummary(
            format=dataset.format,
            files=len(dataset.files) + dataset.companion_files,
            bytes=dataset.all_bytes,
            samples=dataset.samples,
            samples_exact=(dataset.exact or not dataset.sharded) and not dataset.unknown_sample,
            mean_sample_bytes=max(1, round(dataset.mean_sample_bytes)),
            bytes_exact=all(each.exact or each.sharded for each in dataset.parts),
            distinct_bytes=dataset.unique_bytes if dataset.further else dataset.distinct_bytes,
            gzip=dataset.gzip,
            sample_is=dataset.sample_is,
            sample_doubt=dataset.unknown_sample.message if dataset.unknown_sample else None,
            access=dataset.access,
            reads_per_sample=round(dataset.reads_a_sample, 4),
            listing_s=self.listing_s,
            zero_fraction=self.zeros.zero_fraction if self.zeros else None,
            hole_fraction=self.zeros.hole_fraction if self.zeros else None,
        )


@dataclass
class _Listed:
    """What `survey_unread` leaves for `describe`, since listing can take minutes."""

    files: ListedFiles | None = None
    took_s: float = 0.0


def survey_unread(
    worker: Worker, paths: Sequence[str], run_folder: str | None, mirrored: bool, sample_options: SampleOptions
) -> Survey | None:
    """Surveys the shards before counting their samples brings them into the array's cache. None for loose files."""
    resolved, began_s = [resolve_dataset(worker, path, run_folder) for path in paths], time.monotonic()
    listed = worker.state(_Listed)
    listed.files = list_by_kind(resolved[:1] if mirrored else resolved, worker.tell, sample_options)
    dataset = unread_shards(listed.files, worker.tell, sample_options)
    listed.took_s = time.monotonic() - began_s
    if dataset is None:
        return None
    by_mount = _by_mount(worker, dataset, resolved[0])
    found = Survey(dataset, [], list(map(detailed, by_mount)), [])
    return _with_mirrors_and_proof(worker, found, list(by_mount.values()), resolved, mirrored)


def survey(
    worker: Worker, paths: Sequence[str], run_folder: str | None, mirrored: bool, sample_options: SampleOptions
) -> Survey:
    resolved = [resolve_dataset(worker, path, run_folder) for path in paths]
    found, witnesses = describe(worker, resolved[:1] if mirrored else resolved, sample_options)
    return _with_mirrors_and_proof(worker, found, witnesses, resolved, mirrored)


def _with_mirrors_and_proof(
    worker: Worker, found: Survey, witnesses: list[list[str]], resolved: list[str], mirrored: bool
) -> Survey:
    if mirrored:
        if any(is_url(path) or not os.path.exists(path) for path in resolved):
            raise InputError("--mirrors takes one folder on each mount, and no pattern or URL. Name the folders.")
        if len(set(resolved)) < len(resolved):
            raise InputError("--mirrors: two of the paths are one folder. Name the data once under each mount.")
        witnesses = [_mirrored(worker, found.dataset, resolved[0], mirror) for mirror in resolved]
        found = replace(found, mirrors=tuple(resolved), mounts=[detailed(mount_of(own[0])) for own in witnesses])
    found = replace(found, dataset=replace(found.dataset, files=shared(found.dataset.files)))
    return _with_proof(worker, found, witnesses)


def survey_here(worker: Worker, sizes: dict[str, int], first: Survey) -> Survey:
    """On each host of a cluster: checks that some of the first host's files are here too, and on what."""
    if not sizes:
        return first
    # Ranks on one machine must not probe the same files at once.
    paths = [*list(sizes)[3 * worker.host % len(sizes) :], *sizes]
    witnesses, several_mounts = [], first.several_mounts
    for mirror in first.mirrors or [""]:
        own = [mirror + path.removeprefix(first.mirrors[0]) if mirror else path for path in paths]
        for path, size in dict(zip(own, map(sizes.get, paths), strict=True)).items():
            worker.touching(path)
            if os.stat(path).st_size != size:
                raise InputError(
                    f"{path}: not the size that it has on the first host. Mount the same data on every host."
                )
        real = [os.path.realpath(path) for path in dict.fromkeys(own)]
        several_mounts |= len(set(map(mount_of, real))) > 1
        witnesses.append(real[:3])
    mounts = [detailed(mount_of(own[0])) for own in witnesses]
    return _with_proof(worker, replace(first, mounts=mounts, several_mounts=several_mounts), witnesses)


def sampled_sizes(worker: Worker, paths: Sequence[str]) -> dict[str, int]:
    return {path: os.stat(path).st_size for path in paths if not is_url(path)}


def _with_proof(worker: Worker, found: Survey, witnesses: list[list[str]]) -> Survey:
    if is_url(witnesses[0][0]):
        of_urls = [proof_at(mount, own[0]) for mount, own in zip(found.mounts, witnesses, strict=True)]
        return replace(found, proof=joint_proof(of_urls, bool(found.mirrors)), direct=True)
    proofs, direct, unaligned = [], True, True
    for mount, own in zip(found.mounts, witnesses, strict=True):
        worker.touching(own[0])
        worker.tell(Progress("Checking the cache"))
        proof = proof_at(mount, own[0])
        if isinstance(proof, ServerCount) and not _holds_for_any(buffered_reads_are_counted, own):
            proof = ProbedServerCount(fs_cache=proof.fs_cache)
        proofs.append(proof)
        direct &= _holds_for_any(partial(direct_reads_work, aligned=True), own)
        unaligned &= _holds_for_any(partial(direct_reads_work, aligned=False), own)
    worker.touching(witnesses[0][0])
    return replace(found, direct=direct, unaligned_direct=unaligned, proof=joint_proof(proofs, bool(found.mirrors)))


def _holds_for_any(test: Callable[[str], bool], paths: Sequence[str]) -> bool:
    """A file that fails may only be mapped by another program, so each mount gets a few tries."""
    for path in paths[:3]:
        with suppress(PermissionError, FileNotFoundError):
            if test(path):
                return True
    return False


def describe(
    worker: Worker, places: Sequence[str], sample_options: SampleOptions, tolerant: bool = False
) -> tuple[Survey, list[list[str]]]:
    """Gives the survey, and some of the files on each mount. It evicts nothing from the page cache."""
    earlier, began_s = worker.state(_Listed), time.monotonic()
    listed, earlier.files = earlier.files or list_by_kind(places, worker.tell, sample_options), None
    found = dataset_among(listed, worker.tell, sample_options, tolerant)
    listing_s = earlier.took_s + time.monotonic() - began_s
    by_mount = _by_mount(worker, found.dataset, places[0])
    mounts = list(by_mount)
    notices = list(left_out(found.strays, found.stray_names, found.held_out))
    if len(mounts) > 1:
        message = (
            f"Most files lie on {mounts[0].path}, but some on {', '.join(mount.path for mount in mounts[1:])}. The "
            "figures mix them: measure one at a time, or give run --mirrors if they are mounts of one volume."
        )
        notices.append(Notice(code=Code.SEVERAL_MOUNTS, message=message))
    damaged = [Damaged(path=each.path, problem=each.problem) for each in found.damaged]
    dataset, mounts_in_full = found.dataset, list(map(detailed, mounts))
    if known_kb := [mount.read_ahead_kb for mount in mounts_in_full if mount.read_ahead_kb is not None]:
        dataset = replace(dataset, readahead_bytes=1024 * max(_LEAST_READAHEAD_KB, *known_kb))
    zeros = None if dataset.is_remote else _zeros_in_all(worker, dataset)
    result = Survey(
        dataset, notices, mounts_in_full, damaged, zeros=zeros, listing_s=listing_s, several_mounts=len(mounts) > 1
    )
    notices += dataset.notices
    notices += content_notices(result.dataset_summary, bool(zeros and zeros.notable))
    return result, list(by_mount.values())


def _zeros_in_all(worker: Worker, dataset: Dataset) -> Zeros:
    """Samples the files for zeros. Each kind of file is weighted by the bytes that a sample takes from it."""
    found = [
        (each.own_sample_bytes / dataset.mean_sample_bytes, zeros_in(each.files, worker.tell, each.shard_sizes))
        for each in dataset.parts
    ]
    return Zeros(
        sum(weight * zeros.zero_fraction for weight, zeros in found),
        sum(weight * zeros.hole_fraction for weight, zeros in found),
    )


def _by_mount(worker: Worker, dataset: Dataset, place: str) -> dict[Mount, list[str]]:
    """Some of the files on each mount, beginning with the mount that has the most of the main kind."""
    few, main_files = dataset.sampled_files(_SAMPLED_FILES), min(_SAMPLED_FILES, len(dataset.files))
    if len({is_url(path) for path in few}) > 1:
        raise InputError(f"{place}: some files are local, and some are URLs. Measure one kind at a time.")
    # The files may be links into another mount than their folder's.
    by_mount = defaultdict(list)
    real = few if is_url(few[0]) else map_in_threads(os.path.realpath, few, "Finding the mount", worker.tell)
    for path in real:
        by_mount[mount_of(path)].append(path)
    main = set(real[:main_files])
    return dict(sorted(by_mount.items(), key=lambda item: -sum(path in main for path in item[1])))


def _mirrored(worker: Worker, dataset: Dataset, first: str, mirror: str) -> list[str]:
    """Checks some of the files under a mirror, and gives their real paths."""
    worker.touching(mirror)

    def twin_of(path: str) -> str:
        twin = mirror + path.removeprefix(first)
        with suppress(FileNotFoundError, NotADirectoryError):
            if os.stat(twin).st_size == os.stat(path).st_size:
                return os.path.realpath(twin)
        raise InputError(f"{twin}: missing, or not the size of {path}. With --mirrors, name one folder on each mount.")

    return map_in_threads(twin_of, dataset.sampled_files(_SAMPLED_FILES), "Comparing the mirrors", worker.tell)
