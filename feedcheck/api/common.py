"""What the functions share."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from feedcheck.base.errors import InputError
from feedcheck.base.parsers import parse_paths
from feedcheck.base.paths import refuse_password
from feedcheck.base.progress import Listener, ignore
from feedcheck.reports.live import live_progress

PathLike = str | os.PathLike[str]


def paths_in(data: object) -> tuple[str, ...]:
    """An empty list, as from a glob that matched nothing, must not pass for a run on the local disk."""
    with suppress(ValueError):
        if paths := parse_paths(data):
            for path in paths:
                refuse_password(path)
            return paths
    given = data[0] if isinstance(data, list) and len(data) == 1 else data
    raise InputError(f"{given!r} is not a path, or a list of paths. Name a folder.")


def full_path(path: PathLike) -> Path:
    return Path(path).expanduser().absolute()


def listening(progress: bool, redraw: bool = True) -> AbstractContextManager[Listener]:
    return live_progress(redraw) if progress else nullcontext(ignore)


@contextmanager
def listening_as(name: str, progress: bool) -> Iterator[Listener]:
    """For one of several jobs that share the terminal. Each line begins with its name."""
    with listening(progress, redraw=False) as tell:
        yield lambda said: tell(replace(said, doing=f"{name}: {said.doing}"))
