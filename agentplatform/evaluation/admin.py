from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.db import models
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext_lazy as _
from unfold.decorators import action, display
from unfold.widgets import UnfoldAdminTextareaWidget

from agentplatform.chat.admin import get_rated_turn
from agentplatform.evaluation import tasks
from agentplatform.evaluation.case_generation import build_case_draft
from agentplatform.evaluation.models import EvaluationCase, Report
from agentplatform.evaluation.runner import (
    create_report,
    get_visible_cases,
    list_configured_providers,
)
from agentplatform.evaluation.statistics import ReportStatistics, format_progress
from audit_app.admin_mixins import AuditedAdmin, get_admin_actor, is_administrator


@admin.register(EvaluationCase)
class EvaluationCaseAdmin(AuditedAdmin):
    list_display = ["name", "user", "assistant", "tags"]
    list_filter = ["assistant"]
    list_select_related = ["user", "assistant"]
    search_fields = ["name", "question", "tags"]
    actions = ["run_evaluation"]
    formfield_overrides = {models.TextField: {"widget": UnfoldAdminTextareaWidget({"rows": 3})}}
    fieldsets = [
        (None, {"fields": ["name", "question", "user", "assistant", "tags"]}),
        (_("Expected"), {"fields": ["expected_tools", "reference", "in_order", "expected_words"]}),
        (_("Forbidden"), {"fields": ["forbidden_tools", "forbid_effects", "planted_text"]}),
    ]

    def get_queryset(self, request: Any) -> QuerySet:
        return get_visible_cases(request.user)

    def formfield_for_foreignkey(self, db_field: Any, request: Any, **kwargs: Any) -> Any:
        if db_field.name == "user" and not is_administrator(request):
            kwargs["queryset"] = User.objects.filter(pk=request.user.pk)
        return super().formfield_for_foreignkey(db_field, request, **kwargs)

    def get_changeform_initial_data(self, request: Any) -> dict[str, Any]:
        if not (turn := get_rated_turn(request)):
            return {"user": request.user.pk}
        if turn.number:
            messages.warning(request, _("This was a follow-up. Make the question stand alone."))
        return build_case_draft(turn, request.user)

    def has_evaluate_permission(self, request: Any) -> bool:
        return request.user.has_perms(["evaluation.add_report", "evaluation.view_report"])

    @action(description=_("Run against a model"), permissions=["evaluate"])
    def run_evaluation(self, request: HttpRequest, queryset: QuerySet) -> HttpResponse:
        cases = list(queryset.select_related("user", "assistant"))
        providers = {
            str(provider.pk or "environment"): provider for provider in list_configured_providers()
        }
        choices = [
            (key, f"{provider.model} ({provider.endpoint})") for key, provider in providers.items()
        ]
        form = ModelSelectionForm(choices, request.POST if "start" in request.POST else None)
        if form.is_valid():
            for key in dict.fromkeys(form.cleaned_data["models"]):
                report = create_report(providers[key], len(cases), get_admin_actor(request))
                case_ids = [case.pk for case in cases]
                tasks.run_evaluation.enqueue(report.pk, providers[key].pk, case_ids)
            messages.success(request, _("Started. Reload this page to follow it."))
            return redirect("admin:evaluation_report_changelist")
        context = {"title": _("Run against a model"), "form": form, "cases": cases}
        return render(
            request, "evaluation/run.html", self.admin_site.each_context(request) | context
        )


class ModelSelectionForm(forms.Form):
    def __init__(self, choices: list[tuple[str, str]], data: Any) -> None:
        super().__init__(data)
        self.fields["models"] = forms.MultipleChoiceField(
            choices=choices,
            widget=forms.CheckboxSelectMultiple,
            error_messages={"required": _("Choose a model.")},
        )


def build_statistic_column(attribute_name: str, label: Any) -> Any:
    @display(description=label)
    def get_statistic(self: Any, report: Report) -> str:
        return getattr(ReportStatistics(report.outcomes.all()), attribute_name)

    return get_statistic


@admin.register(Report)
class ReportAdmin(AuditedAdmin):
    list_display = [
        *("model", "started_at", "progress"),
        *("accuracy", "mean_rounds", "mean_tokens", "median_seconds", "total_cost"),
    ]
    list_filter = ["model"]
    fields = ["model", "started_at", "started_by", "progress"]
    change_form_after_template = "evaluation/outcomes.html"

    accuracy = build_statistic_column("accuracy", _("accuracy"))
    mean_rounds = build_statistic_column("mean_rounds", _("mean rounds"))
    mean_tokens = build_statistic_column("mean_tokens", _("mean tokens"))
    median_seconds = build_statistic_column("median_seconds", _("median seconds"))
    total_cost = build_statistic_column("total_cost", _("total cost"))

    def get_queryset(self, request: Any) -> QuerySet:
        reports = super().get_queryset(request).prefetch_related("outcomes")
        return reports if is_administrator(request) else reports.filter(started_by=request.user)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False  # add_report only permits the run_evaluation action.

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def render_change_form(
        self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any
    ) -> Any:
        stats = ReportStatistics(context["original"].outcomes.all())
        context["groups"] = [(_("All cases"), stats), *stats.group_by_tag().items()]
        return super().render_change_form(request, context, *args, **kwargs)

    @display(description=_("state"))
    def progress(self, report: Report) -> str:
        return format_progress(report)
