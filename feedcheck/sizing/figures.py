"""Takes figures from the catalog, and keeps account of every one that is assumed."""

from typing import Any

from feedcheck.base.errors import InputError
from feedcheck.catalogs.hardware import Entry
from feedcheck.runs.codes import Code
from feedcheck.sizing.record import SizingNotice

#: How a customer is told of a figure that is assumed.
_WORDS = {
    "array_step": "it grows by {} at a time",
    "breakout_legs": "a port splits into {} at most",
    "cache_tb": "{} TB of local SSDs",
    "capacity_tb": "{} TB raw",
    "cluster_arrays": "{} to a cluster",
    "cluster_shelves": "{} shelves to a cluster",
    "gpu": "its GPU is the {}",
    "gpus": "{} GPUs",
    "min_arrays": "the smallest system has {}",
    "port_gbit_s": "ports of {} Gb/s",
    "ports": "{} ports",
    "power_w": "{} W",
    "psus": "{} power supplies",
    "psus_needed": "it runs on {} power supplies",
    "read_gb_s": "it reads {} GB/s",
    "tier_servers": "the reference architecture's tiers",
    "units": "{}U",
    "weight_kg": "{} kg",
    "write_gb_s": "it writes {} GB/s",
}


class Figures:
    """Collects a study's warnings. Figures are read through it, so that each assumed one that is used gets one."""

    def __init__(self) -> None:
        self._warnings: dict[SizingNotice, None] = {}
        self._assumed: dict[str, dict[str, str]] = {}

    def get(self, entry: Entry | None, name: str) -> Any:
        value = getattr(entry, name, None)
        if entry and name in entry.assumed:
            amount = f"{value:,.10g}" if isinstance(value, float | int) else value
            words = _WORDS.get(name, f"{name} = {{}}").format(amount)
            self._assumed.setdefault(entry.name, {})[name] = f"{words} ({entry.assumed[name]})"
        return value

    def need(self, entry: Entry, name: str, or_else: str = "") -> Any:
        """Like `get`, but refuses a figure that is not known. `or_else` adds another fix to that message."""
        if (value := self.get(entry, name)) is None:
            raise InputError(
                f"The catalog has no {name} for the {entry.name}. "
                f"Give it under [{entry.kind}.{entry.key}] in a catalog file{or_else}."
            )
        return value

    def warn(self, code: Code, fact: str, advice: str = "") -> None:
        self._warnings[notice(code, fact, advice)] = None

    def assume(self, what: str, advice: str = "", code: Code = Code.ASSUMED, device: str | None = None) -> None:
        self._warnings[assumption(what, advice, code, device)] = None

    @property
    def notices(self) -> list[SizingNotice]:
        assumed = (assumption(", ".join(own.values()), device=name) for name, own in self._assumed.items())
        return [*self._warnings, *assumed]


def notice(code: Code, fact: str, advice: str = "") -> SizingNotice:
    """`advice` tells the study's author what to do, and is left out of what a customer gets."""
    return SizingNotice(code=code, message=f"{fact} {advice}".rstrip(), fact=fact)


def assumption(what: str, advice: str = "", code: Code = Code.ASSUMED, device: str | None = None) -> SizingNotice:
    """`what` follows "Assumed:", and has no full stop."""
    fact = f"Assumed{f' for the {device}' if device else ''}: {what}."
    return SizingNotice(code=code, message=f"{fact} {advice}".rstrip(), fact=fact, assumption=what, device=device)
