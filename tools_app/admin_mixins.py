"""Admin classes shared by all tool apps, for role grants and encrypted secrets."""

from typing import Any

from django import forms
from django.contrib.auth.models import Group
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _
from unfold.decorators import display
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget, UnfoldAdminPasswordWidget

from audit_app.admin_mixins import AuditedAdmin, get_admin_actor, is_administrator
from tools_app.access import grants


def make_checkbox_field(choices: QuerySet, **options: Any) -> forms.ModelMultipleChoiceField:
    widget = UnfoldAdminCheckboxSelectMultipleWidget
    return forms.ModelMultipleChoiceField(choices, required=False, widget=widget, **options)


def get_added_and_removed(form: forms.BaseForm, field_name: str) -> tuple[set[Any], set[Any]]:
    before, after = set(form.initial.get(field_name, ())), set(form.cleaned_data[field_name])
    return after - before, before - after


def save_roles(request: HttpRequest, form: forms.BaseForm, record: Any) -> None:
    added_roles, removed_roles = get_added_and_removed(form, "roles")
    for role in added_roles:
        grants.grant_permissions(role, [record], get_admin_actor(request))
    for role in removed_roles:
        grants.revoke_permissions(role, [record], get_admin_actor(request))


def format_granted_roles(record: Any) -> str:
    """Return the names of the roles that may use `record`, separated by commas.

    In a changelist, prefetch `grants__group` and `grants__permission`.
    """
    codename = grants.get_permission_codename(type(record))
    use_grants = (
        [g for g in record.grants.all() if g.permission.codename == codename] if record.pk else []
    )
    return ", ".join(sorted(grant.group.name for grant in use_grants)) or str(_("Nobody"))


class GrantableForm(forms.ModelForm):
    roles = make_checkbox_field(Group.objects.order_by("name"), label=_("Granted to"))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["roles"] = (
            list(grants.get_granted_roles(self.instance)) if self.instance.pk else []
        )


class GrantableAdmin(AuditedAdmin):
    """Adds a field for the roles that may use a record. Only superusers can edit it."""

    form = GrantableForm

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).prefetch_related("grants__group", "grants__permission")

    def get_list_display(self, request: HttpRequest) -> list[str]:
        return [*super().get_list_display(request), "granted_to"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return [*super().get_readonly_fields(request, obj), "granted_to"]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        field = "roles" if is_administrator(request) else "granted_to"
        return [*self.fieldsets, (_("Who may use it"), {"fields": [field]})]

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        form = super().get_form(request, *args, **kwargs)
        if not is_administrator(request):
            del form.base_fields["roles"]
        return form

    @display(description=_("granted to"))
    def granted_to(self, record: Any) -> str:
        return format_granted_roles(record)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        if is_administrator(request):
            save_roles(request, form, form.instance)


def make_secret_field(label: Any, help_text: Any = None) -> forms.CharField:
    return forms.CharField(
        label=label,
        required=False,
        widget=UnfoldAdminPasswordWidget({"autocomplete": "new-password"}),
        help_text=help_text
        or _("Stored encrypted and never shown. Changing the address clears it."),
    )


class SecretForm(forms.ModelForm):
    """A form for a `HasSecret` model.

    Subclasses declare `new_secret = make_secret_field(label)`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.encrypted_secret:
            self.fields["new_secret"].widget.attrs["placeholder"] = _("Saved. Type to replace it.")

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        has_endpoint_changed = any(
            data.get(f) != self.initial.get(f) for f in self.instance.endpoint_fields
        )
        if has_endpoint_changed or data.get("new_secret"):
            self.instance.secret = data.get("new_secret", "")
        return super().clean() or data
