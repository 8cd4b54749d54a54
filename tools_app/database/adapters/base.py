from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from datetime import date
from functools import cached_property, lru_cache
from typing import Any, Literal, LiteralString
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from tools_app.database.column_types import UNKNOWN_KIND, ColumnInfo
from tools_app.database.sql import Sql, bind_parameter, format_sql

DateBucket = Literal["day", "week", "month", "quarter", "year"]
# The category of a driver error. Only a "statement" error is guaranteed to contain no row data.
# "schema" means that a table is missing, and "privilege" that the account may not read it.
ErrorCategory = Literal["timeout", "outage", "statement", "schema", "privilege", "data"]

ADAPTERS: dict[str, Adapter] = {}
CONNECT_TIMEOUT_SECONDS = 4
PARSER_RESERVED_WORDS = ("interval", "qualify", "window", "over", "xor", "lock", "grant", "fetch")
KINDS_BY_TYPE: list[tuple[Any, str]] = [
    (sa.Boolean, "boolean"),
    (sa.Integer, "integer"),
    (sa.Float, "float"),
    (sa.Numeric, "decimal"),
    (sa.DateTime, "datetime"),
    (sa.Date, "date"),
    (sa.Time, "time"),
    (sa.Uuid, "uuid"),
    (sa.Enum, "enum"),
    (sa.String, "text"),
    ((sa.LargeBinary, sa.BINARY, sa.VARBINARY), "binary"),
]


