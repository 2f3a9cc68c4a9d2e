"""A plan as an Excel workbook, whose totals follow the prices typed into it. Users' text is never a formula."""

import io
from dataclasses import dataclass
from typing import Any

import xlsxwriter
from xlsxwriter.utility import xl_range_abs, xl_rowcol_to_cell

from feedcheck.reports.sheets import MATERIALS, PHASES, POWER, Row, phase_column, sheets_of
from feedcheck.sizing.planning.record import RackPlan

#: A total of nothing is left blank, so that a line without a price does not look free.
_MONEY = "#,##0.00;-#,##0.00;"
#: The most letters in a line of a cell, and that line's height.
_WIDEST, _LINE_PT = 100, 16
_WORDS = {"align": "left", "indent": 1}
_HEADING = {"bold": True, "bottom": 1, "text_wrap": True}
#: The headings that do not follow from their keys. The CSV files, which programs read, keep the keys.
_HEADINGS = {
    "a_device": "From device",
    "a_port": "From port",
    "b_device": "To device",
    "b_port": "To port",
    "breakout_gbit_s": "Breakout port's speed (Gb/s)",
    "column": "Place in row",
    "feed_kw_alone": "Busiest feed, with another down (kW)",
    "feed_kw_normally": "Busiest feed (kW)",
    "gbit_s": "Speed (Gb/s)",
    "gpu_time_lost": "GPU time lost, with nothing down",
    "limit_cooling_kw": "Cooling limit (kW)",
    "limit_power_kw": "Power limit (kW)",
    "limit_weight_kg": "Weight limit (kg)",
    "needed_from": "Needed from server",
    "number": "Phase",
    "owned": "Already there",
    "pdu": "PDU",
    "position": "Lowest unit",
    "psu": "Power supply",
    "units": "Height (U)",
    "used_units": "Used (U)",
}
#: By the ending of a key: its unit, and the format of its numbers.
_UNITS = {
    "_kw": ("kW", "#,##0.0"),
    "_w": ("W", "#,##0"),
    "_kg": ("kg", "#,##0.0"),
    "_tb": ("TB", "#,##0"),
    "_btu_h": ("BTU/h", "#,##0"),
    "_m": ("m", "0"),
}
_FORMATS = {
    **dict.fromkeys(("feed_kw_alone", "feed_kw_normally"), "#,##0.0"),
    **dict.fromkeys(("gbit_s", "breakout_gbit_s"), "General"),
    **dict.fromkeys(("price", "unit_price", "cost"), _MONEY),
    "gpu_time_lost": "0.0%",
}


@dataclass(frozen=True)
class _Sheet:
    """A table that has been written, with its header in row 0."""

    cells: Any
    rows: list[Row]

    def column(self, key: str) -> int:
        return list(self.rows[0]).index(key)

    def cell(self, row: int, key: str) -> str:
        return str(xl_rowcol_to_cell(row, self.column(key)))

    def span(self, key: str) -> str:
        return str(xl_range_abs(1, self.column(key), len(self.rows), self.column(key)))

    def write_sums(self, book: Any, keys: list[str]) -> None:
        """A blank row keeps the totals out of the filter."""
        row = len(self.rows) + 2
        self.cells.write_string(row, 0, "Total", book.add_format({"bold": True, "top": 1}))
        for key in keys:
            style = book.add_format({"bold": True, "top": 1, "num_format": _column(key)[1]})
            total = sum(float(each[key] or 0) for each in self.rows)
            self.cells.write_formula(row, self.column(key), f"=SUM({self.span(key)})", style, total)


def files_of(plan: RackPlan) -> dict[str, bytes]:
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        sheets = {name: _written(book, name, rows) for name, rows in sheets_of(plan).items()}
        _add_prices(book, plan, sheets[MATERIALS], sheets[PHASES])
        sheets[POWER].write_sums(book, ["used_units", "power_kw", "cooling_btu_h", "weight_kg"])
    return {"plan.xlsx": content.getvalue()}


