"""Heavy libraries that users install only if they need them."""

import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec

from feedcheck.base.errors import InputError


@dataclass(frozen=True)
class Extra:
    #: As in `pip install 'feedcheck[NAME]'`.
    name: str
    #: It is installed if all of these can be imported. A package stands before its modules.
    modules: tuple[str, ...]
    #: The distributions whose versions a run records, less any number at the end of their names.
    distributions: tuple[str, ...] = ()

    @property
    def installed(self) -> bool:
        """Looks for the library without importing it."""
        return all(map(find_spec, self.modules))

    def lacking_for(self, what: str) -> tuple[str, str]:
        """The two sentences, less their full stops, that say that it is missing and how to get it."""
        return f"{what} needs the {self.name} extra, which is not installed", f"Run {install_line(self.name)}"

    def require_for(self, what: str) -> None:
        if not self.installed:
            raise InputError(". ".join(self.lacking_for(what)) + ".")


def install_line(extra: str) -> str:
    """The command that adds an extra to this environment. One that uv made has no pip."""
    python = shlex.quote(sys.executable)
    if find_spec("pip"):
        return f"{python} -m pip install 'feedcheck[{extra}]'"
    return f"uv pip install --python {python} 'feedcheck[{extra}]'"


DALI = Extra("dali", ("nvidia", "nvidia.dali"), ("nvidia-dali-cuda",))
TENSORFLOW = Extra("tensorflow", ("tensorflow",), ("tensorflow", "tensorflow-cpu", "keras"))
TORCH = Extra("torch", ("torch", "torchvision"), ("torch",))
CUDA = Extra("cuda", ("cuda", "cuda.bindings"), ("cuda-bindings", "nvidia-cufile"))
MPI = Extra("mpi", ("mpi4py",))
HDF5, LMDB, VIDEO = Extra("hdf5", ("h5py",)), Extra("lmdb", ("lmdb",)), Extra("video", ("av",))


def versions_of(extras: Iterable[Extra | None]) -> dict[str, str]:
    """The installed version of each of their distributions."""
    wanted = {name for extra in extras if extra for name in extra.distributions}
    if not wanted:
        return {}
    from importlib.metadata import distributions  # It is slow to load, and --help must be quick.

    found = ((each.name.lower().replace("_", "-"), each) for each in distributions())
    return {name: each.version for name, each in found if name.rstrip("0123456789") in wanted}
