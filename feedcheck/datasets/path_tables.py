"""Tables whose rows only name their photos, sounds or arrays, as manifests and Hugging Face's folder caches do.

A loader opens the files that each row names, so those files are the dataset. `follow` chooses the tables and gathers
their paths, `find.py` describes those files like any others, and `with_rows_as_samples` groups them by rows.
"""

import csv
import io
import json
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from feedcheck.base.errors import InputError
from feedcheck.base.paths import is_url
from feedcheck.base.progress import Listener, Progress
from feedcheck.base.secrets import shareable_url
from feedcheck.base.text_files import read_text
from feedcheck.datasets import store
from feedcheck.datasets.declaration import Standing, spread, stretches
from feedcheck.datasets.file_list import FileList, count_of
from feedcheck.datasets.formats import OPAQUE, format_named
from feedcheck.datasets.kinds import SNIFFED_FILES
from feedcheck.datasets.listing import MOST_LIST_BYTES, Listing
from feedcheck.datasets.model import Damage, Dataset, SampleOptions, UnknownSample
from feedcheck.datasets.names import LOOSE_SUFFIXES, family_of
from feedcheck.datasets.path_columns import (
    LARGE_ROW_BYTES,
    SMALL_ROW_BYTES,
    Base,
    PathColumns,
    are_on_one_mount,
    is_followed,
    leaves,
    path_columns_in,
)
from feedcheck.datasets.sampling import cut_into
from feedcheck.datasets.sizes import sizes_of
from feedcheck.runs.codes import Code

#: No more paths are followed than this. They take about 150 bytes of memory each while they are gathered.
MOST_PATHS = 5_000_000
_TEXT_TABLE_SUFFIXES = (".csv", ".tsv", ".json")
#: So many tables beside loose files are looked into, and none that is larger than this.
_MOST_SIDE_TABLES, _MOST_SIDE_TABLE_BYTES = 4, 64_000_000
_SEVERAL_FILES = 1.5
#: The columns are judged by so many rows at each of so many places, in up to so many shards.
_ROWS_A_PLACE, _PLACES, _SHARDS = 25, 16, 8
_SAMPLED_ROWS, _SAMPLED_BYTES, _ROWS_AT_ONCE = 200, 1 << 20, 4096
_MEDIA_NAME = re.compile(rf"\w(?:{'|'.join(map(re.escape, sorted(LOOSE_SUFFIXES)))})".encode(), re.IGNORECASE)


@dataclass(frozen=True)
class _Table:
    path: str
    #: Takes how many rows to fetch at once, and gives all rows, as nested lists and dicts.
    rows: Callable[[int], Iterator[object]]
    #: Takes a number of places and a number of rows, and gives so many rows at each.
    spread_rows: Callable[[int, int], Iterator[object]]
    #: The mean stored size of a row, where a row could hold more than text.
    row_bytes: float = 0

    def columns(self, places: int = _PLACES) -> PathColumns:
        places = places if self.row_bytes < LARGE_ROW_BYTES else 1
        length = max(8, min(_ROWS_A_PLACE, int(_SAMPLED_BYTES / (self.row_bytes or 1))))
        return path_columns_in(list(self.spread_rows(places, length)), self.row_bytes, self.path)


@dataclass
class NamedFiles:
    """The files that some tables name."""

    #: The first of the tables, for messages.
    table: str
    #: Where absolute paths were led to a copy of their files, if they were.
    moved: Base | None = None
    by_folder: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    rows: int = 0
    paths: int = 0
    #: The files of some rows from all over the tables, by the rows' numbers.
    sampled_rows: dict[int, list[str]] = field(default_factory=dict)
    _stride: int = 1

    @property
    def files(self) -> int:
        return sum(map(len, self.by_folder.values()))

    def add_row(self, paths: list[str]) -> None:
        for path in paths:
            folder, _, name = path.rpartition("/")
            self.by_folder[folder].add(name)
        if self.rows % self._stride == 0:
            self.sampled_rows[self.rows] = paths
            if len(self.sampled_rows) > 2 * _SAMPLED_ROWS:
                self._stride *= 2
                self.sampled_rows = {at: own for at, own in self.sampled_rows.items() if at % self._stride == 0}
        self.rows += 1
        self.paths += len(paths)

    def mean_row_bytes(self, tell: Listener) -> int:
        """The bytes of the files that one row names."""
        rows = self.sampled_rows.values()
        return round(statistics.fmean(int(sizes_of(paths, [], tell).bytes.sum()) for paths in rows))

    def listing_in_place_of(self, listed: Listing) -> Listing:
        listing = Listing(held_out=listed.held_out)
        for folder, names in sorted(self.by_folder.items()):
            listing.add(folder, names)
        return listing


