from datetime import datetime
from uuid import UUID

from drf_spectacular.utils import extend_schema
from pydantic import BaseModel
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from agentplatform.chat import conversations, handover, history, recovery
from agentplatform.chat.events import ConversationSchema, HandoverState
from agentplatform.chat.turns import MessageText
from audit_app.recording import Actor
from tools_app.api.utils import (
    ErrorResponse,
    get_entry_point,
    get_request_principal,
    get_request_user,
    parse_body,
)

MAX_LISTED_HANDOVERS = 100
ACTION_RESPONSES = {204: None} | dict.fromkeys([400, 403, 404, 409], ErrorResponse)


class HandoverSchema(BaseModel):
    id: UUID
    title: str
    user: str
    assistant: str
    handover: HandoverState
    since: datetime


class HandoverListResponse(BaseModel):
    results: list[HandoverSchema]


class HandoverRequest(BaseModel):
    wanted: bool = True


class StaffReplyRequest(BaseModel):
    message: MessageText


def get_request_actor(request: Request) -> Actor:
    return Actor.for_user(get_request_user(request), get_entry_point(request))


@extend_schema(request=HandoverRequest, responses=ACTION_RESPONSES)
@api_view(["POST"])
def set_handover(request: Request, conversation_id: UUID) -> Response:
    """Request a handover to staff in your own conversation, or cancel it with `wanted: false`."""
    conversation = conversations.get_user_conversation(
        get_request_principal(request), conversation_id
    )
    if parse_body(request, HandoverRequest).wanted:
        handover.request_handover(conversation, get_request_actor(request))
        recovery.stop_turn(
            get_request_principal(request), get_entry_point(request), conversation_id
        )
    else:
        handover.end_handover(conversation, get_request_actor(request))
    return Response(status=204)


@extend_schema(responses=HandoverListResponse, operation_id="handovers_list")
@api_view(["GET"])
def list_handovers(request: Request) -> Response:
    """List the conversations that the current user may take over, oldest handover first."""
    rows = [
        {
            "id": conversation.pk,
            "title": conversation.title,
            "user": conversation.user.username,
            "assistant": str(conversation.assistant),
        }
        | {"handover": conversation.handover, "since": conversation.handed_over_at}
        for conversation in handover.get_handover_queue(get_request_user(request))[
            :MAX_LISTED_HANDOVERS
        ]
    ]
    return Response(HandoverListResponse.model_validate({"results": rows}))


@extend_schema(responses={200: ConversationSchema, 404: ErrorResponse})
@api_view(["GET"])
def get_handover(request: Request, conversation_id: UUID) -> Response:
    """Get a handed-over conversation. Answers that the current user may not read are withheld."""
    conversation = handover.get_queued_conversation(get_request_user(request), conversation_id)
    turns = history.load_turns_for_reader(conversation, get_request_user(request))
    return Response(
        history.build_snapshot(
            conversation, [stored_turn.serialize_turn() for stored_turn in turns]
        )
    )


@extend_schema(request=StaffReplyRequest, responses=ACTION_RESPONSES)
@api_view(["POST"])
def send_staff_reply(request: Request, conversation_id: UUID) -> Response:
    """Send a staff reply to the conversation's user."""
    conversation = handover.get_queued_conversation(get_request_user(request), conversation_id)
    handover.add_staff_reply(
        conversation, parse_body(request, StaffReplyRequest).message, get_request_actor(request)
    )
    return Response(status=204)


@extend_schema(request=None, responses=ACTION_RESPONSES)
@api_view(["POST"])
def end_handover(request: Request, conversation_id: UUID) -> Response:
    """End the handover, and return the conversation to the assistant."""
    handover.end_handover(
        handover.get_queued_conversation(get_request_user(request), conversation_id),
        get_request_actor(request),
    )
    return Response(status=204)
