"""The catalog of hardware, and how a name that someone typed finds its entry."""

import re
from dataclasses import dataclass, fields
from typing import TypeVar, cast

from feedcheck.base.errors import InputError, suggestion
from feedcheck.base.options import squeeze
from feedcheck.catalogs.hardware import Entry, GpuModel

E = TypeVar("E", bound=Entry)

_BRANDS = re.compile("^(nvidia|tesla|geforce|netapp|aff|cisco|mellanox|spectrum|nexus)+")


@dataclass(frozen=True)
class Catalog:
    entries: tuple[Entry, ...] = ()
    #: The currency of all its prices.
    currency: str | None = None

    def all_of(self, kind: type[E]) -> list[E]:
        return [entry for entry in self.entries if type(entry) is kind]

    def has_name(self, kind: type[E], typed: str) -> bool:
        """Whether this is one entry's whole name. Such a name is no list, even if it holds a comma."""
        return any(typed.casefold() == entry.name.casefold() for entry in self.all_of(kind))

    def match(self, kind: type[E], typed: str) -> E | None:
        """Tries the name as it is, then without its spaces and dashes, then also without its brand."""
        own = self.all_of(kind)
        for simplify in (str.casefold, squeeze, _without_brand):
            for label in ("key", "name"):
                if found := [each for each in own if simplify(getattr(each, label)) == simplify(typed) != ""]:
                    return found[0]
        return None

    def card(self, name: str) -> GpuModel | None:
        """Takes the driver's name for a GPU, such as NVIDIA H100 80GB HBM3 or Tesla V100-SXM2-32GB."""
        return next(filter(None, (self.match(GpuModel, words) for words in (name, *re.split(r"[ -]", name)))), None)

    def find(self, kind: type[E], typed: str, where: str) -> E:
        """Like `match`, but refuses a name that is not known. `where` opens that message."""
        if found := self.match(kind, typed):
            return found
        keys = [entry.key for entry in self.all_of(kind)]
        # The beginning of a long key may be too unlike the whole for `suggestion` to find it.
        begun = [key for key in keys if _without_brand(key).startswith(_without_brand(typed))]
        fix = f"Did you mean {begun[0]}?" if len(begun) == 1 else suggestion(typed, keys)
        raise InputError(f"{where}: {typed!r} is not known. {fix}")

    def part_of(self, owner: Entry | None, figure: str, kind: type[E]) -> E | None:
        """The entry that a figure of another names, such as an array's `shelf`. None if it names none."""
        name = getattr(owner, figure, None)
        return self.find(kind, name, f"The {owner.name}'s {figure}") if owner and name else None


def _without_brand(name: str) -> str:
    return _BRANDS.sub("", squeeze(name)).removeprefix("gtx")


def figures_of(entry: Entry) -> dict[str, float | str]:
    """The figures that the entry states, whether from a source or assumed."""
    names = (each.name for each in fields(entry) if each.name in entry.sources or each.name in entry.assumed)
    return {name: cast(float | str, value) for name in names if (value := getattr(entry, name)) is not None}
