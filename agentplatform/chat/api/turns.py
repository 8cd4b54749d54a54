import asyncio
from collections.abc import AsyncIterator
from typing import Self
from uuid import UUID

from django.contrib.auth.models import User
from django.db import IntegrityError
from django.http import HttpResponseBase, StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from pydantic import BaseModel, Field
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from agentplatform.chat import admission_control, conversations, history, recovery, turns
from agentplatform.chat.events import Event, TurnChanged, TurnStatusValue
from agentplatform.chat.models import Turn
from agentplatform.chat.turn_context import TurnContext
from agentplatform.chat.turn_runner import TurnRunner
from agentplatform.core.event_loop import start_task_threadsafe
from agentplatform.core.thread_pools import run_in_database_thread
from tools_app.api.utils import (
    IDEMPOTENCY_KEY,
    ErrorResponse,
    build_async_response,
    get_entry_point,
    get_idempotent_id,
    get_request_principal,
    make_key_reused_error,
    parse_body,
)
from tools_app.execution.serializers import ToolCallSchema, serialize_waiting_calls

KEEP_ALIVE_INTERVAL_SECONDS = 15


class StreamOptionRequest(BaseModel):
    stream: bool = Field(False, description="Respond with server-sent events.")


class ChatRequest(StreamOptionRequest, turns.TurnRequest):
    pass


class ChatResponse(BaseModel):
    conversation: UUID
    turn: UUID
    status: TurnStatusValue
    answer: str
    error: str | None
    tool_calls: list[ToolCallSchema]

    def add_pending_workflow_calls(self, user: User) -> Self:
        """Report waiting_approval if the turn is done but a workflow it started awaits approval."""
        if self.status == "done" and (
            pending_calls := serialize_waiting_calls(str(self.turn), user)
        ):
            self.status, self.tool_calls = "waiting_approval", [*self.tool_calls, *pending_calls]
        return self


CHAT_RESPONSES = {200: ChatResponse, (200, "text/event-stream"): OpenApiTypes.STR} | dict.fromkeys(
    [400, 403, 404, 409, 422, 429, 503], ErrorResponse
)


@extend_schema(request=ChatRequest, parameters=[IDEMPOTENCY_KEY], responses=CHAT_RESPONSES)
@api_view(["POST"])
def send_message(request: Request) -> HttpResponseBase:
    """Send a message. The response is returned when the turn ends or pauses for approval."""
    chat_request, turn_id = parse_body(request, ChatRequest), get_idempotent_id(request)
    try:
        if turn_id and Turn.objects.filter(pk=turn_id).exists():
            return replay_response(request, turn_id, chat_request)
        with admission_control.reserve_turn_slot():
            context = turns.create_turn(
                get_request_principal(request), get_entry_point(request), chat_request, turn_id
            )
    except IntegrityError:
        if turn_id is None:
            raise
        return replay_response(request, turn_id, chat_request)
    return start_turn_and_respond(request, context, chat_request.stream)


@extend_schema(request=StreamOptionRequest, responses=CHAT_RESPONSES)
@api_view(["POST"])
def retry_turn(request: Request, conversation_id: UUID) -> HttpResponseBase:
    """Continue the last turn, or regenerate its answer. Tool calls are not run again."""
    is_streaming = parse_body(request, StreamOptionRequest).stream
    with admission_control.reserve_turn_slot():
        context = turns.prepare_retry(
            get_request_principal(request), get_entry_point(request), conversation_id
        )
    return start_turn_and_respond(request, context, is_streaming)


@extend_schema(request=None, responses={204: None, 404: ErrorResponse})
@api_view(["POST"])
def stop_turn(request: Request, conversation_id: UUID) -> Response:
    """Stop the conversation's current turn, and cancel its pending approvals."""
    recovery.stop_turn(get_request_principal(request), get_entry_point(request), conversation_id)
    return Response(status=204)


def start_turn_and_respond(
    request: Request, context: TurnContext, is_streaming: bool
) -> HttpResponseBase:
    if is_streaming:
        events: asyncio.Queue[Event] = asyncio.Queue()
        start_task_threadsafe(TurnRunner(context, events.put_nowait).run_turn())
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return StreamingHttpResponse(
            stream_sse_events(events), content_type="text/event-stream", headers=headers
        )
    runner = TurnRunner(context)
    turn_future = start_task_threadsafe(runner.run_turn())

    async def build_response() -> ChatResponse:
        await asyncio.shield(asyncio.wrap_future(turn_future))
        response = ChatResponse.model_validate(
            {
                "conversation": runner.turn.conversation_id,
                "turn": runner.turn.pk,
                "status": str(runner.turn.status),
                "answer": runner.answer,
                "error": runner.turn.error or None,
                "tool_calls": list(runner.call_schemas.values()),
            }
        )
        called_tool_names = {call.tool for call in response.tool_calls}
        if any(
            tool.spec.calls_other_tools and tool.spec.name in called_tool_names
            for tool in context.granted_tools
        ):
            return await run_in_database_thread(
                response.add_pending_workflow_calls, context.caller.user
            )
        return response

    return build_async_response(request, build_response)


def replay_response(request: Request, turn_id: UUID, chat_request: ChatRequest) -> Response:
    """Return the turn's current state for a repeated Idempotency-Key, always as JSON."""
    turn = Turn.objects.get(pk=turn_id)
    if turn.question != chat_request.message:
        raise make_key_reused_error()
    conversation = conversations.get_user_conversation(
        get_request_principal(request), turn.conversation_id
    )
    (turn_schema,) = history.serialize_turns(
        history.load_turns(conversation, turn.number, with_results=True)[:1]
    )
    calls = [call for step in turn_schema.steps for call in step.calls]
    fields = turn_schema.model_dump(include={"status", "answer", "error"})
    response = ChatResponse(conversation=conversation.pk, turn=turn.pk, tool_calls=calls, **fields)
    return Response(response.add_pending_workflow_calls(conversation.user))


async def stream_sse_events(events: asyncio.Queue[Event]) -> AsyncIterator[str]:
    has_started = False
    while True:
        try:
            async with asyncio.timeout(KEEP_ALIVE_INTERVAL_SECONDS):
                event = await events.get()
        except TimeoutError:
            # Without this, a proxy would close the idle connection while the model is slow.
            yield ": waiting\n\n"
            continue
        yield f"event: {event.kind}\ndata: {event.model_dump_json()}\n\n"
        if isinstance(event, TurnChanged):
            if has_started:
                return
            has_started = True
