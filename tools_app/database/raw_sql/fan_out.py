"""Detects a SUM or AVG that a one-to-many join distorts (fan-out).

An order of 50 joined to its three lines sums to 150. That can be intended, as when summing course
credits over each student's enrolments, but then the query groups or filters on the table on the
"many" side. The query is rejected only if that table is used for nothing but the join.
Multiplying the column by 1 accepts the repetition.
"""

from typing import Any

from django.utils.translation import gettext as _
from sqlglot import exp

from tools_app.database.raw_sql.corrections import CorrectableError
from tools_app.database.raw_sql.dialects import get_function_name, parse_expression
from tools_app.database.raw_sql.optimizer import resolve_column
from tools_app.database.raw_sql.scopes import Policies, ResolvedColumn


def check_repeated_rows(select: Any, policies: Policies) -> list[str]:
    """Reject a distorted total. Return a note for each one whose repetition may be intended."""
    sums = [
        node
        for node in select.find_all(exp.Func)
        if get_function_name(node) in ("sum", "avg", "total") and node.parent_select is select
    ]
    if not sums or not select.args.get("joins"):
        return []
    join_edges = []
    for equality in select.find_all(exp.EQ):
        left, right = (
            resolve_column(side, select, policies) for side in equality.iter_expressions()
        )
        if left and right and left.table is not right.table and equality.parent_select is select:
            join_edges += [(equality, left, right), (equality, right, left)]

    notes = []
    for sum_node in sums:
        argument = (sum_node.expressions or [sum_node.this])[0]
        while isinstance(argument, exp.Paren | exp.Coalesce | exp.Cast):
            argument = argument.this
        if (summed := resolve_column(argument, select, policies)) is None:
            continue
        for equality, one, many in join_edges:
            if one.table is not summed.table or not is_primary_key(one) or is_primary_key(many):
                continue
            names = {"many": many.table.name, "one": one.table.name, "total": sum_node.sql()}
            if not is_grouped_or_filtered(select, one.table, many.table, join_edges, policies):
                is_many_read = reads_table(select, many, policies)
                raise make_fan_out_error(names, equality, one, many, is_many_read=is_many_read)
            note = _("%(total)s counts a row of %(one)s once for each matching row of %(many)s.")
            notes.append(note % names)
    return notes


def reads_table(select: Any, key: ResolvedColumn, policies: Policies) -> bool:
    columns = (column for output in select.expressions for column in output.find_all(exp.Column))
    resolved = filter(None, (resolve_column(column, select, policies) for column in columns))
    return any(column.table is key.table for column in resolved)


def make_fan_out_error(
    names: dict[str, str],
    equality: Any,
    one: ResolvedColumn,
    many: ResolvedColumn,
    *,
    is_many_read: bool,
) -> CorrectableError:
    format_name, many_table = one.policy.table.adapter.format_name, many.policy.table.sql_name
    key = format_name(one.table.alias_or_name, one.field.name)
    foreign_key = format_name(many.table.name, many.field.name)
    # Unlike a join to a grouped subquery, this one keeps the rows that have no match.
    example = (
        f"COALESCE((SELECT SUM(...) FROM {many_table} WHERE {foreign_key} = {key}), 0)"
        if is_many_read
        else f"WHERE {key} IN (SELECT {foreign_key} FROM {many_table})"
    )
    message = _(
        "The join to %(many)s repeats rows of %(one)s, so %(total)s would count them many times. "
        "Call again without that join, using: %(example)s"
    )
    join, dialect = equality.parent, one.policy.table.adapter.dialect

    def remove_join() -> None:
        if not join.side:
            condition = parse_expression(example.removeprefix("WHERE "), dialect)
            join.parent.where(condition, copy=False)
        join.pop()

    can_remove = not is_many_read and many.table is join.this and join.side in ("", "LEFT")
    text = message % (names | {"example": example})
    return CorrectableError(text, equality, remove_join if can_remove else None)


def is_primary_key(resolved: ResolvedColumn) -> bool:
    columns = resolved.policy.table.columns.values()
    return [column.name for column in columns if column.primary_key] == [resolved.field.name]


def is_grouped_or_filtered(
    select: Any, summed: Any, many: Any, join_edges: list[Any], policies: Policies
) -> bool:
    """Return whether the query groups or filters on `many`, or on a table joined through it."""
    reachable_ids = {id(many)}
    for _step in join_edges:
        reachable_ids |= {
            id(b.table) for _e, a, b in join_edges if id(a.table) in reachable_ids
        } - {id(summed)}
    join_node_ids = {id(equality) for equality, _one, _many in join_edges}
    clauses = [select.args.get("where"), select.args.get("group"), *select.args["joins"]]
    non_aggregates = [output for output in select.expressions if not output.find(exp.AggFunc)]
    return any(
        id(resolved.table) in reachable_ids
        for clause in filter(None, [*clauses, *non_aggregates])
        for column in clause.find_all(exp.Column)
        if id(column.parent) not in join_node_ids
        and (resolved := resolve_column(column, select, policies))
    )
