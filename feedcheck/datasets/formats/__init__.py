"""The table of dataset formats. A format is a module of this package with a `FORMAT`, and one line here.

The modules are imported when they are first needed, which keeps `--help` quick.
"""

from functools import cache
from importlib import import_module
from typing import Any

from feedcheck.base.errors import InputError
from feedcheck.base.options import choice, option
from feedcheck.base.units import either
from feedcheck.datasets.declaration import Format
from feedcheck.datasets.model import Dataset

#: A file belongs to the first of these that recognizes it.
FORMAT_NAMES = (
    "tfrecord",
    "images",
    "webdataset",
    "parquet",
    "arrow",
    "mds",
    "litdata",
    "recordio",
    "hdf5",
    "lmdb",
    "video",
    "megatron",
    "tokens",
    "jsonl",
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


def is_fetched_in_pieces(dataset: Dataset, decoding: bool) -> bool:
    """Whether samples are fetched one by one. They are for decoding too, where only a layout can find pictures."""
    return dataset.in_pieces or (decoding and format_named(dataset.format).layout is not None)


def is_read_like_pillow(dataset: Dataset) -> bool:
    """Photos with masks or labels are loaded by Python code, through the page cache, whatever the framework is."""
    return bool(dataset.companions) and format_named(dataset.format).is_picture and not dataset.is_remote


def check_decodable(dataset: Dataset) -> None:
    format, path = format_named(dataset.format), dataset.files[0]
    if format.codec:
        format.codec.require_for(f"Decoding {format.name}")
    if dataset.sharded and not (format.decode_file or format.shows_fields):
        raise InputError(f"{path}: feedcheck does not decode {format.name} data. Use --decode none.")
    if not (format.is_picture or format.decode_file or dataset.image_feature):
        raise InputError(
            f"{path}: its first sample holds no image to decode, such as a JPEG or a PNG. Use --decode none."
        )
    if dataset.sample_bytes:
        raise InputError(f"{path}: samples that are cut by their size cannot be decoded. Use --decode none.")
    if dataset.shares_files and not format.layout:
        raise InputError(f"{path}: {format.name} data is decoded only as it streams by. Drop --access.")
    if format.layout and dataset.is_remote:
        raise InputError(f"{path}: {format.name} data is decoded only from a mount. Use --decode none.")


def format_option() -> Any:
    return option(None, parse_format, f"{either(FORMAT_NAMES)} (default: found by content)", "NAME")
