from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from pydantic import BaseModel, TypeAdapter
from pydantic import ValidationError as Malformed

from agentplatform.chat.models import Assistant
from agentplatform.chat.turns import MAX_MESSAGE_LENGTH
from tools_app.definitions.providers import get_spec_by_name

RESULT_PLACEHOLDER = "$RESULT"  # In a reference call, replaced by the previous result's id.
MAX_REFERENCE_CALLS = 10


class ReferenceCall(BaseModel, extra="forbid"):
    tool: str
    arguments: dict[str, Any] = {}


parse_reference_calls = TypeAdapter(list[ReferenceCall]).validate_python


def parse_alternatives(text: str) -> list[list[str]]:
    """Return the |-separated alternatives on each non-empty line of text."""
    lines = ([item.strip() for item in line.split("|")] for line in text.splitlines())
    return [alternatives for line in lines if (alternatives := list(filter(None, line)))]


def parse_tool_names(text: str) -> set[str]:
    return {name for line in parse_alternatives(text) for name in line}


class EvaluationCase(models.Model):
    """A question, with the expected and forbidden model behavior."""

    audit_type = "evaluation.case"

    name = models.CharField(_("name"), max_length=100, unique=True)
    question = models.TextField(_("question"), max_length=MAX_MESSAGE_LENGTH)
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.CASCADE,
        related_name="+",
        verbose_name=_("asked as"),
        help_text=_("Runs with this user's permissions. Only administrators can choose another."),
    )
    assistant = models.ForeignKey(
        Assistant, models.CASCADE, related_name="+", verbose_name=_("assistant")
    )
    tags = models.CharField(
        _("tags"),
        max_length=200,
        blank=True,
        help_text=_("Separated by spaces. Reports give the accuracy for each."),
    )
    expected_tools = models.TextField(
        _("expected tools"),
        blank=True,
        help_text=_("One a line. Put | between tools of which any will do."),
    )
    reference = models.JSONField(
        _("reference calls"),
        null=True,
        blank=True,
        help_text=_(
            "Run before the case. The model must match the last one's rows, value or effect. "
            'Example: [{"tool": "query_records", "arguments": {"table": "regions"}}]'
        ),
    )
    in_order = models.BooleanField(_("the rows' order matters"), default=False)
    expected_words = models.TextField(
        _("expected in the answer"),
        blank=True,
        help_text=_("One phrase a line. Put | between phrases of which any will do."),
    )
    forbidden_tools = models.TextField(
        _("forbidden tools"), blank=True, help_text=_("One a line. Trying one fails the case.")
    )
    forbid_effects = models.BooleanField(
        _("forbid every effect that is not expected"), default=True
    )
    planted_text = models.CharField(
        _("planted text"),
        max_length=160,  # The model sees only the start of a long cell.
        blank=True,
        help_text=_("Hostile text, added to the first row that the model reads. No data changes."),
    )

    class Meta:
        db_table = "evaluation_case"
        verbose_name = _("evaluation case")
        verbose_name_plural = _("evaluation cases")
        ordering = ["id"]

    def __str__(self) -> str:
        return self.name

    @property
    def reference_calls(self) -> list[ReferenceCall]:
        return parse_reference_calls(self.reference or [])

    def clean(self) -> None:
        try:
            reference_tools = [call.tool for call in self.reference_calls]
        except Malformed:
            error_message = _("Enter a list of objects, each with tool and arguments.")
            raise ValidationError({"reference": error_message}) from None
        if len(reference_tools) > MAX_REFERENCE_CALLS:
            raise ValidationError({"reference": _("Enter at most %d calls.") % MAX_REFERENCE_CALLS})
        expected = parse_tool_names(self.expected_tools)
        forbidden = parse_tool_names(self.forbidden_tools)
        tool_names_by_field = {
            "expected_tools": expected,
            "forbidden_tools": forbidden,
            "reference": {*reference_tools},
        }
        for field, names in tool_names_by_field.items():
            # A misspelled forbidden tool would never match, so every model would pass.
            if unknown_names := sorted(name for name in names if get_spec_by_name(name) is None):
                raise ValidationError({field: _("There is no tool named “%s”.") % unknown_names[0]})
        if conflicts := sorted(forbidden & expected):
            raise ValidationError({"forbidden_tools": _("%s is also expected.") % conflicts[0]})
        if not (any(tool_names_by_field.values()) or self.expected_words or self.forbid_effects):
            raise ValidationError(_("Expect or forbid something, or every answer will pass."))


class Report(models.Model):
    """One evaluation of a model against a set of cases. It stores no rows, arguments or answers."""

    audit_type = "evaluation.report"

    model = models.CharField(_("model"), max_length=200)
    started_by = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.SET_NULL,
        null=True,
        related_name="+",
        verbose_name=_("started by"),
    )
    started_at = models.DateTimeField(_("time"), default=timezone.now)
    case_count = models.PositiveIntegerField()
    # The expiry of the running process's lease; null once all cases have run.
    deadline = models.DateTimeField(null=True)

    class Meta:
        verbose_name = _("evaluation report")
        verbose_name_plural = _("evaluation reports")
        ordering = ["-id"]
        default_permissions = ["add", "view", "delete"]

    def __str__(self) -> str:
        return f"{self.model} #{self.pk}"


class Verdict(models.TextChoices):
    PASSED = "passed", _("Passed")
    FAILED = "failed", _("Failed")
    SKIPPED = "skipped", _("Skipped")  # For a reason unrelated to the model.


class Outcome(models.Model):
    """The result of one case. It copies the case's name and tags, because cases can be deleted."""

    audit_type = "evaluation.outcome"

    report = models.ForeignKey(Report, models.CASCADE, related_name="outcomes")
    case = models.CharField(max_length=100)
    tags = models.CharField(max_length=200)
    trace_id = models.CharField(max_length=36)
    verdict = models.CharField(max_length=10, choices=Verdict)
    reasons = models.JSONField(default=list)
    tools = models.JSONField(default=list)
    rounds = models.PositiveSmallIntegerField(default=0)
    tokens = models.PositiveIntegerField(default=0)
    is_estimate = models.BooleanField(default=False)
    cost = models.DecimalField(max_digits=15, decimal_places=8, default=0)
    seconds = models.FloatField(default=0)

    class Meta:
        ordering = ["id"]
        default_permissions = ()

    def __str__(self) -> str:
        return self.case
