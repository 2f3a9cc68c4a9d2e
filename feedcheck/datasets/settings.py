"""The options of `generate`, and those that say what a sample is."""

from dataclasses import dataclass
from typing import Any

from feedcheck.base.options import option, switch, whole, within
from feedcheck.base.parsers import parse_path, parse_sample_bytes, parse_written_bytes
from feedcheck.base.units import parse_seconds
from feedcheck.datasets.formats import parse_format

parse_sequence_length = within(whole, 1, 100_000_000)


def sample_size_option() -> Any:
    return option(None, parse_sample_bytes, "the stored bytes of one sample (default: found in the data)", "SIZE")


def sample_files_option() -> Any:
    parse = within(whole, 1, 1_000_000)
    return option(None, parse, "the files of one sample, such as a clip's frames (default: found in the data)", "N")


def sequence_length_option() -> Any:
    return option(None, parse_sequence_length, "the tokens of one sample (default: the workload's, or 8192)", "N")


def clip_seconds_option() -> Any:
    parse = within(parse_seconds, 0.01, 86_400, "0.01 s to a day")
    return option(None, parse, "for video, the length of one sample (default: the whole file)", "S")


@dataclass(frozen=True)
class GenerateSettings:
    workload: str = option("resnet50", parse_path, "a built-in name or a TOML file (default: resnet50)", "NAME")
    format: str | None = option(
        None,
        parse_format,
        "tfrecord, images, webdataset, parquet, arrow, tokens, video or files (default: the workload's)",
        "NAME",
    )
    gzip: bool = option(False, switch, "compress TFRecord or WebDataset shards")
    size: int = option(
        2_000_000_000, parse_written_bytes, "how much to write; ImageNet is 143GB (default: 2GB)", "SIZE"
    )
