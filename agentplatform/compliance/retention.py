"""Delete records that are older than the KEEP_*_DAYS settings allow."""

import logging
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db.models import Exists, OuterRef, QuerySet
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentplatform.chat import conversations
from agentplatform.chat.models import ACTIVE_TURN_STATUSES, Conversation, Turn
from agentplatform.core import tasks
from agentplatform.core.translation import interpolate_lazy
from audit_app import recording
from audit_app.actions import Action
from audit_app.pruning import prune_entries
from audit_app.recording import Actor
from audit_app.verification import ChainVerificationError
from tools_app.access.quotas import get_start_of_day
from tools_app.models import PENDING_STATUSES, Result, ToolCall, ToolCallStatus
from tools_app.notifications.dispatch import send_notification
from tools_app.notifications.models import Topic

BATCH_SIZE = 200
# The reply that the model reads. It is also a stored sentinel, so do not change the text.
PRUNED_REPLY = "It succeeded, but its result has since been deleted for its age."

logger = logging.getLogger(__name__)


def prune_old_records() -> None:
    policies: list[tuple[int | None, Callable[[datetime], object]]] = [
        (settings.KEEP_CONVERSATIONS_DAYS, prune_conversations),
        (settings.KEEP_RESULTS_DAYS, prune_results),
        (settings.KEEP_AUDIT_DAYS, prune_audit_log),
    ]
    for days, prune in policies:
        with tasks.isolate_failure(prune.__name__):
            if days:
                prune(get_start_of_day() - timedelta(days=days))


def iter_batches(rows: QuerySet[Any]) -> Iterator[QuerySet[Any]]:
    """Yield `rows` in batches of BATCH_SIZE, so that transactions do not block other writers."""
    ids = list(rows.values_list("pk", flat=True))
    for offset in range(0, len(ids), BATCH_SIZE):
        if not tasks.shutdown_event.is_set():
            yield rows.filter(pk__in=ids[offset : offset + BATCH_SIZE])


def prune_conversations(before: datetime) -> None:
    is_open = Exists(
        Turn.objects.filter(conversation=OuterRef("pk"), status__in=ACTIVE_TURN_STATUSES)
    )
    actor = Actor.for_system()
    for batch in iter_batches(Conversation.objects.filter(~is_open, updated_at__lt=before)):
        for conversation in batch:
            with tasks.isolate_failure(conversation):
                conversations.delete_conversation(conversation, actor)


def prune_results(before: datetime) -> None:
    """Delete results created before `before`, and clear the output of their tool calls.

    Keep the ToolCall rows: their provenance still controls access to the answers derived from them.
    """
    active_trace_ids = ToolCall.objects.filter(status__in=PENDING_STATUSES).values("trace_id")
    expired_calls = ToolCall.objects.filter(
        status=ToolCallStatus.OK, created_at__lt=before
    ).exclude(reply=PRUNED_REPLY)
    expired_calls = expired_calls.exclude(tool="send_email")  # Its result is only a count.
    note = _("This result was deleted because of its age.")
    call_count = sum(
        batch.update(result=None, file=None, value=None, reply=PRUNED_REPLY, error=note)
        for batch in iter_batches(expired_calls.exclude(trace_id__in=active_trace_ids))
    )
    is_used = Exists(ToolCall.objects.filter(result=OuterRef("pk")))
    result_count = sum(
        batch.only("id").delete()[0]
        for batch in iter_batches(Result.objects.filter(~is_used, created_at__lt=before))
    )
    if call_count or result_count:
        details = {"what": "results", "before": before.isoformat(), "calls": call_count}
        recording.record_entry(
            Action.PRUNED, Actor.for_system(), row_count=result_count, details=details
        )


def prune_audit_log(before: datetime) -> None:
    try:
        prune_entries(before)
    except ChainVerificationError as error:
        logger.error("Audit log verification failed, so pruning has stopped: %s", error)
        text = gettext_lazy("Audit log verification failed, so pruning has stopped. %s")
        send_notification(
            Topic.ALERTS,
            f"broken chain {before:%Y-%m-%d}",
            interpolate_lazy(text, error),
            "/admin/audit_app/auditentry/",
        )
