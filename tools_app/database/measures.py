"""Compiles measures such as `sum(paid) / sum(billed)`, from tool arguments and from metrics."""

import re
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from typing import Any, LiteralString

import sqlglot
from django.utils.translation import gettext as _
from sqlglot import exp

from tools_app.database.column_types import (
    NUMERIC_KINDS,
    RANKED_KINDS,
    SUMMABLE_KINDS,
    ColumnInfo,
    require_known_type,
)
from tools_app.database.conditions import Operand
from tools_app.database.query_scope import QueryScope
from tools_app.database.sql import format_number, format_sql
from tools_app.exceptions import Invalid

MAX_LENGTH = 500
FUNCTION_CALL_PATTERN = re.compile(r"(\w+)\s*\(\s*(distinct\s+)?([^()]*?)\s*\)", re.I)
FUNCTIONS = {"sum", "avg", "min", "max", "count", "count_distinct"}
FUNCTION_ALIASES = {"average": "avg", "mean": "avg", "minimum": "min", "maximum": "max"}
AGGREGATES = {exp.Sum: "sum", exp.Avg: "avg", exp.Min: "min", exp.Max: "max", exp.Count: "count"}
TEMPLATES: dict[Any, LiteralString] = {
    "sum": "SUM({})",
    "avg": "AVG({})",
    "min": "MIN({})",
    "max": "MAX({})",
    "count": "COUNT({})",
    "count_distinct": "COUNT(DISTINCT {})",
    exp.Add: "({} + {})",
    exp.Sub: "({} - {})",
    exp.Mul: "({} * {})",
}
ROW_COUNT = Operand(format_sql("COUNT(*)"), ColumnInfo("count", "integer", nullable=False))


def compile_measure(scope: QueryScope, text: str) -> Operand:
    """Compile the measure `text`. The result's `field.name` is its default label."""
    text = text.strip()
    if text.lower().replace(" ", "") in ("count", "count()", "count(*)"):
        return ROW_COUNT
    # Try the regex before the SQL parser, so that any column name can be aggregated unquoted.
    if (call := FUNCTION_CALL_PATTERN.fullmatch(text)) and not re.search(
        r"[*/+]| - |[\"`]", call[3]
    ):
        name = FUNCTION_ALIASES.get(call[1].lower(), call[1].lower()) + "_distinct" * bool(call[2])
        if name in FUNCTIONS:
            return build_aggregate(scope, name, resolve_aggregate_column(scope, call[3], name))
    tree = parse_formula(text)
    if not tree.find(*AGGREGATES):
        sides = (tree.this, tree.expression) if isinstance(tree, exp.Div) else (None,)
        if not all(isinstance(side, exp.Column) for side in sides):
            raise make_syntax_error(text)
        # `a / b` means `sum(a) / sum(b)`, not the average of the per-row ratios.
        tree = exp.Div(
            this=exp.Sum(this=tree.this.copy()), expression=exp.Sum(this=tree.expression.copy())
        )
    operand = compile_expression(scope, tree, "")
    return Operand(operand.sql, replace(operand.field, name="_".join(re.findall(r"\w+", text))))


@lru_cache(maxsize=1024)
def parse_formula(text: str) -> Any:
    try:
        (tree,) = sqlglot.parse(text.replace("`", '"') if len(text) <= MAX_LENGTH else "")
    except sqlglot.errors.SqlglotError, ValueError, RecursionError:
        tree = None
    return tree or exp.Null()


def make_syntax_error(text: object) -> Invalid:
    return Invalid(
        _(
            "Cannot parse the measure “%s”. Use count, sum(x), avg(x), min(x), max(x), "
            "count_distinct(x), arithmetic such as sum(a*b)/count(*), or a metric's name."
        )
        % str(text)[:100]
    )


