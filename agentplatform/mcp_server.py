"""The /mcp endpoint: exposes an API key owner's tools to MCP clients. It cannot approve calls.

Django's middleware does not run on this path, so this module checks the Host header, the Origin
header and the API key.
"""

from importlib import import_module
from io import BytesIO
from typing import Any

from django.core.exceptions import DisallowedHost
from django.core.handlers.asgi import ASGIRequest
from django.utils import translation
from django.utils.translation import gettext as _
from pydantic_core import to_json
from rest_framework.exceptions import APIException, NotAuthenticated, PermissionDenied
lazy from mcp import types
lazy from mcp.server import Server
lazy from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from agentplatform.accounts.api_keys import McpKeyAuthentication
from agentplatform.accounts.websocket_authentication import get_trusted_origins
from agentplatform.core.site_url import build_absolute_url
from agentplatform.core.thread_pools import REQUEST_THREADS, run_in_database_thread, run_in_thread
from audit_app.actions import EntryPoint
from tools_app.access.caller import Caller
from tools_app.access.principal import Principal
from tools_app.execution import catalog, downloads
from tools_app.execution.executor import execute_tool
from tools_app.execution.serializers import build_full_schema
from tools_app.models import ToolCall, ToolCallStatus

MAX_REQUEST_BYTES = 2_500_000


async def serve_mcp(scope: Any, receive: Any, send: Any) -> None:
    request = ASGIRequest(scope, BytesIO())
    translation.activate(translation.get_language_from_request(request))
    try:
        principal = await run_in_thread(REQUEST_THREADS, authenticate_request, request)
    except APIException as error:
        headers = [(b"content-type", b"application/json"), (b"www-authenticate", b"Bearer")]
        await send({"type": "http.response.start", "status": error.status_code, "headers": headers})
        await send({"type": "http.response.body", "body": to_json({"detail": str(error)})})
        return

    # One manager per request, so that no session outlives its API key and any process can handle
    # the next request.
    manager = StreamableHTTPSessionManager(
        build_mcp_server(principal),
        stateless=True,
        json_response=True,
        max_request_body_size=MAX_REQUEST_BYTES,
    )
    async with manager.run():
        await manager.handle_request(scope, receive, send)


def authenticate_request(request: Any) -> Principal:
    try:
        origins = get_trusted_origins(request)
    except DisallowedHost:
        raise PermissionDenied(_("The Host header is not an allowed host.")) from None
    if request.headers.get("Origin") not in {None, *origins}:
        raise PermissionDenied(_("Cross-origin requests to /mcp are not allowed."))
    _user, principal = McpKeyAuthentication().authenticate(request) or (None, None)
    if principal is None:
        raise NotAuthenticated(_("Send an API key as “Authorization: Bearer KEY”."))
    # The first import takes about a second, so keep it off the event loop.
    import_module("mcp.server")
    return principal


def build_mcp_server(principal: Principal) -> Server:
    caller = Caller.from_principal(principal, EntryPoint.MCP)

    async def list_tools(context: Any, request: Any) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate(
            {"tools": await run_in_database_thread(list_tool_definitions, caller)}
        )

    async def call_tool(context: Any, request: types.CallToolRequestParams) -> types.CallToolResult:
        call = await execute_tool(caller, request.name, request.arguments or {})
        return types.CallToolResult.model_validate(
            await run_in_database_thread(build_call_result, principal, call)
        )

    return Server(
        "Agent Platform",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        # Without this, the SDK lists all tools before each call.
        get_tool_input_schema=lambda name: None,
    )


def list_tool_definitions(caller: Caller) -> list[dict[str, Any]]:
    """Return the MCP definitions of the tools granted to `caller`.

    The client controls the system prompt, so each `briefing` is appended to the description of the
    first tool that declares it.
    """
    tools, seen_briefings = [], set()
    for granted_tool in catalog.list_granted_tools(caller):
        definition, briefing = granted_tool.get_definition(), granted_tool.spec.briefing
        briefing_text = briefing(caller) if briefing and briefing not in seen_briefings else ""
        seen_briefings.add(briefing)
        tools.append(
            {
                "name": definition["name"],
                "description": f"{definition['description']}\n\n{briefing_text}".strip(),
                "inputSchema": definition["parameters"],
                "annotations": {"readOnlyHint": granted_tool.spec.is_side_effect_free},
            }
        )
    return tools


def build_call_result(principal: Principal, call: ToolCall) -> dict[str, Any]:
    """Return the MCP result: text for the client's model, and `call` in the REST API's format."""
    call_data = build_full_schema(call).model_dump(mode="json", exclude={"card", "approval"})
    if call.status == ToolCallStatus.WAITING:
        text = _(
            "Nothing has been done yet. A person must approve this under Approvals on the chat "
            "page: %s Tell the user; do not call it again."
        ) % build_absolute_url("/#approvals")
    elif call.file_id:
        call_data["link"] = build_absolute_url(
            downloads.create_signed_path(principal, call.pk, call.file_id)
        )
        text = _("file=%(id)s Give the user this link, which lasts two hours: %(link)s") % {
            "id": call.file_id,
            "link": call_data["link"],
        }
    else:
        text = call.reply
    return {
        "content": [{"type": "text", "text": text}],
        "structuredContent": call_data,
        "isError": call.status not in (ToolCallStatus.OK, ToolCallStatus.WAITING),
    }
