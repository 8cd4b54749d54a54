"""Executes SQL directly on the driver's connection.

Django's cursor wrapper costs about as much as a short statement.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from operator import attrgetter
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, models
from pydantic_core import to_json

ValueAdapter = Callable[[Any], Any]

IS_SQLITE = connections[DEFAULT_DB_ALIAS].vendor == "sqlite"


def convert_placeholders(sql: str) -> str:
    """Convert Django's `%s` placeholders to the driver's parameter style."""
    return "%".join(part.replace("%s", "?") for part in sql.split("%%")) if IS_SQLITE else sql


def execute_sql(sql: str, values: Sequence[Any] = ()) -> list[Any]:
    connection = connections[DEFAULT_DB_ALIAS]
    connection.close_if_health_check_failed()
    if connection.connection is None:
        connection.ensure_connection()
    connection.validate_no_broken_transaction()
    if connection.queries_logged:
        connection.queries_log.append({"sql": sql, "time": "0"})
    executor: Any = fetch_rows
    # Installed by tracing libraries, for example.
    for wrapper in reversed(connection.execute_wrappers):
        executor = partial(wrapper, executor)
    return executor(sql, values, False, {"connection": connection, "cursor": None})


def fetch_rows(sql: str, values: Sequence[Any], many: bool, context: dict[str, Any]) -> list[Any]:
    with context["connection"].wrap_database_errors:
        cursor = context["connection"].connection.execute(sql, values)
        return cursor.fetchall() if cursor.description else []


def get_value_adapter(field: Any) -> ValueAdapter | None:
    """Return the function that converts `field`'s values for the driver, if one is needed."""
    match field:
        case models.ForeignKey():
            return get_value_adapter(field.target_field)
        case models.IntegerField() | models.BooleanField() | models.FloatField():
            return None
        case models.CharField() | models.TextField() | models.DecimalField():
            return str
        case models.JSONField():
            return lambda value: to_json(value).decode()
        case models.UUIDField():
            return attrgetter("hex")
        case models.DateTimeField():
            return format_utc_datetime if IS_SQLITE else None
    raise TypeError(f"Compiled queries do not support the field {field!r}.")


def format_utc_datetime(value: datetime) -> str:
    return str(value.astimezone(UTC)).removesuffix("+00:00")
