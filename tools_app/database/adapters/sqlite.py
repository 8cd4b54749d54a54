import re
import sqlite3
import time
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any, LiteralString
from uuid import UUID
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from django.utils.translation import gettext as _

from tools_app.database.adapters.base import Adapter, DateBucket, ErrorCategory
from tools_app.database.column_types import UNKNOWN_KIND, ColumnInfo
from tools_app.database.sql import (
    Sql,
    bind_parameter,
    combine_with_and,
    format_sql,
    with_display_sql,
)
from tools_app.exceptions import ToolError

BUCKET_TEMPLATES: dict[DateBucket, LiteralString] = {
    "day": "DATE({})",
    "week": "DATE({}, '-6 days', 'weekday 1')",
    "month": "STRFTIME('%Y-%m', {})",
    "quarter": "STRFTIME('%Y-Q', {0}) || ((STRFTIME('%m', {0}) + 2) / 3)",
    "year": "STRFTIME('%Y', {})",
}
SCHEMA_PRAGMAS = {"table_info", "table_xinfo", "foreign_key_list", "index_list", "index_info"}
SCHEMA_PRAGMAS |= {"database_list", "read_uncommitted", "data_version"}
STATEMENT_ERROR_PATTERN = re.compile(
    r"no such (column|table|function|window)|ambiguous|near |misuse of|wrong number|SELECTs to the|"
    r"sub-select returns|\d+\w\w (ORDER|GROUP) BY|aggregate functions|HAVING clause|circular"
)
MAX_VALUE_BYTES = 20 * 2**20
SAMPLE_ROW_COUNT = 100
FALLBACK_SAMPLE_ROW_COUNT = 10
SAMPLE_TIMEOUT_SECONDS = 20
SAMPLED_KINDS = ("text", "date", "datetime", "time", "binary", UNKNOWN_KIND)
ISO_TIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")


