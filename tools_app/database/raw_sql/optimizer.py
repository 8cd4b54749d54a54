"""Keeps a rewritten query as fast as the original.

A fence, a sort or a conversion in a secured relation keeps the planner from using indexes, so
simple comparisons are pushed down inside the relation.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, LiteralString

from sqlglot import exp

from agentplatform.core.error_messages import match_name
from tools_app.database.column_types import NUMERIC_KINDS, ColumnInfo
from tools_app.database.raw_sql.dialects import is_aggregate
from tools_app.database.raw_sql.scopes import Policies, ResolvedColumn, get_from_items
from tools_app.database.raw_sql.time_zones import build_index_bounds
from tools_app.database.secured_relations import read_column
from tools_app.database.sql import Sql, bind_parameter, format_number, format_sql, join_sql
from tools_app.database.table_policy import TablePolicy
from tools_app.database.values import convert_value

COMPARISONS: dict[type, LiteralString] = {
    exp.EQ: "{} = {}",
    exp.NEQ: "{} <> {}",
    exp.GT: "{} > {}",
    exp.GTE: "{} >= {}",
    exp.LT: "{} < {}",
    exp.LTE: "{} <= {}",
}
NUMBER_PATTERN = re.compile(r"-?\d{1,30}(\.\d{1,30})?")
STRING_LITERAL_KINDS = ("text", "date", "datetime", "time", "interval", "uuid", "enum", "binary")


def is_summary(select: Any) -> bool:
    return any(isinstance(n, exp.Group | exp.Distinct) or is_aggregate(n) for n in select.walk())


def resolve_column(node: Any, select: Any, policies: Policies) -> ResolvedColumn | None:
    """Resolve `node` to a column of one of the tables of `select`, or None if uncertain."""
    if not isinstance(node, exp.Column):
        return None
    matches = []
    for source in get_from_items(select):
        if node.table and node.table.casefold() != source.alias_or_name.casefold():
            continue
        policy = policies.get(id(source))
        if policy is None or source.alias_column_names or source.args.get("joins"):
            return None
        if name := match_name(node.name, policy.columns):
            matches.append(ResolvedColumn(source, policy, policy.columns[name]))
    return matches[0] if len(matches) == 1 else None


def convert_literal(node: Any, field: ColumnInfo) -> Sql | None:
    """Return the literal `node` as SQL if it matches the type of `field`, otherwise None."""
    if node.is_number and field.kind in NUMERIC_KINDS:
        return format_number(Decimal(node.sql())) if NUMBER_PATTERN.fullmatch(node.sql()) else None
    if isinstance(node, exp.Boolean) and field.kind == "boolean":
        return bind_parameter(node.this)
    if node.is_string and field.kind in STRING_LITERAL_KINDS:
        return bind_string(node.name, field)
    return None


def bind_string(text: str, field: ColumnInfo | None) -> Sql:
    """Bind a string literal. For a binary `field` it is hexadecimal, as the cells are shown."""
    return bind_parameter(convert_value(field, text) if field and field.kind == "binary" else text)


def build_simple_comparison(
    node: Any, select: Any, policies: Policies
) -> tuple[ResolvedColumn, Sql] | None:
    """Rewrite a comparison of a column with literals for use inside its secured relation."""
    template: LiteralString
    if type(node) in COMPARISONS:
        template, operands = COMPARISONS[type(node)], [node.expression]
    elif isinstance(node, exp.Between) and not node.args.get("symmetric"):
        template, operands = "{} BETWEEN {} AND {}", [node.args["low"], node.args["high"]]
    elif isinstance(node, exp.In) and node.expressions:
        template, operands = "{} IN ({})", node.expressions
    else:
        return None
    resolved = resolve_column(node.this, select, policies)
    values = [
        value
        for operand in operands
        if resolved and (value := convert_literal(operand, resolved.field))
    ]
    if resolved is None or len(values) != len(operands) or node.args.get("negate"):
        return None
    column = read_column(resolved.policy, resolved.field.name)
    return resolved, format_sql(
        template, column, *([join_sql(", ", values)] if isinstance(node, exp.In) else values)
    )


def get_pushdown_conditions(
    table: exp.Table, policies: Policies, local_columns: frozenset[str]
) -> list[Sql]:
    """`local_columns` are those that the relation converts to the user's time zone."""
    select = table.parent_select
    if select is None or not (where := select.args.get("where")):
        return []
    conditions = []
    for part in iter_conjuncts(where.this):
        if (comparison := build_simple_comparison(part, select, policies)) is None:
            continue
        (source, policy, field), condition = comparison
        # Never push down a condition on a masked column: inside the relation it would test the
        # unmasked value.
        if source is table and policy.is_clear(field.name):
            is_local = field.name in local_columns
            conditions += build_index_bounds(part, policy, field.name) if is_local else [condition]
    return conditions


def iter_conjuncts(condition: Any) -> Iterator[Any]:
    def is_operand(node: Any) -> bool:
        return not isinstance(node, exp.And | exp.Paren)

    return filter(is_operand, condition.dfs(prune=is_operand))


def find_nullified_columns(tree: Any, policy: TablePolicy) -> frozenset[str]:
    """Return the date columns whose zero dates must become NULL in the secured relation.

    That prevents index use, so it is omitted for a column that a top-N query only returns or sorts
    in descending order. There, a zero date already behaves as NULL.
    """
    names = {name for name, column in policy.columns.items() if column.storage == "zero_date"}
    order = tree.args.get("order")
    is_top_n = (
        order is not None
        and len(list(tree.find_all(exp.Query))) == 1
        and not tree.find(exp.Group, exp.Distinct, exp.Join)
        and all(key.args.get("desc") for key in order.expressions)
    )
    if not is_top_n:
        return frozenset(names)
    operand_names = {
        column.name.casefold()
        for column in tree.find_all(exp.Column)
        if column.parent is not tree and column.parent.parent is not order
    }
    return frozenset(name for name in names if name.casefold() in operand_names)
