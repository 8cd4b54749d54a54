"""Hand a conversation over to staff and back. The model is not called during a handover."""

from uuid import UUID

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentplatform.chat import event_bus
from agentplatform.chat.events import Event, HandoverChanged, TextAdded
from agentplatform.chat.models import (
    ACTIVE_TURN_STATUSES,
    Assistant,
    AssistantGrant,
    Conversation,
    HandoverStatus,
)
from agentplatform.core.exceptions import ConflictError, NotFoundError, RequestRejectedError
from agentplatform.core.translation import interpolate_lazy
from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from tools_app.access.grants import ANSWER, get_permission_codename
from tools_app.notifications.dispatch import send_notification
from tools_app.notifications.models import Topic


def get_answer_grants() -> QuerySet[AssistantGrant]:
    return AssistantGrant.objects.filter(
        permission__codename=get_permission_codename(Assistant, ANSWER)
    )


def get_staffed_assistant_ids() -> set[int]:
    grants = get_answer_grants().filter(group__user__is_active=True)
    return set(grants.values_list("content_object", flat=True))


def get_handover_queue(staff_user: User) -> QuerySet[Conversation]:
    assistant_ids = get_answer_grants().filter(group__user=staff_user).values("content_object")
    queue = Conversation.objects.filter(assistant__in=assistant_ids, handed_over_at__isnull=False)
    return queue.select_related("user", "assistant").order_by("handed_over_at")


def get_queued_conversation(staff_user: User, conversation_id: UUID) -> Conversation:
    if conversation := get_handover_queue(staff_user).filter(pk=conversation_id).first():
        return conversation
    raise NotFoundError(_("There is no such conversation."))


def publish_on_commit(conversation: Conversation, event: Event) -> None:
    transaction.on_commit(lambda: event_bus.publish_from_thread(conversation.pk, event))


def set_handover_state(conversation: Conversation, state: str) -> None:
    handed_over_at = (conversation.handed_over_at or timezone.now()) if state else None
    conversation.handover, conversation.handed_over_at = state, handed_over_at
    conversation.save(update_fields=["handover", "handed_over_at"])
    event = HandoverChanged.model_validate(
        {"conversation": conversation.pk, "handover": str(state) or None}
    )
    publish_on_commit(conversation, event)


@transaction.atomic
def request_handover(conversation: Conversation, actor: Actor) -> None:
    if conversation.assistant_id not in get_staffed_assistant_ids():
        raise RequestRejectedError(_("No staff can take over this assistant's conversations."))
    if not conversation.handover:
        set_handover_state(conversation, HandoverStatus.WAITING)
        entry = recording.record_entry(Action.HANDED_OVER, actor, conversation)
        message_template = gettext_lazy("Someone is asking for a person, in %s.")
        send_notification(
            Topic.HANDOVERS,
            f"handover {entry.pk}",
            interpolate_lazy(message_template, conversation.assistant),
            "/#handovers",
        )


@transaction.atomic
def add_staff_reply(conversation: Conversation, text: str, actor: Actor) -> None:
    # The UPDATE also locks the conversation row.
    Conversation.objects.filter(pk=conversation.pk).update(updated_at=timezone.now())
    turn = conversation.turns.latest("number")
    if turn.status in ACTIVE_TURN_STATUSES:
        raise ConflictError(
            _("The assistant has not finished its last turn. Try again in a moment.")
        )
    step = turn.steps.create(number=turn.steps.count(), text=text, author=actor.name)
    recording.record_entry(Action.STAFF_REPLIED, actor, conversation)
    set_handover_state(conversation, HandoverStatus.ANSWERED)
    event = TextAdded(
        turn=turn.pk, step=step.number, frame=1, text=text, append=False, author=actor.name
    )
    publish_on_commit(conversation, event)


@transaction.atomic
def end_handover(conversation: Conversation, actor: Actor) -> None:
    if conversation.handover:
        set_handover_state(conversation, "")
        recording.record_entry(Action.HANDED_BACK, actor, conversation)
