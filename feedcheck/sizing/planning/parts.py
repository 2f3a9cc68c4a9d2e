"""The devices, switch ports and links of a site, before they have places in racks."""

import math
from collections import Counter
from dataclasses import dataclass, field

from feedcheck.base.options import slug
from feedcheck.catalogs.hardware import Racked
from feedcheck.sizing.planning.record import CableKind, Role, Tier

#: Names that the plan gives to devices of its own.
_RESERVED = ("", "mgmt", "shelf", "spine", "super-spine")


@dataclass(frozen=True)
class SitePart:
    name: str
    role: Role
    entry: Racked
    #: The number of the first server that needs it.
    needed_from: int
    #: The number of the server beside which it would best stand.
    near: float
    tier: Tier | None = None
    #: Parts with the same name here stand in for each other, so no rack may hold more than half of them.
    spread: str | None = None
    management_ports: tuple[str, ...] = ()
    #: For a shelf: the array with which it shares a rack, and whether that array's price includes it.
    same_rack_as: str | None = None
    included: bool = False
    #: The device beside which it should stand, wherever that has found room.
    next_to: str | None = None
    #: For a server whose group asks for a kind of rack: that kind's name.
    rack: str | None = None


@dataclass(frozen=True)
class Socket:
    """One end of a link."""

    device: str
    port: str
    #: Set if `port` is a leg of a breakout cable: the port that the cable splits, its legs, and that port's speed.
    breakout_port: str | None = None
    legs: int = 1
    breakout_gbit_s: float | None = None


@dataclass(frozen=True)
class Wire:
    kind: CableKind
    gbit_s: float
    a: Socket
    #: Where one end is at a switch, or at the higher of two, it is this one.
    b: Socket


@dataclass
class Assembly:
    parts: list[SitePart] = field(default_factory=list)
    wires: list[Wire] = field(default_factory=list)
    _counts: Counter[str] = field(default_factory=Counter)

    def name(self, stem: str) -> str:
        """The next name with this stem, as in shelf-004."""
        self._counts[stem] += 1
        return f"{stem}-{self._counts[stem]:03}"

    def name_after(self, entry: Racked, role: Role) -> str:
        return self.name(role if slug(entry.key) in _RESERVED else slug(entry.key))


@dataclass(frozen=True)
class SwitchShape:
    """All that a topology needs to know of a kind of switch."""

    ports: int
    gbit_s: float
    breakout_legs: int = 1
    port_prefix: str = "port"

    def legs_for(self, gbit_s: float) -> int:
        """How many links of this speed share a port. A port splits only into halves, quarters or eighths."""
        times = self.gbit_s / gbit_s
        return min(int(times), self.breakout_legs) if times in (2, 4, 8) else 1

    def ports_for(self, links_by_gbit_s: dict[float, int]) -> int:
        return sum(math.ceil(links / self.legs_for(gbit_s)) for gbit_s, links in links_by_gbit_s.items())


class FreePorts:
    """Links to devices take ports from the first upward, and links to other switches from the last downward."""

    def __init__(self, name: str, shape: SwitchShape) -> None:
        self._name, self._shape = name, shape
        self._low, self._high = 0, shape.ports + 1
        self._spare_legs: dict[float, list[Socket]] = {}

    @property
    def overfull(self) -> bool:
        return self._low >= self._high

    def downward(self, gbit_s: float) -> Socket:
        if not self._spare_legs.get(gbit_s):
            self._low += 1
            port, legs = f"{self._shape.port_prefix}{self._low}", self._shape.legs_for(gbit_s)
            if legs == 1:
                return Socket(self._name, port)
            # NVIDIA names the legs of swp1 from swp1s0, and Cisco those of Ethernet1/1 from Ethernet1/1/1.
            names = (f"{port}/{leg + 1}" if "/" in port else f"{port}s{leg}" for leg in range(legs))
            self._spare_legs[gbit_s] = [Socket(self._name, name, port, legs, self._shape.gbit_s) for name in names]
        return self._spare_legs[gbit_s].pop(0)

    def upward(self) -> Socket:
        self._high -= 1
        return Socket(self._name, f"{self._shape.port_prefix}{self._high}")
