from datetime import timedelta

from django.utils import timezone, translation
from django.utils.translation import gettext as _

from agentplatform.core.event_loop import start_task_threadsafe
from agentplatform.core.tasks import isolate_failure, periodic_task
from audit_app.recording import Actor
from tools_app.execution import calls
from tools_app.execution.executor import execute_approved_call
from tools_app.languages.models import get_user_language
from tools_app.models import ToolCall, ToolCallStatus


@periodic_task(timedelta(seconds=30))
def expire_overdue_approvals() -> None:
    overdue = ToolCall.objects.filter(deadline__lt=timezone.now(), status=ToolCallStatus.WAITING)
    for call in overdue.select_related("user"):
        with isolate_failure(call):
            message = _("The approval request expired, so nothing was done.")
            calls.mark_failed(call, ToolCallStatus.EXPIRED, message)
            finalize_as_system(call, ToolCallStatus.WAITING)


@periodic_task(timedelta(seconds=10))
def recover_calls() -> None:
    """Retry each approved call whose process died if its effect is idempotent, or else fail it."""
    for call in calls.lease.get_abandoned_rows().select_related("user"):
        with isolate_failure(call):
            if not ((effect := calls.get_effect(call)) and effect.is_idempotent):
                message = str(calls.OUTCOME_UNKNOWN_MESSAGE)
                calls.mark_failed(call, ToolCallStatus.FAILED, message, "interrupted")
                finalize_as_system(call, ToolCallStatus.RUNNING)
            elif calls.lease.claim_row(call.pk):
                start_task_threadsafe(execute_approved_call(call))


@periodic_task(timedelta(minutes=1))
def fail_unreadable_calls() -> None:
    """Fail each waiting call whose stored effect no longer validates against its class."""
    waiting = ToolCall.objects.filter(deadline__gt=timezone.now(), status=ToolCallStatus.WAITING)
    for call, effect in calls.load_effects(list(waiting.only("tool", "effect"))).items():
        if effect is None:
            with isolate_failure(call):
                fail_unreadable_call(ToolCall.objects.select_related("user").get(pk=call.pk))


def fail_unreadable_call(call: ToolCall) -> None:
    with translation.override(get_user_language(call.user)):
        calls.mark_failed(call, ToolCallStatus.FAILED, str(calls.TOOL_CHANGED_MESSAGE))
    finalize_as_system(call, ToolCallStatus.WAITING)


def finalize_as_system(call: ToolCall, expected_status: str) -> None:
    calls.finalize_call(call, expected_status, Actor.for_system(trace_id=call.trace_id))
