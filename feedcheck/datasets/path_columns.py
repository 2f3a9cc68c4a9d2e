"""Finds out from some of a table's rows which columns name other files, and where those files are."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from feedcheck.base.paths import is_url
from feedcheck.base.progress import ignore
from feedcheck.datasets import store
from feedcheck.datasets.declaration import spread
from feedcheck.datasets.formats.shard_index import is_file_name
from feedcheck.datasets.names import ARRAY_SUFFIXES, LOOSE_SUFFIXES, VIDEO_SUFFIXES, suffix_of
from feedcheck.datasets.pictures import is_picture
from feedcheck.datasets.sizes import sizes_of

#: A row that is smaller than the first cannot hold a photo or a sound, and one that is larger than the second may.
SMALL_ROW_BYTES, LARGE_ROW_BYTES = 1000, 32_000
_LEAST_VIDEO_BYTES = 1_000_000
_SAMPLE_SUFFIXES = LOOSE_SUFFIXES | ARRAY_SUFFIXES | {".h5", ".hdf5", ".pkl", ".bin", ".safetensors"}
_TRIED_NAMES, _MOST_SUBFOLDERS, _MOST_COLUMNS, _MOST_DEPTH = 8, 32, 64, 16
#: Some rows of a manifest are only text. So a column that holds little but files' names needs them in only the first
#: fraction of the rows, and any other column in the second.
_LEAST_FRACTION, _LEAST_MIXED_FRACTION = 0.01, 0.1
#: Rows with so much other text are documents, whose URL or path is only their origin. Captions are shorter.
_DOCUMENT_CHARACTERS = 200
#: Rows with so much are articles, whose pictures on the web are only illustrations.
_ARTICLE_CHARACTERS = 2000
_MEDIA_COLUMN = re.compile(r"image|img|photo|picture|frame|video|clip|audio|wav", re.IGNORECASE)
_ABSOLUTE = re.compile(r"[a-zA-Z][\w+]+://\S|/[^/*\s]+/|[a-zA-Z]:[\\/]|\\\\\w")
_RELATIVE = re.compile(r"(?=.*[a-zA-Z])[\w.=-]+([/\\][\w.=-]*)+")
#: MP4, Matroska and AVI.
_VIDEO_START = re.compile(rb"....ftyp|\x1a\x45\xdf\xa3|RIFF....AVI ", re.DOTALL)
#: WAV, FLAC, Ogg, MP3, GIF, TIFF and NumPy's arrays.
_OTHER_MEDIA_START = re.compile(rb"RIFF....WAVE|fLaC|OggS|ID3[\2-\4]\0|GIF8|II\*\0|MM\0\*|\x93NUMPY", re.DOTALL)
#: JPEG and PNG in Base64, and any picture in a data URL.
_PICTURE_AS_TEXT = ("/9j/", "iVBORw0KGgo", "data:image/")


class Base(NamedTuple):
    """Where the paths of one column lead."""

    folder: str
    #: The start of absolute paths that `folder` replaces, where the data was copied or is mounted at another place.
    old_start: str = ""

    def path_of(self, name: str) -> str:
        name = name.removeprefix("file://")
        if self.old_start:
            name = name.removeprefix(self.old_start)
        return name if name.startswith("/") else f"{self.folder}/" + name.replace("\\", "/").removeprefix("./")


@dataclass
class PathColumns:
    #: For each column of paths whose files are there, the folder from which they start.
    bases: dict[str, Base] = field(default_factory=dict)
    files_a_row: float = 0
    #: A path that cannot be followed.
    lost: str | None = None


class _Cells:
    """The strings of some rows by column, and what else those rows hold."""

    def __init__(self, rows: Sequence[object], row_bytes: float) -> None:
        self.rows, self.row_bytes = len(rows), row_bytes
        self.texts: dict[str, list[str]] = defaultdict(list)
        self._largest_binary = self._media = self._videos = 0
        for column, value in (leaf for row in rows for leaf in leaves(row)):
            if isinstance(value, bytes):
                is_video = bool(_VIDEO_START.match(value))
                self._videos += is_video
                self._media += is_video or is_picture(value) or bool(_OTHER_MEDIA_START.match(value))
                self._largest_binary = max(self._largest_binary, len(value))
            elif value.startswith(_PICTURE_AS_TEXT):
                self._media += 1
            elif value:
                self.texts[column].append(value)

    def may_hold(self, names: Sequence[str]) -> bool:
        """Whether the rows may hold these files themselves, and name them only as their origin."""
        if _suffix_in(names[0]) in VIDEO_SUFFIXES:
            held, least_bytes = self._videos, _LEAST_VIDEO_BYTES
        else:
            held, least_bytes = self._media, LARGE_ROW_BYTES
        return held >= min(len(names), self.rows) / 2 or self.row_bytes >= least_bytes

    def hold(self, names: Sequence[str], file_bytes: float) -> bool:
        """Whether the rows do hold these files themselves, judged by the files' mean size."""
        return self.row_bytes > file_bytes / 2 and (self.may_hold(names) or self._largest_binary > file_bytes / 2)

    @cached_property
    def prose_characters(self) -> float:
        """How much text a row has, other than paths and URLs."""
        return sum(len(text) for own in self.texts.values() for text in own if not _is_location(text)) / self.rows

    def only_link_to(self, name: str) -> bool:
        return name.startswith(("http://", "https://")) and self.prose_characters >= _ARTICLE_CHARACTERS


