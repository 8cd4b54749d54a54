"""Describes a table to the model as DDL, limited to what the caller may read."""

from pydantic import BaseModel, Field

from tools_app.database.aggregates import get_usable_metrics
from tools_app.database.column_types import TIME_KINDS, ColumnInfo
from tools_app.database.dictionary import split_list
from tools_app.database.models import Mask
from tools_app.database.policy import UserDataPolicy
from tools_app.database.sql import format_literal
from tools_app.database.table_policy import TablePolicy
from tools_app.database.value_profiles import ColumnProfile, TableProfile
from tools_app.definitions.outputs import Output

MAX_MEANINGS = 30
SQL_TYPES = {"integer": "int", "datetime": "timestamp"}


class ColumnDescription(BaseModel):
    name: str
    kind: str
    notes: list[str]
    definition: str = Field(exclude=True)


class TableDescription(Output):
    source: str
    table: str
    notes: list[str]
    columns: list[ColumnDescription]
    relations: dict[str, str]
    metrics: dict[str, str]
    heading: str = Field(exclude=True)
    constraints: list[str] = Field(exclude=True)

    def format_for_model(self, *, with_paths: bool = True) -> str:
        """`with_paths` adds the names by which the structured tools reach related columns."""
        items = [
            (column.definition, [note for note in column.notes if note != "key"])
            for column in self.columns
        ]
        items += ((constraint, []) for constraint in self.constraints)
        lines = [f"{self.heading} ({format_comment(self.notes)}"]
        for number, (definition, notes) in enumerate(items, 1):
            lines.append(f"{definition}{',' * (number < len(items))}{format_comment(notes)}")
        lines.append(");")
        if self.relations and with_paths:
            lines.append(f"-- related columns: {', '.join(f'{name}.*' for name in self.relations)}")
        if self.metrics:
            metrics = (f"{name} ({description})" for name, description in self.metrics.items())
            lines.append(f"-- metrics: {', '.join(metrics)}")
        return "\n".join(lines)


def format_comment(notes: list[str]) -> str:
    return f" -- {'; '.join(filter(None, notes))}" if any(notes) else ""


def build_table_description(
    user_policy: UserDataPolicy, policy: TablePolicy, profile: TableProfile | None = None
) -> TableDescription:
    table, format_name = policy.table.record, policy.table.adapter.format_name
    notes = [" ".join((table.description or table.comment).split()), *split_list(table.synonyms)]
    relations = user_policy.get_joinable_relations(policy)

    def format_names(names: list[str]) -> str:
        return ", ".join(map(format_name, names))

    constraints = [f"PRIMARY KEY ({format_names(policy.primary_key)})"] * (
        len(policy.primary_key) > 1
    )
    # With REFERENCES beside each column instead, a small model often joins on the wrong key.
    constraints += (
        f"FOREIGN KEY ({format_names(relation.columns)}) "
        f"REFERENCES {target.table.sql_name}({format_names(relation.target_columns)})"
        for relation, target in relations.values()
    )
    profiles = profile.columns if profile else {}
    return TableDescription(
        source=policy.table.source.name,
        table=table.label,
        notes=list(filter(None, notes)),
        columns=[
            ColumnDescription(
                name=name,
                kind=column.kind,
                notes=build_column_notes(policy, column, profiles.get(name)),
                definition=f"{format_name(name)} {SQL_TYPES.get(column.kind, column.kind).upper()}"
                + " PRIMARY KEY" * (policy.primary_key == [name]),
            )
            for name, column in policy.columns.items()
        ],
        relations={
            name: f"{'+'.join(relation.columns)} -> {target.table.label}."
            + "+".join(relation.target_columns)
            for name, (relation, target) in relations.items()
        },
        metrics=get_usable_metrics(user_policy, policy),
        heading=f"CREATE {'VIEW' if table.is_view else 'TABLE'} {policy.table.sql_name}",
        constraints=constraints,
    )


def build_column_notes(
    policy: TablePolicy, column: ColumnInfo, profile: ColumnProfile | None
) -> list[str]:
    masks = policy.get_masks(column.name)
    notes = ["key" if column.primary_key else "", column.description, *column.synonyms]
    if Mask.RECIPIENT in masks:
        notes.append("masked, but works as to_column")
    elif masks != {Mask.CLEAR}:
        notes.append("hidden in some rows" if Mask.CLEAR in masks else "masked")
    if column.meanings:
        notes.append(format_meanings(column))
    elif column.labels and Mask.CLEAR in masks:
        notes.append(", ".join(map(format_literal, column.labels[:MAX_MEANINGS])))
    elif profile and column.kind in TIME_KINDS:
        notes.append(" to ".join(profile.values))
    elif profile:
        literals = ", ".join(map(format_literal, profile.values))
        notes.append(literals if profile.is_complete else f"{literals}, ...")
    return list(filter(None, notes))


def format_meanings(column: ColumnInfo) -> str:
    """List the stored values, each followed by its other names, as in `'SH'/'JS' (East China)`."""
    names_by_values: dict[tuple[str, ...], list[str]] = {}
    for name, values in column.meanings[:MAX_MEANINGS]:
        names_by_values.setdefault(values or (name,), []).extend([name] if values else [])
    return ", ".join(
        "/".join(map(format_literal, values)) + f" ({', '.join(names)})" * bool(names)
        for values, names in names_by_values.items()
    )
