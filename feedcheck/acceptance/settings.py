"""The options of `accept`."""

from dataclasses import dataclass

from feedcheck.base.host_names import hosts_option
from feedcheck.base.options import option, switch
from feedcheck.base.parsers import metrics_option, mpi_option, out_option, parse_loss, parse_path


@dataclass(frozen=True)
class AcceptSettings:
    dry_run: bool = option(False, switch, "check the spec, the mounts and the space, list the checks, and stop")
    allow_commands: bool = option(
        False, switch, "run the spec's commands and readers, and log in to the array that it names"
    )
    resume: str | None = option(
        None, parse_path, "keep this test's finished checks, and run the rest. The spec may be left out", "FOLDER"
    )
    baseline: str | None = option(
        None, parse_path, "an earlier test. A check also fails if a figure is clearly worse than it was there", "FOLDER"
    )
    max_loss: float | None = option(
        None, parse_loss, "how much worse than in --baseline a figure may be (default: 10%%)", "FRACTION"
    )
    junit: str | None = option(
        None,
        parse_path,
        "also write JUnit XML. An earlier test's file is marked void at the start, and no other file is replaced",
        "FILE",
    )
    hosts: tuple[str, ...] | None = hosts_option()
    mpi: bool = mpi_option()
    metrics: str | None = metrics_option()
    out: str | None = out_option()
