"""Read one sheet of an XLSX file as numbered rows of text."""

import re
from io import BytesIO
from typing import Any
from xml.etree.ElementTree import fromstring
from xml.parsers.expat import ParserCreate
from zipfile import ZipFile

from django.utils.translation import gettext as _
lazy from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from agentplatform.core.error_messages import format_name_suggestions, match_name
from tools_app.documents.spreadsheets import EXCEL_DIGITS
from tools_app.exceptions import Invalid
from tools_app.files.file_validation import check_unpacked_size, convert_parser_errors
from tools_app.files.grid_reader import Grid, build_lines, check_size
from tools_app.json_values import to_json_value

MAX_LISTED_SHEETS = 12

Position = tuple[int, int]  # (row, column), both 1-based.


def read_xlsx(content: bytes, sheet_name: str = "") -> Grid:
    """Read the sheet `sheet_name`, or by default the first visible sheet that contains a table."""
    with convert_parser_errors():
        check_unpacked_size(content)
        archive = ZipFile(BytesIO(content))
        workbook = CalamineWorkbook.from_filelike(BytesIO(content))
        visible_names = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        ][:MAX_LISTED_SHEETS]
        matched_name = match_name(sheet_name, workbook.sheet_names)
        if sheet_name and not matched_name:
            raise Invalid(
                _("There is no such sheet.")
                + f" {format_name_suggestions(sheet_name, visible_names)}"
            )
        for name in (candidate_names := [matched_name] if matched_name else visible_names):
            padding = scan_sheet(archive, name)
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            lines = build_lines(
                [
                    format_cell(cell, padding.get((row_number, column_number), 0))
                    for column_number, cell in enumerate(row, 1)
                ]
                for row_number, row in enumerate(sheet.to_python(skip_empty_area=False), 1)
            )
            if (
                len(lines) > 2
                or (len(lines) == 2 and len(lines[1].non_empty_cells) > 1)
                or len(candidate_names) == 1
            ):
                note = _("This is the sheet “%(read)s”. Not read: %(others)s.")
                others = ", ".join(other for other in visible_names if other != name)
                return Grid(lines, ".", [note % {"read": name, "others": others}] * bool(others))
    raise Invalid(_("No sheet has a header row followed by data rows."))


def format_cell(cell: Any, width: int) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, int | float):
        # Round to Excel's display precision: 0.3, not 0.30000000000000004.
        return f"{cell:.{EXCEL_DIGITS}G}".zfill(width)
    return str(to_json_value(cell))


def scan_sheet(archive: ZipFile, sheet_name: str) -> dict[Position, int]:
    """Check the sheet's dimensions, and return the display width of each zero-padded cell.

    calamine reports neither. It allocates the full bounding rectangle of the values, so two cells
    in opposite corners would exhaust the process's memory.
    """
    widths, padding = get_padding_widths(archive), {}
    row = column = height = width = 0
    style = ""

    def handle_start_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column, height, width, style
        match tag.rpartition(":")[2]:
            case "row":
                row, column = int(attributes.get("r", row + 1)), 0
            case "c":
                row, column = (
                    parse_cell_reference(attributes["r"])
                    if "r" in attributes
                    else (row, column + 1)
                )
                style = attributes.get("s", "")
            case "v" | "is":
                if row > height or column > width:
                    height, width = max(height, row), max(width, column)
                    check_size(height, width)
                if style in widths:
                    padding[row, column] = widths[style]

    parser = ParserCreate()
    parser.StartElementHandler = handle_start_element
    parser.ParseFile(archive.open(get_sheet_path(archive, sheet_name)))
    return padding


def parse_cell_reference(reference: str) -> Position:
    column_name, column = reference.rstrip("0123456789"), 0
    for character in column_name.upper():
        column = column * 26 + ord(character) - ord("A") + 1
    return int(reference[len(column_name) :]), column


def get_sheet_path(archive: ZipFile, sheet_name: str) -> str:
    sheets = fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    (entry,) = (element for element in sheets if element.get("name") == sheet_name)
    (relationship_id,) = (value for key, value in entry.items() if key.endswith("}id"))
    relationships = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    (target,) = (
        element.attrib["Target"]
        for element in relationships
        if element.get("Id") == relationship_id
    )
    return "xl/" + target.removeprefix("/").removeprefix("xl/")


def get_padding_widths(archive: ZipFile) -> dict[str, int]:
    """Map the index of each style with a format like 00000 (postcodes, staff ids) to its width."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = fromstring(archive.read("xl/styles.xml"))
    widths = {
        element.get("numFmtId"): len(code)
        for element in styles.iterfind("{*}numFmts/{*}numFmt")
        if re.fullmatch("0{2,30}", code := element.get("formatCode", ""))
    }
    format_ids = (element.get("numFmtId") for element in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(index): widths[key] for index, key in enumerate(format_ids) if key in widths}
