"""The page of a run folder, of any kind."""

from collections.abc import Mapping

import plotly.graph_objects as go
import pyarrow as pa

from feedcheck.base.answer import Answer
from feedcheck.base.units import format_bytes
from feedcheck.experiments.facts import gpus_table
from feedcheck.experiments.table import kind_of
from feedcheck.reports import disruptions
from feedcheck.reports.html import render
from feedcheck.runs.environment_record import Machine
from feedcheck.runs.record import Saved


def answer_of(summary: Saved) -> Answer:
    return kind_of(summary).answer(summary)


def figures_of(summary: Saved, timeline: pa.Table) -> dict[str, go.Figure]:
    figures = kind_of(summary).figures(summary, timeline)
    if summary.disruptions and "timeline" in figures:
        disruptions.mark_disruptions(figures["timeline"], summary.disruptions)
    return figures


def page_of(summary: Saved, timeline: pa.Table, plots: bool = True) -> str:
    kind = kind_of(summary)
    software = software_line(summary.versions, summary.machine)
    # Logs do not describe the machine that they came from.
    machine = machine_facts(summary.machine) if summary.machine.cores else {}
    return render(
        kind.template,
        figures_of(summary, timeline),
        drawn=plots,
        run=summary,
        answer=answer_of(summary),
        disruptions=disruptions,
        gpus=gpus_table(summary),
        facts={**kind.facts(summary), "Machine": machine | {"Software": software}},
        **kind.template_values,
    )


def software_line(versions: Mapping[str, str], machine: Machine) -> str:
    return ", ".join(f"{name} {version}" for name, version in {**versions, "Python": machine.python}.items())


def machine_facts(machine: Machine) -> dict[str, str]:
    return {
        "Host": machine.hostname,
        "System": machine.system,
        "CPU": f"{machine.cpu}, {machine.cores} usable cores",
        "Memory": format_bytes(machine.memory_bytes),
    }
