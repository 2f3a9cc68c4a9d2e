"""The table of dataset formats. A format is a module of this package with a `FORMAT`, and one line here.

The modules are imported when they are first needed, which keeps `--help` quick.
"""

from functools import cache
from importlib import import_module
from typing import Any

from feedcheck.base.options import choice, option
from feedcheck.base.units import either
from feedcheck.datasets.model import Dataset, Format

#: A file belongs to the first of these that recognizes it.
FORMAT_NAMES = (
    "tfrecord",
    "images",
    "webdataset",
    "parquet",
    "files",
)
#: The format of any file that no other recognizes.
OPAQUE = "files"

parse_format = choice(*FORMAT_NAMES)


@cache
def format_named(name: str) -> Format:
    format: Format = import_module(f"{__name__}.{name}").FORMAT
    return format


def all_formats() -> list[Format]:
    return list(map(format_named, FORMAT_NAMES))


def has_pictures(dataset: Dataset) -> bool:
    return format_named(dataset.format).is_picture or dataset.image_feature is not None


def format_option() -> Any:
    return option(None, parse_format, f"{either(FORMAT_NAMES)} (default: found by content)", "NAME")
