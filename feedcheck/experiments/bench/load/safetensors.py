"""Finds a model's safetensors files, and reads and writes their headers.

A file starts with the length of its header, in 8 bytes. The header is JSON, and gives each tensor's place in the
data that follows it.

These count as further copies of a model's weights, and are not loaded:

- in one folder: variants such as `model.fp16` and `consolidated`, and another index of like tensors;
- in a subfolder: tensors with the same names or total size, or a folder such as `original` or `checkpoint-500`;
- in a hub cache: further revisions;
- beside a Diffusers `model_index.json`: single files.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from feedcheck.base.errors import InputError
from feedcheck.datasets.formats.shard_index import is_count, is_file_name, read_index
from feedcheck.datasets.model import Damage
from feedcheck.storage.pattern import PAGE_BYTES
from feedcheck.storage.ranges import read_range

_SUFFIX, _INDEX_SUFFIX = ".safetensors", ".safetensors.index.json"
_PIPELINE_INDEX = "model_index.json"
_SHARD = r"(-\d+-of-\d+)?"
_USUAL_NAME = re.compile(rf"(model|diffusion_pytorch_model){_SHARD}\.safetensors(\.index\.json)?")
#: The names that libraries give to all of a folder's weights, perhaps with a variant such as `.fp16`.
_WHOLE_MODEL = re.compile(
    rf"(model|diffusion_pytorch_model|pytorch_model|consolidated){_SHARD}(\.([bf][fp]\d\w*|int\d|(non_)?ema))*{_SHARD}\.safetensors(\.index\.json)?"
)
_COPY_FOLDER = re.compile(
    r"(?<![a-z])(original|consolidated|backup|old|checkpoint-\d+|[bf][fp]\d+|int[48]|awq|gptq|quantized)(?![a-z])",
    re.IGNORECASE,
)
#: Weights of 16 bits are four times as large as those of 4. Anything larger is no copy of them.
_MOST_COPY_TIMES = 4.5
#: The format's own library refuses a longer header.
_MOST_HEADER_BYTES = 100_000_000
_GENERATED_TENSORS = 32


@dataclass(frozen=True)
class _WeightSet:
    """One set of weights: the files that an index names, or shards whose names differ only in their numbers."""

    folder: str
    #: The index's name, or the first file's.
    name: str
    files: list[str]

    @cached_property
    def tensor_bytes(self) -> dict[str, int]:
        """A file that is not whole adds nothing here. It is named if it comes to be loaded."""
        found: dict[str, int] = {}
        for path in self.files:
            with (
                suppress(InputError, FileNotFoundError, IsADirectoryError, NotADirectoryError),
                open(path, "rb", buffering=0) as file,
            ):
                places = _places_in(path, file.fileno(), os.fstat(file.fileno()).st_size)
                found |= {name: end - start for name, (start, end) in places.items()}
        return found

    @property
    def bytes(self) -> int:
        return sum(self.tensor_bytes.values())

    def is_like(self, other: "_WeightSet") -> bool:
        """Another precision keeps the tensors' names, and another framework's layout keeps their bytes."""
        shared = self.tensor_bytes.keys() & other.tensor_bytes.keys()
        has_same_names = len(shared) > min(len(self.tensor_bytes), len(other.tensor_bytes)) / 3
        return has_same_names or abs(self.bytes - other.bytes) < 0.01 * other.bytes


def files_of_model(path: str, left_out: list[str] | None = None) -> Iterator[str | None]:
    """The files that a server loads, which leaves out further copies of the weights.

    It adds each copy's index or first file to `left_out`.
    It gives None now and then, to show that it is getting on with a large tree.
    """
    if not os.path.isdir(path):
        yield path
        return
    found, components = list[_WeightSet](), set[str]()
    for folder, subfolders, names in os.walk(path, onerror=_raise):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        if _PIPELINE_INDEX in names and subfolders:
            components |= {os.path.normpath(os.path.join(folder, name)) for name in subfolders}
        found += _weights_in(folder, names)
        yield None
    # Diffusers loads each subfolder. A file beside them is one of those again, for other programs.
    pipelines = {os.path.normpath(f"{each.folder}/..") for each in found if os.path.normpath(each.folder) in components}
    wanted = [each for each in found if os.path.normpath(each.folder) not in pipelines]
    loaded: list[_WeightSet] = []
    for each in sorted(wanted, key=_preference):
        if not any(_is_copy(each, other, components) for other in loaded):
            loaded.append(each)
        yield None
    files = {file for each in loaded for file in each.files}
    if left_out is not None:
        left_out += sorted(os.path.join(each.folder, each.name) for each in found if not files.issuperset(each.files))
    yield from sorted(files)


def _raise(error: OSError) -> None:
    raise error


def _weights_in(folder: str, names: list[str]) -> list[_WeightSet]:
    """A folder may hold the weights both whole and in shards. Its index then names those that are loaded."""
    names = sorted(name for name in names if not name.startswith("."))
    sets = {name: sorted(_named_by(Path(folder, name))) for name in names if name.endswith(_INDEX_SUFFIX)}
    if not sets:
        families = defaultdict(list)
        for name in names:
            if name.lower().endswith(_SUFFIX):
                families[re.sub(r"(?<!fp)(?<!bf)(?<!of-)(?<!\d)\d+", "#", name)].append(name)
        sets = {own[0]: own for own in families.values()}
    return [_WeightSet(folder, name, [os.path.join(folder, file) for file in files]) for name, files in sets.items()]


def _named_by(index: Path) -> set[str]:
    try:
        names = set(read_index(str(index))["weight_map"].values())
        if all(map(is_file_name, names)):
            return names
    except (Damage, LookupError, TypeError, AttributeError):
        pass
    raise InputError(f"{index}: is not an index with a weight_map. Download the model again.")


def _preference(weights: _WeightSet) -> tuple[int, bool, bool, int, str]:
    """Of several copies, a server loads the topmost with the usual name. Failing that, the largest is the safe one."""
    return (
        weights.folder.rstrip("/").count("/"),
        not weights.tensor_bytes,
        not _USUAL_NAME.fullmatch(weights.name),
        -weights.bytes,
        weights.folder,
    )


def _is_copy(weights: _WeightSet, loaded: _WeightSet, components: set[str]) -> bool:
    """A pipeline's two text encoders, or the shards of two ranks, have the same tensor names but are both loaded."""
    if weights.folder == loaded.folder:
        names = [weights.name, loaded.name]
        are_indexed = all(name.endswith(_INDEX_SUFFIX) for name in names)
        return all(map(_WHOLE_MODEL.fullmatch, names)) or (are_indexed and weights.is_like(loaded))
    top = os.path.commonpath([weights.folder, loaded.folder])
    own_path, loaded_path = (os.path.relpath(each.folder, top or ".") for each in (weights, loaded))
    if os.path.normpath(os.path.join(top, own_path.partition("/")[0])) in components:
        return False
    if loaded_path == ".":
        is_named_as_copy = bool(_COPY_FOLDER.search(own_path)) and weights.bytes <= _MOST_COPY_TIMES * loaded.bytes
        return is_named_as_copy or weights.is_like(loaded)
    (own_folder, _, own_part), (loaded_folder, _, loaded_part) = own_path.partition("/"), loaded_path.partition("/")
    are_versions = os.path.basename(top) == "snapshots" or any(map(_COPY_FOLDER.search, (own_folder, loaded_folder)))
    return are_versions and own_part == loaded_part and weights.is_like(loaded)


