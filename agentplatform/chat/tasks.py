from datetime import timedelta

from agentplatform.chat import recovery, turns
from agentplatform.chat.models import TurnStatus
from agentplatform.core.tasks import isolate_failure, periodic_task
from tools_app.models import PENDING_STATUSES, ToolCall


@periodic_task(timedelta(seconds=10))
def recover_turns() -> None:
    """Interrupt the turns whose process died, and resume those that no longer wait for a call."""
    for turn in turns.lease.get_abandoned_rows():
        with isolate_failure(turn):
            recovery.interrupt_turn(turn)
    pending_calls = ToolCall.objects.filter(deadline__isnull=False, status__in=PENDING_STATUSES)
    pending_trace_ids = set(pending_calls.values_list("trace_id", flat=True))
    for turn in recovery.TURNS_WITH_USER.filter(status=TurnStatus.WAITING):
        with isolate_failure(turn):
            if str(turn.pk) not in pending_trace_ids:
                recovery.resume_turn(turn)
