"""One user's policy for one table: the union of their roles' access rules for it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple
from uuid import UUID

from django.utils.translation import gettext as _
from pydantic_core import from_json, to_json

from tools_app.access.caller import DataPermission
from tools_app.database.column_types import ColumnInfo
from tools_app.database.dictionary import TableInfo, get_table_info
from tools_app.database.models import Mask
from tools_app.database.row_filters import MissingAttributeError, RowFilter, compile_row_filter
from tools_app.exceptions import Invalid

AttributeItem = tuple[str, tuple[str, ...]]  # A user attribute's name and values

# For each mask, the masks that reveal at least as much of a cell.
SUFFICIENT_MASKS: dict[str, set[str]] = {
    Mask.CLEAR: {Mask.CLEAR},
    Mask.PARTIAL: {Mask.CLEAR, Mask.PARTIAL},
    Mask.RECIPIENT: {Mask.CLEAR, Mask.RECIPIENT},
    Mask.FULL: set(Mask),
}


@dataclass(frozen=True)
class Rule:
    """One role's access rule for one table, evaluated for one user."""

    role: str
    masks: dict[str, str]
    filter_text: str
    row_filter: RowFilter | None = None  # None allows all rows.
    # Why the row filter cannot be applied. If set, the rule allows no rows.
    invalid_reason: str = ""
    lacks_attribute: bool = False

    @cached_property
    def filter_key(self) -> str:
        return (
            to_json([self.row_filter.fingerprint, self.row_filter.attributes]).decode()
            if self.row_filter
            else ""
        )

    def covers_rows(self, filter_key: str) -> bool:
        if self.row_filter is None or filter_key == self.filter_key:
            return True
        if not (filter_key and self.row_filter.is_monotonic):
            return False
        fingerprint, attributes = from_json(filter_key)
        return fingerprint == self.row_filter.fingerprint and all(
            set(values) <= set(self.row_filter.attributes[name])
            for name, values in attributes.items()
        )


