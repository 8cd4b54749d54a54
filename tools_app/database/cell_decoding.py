"""Converts a driver's cells to the same Python types on every engine."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Context, Decimal
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from tools_app.database.column_types import MAX_BINARY_KEY_BYTES, ColumnInfo

FLOAT_CONTEXT = Context(prec=15)
RATIO_SCALE = 10
AMOUNT_SCALE = 4
MAX_EXACT_FLOAT = 1e15
MIN_BINARY_KEY_BYTES = 8

type RowDecoder = Callable[[Any], list[Any]]


def make_row_decoder(columns: list[ColumnInfo], get_zone: Callable[[], ZoneInfo]) -> RowDecoder:
    """Return a decoder for rows of `columns`. `get_zone` returns the user's time zone."""
    converters = [
        (index, convert)
        for index, column in enumerate(columns)
        if (convert := get_converter(column, get_zone))
    ]

    def decode(raw_row: Any) -> list[Any]:
        row = list(raw_row)
        for index, convert in converters:
            try:
                row[index] = None if row[index] is None else convert(row[index])
            except ValueError, TypeError, ArithmeticError:
                continue  # SQLite does not enforce column types; keep the value unconverted.
        return row

    return decode


def make_untyped_row_decoder(
    get_zone: Callable[[], ZoneInfo],
    timestamp_outputs: Mapping[int, ColumnInfo] = {},
    *,
    has_arithmetic: bool = False,
) -> RowDecoder:
    """Return a decoder for the rows of raw SQL, whose column types are not known in advance."""
    decoded_types = {datetime, bytes, *([float, Decimal] if has_arithmetic else [])}

    def decode_cell(cell: Any) -> Any:
        if isinstance(cell, float):
            return remove_float_error(cell)
        if isinstance(cell, Decimal):
            return remove_excess_scale(cell)
        if isinstance(cell, datetime) and cell.tzinfo:
            with suppress(OverflowError):  # Near year 1 or 9999.
                return to_local_time(None, get_zone(), cell)
        return to_hexadecimal(cell, is_key=False)

    def decode(raw_row: Any) -> list[Any]:
        row = [decode_cell(cell) if type(cell) in decoded_types else cell for cell in raw_row]
        for index, column in timestamp_outputs.items():
            with suppress(ValueError, TypeError, OverflowError):
                row[index] = to_local_time(column.zone, get_zone(), row[index])
        return row

    return decode


def remove_float_error(value: float) -> float:
    """Drop the binary error of a computed amount: 4214.5599999999995, or 100.1 - 100."""
    if abs(value) >= MAX_EXACT_FLOAT:
        return value
    amount, magnitude = round(value, AMOUNT_SCALE), abs(value)
    tolerance = max(min(magnitude * 1e-7, 5e-10), magnitude * 1e-13)
    return amount if abs(value - amount) <= tolerance else float(f"{value:.15g}")


def remove_excess_scale(value: Decimal) -> Decimal:
    """Drop the trailing zeros that division adds: 0.50000000000000000000."""
    whole, _point, fraction = f"{value:f}".partition(".")
    return Decimal(f"{whole}.{fraction.rstrip('0')}") if len(fraction) >= RATIO_SCALE else value


def get_converter(
    column: ColumnInfo, get_zone: Callable[[], ZoneInfo]
) -> Callable[[Any], Any] | None:
    match column.kind:
        case "decimal":
            return partial(to_decimal, Decimal(1).scaleb(-column.scale))
        case "ratio":
            return lambda value: round(to_decimal(Decimal(1), value), RATIO_SCALE).normalize()
        case "integer":
            return lambda value: int(value) if isinstance(value, Decimal) else value
        case "float" if column.is_computed:
            return lambda value: remove_float_error(float(value))
        case "float":
            return lambda value: float(value) if isinstance(value, Decimal) else value
        case "binary":
            return partial(to_hexadecimal, is_key=column.primary_key or bool(column.length))
        case "boolean":
            return lambda value: bool(value) if value in (0, 1) else value
        case "date":
            return lambda value: date.fromisoformat(value) if isinstance(value, str) else value
        case "datetime":
            return partial(to_local_time, column.zone, get_zone())
    return None


def to_hexadecimal(value: Any, *, is_key: bool) -> Any:
    """Format a binary key, or a value of a key's length, as the text that filters accept."""
    min_length = 0 if is_key else MIN_BINARY_KEY_BYTES
    is_readable = isinstance(value, bytes) and min_length <= len(value) <= MAX_BINARY_KEY_BYTES
    return value.hex() if is_readable else value


def to_decimal(quantum: Decimal, value: Any) -> Decimal:
    if isinstance(value, Decimal):
        return value
    is_float = isinstance(value, float)  # SQLite stores decimals as floats.
    exact = (
        FLOAT_CONTEXT.normalize(Decimal(remove_float_error(value))) if is_float else Decimal(value)
    )
    padded = exact.quantize(quantum)
    return padded if padded == exact else exact


def to_local_time(stored_zone: ZoneInfo | None, zone: ZoneInfo, value: Any) -> datetime:
    timestamp = datetime.fromisoformat(value) if isinstance(value, str) else value
    if not isinstance(timestamp, datetime):
        raise TypeError
    return (
        timestamp.replace(tzinfo=timestamp.tzinfo or stored_zone)
        .astimezone(zone)
        .replace(tzinfo=None)
    )
