"""Extract the table from a CSV or XLSX file, skipping title, blank, total and footer rows."""

import re
from itertools import pairwise
from pathlib import PurePath

from django.utils.translation import gettext as _

from tools_app.definitions.rows import Rows
from tools_app.exceptions import Invalid
from tools_app.execution.result_refetch import MAX_ROWS
from tools_app.files.grid_reader import SAMPLE_ROW_COUNT, Grid, Line, build_size_error, read_csv
from tools_app.files.type_inference import NULL_MARKERS, Column, format_unit_note
from tools_app.files.xlsx_reader import read_xlsx

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
MAX_NAME_LENGTH = 100
TOTAL_LABEL = re.compile(r"((grand )?totals?|sum|合计|总计)[:：]?", re.I)
# An email address or a number. Years are excluded, because they are often column names.
DATA_VALUE = re.compile(r"[^@\s]+@[^@\s.]+\.\S+|-?(?!(19|20)\d\d$)\d+([.,]\d+)?")
UNIT_NAME = re.compile(r"\D{1,15}")
NUMERIC_CELL = re.compile(r"[-−(]?\d[\d.,:/' \xa0-]*\)?")


def is_table_file(name: str) -> bool:
    return PurePath(name).suffix.lower() in TABLE_SUFFIXES


def read_text_columns(name: str, content: bytes, sheet: str = "") -> tuple[list[Column], Grid]:
    grid = read_xlsx(content, sheet) if name.lower().endswith(".xlsx") else read_csv(content)
    content_lines = [line for line in grid.lines if not is_code_fence(line)]
    if not content_lines:
        raise Invalid(_("The file has no rows."))
    header, *lines = content_lines[find_header_index(content_lines[:SAMPLE_ROW_COUNT]) :]
    body = [line for line in strip_footer(lines, header) if line.cells != header.cells]
    units = detect_units(body[:SAMPLE_ROW_COUNT], header)
    body = body[1:] if units else body
    if len(body) > MAX_ROWS:
        raise build_size_error()

    kept_numbers = {line.number for line in [header, *body]}
    if skipped_numbers := [
        str(line.number) for line in grid.lines if line.number not in kept_numbers
    ]:
        skipped_text = ", ".join(skipped_numbers[:10]) + "…" * (len(skipped_numbers) > 10)
        grid.notes.append(_("Skipped as titles, units, totals or notes: row %s.") % skipped_text)
    grid.notes.extend(format_unit_note(name, unit) for name, unit in units.items())
    return build_columns(header, body), grid


def read_table(name: str, content: bytes, sheet: str = "") -> Rows:
    columns, grid = read_text_columns(name, content, sheet)
    decimal_marks = {
        mark
        for column in columns
        if len(column.number_candidates) == 1
        for mark in column.number_candidates
    }
    decimal_mark = (
        decimal_marks.pop()
        if len(decimal_marks) == 1
        else ""
        if decimal_marks
        else grid.decimal_mark
    )
    values = [column.infer_values(decimal_mark) for column in columns]
    notes = [*grid.notes, *filter(None, map(Column.build_note, columns, values, strict=False))]
    return Rows([column.name for column in columns], list(zip(*values, strict=True)), notes=notes)


def is_code_fence(line: Line) -> bool:
    """Return whether `line` is a Markdown code fence, as found around tables copied from a chat."""
    return len(line.cells) == 1 and line.cells[0].startswith(("```", "~~~"))


def detect_units(body: list[Line], header: Line) -> dict[str, str]:
    """Return {column name: unit} if `body[0]` has only short labels above numeric columns."""
    if len(body) < 2 or len(header.non_empty_cells) < 2 or len(body[0].cells) > len(header.cells):
        return {}
    units = {}
    for index, cell in enumerate(body[0].cells):
        if cell.casefold() in NULL_MARKERS:
            continue
        cells_below = {
            value.casefold() for line in body[1:] for value in line.cells[index : index + 1]
        }
        non_blank_cells = cells_below - NULL_MARKERS
        if not (
            UNIT_NAME.fullmatch(cell)
            and non_blank_cells
            and all(map(NUMERIC_CELL.fullmatch, non_blank_cells))
        ):
            return {}
        units[header.cells[index]] = cell.strip("()[]（）")
    return units


def find_header_index(lines: list[Line]) -> int:
    """Return the index of the first row that is not a title or a label such as "Region: | East"."""
    max_width = max(len(line.non_empty_cells) for line in lines)
    for index, (line, next_line) in enumerate(pairwise([*lines, lines[-1]])):
        width = len(line.non_empty_cells)
        is_detached = next_line.number > line.number + 1 or line.non_empty_cells[0].endswith(
            (":", "：")
        )
        if width == max_width or (width > 1 and 2 * width >= max_width and not is_detached):
            return index
    raise AssertionError("The widest row always qualifies.")


def strip_footer(lines: list[Line], header: Line) -> list[Line]:
    """Return `lines` without a final totals row or single-cell rows that follow a blank row."""
    end = len(lines)
    for index in range(len(lines) - 1, 0, -1):
        cells = lines[index].non_empty_cells
        if len(cells) > 1 or len(header.non_empty_cells) == 1 or DATA_VALUE.fullmatch(cells[0]):
            break
        if lines[index].number > lines[index - 1].number + 1:
            end = index
    if end > 1 and TOTAL_LABEL.fullmatch(lines[end - 1].non_empty_cells[0]):
        end -= 1
    return lines[:end]


def build_columns(header: Line, body: list[Line]) -> list[Column]:
    if any(map(DATA_VALUE.fullmatch, header.cells)):
        message = _("Row %d contains values instead of column names. Add a header row.")
        raise Invalid(message % header.number)
    columns: dict[str, Column] = {}
    row_numbers = [line.number for line in body]
    for index in range(max(len(line.cells) for line in [header, *body])):
        title, *cells = (
            line.cells[index] if index < len(line.cells) else "" for line in [header, *body]
        )
        if not title and not any(cells):
            continue
        if not title and columns:  # The first column often has row labels and no header.
            message = _(
                "Row %(row)d has a value in column %(column)d, which has no name in row "
                "%(header)d. Name the column, or quote cells that contain the separator."
            )
            row = next(line.number for line, cell in zip(body, cells, strict=True) if cell)
            raise Invalid(message % {"row": row, "column": index + 1, "header": header.number})
        name = " ".join(title.split())[:MAX_NAME_LENGTH] or "label"
        while name in columns:
            name += f"_{index + 1}"
        columns[name] = Column(name, cells, row_numbers)
    return list(columns.values())
