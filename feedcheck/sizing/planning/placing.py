"""Decides which devices share a rack, under each kind of rack's limits of number, height, power, cooling and weight.

Servers go first, and fill racks in order. Each other device then takes the free place nearest to the servers that it
serves. A rack's place is therefore given as the number of a server.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from feedcheck.base.errors import InputError
from feedcheck.base.units import plural
from feedcheck.catalogs.hardware import Server
from feedcheck.sizing.planning.parts import SitePart
from feedcheck.sizing.planning.record import ROLES, RackedDevice, RackKind

Placing = list[tuple[SitePart, RackedDevice]]
#: A device goes at most this many racks from its best place, as long as a new rack can be begun there.
_REACH = 12
_ROUNDING = 1e-6


@dataclass(frozen=True)
class _Bundle:
    """Devices that go into one rack."""

    devices: Sequence[RackedDevice]
    near: float
    spread: str | None = None
    next_to: str | None = None
    #: The most devices with this `spread` that a rack may hold.
    most_in_a_rack: int = 1


@dataclass
class FilledRack:
    kind: RackKind
    place: float = 0
    phase: int = 1
    #: Whether the rack is part of the one system that it holds.
    supplied: bool = False
    devices: list[RackedDevice] = field(default_factory=list)
    spreads: Counter[str | None] = field(default_factory=Counter)
    units: int = 0
    power_w: float = 0
    weight_kg: float = 0

    def broken_limit(self, more: Sequence[RackedDevice]) -> str | None:
        power_kw = (self.power_w + sum(each.power_w for each in more)) / 1000
        totals = {
            "units": 0 if self.supplied else self.units + sum(each.units for each in more),
            "power_kw": power_kw,
            "cooling_kw": power_kw,
            "weight_kg": self.weight_kg + sum(each.weight_kg for each in more),
        }
        return next((name for name, total in totals.items() if total > getattr(self.kind, name) + _ROUNDING), None)

    def takes(self, bundle: _Bundle) -> bool:
        if self.supplied or (bundle.spread and self.spreads[bundle.spread] >= bundle.most_in_a_rack):
            return False
        return not self.broken_limit(bundle.devices)

    def is_there_for(self, bundle: _Bundle) -> bool:
        """Whether the rack is owned or bought by the bundle's phase. If not, it would have to be bought early."""
        return self.kind.owned or self.phase <= bundle.devices[0].phase

    def add(self, bundle: _Bundle) -> None:
        self.devices += bundle.devices
        self.spreads[bundle.spread] += 1
        self.phase = min(self.phase, bundle.devices[0].phase)
        self.units += sum(each.units for each in bundle.devices)
        self.power_w += sum(each.power_w for each in bundle.devices)
        self.weight_kg += sum(each.weight_kg for each in bundle.devices)


@dataclass
class _RackPool:
    """One attempt to fill the racks. It goes on beyond their counts, so as to say how many more it would take."""

    #: In the order in which servers take them.
    kinds: Sequence[RackKind]
    #: In the order of their places.
    racks: list[FilledRack] = field(default_factory=list)
    begun: Counter[str | None] = field(default_factory=Counter)
    #: By the name of a kind: the racks beyond its count.
    lacking: Counter[str | None] = field(default_factory=Counter)

    def with_racks_left(self, kinds: Iterable[RackKind]) -> RackKind | None:
        return next((kind for kind in kinds if kind.count is None or self.begun[kind.name] < kind.count), None)

    def begin(self, kinds: Sequence[RackKind], bundle: _Bundle, supplied: bool = False) -> FilledRack:
        """Adds a rack, of the first of these kinds that has one left."""
        if not (kind := self.with_racks_left(kinds)):
            kind = kinds[0]
            self.lacking[kind.name] += 1
        self.begun[kind.name] += 1
        rack = FilledRack(kind, bundle.near, bundle.devices[0].phase, supplied)
        self.racks.insert(bisect_right(self.racks, bundle.near, key=_place_of), rack)
        return rack

    def last_resort(self, kinds: Sequence[RackKind], bundle: _Bundle) -> FilledRack | None:
        """Once no rack is left to begin, any rack with room will do, however far it is or late it would be bought."""
        if self.with_racks_left(kinds) or self.lacking:
            return None
        with_room = (rack for rack in self.racks if rack.kind in kinds and rack.takes(bundle))
        return min(with_room, key=lambda x: (not x.is_there_for(bundle), abs(x.place - bundle.near)), default=None)


