"""Bind the variables of email and document templates to the columns of a result."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from django.utils.translation import gettext as _
from pydantic_core import to_json

from agentplatform.core.error_messages import format_name_suggestions
from templates_app.mail import get_template_variables
from templates_app.tables import HEADINGS_KEY, ROWS_VARIABLE
from tools_app.definitions.rows import infer_value_type
from tools_app.exceptions import Invalid
from tools_app.execution.results import find_column, get_column
from tools_app.json_values import from_json_value, to_json_value

SAMPLE_COLUMN = re.compile(rf"^\s*{ROWS_VARIABLE}\.(\w+)", re.M)

Row = list[Any]


def format_template_signature(name: str, *contents: dict[str, Any]) -> str:
    """Return the signature shown to the model, such as `statement(name, rows[order, amount])`."""
    columns = ", ".join(get_row_columns(contents))
    names = (
        f"{n}[{columns}]" if n == ROWS_VARIABLE and columns else n
        for n in get_template_variables(*contents)
    )
    return f"{name}({', '.join(names)})"


def get_row_columns(contents: Iterable[dict[str, Any]]) -> list[str]:
    """Return the columns that the templates reference, as in `row.amount` or `total:"amount"`."""
    referenced: list[str] = []
    for content in contents:
        parts = [content.get(part) for part in ("html", "text", "subject", "variants")]
        template_source = to_json(parts).decode()
        sample_columns = SAMPLE_COLUMN.findall(content["samples"])
        referenced += (
            name for name in sample_columns if re.search(rf"""[."']{name}\b""", template_source)
        )
    return list(dict.fromkeys(referenced))


class TemplateBinding(NamedTuple):
    row_number: int  # The 1-based position of first_row in the result.
    first_row: Row
    values: dict[str, Any]


class VariableBinder:
    def __init__(
        self,
        contents: list[dict[str, Any]],
        data: dict[str, Any],
        columns: list[str] | None = None,
        mapping: dict[str, str] | None = None,
        group_column: str = "",
    ) -> None:
        """Map each template variable to a result column or to `data`, or raise `Invalid`.

        `mapping` overrides the column of a variable. `group_column` identifies the recipient or
        document, so it is omitted from the table of rows.
        """
        self.data, self.columns, self.mapping = data, columns or [], mapping or {}
        self.column_types: dict[int, set[type]] = defaultdict(set)
        is_required, row_columns = get_template_variables(*contents), get_row_columns(contents)
        self.has_row_list = ROWS_VARIABLE in is_required and columns is not None
        names = [name for name in is_required if not (self.has_row_list and name == ROWS_VARIABLE)]
        if unknown := sorted(self.mapping.keys() - {*names, *row_columns}):
            message = _("The template has no variable “%s”.") % unknown[0]
            raise Invalid(
                f"{message} {format_name_suggestions(unknown[0], [*names, *row_columns])}"
            )

        self.variable_indexes = self.find_column_indexes(
            n for n in names if n in self.mapping or n not in data
        )
        self.row_column_indexes: dict[str, int] = {}
        self.headings: list[str] = []
        missing = [
            n for n in names if is_required[n] and n not in data and n not in self.variable_indexes
        ]
        if self.has_row_list:
            self.row_column_indexes = self.find_column_indexes(row_columns)
            missing += (name for name in row_columns if name not in self.row_column_indexes)
            self.add_table_columns(group_column)
        self.raise_if_missing(missing)

    def find_column_indexes(self, names: Iterable[str]) -> dict[str, int]:
        """Return the column index of each of `names` that matches a column."""
        columns_by_name = {
            name: get_column(self.columns, self.mapping[name])
            if name in self.mapping
            else find_column(self.columns, name)
            for name in names
        }
        return {
            name: self.columns.index(column) for name, column in columns_by_name.items() if column
        }

    def add_table_columns(self, group_column: str) -> None:
        for index, column in enumerate(self.columns):
            if index not in self.variable_indexes.values() and column != group_column:
                self.headings.append(heading := column.replace(".", "_"))
                self.row_column_indexes.setdefault(heading, index)

    def raise_if_missing(self, missing: list[str]) -> None:
        if not missing:
            return
        message = _("The template needs a value for: %s.") % ", ".join(missing)
        if not self.columns:
            raise Invalid(f"{message} " + _("Pass it in data."))
        example = to_json({missing[0]: "COLUMN"}).decode()
        hint = _("Map it to a column in variables, as %s, or pass it in data.") % example
        raise Invalid(f"{message} {hint} {format_name_suggestions(missing[0], self.columns)}")

    def bind_rows(
        self, rows: Iterable[Row], key: Callable[[Row], Any]
    ) -> Iterator[TemplateBinding]:
        """Yield a binding for each row or, if `has_row_list`, for each distinct `key(row)`."""
        if not self.has_row_list:
            yield from (
                TemplateBinding(
                    row_number, row, self.data | self.extract_values(row, self.variable_indexes)
                )
                for row_number, row in enumerate(rows, 1)
            )
            return
        groups: dict[Any, TemplateBinding] = {}
        for row_number, row in enumerate(rows, 1):
            row_values = self.extract_values(row, self.variable_indexes)
            group = groups.setdefault(
                key(row),
                TemplateBinding(row_number, row, self.data | row_values | {ROWS_VARIABLE: []}),
            )
            for name in (name for name in row_values if row_values[name] != group.values[name]):
                # Two customers can share an email address, and must not get each other's rows.
                message = _(
                    "Grouped rows %(a)d and %(b)d differ in “%(name)s”. Send them separately."
                )
                raise Invalid(message % {"a": group.row_number, "b": row_number, "name": name})
            group.values[ROWS_VARIABLE].append(self.extract_values(row, self.row_column_indexes))
        yield from groups.values()

    def extract_values(self, row: Row, indexes: dict[str, int]) -> dict[str, Any]:
        for index in indexes.values():
            self.column_types[index].add(type(row[index]))
        return {name: to_json_value(row[index]) for name, index in indexes.items()}

    def get_type_metadata(self) -> dict[str, Any]:
        """Return the metadata that `restore_value_types` needs to revive numbers and dates."""
        kinds = {index: infer_value_type(types) for index, types in self.column_types.items()}
        return {
            "kinds": {
                name: kinds.get(index, "other") for name, index in self.variable_indexes.items()
            },
            "row_kinds": {
                name: kinds.get(index, "other") for name, index in self.row_column_indexes.items()
            },
            "headings": self.headings,
        }


def restore_value_types(values: dict[str, Any], type_metadata: dict[str, Any]) -> dict[str, Any]:
    def revive_cells(cells: dict[str, Any], kinds: dict[str, Any]) -> dict[str, Any]:
        return {
            name: from_json_value(cell, kinds.get(name, "other")) for name, cell in cells.items()
        }

    restored = revive_cells(values, type_metadata["kinds"])
    if type_metadata["row_kinds"]:
        restored |= {
            ROWS_VARIABLE: [
                revive_cells(row, type_metadata["row_kinds"]) for row in values[ROWS_VARIABLE]
            ],
            HEADINGS_KEY: type_metadata["headings"],
        }
    return restored
