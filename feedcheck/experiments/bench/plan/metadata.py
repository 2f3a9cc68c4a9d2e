"""The metadata test: the five operations in many folders, and then in one that all servers share."""

import numpy as np

from feedcheck.experiments.bench.load.folder import empty_server_folder
from feedcheck.experiments.bench.plan.stages import MOST_TRIED_THREADS, BenchStages, Length
from feedcheck.experiments.bench.quantities import metadata_name
from feedcheck.loads.files import FILES_A_FOLDER, SmallFiles
from feedcheck.loads.metadata import Creating, ListingFolders, Visiting, is_answered_locally
from feedcheck.loads.threads import Task
from feedcheck.runtime.messages import Call

#: A trial may create this fraction of the files that are allowed, so that all trials together leave over half.
_TRIAL_FILES_FRACTION = 0.05


def measure_metadata(stages: BenchStages, most_files: int) -> None:
    for one_folder in (False, True):
        created = np.zeros((stages.setup.hosts, stages.setup.threads or MOST_TRIED_THREADS), np.int64)
        _measure_in(stages, SmallFiles(stages.folder, one_folder, created), most_files)
        stages.session.call(Call(empty_server_folder, stages.folder))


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
