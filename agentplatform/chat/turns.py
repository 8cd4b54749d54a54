"""Database operations on a turn: create, retry, claim, save progress and end."""

from typing import Annotated
from uuid import UUID, uuid4

from django.db import transaction
from django.utils import timezone, translation
from django.utils.translation import gettext as _
from pydantic import AfterValidator, BaseModel, Field

from agentplatform.chat import conversations, history, quotas
from agentplatform.chat.models import ACTIVE_TURN_STATUSES, Conversation, Step, Turn, TurnStatus
from agentplatform.chat.turn_context import TurnContext, build_turn_context
from agentplatform.core.db.compiled_queries import (
    CompiledQuery,
    build_instance,
    insert_instance,
    update_instance,
)
from agentplatform.core.exceptions import ConflictError, RequestRejectedError
from agentplatform.core.leases import Lease, get_lease_expiry
from agentplatform.llm.models import Usage
from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from tools_app.access.principal import Principal, serialize_scope
from tools_app.access.provenance import WITHHELD_MESSAGE
from tools_app.execution import approvals
from tools_app.json_values import sanitize_text
from tools_app.models import PENDING_STATUSES, ToolCall

MAX_MESSAGE_LENGTH = 32_000
MAX_TITLE_LENGTH = 80

lease = Lease(Turn.objects.filter(status=TurnStatus.RUNNING), "lease_expires_at")


def validate_message(message: str) -> str:
    if not message.strip():
        raise ValueError("the message is empty")
    return sanitize_text(message)


MessageText = Annotated[str, Field(max_length=MAX_MESSAGE_LENGTH), AfterValidator(validate_message)]


class TurnRequest(BaseModel):
    message: MessageText
    conversation: UUID | None = Field(None, description="Omit to start a new conversation.")
    assistant: str | None = Field(None, description="For a new conversation. Default: the first.")
    plan: bool = Field(False, description="Propose the steps without running them.")


active_turns_query = CompiledQuery(
    lambda conversation_id: Turn.objects.filter(
        conversation=conversation_id, status__in=ACTIVE_TURN_STATUSES
    )
)


@transaction.atomic(savepoint=False)
def create_turn(
    principal: Principal, entry_point: str, turn_request: TurnRequest, turn_id: UUID | None = None
) -> TurnContext:
    user = principal.user
    if turn_request.conversation:
        conversation = lock_conversation(principal, turn_request.conversation, added_turn_count=1)
        assistant = conversations.get_granted_assistant(user, pk=conversation.assistant_id)
    else:
        filters = {"name": sanitize_text(turn_request.assistant)} if turn_request.assistant else {}
        assistant = conversations.get_granted_assistant(user, **filters)
        conversation = build_instance(Conversation, user=user, assistant=assistant)
        conversation.title = build_title(turn_request)
        conversation.key_tools = serialize_scope(principal.scope)
        insert_instance(conversation)
    # A user who has exceeded a quota can still write to staff during a handover.
    spending_quotas = [] if conversation.handover else quotas.check_message_quotas(user)
    for active_turn in active_turns_query(conversation.pk) if turn_request.conversation else ():
        # A new message replaces a turn that is waiting for approval, but not a running one.
        actor = Actor.for_user(user, entry_point, str(active_turn.pk))
        if not end_turn(active_turn, TurnStatus.WAITING, TurnStatus.STOPPED, actor):
            raise ConflictError(
                _("The last message is still being answered. Wait for it, or stop it.")
            )

    stored_turns = history.load_model_history(conversation) if turn_request.conversation else []
    turn = build_instance(
        Turn,
        id=turn_id or uuid4(),
        conversation=conversation,
        number=conversation.turn_count - 1,
        question=turn_request.message,
        plan_first=turn_request.plan,
        entry_point=entry_point,
        language=str(translation.get_language()),
        status=TurnStatus.RUNNING,
    )
    insert_instance(turn)
    actor = Actor.for_user(user, entry_point, str(turn.pk))
    recording.record_entry(
        Action.TURN_STARTED, actor, assistant, arguments={"message": turn.question}
    )
    return build_turn_context(
        assistant, [*stored_turns, history.StoredTurn(turn, [], {}, [])], spending_quotas
    )


