import asyncio
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.auth.models import Group
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from pydantic_core import to_json
from unfold.decorators import display
from unfold.widgets import UnfoldBooleanSwitchWidget

from audit_app.admin import render_code_block
from audit_app.admin_mixins import (
    AuditedAdmin,
    SuperuserWriteMixin,
    get_admin_actor,
    get_change_url,
)
from tools_app.access import grants
from tools_app.admin_mixins import SecretForm, make_checkbox_field, make_secret_field, save_roles
from tools_app.definitions.providers import invalidate_specs
from tools_app.exceptions import ToolError
from tools_app.json_values import sanitize_text
from tools_app.mcp.definitions import ToolDefinition
from tools_app.mcp.models import DefinitionState, RemoteTool, Server
from tools_app.mcp.tool_sync import suspend_tool, sync_tools
from tools_app.models import Tool
lazy from tools_app.mcp import client

LIST_TOOLS_TIMEOUT_SECONDS = 20


class ServerForm(SecretForm):
    new_secret = make_secret_field(_("Bearer token"))

    def clean_new_secret(self) -> str:
        token = self.cleaned_data["new_secret"]
        if not (token.isascii() and token.isprintable()):
            raise forms.ValidationError(_("The token must be one line of printable ASCII."))
        return token


@admin.register(Server)
class ServerAdmin(SuperuserWriteMixin, AuditedAdmin):
    form = ServerForm
    list_display = ["name", "url", "read_at"]
    save_buttons = {"read_tools": _("Save and read its tools")}

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["name", "read_at", "tool_list"] if obj else []

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        secret_fields = ["new_secret"] if self.has_change_permission(request) else []
        main_fieldset = (None, {"fields": ["name", "url", *secret_fields]})
        return (
            [main_fieldset, (_("Tools"), {"fields": ["read_at", "tool_list"]})]
            if obj
            else [main_fieldset]
        )

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        label = _("%s, with its tools and their grants")
        return [label % server for server in objs], {_("MCP servers"): len(objs)}, set(), []

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        for remote_tool in (
            obj.tools.exclude(state=DefinitionState.GONE) if "url" in form.changed_data else ()
        ):
            suspend_tool(remote_tool, DefinitionState.CHANGED, get_admin_actor(request))

    @display(description=_("tools"))
    def tool_list(self, server: Server) -> str:
        return render_to_string("mcp/tools.html", {"tools": server.tools.select_related("tool")})

    def read_tools(self, request: HttpRequest, server: Server) -> None:
        async def fetch_definitions() -> list[ToolDefinition]:
            async with (
                asyncio.timeout(LIST_TOOLS_TIMEOUT_SECONDS),
                client.connect(server) as connection,
            ):
                return await client.list_definitions(connection)

        try:
            changes = sync_tools(server, asyncio.run(fetch_definitions()), get_admin_actor(request))
        except ToolError as error:
            messages.error(request, str(error))
        except TimeoutError:
            messages.error(
                request, _("The server timed out after %d seconds.") % LIST_TOOLS_TIMEOUT_SECONDS
            )
        else:
            summary = _(
                "%(new)d new, %(changed)d changed, %(gone)d no longer offered. "
                "A new or changed tool stays off until you open it and switch it on."
            )
            messages.success(request, summary % vars(changes))
            for name, reason in changes.skipped_reasons.items():
                params = {"name": sanitize_text(name[:60]), "flaw": reason}
                messages.warning(request, _("“%(name)s” was skipped: %(flaw)s.") % params)


class RemoteToolReviewForm(forms.ModelForm):
    enabled = forms.BooleanField(
        label=_("Enabled"), required=False, widget=UnfoldBooleanSwitchWidget
    )
    roles = make_checkbox_field(Group.objects.order_by("name"), label=_("Granted to"))
    revision = forms.UUIDField(widget=forms.HiddenInput)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        tool = self.instance.tool
        self.initial |= {"enabled": tool.enabled, "revision": tool.revision}  # type: ignore[operator]
        self.initial["roles"] = list(grants.get_granted_roles(tool))

    def clean(self) -> dict[str, Any]:
        # Lock the server row, so that sync_tools() cannot change the definition between this check
        # and the save.
        Server.objects.select_for_update().get(pk=self.instance.server_id)
        tool = Tool.objects.get(pk=self.instance.tool_id)
        if not tool.revision == self.initial["revision"] == self.cleaned_data.get("revision"):
            raise forms.ValidationError(_("The tool changed while this page was open. Reload it."))
        if self.instance.state == DefinitionState.GONE and self.cleaned_data.get("enabled"):
            raise forms.ValidationError(_("The server no longer offers this tool."))
        return self.cleaned_data


@admin.register(RemoteTool)
class RemoteToolAdmin(SuperuserWriteMixin, AuditedAdmin):
    form = RemoteToolReviewForm
    list_display = ["__str__", "server", "state", "read_only"]
    list_select_related = ["tool", "server"]
    readonly_fields = ["server", "state", "description", "definition_json", "tool_settings"]
    fieldsets = [
        (_("What the server says"), {"fields": ["server", "state", "description"]}),
        (_("Arguments and hints"), {"fields": ["definition_json"], "classes": ["collapse"]}),
        (
            _("What you decide"),
            {"fields": ["enabled", "read_only", "roles", "tool_settings", "revision"]},
        ),
    ]

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_view_permission = SuperuserWriteMixin.has_change_permission

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        obj.state = (
            DefinitionState.GONE if obj.state == DefinitionState.GONE else DefinitionState.REVIEWED
        )
        super().save_model(request, obj, form, change)
        tool_queryset = Tool.objects.filter(pk=obj.tool_id)
        tool_queryset.update(enabled=form.cleaned_data["enabled"])
        invalidate_specs(tool_queryset)
        save_roles(request, form, obj.tool)

    def response_post_save_change(self, request: HttpRequest, obj: Any) -> HttpResponse:
        return redirect(get_change_url(obj.server))

    @display(description=_("description"))
    def description(self, remote_tool: RemoteTool) -> str:
        return remote_tool.definition.description

    @display(description=_("definition"))
    def definition_json(self, remote_tool: RemoteTool) -> str:
        return render_code_block(to_json(remote_tool.definition.fields, indent=2).decode())

    @display(description=_("more"))
    def tool_settings(self, remote_tool: RemoteTool) -> str:
        link = '<a class="link" href="{}">{}</a>'
        return format_html(link, get_change_url(remote_tool.tool), _("Time limit and rewording"))
