from calendar import monthrange
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any
from uuid import uuid4
from zoneinfo import ZoneInfo

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models, transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agentplatform.core.leases import get_lease_expiry
from agentplatform.workflows.definitions import NAME_PATTERN, WorkflowDefinition
from templates_app.models import Publishable, Version, get_related_values
from tools_app.definitions.providers import invalidate_specs, validate_new_name
from tools_app.models import Tool

PROVIDER = "workflow"
TOOL_TIMEOUT_SECONDS = 600


def create_name_field() -> Any:
    validator = RegexValidator(f"^{NAME_PATTERN}$", _("Use ASCII letters, digits and underscores."))
    return models.CharField(_("name"), max_length=40, validators=[validator])


class Workflow(Publishable):
    audit_type = "workflows.workflow"

    versioned_fields = ()

    title = models.CharField(_("title"), max_length=100)
    phrases = models.TextField(
        _("ways to ask for it"),
        blank=True,
        help_text=_("In any language. They find it when no model is connected."),
    )
    tool = models.OneToOneField(Tool, models.CASCADE, editable=False, related_name="+")
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.SET_NULL,
        null=True,
        editable=False,
        related_name="+",
        verbose_name=_("saved by"),
    )

    class Meta(Publishable.Meta):
        verbose_name = _("workflow")
        verbose_name_plural = _("workflows")

    @transaction.atomic
    def save(self, *args: Any, **kwargs: Any) -> None:
        if not self.pk:
            self.tool = Tool.objects.create(
                name=self.name, provider=PROVIDER, time_limit=TOOL_TIMEOUT_SECONDS
            )
        super().save(*args, **kwargs)
        invalidate_specs(Tool.objects.filter(pk=self.tool_id))

    def clean(self) -> None:
        try:
            if not self.pk:
                validate_new_name(self.name)
        except ValidationError as error:
            raise ValidationError({"name": error}) from None

    @property
    def version(self) -> Version:
        assert self.published
        return self.published

    def get_draft(self) -> dict[str, Any]:
        return {
            "parameters": get_related_values(self.parameters, "name", "label", "kind", "default"),
            "steps": get_related_values(self.steps, "name", "tool", "arguments", "condition"),
        }

    def restore_draft(self, content: dict[str, Any]) -> None:
        self.parameters.all().delete()
        self.steps.all().delete()
        for parameter in content["parameters"]:
            self.parameters.create(**parameter)
        for position, step in enumerate(content["steps"], 1):
            self.steps.create(position=position, **step)


class ParameterType(models.TextChoices):
    STRING = "string", _("Text or date")
    INTEGER = "integer", _("Whole number")
    NUMBER = "number", _("Number")
    BOOLEAN = "boolean", _("Yes or no")


class Parameter(models.Model):
    audit_type = "workflows.parameter"

    workflow = models.ForeignKey(Workflow, models.CASCADE, related_name="parameters")
    name = create_name_field()
    label = models.CharField(_("label"), max_length=200, blank=True)
    kind = models.CharField(
        _("kind"), max_length=10, choices=ParameterType, default=ParameterType.STRING
    )
    default = models.CharField(_("default"), max_length=200, blank=True)

    class Meta:
        verbose_name = _("parameter")
        verbose_name_plural = _("parameters")
        ordering = ["id"]
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


class Step(models.Model):
    audit_type = "workflows.step"

    workflow = models.ForeignKey(Workflow, models.CASCADE, related_name="steps")
    position = models.PositiveSmallIntegerField(_("position"))
    name = create_name_field()
    tool = models.CharField(_("tool"), max_length=64)
    arguments = models.TextField(
        _("arguments"),
        blank=True,
        help_text=_(
            "One name = value to a line, such as filters.1.column = sales. A value can be "
            "$parameter, or $step for an earlier step's result."
        ),
    )
    condition = models.CharField(
        _("only if"), max_length=200, blank=True, help_text=_("Such as $customers.rows > 0")
    )

    class Meta:
        verbose_name = _("step")
        verbose_name_plural = _("steps")
        ordering = ["position"]
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


