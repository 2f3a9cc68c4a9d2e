"""Can this storage keep these GPUs busy? The names in `__all__` are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feedcheck.api.accepting import accept
    from feedcheck.api.calls import bench, correlate, load, run, watch
    from feedcheck.api.cataloging import catalog
    from feedcheck.api.comparing import compare
    from feedcheck.api.generating import generate
    from feedcheck.api.history import history
    from feedcheck.api.inspecting import inspect
    from feedcheck.api.planning import Plan, plan
    from feedcheck.api.result import Run
    from feedcheck.api.sizing import Size, size, sweep
    from feedcheck.base.errors import Fault, FeedcheckError, InputError

__version__ = "0.2.0"
__all__ = [
    "Fault",
    "FeedcheckError",
    "InputError",
    "Plan",
    "Run",
    "Size",
    "accept",
    "bench",
    "catalog",
    "compare",
    "correlate",
    "generate",
    "history",
    "inspect",
    "load",
    "plan",
    "run",
    "size",
    "sweep",
    "watch",
]

_HOMES = {
    "Fault": "base.errors",
    "FeedcheckError": "base.errors",
    "InputError": "base.errors",
    "Plan": "api.planning",
    "Size": "api.sizing",
    "plan": "api.planning",
    "sweep": "api.sizing",
    "catalog": "api.cataloging",
    "size": "api.sizing",
    "Run": "api.result",
    "accept": "api.accepting",
    "bench": "api.calls",
    "compare": "api.comparing",
    "correlate": "api.calls",
    "generate": "api.generating",
    "history": "api.history",
    "inspect": "api.inspecting",
    "load": "api.calls",
    "run": "api.calls",
    "watch": "api.calls",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'feedcheck' has no attribute {name!r}")
    return getattr(import_module(f"feedcheck.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
