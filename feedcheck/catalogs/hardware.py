"""The kinds of hardware in the catalog. A figure that is not known is None."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from feedcheck.base.options import choice, fraction, number, option, switch, text, whole, whole_of, within
from feedcheck.base.units import parse_gb, parse_gb_s, parse_gbit_s, parse_kg, parse_tb, parse_units, parse_w


def _figure(parse: Any, low: float, high: float) -> Any:
    return option(None, within(parse, low, high))


@dataclass(frozen=True)
class PublishedRate:
    """Training samples/s of a GPU, or of a whole server."""

    model: str
    #: None if the source does not state it. The rate then serves both.
    precision: str | None
    samples_per_s: float
    source: str
    #: Why the true rate may be higher, if that is known.
    caveat: str | None = None
    from_user: bool = False
    #: It is an estimate, and `source` says how it was made.
    assumed: bool = False
    #: It is an estimate that was scaled from another GPU's rate, and not one that a catalog states.
    scaled: bool = False
    #: For an estimate: the rate of the nearest slower GPU, which the true rate should not be below.
    slower_gpu_per_s: float | None = None

    @property
    def least_fraction(self) -> float:
        """The least that the true rate may be, as a fraction of this one. With no slower GPU to go by, it is a half."""
        if not self.assumed:
            return 1
        return min(1, self.slower_gpu_per_s / self.samples_per_s) if self.slower_gpu_per_s else 0.5


@dataclass(frozen=True)
class PrefillRate:
    """The tokens of a prompt that one GPU computes in a second. The other fields are as in `PublishedRate`."""

    model: str
    tokens_per_s: float
    source: str
    caveat: str | None = None
    from_user: bool = False
    assumed: bool = False


@dataclass(frozen=True)
class Entry:
    #: Its name in answers. A new entry needs this or `like`.
    name: str = option("", text)
    #: Who makes it.
    maker: str = option("Unknown", text)
    #: For the bill of materials.
    part_number: str | None = option(None, text)
    #: The power that it draws.
    power_w: float | None = _figure(parse_w, 10, 500_000)
    #: In the file's `currency`.
    price: float | None = _figure(number, 0, 1e12)
    kind: str = ""
    key: str = ""
    #: By figure: where it comes from, or why it is assumed.
    sources: Mapping[str, str] = field(default_factory=dict)
    assumed: Mapping[str, str] = field(default_factory=dict)
    rates: tuple[PublishedRate, ...] = ()
    #: Only a GPU has any.
    prefill_rates: tuple[PrefillRate, ...] = ()

    def rate(self, model: str, precision: str) -> PublishedRate | None:
        """The user's own, or else the highest: too low a demand would pass storage that is too slow."""
        rates = (rate for rate in self.rates if rate.model == model and rate.precision in (None, precision))
        return max(rates, key=lambda rate: (rate.from_user, rate.samples_per_s), default=None)


@dataclass(frozen=True)
class GpuModel(Entry):
    #: Its own memory.
    memory_gb: float | None = _figure(parse_gb, 1, 1e5)
    #: How fast it trains, where the H100 is 1. Rates that nobody has published are estimated from this.
    relative_speed: float | None = _figure(number, 0.001, 1000)

    def prefill_rate(self, model: str) -> PrefillRate | None:
        """The user's own, or else the highest that the catalog states."""
        rates = (rate for rate in self.prefill_rates if rate.model == model)
        return max(rates, key=lambda rate: (rate.from_user, rate.tokens_per_s), default=None)


@dataclass(frozen=True)
class Racked(Entry):
    #: Its height in rack units.
    units: int | None = _figure(whole_of(parse_units), 1, 100)
    #: Its weight.
    weight_kg: float | None = _figure(parse_kg, 0.1, 10_000)
    #: The ports that carry storage traffic.
    ports: int | None = _figure(whole, 1, 1024)
    #: The speed of each of those.
    port_gbit_s: float | None = _figure(parse_gbit_s, 0.1, 10_000)
    #: Its power supplies.
    psus: int | None = _figure(whole, 1, 32)
    #: How many of those it needs to run at full speed.
    psus_needed: int | None = _figure(whole, 1, 32)


@dataclass(frozen=True)
class Server(Racked):
    # A smaller figure was meant in kW, and would overfill a rack.
    power_w: float | None = option(None, within(parse_w, 200, 500_000, '200 W to 500 kW, like "14.3 kW"'))
    #: The `gpu` entry of its GPUs.
    gpu: str | None = option(None, text)
    #: How many GPUs it has.
    gpus: int | None = _figure(whole, 1, 512)
    #: Its RAM.
    memory_gb: float | None = _figure(parse_gb, 1, 1e6)
    #: The bandwidth that vendors allow for it. It is shown beside a lower demand, and never computed with.
    guidance_gb_s: float | None = _figure(parse_gb_s, 0.001, 1000)
    #: The reads that the standard tier of its reference architecture asks of the storage.
    standard_read_gb_s: float | None = _figure(parse_gb_s, 0.001, 100_000)
    #: That tier's writes.
    standard_write_gb_s: float | None = _figure(parse_gb_s, 0.001, 100_000)
    #: The enhanced tier's reads.
    enhanced_read_gb_s: float | None = _figure(parse_gb_s, 0.001, 100_000)
    #: That tier's writes.
    enhanced_write_gb_s: float | None = _figure(parse_gb_s, 0.001, 100_000)
    #: The number of servers that the tiers' figures are for.
    tier_servers: int = option(1, within(whole, 1, 100_000))
    #: Its own SSDs, which can cache the dataset.
    cache_tb: float | None = _figure(parse_tb, 0, 1e4)
    #: It comes in a rack of its own, which holds nothing else.
    whole_rack: bool = option(False, switch)