def tensors_in(path: str, fd: int, size_bytes: int) -> list[tuple[int, int]]:
    """Where each tensor starts and ends in the file, in the order of their names, which is how servers load them."""
    return [place for _, place in sorted(_places_in(path, fd, size_bytes).items())]


def _places_in(path: str, fd: int, size_bytes: int) -> dict[str, tuple[int, int]]:
    start = read_range(fd, 0, 9)
    header_bytes = int.from_bytes(start[:8], "little")
    try:
        if start[8:] != b"{" or header_bytes > min(size_bytes - 8, _MOST_HEADER_BYTES):
            raise ValueError
        header, places = json.loads(read_range(fd, 8, header_bytes)), {}
        for name in header.keys() - {"__metadata__"}:
            first, last = header[name]["data_offsets"]
            if not (is_count(first) and is_count(last) and first <= last):
                raise ValueError
            places[name] = 8 + header_bytes + first, 8 + header_bytes + last
    except (ValueError, LookupError, TypeError, RecursionError):
        fix = "Run git lfs pull" if start.startswith(b"version ") else "Download it again, or name another model"
        raise InputError(f"{path}: has no safetensors header. {fix}.") from None
    if (end := max((last for _, last in places.values()), default=0)) > size_bytes:
        raise InputError(f"{path}: is cut short, at byte {size_bytes:,} of {end:,}. Download it again.")
    return places


def header_page(size_bytes: int) -> bytes:
    """The first page of a generated file of this size. Its tensors fill the rest, in whole pages."""
    pages = size_bytes // PAGE_BYTES - 1
    edges = sorted({pages * each // _GENERATED_TENSORS * PAGE_BYTES for each in range(_GENERATED_TENSORS + 1)})
    header = {
        f"layers.{number}.weight": {"dtype": "BF16", "shape": [(last - first) // 2], "data_offsets": [first, last]}
        for number, (first, last) in enumerate(pairwise(edges))
    }
    return (PAGE_BYTES - 8).to_bytes(8, "little") + json.dumps(header).encode().ljust(PAGE_BYTES - 8)
