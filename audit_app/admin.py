from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from pydantic_core import to_json
from unfold.admin import ModelAdmin

from audit_app import recording
from audit_app.actions import Action
from audit_app.admin_mixins import ReadOnlyAdminMixin, get_admin_actor, render_admin_page
from audit_app.models import AuditEntry, Flag
from audit_app.search import AuditEntryFilterForm


class ReviewForm(forms.Form):
    action = forms.TypedChoiceField(
        choices=[(a, a) for a in recording.REVIEW_ACTIONS], coerce=Action
    )
    note = forms.CharField(max_length=2000, required=False, widget=forms.Textarea({"rows": 2}))

    def clean(self) -> None:
        if (
            self.cleaned_data.get("action") == Action.NOTE_ADDED
            and self.cleaned_data.get("note") == ""
        ):
            self.add_error("note", _("Enter a note."))


@admin.register(AuditEntry)
class AuditEntryAdmin(ReadOnlyAdminMixin, ModelAdmin):
    """Uses custom views, because the changelist's COUNT and OFFSET are slow on a large log."""

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        form = AuditEntryFilterForm(request.GET)
        page = form.get_page() if form.is_valid() else None
        return render_admin_page(
            request, "audit_app/log.html", title=_("Audit log"), form=form, found=page
        )

    def change_view(self, request: Any, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        is_post = request.method == "POST"
        can_review = request.user.has_perm("audit_app.review_entry")
        if not self.has_view_permission(request) or (is_post and not can_review):
            raise PermissionDenied
        if (entry := self.get_object(request, object_id)) is None:
            raise Http404
        form = ReviewForm(request.POST if is_post else None)
        if form.is_valid():
            recording.record_review(entry, actor=get_admin_actor(request), **form.cleaned_data)
            return redirect(request.path)
        return render_admin_page(
            request,
            "audit_app/entry.html",
            title=str(entry),
            entry=entry,
            blocks=format_code_blocks(entry),
            form=form,
            is_flagged=Flag.objects.filter(entry=entry).exists(),
            remarks=recording.get_target_entries(entry, entry.trace_id),
        )


def format_code_blocks(entry: AuditEntry) -> dict[Any, str]:
    data = {_("Arguments"): entry.arguments, _("Details"): entry.details}
    json_blocks = {name: to_json(v, indent=2).decode() for name, v in data.items() if v}
    return ({_("SQL"): entry.sql} if entry.sql else {}) | json_blocks


def render_code_block(text: str) -> str:
    return format_html('<pre class="code">{}</pre>', text)
