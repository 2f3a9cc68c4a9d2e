"""Starts a run's workers and monitors, and readies the dataset, the trainers and the reader in the workers."""

import secrets
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from feedcheck.base.errors import InputError
from feedcheck.base.progress import Progress
from feedcheck.base.units import format_bytes, plural
from feedcheck.catalogs.workloads import is_imagenet
from feedcheck.datasets.formats import check_decodable, format_named
from feedcheck.datasets.model import Dataset
from feedcheck.devices.training import Training
from feedcheck.experiments.every_host import require_one_kind_of_mount, tell_differences, weakest_proof
from feedcheck.experiments.survey import Survey, sampled_sizes, survey, survey_here, survey_unread
from feedcheck.experiments.training.device_choice import require_kernels_here, worker_environment
from feedcheck.experiments.training.evidence import CheckpointTarget, Prepared
from feedcheck.experiments.training.load.checkpoints import check_folder
from feedcheck.experiments.training.load.feeding import Feeding, start_trainer, start_uploader
from feedcheck.experiments.training.load.readying import (
    gauge_readahead,
    import_reader,
    pass_on_dataset,
    take_dataset,
    write_demo_data,
)
from feedcheck.experiments.training.load.sweep import read_pieces
from feedcheck.experiments.training.resolve import ResolvedRun
from feedcheck.monitors import open_for_workers
from feedcheck.monitors.ontap import follow_array
from feedcheck.monitors.protocol import MonitorSet, Target
from feedcheck.monitors.waits import WatchWaits
from feedcheck.readers import NATIVE, check_pairing
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.folder import GPUS
from feedcheck.runs.record import Notice
from feedcheck.runs.training_record import Setup
from feedcheck.runtime.messages import Call
from feedcheck.runtime.session import STARTUP_S, Session

_MODULES = [each.__module__ for each in (Feeding, survey, take_dataset, write_demo_data, check_folder, read_pieces)]
_COMPARED_FILES = 32


def prepare(
    session: Session, run: ResolvedRun, paths: tuple[str, ...], first_look: Callable[[Survey], None] | None = None
) -> Prepared:
    """If the data is shards, `first_look` is called while the workers have them, and before any is read."""
    setup = run.setup
    session.tell(Progress("Starting workers"))
    session.start_workers(run.workers, _MODULES, partial(worker_environment, run.choice, run.uploads))
    if setup.generated:
        session.call(Call(write_demo_data, paths[0], setup.epochs is not None))
    targets = []
    if setup.checkpoint_dir and setup.checkpoint_bytes:
        targets = session.call(Call(check_folder, setup.checkpoint_dir, setup.checkpoint_bytes, setup.data))
    asked = paths, str(session.folder), setup.mirrors, run.sample_options
    if first_look and (unread := session.call(Call(survey_unread, *asked), here_only=True)[0]):
        first_look(_handed_out(session, run, unread)[0])
    (found,) = session.call(Call(survey, *asked), here_only=True)
    took = "" if found.listing_s is None else f" in {found.listing_s:.1f} s"
    session.tell(Progress(f"Listed {plural(len(found.dataset.files), 'file')}{took}", final=True))
    if found.dataset.unknown_sample:
        return Prepared(found, [found.mounts] * session.hosts)
    check_dataset(found.dataset, run, paths[0])
    target = _joint_target(targets, found.mount) if targets else None
    notices = [
        *_sample_notices(found.dataset, run),
        *found.notices,
        *_checkpoint_notices(target, found.mount, setup),
    ]
    found, mounts_by_host = _handed_out(session, run, replace(found, notices=notices))
    tell_differences(session, [mounts[0] for mounts in mounts_by_host])
    with session.blaming(None):
        # The trainer comes first: TensorFlow's GPUs cannot be chosen once a reader has started it.
        if run.choice.real_gpus and run.choice.framework and session.hosts > 1:
            session.call(Call(require_kernels_here, run.choice), 1, STARTUP_S)
        if run.choice.framework:
            session.tell(Progress(f"Building {setup.workload}"))
            session.call(Call(start_trainer, _training_for(run)), run.workers, STARTUP_S)
        if run.uploads:
            session.call(Call(start_uploader), run.choice.real_gpus, STARTUP_S)
        session.tell(Progress(f"Loading the {run.reader.title} reader"))
        for reader in (NATIVE, run.reader):
            session.call(Call(import_reader, reader), run.workers, STARTUP_S)
    if found.dataset.shares_files and found.proof.probed:
        gauged = session.call(Call(gauge_readahead, run.loader_on(found)), here_only=True)
        return Prepared(found, mounts_by_host, target, *gauged)
    return Prepared(found, mounts_by_host, target)


def _handed_out(session: Session, run: ResolvedRun, found: Survey) -> tuple[Survey, list[list[Mount]]]:
    """Gives every worker the dataset. Returns what holds for all hosts, and the mounts of each."""
    found, mounts_by_host = _on_all_hosts(session, found) if session.hosts > 1 else (found, [found.mounts])
    session.call(Call(take_dataset, found.dataset), 1, STARTUP_S)
    session.call(Call(pass_on_dataset, run.workers), run.workers, STARTUP_S)
    return found, mounts_by_host


