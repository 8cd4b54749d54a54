import asyncio
from typing import Any
from uuid import UUID

from django.db import IntegrityError
from django.http import Http404, HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import BaseModel, Field
from rest_framework.decorators import api_view
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response

from agentplatform.core.thread_pools import run_in_database_thread
from tools_app.access.caller import Caller
from tools_app.access.provenance import AccessChecker
from tools_app.api.utils import (
    IDEMPOTENCY_KEY,
    ErrorResponse,
    build_async_response,
    get_entry_point,
    get_idempotent_id,
    get_request_principal,
    get_request_user,
    make_key_reused_error,
    parse_body,
)
from tools_app.exceptions import Denied, Invalid
from tools_app.execution import approvals, catalog, results
from tools_app.execution.executor import execute_tool
from tools_app.execution.serializers import (
    ResultSchema,
    ToolCallSchema,
    serialize_call,
    serialize_calls,
    serialize_executed_call,
    serialize_result,
)
from tools_app.json_values import sanitize_text, to_json_value
from tools_app.models import ToolCall

DECISION_RESPONSES = {
    200: ToolCallSchema,
    403: ErrorResponse,
    404: ErrorResponse,
    409: ErrorResponse,
}


class ToolSchema(BaseModel):
    name: str
    description: str
    parameters: dict[str, Any]
    read_only: bool


class ToolListResponse(BaseModel):
    results: list[ToolSchema]


class ToolCallListResponse(BaseModel):
    results: list[ToolCallSchema]


class CountResponse(BaseModel):
    count: int


class ExcludeRecipientsRequest(BaseModel):
    items: list[int] = Field(max_length=1000, description="The ids of the card's previews.")


def get_request_caller(request: Request) -> Caller:
    return Caller.from_principal(get_request_principal(request), get_entry_point(request))


def build_call_response(request: Request, call: ToolCall, **card_options: Any) -> Response:
    return Response(serialize_call(call, AccessChecker(get_request_user(request)), **card_options))


@extend_schema(responses=ToolListResponse)
@api_view(["GET"])
def list_tools(request: Request) -> Response:
    """List the tools that the current user may call."""
    granted_tools = catalog.list_granted_tools(get_request_caller(request))
    tools = [
        ToolSchema(**granted_tool.get_definition(), read_only=granted_tool.spec.is_side_effect_free)
        for granted_tool in granted_tools
    ]
    return Response(ToolListResponse(results=tools))


@extend_schema(
    request=OpenApiTypes.OBJECT,
    responses={200: ToolCallSchema, 422: ErrorResponse},
    parameters=[IDEMPOTENCY_KEY],
)
@api_view(["POST"])
def call_tool(request: Request, name: str) -> HttpResponse:
    """Call a tool, with its arguments as the request body. The outcome is in `status`."""
    caller = get_request_caller(request)
    arguments = request.data
    call_id = get_idempotent_id(request)

    def get_existing_call() -> ToolCallSchema | None:
        call = ToolCall.objects.filter(pk=call_id).first() if call_id else None
        # A call whose arguments could not be parsed has none stored, and had no effect.
        if call and (
            call.tool != name or (call.arguments and call.arguments != to_json_value(arguments))
        ):
            raise make_key_reused_error()
        return serialize_call(call, AccessChecker(caller.user)) if call else None

    async def execute_call() -> ToolCallSchema | None:
        try:
            return await serialize_executed_call(
                await execute_tool(caller, name, arguments, call_id)
            )
        except IntegrityError:
            if call_id is None:
                raise
            # A concurrent request with the same Idempotency-Key was stored first. Only the stored
            # call can have an effect.
            return await run_in_database_thread(get_existing_call)

    return (
        Response(existing_call)
        if (existing_call := get_existing_call())
        else build_async_response(request, execute_call)
    )