def compile_expression(scope: QueryScope, node: Any, enclosing_function: str) -> Operand:
    """Compile `node`. `enclosing_function` is the aggregate that contains it, or "" if none."""
    match node:
        case exp.Paren():
            return compile_expression(scope, node.this, enclosing_function)
        case exp.Literal() | exp.Neg() if node.is_number and "e" not in node.sql().lower():
            value = Decimal(node.sql())
            return Operand(format_sql("({})", format_number(value)), ColumnInfo("", "decimal"))
        case exp.Column() if enclosing_function:
            return resolve_aggregate_column(
                scope, ".".join(part.name for part in node.parts), enclosing_function
            )
        case exp.Add() | exp.Sub() | exp.Mul() | exp.Div():
            left, right = (
                require_numeric(compile_expression(scope, side, enclosing_function))
                for side in (node.this, node.expression)
            )
            if isinstance(node, exp.Div):
                return Operand(
                    scope.adapter.build_ratio(left.sql, right.sql), ColumnInfo("", "ratio")
                )
            kinds = {left.field.kind, right.field.kind}
            kind = next(
                (candidate for candidate in ("ratio", "float") if candidate in kinds), "decimal"
            )
            # Widen first, because PostgreSQL's 32-bit integers can overflow when multiplied.
            widened = (
                scope.adapter.widen_integer(left.sql) if left.field.kind == "integer" else left.sql
            )
            scale = max(left.field.scale, right.field.scale)
            return Operand(
                format_sql(TEMPLATES[type(node)], widened, right.sql), ColumnInfo("", kind, scale)
            )
        case exp.Count(this=exp.Star()) if not enclosing_function:
            return ROW_COUNT
        case exp.Count(this=exp.Distinct(expressions=[argument])) if not enclosing_function:
            return build_aggregate(
                scope, "count_distinct", compile_expression(scope, argument, "count_distinct")
            )
        case _ if type(node) in AGGREGATES and not enclosing_function and not node.expressions:
            name = AGGREGATES[type(node)]
            return build_aggregate(scope, name, compile_expression(scope, node.this, name))
    raise make_syntax_error(node)


def resolve_aggregate_column(scope: QueryScope, path: str, function: str) -> Operand:
    reference = scope.resolve_operand(path)
    if reference.is_related and function in ("sum", "avg", "count"):
        raise Invalid(
            _(
                "%(column)s repeats for each row of %(table)s, so its %(function)s would count it "
                "many times. Aggregate the table %(related)s itself, or use count_distinct."
            )
            % {
                "column": reference.field.name,
                "table": scope.policy.table.label,
                "function": function,
                "related": reference.alias.policy.table.label,
            }
        )
    if reference.is_related and not reference.alias.policy.is_clear(reference.column):
        return Operand(scope.adapter.wrap_outer_join_column(reference.sql), reference.field)
    return reference


def require_numeric(operand: Operand) -> Operand:
    if operand.field.kind not in NUMERIC_KINDS:
        raise Invalid(_("%s is masked or is not numeric.") % operand.field.name)
    return operand


def build_aggregate(scope: QueryScope, function: str, operand: Operand) -> Operand:
    adapter, field, template = scope.adapter, operand.field, TEMPLATES[function]
    value = adapter.make_comparable(operand.sql, field)
    name = f"{function}_{field.name}".replace(".", "_")
    if function != "count":
        require_known_type(field)
    if function.startswith("count"):
        value = adapter.make_exact(value, field) if adapter.can_ignore_case(field) else value
        return Operand(format_sql(template, value), replace(ROW_COUNT.field, name=name))

    result = replace(field, name=name, nullable=True, primary_key=False, meanings=())
    if field.kind not in (RANKED_KINDS if function in ("min", "max") else SUMMABLE_KINDS):
        require_numeric(operand)
    if function in ("min", "max"):
        # Of two strings that a collation equates, the database returns the one that it reads first.
        scope.depends_on_row_order |= adapter.can_ignore_case(field)
        rank = format_sql(template, adapter.convert_to_rank(value, field))
        return Operand(adapter.convert_from_rank(rank, field), result)
    if field.storage == "float4":
        value = adapter.widen_float(value)
    if field.kind == "float" and function == "sum":
        result = replace(result, is_computed=True)
    is_ratio = function == "avg" and field.kind != "interval"
    return Operand(
        format_sql(template, value), replace(result, kind="ratio") if is_ratio else result
    )
