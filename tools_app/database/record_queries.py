"""Builds the non-aggregate queries of `query_records` and `get_record`."""

from typing import Any

from django.utils.translation import gettext as _

from tools_app.database.conditions import Filter
from tools_app.database.query_execution import Query
from tools_app.database.query_scope import (
    ColumnReference,
    QueryScope,
    get_direction,
    parse_sort_key,
)
from tools_app.database.sql import Sql, format_sql, join_sql, with_display_sql
from tools_app.exceptions import Invalid

MAX_IDS = 100


def build_records_query(
    scope: QueryScope,
    columns: list[str],
    filters: list[Filter],
    order_by: list[str],
    limit: int | None,
    page: int,
) -> Query:
    all_columns = list(scope.policy.columns)
    names = [
        name
        for requested in columns or ["*"]
        for name in (all_columns if requested == "*" else [requested])
    ]
    selected = list({r.field.name: r for r in map(scope.resolve_output, names)}.values())
    recipient_sql = {
        r.field.name: expression for r in selected if (expression := r.get_recipient_sql())
    }
    select_list = join_sql(", ", (reference.sql for reference in selected))
    select_list = with_display_sql(
        join_sql(", ", [select_list, *recipient_sql.values()]), select_list
    )
    where = scope.build_where_clause(filters)

    sorts = [
        (scope.resolve_operand(name), descending)
        for name, descending in map(parse_sort_key, order_by)
    ]
    sort_keys = [scope.build_sort_key(reference, descending) for reference, descending in sorts]
    sort_keys += build_tie_breakers(scope, selected, sorts)
    if any(reference.field.kind == "datetime" for reference in selected):
        scope.notes[_("Times are in %s.") % scope.user_policy.zone.key] = None

    return build_paginated_query(
        scope,
        select=format_sql(
            "SELECT {}{}{}",
            select_list,
            scope.build_from_clause(include_recipients=bool(recipient_sql)),
            where,
        ),
        order=join_sql(", ", sort_keys),
        limit=limit,
        page=page,
        fields=[reference.field for reference in selected],
        recipient_indexes=[n for n, r in enumerate(selected) if r.field.name in recipient_sql],
    )


def build_tie_breakers(
    scope: QueryScope, selected: list[ColumnReference], sorts: list[tuple[ColumnReference, bool]]
) -> list[Sql]:
    """Return sort keys that make the order total.

    Otherwise pagination could repeat or skip a row, and ties could follow an index on a hidden
    column.
    """
    if primary_key := scope.policy.primary_key:
        sorted_names = {r.field.name for r, _descending in sorts if r.field.kind != "datetime"}
        direction = get_direction(bool(sorts) and sorts[-1][1])  # One index can serve both keys.
        return [
            format_sql("{} {}", scope.resolve_column(name).sql, direction)
            for name in primary_key
            if name not in sorted_names
        ]
    if not scope.can_order_leak():
        return []  # Sorting a table without a key would read all of it.
    return [
        with_display_sql(join_sql(", ", scope.adapter.get_tie_breakers(r.sql, r.field)), r.sql)
        for r in selected
    ]


def build_paginated_query(
    scope: QueryScope, order: Sql, limit: int | None, page: int, **query_fields: Any
) -> Query:
    source = scope.policy.table.source
    if page > 1 and (limit or 0) > source.row_cap:
        raise Invalid(_("With page > 1, limit must be at most %d.") % source.row_cap)
    return Query(
        source=source,
        policies=[alias.policy for alias in scope.aliases.values()],
        permissions=scope.get_permissions(),
        order=format_sql("\nORDER BY {}", order) if order else Sql(),
        limit=limit or (source.row_cap if page > 1 else None),
        offset=(page - 1) * (limit or source.row_cap),
        notes=list(scope.notes),
        compared_values=scope.compared_values,
        **query_fields,
    )


def build_id_filter(key: list[str], ids: list[Any]) -> Filter:
    if not key:
        raise Invalid(_("This table has no key that this user may read. Use query_records."))
    if not 0 < len(ids) <= MAX_IDS:
        raise Invalid(_("id must contain 1 to %d values.") % MAX_IDS)
    if len(key) == 1 and not any(isinstance(record_id, dict) for record_id in ids):
        return Filter(column=key[0], op="in", value=ids)
    if not all(isinstance(record_id, dict) and record_id.keys() == set(key) for record_id in ids):
        raise Invalid(_("Each id must be an object with the keys: %s.") % ", ".join(key))
    matches = ([Filter(column=name, value=record_id[name]) for name in key] for record_id in ids)
    return Filter(any_of=[Filter(all_of=match) for match in matches])
