"""Builds and loads stored results, and formats their previews for the model."""

from typing import Any

from django.utils.translation import gettext as _
from pydantic_core import to_json

from agentplatform.core.db.compiled_queries import build_instance
from agentplatform.core.error_messages import format_name_suggestions, match_name
from tools_app.access.caller import Caller
from tools_app.access.provenance import WITHHELD_MESSAGE, AccessChecker, serialize_provenance
from tools_app.definitions.rows import Rows, is_empty_result
from tools_app.exceptions import Denied, Invalid
from tools_app.json_values import sanitize_text, to_json_value
from tools_app.models import Result, ToolCall

FULL_PREVIEW_MAX_ROWS = 20
PARTIAL_PREVIEW_ROWS = 10
MAX_PREVIEW_CELL_LENGTH = 200
EMPTY_RESULT_ADVICE = (
    "Nothing matched. If a value is misspelled, or the user did not ask for one of the "
    "conditions, reply with only the corrected tool call. Otherwise say that none was found."
)


def build_result(caller: Caller, call: ToolCall, rows: Rows) -> Result:
    """Return an unsaved Result for `rows`."""
    column_count, cells = len(rows.columns), [list(map(to_json_value, row)) for row in rows.rows]
    return build_instance(
        Result,
        owner=caller.user,
        columns=to_json_value(rows.columns),
        kinds=rows.infer_column_types(),
        rows=[row[:column_count] for row in cells],
        total=None if rows.is_total_unknown else rows.total or len(cells),
        truncated=rows.truncated,
        notes=to_json_value(rows.notes),
        sql=sanitize_text(caller.read_log.display_sql),
        description=sanitize_text(caller.read_log.description),
        verified_question=caller.read_log.verified_question,
        recipients=[
            [name, [row[index] for row in cells]]
            for index, name in enumerate(rows.recipient_columns, column_count)
        ],
        recipe={"tool": call.tool, "arguments": call.arguments} if rows.truncated else None,
        provenance=serialize_provenance(caller.read_log.permissions),
        created_at=call.created_at,
    )


def find_column(columns: list[str], name: str) -> str | None:
    """Return the column that matches `name`, or else the only one that ends in `.{name}`."""
    suffix_matches = [
        column for column in columns if column.casefold().endswith(f".{name.casefold()}")
    ]
    return match_name(name, columns) or (suffix_matches[0] if len(suffix_matches) == 1 else None)


def get_column(columns: list[str], name: str) -> str:
    if column := find_column(columns, name):
        return column
    raise Invalid(
        _("The result has no column “%s”.") % name + " " + format_name_suggestions(name, columns)
    )


def load_result(caller: Caller, result_id: str) -> Result:
    """Load a result that `caller` owns. The current call inherits the result's provenance."""
    result = Result.objects.filter(pk=result_id, owner=caller.user).first()
    if result is None:
        raise Invalid(
            _("There is no result “%s”. Run a query first, then pass the id that it returns.")
            % result_id[:40]
        )
    if not AccessChecker(caller.user).can_read(result.provenance):
        raise Denied(str(WITHHELD_MESSAGE))
    caller.read_log.inherit_provenance(result.provenance)
    return result


def format_preview(result: Result, max_length: int) -> str:
    """Return the result's id, its total row count and the leading rows that fit in `max_length`."""
    lines = [format_data_line(result.columns)]
    remaining_length = max_length - len(lines[0]) - sum(map(len, result.notes)) - 250
    for row in (
        result.rows
        if len(result.rows) <= FULL_PREVIEW_MAX_ROWS
        else result.rows[:PARTIAL_PREVIEW_ROWS]
    ):
        line = format_data_line(list(map(truncate_cell, row)))
        remaining_length -= len(line) + 1
        if remaining_length < 0:
            break
        lines.append(line)

    total = "unknown" if result.total is None else result.total
    # Beside one row, a small model would take `total=1` for the answer.
    summary = f"result={result.id} rows={len(result.rows)}" + f" total={total}" * (total != 1)
    notes = list(result.notes)
    if result.truncated:
        notes.append("The row cap cut this result; other tools read all of it or refuse.")
    if result.sql and is_empty_result(result.rows):
        notes.append(EMPTY_RESULT_ADVICE)
    if len(lines) - 1 < len(result.rows):
        notes.append(f"You see the first {len(lines) - 1} rows; the user sees them all.")
    return "\n".join([summary, *notes, "<data>", *lines, "</data>"])


def truncate_cell(cell: Any) -> Any:
    text = to_json(cell).decode() if type(cell) in (dict, list) else cell
    if isinstance(text, str) and len(text) > MAX_PREVIEW_CELL_LENGTH:
        return text[:MAX_PREVIEW_CELL_LENGTH] + "…"
    return cell


def format_data_line(cells: list[Any]) -> str:
    # Escape "</", so that a cell cannot close the enclosing <data> block.
    return to_json(cells).decode().replace("</", "<\\/")


DATA_BLOCK_START = "\n<data>\n"
MAX_UPSTREAM_ERROR_LENGTH = 600


def append_upstream_error(message: str, upstream_text: str) -> str:
    """Append `upstream_text`. The audit log omits it, because it could contain row data."""
    data_line = format_data_line([upstream_text[:MAX_UPSTREAM_ERROR_LENGTH]])
    return f"{message}{DATA_BLOCK_START}{data_line}\n</data>"


def strip_upstream_error(message: str) -> str:
    return message.partition(DATA_BLOCK_START)[0]
