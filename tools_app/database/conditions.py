"""SQL conditions for both tool-call filters and row filters.

Each value is converted to its column's type and bound as a parameter, so no comparison can raise an
error on a row. These conditions therefore need no optimization fence between them and the row
filter.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from typing import Annotated, Any, Literal, LiteralString, Self
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _
from pydantic import BaseModel, BeforeValidator, model_validator
from pydantic import Field as Argument

from tools_app.database import date_ranges
from tools_app.database.adapters import Adapter
from tools_app.database.column_types import TIME_KINDS, ColumnInfo, require_known_type
from tools_app.database.sql import (
    Sql,
    bind_parameter,
    combine_with_and,
    combine_with_or,
    format_sql,
    join_sql,
    with_display_sql,
)
from tools_app.database.values import convert_value
from tools_app.exceptions import Invalid

MAX_VALUES = 2000
INEQUALITY_TEMPLATES: dict[str, LiteralString] = {
    ">": "{} > {}",
    ">=": "{} >= {}",
    "<": "{} < {}",
    "<=": "{} <= {}",
}
LIKE_PATTERNS = {"contains": "%{}%", "starts_with": "{}%", "iequals": "{}"}
OPERATOR_ALIASES = {"==": "=", "eq": "=", "<>": "!=", "ne": "!=", "not in": "not_in"}
OPERATOR_ALIASES |= {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}

Operator = Annotated[
    Literal[
        "=", "!=", ">", ">=", "<", "<=", "in", "not_in", "between", "contains", "starts_with",
        "iequals",
    ],
    BeforeValidator(lambda op: OPERATOR_ALIASES.get(str(op).lower(), str(op).lower())),
]  # fmt: skip


class Filter(BaseModel, extra="forbid"):
    column: str = ""
    op: Operator = "="
    value: Any = Argument(None, description="A list for in, not_in and between. null means empty.")
    any_of: list[Filter] = Argument([], description="Instead of column: one of these must hold.")
    all_of: list[Filter] = []

    @model_validator(mode="after")
    def validate_structure(self) -> Self:
        if [bool(self.column), bool(self.any_of), bool(self.all_of)].count(True) != 1:
            raise ValueError("set exactly one of column (with op and value), any_of and all_of")
        if self.column and "value" not in self.model_fields_set:
            raise ValueError("value is missing")
        return self


@dataclass(frozen=True)
class Operand:
    sql: Sql
    field: ColumnInfo


@dataclass
class ConditionBuilder:
    adapter: Adapter
    zone: ZoneInfo
    now: datetime | None = None  # If None, relative dates are rejected.
    notes: dict[str, None] = field(default_factory=dict)
    value_count: int = 0

    def build_tree(self, node: Filter, build_leaf: Callable[[Filter], Sql]) -> Sql:
        if node.column:
            return build_leaf(node)
        combine = combine_with_or if node.any_of else combine_with_and
        return combine(self.build_tree(child, build_leaf) for child in node.any_of or node.all_of)

    def build_comparison(self, operand: Operand, op: str, value: Any) -> Sql:
        values = value if isinstance(value, list) else [value]
        self.value_count += len(values) or 1
        if self.value_count > MAX_VALUES:
            raise Invalid(_("Filters can contain at most %d values.") % MAX_VALUES)
        if op in ("=", "in"):
            return self.build_membership_test(operand, values)
        if op in ("!=", "not_in"):
            # IS NOT TRUE makes `region != 'east'` include the rows where region is NULL.
            return format_sql("({}) IS NOT TRUE", self.build_membership_test(operand, values))
        if len(values) != (2 if op == "between" else 1) or None in values:
            raise Invalid(_("between takes [low, high]; >, <, contains, etc. take one value."))
        if op == "between":
            return combine_with_and(
                map(self.build_inequality, [operand] * 2, [">=", "<="], values, strict=False)
            )
        if op in LIKE_PATTERNS:
            return self.build_pattern_test(operand, op, values[0])
        return self.build_inequality(operand, op, values[0])

    def build_element_test(self, array: Operand, build_test: Callable[[Operand], Sql]) -> Sql:
        return self.adapter.build_element_test(
            array.sql, array.field, lambda sql: build_test(Operand(sql, array.field.element))
        )

    def build_pattern_test(self, operand: Operand, op: str, value: Any) -> Sql:
        adapter, column = self.adapter, operand.field
        require_known_type(column)
        if column.kind == "array":
            if op == "contains" and column.element_kind not in ("text", "enum"):
                return self.build_membership_test(operand, [value])
            element_op = "iequals" if op == "contains" else op
            return self.build_element_test(
                operand, lambda element: self.build_pattern_test(element, element_op, value)
            )
        if column.kind == "binary":
            raise make_operator_error(op, column)
        text = convert_value(ColumnInfo(column.name, "text"), value)
        text = text.rstrip(" ") if op == "iequals" and column.storage == "padded" else text
        pattern = LIKE_PATTERNS[op].format(re.sub("[!%_]", r"!\g<0>", text))
        executable = format_sql(
            "{} LIKE {} ESCAPE '!'",
            adapter.make_lowercase(adapter.remove_collation(operand.sql, column)),
            adapter.make_lowercase(bind_parameter(pattern)),
        )
        display = format_sql(
            "LOWER({}) LIKE {} ESCAPE '!'" if "!" in pattern else "LOWER({}) LIKE {}",
            operand.sql if column.kind == "text" else adapter.cast_to_text(operand.sql),
            bind_parameter(pattern.lower()),
        )
        return with_display_sql(executable, display)

    def build_membership_test(self, operand: Operand, values: list[Any]) -> Sql:
        adapter, column = self.adapter, operand.field
        conditions = [adapter.build_null_test(operand.sql, column)] if None in values else []
        non_null_values = [value for value in values if value is not None]
        if column.kind in TIME_KINDS:
            conditions += (
                combine_with_and(self.build_inequality(operand, op, v) for op in (">=", "<="))
                for v in non_null_values
            )
        elif non_null_values and column.kind == "array":
            conditions.append(
                self.build_element_test(
                    operand, lambda element: self.build_membership_test(element, non_null_values)
                )
            )
        elif non_null_values:
            parameters = join_sql(", ", (self.bind_value(column, v) for v in non_null_values))
            template: LiteralString = "{} IN ({})" if len(non_null_values) > 1 else "{} = {}"
            indexable = format_sql(template, operand.sql, parameters)
            exact = format_sql(template, adapter.make_exact(operand.sql, column), parameters)
            # `indexable` can use an index; `exact` is case-sensitive on every engine.
            executable = {"text": combine_with_and([indexable, exact]), "enum": exact}.get(
                column.kind, indexable
            )
            conditions.append(with_display_sql(executable, indexable))
        return combine_with_or(conditions)

    def bind_value(self, column: ColumnInfo, value: Any) -> Sql:
        return self.adapter.bind_value(convert_value(column, value), column)

    def build_inequality(self, operand: Operand, op: str, value: Any) -> Sql:
        if operand.field.kind == "array":
            raise make_operator_error(op, operand.field)
        if operand.field.kind not in TIME_KINDS:
            sides = (
                self.adapter.make_comparable(operand.sql, operand.field),
                self.bind_value(operand.field, value),
            )
            return format_sql(
                INEQUALITY_TEMPLATES[op],
                *(self.adapter.convert_to_rank(side, operand.field) for side in sides),
            )
        date_range = self.parse_date_value(operand.field, value)
        endpoint = (date_range.start if op in (">=", "<") else date_range.end).astimezone(self.zone)
        boundary: date
        if operand.field.kind == "date":
            boundary = endpoint.date() + timedelta(days=endpoint.time() != time())
        else:
            boundary = endpoint.astimezone(operand.field.zone).replace(tzinfo=None)
            self.notes[_("Times are in %s.") % self.zone.key] = None
        before = op in ("<", "<=")
        executable = self.adapter.build_time_comparison(
            operand.sql, operand.field, boundary, before=before
        )
        # The display form is in the user's time zone, as `run_sql` reads it.
        shown = bind_parameter(
            boundary if operand.field.kind == "date" else endpoint.replace(tzinfo=None)
        )
        return with_display_sql(
            executable, format_sql("{} < {}" if before else "{} >= {}", operand.sql, shown)
        )

    def parse_date_value(self, column: ColumnInfo, value: Any) -> date_ranges.DateRange:
        try:
            date_range, is_relative = date_ranges.parse_date_range(str(value), self.zone, self.now)
        except ValueError, OverflowError:
            raise date_ranges.make_invalid_date_error(column.name) from None
        if is_relative:
            self.notes[f"{value}: {date_range}"] = None
        return date_range


def make_operator_error(op: str, column: ColumnInfo) -> Invalid:
    return Invalid(
        _("%(op)s does not apply to %(column)s, whose type is %(kind)s. Use =, != or in.")
        % {"op": op, "column": column.name, "kind": column.kind}
    )
