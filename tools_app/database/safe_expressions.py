"""Recognizes the SQL expressions that cannot raise an error, whatever values a row holds."""

from typing import Any

from sqlglot import exp

# Names of sqlglot node classes.
SCALAR_NODES = """
    Column Identifier Literal Null Boolean Paren Alias Var DataType DataTypeParam Case If And Or Not
    Is EQ NEQ GT GTE LT LTE Between In Coalesce Nullif Lower Upper Trim Length Concat DPipe Round
    Floor Ceil Year Month Day Date TsOrDsToDate TimeToStr CurrentDate CurrentTimestamp
"""
# SQLite returns NULL or a float where other engines raise an error.
SQLITE_SCALAR_NODES = """
    Add Sub Mul Div Mod Neg Cast Substring Replace TsOrDsToTimestamp Datetime AtTimeZone Subquery
"""
QUERY_NODES = """
    Select Union From Join Table TableAlias Star Where Group Having Order Ordered Distinct Exists
    Count Min Max Avg
"""
SQLITE_FUNCTION_NAMES = {"total", "julianday", "date", "datetime", "time", "strftime"}

SCALAR_CLASSES, SQLITE_CLASSES, QUERY_CLASSES = (
    frozenset(getattr(exp, name) for name in names.split())
    for names in (SCALAR_NODES, SQLITE_SCALAR_NODES, QUERY_NODES)
)


def is_safe_scalar(expression: Any, dialect: str) -> bool:
    return all(is_safe_node(node, dialect) for node in expression.walk())


def is_safe_query(query: Any, dialect: str) -> bool:
    def is_safe(node: Any) -> bool:
        if isinstance(node, exp.Sum):
            return dialect != "sqlite"  # SQLite's integer sum can overflow.
        # A scalar subquery fails if it returns several rows.
        is_table = isinstance(node, exp.Subquery) and is_from_item(node)
        return type(node) in QUERY_CLASSES or is_table or is_safe_node(node, dialect)

    return all(map(is_safe, query.walk()))


def is_from_item(node: Any) -> bool:
    while isinstance(node.parent, exp.Subquery) and node.arg_key == "this":
        node = node.parent
    return isinstance(node.parent, exp.From | exp.Join) and node.arg_key == "this"


def is_safe_node(node: Any, dialect: str) -> bool:
    if dialect == "sqlite":
        if type(node) is exp.Anonymous:
            return node.name.lower() in SQLITE_FUNCTION_NAMES
        return type(node) in SCALAR_CLASSES or type(node) in SQLITE_CLASSES
    if type(node) is exp.Cast:
        return isinstance(node.this, exp.Literal) or node.to.is_type("text")
    if isinstance(node, exp.Round):
        # A negative precision can overflow.
        return node.args.get("decimals") is None or isinstance(node.args["decimals"], exp.Literal)
    return type(node) in SCALAR_CLASSES
