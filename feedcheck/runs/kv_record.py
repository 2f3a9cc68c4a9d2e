"""What the kv-cache test's results rest on."""

from typing import Literal

from pydantic import model_validator

from feedcheck.runs.base import Record, Text

KvLayout = Literal["hashed", "flat"]
KvLoad = Literal["idle", "ceiling", "paced", "trace"]


class KvStep(Record):
    """One load that was tried. Rates are those of all servers together."""

    #: `idle` is one load at a time and no stores, and `ceiling` is loads and stores flat out, in the mix's proportion.
    load: KvLoad
    #: How many GPUs that never stop prefilling make this traffic.
    gpus: float
    measured_s: float
    #: Null where no pace was set.
    offered_read_mb_s: float | None = None
    offered_write_mb_s: float | None = None
    read_mb_s: float
    write_mb_s: float
    #: False if a backlog grew.
    carried: bool = True
    #: The requests with hits, on which the waits rest. The ceiling has none.
    requests: int = 0
    hit_rate: float | None = None
    mean_load_s: float | None = None
    p99_load_s: float | None = None
    #: What one GPU takes to recompute the same hits.
    mean_recompute_s: float | None = None
    p99_recompute_s: float | None = None
    #: Hits that were lost count as recomputed.
    speedup: float | None = None
    speedup_interval: tuple[float, float] | None = None


class KvCache(Record):
    model: Text
    bytes_per_token: int
    #: The size of each file.
    chunk_bytes: int
    #: Null if only its rate was given.
    gpu_model: Text | None
    #: Of one GPU.
    prefill_tokens_per_s: float
    prefill_source: Text
    #: The rate is an estimate, and neither published nor the user's.
    prefill_assumed: bool
    #: The GPUs that hold one copy of the model. Together they recompute up to so many times as fast as one.
    model_gpus: int = 1
    layout: KvLayout
    #: `--kv-size`. Null is a store with no limit.
    store_bytes: int | None
    #: In the order in which they ran.
    steps: list[KvStep] = []
    #: The place in `steps` of the one whose waits are in `results`.
    deciding_step: int | None = None
    #: Whether loading is the faster, at a load that is carried. Null if neither that nor the opposite was shown.
    pays: bool | None = None
    #: Why the `ceiling` step, or the trace's, may be the test host's limit and not the storage's.
    host_limit: Text | None = None
    #: The fraction of the hits that were lost, because a server did not yet see a chunk.
    lost_hit_fraction: float | None = None

    @model_validator(mode="after")
    def _has_deciding_step(self) -> "KvCache":
        if self.deciding_step is not None and not 0 <= self.deciding_step < len(self.steps):
            raise ValueError("deciding_step is not among the steps")
        return self

    @property
    def deciding(self) -> KvStep | None:
        return None if self.deciding_step is None else self.steps[self.deciding_step]

    @property
    def behind(self) -> list[KvStep]:
        """The steps of the mix at which a backlog grew. What they got is all that the storage sustains."""
        return [step for step in self.steps if step.load == "paced" and not step.carried]

    @property
    def ceiling(self) -> KvStep | None:
        return next((step for step in reversed(self.steps) if step.load == "ceiling"), None)
