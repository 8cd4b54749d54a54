"""Creates relations from reflected foreign keys."""

import re
from collections.abc import Iterator

from agentplatform.core.error_messages import match_name
from tools_app.database.models import DataSource, Relation, Table
from tools_app.database.reflection.tables import ReflectedTable

TableKey = tuple[str, str]  # (schema, table name)
# (table, columns, target table, target columns)
UsableKey = tuple[TableKey, list[str], TableKey, list[str]]


def add_relations(
    source: DataSource, reflected: dict[TableKey, ReflectedTable], tables: dict[TableKey, Table]
) -> None:
    """Create a relation for each new foreign key.

    Existing relations are never renamed or deleted, because row filters may refer to them.
    """
    stored = list(Relation.objects.filter(table__source=source))
    existing = {
        (relation.table_id, tuple(relation.columns), relation.target_id) for relation in stored
    }
    used_names = {(relation.table_id, relation.name) for relation in stored}
    new_relations = []
    for key, columns, target_key, target_columns in find_usable_foreign_keys(reflected):
        table, target = tables[key], tables[target_key]
        if (identity := (table.pk, tuple(columns), target.pk)) in existing:
            continue
        name = derive_relation_name(columns[0] if len(columns) == 1 else target.name)
        while (table.pk, name) in used_names:
            name += "_"
        existing.add(identity)
        used_names.add((table.pk, name))
        new_relations.append(
            Relation(
                table=table,
                name=name,
                columns=columns,
                target=target,
                target_columns=target_columns,
            )
        )
    Relation.objects.bulk_create(new_relations)


def find_usable_foreign_keys(reflected: dict[TableKey, ReflectedTable]) -> Iterator[UsableKey]:
    """Yield the foreign keys that reference unique columns, with names in their declared case."""
    keys_by_folded_name = {(schema, name.casefold()): (schema, name) for schema, name in reflected}
    for key, table in reflected.items():
        for foreign_key in table.foreign_keys:
            schema, name = referenced_key = (foreign_key.target_schema, foreign_key.target_name)
            target_key = (
                referenced_key
                if referenced_key in reflected
                else keys_by_folded_name.get((schema, name.casefold()))
            )
            if target_key is None:
                continue
            target = reflected[target_key]
            columns = match_column_names(foreign_key.columns, table)
            target_columns = match_column_names(
                foreign_key.target_columns or target.primary_key, target
            )
            # SQLite and MySQL allow a foreign key to reference non-unique columns.
            if (
                columns
                and len(columns) == len(target_columns)
                and set(target_columns) in [set(target.primary_key), *target.unique_indexes]
            ):
                yield key, columns, target_key, target_columns


def match_column_names(columns: list[str], table: ReflectedTable) -> list[str]:
    """Return `columns` in the case that `table` declares, or [] if any of them is missing."""
    names = [name for column in columns if (name := match_name(column, table.columns))]
    return names if len(names) == len(columns) else []


def derive_relation_name(column: str) -> str:
    """Strip the key suffix: `customer_id` becomes `customer`, and `CustomerId` `Customer`."""
    return re.sub(r"(_id|_ID|_code|Id|ID)$", "", column).replace(".", "_") or column