@extend_schema(
    responses={200: ToolCallSchema, 404: ErrorResponse},
    parameters=[
        OpenApiParameter("page", int, description="Page number of the card's previews."),
        OpenApiParameter("find", str, description="Filter previews by part of the email address."),
    ],
)
@api_view(["GET"])
def get_call(request: Request, call_id: UUID) -> Response:
    """Get a tool call, including the progress of its effect."""
    page, search = request.GET.get("page", "")[:9], sanitize_text(request.GET.get("find", ""))
    call = approvals.get_visible_call(get_request_principal(request), call_id)
    return build_call_response(
        request, call, page=int(page) if page.isdecimal() else 1, search=search
    )


@extend_schema(request=None, responses=DECISION_RESPONSES, parameters=[IDEMPOTENCY_KEY])
@api_view(["POST"])
def approve_call(request: Request, call_id: UUID) -> HttpResponse:
    """Approve a waiting tool call and run it."""
    principal = get_request_principal(request)
    try:
        future = approvals.approve_tool_call(call_id, principal, get_entry_point(request))
    except approvals.ApprovalError:
        call = approvals.get_visible_call(principal, call_id)
        if (
            get_idempotent_id(request)
            and call.approved_at
            and call.decided_by == principal.user.username
        ):
            return build_call_response(request, call)
        raise

    async def wait_for_call() -> ToolCallSchema:
        # Shielded, so that a client disconnect does not cancel an approved effect.
        call = await asyncio.shield(asyncio.wrap_future(future))
        return await run_in_database_thread(serialize_call, call, AccessChecker(principal.user))

    return build_async_response(request, wait_for_call)


@extend_schema(request=None, responses=DECISION_RESPONSES)
@api_view(["POST"])
def reject_call(request: Request, call_id: UUID) -> Response:
    """Reject a waiting tool call."""
    return build_call_response(
        request,
        approvals.reject_tool_call(
            call_id, get_request_principal(request), get_entry_point(request)
        ),
    )


@extend_schema(request=ExcludeRecipientsRequest, responses=DECISION_RESPONSES)
@api_view(["POST"])
def exclude_recipients(request: Request, call_id: UUID) -> Response:
    """Exclude recipients from a waiting tool call."""
    preview_ids = parse_body(request, ExcludeRecipientsRequest).items
    return build_call_response(
        request,
        approvals.exclude_recipients(
            call_id, preview_ids, get_request_principal(request), get_entry_point(request)
        ),
    )


@extend_schema(request=None, responses=DECISION_RESPONSES)
@api_view(["POST"])
def cancel_call(request: Request, call_id: UUID) -> Response:
    """Cancel the unfinished work of an approved tool call, such as emails that are still queued."""
    return build_call_response(
        request,
        approvals.cancel_remaining_work(
            call_id, get_request_principal(request), get_entry_point(request)
        ),
    )


@extend_schema(responses=ToolCallListResponse)
@api_view(["GET"])
def list_approvals(request: Request) -> Response:
    """List the newest 100 tool calls that the current user can approve."""
    principal = get_request_principal(request)
    return Response(
        ToolCallListResponse(
            results=serialize_calls(
                approvals.list_decidable_calls(principal), AccessChecker(principal.user)
            )
        )
    )


@extend_schema(responses=CountResponse)
@api_view(["GET"])
def count_approvals(request: Request) -> Response:
    """Count the tool calls that the current user can approve, up to 100."""
    return Response(
        CountResponse(count=len(approvals.list_decidable_calls(get_request_principal(request))))
    )


@extend_schema(responses={200: ResultSchema, 403: ErrorResponse, 404: ErrorResponse})
@api_view(["GET"])
def get_result(request: Request, result_id: str) -> Response:
    """Get a stored result that belongs to the current user."""
    try:
        return Response(
            serialize_result(results.load_result(get_request_caller(request), result_id))
        )
    except Invalid:
        raise Http404 from None
    except Denied as error:
        raise PermissionDenied(str(error)) from None