def filled_racks(placing: Placing, kinds: Sequence[RackKind]) -> list[FilledRack]:
    """Gives the racks in the order of their places, or says what the room lacks."""
    for part, device in {(device.model, part.rack): (part, device) for part, device in reversed(placing)}.values():
        _require_room(part, device, kinds)
    if not any(_has_own_rack(part) for part, _ in placing):
        devices, asked = [device for _, device in placing], {part.rack for part, _ in placing}
        for kind in kinds:
            if asked <= {None, kind.name} and not FilledRack(kind).broken_limit(devices):
                return [FilledRack(kind, devices=devices)]
    room = _best_room(placing, kinds)
    if room.lacking:
        raise InputError(_too_few(placing, kinds, room))
    return room.racks


def _best_room(placing: Placing, kinds: Sequence[RackKind]) -> _RackPool:
    """Servers take the kinds in their order. If that leaves too few, the hungriest take the most powerful instead."""
    servers = [each for each in placing if each[0].role == "server"]
    others = [each for each in placing if each[0].role != "server"]
    room = _filled(_RackPool(kinds), servers, others, kinds)
    if not room.lacking:
        return room
    powerful_first = sorted(kinds, key=lambda kind: -kind.most_kw)
    other = _filled(_RackPool(powerful_first), sorted(servers, key=lambda each: -each[1].power_w), others, kinds)
    return min(room, other, key=lambda each: each.lacking.total())


def _too_few(placing: Placing, kinds: Sequence[RackKind], room: _RackPool) -> str:
    """Says how many racks of each kind would do. It finds that by filling them."""
    enough = kinds
    while room.lacking:
        enough = [kind.changed(count=kind.count and kind.count + room.lacking[kind.name]) for kind in enough]
        room = _best_room(placing, enough)
    short = [
        f"{_table_of(kind)} count is {kind.count:,}, and {more.count:,} would do"
        for kind, more in zip(kinds, enough, strict=True)
        if more.count != kind.count
    ]
    return (
        f"the site does not fit into {plural(sum(kind.count or 0 for kind in kinds), 'rack')}: {'; '.join(short)}. "
        "Give more racks, or raise their limits."
    )


def _table_of(kind: RackKind) -> str:
    return f'[[rack]] "{kind.name}"' if kind.name else "[rack]"


def _has_own_rack(part: SitePart) -> bool:
    return isinstance(part.entry, Server) and part.entry.whole_rack


def _place_of(rack: FilledRack) -> float:
    return rack.place


def _require_room(part: SitePart, device: RackedDevice, kinds: Sequence[RackKind]) -> None:
    if _kinds_for(part, device, kinds):
        return
    kind = max((kind for kind in kinds if part.rack in (None, kind.name)), key=lambda kind: kind.most_kw)
    limit = FilledRack(kind, supplied=_has_own_rack(part)).broken_limit([device]) or ""
    need = {"units": device.units, "weight_kg": device.weight_kg}.get(limit, device.power_w / 1000)
    raise InputError(
        f"{_table_of(kind)} {limit} is {getattr(kind, limit):g}, and one {device.model} needs {need:g}. "
        "Raise that limit, or choose other hardware."
    )