def build_title(turn_request: TurnRequest) -> str:
    line = " ".join(turn_request.message[:200].split())
    return line if len(line) <= MAX_TITLE_LENGTH else f"{line[: MAX_TITLE_LENGTH - 1]}…"


def lock_conversation(
    principal: Principal, conversation_id: UUID, added_turn_count: int = 0
) -> Conversation:
    """Lock and update the conversation row, so that only one concurrent request starts a turn."""
    conversation = conversations.get_user_conversation(principal, conversation_id, for_update=True)
    conversation.updated_at = timezone.now()
    conversation.turn_count += added_turn_count
    update_instance(conversation, "updated_at", "turn_count")
    return conversation


@transaction.atomic
def prepare_retry(principal: Principal, entry_point: str, conversation_id: UUID) -> TurnContext:
    """Reset the last turn to regenerate its answer. Tool calls are kept, so none runs twice."""
    conversation = lock_conversation(principal, conversation_id)
    turn = conversation.turns.latest("number")
    if (
        turn.status in ACTIVE_TURN_STATUSES
        or conversation.handover
        or turn.steps.exclude(author="").exists()
    ):
        raise ConflictError(_("The last turn cannot be retried now."))
    quotas.check_message_quotas(principal.user)
    turn.steps.filter(calls=[]).delete()
    conversation.turns.filter(pk=turn.pk).update(
        status=TurnStatus.RUNNING,
        error="",
        rating=0,
        comment="",
        lease_expires_at=get_lease_expiry(),
    )
    context = build_resumed_context(conversation)
    actor = Actor.for_user(principal.user, entry_point, str(turn.pk))
    recording.record_entry(Action.TURN_STARTED, actor, context.assistant, details={"again": True})
    return context


def claim_waiting_turn(turn: Turn) -> bool:
    """Set a waiting turn to running if none of its calls is pending; return whether it was set.

    The conditional UPDATE succeeds for only one concurrent caller.
    """
    if ToolCall.objects.filter(trace_id=str(turn.pk), status__in=PENDING_STATUSES).exists():
        return False
    waiting_turn = Turn.objects.filter(pk=turn.pk, status=TurnStatus.WAITING)
    return bool(waiting_turn.update(status=TurnStatus.RUNNING, lease_expires_at=get_lease_expiry()))


def build_resumed_context(conversation: Conversation) -> TurnContext:
    user = conversation.user
    assistant = conversations.get_granted_assistant(user, pk=conversation.assistant_id)
    stored_turns = history.load_model_history(conversation)
    if stored_turns[-1].is_withheld:
        raise RequestRejectedError(str(WITHHELD_MESSAGE))
    spending_quotas = quotas.get_spending_quotas(user)
    quotas.check_quotas(user, spending_quotas)
    return build_turn_context(assistant, stored_turns, spending_quotas)


def save_progress(
    context: TurnContext,
    step: Step | None,
    usage_records: list[Usage],
    status: str,
    error: str = "",
) -> None:
    """Save step, usage_records and the turn's status.

    Call this in a transaction, so that text is never stored without the provenance that controls
    access to it.
    """
    turn = context.turn
    for usage in usage_records:
        usage.user, usage.trace_id = context.caller.user, context.caller.trace_id
        insert_instance(usage)
    if step:
        insert_instance(step)
    if (status, context.provenance) != (turn.status, turn.provenance):
        turn.status, turn.error, turn.provenance = status, sanitize_text(error), context.provenance
        update_instance(turn, "status", "error", "provenance")
    if status in (TurnStatus.FAILED, TurnStatus.STOPPED):
        approvals.cancel_waiting_calls(context.caller.actor)


@transaction.atomic
def end_turn(turn: Turn, expected_status: str, status: str, actor: Actor, error: str = "") -> bool:
    """End a turn that no process is running, and cancel its pending approvals.

    Return False and change nothing if its status is not expected_status.
    """
    if not Turn.objects.filter(pk=turn.pk, status=expected_status).update(
        status=status, error=error
    ):
        return False
    turn.status, turn.error = status, error
    approvals.cancel_waiting_calls(actor)
    return True
