from bisect import bisect_left
from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import cache, partial
from typing import Any, LiteralString
from zoneinfo import ZoneInfo

import sqlalchemy as sa
lazy from pymysql.constants import FIELD_TYPE
lazy from pymysql.cursors import SSCursor

from tools_app.database.adapters.base import (
    CONNECT_TIMEOUT_SECONDS,
    Adapter,
    DateBucket,
    ErrorCategory,
)
from tools_app.database.adapters.mysql_urls import get_tls_arguments, remove_client_options
from tools_app.database.column_types import UNKNOWN_KIND, ColumnInfo
from tools_app.database.sql import (
    Sql,
    bind_parameter,
    combine_with_and,
    combine_with_or,
    format_number,
    format_sql,
    join_sql,
    with_display_sql,
)

BUCKET_TEMPLATES: dict[DateBucket, LiteralString] = {
    "day": "DATE_FORMAT({}, '%Y-%m-%d')",
    "week": "DATE_FORMAT({0} - INTERVAL WEEKDAY({0}) DAY, '%Y-%m-%d')",
    "month": "DATE_FORMAT({}, '%Y-%m')",
    "quarter": "CONCAT(YEAR({0}), '-Q', QUARTER({0}))",
    "year": "DATE_FORMAT({}, '%Y')",
}
SYSTEM_SCHEMAS = {"information_schema", "mysql", "performance_schema", "sys"}
TIMEOUT_ERROR_CODES = {1969, 3024, 1317, 1028}
OUTAGE_ERROR_CODES = {1053, 1927, 2006, 2013}  # Server shutdown or lost connection.
PRIVILEGE_ERROR_CODES = {1044, 1142, 1143, 1370}
SCHEMA_ERROR_CODES = {1146, 1356, 1449}  # A missing table, or a view that has become invalid.
STATEMENT_ERROR_CODES = {1052, 1054, 1055, 1056, 1060, 1066, 1111, 1140, 1222, 1235, 1241, 1248}
STATEMENT_ERROR_CODES |= {1221, 1247, 1267, 1305, 1582, 3065}
FLOAT_DIGIT_COUNTS = (6, 7, 8, 9)  # Nine significant digits identify any single-precision value.


