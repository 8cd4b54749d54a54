"""Reads a MySQL or MariaDB schema from `information_schema`.

SQLAlchemy's inspector runs SHOW CREATE TABLE, which a read-only account may not run on a view, or
on a table for which it has only column privileges.
"""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from tools_app.database.column_types import MAX_BINARY_KEY_BYTES, UNKNOWN_KIND
from tools_app.database.reflection.base import SchemaReader
from tools_app.database.reflection.tables import ForeignKey, ReflectedColumn, ReflectedTable
from tools_app.database.sql import format_sql, join_sql

TABLES_SQL = """
SELECT table_name AS table_name, table_type LIKE '%%VIEW' AS is_view, table_comment AS comment
FROM information_schema.tables WHERE table_schema = %s AND table_type <> 'SEQUENCE'
ORDER BY table_name
"""
VIEWS_SQL = """
SELECT table_name AS table_name, view_definition AS definition
FROM information_schema.views WHERE table_schema = %s
"""
COLUMNS_SQL = """
SELECT table_name AS table_name, column_name AS name, data_type AS data_type,
    column_type AS declared_type, is_nullable = 'YES' AS nullable, numeric_scale AS scale,
    character_maximum_length AS length, extra AS extra,
    column_comment AS comment, privileges AS privileges
FROM information_schema.columns WHERE table_schema = %s ORDER BY ordinal_position
"""
UNIQUE_INDEXES_SQL = """
SELECT table_name AS table_name, index_name AS key_name, column_name AS name
FROM information_schema.statistics WHERE table_schema = %s AND non_unique = 0 ORDER BY seq_in_index
"""
FOREIGN_KEYS_SQL = """
SELECT table_name AS table_name, constraint_name AS key_name, column_name AS name,
    referenced_table_schema AS target_schema, referenced_table_name AS target_name,
    referenced_column_name AS target_column
FROM information_schema.key_column_usage
WHERE table_schema = %s AND referenced_table_name IS NOT NULL ORDER BY ordinal_position
"""
TYPES: dict[str, dict[str, str]] = {
    name: details
    for names, details in [
        ("tinyint smallint mediumint int bigint", {"kind": "integer"}),
        ("bit", {"kind": "integer", "storage": "bit"}),
        ("year", {"kind": "integer", "storage": "year"}),
        ("decimal", {"kind": "decimal"}),
        ("double", {"kind": "float"}),
        ("float", {"kind": "float", "storage": "float4"}),
        ("date", {"kind": "date", "storage": "zero_date"}),
        ("datetime timestamp", {"kind": "datetime", "storage": "zero_date"}),
        ("time", {"kind": "time"}),
        ("char", {"kind": "text", "storage": "padded"}),
        ("varchar tinytext text mediumtext longtext", {"kind": "text"}),
        ("binary varbinary tinyblob blob mediumblob longblob", {"kind": "binary"}),
        ("enum", {"kind": "enum"}),
        ("set", {"kind": "array", "element_kind": "enum"}),
        ("uuid", {"kind": "uuid"}),
    ]
    for name in names.split()
}
LABEL_PATTERN = re.compile(r"'((?:[^'\\]|''|\\.)*)'")
ESCAPES = {"''": "'", "\\\\": "\\", "\\n": "\n", "\\r": "\r", "\\0": "\0"}


class MySQLReader(SchemaReader):
    def read_tables(self) -> None:
        columns, views, unique_indexes, foreign_keys = map(
            self.fetch_by_table, [COLUMNS_SQL, VIEWS_SQL, UNIQUE_INDEXES_SQL, FOREIGN_KEYS_SQL]
        )
        for name, (row,) in self.fetch_by_table(TABLES_SQL).items():
            with self.skip_if_unreadable(name):
                table = ReflectedTable(
                    schema=self.schema,
                    name=name,
                    label=self.get_label(name),
                    is_view=bool(row.is_view),
                    comment="" if row.is_view else row.comment,  # A view's comment is "VIEW".
                    # It is empty without the SHOW VIEW privilege.
                    definition="".join(view.definition or "" for view in views[name]),
                    columns={
                        column.name: describe_column(column, is_view=bool(row.is_view))
                        for column in self.select_readable_columns(name, columns[name])
                    },
                )
                add_keys(table, unique_indexes[name], foreign_keys[name])
                self.result.tables.append(table)

    def fetch_by_table(self, statement: str) -> dict[str, list[Any]]:
        return group_rows(self.connection.exec_driver_sql(statement, (self.schema,)), "table_name")

    def select_readable_columns(self, table: str, columns: list[Any]) -> list[Any]:
        """Return the `columns` that the account may select. Raise if it may not read `table`."""
        granted_columns = [column for column in columns if "select" in column.privileges]
        if granted_columns and granted_columns != columns:
            # PRIVILEGES can omit what a role grants, so try all the columns first.
            with suppress(sa.exc.OperationalError):
                self.check_readable(table, columns)
                return columns
        self.check_readable(table, granted_columns or columns)
        return granted_columns or columns

    def check_readable(self, table: str, columns: list[Any]) -> None:
        quote_name = self.adapter.quote_name
        select_list = join_sql(", ", (quote_name(column.name) for column in columns))
        statement = format_sql(
            "SELECT {} FROM {} LIMIT 0",
            select_list or format_sql("*"),
            quote_name(self.schema, table),
        )
        self.connection.exec_driver_sql(
            statement.render_for_driver(self.adapter.placeholder)[0], ()
        )


def group_rows(rows: Any, field_name: str) -> dict[str, list[Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[getattr(row, field_name)].append(row)
    return groups


def describe_column(column: Any, *, is_view: bool) -> ReflectedColumn:
    details: dict[str, Any] = dict(TYPES.get(column.data_type, {"kind": UNKNOWN_KIND}))
    details["is_computed"] = is_view or "VIRTUAL" in column.extra
    if column.data_type in ("enum", "set"):
        details["labels"] = parse_labels(column.declared_type)
    if details["kind"] == "binary" and column.length <= MAX_BINARY_KEY_BYTES:
        details["length"] = column.length
    return ReflectedColumn(
        type_details=details,
        scale=column.scale or 0,
        zoned=column.data_type == "timestamp",
        nullable=bool(column.nullable),
        comment=column.comment,
    )


def parse_labels(declared_type: str) -> list[str]:
    """Return the labels of a type such as `enum('low','it''s high')`."""
    return [
        re.sub(r"''|\\.", lambda escape: ESCAPES.get(escape[0], escape[0][1]), label)
        for label in LABEL_PATTERN.findall(declared_type)
    ]


def add_keys(table: ReflectedTable, index_rows: list[Any], foreign_key_rows: list[Any]) -> None:
    for key_name, rows in group_rows(index_rows, "key_name").items():
        names = [row.name for row in rows]
        if set(names) <= table.columns.keys():  # The readable part of a key is not unique.
            table.unique_indexes.append(set(names))
            if key_name == "PRIMARY":
                table.primary_key = names
    table.foreign_keys = [
        ForeignKey(
            [row.name for row in rows],
            rows[0].target_schema,
            rows[0].target_name,
            [row.target_column for row in rows],
        )
        for rows in group_rows(foreign_key_rows, "key_name").values()
    ]
