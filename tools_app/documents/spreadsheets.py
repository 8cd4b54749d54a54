"""Stream rows to a CSV or XLSX file, with protection against formula injection."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import IO, Any

from django.utils.translation import gettext as _
from pydantic_core import to_json
lazy from xlsxwriter import Workbook

from tools_app.exceptions import Invalid
from tools_app.json_values import to_json_value

FORMULA_PREFIXES = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
EXCEL_DIGITS = 15
EXCEL_MAX_CELL_LENGTH = 32_767
EXCEL_MIN_YEAR = 1901

Table = Iterable[Sequence[Any]]


def format_cell(cell: Any) -> str:
    value = to_json_value(cell)
    return value if isinstance(value, str) else to_json(value).decode()


def write_csv(file: IO[bytes], columns: list[str], rows: Table) -> None:
    def escape_cell(cell: Any) -> str:
        if cell is None:
            return ""
        text = format_cell(cell)
        # Check the type, not the text, so that a negative number such as -12.50 is not escaped.
        is_number = isinstance(cell, int | float | Decimal)
        return f"'{text}" if not is_number and text.lstrip().startswith(FORMULA_PREFIXES) else text

    # Excel needs the byte-order mark to detect UTF-8; without it, Chinese text is garbled.
    stream = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
    writer = csv.writer(stream)
    writer.writerow(map(escape_cell, columns))
    writer.writerows(map(escape_cell, row) for row in rows)
    stream.detach()


def write_xlsx(file: IO[bytes], columns: list[str], rows: Table) -> None:
    with Workbook(file, {"constant_memory": True}) as workbook:
        sheet, header_format = workbook.add_worksheet(), workbook.add_format({"bold": True})
        date_format = workbook.add_format({"num_format": "yyyy-mm-dd"})
        datetime_format = workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        sheet.set_column(0, len(columns) - 1, 20)
        sheet.freeze_panes(1, 0)

        def write_text(
            row_index: int, column_index: int, text: str, cell_format: Any = None
        ) -> None:
            if len(text) > EXCEL_MAX_CELL_LENGTH:
                message = _("Row %d has a cell too long for Excel. Export it as csv.")
                raise Invalid(message % row_index)
            # XlsxWriter treats <r>…</r> as its own rich-text markup and would not escape it.
            if text.startswith("<r>") and text.endswith("</r>"):
                sheet.write_rich_string(row_index, column_index, text[0], text[1], text[2:])
            else:
                sheet.write_string(row_index, column_index, text, cell_format)

        for column_index, name in enumerate(columns):
            write_text(0, column_index, name, header_format)
        for row_index, row in enumerate(rows, 1):
            for column_index, cell in enumerate(row):
                if isinstance(cell, bool):
                    sheet.write_boolean(row_index, column_index, cell)
                elif isinstance(cell, int | float | Decimal) and is_excel_number(cell):
                    sheet.write_number(row_index, column_index, cell)
                elif isinstance(cell, date) and is_excel_date(cell):
                    cell_format = datetime_format if isinstance(cell, datetime) else date_format
                    sheet.write_datetime(row_index, column_index, cell, cell_format)
                elif cell is not None:
                    write_text(row_index, column_index, format_cell(cell))


def is_excel_number(number: int | float | Decimal) -> bool:
    """Return whether Excel can store `number` without rounding. Others are written as text."""
    if isinstance(number, int):
        return abs(number) < 10**EXCEL_DIGITS
    if isinstance(number, float) or not number.is_finite():
        return math.isfinite(number)
    return len("".join(map(str, number.as_tuple().digits)).rstrip("0")) <= EXCEL_DIGITS


def is_excel_date(value: date) -> bool:
    return value.year >= EXCEL_MIN_YEAR and getattr(value, "tzinfo", None) is None
