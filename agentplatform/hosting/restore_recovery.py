"""After a restore, stops the work that was unfinished when the backup was taken.

The site kept running after the backup, so a queued email has probably been sent and a pending call
may have been approved. Nothing resumes automatically: a person must check and restart it.
"""

from django.contrib.sessions.models import Session
from django.db import connection, transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from agentplatform.chat.models import ACTIVE_TURN_STATUSES, Turn, TurnStatus
from agentplatform.core.signals import site_restored
from agentplatform.hosting.models import Site
from agentplatform.hosting.snapshots import RESTORE_MARKER_TABLE
from agentplatform.workflows.models import RunStatus, Schedule, WorkflowRun
from audit_app import recording
from audit_app.actions import Action, EntryPoint
from audit_app.recording import Actor
from tools_app.execution import calls
from tools_app.mail import delivery_status
from tools_app.mail.models import IN_PROGRESS_STATES, DeliveryStatus, EmailBatch, OutboxMessage
from tools_app.models import PENDING_STATUSES, ToolCall, ToolCallStatus
from tools_app.notifications.models import Notification


@transaction.atomic
def stop_unfinished_work() -> dict[str, int]:
    """Stop unfinished work and return the counts, or {} if the database was not just restored."""
    if RESTORE_MARKER_TABLE not in connection.introspection.table_names():
        return {}
    with connection.cursor() as cursor:
        cursor.execute(f"DROP TABLE {RESTORE_MARKER_TABLE}")
    actor = Actor.for_system(EntryPoint.COMMAND)
    reason = _("The site was restored from a backup. This may have been done since it was taken.")
    Notification.objects.filter(due_at__isnull=False).update(due_at=None)
    Session.objects.all().delete()  # Some of these sessions were logged out after the backup.
    open_runs = WorkflowRun.objects.filter(status__in=[RunStatus.RUNNING, RunStatus.WAITING])
    open_turns = Turn.objects.filter(status__in=ACTIVE_TURN_STATUSES)
    stopped_counts = {
        "letters": mark_unsent_emails_unknown(reason),
        "calls": finalize_unfinished_calls(reason),
        "runs": open_runs.update(status=RunStatus.STOPPED, error=reason),
        "turns": open_turns.update(status=TurnStatus.INTERRUPTED, error=reason),
        "schedules": skip_missed_scheduled_runs(),
    }
    recording.record_entry(
        Action.RECORD_CHANGED, actor, Site.objects.get(), details={"restored": stopped_counts}
    )
    site_restored.send(None)
    return stopped_counts


def mark_unsent_emails_unknown(reason: str) -> int:
    count, unsent = 0, OutboxMessage.objects.filter(state__in=IN_PROGRESS_STATES)
    for batch in EmailBatch.objects.filter(pk__in=unsent.values("mailing")):
        count += delivery_status.finalize_messages(
            batch, unsent.filter(mailing=batch), DeliveryStatus.UNKNOWN, reason
        )
        delivery_status.send_failure_alert(batch)
    return count


def finalize_unfinished_calls(reason: str) -> int:
    """Cancel or fail each unfinished call, without the signal that would resume its turn or run."""
    unfinished_calls = list(ToolCall.objects.filter(status__in=PENDING_STATUSES))
    for call in unfinished_calls:
        status = (
            ToolCallStatus.CANCELLED
            if call.status == ToolCallStatus.WAITING
            else ToolCallStatus.FAILED
        )
        calls.mark_failed(call, status, f"{reason} {calls.OUTCOME_UNKNOWN_MESSAGE}", "interrupted")
        call.save()
        calls.audit_call(call, Actor.for_system(trace_id=call.trace_id), [])
    return len(unfinished_calls)


def skip_missed_scheduled_runs() -> int:
    now = timezone.now()
    overdue = list(Schedule.objects.filter(next_at__lte=now))
    for schedule in overdue:
        schedule.next_at = schedule.get_next_run_time(now)
        schedule.save(update_fields=["next_at"])
    return len(overdue)
