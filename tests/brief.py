"""Real runs with fewer stages: the raw ceiling and the search for a cause take most of a short run.

python -m tests.brief DATA '{"gpus": 2}'    prints the summary
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import feedcheck
from feedcheck.api.common import paths_in
from feedcheck.base.options import fill
from feedcheck.base.progress import ignore
from feedcheck.experiments.training.conclude.stopping import Patience
from feedcheck.experiments.training.experiment import TRAINING
from feedcheck.experiments.training.plan.diagnosis import diagnose
from feedcheck.experiments.training.plan.run import measure_ceiling, measure_points, started
from feedcheck.experiments.training.resolve import resolve
from feedcheck.experiments.training.settings import RunSettings
from feedcheck.runtime.saving import conduct_and_save


def points_only(session, run, evidence):
    with started(session, run, evidence) as stages:
        measure_points(stages)


def points_and_ceiling(session, run, evidence):
    with started(session, run, evidence) as stages:
        measure_points(stages)
        measure_ceiling(stages)


def points_and_causes(session, run, evidence):
    with started(session, run, evidence) as stages:
        measure_points(stages)
        diagnose(stages)


def run_briefly(data, plan=points_only, adapt=lambda run: run, tell=ignore, **options):
    """Takes `run`'s options. `adapt` may change what was resolved from them."""
    settings = fill(RunSettings, options)
    run = replace(resolve(paths_in(data), settings), synthetic_patience=Patience(0, 0, 0))
    return feedcheck.load(conduct_and_save(replace(TRAINING, measure=plan), adapt(run), settings.out, tell))


def command_for(data, **options):
    """Runs it in a process of its own, as another user or in other namespaces may need."""
    root = Path(__file__).parent.parent
    return ["env", f"PYTHONPATH={root}", sys.executable, "-m", "tests.brief", str(data), json.dumps(options)]


if __name__ == "__main__":
    print(json.dumps(run_briefly(sys.argv[1], **json.loads(sys.argv[2])).to_dict()))
