"""The limit that NVIDIA's reference architectures set: so much bandwidth for each server, whatever it runs."""

from collections.abc import Iterator

from feedcheck.base.units import format_gb_s
from feedcheck.catalogs.hardware import Server
from feedcheck.runs.codes import Code
from feedcheck.sizing.bandwidth import (
    reads_through_links,
    why_less,
    writes_through_links,
)
from feedcheck.sizing.limits import Need
from feedcheck.sizing.study import Study

REFERENCE_ARCHITECTURE = "reference architecture"


def reference_architecture(study: Study) -> Iterator[Need]:
    """A tier states reads and writes apart, so the arrays must meet each of them, and not their sum."""
    if (tier := study.settings.tier) == "none":
        return
    read_gb_s, write_gb_s = (
        study.total(lambda group: server_gb_s(study, group.server, f"{tier}_{kind}_gb_s"))  # noqa: B023
        for kind in ("read", "write")
    )
    without = [group.server.name for group in study.groups if not has_tier(study, group.server)]
    uncovered = f"No {tier} tier is published for the {' or the '.join(dict.fromkeys(without))}"
    if without and tier == "enhanced":
        study.figures.warn(
            Code.UNCHECKED,
            f"{uncovered}, so only its workload is sized for.",
            "Give its enhanced_read_gb_s and enhanced_write_gb_s in a catalog file.",
        )
    if not (read_gb_s or write_gb_s):
        return
    reads, writes = reads_through_links(study), writes_through_links(study)
    why = (
        f"Taken in proportion, the {tier} tier asks for {format_gb_s(read_gb_s)} of reads and "
        f"{format_gb_s(write_gb_s)} of writes for {'these servers' if study.servers > 1 else 'a server'}. "
        f"An array reads {format_gb_s(reads.planned_gb_s)} and "
        f"writes {format_gb_s(writes.planned_gb_s)}{why_less(study, *reads.halved_by, *writes.halved_by)}."
    )
    arrays = max(read_gb_s / reads.planned_gb_s, write_gb_s / writes.planned_gb_s)
    yield Need(REFERENCE_ARCHITECTURE, arrays, f"{why} {uncovered}." if without else why, grows_with_demand=False)


def has_tier(study: Study, server: Server) -> bool:
    return study.settings.tier != "none" and getattr(server, f"{study.settings.tier}_read_gb_s") is not None


def tier_source(study: Study) -> str | None:
    figure = f"{study.settings.tier}_read_gb_s"
    sources = {group.server.sources[figure]: None for group in study.groups if figure in group.server.sources}
    return "; ".join(sources) or None


def server_gb_s(study: Study, server: Server, figure: str) -> float:
    """One server's part of a figure of a tier, or 0 if none is published."""
    if getattr(server, figure) is None:
        return 0
    study.figures.get(server, "tier_servers")  # For its warning, if the tiers are assumed.
    return float(study.figures.get(server, figure) / server.tier_servers)