def _kinds_for(part: SitePart, device: RackedDevice, kinds: Sequence[RackKind]) -> list[RackKind]:
    """The kinds in which it may stand. Those with too few feeds for its power supplies come last."""
    allowed = (kind for kind in kinds if part.rack in (None, kind.name))
    fitting = (kind for kind in allowed if not FilledRack(kind, supplied=_has_own_rack(part)).broken_limit([device]))
    return sorted(fitting, key=lambda kind: kind.feeds is not None and kind.feeds < (device.feeds_needed or 0))


def _filled(room: _RackPool, servers: Placing, others: Placing, kinds: Sequence[RackKind]) -> _RackPool:
    _place_servers(room, servers)
    places: dict[str | None, float] = {}
    for bundle in _bundles(others, kinds):
        near = places.get(bundle.next_to, bundle.near)
        places[bundle.devices[0].name] = _place(room, replace(bundle, near=near), kinds).place
    return room


def _place_servers(room: _RackPool, servers: Placing) -> None:
    """Those that have the fewest kinds of rack to choose from go first, so that no others take their racks."""
    choices = [(part, device, _kinds_for(part, device, room.kinds)) for part, device in servers]
    rack = None
    for part, device, kinds in sorted(choices, key=lambda each: len(each[2])):
        bundle = _Bundle([device], part.near)
        if _has_own_rack(part):
            rack = room.begin(kinds, bundle, supplied=True)
        elif not (rack and rack.kind in kinds and rack.is_there_for(bundle) and rack.takes(bundle)):
            rack = room.last_resort(kinds, bundle) or room.begin(kinds, bundle)
        rack.add(bundle)
        rack.place = (rack.devices[0].needed_from + device.needed_from) / 2
    room.racks.sort(key=_place_of)


def _bundles(placing: Placing, kinds: Sequence[RackKind]) -> Iterator[_Bundle]:
    """An array is bundled with as many of its shelves as a rack can hold. The rest of them go next to it."""
    shelves, phases = defaultdict(list), defaultdict(list)
    for part, device in placing:
        shelves[part.same_rack_as].append(device)
        phases[part.spread].append(device.phase)
    leading = (each for each in placing if each[0].same_rack_as is None)
    for part, device in sorted(leading, key=lambda each: (each[1].phase, ROLES.index(each[0].role))):
        together, spread, next_to = [device], part.spread, part.next_to
        # A rack may hold half of those bought by this device's phase, so that an early phase is spread too.
        most = (sum(phase <= device.phase for phase in phases[spread]) + 1) // 2 if spread else 1
        for shelf in shelves[part.name]:
            if all(FilledRack(kind).broken_limit([*together, shelf]) for kind in kinds):
                yield _Bundle(together, part.near, spread, next_to, most)
                together, spread, next_to = [], None, part.name
            together.append(shelf)
        yield _Bundle(together, part.near, spread, next_to, most)


def _place(room: _RackPool, bundle: _Bundle, kinds: Sequence[RackKind]) -> FilledRack:
    """Gives the rack that got the bundle's first device."""
    at = bisect_right(room.racks, bundle.near, key=_place_of)
    within_reach = sorted(room.racks[max(0, at - _REACH) : at + _REACH], key=lambda x: abs(x.place - bundle.near))
    rack = next((each for each in within_reach if each.is_there_for(bundle) and each.takes(bundle)), None)
    if not rack:
        fitting = [kind for kind in kinds if not FilledRack(kind).broken_limit(bundle.devices)]
        rack = room.last_resort(fitting, bundle)
        if not rack and len(bundle.devices) > 1 and not room.with_racks_left(fitting):
            # Shelves stand apart from their array only where the room leaves no other way.
            rack = _place(room, replace(bundle, devices=bundle.devices[:1]), kinds)
            for shelf in bundle.devices[1:]:
                _place(room, _Bundle([shelf], rack.place), kinds)
            return rack
        rack = rack or room.begin(fitting, bundle)
    rack.add(bundle)
    return rack
