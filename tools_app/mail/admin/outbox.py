"""Admin for the outbox and the suppression list. Both hide data that the user may not read."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from unfold.admin import ModelAdmin
from unfold.decorators import display

from audit_app.admin import render_code_block
from audit_app.admin_mixins import AuditedAdmin, ReadOnlyAdminMixin, get_admin_actor
from tools_app.access.provenance import AccessChecker
from tools_app.mail import delivery_status
from tools_app.mail.bounces import find_outbox_message
from tools_app.mail.message_builder import MessageBuilder
from tools_app.mail.models import (
    FAILURE_STATES,
    UNAPPROVED_STATES,
    DeliveryStatus,
    OutboxMessage,
    Suppression,
)
from tools_app.mail.tasks import deliver_due_messages

STATE_COLORS = {
    DeliveryStatus.SENT: "success",
    **dict.fromkeys([DeliveryStatus.NO_ACCOUNT, DeliveryStatus.UNKNOWN], "warning"),
    **dict.fromkeys([DeliveryStatus.QUEUED, DeliveryStatus.SENDING], "info"),
    **dict.fromkeys(
        [DeliveryStatus.REFUSED, DeliveryStatus.FAILED, DeliveryStatus.BOUNCED], "danger"
    ),
}


class MessageAccessAdmin(ModelAdmin):
    """Sets `is_readable` on the OutboxMessage of each object that a page shows."""

    def annotate_readability(self, request: Any, records: Any) -> None:
        access_checker = AccessChecker(request.user)
        for record in records:
            if message := getattr(record, "letter", record):
                message.is_readable = access_checker.can_read(message.mailing.provenance)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        self.annotate_readability(request, changelist.result_list)
        return changelist

    def get_object(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        record = super().get_object(request, *args, **kwargs)
        self.annotate_readability(request, [record] if record else [])
        return record


def get_display_address(message: Any) -> str:
    return message.shown_address if message.is_readable else str(_("Withheld"))


class FailedMessageFilter(admin.SimpleListFilter):
    title = _("failed emails")
    parameter_name = "dead"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("yes", _("Refused, failed or unknown"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet) -> QuerySet:
        return queryset.filter(state__in=FAILURE_STATES) if self.value() else queryset


@admin.register(OutboxMessage)
class OutboxMessageAdmin(ReadOnlyAdminMixin, MessageAccessAdmin):
    list_display = ["id", "to", "template", "status", "requester", "approver", "settled_at"]
    list_display_links = ["id", "to"]
    list_filter = [FailedMessageFilter, "state"]
    list_select_related = ["mailing__version"]
    list_before_template = "mail/find_by_address.html"
    search_fields = ["message_id"]
    search_help_text = _("Exact Message-ID")
    ordering = ["-id"]
    actions = ["resend_messages"]
    fieldsets = [
        (None, {"fields": ["state", "to", "content", "attachments"]}),
        (_("Origin"), {"fields": ["template", "requester", "approver", "trace"]}),
        (_("Delivery"), {"fields": ["settled_at", "attempts", "message_id", "delivery_error"]}),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).exclude(state__in=UNAPPROVED_STATES)

    def get_search_results(self, request: HttpRequest, queryset: QuerySet, term: str) -> Any:
        if not term:
            return queryset, False
        message = find_outbox_message(term)
        return queryset.filter(pk=message.pk) if message else queryset.none(), False

    def has_resend_permission(self, request: Any) -> bool:
        return request.user.has_perm("mail.resend_letter")

    @admin.action(
        description=_("Send again (if the outcome is unknown, it may arrive twice)"),
        permissions=["resend"],
    )
    def resend_messages(self, request: HttpRequest, queryset: QuerySet[OutboxMessage]) -> None:
        count = delivery_status.requeue_messages(queryset, get_admin_actor(request))
        deliver_due_messages.enqueue()
        messages.success(
            request,
            _("Queued again: %d. Only failed and undelivered emails can be resent.") % count,
        )

    @display(description=_("to"))
    def to(self, message: OutboxMessage) -> str:
        return get_display_address(message)

    @display(description=_("template"))
    def template(self, message: OutboxMessage) -> str:
        return f"{message.mailing} {message.variant}"

    @display(description=_("state"), label=STATE_COLORS, ordering="state")
    def status(self, message: OutboxMessage) -> tuple[str, str]:
        return message.state, message.get_state_display()

    @display(description=_("requested by"))
    def requester(self, message: OutboxMessage) -> str:
        return message.mailing.asker_name

    @display(description=_("approved by"))
    def approver(self, message: OutboxMessage) -> str:
        return message.mailing.approver_name

    @display(description=_("audit trail"))
    def trace(self, message: OutboxMessage) -> str:
        url = reverse("email_trace", args=[message.pk])
        return format_html('<a class="link" href="{}">{}</a>', url, _("Why was this email sent?"))

    @display(description=_("email"))
    def content(self, message: Any) -> str:
        if not message.is_readable:
            return str(_("Withheld: it holds data that your own roles may not read."))
        preview = MessageBuilder(message.mailing).build_preview(message)
        iframe = '<iframe class="letter" sandbox srcdoc="{}"></iframe>'
        body = (
            format_html(iframe, str.__str__(preview.html))
            if preview.html
            else render_code_block(preview.text)
        )
        return format_html('<p class="subject">{}</p>{}', preview.subject, body)

    @display(description=_("attachments"))
    def attachments(self, message: OutboxMessage) -> str:
        documents = [str(version) for version, _layout in MessageBuilder(message.mailing).documents]
        return ", ".join([*documents, *map(str, message.mailing.files.all())]) or "-"

    @display(description=_("problem"))
    def delivery_error(self, message: Any) -> str:
        can_view_address = get_display_address(message) == message.address
        return (
            message.problem if can_view_address else delivery_status.get_error_code(message.problem)
        ) or "-"


@admin.register(Suppression)
class SuppressionAdmin(MessageAccessAdmin, AuditedAdmin):
    list_display = ["display_address", "reason", "created_at"]
    list_select_related = ["letter__mailing"]
    search_fields = ["=address"]  # Exact match: substrings could reveal a withheld address.
    search_help_text = _("Exact email address")
    ordering = ["-id"]
    readonly_fields = ["display_address"]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["display_address" if obj and obj.letter else "address", "reason"]

    @display(description=_("address"))
    def display_address(self, suppression: Suppression) -> str:
        return (
            get_display_address(suppression.letter) if suppression.letter else suppression.address
        )
