"""The schema section of the model's prompt: compact, and limited to what the caller may read."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from tools_app.access.caller import Caller, DataPermission, PromptRequest
from tools_app.database import value_profiles
from tools_app.database.policy import TableSummary, UserDataPolicy
from tools_app.database.question_notes import SQL_TOOL_NAME, add_question_notes
from tools_app.database.table_descriptions import build_table_description, format_comment
from tools_app.database.table_policy import TablePolicy
from tools_app.database.value_profiles import TableProfile, get_cache_entry

MAX_TABLES_DESCRIBED = 30
MAX_CHARACTERS = 8000
MAX_CHARACTERS_WITH_VALUES = 12_000
MAX_RELEVANT_TABLES = 10
DESCRIBE_TABLE_HINT = "Call describe_table for a table's columns before querying it"

# The knowledge app appends a function that maps (policy, question, limit) to the best matches.
table_rankers: list[Callable[[UserDataPolicy, str, int], list[TablePolicy]]] = []
# It also appends one that adds the nearest verified queries to the prompt.
example_builders: list[Callable[[UserDataPolicy, PromptRequest], None]] = []


class SchemaText(NamedTuple):
    text: str
    quoted_values: dict[str, set[DataPermission]]


def build_schema_prompt(caller: Caller) -> str:
    user_policy, request = UserDataPolicy(caller.user), caller.prompt_request
    if not user_policy.table_summaries:
        return "This user may read no tables."
    if request and SQL_TOOL_NAME in request.tool_names:
        for add_examples in example_builders:
            add_examples(user_policy, request)
    if len(user_policy.table_summaries) <= MAX_TABLES_DESCRIBED:
        policies = user_policy.get_all_policies()
        if len(format_tables(policies, policies, with_paths=False).text) <= MAX_CHARACTERS:
            return describe_tables(user_policy, policies, request)
    # Put the table names first: they do not depend on the question, so providers can cache them as
    # part of the prompt prefix.
    parts = [
        f"{DESCRIBE_TABLE_HINT}, unless they are given below.",
        format_table_names(user_policy.table_summaries),
    ]
    if request:
        request.available_inputs.add("table")
        if request.try_blocking() and (policies := select_tables(user_policy, request.question)):
            parts += [
                "The tables likeliest to be needed:",
                describe_tables(user_policy, policies, request),
            ]
    return "\n".join(parts)


def select_tables(user_policy: UserDataPolicy, question: str) -> tuple[TablePolicy, ...]:
    """Return the best matches for `question`, skipping any that would exceed `MAX_CHARACTERS`."""
    selected, remaining_characters = [], MAX_CHARACTERS
    rankings = (rank(user_policy, question, MAX_RELEVANT_TABLES) for rank in table_rankers)
    for policy in next(rankings, []):
        size = len(build_table_description(user_policy, policy).format_for_model())
        if size <= remaining_characters:
            selected.append(policy)
            remaining_characters -= size
    return tuple(selected)


def describe_tables(
    user_policy: UserDataPolicy, policies: tuple[TablePolicy, ...], request: PromptRequest | None
) -> str:
    """Return the DDL of `policies`. For a turn, which has a `request`, it includes their values."""
    all_policies = user_policy.get_all_policies()
    with_paths = request is None or SQL_TOOL_NAME not in request.tool_names
    if request:
        if any(map(value_profiles.is_profile_stale, policies)) and request.try_blocking():
            value_profiles.refresh_profiles(user_policy, policies)
        profiles = tuple(get_cache_entry(policy).profile for policy in policies)
        schema = format_tables(all_policies, policies, profiles, with_paths=with_paths)
        add_question_notes(request, user_policy, dict(zip(policies, profiles, strict=True)))
        if len(schema.text) <= MAX_CHARACTERS_WITH_VALUES:
            request.add_quoted_values(schema.quoted_values)
            return schema.text
    return format_tables(all_policies, policies, with_paths=with_paths).text


@lru_cache(maxsize=256)
def format_tables(
    all_policies: tuple[TablePolicy, ...],
    policies: tuple[TablePolicy, ...],
    profiles: Sequence[TableProfile] = (),
    *,
    with_paths: bool,
) -> SchemaText:
    user_policy, lines = UserDataPolicy.from_policies(all_policies), []
    profiles_by_policy = dict(zip(policies, profiles, strict=False))
    quoted_values: dict[str, set[DataPermission]] = {}
    sorted_policies = sorted(policies, key=lambda p: (p.table.source.name, p.table.label))
    for source, tables in groupby(sorted_policies, lambda policy: policy.table.source):
        source_policies = list(tables)
        heading = f"Source {source.name} ({source_policies[0].table.adapter.title})"
        lines.append(heading + format_comment([source.description]))
        for policy in source_policies:
            profile = profiles_by_policy.get(policy) or TableProfile()
            description = build_table_description(user_policy, policy, profile)
            lines.append(description.format_for_model(with_paths=with_paths))
            for name, column in profile.columns.items():
                for value in filter(str.strip, column.values):
                    quoted_values.setdefault(value, set()).update(policy.get_permissions([name]))
    return SchemaText("\n".join(lines), quoted_values)


def format_table_names(summaries: list[TableSummary]) -> str:
    text = "\n".join(
        f"Source {source}: {', '.join(summary.label for summary in tables)}"
        for source, tables in groupby(summaries, lambda summary: summary.source)
    )
    if len(text) <= MAX_CHARACTERS // 2:
        return text
    truncated = text[: MAX_CHARACTERS // 2].rpartition(",")[0]
    hint = "search_knowledge finds more, and a guessed name gets the nearest real ones back"
    return f"{truncated}… ({len(summaries)} tables; {hint})"
