"""Convert a text column to numbers or dates if every cell parses. Otherwise it stays text."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property, partial
from typing import Any

from django.utils.translation import gettext as _

from tools_app.documents.spreadsheets import EXCEL_DIGITS
from tools_app.exceptions import Invalid
from tools_app.files import dates

ParsedCells = dict[str, Any]  # Maps each distinct cell's text to its parsed value.

SAMPLE_SIZE = 1000
# These mean null only in numeric and date columns. In a text column, NA may be Namibia.
NULL_MARKERS = {"", "-", "–", "—", "n/a", "na", "#n/a", "null", "none", "nan", "#div/0!", "#value!"}
UNIT_SYMBOL = re.compile(r"^(-?)([$€£¥￥]) ?|[ \xa0]?([$€£%元])$")
# Keyed by decimal mark. A leading zero or plus sign does not match, because it indicates a
# postcode, id or phone number.
NUMBER_PATTERNS = {
    mark: re.compile(
        rf"(-?(?:0|[1-9]\d*|[1-9]\d{{0,2}}([{group}'’ \xa0\u202f])\d{{3}}(?:\2\d{{3}})*))"
        rf"(?:[{mark}](\d+))?([Ee]-\d\d?|[Ee]\+0\d)?",
        re.ASCII,
    )
    for mark, group in [(".", ","), (",", ".")]
}
FULLWIDTH_TO_ASCII = str.maketrans("０１２３４５６７８９．，－−", "0123456789.,--")
ACCOUNTING_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
ROUNDED_BY_EXCEL = re.compile(r"\d([.,]\d+)?E\+[1-9]\d")


@dataclass
class Column:
    name: str
    cells: list[str]
    row_numbers: list[int]

    @cached_property
    def distinct_cells(self) -> list[str]:
        return [cell for cell in dict.fromkeys(self.cells) if cell.casefold() not in NULL_MARKERS]

    @cached_property
    def unit(self) -> str:
        """The currency or percent sign that all cells share, or ""."""
        if not (self.distinct_cells and UNIT_SYMBOL.search(self.distinct_cells[0])):
            return ""
        units = {
            match and (match[2] or match[3])
            for match in map(UNIT_SYMBOL.search, self.distinct_cells)
        }
        return (units.pop() or "") if len(units) == 1 else ""

    @cached_property
    def number_candidates(self) -> dict[str, ParsedCells]:
        """The parsed cells for each decimal mark with which every cell is a number."""
        candidates = {
            mark: self.parse_cells(partial(parse_number, mark, self.unit))
            for mark in NUMBER_PATTERNS
        }
        return {mark: parsed for mark, parsed in candidates.items() if parsed}

    @cached_property
    def date_candidates(self) -> list[ParsedCells]:
        """The parsed cells for each date pattern that every cell matches."""
        return list(
            filter(
                None,
                (
                    self.parse_cells(partial(dates.parse_date, pattern))
                    for pattern in dates.DATE_PATTERNS
                ),
            )
        )

    def has_serial_dates(self, numbers: ParsedCells) -> bool:
        has_date_name = dates.DATE_COLUMN_NAME.search(self.name) and not self.unit
        return bool(has_date_name) and all(
            int(days) in dates.SERIAL_RANGE for days in numbers.values()
        )

    def parse_cells(self, convert: Callable[[str], Any]) -> ParsedCells:
        try:
            return {cell: convert(cell) for cell in self.distinct_cells}
        except ValueError:
            return {}

    def reject_rounded_numbers(self) -> None:
        if rounded := next(filter(ROUNDED_BY_EXCEL.fullmatch, self.distinct_cells), None):
            reason = _("is a long number that Excel has rounded. Enter the column again as text.")
            raise Invalid(self.format_cell_message(rounded, reason))

    def infer_values(self, decimal_mark: str) -> list[Any]:
        self.reject_rounded_numbers()
        if self.number_candidates:
            reason = _("could have decimals or thousands. Save the file as XLSX.")
            parsed = self.number_candidates.get(decimal_mark) or self.require_unambiguous(
                list(self.number_candidates.values()), reason
            )
            if self.has_serial_dates(parsed):
                parsed = {cell: dates.convert_serial_date(days) for cell, days in parsed.items()}
        elif self.date_candidates:
            reason = _("could have the day or the month first. Write dates as 2030-12-31.")
            parsed = self.require_unambiguous(self.date_candidates, reason)
        else:
            return [cell or None for cell in self.cells]
        return list(map(unify_types(parsed).get, self.cells))

    def build_note(self, values: list[Any]) -> str:
        """Return a note on a removed unit, converted serial dates or numbers left as text."""
        if self.number_candidates:
            if isinstance(next(filter(None, values), None), date):
                return _("“%s” contains Excel serial numbers, and is read as dates.") % self.name
            return self.unit and format_unit_note(self.name, self.unit)
        sample = self.distinct_cells[:SAMPLE_SIZE]
        non_numeric = [cell for cell in sample if not re.fullmatch(r"[-\d.,]+", cell)]
        if not 0 < 2 * len(non_numeric) < len(sample) or non_numeric[0] not in values:
            return ""
        return self.format_cell_message(
            non_numeric[0], _("is not a number or date, so the column is read as text.")
        )

    def require_unambiguous(self, candidates: list[ParsedCells], reason: str) -> ParsedCells:
        for cell, value in candidates[0].items():
            if value != candidates[-1][cell]:
                raise Invalid(self.format_cell_message(cell, reason))
        return candidates[0]

    def format_cell_message(self, cell: str, reason: str) -> str:
        """Identify `cell` by row and column, not by value, because tool errors are audited."""
        parameters = {
            "row": self.row_numbers[self.cells.index(cell)],
            "name": self.name,
            "cause": reason,
        }
        return _("In row %(row)d, “%(name)s” %(cause)s") % parameters


def format_unit_note(name: str, unit: str) -> str:
    return _("“%(name)s” is in %(unit)s.") % {"name": name, "unit": unit}


def parse_number(decimal_mark: str, unit: str, cell: str) -> int | Decimal:
    cell = cell.translate(FULLWIDTH_TO_ASCII)
    if negative := ACCOUNTING_NEGATIVE.fullmatch(cell):
        cell = f"-{negative[1] or negative[2]}"
    if not (
        match := NUMBER_PATTERNS[decimal_mark].fullmatch(
            UNIT_SYMBOL.sub(r"\1", cell) if unit else cell
        )
    ):
        raise ValueError
    integer_part, group_separator, fraction, exponent = match.groups("")
    integer_part = integer_part.replace(group_separator, "")
    # More than EXCEL_DIGITS digits indicates an id, and 612 345 678 may be a phone number.
    if len(integer_part.lstrip("-")) > EXCEL_DIGITS or (
        group_separator == " " and len(integer_part) > 8 and not fraction
    ):
        raise ValueError
    return (
        Decimal(f"{integer_part}.{fraction}{exponent}")
        if fraction or exponent
        else int(integer_part)
    )


def unify_types(parsed: ParsedCells) -> ParsedCells:
    types = set(map(type, parsed.values()))
    if types == {int, Decimal}:
        return {cell: Decimal(value) for cell, value in parsed.items()}
    if types == {date, datetime}:
        return {cell: datetime.fromisoformat(str(value)) for cell, value in parsed.items()}
    return parsed
