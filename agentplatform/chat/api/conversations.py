from datetime import datetime
from typing import Literal
from uuid import UUID

from django.http import HttpResponse
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import BaseModel, Field
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from agentplatform.chat import conversations, handover, history
from agentplatform.chat.capabilities import CapabilitiesResponse, list_capabilities
from agentplatform.chat.events import ConversationSchema
from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from tools_app.api.utils import (
    ErrorResponse,
    get_entry_point,
    get_request_principal,
    get_request_user,
    parse_body,
)
from tools_app.documents.tools import build_file_name
from tools_app.json_values import sanitize_text

PAGE_SIZE = 50
UPDATE_RESPONSES = {204: None, 400: ErrorResponse, 404: ErrorResponse}


class ConversationSummarySchema(BaseModel):
    id: UUID
    title: str
    updated_at: datetime


class ConversationListResponse(BaseModel):
    results: list[ConversationSummarySchema]
    has_more: bool


class AssistantSchema(BaseModel):
    name: str
    title: str
    suggestions: list[str]
    has_staff: bool = Field(description="Whether a handover to staff can be requested.")


class AssistantListResponse(BaseModel):
    results: list[AssistantSchema]


class RenameConversationRequest(BaseModel, str_strip_whitespace=True):
    title: str = Field(min_length=1, max_length=100)


class RatingRequest(BaseModel):
    rating: Literal[-1, 0, 1]
    comment: str = Field("", max_length=1000)


def parse_int_parameter(request: Request, name: str) -> int | None:
    text = request.GET.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 8 else None


@extend_schema(responses=AssistantListResponse)
@api_view(["GET"])
def list_assistants(request: Request) -> Response:
    """List the assistants that the current user may chat with."""
    staffed_ids = handover.get_staffed_assistant_ids()
    assistants = [
        AssistantSchema(
            name=assistant.name,
            title=assistant.title,
            suggestions=list(filter(str.strip, assistant.suggestions.splitlines())),
            has_staff=assistant.pk in staffed_ids,
        )
        for assistant in conversations.list_granted_assistants(get_request_user(request))
    ]
    return Response(AssistantListResponse(results=assistants))


@extend_schema(responses={200: CapabilitiesResponse, 403: ErrorResponse})
@api_view(["GET"])
def get_capabilities(request: Request, name: str) -> Response:
    """List the tables, templates and tools available to the current user with this assistant."""
    user = get_request_user(request)
    return Response(list_capabilities(user, conversations.get_granted_assistant(user, name=name)))


@extend_schema(
    responses=ConversationListResponse,
    operation_id="conversations_list",
    parameters=[OpenApiParameter("q", str), OpenApiParameter("offset", int)],
)
@api_view(["GET"])
def list_conversations(request: Request) -> Response:
    """List the current user's conversations, most recently updated first, 50 per page.

    `q` searches titles and the user's messages.
    """
    matches = conversations.search_conversations(
        get_request_user(request), sanitize_text(request.GET.get("q", ""))
    )
    offset = parse_int_parameter(request, "offset") or 0
    rows = list(
        matches.values(*ConversationSummarySchema.model_fields)[offset : offset + PAGE_SIZE + 1]
    )
    page = {"results": rows[:PAGE_SIZE], "has_more": len(rows) > PAGE_SIZE}
    return Response(ConversationListResponse.model_validate(page))


class ConversationView(APIView):
    @extend_schema(
        responses={200: ConversationSchema, 404: ErrorResponse},
        parameters=[OpenApiParameter("first", int, description="Default: the last 100 turns.")],
    )
    def get(self, request: Request, conversation_id: UUID) -> Response:
        """Get a conversation's turns. After an approval, the turn's answer appears here."""
        conversation = conversations.get_user_conversation(
            get_request_principal(request), conversation_id
        )
        return Response(history.load_snapshot(conversation, parse_int_parameter(request, "first")))

    @extend_schema(request=RenameConversationRequest, responses=UPDATE_RESPONSES)
    def patch(self, request: Request, conversation_id: UUID) -> Response:
        """Rename a conversation."""
        conversation = conversations.get_user_conversation(
            get_request_principal(request), conversation_id
        )
        conversation.title = sanitize_text(parse_body(request, RenameConversationRequest).title)
        conversation.save(update_fields=["title"])
        return Response(status=204)

    @extend_schema(responses=UPDATE_RESPONSES | {409: ErrorResponse})
    def delete(self, request: Request, conversation_id: UUID) -> Response:
        """Delete a conversation and its stored results."""
        conversation = conversations.get_user_conversation(
            get_request_principal(request), conversation_id
        )
        conversations.delete_conversation(
            conversation, Actor.for_user(conversation.user, get_entry_point(request))
        )
        return Response(status=204)


@extend_schema(responses={(200, "text/markdown"): OpenApiTypes.STR, 404: ErrorResponse})
@api_view(["GET"])
def export_conversation(request: Request, conversation_id: UUID) -> HttpResponse:
    """Export the whole conversation as Markdown."""
    user = get_request_user(request)
    conversation = conversations.get_user_conversation(
        get_request_principal(request), conversation_id
    )
    recording.record_entry(
        Action.FILE_DOWNLOADED, Actor.for_user(user, get_entry_point(request)), conversation
    )
    headers = {
        "Content-Disposition": content_disposition_header(
            True, build_file_name(conversation.title, "md")
        )
    }
    text = conversations.render_markdown(conversation)
    return HttpResponse(text, content_type="text/markdown; charset=utf-8", headers=headers)


@extend_schema(request=RatingRequest, responses=UPDATE_RESPONSES)
@api_view(["POST"])
def rate_turn(request: Request, turn_id: UUID) -> Response:
    """Rate a turn: thumbs up (1), thumbs down (-1) or no rating (0). Staff can read rated turns."""
    body = parse_body(request, RatingRequest)
    turn = conversations.get_user_turn(get_request_principal(request), turn_id)
    turn.rating, turn.comment = body.rating, sanitize_text(body.comment)
    turn.reviewed_at = None
    turn.save(update_fields=["rating", "comment", "reviewed_at"])
    return Response(status=204)
