from typing import Any

from django.contrib import admin, messages
from django.db import models
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.urls import path, reverse
from django.utils.functional import lazy
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _
from unfold.admin import StackedInline
from unfold.decorators import display
from unfold.widgets import UnfoldAdminTextareaWidget

from audit_app.admin_mixins import (
    AuditedAdmin,
    ParentPermissionsMixin,
    SuperuserWriteMixin,
    get_admin_actor,
    get_change_url,
    is_administrator,
)
from tools_app.admin_mixins import format_granted_roles, save_roles
from tools_app.http.admin.forms import ArgumentFormSet, ConnectionForm, OperationForm
from tools_app.http.admin.views import select_operations_view, try_operation_view
from tools_app.http.models import Argument, AuthType, Connection, Operation
from tools_app.http.operation_drafts import add_operation, load_presets

GRANT_PREFETCHES = ("tool__grants__group", "tool__grants__permission")
SHORT_TEXTAREAS: Any = {models.TextField: {"widget": UnfoldAdminTextareaWidget({"rows": 5})}}


def get_requested_preset(request: HttpRequest) -> dict[str, Any]:
    return load_presets().get(request.GET.get("preset", ""), {})


def exclude_fields(fieldsets: Any, hidden_fields: set[str]) -> list[Any]:
    filtered = [
        (
            title,
            options | {"fields": [name for name in options["fields"] if name not in hidden_fields]},
        )
        for title, options in fieldsets
    ]
    return [(title, options) for title, options in filtered if options["fields"]]


@admin.register(Connection)
class ConnectionAdmin(SuperuserWriteMixin, AuditedAdmin):
    form = ConnectionForm
    formfield_overrides = SHORT_TEXTAREAS
    list_display = ["name", "base_url", "auth"]
    list_before_template = "http/presets.html"
    readonly_fields = ["operation_list"]
    fieldsets = [
        (None, {"fields": ["name", "base_url"]}),
        (_("Operations"), {"fields": ["operation_list", "openapi_file"]}),
        (
            _("Sign-in"),
            {
                "fields": [
                    *("auth", "client_id", "new_secret", "token_url", "token_request"),
                    *("token_fields", "token_at", "lifetime_at"),
                    *("key_place", "key_name", "key_prefix"),
                ]
            },
        ),
        (
            _("Advanced"),
            {
                "fields": ["success_when", "error_code_at", "idempotency_header"],
                "classes": ["collapse"],
            },
        ),
    ]
    conditional_fields = {
        "new_secret": "auth != 'none'",
        "client_id": "['basic', 'oauth2', 'token'].includes(auth)",
        **dict.fromkeys(["token_url", "token_fields"], "['oauth2', 'token'].includes(auth)"),
        **dict.fromkeys(["token_request", "token_at", "lifetime_at"], "auth == 'token'"),
        **dict.fromkeys(["key_place", "key_name"], "['key', 'token'].includes(auth)"),
        "key_prefix": "['key', 'token'].includes(auth) && key_place == 'header'",
    }

    def get_urls(self) -> list[Any]:
        view = self.admin_site.admin_view(select_operations_view)
        return [path("<int:pk>/pick/", view, name="http_connection_pick"), *super().get_urls()]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        hidden_fields = set() if is_administrator(request) else {"new_secret", "openapi_file"}
        return exclude_fields(self.fieldsets, hidden_fields if obj else {"operation_list"})

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"presets": load_presets()})

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        return dict(get_requested_preset(request).get("connection", {}))

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        if not change and (preset := get_requested_preset(request)):
            for draft in preset["operations"]:
                add_operation(form.instance, draft, get_admin_actor(request))
            messages.info(request, preset["next_step"])
        if form.instance.auth != AuthType.NONE and not form.instance.encrypted_secret:
            messages.warning(request, _("It has no secret. Its tools fail until you enter one."))

    def response_add(self, request: HttpRequest, obj: Any, *args: Any) -> HttpResponse:
        if request.FILES or obj.operations.exists() or "_continue" in request.POST:
            return self.redirect_to_selection(request, obj) or redirect(get_change_url(obj))
        messages.success(request, _("%s was added. Now describe its first operation.") % obj)
        return redirect(reverse("admin:http_operation_add", query={"connection": obj.pk}))

    def response_change(self, request: HttpRequest, obj: Any) -> HttpResponse:
        return self.redirect_to_selection(request, obj) or super().response_change(request, obj)

    def redirect_to_selection(
        self, request: HttpRequest, connection: Connection
    ) -> HttpResponse | None:
        return redirect("admin:http_connection_pick", connection.pk) if request.FILES else None

    @display(description=_("offered as tools"))
    def operation_list(self, connection: Connection) -> str:
        # Render lazily: Unfold evaluates a read-only field six times but outputs it once.
        return lazy(render_operation_table, SafeString)(connection)


def render_operation_table(connection: Connection) -> str:
    operations = connection.operations.select_related("tool").prefetch_related(*GRANT_PREFETCHES)
    rows = [(operation, format_granted_roles(operation.tool)) for operation in operations]
    return render_to_string("http/operations.html", {"connection": connection, "all": rows})


class ArgumentInline(SuperuserWriteMixin, ParentPermissionsMixin, StackedInline):
    model = Argument
    formset = ArgumentFormSet
    extra = 0
    fields = [
        *("name", "place", "kind", "required"),
        *("source", "value", "minimum", "maximum"),
        *("description", "choices", "alias"),
    ]


@admin.register(Operation)
class OperationAdmin(SuperuserWriteMixin, AuditedAdmin):
    form = OperationForm
    formfield_overrides = SHORT_TEXTAREAS
    inlines = [ArgumentInline]
    list_display = ["name", "connection", "method", "path", "granted_to"]
    list_filter = ["connection"]
    search_fields = ["name", "path"]
    readonly_fields = ["tool_settings"]
    save_buttons = {"try_operation": _("Save and try it")}
    fieldsets = [
        (None, {"fields": ["connection", "name", "description", "roles", "tool_settings"]}),
        (_("Request"), {"fields": ["method", "path", "changes_data", "encoding"]}),
        (
            _("Answer"),
            {"fields": ["rows_at", "fields", "paging", "next_at", "total_at", "max_rows"]},
        ),
    ]
    conditional_fields = {
        "encoding": "method != 'GET'",
        "next_at": "['cursor', 'link'].includes(paging)",
    }

    def get_urls(self) -> list[Any]:
        view = self.admin_site.admin_view(try_operation_view)
        return [path("<int:pk>/try/", view, name="http_operation_try"), *super().get_urls()]

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        operations = super().get_queryset(request).select_related("connection", "tool")
        return operations.defer("connection__drafts").prefetch_related(*GRANT_PREFETCHES)

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        hidden_fields = set() if is_administrator(request) else {"roles"}
        return exclude_fields(self.fieldsets, hidden_fields if obj else {"tool_settings"})

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        # Default to all fields: the available ones are unknown until a test request is sent.
        return {"fields": "*"} | super().get_changeform_initial_data(request)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        form.instance.add_path_arguments()
        save_roles(request, form, form.instance.tool)

    def try_operation(self, request: HttpRequest, operation: Operation) -> HttpResponse:
        return redirect("admin:http_operation_try", operation.pk)

    @display(description=_("granted to"))
    def granted_to(self, operation: Operation) -> str:
        return format_granted_roles(operation.tool)

    @display(description=_("as a tool"))
    def tool_settings(self, operation: Operation) -> str:
        text = _("Time limit, on or off, and what the model sees")
        return format_html('<a class="link" href="{}">{}</a>', get_change_url(operation.tool), text)
