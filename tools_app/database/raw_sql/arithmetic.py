"""Makes arithmetic in raw SQL mean what it does in measures."""

from typing import Any

from django.utils.translation import gettext as _
from sqlglot import exp

from tools_app.database.column_types import TIME_KINDS
from tools_app.database.raw_sql.dialects import get_function_name, is_aggregate, parse_expression
from tools_app.database.raw_sql.scopes import NameScopes
from tools_app.exceptions import Invalid

NUMERIC_NODES = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.Sum, exp.Avg, exp.Round)
NUMERIC_NODES += (exp.Abs, exp.Stddev, exp.Variance, exp.Median)  # type: ignore[assignment]
PASS_THROUGH_NODES = (exp.Paren, exp.Coalesce, exp.Nullif, exp.Cast, exp.Distinct, exp.Case, exp.If)
DATE_PART_FUNCTIONS = ("strftime", "extract", "year", "month", "quarter")
DAY_DIFFERENCES = {"sqlite": "(JULIANDAY(a) - JULIANDAY(b))", "mysql": "DATEDIFF(a, b)"}


def reject_masked_arithmetic(tree: Any, scopes: NameScopes) -> None:
    """SQLite and MySQL would read each masked cell as 0, or as its first digits."""
    for node in tree.find_all(exp.Column):
        operand = node
        while isinstance(operand.parent, PASS_THROUGH_NODES) and not is_case_subject(operand):
            operand = operand.parent
        is_numeric = isinstance(operand.parent, NUMERIC_NODES)
        if (is_numeric or get_function_name(operand.parent) == "total") and (
            column := scopes.resolve_column(node)
        ):
            name = column.field.name
            if column.field.kind == "text" and not column.policy.is_clear(name):
                raise Invalid(_("%s is masked or is not numeric.") % name)


def is_case_subject(node: Any) -> bool:
    return isinstance(node.parent, exp.Case | exp.If) and node.arg_key == "this"


def correct_arithmetic(tree: Any, scopes: NameScopes, dialect: str) -> None:
    for node in reversed(list(tree.find_all(exp.Div, exp.Sub, exp.Round))):
        if isinstance(node, exp.Div) and dialect != "mysql":
            correct_division(node, scopes, dialect)
        elif isinstance(node, exp.Sub) and dialect in DAY_DIFFERENCES:
            # Both engines would subtract the numbers that the two dates start with.
            if all(scopes.get_kind(side) in TIME_KINDS for side in node.iter_expressions()):
                sides = {"a": node.this, "b": node.expression}
                node.replace(parse_expression(DAY_DIFFERENCES[dialect], dialect, **sides))
        elif isinstance(node, exp.Round) and dialect == "postgres" and node.args.get("decimals"):
            is_cast = isinstance(node.this, exp.Cast) and node.this.to.is_type("decimal")
            if not is_cast and scopes.get_kind(node.this) not in ("decimal", "integer"):
                node.set("this", exp.cast(node.this, "decimal"))  # A float cannot be rounded.


def correct_division(division: Any, scopes: NameScopes, dialect: str) -> None:
    """Keep the fraction, and return NULL for a zero divisor."""
    dividend, divisor = division.this, division.expression
    # SQLite stores a whole number in a DECIMAL column as an integer.
    fractional_kinds = {"float", "interval", "decimal" if dialect == "postgres" else "float"}
    has_fraction = not fractional_kinds.isdisjoint(map(scopes.get_kind, [dividend, divisor]))
    if not (has_fraction or is_bucket(division)):
        division.set("this", exp.Mul(this=dividend, expression=exp.Literal.number("1.0")))
    if dialect == "postgres" and not (divisor.is_number or divisor.find(exp.Nullif)):
        division.set("expression", exp.Nullif(this=divisor, expression=exp.Literal.number(0)))


def is_bucket(division: Any) -> bool:
    """Return whether it truncates on purpose, as in `age / 10 * 10` or `(month + 2) / 3`."""
    dividend, divisor, outer = division.this, division.expression, division
    if not divisor.is_int or any(map(is_aggregate, dividend.walk())):
        return False
    while isinstance(outer.parent, exp.Paren):
        outer = outer.parent
    if isinstance(outer.parent, exp.Mul) and divisor in outer.parent.iter_expressions():
        return True
    functions = [node for node in dividend.walk() if get_function_name(node) in DATE_PART_FUNCTIONS]
    if functions and not any("%s" in f.sql() or f.name.lower() == "epoch" for f in functions):
        return True
    group = division.parent_select and division.parent_select.args.get("group")
    return bool(group) and division in group.expressions
