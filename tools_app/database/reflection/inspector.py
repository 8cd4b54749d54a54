"""Reads a schema through SQLAlchemy's inspector."""

from contextlib import suppress
from typing import Any

from sqlalchemy.engine import ObjectKind
from sqlalchemy.exc import DBAPIError

from tools_app.database.reflection.base import SchemaReader, restart_timeout
from tools_app.database.reflection.tables import ForeignKey, ReflectedColumn, ReflectedTable


class InspectorReader(SchemaReader):
    def read_tables(self) -> None:
        inspector, schema = self.inspector, self.schema
        tables, views = inspector.get_table_names(schema), inspector.get_view_names(schema)
        if self.connection.dialect.name == "postgresql":
            # PostgreSQL has no invalid views, and its catalog is read fastest all at once.
            materialized_views = inspector.get_materialized_view_names(schema)
            foreign_tables = inspector.get_foreign_table_names(schema)  # type: ignore[attr-defined]
            self.read_batch(tables + foreign_tables, ObjectKind.TABLE)
            self.read_batch(views, ObjectKind.VIEW)
            self.read_batch(materialized_views, ObjectKind.MATERIALIZED_VIEW)
            return
        try:
            self.read_batch(tables, ObjectKind.TABLE)
        except DBAPIError:  # For example, a virtual table whose module is not loaded.
            self.read_separately(tables, ObjectKind.TABLE)
        self.read_separately(views, ObjectKind.VIEW)

    def read_separately(self, names: list[str], kind: ObjectKind) -> None:
        for name in names:
            with self.skip_if_unreadable(name):
                self.read_batch([name], kind)

    def read_batch(self, names: list[str], kind: ObjectKind) -> None:
        if not names:
            return
        inspector = self.inspector
        options: dict[str, Any] = {"schema": self.schema, "filter_names": names, "kind": kind}
        has_comments = self.connection.dialect.supports_comments
        comments: Any = inspector.get_multi_table_comment(**options) if has_comments else {}
        tables = {
            key: ReflectedTable(
                schema=self.schema,
                name=key[1],
                label=self.get_label(key[1]),
                is_view=kind is not ObjectKind.TABLE,
                comment=comments.get(key, {}).get("text") or "",
                columns=self.describe_columns(key[1], columns, kind),
            )
            for key, columns in inspector.get_multi_columns(**options).items()
        }
        restart_timeout(self.adapter, self.connection)  # Sampling a table's rows may shorten it.
        if kind is ObjectKind.TABLE:
            self.read_keys(tables, options)
        for table in tables.values() if kind is ObjectKind.VIEW else ():
            with suppress(NotImplementedError):
                table.definition = inspector.get_view_definition(table.name, self.schema)
        self.result.tables += tables.values()

    def describe_columns(
        self, table: str, columns: list[Any], table_kind: ObjectKind
    ) -> dict[str, ReflectedColumn]:
        adapter = self.adapter
        types = {column["name"]: adapter.describe_type(column["type"]) for column in columns}
        kinds = {name: details["kind"] for name, details in types.items()}
        has_collations = adapter.has_hidden_collations(self.connection, table)
        adapter.refine_kinds(self.connection, table, kinds)
        return {
            column["name"]: ReflectedColumn(
                type_details={"is_case_insensitive": has_collations}
                | types[column["name"]]
                | {
                    "kind": kinds[column["name"]],
                    "is_computed": table_kind is ObjectKind.VIEW or is_virtual(column),
                },
                scale=max(0, getattr(column["type"], "scale", 0) or 0),
                zoned=adapter.is_timezone_aware(column["type"]),
                nullable=column["nullable"],
                comment=column.get("comment") or "",
            )
            for column in columns
        }

    def read_keys(self, tables: dict[Any, ReflectedTable], options: dict[str, Any]) -> None:
        inspector = self.inspector
        primary_keys = inspector.get_multi_pk_constraint(**options)
        foreign_keys = inspector.get_multi_foreign_keys(
            **options, postgresql_ignore_search_path=True
        )
        # Use indexes, because SQLAlchemy's unique constraints omit unique indexes and, on SQLite,
        # some constraints too.
        indexes: Any = inspector.get_multi_indexes(**options, include_auto_indexes=True)
        for key, table in tables.items():
            table.primary_key = primary_keys[key]["constrained_columns"]
            table.unique_indexes = [
                set(index["column_names"]) for index in indexes.get(key, []) if is_unique_key(index)
            ]
            table.foreign_keys = [
                ForeignKey(
                    item["constrained_columns"],
                    item["referred_schema"] or self.schema,
                    item["referred_table"],
                    item["referred_columns"],
                )
                for item in foreign_keys.get(key, [])
            ]


def is_virtual(column: Any) -> bool:
    return "computed" in column and not column["computed"].get("persisted")


def is_unique_key(index: Any) -> bool:
    is_partial = any(option.endswith("_where") for option in index.get("dialect_options", ()))
    return index["unique"] and all(index["column_names"]) and not is_partial