def start_monitors(session: Session, run: ResolvedRun, prepared: Prepared) -> None:
    """Only the first host keeps its GPUs' readings."""
    first, *others = (Target(mounts, session.origin_s, gpus=run.choice.real_gpus) for mounts in prepared.mounts_by_host)
    first = replace(first, origin_s=session.first_host.origin_s, gpu_series=session.first_host.folder / GPUS)
    array = MonitorSet(monitors=[follow_array(run.array, session.origin_s)] if run.array else [])
    session.start_monitors([partial(open_for_workers, target, run.reader.forks) for target in (first, *others)], array)
    if run.reader.own:
        session.tell_monitors(WatchWaits())  # Only its threads show how many reads it keeps in flight.


def check_dataset(dataset: Dataset, run: ResolvedRun, path: str) -> None:
    setup, choice, own = run.setup, run.choice, run.reader.own
    ranks = setup.hosts * (max(setup.gpus) if choice.is_real or own else 1)
    if dataset.most_pipelines < ranks:
        raise InputError(
            f"{path}: {plural(len(dataset.files), 'file')} cannot give {ranks} ranks one each. "
            "Split the data into more shards, or use fewer GPUs."
        )
    check_pairing(choice.reader, dataset, run.asks_for_decoding)
    if run.asks_for_decoding and not own:
        check_decodable(dataset)


def _sample_notices(dataset: Dataset, run: ResolvedRun) -> Iterator[Notice]:
    workload, usual, mean = run.workload, run.workload.sample_bytes or 1, dataset.mean_sample_bytes
    if dataset.is_recorded or (workload.sequence_length and dataset.sharded and not dataset.image_feature):
        return
    if format_named(dataset.format).holds_tokens and run.setup.gpu_model:
        message = (
            f"The data is tokens, but the GPUs' rate is {workload.name}'s. Give --workload llama3-8b, or --gpu-rate."
        )
        yield Notice(code=Code.OTHER_SAMPLES, message=message)
    elif not is_imagenet(workload) and not 0.5 < mean / usual < 2:
        sizes = f"{workload.name}'s samples have {format_bytes(usual)}, and these {format_bytes(mean)}"
        yield Notice(code=Code.OTHER_SAMPLES, message=f"{sizes}, so this is not its load. Use generate --workload.")


def _joint_target(targets: Sequence[CheckpointTarget], data: Mount) -> CheckpointTarget:
    """Joins the hosts' targets. If any host's checkpoint mount differs in type from the data's, it gives that one."""
    mount = next((each.mount for each in targets if each.mount.kind != data.kind), targets[0].mount)
    return CheckpointTarget(mount, next((each.obstacle for each in targets if each.obstacle), None))


def _checkpoint_notices(target: CheckpointTarget | None, data: Mount, setup: Setup) -> Iterator[Notice]:
    if target and target.obstacle:
        yield Notice(
            code=Code.CHECKPOINT_WARM, message=f"The checkpoints' times are not the storage's: {target.obstacle}."
        )
    elif target and target.reservation(data, setup) == "elsewhere":
        message = f"The checkpoints went to {target.mount.title}, not to the data's storage."
        yield Notice(code=Code.CHECKPOINT_ELSEWHERE, message=message)


def _on_all_hosts(session: Session, found: Survey) -> tuple[Survey, list[list[Mount]]]:
    """Only the first host lists the data. Gives what holds for all hosts, and the mounts of each."""
    few = replace(found.dataset, files=found.dataset.sampled_files(_COMPARED_FILES), shard_sizes=None, further=())
    (sizes,) = session.call(Call(sampled_sizes, few.files), here_only=True)
    surveys = session.call(Call(survey_here, sizes, replace(found, dataset=few)))
    require_one_kind_of_mount(session.names, [own.mount for own in surveys], "the data")
    notices = list(found.notices)
    mixed = [name for name, own in zip(session.names, surveys, strict=True) if own.several_mounts]
    if mixed and not found.several_mounts:
        message = f"On {mixed[0]} the files lie on several mounts, and the figures mix them. Mount all alike."
        notices.append(Notice(code=Code.SEVERAL_MOUNTS, message=message))
    everywhere = replace(
        found,
        notices=notices,
        several_mounts=found.several_mounts or bool(mixed),
        direct=all(own.direct for own in (found, *surveys)),
        unaligned_direct=all(own.unaligned_direct for own in (found, *surveys)),
        proof=weakest_proof(own.proof for own in (found, *surveys)),
    )
    return everywhere, [own.mounts for own in surveys]


def _training_for(run: ResolvedRun) -> Training:
    setup, choice, workload = run.setup, run.choice, run.workload
    assert choice.framework and workload.model
    world = max(setup.gpus)
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(world)]
        ports = tuple(listener.getsockname()[1] for listener in listeners)
    return Training(
        framework=choice.framework.name,
        model=workload.model,
        image_size=setup.image_size,
        batch_size=setup.batch_size,
        mixed=setup.precision == "mixed",
        cuda=choice.device == "cuda",
        world=world,
        cpu_threads=max(1, run.cores // world),
        meeting_name=f"feedcheck-ranks-{secrets.token_hex(8)}",
        ports=ports,
    )
