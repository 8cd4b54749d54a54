"""Functions that change a role's table access rules and audit the change."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from django.contrib.auth.models import Group
from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from tools_app.database.dictionary import get_table_info
from tools_app.database.models import Column, DataSource, Mask, Table, TableAccessRule
from tools_app.database.related_filters import validate_row_filter
from tools_app.exceptions import Invalid


def lock_source(source_id: int) -> DataSource:
    """Return the source, locked so that changes to its schema and access rules are serialized."""
    return DataSource.objects.select_for_update(no_key=True).get(pk=source_id)


def get_active_rules(role: Group | None, source: DataSource) -> QuerySet[TableAccessRule]:
    rules = TableAccessRule.objects.filter(role=role, table__source=source, table__missing=False)
    return rules.exclude(columns={})


def get_row_filters(role: Group | None, source: DataSource) -> dict[int, str]:
    """Map the id of each table that `role` may read to its row filter, which can be empty."""
    return dict(get_active_rules(role, source).values_list("table", "row_filter"))


@transaction.atomic
def set_table_access(
    role: Group,
    table: Table,
    columns: dict[str, str],
    row_filter: str,
    actor: Actor,
    role_filters: Mapping[int, str] | None = None,
) -> None:
    """Replace the role's access rule for `table`. An empty `columns` deletes the rule.

    `role_filters` is what `get_row_filters` will return once several related rules are saved.
    """
    source = lock_source(table.source_id)
    column_names = set(table.columns.values_list("name", flat=True))
    if not (columns.keys() <= column_names and set(columns.values()) <= set(Mask)):
        raise Invalid(_("The table has changed. Reload the page."))
    if (row_filter := row_filter.strip()) and columns:
        filters = get_row_filters(role, source) if role_filters is None else role_filters
        validate_row_filter(get_table_info(table.pk, source.revision), row_filter, filters.get)
    rule = TableAccessRule.objects.filter(role=role, table=table).first()
    rule = rule or TableAccessRule(role=role, table=table, columns={})
    suspended = {name: mask for name, mask in rule.suspended_columns.items() if name not in columns}
    save_rule(rule, columns, row_filter, suspended if columns else {}, actor)


def save_rule(
    rule: TableAccessRule,
    columns: dict[str, str],
    row_filter: str,
    suspended_columns: dict[str, str],
    actor: Actor,
) -> None:
    before = describe_rule(rule)
    rule.columns, rule.row_filter, rule.suspended_columns = columns, row_filter, suspended_columns
    if (after := describe_rule(rule)) == before:
        return
    details = {"role": rule.role.name, "before": before, "after": after}
    recording.record_entry(Action.POLICY_CHANGED, actor, rule.table, details=details)
    if after:
        rule.save()
    else:
        rule.delete()


def describe_rule(rule: TableAccessRule) -> dict[str, Any] | None:
    # Log the columns as pairs, because the audit log redacts the value of any key whose name looks
    # like a secret.
    state = {"columns": sorted(rule.columns.items()), "row_filter": rule.row_filter}
    if rule.suspended_columns:
        return state | {"suspended_columns": sorted(rule.suspended_columns.items())}
    return state if rule.columns else None


def suspend_columns(rule: TableAccessRule, names: list[str]) -> None:
    """Withdraw the columns `names` until staff restore them. The schema read's entry audits it."""
    rule.suspended_columns |= {name: rule.columns.pop(name) for name in names}
    rule.save()


def get_suspended_rules(source: DataSource) -> QuerySet[TableAccessRule]:
    rules = TableAccessRule.objects.filter(table__source=source, table__missing=False)
    rules = rules.exclude(suspended_columns={}).select_related("role", "table")
    return rules.order_by("table__label", "role__name")


@transaction.atomic
def resolve_suspensions(
    source: DataSource, rule_ids: list[int], actor: Actor, *, restore: bool
) -> int:
    """Restore or discard the suspended columns of `rule_ids`. Return the number of rules."""
    lock_source(source.pk)
    rules = list(get_suspended_rules(source).filter(pk__in=rule_ids))
    for rule in rules:
        columns = rule.columns | rule.suspended_columns if restore else rule.columns
        save_rule(rule, columns, rule.row_filter, {}, actor)
    return len(rules)


@transaction.atomic
def grant_full_access(role: Group, source: DataSource, actor: Actor) -> None:
    """Allow `role` every row and existing column of `source`, replacing its current rules."""
    lock_source(source.pk)
    columns: dict[int, dict[str, str]] = defaultdict(dict)
    existing_columns = Column.objects.filter(
        table__source=source, table__missing=False, missing=False
    )
    for table, name in existing_columns.values_list("table", "name"):
        columns[table][name] = Mask.CLEAR
    TableAccessRule.objects.filter(role=role, table__source=source).delete()
    TableAccessRule.objects.bulk_create(
        TableAccessRule(role=role, table_id=t, columns=c) for t, c in columns.items()
    )
    details = {"role": role.name, "after": "everything", "tables": len(columns)}
    recording.record_entry(Action.POLICY_CHANGED, actor, source, details=details)
