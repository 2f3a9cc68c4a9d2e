"""A bench from start to end: readies the workers and the folder, runs each test, and removes the folder."""

import logging
import os
import select
import subprocess
from collections.abc import Callable, Sequence
from functools import partial

from feedcheck.base.errors import Fault, InputError
from feedcheck.base.processes import python_running
from feedcheck.base.progress import Listener, Progress
from feedcheck.experiments.bench.evidence import BenchEvidence
from feedcheck.experiments.bench.load.folder import folder_type
from feedcheck.experiments.bench.load.model import find_model, locate_model, read_kv_inputs, refuse_folder_of_name
from feedcheck.experiments.bench.plan.data import measure_checkpoint, measure_checkpoint_beside, measure_data
from feedcheck.experiments.bench.plan.kv_cache import measure_kv_cache, prepare_kv_cache
from feedcheck.experiments.bench.plan.metadata import measure_metadata, measure_visibility
from feedcheck.experiments.bench.plan.model import measure_model_load
from feedcheck.experiments.bench.plan.space import Allowance, allowance_of
from feedcheck.experiments.bench.plan.stages import MOST_TRIED_DEPTH, BenchStages
from feedcheck.experiments.bench.resolve import DATA_TESTS, ENGINE_TESTS, ResolvedBench, worker_environment
from feedcheck.experiments.every_host import require_one_kind_of_mount, tell_differences
from feedcheck.experiments.location import Location, locate_folder, room_in
from feedcheck.io import ENGINES, EngineKind
from feedcheck.loads.files import ModelFile
from feedcheck.loads.metadata import Creating
from feedcheck.loads.threads import Concurrency, engine_problem
from feedcheck.monitors import open_for_workers
from feedcheck.monitors.protocol import Target
from feedcheck.runs.bench_record import BenchSetup
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice
from feedcheck.runtime.cluster import Cluster
from feedcheck.runtime.messages import Call
from feedcheck.runtime.session import Session

_log = logging.getLogger(__name__)

_MODULES = [each.__module__ for each in (folder_type, Creating, find_model, locate_folder)]
_REMOVER = f"from {folder_type.__module__} import remove_and_report; remove_and_report(*sys.argv[1:])"
#: After a fault the mount may be dead, and the user has already waited for it once.
_PATIENCE_AFTER_FAULT_S, _STARTING_S = 5.0, 2.0
_READING_TRACE_S = 60.0


def measure(session: Session, bench: ResolvedBench, evidence: BenchEvidence) -> None:
    setup = bench.setup
    for warning in bench.warnings:
        session.tell(Progress(warning.message, final=True))
    session.tell(Progress("Starting workers"))
    session.start_workers(bench.workers, _MODULES, partial(worker_environment, bench.gpus))
    evidence.origin_s = session.origin_s
    model: Sequence[ModelFile] = ()
    named = _locations_of(session, setup.data) if setup.data else []
    evidence.named_mount = named[0].mount if named else None
    if bench.model_name_as_path:
        session.call(Call(refuse_folder_of_name, bench.model_name_as_path, setup))
    if setup.model and "model-load" in setup.tests:
        evidence.model_locations = _locations_of(session, setup.model, locate_model)
        [(model, left_out)] = session.call(Call(find_model, setup.model), here_only=True)
        evidence.warnings += left_out
    evidence.locations = named if bench.writes else evidence.model_locations
    tell_differences(session, [each.mount for each in evidence.locations])
    evidence.shift = _shift_between([machine.hostname for machine in session.machines])
    allowance = _ready_folder(session, bench, evidence) if bench.writes else Allowance(0, 0, 0)
    targets = (Target([each.mount], session.origin_s, load_counts_reads=True) for each in evidence.locations)
    session.start_monitors([partial(open_for_workers, target, False) for target in targets])
    stages = BenchStages(session, bench, evidence)
    session.save()
    if set(DATA_TESTS) & set(setup.tests):
        measure_data(stages, allowance.data_bytes)
    if "metadata" in setup.tests:
        measure_metadata(stages, allowance.small_files)
    if "checkpoint" in setup.tests and session.member:
        measure_checkpoint_beside(stages, session.member)
    elif "checkpoint" in setup.tests:
        measure_checkpoint(stages)
    if "model-load" in setup.tests:
        with session.blaming(evidence.model_locations[0].path if model else evidence.locations[0].path):
            measure_model_load(stages, model)
    if "visibility" in setup.tests:
        measure_visibility(stages)
    if evidence.kv_cache:
        measure_kv_cache(stages, evidence.kv_cache)
    evidence.finished = True


