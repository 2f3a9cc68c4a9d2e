"""`--servers`, which measures growing sets of the hosts: the checks of its options, and which hosts each set has."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from feedcheck.base.errors import InputError
from feedcheck.base.parsers import OwnCatalog
from feedcheck.base.units import plural
from feedcheck.catalogs.hardware import Server, Storage
from feedcheck.catalogs.loading import load_catalog
from feedcheck.catalogs.workloads import load_workload
from feedcheck.runs.servers_record import ModelledRatio


@dataclass(frozen=True)
class ServerSets:
    #: The sizes of the sets that are smaller than the whole, which is always measured.
    counts: tuple[int, ...] = ()
    #: The options of `size` that give the model's ratio, if it is wanted.
    sizing: dict[str, Any] | None = None
    #: Sizing builds on the experiments, so it fills this in before they start.
    model: ModelledRatio | None = None

    def ranks(self, hosts: int, slow: Collection[int]) -> list[tuple[int, ...]]:
        """Each set holds the one before it. Slow servers join last, so that the small sets show sound ones."""
        order = sorted(range(hosts), key=lambda rank: rank in slow)
        return [tuple(sorted(order[:count])) for count in self.counts]


def server_sets(
    counts: tuple[int, ...] | None,
    hosts: int,
    server: str | None,
    storage: str | None,
    catalog: OwnCatalog | None,
    **sizing: str | None,
) -> ServerSets:
    """Checks the options. `sizing` has any further ones that `size` takes."""
    if not counts:
        if server or storage:
            raise InputError("--server and --storage are for --servers. Add that, as in --servers 1,2,4,8.")
        return ServerSets()
    if counts[-1] > hosts:
        raise InputError(
            f"--servers goes up to {counts[-1]:,}, and the test has {plural(hosts, 'host')}. "
            "Name more with --hosts, or give smaller counts."
        )
    if not (smaller := tuple(count for count in counts if count < hosts)):
        raise InputError("--servers needs a count below that of all the hosts. Give a list, like --servers 1,2,4,8.")
    if not server and not storage:
        return ServerSets(smaller)
    if not server or not storage:
        raise InputError("--server and --storage go together. Give both, as in --server dgx-h100 --storage a90.")
    hardware = load_catalog(catalog)
    hardware.find(Server, server, "--server")
    hardware.find(Storage, storage, "--storage")
    if workload := sizing.get("workload"):
        load_workload(workload)
    return ServerSets(smaller, {"server": server, "storage": storage, "catalog": catalog, **sizing})


def for_check(settings: Any, hosts: int, *only_for_sets: str) -> Any:
    """In a spec, `servers` also says how many the promise is for, which the look before the test holds it to.

    So one count asks for no sets, and too few hosts are left for that look to refuse.
    `only_for_sets` names any further options that go with the sets.
    """
    counts = list(settings.servers or ())
    if len(counts) > 1 and counts[-1] <= hosts:
        return settings
    if len(counts) > 1:
        return replace(settings, servers=None, server=None, storage=None, **dict.fromkeys(only_for_sets))
    return replace(settings, servers=None)
