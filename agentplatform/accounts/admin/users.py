from typing import Any

from allauth.account.models import EmailAddress
from allauth.socialaccount.models import SocialAccount, SocialApp, SocialToken
from django import forms
from django.apps import apps
from django.contrib import admin
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.models import Group, Permission, User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _
from unfold.admin import TabularInline
from unfold.decorators import action, display
from unfold.forms import AdminPasswordChangeForm, UserChangeForm, UserCreationForm

from agentplatform.accounts.api_keys import create_api_key
from agentplatform.accounts.models import ApiKey
from agentplatform.accounts.staff_roles import sync_staff_status
from agentplatform.accounts.views.login import login_view
from agentplatform.accounts.views.passwords import ChangePasswordView, render_password_links
from agentplatform.accounts.views.user_import import handle_user_import
from agentplatform.core.site_url import build_absolute_url
from audit_app import recording
from audit_app.actions import Action
from audit_app.admin_mixins import (
    AuditedAdmin,
    ReadOnlyAdminMixin,
    SuperuserWriteMixin,
    get_admin_actor,
    is_administrator,
)
from tools_app.access import grants
from tools_app.admin_mixins import get_added_and_removed, make_checkbox_field
from tools_app.database.dependents import QUERY_TOOLS
from tools_app.database.models import DataSource
from tools_app.definitions.registry import get_first_sentence, registry
from tools_app.execution.catalog import get_tools_with_effects
from tools_app.mail.models import AllowedDomain
from tools_app.models import Attribute, Quota, Tool

admin.site.unregister([User, Group, EmailAddress, SocialAccount, SocialApp, SocialToken])
admin.site.login = login_view  # type: ignore[method-assign, assignment]
admin.site.password_change = ChangePasswordView.as_view()  # type: ignore[method-assign, assignment]
# Use the product's terms for Django's Group model and auth app.
Group._meta.verbose_name, Group._meta.verbose_name_plural = _("role"), _("roles")
apps.get_app_config("auth").verbose_name = _("People")


class AccessInline(SuperuserWriteMixin, TabularInline):
    extra = 0
    show_title = False


class AttributeInline(AccessInline):
    model = Attribute


class QuotaInline(AccessInline):
    model = Quota
    fields = ["meter", "amount"]


class DomainInline(AccessInline):
    model = AllowedDomain


