"""Loads verified queries, checks who may run them, and recognizes SQL that follows one."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from uuid import UUID

from django.utils.translation import gettext as _
from pydantic_core import from_json
from sqlglot.errors import SqlglotError

from tools_app.database.adapters import get_adapter
from tools_app.database.models import DataSource, VerifiedQuery
from tools_app.database.policy import UserDataPolicy
from tools_app.database.raw_sql.parameters import (
    NAME_PATTERN,
    ParameterValue,
    bind_parameters,
    list_parameter_names,
    quote_parameters,
)
from tools_app.database.raw_sql.preparation import build_raw_query
from tools_app.database.raw_sql.validation import parse_shared_select
from tools_app.exceptions import Invalid, ToolError

NUMBER_PATTERN = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d{1,15})?")
LITERAL_PATTERN = r"'(?:[^']|'')*+'|-?[\d.]++"


@dataclass(frozen=True, eq=False)
class Example:
    """A `VerifiedQuery`, parsed."""

    id: int
    source: DataSource
    question: str
    sql: str
    defaults: dict[str, ParameterValue]
    notes: str

    @cached_property
    def default_sql(self) -> str:
        return normalize_sql(self.sql, self.source, self.defaults)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Matches normalized SQL that differs from this query only in its parameters' values."""
        pieces = re.split(f"'{NAME_PATTERN.pattern}'", normalize_sql(self.sql, self.source))
        for index in range(len(pieces) - 2, 0, -2):
            name = pieces[index]
            if name not in self.defaults:
                pieces[index] = re.escape(f"'${name}'")
            elif name in pieces[1:index:2]:
                pieces[index] = f"(?P={name})"
            else:
                pieces[index] = f"(?P<{name}>{LITERAL_PATTERN})"
        pieces[::2] = map(re.escape, pieces[::2])
        return re.compile("".join(pieces))

    def check_access(self, user_policy: UserDataPolicy) -> None:
        """Raise `ToolError` unless the policy allows every table and column of the query."""
        query = build_raw_query(user_policy, self.source.name, self.sql, self.defaults)
        if query.source != self.source or not all(policy.rules for policy in query.policies):
            raise Invalid(_("This user may read no tables."))

    def can_run(self, user_policy: UserDataPolicy) -> bool:
        with suppress(ToolError):
            self.check_access(user_policy)
            return True
        return False


def normalize_sql(text: str, source: DataSource, values: dict[str, ParameterValue] = {}) -> str:  # noqa: B006
    """Return `text` in one spelling. A parameter that is not in `values` becomes `'$name'`."""
    dialect = get_adapter(source.url).dialect
    quoted_text = quote_parameters(text, dict.fromkeys(list_parameter_names(text)))
    tree = parse_shared_select(quoted_text, dialect).copy()
    bind_parameters(tree, values)
    return tree.sql(dialect, copy=False, comments=False, normalize=True)


def parse_defaults(text: str) -> dict[str, ParameterValue]:
    """Parse lines such as `month = last_month`. Quotes make a number text."""
    defaults: dict[str, ParameterValue] = {}
    for line in filter(str.strip, text.splitlines()):
        name, _sign, value = map(str.strip, line.replace("＝", "=").partition("="))
        name = name.removeprefix("$")
        if not (value and NAME_PATTERN.fullmatch(f"${name}")) or name in defaults:
            raise Invalid(_("Write “%s” as name = value, with a new name.") % line.strip()[:60])
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        is_number = NUMBER_PATTERN.fullmatch(value)
        defaults[name] = value[1:-1] if is_quoted else from_json(value) if is_number else value
    return defaults


def build_example(record: VerifiedQuery, source: DataSource) -> Example:
    defaults = parse_defaults(record.parameters)
    return Example(record.pk, source, record.question, record.sql, defaults, record.notes)


@lru_cache(maxsize=64)
def load_examples(source: DataSource, revision: UUID) -> tuple[Example, ...]:
    return tuple(build_example(record, source) for record in source.verified_queries.all())


def find_matching_query(source: DataSource, sql: str) -> Example | None:
    if examples := load_examples(source, source.revision):
        normalized_sql = normalize_sql(sql, source)
        for example in examples:
            with suppress(ToolError, SqlglotError):
                if example.pattern.fullmatch(normalized_sql):
                    return example
    return None
