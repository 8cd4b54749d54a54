"""Name resolution for a structured query: maps column paths to columns of secured relations."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from agentplatform.core.error_messages import format_name_suggestions, match_name
from tools_app.access.caller import DataPermission
from tools_app.database.column_types import (
    TIME_KINDS,
    ColumnInfo,
    can_compare_safely,
    require_known_type,
)
from tools_app.database.conditions import ConditionBuilder, Filter, Operand
from tools_app.database.models import Mask
from tools_app.database.policy import UserDataPolicy
from tools_app.database.secured_relations import (
    RelationOptions,
    get_recipient_aliases,
    get_secured_relation,
    read_column,
)
from tools_app.database.sql import Sql, combine_with_and, format_sql, join_sql, with_display_sql
from tools_app.database.table_policy import TablePolicy
from tools_app.exceptions import Invalid

MAX_JOINS = 8
ALIAS_PATTERN = re.compile(r"(.+?)\s+as\s+[\"`]?([^\"`()]+)[\"`]?", re.I)


class ComparedValue(NamedTuple):
    """A value that a query looks for. If the query finds nothing, it may be misspelled."""

    policy: TablePolicy
    column: str
    operator: str  # "=", "iequals" or "contains"
    value: str


@dataclass
class TableAlias:
    name: str
    policy: TablePolicy
    join_condition: Sql | None  # None for the query's base table.
    used_columns: set[str]

    def use_column(self, name: str) -> Sql:
        self.used_columns.add(name)
        quote, table = self.policy.table.adapter.quote_name, self.policy.table.record
        is_base_table = self.join_condition is None
        display = quote(table.name if is_base_table else self.name, name)
        return with_display_sql(quote(self.name, name), display)


@dataclass(frozen=True)
class ColumnReference(Operand):
    """A permitted column. `field.name` is its full path, such as `customer.name`."""

    alias: TableAlias
    column: str

    @property
    def is_related(self) -> bool:
        return bool(self.alias.join_condition)

    def get_recipient_sql(self) -> Sql | None:
        name = get_recipient_aliases(self.alias.policy).get(self.column)
        return self.alias.policy.table.adapter.quote_name(self.alias.name, name) if name else None


class QueryScope:
    def __init__(
        self, user_policy: UserDataPolicy, policy: TablePolicy, now: datetime | None = None
    ) -> None:
        self.user_policy, self.policy, self.now = user_policy, policy, now
        self.adapter = policy.table.adapter
        self.aliases = {"": TableAlias(policy.table.record.name[:40], policy, None, set())}
        self.paths_by_label: dict[str, str] = {}
        self.notes: dict[str, None] = {}
        self.compared_values: list[ComparedValue] = []
        self.has_unsafe_join = False  # Whether a join condition can raise an error.
        self.depends_on_row_order = False
        self.filters: list[Filter] = []

    @cached_property
    def condition_builder(self) -> ConditionBuilder:
        return ConditionBuilder(self.adapter, self.user_policy.zone, self.now, self.notes)

    def resolve_column(self, path: str) -> ColumnReference:
        """Resolve a `path` such as `name` or `customer.region.name`, adding any joins it needs."""
        prefix, remaining_path = "", path.strip()
        if remaining_path not in self.policy.columns:
            remaining_path = self.paths_by_label.get(remaining_path, remaining_path)
        while True:
            alias = self.aliases[prefix]
            if column := find_column_name(alias.policy, remaining_path):
                field = alias.policy.columns[column]
                field = replace(field, name=prefix + column, nullable=True) if prefix else field
                return ColumnReference(alias.use_column(column), field, alias, column)
            segment, _dot, tail = remaining_path.partition(".")
            relations = self.user_policy.get_joinable_relations(alias.policy)
            targets = {name: target.table.label for name, (_relation, target) in relations.items()}
            target_matches = [
                name for name in targets if targets[name].casefold() == segment.casefold()
            ]
            relation = match_name(segment, relations) or (
                len(target_matches) == 1 and target_matches[0]
            )
            if tail and relation:
                prefix = self.add_join(prefix, relation)
            elif not (tail and segment.casefold() == alias.policy.table.label.casefold()):
                related_paths = [
                    f"{n}.{c}" for n, (_relation, t) in relations.items() for c in t.columns
                ]
                raise Invalid(
                    _("%(table)s has no column “%(name)s” that this user may read.")
                    % {"table": alias.policy.table.label, "name": remaining_path[:100]}
                    + " "
                    + format_name_suggestions(
                        remaining_path, [*alias.policy.columns, *related_paths]
                    )
                )
            remaining_path = tail

    def resolve_output(self, text: str) -> ColumnReference:
        """Resolve a selected column, which may be renamed as in `customer.name as customer`."""
        match = ALIAS_PATTERN.fullmatch(text.strip())
        if match is None or find_column_name(self.policy, text):
            return self.resolve_column(text)
        reference, label = self.resolve_column(match[1]), match[2].strip()
        self.paths_by_label[label] = match[1]
        return replace(reference, field=replace(reference.field, name=label))

    def add_join(self, prefix: str, name: str) -> str:
        origin, path = self.aliases[prefix], f"{prefix}{name}."
        if path not in self.aliases:
            if len(self.aliases) > MAX_JOINS:
                raise Invalid(_("A query can follow at most %d relations.") % MAX_JOINS)
            relation, target = self.user_policy.get_joinable_relations(origin.policy)[name]
            alias = TableAlias(f"{name[:30]}_{len(self.aliases)}", target, Sql(), set())
            keys = list(zip(relation.columns, relation.target_columns, strict=True))
            self.has_unsafe_join |= not all(
                can_compare_safely(origin.policy.columns[a], target.columns[b]) for a, b in keys
            )
            alias.join_condition = combine_with_and(
                format_sql("{} = {}", alias.use_column(b), origin.use_column(a)) for a, b in keys
            )
            self.aliases[path] = alias
        return path

    def resolve_operand(self, path: str) -> ColumnReference:
        """Resolve a column to filter, sort or aggregate on, and add a note if it is masked."""
        reference = self.resolve_column(path)
        if note := get_mask_note(reference.alias.policy, reference.column):
            self.notes[note] = None
        return reference

    def build_where_clause(self, filters: list[Filter]) -> Sql:
        self.filters = filters
        conditions = [
            self.condition_builder.build_tree(node, self.build_condition) for node in filters
        ]
        return format_sql("\nWHERE {}", join_sql("\n  AND ", conditions)) if conditions else Sql()

    def build_condition(self, leaf: Filter) -> Sql:
        reference = self.resolve_operand(leaf.column)
        if leaf.op in ("=", "in", "iequals", "contains"):
            operator = "=" if leaf.op == "in" else leaf.op
            self.compared_values += (
                ComparedValue(reference.alias.policy, reference.column, operator, str(value))
                for value in expand_value_meanings(reference.field, leaf.value)
                if value is not None
            )
        return self.build_comparison(self.condition_builder, reference, leaf)

    def iter_pushed_conditions(self, alias: TableAlias) -> Iterator[Sql]:
        """Yield copies of the filters on the base table's unmasked columns, for its relation."""
        builder = replace(self.condition_builder, value_count=0)
        for leaf in filter(lambda node: node.column, self.filters):
            reference = self.resolve_column(leaf.column)
            is_own_column = reference.alias is alias and not reference.is_related
            if is_own_column and alias.policy.is_clear(reference.column):
                inner = replace(reference, sql=read_column(alias.policy, reference.column))
                yield self.build_comparison(builder, inner, leaf)

    def build_comparison(self, builder: ConditionBuilder, reference: Operand, leaf: Filter) -> Sql:
        is_membership_test = leaf.op in ("=", "!=", "in", "not_in")
        value = (
            expand_value_meanings(reference.field, leaf.value) if is_membership_test else leaf.value
        )
        return builder.build_comparison(reference, leaf.op, value)

    def build_from_clause(self, *, include_recipients: bool = False) -> Sql:
        """Return the FROM clause. Call it last, because resolving a column can add a join."""
        clauses = []
        for alias in self.aliases.values():
            options = RelationOptions(
                columns=frozenset(alias.used_columns),
                is_fenced=self.has_unsafe_join,
                is_sorted=self.depends_on_row_order and self.can_order_leak(),
                include_recipients=include_recipients,
            )
            hides_indexes = options.is_fenced or options.is_sorted
            pushed_conditions = list(self.iter_pushed_conditions(alias)) if hides_indexes else []
            relation = get_secured_relation(alias.policy, options, pushed_conditions)
            aliased = format_sql("{} AS {}", relation, self.adapter.quote_name(alias.name))
            base_table = with_display_sql(aliased, relation)
            clauses.append(
                format_sql("LEFT JOIN {} ON {}", aliased, alias.join_condition)
                if alias.join_condition
                else base_table
            )
        return format_sql("\nFROM {}", join_sql("\n", clauses))

    def build_sort_key(self, operand: Operand, descending: bool) -> Sql:
        """Return an ORDER BY item that sorts NULLs last in both directions, on every engine."""
        adapter, field = self.adapter, operand.field
        require_known_type(field)
        if descending and field.storage == "zero_date":
            field = replace(field, storage="")  # It sorts last anyway, and this can use an index.
        value = adapter.convert_to_rank(adapter.make_comparable(operand.sql, field), field)
        is_nullable = field.nullable or field.storage in ("zero_date", "year")
        if is_nullable and descending == adapter.nulls_sort_last:
            return adapter.order_nulls_last(value, get_direction(descending))
        return format_sql("{} {}", value, get_direction(descending))

    def can_order_leak(self) -> bool:
        return any(self.user_policy.can_order_leak(a.policy) for a in self.aliases.values())

    def get_permissions(self) -> set[DataPermission]:
        return {
            permission
            for alias in self.aliases.values()
            for permission in alias.policy.get_permissions(alias.used_columns)
        }


