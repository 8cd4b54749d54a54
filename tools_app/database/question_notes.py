"""Builds the notes beside a question that point a model to its tables, values and SQL pattern."""

import re
from collections.abc import Iterator
from itertools import islice, starmap
from typing import NamedTuple

from tools_app.access.caller import PromptRequest
from tools_app.database.column_types import TIME_KINDS
from tools_app.database.date_ranges import find_relative_names
from tools_app.database.join_paths import (
    JoinStep,
    build_join_graph,
    find_join_paths,
    format_join_path,
)
from tools_app.database.name_stems import get_stems
from tools_app.database.policy import UserDataPolicy
from tools_app.database.question_terms import (
    SEND_REQUEST_PATTERN,
    TableMatch,
    list_named_columns,
    match_tables,
)
from tools_app.database.question_thresholds import build_threshold_conditions
from tools_app.database.sql import format_literal
from tools_app.database.table_policy import TablePolicy
from tools_app.database.value_profiles import TableProfile, iter_phrases

SQL_TOOL_NAME = "run_sql"
MAX_CHECKED_LENGTH = 2000
MAX_COLUMNS = 8
MAX_VALUES = 5
MAX_PERIODS = 3
MIN_CASELESS_VALUE_LENGTH = 4  # A shorter value, such as the code ARE, must match in case too.
FUNCTION_WORD_PATTERN = re.compile(
    r"all|an[dy]?|are|a[st]|be|by|do|for|has|how|i[fnst]|me|not?|o[fnr]|the|to|was|who"
)
ANTI_JOIN_PATTERN = re.compile(
    r"\b(?:never|without|no(?! \w+ than)|(?:do|does|did|have|has|had)(?: not|n't))\b|没有|从未",
    re.I,
)
# A mailing that leaves out some rows, or has its recipients elsewhere.
EXCLUSION_PATTERN = re.compile(
    r"\b(?:not|no|never|except|outside|without|them|these|those|me|file)\b(?! by)|@|[除不没非我]",
    re.I,
)
# The first match applies. A small model knows these forms, but does not think of them.
ADVICE_BY_PATTERN = {
    r"\b(?:ratio|proportion|(?:what|which) (?:percent|share|fraction))|比例|占比": (
        "For a ratio, divide in one SELECT: COUNT(CASE WHEN ... THEN 1 END) / COUNT(...) for "
        "rows, or SUM for amounts."
    ),
    r"(?<!show )(?<!list )(?<!give )(?<!me )\bboth\b|既[^，。]{1,30}又": (
        "For both A and B, use SELECT ... INTERSECT SELECT ..."
    ),
    r"\b(?:each|per|every|top|\d+ \w+est)\b": "",  # These have more than one winner.
    r"\b(?:most|least) (?:common|frequent|popular|often)|\b(?:the most|fewest) (?!sales)\w+s\b|"
    r"\b(?:most|least|\w+est) number of\b": (
        "For the most or fewest, use GROUP BY ... ORDER BY COUNT(*) and LIMIT 1."
    ),
    r"\b(?:of|is|was|has|had|with) the (?:young|old|high|low|larg|small|bigg|long|short|great|"
    r"cheap|earli|lat|new)est\b(?![^.?]*\b(?:and|than)\b)": (
        "For the top or bottom one, use ORDER BY ... LIMIT 1."
    ),
}


class StoredValue(NamedTuple):
    policy: TablePolicy
    column: str
    value: str


def add_question_notes(
    request: PromptRequest, user_policy: UserDataPolicy, profiles: dict[TablePolicy, TableProfile]
) -> None:
    question = request.question[:MAX_CHECKED_LENGTH]
    values_by_policy = find_stored_values(question, profiles)
    matches = match_tables(question, profiles, {p: list(v) for p, v in values_by_policy.items()})
    values = [v for m in matches for v in values_by_policy.get(m.policy, {}).values()][:MAX_VALUES]
    request.add_quoted_values({v.value: v.policy.get_permissions([v.column]) for v in values})
    sections = {"Stored values": "; ".join(map(format_condition, values))}
    advice: list[str] = []
    if SQL_TOOL_NAME in request.tool_names:
        if outline := outline_recipient_query(matches, values, question):
            note = f"First find the recipients with one {SQL_TOOL_NAME} call: {outline} ..."
            request.question_notes.append(note)
            return
        columns = islice(starmap(format_column, list_named_columns(matches)), MAX_COLUMNS)
        tables = format_tables(user_policy, matches, question) if matches else ""
        sections = {"Likely tables": tables, "Columns": ", ".join(columns)} | sections
        advice += iter_advice(question)
    if sentences := [f"{label}: {text}." for label, text in sections.items() if text] + advice:
        request.question_notes.append(" ".join(sentences))


