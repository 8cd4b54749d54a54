from datetime import datetime
from typing import Annotated, Any

from django.utils import timezone
from django.utils.translation import gettext as _
from pydantic import Field, WithJsonSchema

from tools_app.access.caller import Caller
from tools_app.database.adapters import get_adapter
from tools_app.database.aggregates import build_aggregate_query
from tools_app.database.conditions import Filter
from tools_app.database.policy import UserDataPolicy
from tools_app.database.query_execution import Query, execute_query
from tools_app.database.query_scope import QueryScope
from tools_app.database.question_notes import SQL_TOOL_NAME
from tools_app.database.raw_sql.conditions import explain_contradiction
from tools_app.database.raw_sql.parameters import MAX_PARAMETERS, ParameterValue
from tools_app.database.raw_sql.preparation import build_raw_query
from tools_app.database.record_queries import build_id_filter, build_records_query
from tools_app.database.schema_prompt import build_schema_prompt
from tools_app.database.table_descriptions import TableDescription, build_table_description
from tools_app.database.value_hints import build_value_hints
from tools_app.database.verified_queries import find_matching_query
from tools_app.definitions.argument_types import OneOrMany, OptionalLimit, PositiveInteger
from tools_app.definitions.json_schema import ANY_OBJECT
from tools_app.definitions.registry import tool
from tools_app.definitions.rows import Rows, is_empty_result

DATA_TOOL_OPTIONS: dict[str, Any] = {"read_only": True, "briefing": build_schema_prompt}
structured_tool = tool(**DATA_TOOL_OPTIONS, superseded_by=SQL_TOOL_NAME)
# query_records includes the full JSON Schema of `Filter`, so the other tools need only an example.
# Setting `WithJsonSchema` on `Filter` itself would replace its schema in every tool.
SchemalessFilters = Annotated[
    OneOrMany[Filter], WithJsonSchema({"type": "array", "items": ANY_OBJECT})
]


def get_reference_time(caller: Caller) -> datetime:
    return caller.refetch.as_of if caller.refetch else timezone.now()


def create_scope(caller: Caller, source: str, table: str) -> QueryScope:
    user_policy = UserDataPolicy(caller.user)
    policy = user_policy.get_policy_by_name(source, table)
    return QueryScope(user_policy, policy, get_reference_time(caller))


def run_query(caller: Caller, user_policy: UserDataPolicy, query: Query) -> Rows:
    result = execute_query(caller, user_policy, query)
    if not caller.refetch and is_empty_result(result.rows):
        result.notes += build_value_hints(caller, user_policy, query.compared_values)
    return result


@structured_tool
def query_records(
    caller: Caller,
    table: str,
    source: str = "",
    columns: OneOrMany[str] = [],
    filters: OneOrMany[Filter] = [],
    order_by: OneOrMany[str] = [],
    limit: OptionalLimit = None,
    page: PositiveInteger = 1,
) -> Rows:
    """Find rows of a table. Returns a result id, the total and the first rows.

    Args:
        columns: Leave out for all. A related table's column is written customer.name.
        filters: All must hold. Example: [{"column":"sales","op":">","value":500},
            {"column":"day","op":"=","value":"last_month"}]. Dates: 2026-03-31, 2026-03, today,
            this_year, last_30_days. = and in mind case; iequals, contains and starts_with do not.
        order_by: Example: ["sales desc"]
        limit: For a top N. Leave out for all rows.
    """
    scope = create_scope(caller, source, table)
    return run_query(
        caller,
        scope.user_policy,
        build_records_query(scope, columns, filters, order_by, limit, page),
    )


@structured_tool
def aggregate_records(
    caller: Caller,
    table: str,
    source: str = "",
    measures: OneOrMany[str] = [],
    group_by: OneOrMany[str] = [],
    filters: SchemalessFilters = [],
    having: SchemalessFilters = [],
    order_by: OneOrMany[str] = [],
    limit: OptionalLimit = None,
    page: PositiveInteger = 1,
) -> Rows:
    """Count, total or average a table's rows, overall or for each group.

    Args:
        measures: Example: ["count","sum(amount) as sales"]. Also avg, min, max, count_distinct,
            sum(a*b), sum(a)/sum(b), or a metric's name.
        group_by: Example: ["customer.name","month(day)"]. Also day, week, quarter, year.
        filters: On rows, as in query_records: [{"column":"day","op":"=","value":"last_month"}]
        having: On measures. Example: [{"column":"sales","op":">","value":500}]
        order_by: Example: ["sales desc"]
        limit: For a top N.
    """
    scope = create_scope(caller, source, table)
    query = build_aggregate_query(scope, group_by, measures, filters, having, order_by, limit, page)
    return run_query(caller, scope.user_policy, query)


@structured_tool
def get_record(
    caller: Caller, table: str, id: OneOrMany[Any], source: str = "", columns: OneOrMany[str] = []
) -> Rows:
    """Get up to 100 records by their keys.

    Args:
        id: Example: [42]. For a key of several columns: [{"order":1,"line":2}]
    """
    scope = create_scope(caller, source, table)
    key = scope.policy.primary_key
    selected_columns = [*key, *columns] if columns else []
    result = execute_query(
        caller,
        scope.user_policy,
        build_records_query(scope, selected_columns, [build_id_filter(key, id)], [], None, 1),
    )
    if not result.rows:
        result.notes = [_("No record found.")]
    elif result.total is not None and result.total < len(requested_ids := set(map(str, id))):
        result.notes.append(
            _("No record found for %d of the ids.") % (len(requested_ids) - result.total)
        )
    return result


@tool(**DATA_TOOL_OPTIONS, needs="table")
def describe_table(caller: Caller, table: str, source: str = "") -> TableDescription:
    """List a table's columns, related tables and metrics."""
    user_policy = UserDataPolicy(caller.user)
    policy = user_policy.get_policy_by_name(source, table)
    caller.read_log.permissions.update(policy.get_permissions(policy.columns))
    return build_table_description(user_policy, policy)


@tool(**DATA_TOOL_OPTIONS, unlisted_parameters=("source", "parameters"))
def run_sql(
    caller: Caller,
    sql: str,
    source: str = "",
    parameters: Annotated[dict[str, ParameterValue], Field(max_length=MAX_PARAMETERS)] = {},
) -> Rows:
    """Answer a question about the tables with one SELECT.

    Args:
        source: Needed only if several sources have these tables.
        parameters: The value of each $name in sql. A date column can be compared with a period,
            such as last_month, last_30_days or 2026-03.
    """
    user_policy = UserDataPolicy(caller.user)
    query = build_raw_query(user_policy, source, sql, parameters, get_reference_time(caller))
    if verified_query := find_matching_query(query.source, sql):
        caller.read_log.verified_question = verified_query.question
    result = run_query(caller, user_policy, query)
    if not caller.refetch and is_empty_result(result.rows):
        result.notes += explain_contradiction(
            query.plain_sql, get_adapter(query.source.url).dialect
        )
    return result
