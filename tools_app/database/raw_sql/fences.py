"""Decides whether raw SQL needs an optimization fence.

A fence keeps the caller's expressions from being evaluated on hidden rows, but also keeps the
planner from using indexes. Conditions, sort keys and group keys can be evaluated before a row
filter, so they must be unable to raise an error. Other outputs, and the arguments of aggregates,
are evaluated only on rows that pass every condition.
"""

from dataclasses import dataclass
from typing import Any

from sqlglot import exp

from tools_app.database.column_types import NUMERIC_KINDS, TIME_KINDS, can_compare_safely
from tools_app.database.raw_sql.dialects import get_function_name, is_aggregate
from tools_app.database.raw_sql.grouping import resolve_key
from tools_app.database.raw_sql.optimizer import (
    COMPARISONS,
    NUMBER_PATTERN,
    build_simple_comparison,
    resolve_column,
)
from tools_app.database.raw_sql.scopes import Policies, get_from_items

# The result of any other aggregate can depend on the order of its input.
PLAIN_AGGREGATES = ("count", "sum", "avg", "min", "max", "total")
# Functions that cannot fail if their first argument has one of the kinds and the rest are literals,
# with the kind of their result.
SAFE_FUNCTIONS = {
    name: (argument_kinds, result_kind)
    for names, argument_kinds, result_kind in [
        ("lower upper trim", ("text",), "text"),
        ("length", ("text",), "integer"),
        ("round floor ceil", NUMERIC_KINDS, "decimal"),
        ("year quarter month day hour extract julianday", TIME_KINDS, "decimal"),
        ("date datetime timestamp_trunc", TIME_KINDS, "datetime"),
        ("ts_or_ds_to_date ts_or_ds_to_timestamp", TIME_KINDS, "datetime"),
        ("strftime time_to_str", TIME_KINDS, "text"),
    ]
    for name in names.split()
}
SAFE_DATE_UNITS = ("year", "quarter", "month", "week", "day")


def is_safe_without_fence(tree: Any, policies: Policies, dialect: str) -> bool:
    """Return whether no expression that could be evaluated before the row filter can fail."""
    if not isinstance(tree, exp.Select) or sum(1 for _ in tree.find_all(exp.Query, exp.Window)) > 1:
        return False
    joins, sources = tree.args.get("joins") or (), get_from_items(tree)
    aggregate_names = {get_function_name(node) for node in tree.walk() if is_aggregate(node)}
    if (
        any(join.method or join.args.get("using") for join in joins)
        or any(id(source) not in policies or source.alias_column_names for source in sources)
        or len(sources) != len(policies)
        or not aggregate_names.issubset(PLAIN_AGGREGATES)
        or tree.find(exp.Rand)
    ):
        return False
    checker = SafetyChecker(tree, policies, dialect)
    conditions = [join.args["on"] for join in joins if join.args.get("on")]
    conditions += [where.this] if (where := tree.args.get("where")) else []
    clauses = filter(None, (tree.args.get(name) for name in ("group", "order", "distinct")))
    keys = [key for clause in clauses for key in clause.iter_expressions()]
    keys += tree.expressions if tree.args.get("distinct") else []
    # PostgreSQL can sort for COUNT(DISTINCT x) before a join.
    keys += (key for node in tree.find_all(exp.Distinct, exp.Order) for key in node.expressions)
    # Engines disagree on whether a name inside a key is the column or the output of that name.
    names = {c.name.casefold() for key in keys for c in key.find_all(exp.Column) if not c.table}
    keys += (output for output in tree.expressions if output.alias.casefold() in names)
    having = tree.args.get("having")
    return (
        all(map(checker.is_safe_condition, conditions))
        and all(map(checker.is_safe_key, keys))
        and (having is None or checker.is_safe_having(having.this))
    )


