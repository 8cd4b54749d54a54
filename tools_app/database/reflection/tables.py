"""The tables and columns that reflection reads from a data source."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class ForeignKey(NamedTuple):
    columns: list[str]
    target_schema: str
    target_name: str
    target_columns: list[str]  # Empty for the target's primary key.


@dataclass
class ReflectedColumn:
    type_details: dict[str, Any]  # `kind`, and the `ColumnInfo` fields that `Column.details` stores
    scale: int
    zoned: bool
    nullable: bool
    comment: str


@dataclass
class ReflectedTable:
    schema: str
    name: str
    label: str
    is_view: bool
    comment: str
    columns: dict[str, ReflectedColumn]
    definition: str = ""  # A view's SQL, if the account may read it.
    primary_key: list[str] = field(default_factory=list)
    unique_indexes: list[set[str]] = field(default_factory=list)
    foreign_keys: list[ForeignKey] = field(default_factory=list)

    def get_table_fields(self) -> dict[str, Any]:
        """Return the field values of its `Table` record."""
        names = ("schema", "name", "label", "is_view", "comment")
        return {name: getattr(self, name) for name in names}

    def get_column_fields(self) -> dict[str, dict[str, Any]]:
        """Return the field values of each `Column` record, by column name."""
        return {
            name: {
                "name": name,
                "position": position,
                "kind": column.type_details["kind"],
                "details": {k: v for k, v in column.type_details.items() if v and k != "kind"},
                "scale": column.scale,
                "zoned": column.zoned,
                "nullable": self.is_view or (column.nullable and name not in self.primary_key),
                "primary_key": name in self.primary_key,
                "comment": column.comment,
            }
            for position, (name, column) in enumerate(self.columns.items())
        }


@dataclass
class ReflectedSchema:
    tables: list[ReflectedTable] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)  # Why a table was skipped, by its label.