def get_direction(descending: bool) -> Sql:
    return format_sql("DESC" if descending else "ASC")


def find_column_name(policy: TablePolicy, name: str) -> str | None:
    if name in policy.columns:
        return name
    synonyms = {synonym: column for column, f in policy.columns.items() for synonym in f.synonyms}
    return match_name(name, policy.columns) or synonyms.get(match_name(name, synonyms) or "")


def expand_value_meanings(column: ColumnInfo, value: Any) -> list[Any]:
    """Return the stored values that `value`, or each item of a list, stands for."""
    if isinstance(value, list):
        return [stored for item in value for stored in expand_value_meaning(column, item)]
    return expand_value_meaning(column, value)


def expand_value_meaning(column: ColumnInfo, value: Any) -> list[Any]:
    for name, values in column.meanings:
        if isinstance(value, str) and name.casefold() == value.strip().casefold():
            return list(values or [name])
    return [value]


def get_mask_note(policy: TablePolicy, column: str) -> str:
    masks = policy.get_masks(column)
    if masks == {Mask.CLEAR}:
        return ""
    if policy.columns[column].kind in (*TIME_KINDS, "text") and masks - {Mask.CLEAR, ""}:
        return _("%s is masked: filters, sorting and counts see only the masked text.") % column
    return _("%s is withheld in some rows: aggregates and filters treat it as NULL there.") % column


def parse_sort_key(text: str) -> tuple[str, bool]:
    """Parse `amount desc` or `-amount` into (name, descending)."""
    name, _space, direction = text.strip().rpartition(" ")
    if direction.lower() in ("asc", "desc") and name:
        return name.strip(), direction.lower() == "desc"
    return text.strip().removeprefix("-"), text.strip().startswith("-")
