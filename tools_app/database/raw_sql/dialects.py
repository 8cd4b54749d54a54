"""Parses SQL in a source's dialect, and translates the functions of other dialects."""

from contextlib import suppress
from functools import cache
from typing import Any

import sqlglot
from sqlglot import Dialect, ErrorLevel, Parser, exp
from sqlglot.errors import SqlglotError

from tools_app.database.raw_sql.allowlist import AGGREGATE_NAMES, FUNCTION_NAMES

MAX_ARGUMENT_NODES = 200  # A translation can repeat its argument.
FOREIGN_DIALECTS = ("postgres", "mysql", "sqlite", "tsql")
SQLITE_PART_FORMATS = {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "minute": "%M"}
SQLITE_PART_FORMATS |= {"dow": "%w", "doy": "%j", "epoch": "%s"}
# SQLite's equivalents of functions that sqlglot leaves untranslated. `x` is the argument.
SQLITE_PARTS = {
    part: f"CAST(STRFTIME('{code}', x) AS INTEGER)" for part, code in SQLITE_PART_FORMATS.items()
} | {"quarter": "((CAST(STRFTIME('%m', x) AS INTEGER) + 2) / 3)"}
SQLITE_TRUNCATIONS = {
    "day": "DATE(x)",
    "week": "DATE(x, '-6 days', 'weekday 1')",
    "month": "DATE(x, 'start of month')",
    "quarter": "DATE(x, 'start of month', -((STRFTIME('%m', x) - 1) % 3) || ' months')",
    "year": "DATE(x, 'start of year')",
}


@cache
def get_parser_class(dialect: str) -> type[Parser]:
    """Return the dialect's parser, which leaves its native functions as `exp.Anonymous`."""
    base: Any = Dialect.get_or_raise(dialect).parser_class
    native_names = {name.upper() for name in FUNCTION_NAMES.get(dialect, ())}
    if dialect != "postgres":
        native_names.add("TO_CHAR")  # Its class would lose the format.
    tables = {
        table: {k: v for k, v in getattr(base, table).items() if k not in native_names}
        for table in ("FUNCTIONS", "FUNCTION_PARSERS")
    }
    return type(base.__name__, (base,), tables)


def parse_expression(text: str, dialect: str, **arguments: Any) -> Any:
    """Parse trusted `text`. Each column that `arguments` names becomes a copy of that node."""
    sql_dialect = Dialect.get_or_raise(dialect)
    parser = get_parser_class(dialect)(dialect=sql_dialect)
    tree: Any = parser.parse(sql_dialect.tokenize(text), text)[0]
    return tree.transform(
        lambda node: arguments[node.name].copy() if is_named_column(node, arguments) else node,
        copy=False,
    )


def is_named_column(node: Any, names: Any) -> bool:
    return isinstance(node, exp.Column) and node.name in names


def get_function_name(node: Any) -> str:
    """Return the lowercase name of the function `node`, or "" for any other node."""
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    return node.sql_name().lower() if isinstance(node, exp.Func) else ""


def is_aggregate(node: Any) -> bool:
    if isinstance(node, exp.Min | exp.Max):
        return not node.expressions  # With several arguments, SQLite's are scalar functions.
    return isinstance(node, exp.AggFunc | exp.JSONArrayAgg) or (
        isinstance(node, exp.Anonymous) and node.name.lower() in AGGREGATE_NAMES
    )


def translate_functions(tree: Any, dialect: str) -> bool:
    """Replace the functions that `dialect` lacks, innermost first. Return whether any was."""
    is_changed = False
    for node in reversed(list(tree.find_all(exp.Func))):
        translation = node
        if type(node) is exp.Anonymous and node.name.lower() not in FUNCTION_NAMES.get(dialect, ()):
            translation = translate_foreign_function(node, dialect) or node
        if dialect == "sqlite":
            translation = translate_for_sqlite(translation)
        if translation is not node:
            node.replace(translation)
            is_changed = True
    return is_changed


def translate_foreign_function(function: Any, dialect: str) -> Any:
    """Return `function` as the first other dialect that knows it would mean it, or None."""
    if not function.name.isidentifier():
        return None
    # Only the call is translated. Its other arguments keep the meaning that they have in `dialect`.
    arguments = {
        f"argument_{index}": argument
        for index, argument in enumerate(function.expressions)
        if not (argument.is_string or is_named_column(argument, SQLITE_TRUNCATIONS))
    }
    call = function.copy()
    for name in arguments:
        call.expressions[int(name.rpartition("_")[2])].replace(exp.column(name))
    for foreign_dialect in FOREIGN_DIALECTS:
        with suppress(SqlglotError, ValueError, LookupError, AttributeError, TypeError):
            parsed = sqlglot.parse_one(call.sql(foreign_dialect), foreign_dialect)
            if foreign_dialect != dialect and not isinstance(parsed, exp.Anonymous):
                text = parsed.sql(dialect, unsupported_level=ErrorLevel.RAISE)
                # An argument that is repeated would grow exponentially in nested calls.
                if all(text.count(name) == 1 for name in arguments):
                    return parse_expression(text, dialect, **arguments)
    return None


def translate_for_sqlite(node: Any) -> Any:
    argument, template = node.this, None
    match node:
        case exp.Year() | exp.Quarter() | exp.Month() | exp.Day() | exp.Hour() | exp.Minute():
            template = SQLITE_PARTS[node.key]
        case exp.Extract():
            argument, template = node.expression, SQLITE_PARTS.get(node.name.lower())
        case exp.DateTrunc() | exp.TimestampTrunc():
            template = SQLITE_TRUNCATIONS.get(node.text("unit").lower())
        case exp.Left() if node.expression.is_int:
            template = f"SUBSTR(x, 1, {abs(node.expression.to_py())})"
    if template is None or sum(1 for _node in argument.walk()) > MAX_ARGUMENT_NODES:
        return node
    return parse_expression(template, "sqlite", x=argument)