class SQLite(Adapter, schemes=["sqlite"]):
    driver = "sqlite"
    dialect = "sqlite"
    title = "SQLite"
    placeholder = "?"
    quote_mark = "`"  # SQLite treats an unknown name in double quotes as a string literal.
    fence = "LIMIT -1 OFFSET 0"

    def engine_options(self, url: sa.URL) -> dict[str, Any]:
        path = Path(url.database or "")

        def connect() -> sqlite3.Connection:
            if not path.is_file():
                raise ToolError(_("There is no database file at that path."))
            uri = f"{path.resolve().as_uri()}?mode=ro"
            connection = sqlite3.connect(uri, uri=True, check_same_thread=False, timeout=2)
            try:
                connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()
            except sqlite3.OperationalError as error:
                connection.close()
                hint = _("The file must be readable and, in WAL mode, its directory writable.")
                raise ToolError(f"{error}. {hint}") from None
            return connection

        # Recycle connections, because an open one keeps reading the old file after it is replaced.
        pool_options = {"poolclass": sa.QueuePool, "pool_recycle": 2, "pool_pre_ping": False}
        return {"creator": connect, **pool_options}

    def configure_connection(self, connection: sqlite3.Connection) -> None:
        connection.text_factory = methodcaller("decode", "utf-8", "replace")
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        ((encoding,),) = connection.execute("PRAGMA encoding")
        # These take bytes, because invalid UTF-8 in a text argument raises an error, even if the
        # row is hidden.
        connection.create_function(
            "lowered", 1, lambda b: b and b.decode(encoding, "replace").lower(), deterministic=True
        )
        connection.create_function(
            "in_zone", 3, partial(convert_timezone, encoding), deterministic=True
        )
        connection.set_authorizer(authorize_action)

    def begin(self, connection: sqlite3.Connection, timeout_seconds: float, zone: ZoneInfo) -> None:
        deadline = time.monotonic() + timeout_seconds
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 50_000)

    def diagnose(self, error: Exception) -> tuple[ErrorCategory, str]:
        if str(error) == "interrupted":
            return "timeout", ""
        if str(error).startswith("no such table: main."):
            return "schema", str(error)
        if STATEMENT_ERROR_PATTERN.match(str(error)):
            return "statement", str(error)
        name = getattr(error, "sqlite_errorname", type(error).__name__)
        return "outage" if name.startswith(("SQLITE_BUSY", "SQLITE_IOERR")) else "data", name

    def adapt_parameter(self, value: Any) -> Any:
        match value:
            case Decimal():
                return float(value)
            case int() if not -(2**63) <= value < 2**63:
                return float(value)
            case UUID():
                return str(value)
        return value

    def refine_kinds(self, connection: sa.Connection, table: str, kinds: dict[str, str]) -> None:
        """Infer kinds from sample rows. SQLite has no date type; views have untyped columns."""

        def fetch_rows(template: LiteralString, *fragments: Sql) -> list[Any]:
            statement = format_sql(template, self.quote_name("main", table), *fragments)
            text, values = statement.render_for_driver(self.placeholder)
            return list(connection.exec_driver_sql(text, tuple(values)).mappings())

        fetch_rows("SELECT * FROM {} LIMIT 0")  # Raises if `table` is an invalid view.
        driver_connection: Any = connection.connection.dbapi_connection
        self.begin(driver_connection, SAMPLE_TIMEOUT_SECONDS, ZoneInfo("UTC"))
        limit = bind_parameter(SAMPLE_ROW_COUNT)
        rows = []
        try:
            rows = fetch_rows("SELECT * FROM {} LIMIT {}", limit)
        except sa.exc.OperationalError:  # The view is slow, or fails on one of its rows.
            for offset in map(bind_parameter, range(FALLBACK_SAMPLE_ROW_COUNT)):
                with suppress(sa.exc.OperationalError):
                    rows += fetch_rows("SELECT * FROM {} LIMIT 1 OFFSET {}", offset)
        for name, kind in kinds.items():
            cells = [row[name] for row in rows if row.get(name) not in (None, "")]
            if not cells and kind == UNKNOWN_KIND:
                template: LiteralString = "SELECT {1} AS cell FROM {0} WHERE {1} != '' LIMIT {2}"
                with suppress(sa.exc.OperationalError):
                    cells = [
                        row["cell"] for row in fetch_rows(template, self.quote_name(name), limit)
                    ]
            if cells and kind in SAMPLED_KINDS:
                kinds[name] = infer_kind(cells, kind)

    def has_hidden_collations(self, connection: sa.Connection, table: str) -> bool:
        # No PRAGMA reports a column's collation, and a view inherits those of its tables.
        statement = (
            "SELECT 1 FROM sqlite_master WHERE name = ? AND (sql LIKE '%collate%' OR "
            "type = 'view' AND EXISTS (SELECT 1 FROM sqlite_master WHERE sql LIKE '%collate%'))"
        )
        return connection.exec_driver_sql(statement, (table,)).first() is not None

    def make_case_sensitive(self, text: Sql) -> Sql:
        return format_sql("{} COLLATE BINARY", self.cast_to_text(text))

    def make_lowercase(self, text: Sql) -> Sql:
        # LOWER handles only ASCII, but is many times faster than the Python function `lowered`.
        return format_sql(
            "CASE WHEN LENGTH({0}) = LENGTH(CAST({0} AS BLOB)) THEN LOWER({0}) "
            "ELSE lowered(CAST({0} AS BLOB)) END",
            self.cast_to_text(text),
        )

    def apply_partial_mask(self, text: Sql) -> Sql:
        return format_sql(
            "CASE WHEN LENGTH({0}) >= 11 THEN SUBSTR({0}, 1, 3) || '****' || SUBSTR({0}, -4) "
            "WHEN LENGTH({0}) >= 2 THEN SUBSTR({0}, 1, 1) || '****' ELSE '****' END",
            text,
        )

    def make_comparable(self, value: Sql, field: ColumnInfo) -> Sql:
        if field.kind != "datetime":
            return value
        # Timestamps are stored as text in various formats. STRFTIME parses them all, but converts
        # those with an offset to UTC, so first convert them to the column's time zone.
        normalized = format_sql(
            "STRFTIME('%Y-%m-%d %H:%M:%f', CASE WHEN SUBSTR({0}, 17) GLOB '*[Z+-]*' "
            "THEN in_zone(CAST({0} AS BLOB), {1}, {1}) ELSE {0} END)",
            value,
            bind_parameter(str(field.zone)),
        )
        return with_display_sql(normalized, value)

    def build_time_comparison(
        self, value: Sql, field: ColumnInfo, boundary: date, *, before: bool
    ) -> Sql:
        def build_comparison(left: Sql, right: str) -> Sql:
            return format_sql("{} < {}" if before else "{0} >= {1}", left, bind_parameter(right))

        if not isinstance(boundary, datetime):
            # Exclude empty strings, which would sort before every date.
            is_not_blank = format_sql("{} > ''", value) if before else Sql()
            return combine_with_and([is_not_blank, build_comparison(value, boundary.isoformat())])
        # The wider bound on the raw text lets SQLite use an index.
        index_bound = boundary.date() + timedelta(days=3 if before else -2)
        exact_bound = boundary.isoformat(" ", "milliseconds")
        return combine_with_and(
            [
                build_comparison(value, str(index_bound)),
                build_comparison(self.make_comparable(value, field), exact_bound),
            ]
        )

    def needs_local_time(self, field: ColumnInfo, zone: ZoneInfo) -> bool:
        return True  # Any cell can have its own offset, or a T before its time.

    def convert_to_local_time(self, value: Sql, field: ColumnInfo, zone: ZoneInfo) -> Sql:
        converted = format_sql("COALESCE({}, {})", self.in_zone(value, field, zone), value)
        if field.zone != zone:
            return converted
        template: LiteralString = "CASE WHEN SUBSTR({0}, 11) GLOB '*[TZ+-]*' THEN {1} ELSE {0} END"
        return format_sql(template, value, converted)

    def in_zone(self, value: Sql, field: ColumnInfo, zone: ZoneInfo) -> Sql:
        zones = bind_parameter(str(field.zone)), bind_parameter(zone.key)
        return format_sql("in_zone(CAST({} AS BLOB), {}, {})", value, *zones)

    def bucket(self, value: Sql, unit: DateBucket) -> Sql:
        return format_sql(BUCKET_TEMPLATES[unit], value)


