"""When a stage has measured enough."""

from dataclasses import dataclass

from feedcheck.analysis.rate import STEADY_STEPS, Rate
from feedcheck.analysis.thresholds import SETTLED_SUPPLY
from feedcheck.base.measured import reaches
from feedcheck.experiments.training.conclude.verdict import clears


@dataclass(frozen=True)
class Patience:
    """A stage runs for `least_s`; until `tight_s` for a tight interval; and until `most_s` for any verdict."""

    least_s: float
    tight_s: float
    most_s: float


STORAGE = Patience(6, 15, 30)
#: For the cached stage and the trials, which only have to fall on one side of the pass level.
BRIEF = Patience(2, 3, 8)
#: For the run without arguments, which must end within a minute.
DEMO = Patience(3, 3, 5)
#: For an acceptance test, and for storage that was seen to stall: the largest point, and a check's smaller ones.
THOROUGH, CHECK = Patience(60, 60, 120), Patience(20, 20, 30)
#: For the stage that times a real device's step, with no data to wait for.
SYNTHETIC = Patience(3, 10, 10)

#: A stage below this utilization, with too few steps to be sure, is given up after so many times its longest time.
_CRAWLING, _CRAWLING_PATIENCE = 0.5, 4
#: An interval is tight when it is no wider than this, and rests on at least so many steps.
_TIGHT_INTERVAL, _TIGHT_STEPS = 0.04, 20


def enough(rate: Rate, patience: Patience, pass_level: float, needs_cold: bool) -> bool:
    if rate.measured_s < patience.least_s:
        return False
    if rate.steps < STEADY_STEPS:
        # Steps that are slow by themselves, as a large language model's are, get the time that they need.
        if rate.interval[1] < pass_level:
            return rate.measured_s >= patience.most_s
        return rate.utilization < _CRAWLING and rate.measured_s >= _CRAWLING_PATIENCE * patience.most_s
    if rate.measured_s >= patience.most_s:
        return True
    low, high = rate.interval
    # More time cannot make a warm read cold.
    hopeless = needs_cold and not reaches(rate.cold_fraction, 0.5)
    decided = high < pass_level or clears(low, rate.cold_fraction if needs_cold else 1, pass_level) or hopeless
    if not decided or not rate.steady:
        return False
    # A reader that delivers in bursts is measured until its buffers stand where they stood at the start.
    settled = hopeless or not needs_cold or abs((rate.supply or 0) - 1) <= SETTLED_SUPPLY
    tight = high - low <= _TIGHT_INTERVAL and rate.steps >= _TIGHT_STEPS
    return settled and (tight or rate.measured_s >= patience.tight_s)


def synthetic_enough(rate: Rate, patience: Patience) -> bool:
    """The rate that all else is divided by: known to 2 %, or as well as the time allows."""
    if rate.steps < STEADY_STEPS or rate.measured_s < patience.least_s:
        return False
    return rate.relative_error <= 0.02 or rate.measured_s >= patience.tight_s