def _locations_of(session: Session, path: str, locate: Callable[..., Location] = locate_folder) -> list[Location]:
    locations = session.call(Call(locate, path))
    require_one_kind_of_mount(session.names, [own.mount for own in locations], path)
    return locations


def _shift_between(hostnames: Sequence[str]) -> int:
    """The distance in ranks at which the most ranks have one on another machine. It is 0 for a single rank."""

    def apart(shift: int) -> int:
        return sum(name != hostnames[(rank + shift) % len(hostnames)] for rank, name in enumerate(hostnames))

    return max(range(1, len(hostnames)), key=apart, default=0)


def _ready_folder(session: Session, bench: ResolvedBench, evidence: BenchEvidence) -> Allowance:
    assert bench.setup.data
    folder = folder_type(bench.setup.data).new_in(bench.setup.data)
    if session.times_outages and folder.engine.takes_urls:
        raise InputError(
            "An outage is timed on a mounted file system. Drop this check's events, and its limits on them."
        )
    partners = session.member.group.folders if session.member else set()
    evidence.warnings += session.call(Call(folder.clear_leftovers, partners), here_only=True)[0]
    partners.add(folder.path)
    (room,) = session.call(Call(room_in, folder.parent), here_only=True)
    allowance = allowance_of(bench, room)
    if "kv-cache" in bench.setup.tests:
        with session.blaming(None):
            (inputs,) = session.call(Call(read_kv_inputs, bench.setup), allowance_s=_READING_TRACE_S, here_only=True)
        evidence.kv_cache = prepare_kv_cache(bench, inputs, room)
    evidence.work_folder = folder
    session.call(Call(folder.claim), here_only=True)
    maps = bench.setup.engine is not None and ENGINES[bench.setup.engine].maps
    evidence.direct = all(session.call(Call(folder.join))) and not maps
    if set(ENGINE_TESTS) & set(bench.setup.tests):
        evidence.queued_engines = _queued_engines(session, bench.setup, evidence.direct)
    return allowance


def _queued_engines(session: Session, setup: BenchSetup, direct: bool) -> list[EngineKind]:
    """Those that may be used. It refuses a queue that was asked for and cannot be had."""
    wanted = [kind for kind in ENGINES.values() if kind.queues and setup.engine in (None, kind.name)]
    problems: dict[EngineKind, str | None] = {}
    for kind in wanted:
        if not direct:
            problems[kind] = "a queue needs O_DIRECT, which does not bypass the page cache on this mount"
        elif session.times_outages:
            problems[kind] = "an outage is seen by the threads that wait, so each request needs a thread of its own"
        else:
            most = Concurrency(setup.threads or session.workers, setup.queue_depth or MOST_TRIED_DEPTH, kind)
            problems[kind] = next(filter(None, session.call(Call(engine_problem, most))), None)
    for kind in filter(problems.get, wanted):
        _log.info("Not trying %s: %s.", kind.name, problems[kind])
    working = [kind for kind in wanted if not problems[kind]]
    if wanted and not working and (setup.engine or (setup.queue_depth or 1) > 1):
        raise InputError(f"{wanted[0].name} cannot be used: {problems[wanted[0]]}. Or drop --engine and --queue-depth.")
    return working


def tidy(bench: ResolvedBench, evidence: BenchEvidence, cluster: Cluster, tell: Listener) -> None:
    """Removes the bench's folder, however the bench ended.

    A process on the first host does that, since the workers must be gone first. It is in a session of its own, so it
    finishes even where a launcher kills its parent a second after its signal, or where the mount answers only later.
    """
    if not (folder := evidence.work_folder):
        return
    patience_s = bench.timeout_s if evidence.finished else min(bench.timeout_s, _PATIENCE_AFTER_FAULT_S)
    tell(Progress("Removing the test's files"))
    try:
        why = cluster.on_survivor(_remove_folder, folder.parent, folder.token, patience_s + _STARTING_S)
    except Fault:
        why = f"{cluster.names[0]} could not be asked to remove it. The next bench there tries again"
    if why:
        evidence.warnings.append(Notice(code=Code.LEFT_BEHIND, message=f"{folder.path} is left: {why}."))


def _remove_folder(parent: str, token: str, patience_s: float) -> str | None:
    """Says why it is left, if it is."""
    remover = subprocess.Popen(
        [*python_running(_REMOVER), parent, token],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert remover.stdout
    said = b""
    with remover.stdout as output:
        while select.select([output], [], [], patience_s)[0]:
            if not (more := os.read(output.fileno(), 4096)):
                failed = remover.wait() and "it could not be removed. The next bench in this folder tries again"
                return os.fsdecode(said).strip() or failed or None
            said = said.lstrip() + more
    return f"the storage does not answer. Process {remover.pid} removes it as soon as it does"
