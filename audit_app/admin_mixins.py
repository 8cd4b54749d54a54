"""Base classes and helpers for admin pages. `AuditedAdmin` records each change in the audit log."""

from typing import Any

from django.contrib import admin
from django.db.models import Model, QuerySet
from django.forms import ModelForm
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget

from audit_app import recording
from audit_app.actions import Action, EntryPoint
from audit_app.optimistic_lock import OptimisticLockAdmin
from audit_app.recording import Actor


def get_admin_actor(request: HttpRequest) -> Actor:
    """Return the request's Actor, cached so that all entries of one request share a trace id."""
    return vars(request).setdefault("staff_actor", Actor.for_user(request.user, EntryPoint.ADMIN))


def is_administrator(request: HttpRequest) -> bool:
    """Return whether the user may change permissions. Other staff can only edit content."""
    return request.user.is_superuser


def get_change_url(obj: Model) -> str:
    return reverse(f"admin:{obj._meta.app_label}_{obj._meta.model_name}_change", args=[obj.pk])


def render_admin_page(request: HttpRequest, template: str, **context: Any) -> HttpResponse:
    return render(request, template, admin.site.each_context(request) | context)


class AuditedAdmin(OptimisticLockAdmin):
    warn_unsaved_form = True
    # Extra submit buttons, as {method name: label}. Each saves the form, then calls its method with
    # the request and the saved object. The method runs after commit, so that no lock is held while
    # it waits for an external server.
    save_buttons: dict[str, Any] = {}

    def render_change_form(
        self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if context["original"] is None or self.has_change_permission(request, context["original"]):
            context["actions_submit_line"] = [
                {"action_name": f"_{name}", "description": label, "attrs": {"id": name}}
                for name, label in self.save_buttons.items()
            ]
        context["show_save_and_add_another"] = False
        return super().render_change_form(request, context, *args, **kwargs)

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        response = super().changeform_view(request, *args, **kwargs)
        saved_record = vars(request).get("saved_record")
        for name in self.save_buttons:
            if saved_record and f"_{name}" in request.POST:
                return getattr(self, name)(request, saved_record) or redirect(
                    get_change_url(saved_record)
                )
        return response

    def formfield_for_manytomany(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name in self.filter_horizontal:
            return super().formfield_for_manytomany(db_field, request, **kwargs)
        return db_field.formfield(widget=UnfoldAdminCheckboxSelectMultipleWidget)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        vars(request)["saved_record"] = obj
        if form.has_changed() or not change:
            action = Action.RECORD_CHANGED if change else Action.RECORD_ADDED
            recording.record_entry(
                action, get_admin_actor(request), obj, details=get_form_changes(form)
            )

    def save_formset(self, request: HttpRequest, form: Any, formset: Any, change: bool) -> None:
        changes = [
            {str(formset.model._meta.verbose_name): str(inline_form.instance)}
            | get_form_changes(inline_form)
            for inline_form in formset
            if inline_form.has_changed()
        ]
        super().save_formset(request, form, formset, change)
        if changes:
            recording.record_entry(
                Action.RECORD_CHANGED, get_admin_actor(request), form.instance, details=changes
            )

    def log_deletions(self, request: HttpRequest, queryset: QuerySet) -> Any:
        for obj in queryset:
            recording.record_entry(Action.RECORD_DELETED, get_admin_actor(request), obj)
        return super().log_deletions(request, queryset)


class SuperuserWriteMixin:
    """Restricts writes to superusers, for models that would let staff escalate their privileges."""

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return is_administrator(request)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return is_administrator(request)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return is_administrator(request)


class ParentPermissionsMixin:
    """Makes an inline editable by users who have the change permission on its parent model."""

    parent_model: Any

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return True

    def has_change_permission(self, request: Any, obj: Any = None) -> bool:
        meta = self.parent_model._meta
        return request.user.has_perm(f"{meta.app_label}.change_{meta.model_name}")

    has_add_permission = has_delete_permission = has_change_permission


class ReadOnlyAdminMixin:
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


def get_form_changes(form: ModelForm) -> dict[str, Any]:
    """Return {field name: [old value, new value]} for the changed fields of `form`."""
    return {
        name: [
            format_field_value(form.initial.get(name)),
            format_field_value(form.cleaned_data.get(name)),
        ]
        for name in form.changed_data
    }


def format_field_value(value: object) -> str:
    if isinstance(value, list | QuerySet):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)
