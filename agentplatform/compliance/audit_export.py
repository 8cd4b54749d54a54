"""Export the audit log as CSV."""

from io import BytesIO

from django.contrib import messages
from django.contrib.auth.decorators import permission_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.http import content_disposition_header
from django.utils.translation import gettext as _

from audit_app import recording
from audit_app.actions import Action
from audit_app.admin_mixins import get_admin_actor
from audit_app.hash_chain import HASHED_FIELDS
from audit_app.search import AuditEntryFilterForm
from tools_app.documents.spreadsheets import write_csv
from tools_app.execution.result_refetch import MAX_ROWS

COLUMNS = [*HASHED_FIELDS, "seal", "is_flagged"]


@permission_required(["audit_app.view_auditentry", "audit_app.export_entry"], raise_exception=True)
def export_entries(request: HttpRequest) -> HttpResponse:
    form = AuditEntryFilterForm(request.GET)
    changelist_redirect = redirect(
        reverse("admin:audit_app_auditentry_changelist", query=request.GET)
    )
    if not form.is_valid():
        return changelist_redirect
    entries = form.get_matching_entries()
    if (row_count := entries[: MAX_ROWS + 1].count()) > MAX_ROWS:
        message = _("More than %s entries match. Narrow the dates, and export them in parts.")
        messages.error(request, message % f"{MAX_ROWS:,}")
        return changelist_redirect
    file = BytesIO()
    write_csv(file, COLUMNS, entries.values_list(*COLUMNS).iterator())
    filters = {name: form.data[name] for name in form.changed_data}
    recording.record_entry(
        Action.EXPORTED, get_admin_actor(request), row_count=row_count, arguments=filters
    )
    name = f"audit-{timezone.localtime():%Y-%m-%d-%H%M}.csv"
    headers = {"Content-Disposition": content_disposition_header(True, name)}
    return HttpResponse(file.getvalue(), content_type="text/csv; charset=utf-8", headers=headers)
