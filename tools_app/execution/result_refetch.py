"""Reads all rows of a result, for tools that must not treat a truncated result as complete."""

from collections.abc import Iterator
from dataclasses import replace
from inspect import iscoroutinefunction
from itertools import islice
from typing import Any

from django.utils.translation import gettext as _

from tools_app.access.caller import Caller, RefetchOptions
from tools_app.exceptions import Invalid
from tools_app.execution.catalog import authorize_tool
from tools_app.json_values import from_json_value
from tools_app.models import Result

MAX_ROWS = 100_000


def iter_all_rows(
    caller: Caller, result: Result, first: int | None = None, *, with_addresses: bool = False
) -> Iterator[list[Any]]:
    """Yield the typed rows of `result`, at most `first` if it is set.

    A truncated result is refetched in batches, under the caller's current permissions.
    `with_addresses` appends each row's hidden email addresses, in the order of `result.recipients`.
    """
    needs_refetch = result.truncated and (first is None or first > len(result.rows))
    rows = refetch_rows(caller, result, first) if needs_refetch else iter_stored_rows(result)
    column_count = None if with_addresses else len(result.columns)
    for row_count, row in enumerate(islice(rows, first), 1):
        if row_count > MAX_ROWS:
            raise make_too_many_rows_error()
        yield row[:column_count]


def iter_stored_rows(result: Result) -> Iterator[list[Any]]:
    for index, row in enumerate(result.rows):
        addresses = (column[index] for _name, column in result.recipients)
        yield [*map(from_json_value, row, result.kinds, strict=False), *addresses]


def refetch_rows(caller: Caller, result: Result, first: int | None) -> Iterator[list[Any]]:
    original_call: Any = result.recipe
    limits = (first, original_call["arguments"].get("limit"), result.total)
    if min((int(limit) for limit in limits if limit), default=0) > MAX_ROWS:
        raise make_too_many_rows_error()
    spec = authorize_tool(caller, original_call["tool"]).spec
    max_rows = min(first or MAX_ROWS + 1, MAX_ROWS + 1)
    refetch_caller = replace(caller, refetch=RefetchOptions(result.created_at, max_rows))
    # Rerunning a tool that has effects would bypass its approval.
    can_rerun = spec.read_only and not iscoroutinefunction(spec.function)
    rows = (
        spec.function(**spec.bind_arguments(refetch_caller, original_call["arguments"]))
        if can_rerun
        else None
    )
    expected_columns = result.columns, [name for name, _addresses in result.recipients]
    if rows is None or rows.truncated or (rows.columns, rows.recipient_columns) != expected_columns:
        raise Invalid(_("The result is truncated and cannot be refetched. Run the query again."))
    yield from rows.rows


def make_too_many_rows_error() -> Invalid:
    return Invalid(
        _("The result exceeds %s rows. Add a filter, or set “first” to a limit.") % f"{MAX_ROWS:,}"
    )
