"""The options of `inspect`."""

from dataclasses import dataclass

from feedcheck.base.host_names import hosts_option
from feedcheck.base.options import option, switch, whole, within
from feedcheck.base.parsers import timeout_option
from feedcheck.datasets.formats import format_option
from feedcheck.datasets.settings import (
    clip_seconds_option,
    sample_files_option,
    sample_size_option,
    sequence_length_option,
)


@dataclass(frozen=True)
class InspectSettings:
    gpus: int = option(8, within(whole, 1, 1_000_000), "the GPUs that will read it (default: 8)", "N")
    verify: bool = option(False, switch, "read every sample, check its CRC and its image, and list the damage")
    format: str | None = format_option()
    sample_size: int | None = sample_size_option()
    sample_files: int | None = sample_files_option()
    sequence_length: int | None = sequence_length_option()
    clip_seconds: float | None = clip_seconds_option()
    timeout: float = timeout_option()
    hosts: tuple[str, ...] | None = hosts_option()
