from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from pydantic import ValidationError as PydanticValidationError
from unfold.admin import StackedInline, TabularInline
from unfold.decorators import display
from unfold.widgets import UnfoldAdminSelectWidget, UnfoldAdminTextareaWidget

from agentplatform.core.error_messages import format_validation_error
from agentplatform.workflows.definitions import WorkflowDefinition
from agentplatform.workflows.models import (
    PROVIDER,
    Parameter,
    Schedule,
    Step,
    Workflow,
    WorkflowRun,
)
from agentplatform.workflows.validation import validate_definition
from audit_app.admin_mixins import (
    AuditedAdmin,
    ParentPermissionsMixin,
    ReadOnlyAdminMixin,
    get_change_url,
)
from templates_app.admin.mixins import PublishableAdmin
from tools_app.access.grants import get_granted_roles
from tools_app.definitions.providers import get_defined_tools
from tools_app.exceptions import Invalid


def get_undeleted_rows(formset: Any) -> list[dict[str, Any]]:
    return [row for row in formset.cleaned_data if row and not row.get("DELETE")]


class ParameterFormSet(forms.BaseInlineFormSet):
    def clean(self) -> None:
        # StepFormSet.clean() runs next and needs the parameters. The workflow instance is the only
        # object that both formsets share.
        self.instance.cleaned_parameters = get_undeleted_rows(self) if self.is_valid() else None


class StepFormSet(forms.BaseInlineFormSet):
    def clean(self) -> None:
        parameters = getattr(self.instance, "cleaned_parameters", None)
        if parameters is None or not self.is_valid():
            return
        steps = sorted(get_undeleted_rows(self), key=lambda row: row["position"])
        if len({row["position"] for row in steps}) < len(steps):
            raise ValidationError(_("Each step must have a unique position."))
        try:
            validate_definition(
                WorkflowDefinition.model_validate({"parameters": parameters, "steps": steps})
            )
        except PydanticValidationError as error:
            raise ValidationError(format_validation_error(error)) from None
        except Invalid as error:
            raise ValidationError(str(error)) from None


def get_tool_choices() -> list[tuple[str, str]]:
    return [("", ""), *get_defined_tools().exclude(provider=PROVIDER).values_list("name", "name")]


class StepForm(forms.ModelForm):
    tool = forms.ChoiceField(
        label=_("Tool"), choices=get_tool_choices, widget=UnfoldAdminSelectWidget
    )

    class Meta:
        widgets = {"arguments": UnfoldAdminTextareaWidget({"rows": 16, "spellcheck": "false"})}

    def clean_arguments(self) -> str:
        return self.cleaned_data["arguments"].replace("\r\n", "\n")


class ParameterInline(ParentPermissionsMixin, TabularInline):
    model, formset, extra = Parameter, ParameterFormSet, 0


class StepInline(ParentPermissionsMixin, StackedInline):
    model, form, formset, extra = Step, StepForm, StepFormSet, 0
    fields = ["position", "name", "tool", "arguments", "condition"]


@admin.register(Workflow)
class WorkflowAdmin(PublishableAdmin):
    list_display = ["name", "title", "version", "owner"]
    list_select_related = ["published", "owner"]
    fields = ["name", "title", "description", "phrases", "version", "granted_to"]
    inlines = [ParameterInline, StepInline]
    draft_relations = ["parameters", "steps"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["version", "granted_to", *(["name"] if obj else [])]

    @display(description=_("granted to"))
    def granted_to(self, workflow: Workflow) -> str:
        if not workflow.pk:
            return str(_("Nobody"))
        roles = ", ".join(map(str, get_granted_roles(workflow.tool))) or _("Nobody")
        template = '{} · <a class="text-primary-600" href="{}">{}</a>'
        return format_html(template, roles, get_change_url(workflow.tool), _("Change"))


@admin.register(Schedule)
class ScheduleAdmin(ReadOnlyAdminMixin, AuditedAdmin):
    list_display = fields = ["workflow", "owner", "every", "time", "zone", "next_at", "problem"]

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return AuditedAdmin.has_delete_permission(self, request, obj)


@admin.register(WorkflowRun)
class WorkflowRunAdmin(ReadOnlyAdminMixin, AuditedAdmin):
    list_display = fields = ["created_at", "workflow", "user", "status", "trace_id"]
    list_select_related = ["workflow", "user"]
    list_filter = ["status"]
    ordering = ["-created_at"]
