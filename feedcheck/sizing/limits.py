"""Each limit that reads set on the number of arrays, with the reason in words."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from feedcheck.base.units import format_gb_s, plural
from feedcheck.catalogs.hardware import Racked
from feedcheck.runs.codes import Code
from feedcheck.sizing.bandwidth import (
    array_links,
    array_reads,
    fraction_left,
    link_gbit_s,
    ports_in_use,
    ports_per_switch,
    server_links,
    why_less,
)
from feedcheck.sizing.study import Group, Study

READ_BANDWIDTH, SWITCH_PORTS, SERVER_LINKS = "read bandwidth", "switch ports", "server links"
#: So few operations a second from each server are worth no warning that the array's limit is not known.
_FEW_OPERATIONS = 100


@dataclass(frozen=True)
class Need:
    """What one limit asks for."""

    name: str
    #: The arrays for all the study's servers, if each added its full rate. It is infinite if no number would do.
    arrays: float
    why: str
    #: For a limit that arrays do not change: how far demand may rise.
    headroom: float | None = None
    #: False for a limit that depends on the number of servers alone.
    grows_with_demand: bool = True
    #: False for a limit that counts arrays whatever they give, so that neither scaling nor a spare node changes it.
    is_of_speed: bool = True


def read_needs(study: Study) -> Iterator[Need]:
    yield _read_bandwidth(study)
    yield from _operations(study)
    if study.storage and (links := array_links(study)):
        left = why_less(study, *links.halved_by)
        why = f"An array's {_links(study, study.storage)} carry {format_gb_s(links.planned_gb_s)} of data{left}."
        yield Need("array links", study.demand_gb_s / links.planned_gb_s, why)
    for group in study.groups:
        yield from _server_links(study, group)


def _read_bandwidth(study: Study) -> Need:
    reads, left = array_reads(study), why_less(study, "controller")
    gives = f"An array gives {format_gb_s(reads.healthy_gb_s)}"
    gives += f", or {format_gb_s(reads.planned_gb_s)}{left}." if left else "."
    needs = "The servers need" if study.servers > 1 else "A server needs"
    why = f"{gives} {needs} {format_gb_s(study.demand_gb_s)}."
    return Need(READ_BANDWIDTH, study.demand_gb_s / reads.planned_gb_s, why)


def _operations(study: Study) -> Iterator[Need]:
    operations = study.total(
        lambda x: x.mean(lambda load: load.samples_per_s * load.operations_per_sample) * x.uncached
    )
    if not operations:
        return
    makes = f"Each server makes {operations / study.training_servers:,.0f} small-file operations a second"
    if not (most := study.measured.read_ops_s or study.figures.get(study.storage, "read_ops_s")):
        only_streams = all(load.only_streams for group in study.groups for load in group.loads)
        if only_streams or operations / study.training_servers < _FEW_OPERATIONS:
            return
        risk = "Unless its supply was measured on such files, it may feed far fewer servers."
        study.figures.warn(Code.UNCHECKED, f"{makes}, and it is not known how many an array can serve. {risk}")
        return
    left = most * fraction_left(study, "controller")
    why = f"{makes}. An array serves {left:,.0f}{why_less(study, 'controller')}."
    yield Need("small-file operations", operations / left, why)


def _server_links(study: Study, group: Group) -> Iterator[Need]:
    if not (links := server_links(study, group.server)):
        return
    if not (most := group.most_gb_s * group.uncached):
        return
    down = " with a switch down" if links.planned_gb_s < links.healthy_gb_s else ""
    why = (
        f"A {group.server.name}'s {_links(study, group.server)} carry {format_gb_s(links.planned_gb_s)} of data{down}. "
        f"It needs {format_gb_s(most)}."
    )
    why = f"{group.label}: {why[0].lower()}{why[1:]}" if len(study.groups) > 1 else why
    yield Need(SERVER_LINKS, math.inf if most > links.planned_gb_s else 0, why, links.planned_gb_s / most - 1)


def _links(study: Study, entry: Racked) -> str:
    return f"{plural(ports_in_use(study, entry), 'link')} of {link_gbit_s(study, entry):g} Gb/s"


def switch_ports(study: Study) -> Iterator[Need]:
    """One array and its servers must fit on one pair of switches, where no spines join the pairs."""
    if not study.switch:
        return
    ports, between = study.figures.need(study.switch, "ports"), study.settings.switch_links
    array = ports_per_switch(study, study.storage) if study.storage else 0
    server = max(1, *(ports_per_switch(study, group.server) for group in study.groups))
    fit = max(0, (ports - between - array) // server)
    why = (
        f"Of a switch's {ports} ports, {between} go to the other switch and {array} to the array. "
        f"A server takes {server}."
    )
    yield Need(SWITCH_PORTS, study.servers / fit if fit else math.inf, why, grows_with_demand=False, is_of_speed=False)
