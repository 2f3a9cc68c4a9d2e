"""What `size` prints with `--json`. Programs rely on these names."""

from typing import Any

from pydantic import Field

from feedcheck.runs.base import Record, Text
from feedcheck.runs.record import Notice


class SizingNotice(Notice):
    #: The message without its advice to the study's author. It is not part of the JSON.
    fact: Text = Field(default="", exclude=True)
    #: For an assumption: what is assumed, without the message's opening words, and the device that it is about.
    assumption: Text | None = Field(default=None, exclude=True)
    device: Text | None = Field(default=None, exclude=True)


class SizingLimit(Record):
    name: str
    #: The servers that one array could feed, if this limit were the only one. Null if it is not of that kind.
    servers: float | None = None
    #: The arrays that the build would then need, not rounded.
    arrays: float | None = None
    #: How many of those are spare nodes, one for each cluster.
    spare_arrays: int = 0
    arithmetic: Text
    #: For a limit of each server's own: how far demand may rise.
    headroom: float | None = None


class ServerGroup(Record):
    """Its rates are those of one server."""

    name: Text | None = None
    #: Whether the servers are already there, and so are not bought.
    owned: bool = False
    server: Text
    servers: int
    workload: Text
    precision: str
    cache_share: float
    #: Whether the tier that was asked for has figures for this server.
    has_tier: bool = False
    #: Null if only the bytes a second are known.
    samples_per_s: float | None
    tokens_per_s: float | None
    demand_gb_s: float
    demand_arithmetic: Text
    #: Where the rate of each of its workloads comes from.
    demand_sources: dict[Text, Text] = {}
    #: A sentence on the other figures that each recorded job gave.
    from_records: dict[Text, Text] = {}


class JobCheckpoints(Record):
    """One job's checkpoints, with nothing down and no other job writing, unless a field says otherwise."""

    name: Text
    #: The `job` that its groups name, if they do.
    job: Text | None = None
    server: Text
    servers: int | float
    checkpoint_bytes: int
    #: Whether its size is the model's, and so does not grow with the servers.
    shared: bool
    every_s: float
    asynchronous: bool
    #: Until it is on the storage; and how much of that time the GPUs stand still.
    checkpoint_s: float
    pause_s: float
    restore_s: float
    gpu_time_lost: float
    #: The rate at which it is written.
    write_gb_s: float | None = None
    #: The pause with the failure that the build survives; if all jobs that pause write at once; and with both.
    #: Each is null where there is no such case.
    degraded_pause_s: float | None = None
    together_pause_s: float | None = None
    worst_pause_s: float | None = None


class FirstEpoch(Record):
    """One pass over the dataset by all the servers while their caches are empty, on the build with nothing down."""

    #: What all the servers then ask for, and what they get.
    demand_gb_s: float
    read_gb_s: float
    epoch_s: float
    later_epoch_s: float
    gpu_time_lost: float
    #: For a cached fraction that was worked out: the least time in which every server fills its SSDs with its own copy.
    fill_s: float | None


class Sizing(Record):
    """With several groups of servers, the figures of one server are means."""

    server: Text
    storage: Text
    workload: Text
    precision: str
    #: Whether the demand was looked up for that precision. It is not part of the JSON.
    precision_applies: bool = Field(default=True, exclude=True)
    #: Below 1 when a server needs several arrays; 0 when no number of arrays can feed it.
    servers_per_storage: int | float
    ratio: str | None
    #: The most arrays at which that ratio still holds, if a larger system would feed fewer servers for each.
    ratio_holds_to: int | None = None
    limited_by: str
    demand_gb_s: float
    supply_gb_s: float
    #: Null if only the bytes a second are known, as when the demand is given.
    samples_per_s: float | None
    tokens_per_s: float | None = None
    sample_bytes: float
    demand_source: Text
    supply_source: Text
    #: Whether that names a document. It is not part of the JSON.
    supply_is_cited: bool = Field(default=False, exclude=True)
    #: Where the tier's figures come from, if any apply.
    tier_source: Text | None = None
    #: Those asked for; or else the smallest whole build at this ratio.
    servers: int
    arrays: int | None
    #: The fewest and the most that the inputs' ranges allow. The most is null if no number may be enough.
    arrays_range: tuple[int, int | None] | None = None
    #: The one measurement that would narrow that range the most, and how to make it, which is not part of the JSON.
    narrow_by: Text | None = None
    narrowing_advice: Text = Field(default="", exclude=True)
    #: The arrays that the build would have without the reference architecture's tier.
    workload_arrays: int | None = None
    shelves: int | None = None
    shelf: Text | None = None
    usable_tb: float | None = None
    stored_tb: float | None = None
    capacity_arrays: int | None = None
    clusters: int | None = None
    #: The arrays of one cluster. No cluster has a size between the two.
    smallest_cluster: int | None = None
    largest_cluster: int | None = None
    #: Whether a cluster is so large that it is counted at less than the sum of its arrays.
    large_system: bool = False
    #: What may be down, as in "a controller".
    failure: str | None = None
    volumes: int | None = None
    #: How far demand may rise before the ratio gets worse, and how far it must fall for it to get better.
    demand_headroom: float | None = None
    demand_drop_to_gain: float | None = None
    #: The same for these `arrays` and `servers`, which may have room to spare.
    build_headroom: float | None = None
    #: The times are the slowest job's. The fraction is of all the servers' time.
    checkpoint_s: float | None = None
    restore_s: float | None = None
    gpu_time_lost: float | None = None
    first_epoch: FirstEpoch | None = None
    #: Of the arrays and their shelves.
    storage_units: int | None = None
    storage_power_w: float | None = None
    storage_cost: float | None = None
    currency: Text | None = None
    power_w_per_1000_samples_s: float | None = None
    cost_per_1000_samples_s: float | None = None
    demand_arithmetic: Text
    groups: list[ServerGroup] = []
    checkpoints: list[JobCheckpoints] = []
    limits: list[SizingLimit]
    inputs: dict[str, Any] = {}
    warnings: list[SizingNotice]
    #: If several arrays were named: a whole result for each, this one first.
    alternatives: list["Sizing"] = []
