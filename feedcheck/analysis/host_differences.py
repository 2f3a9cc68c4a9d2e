"""Where one host's setup differs from that of the others."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from feedcheck.base.host_names import fold_names
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Host, Mount
from feedcheck.runs.record import Notice

#: These name the host, or one of the server's addresses, and so differ by design.
_OWN_OPTIONS = ("addr", "clientaddr", "mountaddr", "mountport", "user_id", "group_id", "fd")
_NOT_SET, _MOST_TOLD = "not set", 8


class Difference(NamedTuple):
    what: str
    own: str
    #: What most of the other hosts have.
    usual: str

    def __str__(self) -> str:
        return f"{self.what} {self.own} (others: {self.usual})"


def all_differences(hosts: Sequence[Host]) -> dict[int, list[Difference]]:
    """Gives by rank what sets each host apart from most others, the likeliest reason for a slow host first.

    Where there is no majority, as between two hosts, each differs from the other.
    """
    options = list(dict.fromkeys(name for host in hosts if host.mount for name in _options_of(host.mount)))
    facts = {host.rank: _facts_of(host, options) for host in hosts}
    found: dict[int, list[Difference]] = {rank: [] for rank in facts}
    for what in next(iter(facts.values()), {}):
        values = {rank: value for rank, own in facts.items() if (value := own[what])}
        counts = Counter(values.values())
        commonest = counts.most_common(2)
        for rank, value in values.items():
            usual, count = next((each for each in commonest if each[0] != value), (value, 0))
            if count >= counts[value]:
                found[rank].append(Difference(what, value, usual))
    # Another kind of mount has other options too, which would only bury that.
    for rank, own in found.items():
        if any(each.what == "mount type" for each in own):
            found[rank] = [each for each in own if not each.what.startswith("mount option")]
    return found


def differences_in_words(hosts: Sequence[Host]) -> list[str]:
    """A sentence for each set of hosts that differ in the same ways."""
    found, alike = all_differences(hosts), defaultdict(list)
    for host in (host for host in hosts if found[host.rank]):
        alike["; ".join(map(str, found[host.rank]))].append(host.title)
    lines = [
        f"{fold_names(names)} differ{'s' * (len(names) == 1)} from the other hosts: {how}."
        for how, names in alike.items()
    ]
    rest = [name for names in list(alike.values())[_MOST_TOLD:] for name in names]
    return lines[:_MOST_TOLD] + ([f"Other hosts differ too: {fold_names(rest)}."] if rest else [])


def difference_notices(hosts: Sequence[Host]) -> list[Notice]:
    return [Notice(code=Code.HOSTS_DIFFER, message=line) for line in differences_in_words(hosts)]


def _options_of(mount: Mount) -> dict[str, str]:
    return {name: value or "set" for name, value in mount.option_values.items() if name not in _OWN_OPTIONS}


def _facts_of(host: Host, options: Sequence[str]) -> dict[str, str | None]:
    """None for what is not known."""
    mount, machine = host.mount, host.machine
    links = mount.links_in_use if mount else ()
    speed_mb_s = sum(link.speed_mb_s or 0 for link in links)
    own_options = _options_of(mount) if mount else None
    return {
        "mount type": mount.type if mount else None,
        "link speed": f"{speed_mb_s * 8 / 1000:g} Gb/s" if speed_mb_s else None,
        "MTU": "/".join(sorted({str(link.mtu) for link in links if link.mtu})) or None,
        "readahead": f"{mount.read_ahead_kb} KiB" if mount and mount.read_ahead_kb is not None else None,
        **{
            f"mount option {name}": None if own_options is None else own_options.get(name, _NOT_SET) for name in options
        },
        # Hosts are often spread over a server's addresses on purpose, so only the export counts.
        "mount source": (mount.source.rpartition(":")[2] if mount.is_nfs else mount.source) if mount else None,
        "network driver": "/".join(sorted({link.driver for link in links if link.driver})) or None,
        "kernel": machine.system,
        "GPU driver": machine.gpu_driver,
        "number of cores": str(machine.cores),
    }
