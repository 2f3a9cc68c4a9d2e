"""Lists of hosts, as users type them and as messages show them."""

import math
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from feedcheck.base.errors import InputError
from feedcheck.base.options import option, quoted
from feedcheck.base.text_files import read_text

MAX_HOSTS = 10_000
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,252}", re.ASCII)
_PATTERN = re.compile(r"\w([\w.-]|\[[\d,/-]+\])*", re.ASCII)
#: Commas and spaces part the names, except in brackets.
_WORD = re.compile(r"(?:\[[^\]]*\]|[^\s,])+")
#: What the host files of Open MPI and MPICH add to a name: slots=8, or :8.
_SLOTS = re.compile(r"\s+[\w-]+\s*=\s*\S+|(?<=\w):\d+(?=\s|$)")
_MOST_SHOWN, _LONGEST_SHOWN = 8, 200
_TOO_MANY = f"names over {MAX_HOSTS:,} hosts. Name fewer"


def hosts_option() -> Any:
    help = "the servers to run on, over ssh: like 'dgx[01-16]', or a file of names, or slurm for the allocation"
    return option(None, parse_hosts, help, "HOSTS")


def parse_hosts(value: object) -> tuple[str, ...]:
    """Takes names and ranges, a list of those, the path of a file of them, or "slurm". Repeats are dropped."""
    if value == "slurm":
        if not (names := slurm_allocation()):
            raise ValueError("needs an allocation. Run feedcheck under sbatch or salloc, or name the hosts")
    elif isinstance(value, os.PathLike) or (isinstance(value, str) and _names_a_file(value)):
        names = _names_in_file(Path(value).expanduser())
    elif isinstance(value, str):
        names = _expanded(value)
    elif isinstance(value, Collection) and all(isinstance(each, str) for each in value):
        names = _expanded(",".join(value))
    else:
        raise ValueError("must be names like 'dgx[01-16]', a list of names, or the path of a file")
    if not names:
        raise ValueError("names no host. Write it like 'dgx[01-16]'")
    spellings: dict[str, str] = {}
    return tuple(dict.fromkeys(spellings.setdefault(name.lower(), name) for name in names))


def slurm_allocation() -> list[str]:
    """Names the hosts of the Slurm allocation that this process runs in, if there is one."""
    return _expanded(os.environ.get("SLURM_JOB_NODELIST", ""))


def _names_a_file(text: str) -> bool:
    return "/" in re.sub(r"\[.*?\]", "", text) or os.path.isfile(text)


def _names_in_file(path: Path) -> list[str]:
    names: dict[str, None] = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        try:
            names |= dict.fromkeys(_expanded(_SLOTS.sub("", line.partition("#")[0].strip())))
        except ValueError as error:
            raise InputError(f"{path}: line {number} {error}.") from None
        if len(names) > MAX_HOSTS:
            raise ValueError(_TOO_MANY)
    return list(names)


def _expanded(text: str) -> list[str]:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException  # --help must be quick.

    names: list[str] = []
    for word in _WORD.findall(text):
        if "@" in word:
            raise ValueError("has an @. Give only names, and set the user in ~/.ssh/config")
        if len(word) > 100_000 or not _PATTERN.fullmatch(word):
            raise ValueError(f"has {quoted(word)}, which is no host's name. Write names like dgx01 or dgx[01-16]")
        # The library would hold every number of a range before it could be counted.
        if len(names) + math.prod(map(_count_in, re.findall(r"\[(.*?)\]", word))) > MAX_HOSTS:
            raise ValueError(_TOO_MANY)
        try:
            names += NodeSet(word, resolver=RESOLVER_NOGROUP) if "[" in word else [word]
        except NodeSetException:
            raise ValueError(f"has a bad range in {quoted(word)}. Write it like dgx[01-08,12]") from None
    return names


def _count_in(ranges: str) -> int:
    ends = re.findall(r"(\d{1,30})(?:-(\d{1,30}))?", ranges)
    return sum(abs(int(last or first) - int(first)) + 1 for first, last in ends)


def fold_names(names: Iterable[str], whole: bool = False) -> str:
    """Gives dgx01, dgx02 and dgx03 as dgx[01-03]. Unless it must be `whole`, a list that stays long is cut short."""
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

    listed = list(dict.fromkeys(names))
    if all(map(_PLAIN_NAME.fullmatch, listed)):
        folded = str(NodeSet.fromlist(listed, resolver=RESOLVER_NOGROUP))
        if whole or len(folded) <= _LONGEST_SHOWN:
            return folded
    rest = f" and {len(listed) - _MOST_SHOWN:,} more" if len(listed) > _MOST_SHOWN else ""
    return ", ".join(listed[:_MOST_SHOWN]) + rest