def leaves(value: object, column: str = "", depth: int = 0) -> Iterator[tuple[str, str | bytes]]:
    """A row's strings and bytes, each with its column. All items of a list share one."""
    if isinstance(value, str | bytes):
        yield column, value
    elif isinstance(value, dict) and depth < _MOST_DEPTH:
        for key, inner in value.items():
            # Hugging Face keeps a file's old name beside its contents.
            if key != "path" or not value.get("bytes"):
                yield from leaves(inner, f"{column}.{key}", depth + 1)
    elif isinstance(value, list) and depth < _MOST_DEPTH:
        for inner in value:
            yield from leaves(inner, column, depth + 1)


def _may_be_path(text: str) -> bool:
    return is_file_name(text) and ("." in text or "/" in text)


def _is_location(text: str) -> bool:
    return bool(_ABSOLUTE.match(text) or (len(text) < _DOCUMENT_CHARACTERS and _RELATIVE.fullmatch(text)))


def _suffix_in(text: str) -> str:
    """A URL may have a query, and Hugging Face names a member of an archive like `zip://1.jpg::photos.zip`."""
    name = re.split(r"\?|::", text)[0] if "://" in text else text
    return suffix_of(name.removesuffix(".gz"))


def _names_a_sample(text: str) -> bool:
    return _suffix_in(text) in _SAMPLE_SUFFIXES and _may_be_path(text)


def is_followed(text: str) -> bool:
    return _is_local(text) and _names_a_sample(text)


def _is_local(text: str) -> bool:
    return "://" not in text or text.startswith("file://")


def path_columns_in(rows: Sequence[object], row_bytes: float, table: str) -> PathColumns:
    """Takes some rows, the mean stored size of a row, and the table's path."""
    cells, found, folders = _Cells(rows, row_bytes), PathColumns(), _bases_around(table)
    for column, texts in islice(cells.texts.items(), _MOST_COLUMNS):
        names = list(filter(_names_a_sample, texts))
        least_fraction = _LEAST_FRACTION if len(names) >= len(texts) / 2 else _LEAST_MIXED_FRACTION
        if len(names) < max(1, least_fraction * len(rows), sum(map(_may_be_path, texts)) / 2):
            found.lost = found.lost or _other_path_in(column, cells, folders, table)
            continue
        base, file_bytes = _base_of(names, folders, table)
        if base is None and not (cells.may_hold(names) or cells.only_link_to(names[0])):
            found.lost = found.lost or names[0]
        elif base is not None and not cells.hold(names, file_bytes):
            found.bases[column] = base
            found.files_a_row += len(names) / len(rows)
    return found


