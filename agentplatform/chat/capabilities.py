"""The tables, templates and tools that a user's grants and data policy make available."""

from typing import Any

from django.contrib.auth.models import User
from django.utils.translation import gettext as _
from pydantic import BaseModel

from agentplatform.chat.models import Assistant
from agentplatform.chat.turn_context import get_allowed_tool_names
from audit_app.actions import EntryPoint
from templates_app.models import DocumentTemplate, MailTemplate
from tools_app.access.caller import Caller
from tools_app.database.policy import UserDataPolicy
from tools_app.database.schema_prompt import build_schema_prompt
from tools_app.definitions.registry import get_first_sentence
from tools_app.documents.template_lookup import get_usable_templates
from tools_app.execution import catalog

MAX_LISTED_ITEMS = 30


class CapabilitySchema(BaseModel):
    name: str
    about: str
    example: str = ""


class CapabilitiesResponse(BaseModel):
    tables: list[CapabilitySchema]
    templates: list[CapabilitySchema]
    tools: list[CapabilitySchema]


def list_capabilities(user: User, assistant: Assistant) -> CapabilitiesResponse:
    caller = Caller(user, EntryPoint.CHAT, only_tools=get_allowed_tool_names(assistant))
    granted_tools = {
        granted_tool.spec.name: granted_tool for granted_tool in catalog.list_granted_tools(caller)
    }
    data_policy = UserDataPolicy(user)
    can_read_data = any(
        granted_tool.spec.briefing is build_schema_prompt for granted_tool in granted_tools.values()
    )
    policies = (
        data_policy.get_policy_by_id(listing.id)
        for listing in data_policy.table_summaries[:MAX_LISTED_ITEMS]
        if can_read_data
    )
    tables = [
        CapabilitySchema(
            name=policy.table.label,
            about=policy.table.record.description or ", ".join(list(policy.columns)[:12]),
            example=_("Show me ten rows of %s.") % policy.table.label,
        )
        for policy in filter(None, policies)
    ]
    template_types: list[tuple[str, Any, str]] = [
        ("send_email", MailTemplate, _("Send the %s email to ")),
        ("make_pdf", DocumentTemplate, _("Make a %s PDF of ")),
    ]
    templates = [
        CapabilitySchema(name=name, about=template.description, example=example % name)
        for tool_name, model, example in template_types
        if tool_name in granted_tools
        for name, template in get_usable_templates(model, caller).items()
    ]
    tools = [
        CapabilitySchema(
            name=name, about=_(get_first_sentence(granted_tool.get_definition()["description"]))
        )
        for name, granted_tool in granted_tools.items()
    ]
    return CapabilitiesResponse(
        tables=tables, templates=templates[:MAX_LISTED_ITEMS], tools=tools[:MAX_LISTED_ITEMS]
    )
