"""The tool provider that exposes each remote MCP tool to the executor."""

from collections.abc import Awaitable
from typing import Any

from django.utils.translation import gettext as _

from agentplatform.core.thread_pools import run_in_database_thread
from audit_app.admin_mixins import get_change_url
from audit_app.recording import REDACTED, Actor
from tools_app.access.caller import Caller
from tools_app.definitions.effects import Card, Effect, format_arguments
from tools_app.definitions.providers import SchemaSpec, providers, review_url_getters
from tools_app.exceptions import Denied, ToolError
from tools_app.execution.calls import OUTCOME_UNKNOWN_MESSAGE
from tools_app.execution.results import append_upstream_error
from tools_app.mcp.models import PROVIDER, RemoteTool, Server
from tools_app.mcp.tool_sync import index_by_name, sync_tools
from tools_app.models import Tool
lazy from tools_app.mcp import client


class RemoteCallEffect(Effect, frozen=True):
    """A call to a remote tool. It runs only if the server's definition matches `fingerprint`."""

    server: str
    name: str
    fingerprint: str
    arguments: dict[str, Any]

    def card(self) -> Card:
        title = _("Run %(name)s on %(server)s") % {"name": self.name, "server": self.server}
        return Card(title=title, facts=format_arguments(self.arguments))

    def commit(self, caller: Caller) -> Awaitable[Any]:
        # Referencing `client` here resolves its slow lazy import on a tool thread, not on the event
        # loop.
        return self.send(client, Server.objects.get(name=self.server), caller)

    async def send(self, client: Any, server: Server, caller: Caller) -> Any:
        is_sent = False
        try:
            async with client.connect(server) as connection:
                definitions = await client.list_definitions(connection)
                current = index_by_name(definitions).get(self.name)
                if current and current.fingerprint == self.fingerprint:
                    is_sent = True
                    result = await client.call_tool(connection, self.name, self.arguments)
        except ToolError as error:
            advice = (
                OUTCOME_UNKNOWN_MESSAGE if is_sent and caller.approved_by else _("Tell the user.")
            )
            raise ToolError(f"{error} {advice}") from None
        if not is_sent:
            await run_in_database_thread(
                sync_tools, server, definitions, Actor.for_system(trace_id=caller.trace_id)
            )
            raise Denied(
                _(
                    "This tool has changed on its server, so nothing was done. "
                    "Tell the user to ask an administrator."
                )
            )
        if result.is_error:
            upstream_message = client.extract_text(result)
            if server.secret:
                upstream_message = upstream_message.replace(server.secret, REDACTED)
            message = _(
                "The MCP server “%s” reported an error. Correct the call, or tell the user."
            )
            raise ToolError(append_upstream_error(message % server, upstream_message))
        return client.convert_result(result)


def build_specs(tool_ids: list[int]) -> dict[int, SchemaSpec]:
    remote_tools = RemoteTool.objects.select_related("tool", "server").filter(tool__in=tool_ids)
    return {remote_tool.tool_id: build_spec(remote_tool) for remote_tool in remote_tools}


def build_spec(remote_tool: RemoteTool) -> SchemaSpec:
    definition, server_name = remote_tool.definition, remote_tool.server.name

    def prepare_call(caller: Caller, arguments: dict[str, Any]) -> RemoteCallEffect:
        return RemoteCallEffect(
            server=server_name,
            name=definition.name,
            fingerprint=definition.fingerprint,
            arguments=arguments,
        )

    def run_call(caller: Caller, arguments: dict[str, Any]) -> Awaitable[Any]:
        return prepare_call(caller, arguments).commit(caller)

    return SchemaSpec(
        name=remote_tool.tool.name,
        description=definition.description,
        schema=definition.schema,
        function=run_call if remote_tool.read_only else prepare_call,
        read_only=remote_tool.read_only,
        effect_type=None if remote_tool.read_only else RemoteCallEffect,
    )


def get_review_url(tool: Tool) -> str:
    return get_change_url(RemoteTool.objects.get(tool=tool))


providers[PROVIDER] = build_specs
review_url_getters[PROVIDER] = get_review_url
