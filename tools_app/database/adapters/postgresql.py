import re
from datetime import date, datetime
from typing import Any, LiteralString
from zoneinfo import ZoneInfo

import sqlalchemy as sa
lazy from psycopg import DataError, OperationalError
lazy from psycopg.adapt import Loader
lazy from psycopg.pq import Format
lazy from psycopg.types.string import TextLoader
lazy from sqlalchemy.dialects import postgresql

from tools_app.database.adapters.base import (
    CONNECT_TIMEOUT_SECONDS,
    Adapter,
    DateBucket,
    ErrorCategory,
)
from tools_app.database.column_types import UNKNOWN_KIND, ColumnInfo
from tools_app.database.sql import Sql, bind_parameter, format_sql, with_display_sql

BUCKET_TEMPLATES: dict[DateBucket, LiteralString] = {
    "day": "TO_CHAR({}, 'YYYY-MM-DD')",
    "week": "TO_CHAR(DATE_TRUNC('week', {}), 'YYYY-MM-DD')",
    "month": "TO_CHAR({}, 'YYYY-MM')",
    "quarter": """TO_CHAR({}, 'YYYY-"Q"Q')""",
    "year": "TO_CHAR({}, 'YYYY')",
}
STORAGE_TEMPLATES: dict[str, LiteralString] = {
    "money": "CAST({} AS NUMERIC)",
    # Its text is the shortest decimal that identifies it. A direct cast makes 19.99 19.9899997.
    "float4": "CAST(CAST({} AS TEXT) AS FLOAT8)",
    "bit": "CAST({} AS INTEGER)",
}
PARAMETER_TEMPLATES: dict[str, LiteralString] = {
    "interval": "CAST({} AS INTERVAL)",
    "time": "CAST({} AS INTERVAL)",  # A cast to TIME would fail beyond 24 hours.
    "bits": "CAST({} AS VARBIT)",
}
ERROR_CATEGORIES: dict[str, ErrorCategory] = {"57014": "timeout", "42501": "privilege"}