@dataclass
class SafetyChecker:
    select: Any
    policies: Policies
    dialect: str

    def is_safe_condition(self, node: Any) -> bool:
        if isinstance(node, exp.Connector | exp.Not | exp.Paren):
            return all(map(self.is_safe_condition, node.iter_expressions()))
        if build_simple_comparison(node, self.select, self.policies):
            return True
        kind = self.get_safe_kind(node.this)
        operands = [operand for operand in node.iter_expressions() if operand is not node.this]
        if isinstance(node, exp.Is):
            return bool(kind) and isinstance(node.expression, exp.Null)
        if isinstance(node, exp.Like | exp.ILike):
            # On PostgreSQL, a pattern that ends in a backslash fails once a row matches that far.
            is_plain = node.expression.is_string and "\\" not in node.expression.name
            return kind == "text" and is_plain
        sides = [self.resolve_column(side) for side in (node.this, node.expression)]
        if type(node) in COMPARISONS and sides[0] and sides[1]:
            return can_compare_safely(sides[0].field, sides[1].field)
        is_comparison = type(node) in COMPARISONS or isinstance(node, exp.Between | exp.In)
        return is_comparison and all(is_literal_of_kind(operand, kind) for operand in operands)

    def is_safe_key(self, key: Any) -> bool:
        value = key.this if isinstance(key, exp.Ordered | exp.Alias) else key
        if self.select.is_star and value.is_int:
            return all(output.is_star for output in self.select.expressions)
        value = resolve_key(value, self.select, self.policies)
        if value.is_star or self.resolve_column(value) or self.is_computed_from_groups(value):
            return True
        return bool(self.get_safe_kind(value)) or (
            isinstance(value, exp.Is) and self.is_safe_key(value.this)
        )

    def is_safe_having(self, node: Any) -> bool:
        """A condition on group keys alone can be moved to WHERE."""
        if isinstance(node, exp.Connector | exp.Not | exp.Paren):
            return all(map(self.is_safe_having, node.iter_expressions()))
        return self.is_computed_from_groups(node)

    def is_computed_from_groups(self, expression: Any, *, follows_aliases: bool = True) -> bool:
        """Return whether `expression` has an aggregate, and reads columns only through those."""
        leaves = [
            node
            for node in expression.walk(prune=is_aggregate)
            if is_aggregate(node) or isinstance(node, exp.Column)
        ]

        def is_aggregate_alias(column: Any) -> bool:
            output = resolve_key(column, self.select, self.policies)
            return follows_aliases and self.is_computed_from_groups(output, follows_aliases=False)

        return bool(leaves) and all(is_aggregate(n) or is_aggregate_alias(n) for n in leaves)

    def resolve_column(self, node: Any) -> Any:
        return resolve_column(node, self.select, self.policies)

    def get_safe_kind(self, node: Any) -> str:
        """Return the kind of `node` if evaluating it cannot fail on any row, or else ""."""
        if isinstance(node, exp.Column):
            column = self.resolve_column(node)
            return column.field.kind if column and not column.field.collation else ""
        if isinstance(node, exp.Paren):
            return self.get_safe_kind(node.this)
        if isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Div) and self.dialect == "sqlite":
            # SQLite returns NULL or a float where other engines raise an error.
            sides = node.iter_expressions()
            return "decimal" if all(s.is_number or self.get_safe_kind(s) for s in sides) else ""
        if not isinstance(node, exp.Func):
            return ""
        constant_nodes = exp.Literal | exp.Var | exp.DataType
        arguments = [a for a in node.iter_expressions() if not isinstance(a, constant_nodes)]
        constants = [a for a in node.iter_expressions() if isinstance(a, constant_nodes)]
        if len(arguments) != 1 or not (kind := self.get_safe_kind(arguments[0])):
            return ""
        match node:
            case exp.Cast():
                if kind in TIME_KINDS and node.to.is_type("date"):
                    return "datetime"
                is_number = node.to.is_type(*exp.DataType.NUMERIC_TYPES)
                return "decimal" if is_number and self.dialect == "sqlite" else ""
            case exp.Coalesce():
                return kind if all(is_literal_of_kind(c, kind) for c in constants) else ""
            case exp.Extract() | exp.TimestampTrunc():
                # An unknown unit fails only once a row is read.
                if any(constant.name.lower() not in SAFE_DATE_UNITS for constant in constants):
                    return ""
            case exp.Round() if any(not c.is_int or len(c.name) > 1 for c in constants):
                return ""
        argument_kinds, result_kind = SAFE_FUNCTIONS.get(get_function_name(node), ((), ""))
        return result_kind if kind in argument_kinds else ""


def is_literal_of_kind(node: Any, kind: str) -> bool:
    if node.is_number:
        return kind in NUMERIC_KINDS and bool(NUMBER_PATTERN.fullmatch(node.sql()))
    return node.is_string and kind in ("text", *TIME_KINDS)
