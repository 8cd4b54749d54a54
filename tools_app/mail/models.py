from uuid import uuid4

from django.conf import settings
from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from templates_app.models import MailTemplate, StoredFile, Version
from tools_app.fields import HasSecret
from tools_app.mail.addresses import clean_address, validate_sender
from tools_app.models import Grant


class TemplateGrant(Grant):
    audit_type = "mail.templategrant"

    content_object = models.ForeignKey(MailTemplate, models.CASCADE, related_name="grants")


class Security(models.TextChoices):
    STARTTLS = "starttls", _("STARTTLS (usually port 587)")
    TLS = "tls", _("TLS (usually port 465)")
    NONE = "none", _("None (a relay on your own network)")


class Account(HasSecret):
    """The SMTP account. At most one row exists."""

    audit_type = "mail.account"

    endpoint_fields = ("host", "port", "security")

    host = models.CharField(_("SMTP server"), max_length=255)
    port = models.PositiveIntegerField(_("port"), default=587)
    security = models.CharField(
        _("encryption"), max_length=10, choices=Security, default=Security.STARTTLS
    )
    username = models.CharField(_("user name"), max_length=255, blank=True)
    sender = models.CharField(
        _("sender"),
        max_length=300,
        validators=[validate_sender],
        help_text=_("Such as: Example Ltd &lt;service@example.com&gt;"),
    )
    per_minute = models.PositiveIntegerField(
        _("emails per minute"),
        null=True,
        blank=True,
        help_text=_("Your provider's limit. Leave empty to send as fast as it accepts."),
    )
    # The earliest time at which `per_minute` allows another email.
    next_send_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        verbose_name = _("mail account")
        verbose_name_plural = _("mail account")

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def clean(self) -> None:
        if (self.port, self.security) in [(465, Security.STARTTLS), (587, Security.TLS)]:
            raise ValidationError({"security": _("Port 465 needs TLS; port 587 needs STARTTLS.")})


class AllowedDomain(models.Model):
    """A recipient domain for a role. If a user's roles have any, the user may email only those."""

    audit_type = "mail.alloweddomain"

    role = models.ForeignKey(Group, models.CASCADE, related_name="domains")
    domain = models.CharField(
        _("domain"), max_length=253, help_text=_("Such as example.com. Its subdomains count too.")
    )

    class Meta:
        verbose_name = _("allowed recipient domain")
        verbose_name_plural = _("allowed recipient domains")
        default_permissions = ()

    def __str__(self) -> str:
        return self.domain

    def clean(self) -> None:
        address = clean_address(f"a@{self.domain.strip().lstrip('*.@')}")
        if address is None:
            raise ValidationError({"domain": _("Enter a domain, such as example.com.")})
        self.domain = address.partition("@")[2]


class EmailBatch(models.Model):
    """The data that all emails of one `send_email` call share, fixed when the call is prepared."""

    audit_type = "mail.mailing"

    token = models.UUIDField(default=uuid4)  # Makes the batch's Message-IDs globally unique.
    asker = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+"
    )
    asker_name = models.CharField(max_length=150)
    approver_name = models.CharField(max_length=150, blank=True)
    trace_id = models.CharField(max_length=36, db_index=True)
    template = models.ForeignKey(MailTemplate, models.SET_NULL, null=True, related_name="+")
    version = models.ForeignKey(Version, models.PROTECT, related_name="+")
    layout = models.ForeignKey(Version, models.PROTECT, null=True, related_name="+")
    # [document version id, layout version id or None] pairs.
    documents = models.JSONField(default=list)
    files = models.ManyToManyField(StoredFile, related_name="+")
    subject = models.CharField(max_length=300, blank=True)
    cc = models.JSONField(default=list)
    reply_to = models.CharField(max_length=254, blank=True)
    shape = models.JSONField(default=dict)  # Type information for OutboxMessage.values.
    provenance = models.JSONField(default=list)
    created_at = models.DateTimeField(default=timezone.now)
    released_at = models.DateTimeField(null=True, db_index=True)
    recipients = models.PositiveIntegerField(default=0)  # Recipient count at release, including cc.

    class Meta:
        db_table = "mail_mailing"
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.version)


class DeliveryStatus(models.TextChoices):
    HELD = "held", _("Not approved")
    EXCLUDED = "struck", _("Excluded")
    NO_ACCOUNT = "kept", _("Not delivered: no mail account")
    QUEUED = "queued", _("Queued")
    SENDING = "sending", _("Sending")
    SENT = "sent", _("Sent")
    BOUNCED = "bounced", _("Bounced")
    REFUSED = "refused", _("Refused by the mail server")
    FAILED = "failed", _("Failed")
    UNKNOWN = "unknown", _("Outcome unknown")
    CANCELLED = "cancelled", _("Cancelled")


UNAPPROVED_STATES = [DeliveryStatus.HELD, DeliveryStatus.EXCLUDED]
IN_PROGRESS_STATES = [DeliveryStatus.QUEUED, DeliveryStatus.SENDING]
FAILURE_STATES = [DeliveryStatus.REFUSED, DeliveryStatus.FAILED, DeliveryStatus.UNKNOWN]


class OutboxMessage(models.Model):
    """An outbox email. `mailing` and `values` are immutable, so it always renders the same."""

    audit_type = "mail.letter"

    mailing = models.ForeignKey(EmailBatch, models.CASCADE, related_name="letters")
    variant = models.CharField(_("variant"), max_length=50, blank=True)
    address = models.CharField(max_length=254)
    shown_address = models.CharField(max_length=254)  # Differs from `address` if that is masked.
    values = models.JSONField()
    state = models.CharField(
        _("state"), max_length=10, choices=DeliveryStatus, default=DeliveryStatus.HELD
    )
    attempts = models.PositiveSmallIntegerField(_("attempts"), default=0)
    # While queued: the time of the next attempt. While sending: the lease expiry, after which the
    # state becomes unknown.
    due_at = models.DateTimeField(null=True)
    settled_at = models.DateTimeField(_("time"), null=True)
    message_id = models.CharField(_("Message-ID"), max_length=255, blank=True)
    problem = models.TextField(_("problem"), blank=True)

    class Meta:
        db_table = "mail_letter"
        verbose_name = _("email")
        verbose_name_plural = _("emails")
        default_permissions = ["view"]
        permissions = [("resend_letter", _("Can resend failed emails"))]
        indexes = [models.Index(fields=["state", "due_at", "id"], name="letter_due")]

    def __str__(self) -> str:
        return f"{self.mailing} #{self.pk}"


class Suppression(models.Model):
    """An email address to which no email is sent."""

    audit_type = "mail.suppression"

    address = models.CharField(_("address"), max_length=254, unique=True)
    reason = models.CharField(_("reason"), max_length=300, blank=True)
    # The email that the address came from, if any. The address is then shown only to users who may
    # read that email's source data.
    letter = models.ForeignKey(
        OutboxMessage, models.SET_NULL, null=True, editable=False, related_name="+"
    )
    created_at = models.DateTimeField(_("since"), default=timezone.now, editable=False)

    class Meta:
        verbose_name = _("suppressed address")
        verbose_name_plural = _("suppressed addresses")

    def __str__(self) -> str:
        return f"#{self.pk}" if self.letter_id else self.address

    def clean(self) -> None:
        if (address := clean_address(self.address)) is None:
            raise ValidationError({"address": _("Enter one email address.")})
        self.address = address.lower()
