"""Keeps GROUP BY on a primary key valid, although a secured relation has no primary key."""

from typing import Any

from sqlglot import exp

from tools_app.database.raw_sql.optimizer import resolve_column
from tools_app.database.raw_sql.scopes import Policies, ResolvedColumn


def resolve_key(key: Any, select: Any, policies: Policies) -> Any:
    """Return the expression that a GROUP BY or ORDER BY `key` names by position or by alias."""
    if key.is_int and 0 < int(key.name) <= len(select.expressions):
        return select.expressions[int(key.name) - 1].unalias()
    if not isinstance(key, exp.Column) or key.table:
        return key
    # ORDER BY prefers an alias to a column of the same name. GROUP BY prefers the column.
    if not isinstance(key.parent, exp.Ordered) and resolve_column(key, select, policies):
        return key
    name = key.name.casefold()
    return next((item.this for item in select.expressions if item.alias.casefold() == name), key)


def get_group_columns(select: Any, policies: Policies) -> list[ResolvedColumn]:
    group = select.args.get("group")
    keys = (resolve_key(key, select, policies) for key in (group.expressions if group else ()))
    return list(filter(None, (resolve_column(key, select, policies) for key in keys)))


def contains_column(column: ResolvedColumn, columns: list[ResolvedColumn]) -> bool:
    return any(item.table is column.table and item.field is column.field for item in columns)


def is_grouped_by_key(column: ResolvedColumn, group_columns: list[ResolvedColumn]) -> bool:
    """Return whether the primary key of the table of `column` is grouped."""
    grouped_names = {item.field.name for item in group_columns if item.table is column.table}
    return bool(key := column.policy.primary_key) and set(key) <= grouped_names


def add_dependent_groups(select: Any, policies: Policies) -> None:
    """Add to GROUP BY the columns that depend on a grouped primary key."""
    group_columns = get_group_columns(select, policies)
    if not group_columns:
        return
    group = select.args["group"]
    if group.args.get("rollup"):
        # In MySQL's `GROUP BY a WITH ROLLUP`, each added column would add a level of subtotals.
        aggregate_dependent_columns(select, policies, group_columns)
        return
    referenced_names = {column.name.casefold() for column in select.find_all(exp.Column)}
    for key in {id(key.table): key for key in group_columns}.values():
        if not is_grouped_by_key(key, group_columns):
            continue
        for name, field in key.policy.columns.items():
            is_referenced = name.casefold() in referenced_names or select.is_star
            if is_referenced and not contains_column(key._replace(field=field), group_columns):
                group.append("expressions", exp.column(name, key.table.alias_or_name, quoted=True))


def aggregate_dependent_columns(
    select: Any, policies: Policies, group_columns: list[ResolvedColumn]
) -> None:
    """Replace each dependent output column with its one value, or with NULL in a subtotal row."""
    for output in list(select.expressions):
        for node in list(output.find_all(exp.Column)):
            column = resolve_column(node, select, policies)
            if (
                column is None
                or node.find_ancestor(exp.AggFunc, exp.Select) is not select
                or contains_column(column, group_columns)
                or not is_grouped_by_key(column, group_columns)
            ):
                continue
            is_detail_row = exp.and_(
                *(
                    exp.column(name, column.table.alias_or_name, quoted=True).is_(exp.null()).not_()
                    for name in column.policy.primary_key
                )
            )
            value: Any = exp.case().when(is_detail_row, exp.Max(this=node.copy()))
            node.replace(exp.alias_(value, node.this.copy()) if node is output else value)
