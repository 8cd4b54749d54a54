"""Repairs or rejects the misuses of aggregates and GROUP BY in raw SQL."""

from functools import partial
from typing import Any

from django.utils.translation import gettext as _
from sqlglot import exp

from tools_app.database.raw_sql import grouping
from tools_app.database.raw_sql.corrections import CorrectableError
from tools_app.database.raw_sql.dialects import is_aggregate
from tools_app.database.raw_sql.optimizer import iter_conjuncts, resolve_column
from tools_app.database.raw_sql.scopes import Policies

CONDITION_NODES = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.In, exp.Between)
CONDITION_NODES += (exp.Like, exp.ILike, exp.Is, exp.Not, exp.Connector)  # type: ignore[assignment]


def check_totals(select: Any, policies: Policies, dialect: str) -> None:
    drop_grouped_aggregates(select, policies)
    move_aggregates_to_having(select)
    if not select.args.get("group"):
        reject_missing_group(select, policies, dialect)
    elif dialect == "postgres":
        reject_incomplete_group(select, policies)


def list_aggregates(*nodes: Any) -> list[Any]:
    """Return the aggregates in `nodes`, except those of a subquery or window."""
    return [
        part
        for node in filter(None, nodes)
        for part in node.walk(prune=lambda n: isinstance(n, exp.Query | exp.Window))
        if is_aggregate(part)
    ]


def convert_counted_conditions(tree: Any) -> None:
    """`COUNT(x > 1)` would also count the rows in which the condition is false."""
    for count in list(tree.find_all(exp.Count)):
        if count.this and isinstance(count.this.unnest(), CONDITION_NODES):
            count.set("this", exp.case().when(count.this, "1", copy=False))


def drop_grouped_aggregates(select: Any, policies: Policies) -> None:
    """A total is never a valid GROUP BY key, and its value follows from the other keys."""
    group = select.args.get("group")
    if group and not select.parent_select:
        keys = group.expressions
        kept = [k for k in keys if not list_aggregates(grouping.resolve_key(k, select, policies))]
        if 0 < len(kept) < len(keys):
            group.set("expressions", kept)


def move_aggregates_to_having(select: Any) -> None:
    """Move each top-level condition on an aggregate from WHERE, where it is an error, to HAVING."""
    if not (select.args.get("where") and select.args.get("group")) or select.parent_select:
        return  # In a subquery, the aggregate may belong to the outer query.
    row_conditions: list[Any] = []
    group_conditions: list[Any] = []
    for condition in iter_conjuncts(select.args["where"].this):
        (group_conditions if list_aggregates(condition) else row_conditions).append(condition)
    if group_conditions:
        select.set("where", None)
        select.where(*row_conditions, copy=False).having(*group_conditions, copy=False)


def reject_missing_group(select: Any, policies: Policies, dialect: str) -> None:
    """SQLite would return one arbitrary row beside the aggregate of all rows."""
    columns = [c for output in select.expressions if isinstance(c := output.unalias(), exp.Column)]
    aggregates = list_aggregates(*select.expressions)
    # Beside a single MIN or MAX, SQLite returns the row that has that value.
    if dialect == "sqlite" and len(aggregates) == 1 and aggregates[0].key in ("min", "max"):
        return
    if not select.parent_select:
        clauses = list_aggregates(*map(select.args.get, ("where", "having", "order")))
        # `price = MAX(price)` needs a subquery, and not a group.
        aggregates += (node for node in clauses if node.key not in ("min", "max"))
    elif dialect != "sqlite":  # A column of the outer query is a constant here.
        columns = [column for column in columns if resolve_column(column, select, policies)]
    if aggregates and columns:
        raise make_ungrouped_error(select, columns)


def reject_incomplete_group(select: Any, policies: Policies) -> None:
    group, group_columns = select.args["group"], grouping.get_group_columns(select, policies)
    keys = [grouping.resolve_key(key, select, policies) for key in group.expressions]
    names = {c.name.casefold() for node in (group, *keys) for c in node.find_all(exp.Column)}
    if len(group_columns) == len(keys) and (
        columns := [
            node
            for node in (output.unalias() for output in select.expressions)
            if (column := resolve_column(node, select, policies))
            and node.name.casefold() not in names
            and not grouping.is_grouped_by_key(column, group_columns)
        ]
    ):
        raise make_ungrouped_error(select, columns)


def make_ungrouped_error(select: Any, columns: list[Any]) -> CorrectableError:
    message = _("%(column)s is beside a total. Add GROUP BY %(column)s, or remove it.")
    correction = partial(select.group_by, *(column.copy() for column in columns), copy=False)
    return CorrectableError(message % {"column": columns[0].sql()}, select, correction)
