"""The network link that leads to a mount's server, as /sys describes it."""

import ipaddress
import socket
from contextlib import suppress
from pathlib import Path

import psutil

from feedcheck.runs.environment_record import Link

INTERFACES = Path("/sys/class/net")
_NFS_PORT = 2049


def sysfs_number(path: Path) -> int | None:
    with suppress(OSError, ValueError):
        return int(path.read_text())
    return None


def link_to(address: str) -> Link | None:
    """Finds the link to a server. It is None if there is no route, as in a container whose host made the mount."""
    try:
        family = socket.AF_INET6 if ipaddress.ip_address(address).version == 6 else socket.AF_INET
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((address, _NFS_PORT))  # Chooses the route, and sends nothing.
            own = probe.getsockname()[0].partition("%")[0]
    except (OSError, ValueError):
        return None
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address.partition("%")[0] == own for each in addresses):
            return describe_link(INTERFACES / name.partition(":")[0])
    return None


def describe_link(folder: Path) -> Link:
    beneath = [folder, *folder.glob("lower_*"), *folder.glob("lower_*/lower_*")]
    megabits = sysfs_number(folder / "speed") or 0
    ports = [each for each in beneath if (each / "device").exists()]
    port_megabits = max((sysfs_number(port / "speed") or 0 for port in ports), default=0)
    return Link(
        name=folder.name,
        # With no port beneath it, as for a container's veth, the speed is made up.
        speed_mb_s=megabits / 8 if megabits > 0 and not (beneath == [folder] and _is_veth(folder)) else None,
        members=max(1, round(megabits / port_megabits)) if port_megabits > 0 else 1,
        mtu=sysfs_number(folder / "mtu"),
        rdma=any((port / "device" / "infiniband").exists() for port in ports),
        driver=next(filter(None, map(_driver_of, ports)), None),
    )


def module_version(name: str) -> str | None:
    """None unless the kernel module is loaded and states one."""
    with suppress(OSError):
        return Path("/sys/module", name, "version").read_text().strip()
    return None


def _driver_of(port: Path) -> str | None:
    if not (driver := port / "device" / "driver").exists():
        return None
    name = driver.resolve().name
    return " ".join(filter(None, [name, module_version(name)]))


def _is_veth(folder: Path) -> bool:
    return not (folder / "device").exists() and sysfs_number(folder / "iflink") != sysfs_number(folder / "ifindex")
