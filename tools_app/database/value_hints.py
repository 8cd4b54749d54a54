"""Explains a result that found nothing, by naming the stored values nearest to those it sought."""

from contextlib import suppress
from difflib import SequenceMatcher

from django.utils.translation import gettext as _

from tools_app.access.caller import Caller
from tools_app.database.conditions import Filter
from tools_app.database.policy import UserDataPolicy
from tools_app.database.query_execution import fetch_first_rows
from tools_app.database.query_scope import ComparedValue, QueryScope
from tools_app.database.record_queries import build_records_query
from tools_app.database.sql import format_literal
from tools_app.database.value_profiles import (
    QUERY_TIMEOUT_SECONDS,
    fetch_frequent_values,
    is_quotable,
)
from tools_app.exceptions import ToolError

MAX_VALUES_CHECKED = 3
MAX_CANDIDATES = 500
NEAREST_VALUE_COUNT = 5


def build_value_hints(
    caller: Caller, user_policy: UserDataPolicy, compared_values: list[ComparedValue]
) -> list[str]:
    hints = []
    texts = [
        item
        for item in dict.fromkeys(compared_values)
        if item.policy.columns[item.column].kind == "text" and item.policy.is_clear(item.column)
    ]
    with suppress(ToolError):  # The result itself is still right without a hint.
        for item in texts[:MAX_VALUES_CHECKED]:
            if not is_stored(user_policy, item) and (nearest := find_nearest(user_policy, item)):
                caller.read_log.permissions.update(item.policy.get_permissions([item.column]))
                hint = _("No %(column)s matches %(value)s. The nearest stored values: %(nearest)s.")
                fields = {
                    "column": f"{item.policy.table.label}.{item.column}",
                    "value": format_literal(item.value[:100]),
                    "nearest": ", ".join(map(format_literal, nearest)),
                }
                hints.append(hint % fields)
    return hints


def is_stored(user_policy: UserDataPolicy, item: ComparedValue) -> bool:
    condition = Filter.model_validate(
        {"column": item.column, "op": item.operator, "value": item.value}
    )
    scope = QueryScope(user_policy, item.policy)
    query = build_records_query(scope, [item.column], [condition], [], None, 1)
    return bool(fetch_first_rows(user_policy, query, 1, QUERY_TIMEOUT_SECONDS))


def find_nearest(user_policy: UserDataPolicy, item: ComparedValue) -> list[str]:
    values = fetch_frequent_values(user_policy, item.policy, item.column, MAX_CANDIDATES)
    if len(values) == MAX_CANDIDATES and (words := item.value.split()):
        # A rare value is among the candidates only if it shares the start of the longest word.
        condition = Filter(column=item.column, op="contains", value=max(words, key=len)[:5])
        values += fetch_frequent_values(
            user_policy, item.policy, item.column, MAX_CANDIDATES, condition
        )
    candidates = list(dict.fromkeys(filter(is_quotable, values)))
    nearest = sorted(candidates, key=lambda value: -measure_similarity(item.value[:100], value))
    # Add the most frequent value: a translation or synonym resembles nothing.
    return list(dict.fromkeys([*nearest[: NEAREST_VALUE_COUNT - 1], *candidates[:1], *nearest]))[
        :NEAREST_VALUE_COUNT
    ]


def measure_similarity(requested: str, stored: str) -> float:
    """Compare the texts and their initials, so that `United States` is near `USA`."""
    texts = requested.casefold(), stored.casefold()
    initials = ["".join(word[0] for word in text.split()) for text in texts]
    pairs = [texts, *((a, b) for a, b in zip(initials, texts[::-1], strict=True) if len(a) > 1)]
    return max(SequenceMatcher(None, *pair).ratio() for pair in pairs)
