"""Resume, stop or interrupt turns that no process is running."""

from uuid import UUID

from django.utils import translation
from django.utils.translation import gettext as _

from agentplatform.chat import conversations, event_bus, turn_runner, turns
from agentplatform.chat.models import Turn, TurnStatus
from agentplatform.core.event_loop import call_on_loop, start_task_threadsafe
from agentplatform.core.exceptions import RequestRejectedError
from agentplatform.core.tasks import isolate_failure
from audit_app.recording import Actor
from tools_app.access.principal import Principal

TURNS_WITH_USER = Turn.objects.select_related("conversation__user")


def resume_turn(turn: Turn) -> None:
    if not turns.claim_waiting_turn(turn):
        return
    turn.status = TurnStatus.RUNNING
    with translation.override(turn.language):
        try:
            start_task_threadsafe(
                turn_runner.TurnRunner(turns.build_resumed_context(turn.conversation)).run_turn()
            )
        except RequestRejectedError as error:
            end_running_turn(turn, TurnStatus.FAILED, str(error))


def end_running_turn(turn: Turn, status: TurnStatus, error_message: str) -> None:
    actor = Actor.for_system(trace_id=str(turn.pk))
    if turns.end_turn(turn, TurnStatus.RUNNING, status, actor, error_message):
        event_bus.publish_from_thread(turn.conversation_id, turn_runner.build_turn_event(turn))


def stop_turn(principal: Principal, entry_point: str, conversation_id: UUID) -> None:
    conversation = conversations.get_user_conversation(principal, conversation_id)
    call_on_loop(event_bus.send_command, conversation.pk, "stop")
    for turn in conversation.turns.filter(status=TurnStatus.WAITING):
        actor = Actor.for_user(principal.user, entry_point, str(turn.pk))
        if turns.end_turn(turn, TurnStatus.WAITING, TurnStatus.STOPPED, actor):
            event_bus.publish_from_thread(turn.conversation_id, turn_runner.build_turn_event(turn))


def interrupt_turn(turn: Turn) -> None:
    with translation.override(turn.language):
        end_running_turn(
            turn, TurnStatus.INTERRUPTED, _("The server restarted before this was finished.")
        )


def interrupt_running_turns() -> None:
    """Mark this process's turns interrupted at shutdown, without waiting for leases to expire."""
    for turn in TURNS_WITH_USER.filter(
        conversation__in=list(turn_runner.running_turns), status=TurnStatus.RUNNING
    ):
        with isolate_failure(turn):
            interrupt_turn(turn)
