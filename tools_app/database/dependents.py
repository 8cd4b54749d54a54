"""Checks the row filters, relations, metrics and saved queries that depend on a source's schema."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.utils import timezone
from pydantic import BaseModel, ValidationError

from tools_app.database import measures
from tools_app.database.aggregates import build_aggregate_query
from tools_app.database.column_types import NUMERIC_KINDS, TIME_KINDS
from tools_app.database.conditions import Filter
from tools_app.database.dictionary import TableInfo, get_table_info
from tools_app.database.models import DataSource, Metric, Relation, TableAccessRule
from tools_app.database.policy import UnrestrictedDataPolicy
from tools_app.database.query_scope import QueryScope
from tools_app.database.raw_sql.preparation import build_raw_query
from tools_app.database.record_queries import build_records_query
from tools_app.database.related_filters import FilterLookup, expand_references
from tools_app.database.row_filters import compile_row_filter, list_comparisons
from tools_app.database.verified_queries import load_examples
from tools_app.definitions.argument_types import OneOrMany
from tools_app.exceptions import Invalid, ToolError

QUERY_TOOLS = ("query_records", "aggregate_records", "get_record", "describe_table", "run_sql")
KIND_FAMILIES = dict.fromkeys(NUMERIC_KINDS, "number") | dict.fromkeys(TIME_KINDS, "timestamp")


class SavedCall(NamedTuple):
    owner: str  # The name of the workflow or other object that makes the call.
    tool: str
    arguments: dict[str, Any]  # A value that is known only at run time is None.


# Apps that store tool calls append a function that lists them.
saved_call_finders: list[Callable[[], Iterable[SavedCall]]] = []


@dataclass
class DependentStates:
    """The state of everything that depends on one revision of a source's dictionary."""

    # For each valid row filter, by rule id, the columns that it compares and their type families.
    filter_signatures: dict[int, list[Any]] = field(default_factory=dict)
    broken_filters: set[str] = field(default_factory=set)
    broken_relations: set[str] = field(default_factory=set)
    broken_metrics: set[str] = field(default_factory=set)
    broken_verified_queries: set[str] = field(default_factory=set)
    broken_calls: set[tuple[str, int]] = field(default_factory=set)  # (owner, index of the call)


def check_dependents(source: DataSource) -> DependentStates:
    states, data_policy = DependentStates(), UnrestrictedDataPolicy(source)
    in_source = {"table__source": source, "table__missing": False}

    rules = TableAccessRule.objects.filter(**in_source).exclude(columns={})
    filters_by_role: dict[int, dict[int, str]] = defaultdict(dict)
    for role_id, table_id, text in rules.values_list("role", "table", "row_filter"):
        filters_by_role[role_id][table_id] = text
    for rule in rules.exclude(row_filter="").select_related("role"):
        table = get_table_info(rule.table_id, source.revision)
        try:
            signature = get_signature(table, rule.row_filter, filters_by_role[rule.role_id].get)
            states.filter_signatures[rule.pk] = signature
        except Invalid:
            states.broken_filters.add(f"{table.label} ({rule.role})")

    for relation in Relation.objects.filter(**in_source):
        table = get_table_info(relation.table_id, source.revision)
        if relation.name not in table.relations or not table.has_link_columns(relation):
            states.broken_relations.add(f"{table.label}.{relation.name}")

    for metric in Metric.objects.filter(**in_source):
        policy = data_policy.get_policy_by_id(metric.table_id)
        try:
            measures.compile_measure(QueryScope(data_policy, policy), metric.formula)
        except Invalid:
            states.broken_metrics.add(f"{policy.table.label}.{metric.name}")

    for example in load_examples(source, source.revision):
        if not example.can_run(data_policy):
            states.broken_verified_queries.add(example.question)

    for index, call in enumerate(iter_saved_queries()):
        if not is_query_valid(data_policy, call):
            states.broken_calls.add((call.owner, index))
    return states


def get_signature(table: TableInfo, text: str, get_filter: FilterLookup) -> list[Any]:
    """Return a value that changes when a schema change alters what the filter `text` means."""
    expanded_text = expand_references(table, text, get_filter)
    compile_row_filter(table, expanded_text, None)
    return [
        (
            [(link.target_id, link.columns) for link in comparison.links],
            KIND_FAMILIES.get(comparison.column.kind, comparison.column.kind),
        )
        for comparison in list_comparisons(table, expanded_text)
    ]


def iter_saved_queries() -> Iterator[SavedCall]:
    return (call for find in saved_call_finders for call in find() if call.tool in QUERY_TOOLS)


class QueryArguments(BaseModel):
    """The arguments of the query tools that refer to the schema."""

    source: str = ""
    sql: str = ""
    parameters: dict[str, Any] = {}
    table: str = ""
    columns: OneOrMany[str] = []
    measures: OneOrMany[str] = []
    group_by: OneOrMany[str] = []
    order_by: OneOrMany[str] = []
    filters: OneOrMany[Filter] = []
    having: OneOrMany[Filter] = []


def is_query_valid(data_policy: UnrestrictedDataPolicy, call: SavedCall) -> bool:
    """Build the query of `call` without executing it. A query of another source is invalid."""
    with suppress(ToolError, ValidationError):
        query = QueryArguments.model_validate(call.arguments)
        if call.tool == "run_sql":
            build_raw_query(data_policy, query.source, query.sql, query.parameters)
            return True
        policy = data_policy.get_policy_by_name(query.source, query.table)
        scope = QueryScope(data_policy, policy, timezone.now())
        filters, having = map(replace_unknown_values, [query.filters, query.having])
        if call.tool == "aggregate_records":
            build_aggregate_query(
                scope, query.group_by, query.measures, filters, having, query.order_by, None, 1
            )
        else:
            build_records_query(scope, query.columns, filters, query.order_by, None, 1)
        return True
    return False


def replace_unknown_values(filters: list[Filter]) -> list[Filter]:
    """Turn each comparison with a run-time value into a null test, which any column accepts."""

    def get_updates(node: Filter) -> dict[str, Any]:
        values = node.value if isinstance(node.value, list) else [node.value]
        if node.column:
            return {"op": "=", "value": None} if None in values else {}
        return {name: replace_unknown_values(getattr(node, name)) for name in ("any_of", "all_of")}

    return [node.model_copy(update=get_updates(node)) for node in filters]