@admin.register(User)
class UserAdmin(SuperuserWriteMixin, auth_admin.UserAdmin, AuditedAdmin):
    form = UserChangeForm
    add_form = UserCreationForm
    change_password_form = AdminPasswordChangeForm
    list_display = ["username", "email", "roles", "is_active", "is_staff"]
    filter_horizontal = ()
    readonly_fields = ["last_login", "single_sign_on"]
    actions = ["create_password_links"]
    actions_list = ["import_users"]
    inlines = [AttributeInline, QuotaInline]
    fieldsets = [
        (None, {"fields": ["username", "first_name", "last_name", "email"]}),
        (_("Signing in"), {"fields": ["password", "single_sign_on", "last_login"]}),
        (_("Rights"), {"fields": ["groups", "is_active", "is_staff", "is_superuser"]}),
    ]
    add_fieldsets = [(None, {"fields": ["username", "email", "password1", "password2", "groups"]})]
    save_buttons = {
        "make_key": _("Save and make an API key"),
        "make_mcp_key": _("Save and make an MCP key"),
    }

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).filter(externaluser=None).prefetch_related("groups")

    def formfield_for_manytomany(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        return make_checkbox_field(Group.objects.order_by("name"), label=_("Roles"))

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        # Deletion cascades to the users' conversations and results. Those are private, so the
        # confirmation page does not list them.
        note = _("%s, with their conversations, results and keys")
        return [note % user for user in objs], {_("users"): len(objs)}, set(), []

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        if request.path.endswith("/password/"):
            recording.record_entry(
                Action.RECORD_CHANGED, get_admin_actor(request), obj, details={"password": ""}
            )
        return super().log_change(request, obj, message)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        if "groups" in form.changed_data and "is_staff" not in form.changed_data:
            sync_staff_status(form.instance)

    @action(description=_("Import from a file"), url_path="import", permissions=["add"])
    def import_users(self, request: HttpRequest) -> HttpResponse:
        return handle_user_import(request)

    @admin.action(description=_("Make links to choose a password"), permissions=["change"])
    def create_password_links(self, request: HttpRequest, users: Any) -> HttpResponse:
        return render_password_links(request, users.values("pk"))

    @display(description=_("single sign-on"))
    def single_sign_on(self, user: User) -> str:
        return str(getattr(user, "identity", "-"))

    @display(description=_("roles"))
    def roles(self, user: User) -> str:
        return ", ".join(role.name for role in user.groups.all())

    def make_mcp_key(self, request: HttpRequest, user: User) -> HttpResponse:
        return self.make_key(request, user, for_mcp=True)

    def make_key(self, request: HttpRequest, user: User, for_mcp: bool = False) -> HttpResponse:
        # Render the key on its own page: the messages framework would store it in a cookie.
        context = {
            "title": _("New MCP key") if for_mcp else _("New API key"),
            "key": create_api_key(user, get_admin_actor(request), for_mcp=for_mcp),
            "owner": user,
            "mcp_address": build_absolute_url("/mcp") if for_mcp else "",
        }
        return render(
            request, "accounts/new_key.html", self.admin_site.each_context(request) | context
        )


GRANTABLE_MODELS = {model._meta.model_name: model for model in grants.list_grantable_models()}
GRANT_FIELDS = {f"may_use_{name}": (model, grants.USE) for name, model in GRANTABLE_MODELS.items()}
GRANT_FIELDS["may_approve"] = (Tool, grants.APPROVE)
GRANT_FIELDS["may_answer"] = (GRANTABLE_MODELS["assistant"], grants.ANSWER)
UNUSED_PERMISSION_APPS = (
    "account",
    "socialaccount",
    "admin",
    "contenttypes",
    "sessions",
    "guardian",
)
DEFAULT_PERMISSION_LABELS = {
    "add": _("Can add"),
    "change": _("Can change"),
    "delete": _("Can delete"),
    "view": _("Can view"),
}


def get_permission_label(permission: Permission) -> str:
    """Return a translated label. Django stores permission names in English."""
    if (model := permission.content_type.model_class()) is None:
        return str(permission)  # Its model is no longer installed.
    names = {
        f"{verb}_{model._meta.model_name}": name for verb, name in DEFAULT_PERMISSION_LABELS.items()
    }
    names |= dict(model._meta.permissions)
    name = names.get(permission.codename, permission.name)
    return f"{permission.content_type.app_labeled_name} | {name}"


GRANT_HELP_TEXTS = {
    "may_use_assistant": _("Members need one to chat."),
    "may_approve": _("Members approve others' calls, if they may read the data in them."),
    "may_answer": _("Members answer when a user of that assistant asks for a person."),
}


def get_new_role_grants() -> dict[str, list[Any]]:
    """Return the objects that are ticked for a new role, by form field."""
    assistants = GRANTABLE_MODELS["assistant"].objects.filter(name="assistant")
    return {
        "may_use_tool": list(Tool.objects.filter(name__in=QUERY_TOOLS)),
        "may_use_assistant": list(assistants),
    }


def format_tool_label(tool: Tool) -> str:
    description = tool.description or getattr(registry.get(tool.name), "description", "")
    return format_html(
        "{} <small>{}</small>", tool.name, _(get_first_sentence(description)) if description else ""
    )


class BaseRoleForm(forms.ModelForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        approve_field: Any = self.fields["may_approve"]
        approve_field.queryset = get_tools_with_effects()
        permissions_field: Any = self.fields.get("permissions")
        if permissions_field:
            permissions_field.label_from_instance = get_permission_label
            # The project never checks the permissions of these third-party apps.
            permissions_field.queryset = permissions_field.queryset.exclude(
                content_type__app_label__in=UNUSED_PERMISSION_APPS
            )
        tools_field: Any = self.fields["may_use_tool"]
        tools_field.label_from_instance = format_tool_label
        for name in GRANT_FIELDS:
            field: Any = self.fields[name]
            help_text = GRANT_HELP_TEXTS.get(name, "")
            field.help_text = help_text if field.queryset.exists() else _("There are none yet.")
        for name, (model, verb) in GRANT_FIELDS.items() if self.instance.pk else ():
            self.initial[name] = list(grants.get_role_objects(self.instance, model, verb))


def build_grant_field(model: Any, verb: str) -> forms.Field:
    labels = {grants.APPROVE: _("Second person for"), grants.ANSWER: _("Takes over from")}
    label = labels.get(verb) or capfirst(model._meta.verbose_name_plural)
    return make_checkbox_field(model.objects.all(), label=label)


RoleForm = type(
    "RoleForm", (BaseRoleForm,), {n: build_grant_field(*kind) for n, kind in GRANT_FIELDS.items()}
)


def get_source_access_url(source_id: object, role: Group) -> str:
    return reverse("admin:database_datasource_access", args=[source_id], query={"role": role.pk})


@admin.register(Group)
class RoleAdmin(SuperuserWriteMixin, auth_admin.GroupAdmin, AuditedAdmin):
    form = RoleForm
    readonly_fields = ["data_access"]
    inlines = [QuotaInline, DomainInline]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        usable = [*GRANT_FIELDS, *(["data_access"] if obj else [])]
        return [
            (None, {"fields": ["name"]}),
            *([(_("May use"), {"fields": usable})] if is_administrator(request) else []),
            (_("May do in the admin"), {"fields": ["permissions"], "classes": ["collapse"]}),
        ]

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        return get_new_role_grants()

    def response_add(self, request: HttpRequest, obj: Any, *args: Any) -> HttpResponse:
        response, source = super().response_add(request, obj, *args), request.GET.get("source", "")
        if source.isdecimal() and "_save" in request.POST:
            return redirect(get_source_access_url(source, obj))
        return response

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        return list(map(str, objs)), {_("roles"): len(objs)}, set(), []

    @display(description=_("data"))
    def data_access(self, role: Group) -> str:
        links = (
            (get_source_access_url(source.pk, role), source) for source in DataSource.objects.all()
        )
        return format_html_join(", ", '<a class="link" href="{}">{}</a>', links) or "-"

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        for name, (_model, verb) in GRANT_FIELDS.items():
            added, removed = get_added_and_removed(form, name)
            grants.grant_permissions(form.instance, added, get_admin_actor(request), verb)
            grants.revoke_permissions(form.instance, removed, get_admin_actor(request), verb)


@admin.register(ApiKey)
class ApiKeyAdmin(ReadOnlyAdminMixin, AuditedAdmin):
    list_display = [
        "starts_with",
        "user",
        "name",
        "endpoints",
        "allowed_tools",
        "created_at",
        "used_on",
    ]
    search_fields = ["user__username", "name", "starts_with"]
    fields = list_display
    list_display_links = None
    list_select_related = ["user"]

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return is_administrator(request)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return super().changelist_view(request, {"title": _("API keys. Deleting one revokes it.")})

    @display(description=_("works on"))
    def endpoints(self, key: ApiKey) -> Any:
        return key.get_endpoints_display()

    @display(description=_("tools"))
    def allowed_tools(self, key: ApiKey) -> Any:
        return key.get_tools_display()
