"""Compare a tool call's rows or effect with the reference call's, ignoring representation."""

import json  # Needed for sort_keys, which pydantic_core lacks.
from collections import Counter
from decimal import Decimal, InvalidOperation
from itertools import islice, product
from typing import Any

from tools_app.mail.models import EmailBatch
from tools_app.models import ToolCall

Table = list[list[Any]]

# Limits the search: many identical columns can have millions of possible pairings.
MAX_COLUMN_PAIRINGS = 1000


def normalize_value(value: Any) -> Any:
    """Return a hashable form of value, with numbers and numeric strings rounded to two decimals."""
    if isinstance(value, dict | list):
        return json.dumps(value, sort_keys=True).encode()
    try:
        number = round(Decimal(str(value)), 2)
    except InvalidOperation:
        return value
    return number if number.is_finite() else value


def get_normalized_columns(rows: Table) -> Table:
    return [list(map(normalize_value, column)) for column in zip(*rows, strict=True)]


def are_rows_equivalent(expected: Table, actual: Table, *, in_order: bool) -> bool:
    """Compare rows by value, ignoring column names, column order and extra columns in actual."""
    if len(expected) != len(actual):
        return False
    collect: Any = list if in_order else Counter
    expected_columns = get_normalized_columns(expected)
    actual_columns = get_normalized_columns(actual)
    candidates = [
        [column for column in actual_columns if collect(column) == collect(expected_column)]
        for expected_column in expected_columns
    ]
    expected_rows = collect(zip(*expected_columns, strict=True))
    pairings = islice(product(*candidates), MAX_COLUMN_PAIRINGS)
    return any(collect(zip(*pairing, strict=True)) == expected_rows for pairing in pairings)


def summarize_email_batch(call: ToolCall) -> tuple[Any, ...]:
    batch = EmailBatch.objects.get(pk=(call.effect or {})["mailing"])
    email_addresses = sorted(batch.letters.values_list("address", flat=True))
    return batch.template_id, email_addresses, batch.cc, batch.reply_to


def are_effects_equivalent(reference: ToolCall, call: ToolCall) -> bool:
    if call.tool != reference.tool:
        return False
    if call.tool == "send_email":  # Its arguments contain a result id, which differs in every run.
        return summarize_email_batch(call) == summarize_email_batch(reference)
    # Prefer the prepared effect's values, which include defaults and normalized spelling.
    expected, actual = (
        tool_call.arguments | (tool_call.effect or {}) for tool_call in (reference, call)
    )
    return all(
        normalize_value(actual.get(key)) == normalize_value(expected[key])
        for key in reference.arguments
    )
