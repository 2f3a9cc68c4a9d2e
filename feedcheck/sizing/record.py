"""What `size` and `plan` print with `--json`. Programs rely on these names."""

from typing import Literal

from pydantic import Field

from feedcheck.runs.base import Record, Text
from feedcheck.runs.record import Notice

Role = Literal["server", "storage", "switch", "management"]


class SizingLimit(Record):
    name: str
    #: The servers that one array could feed, if this limit were the only one. Null if it is not of that kind.
    servers: float | None = None
    arithmetic: Text
    #: For a limit of each server's own: how far demand may rise.
    headroom: float | None = None


class Sizing(Record):
    server: Text
    storage: Text
    workload: Text
    precision: str
    #: Whether the demand was looked up for that precision. It is not part of the JSON.
    precision_applies: bool = Field(default=True, exclude=True)
    #: Below 1 when a server needs several arrays; 0 when no number of arrays can feed it.
    servers_per_storage: int | float
    ratio: str | None
    limited_by: str
    demand_gb_s: float
    supply_gb_s: float
    samples_per_s: float
    sample_bytes: float
    demand_source: Text
    supply_source: Text
    #: Those asked for; or else the smallest whole build at this ratio.
    servers: int
    arrays: int | None
    capacity_arrays: int | None = None
    clusters: int | None = None
    volumes: int | None = None
    #: How far demand may rise before the ratio gets worse, and how far it must fall for it to get better.
    demand_headroom: float | None = None
    demand_drop_to_gain: float | None = None
    #: The same for these `arrays` and `servers`, which may have room to spare.
    build_headroom: float | None = None
    power_w_per_1000_samples_s: float | None = None
    cost_per_1000_samples_s: float | None = None
    demand_arithmetic: Text
    limits: list[SizingLimit]
    warnings: list[Notice]


class RackedDevice(Record):
    name: Text
    role: Role
    model: Text
    maker: Text
    pod: int
    position: int = 0
    units: int
    power_w: float
    weight_kg: float
    psus: int
    price: float | None
    #: The number of the first server that needs it.
    needed_from: int


class Rack(Record):
    name: str
    row: int
    column: int
    units: int
    used_units: int
    power_kw: float
    cooling_btu_h: float
    weight_kg: float
    devices: list[RackedDevice]


class Cable(Record):
    a_device: Text
    a_port: Text
    b_device: Text
    b_port: Text
    kind: Literal["server", "storage", "inter-switch", "management"]
    gbit_s: float
    length_m: int
    type: str


class PowerCord(Record):
    device: Text
    psu: str
    feed: Literal["A", "B"]
    pdu: str
    outlet: int


class Pod(Record):
    number: int
    servers: int
    arrays: int


class Step(Record):
    """The hardware that serves up to this many servers."""

    servers: int
    arrays: int
    pods: int
    racks: int
    power_kw: float


class RackCapacity(Record):
    units: int
    power_kw: float
    cooling_kw: float
    weight_kg: float


class RackPlan(Record):
    name: Text
    servers: int
    arrays: int
    switches: int
    power_kw: float
    cost: float | None
    rack_limits: RackCapacity
    sizing: Sizing
    pods: list[Pod]
    growth: list[Step]
    racks: list[Rack]
    cables: list[Cable]
    power_cords: list[PowerCord]
    warnings: list[Notice]
