from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.core.mail import EmailMessage
from django.db.models import Count
from django.http import HttpRequest
from django.shortcuts import redirect
from django.utils.html import format_html_join
from django.utils.translation import gettext_lazy as _
from unfold.decorators import display

from audit_app import recording
from audit_app.actions import Action
from audit_app.admin_mixins import (
    AuditedAdmin,
    SuperuserWriteMixin,
    get_admin_actor,
    get_change_url,
)
from templates_app.admin.editors import MailTemplateEditor, get_draft_layout
from templates_app.documents import render_document_pdf
from templates_app.engine import TemplateError
from templates_app.mail import TemplatedMail
from templates_app.models import MailTemplate
from templates_app.validation import parse_samples
from tools_app.admin_mixins import GrantableAdmin, SecretForm, make_secret_field
from tools_app.definitions.effects import Download
from tools_app.mail.addresses import clean_address, format_sender_header
from tools_app.mail.mime import build_attachment
from tools_app.mail.models import UNAPPROVED_STATES, Account, DeliveryStatus, OutboxMessage
from tools_app.mail.smtp import SmtpSender, get_current_account, get_environment_account


def send_test_email(
    request: HttpRequest, account: Account, email: EmailMessage, to: str, audit_target: Any
) -> None:
    email.from_email, email.to = format_sender_header(account.sender), [to]
    with SmtpSender(account) as smtp_sender:
        result = smtp_sender.send(smtp_sender.serialize_email(email))
    recording.record_entry(
        Action.MAIL_TESTED, get_admin_actor(request), audit_target, outcome=result.state
    )
    if result.state == DeliveryStatus.SENT:
        messages.success(request, _("The server accepted a test email for %s.") % to)
    else:
        messages.error(request, _("The test email was not sent. %s") % result.error)


@admin.register(MailTemplate)
class GrantedTemplateAdmin(GrantableAdmin, MailTemplateEditor):
    save_buttons = MailTemplateEditor.save_buttons | {
        "send_test_to_self": _("Save and send me a test")
    }
    readonly_fields = ["version", "email_counts"]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        usage_fieldsets = [(_("Usage"), {"fields": ["email_counts"]})] if obj else []
        return [*super().get_fieldsets(request, obj), *usage_fieldsets]

    @display(description=_("emails"))
    def email_counts(self, template: MailTemplate) -> str:
        released = OutboxMessage.objects.filter(mailing__template=template.pk).exclude(
            state__in=UNAPPROVED_STATES
        )
        counts = released.values_list("variant", "state").annotate(Count("id")).order_by("variant")
        lines = (
            (variant or _("original"), DeliveryStatus(state).label, count)
            for variant, state, count in counts
        )
        return format_html_join("", "<p>{} · {}: {}</p>", lines) or "-"

    def send_test_to_self(self, request: Any, template: MailTemplate) -> None:
        account, to = get_current_account(), clean_address(request.user.email)
        if account is None:
            return messages.error(request, _("Set up a mail account before sending a test."))
        if to is None:
            return messages.error(
                request, _("Add an email address to your user to receive a test.")
            )
        draft = template.get_draft()
        try:
            email = TemplatedMail(draft, parse_samples(template.samples), get_draft_layout(draft))
            files = [
                Download(attachment.file.name, attachment.file.content_type, attachment.file.read())
                for attachment in template.attachments.all()
            ]
            if document := template.document:
                pdf = render_document_pdf(
                    document.get_draft(),
                    parse_samples(document.samples),
                    get_draft_layout(document.get_draft()),
                )
                files.append(Download(f"{document.name}.pdf", "application/pdf", pdf))
        except TemplateError as error:
            return messages.error(request, str(error))
        email.attachments = list(map(build_attachment, files))
        return send_test_email(request, account, email, to, template)


class AccountForm(SecretForm):
    new_secret = make_secret_field(_("Password"))


@admin.register(Account)
class AccountAdmin(SuperuserWriteMixin, AuditedAdmin):
    form = AccountForm
    fields = ["host", "port", "security", "username", "new_secret", "sender", "per_minute"]
    save_buttons = {"send_test": _("Save and send a test")}

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_add_permission(request) and not Account.objects.exists()

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if account := Account.objects.first():
            return redirect(get_change_url(account))
        if self.has_add_permission(request) and (environment_account := get_environment_account()):
            note = _("Emails are sent through %s (EMAIL_URL). An account saved here overrides it.")
            messages.info(request, note % environment_account)
        return redirect("admin:mail_account_add")

    def send_test(self, request: Any, account: Account) -> None:
        to = clean_address(request.user.email) or clean_address(account.sender) or ""
        email = EmailMessage(str(_("Agent Platform test")), str(_("The mail account works.")))
        send_test_email(request, account, email, to, account)