def _column(key: str) -> tuple[str, str]:
    """Gives a column's heading, and the format of its numbers."""
    ending = next((ending for ending in _UNITS if key.endswith(ending)), "")
    unit, style = _UNITS.get(ending, ("", "#,##0"))
    heading = key.removesuffix(ending).replace("_", " ").capitalize() + (f" ({unit})" if unit else "")
    return _HEADINGS.get(key, heading), _FORMATS.get(key, style)


def _written(book: Any, name: str, rows: list[Row]) -> _Sheet:
    cells = book.add_worksheet(name.replace("-", " ").capitalize())
    cells.freeze_panes(1, 0)
    cells.set_landscape()
    cells.fit_to_pages(1, 0)
    cells.repeat_rows(0)
    cells.autofilter(0, 0, len(rows), len(rows[0]) - 1)
    cells.set_row(0, 2 * _LINE_PT)
    words, wrapped = book.add_format(_WORDS), book.add_format(_WORDS | {"text_wrap": True})
    for column, key in enumerate(rows[0]):
        title, num_format = _column(key)
        style = book.add_format({"num_format": num_format})
        figures = any(type(row[key]) in (int, float) for row in rows) or num_format == _MONEY
        # The indent keeps a heading clear of its filter's button.
        alignment = {"align": "right", "indent": 2} if figures else _WORDS
        cells.write_string(0, column, title, book.add_format(_HEADING | alignment))
        # A heading may take two lines.
        widths = [len(title) // 2 + 2, *map(len, title.split()), 14 if num_format == _MONEY else 0]
        widths += [len(text) for row in rows if isinstance(text := row[key], str)]
        cells.set_column(column, column, min(_WIDEST, max(widths) + 6))
        for number, row in enumerate(rows, start=1):
            if isinstance(cell := row[key], bool):
                cells.write_string(number, column, "yes" if cell else "no", words)
            elif isinstance(cell, str) and len(cell) > _WIDEST:
                cells.write_string(number, column, cell, wrapped)
                cells.set_row(number, _LINE_PT * (len(cell) // _WIDEST + 1))
            elif isinstance(cell, str):
                cells.write_string(number, column, cell, words)
            elif cell is not None:
                cells.write_number(number, column, cell, style)
    return _Sheet(cells, rows)


def _add_prices(book: Any, plan: RackPlan, materials: _Sheet, phases: _Sheet) -> None:
    """Each formula is stored with its value, for programs that do not calculate."""
    money = book.add_format({"num_format": _MONEY})
    typed_in = book.add_format({"num_format": "#,##0.00", "bg_color": "#FFF8DC"})
    for row, line in enumerate(plan.materials, start=1):
        materials.cells.write(row, materials.column("unit_price"), line.unit_price, typed_in)
        formula = f"={materials.cell(row, 'quantity')}*{materials.cell(row, 'unit_price')}"
        materials.cells.write_formula(row, materials.column("price"), formula, money, line.price or 0)
    materials.write_sums(book, ["price"])
    below, unpriced = len(plan.materials) + 3, sum(line.unit_price is None for line in plan.materials)
    sheet = f"'{materials.cells.get_name()}'"
    for each, row in ((materials, below), (phases, len(plan.phases) + 2)):
        each.cells.write_string(row, 0, "Lines without a price")
        each.cells.write_formula(row, 2, f"=COUNTBLANK({sheet}!{materials.span('unit_price')})", None, unpriced)
    for phase in plan.phases:
        spans = (f"{sheet}!{materials.span(key)}" for key in (phase_column(plan, phase.number), "unit_price"))
        cost = sum((line.unit_price or 0) * line.by_phase[phase.number - 1] for line in plan.materials)
        phases.cells.write_formula(phase.number, phases.column("cost"), f"=SUMPRODUCT({','.join(spans)})", money, cost)
