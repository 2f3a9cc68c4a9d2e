"""Where a run took place: the host, its mounts and its network links."""

from feedcheck.runs.base import Record, Text


class Link(Record):
    """The network interface through which a mount's server is reached."""

    name: Text
    #: Null where the driver does not say. For a bond, the sum of its members.
    speed_mb_s: float | None = None
    members: int = 1
    mtu: int | None = None
    rdma: bool = False


class Mount(Record):
    path: Text
    type: Text
    source: Text
    options: Text
    #: MAJOR:MINOR. Mounts of one device share their cache, their connections and their counters.
    device: str | None = None
    read_ahead_kb: int | None = None
    link: Link | None = None

    @property
    def is_nfs(self) -> bool:
        return self.type in ("nfs", "nfs4")

    @property
    def title(self) -> str:
        return f"{self.path} ({self.type}, from {self.source})"

    @property
    def kind(self) -> str:
        """Its type, whatever its version of NFS."""
        return "nfs" if self.is_nfs else self.type

    def same_storage_as(self, other: "Mount") -> bool:
        """Two volumes of one NFS server count as the same storage."""
        if self.is_nfs and other.is_nfs:
            return self.source.partition(":/")[0] == other.source.partition(":/")[0]
        return (self.type, self.device) == (other.type, other.device)

    def option(self, name: str) -> str | None:
        """Its value; empty for a plain switch; None if it is not set."""
        pairs = (option.partition("=") for option in self.options.split(","))
        return next((value for key, _, value in pairs if key == name), None)

    def number(self, name: str) -> int | None:
        value = self.option(name)
        return int(value) if value and value.isdecimal() else None


class Machine(Record):
    hostname: Text
    system: str
    cpu: str
    cores: int
    memory_bytes: int
    python: str
