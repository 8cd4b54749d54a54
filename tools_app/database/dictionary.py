"""In-memory metadata for a data source's tables. It has no permissions, so it can be cached."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from django.conf import settings
from django.db.models import F, Q, QuerySet

from agentplatform.core.error_messages import match_name
from tools_app.database.adapters import Adapter, get_adapter
from tools_app.database.column_types import ColumnInfo
from tools_app.database.models import Column, DataSource, Metric, Relation, Table

TABLES_PER_BLOCK = 50


class Link(NamedTuple):
    """One direction of a relation."""

    name: str
    columns: tuple[str, ...]
    target_id: int
    target_columns: tuple[str, ...]
    is_to_many: bool


@dataclass(frozen=True, eq=False)
class TableInfo:
    record: Table
    source: DataSource
    columns: dict[str, ColumnInfo]
    relations: dict[str, Relation]
    reverse_links: dict[str, Link]  # To the tables whose relations lead to this one.
    metrics: dict[str, Metric]

    @cached_property
    def adapter(self) -> Adapter:
        return get_adapter(self.source.url)

    @property
    def label(self) -> str:
        return self.record.label

    @cached_property
    def sql_name(self) -> str:
        """The table's name as SQL text, with its schema unless that is the default."""
        record = self.record
        return self.adapter.format_name(
            *[record.schema] * (record.label != record.name), record.name
        )

    @cached_property
    def has_computed_columns(self) -> bool:
        return any(column.is_computed for column in self.columns.values())

    def get_target(self, relation: Relation | Link) -> TableInfo:
        return get_table_info(relation.target_id, self.source.revision)

    def find_link(self, name: str) -> Link | None:
        if matched_name := match_name(name, self.relations):
            relation = self.relations[matched_name]
            columns, target_columns = tuple(relation.columns), tuple(relation.target_columns)
            return Link(matched_name, columns, relation.target_id, target_columns, is_to_many=False)
        return self.reverse_links.get(match_name(name, self.reverse_links) or "")

    def has_link_columns(self, link: Relation | Link) -> bool:
        """Return whether the key columns on both sides of `link` still exist."""
        return (
            set(link.columns) <= self.columns.keys()
            and set(link.target_columns) <= self.get_target(link).columns.keys()
        )


def get_table_info(table_id: int, revision: UUID) -> TableInfo:
    return load_table_block(table_id // TABLES_PER_BLOCK, revision)[table_id]


@lru_cache(maxsize=256)
def load_table_block(block_index: int, revision: UUID) -> dict[int, TableInfo]:
    """Load one block of consecutive table ids, so that both single and bulk lookups are fast."""
    ids = range(block_index * TABLES_PER_BLOCK, (block_index + 1) * TABLES_PER_BLOCK)

    def group_by_table(records: QuerySet[Any, Any]) -> dict[int, dict[str, Any]]:
        grouped: dict[int, dict[str, Any]] = defaultdict(dict)
        for record in records.filter(table__in=ids):
            grouped[record.table_id][record.name] = record
        return grouped

    columns = group_by_table(Column.objects.filter(missing=False).values_list(named=True))
    relations: dict[int, dict[str, Relation]] = defaultdict(dict)
    incoming_relations = defaultdict(list)
    for relation in Relation.objects.filter(
        Q(table__in=ids) | Q(target__in=ids), table__missing=False, target__missing=False
    ).annotate(table_name=F("table__name")):
        relations[relation.table_id][relation.name] = relation
        incoming_relations[relation.target_id].append(relation)
    metrics = group_by_table(Metric.objects.all())
    return {
        table.pk: TableInfo(
            record=table,
            source=table.source,
            columns={
                name: build_column_info(column, table) for name, column in columns[table.pk].items()
            },
            relations=relations[table.pk],
            reverse_links=build_reverse_links(incoming_relations[table.pk], relations[table.pk]),
            metrics=metrics[table.pk],
        )
        for table in Table.objects.filter(pk__in=ids).prefetch_related("source")
    }


def build_reverse_links(incoming: list[Any], outgoing: dict[str, Relation]) -> dict[str, Link]:
    """Name each link after its table, or `table_by_relation` if that name would be ambiguous."""
    name_counts = Counter(
        name.casefold() for name in [*outgoing, *(relation.table_name for relation in incoming)]
    )
    links = {}
    for relation in incoming:
        long_name = f"{relation.table_name}_by_{relation.name}"
        is_unique = name_counts[relation.table_name.casefold()] == 1
        name = relation.table_name if is_unique else long_name
        links[name] = links[long_name] = Link(
            name,
            tuple(relation.target_columns),
            relation.table_id,
            tuple(relation.columns),
            is_to_many=True,
        )
    return links


def get_current_table_info(table: Table) -> TableInfo:
    return get_table_info(
        table.pk, DataSource.objects.values_list("revision").get(pk=table.source_id)[0]
    )


def get_source_timezone(source: DataSource) -> ZoneInfo:
    return ZoneInfo(source.timezone or settings.TIME_ZONE)


def build_column_info(column: Column, table: Table) -> ColumnInfo:
    details = column.details | {"labels": tuple(column.details.get("labels", ()))}
    if table.is_view and table.source.has_outdated_types:
        details["is_computed"] = True
    return ColumnInfo(
        name=column.name,
        kind=column.kind,
        scale=column.scale,
        nullable=column.nullable,
        zone=ZoneInfo("UTC") if column.zoned else get_source_timezone(table.source),
        zoned=column.zoned,
        primary_key=column.primary_key,
        description=" ".join((column.description or column.comment).split()),
        synonyms=split_list(column.synonyms),
        meanings=parse_meanings(column.meanings),
        **details,
    )


def split_list(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, re.split("[,，、]", text))))


def parse_meanings(text: str) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """Parse lines such as `East China = SH, JS` into (name, values) pairs.

    A line without `=` is a stored value that is listed in the model's prompt.
    """
    lines = (line.replace("＝", "=").partition("=") for line in text.splitlines())
    return tuple((name.strip(), split_list(values)) for name, _, values in lines if name.strip())