class Adapter(ABC):
    """Engine-specific connection handling and SQL generation. The defaults are standard SQL.

    Subclassing with `schemes=[...]` registers the adapter for those URL schemes.
    """

    driver: str  # SQLAlchemy's dialect+driver
    dialect: str  # sqlglot's dialect name
    title: str
    placeholder = "%s"
    quote_mark = '"'
    is_case_insensitive = False  # Whether text is grouped case-insensitively by default.
    nulls_sort_last = False  # In ascending order.
    # Whether a session can take a named time zone, and so convert zoned timestamps and the clock.
    has_session_zone = False
    # An optimization fence: a suffix for a subquery that stops the planner from evaluating an outer
    # condition before the subquery's own conditions.
    fence: LiteralString
    # Prepended to each column name and alias in raw SQL, on an engine where `table.name` can call a
    # function. No function name starts with it.
    column_prefix = ""

    def __init_subclass__(cls, schemes: Sequence[str] = ()) -> None:
        ADAPTERS.update(dict.fromkeys(schemes, cls()))

    # Connections

    def normalize_url(self, url: sa.URL) -> sa.URL:
        """Return `url` with only options that the driver accepts, or raise `ToolError`."""
        return url

    def engine_options(self, url: sa.URL) -> dict[str, Any]:
        return {"connect_args": {"connect_timeout": CONNECT_TIMEOUT_SECONDS}}

    def configure_connection(self, connection: Any) -> None:  # noqa: B027
        """Configure a newly opened driver connection."""

    @abstractmethod
    def begin(self, connection: Any, timeout_seconds: float, zone: ZoneInfo) -> None:
        """Make the next statement read-only, with a database-enforced timeout, in `zone`."""

    def create_cursor(self, connection: Any, *, streaming: bool) -> Any:
        return connection.cursor()

    @abstractmethod
    def diagnose(self, error: Exception) -> tuple[ErrorCategory, str]: ...

    def adapt_parameter(self, value: Any) -> Any:
        return value

    # Schema reflection

    def get_schema_names(self, inspector: sa.Inspector) -> list[str]:
        return [name for name in inspector.get_schema_names() if name != "information_schema"]

    def describe_type(self, column_type: Any) -> dict[str, Any]:
        """Return the `kind` of a SQLAlchemy type, and any other `ColumnInfo` fields that apply."""
        kinds = (kind for base_type, kind in KINDS_BY_TYPE if isinstance(column_type, base_type))
        kind = next(kinds, UNKNOWN_KIND)
        return {"kind": kind, "labels": list(column_type.enums) if kind == "enum" else []}

    def is_timezone_aware(self, column_type: Any) -> bool:
        return bool(getattr(column_type, "timezone", False))

    def refine_kinds(self, connection: sa.Connection, table: str, kinds: dict[str, str]) -> None:  # noqa: B027
        """Correct, in place, the column `kinds` that were derived from the declared types."""

    def has_hidden_collations(self, connection: sa.Connection, table: str) -> bool:
        """Return whether text columns of `table` may have collations that their types omit."""
        return False

    # SQL expressions. None may raise a database error, whatever value a cell contains.

    def quote_name(self, *parts: str) -> Sql:
        return quote_identifier(self, parts)

    def format_name(self, *parts: str) -> str:
        return self.quote_name(*parts).render_text(for_display=True)

    @cached_property
    def reserved_words(self) -> set[str]:
        dialect: Any = sa.make_url(f"{self.driver}://").get_dialect()
        return {*dialect.preparer.reserved_words, *PARSER_RESERVED_WORDS}

    def needs_quotes(self, name: str) -> bool:
        return not name.isidentifier() or name.lower() in self.reserved_words

    def read_column(self, value: Sql, field: ColumnInfo) -> Sql:
        """Convert a table's column from its `field.storage` to the usual type for its kind."""
        return value

    def nullify_zero_date(self, value: Sql, field: ColumnInfo) -> Sql:
        """Replace a zero date with NULL. It is not part of `read_column`: it prevents index use."""
        return value

    def build_null_test(self, value: Sql, field: ColumnInfo) -> Sql:
        return format_sql("{} IS NULL", value)

    def bind_value(self, value: Any, field: ColumnInfo) -> Sql:
        """Return `value` as a parameter for a comparison with `field`."""
        return bind_parameter(value)

    def build_element_test(
        self, array: Sql, field: ColumnInfo, build_test: Callable[[Sql], Sql]
    ) -> Sql:
        """Return a condition that holds if `build_test` holds for any element of `array`."""
        return format_sql(
            "EXISTS (SELECT 1 FROM UNNEST({}) AS elements (element) WHERE {})",
            array,
            build_test(self.read_column(format_sql("elements.element"), field.element)),
        )

    def can_ignore_case(self, field: ColumnInfo) -> bool:
        """Return whether distinct values of `field` may be grouped or sorted as equal."""
        return field.kind == "text" and (self.is_case_insensitive or field.is_case_insensitive)

    def remove_collation(self, text: Sql, field: ColumnInfo) -> Sql:
        """Remove a collation that would survive `make_case_sensitive` and `make_lowercase`."""
        return text

    def make_exact(self, text: Sql, field: ColumnInfo) -> Sql:
        return self.make_case_sensitive(self.remove_collation(text, field))

    def cast_to_text(self, value: Sql) -> Sql:
        return format_sql("CAST({} AS TEXT)", value)

    def make_case_sensitive(self, text: Sql) -> Sql:
        """Return `text` in a form that compares exactly, regardless of the column's collation."""
        return self.cast_to_text(text)

    def make_lowercase(self, text: Sql) -> Sql:
        return format_sql("LOWER({})", self.cast_to_text(text))

    def apply_partial_mask(self, text: Sql) -> Sql:
        return format_sql(
            "CASE WHEN CHAR_LENGTH({0}) >= 11 THEN CONCAT(LEFT({0}, 3), '****', RIGHT({0}, 4)) "
            "WHEN CHAR_LENGTH({0}) >= 2 THEN CONCAT(LEFT({0}, 1), '****') ELSE '****' END",
            text,
        )

    def make_comparable(self, value: Sql, field: ColumnInfo) -> Sql:
        """Return `value` in the form in which values of `field` sort and group correctly."""
        return self.nullify_zero_date(value, field)

    def convert_to_rank(self, value: Sql, field: ColumnInfo) -> Sql:
        """Return a value for which <, MIN and MAX follow the declared order of an enum `field`."""
        return value

    def convert_from_rank(self, rank: Sql, field: ColumnInfo) -> Sql:
        return rank

    def get_tie_breakers(self, value: Sql, field: ColumnInfo) -> list[Sql]:
        """Return sort keys that are equal only for identical values, for a column of any type."""
        if field.kind == UNKNOWN_KIND:
            return [self.make_case_sensitive(value)]
        return [value, self.make_exact(value, field)] if self.can_ignore_case(field) else [value]

    def build_time_comparison(
        self, value: Sql, field: ColumnInfo, boundary: date, *, before: bool
    ) -> Sql:
        """Return `value < boundary` if `before` is true, otherwise `value >= boundary`."""
        return format_sql("{} < {}" if before else "{} >= {}", value, bind_parameter(boundary))

    def order_nulls_last(self, value: Sql, direction: Sql) -> Sql:
        return format_sql("{} {} NULLS LAST", value, direction)

    def wrap_outer_join_column(self, value: Sql) -> Sql:
        """Prepare a masked column from the nullable side of an outer join for MIN or MAX."""
        return value

    def widen_integer(self, integer: Sql) -> Sql:
        return integer

    def widen_float(self, single_precision: Sql) -> Sql:
        """Convert to a decimal, so that a SUM accumulates no rounding error."""
        return single_precision

    def build_ratio(self, dividend: Sql, divisor: Sql) -> Sql:
        return format_sql("({} * 1.0 / NULLIF({}, 0))", dividend, divisor)

    def needs_local_time(self, field: ColumnInfo, zone: ZoneInfo) -> bool:
        """Return whether raw SQL must convert the timestamps of `field` to read them in `zone`."""
        return field.zone != zone and not (field.zoned and self.has_session_zone)

    def convert_to_local_time(self, value: Sql, field: ColumnInfo, zone: ZoneInfo) -> Sql:
        return self.in_zone(value, field, zone)

    @abstractmethod
    def in_zone(self, value: Sql, field: ColumnInfo, zone: ZoneInfo) -> Sql:
        """Convert the timestamp `value` to local time in `zone`."""

    @abstractmethod
    def bucket(self, value: Sql, unit: DateBucket) -> Sql:
        """Format `value` as 2026-04-01 (a day, or a week's Monday), 2026-04, 2026-Q2 or 2026."""


@lru_cache(maxsize=10_000)
def quote_identifier(adapter: Adapter, names: tuple[str, ...]) -> Sql:
    """Return `names` joined with dots. The display form quotes only the names that need it."""
    mark = adapter.quote_mark
    executable = [mark + name.replace(mark, mark * 2) + mark for name in names]
    display = [
        quoted_name if adapter.needs_quotes(name) else name
        for name, quoted_name in zip(names, executable, strict=True)
    ]
    return Sql((".".join(executable),), (".".join(display),))
