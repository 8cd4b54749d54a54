"""Converts the values that raw SQL compares with columns to those that the columns store."""

from contextlib import suppress
from typing import Any

from sqlglot import exp

from tools_app.database.query_scope import ComparedValue, expand_value_meaning
from tools_app.database.raw_sql.dates import get_operands, iter_comparisons, replace_condition
from tools_app.database.raw_sql.scopes import NameScopes, ResolvedColumn
from tools_app.database.values import convert_value, parse_boolean

BOOLEAN_TEXTS = {True: ("true", "t", "yes", "y", "1"), False: ("false", "f", "no", "n", "0")}


def convert_literals(tree: Any, scopes: NameScopes, dialect: str) -> None:
    for comparison in iter_comparisons(tree):
        if (column := scopes.resolve_column(comparison.this)) is None:
            continue
        if isinstance(comparison, exp.EQ | exp.NEQ | exp.In):
            convert_membership_test(comparison, column)
        elif column.field.kind == "enum" and dialect == "mysql":
            convert_enum_inequality(comparison, column)


def convert_membership_test(comparison: Any, column: ResolvedColumn) -> None:
    subject, operands, field = comparison.this, get_operands(comparison), column.field
    if field.kind == "text" and isinstance(comparison.expression, exp.Boolean):
        spellings = BOOLEAN_TEXTS[comparison.expression.this]
        replace_condition(comparison, exp.Lower(this=subject).isin(*spellings))
        return
    values: list[Any] = []
    for operand in operands:
        texts = expand_value_meaning(field, operand.name) if operand.is_string else []
        if texts not in ([], [operand.name]):
            values += (exp.Literal.string(text) for text in texts)
            continue
        if field.kind == "boolean" and operand.is_string:
            with suppress(ValueError):
                operand = exp.Boolean(this=parse_boolean(operand.name))
        values.append(operand)
    if len(values) == 1 and not isinstance(comparison, exp.In):
        comparison.set("expression", values[0])
    elif values != operands:
        replace_condition(comparison, exp.In(this=subject, expressions=values))


def convert_enum_inequality(comparison: Any, column: ResolvedColumn) -> None:
    """List the matching labels, because MySQL would compare their text and not their order."""
    operands, labels = get_operands(comparison), column.field.labels
    if not all(operand.is_string for operand in operands):
        return
    ranks = [labels.index(convert_value(column.field, operand.name)) for operand in operands]
    start, stop = {
        exp.GT: (ranks[0] + 1, None),
        exp.GTE: (ranks[0], None),
        exp.LT: (0, ranks[0]),
        exp.LTE: (0, ranks[0] + 1),
        exp.Between: (ranks[0], ranks[-1] + 1),
    }[type(comparison)]
    comparison.replace(comparison.this.isin(*labels[start:stop] or [None]))


def list_compared_values(tree: Any, scopes: NameScopes) -> list[ComparedValue]:
    """Return the texts that the query looks for in text columns."""
    values = []
    for comparison in tree.find_all(exp.EQ, exp.In, exp.Like, exp.ILike):
        subject, is_pattern = comparison.this, isinstance(comparison, exp.Like | exp.ILike)
        is_folded = isinstance(subject, exp.Lower | exp.Upper)
        column = scopes.resolve_column(subject.this if is_folded else subject)
        if column is None or (
            is_folded and len(comparison.expressions) == len(BOOLEAN_TEXTS[True])
        ):
            continue
        operator = "contains" if is_pattern else "iequals" if is_folded else "="
        for operand in get_operands(comparison):
            text = operand.name.strip("%") if is_pattern else operand.name
            if isinstance(operand, exp.Literal) and not (is_pattern and set(text) & set("%_")):
                values.append(ComparedValue(column.policy, column.field.name, operator, text))
    return values
