from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from tools_app.json_values import VALUE_TYPES, ValueType


@dataclass(slots=True)
class Rows:
    """A table that a tool returns. It is stored, and the model receives its id and a preview."""

    columns: list[str]
    rows: Sequence[Sequence[Any]]
    total: int | None = None  # The number of matching rows, if it exceeds len(rows).
    truncated: bool = False  # True if the row limit, not the request, omitted rows.
    notes: list[str] = field(default_factory=list)
    is_total_unknown: bool = False  # True if more rows matched but were not counted.
    # Names of hidden email columns, usable as recipients but never displayed. Their unmasked values
    # follow the visible cells in each row.
    recipient_columns: list[str] = field(default_factory=list)

    @classmethod
    def from_records(cls, records: Iterable[Mapping[str, Any]]) -> Self:
        records = list(records)
        columns = list(dict.fromkeys(name for record in records for name in record))
        return cls(columns, [[record.get(name) for name in columns] for record in records])

    def infer_column_types(self) -> list[ValueType]:
        """Infer the column types from the values, before decimals and dates become strings."""
        return [
            infer_value_type({type(row[index]) for row in self.rows})
            for index in range(len(self.columns))
        ]


def infer_value_type(types: set[type]) -> ValueType:
    value_types = {VALUE_TYPES.get(python_type, "other") for python_type in types - {type(None)}}
    # Text has the lowest priority: among numbers or dates it is a special value, such as
    # "infinity".
    by_priority: list[ValueType] = [
        "decimal",
        "float",
        "integer",
        "datetime",
        "date",
        "boolean",
        "other",
    ]
    return next((value_type for value_type in by_priority if value_type in value_types), "text")


def is_empty_result(rows: Sequence[Sequence[Any]]) -> bool:
    """Return whether there are no rows, or only a total of nothing."""
    return len(rows) <= 1 and all(cell in (None, 0) for row in rows for cell in row)
