"""Admin forms that validate relations and metrics."""

from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminTextInputWidget

from agentplatform.core.error_messages import format_name_suggestions, match_name
from tools_app.database import measures
from tools_app.database.column_types import get_type_family
from tools_app.database.connections import open_session
from tools_app.database.dictionary import (
    TableInfo,
    get_current_table_info,
    get_table_info,
    split_list,
)
from tools_app.database.policy import UnrestrictedDataPolicy
from tools_app.database.query_scope import QueryScope
from tools_app.database.sql import combine_with_and, format_sql, join_sql
from tools_app.exceptions import Invalid, ToolError

UNIQUENESS_TIMEOUT_SECONDS = 20


def make_text_field(label: Any) -> forms.CharField:
    return forms.CharField(label=label, widget=UnfoldAdminTextInputWidget)


def resolve_name(name: str, names: Any) -> str:
    if matched_name := match_name(name, names):
        return matched_name
    raise Invalid(_("There is no “%s”.") % name + f" {format_name_suggestions(name, names)}")


class TableChildForm(forms.ModelForm):
    def clean(self) -> dict[str, Any]:
        if self.has_changed() and not self.errors and not self.cleaned_data.get("DELETE"):
            try:
                self.validate_against_table(get_current_table_info(self.instance.table))
            except ToolError as error:
                raise forms.ValidationError(str(error)) from None
        return super().clean() or self.cleaned_data

    def validate_against_table(self, table: TableInfo) -> None:
        raise NotImplementedError


class RelationForm(TableChildForm):
    # Text inputs instead of select widgets, because a source can have thousands of tables.
    here = make_text_field(_("Columns here"))
    leads_to = make_text_field(_("Leads to the table"))
    there = make_text_field(_("Columns there"))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if (relation := self.instance).pk:
            self.initial["here"] = ", ".join(relation.columns)
            self.initial["leads_to"] = relation.target.label
            self.initial["there"] = ", ".join(relation.target_columns)

    def validate_against_table(self, table: TableInfo) -> None:
        data, relation = self.cleaned_data, self.instance
        tables = dict(table.source.tables.filter(missing=False).values_list("label", "pk"))
        target = get_table_info(
            tables[resolve_name(data["leads_to"], tables)], table.source.revision
        )
        columns = [resolve_name(name, table.columns) for name in split_list(data["here"])]
        target_columns = [resolve_name(name, target.columns) for name in split_list(data["there"])]
        if "." in data["name"]:
            raise Invalid(str(_("A relation's name cannot contain a dot.")))
        if not columns or get_key_kinds(table, columns) != get_key_kinds(target, target_columns):
            raise Invalid(str(_("Both column lists must have the same length and types.")))
        if has_duplicate_values(target, target_columns):
            raise Invalid(
                str(_("Those columns are not unique in %s, so a join would multiply rows."))
                % target.label
            )
        relation.columns = columns
        relation.target = target.record
        relation.target_columns = target_columns


def get_key_kinds(table: TableInfo, columns: list[str]) -> list[str]:
    return [get_type_family(table.columns[name]) for name in columns]


def has_duplicate_values(table: TableInfo, columns: list[str]) -> bool:
    if set(columns) == {name for name, column in table.columns.items() if column.primary_key}:
        return False
    quote = table.adapter.quote_name
    statement = format_sql(
        "SELECT 1 FROM {} WHERE {} GROUP BY {} HAVING COUNT(*) > 1 LIMIT 1",
        quote(table.record.schema, table.record.name),
        combine_with_and(format_sql("{} IS NOT NULL", quote(name)) for name in columns),
        join_sql(", ", map(quote, columns)),
    )
    with open_session(table.source, UNIQUENESS_TIMEOUT_SECONDS) as database:
        return bool(list(database.iter_rows(statement)))


class MetricForm(TableChildForm):
    def validate_against_table(self, table: TableInfo) -> None:
        """Compile the formula under a policy that allows every column. No query is executed."""
        data_policy = UnrestrictedDataPolicy(table.source)
        scope = QueryScope(data_policy, data_policy.get_policy_by_id(table.record.pk))
        measures.compile_measure(scope, self.cleaned_data["formula"])
