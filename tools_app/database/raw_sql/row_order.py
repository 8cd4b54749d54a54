"""Keeps the result of raw SQL independent of the order in which the database scans a table.

That order can follow an index on a hidden column. In general the secured relations must be sorted,
which prevents index use in joins and top N. A simple query needs only a total ORDER BY instead.
"""

from collections.abc import Iterator
from typing import Any

from sqlglot import exp

from tools_app.database.adapters import Adapter
from tools_app.database.raw_sql import grouping
from tools_app.database.raw_sql.dialects import is_aggregate
from tools_app.database.raw_sql.optimizer import is_summary, resolve_column
from tools_app.database.raw_sql.scopes import Policies, get_from_items
from tools_app.database.sql import Sql, format_number, format_sql, join_sql


def depends_on_row_order(select: Any, policies: Policies, adapter: Adapter) -> bool:
    """Return whether the values in the result can depend on the order of the input rows.

    `select` must satisfy `is_safe_without_fence`.
    """
    if not is_summary(select):
        return False
    if select.is_star:
        return True
    group = select.args.get("group")
    is_grouped = bool(group) or any(map(is_aggregate, select.walk()))
    group_keys = (
        [grouping.resolve_key(k, select, policies) for k in group.expressions] if group else []
    )
    outputs = (resolve_column(item.unalias(), select, policies) for item in select.expressions)
    keys = (
        grouping.get_group_columns(select, policies) if is_grouped else list(filter(None, outputs))
    )
    aliases = {output.alias.casefold() for output in select.expressions}
    for node in select.find_all(exp.Column):
        ancestors = list(iter_ancestors(node))
        function = next(filter(is_aggregate, ancestors), None)
        if node.find_ancestor(exp.Where, exp.Join) or isinstance(function, exp.Count):
            continue
        if (column := resolve_column(node, select, policies)) is None:
            if node.name.casefold() in aliases and not function:
                continue
            return True
        if function is None and grouping.is_grouped_by_key(column, keys):
            continue
        # The database returns the first value that it reads: among strings that a collation
        # equates, and on SQLite for a column that is neither grouped nor aggregated.
        is_key = grouping.contains_column(column, keys) or any(a in group_keys for a in ancestors)
        if adapter.can_ignore_case(column.field) or not (function or is_key):
            return True
    return False


def iter_ancestors(node: Any) -> Iterator[Any]:
    while node := node.parent:
        yield node


def get_row_sources(select: Any, policies: Policies) -> list[Any]:
    """Return the tables whose keys distinguish the rows of a `select` that is not a summary."""

    def is_joined_on_key(table: Any) -> bool:
        join = table.parent
        if not isinstance(join.args.get("on"), exp.EQ) or join.side in ("RIGHT", "FULL"):
            return False
        columns = [
            resolve_column(side, select, policies) for side in join.args["on"].iter_expressions()
        ]
        own_columns = [column for column in columns if column and column.table is table]
        return len(own_columns) == 1 and all(
            column.field.kind != "text" and column.policy.primary_key == [column.field.name]
            for column in own_columns
        )

    tables = [] if is_summary(select) else get_from_items(select)
    return [table for table in tables if not is_joined_on_key(table)]


def find_positional_windows(tree: Any, policies: Policies) -> Iterator[tuple[Any, list[Any]]]:
    """Yield each window that more sort keys would not redefine, with the tables of its SELECT."""
    for window in list(tree.find_all(exp.Window)):
        select = window.parent_select
        tables = get_from_items(select) if select else []
        if (
            isinstance(window.this, exp.RowNumber | exp.Lag | exp.Lead | exp.Ntile)
            and not window.args.get("alias")
            and all(id(table) in policies for table in tables)
            and not select.args.get("group")
            and all(isinstance(f.parent, exp.Window) for f in select.find_all(exp.AggFunc))
        ):
            yield window, tables


def extend_order(select: Any, row_keys: list[Sql]) -> Sql:
    """Return the text that extends the ORDER BY of `select`, its last clause, to a total order.

    `row_keys` distinguish the input rows. A summary is sorted by its output columns instead.
    """
    keys = row_keys
    if select.args.get("group") or select.args.get("distinct"):
        keys = list(map(format_number, range(1, len(select.expressions) + 1)))
    order = select.args.get("order")
    if order and order.expressions[-1].args.get("desc"):  # So that one index can serve all keys.
        keys = [format_sql("{} DESC", key) for key in keys]
    return format_sql(", {}" if order else " ORDER BY {}", join_sql(", ", keys)) if keys else Sql()
