"""What a run or a bench found out about its servers: each one's figures, the slow ones, and how the total grew."""

from feedcheck.runs.base import Record, Text


class ServerFigure(Record):
    """One server's own rate or time."""

    rank: int
    value: float
    interval: tuple[float, float] | None = None
    #: For reads: the fraction of its own that was proven cold.
    cold_fraction: float | None = None
    #: Its figure in a further test, without the others.
    alone: float | None = None

    @property
    def ends(self) -> tuple[float, float]:
        return self.interval or (self.value, self.value)


class Straggler(Record):
    """A server that stayed far behind the others while the array had room to spare."""

    rank: int
    name: Text
    #: The result in which that showed most.
    result: str
    #: Its own figure for that.
    value: float
    #: A sound server's.
    usual: float
    #: How its setup differs from most others', the likeliest reason first.
    differences: list[Text] = []


class ServerSet(Record):
    """One rate, as so many servers got it together."""

    servers: int
    total: float
    interval: tuple[float, float] | None = None
    #: Why the storage may be worse than this.
    doubt: Text | None = None
    #: Why it may be better.
    host_limit: Text | None = None
    #: The stragglers among them.
    stragglers: list[Text] = []
    #: In a run: `fed`, `starved` or `inconclusive`.
    verdict: str | None = None

    @property
    def ends(self) -> tuple[float, float]:
        return self.interval or (self.total, self.total)


class ScalingCurve(Record):
    """How one rate grew with the servers. The last set has all of them."""

    result: str
    sets: list[ServerSet]
    #: The total at which it stopped growing. Null if it did not stop.
    plateau: float | None = None
    #: The fewest servers that reached it.
    plateau_servers: int | None = None


class ModelledRatio(Record):
    """What `size` gives for a server and an array from the catalog."""

    server: Text
    storage: Text
    workload: Text
    servers_per_array: float
    limited_by: str
    demand_mb_s: float


class Scaling(Record):
    """What `--servers` found. All that lies behind the mount counts as one array."""

    curves: list[ScalingCurve] = []
    #: What one server reads while it is fed.
    demand_mb_s: float | None = None
    #: In a run, the most servers that were fed. In a bench, the total of reads over one server's demand.
    servers_per_array: int | None = None
    #: Nothing showed that the array could not feed more.
    is_lower_bound: bool = True
    model: ModelledRatio | None = None

    def curve(self, result: str) -> ScalingCurve | None:
        return next((each for each in self.curves if each.result == result), None)