@dataclass(frozen=True)
class Storage(Racked):
    """One array: an HA pair, or one node of a system that grows by nodes."""

    #: Its read bandwidth.
    read_gb_s: float | None = _figure(parse_gb_s, 0.001, 10_000)
    #: Its write bandwidth.
    write_gb_s: float | None = _figure(parse_gb_s, 0.001, 10_000)
    #: Its small random reads in a second.
    read_ops_s: float | None = _figure(number, 1, 1e10)
    #: Its raw capacity, as it is first bought.
    capacity_tb: float | None = _figure(parse_tb, 0, 1e6)
    #: Its raw capacity with all the shelves that it can take. It gets more shelves of its own only if this and `shelf`
    #: are known.
    max_capacity_tb: float | None = _figure(parse_tb, 0.001, 1e6)
    #: The fraction of raw capacity that is usable. By default, an assumed 0.7.
    usable_share: float | None = _figure(fraction, 0.01, 1)
    #: The most arrays in one cluster.
    cluster_arrays: int | None = _figure(whole, 1, 10_000)
    #: The most data in one volume.
    volume_tb: float | None = _figure(parse_tb, 0.001, 1e9)
    #: The most files in one volume.
    volume_files: float | None = _figure(number, 1, 1e18)
    #: 2 for an HA pair, or 1 for a node of a scale-out system, which survives a failure with a spare node.
    controllers: int = option(2, within(whole, 1, 2))
    #: The arrays in the smallest system that is sold.
    min_arrays: int = option(1, within(whole, 1, 1000))
    #: How many arrays are added at a time.
    array_step: int = option(1, within(whole, 1, 1000))
    #: The `shelf` entry that adds capacity.
    shelf: str | None = option(None, text)
    #: How many shelves `capacity_tb` and `price` include.
    included_shelves: int = option(0, within(whole, 0, 100))
    #: The most shelves in one cluster. Give it only if the arrays share their shelves.
    cluster_shelves: int | None = _figure(whole, 1, 10_000)
    #: A `shelf` entry that a system needs once, such as its metadata servers.
    core: str | None = option(None, text)
    #: The `switch` entry of which a pair joins the arrays of a cluster.
    cluster_switch: str | None = option(None, text)
    #: One array's links to that pair.
    cluster_ports: int = option(4, within(whole, 2, 64))


@dataclass(frozen=True)
class Shelf(Racked):
    """Its `ports` go to its array, or to the cluster's switches if the arrays share their shelves."""

    #: Its raw capacity.
    capacity_tb: float | None = _figure(parse_tb, 0.001, 1e6)
    #: What it can give, if arrays share it.
    read_gb_s: float | None = _figure(parse_gb_s, 0.001, 10_000)


@dataclass(frozen=True)
class Switch(Racked):
    #: What its ports' names begin with, in the list of cables.
    port_prefix: str = option("port", text)
    #: The name of its management port.
    management_port: str = option("mgmt", text)
    #: The most slower links into which a breakout cable can split one port.
    breakout_legs: int = option(4, within(whole, 1, 8))


@dataclass(frozen=True)
class CableModel(Entry):
    """It prices the cables that match all of the figures that it gives. Of several entries, the most specific wins."""

    #: `dac-passive`, `aoc`, `smf`, `cat6` or `power`.
    type: str | None = option(None, choice("dac-passive", "aoc", "smf", "cat6", "power"))
    #: The speed of one link.
    gbit_s: float | None = _figure(parse_gbit_s, 0.1, 10_000)
    #: The links that a breakout cable carries.
    legs: int | None = _figure(whole, 1, 8)
    #: Its length.
    length_m: int | None = _figure(whole, 1, 10_000)
    #: It is multiplied by the length, and added to `price`.
    price_per_m: float | None = _figure(number, 0, 1e9)


KINDS: dict[str, type[Entry]] = {
    "gpu": GpuModel,
    "server": Server,
    "storage": Storage,
    "shelf": Shelf,
    "switch": Switch,
    "cable": CableModel,
}
#: The name of a list of each kind.
PLURALS = {
    "gpu": "gpus",
    "server": "servers",
    "storage": "storage",
    "shelf": "shelves",
    "switch": "switches",
    "cable": "cables",
}


def missing_for_size(entry: Entry) -> list[str]:
    """The figures without which `size` refuses this entry."""
    names = {"server": [] if entry.rates else ["gpu", "gpus"], "storage": ["read_gb_s"]}.get(entry.kind, [])
    return [name for name in names if getattr(entry, name) is None]


def missing_for_racks(entry: Entry) -> list[str]:
    """The figures without which this entry cannot be racked and cabled."""
    names = ["units", "power_w", "weight_kg"] if isinstance(entry, Racked) else []
    names += ["ports", "port_gbit_s"] if isinstance(entry, Server | Storage | Switch) else []
    return [name for name in names if getattr(entry, name) is None]


def missing_for_plan(entry: Entry) -> list[str]:
    """The figures without which `plan` refuses this entry."""
    return missing_for_size(entry) + missing_for_racks(entry)
