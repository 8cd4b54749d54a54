"""`Grid`, a list of numbered text rows, and the CSV reader that produces one."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from io import StringIO
from typing import NamedTuple

from django.utils.translation import gettext as _

from tools_app.exceptions import Invalid
from tools_app.execution.result_refetch import MAX_ROWS
from tools_app.files.encodings import decode_text

MAX_COLUMNS = 200
MAX_CELLS = 2_000_000
SAMPLE_ROW_COUNT = 50  # Leading rows used to detect the delimiter and the header.
SAMPLE_LENGTH = 200_000
DELIMITERS = ",;\t|"


class Line(NamedTuple):
    number: int  # 1-based, as in a spreadsheet program.
    cells: list[str]

    @property
    def non_empty_cells(self) -> list[str]:
        return [cell for cell in self.cells if cell]


@dataclass
class Grid:
    lines: list[Line]  # Empty rows are omitted.
    decimal_mark: str  # The likely decimal mark, or "" if the file format implies none.
    notes: list[str] = field(default_factory=list)


def read_csv(content: bytes) -> Grid:
    text, note = decode_text(content)
    if declared := re.match(r'"?sep=(.)"?\r?\n', text):
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = detect_delimiter(text)
    lines = build_lines(parse_csv_rows(text, delimiter))
    return Grid(lines, "." if delimiter == "," else "", [note] if note else [])


def parse_csv_rows(text: str, delimiter: str) -> Iterator[list[str]]:
    """Yield rows in strict mode: otherwise an unclosed quote would absorb all following rows."""
    source, row_count = StringIO(text, newline=""), 0
    try:
        for row in csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True):
            row_count += 1
            yield row
    except csv.Error:
        message = _("Row %d has a stray quotation mark, or a cell that is too long.")
        raise Invalid(message % (row_count + 1)) from None


def detect_delimiter(text: str) -> str:
    """Return the delimiter that splits the most rows into the same number of cells."""
    outside_quotes = re.sub(r'"[^"]*"', "x", text[:SAMPLE_LENGTH])
    sample = list(filter(str.strip, outside_quotes.splitlines()))[:SAMPLE_ROW_COUNT]

    def score_delimiter(delimiter: str) -> int:
        widths = Counter(line.count(delimiter) + 1 for line in sample)
        best = max((count for width, count in widths.items() if width > 1), default=0)
        return best if 2 * best > widths[1] else 0

    scores = {delimiter: score_delimiter(delimiter) for delimiter in DELIMITERS}
    first, second, *_others = sorted(scores, key=scores.__getitem__, reverse=True)
    if scores[first] == scores[second] > 0:
        message = _("Either %(one)r or %(other)r could separate the columns. Save it as XLSX.")
        raise Invalid(message % {"one": first, "other": second})
    return first


def build_lines(rows: Iterable[list[str]]) -> list[Line]:
    lines: list[Line] = []
    width = 0
    for number, row in enumerate(rows, 1):
        if any(row) and any(cells := [cell.strip() for cell in row]):
            while not cells[-1]:
                cells.pop()
            lines.append(Line(number, cells))
            width = max(width, len(cells))
            check_size(len(lines), width)
    return lines


def check_size(height: int, width: int) -> None:
    if height > MAX_ROWS + SAMPLE_ROW_COUNT or width > MAX_COLUMNS or height * width > MAX_CELLS:
        raise build_size_error()


def build_size_error() -> Invalid:
    return Invalid(
        _("The limit is %(rows)s rows, %(columns)d columns and %(cells)s cells. Split the table.")
        % {"rows": f"{MAX_ROWS:,}", "columns": MAX_COLUMNS, "cells": f"{MAX_CELLS:,}"}
    )