def infer_kind(cells: list[Any], declared_kind: str) -> str:
    if all(isinstance(cell, str) and ISO_TIME_PATTERN.fullmatch(cell) for cell in cells):
        has_time = declared_kind == "datetime" or any(len(cell) > 10 for cell in cells)
        return "datetime" if has_time else "date"
    for cell_type, kind in [(int | float, "decimal"), (str, "text"), (bytes, "binary")]:
        if all(isinstance(cell, cell_type) for cell in cells):
            return kind
    return declared_kind


def authorize_action(action: int, subject: str | None, *_rest: str | None) -> int:
    """Deny ATTACH and any PRAGMA that is not in `SCHEMA_PRAGMAS`.

    `mode=ro` protects the database file, but ATTACH and VACUUM INTO could write other files.
    """
    is_denied = action == sqlite3.SQLITE_ATTACH
    is_denied |= action == sqlite3.SQLITE_PRAGMA and subject not in SCHEMA_PRAGMAS
    return sqlite3.SQLITE_DENY if is_denied else sqlite3.SQLITE_OK


def convert_timezone(encoding: str, cell: bytes | None, origin: str, target: str) -> str | None:
    try:
        timestamp = datetime.fromisoformat((cell or b"").decode(encoding))
        timestamp = timestamp.replace(tzinfo=timestamp.tzinfo or ZoneInfo(origin))
        return str(timestamp.astimezone(ZoneInfo(target)).replace(tzinfo=None))
    except ValueError, OverflowError:
        return None
