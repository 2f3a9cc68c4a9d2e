"""Where a run took place: the host, its mounts and its network links."""

import math

from feedcheck.runs.base import Record, Text
from feedcheck.runs.gpu_record import Gpu

_ON_BLOCK_DEVICE = ("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "vfat", "exfat", "ntfs3", "overlay")


class Link(Record):
    """The network interface through which a mount's server is reached."""

    name: Text
    #: Null where the driver does not say. For a bond, the sum of its members.
    speed_mb_s: float | None = None
    #: The ports of a bond.
    members: int = 1
    mtu: int | None = None
    rdma: bool = False
    #: The driver of its ports, with its version where the kernel gives one.
    driver: Text | None = None


class Mount(Record):
    path: Text
    type: Text
    source: Text
    options: Text
    #: MAJOR:MINOR. Mounts of one device share their cache, their connections and their counters.
    device: str | None = None
    read_ahead_kb: int | None = None
    #: The link to the address that was mounted.
    link: Link | None = None
    #: Under trunking or pNFS, the links to all of the server's addresses. Empty where they are not known.
    links: tuple[Link, ...] = ()
    #: The connections that an NFS mount had when it was looked at, apart from those to pNFS data servers.
    connections: int | None = None
    #: Whether it uses pNFS.
    pnfs: bool = False
    #: Whether its block device is reached over a network, as an array's LUN is.
    san: bool = False

    @property
    def is_on_block_device(self) -> bool:
        return self.type in _ON_BLOCK_DEVICE

    @property
    def is_local_disk(self) -> bool:
        return self.is_on_block_device and not self.san

    @property
    def is_nfs(self) -> bool:
        return self.type in ("nfs", "nfs4")

    @property
    def uses_rdma(self) -> bool:
        return (self.option("proto") or "").startswith("rdma")

    @property
    def has_several_paths(self) -> bool:
        """Whether it may read from more addresses than the one that was mounted, by trunking or pNFS."""
        trunking = (self.number("max_connect") or 1) > 1 or self.option("trunkdiscovery") is not None
        return self.pnfs or (trunking and self.connections != 1)

    @property
    def links_in_use(self) -> tuple[Link, ...]:
        """Empty where they are not known."""
        return self.links if self.has_several_paths or not self.link else (self.link,)

    @property
    def connections_to_server(self) -> int | None:
        """Those to pNFS data servers are not among them. None where trunking may have added some unseen."""
        trunking = self.has_several_paths and not self.pnfs
        return self.connections or (None if trunking else self.number("nconnect") or 1)

    @property
    def most_connections(self) -> float:
        return math.inf if self.pnfs else self.connections_to_server or math.inf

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

    @property
    def option_values(self) -> dict[str, str]:
        """Each option's value, which is empty for a plain switch."""
        pairs = (option.partition("=") for option in self.options.split(",") if option)
        return {name: value for name, _, value in pairs}

    def option(self, name: str) -> str | None:
        return self.option_values.get(name)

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
    #: The version of the NVIDIA driver that is loaded, if one is.
    gpu_driver: str | None = None


class Host(Record):
    rank: int
    machine: Machine
    mount: Mount | None = None
    gpus: list[Gpu] = []
    #: What the user called it. Earlier releases stored none.
    name: Text | None = None

    @property
    def title(self) -> str:
        """What to call it in a message."""
        return self.name or f"rank {self.rank} ({self.machine.hostname})"


class HostReads(Record):
    """One server at one point. All step together, so they have the same samples/s."""

    rank: int
    read_mb_s: float
    cold_fraction: float | None
    cpu_fraction: float | None
    #: The fraction of the time in which its own next batch was not yet there.
    wait_fraction: float | None
