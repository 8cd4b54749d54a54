"""Admin views to select operations from an OpenAPI file and to send a test request."""

from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _
from pydantic_core import to_json

from agentplatform.core.event_loop import start_task_threadsafe
from audit_app.actions import EntryPoint
from audit_app.admin_mixins import get_admin_actor, get_change_url, is_administrator
from tools_app.access import grants
from tools_app.access.caller import Caller
from tools_app.execution.calls import get_effect
from tools_app.execution.executor import execute_tool
from tools_app.http.argument_types import format_value
from tools_app.http.models import Connection, Operation
from tools_app.http.operation_drafts import add_operation
from tools_app.http.request_builder import build_input_schema
from tools_app.models import ToolCallStatus

MAX_PREVIEW_ROWS = 20


def select_operations_view(request: Any, pk: int) -> HttpResponse:
    if not is_administrator(request):
        raise PermissionDenied
    connection = get_object_or_404(Connection, pk=pk)
    existing = set(connection.operations.values_list("method", "path"))
    drafts_by_key = {f"{draft['method']} {draft['path']}": draft for draft in connection.drafts}
    if request.method == "POST":
        added_count = 0
        for key in request.POST.getlist("operation"):
            if key in drafts_by_key and "problem" not in drafts_by_key[key]:
                try:
                    add_operation(connection, drafts_by_key[key], get_admin_actor(request))
                    added_count += 1
                except ValidationError as error:
                    params = {"key": key, "why": " ".join(error.messages)}
                    messages.error(request, _("%(key)s was not added. %(why)s") % params)
        if added_count:
            message = _("Added: %d. Open each to check its arguments and fields, and to grant it.")
            messages.success(request, message % added_count)
        return redirect(get_change_url(connection))
    context = {
        "title": _("Pick operations of %s") % connection,
        "opts": Connection._meta,
        "drafts": [
            (key, draft, (draft["method"], draft["path"]) in existing)
            for key, draft in drafts_by_key.items()
        ],
    }
    return render(
        request, "http/select_operations.html", admin.site.each_context(request) | context
    )


def try_operation_view(request: Any, pk: int) -> HttpResponse:
    """Call the operation as the administrator, with the usual grant check, approval and audit."""
    if not is_administrator(request):
        raise PermissionDenied
    operation = get_object_or_404(Operation, pk=pk)
    schema = build_input_schema(operation)
    submitted = {name: request.POST.get(f"argument-{name}", "") for name in schema["properties"]}
    context: dict[str, Any] = {
        "title": _("Try %s") % operation,
        "opts": Operation._meta,
        "operation": operation,
        "inputs": [
            (name, property_schema, name in schema["required"], submitted[name])
            for name, property_schema in schema["properties"].items()
        ],
    }
    user_roles = request.user.groups.order_by("name")
    for role in user_roles:
        if str(role.pk) == request.POST.get("grant"):
            grants.grant_permissions(role, [operation.tool], get_admin_actor(request))
    if not grants.get_granted_roles(operation.tool).filter(user=request.user).exists():
        context["roles_to_grant"] = user_roles
    if request.method == "POST":
        caller = Caller(request.user, EntryPoint.ADMIN)
        arguments = {name: text for name, text in submitted.items() if text}
        context["call"] = call = start_task_threadsafe(
            execute_tool(caller, operation.name, arguments)
        ).result()
        if call.result:
            preview_rows = call.result.rows[:MAX_PREVIEW_ROWS]
            context["rows"] = [
                ["" if cell is None else format_value(cell) for cell in row] for row in preview_rows
            ]
        elif call.status == ToolCallStatus.WAITING and (effect := get_effect(call)):
            card = effect.card()
            context |= {"card": card, "facts": card.facts.items()}
        elif call.status == ToolCallStatus.OK:
            context["value"] = to_json(call.value, indent=2).decode()
    return render(request, "http/test_request.html", admin.site.each_context(request) | context)
