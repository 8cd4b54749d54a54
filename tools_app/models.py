from decimal import Decimal
from uuid import uuid4

from django.conf import settings
from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from guardian.models import GroupObjectPermissionBase

from agentplatform.core.db.compiled_queries import allow_compiled_writes
from agentplatform.core.timezones import validate_timezone
from templates_app.models import StoredFile, generate_short_id


class Grant(GroupObjectPermissionBase):
    """Abstract base of the table that makes a model grantable.

    A subclass declares a `content_object` foreign key with `related_name="grants"`. Unlike
    guardian's generic permission rows, these rows are deleted together with their object.
    """

    class Meta(GroupObjectPermissionBase.Meta):
        abstract = True
        default_permissions = ()


class Tool(models.Model):
    """The admin settings of a tool that is defined in code or by a provider."""

    audit_type = "tools_app.tool"

    name = models.CharField(_("name"), max_length=64, unique=True, editable=False)
    provider = models.CharField(max_length=20, blank=True, editable=False)
    # A provider changes this whenever the tool's definition changes, which invalidates the cached
    # spec in every process.
    revision = models.UUIDField(default=uuid4, editable=False)
    enabled = models.BooleanField(_("enabled"), default=True)
    description = models.TextField(
        _("reworded description"),
        blank=True,
        help_text=_("Models read this instead of the original. Leave empty to keep the original."),
    )
    time_limit = models.FloatField(
        _("time limit (seconds)"),
        default=5,
        validators=[MinValueValidator(0.1), MaxValueValidator(600)],
    )
    reply_limit = models.PositiveIntegerField(
        _("reply limit (characters)"),
        default=6000,
        validators=[MinValueValidator(500)],
        help_text=_("The most that the model gets back from one call. People see all of it."),
    )

    class Meta:
        verbose_name = _("tool")
        verbose_name_plural = _("tools")
        ordering = ["name"]
        permissions = [
            ("use_tool", _("Can call this tool")),
            ("approve_tool", _("Can be the second person for this tool")),
        ]

    def __str__(self) -> str:
        return self.name


class ToolGrant(Grant):
    audit_type = "tools_app.toolgrant"

    content_object = models.ForeignKey(Tool, models.CASCADE, related_name="grants")


class ApprovalLevel(models.IntegerChoices):
    """Who must approve a call, in increasing order of strictness."""

    NONE = 0, _("Nobody: it runs at once")
    REQUESTER = 1, _("The asker")
    SECOND_APPROVER = 2, _("A second person")


class ApprovalRule(models.Model):
    audit_type = "tools_app.approvalrule"

    tool = models.ForeignKey(
        Tool,
        models.CASCADE,
        null=True,
        blank=True,
        verbose_name=_("tool"),
        help_text=_("Empty means every tool."),
    )
    role = models.ForeignKey(
        Group,
        models.CASCADE,
        null=True,
        blank=True,
        verbose_name=_("asker's role"),
        help_text=_("Empty means everyone."),
    )
    need = models.PositiveSmallIntegerField(
        _("who approves"), choices=ApprovalLevel, default=ApprovalLevel.SECOND_APPROVER
    )
    past = models.PositiveIntegerField(
        _("threshold for a second person"),
        default=20,
        help_text=_(
            "Recipients in the asker's day, or calls for a tool that has none. Up to this many, "
            "the asker approves. 0 means that it always takes a second person."
        ),
    )

    class Meta:
        verbose_name = _("approval rule")
        verbose_name_plural = _("approval rules")

    def __str__(self) -> str:
        return ", ".join(map(str, [self.tool or _("Every tool"), self.role or _("everyone")]))


class QuotaMetric(models.TextChoices):
    RECIPIENTS = "recipients", _("Mail recipients a day")
    MESSAGES_PER_MINUTE = "messages_minute", _("Messages a minute")
    MESSAGES_PER_DAY = "messages_day", _("Messages a day")
    TOKENS_PER_DAY = "tokens_day", _("Tokens a day")
    TOKENS_PER_MONTH = "tokens_month", _("Tokens a month")
    COST_PER_DAY = "cost_day", _("Cost a day")
    COST_PER_MONTH = "cost_month", _("Cost a month")


