"""What an array and the links can carry, when all is well and in the case that a build must allow for."""

from dataclasses import dataclass, replace

from feedcheck.base.units import format_gb_s, percent
from feedcheck.catalogs.hardware import Racked
from feedcheck.runs.codes import Code
from feedcheck.sizing.groups import bare
from feedcheck.sizing.study import Study

#: What Ethernet, TCP and RPC headers leave of a link.
PAYLOAD = 0.95
#: Where an array's write rate is not published, it is taken as this fraction of its read rate. The AFX 1K's is 0.29.
_WRITE_FRACTION = 1 / 3


@dataclass(frozen=True)
class Bandwidth:
    healthy_gb_s: float
    #: What is left after the reserve and the failure to be survived.
    planned_gb_s: float
    #: The kinds of failure that would halve it.
    halved_by: tuple[str, ...] = ()


def loses_a_node(study: Study) -> bool:
    """In a scale-out system, a failed controller is one node of many. The others go on at their full rate."""
    return study.settings.survive in ("controller", "either") and bool(study.storage and study.storage.controllers == 1)


def failure_of(study: Study) -> str | None:
    """What the build must survive, as in "with a controller down"."""
    controller = "a node" if loses_a_node(study) else "a controller"
    either = f"{controller} {'and' if loses_a_node(study) else 'or'} a switch"
    return {"controller": controller, "switch": "a switch", "either": either}.get(study.settings.survive)


def fraction_left(study: Study, *failures: str) -> float:
    """The fraction of an array that can be used, after the reserve and after any of these failures that counts."""
    return (1 - study.settings.reserve) / (2 if _halving(study, failures) else 1)


def why_less(study: Study, *failures: str) -> str:
    """`fraction_left` in words, as in " after a reserve of 10 %"."""
    reserve = study.settings.reserve
    parts = [f" after a reserve of {percent(reserve)}"] if reserve else []
    if failure := _halving(study, failures):
        parts.append(f" with a {failure} down")
    return " and".join(parts)


def _halving(study: Study, failures: tuple[str, ...]) -> str | None:
    """The first of these failures that the build must survive, and that halves an array."""
    for failure in failures:
        if study.settings.survive in (failure, "either") and not (failure == "controller" and loses_a_node(study)):
            return failure
    return None


def _of_an_array(study: Study, gb_s: float, *halved_by: str) -> Bandwidth:
    return Bandwidth(gb_s, gb_s * fraction_left(study, *halved_by), halved_by)


def array_reads(study: Study) -> Bandwidth:
    return _of_an_array(study, study.supply_gb_s, "controller")


def array_writes(study: Study) -> Bandwidth:
    if not (gb_s := study.measured.write_gb_s or study.measured.kv_write_gb_s or _published_writes(study)):
        gb_s = study.supply_gb_s * _WRITE_FRACTION
        study.figures.assume(
            f"an array writes {format_gb_s(gb_s)}, a third of what it reads",
            f"To measure it, run feedcheck bench and give {bare(study.where, 'supply_from')} its folder.",
            code=Code.ASSUMED_WRITES,
        )
    return _of_an_array(study, gb_s, "controller")


def _published_writes(study: Study) -> float | None:
    """An array that reads more slowly than the catalog says is taken to write more slowly too."""
    if not study.storage or not (gb_s := study.figures.get(study.storage, "write_gb_s")):
        return None
    if (fraction := study.supply_gb_s / (study.storage.read_gb_s or study.supply_gb_s)) < 1:
        what = f"an array writes {format_gb_s(gb_s * fraction)}, since it reads {percent(fraction)} of its rating"
        study.figures.assume(what, code=Code.ASSUMED_WRITES)
    return float(gb_s * min(1, fraction))


def array_links(study: Study) -> Bandwidth | None:
    gb_s = _wire_gb_s(study, study.storage) if study.storage else None
    return _of_an_array(study, gb_s, "switch", "controller") if gb_s else None


def reads_through_links(study: Study) -> Bandwidth:
    return _behind(array_reads(study), array_links(study))


def writes_through_links(study: Study) -> Bandwidth:
    return _behind(array_writes(study), array_links(study))


def _behind(array: Bandwidth, links: Bandwidth | None) -> Bandwidth:
    """What an array gives through its links: the lower of each of their figures."""
    if links is None:
        return array
    lower = min(array, links, key=lambda each: each.planned_gb_s)
    return replace(lower, healthy_gb_s=min(array.healthy_gb_s, links.healthy_gb_s))


def server_links(study: Study, server: Racked) -> Bandwidth | None:
    if not (gb_s := _wire_gb_s(study, server)):
        return None
    if study.settings.survive not in ("switch", "either"):
        return Bandwidth(gb_s, gb_s)
    return Bandwidth(gb_s, gb_s / 2 if ports_per_switch(study, server) else 0)


def ports_per_switch(study: Study, entry: Racked) -> int:
    """Half of a device's ports go to each switch of a pair. An odd one is left unused."""
    return int(study.figures.need(entry, "ports") // 2)


def ports_in_use(study: Study, entry: Racked) -> int:
    return 2 * ports_per_switch(study, entry) or 1


def link_gbit_s(study: Study, entry: Racked) -> float:
    return float(min(study.figures.need(each, "port_gbit_s") for each in (entry, study.switch) if each))


def _wire_gb_s(study: Study, entry: Racked) -> float | None:
    if entry.ports is None or entry.port_gbit_s is None:
        study.figures.warn(Code.UNCHECKED, f"The {entry.name}'s ports are not known, so its links were not checked.")
        return None
    return ports_in_use(study, entry) * link_gbit_s(study, entry) / 8 * PAYLOAD
