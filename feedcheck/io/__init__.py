"""How blocks get between files and memory. Each way is an engine, behind the interface in `engine.py`.

To add one, write its class in a module of this package, and give it a line in `_TABLE`. The engines for GPUs are not in
the table, since only the gpu-read test opens them.

Python hands the GIL over at every system call, which costs more than a small read does. So the C files make many calls
at once, for about 10 ms. `loops.h` declares them, `hatch_build.py` compiles them at install, and cffi calls them. They
are optional: each caller asks `are_built()`, and otherwise makes the calls from Python. After you edit one, `make test`
compiles it again.

A run's checkpoints and sweep use the engines too. Training readers do not, since they must read as loaders do.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from feedcheck.io.engine import IoEngine


@dataclass(frozen=True)
class EngineKind:
    name: str
    #: The module and the class, which only workers import.
    place: str
    #: Whether one thread can keep many requests in flight. That takes O_DIRECT.
    queues: bool = False
    #: Whether it can only go through the page cache.
    maps: bool = False
    #: Whether it is for the objects behind a URL, and not for files.
    takes_urls: bool = False

    def open(self, block_bytes: int, queue_depth: int = 1) -> "IoEngine":
        """Raises `EngineUnavailable` if this host cannot run it."""
        module, _, name = self.place.partition(".")
        engine: IoEngine = getattr(import_module(f"{__name__}.{module}"), name)(block_bytes, queue_depth)
        return engine


_TABLE = (
    EngineKind("threads", "blocking.ThreadEngine"),
    EngineKind("aio", "queued.AioEngine", queues=True),
    EngineKind("io_uring", "queued.UringEngine", queues=True),
    EngineKind("mmap", "blocking.MappingEngine", maps=True),
    EngineKind("fsspec", "buckets.ObjectEngine", takes_urls=True),
)
ENGINES = {kind.name: kind for kind in _TABLE}
THREADS = ENGINES["threads"]