class MySQL(Adapter, schemes=["mysql", "mariadb"]):
    driver = "mysql+pymysql"
    dialect = "mysql"
    title = "MySQL"
    quote_mark = "`"
    is_case_insensitive = True
    fence = "LIMIT 18446744073709551615"

    def normalize_url(self, url: sa.URL) -> sa.URL:
        return remove_client_options(url)

    def engine_options(self, url: sa.URL) -> dict[str, Any]:
        options = get_tls_arguments(url) | {
            "connect_timeout": CONNECT_TIMEOUT_SECONDS,
            "charset": "utf8mb4",
            "local_infile": False,
        }
        # PyMySQL's `connect_timeout` does not cover waiting for the server's handshake packet, so
        # `read_timeout` is set too.
        return {"connect_args": options | {"read_timeout": CONNECT_TIMEOUT_SECONDS}}

    def configure_connection(self, connection: Any) -> None:
        for code in (FIELD_TYPE.DATE, FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP):
            connection.decoders[code] = partial(decode_date, connection.decoders[code])

    def begin(self, connection: Any, timeout_seconds: float, zone: ZoneInfo) -> None:
        if "mariadb" in connection.get_server_info().lower():
            timeout_setting = f"max_statement_time = {max(timeout_seconds, 0.001):f}"
        else:
            timeout_setting = f"max_execution_time = {max(1, int(timeout_seconds * 1000))}"
        offset = f"{datetime.now(zone):%z}"
        # PyMySQL has no public setter for the read timeout. It is longer than the server-side
        # timeout, so it expires only if the server stops responding.
        connection._read_timeout = max(timeout_seconds, 0) + CONNECT_TIMEOUT_SECONDS
        with connection.cursor() as cursor:
            # START TRANSACTION READ ONLY is not enough: DROP TABLE bypasses it with an implicit
            # commit.
            cursor.execute("SET SESSION TRANSACTION READ ONLY")
            # Set `sql_mode` explicitly, because other modes change how quotes and backslashes are
            # parsed.
            cursor.execute(
                f"SET SESSION {timeout_setting}, time_zone = %s, sql_mode = 'ONLY_FULL_GROUP_BY', "
                "div_precision_increment = 10, group_concat_max_len = 16777216",
                [f"{offset[:3]}:{offset[3:]}"],
            )

    def create_cursor(self, connection: Any, *, streaming: bool) -> Any:
        return connection.cursor(SSCursor if streaming else None)

    def diagnose(self, error: Exception) -> tuple[ErrorCategory, str]:
        code = error.args[0] if error.args else None
        if code in TIMEOUT_ERROR_CODES:
            return "timeout", ""
        if code in OUTAGE_ERROR_CODES:
            return "outage", f"{code}"
        if code in PRIVILEGE_ERROR_CODES:
            return "privilege", f"{code}"
        if code in SCHEMA_ERROR_CODES:
            return "schema", f"{code}"
        if code == 1064:
            return "statement", "syntax error"  # The server's message would quote the policy's SQL.
        return (
            ("statement", error.args[1]) if code in STATEMENT_ERROR_CODES else ("data", f"{code}")
        )

    def get_schema_names(self, inspector: sa.Inspector) -> list[str]:
        if inspector.default_schema_name:
            return [inspector.default_schema_name]
        return [name for name in inspector.get_schema_names() if name not in SYSTEM_SCHEMAS]

    def read_column(self, value: Sql, field: ColumnInfo) -> Sql:
        match field.storage:
            case "bit":
                return format_sql("CAST({} AS UNSIGNED)", value)
            case "year":
                # As a YEAR, `< 50` would mean `< 2050`. 0000 means no year.
                return format_sql("NULLIF(CAST({} AS SIGNED), 0)", value)
            case "float4":
                return build_shortest_decimal(value)
        return value

    def nullify_zero_date(self, value: Sql, field: ColumnInfo) -> Sql:
        if field.storage != "zero_date":
            return value
        return with_display_sql(format_sql("CASE WHEN {0} > 0 THEN {0} END", value), value)

    def build_null_test(self, value: Sql, field: ColumnInfo) -> Sql:
        is_null = super().build_null_test(value, field)
        if field.storage != "zero_date":
            return is_null
        return with_display_sql(format_sql("({} OR {} = 0)", is_null, value), is_null)

    def bind_value(self, value: Any, field: ColumnInfo) -> Sql:
        template: LiteralString = "CAST({} AS TIME(6))" if field.kind == "time" else "{}"
        return format_sql(template, bind_parameter(value))

    def build_element_test(
        self, array: Sql, field: ColumnInfo, build_test: Callable[[Sql], Sql]
    ) -> Sql:
        """MySQL's only array type is SET, whose possible elements are its labels."""
        return combine_with_or(
            format_sql("({} AND FIND_IN_SET({}, {}) > 0)", build_test(label), label, array)
            for label in map(bind_parameter, field.labels)
        )

    def cast_to_text(self, value: Sql) -> Sql:
        return format_sql("CONVERT({} USING utf8mb4)", value)

    def make_case_sensitive(self, text: Sql) -> Sql:
        return format_sql("CAST({} AS BINARY)", self.cast_to_text(text))

    def make_lowercase(self, text: Sql) -> Sql:
        return format_sql("LOWER({}) COLLATE utf8mb4_bin", self.cast_to_text(text))

    def convert_to_rank(self, value: Sql, field: ColumnInfo) -> Sql:
        if field.kind != "enum":
            return value
        # ORDER BY follows an enum's declared order, but <, MIN and MAX compare its text.
        rank = format_sql("NULLIF(FIELD({}, {}), 0)", value, bind_labels(field))
        return with_display_sql(rank, value)

    def convert_from_rank(self, rank: Sql, field: ColumnInfo) -> Sql:
        if field.kind != "enum":
            return rank
        return with_display_sql(format_sql("ELT({}, {})", rank, bind_labels(field)), rank)

    def get_tie_breakers(self, value: Sql, field: ColumnInfo) -> list[Sql]:
        if field.kind not in ("text", "binary", UNKNOWN_KIND):
            return [value]
        # A sort ignores case, and compares only the first `max_sort_length` bytes.
        checksum = format_sql("CRC32({})", value)
        return [checksum] if field.kind == UNKNOWN_KIND else [value, checksum]

    def build_time_comparison(
        self, value: Sql, field: ColumnInfo, boundary: date, *, before: bool
    ) -> Sql:
        comparison = super().build_time_comparison(value, field, boundary, before=before)
        if before and field.storage == "zero_date":
            return combine_with_and([comparison, format_sql("{} > 0", value)])
        return comparison

    def wrap_outer_join_column(self, value: Sql) -> Sql:
        # Without COALESCE, MariaDB applies the mask even to rows that the outer join did not match.
        return with_display_sql(format_sql("COALESCE({})", value), value)

    def widen_integer(self, integer: Sql) -> Sql:
        # DECIMAL, because the integer may be unsigned.
        return with_display_sql(format_sql("CAST({} AS DECIMAL(30))", integer), integer)

    def widen_float(self, single_precision: Sql) -> Sql:
        widened = format_sql("CAST({} AS DECIMAL(65, 25))", single_precision)
        return with_display_sql(widened, single_precision)

    def order_nulls_last(self, value: Sql, direction: Sql) -> Sql:
        return format_sql("{0} IS NULL, {0} {1}", value, direction)

    def in_zone(self, value: Sql, field: ColumnInfo, zone: ZoneInfo) -> Sql:
        # CONVERT_TZ is not used: it returns NULL unless the server's time zone tables are loaded.
        (_start, initial_offset), *transitions = get_offset_transitions(field.zone, zone)
        branches = (
            format_sql(
                "WHEN {} >= {} THEN {}", value, bind_parameter(since), format_number(offset_seconds)
            )
            for since, offset_seconds in reversed(transitions)
        )
        shift = format_sql(
            "CASE {} ELSE {} END", join_sql(" ", branches), format_number(initial_offset)
        )
        return format_sql(
            "({} + INTERVAL {} SECOND)",
            value,
            shift if transitions else format_number(initial_offset),
        )

    def bucket(self, value: Sql, unit: DateBucket) -> Sql:
        return format_sql(BUCKET_TEMPLATES[unit], value)


