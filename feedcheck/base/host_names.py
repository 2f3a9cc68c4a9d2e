"""Lists of hosts, as users type them and as messages show them."""

import re
from collections.abc import Iterable

_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_MOST_SHOWN = 8


def fold_names(names: Iterable[str]) -> str:
    """Gives dgx01, dgx02 and dgx03 as dgx[01-03]. A list that stays long is cut short, with a count of the rest."""
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet  # --help must be quick.

    listed = list(dict.fromkeys(names))
    if all(map(_PLAIN_NAME.fullmatch, listed)):
        folded = str(NodeSet.fromlist(listed, resolver=RESOLVER_NOGROUP))
        if len(folded) <= 200:
            return folded
    rest = f" and {len(listed) - _MOST_SHOWN:,} more" if len(listed) > _MOST_SHOWN else ""
    return ", ".join(listed[:_MOST_SHOWN]) + rest
