"""The options of `generate`."""

from dataclasses import dataclass

from feedcheck.base.options import option, switch, within
from feedcheck.base.parsers import parse_path
from feedcheck.base.units import either, parse_bytes
from feedcheck.datasets.formats import FORMAT_NAMES, parse_format


@dataclass(frozen=True)
class GenerateSettings:
    workload: str = option("resnet50", parse_path, "a built-in name or a TOML file (default: resnet50)", "NAME")
    format: str | None = option(None, parse_format, f"{either(FORMAT_NAMES)} (default: the workload's)", "NAME")
    gzip: bool = option(False, switch, "compress TFRecord or WebDataset shards")
    size: int = option(
        2_000_000_000,
        within(parse_bytes, 1e6, 1e15, "1MB to 1PB, with its unit"),
        "how much to write; ImageNet is 143GB (default: 2GB)",
        "SIZE",
    )