def follow(
    chosen: Dataset | None, candidates: Sequence[Dataset], listing: Listing, options: SampleOptions, tell: Listener
) -> tuple[NamedFiles | None, UnknownSample | None]:
    """Gives the files that take the place of the chosen data, or else why its rows leave the sample unknown.

    `candidates` has a dataset for each kind of listed file, and `chosen` is the likeliest of them.
    """
    if options.sample_files == 1:
        return None, None
    if chosen and chosen.sharded:
        return _follow_shards(chosen, options, tell)
    return _follow_tables_beside(chosen, candidates, listing, tell), None


def _follow_shards(
    chosen: Dataset, options: SampleOptions, tell: Listener
) -> tuple[NamedFiles | None, UnknownSample | None]:
    if not (tables := _tables_of(chosen)):
        is_opaque = chosen.format in ("webdataset", OPAQUE) or format_named(chosen.format).holds_tokens
        return None, None if is_opaque else _unknown_if_records_name_media(chosen)
    few = spread(tables, _SHARDS if tables[0].row_bytes < LARGE_ROW_BYTES else 2)
    bases: dict[str, Base] = {}
    for table in few:
        # A damaged shard is skipped here, and is named when it comes to be read.
        with suppress(Damage):
            columns = table.columns(_PLACES // len(few))
            # `--format jsonl` says that the lines themselves are the data.
            if columns.lost and options.format != "jsonl":
                return None, _unfollowed_paths(table.path, columns.lost)
            bases = columns.bases | bases
            tell(Progress("Looking for paths"))
    return (_files_named_by(tables, bases, tell) if bases else None), None


def _follow_tables_beside(
    chosen: Dataset | None, candidates: Sequence[Dataset], listing: Listing, tell: Listener
) -> NamedFiles | None:
    """Beside loose files, a table adds something only if it says that a sample has several of them."""
    stands_alone = chosen is None or format_named(chosen.format).standing(len(chosen.files)) < Standing.POSSIBLE
    for tables in _tables_among(candidates, listing, MOST_LIST_BYTES if stands_alone else _MOST_SIDE_TABLE_BYTES):
        try:
            columns = tables[0].columns()
        except InputError:
            if sum(map(count_of, listing.by_suffix.values())) == 1:
                raise
            continue  # It is only a note beside the data, then.
        if columns.lost and chosen is None:
            raise InputError(
                f"{tables[0].path}: names files such as {_shown(columns.lost)}, which feedcheck cannot find or cannot "
                "take as samples. Name the folder that holds them."
            )
        if columns.bases and (stands_alone or columns.files_a_row >= _SEVERAL_FILES):
            named = _files_named_by(tables, columns.bases, tell)
            # A table of a few of the files beside it, such as pairs for an evaluation, does not take their place.
            return named if named and (chosen is None or named.files >= len(chosen.files) / 2) else None
    return None


def _tables_among(candidates: Sequence[Dataset], listing: Listing, most_bytes: int) -> Iterator[list[_Table]]:
    """Each set of tables among the listed files. A text table of over `most_bytes` is left out."""
    yield from filter(None, map(_tables_of, candidates))
    sets = defaultdict(list)
    for suffix in _TEXT_TABLE_SUFFIXES:
        # More such files than this are each a sample's labels.
        if 0 < count_of(chunks := listing.by_suffix.get(suffix, [])) <= SNIFFED_FILES:
            for path in FileList.shuffled(chunks):
                if not is_url(path) and os.path.isfile(path) and os.path.getsize(path) <= most_bytes:
                    sets[family_of(path)].append(path)
    for paths in sorted(sets.values(), key=lambda own: -sum(map(os.path.getsize, own)))[:_MOST_SIDE_TABLES]:
        yield [_text_table(path, most_bytes) for path in sorted(paths)]


def _tables_of(dataset: Dataset) -> list[_Table]:
    """The dataset's shards in the order of their names, if its format has rows."""
    format = format_named(dataset.format)
    if not (format.rows and format.spread_rows and dataset.shard_sizes):
        return []
    return [
        _Table(
            path,
            partial(format.rows, dataset, path, size),
            partial(format.spread_rows, dataset, path, size),
            dataset.mean_sample_bytes,
        )
        for path, size in sorted(zip(dataset.files, dataset.shard_sizes, strict=True))
    ]


def _text_table(path: str, most_bytes: int) -> _Table:
    """A CSV or TSV file, or a JSON list. Its header needs no care, since a heading is not named like a file."""

    def rows(places: int | None, length: int) -> Iterator[object]:
        is_json = path.lower().endswith(".json")
        # Annotations such as COCO's are one large object, and need not be parsed to see that.
        if is_json and re.match(rb"[^[]*\{", store.read_at(path, 0, 16)):
            return
        text = read_text(Path(path), most_bytes)
        try:
            if not is_json:
                yield from _cells_of(_spread_lines(text, places, length) if places else text)
            elif isinstance(items := json.loads(text), list):
                yield from spread(items, places, length) if places else items
        except (ValueError, RecursionError, csv.Error) as error:
            raise Damage(path, f"is not a valid table ({error})") from None

    return _Table(path, partial(rows, None), rows)


def _spread_lines(text: str, places: int, length: int) -> str:
    """About `length` whole lines at each place."""
    wanted = stretches(len(text), places, length * len(text) // (text.count("\n") + 1))
    return "".join(text[text.rfind("\n", 0, at.start) + 1 : text.find("\n", at.stop) + 1 or None] for at in wanted)


def _cells_of(text: str) -> Iterator[dict[str, str]]:
    delimiter = max(",\t;|", key=text[:_SAMPLED_BYTES].lstrip().partition("\n")[0].count)
    # Tab-separated files do not quote, and a sentence in one may well start with a quotation mark.
    quote = None if delimiter == "\t" else '"'
    for cells in csv.reader(io.StringIO(text), delimiter=delimiter, quotechar=quote, skipinitialspace=True):
        yield {str(number): cell.strip().strip('"') for number, cell in enumerate(cells)}


def _files_named_by(tables: Sequence[_Table], usual: dict[str, Base], tell: Listener) -> NamedFiles | None:
    """`usual` says where each column's paths start, unless a shard's own rows show another folder."""
    named = NamedFiles(tables[0].path)
    for table in tables:
        bases = usual | table.columns().bases if len(tables) > 1 else usual
        named.moved = named.moved or next((base for base in bases.values() if base.old_start), None)
        for number, row in enumerate(table.rows(_ROWS_AT_ONCE)):
            paths = [
                bases[column].path_of(value)
                for column, value in leaves(row)
                if column in bases and isinstance(value, str) and is_followed(value)
            ]
            if paths:
                named.add_row(paths)
            if number % _ROWS_AT_ONCE == 0:
                tell(Progress("Reading the table's paths"))
            if named.paths >= MOST_PATHS:
                return named
    return named if named.rows else None


def options_for_named_files(options: SampleOptions) -> SampleOptions:
    """Each file that a table names is whole, in any format. The rows group them, so their names need show nothing."""
    files = options.sample_files if options.fixes_sample else 1
    return replace(options, format=None, whole_files=True, sample_files=files)


def with_rows_as_samples(dataset: Dataset, named: NamedFiles, options: SampleOptions, tell: Listener) -> Dataset:
    """Takes the dataset of the named files. It makes one sample of each row's, and says what was followed."""
    files_a_row = named.paths / named.rows
    if not options.fixes_sample and not dataset.sharded and files_a_row > 1.05 * dataset.reads_a_sample:
        row_bytes = max(1, min(dataset.bytes, named.mean_row_bytes(tell)))
        dataset = cut_into(dataset, row_bytes, f"the {files_a_row:.3g} files that a row names")
    if not are_on_one_mount(dataset.files[0], named.table):
        place = f"like {dataset.files[0]}, which is not on the table's mount"
        dataset = replace(dataset, sample_is=f"{dataset.sample_is or 'a file that a row names'}, {place}")
    message = f"The rows of {named.table} name files, such as {dataset.files[0]}, so those files are the data."
    if named.moved:
        message += f" In their paths, {named.moved.old_start} was replaced by {named.moved.folder}/."
    if named.paths >= MOST_PATHS:
        message += f" Only its first {named.paths:,} paths were followed."
    message += " If your loader reads only the rows, give --sample-files 1."
    return dataset.with_notice(Code.TABLE_OF_PATHS, message)


def _shown(path: str) -> str:
    return (shareable_url(path) if is_url(path) else path)[:200]


def _unfollowed_paths(table: str, path: str) -> UnknownSample:
    return UnknownSample(
        f"The rows of {table} name other files, such as {_shown(path)}, which feedcheck cannot find or cannot take as "
        "samples",
        "Name the folder that holds those, or give --sample-files 1 if only the rows are read. Or give --sample-size "
        "with the stored bytes of one sample",
    )


def _unknown_if_records_name_media(dataset: Dataset) -> UnknownSample | None:
    """Where records cannot be taken as rows, the sample is unknown if they are small and each names a media file."""
    if dataset.image_feature or dataset.mean_sample_bytes >= SMALL_ROW_BYTES:
        return None
    path, size = dataset.first_shard
    content = store.read_at(path, max(0, size - _SAMPLED_BYTES) // 2, _SAMPLED_BYTES)
    ends = [match.end() for match in _MEDIA_NAME.finditer(content)]
    if len(ends) < max(3, len(content) / dataset.mean_sample_bytes / 4):
        return None
    name = re.split(rb"[^\w./-]", content[max(0, ends[0] - 200) : ends[0]])[-1]
    return _unfollowed_paths(path, name.decode())
