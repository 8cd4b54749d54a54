from typing import Any

from django.contrib.auth.models import Group
from django.dispatch import receiver
from django.utils import translation

from agentplatform.accounts.signals import administrators_role_created
from agentplatform.chat import event_bus
from agentplatform.chat.conversations import get_or_create_main_assistant
from agentplatform.chat.events import CallChanged
from agentplatform.chat.models import Turn
from agentplatform.chat.recovery import TURNS_WITH_USER, resume_turn
from agentplatform.chat.signals import turn_paused
from audit_app.recording import Actor
from tools_app.access.grants import grant_permissions
from tools_app.access.provenance import AccessChecker
from tools_app.execution.serializers import serialize_call
from tools_app.models import ToolCall
from tools_app.signals import call_finalized


@receiver(call_finalized)
def handle_finalized_call(call: ToolCall, **kwargs: Any) -> None:
    if turn := TURNS_WITH_USER.filter(pk=call.trace_id).first():
        # A workflow's calls share the turn's trace id, but are displayed in the workflow run.
        if any(
            record["call"] == str(call.pk) for step in turn.steps.all() for record in step.calls
        ):
            with translation.override(turn.language):
                call_schema = serialize_call(call, AccessChecker(turn.conversation.user))
            event_bus.publish_from_thread(
                turn.conversation_id, CallChanged(turn=turn.pk, call=call_schema)
            )
        resume_turn(turn)


# A call can be approved or rejected before its turn pauses, so both signals try to resume the turn.
@receiver(turn_paused)
def resume_if_already_decided(turn: Turn, **kwargs: Any) -> None:
    resume_turn(TURNS_WITH_USER.get(pk=turn.pk))


@receiver(administrators_role_created)
def grant_main_assistant(role: Group, actor: Actor, **kwargs: Any) -> None:
    grant_permissions(role, [get_or_create_main_assistant()], actor)
