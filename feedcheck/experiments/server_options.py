"""The options that `run` and `bench` share for measuring sets of servers. `server_sets.py` checks them together."""

import re
from collections.abc import Iterable
from typing import Any

from feedcheck.base.options import option, text, whole

_MOST_SERVERS, _MOST_SETS = 100_000, 32


def parse_server_counts(value: object) -> tuple[int, ...]:
    if isinstance(value, str):
        if re.search(r"\d[,.;\s]0\d\d", value):
            raise ValueError("looks like thousands. Write each count in plain digits, like 1,10,100,1000")
        value = re.split(r"[,;\s]+", value.strip(" ,[]"))
    try:
        counts = sorted({whole(count) for count in (value if isinstance(value, Iterable) else [value])})
    except ValueError:
        raise ValueError("is not understood. Give whole numbers, like 1,2,4,8") from None
    if not counts or counts[0] < 1 or counts[-1] > _MOST_SERVERS or len(counts) > _MOST_SETS:
        raise ValueError(f"is out of range. Give up to {_MOST_SETS} counts from 1 to {_MOST_SERVERS:,}")
    return tuple(counts)


def servers_option() -> Any:
    about = "also measure sets of so many of the hosts, like 1,2,4,8, to find where the array stops scaling"
    return option(None, parse_server_counts, about, "N,N")


def server_option() -> Any:
    return option(None, text, "for --servers: the catalog's server, to set size's ratio beside the measured", "NAME")


def storage_option() -> Any:
    return option(None, text, "for --servers: the catalog's array, which goes with --server", "NAME")
