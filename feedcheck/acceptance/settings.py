"""The options of `accept`."""

from dataclasses import dataclass

from feedcheck.base.options import option
from feedcheck.base.parsers import mpi_option, out_option, parse_path


@dataclass(frozen=True)
class AcceptSettings:
    junit: str | None = option(None, parse_path, "also write the results as JUnit XML", "FILE")
    mpi: bool = mpi_option()
    out: str | None = out_option()
