"""Run a read-only operation, which returns one record or a paginated list."""

import time
from typing import Any

from django.utils.translation import gettext as _

from tools_app.access.caller import Caller, DataPermission
from tools_app.access.user_attributes import get_user_attributes
from tools_app.definitions.rows import Rows
from tools_app.exceptions import ToolError
from tools_app.http.client import call_api, get_deadline
from tools_app.http.models import ArgumentSource, Operation
from tools_app.http.pagination import PageIterator
from tools_app.http.request_builder import ArgumentValues, build_argument_values, build_request
from tools_app.http.response_extraction import extract_record, parse_field_list

MAX_PAGES = 100
MAX_COLUMNS = 200
# Limits for an export or a mail merge, which refetches a truncated result in full.
MAX_REFETCH_PAGES, REFETCH_TIMEOUT_SECONDS = 5000, 120


def run_read_operation(operation: Operation, caller: Caller, arguments: dict[str, Any]) -> Any:
    values, notes = build_argument_values(operation, caller, arguments)
    caller.read_log.permissions.update(get_used_permissions(operation, caller))
    if operation.rows_at:
        rows = read_list(operation, caller, values)
        rows.notes += notes
        return rows
    request = build_request(operation, values)
    response = call_api(operation.connection, request, get_deadline(operation), retry=True)
    if isinstance(response.data, list):
        raise ToolError(_("The response is a list. An administrator must set “list is at” to @."))
    record = extract_record(response.data, parse_field_list(operation.fields))
    return record | ({"_notes": notes} if notes else {})


def get_used_permissions(operation: Operation, caller: Caller) -> list[DataPermission]:
    """Return permissions for the tool grant and for each attribute value that filtered the data."""
    origin = f"tool:{operation.name}"
    attribute_names = {
        argument.value
        for argument in operation.arguments.all()
        if argument.source == ArgumentSource.ATTRIBUTE
    }
    attributes = get_user_attributes(caller.user) if attribute_names else {}
    permissions = [
        DataPermission(origin, name, row_filter=value)
        for name in attribute_names
        for value in attributes.get(name, ())
    ]
    return [DataPermission(origin), *permissions]


def read_list(operation: Operation, caller: Caller, values: ArgumentValues) -> Rows:
    if refetch := caller.refetch:
        max_rows = refetch.max_rows
        pages = PageIterator(
            operation, values, time.monotonic() + REFETCH_TIMEOUT_SECONDS, MAX_REFETCH_PAGES
        )
    else:
        max_rows = operation.max_rows
        pages = PageIterator(operation, values, get_deadline(operation), MAX_PAGES)
    fields = parse_field_list(operation.fields)
    records: list[dict[str, Any]] = []
    for items in pages:
        records += (extract_record(item, fields) for item in items[: max_rows + 1 - len(records)])
        if len(records) > max_rows:  # One extra row proves that the result is truncated.
            break

    labels = [label for label, _expression in fields if label]
    columns = list(
        dict.fromkeys([*labels, *(name for record in records[:max_rows] for name in record)])
    )
    if len(columns) > MAX_COLUMNS:
        raise ToolError(_("The response has too many fields. An administrator must select fewer."))
    rows = [[record.get(name) for name in columns] for record in records[:max_rows]]
    has_larger_total = (pages.total or 0) > len(rows)
    is_truncated = has_larger_total or len(records) > max_rows or not pages.is_complete
    return Rows(
        columns,
        rows,
        total=pages.total if has_larger_total else None,
        truncated=is_truncated and not (refetch and len(rows) == max_rows),
        is_total_unknown=is_truncated and not has_larger_total,
        notes=[pages.warning] if pages.warning else [],
    )
