"""A plan's tables as one Excel workbook. Users' text never becomes a formula."""

import io
from collections.abc import Mapping

import xlsxwriter

from feedcheck.reports.sheets import Row, sheets_of
from feedcheck.sizing.record import RackPlan


def files_of(plan: RackPlan) -> dict[str, bytes]:
    return {"plan.xlsx": xlsx_of(sheets_of(plan))}


def xlsx_of(sheets: Mapping[str, list[Row]]) -> bytes:
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        bold = book.add_format({"bold": True, "bottom": 1})
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name.replace("-", " ").capitalize())
            sheet.freeze_panes(1, 0)
            sheet.autofilter(0, 0, len(rows), len(rows[0]) - 1)
            for column, key in enumerate(rows[0]):
                sheet.write_string(0, column, key, bold)
                sheet.set_column(
                    column, column, min(100, 4 + max(len(key), *(len(str(row[key])) for row in rows[:200])))
                )
                for number, row in enumerate(rows, start=1):
                    if (cell := row[key]) is not None:
                        (sheet.write_string if isinstance(cell, str) else sheet.write_number)(number, column, cell)
    return content.getvalue()