class Schedule(models.Model):
    audit_type = "workflows.schedule"

    id = models.UUIDField(primary_key=True, default=uuid4)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, related_name="+", verbose_name=_("owner")
    )
    workflow = models.ForeignKey(
        Workflow, models.CASCADE, related_name="+", verbose_name=_("workflow")
    )
    version = models.ForeignKey(Version, models.PROTECT, related_name="+")
    values = models.JSONField()
    every = models.CharField(_("every"), max_length=5)  # "day", "week" or "month".
    day = models.PositiveSmallIntegerField()  # Day of the month, or of the week (Monday is 1).
    time = models.TimeField(_("time"))
    zone = models.CharField(_("time zone"), max_length=64)
    # None while the schedule is stopped.
    next_at = models.DateTimeField(_("next run"), null=True, db_index=True)
    problem = models.TextField(_("problem"), blank=True)

    class Meta:
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")
        default_permissions = ["view", "delete"]

    def __str__(self) -> str:
        return str(self.version)

    def get_next_run_time(self, after: datetime) -> datetime:
        zone = ZoneInfo(self.zone)
        days = (after.astimezone(zone).date() + timedelta(days=offset) for offset in count())
        is_due = {
            "day": lambda day: True,
            "week": lambda day: day.isoweekday() == self.day,
            "month": lambda day: day.day == min(self.day, monthrange(day.year, day.month)[1]),
        }[self.every]
        run_times = (
            datetime.combine(due_day, self.time, zone).astimezone(UTC)
            for due_day in filter(is_due, days)
        )
        return next(run_time for run_time in run_times if run_time > after)


class StandingApproval(models.Model):
    audit_type = "workflows.standingapproval"

    schedule = models.ForeignKey(Schedule, models.CASCADE, related_name="approvals")
    step = models.CharField(max_length=40)
    approver = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    terms = models.JSONField()  # Must equal get_approval_scope()'s terms for a later call.
    domains = models.JSONField()
    limit = models.PositiveIntegerField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.schedule}: {self.step}"


class RunStatus(models.TextChoices):
    PROPOSED = "proposed", _("Proposed")
    RUNNING = "running", _("Running")
    WAITING = "waiting_approval", _("Waiting for approval")
    DONE = "done", _("Done")
    FAILED = "failed", _("Failed")
    STOPPED = "stopped", _("Stopped")


class WorkflowRun(models.Model):
    """One execution of a WorkflowDefinition. Each step's outcome is stored on its ToolCall."""

    audit_type = "workflows.run"

    id = models.UUIDField(primary_key=True, default=uuid4)
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, related_name="+", verbose_name=_("user")
    )
    entry_point = models.CharField(max_length=16)
    trace_id = models.CharField(_("trace"), max_length=36, db_index=True)
    only_tools = models.JSONField(null=True)
    language = models.CharField(max_length=10)
    title = models.CharField(_("title"), max_length=100)
    workflow = models.ForeignKey(Workflow, models.SET_NULL, null=True, related_name="+")
    schedule = models.ForeignKey(Schedule, models.SET_NULL, null=True, related_name="+")
    # True if the scheduler started the run. Only these runs use standing approvals; otherwise the
    # owner could reuse an approval without limit by starting runs manually.
    by_clock = models.BooleanField(default=False)
    content = models.JSONField()
    values = models.JSONField(default=dict)
    provenance = models.JSONField(default=list)  # Of the data the model had read when planning.
    # Maps step name to ToolCall id, or to None for a skipped step. The id is stored before the call
    # is executed.
    calls = models.JSONField(default=dict)
    status = models.CharField(_("status"), max_length=16, choices=RunStatus, db_index=True)
    error = models.TextField(blank=True)
    created_at = models.DateTimeField(_("time"), default=timezone.now)
    lease_expires_at = models.DateTimeField(default=get_lease_expiry)

    class Meta:
        db_table = "workflows_run"
        verbose_name = _("run")
        verbose_name_plural = _("runs")
        default_permissions = ["view"]
        indexes = [models.Index(fields=["user", "-created_at"], name="run_recent")]

    def __str__(self) -> str:
        return self.title

    @property
    def definition(self) -> WorkflowDefinition:
        return WorkflowDefinition.model_validate(self.content)
