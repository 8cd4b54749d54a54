"""The optimistic lock on admin forms: a stale page cannot undo a change that it has not shown.

A page carries a fingerprint of each stored value that it displayed. Fingerprints need no version
column, and also detect changes made on another model's page or by an import.
"""

from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode

from django import forms
from django.db import connection
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django.utils.crypto import salted_hmac
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from unfold.admin import ModelAdmin

VERSION_FIELD = "form_version"
OVERWRITE_FIELD = "overwrite_version"  # A checkbox whose value is the newer version.
FINGERPRINT_LENGTH = 12


def compute_fingerprint(value: Any) -> str:
    """Return a keyed hash, because a form's initial values can include a password hash."""
    digest = salted_hmac(VERSION_FIELD, serialize_value(value), algorithm="sha256").hexdigest()
    return digest[:FINGERPRINT_LENGTH]


def serialize_value(value: Any) -> str:
    match value:
        case Model():
            return str(value.pk)
        case Mapping():
            return repr(sorted((str(key), serialize_value(item)) for key, item in value.items()))
        case list() | tuple() | QuerySet():
            items = list(map(serialize_value, value))
            is_unordered = all(isinstance(item, Model) for item in value)
            return repr(sorted(items) if is_unordered else items)
    return str(value)


def get_submitted_version(post_data: Mapping[str, Any], suffix: str = "") -> str | None:
    """Return the version that a POST may replace, or None if it was not made from a page."""
    return post_data.get(OVERWRITE_FIELD + suffix) or post_data.get(VERSION_FIELD + suffix)


class OptimisticLockAdmin(ModelAdmin):
    change_form_before_template = "audit_app/form_version.html"

    def get_object(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        obj = super().get_object(request, *args, **kwargs)
        if obj and connection.in_atomic_block and get_submitted_version(request.POST):
            # Lock the row, so that of two simultaneous saves the second sees the first.
            obj.refresh_from_db(from_queryset=self.opts.base_manager.select_for_update(no_key=True))
        return obj

    def get_form(self, request: HttpRequest, obj: Any = None, *args: Any, **kwargs: Any) -> Any:
        form_class = super().get_form(request, obj, *args, **kwargs)
        if obj is None or not get_submitted_version(request.POST):
            return form_class
        check_version = self.check_version

        class LockedForm(form_class):  # type: ignore[valid-type, misc]
            def clean(self) -> Any:
                check_version(request, self)
                return super().clean()

        return LockedForm

    def get_stored_values(self, request: HttpRequest, form: Any) -> dict[str, tuple[Any, str]]:
        """Return (label, fingerprint) for each field and inline of `form`."""
        values = {
            name: (field.label or name, form.get_initial_for_field(field, name))
            for name, field in form.fields.items()
        }
        for formset_class, inline in self.get_formsets_with_inlines(request, form.instance):
            rows = inline.get_queryset(request).filter(**{formset_class.fk.name: form.instance})
            names = [field.attname for field in inline.opts.concrete_fields if field.editable]
            values[inline.opts.label_lower] = (
                inline.verbose_name_plural,
                list(rows.order_by("pk").values_list(*names)),
            )
        return {
            name: (label, compute_fingerprint(value)) for name, (label, value) in values.items()
        }

    def check_version(self, request: HttpRequest, form: Any) -> None:
        fingerprints = dict(parse_qsl(get_submitted_version(request.POST)))
        stored_values = self.get_stored_values(request, form)
        labels = [
            str(capfirst(label))
            for name, (label, fingerprint) in stored_values.items()
            if fingerprint != fingerprints.get(name)
            # Submitting the value that is stored now undoes nothing.
            and (name in form.changed_data or name not in form.fields)
        ]
        if labels:
            form.edit_conflict = {"labels": labels, "version": format_version(stored_values)}
            raise forms.ValidationError(_("Nothing was saved."))

    def render_change_form(
        self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if context["original"] is not None and not kwargs.get("add"):
            context["form_version"] = get_submitted_version(request.POST) or format_version(
                self.get_stored_values(request, context["adminform"].form)
            )
        return super().render_change_form(request, context, *args, **kwargs)


def format_version(stored_values: dict[str, tuple[Any, str]]) -> str:
    return urlencode({name: fingerprint for name, (_label, fingerprint) in stored_values.items()})
