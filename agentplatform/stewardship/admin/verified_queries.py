from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminTextareaWidget

from agentplatform.chat import history
from agentplatform.chat.admin import find_last_query, get_rated_turn, mark_reviewed
from agentplatform.chat.models import Turn
from agentplatform.core.event_loop import start_task_threadsafe
from agentplatform.evaluation.case_generation import create_correction_case
from audit_app.actions import EntryPoint
from audit_app.admin_mixins import AuditedAdmin, get_admin_actor
from tools_app.access.caller import Caller
from tools_app.database.models import DataSource, VerifiedQuery
from tools_app.database.policy import UnrestrictedDataPolicy, UserDataPolicy
from tools_app.database.question_notes import SQL_TOOL_NAME
from tools_app.database.raw_sql.parameters import list_parameter_names
from tools_app.database.raw_sql.relative_dates import restore_relative_dates
from tools_app.database.verified_queries import build_example, parse_defaults
from tools_app.exceptions import ToolError
from tools_app.execution.executor import execute_tool


class VerifiedQueryForm(forms.ModelForm):
    def clean_parameters(self) -> str:
        try:
            names = parse_defaults(self.cleaned_data["parameters"])
        except ToolError as error:
            raise ValidationError(str(error)) from None
        used_names = list_parameter_names(self.cleaned_data.get("sql", ""))
        if unused_names := [name for name in names if name not in used_names]:
            raise ValidationError(_("The SQL does not use $%s.") % unused_names[0])
        return self.cleaned_data["parameters"]

    def clean(self) -> None:
        if self.errors:
            return
        source = self.cleaned_data.get("source") or self.instance.source
        fields = {name: self.cleaned_data[name] for name in ("sql", "parameters")}
        try:
            example = build_example(VerifiedQuery(**fields), source)
            example.check_access(UnrestrictedDataPolicy(source))
        except ToolError as error:
            self.add_error("sql", str(error))


@admin.register(VerifiedQuery)
class VerifiedQueryAdmin(AuditedAdmin):
    form = VerifiedQueryForm
    list_display = ["question", "source", "notes"]
    list_filter = ["source"]
    list_select_related = ["source"]
    search_fields = ["question", "sql", "notes"]
    formfield_overrides = {models.TextField: {"widget": UnfoldAdminTextareaWidget({"rows": 3})}}
    fieldsets = [
        (
            None,
            {
                "fields": ["question", "source", "sql", "parameters", "notes"],
                "description": _(
                    "Everyone who may read its tables and columns can see this text. It always "
                    "runs with their own permissions."
                ),
            },
        )
    ]
    save_buttons = {"run_query": _("Save and try it as me")}

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "sql":
            kwargs["widget"] = UnfoldAdminTextareaWidget({"rows": 7, "class": "sql"})
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["source"] if obj else []

    def get_changeform_initial_data(self, request: Any) -> dict[str, Any]:
        initial: dict[str, Any] = {
            "source": DataSource.objects.values_list("pk", flat=True).first()
        }
        if not (turn := get_rated_turn(request)):
            return initial
        if request.method == "GET":
            if turn.number:
                messages.warning(request, _("This was a follow-up. Make the question stand alone."))
            if turn.rating < 0:
                message = _("This answer was rated bad. Correct the SQL before you save it.")
                messages.warning(request, f"{message} {turn.comment}")
        initial["question"] = " ".join(turn.question.split())
        if history.load_turns_for_reader(turn.conversation, request.user)[turn.number].is_withheld:
            return initial  # The SQL can contain values from the rows.
        return initial | get_query_fields(turn)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if change or not (turn := get_rated_turn(request)):
            return
        actor = get_admin_actor(request)
        mark_reviewed(turn, actor)
        if turn.rating < 0 and create_correction_case(
            turn, obj.question, build_arguments(obj), actor
        ):
            messages.success(request, _("The correction was also added as an evaluation case."))

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet) -> None:
        for record in queryset:  # A bulk delete would not update the source's revision.
            record.delete()

    def run_query(self, request: Any, record: VerifiedQuery) -> None:
        caller = Caller(request.user, EntryPoint.ADMIN)
        execution = execute_tool(caller, SQL_TOOL_NAME, build_arguments(record))
        call = start_task_threadsafe(execution).result()
        if result := call.result:
            first_row = ", ".join(map(str, result.rows[0]))[:300] if result.rows else "-"
            fields = {"count": len(result.rows), "row": first_row}
            summary = _("Rows: %(count)d. First row: %(row)s.") % fields
            messages.success(request, " ".join([result.description, summary, *result.notes]))
        else:
            messages.error(request, call.error)


def build_arguments(record: VerifiedQuery) -> dict[str, Any]:
    parameters = parse_defaults(record.parameters)
    return {"sql": record.sql, "source": record.source.name, "parameters": parameters}


def get_query_fields(turn: Turn) -> dict[str, Any]:
    """Return the source and SQL of the turn's last query, with its dates made relative again."""
    if not ((call := find_last_query(turn)) and call.result):
        return {}
    origins = (permission[0].partition(":") for permission in call.provenance)
    table_ids = [key for kind, _colon, key in origins if kind == "table"]
    source = DataSource.objects.filter(tables__in=table_ids).first()
    is_original = call.tool == SQL_TOOL_NAME and not call.arguments.get("parameters")
    sql = call.arguments["sql"] if is_original else call.result.sql
    if source is None:
        return {"sql": sql}
    data_policy = UserDataPolicy(turn.conversation.user)
    sql = restore_relative_dates(data_policy, source.name, sql, turn.question, call.created_at)
    return {"source": source.pk, "sql": sql}
