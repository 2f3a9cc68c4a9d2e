"""The catalog, as a function."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from feedcheck.api.base import Result
from feedcheck.api.common import PathLike
from feedcheck.base.answer import Answer
from feedcheck.base.errors import InputError, suggestion
from feedcheck.base.options import parse_value, squeeze, text
from feedcheck.base.parsers import parse_catalog
from feedcheck.catalogs.hardware import KINDS, PLURALS
from feedcheck.catalogs.loading import load_catalog
from feedcheck.catalogs.workloads import built_in_names, load_workload
from feedcheck.reports.catalog import catalog_answer, catalog_document, entry_answer
from feedcheck.runs.base import Record

if TYPE_CHECKING:
    import pyarrow as pa

_Entries = list[dict[str, Any]]
_NESTED = ("sources", "assumed", "rates", "missing_for_size", "missing_for_plan")


class CatalogRecord(Record):
    #: An entry of any of these lists has its figures, `sources`, `assumed` and `rates`. Its `missing_for_size` and
    #: `missing_for_plan` name the figures that it lacks for those commands.
    gpus: _Entries
    servers: _Entries
    storage: _Entries
    shelves: _Entries
    switches: _Entries
    cables: _Entries
    workloads: _Entries


class CatalogResult(Result):
    """Hardware and workloads. Every key of `catalog --json` is an attribute."""

    def table(self, kind: str = "storage") -> "pa.Table":
        """One row for each of the `gpus`, `servers`, `storage`, `shelves`, `switches`, `cables` or `workloads`."""
        import pyarrow as pa

        document = self.to_dict()
        if (entries := document.get(PLURALS.get(kind, kind))) is None:
            raise InputError(f"The catalog has no table {kind!r}. {suggestion(kind, document)}")
        columns = dict.fromkeys(key for entry in entries for key in entry if key not in _NESTED)
        return pa.table({key: [entry.get(key) for entry in entries] for key in columns})


def catalog(name: str | None = None, *, catalog: PathLike | Mapping[str, Any] | None = None) -> CatalogResult:
    """The hardware and the workloads that can be named; or the one called `name`, with each figure's source.

    `catalog` is your own file, or its tables as a dict: `{"storage": {"a90": {"price": 500_000}}}`.
    """
    known = load_catalog(parse_value(parse_catalog, catalog, "--catalog") if catalog else None)
    entries, workloads = list(known.entries), list(map(load_workload, built_in_names()))
    answer = catalog_answer(entries, workloads)
    if name:
        name = parse_value(text, name, "The name")
        entries = [entry for kind in KINDS.values() if (entry := known.match(kind, name))]
        workloads = [each for each in workloads if squeeze(name) in (squeeze(each.name), squeeze(each.model or ""))]
        if not entries and not workloads:
            raise InputError(f"{name!r} is not in the catalog. {suggestion(name, (x.key for x in known.entries))}")
        answer = _joined(list(map(entry_answer, entries))) if entries else catalog_answer([], workloads)
    return CatalogResult(CatalogRecord(**catalog_document(entries, workloads)), lambda record: answer)


def _joined(answers: list[Answer]) -> Answer:
    """Hardware of two kinds may have one name."""
    return Answer(
        [line for each in answers for line in each.lines], [table for each in answers for table in each.tables]
    )
