"""The state of the access page's tables, and the checks and saving of a submitted page."""

from dataclasses import dataclass, replace
from typing import Any

from django.contrib.auth.models import Group
from django.db import transaction
from django.http import QueryDict
from django.utils.translation import gettext as _

from audit_app.optimistic_lock import VERSION_FIELD, compute_fingerprint, get_submitted_version
from audit_app.recording import Actor
from tools_app.database.access_rules import get_active_rules, get_row_filters, set_table_access
from tools_app.database.dictionary import TableInfo, get_table_info
from tools_app.database.models import Column, DataSource, Mask, Table
from tools_app.database.related_filters import (
    derive_reverse_row_filter,
    derive_row_filter,
    validate_row_filter,
)
from tools_app.database.schema_sync import MAX_NAMES_REPORTED
from tools_app.exceptions import Invalid
from tools_app.json_values import format_truncated_list


@dataclass
class TableAccessState:
    """The stored or submitted access settings of one table on the page."""

    table: Table
    masks: dict[str, str]
    row_filter: str
    version: str = ""  # The fingerprint of the stored settings that the page first showed.
    is_changed: bool = False
    is_newly_granted: bool = False
    allows_all_rows: bool = False  # Whether staff chose explicitly to open it without a filter.
    needs_choice: bool = False
    newer_version: str = ""  # Set if the stored settings changed after the page was opened.
    error: str = ""
    filter_problem: str = ""  # Why the stored row filter is invalid.
    caution: str = ""
    suggestion: str = ""  # A row filter that follows a related table's.

    @property
    def info(self) -> TableInfo:
        return get_table_info(self.table.pk, self.table.source.revision)

    @property
    def field_suffix(self) -> str:
        return f"-{self.table.pk}"

    @property
    def masked_count(self) -> int:
        return sum(mask != Mask.CLEAR for mask in self.masks.values())

    @property
    def is_rejected(self) -> bool:
        return bool(self.error or self.needs_choice or self.newer_version)

    def compute_version(self) -> str:
        masks = {name: mask for name, mask in self.masks.items() if name in self.info.columns}
        return compute_fingerprint([masks, self.row_filter])

    def get_relations(self) -> list[tuple[str, str]]:
        info = self.info
        return [
            (name, info.get_target(item).label) for name, item in sorted(info.relations.items())
        ]

    def get_reverse_relations(self) -> list[str]:
        return sorted({link.name for link in self.info.reverse_links.values()})[:MAX_NAMES_REPORTED]

    def get_columns(self) -> list[tuple[Column, str]]:
        return [(column, self.masks.get(column.name, "")) for column in self.table.columns.all()]


def parse_submitted_state(stored: TableAccessState, post_data: QueryDict) -> TableAccessState:
    suffix = stored.field_suffix
    if (row_filter := post_data.get(f"rows{suffix}")) is None:
        return stored
    masks = {
        column.name: post_data.get(f"mask-{column.pk}") or Mask.CLEAR
        for column in stored.table.columns.all()
        if f"column-{column.pk}" in post_data
    }
    state = TableAccessState(stored.table, masks, row_filter.strip())
    if state.compute_version() in (stored.version, post_data.get(VERSION_FIELD + suffix)):
        return stored  # It equals what is stored, or it was not edited on the page.
    version = get_submitted_version(post_data, suffix) or stored.version
    return replace(
        state,
        version=version,
        newer_version=stored.version if version != stored.version else "",
        is_changed=True,
        is_newly_granted=bool(masks and not stored.masks),
        allows_all_rows=f"all-rows{suffix}" in post_data,
    )


