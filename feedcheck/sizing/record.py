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


class Serving(Record):
    """What all the servers of a serving group ask for, and what they get from the build with nothing down."""

    model: Text
    kv_bytes_per_token: int
    weight_bytes: int
    #: Of prompts, whether they are found or computed. It is 0 if no KV cache is kept on the arrays.
    tokens_per_s: float
    #: The fraction of those tokens that is found.
    hit_rate: float
    #: The KV cache's mean traffic.
    read_gb_s: float
    write_gb_s: float
    #: What the build carries. For a trace at its own times, these are the busiest minutes.
    peak_read_gb_s: float
    peak_write_gb_s: float
    #: The KV cache's room.
    store_tb: float
    #: How long reading the model may take after a restart, and how long it takes.
    start_limit_s: float
    start_s: float | None
    #: The time to recompute a hit on `model_gpus`, over the least time in which it can be loaded.
    kv_speedup: float | None
    #: Of one GPU.
    prefill_tokens_per_s: float | None
    #: The GPUs that it takes to hold one copy of the model.
    model_gpus: int
    model_source: Text
    prefill_source: Text
    traffic_source: Text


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
    #: Null for a group that trains.
    serving: Serving | None = None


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
    #: Until it is on the storage.
    checkpoint_s: float
    #: How much of that time the GPUs stand still.
    pause_s: float
    restore_s: float
    gpu_time_lost: float
    #: The rate at which it is written.
    write_gb_s: float | None = None
    #: The pause with the failure that the build survives. It is null where there is no such case, as are the next two.
    degraded_pause_s: float | None = None
    #: The pause if all jobs that pause write at once.
    together_pause_s: float | None = None
    #: The pause with both.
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
    #: The whole servers per array that speed alone allows. Below 1 when a server needs several arrays; 0 when no number
    #: of arrays can feed it.
    servers_per_storage: int | float
    #: The same as text: "1:5" for 5, and "2:1" for 0.5.
    ratio: str | None
    #: The most arrays at which that ratio still holds, if a larger system would feed fewer servers for each.
    ratio_holds_to: int | None = None
    #: The limit that needs the most arrays.
    limited_by: str
    #: One server's reads, with readahead.
    demand_gb_s: float
    #: One array's reads.
    supply_gb_s: float
    #: Null if only the bytes a second are known, as when the demand is given.
    samples_per_s: float | None
    tokens_per_s: float | None = None
    #: Without readahead. Null if no group trains.
    sample_bytes: float | None
    demand_source: Text
    supply_source: Text
    #: Whether that names a document. It is not part of the JSON.
    supply_is_cited: bool = Field(default=False, exclude=True)
    #: Where the tier's figures come from, if any apply.
    tier_source: Text | None = None
    #: Those asked for; or else the smallest whole build at this ratio.
    servers: int
    #: Null if no number is enough.
    arrays: int | None
    #: The fewest and the most that the inputs' ranges allow. The most is null if no number may be enough.
    arrays_range: tuple[int, int | None] | None = None
    #: The one measurement that would narrow that range the most.
    narrow_by: Text | None = None
    #: How to make it. It is not part of the JSON.
    narrowing_advice: Text = Field(default="", exclude=True)
    #: The arrays that the build would have without the reference architecture's tier.
    workload_arrays: int | None = None
    shelves: int | None = None
    #: The kind of shelf.
    shelf: Text | None = None
    #: What the build can hold.
    usable_tb: float | None = None
    #: What it must hold.
    stored_tb: float | None = None
    #: The arrays that capacity alone needs.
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
    #: The fraction by which demand may rise before the ratio gets worse.
    demand_headroom: float | None = None
    #: The fraction by which it must fall for the ratio to get better.
    demand_drop_to_gain: float | None = None
    #: The fraction by which demand may rise before these `arrays` fall short for these `servers`. A tier does not
    #: count, since it does not grow with demand.
    build_headroom: float | None = None
    #: The slowest job's, as is `restore_s`.
    checkpoint_s: float | None = None
    restore_s: float | None = None
    #: The fraction of all training GPUs' time that is spent paused.
    gpu_time_lost: float | None = None
    #: The longest that a serving group takes to read its model after a restart.
    start_s: float | None = None
    #: With a KV cache: what it and the checkpoints write in a day of such traffic.
    written_tb_per_day: float | None = None
    #: With a cache and a dataset's size.
    first_epoch: FirstEpoch | None = None
    #: Of the arrays and their shelves, without switches, as are the next two. Each is null if a figure is missing.
    storage_units: int | None = None
    #: In maximum watts.
    storage_power_w: float | None = None
    storage_cost: float | None = None
    currency: Text | None = None
    #: Of servers and storage together, as is the cost.
    power_w_per_1000_samples_s: float | None = None
    cost_per_1000_samples_s: float | None = None
    demand_arithmetic: Text
    groups: list[ServerGroup] = []
    checkpoints: list[JobCheckpoints] = []
    limits: list[SizingLimit]
    #: Every option, with bytes, seconds and GB/s as bare numbers. `feedcheck.size(**result.inputs)` repeats a result.
    inputs: dict[str, Any] = {}
    warnings: list[SizingNotice]
    #: If several arrays were named: a whole result for each, this one first.
    alternatives: list["Sizing"] = []
