from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _
from unfold.admin import ModelAdmin
from unfold.decorators import action, display

from agentplatform.chat import history
from agentplatform.chat.models import Assistant, Turn
from audit_app import recording
from audit_app.actions import Action
from audit_app.admin import render_code_block
from audit_app.admin_mixins import ReadOnlyAdminMixin, get_admin_actor
from audit_app.recording import Actor
from tools_app.admin_mixins import GrantableAdmin
from tools_app.models import ToolCall


@admin.register(Assistant)
class AssistantAdmin(GrantableAdmin):
    list_display = ["title", "name", "provider", "enabled"]
    list_select_related = ["provider"]
    prepopulated_fields = {"name": ["title"]}
    fieldsets = [
        (None, {"fields": ["title", "name", "enabled", "provider", "prompt", "suggestions"]}),
        (_("Tools"), {"fields": ["all_tools", "tools", "max_rounds", "time_limit"]}),
    ]


class ReviewFilter(admin.SimpleListFilter):
    title = _("review")
    parameter_name = "review"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("open", _("Needs review")), ("done", _("Reviewed"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet) -> QuerySet:
        if self.value() == "open":
            return queryset.filter(rating__lt=0, reviewed_at=None)
        return queryset.exclude(reviewed_at=None) if self.value() else queryset


def mark_reviewed(turn: Turn, actor: Actor) -> None:
    if Turn.objects.filter(pk=turn.pk, reviewed_at=None).update(reviewed_at=timezone.now()):
        recording.record_entry(Action.RECORD_CHANGED, actor, turn, details={"reviewed": True})


@admin.register(Turn)
class FeedbackAdmin(ReadOnlyAdminMixin, ModelAdmin):
    """Lists only the turns that their users have rated."""

    list_display = [
        "created_at",
        "rating",
        "username",
        "question_preview",
        "comment",
        "reviewed_at",
    ]
    list_filter = [ReviewFilter, "rating", "conversation__assistant"]
    list_select_related = ["conversation__user"]
    ordering = ["-created_at"]
    fields = [
        "created_at",
        "username",
        "rating",
        "comment",
        "question",
        "answer",
        "sql",
        "reviewed_at",
    ]
    actions = ["dismiss_ratings"]
    actions_detail = ["add_verified_query", "add_case"]

    @action(description=_("Verify or correct the query"), permissions=["verify"])
    def add_verified_query(self, request: HttpRequest, object_id: str) -> HttpResponse:
        return redirect(reverse("admin:database_verifiedquery_add", query={"turn": object_id}))

    @action(description=_("Mark as reviewed"), permissions=["verify"])
    @transaction.atomic
    def dismiss_ratings(self, request: HttpRequest, queryset: QuerySet) -> None:
        for turn in queryset:
            mark_reviewed(turn, get_admin_actor(request))
        messages.success(request, _("Marked as reviewed."))

    def has_verify_permission(self, request: Any, object_id: str | None = None) -> bool:
        return request.user.has_perm("database.add_verifiedquery")

    @action(description=_("Add as an evaluation case"), permissions=["add_case"])
    def add_case(self, request: HttpRequest, object_id: str) -> HttpResponse:
        return redirect(reverse("admin:evaluation_evaluationcase_add", query={"turn": object_id}))

    def has_add_case_permission(self, request: Any, object_id: str | None = None) -> bool:
        return request.user.has_perm("evaluation.add_evaluationcase")

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).exclude(rating=0)

    def get_object(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        if turn := super().get_object(request, *args, **kwargs):
            stored_turn = history.load_turns_for_reader(turn.conversation, request.user)[
                turn.number
            ]
            turn.visible_content = stored_turn.serialize_turn()
        return turn

    @display(description=_("who"))
    def username(self, turn: Turn) -> str:
        return turn.conversation.user.username

    @display(description=_("question"))
    def question_preview(self, turn: Turn) -> str:
        return Truncator(turn.question).chars(80)

    @display(description=_("answer"))
    def answer(self, turn: Any) -> Any:
        if turn.visible_content.withheld:
            return _("Withheld: it holds data that your own roles may not read.")
        return render_code_block(turn.visible_content.answer or turn.error)

    @display(description="SQL")
    def sql(self, turn: Any) -> Any:
        call = None if turn.visible_content.withheld else find_last_query(turn)
        return render_code_block(call.result.sql) if call and call.result else "-"


def find_last_query(turn: Turn) -> ToolCall | None:
    calls = ToolCall.objects.filter(trace_id=str(turn.pk), result__sql__gt="")
    return calls.select_related("result").order_by("created_at").last()


def get_rated_turn(request: Any) -> Turn | None:
    """Return the turn that the query string names, if the user may view rated answers."""
    if "turn" not in request.GET or not request.user.has_perm("chat.view_turn"):
        return None
    try:
        return Turn.objects.exclude(rating=0).filter(pk=request.GET["turn"]).first()
    except ValidationError:
        return None
