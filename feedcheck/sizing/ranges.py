"""How sure the number of arrays is: its range over the inputs that are estimates, and which of them matters most."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from feedcheck.base.measured import known
from feedcheck.base.units import format_gb_s
from feedcheck.sizing.build import build_of
from feedcheck.sizing.demand import ServerLoad, workload_in_words
from feedcheck.sizing.figures import Figures
from feedcheck.sizing.groups import bare
from feedcheck.sizing.serving_demand import Factors
from feedcheck.sizing.study import Study

_Change = Callable[[Study], Study]
#: The fields of a `Supply` that each measurement gives, besides the read rate.
_MEASURED = {
    "write rate": ["write_gb_s"],
    "rate of small reads": ["read_ops_s"],
    "KV-cache traffic": ["kv_read_gb_s", "kv_write_gb_s"],
    "time to load a model": ["start_gb_s", "distinct_start_gb_s"],
}


@dataclass(frozen=True)
class UncertainInput:
    #: What to measure, as in "the AFF A90's write rate".
    measurement: str
    #: How the study's author does that.
    advice: str
    #: These move the input to the end of its range that takes the fewest arrays, and to the end that takes the most.
    to_best: _Change
    to_worst: _Change = lambda study: study


@dataclass(frozen=True)
class ArraysRange:
    fewest: int
    #: None if no number of arrays would do at the worst.
    most: int | None
    #: The input whose measurement would leave the narrowest range. None if the range is a single number.
    widest: UncertainInput | None


def range_of(study: Study, arrays: int) -> ArraysRange:
    """`arrays` is the study's own answer, which always lies in the range."""
    inputs = [*_rates(study), *_traffic(study), *_supply(study)]

    def ends(varied: list[UncertainInput]) -> tuple[int, int | None]:
        if not varied:
            return arrays, arrays
        fewest, most = _arrays(study, (x.to_best for x in varied)), _arrays(study, (x.to_worst for x in varied))
        return min(fewest or arrays, arrays), most and max(most, arrays)

    def width(varied: list[UncertainInput]) -> float:
        fewest, most = ends(varied)
        return float("inf") if most is None else most - fewest

    fewest, most = ends(inputs)
    if fewest == most:
        return ArraysRange(fewest, most, None)
    # Where two limits ask for the same arrays, knowing either leaves the same range. The one that moves more wins.
    widest = min(inputs, key=lambda one: (width([x for x in inputs if x is not one]), -width([one])))
    return ArraysRange(fewest, most, widest)


def _arrays(study: Study, changes: Iterable[_Change]) -> int | None:
    study = replace(study, figures=Figures())
    for change in changes:
        study = change(study)
    return build_of(study).arrays


def _rates(study: Study) -> Iterator[UncertainInput]:
    """One measurement serves all the groups that run a workload on a kind of server."""
    uncertain = {
        (group.server.name, load.name): None
        for group in study.groups
        for load in group.loads
        if load.rate_range != (1, 1)
    }
    advice = f"Give {bare(study.where, 'demand_from')} a run or a watch on such a server."
    for server, workload in uncertain:
        best, worst = (_rate_at(end, server, workload) for end in (min, max))
        yield UncertainInput(f"the rate of {workload_in_words(workload)} on a {server}", advice, best, worst)


def _rate_at(end: Callable[[tuple[float, float]], float], server: str, workload: str) -> _Change:
    def moved(load: ServerLoad) -> ServerLoad:
        return replace(load, samples_per_s=load.samples_per_s * end(load.rate_range)) if load.name == workload else load

    def change(study: Study) -> Study:
        groups = [replace(x, loads=list(map(moved, x.loads))) if x.server.name == server else x for x in study.groups]
        return replace(study, groups=groups)

    return change


def _traffic(study: Study) -> Iterator[UncertainInput]:
    for number, group in enumerate(study.groups):
        for each in group.serving.estimates if group.serving else ():
            yield UncertainInput(each.measurement, each.advice, _times(number, each.best), _times(number, each.worst))


def _times(number: int, factors: Factors) -> _Change:
    def change(study: Study) -> Study:
        groups, group = list(study.groups), study.groups[number]
        factors_here = factors._replace(store=1) if group.settings.kv_size else factors
        groups[number] = replace(group, serving=known(group.serving).times(factors_here))
        return replace(study, groups=groups)

    return change


def _supply(study: Study) -> Iterator[UncertainInput]:
    """The study has the low end of each measured interval. Reads come first, since assumed writes follow them."""
    array, best = f"the {study.storage.name if study.storage else 'array'}'s", study.measured_at_best
    flag = bare(study.where, "supply_from")
    again = f"Run feedcheck bench for longer, or while nothing else uses the storage, and give {flag} its folder."
    if best.proven_read_gb_s > study.supply_gb_s:
        between = f"{format_gb_s(study.supply_gb_s)} and {format_gb_s(best.proven_read_gb_s)}"
        yield UncertainInput(
            f"{array} read rate again, which lay between {between}",
            again,
            lambda x: replace(x, supply_gb_s=best.proven_read_gb_s),
        )
    for words, names in _MEASURED.items():
        if changes := {x: getattr(best, x) for x in names if getattr(best, x) != getattr(study.measured, x)}:
            yield UncertainInput(f"{array} {words} again", again, _measured_as(**changes))
    if not (study.measured.write_gb_s or study.measured.kv_write_gb_s or (study.storage and study.storage.write_gb_s)):
        # Some systems write as fast as they read.
        yield UncertainInput(
            f"{array} write rate",
            f"Run feedcheck bench on one, and give {flag} its folder.",
            lambda x: _measured_as(write_gb_s=x.supply_gb_s)(x),
        )


def _measured_as(**changes: Any) -> _Change:
    return lambda study: replace(study, measured=replace(study.measured, **changes))