@dataclass(frozen=True, eq=False)
class TablePolicy:
    table: TableInfo
    all_rules: tuple[Rule, ...]

    @cached_property
    def rules(self) -> list[Rule]:
        return [rule for rule in self.all_rules if not rule.invalid_reason]

    @cached_property
    def columns(self) -> dict[str, ColumnInfo]:
        """The permitted columns, with the types that they have in the secured relation."""
        permitted_names = {name for rule in self.all_rules for name in rule.masks}
        return {
            name: self.get_masked_column(column)
            for name, column in self.table.columns.items()
            if name in permitted_names
        }

    @cached_property
    def has_row_filter(self) -> bool:
        return all(rule.row_filter for rule in self.rules)

    @cached_property
    def primary_key(self) -> list[str]:
        """The primary key's columns, or [] unless the user may read all of them unmasked."""
        key = [name for name, column in self.table.columns.items() if column.primary_key]
        return key if all(name in self.columns and self.is_clear(name) for name in key) else []

    @cached_property
    def hides_columns(self) -> bool:
        return not all(name in self.columns and self.is_clear(name) for name in self.table.columns)

    @cached_property
    def row_filters(self) -> list[RowFilter]:
        """The row filters that the secured relation evaluates, for rows or for cells."""
        is_restricted = self.has_row_filter or self.hides_columns
        return [rule.row_filter for rule in self.rules if rule.row_filter and is_restricted]

    @cached_property
    def can_fail_on_hidden_data(self) -> bool:
        """Whether reading the table, even without an expression, can fail on a hidden row or cell.

        A caller who could choose which rows are read would learn their values from the errors.
        """
        return any(item.can_fail or self.table.has_computed_columns for item in self.row_filters)

    @cached_property
    def reads_hidden_columns(self) -> bool:
        """Whether an index on a column that the user cannot see could decide the order of rows."""
        return self.hides_columns or any(item.follows_relations for item in self.row_filters)

    def describe_invalid_rules(self) -> str:
        """Explain why some roles allow no rows. It omits details, which can name hidden data."""
        sentences = (
            _("The role %(role)s allows no rows of %(table)s until an administrator corrects this:")
            % {"role": rule.role, "table": self.table.label}
            + " "
            + (
                rule.invalid_reason
                if rule.lacks_attribute
                else _("Its row filter does not match the table or the user's attributes.")
            )
            for rule in self.all_rules
            if rule.invalid_reason
        )
        return " ".join(sentences)

    def get_masks(self, column: str) -> set[str]:
        """Return the masks that cells of `column` can have. "" means a withheld (NULL) cell."""
        if self.covers_all_rows(self.get_rules_with_masks(column, {Mask.CLEAR})):
            return {Mask.CLEAR}
        masks = {rule.masks.get(column, "") for rule in self.rules}
        return (
            masks - {""}
            if self.covers_all_rows(self.get_rules_with_masks(column, set(Mask)))
            else masks
        )

    def is_clear(self, column: str) -> bool:
        return self.get_masks(column) == {Mask.CLEAR}

    def get_rules_with_masks(self, column: str, masks: set[str]) -> list[Rule]:
        return [rule for rule in self.rules if rule.masks.get(column) in masks]

    def covers_all_rows(self, rules: list[Rule]) -> bool:
        """Return whether `rules` together match every row that the user can read."""
        return len(rules) == len(self.rules) or any(rule.row_filter is None for rule in rules)

    def get_masked_column(self, column: ColumnInfo) -> ColumnInfo:
        if self.is_clear(column.name):
            return column
        masks = self.get_masks(column.name)
        # A column has one type. A non-text column that is unmasked in some rows and fully masked in
        # others keeps its type, and its masked cells are NULL.
        keeps_type = masks == {""} or (Mask.CLEAR in masks and Mask.PARTIAL not in masks)
        return replace(
            column,
            kind=column.kind if keeps_type else "text",
            storage=column.storage if keeps_type else "",
            nullable=True,
            primary_key=False,
            meanings=column.meanings if Mask.CLEAR in masks else (),
        )

    def can_join_on(self, columns: Iterable[str]) -> bool:
        return all(c in self.columns and self.get_masks(c) <= {Mask.CLEAR, ""} for c in columns)

    def get_permissions(self, columns: Iterable[str]) -> set[DataPermission]:
        origin = f"table:{self.table.record.pk}"
        return {
            DataPermission(origin, column, rule.masks.get(column, ""), rule.filter_key)
            for rule in self.rules
            for column in ("", *columns)
            if column == "" or column in rule.masks
        }

    def has_permission(self, permission: DataPermission) -> bool:
        rules = (
            self.get_rules_with_masks(permission.column, SUFFICIENT_MASKS[permission.mask])
            if permission.column
            else self.rules
        )
        return any(rule.covers_rows(permission.row_filter) for rule in rules)


class StoredRule(NamedTuple):
    """A `TableAccessRule` in a form that is fast to load and usable as a cache key."""

    table_id: int
    revision: str
    role: str
    masks_json: str
    filter_text: str
    expanded_filter: str = ""  # `filter_text` after `expand_references`, if it has references.
    expansion_error: str = ""


@lru_cache(maxsize=4096)
def build_policy(
    stored_rules: tuple[StoredRule, ...], attributes: tuple[AttributeItem, ...], language: str
) -> TablePolicy:
    """Build one table's policy. Every input is in the cache key, so an entry is never stale.

    `language` is an input because each `Rule.invalid_reason` is translated.
    """
    table = get_table_info(stored_rules[0].table_id, UUID(stored_rules[0].revision))
    return TablePolicy(table, tuple(build_rule(table, rule, attributes) for rule in stored_rules))


def build_rule(table: TableInfo, stored: StoredRule, attributes: tuple[AttributeItem, ...]) -> Rule:
    rule = Rule(stored.role, from_json(stored.masks_json), stored.filter_text)
    if stored.expansion_error:
        return replace(rule, invalid_reason=stored.expansion_error)
    if not (text := stored.expanded_filter or stored.filter_text).strip():
        return rule
    try:
        return replace(rule, row_filter=compile_row_filter(table, text, dict(attributes)))
    except Invalid as error:
        lacks_attribute = isinstance(error, MissingAttributeError)
        return replace(rule, invalid_reason=str(error), lacks_attribute=lacks_attribute)


def build_unrestricted_policy(table: TableInfo) -> TablePolicy:
    return TablePolicy(table, (Rule("", dict.fromkeys(table.columns, Mask.CLEAR), ""),))
