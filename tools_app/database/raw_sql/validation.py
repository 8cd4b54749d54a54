"""Parses raw SQL and rejects any syntax or function that is not on the allowlist."""

import logging
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from django.utils.translation import gettext as _
from sqlglot import Dialect, TokenType, exp
from sqlglot.errors import ParseError, SqlglotError

from tools_app.database.raw_sql.allowlist import FUNCTION_NAMES, NODE_CLASSES, TYPE_NAMES
from tools_app.database.raw_sql.dialects import get_parser_class, translate_functions
from tools_app.exceptions import Invalid

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # sqlglot would log each rejected statement.

MAX_LENGTH = 20_000
MAX_CORRECTED_LENGTH = 1500  # A longer query gets no proposed correction.
MAX_PARENTHESIS_DEPTH = 25
MAX_TABLES = 60
KEYWORD_PATTERN = re.compile(r"[A-Za-z0-9_ ]*")
INTERVAL_PATTERN = re.compile(r"[A-Za-z0-9 .:+-]*")
# In a format string, a width of `*` or of four digits could make one cell take a gigabyte.
WIDE_FORMAT_PATTERN = re.compile(r"%[^A-Za-z%]*(\*|\d{4})")
ALLOWED_TABLE_ARGS = {"this", "db", "catalog", "alias", "joins"}


@lru_cache(maxsize=256)
def parse_shared_select(text: str, dialect: str) -> Any:
    """Return a cached tree, which the caller must not change."""
    return parse_select(text, dialect)


def parse_select(text: str, dialect: str) -> Any:
    """Return the validated tree. `meta["is_translated"]` is set if it differs from `text`."""
    try:
        sql_dialect = Dialect.get_or_raise(dialect)
        tokens, depth = sql_dialect.tokenize(text), 0
        for token in tokens:
            depth += (token.token_type == TokenType.L_PAREN) - (
                token.token_type == TokenType.R_PAREN
            )
            if depth > MAX_PARENTHESIS_DEPTH:
                raise RecursionError
        parsed = get_parser_class(dialect)(dialect=sql_dialect).parse(tokens, text)
        for statement in filter(None, parsed):
            statement.meta["is_translated"] = translate_functions(statement, dialect)
    except RecursionError:
        raise Invalid(_("The SQL is nested too deeply. Simplify it.")) from None
    except (SqlglotError, ValueError, LookupError, AttributeError, TypeError) as error:
        error_context = (
            error.errors[0].get("highlight")
            if isinstance(error, ParseError) and error.errors
            else None
        )
        raise Invalid(
            _("The SQL has a syntax error near: %s") % (error_context or text[-30:])[:60]
        ) from None
    statements = [
        statement for statement in parsed if statement and not isinstance(statement, exp.Semicolon)
    ]
    if len(statements) != 1 or not isinstance(statements[0], exp.Query):
        raise Invalid(_("sql must be exactly one SELECT statement. This tool is read-only."))
    tree = statements[0]
    for node in tree.walk():
        if not is_allowed(node, dialect):
            raise Invalid(
                _("%s is not allowed. Rewrite the query without it.") % describe_node(node, dialect)
            )
    if sum(1 for _table in find_table_references(tree)) > MAX_TABLES:
        raise Invalid(_("A query can reference at most %d tables.") % MAX_TABLES)
    return tree


def make_too_complex_error() -> Invalid:
    return Invalid(_("The SQL is too complex or is not valid in this dialect. Simplify it."))


def is_allowed(node: Any, dialect: str) -> bool:
    if type(node) is exp.Anonymous:
        name = node.this.lower() if isinstance(node.this, str) else ""
        if name in ("format", "printf"):
            template = node.expressions[0] if node.expressions else exp.Null()
            if not template.is_string or WIDE_FORMAT_PATTERN.search(template.name):
                return False
        return name in FUNCTION_NAMES.get(dialect, ())
    if type(node) not in NODE_CLASSES:
        return False
    match node:
        case exp.Table():
            is_series = isinstance(node.this, exp.GenerateSeries) and not node.db
            is_named = isinstance(node.this, exp.Identifier)
            return (is_series or is_named) and all(
                k in ALLOWED_TABLE_ARGS for k, v in node.args.items() if v
            )
        case exp.In():
            return not node.args.get("field")  # SQLite's `x IN table` reads a table.
        case exp.Pad():
            # Limit the padded length to three digits, or one cell could take a gigabyte.
            return node.expression.is_int and len(node.expression.name) <= 3
        case exp.Lateral():
            return isinstance(node.this, exp.Subquery | exp.Unnest)
        case exp.DataType():
            return getattr(node.this, "name", "") in TYPE_NAMES
        # sqlglot generates these nodes without escaping them.
        case exp.Var():
            return bool(KEYWORD_PATTERN.fullmatch(node.name))
        case exp.Interval():
            return not isinstance(node.this, exp.Literal) or bool(
                INTERVAL_PATTERN.fullmatch(node.this.name)
            )
        case exp.JSONPathKey():
            return bool(re.fullmatch(r"[\w -]*", node.name))
    return True


def describe_node(node: Any, dialect: str) -> str:
    text = node.sql(dialect)
    if isinstance(node, exp.Func) and (call := re.match(r"(\w{1,40})\(", text)):
        return f"{call[1]}()"
    return f"“{text[:60] or node.key}”"


def get_qualified_name(table: exp.Table) -> str:
    return ".".join(part.name for part in table.parts)


@lru_cache(maxsize=512)
def get_table_names(text: str, dialect: str) -> tuple[str, ...]:
    tables = find_table_references(parse_shared_select(text, dialect))
    return tuple(dict.fromkeys(get_qualified_name(t) for t in tables if resolve_cte(t) is None))


def find_table_references(tree: Any) -> Iterator[exp.Table]:
    """Yield each reference to a table or CTE."""
    return (table for table in tree.find_all(exp.Table) if isinstance(table.this, exp.Identifier))


def resolve_cte(table: exp.Table) -> Any:
    """Return the CTE that `table` refers to under standard SQL scoping rules, or None."""
    child: Any = table
    while (parent := child.parent) and not table.db:
        visible = []
        if isinstance(parent, exp.With):
            visible = parent.expressions if parent.recursive else parent.expressions[: child.index]
        elif (clause := parent.args.get("with_")) and clause is not child:
            visible = clause.expressions
        for cte in visible:
            if cte.alias.casefold() == table.name.casefold():
                return cte
        child = parent
    return None
