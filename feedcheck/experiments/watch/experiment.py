"""A watch, as the engine sees it."""

from feedcheck.engine.experiment import Experiment
from feedcheck.experiments.watch.conclude import conclude
from feedcheck.experiments.watch.evidence import WatchEvidence
from feedcheck.experiments.watch.plan import measure

WATCH = Experiment(WatchEvidence, measure, conclude)
