"""Builds the GROUP BY queries of `aggregate_records`."""

import re
from dataclasses import replace
from typing import Any, get_args

from django.utils.translation import gettext as _

from agentplatform.core.error_messages import match_name
from tools_app.database import measures
from tools_app.database.adapters.base import DateBucket
from tools_app.database.column_types import TIME_KINDS, ColumnInfo, require_known_type
from tools_app.database.conditions import Filter, Operand
from tools_app.database.policy import UserDataPolicy
from tools_app.database.query_execution import Query
from tools_app.database.query_scope import (
    ALIAS_PATTERN,
    ColumnReference,
    QueryScope,
    parse_sort_key,
)
from tools_app.database.record_queries import build_paginated_query
from tools_app.database.sql import Sql, format_number, format_sql, join_sql, with_display_sql
from tools_app.database.table_policy import TablePolicy
from tools_app.exceptions import Invalid

BUCKET_PATTERN = re.compile(rf"({'|'.join(get_args(DateBucket))})\s*\((.+)\)", re.I)


def get_usable_metrics(user_policy: UserDataPolicy, policy: TablePolicy) -> dict[str, str]:
    """Return {name: description} for the metrics whose columns the user may all read."""
    usable = {}
    for name, metric in policy.table.metrics.items():
        try:
            measures.compile_measure(QueryScope(user_policy, policy), metric.formula)
        except Invalid:
            continue
        usable[name] = metric.description or metric.formula
    return usable


def normalize_name(text: str) -> str:
    return re.sub(r"[\s_]+", "_", text.strip()).casefold()


class AggregateBuilder:
    def __init__(self, scope: QueryScope) -> None:
        self.scope = scope
        self.outputs: list[Operand] = []
        self.output_indexes: dict[str, int] = {}  # Keyed by label and by expression text.
        self.group_keys: list[Sql] = []
        self.exact_group_keys: list[Sql] = []  # These separate strings that a collation equates.
        self.group_count = 0
        self.recipient_sql: dict[int, Sql] = {}  # Keyed by output index.

    def add_output(self, text: str, parse: Any) -> int:
        alias_match = ALIAS_PATTERN.fullmatch(text.strip())
        expression = alias_match[1] if alias_match else text.strip()
        output = parse(expression)
        if alias_match:
            output = replace(output, field=replace(output.field, name=alias_match[2].strip()))
        for key in (output.field.name, expression):
            self.output_indexes.setdefault(normalize_name(key), len(self.outputs))
        self.outputs.append(output)
        return len(self.outputs) - 1

    def add_group(self, text: str) -> None:
        index, adapter = self.add_output(text, self.parse_group), self.scope.adapter
        output, self.group_count = self.outputs[index], index + 1
        # Group by position, because PostgreSQL cannot tell that two bound parameters are equal.
        self.group_keys.append(format_number(index + 1))
        if isinstance(output, ColumnReference):
            if adapter.can_ignore_case(output.field):
                self.exact_group_keys.append(adapter.make_exact(output.sql, output.field))
            if email_address := output.get_recipient_sql():
                # Not a group key, because that would reveal which rows share a hidden email
                # address.
                unique_address = format_sql(
                    "CASE WHEN MIN({0}) = MAX({0}) THEN MIN({0}) END", email_address
                )
                self.recipient_sql[index] = unique_address

    def parse_group(self, text: str) -> Operand:
        scope, adapter = self.scope, self.scope.adapter
        bucket_match = BUCKET_PATTERN.fullmatch(text)
        reference = scope.resolve_operand(bucket_match[2] if bucket_match else text)
        value, field = reference.sql, reference.field
        if not bucket_match:
            require_known_type(field)
            return replace(reference, sql=adapter.make_comparable(value, field))
        if field.kind not in TIME_KINDS:
            raise Invalid(_("%s is not a date or datetime column.") % field.name)
        if field.kind == "datetime":
            zone = scope.user_policy.zone
            scope.notes[_("Times are in %s.") % zone.key] = None
            is_same_timezone = field.zone == zone and not field.zoned
            value = (
                adapter.make_comparable(value, field)
                if is_same_timezone
                else adapter.in_zone(adapter.nullify_zero_date(value, field), field, zone)
            )
        else:
            value = adapter.nullify_zero_date(value, field)
        unit: Any = bucket_match[1].lower()
        bucket = with_display_sql(
            adapter.bucket(value, unit),
            adapter.bucket(reference.sql, unit),
        )
        return Operand(bucket, ColumnInfo(f"{field.name}_{unit}", "text"))

    def parse_measure(self, text: str) -> Operand:
        metrics = {normalize_name(name): name for name in self.scope.policy.table.metrics}
        name = metrics.get(normalize_name(text))
        if name is None or name not in get_usable_metrics(
            self.scope.user_policy, self.scope.policy
        ):
            return measures.compile_measure(self.scope, text)
        operand = measures.compile_measure(
            self.scope, self.scope.policy.table.metrics[name].formula
        )
        return Operand(operand.sql, replace(operand.field, name=name))

    def resolve_output_index(self, text: str) -> int:
        """Return the index of the output `text`, adding it as a measure if it is not selected."""
        key = match_name(normalize_name(text), self.output_indexes)
        try:
            return self.output_indexes[key] if key else self.add_output(text, self.parse_measure)
        except Invalid as error:
            labels = ", ".join(output.field.name for output in self.outputs)
            raise Invalid(f"{error} " + _("Or use one of: %s.") % labels) from None

    def build_having_condition(self, leaf: Filter) -> Sql:
        index = self.resolve_output_index(leaf.column)
        if index < self.group_count:
            raise Invalid(_("having accepts only measures. Put column conditions in filters."))
        return self.scope.condition_builder.build_comparison(
            self.outputs[index], leaf.op, leaf.value
        )

    def get_alias(self, index: int) -> Sql:
        quote_name = self.scope.adapter.quote_name
        return with_display_sql(quote_name(f"#{index}"), quote_name(self.outputs[index].field.name))

    def build_sort_key(self, index: int, descending: bool) -> Sql:
        # PostgreSQL requires the alias of a group key. MariaDB rejects the alias of a measure
        # inside an expression.
        output = self.outputs[index]
        is_group_key = index < self.group_count
        value = with_display_sql(self.get_alias(index), output.sql) if is_group_key else output.sql
        field = output.field
        if field.kind in TIME_KINDS:  # `make_comparable` has been applied already.
            field = ColumnInfo(field.name, "text", nullable=field.nullable or bool(field.storage))
        return self.scope.build_sort_key(Operand(value, field), descending)


