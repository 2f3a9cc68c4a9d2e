"""A plan's page: rack elevations, the network, and power by rack."""

from collections import Counter
from dataclasses import dataclass

from feedcheck.base.answer import NOT_MEASURED, Table
from feedcheck.reports.html import render
from feedcheck.reports.sheets import materials
from feedcheck.reports.sizing import growth_table, limits_table, plan_answer
from feedcheck.sizing.record import RackPlan

_BOX_PITCH, _LEAST_WIDTH, _MOST_WIDTH = 104, 560, 1070
_ROWS = {"server": 10, "switch": 140, "storage": 270}


@dataclass(frozen=True)
class Diagram:
    title: str
    width: int
    #: Name, width, role, and the middle of its top edge.
    boxes: list[tuple[str, float, str, float, int]]
    #: Both ends, how many cables the line stands for, and the side of its switch.
    lines: list[tuple[float, int, float, int, int, str]]
    caption: str


def files_of(plan: RackPlan) -> dict[str, bytes]:
    return {"plan.html": _page(plan).encode()}


def _page(layout: RackPlan) -> str:
    # All pods but the last are alike.
    pods = {(pod.servers, pod.arrays): pod for pod in reversed(layout.pods)}.values()
    return render(
        "plan.html",
        answer=plan_answer(layout),
        plan=layout,
        sizing=limits_table(layout.sizing),
        growth=growth_table(layout),
        diagrams=[_diagram(layout, pod.number) for pod in sorted(pods, key=lambda pod: pod.number)],
        materials=_materials(layout),
    )


def _diagram(layout: RackPlan, pod: int) -> Diagram:
    devices = sorted(
        (x for rack in layout.racks for x in rack.devices if x.pod == pod), key=lambda x: (x.needed_from, x.name)
    )
    counts = Counter[str](device.role for device in devices)
    width = min(_MOST_WIDTH, max(_LEAST_WIDTH, _BOX_PITCH * max(counts.values())))
    places: dict[str, tuple[str, float, int]] = {}
    for role, top in _ROWS.items():
        own = [device for device in devices if device.role == role]
        places |= {device.name: (role, width * (at + 0.5) / len(own), top) for at, device in enumerate(own)}
    cables = [cable for cable in layout.cables if cable.a_device in places and cable.kind != "management"]
    lines = []
    for (a, b), count in Counter((cable.a_device, cable.b_device) for cable in cables).items():
        (_, ax, ay), (_, bx, by) = places[a], places[b]
        # From the edges that face each other.
        ends = (ay + 13, by + 13) if ay == by else (ay + 26, by) if ay < by else (ay, by + 26)
        lines.append((ax, ends[0], bx, ends[1], count, "both" if ay == by else b[-1]))
    kinds = Counter((cable.kind, cable.gbit_s) for cable in cables)
    managers = " or ".join(device.name for device in devices if device.role == "management")
    caption = "; ".join(f"{count} {kind} links of {gbit_s:g} Gb/s" for (kind, gbit_s), count in kinds.items())
    own_pod = layout.pods[pod - 1]
    alike = [each.number for each in layout.pods if (each.servers, each.arrays) == (own_pod.servers, own_pod.arrays)]
    title = f"Pod {pod}" + (f", and pods up to {alike[-1]} alike" if len(alike) > 1 else "")
    boxes = [(name, min(_BOX_PITCH - 8, width / counts[place[0]] * 0.92), *place) for name, place in places.items()]
    return Diagram(title, width, boxes, lines, f"{caption}. Every device is also cabled to {managers}.")


def _materials(layout: RackPlan) -> Table:
    rows = [list(row.values()) for row in materials(layout)]
    return Table(
        ["Kind", "Item", "Quantity", "Unit price", "Price"],
        [
            [cell if isinstance(cell, str) else NOT_MEASURED if cell is None else f"{cell:,.0f}" for cell in row]
            for row in rows
        ],
    )