class PostgreSQL(Adapter, schemes=["postgresql", "postgres"]):
    driver = "postgresql+psycopg"
    dialect = "postgres"
    title = "PostgreSQL"
    nulls_sort_last = True
    has_session_zone = True
    fence = "OFFSET 0"
    column_prefix = "#"

    def normalize_url(self, url: sa.URL) -> sa.URL:
        # libpq accepts JDBC's `ssl=true` in a URL, but not as a connection parameter.
        if url.query.get("ssl") != "true":
            return url
        query = {"sslmode": "require", **url.difference_update_query(["ssl"]).query}
        return url.set(query=query)

    def engine_options(self, url: sa.URL) -> dict[str, Any]:
        # Disable prepared statements: their generic plans can skip an index, and connection poolers
        # do not preserve them.
        options = {"connect_timeout": CONNECT_TIMEOUT_SECONDS, "prepare_threshold": None}
        return {"connect_args": options | {"client_encoding": "utf8"}}

    def configure_connection(self, connection: Any) -> None:
        adapters = connection.adapters
        type_names = ("date", "timestamp", "timestamptz", "time")
        strict_loaders = {
            oid: adapters.get_loader(oid, Format.TEXT)
            for oid in (adapters.types[name].oid for name in type_names)
        }

        class LenientLoader(Loader):
            """Loads a value that Python cannot represent, such as `infinity`, as text."""

            def __init__(self, oid: int, context: Any = None) -> None:
                super().__init__(oid, context)
                self.strict_loader = strict_loaders[oid](oid, context)

            def load(self, data: Any) -> Any:
                try:
                    return self.strict_loader.load(data)
                except DataError:
                    return bytes(data).decode()

        class UnpaddedLoader(TextLoader):
            def load(self, data: Any) -> Any:
                return super().load(bytes(data).rstrip(b" "))

        for name in type_names:
            adapters.register_loader(name, LenientLoader)
        adapters.register_loader("bpchar", UnpaddedLoader)
        adapters.register_loader("interval", TextLoader)  # timedelta cannot represent months.
        connection.read_only = True

    def begin(self, connection: Any, timeout_seconds: float, zone: ZoneInfo) -> None:
        # JIT compilation can take seconds for a few rows, if subqueries inflate the cost estimate.
        # Eager aggregation (version 19) could compute an aggregate's argument on a hidden row.
        connection.execute(
            "SELECT set_config('statement_timeout', %s, true), set_config('timezone', %s, true), "
            "set_config('standard_conforming_strings', 'on', true), "
            "set_config('intervalstyle', 'postgres', true), "
            "set_config('extra_float_digits', '1', true), set_config('jit', 'off', true), "
            "CASE WHEN current_setting('enable_eager_aggregate', true) = 'on' "
            "THEN set_config('enable_eager_aggregate', 'off', true) END, "
            "set_config('datestyle', 'ISO', true), set_config('cursor_tuple_fraction', '1', true)",
            [str(max(1, int(timeout_seconds * 1000))), zone.key],
        )

    def create_cursor(self, connection: Any, *, streaming: bool) -> Any:
        return connection.cursor("rows") if streaming else connection.cursor()

    def diagnose(self, error: Any) -> tuple[ErrorCategory, str]:
        sqlstate = error.sqlstate or ""
        if sqlstate in ERROR_CATEGORIES:
            return ERROR_CATEGORIES[sqlstate], type(error).__name__
        is_disconnected = not sqlstate and isinstance(error, OperationalError)
        # SQLSTATE classes: 08 connection exception, 53 insufficient resources, 57 shutdown.
        if is_disconnected or sqlstate.startswith(("08", "53", "57")):
            return "outage", type(error).__name__
        if sqlstate.startswith(("42", "0A")):
            message = re.sub(f'(?<=[".]){self.column_prefix}', "", error.diag.message_primary)
            # 42P01 is also raised for an unknown alias. Only a secured relation has a schema name.
            is_table_missing = sqlstate == "42P01" and "." in message
            return "schema" if is_table_missing else "statement", message
        return "data", type(error).__name__

    def describe_type(self, column_type: Any) -> dict[str, Any]:
        details: dict[str, Any] = {}
        match column_type:
            case postgresql.DOMAIN():
                details = self.describe_type(column_type.data_type)
            case sa.ARRAY():
                element = self.describe_type(column_type.item_type)
                if element["kind"] in (UNKNOWN_KIND, "array"):
                    return {"kind": UNKNOWN_KIND}
                return element | {"kind": "array", "element_kind": element["kind"]}
            case postgresql.MONEY():
                return {"kind": "decimal", "storage": "money"}
            case sa.REAL():
                return {"kind": "float", "storage": "float4"}
            case postgresql.INTERVAL():
                return {"kind": "interval"}
            case postgresql.BIT(varying=False, length=1):
                return {"kind": "integer", "storage": "bit"}
            case postgresql.BIT():
                return {"kind": "bits", "length": 0 if column_type.varying else column_type.length}
            case sa.Time(timezone=True):
                return {"kind": UNKNOWN_KIND}
            case postgresql.CITEXT():
                details = {"is_case_insensitive": True}
            case sa.CHAR():
                details = {"storage": "padded"}
        if collation := getattr(column_type, "collation", None):
            # Reflection does not report whether a collation is deterministic.
            details |= {"collation": collation, "is_case_insensitive": True}
        return super().describe_type(column_type) | details

    def is_timezone_aware(self, column_type: Any) -> bool:
        inner_type = getattr(column_type, "data_type", getattr(column_type, "item_type", None))
        if inner_type is not None:
            return self.is_timezone_aware(inner_type)
        return super().is_timezone_aware(column_type)

    def needs_quotes(self, name: str) -> bool:
        return name != name.lower() or super().needs_quotes(name)

    def read_column(self, value: Sql, field: ColumnInfo) -> Sql:
        if field.kind == "array" or field.storage not in STORAGE_TEMPLATES:
            return value
        return format_sql(STORAGE_TEMPLATES[field.storage], value)

    def bind_value(self, value: Any, field: ColumnInfo) -> Sql:
        return format_sql(PARAMETER_TEMPLATES.get(field.kind, "{}"), bind_parameter(value))

    def remove_collation(self, text: Sql, field: ColumnInfo) -> Sql:
        # Under a nondeterministic collation, = ignores case and LIKE raises an error.
        return format_sql('({} COLLATE "default")', text) if field.collation else text

    def widen_float(self, single_precision: Sql) -> Sql:
        return self.widen_integer(single_precision)

    def build_time_comparison(
        self, value: Sql, field: ColumnInfo, boundary: date, *, before: bool
    ) -> Sql:
        if field.zoned and isinstance(boundary, datetime):
            boundary = boundary.replace(tzinfo=field.zone)
        return super().build_time_comparison(value, field, boundary, before=before)

    def widen_integer(self, integer: Sql) -> Sql:
        return with_display_sql(format_sql("CAST({} AS NUMERIC)", integer), integer)

    def in_zone(self, value: Sql, field: ColumnInfo, zone: ZoneInfo) -> Sql:
        if not field.zoned:
            value = format_sql("({} AT TIME ZONE {})", value, bind_parameter(str(field.zone)))
        return format_sql("({} AT TIME ZONE {})", value, bind_parameter(zone.key))

    def bucket(self, value: Sql, unit: DateBucket) -> Sql:
        return format_sql(BUCKET_TEMPLATES[unit], value)
