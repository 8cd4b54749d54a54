"""Samples a table's values and date ranges for the model's prompt, through one user's policy."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from tools_app.database.aggregates import build_aggregate_query
from tools_app.database.column_types import TIME_KINDS
from tools_app.database.conditions import Filter
from tools_app.database.name_stems import split_words
from tools_app.database.policy import UserDataPolicy
from tools_app.database.query_execution import fetch_first_rows
from tools_app.database.query_scope import QueryScope
from tools_app.database.record_queries import build_records_query
from tools_app.database.table_policy import TablePolicy
from tools_app.exceptions import ToolError

PROFILE_LIFETIME_SECONDS = 600
TOTAL_TIMEOUT_SECONDS = 3  # For all tables of one prompt. The rest are read for a later prompt.
QUERY_TIMEOUT_SECONDS = 1
SAMPLE_ROW_COUNT = 500
MAX_VALUE_LENGTH = 40
MAX_COMPLETE_VALUES = 8
FREQUENT_VALUE_COUNT = 3
MIN_FREQUENT_SHARE = 0.15  # Of the rows, which those values must cover in a categorical column.
MAX_PHRASE_WORDS = 5


class ColumnProfile(NamedTuple):
    values: tuple[str, ...]  # The most frequent first, or the earliest and latest date.
    is_complete: bool


@dataclass(frozen=True, eq=False)
class TableProfile:
    columns: dict[str, ColumnProfile] = field(default_factory=dict)
    # The sampled texts and the dictionary's meanings, as (column, value), by their words.
    values_by_phrase: dict[str, tuple[str, str]] = field(default_factory=dict)


@dataclass
class CacheEntry:
    profile: TableProfile = field(default_factory=TableProfile)
    expires_at: float = 0


@lru_cache(maxsize=1024)
def get_cache_entry(policy: TablePolicy) -> CacheEntry:
    """Any change to the user's rules or attributes makes a new `policy`, and so a new entry."""
    return CacheEntry()


def is_profile_stale(policy: TablePolicy) -> bool:
    return get_cache_entry(policy).expires_at <= time.monotonic()


def refresh_profiles(user_policy: UserDataPolicy, policies: Iterable[TablePolicy]) -> None:
    deadline = time.monotonic() + TOTAL_TIMEOUT_SECONDS
    stale_policies = filter(is_profile_stale, policies)
    for policy in sorted(stale_policies, key=lambda policy: get_cache_entry(policy).expires_at):
        if time.monotonic() > deadline:
            return
        entry = get_cache_entry(policy)
        # Set first, so that concurrent turns do not repeat the queries.
        entry.expires_at = time.monotonic() + PROFILE_LIFETIME_SECONDS
        entry.profile = read_profile(user_policy, policy, deadline)


def read_profile(user_policy: UserDataPolicy, policy: TablePolicy, deadline: float) -> TableProfile:
    """Return as much of the profile as can be read. A failing query must not fail the turn."""
    profile = TableProfile()
    columns = [c for c in policy.columns.values() if policy.rules and policy.is_clear(c.name)]
    texts = [column.name for column in columns if column.kind == "text"]
    dates = [column.name for column in columns if column.kind in TIME_KINDS]
    for column in columns:
        for name, _values in column.meanings:
            profile.values_by_phrase[" ".join(split_words(name))] = (column.name, name)
    with suppress(ToolError):
        if texts:
            query = build_records_query(QueryScope(user_policy, policy), texts, [], [], None, 1)
            rows = fetch_first_rows(user_policy, query, SAMPLE_ROW_COUNT, QUERY_TIMEOUT_SECONDS)
            for name, cells in zip(texts, zip(*rows, strict=True), strict=False):
                add_text_column(profile, name, cells, is_whole_table=len(rows) < SAMPLE_ROW_COUNT)
        if dates:
            measures = [f'{function}("{name}")' for name in dates for function in ("min", "max")]
            (row,) = fetch_groups(user_policy, policy, [], measures, [], 1)
            for name, first, last in zip(dates, row[::2], row[1::2], strict=True):
                if first:
                    profile.columns[name] = ColumnProfile((str(first)[:10], str(last)[:10]), True)
        # The first rows of a large table may not be typical, so count the values in all of it.
        for name in texts if texts and len(rows) == SAMPLE_ROW_COUNT else ():
            if name in profile.columns and time.monotonic() < deadline:
                values = fetch_frequent_values(user_policy, policy, name, MAX_COMPLETE_VALUES + 1)
                profile.columns[name] = select_shown_values(values, is_whole_table=True)
    return profile


def add_text_column(
    profile: TableProfile, name: str, cells: Iterable[Any], *, is_whole_table: bool
) -> None:
    counts = Counter(cell for cell in cells if isinstance(cell, str))
    values = sorted(counts, key=lambda value: (-counts[value], value))
    has_repeats = len(values) <= max(counts.total() * 2 // 3, MAX_COMPLETE_VALUES // 2)
    frequent_count = sum(counts[value] for value in values[:FREQUENT_VALUE_COUNT])
    is_categorical = has_repeats and frequent_count >= MIN_FREQUENT_SHARE * counts.total()
    if (
        is_categorical
        and (shown := select_shown_values(values, is_whole_table=is_whole_table)).values
    ):
        profile.columns[name] = shown
    for value in filter(is_quotable, values):
        profile.values_by_phrase.setdefault(" ".join(split_words(value)), (name, value))


def select_shown_values(values: list[str], *, is_whole_table: bool) -> ColumnProfile:
    is_short_list = len(values) <= MAX_COMPLETE_VALUES
    shown = tuple(filter(is_quotable, values if is_short_list else values[:FREQUENT_VALUE_COUNT]))
    return ColumnProfile(shown, is_whole_table and len(shown) == len(values))


def is_quotable(value: str) -> bool:
    """Long text and line breaks could carry instructions, and addresses are not categories."""
    return len(value) <= MAX_VALUE_LENGTH and value.isprintable() and "@" not in value


def iter_phrases(question: str) -> Iterator[str]:
    words = split_words(question)
    for start in range(len(words)):
        for stop in range(start + 1, min(start + MAX_PHRASE_WORDS, len(words)) + 1):
            phrase = " ".join(words[start:stop])
            # As in "pumps" and "Asian".
            yield from (phrase, phrase.removesuffix("s"), phrase.removesuffix("n"))


def fetch_groups(
    user_policy: UserDataPolicy,
    policy: TablePolicy,
    group_by: list[str],
    measures: list[str],
    filters: list[Filter],
    max_rows: int,
) -> list[list[Any]]:
    """Return the groups, with the highest first measure first."""
    order_by = [f"{measures[0]} desc"] if group_by else []
    scope = QueryScope(user_policy, policy)
    query = build_aggregate_query(scope, group_by, measures, filters, [], order_by, None, 1)
    return fetch_first_rows(user_policy, query, max_rows, QUERY_TIMEOUT_SECONDS)


def fetch_frequent_values(
    user_policy: UserDataPolicy, policy: TablePolicy, column: str, max_count: int, *filters: Filter
) -> list[str]:
    conditions = [Filter(column=column, op="!=", value=None), *filters]
    rows = fetch_groups(user_policy, policy, [column], ["count(*)"], conditions, max_count)
    return [str(row[0]) for row in rows]