def decode_date(decode: Callable[[str], Any], text: str) -> Any:
    return None if text.startswith("0000-00-00") else decode(text)


def bind_labels(field: ColumnInfo) -> Sql:
    return join_sql(", ", map(bind_parameter, field.labels))


def build_shortest_decimal(single_precision: Sql) -> Sql:
    """Return the DOUBLE with the fewest digits that identifies a FLOAT: 19.99, not 19.9899997.

    A cast through text would keep only six digits, and turn 12345.67 into 12345.7.
    """
    *shorter, longest = (
        format_sql(
            "ROUND({0} + 0e0, {1} - FLOOR(LOG10(ABS({0}))))",
            single_precision,
            format_number(digit_count - 1),
        )
        for digit_count in FLOAT_DIGIT_COUNTS
    )
    branches = (
        format_sql("WHEN CAST({0} AS FLOAT) = {1} THEN {0}", rounded, single_precision)
        for rounded in shorter
    )
    return format_sql(
        "CASE WHEN {} = 0 THEN 0e0 {} ELSE {} END",
        single_precision,
        join_sql(" ", branches),
        longest,
    )


@cache
def get_offset_transitions(origin: ZoneInfo, target: ZoneInfo) -> list[tuple[datetime, int]]:
    """Return each change in the offset between two time zones, from 1970 to 2060.

    Each item is (local time in `origin`, seconds by which `target` is ahead from that time on).
    """
    start, minutes_per_week = datetime(1970, 1, 1), 7 * 24 * 60

    def get_offset_seconds(minute: int) -> int:
        origin_time = start + timedelta(minutes=minute)
        target_time = origin_time.replace(tzinfo=origin).astimezone(target).replace(tzinfo=None)
        return int((target_time - origin_time).total_seconds())

    transitions, minute = [(start, get_offset_seconds(0))], 0
    while minute < 90 * 52 * minutes_per_week:
        if get_offset_seconds(minute + minutes_per_week) == transitions[-1][1]:
            minute += minutes_per_week
            continue
        minutes = range(minute, minute + minutes_per_week + 1)
        minute += bisect_left(
            minutes, True, key=lambda m: get_offset_seconds(m) != transitions[-1][1]
        )
        transitions.append((start + timedelta(minutes=minute), get_offset_seconds(minute)))
    return transitions
