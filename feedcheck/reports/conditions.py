"""The conditions under which an acceptance test ran, for the first page of its sign-off.

All of it comes from `acceptance.json` and from the runs' summaries, and so lies under the digest.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from feedcheck.acceptance.record import Acceptance, ArrayIdentity
from feedcheck.base.answer import Table, TonedCell
from feedcheck.base.host_names import fold_names
from feedcheck.base.options import squeeze
from feedcheck.base.units import plural
from feedcheck.experiments.kind import SignOffFacts
from feedcheck.runs.record import Saved

#: The table must fit on the first page, however many checks and controllers there are.
_MOST_ROWS, _MOST_SERIALS, _MOST_IN_A_LINE, _MOST_RANGES = 3, 24, 2, 3
_MAKERS_WORDS = re.compile(r"\b(netapp|ontap|release)\b", re.IGNORECASE)


class _ArrayFact(NamedTuple):
    """One thing that is known of the array: what the spec states, and what its controllers say."""

    title: str
    stated: Sequence[str]
    read: Sequence[str]

    @property
    def disagrees(self) -> bool:
        return bool(self.stated and self.read) and _spellings(self.stated) != _spellings(self.read)


def _spellings(values: Iterable[str]) -> set[str]:
    """AFF-A90 is the NetApp AFF A90, and a text may list several."""
    parts = (part for value in values for part in re.split(r"[,;]| and ", _MAKERS_WORDS.sub("", value)))
    return {squeeze(part) for part in parts} - {""}


def _facts_of_array(array: ArrayIdentity) -> list[_ArrayFact]:
    def distinct(values: Iterable[str | None]) -> list[str]:
        return list(dict.fromkeys(filter(None, values)))

    return [
        _ArrayFact("model", array.model, distinct(each.model for each in array.controllers)),
        _ArrayFact("serial number", array.serial, distinct(each.serial for each in array.controllers)),
        _ArrayFact("firmware", array.firmware, distinct(each.firmware for each in array.controllers)),
    ]


def _listed(values: Sequence[str], most: int = _MOST_SERIALS) -> str:
    shown, rest = ", ".join(values[:most]), len(values) - most
    return f"{shown} and {rest:,} more" if rest > 0 else shown


def disagreement_lines(array: ArrayIdentity) -> list[str]:
    return [
        f"The spec states the array's {each.title} as {_listed(each.stated, _MOST_IN_A_LINE)}, "
        f"but the array gives {_listed(each.read, _MOST_IN_A_LINE)}."
        for each in _facts_of_array(array)
        if each.disagrees
    ]


def _array_rows(array: ArrayIdentity) -> Iterator[list[str]]:
    for fact in _facts_of_array(array):
        title = f"Array's {fact.title}"
        if fact.disagrees:
            yield [title, _listed(fact.read), "read from ONTAP"]
            yield ["", _listed(fact.stated), TonedCell("stated, and differs", "failed")]
        elif fact.read:
            yield [title, _listed(fact.read), "stated and read" if fact.stated else "read from ONTAP"]
        elif fact.stated:
            yield [title, _listed(fact.stated), "stated in the spec"]
        else:
            yield [title, "not stated", ""]


def servers_in_words(run: Saved, facts: SignOffFacts) -> str:
    machines = len({host.machine.hostname for host in facts.hosts}) or 1
    if machines < len(facts.hosts):
        return f"{len(facts.hosts)} ranks on {machines} ({fold_names(host.machine.hostname for host in facts.hosts)})"
    names = [host.name or host.machine.hostname for host in facts.hosts] or [run.machine.hostname]
    return f"{machines:,} ({fold_names(names)})"


def _checks_in_words(places: Sequence[int]) -> str:
    """Gives 1, 2, 3 and 5 as "checks 1-3, 5"."""
    known = set(places)
    firsts, lasts = ([place for place in places if place + step not in known] for step in (-1, 1))
    ranges = [f"{first}-{last}" if last > first else str(first) for first, last in zip(firsts, lasts, strict=True)]
    if len(ranges) > _MOST_RANGES:
        return plural(len(places), "check")
    return f"{'checks' if len(places) > 1 else 'check'} {', '.join(ranges)}"


def conditions_table(acceptance: Acceptance, runs: Mapping[str, Saved], facts: Mapping[str, SignOffFacts]) -> Table:
    """`runs` and `facts` are by the check's name. Checks with the same condition share a row."""

    def rows(title: str, words_of: Callable[[str], str | None], otherwise: str) -> list[list[str]]:
        places: dict[str, list[int]] = defaultdict(list)
        for place, check in enumerate(acceptance.checks, start=1):
            if check.name in runs and (words := words_of(check.name)):
                places[words].append(place)
        said = [(words, _checks_in_words(own)) for words, own in places.items()]
        if len(said) > _MOST_ROWS + 1:
            others = sorted(place for own in list(places.values())[_MOST_ROWS:] for place in own)
            said[_MOST_ROWS:] = [("others, each given with its check below", _checks_in_words(others))]
        otherwise = otherwise if len(runs) == len(acceptance.checks) else "none in the checks that ran"
        return [["" if at else title, *row] for at, row in enumerate(said or [(otherwise, "")])]

    measured = [
        *rows("Servers", lambda name: servers_in_words(runs[name], facts[name]), "none"),
        *rows("GPUs", lambda name: facts[name].gpus, "none, neither real nor emulated"),
        *rows("Data", lambda name: facts[name].data, "no dataset, and no large files"),
        *rows("Checkpoints", lambda name: facts[name].checkpoint, "none were written"),
    ]
    return Table(["Condition", "", "Source"], [*_array_rows(acceptance.array), *measured], prose_columns=(0, 1, 2))


def conditions_line(run: Saved, facts: SignOffFacts) -> str:
    """One check's own conditions, for its evidence."""
    said = {"Servers": servers_in_words(run, facts), "GPUs": facts.gpus, "Data": facts.data}
    said["Checkpoints"] = facts.checkpoint
    return " ".join(f"{title}: {words}." for title, words in said.items() if words)
