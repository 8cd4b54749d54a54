"""The MCP client, built on the official SDK. Import this module lazily: the SDK loads slowly."""

import json  # Stored definitions are in this module's format.
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

import httpx2
from django.utils.translation import gettext as _
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client

from agentplatform.core.http_client import TIMEOUT_SECONDS
from tools_app.definitions.rows import Rows
from tools_app.exceptions import ToolError
from tools_app.mcp.definitions import ToolDefinition
from tools_app.mcp.models import Server

logger = logging.getLogger(__name__)

MAX_RESPONSE_BYTES = 4 * 2**20
MAX_TOOLS = 1000
SESSION_CLOSE_TIMEOUT_SECONDS = 0.5
DEFINITION_FIELDS = {"name", "title", "description", "input_schema", "output_schema", "annotations"}

get_ssl_context = cache(httpx2.create_ssl_context)


class ConnectionGuard:
    """HTTP event hooks that enforce limits on one connection.

    The SDK hides the exceptions that they raise, so `failure_reason` stores the cause.
    """

    failure_reason = ""

    def record_failure(self, reason: str) -> ToolError:
        self.failure_reason = reason
        return ToolError(reason)

    async def on_request(self, request: httpx2.Request) -> None:
        # The SDK sends DELETE to close its session even after cancellation. Use a short timeout, so
        # that this does not extend the call past its time limit.
        if request.method == "DELETE":
            request.extensions["timeout"] = httpx2.Timeout(SESSION_CLOSE_TIMEOUT_SECONDS).as_dict()

    async def on_response(self, response: httpx2.Response) -> None:
        response.stream = SizeLimitedStream(response.stream, self)
        if response.headers.get("Content-Encoding", "identity") != "identity":
            # Decompression would bypass MAX_RESPONSE_BYTES.
            raise self.record_failure(_("sent a compressed response"))
        if response.request.method == "POST" and response.status_code in (401, 403):
            raise self.record_failure(_("rejected the bearer token"))


class SizeLimitedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, guard: ConnectionGuard) -> None:
        self.stream, self.guard = stream, guard

    async def __aiter__(self) -> AsyncIterator[bytes]:
        byte_count = 0
        async for chunk in self.stream:
            if (byte_count := byte_count + len(chunk)) > MAX_RESPONSE_BYTES:
                raise self.guard.record_failure(
                    _("sent more than %d MB") % (MAX_RESPONSE_BYTES // 2**20)
                )
            yield chunk

    async def aclose(self) -> None:
        await self.stream.aclose()


@asynccontextmanager
async def connect(server: Server) -> AsyncIterator[Client]:
    """Yield a client connected to `server`, and convert any exception to `ToolError`.

    The SDK does not follow redirects to another origin.
    """
    guard, secret = ConnectionGuard(), server.secret
    http_client = httpx2.AsyncClient(
        headers={"Accept-Encoding": "identity"}
        | ({"Authorization": f"Bearer {secret}"} if secret else {}),
        # No read timeout: the caller's time limit cancels the task.
        timeout=httpx2.Timeout(TIMEOUT_SECONDS, read=None),
        verify=get_ssl_context(),
        event_hooks={"request": [guard.on_request], "response": [guard.on_response]},
    )
    transport = streamable_http_client(server.url, http_client=http_client, max_sse_event_size=None)
    try:
        async with (
            http_client,
            Client(transport, cache=None, validate_tool_results=False) as client,
        ):
            yield client
    except Exception as error:
        logger.warning("MCP server %s failed: %r", server, error)
        reason = guard.failure_reason or _("is unreachable or sent an invalid MCP response")
        params = {"name": server, "problem": reason}
        raise ToolError(_("The MCP server “%(name)s” %(problem)s.") % params) from None


async def list_definitions(client: Client) -> list[ToolDefinition]:
    definitions: list[ToolDefinition] = []
    cursor = None
    for _page in range(MAX_TOOLS):
        page = await client.list_tools(cursor=cursor)
        definitions += map(build_definition, page.tools)
        if len(definitions) > MAX_TOOLS:
            break
        if not (cursor := page.next_cursor):
            return definitions
    raise OverflowError(f"The server lists more than {MAX_TOOLS} tools.")


async def call_tool(client: Client, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
    """Call the tool `name`, and convert an INVALID_PARAMS protocol error to an error result.

    Servers report invalid arguments in either form.
    """
    try:
        return await client.call_tool(name, arguments)
    except MCPError as error:
        if error.code != types.INVALID_PARAMS:
            raise
        return types.CallToolResult(content=[types.TextContent(text=error.message)], is_error=True)


def build_definition(tool: types.Tool) -> ToolDefinition:
    fields = tool.model_dump(
        mode="json", by_alias=True, include=DEFINITION_FIELDS, exclude_none=True
    )
    return ToolDefinition(json.dumps(fields))


def extract_text(result: types.CallToolResult) -> str:
    parts = (getattr(block, "resource", block) for block in result.content)
    return "\n".join(
        str(getattr(part, "text", getattr(part, "uri", _("[media omitted]")))) for part in parts
    )


def convert_result(result: types.CallToolResult) -> Any:
    """Convert `result` to an output. A list of objects becomes `Rows`, for charts and merges."""
    value = result.structured_content
    if value is None:
        return extract_text(result)
    if isinstance(value, dict) and value.keys() == {"result"}:
        value = value["result"]  # The MCP SDKs wrap a non-object value in {"result": ...}.
    if value and isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return Rows.from_records(value)
    return value
