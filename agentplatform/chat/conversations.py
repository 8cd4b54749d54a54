"""Look up, search, delete and export a user's conversations, and select their assistants."""

from dataclasses import replace
from typing import Any
from uuid import UUID

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils.translation import gettext as _

from agentplatform.accounts.external_users import get_allowed_assistant_id
from agentplatform.chat import history
from agentplatform.chat.models import Assistant, Conversation, Turn, TurnStatus
from agentplatform.core.db.compiled_queries import CompiledQuery
from agentplatform.core.exceptions import ConflictError, NotFoundError, RequestRejectedError
from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from tools_app.access.grants import list_granted_objects
from tools_app.access.principal import Principal
from tools_app.execution import approvals
from tools_app.execution.serializers import ResultSchema, ToolCallSchema
from tools_app.models import Result, ToolCall


def filter_user_conversations(user_id: Any) -> QuerySet[Conversation]:
    return Conversation.objects.filter(user=user_id, user__is_active=True)


conversation_query = CompiledQuery(
    lambda user_id, pk: filter_user_conversations(user_id).filter(pk=pk)
)
locked_conversation_query = CompiledQuery(
    lambda user_id, pk: (
        filter_user_conversations(user_id).filter(pk=pk).select_for_update(of=["self"], no_key=True)
    )
)


def get_user_conversation(
    principal: Principal, conversation_id: UUID, *, for_update: bool = False
) -> Conversation:
    for conversation in (locked_conversation_query if for_update else conversation_query)(
        principal.user.pk, conversation_id
    ):
        if principal.is_within_scope(conversation.key_tools):
            conversation.user = principal.user
            return conversation
    raise NotFoundError(_("There is no such conversation."))


def get_user_turn(principal: Principal, turn_id: UUID) -> Turn:
    """Raise Turn.DoesNotExist unless the conversation is the user's own and within the scope."""
    turns = Turn.objects.select_related("conversation")
    turn = turns.get(pk=turn_id, conversation__user=principal.user)
    if not principal.is_within_scope(turn.conversation.key_tools):
        raise Turn.DoesNotExist
    return turn


def list_granted_assistants(user: User, **filters: object) -> list[Assistant]:
    required_id = get_allowed_assistant_id(user)
    return [
        assistant
        for assistant in list_granted_objects(Assistant, user, **filters)
        if required_id in (None, assistant.pk)
    ]


def get_granted_assistant(user: User, **filters: object) -> Assistant:
    for assistant in list_granted_assistants(user, **filters):
        return assistant
    if filters:
        raise RequestRejectedError(_("None of your roles may use that assistant."))
    raise RequestRejectedError(_("None of your roles may use an assistant. Ask an administrator."))


def search_conversations(user: User, query: str) -> QuerySet[Conversation]:
    """Match query against titles and the user's messages, not answers, which may be withheld."""
    matches = filter_user_conversations(user.pk).order_by("-updated_at")
    for word in query.split()[:10]:
        matching_turns = Turn.objects.filter(conversation=OuterRef("pk"), question__icontains=word)
        matches = matches.filter(Q(title__icontains=word) | Exists(matching_turns))
    return matches


@transaction.atomic
def delete_conversation(conversation: Conversation, actor: Actor) -> None:
    """Delete conversation and its stored results, but not its audit, outbox or usage records."""
    turn_statuses = dict(conversation.turns.values_list("pk", "status"))
    if TurnStatus.RUNNING in turn_statuses.values():
        raise ConflictError(_("This conversation is still being answered. Stop it first."))
    recording.record_entry(Action.RECORD_DELETED, actor, conversation)
    conversation.delete()
    for turn_id in (
        turn_id for turn_id, status in turn_statuses.items() if status == TurnStatus.WAITING
    ):
        approvals.cancel_waiting_calls(replace(actor, trace_id=str(turn_id)))
    calls = ToolCall.objects.filter(trace_id__in=list(map(str, turn_statuses)))
    Result.objects.filter(pk__in=calls.values("result")).delete()
    calls.filter(effect__isnull=True).delete()


def render_markdown(conversation: Conversation) -> str:
    parts = [f"# {conversation.title}"]
    for turn in history.load_snapshot(conversation, first_number=0).turns:
        parts.append("\n".join(f"> {line}" for line in turn.question.splitlines()))
        for step in turn.steps:
            # Escape HTML and images. Otherwise an image that the chat page blocked would load when
            # the exported file is opened.
            text = step.text.replace("<", "&lt;").replace("![", "!\\[")
            parts += [
                f"**{step.author}:** {text}" if step.author else text,
                *map(format_tool_call, step.calls),
            ]
        parts.append(turn.error or "")
    return "\n\n".join(filter(None, parts)) + "\n"


def format_tool_call(call: ToolCallSchema) -> str:
    lines = [f"{call.tool}: {call.status}", call.error or "", call.card.title if call.card else ""]
    if isinstance(result := call.result, ResultSchema):
        lines += [
            result.sql,
            *(" | ".join(map(str, row)) for row in [result.columns, *result.rows]),
        ]
    elif result is not None:
        lines.append(str(result))
    return "\n".join(f"    {line}" for line in "\n".join(filter(None, lines)).splitlines())


def get_or_create_main_assistant() -> Assistant:
    return Assistant.objects.get_or_create(name="assistant", defaults={"title": _("Assistant")})[0]
