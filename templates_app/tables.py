"""The template variables `rows` (a list of dicts) and `table` (those rows as HTML or text)."""

from copy import deepcopy
from datetime import datetime, time
from decimal import Decimal
from functools import cache, partial
from typing import Any

from django.utils.formats import localize
from django.utils.html import format_html, format_html_join

from templates_app.engine import StrictContext

ROWS_VARIABLE, TABLE_VARIABLE = "rows", "table"
# The key under which the table's column names are stored. It contains a space, so no template can
# reference it.
HEADINGS_KEY = "table columns"
CELL_STYLE = "padding: 5px 10px; border-bottom: 1px solid #d5d9e0; text-align: "
# Email clients strip stylesheets, so emails use inline styles. PDFs use a stylesheet, because
# parsing a style attribute on every cell is slow.
STYLESHEET = "".join(f"table.rows .{side} {{ {CELL_STYLE}{side} }}" for side in ("left", "right"))


def build_context(data: dict[str, Any], *, is_html: bool, is_email: bool = True) -> StrictContext:
    # Copy containers: a template can call `rows.pop`, which must not affect the other parts.
    values = {k: deepcopy(v) if isinstance(v, dict | list) else v for k, v in data.items()}
    rows = data.get(ROWS_VARIABLE)
    if isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
        headings = data.get(HEADINGS_KEY) or list(dict.fromkeys(key for row in rows for key in row))
        render_table = (
            partial(render_html_table, is_email=is_email) if is_html else render_text_table
        )
        values[TABLE_VARIABLE] = cache(partial(render_table, headings, rows))
    return StrictContext(values, autoescape=is_html)


def format_cell(cell: Any) -> str:
    if isinstance(cell, Decimal):
        return f"{cell:,f}"
    if isinstance(cell, datetime) and cell.time() == time.min:
        cell = cell.date()  # Many databases store a date as a datetime at midnight.
    return "" if cell is None else str(localize(cell, use_l10n=False))


def render_html_table(headings: list[str], rows: list[dict[str, Any]], *, is_email: bool) -> str:
    alignments = {
        name: "right"
        if any(isinstance(row.get(name), int | float | Decimal) for row in rows)
        else "left"
        for name in headings
    }
    attribute = f'style="{CELL_STYLE}{{1}}"' if is_email else 'class="{1}"'

    def render_row(tag: str, texts: dict[str, str]) -> tuple[str]:
        cells = ((tag, alignments[name], text) for name, text in texts.items())
        return (format_html_join("", "<{0} " + attribute + ">{2}</{0}>", cells),)

    head = render_row("th", {name: name.replace("_", "\u00a0") for name in headings})
    body = (
        render_row("td", {name: format_cell(row.get(name)) for name in headings}) for row in rows
    )
    return format_html(
        '{}<table class="rows" style="border-collapse: collapse; width: 100%">'
        "<thead><tr>{}</tr></thead><tbody>{}</tbody></table>",
        "" if is_email else format_html("<style>{}</style>", STYLESHEET),
        *head,
        format_html_join("", "<tr>{}</tr>", body),
    )


def render_text_table(headings: list[str], rows: list[dict[str, Any]]) -> str:
    lines = (" | ".join(format_cell(row.get(name)) for name in headings) for row in rows)
    return "\n".join([" | ".join(headings), *lines])
