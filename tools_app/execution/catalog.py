"""Joins tool specs with their admin settings and role grants."""

from dataclasses import dataclass
from typing import Any

from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agentplatform.core.error_messages import format_name_suggestions
from tools_app.access.caller import Caller
from tools_app.access.grants import list_granted_objects
from tools_app.definitions.providers import get_defined_tools, get_spec_by_name, load_specs
from tools_app.definitions.registry import ToolSpec, registry
from tools_app.exceptions import Denied, UnknownToolError
from tools_app.models import Tool
from tools_app.signals import tools_discovered


@dataclass(frozen=True, slots=True)
class GrantedTool:
    """A tool that one caller may use, with its spec and its Tool row."""

    spec: ToolSpec
    settings: Tool

    def get_definition(self) -> dict[str, Any]:
        return {
            "name": self.spec.name,
            "description": self.settings.description or self.spec.description,
            "parameters": self.spec.parameters,
        }

    def get_prompt_definition(self) -> dict[str, Any]:
        return self.get_definition() | {"parameters": self.spec.prompt_parameters}


def discover_tools() -> None:
    """Create a Tool row for each registered tool that has none.

    Rows of unregistered tools are kept, to preserve their settings and grants.
    """
    names = registry.keys() - Tool.objects.values_list("name", flat=True)
    if created_tools := [
        Tool.objects.create(name=name, time_limit=registry[name].time_limit)
        for name in sorted(names)
    ]:
        tools_discovered.send(Tool, tools=created_tools)


def get_tools_with_effects() -> QuerySet[Tool]:
    tool_ids = [tool.pk for tool, spec in load_specs(get_defined_tools()) if not spec.read_only]
    return Tool.objects.filter(pk__in=tool_ids)


def list_granted_tools(caller: Caller, **lookup: str) -> list[GrantedTool]:
    tools = (
        tool
        for tool in list_granted_objects(Tool, caller.user, **lookup)
        if caller.is_tool_in_scope(tool.name)
    )
    return [GrantedTool(spec, tool) for tool, spec in load_specs(tools)]


def authorize_tool(caller: Caller, name: str) -> GrantedTool:
    for granted_tool in list_granted_tools(caller, name=name):
        return granted_tool
    if get_spec_by_name(name) is None:
        choices = format_name_suggestions(
            name, (granted_tool.spec.name for granted_tool in list_granted_tools(caller))
        )
        raise UnknownToolError(
            _("There is no tool named “%(name)s”. Call another. %(choices)s")
            % {"name": name, "choices": choices}
        )
    raise Denied(
        _("%(reason)s Do not call it again; tell the user to ask an administrator.")
        % {"reason": get_denial_reason(caller, name) % name}
    )


def get_denial_reason(caller: Caller, name: str) -> str:
    if not User.objects.filter(pk=caller.user.pk, is_active=True).exists():
        return _("This account is deactivated, so it cannot use %s.")
    if not Tool.objects.filter(name=name, enabled=True).exists():
        return _("The tool %s is disabled.")
    if not caller.is_tool_in_scope(name):
        return _("The tool %s is not available to this assistant or key.")
    return _("None of this user's roles may use %s.")
