"""Gives the hosts the logins that a dataset needs, and no others."""

import os
import re
import threading
from collections.abc import Sequence
from contextlib import suppress

from feedcheck.base.paths import absolute, is_url
from feedcheck.datasets.names import LIST_SUFFIXES
from feedcheck.runtime.cluster import Cluster

_SAMPLED_BYTES, _READING_S = 1_000_000, 10.0
_SCHEME = re.compile(rb"(?<![\w:+])[\w:+]{1,60}://")


def forward_logins(cluster: Cluster, data: Sequence[str]) -> None:
    """A list file may name URLs too. Only the hosts need have it, so the first of them reads it."""
    lists = [absolute(path) for path in data if not is_url(path) and path.lower().endswith(LIST_SUFFIXES)]
    listed = cluster.on_first(schemes_in, lists) if lists and not cluster.first_is_here else []
    cluster.forward_logins([*data, *listed])


def schemes_in(lists: Sequence[str]) -> list[str]:
    """How the URLs near the top of these files begin. If a file is bad or hangs, the listing will say so."""
    found: list[str] = []

    def read() -> None:
        for path in filter(os.path.isfile, lists):
            with suppress(OSError), open(path, "rb") as file:
                text = file.read(_SAMPLED_BYTES).replace(b"\0", b"")  # It may be UTF-16.
                found.extend(scheme.decode() for scheme in set(_SCHEME.findall(text)))

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    reader.join(_READING_S)
    return sorted(found)