@transaction.atomic
def save_states(
    role: Group, source: DataSource, states: list[TableAccessState], actor: Actor
) -> list[str]:
    """Save the changed `states` and return notes for staff. Save none if any is rejected."""
    states, notes = [state for state in states if state.is_changed], []
    filters = get_row_filters(role, source)
    for state in states:
        filters.pop(state.table.pk, None)
        filters |= {state.table.pk: state.row_filter} if state.masks else {}
    unfiltered = [
        state
        for state in states
        if state.is_newly_granted and not (state.row_filter or state.allows_all_rows)
    ]
    # Otherwise a user who is limited to their own customers could read all invoices.
    for state in unfiltered:
        if text := derive_row_filter(state.info, filters):
            filters[state.table.pk] = text
            note = _(
                "%(table)s follows a related table's filter: only rows where %(filter)s. "
                "To open all its rows, clear that filter."
            )
            notes.append(note % {"table": state.table, "filter": text})
    for state in states:
        text = filters.get(state.table.pk, "")
        try:
            set_table_access(role, state.table, state.masks, text, actor, filters)
        except Invalid as error:
            template = _("It needs a filter of its own, as a related table's cannot be used. %s")
            state.error = str(error) if text == state.row_filter else template % error
    if unfiltered:
        has_filters, hides_columns = any(filters.values()), role_hides_columns(role, source)
        for state in unfiltered:
            is_bypass = has_filters or (hides_columns and is_all_clear(state.masks, state.info))
            state.needs_choice = is_bypass and not filters[state.table.pk]
    if any(state.is_rejected for state in states):
        transaction.set_rollback(True)
    return notes


def is_all_clear(masks: dict[str, Any], table: TableInfo) -> bool:
    return all(masks.get(name) == Mask.CLEAR for name in table.columns)


def role_hides_columns(role: Group | None, source: DataSource) -> bool:
    return not all(
        is_all_clear(masks, get_table_info(table_id, source.revision))
        for table_id, masks in get_active_rules(role, source).values_list("table", "columns")
    )


def find_filter_problem(table: TableInfo, text: str, filters: dict[int, str]) -> str:
    try:
        validate_row_filter(table, text, filters.get)
    except Invalid as error:
        return str(error)
    return ""


def annotate_states(role: Group | None, source: DataSource, states: list[TableAccessState]) -> None:
    """Mark the tables whose filter is broken, and those that bypass the role's other limits."""
    filters = get_row_filters(role, source)
    filters |= {s.table.pk: s.row_filter for s in states if s.is_changed and s.masks}
    has_filters = any(filters.values())
    has_open_view = any(state.masks and state.table.is_view for state in states)
    is_limited = has_filters or (has_open_view and role_hides_columns(role, source))
    for state in filter(lambda state: state.masks, states):
        if state.row_filter:
            if not state.error:
                state.filter_problem = find_filter_problem(state.info, state.row_filter, filters)
            continue
        candidates = [
            derive(state.info, filters) for derive in (derive_row_filter, derive_reverse_row_filter)
        ]
        state.suggestion = next(
            (t for t in candidates if t and not find_filter_problem(state.info, t, filters)), ""
        )
        if state.table.is_view and is_limited:
            state.caution = _(
                "All rows: this role's other filters and masks do not apply to a view"
            )
        elif candidates[0]:
            state.caution = _("All rows, though a related table is filtered")
        elif has_filters:
            state.caution = _("All rows")


def list_save_warnings(role: Group, source: DataSource, had_filters: bool) -> list[str]:
    """Describe the effects of a save on tables that may be on other pages."""
    filters, warnings = get_row_filters(role, source), []
    tables = {table_id: get_table_info(table_id, source.revision) for table_id in filters}
    broken = [
        tables[n].label
        for n, text in filters.items()
        if text and find_filter_problem(tables[n], text, filters)
    ]
    if broken:
        warnings.append(_("Row filters that now allow no rows: %s.") % format_labels(broken))
    unfiltered = [tables[table_id].label for table_id, text in filters.items() if not text]
    if unfiltered and any(filters.values()) and not had_filters:
        warnings.append(_("This role can still read all rows of: %s.") % format_labels(unfiltered))
    return warnings


def format_labels(labels: list[str]) -> str:
    return format_truncated_list(sorted(labels), MAX_NAMES_REPORTED)
