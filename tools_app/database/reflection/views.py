"""Finds the views that cannot raise an error, and so need no optimization fence."""

from collections import defaultdict

import sqlglot
from sqlglot import exp

from tools_app.database.reflection.tables import ReflectedTable
from tools_app.database.safe_expressions import is_safe_query


def mark_safe_views(tables: list[ReflectedTable], dialect: str) -> None:
    """Clear `is_computed` for each view whose definition and inputs cannot fail."""
    tables_by_name = defaultdict(list)
    for table in tables:
        tables_by_name[table.name.casefold()].append(table)
    pending = [
        (table, names) for table in tables if (names := find_safe_inputs(table.definition, dialect))
    ]

    def is_safe_input(schema: str, name: str) -> bool:
        # Without a schema, any table of that name could be meant.
        matches = [t for t in tables_by_name[name.casefold()] if schema in ("", t.schema)]
        details = [column.type_details for t in matches for column in t.columns.values()]
        return bool(matches) and not any(d["is_computed"] or d.get("collation") for d in details)

    # A view can read other views, so repeat until no more are found.
    while safe_views := [view for view, names in pending if all(is_safe_input(*n) for n in names)]:
        for view in safe_views:
            for column in view.columns.values():
                column.type_details["is_computed"] = False
        safe_view_ids = set(map(id, safe_views))
        pending = [item for item in pending if id(item[0]) not in safe_view_ids]


def find_safe_inputs(definition: str, dialect: str) -> set[tuple[str, str]]:
    """Return the (schema, name) of each table that a view reads, or none if the view can fail."""
    if not definition:
        return set()
    try:
        tree = sqlglot.parse_one(definition, dialect)
    except sqlglot.errors.SqlglotError, ValueError, LookupError, TypeError, RecursionError:
        return set()
    query = tree.expression if isinstance(tree, exp.Create) else tree
    if not isinstance(query, exp.Query) or not is_safe_query(query, dialect):
        return set()
    return {(table.db, table.name) for table in query.find_all(exp.Table)}