def outline_recipient_query(
    matches: list[TableMatch], values: list[StoredValue], question: str
) -> str:
    """Return the start of a mailing's query, or "" unless it plainly concerns one table.

    Without it, a small model tries to do the whole job in one reply.
    """
    is_mailing = SEND_REQUEST_PATTERN.search(question) and not EXCLUSION_PATTERN.search(question)
    if len(matches) != 1 or not is_mailing:
        return ""
    policy, periods = matches[0].policy, find_relative_names(question)
    columns = policy.columns.values()
    addresses = [column.name for column in columns if "email" in get_stems(column.name)]
    dates = [column.name for column in columns if column.kind in TIME_KINDS]
    is_one_value_each = len({value.column for value in values}) == len(values)
    is_period_clear = not periods or len(periods) == len(dates) == 1
    thresholds = build_threshold_conditions(question, matches[0])
    if not (addresses and is_one_value_each and is_period_clear) or thresholds is None:
        return ""
    values = values + [StoredValue(policy, dates[0], name) for name in periods]
    format_name = policy.table.adapter.format_name
    conditions = [f"{format_name(v.column)} = {format_literal(v.value)}" for v in values]
    conditions += thresholds
    names = [column.name for column in columns if "nam" in get_stems(column.name)][:2]
    named_columns = [name for name in matches[0].columns if not (periods and name in dates)]
    outputs = ", ".join(map(format_name, dict.fromkeys([*names, addresses[0], *named_columns])))
    where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
    return f"SELECT {outputs} FROM {policy.table.sql_name}{where}"


def format_condition(value: StoredValue) -> str:
    return f"{format_column(value.policy, value.column)} = {format_literal(value.value)}"


def iter_advice(question: str) -> Iterator[str]:
    matches = (
        item for pattern, item in ADVICE_BY_PATTERN.items() if re.search(pattern, question, re.I)
    )
    yield from filter(None, islice(matches, 1))
    if names := find_relative_names(question)[:MAX_PERIODS]:
        periods = " or ".join(f"= '{name}'" for name in names)
        yield f"In SQL, filter the date column with {periods}."


def find_stored_values(
    question: str, profiles: dict[TablePolicy, TableProfile]
) -> dict[TablePolicy, dict[str, StoredValue]]:
    """Return the values that `question` names in each table, by its phrase for them."""
    phrases = set(iter_phrases(question))
    values: dict[TablePolicy, dict[str, StoredValue]] = {}
    for policy, profile in profiles.items():
        for phrase in sorted(phrases & profile.values_by_phrase.keys()):
            column, value = profile.values_by_phrase[phrase]
            is_match = len(value) >= MIN_CASELESS_VALUE_LENGTH or value in question
            is_trivial = len(value) < 2 or value.isdigit() or FUNCTION_WORD_PATTERN.fullmatch(value)
            if is_match and not is_trivial:
                values.setdefault(policy, {})[phrase] = StoredValue(policy, column, value)
    return values


def format_column(policy: TablePolicy, name: str) -> str:
    return policy.table.adapter.format_name(policy.table.record.name, name)


def format_tables(user_policy: UserDataPolicy, matches: list[TableMatch], question: str) -> str:
    """Join the matched tables, starting with the one that `question` names first."""
    first, *others = (match.policy for match in matches)
    steps: list[JoinStep] = []
    unrelated_names = []
    for policy in others:
        paths = find_join_paths(user_policy, [first, *(step.target for step in steps)])
        if (path := paths.get(policy.table.record.pk)) is None:
            unrelated_names.append(policy.table.sql_name)
        steps += (choose_parallel_join(user_policy, step, question) for step in path or ())
    text = first.table.sql_name
    if steps and len(steps[0].keys) == 1 and ANTI_JOIN_PATTERN.search(question):
        # A join would drop the rows that the question asks for.
        (key, foreign_key), child = steps[0].keys[0], steps[0].target
        subquery = f"SELECT {format_column(child, foreign_key)} FROM {child.table.sql_name}"
        subquery = f"{subquery} {format_join_path(steps[1:], {})}".strip()
        text += f", and for those with none, {format_column(first, key)} NOT IN ({subquery})"
    elif steps:
        text += f" {format_join_path(steps, {})}"
    return ", ".join([text, *unrelated_names])


def choose_parallel_join(user_policy: UserDataPolicy, step: JoinStep, question: str) -> JoinStep:
    """Choose between keys such as `billing_address_id` and `shipping_address_id`."""
    origin, target = step.origin.table.record, step.target.table.record
    stems = set(get_stems(question)) - set(get_stems(f"{origin.name} {target.name}"))
    steps = build_join_graph(user_policy.get_all_policies()).get(origin.pk, ())
    return max(
        [step, *(other for other in steps if other.target.table.record == target)],
        key=lambda other: len(stems.intersection(get_stems(" ".join(other.keys[0])))),
    )
