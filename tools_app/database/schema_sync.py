"""Synchronizes the stored dictionary with the database's schema, preserving edits by staff."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from tools_app.database.access_rules import lock_source, suspend_columns
from tools_app.database.dependents import DependentStates, check_dependents
from tools_app.database.foreign_keys import TableKey, add_relations
from tools_app.database.models import Column, DataSource, Table, TableAccessRule
from tools_app.database.reflection import reflect_source
from tools_app.database.reflection.tables import ReflectedTable
from tools_app.json_values import format_truncated_list

MAX_NAMES_REPORTED = 12


@dataclass
class SchemaChanges:
    tables: int = 0
    added: list[str] = field(default_factory=list)
    returned: list[str] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)
    retyped: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    suspended: list[str] = field(default_factory=list)
    broken_filters: list[str] = field(default_factory=list)
    broken_relations: list[str] = field(default_factory=list)
    broken_metrics: list[str] = field(default_factory=list)
    broken_verified_queries: list[str] = field(default_factory=list)
    broken_workflows: list[str] = field(default_factory=list)

    def get_summary(self) -> str:
        sentences = format_sentences(
            (_("New (no role has access yet): %s."), self.added),
            (_("Back in the database: %s."), self.returned),
            (_("Removed: %s."), self.gone),
            (_("Changed type: %s."), self.retyped),
        )
        count = _("Tables and views found: %d.") % self.tables
        return " ".join([count, *(sentences or [_("Nothing changed.")])])

    def get_warnings(self) -> list[str]:
        return format_sentences(
            (_("Skipped, because they cannot be read: %s."), self.skipped),
            (_("Closed until you restore them on the access page: %s."), self.suspended),
            (_("Row filters that now allow no rows: %s."), self.broken_filters),
            (_("Relations that no longer work: %s."), self.broken_relations),
            (_("Metrics that no longer work: %s."), self.broken_metrics),
            (_("Verified queries that no longer work: %s."), self.broken_verified_queries),
            (_("Workflows that no longer work: %s."), self.broken_workflows),
        )

    def __str__(self) -> str:
        return "\n".join([self.get_summary(), *self.get_warnings()])


def format_sentences(*items: tuple[str, list[str]]) -> list[str]:
    return [
        template % format_truncated_list(names, MAX_NAMES_REPORTED)
        for template, names in items
        if names
    ]


def sync_schema(source: DataSource, actor: Actor) -> SchemaChanges:
    """Reflect the schema, then save `source` and its dictionary. On failure, save nothing."""
    schema = reflect_source(source)
    reflected = {(table.schema, table.name): table for table in schema.tables}
    changes = SchemaChanges(len(reflected))
    changes.skipped = [f"{label} ({error})" for label, error in schema.errors.items()]
    with transaction.atomic():
        states_before = DependentStates()
        if source.pk:
            stored_source = lock_source(source.pk)
            save_outdated_types(stored_source, schema.tables)
            states_before = check_dependents(stored_source)
        source.read_at, source.has_outdated_types = timezone.now(), False
        source.save()
        returned_columns = merge_dictionary(source, reflected, changes)
        for rule in get_rules(source).filter(table__in=returned_columns):
            suspend_rule_columns(rule, returned_columns[rule.table_id], changes)
        check_changed_dependents(source, states_before, changes)
        details = {name: value for name, value in vars(changes).items() if value}
        recording.record_entry(Action.SCHEMA_READ, actor, source, details=details)
    return changes


def merge_dictionary(
    source: DataSource, reflected: dict[TableKey, ReflectedTable], changes: SchemaChanges
) -> dict[int, set[str] | None]:
    """Update the tables, columns and relations.

    Return what came back under the name of something removed, by table id: the names of columns,
    or None for the whole table.
    """
    existing = {(table.schema, table.name): table for table in source.tables.all()}
    table_fields = {
        key: table.get_table_fields() | {"source_id": source.pk} for key, table in reflected.items()
    }
    tables, returned_tables = merge_records(Table, existing, table_fields, changes, str)
    old_labels = {table.pk: table.label for table in existing.values()}

    def get_column_label(column: Column) -> str:
        table_label = old_labels.get(column.table_id)
        return f"{table_label}.{column.name}" if table_label else ""

    columns = Column.objects.filter(table__source=source, table__missing=False)
    column_fields = {
        (tables[key].pk, name): fields | {"table_id": tables[key].pk}
        for key, table in reflected.items()
        for name, fields in table.get_column_fields().items()
    }
    _columns, returned_columns = merge_records(
        Column, {(c.table_id, c.name): c for c in columns}, column_fields, changes, get_column_label
    )
    add_relations(source, reflected, tables)
    names_by_table_id = defaultdict(set)
    for column in returned_columns:
        names_by_table_id[column.table_id].add(column.name)
    return {**names_by_table_id, **dict.fromkeys(table.pk for table in returned_tables)}


def merge_records(
    model: Any,
    existing: dict[Any, Any],
    reflected: dict[Any, Any],
    changes: SchemaChanges,
    get_label: Callable[[Any], str],
) -> tuple[dict[Any, Any], list[Any]]:
    """Create, update or mark as missing the records of `model`.

    Return all records by key, and those that came back or turned from a table into a view.
    """
    new = {key: model(**fields) for key, fields in reflected.items() if key not in existing}
    model.objects.bulk_create(new.values())
    changes.added += filter(None, map(get_label, new.values()))
    returned_records = []
    for key, record in existing.items():
        fields = reflected.get(key, {}) | {"missing": key not in reflected}
        changed_fields = {name: new for name, new in fields.items() if getattr(record, name) != new}
        if not changed_fields:
            continue
        model.objects.filter(pk=record.pk).update(**changed_fields)
        if fields["missing"]:
            changes.gone.append(get_label(record))
        elif changed_fields.keys() & {"missing", "is_view"}:
            changes.returned.append(get_label(record))
            returned_records.append(record)
        elif "kind" in changed_fields:
            changes.retyped.append(get_label(record))
    return existing | new, returned_records


def get_rules(source: DataSource) -> Any:
    return TableAccessRule.objects.filter(table__source=source).select_related("role", "table")


def suspend_rule_columns(
    rule: TableAccessRule, names: set[str] | None, changes: SchemaChanges
) -> None:
    """Suspend the columns `names` of `rule`, or all of them if `names` is None."""
    if granted_names := [name for name in rule.columns if names is None or name in names]:
        suspend_columns(rule, granted_names)
        labels = [f"{rule.table}.{name}" for name in granted_names] if names else [rule.table]
        changes.suspended += (f"{label} ({rule.role})" for label in labels)


def check_changed_dependents(
    source: DataSource, before: DependentStates, changes: SchemaChanges
) -> None:
    """Report what broke, and suspend each rule whose filter now compares something else."""
    after = check_dependents(source)
    changes.broken_filters = sorted(after.broken_filters - before.broken_filters)
    changes.broken_relations = sorted(after.broken_relations - before.broken_relations)
    changes.broken_metrics = sorted(after.broken_metrics - before.broken_metrics)
    changes.broken_verified_queries = sorted(
        after.broken_verified_queries - before.broken_verified_queries
    )
    changes.broken_workflows = sorted(
        {name for name, _index in after.broken_calls - before.broken_calls}
    )
    changed_rule_ids = [
        rule_id
        for rule_id, signature in after.filter_signatures.items()
        if signature != before.filter_signatures.get(rule_id)
    ]
    for rule in get_rules(source).filter(pk__in=changed_rule_ids):
        suspend_rule_columns(rule, None, changes)


def refresh_column_types(source: DataSource) -> None:
    """Record the types of the known columns again. Add, remove and suspend nothing."""
    tables = reflect_source(source).tables
    with transaction.atomic():
        save_outdated_types(lock_source(source.pk), tables)


def save_outdated_types(source: DataSource, tables: list[ReflectedTable]) -> None:
    if not source.has_outdated_types:
        return
    reflected = {(table.schema, table.name): table.get_column_fields() for table in tables}
    changed_columns = []
    for column in Column.objects.filter(table__source=source).select_related("table"):
        fields = reflected.get((column.table.schema, column.table.name), {}).get(column.name)
        if fields and (column.kind, column.details) != (fields["kind"], fields["details"]):
            column.kind, column.details = fields["kind"], fields["details"]
            changed_columns.append(column)
    Column.objects.bulk_update(changed_columns, ["kind", "details"], batch_size=200)
    source.has_outdated_types, source.revision = False, uuid4()
    DataSource.objects.filter(pk=source.pk).update(
        has_outdated_types=False, revision=source.revision
    )
