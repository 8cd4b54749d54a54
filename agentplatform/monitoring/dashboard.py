"""The admin dashboard, and the setup checklist that it shows to a new site's administrator."""

from datetime import timedelta
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from agentplatform.chat.models import AssistantGrant, Turn, TurnStatus
from agentplatform.llm.models import ModelProvider
from agentplatform.monitoring.charts import build_charts
from audit_app.admin_mixins import is_administrator
from tools_app.database.models import DataSource, TableAccessRule
from tools_app.mail.smtp import get_current_account

CHECKLIST_LIFETIME = timedelta(days=30)  # Some sites skip steps, so the checklist must expire.


class ChecklistStep(NamedTuple):
    title: str
    hint: str
    link: str
    is_done: bool


def build_checklist() -> list[ChecklistStep]:
    """Return the steps, or [] if all are done or the oldest user predates CHECKLIST_LIFETIME."""
    if User.objects.filter(date_joined__lt=timezone.now() - CHECKLIST_LIFETIME).exists():
        return []
    source = DataSource.objects.first()
    steps = [
        ChecklistStep(
            _("Connect a model"),
            _("Any OpenAI-compatible one that calls tools."),
            reverse("admin:llm_modelprovider_add"),
            ModelProvider.objects.exists() or bool(ModelProvider.from_environment()),
        ),
        ChecklistStep(
            _("Add a data source"),
            _("A company database. It is only ever read."),
            reverse("admin:database_datasource_add"),
            source is not None,
        ),
        ChecklistStep(
            _("Open its tables to a role"),
            _("Nobody can read a table until you do."),
            reverse("admin:database_datasource_access", args=[source.pk])
            if source
            else reverse("admin:database_datasource_add"),
            TableAccessRule.objects.exists(),
        ),
        ChecklistStep(
            _("Set up the mail account"),
            _("Until then, emails stay in the outbox."),
            reverse("admin:mail_account_changelist"),
            get_current_account() is not None,
        ),
        ChecklistStep(
            _("Add your colleagues"),
            _("Give each a role that has an assistant."),
            reverse("admin:auth_user_add"),
            AssistantGrant.objects.filter(group__user__is_superuser=False).exists(),
        ),
        ChecklistStep(
            _("Ask a first question"),
            _("Say what you need in one sentence."),
            reverse("chat"),
            Turn.objects.filter(status=TurnStatus.DONE).exists(),
        ),
    ]
    return [] if all(step.is_done for step in steps) else steps


def build_dashboard_context(request: Any, context: dict[str, Any]) -> dict[str, Any]:
    steps = build_checklist() if is_administrator(request) else []
    done_count = sum(step.is_done for step in steps)
    return context | {
        "charts": build_charts(request.user),
        "steps": steps,
        "steps_done": done_count,
    }
