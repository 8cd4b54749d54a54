"""Parses row filters such as `customer.region = user.region AND status != 'draft'`."""

from functools import lru_cache
from typing import Any

import sqlglot
from django.utils.translation import gettext as _
from sqlglot import exp
from sqlglot.tokens import Tokenizer

from tools_app.exceptions import Invalid

MAX_LENGTH = 4000
MAX_RELATIONS = 6  # Each relation adds a nested subquery, and SQLite's parser limits nesting depth.
# Word processors and Chinese input methods produce typographic quotes.
QUOTE_REPLACEMENTS = {"“": "'", "”": "'", "‘": "'", "’": "'"}

type Path = tuple[str, ...]  # The parts of a dotted name.


@lru_cache(maxsize=1024)
def parse_row_filter(text: str) -> Any:
    check_length(len(text))
    try:
        normalized = text if "'" in text else text.translate(str.maketrans(QUOTE_REPLACEMENTS))
        (tree,) = sqlglot.parse(normalized)
    except sqlglot.errors.SqlglotError, ValueError, RecursionError:
        raise make_syntax_error(text) from None
    if tree is None:
        raise make_syntax_error(text)
    return tree


def check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise Invalid(_("A row filter can have at most %d characters.") % MAX_LENGTH)


def check_relation_count(relation_count: int) -> None:
    if relation_count > MAX_RELATIONS:
        raise Invalid(_("A row filter can follow at most %d relations.") % MAX_RELATIONS)


def get_attribute_names(text: str) -> set[str]:
    return {
        column.name
        for column in parse_row_filter(text).find_all(exp.Column)
        if is_attribute(column)
    }


def is_attribute(node: Any) -> bool:
    """Return whether `node` is a user attribute, such as `user.region`.

    On the left side of a comparison, `user` is a relation of that name.
    """
    is_operand = isinstance(node, exp.Column) and node.arg_key != "this"
    return is_operand and len(node.parts) == 2 and node.table == "user"


def get_column_path(node: Any) -> Path:
    """Return the parts of a dotted name. sqlglot puts parts after the fourth in `Dot` nodes."""
    extra_parts: list[str] = []
    while isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        extra_parts, node = [node.name, *extra_parts], node.this
    if not isinstance(node, exp.Column):
        raise make_syntax_error(node)
    return (*(part.name for part in node.parts), *extra_parts)


def format_path(path: Path) -> str:
    return ".".join(
        exp.to_identifier(name, quoted=name.upper() in Tokenizer.KEYWORDS or None).sql()
        for name in path
    )


@lru_cache(maxsize=1024)
def prefix_columns(path: Path, text: str) -> str:
    """Return the filter `text` with `path` inserted before each column, and no other change."""
    prefix = f"{format_path(path)}."
    columns = parse_row_filter(text).find_all(exp.Column)
    starts = (column.parts[0].meta["start"] for column in columns if not is_attribute(column))
    for start in sorted(starts, reverse=True):
        text = text[:start] + prefix + text[start:]
    return text


def make_syntax_error(part: object) -> Invalid:
    return Invalid(
        _(
            "Cannot parse “%s”. Compare a column with 'text', a number or user.attribute, using "
            "=, !=, <, <=, >, >=, IN (…) or IS NULL, and combine those with AND and OR."
        )
        % str(part)[:100]
    )
