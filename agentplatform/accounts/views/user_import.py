"""Admin views for the user import: upload a file, preview the changes, confirm."""

from hashlib import sha256
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from unfold.widgets import UnfoldAdminFileFieldWidget

from agentplatform.accounts.user_import import UserImport, read_sheet
from agentplatform.accounts.views.passwords import render_password_links
from audit_app.admin_mixins import get_admin_actor
from tools_app.exceptions import Invalid
from tools_app.files.tables import TABLE_SUFFIXES

MAX_FILE_BYTES = 2_000_000
PREVIEW_SESSION_KEY = "people to import"


class UploadForm(forms.Form):
    file = forms.FileField(widget=UnfoldAdminFileFieldWidget({"accept": ",".join(TABLE_SUFFIXES)}))


def handle_user_import(request: HttpRequest) -> HttpResponse:
    context: dict[str, Any] = {
        "title": _("Import people"),
        "opts": User._meta,
        "form": UploadForm(),
    }
    try:
        if file := request.FILES.get("file"):
            if (file.size or 0) > MAX_FILE_BYTES:
                raise Invalid(_("The file is larger than 2 MB. Split it."))
            request.session[PREVIEW_SESSION_KEY], notes = read_sheet(str(file.name), file.read())
            context |= build_preview_context(UserImport(request.session[PREVIEW_SESSION_KEY])) | {
                "notes": notes
            }
        elif "seen" in request.POST:
            return confirm_import(request)
    except Invalid as error:
        messages.error(request, str(error))
    return render(request, "accounts/import.html", admin.site.each_context(request) | context)


def compute_fingerprint(user_import: UserImport) -> str:
    row_changes = [(row.user.pk, row.user.username, row.changes) for row in user_import.rows]
    return sha256(repr([row_changes, user_import.new_roles]).encode()).hexdigest()


def build_preview_context(user_import: UserImport) -> dict[str, Any]:
    labels = {field.name: field.verbose_name for field in User._meta.fields} | {"roles": _("roles")}
    rows = [
        (
            row,
            [
                (labels.get(name, name), *map(format_values, pair))
                for name, pair in row.changes.items()
            ],
        )
        for row in [*user_import.changed, *user_import.added]
    ]
    unchanged_count = len(user_import.rows) - len(rows) - len(user_import.invalid_rows)
    return {
        "roster": user_import,
        "rows": rows,
        "unchanged": unchanged_count,
        "seen": compute_fingerprint(user_import),
    }


def format_values(value: Any) -> list[str]:
    if isinstance(value, bool):
        return [_("yes") if value else _("no")]
    return value if isinstance(value, list) else [value] * bool(value)


@transaction.atomic
def confirm_import(request: HttpRequest) -> HttpResponse:
    user_import = UserImport(request.session.get(PREVIEW_SESSION_KEY, []))
    if user_import.invalid_rows or compute_fingerprint(user_import) != request.POST["seen"]:
        raise Invalid(_("That preview is out of date, so nothing was imported. Preview again."))
    user_import.apply_changes(get_admin_actor(request))
    del request.session[PREVIEW_SESSION_KEY]
    counts = {"added": len(user_import.added), "changed": len(user_import.changed)}
    messages.success(request, _("People added: %(added)d. Changed: %(changed)d.") % counts)
    if user_import.added:
        return render_password_links(request, [row.user.pk for row in user_import.added])
    return redirect("admin:auth_user_changelist")
