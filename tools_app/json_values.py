"""Converts values to JSON that the model, the browser and every database interpret identically."""

import math
import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, Literal

from django.utils.translation import gettext as _
from pydantic_core import to_jsonable_python

from tools_app.exceptions import Invalid

ValueType = Literal["text", "integer", "decimal", "float", "boolean", "date", "datetime", "other"]

MAX_EXACT_INTEGER = 2**53 - 1  # JavaScript rounds larger integers.
MAX_DEPTH = 30
INVALID_CHARACTER_PATTERN = re.compile("[\x00\ud800-\udfff]")
VALUE_TYPES: dict[type, ValueType] = {
    str: "text",
    bool: "boolean",
    int: "integer",
    Decimal: "decimal",
    float: "float",
    datetime: "datetime",
    date: "date",
}


def sanitize_text(text: str) -> str:
    return text if text.isprintable() else INVALID_CHARACTER_PATTERN.sub("\ufffd", text)


def to_json_value(value: Any, depth: int = 0) -> Any:
    # Fast path: most cells are str, and each case below costs a function call.
    if type(value) is str:
        return sanitize_text(value)
    match value:
        case None | bool():
            return value
        case Enum():
            return to_json_value(value.value, depth)
        case str():
            return sanitize_text(value)
        case int():
            return value if abs(value) <= MAX_EXACT_INTEGER else str(value)
        case float():
            return value if math.isfinite(value) else str(Decimal(value))
        case Decimal():
            return f"{value:f}"
        case datetime():
            return value.isoformat(sep=" ")
        case date() | time():
            return value.isoformat()
        case timedelta():
            return format_duration(value)
        case bytes() | bytearray() | memoryview():
            return f"[{len(value)} bytes]"
    if depth >= MAX_DEPTH:
        raise Invalid(_("The data is nested more than %d levels deep.") % MAX_DEPTH)
    if isinstance(value, dict):
        return {
            sanitize_text(str(key)): to_json_value(item, depth + 1) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [to_json_value(item, depth + 1) for item in value]
    return to_json_value(to_jsonable_python(value, fallback=str), depth + 1)


def format_duration(delta: timedelta) -> str:
    hours, remainder = divmod(abs(delta), timedelta(hours=1))
    return f"{'-' * (delta < timedelta())}{hours:02}{str(remainder)[1:]}"


def from_json_value(value: Any, value_type: ValueType) -> Any:
    """Reverse `to_json_value` for a cell, so that it compares and formats as a number or date."""
    parsers: dict[ValueType, Any] = {
        "integer": int,
        "decimal": Decimal,
        "date": date.fromisoformat,
        "datetime": datetime.fromisoformat,
    }
    try:
        return (
            parsers[value_type](value)
            if isinstance(value, str) and value_type in parsers
            else value
        )
    except ValueError, ArithmeticError:
        return value  # For example, the date "infinity" or a masked cell.


def format_truncated_list(items: Sequence[object], max_count: int, total: int | None = None) -> str:
    """Format `items` as `a, b, c (+4)`. Pass `total` if `items` is only a prefix of the list."""
    omitted_count = (len(items) if total is None else total) - max_count
    return ", ".join(map(str, items[:max_count])) + (
        f" (+{omitted_count})" if omitted_count > 0 else ""
    )