class Quota(models.Model):
    """A usage limit for one user, for each member of a role, or for a whole role if `shared`."""

    audit_type = "tools_app.quota"

    role = models.ForeignKey(Group, models.CASCADE, null=True, related_name="quotas")
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, null=True, related_name="quotas"
    )
    meter = models.CharField(_("metric"), max_length=20, choices=QuotaMetric)
    amount = models.DecimalField(
        _("at most"), max_digits=14, decimal_places=2, validators=[MinValueValidator(0)]
    )
    shared = models.BooleanField(_("for the whole role together"), default=False)

    class Meta:
        verbose_name = _("quota")
        verbose_name_plural = _("quotas")
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.get_meter_display()}: {Decimal(self.amount).normalize():,f}"

    def clean(self) -> None:
        if self.shared and self.role is None:
            raise ValidationError({"shared": _("Only a role's quota can be shared.")})


@allow_compiled_writes
class Attribute(models.Model):
    """A user attribute, such as a region, that access rules can refer to. One row per value."""

    audit_type = "tools_app.attribute"

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="attributes")
    name = models.SlugField(_("name"), db_index=False)
    value = models.CharField(_("value"), max_length=200)

    class Meta:
        verbose_name = _("attribute")
        verbose_name_plural = _("attributes")
        ordering = ["name", "value"]

    def __str__(self) -> str:
        return f"{self.name} = {self.value}"

    def clean(self) -> None:
        if self.name in ("id", "username", "email"):
            raise ValidationError({"name": _("This name is reserved for a field of the account.")})
        if self.name == "timezone":
            validate_timezone(self.value)


def generate_result_id() -> str:
    return generate_short_id("r")


@allow_compiled_writes
class Result(models.Model):
    """Rows that a tool returned, stored so that the model can pass them to other tools by id."""

    audit_type = "tools_app.result"

    id = models.CharField(primary_key=True, max_length=12, default=generate_result_id)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    columns = models.JSONField()
    kinds = models.JSONField()
    rows = models.JSONField()
    total = models.BigIntegerField(null=True)  # None if the matching rows were not counted.
    truncated = models.BooleanField()
    notes = models.JSONField(default=list)
    sql = models.TextField(blank=True)
    description = models.TextField(default="", db_default="")  # `sql` in plain words.
    verified_question = models.TextField(default="", db_default="")
    provenance = models.JSONField(default=list)
    # Hidden email addresses, as [column name, [one address per row]] pairs. They can be used as
    # recipients but are never displayed.
    recipients = models.JSONField(default=list)
    # The tool and arguments that refetch all rows of a truncated result.
    recipe = models.JSONField(null=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.id


class ToolCallStatus(models.TextChoices):
    OK = "ok"
    RUNNING = "running"
    WAITING = "waiting_approval"
    DENIED = "denied"
    INVALID = "invalid"
    FAILED = "failed"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


PENDING_STATUSES = [ToolCallStatus.WAITING, ToolCallStatus.RUNNING]


@allow_compiled_writes
class ToolCall(models.Model):
    """One invocation of a tool, with its caller, status and outcome."""

    audit_type = "tools_app.call"

    id = models.UUIDField(primary_key=True, default=uuid4)
    tool = models.CharField(max_length=64)
    arguments = models.JSONField(default=dict)

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    entry_point = models.CharField(max_length=16)
    trace_id = models.CharField(max_length=36, db_index=True)
    only_tools = models.JSONField(null=True)

    status = models.CharField(max_length=16, choices=ToolCallStatus)
    effect = models.JSONField(null=True)
    value = models.JSONField(null=True)
    result = models.ForeignKey(Result, models.SET_NULL, null=True, related_name="+")
    file = models.ForeignKey(StoredFile, models.SET_NULL, null=True, related_name="+")
    error = models.TextField(blank=True)
    error_code = models.CharField(max_length=20, blank=True)
    reply = models.TextField(blank=True)  # The text returned to the model.
    provenance = models.JSONField(default=list)

    recipients = models.PositiveIntegerField(default=0)
    decided_by = models.CharField(max_length=150, blank=True)
    approved_at = models.DateTimeField(null=True)
    created_at = models.DateTimeField(default=timezone.now)
    # When a waiting call expires, or a running call is presumed dead.
    deadline = models.DateTimeField(null=True)
    duration_ms = models.FloatField(default=0)

    class Meta:
        db_table = "tools_app_call"
        default_permissions = ()
        indexes = [
            models.Index(fields=["created_at", "tool", "error_code"], name="call_by_time"),
            models.Index(
                fields=["deadline"],
                condition=models.Q(deadline__isnull=False),
                name="call_unsettled",
            ),
            models.Index(
                fields=["user", "approved_at"],
                condition=models.Q(approved_at__isnull=False),
                name="call_approved",
            ),
        ]

    def __str__(self) -> str:
        return self.tool
