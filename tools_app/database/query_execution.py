"""Query execution: applies the row cap, counts all matches and updates the caller's read log."""

import hashlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Any
from zoneinfo import ZoneInfo

from django.core.cache import cache
from django.utils.translation import gettext as _

from tools_app.access.caller import Caller, DataPermission
from tools_app.database.adapters import get_adapter
from tools_app.database.cell_decoding import RowDecoder, make_row_decoder, make_untyped_row_decoder
from tools_app.database.column_types import ColumnInfo
from tools_app.database.connections import UTC, open_session
from tools_app.database.models import DataSource
from tools_app.database.policy import UserDataPolicy
from tools_app.database.query_description import describe_statement
from tools_app.database.query_scope import ComparedValue
from tools_app.database.sql import (
    ALIAS_SUFFIX,
    Sql,
    bind_parameter,
    format_number,
    format_sql,
    make_raw_sql,
)
from tools_app.database.table_policy import TablePolicy
from tools_app.definitions.rows import Rows
from tools_app.exceptions import Denied, Invalid, ToolTimeoutError

MAX_RESULT_CHARACTERS = 20_000_000
FULL_READ_TIMEOUT_SECONDS = 60


@dataclass
class Query:
    """A SELECT on secured relations, without its LIMIT and OFFSET."""

    source: DataSource
    policies: list[TablePolicy]
    permissions: set[DataPermission]
    select: Sql
    order: Sql = field(default_factory=Sql)
    fields: list[ColumnInfo] | None = None  # None for raw SQL, whose columns the cursor reports.
    # The recipient-only outputs, whose unmasked values are appended to each row.
    recipient_indexes: list[int] = field(default_factory=list)
    limit: int | None = None
    offset: int = 0
    is_total_limited: bool = False  # Whether `limit` and `offset` also apply to the total.
    session_zone: ZoneInfo = UTC
    notes: list[str] = field(default_factory=list)
    compared_values: list[ComparedValue] = field(default_factory=list)

    # The remaining fields are for raw SQL.
    plain_sql: str = ""  # The statement before the data policy is applied.
    timestamp_outputs: dict[int, ColumnInfo] = field(default_factory=dict)  # Not yet converted.
    has_arithmetic: bool = False

    def build_display_statement(self) -> Sql:
        if self.plain_sql:
            return make_raw_sql(self.plain_sql)
        limit = format_sql("\nLIMIT {}", format_number(self.limit)) if self.limit else Sql()
        return format_sql("{}{}{}{}", self.select, self.order, limit, self.build_offset())

    def build_offset(self) -> Sql:
        return format_sql(" OFFSET {}", format_number(self.offset)) if self.offset else Sql()

    def build_statement(self, max_rows: int) -> Sql:
        # Always bind the limit: with a parameter, PostgreSQL uses the extended query protocol,
        # which allows only one statement per call.
        limit = bind_parameter(max_rows)
        return format_sql("{}{}\nLIMIT {}{}", self.select, self.order, limit, self.build_offset())

    def build_count_statement(self, column_count: int) -> Sql:
        # Rename the columns, because MySQL rejects a subquery with duplicate column names.
        names = make_raw_sql(", ".join([f"c{index}" for index in range(column_count)]))
        return format_sql(
            "WITH matches ({}) AS ({}) SELECT COUNT(*) FROM matches", names, self.select
        )


def execute_query(caller: Caller, user_policy: UserDataPolicy, query: Query) -> Rows:
    for policy in query.policies:
        if not policy.rules:
            raise Denied(policy.describe_invalid_rules())
    caller.read_log.permissions.update(query.permissions)
    if caller.refetch:
        return stream_all_rows(caller, user_policy, query, caller.refetch.max_rows)
    row_cap = query.source.row_cap
    row_limit = row_cap if query.limit is None else min(query.limit, row_cap)
    statement = query.build_statement(row_limit + 1)  # The extra row shows whether more rows match.
    caller.read_log.sql.append(statement.render_text(for_display=False))
    display_statement = query.build_display_statement()
    dialect = get_adapter(query.source.url).dialect
    caller.read_log.display_sql = display_statement.render_text(
        for_display=True, escapes_backslashes=dialect == "mysql"
    )
    caller.read_log.description = describe_statement(display_statement, dialect)

    rule_notes = {policy.describe_invalid_rules() for policy in query.policies} - {""}
    notes = [*sorted(rule_notes), *query.notes]
    if cache_seconds := min(
        (policy.table.record.cache_seconds for policy in query.policies), default=0
    ):
        # The statement includes the policy, so users with different permissions never share a cache
        # entry.
        key_parts = (
            query.source.revision,
            query.session_zone,
            query.limit,
            statement.render_for_driver("?"),
        )
        key = hashlib.sha256(repr(key_parts).encode()).hexdigest()
        fetched = cache.get_or_set(
            key, partial(fetch_rows, query, statement, row_limit), cache_seconds
        )
        notes.append(_("These rows can be up to %d seconds old.") % cache_seconds)
    else:
        fetched = fetch_rows(query, statement, row_limit)
    names, raw_rows, total = fetched  # type: ignore[misc]

    has_more = len(raw_rows) > row_limit
    if query.is_total_limited and total is not None:
        total = max(0, total - query.offset)
        total = total if query.limit is None else min(total, query.limit)
        notes += [_("More rows exist beyond the LIMIT.")] * (has_more and row_limit == query.limit)
    if total is None:
        notes.append(_("More rows match, but counting them timed out."))
    labels = get_unique_labels(query, names)
    return Rows(
        labels,
        list(map(get_row_decoder(query, user_policy), raw_rows[:row_limit])),
        total=total,
        is_total_unknown=total is None,
        truncated=has_more and row_limit != query.limit,
        notes=notes,
        recipient_columns=[labels[index] for index in query.recipient_indexes],
    )