def _other_path_in(column: str, cells: _Cells, folders: Sequence[str], table: str) -> str | None:
    """One of a column's values, if they may name what a loader fetches: a URL, a folder of frames or a document."""
    texts, is_small = cells.texts[column], cells.row_bytes < SMALL_ROW_BYTES
    # Categories such as /Arts/Music look like paths, but are few.
    if len(set(texts)) <= max(_TRIED_NAMES, len(texts) / 10) or cells.may_hold(texts):
        return None
    locations, is_for_media = list(filter(_is_location, texts)), bool(_MEDIA_COLUMN.search(column))
    is_all_there_is = is_small and cells.prose_characters < _DOCUMENT_CHARACTERS
    if len(locations) >= len(texts) / 2 and (is_for_media or is_all_there_is) and not cells.only_link_to(locations[0]):
        return locations[-1]
    mentioned = sorted(set(filter(None, map(_path_within, texts))))
    are_many = len(mentioned) > max(_TRIED_NAMES, len(texts) / 10)
    if are_many and (is_all_there_is or _base_of(mentioned, folders, table)[0]):
        return mentioned[0]
    if not is_small:
        return None
    # A bare name such as vid_001 shows nothing by itself.
    names = [text for text in texts if is_file_name(text) and " " not in text]
    if len(names) >= len(texts) / 2 and is_for_media:
        return names[-1]
    paths = list(filter(_may_be_path, texts))
    return paths[-1] if len(paths) >= len(texts) / 2 and _base_of(paths, folders, table)[0] else None


def _path_within(text: str) -> str | None:
    """A prompt may name its photo in the midst of its words, as in `<img>/data/1.jpg</img>`."""
    words = re.split(r"""[\s<>"'()\[\]]+""", text[:_ARTICLE_CHARACTERS])
    return next((word for word in words if "/" in word and _names_a_sample(word)), None)


def _bases_around(table: str) -> list[str]:
    """The folders from which a relative path may start, the likeliest first."""
    folder = os.path.dirname(table) or "."
    if is_url(table):
        return [folder, os.path.dirname(folder)]
    parent = os.path.dirname(os.path.abspath(folder))
    bases = [folder, parent, os.path.dirname(parent), "."]
    for each in (folder, parent):
        with suppress(OSError), os.scandir(each) as entries:
            subfolders = (x.path for x in islice(entries, 10_000) if not x.name.startswith(".") and x.is_dir())
            # A path in train.csv is more likely in train/ than its namesake in test/.
            in_order = sorted(subfolders, key=lambda path: ("train" not in os.path.basename(path), path))
            bases += in_order[:_MOST_SUBFOLDERS]
    return bases


def _base_of(names: Sequence[str], folders: Sequence[str], table: str) -> tuple[Base | None, float]:
    """Where most of some names are found, and their mean size. A place on the table's own storage comes first.

    A URL is not followed, since a dataset must not choose which hosts feedcheck calls.
    """
    tried = spread(names, _TRIED_NAMES)
    local = [name.removeprefix("file://") for name in tried if _is_local(name)]
    elsewhere: tuple[Base | None, float] = None, 0
    for base in _bases_for(local, folders):
        if not any(store.exists(base.path_of(name)) for name in local[:2]):
            continue
        there = [name for name in local if store.exists(base.path_of(name))]
        if len(there) <= len(tried) / 2 or not all(_is_a_copy(name, base) for name in there):
            continue
        paths = list(map(base.path_of, there))
        found = base, float(sizes_of(paths, [], ignore).bytes.sum()) / len(paths)
        if are_on_one_mount(paths[0], table):
            return found
        elsewhere = elsewhere if elsewhere[0] else found
    return elsewhere


def _bases_for(names: Sequence[str], folders: Sequence[str]) -> Iterator[Base]:
    if not names or not all(name.startswith("/") for name in names):
        yield from map(Base, folders)
        return
    yield Base("")
    shared = os.path.commonpath([os.path.dirname(name) for name in names]).split("/")
    for length in range(1, min(len(shared), _MOST_DEPTH) + 1):
        yield from (Base(folder, "/".join(shared[:length]) + "/") for folder in folders)


def _is_a_copy(name: str, base: Base) -> bool:
    """A file near the table may be only a namesake. It must have the original's size, or else its folder's name."""
    if not base.old_start:
        return True
    if not os.path.exists(name):
        return "/" in name.removeprefix(base.old_start)
    return len(set(sizes_of([name, base.path_of(name)], [], ignore).bytes.tolist())) == 1


def are_on_one_mount(path: str, other: str) -> bool:
    if is_url(path) or is_url(other):
        return is_url(path) and is_url(other)
    return os.stat(path).st_dev == os.stat(other).st_dev
