"""Secured relations, through which every query reads its tables.

Each table is replaced by a subquery that returns only the rows and cells that the user may read, so
outer filters, sorts, groups and joins have no access to any other data.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tools_app.database.models import Mask
from tools_app.database.sql import (
    TABLE_ALIAS,
    Sql,
    combine_with_and,
    combine_with_or,
    compact_sql,
    format_sql,
    join_sql,
    make_raw_sql,
    with_display_sql,
)
from tools_app.database.table_policy import Rule, TablePolicy

FULL_MASK_SQL = format_sql("'****'")
RECIPIENT_MARK = "@"  # In the name of each extra column that holds unmasked email addresses.


class RelationOptions(NamedTuple):
    # The columns to include. A query cannot read, and so need not record a permission for, others.
    columns: frozenset[str]
    # Set if the query has an expression that can raise an error. Without the optimization fence,
    # the database may evaluate it on a hidden row, and the error would leak that row's data.
    is_fenced: bool = False
    # Set if the query's result depends on the order of its input rows. An unsorted scan can follow
    # an index on a hidden column.
    is_sorted: bool = False
    # Adds columns with the email addresses that the user may send to but not read.
    include_recipients: bool = False
    nullified_columns: frozenset[str] = frozenset()  # Columns whose zero dates become NULL.
    local_columns: frozenset[str] = frozenset()  # Timestamps that are converted to `local_zone`.
    local_zone: ZoneInfo = ZoneInfo("UTC")
    column_prefix: str = ""


def get_secured_relation(
    policy: TablePolicy, options: RelationOptions, pushed_conditions: Sequence[Sql] = ()
) -> Sql:
    """Return the table's secured relation, for use in a FROM clause.

    `pushed_conditions` cannot raise errors, and are copied inside the relation so that indexes are
    still used behind a fence.
    """
    if pushed_conditions and not policy.can_fail_on_hidden_data:
        return build_relation(policy, options, *pushed_conditions)
    return build_relation_cached(policy, options)


def build_relation(policy: TablePolicy, options: RelationOptions, *pushed_conditions: Sql) -> Sql:
    adapter = policy.table.adapter
    clauses = [build_select(policy, options)]
    conditions = [combine_row_filters(policy.rules)] if policy.has_row_filter else []
    if conditions := [*conditions, *pushed_conditions]:
        clauses.append(format_sql("WHERE {}", combine_with_and(conditions)))
    if options.is_sorted and (keys := list(iter_relation_sort_keys(policy, options))):
        clauses.append(format_sql("ORDER BY {}", join_sql(", ", keys)))
    # The fence also stops the planner from discarding the subquery's ORDER BY.
    if (
        options.is_sorted
        or policy.can_fail_on_hidden_data
        or (options.is_fenced and policy.has_row_filter)
    ):
        clauses.append(format_sql(adapter.fence))
    display = make_raw_sql(policy.table.sql_name)
    return with_display_sql(compact_sql(format_sql("({})", join_sql(" ", clauses))), display)


build_relation_cached = lru_cache(maxsize=4096)(build_relation)


def iter_relation_sort_keys(policy: TablePolicy, options: RelationOptions) -> Iterator[Sql]:
    """Yield sort keys that use only visible values, and tie only for indistinguishable rows."""
    adapter = policy.table.adapter
    if policy.primary_key:
        yield from (adapter.quote_name(TABLE_ALIAS, name) for name in policy.primary_key)
        return
    for name, column in policy.columns.items():
        if name in options.columns:
            yield from adapter.get_tie_breakers(build_masked_column(policy, name), column)


@lru_cache(maxsize=4096)
def build_select(policy: TablePolicy, options: RelationOptions) -> Sql:
    adapter, cells = policy.table.adapter, {}
    for name, column in policy.columns.items():
        if name in options.columns:
            cell = build_masked_column(policy, name)
            if name in options.nullified_columns:
                cell = adapter.nullify_zero_date(cell, column)
            if name in options.local_columns:
                cell = adapter.convert_to_local_time(cell, column, options.local_zone)
            cells[name] = cell
    for name, alias in get_recipient_aliases(policy).items():
        if options.include_recipients and name in options.columns:
            cells[alias] = build_mask_case(
                policy, name, [({Mask.CLEAR, Mask.RECIPIENT}, read_column(policy, name))]
            )
    select_list = (
        format_sql("{} AS {}", cell, adapter.quote_name(options.column_prefix + name))
        for name, cell in cells.items()
    )
    return compact_sql(
        format_sql(
            "SELECT {} FROM {} AS {}",
            join_sql(", ", select_list) or format_sql("1"),
            quote_table_name(policy),
            adapter.quote_name(TABLE_ALIAS),
        )
    )


def read_column(policy: TablePolicy, name: str) -> Sql:
    """Return the unmasked value of a column, for use inside the secured relation."""
    adapter = policy.table.adapter
    return adapter.read_column(adapter.quote_name(TABLE_ALIAS, name), policy.table.columns[name])


@lru_cache(maxsize=4096)
def get_recipient_aliases(policy: TablePolicy) -> dict[str, str]:
    """Map each recipient-only column to the alias of the extra column with its unmasked values."""
    return {
        column: f"address{RECIPIENT_MARK}{position}"
        for position, column in enumerate(policy.columns)
        if Mask.RECIPIENT in policy.get_masks(column)
    }


def quote_table_name(policy: TablePolicy) -> Sql:
    # Always schema-qualified, so that neither the search path nor a CTE can shadow the table.
    return policy.table.adapter.quote_name(policy.table.record.schema, policy.table.record.name)


def build_masked_column(policy: TablePolicy, column: str) -> Sql:
    """Apply the weakest mask of the roles that allow both the row and `column`, or else NULL."""
    adapter = policy.table.adapter
    value = read_column(policy, column)
    if policy.is_clear(column):
        return value
    if policy.columns[column].kind != "text":
        return build_mask_case(policy, column, [({Mask.CLEAR}, value)])
    text = value if policy.table.columns[column].kind == "text" else adapter.cast_to_text(value)
    masked_values: list[tuple[set[str], Sql]] = [
        ({Mask.CLEAR}, text),
        ({Mask.PARTIAL}, adapter.apply_partial_mask(text)),
        ({Mask.FULL, Mask.RECIPIENT}, FULL_MASK_SQL),
    ]
    return build_mask_case(policy, column, masked_values)


def build_mask_case(
    policy: TablePolicy, column: str, masked_values: list[tuple[set[str], Sql]]
) -> Sql:
    value = read_column(policy, column)
    branches, default = [], format_sql("NULL")
    handled_masks: set[str] = set()
    for masks, masked_value in masked_values:
        handled_masks |= masks
        if rules := policy.get_rules_with_masks(column, masks):
            if policy.covers_all_rows(policy.get_rules_with_masks(column, handled_masks)):
                default = masked_value
                break
            branches.append(format_sql("WHEN {} THEN {}", combine_row_filters(rules), masked_value))
    if not branches:
        # This branch changes no value. It gives NULL the column's type, and keeps the mask from
        # being a constant, which MariaDB would return even for unmatched rows of an outer join.
        branches = [
            format_sql(
                "WHEN {} IS NULL THEN {}",
                value,
                default if policy.get_rules_with_masks(column, handled_masks) else value,
            )
        ]
    return format_sql("CASE {} ELSE {} END", join_sql(" ", branches), default)


def combine_row_filters(rules: list[Rule]) -> Sql:
    return combine_with_or(rule.row_filter.condition for rule in rules if rule.row_filter)
