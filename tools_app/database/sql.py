"""SQL fragments that keep values separate from SQL text, to prevent SQL injection.

A statement has two forms. The executable form has bound parameters, and each table is replaced by
its secured relation. The display form has inline values and plain table names.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from itertools import groupby
from typing import Any, LiteralString

# Inside a secured relation, the table's alias is `t`. Each related table appends an `r` to it.
TABLE_ALIAS = "t"
INNER_ALIAS_PATTERN = re.compile("tr*")
ALIAS_SUFFIX = "#"  # Appended to an alias in raw SQL that would otherwise match that pattern.


@dataclass(frozen=True, slots=True)
class BoundParameter:
    value: Any


SqlParts = tuple[str | BoundParameter, ...]


@dataclass(frozen=True, slots=True)
class Sql:
    executable: SqlParts = ()
    display: SqlParts = ()

    def __bool__(self) -> bool:
        return bool(self.executable)

    def render_for_driver(self, placeholder: str) -> tuple[str, list[Any]]:
        percent = "%%" if placeholder == "%s" else "%"
        pieces = [
            p.replace("%", percent) if isinstance(p, str) else placeholder for p in self.executable
        ]
        return "".join(pieces), [
            part.value for part in self.executable if isinstance(part, BoundParameter)
        ]

    def render_text(self, *, for_display: bool, escapes_backslashes: bool = False) -> str:
        """Return the SQL with inline values, for display and logging. Never execute it."""
        parts = self.display if for_display else self.executable
        backslash = "\\\\" if escapes_backslashes else "\\"
        return "".join(
            [
                p if isinstance(p, str) else format_literal(p.value).replace("\\", backslash)
                for p in parts
            ]
        )


def make_raw_sql(part: str | BoundParameter) -> Sql:
    """Wrap `part` without escaping. Pass only text that this package generated or escaped."""
    return Sql((part,), (part,))


def format_sql(template: LiteralString, *fragments: Sql) -> Sql:
    """Replace each `{}` or numbered `{0}` in `template` with one of `fragments`."""
    executable, placeholders = parse_template(template)
    display = executable
    for index, text in placeholders:
        executable += fragments[index].executable + text
        display += fragments[index].display + text
    return Sql(executable, display)


@cache
def parse_template(template: str) -> tuple[SqlParts, list[tuple[int, SqlParts]]]:
    """Return the leading text, and each placeholder's fragment index with the text after it."""
    head, *rest = template.split("{")
    placeholders = enumerate(piece.partition("}") for piece in rest)
    return (head,), [
        (int(index or position), (text,) if text else ())
        for position, (index, _, text) in placeholders
    ]


def join_sql(separator: LiteralString, fragments: Iterable[Sql]) -> Sql:
    executable: list[str | BoundParameter] = []
    display: list[str | BoundParameter] = []
    for fragment in filter(None, fragments):
        executable += (separator, *fragment.executable)
        display += (separator, *fragment.display)
    return Sql(tuple(executable[1:]), tuple(display[1:]))


def compact_sql(fragment: Sql) -> Sql:
    """Merge adjacent text parts, so that a frequently reused fragment is cheaper to copy."""

    def merge_text_parts(parts: SqlParts) -> SqlParts:
        runs = groupby(parts, lambda part: isinstance(part, str))
        return tuple(p for is_text, run in runs for p in (["".join(run)] if is_text else run))  # type: ignore[arg-type]

    return Sql(merge_text_parts(fragment.executable), merge_text_parts(fragment.display))


def combine_with_and(conditions: Iterable[Sql]) -> Sql:
    return join_in_parentheses(" AND ", conditions) or TRUE


def combine_with_or(conditions: Iterable[Sql]) -> Sql:
    return join_in_parentheses(" OR ", conditions) or FALSE


def join_in_parentheses(separator: LiteralString, fragments: Iterable[Sql]) -> Sql:
    non_empty = [fragment for fragment in fragments if fragment]
    return (
        format_sql("({})", join_sql(separator, non_empty))
        if len(non_empty) > 1
        else join_sql("", non_empty)
    )


def bind_parameter(value: Any) -> Sql:
    return make_raw_sql(BoundParameter(value))


def format_number(value: int | Decimal) -> Sql:
    return make_raw_sql(f"{Decimal(value):f}")


def with_display_sql(executable_sql: Sql, display_sql: Sql) -> Sql:
    return Sql(executable_sql.executable, display_sql.display)


def format_literal(value: Any) -> str:
    if isinstance(value, int | float | Decimal):
        return str(value)
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    return "'" + str(value).replace("'", "''") + "'"


TRUE = format_sql("1 = 1")
FALSE = format_sql("1 = 0")