def fetch_rows(
    query: Query, statement: Sql, row_limit: int
) -> tuple[tuple[str, ...], list[Any], int | None]:
    rows = None
    try:
        with open_session(query.source, zone=query.session_zone) as database:
            rows, names = list(database.iter_rows(statement)), database.column_names
            if sum(len(c) for row in rows for c in row if type(c) is str) > MAX_RESULT_CHARACTERS:
                raise Invalid(_("The result is too large. Request fewer rows or columns."))
            is_last_page = len(rows) <= row_limit and (rows or not query.offset)
            if is_last_page or (query.is_total_limited and row_limit == query.limit):
                return names, rows, query.offset + len(rows)
            ((total,),) = database.iter_rows(query.build_count_statement(len(names)))
            return names, rows, total
    except ToolTimeoutError:
        if rows is None:
            raise
        return names, rows, None


def fetch_first_rows(
    user_policy: UserDataPolicy, query: Query, max_rows: int, timeout_seconds: float
) -> list[list[Any]]:
    """Return decoded rows without counting the rest. The caller must record the permissions."""
    with open_session(query.source, timeout_seconds, query.session_zone) as database:
        raw_rows = list(database.iter_rows(query.build_statement(max_rows)))
    return list(map(get_row_decoder(query, user_policy), raw_rows))


def stream_all_rows(
    caller: Caller, user_policy: UserDataPolicy, query: Query, max_rows: int
) -> Rows:
    """Stream up to `max_rows` rows in batches, ignoring the row cap."""
    statement = query.build_statement(
        max_rows if query.limit is None else min(max_rows, query.limit)
    )
    caller.read_log.sql.append(statement.render_text(for_display=False))
    timeout_seconds = max(FULL_READ_TIMEOUT_SECONDS, query.source.time_limit)

    def iter_names_then_rows() -> Iterator[Any]:
        with (
            open_session(query.source, timeout_seconds, query.session_zone) as database,
            # If iteration stops early, close the cursor before the connection returns to the pool.
            closing(database.iter_rows(statement, streaming=True)) as raw_rows,
        ):
            first = list(islice(raw_rows, 1))  # Starts the generator, which sets `column_names`.
            yield database.column_names
            yield from map(get_row_decoder(query, user_policy), chain(first, raw_rows))

    rows: Any = iter_names_then_rows()
    labels = get_unique_labels(query, next(rows))
    return Rows(labels, rows, recipient_columns=[labels[i] for i in query.recipient_indexes])


def get_unique_labels(query: Query, names: tuple[str, ...]) -> list[str]:
    unique_labels: dict[str, None] = {}
    # A computed column is named after its executed SQL, which has quoted and renamed identifiers.
    prefix = get_adapter(query.source.url).column_prefix
    cursor_names = (
        name.replace(f"{ALIAS_SUFFIX}`.", ".").replace("`", "").removeprefix(prefix)
        for name in names[: len(names) - len(query.recipient_indexes)]
    )
    for name in cursor_names if query.fields is None else (column.name for column in query.fields):
        label, suffix = name, 1
        while label in unique_labels:
            suffix += 1
            label = f"{name}_{suffix}"
        unique_labels[label] = None
    return list(unique_labels)


def get_row_decoder(query: Query, user_policy: UserDataPolicy) -> RowDecoder:
    if query.fields is None:
        return make_untyped_row_decoder(
            lambda: user_policy.zone, query.timestamp_outputs, has_arithmetic=query.has_arithmetic
        )
    return make_row_decoder(query.fields, lambda: user_policy.zone)
