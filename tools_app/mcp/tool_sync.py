"""Synchronize local tools with an MCP server's tool list. Synchronization never enables a tool."""

import re
from dataclasses import dataclass, field

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agentplatform.core.http_client import EXTERNAL_TOOL_TIME_LIMIT
from agentplatform.core.translation import interpolate_lazy
from audit_app import recording
from audit_app.actions import Action
from audit_app.admin_mixins import get_change_url
from audit_app.recording import Actor
from tools_app.definitions.providers import invalidate_specs, validate_new_name
from tools_app.mcp.definitions import ToolDefinition
from tools_app.mcp.models import PROVIDER, DefinitionState, RemoteTool, Server
from tools_app.models import Tool
from tools_app.notifications.dispatch import send_notification
from tools_app.notifications.models import Topic


@dataclass
class SyncResult:
    new: int = 0
    changed: int = 0
    gone: int = 0
    skipped_reasons: dict[str, str] = field(default_factory=dict)  # Keyed by remote tool name.


@transaction.atomic
def sync_tools(server: Server, definitions: list[ToolDefinition], actor: Actor) -> SyncResult:
    # The UPDATE locks the server row, so concurrent syncs cannot import the same tool twice.
    if not Server.objects.filter(pk=server.pk, url=server.url).update(read_at=timezone.now()):
        return SyncResult()
    changes = SyncResult()
    existing = {
        remote_tool.remote_name: remote_tool for remote_tool in server.tools.select_related("tool")
    }
    for name, definition in index_by_name(definitions).items():
        remote_tool = existing.get(name)
        is_unchanged = remote_tool and remote_tool.definition.fingerprint == definition.fingerprint
        if not is_unchanged and (reason := definition.get_validation_error()):
            changes.skipped_reasons[name] = reason
        elif remote_tool is None:
            create_remote_tool(server, definition, actor)
            changes.new += 1
        elif existing.pop(name).state == DefinitionState.GONE or not is_unchanged:
            remote_tool.definition_text = definition.text
            suspend_tool(remote_tool, DefinitionState.CHANGED, actor)
            changes.changed += 1
    for remote_tool in existing.values():
        if remote_tool.state != DefinitionState.GONE:
            suspend_tool(remote_tool, DefinitionState.GONE, actor)
            changes.gone += 1
    return changes


def index_by_name(definitions: list[ToolDefinition]) -> dict[str, ToolDefinition]:
    return {definition.name: definition for definition in definitions}


def create_remote_tool(server: Server, definition: ToolDefinition, actor: Actor) -> None:
    name = build_local_name(server, definition)
    tool = Tool.objects.create(
        name=name, provider=PROVIDER, enabled=False, time_limit=EXTERNAL_TOOL_TIME_LIMIT
    )
    server.tools.create(tool=tool, remote_name=definition.name, definition_text=definition.text)
    details = {"server": server.name, "definition": definition.fingerprint}
    recording.record_entry(Action.RECORD_ADDED, actor, tool, details=details)


def build_local_name(server: Server, definition: ToolDefinition) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{server.name}_{definition.name}")
    try:
        validate_new_name(name)
    except ValidationError:  # The name is too long or already in use.
        return f"{name[:55]}_{definition.fingerprint[:8]}"
    return name


def suspend_tool(remote_tool: RemoteTool, state: DefinitionState, actor: Actor) -> None:
    """Disable the tool and clear `read_only`: its review applied to the previous definition."""
    remote_tool.state, remote_tool.read_only = state, False
    remote_tool.save()
    tool_queryset = Tool.objects.filter(pk=remote_tool.tool_id)
    was_enabled = tool_queryset.filter(enabled=True).update(enabled=False)
    invalidate_specs(tool_queryset)
    details = {"state": state, "enabled": False, "definition": remote_tool.definition.fingerprint}
    recording.record_entry(Action.RECORD_CHANGED, actor, remote_tool.tool, details=details)
    if was_enabled:
        message = _("The MCP tool %s was changed or removed, so it has been disabled.")
        send_notification(
            Topic.ALERTS,
            f"mcp {remote_tool.tool.revision}",
            interpolate_lazy(message, remote_tool),
            get_change_url(remote_tool),
        )
