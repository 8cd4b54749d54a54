"""Converts the values in filters to their columns' types. Dates are in `date_ranges`."""

import math
import re
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.utils.translation import gettext as _
from pydantic import TypeAdapter

from agentplatform.core.error_messages import format_name_suggestions
from tools_app.database.column_types import NUMERIC_KINDS, ColumnInfo, require_known_type
from tools_app.exceptions import Invalid

MAX_TEXT_LENGTH = 2000
GROUPED_NUMBER_PATTERN = re.compile(r"-?[1-9]\d{0,2}((,\d{3}){2,}(\.\d+)?|,\d{3}\.\d+|,000)")
TIME_PATTERN = re.compile(r"([+-]?\d{1,6}):([0-5]\d)(:[0-5]\d(?:\.\d{1,6})?)?", re.ASCII)
MAX_TIME_HOURS = 838  # The limit of MySQL's TIME, which can hold a duration.
AMOUNT = r"[+-]?\d{1,6}(?:\.\d{1,6})?"
INTERVAL_UNITS = (
    "y(?:ea)?r",
    "mon(?:th)?",
    "week",
    "day",
    "h(?:ou)?r",
    "min(?:ute)?",
    "sec(?:ond)?",
)
INTERVAL_PATTERNS = [
    re.compile(pattern, re.ASCII | re.IGNORECASE)
    for pattern in (
        "(?=.)" + "".join(f"(?:{AMOUNT} ?{unit}s?(?: |$))?" for unit in INTERVAL_UNITS),
        "".join(f"(?:{AMOUNT} ?{unit}s? )?" for unit in INTERVAL_UNITS[:4]) + TIME_PATTERN.pattern,
        "P(?=.)"  # ISO 8601
        + "".join(rf"(?:\d{{1,6}}{unit})?" for unit in "YMWD")
        + r"(?:T(?=.)(?:\d{1,6}H)?(?:\d{1,6}M)?(?:\d{1,6}S)?)?",
    )
]
EXAMPLES = {"interval": "1 year 10 days, 45 minutes, 01:30:00", "time": "09:30, 09:30:15"}
EXAMPLES |= {"binary": "11f0a3c2"}
parse_boolean = TypeAdapter(bool).validate_python


def convert_value(column: ColumnInfo, value: Any) -> Any:
    """Return `value` as a parameter that can be compared with `column`, or raise `Invalid`."""
    require_known_type(column)
    try:
        if isinstance(value, dict | list) or len(str(value)) > MAX_TEXT_LENGTH:
            raise ValueError
        return parse_value(column, value)
    except ValueError, ArithmeticError:
        message = _("%(value)r is not a valid value for %(column)s, whose type is %(kind)s.") % {
            "value": str(value)[:40],
            "column": column.name,
            "kind": column.kind,
        }
        raise Invalid(f"{message} {format_value_hint(column, str(value))}".strip()) from None


def parse_value(column: ColumnInfo, value: Any) -> Any:
    text = str(value)
    match column.kind:
        case "integer" if isinstance(value, bool):
            return int(value)  # MySQL stores booleans as TINYINT or BIT.
        case kind if kind in NUMERIC_KINDS:
            return parse_number(text.strip(), kind)
        case "boolean":
            return parse_boolean(value)
        case "uuid":
            return UUID(text)
        case "text":
            return text.rstrip(" ") if column.storage == "padded" else text
        case "enum" if text in column.labels:
            return text
        case "bits" if re.fullmatch("[01]+", text) and column.length in (0, len(text)):
            return text
        case "binary":
            return bytes.fromhex(re.sub(r"^(0x|\\x)|-", "", text.strip()))
        case "time" if (match := TIME_PATTERN.fullmatch(text.strip())) and (
            abs(int(match[1])) <= MAX_TIME_HOURS
        ):
            return f"{match[1].removeprefix('+').zfill(2)}:{match[2]}{match[3] or ':00'}"
        case "interval":
            text = " ".join(text.upper().replace(",", " ").split())
            if any(pattern.fullmatch(text) for pattern in INTERVAL_PATTERNS):
                return text
    raise ValueError


def parse_number(text: str, kind: str) -> int | float | Decimal:
    value = Decimal(text.replace(",", "") if GROUPED_NUMBER_PATTERN.fullmatch(text) else text)
    if not math.isfinite(value) or abs(value.adjusted()) > 60:
        raise ValueError
    if kind == "float":
        return float(value)
    return int(value) if value == value.to_integral_value() else value


def format_value_hint(column: ColumnInfo, text: str) -> str:
    if column.kind == "enum":
        return format_name_suggestions(text, column.labels)
    example = "1".zfill(column.length) if column.kind == "bits" else EXAMPLES.get(column.kind)
    return _("Examples: %s.") % example if example else ""
