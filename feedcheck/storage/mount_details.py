"""What /proc and /sys know of a mount beyond the mount table: its readahead, its connections and its links."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from feedcheck.runs.environment_record import Mount
from feedcheck.storage.links import link_to, sysfs_number
from feedcheck.storage.mountstats import read_mountstats

#: From Linux 5.14 on: a folder for each server, which holds one for each connection to it.
SERVERS = Path("/sys/kernel/sunrpc/xprt-switches")
#: Where /sys puts the devices of iSCSI, Fibre Channel, NVMe over fabrics, Ceph and other network block devices.
_SAN_DEVICE = re.compile(r"/session\d+/|/rport-|/nvme-fabrics/|/(rbd|nbd|drbd)\d")


def detailed(mount: Mount) -> Mount:
    mount = mount.changed(read_ahead_kb=sysfs_number(Path(f"/sys/class/bdi/{mount.device}/read_ahead_kb")))
    if mount.is_on_block_device:
        return mount.changed(san=is_san(_block_folder(mount.device, mount.source)))
    if not mount.is_nfs:
        return mount
    if stats := read_mountstats([mount.path]).get(mount.path):
        mount = mount.changed(connections=len(stats.connections) or None, pnfs=stats.pnfs)
    links = [link_to(address) for address in addresses_of(mount)] if mount.has_several_paths else []
    known = [] if None in links else sorted(filter(None, set(links)), key=lambda link: link.name)
    return mount.changed(link=link_to(mount.option("addr") or ""), links=tuple(known))


def block_device(mount: Mount, path: str) -> Path:
    """The folder in /sys of the device under the path, which exists only if the path lies on a block device."""
    device = os.stat(path).st_dev
    return _block_folder(f"{os.major(device)}:{os.minor(device)}", mount.source)


def _block_folder(numbers: str | None, source: str) -> Path:
    """Btrfs numbers its devices by itself, so the name of the mount's source is tried too."""
    folder = Path(f"/sys/dev/block/{numbers}")
    if source.startswith("/dev/") and not folder.exists():
        return Path("/sys/class/block", os.path.basename(os.path.realpath(source)))
    return folder


def just_beneath(device: Path) -> list[Path]:
    """Takes a folder in /sys, and gives the ports of a bond or a VLAN, or the disks of LVM, RAID or multipath."""
    return [*device.glob("lower_*"), *device.glob("slaves/*"), *device.glob("multipath/*")]


def with_all_beneath(device: Path) -> Iterator[Path]:
    yield device
    for lower in just_beneath(device):
        yield from with_all_beneath(lower)


def is_san(device: Path) -> bool:
    return any(_SAN_DEVICE.search(str(each.resolve())) for each in with_all_beneath(device))


def addresses_of(mount: Mount, servers: Path = SERVERS) -> set[str]:
    """All addresses that a mount may read from, or none if the kernel does not list them.

    The kernel does not say whose pNFS data server a server is. So under pNFS every server counts, which can only
    make the links seem emptier than they are.
    """
    groups = [set(filter(None, map(_address_in, server.glob("xprt-*")))) for server in servers.glob("switch-*")]
    own = [group for group in groups if mount.option("addr") in group]
    return set().union(*(groups if own and mount.pnfs else own))


def _address_in(connection: Path) -> str | None:
    with suppress(OSError):
        # Older kernels end the text with a zero byte. A local socket has a path in place of an address.
        if address := re.match(r"[0-9a-f.:]+(?=[%\s])", (connection / "dstaddr").read_text()):
            return address[0]
    return None
