"""What `plan` prints with `--json`. Programs rely on these names."""

import math
from typing import Any, Literal, get_args

from feedcheck.runs.base import Record, Text
from feedcheck.sizing.record import Sizing, SizingNotice

Role = Literal["server", "storage", "shelf", "switch", "cluster-switch", "management"]
#: Devices are racked, and listed in the bill of materials, in this order.
ROLES: tuple[Role, ...] = get_args(Role)
Tier = Literal["leaf", "spine", "super-spine"]
CableKind = Literal["server", "storage", "inter-switch", "cluster", "shelf", "management"]
Feed = Literal["A", "B", "C", "D", "E", "F", "G", "H"]
FEEDS: tuple[Feed, ...] = get_args(Feed)


class RackedDevice(Record):
    name: Text
    role: Role
    #: Of a switch of the fabric.
    tier: Tier | None = None
    model: Text
    maker: Text
    part_number: Text | None = None
    #: Its lowest unit, from 1.
    position: int = 0
    units: int
    power_w: float
    weight_kg: float
    psus: int
    price: float | None
    #: The number of the first server that needs it.
    needed_from: int
    phase: int = 1
    #: Of a server: the name of its group, and whether it is already there.
    group: Text | None = None
    owned: bool = False
    #: The fewest feeds with which it runs at full speed while one is down. Null if no number would do.
    feeds_needed: int | None = 2


class Rack(Record):
    name: str
    row: int
    column: int
    units: int
    used_units: int
    power_kw: float
    cooling_btu_h: float
    weight_kg: float
    phase: int = 1
    #: Whether the rack is part of the one system that it holds.
    supplied: bool = False
    #: The name of its kind, and whether it is already there.
    kind: Text | None = None
    owned: bool = False
    feeds: int = 2
    #: The load of its busiest feed: normally, and with any one other down.
    feed_kw: float = 0
    feed_kw_one_down: float = 0
    devices: list[RackedDevice]

    @property
    def pdus(self) -> list[str]:
        """Their names, one for each feed."""
        return [f"{self.name}-pdu-{feed.lower()}" for feed in FEEDS[: self.feeds]]


class Cable(Record):
    a_device: Text
    a_port: Text
    b_device: Text
    b_port: Text
    kind: CableKind
    gbit_s: float
    length_m: int
    type: str
    #: For a leg of a breakout cable: the port of `b_device` that the cable splits, its legs, and that port's speed.
    breakout_port: Text | None = None
    legs: int = 1
    breakout_gbit_s: float | None = None
    phase: int = 1


class PowerCord(Record):
    device: Text
    psu: str
    feed: Feed
    pdu: str
    outlet: int
    phase: int = 1


class Step(Record):
    """The hardware that serves up to this many servers."""

    servers: int
    arrays: int
    racks: int
    power_kw: float


class Phase(Record):
    """`cost` is what this phase alone buys. The other figures are the whole site's after it."""

    number: int
    servers: int
    arrays: int
    shelves: int
    switches: int
    racks: int
    power_kw: float
    cost: float | None
    usable_tb: float | None = None
    stored_tb: float | None = None


class Material(Record):
    """A line of the bill of materials."""

    kind: str
    item: Text
    part_number: Text | None
    quantity: int
    unit_price: float | None
    #: The quantity that each phase buys.
    by_phase: list[int]

    @property
    def price(self) -> float | None:
        """Of the whole line."""
        return self.unit_price and self.unit_price * self.quantity


class Fabric(Record):
    topology: Literal["pair", "leaf-spine"]
    switch: Text
    leaves: int
    spines: int
    super_spines: int
    #: The largest ratio of a leaf's links to servers or arrays, to its links to the spines. Null without spines.
    oversubscription: float | None


class RackKind(Record):
    """The limits of each rack of one kind."""

    #: Null for a site's only kind, unless it was named.
    name: Text | None
    #: The most racks that there is room for. Null if there is no limit.
    count: int | None
    units: int
    power_kw: float
    cooling_kw: float
    weight_kg: float
    #: Null if each rack gets as many as its devices need.
    feeds: int | None
    per_row: int
    owned: bool
    price: float | None
    pdu_price: float | None

    @property
    def most_kw(self) -> float:
        """What a rack can both power and cool."""
        return min(self.power_kw, self.cooling_kw)

    def rows_for(self, racks: int) -> int:
        return math.ceil(racks / self.per_row)


class RackPlan(Record):
    name: Text
    #: Of the proposal.
    date: Text
    author: Text | None
    version: Text
    servers: int
    arrays: int
    #: The leaves, spines and super-spines.
    switches: int
    power_kw: float
    shelves: int
    usable_tb: float | None
    #: The sum of all lines that have a price. Null if any device has none.
    cost: float | None
    currency: Text | None
    rack_kinds: list[RackKind]
    #: The first of `rack_kinds`.
    rack_limits: RackKind
    sizing: Sizing
    #: What one array writes with nothing down. Null if the site writes no checkpoints.
    array_write_gb_s: float | None
    fabric: Fabric
    phases: list[Phase]
    materials: list[Material]
    growth: list[Step]
    racks: list[Rack]
    cables: list[Cable]
    power_cords: list[PowerCord]
    #: By the name of each model: the sources of its `units`, `power_w` and `weight_kg`, where they are not assumed.
    sources: dict[Text, dict[str, Text]]
    #: The site file's keys.
    inputs: dict[str, Any]
    warnings: list[SizingNotice]
    #: If several arrays were named: a whole plan for each, this one first.
    alternatives: list["RackPlan"] = []

    def kind_of(self, rack: Rack) -> RackKind:
        return next(kind for kind in self.rack_kinds if kind.name == rack.kind)
