"""The metadata test, in many folders and then in one that all servers share; and the visibility test."""

from collections.abc import Sequence

import numpy as np

from feedcheck.base.progress import Progress
from feedcheck.experiments.bench.evidence import Sighting
from feedcheck.experiments.bench.plan.stages import MOST_TRIED_THREADS, BenchStages, Length
from feedcheck.experiments.bench.quantities import QUANTITIES, metadata_name
from feedcheck.loads.files import FILES_A_FOLDER, SmallFiles
from feedcheck.loads.metadata import Creating, ListingFolders, Visiting, append_page, is_answered_locally, look_for
from feedcheck.loads.threads import Task
from feedcheck.runtime.messages import Call

#: A trial may create this fraction of the files that are allowed, so that all trials together leave over half.
_TRIAL_FILES_FRACTION = 0.05
#: Twice the longest that Linux's NFS client trusts what it has cached, by default.
_PATIENCE_S = 120.0


def measure_metadata(stages: BenchStages, most_files: int) -> None:
    for one_folder in (False, True):
        created = np.zeros((stages.setup.hosts, stages.setup.threads or MOST_TRIED_THREADS), np.int64)
        _measure_in(stages, SmallFiles(stages.folder, one_folder, created), most_files)
        stages.session.call(Call(stages.folder.empty))


def _measure_in(stages: BenchStages, files: SmallFiles, most_files: int) -> None:
    seconds, created = stages.bench.metadata_s, files.created
    name, trial_files = metadata_name("create", files.one_folder), int(most_files * _TRIAL_FILES_FRACTION)
    most = stages.setup.threads or trial_files
    creators = stages.choose_threads(name, Creating(files, trial_files), seconds, most, created)
    creating = Creating(files, most_files - int(created.sum(axis=1).max()))
    stages.measure(name, creating, creators, Length(seconds), created)

    fewest_files = int(created.sum(axis=1).min())
    # Threads that listed the same folder would answer each other from the host's cache.
    fewest_folders = 1 if files.one_folder else int((-(-created // FILES_A_FOLDER)).sum(axis=1).min())
    tasks: dict[str, tuple[Task, int]] = {
        "stat": (Visiting(files, "stat"), fewest_files),
        "open": (Visiting(files, "open"), fewest_files),
        "list": (ListingFolders(files), fewest_folders),
    }
    for operation, (task, most) in tasks.items():
        name = metadata_name(operation, files.one_folder)
        threads = stages.choose_threads(name, task, seconds, most)
        answers = stages.session.call(Call(is_answered_locally, files, operation))
        stages.evidence.measured[name].answered_locally = any(answers)
        stages.measure(name, task, threads, Length(seconds))
    # Trials would use up the files, so deleting takes the threads that suited creating.
    stages.measure(metadata_name("delete", files.one_folder), Visiting(files, "delete"), creators, Length())


def measure_visibility(stages: BenchStages) -> None:
    """Every host changes a file of its own while it watches another's, so no clocks are compared."""
    _time_changes(stages, ["new_file_visible_s", "new_size_visible_s"], looks_first=False)
    # A program that waits for a file has looked for it before, and its host remembers that it was not there.
    _time_changes(stages, ["awaited_file_visible_s"], looks_first=True)


def _time_changes(stages: BenchStages, names: Sequence[str], looks_first: bool) -> None:
    """Each repeat adds a page to a new file for each of the results. It ends early if a change is never seen."""
    session, setup, evidence = stages.session, stages.setup, stages.evidence
    for repeat in range(setup.repeats):
        own, watched = stages.own_and_watched(f"{'awaited' if looks_first else 'watched'}-{repeat}")
        if looks_first:
            session.call(Call(look_for, watched, 1, 0.0))
        for pages, name in enumerate(names, start=1):
            session.tell(Progress(QUANTITIES[name].title))
            began_s = session.now_s()
            session.call(Call(append_page, own))
            changed_s = session.now_s()
            looks = session.call(Call(look_for, watched, pages, setup.duration_s or _PATIENCE_S))
            now_s, seen = session.now_s(), all(seen for seen, _ in looks)
            evidence.sightings[name].append(Sighting(now_s - changed_s, now_s - began_s, [s for _, s in looks], seen))
            if not seen:
                return
        session.save()
