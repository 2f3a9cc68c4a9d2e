"""TFRecord shards."""

from collections.abc import Iterator
from typing import BinaryIO

from feedcheck.datasets.declaration import Format
from feedcheck.datasets.formats import tfrecord_example as example
from feedcheck.datasets.formats import tfrecord_framing as framing
from feedcheck.datasets.model import Sample


def _write(file: BinaryIO, samples: Iterator[Sample]) -> None:
    for sample in samples:
        features: dict[str, bytes | int] = {
            "image/encoded": sample.jpeg,
            "image/format": b"JPEG",
            "image/filename": sample.name.encode(),
            "image/height": sample.height,
            "image/width": sample.width,
            "image/channels": 3,
            "image/colorspace": b"RGB",
            "image/class/label": sample.label,
            "image/class/synset": sample.synset.encode(),
            "image/class/text": f"class {sample.label}".encode(),
        }
        file.writelines(framing.frame(example.encode(features)))


def _recognizes(head: bytes) -> bool:
    return framing.payload_length(head) is not None


FORMAT = Format(
    "tfrecord",
    _recognizes,
    frozenset({".tfrecord", ".tfrecords"}),
    splitter=framing.RecordSplitter,
    may_be_gzipped=True,
    write_shard=_write,
    overhead_bytes=280,
)
