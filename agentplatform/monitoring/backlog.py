"""Pending approvals and queued email, read from the database so that all processes agree."""

from datetime import timedelta

from django.db.models import Case, Count, Min, QuerySet, When
from django.utils import timezone

from tools_app.mail.models import DeliveryStatus, OutboxMessage
from tools_app.models import ToolCall, ToolCallStatus


def get_pending_calls() -> QuerySet[ToolCall]:
    return ToolCall.objects.filter(status=ToolCallStatus.WAITING, deadline__gt=timezone.now())


def count_emails_by_status(statuses: list[DeliveryStatus]) -> dict[DeliveryStatus, int]:
    counts = dict(
        OutboxMessage.objects.filter(state__in=statuses).values_list("state").annotate(Count("id"))
    )
    return {status: counts.get(status, 0) for status in statuses}


def get_mail_queue_age() -> timedelta:
    # Each retry advances `due_at`, so a retried message's age is measured from its batch's
    # `released_at`.
    queued_at = Case(When(attempts=0, then="due_at"), default="mailing__released_at")
    oldest = OutboxMessage.objects.filter(state=DeliveryStatus.QUEUED).aggregate(at=Min(queued_at))[
        "at"
    ]
    return timezone.now() - oldest if oldest else timedelta()
