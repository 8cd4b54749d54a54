"""Prepares a caller's SQL: binds its parameters, and applies the dictionary and the date rules.

The result is plain SQL for the source's own database. It is shown to the user, and then secured by
`rewriter`, which trusts it no more than the original.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache, partial
from typing import Any
from zoneinfo import ZoneInfo

from django.utils import timezone
from django.utils.translation import get_language
from django.utils.translation import gettext as _
from sqlglot import ErrorLevel, exp
from sqlglot.errors import SqlglotError

from tools_app.database.adapters import get_adapter
from tools_app.database.cell_decoding import make_untyped_row_decoder
from tools_app.database.connections import open_session
from tools_app.database.models import DataSource
from tools_app.database.policy import UserDataPolicy
from tools_app.database.query_execution import Query
from tools_app.database.query_scope import ComparedValue
from tools_app.database.raw_sql import arithmetic, conditions, fan_out, literals, totals, validation
from tools_app.database.raw_sql.corrections import CorrectableError
from tools_app.database.raw_sql.dates import DateResolver
from tools_app.database.raw_sql.join_keys import reject_mismatched_keys
from tools_app.database.raw_sql.names import NameResolver
from tools_app.database.raw_sql.null_order import sort_nulls_last
from tools_app.database.raw_sql.parameters import ParameterValue, bind_parameters, quote_parameters
from tools_app.database.raw_sql.rewriter import (
    PLACEHOLDER_PREFIX,
    build_secured_query,
)
from tools_app.database.raw_sql.scopes import NameScopes, map_table_policies
from tools_app.database.raw_sql.source_selection import select_source
from tools_app.database.table_policy import TablePolicy
from tools_app.exceptions import Invalid, ToolError

MAX_CORRECTIONS = 6
TIME_OF_DAY_PATTERN = re.compile(r"now|time|getdate|sysdate|julianday|unix|rand", re.I)
EXPLICIT_NULL_ORDER_PATTERN = re.compile(r"\bnulls\s+first\b", re.I)


@dataclass(frozen=True)
class SqlRequest:
    """Everything that the prepared SQL depends on, so that it can be cached."""

    text: str
    parameters: tuple[tuple[str, type, ParameterValue], ...]  # The type separates 1 from True.
    source: DataSource
    revision: object
    policies: tuple[TablePolicy, ...]
    zone: ZoneInfo
    now: datetime
    language: str | None
    can_execute: bool
    # Not compared. Beyond `policies`, it affects only errors, which are not cached.
    user_policy: UserDataPolicy = field(compare=False)


@dataclass(frozen=True)
class PreparedSql:
    text: str
    notes: list[str]
    compared_values: list[ComparedValue]


def build_raw_query(
    user_policy: UserDataPolicy,
    source_name: str,
    text: str,
    parameters: Mapping[str, ParameterValue] = {},
    now: datetime | None = None,
) -> Query:
    """Build the query of `run_sql`. With `now` unset it is only validated, and must not be run."""
    try:
        return build_uncorrected_query(user_policy, source_name, text, parameters, now)
    except CorrectableError as error:
        message = str(error)
        if len(text) <= validation.MAX_CORRECTED_LENGTH:
            source = select_source(user_policy, source_name, quote_parameters(text, parameters))
            if corrected := find_corrected_sql(error, user_policy, source):
                message += " " + _("Corrected query: %s") % corrected
        raise Invalid(message) from None


def find_corrected_sql(
    error: CorrectableError, user_policy: UserDataPolicy, source: DataSource
) -> str:
    """Apply the correction of `error` and of each later one. Return "" unless that ends valid."""
    for _attempt in range(MAX_CORRECTIONS):
        if error.correction is None:
            break
        try:
            error.correction()
            text = error.tree.sql(get_adapter(source.url).dialect, comments=False)
            build_uncorrected_query(user_policy, source.name, text, {}, None)
        except CorrectableError as next_error:
            error = next_error
        except ToolError, SqlglotError:
            break
        else:
            return text
    return ""


def build_uncorrected_query(
    user_policy: UserDataPolicy,
    source_name: str,
    text: str,
    parameters: Mapping[str, ParameterValue],
    now: datetime | None,
) -> Query:
    check_length(text)
    text = quote_parameters(text, parameters)
    source = select_source(user_policy, source_name, text)
    table_names = validation.get_table_names(text, get_adapter(source.url).dialect)
    local_now = (now or timezone.now()).astimezone(user_policy.zone).replace(microsecond=0)
    if not TIME_OF_DAY_PATTERN.search(text):
        local_now = local_now.replace(hour=0, minute=0, second=0)
    request = SqlRequest(
        text=text,
        parameters=tuple((name, type(value), value) for name, value in parameters.items()),
        source=source,
        revision=source.revision,
        policies=tuple(user_policy.get_policy_by_name(source.name, n) for n in table_names),
        zone=user_policy.zone,
        now=local_now,
        language=get_language(),
        can_execute=now is not None,
        user_policy=user_policy,
    )
    try:
        prepared = prepare_sql(request)
    except SqlglotError, RecursionError:
        raise validation.make_too_complex_error() from None
    check_length(prepared.text, 3 * validation.MAX_LENGTH)
    query = build_secured_query(user_policy, source, prepared.text)
    notes = list(dict.fromkeys([*prepared.notes, *query.notes]))
    return replace(query, notes=notes, compared_values=prepared.compared_values)


def check_length(text: str, max_length: int = validation.MAX_LENGTH) -> None:
    if len(text) > max_length or PLACEHOLDER_PREFIX in text:
        raise Invalid(
            _("sql must be at most %d characters, without U+E000.") % validation.MAX_LENGTH
        )


@lru_cache(maxsize=512)
def prepare_sql(request: SqlRequest) -> PreparedSql:
    adapter = get_adapter(request.source.url)
    dialect, original = (
        adapter.dialect,
        validation.parse_shared_select(request.text, adapter.dialect),
    )
    tree = original.copy()
    table_names = validation.get_table_names(request.text, dialect)
    policies = map_table_policies(tree, dict(zip(table_names, request.policies, strict=True)))

    bind_parameters(tree, {name: value for name, _type, value in request.parameters})
    names = NameResolver(request.user_policy, policies, dialect)
    names.resolve_names(tree)
    scopes = NameScopes(policies)
    reject_mismatched_keys(tree, scopes, request.user_policy)
    arithmetic.reject_masked_arithmetic(tree, scopes)
    notes = list(names.notes)
    for select in list(tree.find_all(exp.Select)):
        totals.check_totals(select, policies, dialect)
        notes += fan_out.check_repeated_rows(select, policies)
    totals.convert_counted_conditions(tree)
    conditions.exclude_subquery_nulls(tree, scopes)
    literals.convert_literals(tree, scopes, dialect)
    compared_values = literals.list_compared_values(tree, scopes)
    evaluate = partial(evaluate_constants, request) if request.can_execute else None
    dates = DateResolver(scopes, dialect, request.zone, request.now, evaluate)
    dates.resolve_dates(tree)
    arithmetic.correct_arithmetic(tree, scopes, dialect)
    if not EXPLICIT_NULL_ORDER_PATTERN.search(request.text):
        sort_nulls_last(tree, scopes, adapter)

    text = request.text
    if tree != original or original.meta.get("is_translated"):
        text = tree.sql(dialect, comments=False, copy=False, unsupported_level=ErrorLevel.RAISE)
    return PreparedSql(text, [*notes, *dates.notes], compared_values)


def evaluate_constants(request: SqlRequest, constants: list[Any]) -> list[Any]:
    dialect = get_adapter(request.source.url).dialect
    text = exp.select(*(constant.copy() for constant in constants)).sql(dialect, comments=False)
    check_length(text)
    query = build_secured_query(request.user_policy, request.source, text)
    with open_session(request.source, zone=query.session_zone) as database:
        rows = list(database.iter_rows(query.build_statement(1)))
    decode_row = make_untyped_row_decoder(lambda: request.zone)
    return decode_row(rows[0]) if rows else [None] * len(constants)
