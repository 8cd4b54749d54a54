from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from tools_app.fields import HasSecret


class Service(models.TextChoices):
    WECOM = "wecom", _("WeCom robot")
    DINGTALK = "dingtalk", _("DingTalk robot")
    FEISHU = "feishu", _("Feishu robot")
    SLACK = "slack", _("Slack incoming webhook")
    WEBHOOK = "webhook", _("Plain webhook")


class Channel(HasSecret):
    """A webhook that receives notifications. Its URL is a credential, stored in `secret`."""

    audit_type = "notices.channel"

    name = models.CharField(_("name"), max_length=100)
    service = models.CharField(_("service"), max_length=10, choices=Service)
    alerts = models.BooleanField(
        _("alerts"),
        default=True,
        help_text=_("Mail or a schedule has failed, or an MCP tool has changed."),
    )
    approvals = models.BooleanField(
        _("approvals"),
        default=True,
        help_text=_("A call is waiting for a second person, or for a schedule's owner."),
    )
    handovers = models.BooleanField(
        _("hand-overs"), default=True, help_text=_("Someone is asking for a person.")
    )

    class Meta:
        verbose_name = _("notice channel")
        verbose_name_plural = _("notice channels")

    def __str__(self) -> str:
        return self.name


class Topic(models.TextChoices):
    """Each value is also the name of the Channel field that subscribes to the topic."""

    ALERTS = "alerts", _("Alert")
    APPROVALS = "approvals", _("Approval")
    HANDOVERS = "handovers", _("Hand-over")


class Notification(models.Model):
    """A notification for staff. External systems receive it, so it must not contain row values."""

    audit_type = "notices.notice"

    key = models.CharField(max_length=200, unique=True)  # Deduplicates notifications of one event.
    topic = models.CharField(_("topic"), max_length=10, choices=Topic)
    text = models.TextField(_("notice"))  # In settings.LANGUAGE_CODE.
    wordings = models.JSONField(default=dict)  # The text by language code, for email.
    path = models.CharField(max_length=300)
    created_at = models.DateTimeField(_("time"), default=timezone.now)
    untold = models.ManyToManyField(Channel, related_name="+")
    unmailed = models.ManyToManyField(settings.AUTH_USER_MODEL, related_name="+")
    due_at = models.DateTimeField(null=True, db_index=True)
    problem = models.TextField(_("problem"), blank=True)

    class Meta:
        db_table = "notices_notice"
        verbose_name = _("notice")
        verbose_name_plural = _("notices")
        default_permissions = ["view"]

    def __str__(self) -> str:
        return self.text
