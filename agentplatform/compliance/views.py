"""Admin pages that find the emails sent to an address and show why each was sent."""

from typing import Any

from django.contrib import admin
from django.contrib.auth.decorators import permission_required
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _

from agentplatform.compliance import email_trace
from audit_app.admin_mixins import render_admin_page
from tools_app.access.provenance import AccessChecker
from tools_app.mail.addresses import clean_address
from tools_app.mail.admin.outbox import get_display_address
from tools_app.mail.models import OutboxMessage

reviewer_required = permission_required(
    ["audit_app.view_auditentry", "mail.view_outboxmessage"], raise_exception=True
)


@reviewer_required
def search_emails(request: Any) -> HttpResponse:
    address = clean_address(request.GET.get("address", ""))
    return render_admin_page(
        request,
        "compliance/email_search.html",
        title=_("Why did a customer get an email?"),
        address=address,
        emails=email_trace.find_messages_by_address(address, AccessChecker(request.user))
        if address
        else [],
        max_count=email_trace.MAX_SEARCH_RESULTS,
    )


@reviewer_required
def show_email_trace(request: Any, message_id: int) -> HttpResponse:
    message = get_object_or_404(email_trace.get_approved_messages(), pk=message_id)
    outbox_admin: Any = admin.site.get_model_admin(OutboxMessage)
    outbox_admin.annotate_readability(request, [message])
    can_view_address = email_trace.can_view_address(AccessChecker(request.user), message)
    return render_admin_page(
        request,
        "compliance/email_trace.html",
        title=_("Why was this email sent?"),
        email=message,
        batch=message.mailing,
        trace=email_trace.EmailTrace(message),
        to=message.address if can_view_address else get_display_address(message),
        content=outbox_admin.content(message),
        attachments=outbox_admin.attachments(message),
        error=message.problem and outbox_admin.delivery_error(message),
    )
