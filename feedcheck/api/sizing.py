"""Sizing, as functions. They need neither Linux nor the storage."""

import math
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
import pyarrow as pa

from feedcheck.api.base import Result
from feedcheck.api.common import PathLike, full_path
from feedcheck.api.keywords import keywords_from
from feedcheck.base.errors import InputError, suggestion
from feedcheck.base.figures import exportable
from feedcheck.base.options import fill, flag, key_of
from feedcheck.catalogs.loading import load_catalog
from feedcheck.reports.html import write_page
from feedcheck.reports.sizing import size_answer, size_figures, size_page
from feedcheck.sizing.record import Sizing
from feedcheck.sizing.result import side_by_side
from feedcheck.sizing.settings import ClusterSettings

_MOST_SWEPT = 100_000
_LISTS = ("limits", "groups", "checkpoints", "alternatives")


class Size(Result):
    """A build with its reasons. Every key of `size --json` is an attribute."""

    _record: Sizing

    def table(self, name: str | None = None) -> pa.Table:
        """One row for each of the `limits`, `groups`, `checkpoints` or `alternatives`.

        The default is `alternatives` if several arrays were named, and else `limits`.
        """
        name = name or ("alternatives" if self.alternatives else "limits")
        if name not in _LISTS:
            raise InputError(f"A sizing has no table {name!r}. {suggestion(name, _LISTS)}")
        rows = [_row_of(each) for each in self.alternatives] if name == "alternatives" else self.to_dict()[name]
        return pa.Table.from_pylist(rows)

    def figures(self) -> dict[str, go.Figure]:
        """`limits`: the servers that each limit would allow one array. For several arrays, also `alternatives`."""
        return exportable(size_figures(self._record))

    def report(self, path: PathLike) -> Path:
        """Writes the HTML page, and returns where."""
        target = full_path(path)
        write_page(target, size_page(self._record))
        return target


@keywords_from(ClusterSettings)
def size(**options: Any) -> Size:
    """How many servers an array feeds, and how many arrays and shelves a cluster needs.

    `size(server="dgx-1", storage="a800", workload="alexnet", precision="fp32").ratio` is "1:5".
    """
    settings = fill(ClusterSettings, options)
    return Size(side_by_side(settings, load_catalog(settings.catalog), flag), size_answer)


@keywords_from(ClusterSettings, lists=True)
def sweep(**options: Any) -> pa.Table:
    """Sizes every combination of the options that are given as lists, and returns one table with a row for each.

    It takes the options of `size`: `sweep(server=["dgx-h100", "dgx-b200"], servers=range(8, 65, 8), storage="a90")`.
    A row has the swept options as they were given, the figures of `size --json`, and the codes of its `warnings`.
    """
    axes = {key: list(value) for key, value in options.items() if _is_axis(key, value)}
    if not 0 < (count := math.prod(map(len, axes.values()))) <= _MOST_SWEPT:
        raise InputError(f"The sweep has {count:,} combinations. Give lists that make 1 to {_MOST_SWEPT:,}.")
    labels, rows = {key: _labels(values) for key, values in axes.items()}, []
    for places in product(*(range(len(values)) for values in axes.values())):
        chosen = dict(zip(axes, places, strict=True))
        swept = {key: labels[key][at] for key, at in chosen.items()}
        try:
            found = size(**options | {key: axes[key][at] for key, at in chosen.items()})
        except InputError as error:
            raise InputError(
                f"With {', '.join(f'{key} = {x}' for key, x in swept.items()) or 'no list'}: {error}"
            ) from None
        for each in found.alternatives or [found._record]:
            # Where an option was left at its default, or named several arrays, the result says what was used.
            told = {
                key: x for key, x in swept.items() if x is not None and not (key == "storage" and found.alternatives)
            }
            rows.append(swept | _row_of(each) | told)
    return pa.Table.from_pylist(rows)


def _is_axis(key: str, value: object) -> bool:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return False
    # One list of groups is one cluster.
    return key_of(key) != "group" or not all(isinstance(each, Mapping) for each in value)


def _labels(values: list[Any]) -> list[Any]:
    """A column has one type, so values of several are shown as text."""
    try:
        column = pa.array(values)
    except (pa.ArrowException, OverflowError):
        column = None
    if column is None or pa.types.is_nested(column.type):
        return [None if value is None else str(value) for value in values]
    return list(column.to_pylist())


def _row_of(sizing: Sizing) -> dict[str, Any]:
    figures = sizing.model_dump(mode="json", exclude={*_LISTS, "inputs", "warnings"})
    return figures | {"warnings": ", ".join(dict.fromkeys(warning.code for warning in sizing.warnings))}