def build_aggregate_query(
    scope: QueryScope,
    group_by: list[str],
    measures: list[str],
    filters: list[Filter],
    having: list[Filter],
    order_by: list[str],
    limit: int | None,
    page: int,
) -> Query:
    builder = AggregateBuilder(scope)
    for text in group_by:
        builder.add_group(text)
    for text in measures or ["count"]:
        builder.add_output(text, builder.parse_measure)
    where = scope.build_where_clause(filters)
    conditions = join_sql(
        " AND ",
        (
            scope.condition_builder.build_tree(item, builder.build_having_condition)
            for item in having
        ),
    )
    sorts = {
        builder.resolve_output_index(name): descending
        for name, descending in map(parse_sort_key, order_by)
    }
    sorts |= {index: False for index in range(builder.group_count) if index not in sorts}

    sort_keys = [builder.build_sort_key(index, descending) for index, descending in sorts.items()]
    group_keys = with_display_sql(
        join_sql(", ", [*builder.group_keys, *builder.exact_group_keys]),
        join_sql(", ", builder.group_keys),
    )

    outputs = enumerate(builder.outputs)
    select_list = join_sql(
        ", ", (format_sql("{} AS {}", item.sql, builder.get_alias(n)) for n, item in outputs)
    )
    clauses = [
        format_sql(
            "SELECT {}",
            with_display_sql(
                join_sql(", ", [select_list, *builder.recipient_sql.values()]), select_list
            ),
        ),
        scope.build_from_clause(include_recipients=bool(builder.recipient_sql)),
        where,
        format_sql("\nGROUP BY {}", group_keys) if group_by else Sql(),
        format_sql("\nHAVING {}", conditions) if having else Sql(),
    ]
    return build_paginated_query(
        scope,
        select=join_sql("", clauses),
        order=with_display_sql(
            join_sql(", ", [*sort_keys, *builder.exact_group_keys]), join_sql(", ", sort_keys)
        ),
        limit=limit,
        page=page,
        fields=[output.field for output in builder.outputs],
        recipient_indexes=list(builder.recipient_sql),
    )
