"""Handles two kinds of condition in raw SQL that no row can meet."""

from decimal import Decimal
from itertools import permutations
from typing import Any

from django.utils.translation import gettext as _
from sqlglot import exp

from tools_app.database.raw_sql.optimizer import iter_conjuncts
from tools_app.database.raw_sql.scopes import NameScopes
from tools_app.database.raw_sql.totals import list_aggregates
from tools_app.database.raw_sql.validation import MAX_CORRECTED_LENGTH, parse_shared_select


def exclude_subquery_nulls(tree: Any, scopes: NameScopes) -> None:
    """One NULL in the subquery would make NOT IN false for every row."""
    for test in tree.find_all(exp.In):
        subquery = test.args.get("query")
        if not (subquery and (isinstance(test.parent, exp.Not) or test.args.get("negate"))):
            continue
        select = subquery.unnest()
        if not isinstance(select, exp.Select) or select.args.get("limit"):
            continue
        output = select.expressions[0].unalias()
        column = scopes.resolve_column(output) if len(select.expressions) == 1 else None
        if column and (column.field.nullable or select.args.get("joins")):
            where = select.args.get("where")
            if not (where and any(node.this == output for node in where.find_all(exp.Is))):
                select.where(output.is_(exp.null()).not_(), copy=False)


def explain_contradiction(text: str, dialect: str) -> list[str]:
    """Return a note if the query `text` has conditions such as `kind = 'a' AND kind = 'b'`."""
    select = parse_shared_select(text, dialect)
    is_simple = isinstance(select, exp.Select) and len(text) <= MAX_CORRECTED_LENGTH
    if not (is_simple and select.args.get("where")):
        return []
    conditions = list(iter_conjuncts(select.args["where"].this))
    pair = next((pair for pair in permutations(conditions, 2) if are_exclusive(*pair)), None)
    if pair is None:
        return []
    note = _("No row can meet both %(first)s and %(second)s.")
    note %= {"first": pair[0].sql(dialect), "second": pair[1].sql(dialect)}
    if list_aggregates(*select.expressions) or select.args.get("with_"):
        return [note]
    branches = []
    for omitted in reversed(pair):
        branch = select.where(*(c for c in conditions if c is not omitted), append=False)
        for clause in ("order", "limit", "offset"):
            branch.set(clause, None)
        branches.append(branch)
    return [note, _("Corrected query: %s") % exp.intersect(*branches).sql(dialect)]


def are_exclusive(first: Any, second: Any) -> bool:
    if not (isinstance(first.this, exp.Column) and first.this == second.this):
        return False
    values = [first.args.get("expression"), second.args.get("expression")]
    if not all(isinstance(value, exp.Literal) for value in values):
        return False
    if isinstance(first, exp.EQ) and isinstance(second, exp.EQ):
        return first.expression.name.casefold() != second.expression.name.casefold()
    return (
        isinstance(first, exp.LT)
        and isinstance(second, exp.GT)
        and first.expression.is_number
        and second.expression.is_number
        and Decimal(first.expression.name) <= Decimal(second.expression.name)
    )
