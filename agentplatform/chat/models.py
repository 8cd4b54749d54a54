from uuid import uuid4

from django.conf import settings
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agentplatform.core.db.compiled_queries import allow_compiled_writes
from agentplatform.core.leases import get_lease_expiry
from agentplatform.llm.models import ModelProvider
from tools_app.models import Grant, Tool


class Assistant(models.Model):
    audit_type = "chat.assistant"

    title = models.CharField(_("title"), max_length=100)
    name = models.SlugField(_("name"), unique=True, help_text=_("What the API calls it."))
    enabled = models.BooleanField(_("enabled"), default=True)
    prompt = models.TextField(
        _("prompt"),
        blank=True,
        help_text=_("Its task and tone. Permissions come from roles, never from the prompt."),
    )
    provider = models.ForeignKey(
        ModelProvider,
        models.PROTECT,  # SET_NULL would select the default model, sending data to another vendor.
        null=True,
        blank=True,
        verbose_name=_("model"),
        help_text=_("Leave empty for the default model."),
    )
    all_tools = models.BooleanField(
        _("all of the user's tools"),
        default=True,
        help_text=_("Switch off to offer only those of the user's tools that are ticked below."),
    )
    tools = models.ManyToManyField(Tool, blank=True, verbose_name=_("tools"))
    max_rounds = models.PositiveSmallIntegerField(
        _("round cap"),
        default=8,
        validators=[MinValueValidator(1), MaxValueValidator(50)],
        help_text=_("After this many rounds of tool calls, it has to answer."),
    )
    time_limit = models.PositiveIntegerField(
        _("time limit (seconds)"),
        default=900,
        validators=[MinValueValidator(1)],
        help_text=_(
            "For a whole turn, except the time that the model takes to start each reply. "
            "Waiting for an approval starts it anew."
        ),
    )
    suggestions = models.TextField(_("suggested prompts"), blank=True, help_text=_("One a line."))

    class Meta:
        verbose_name = _("assistant")
        verbose_name_plural = _("assistants")
        ordering = ["id"]
        permissions = [
            ("use_assistant", _("Can chat with this assistant")),
            ("answer_assistant", _("Can take over its conversations")),
        ]

    def __str__(self) -> str:
        return self.title


class AssistantGrant(Grant):
    audit_type = "chat.assistantgrant"

    content_object = models.ForeignKey(Assistant, models.CASCADE, related_name="grants")


class HandoverStatus(models.TextChoices):
    WAITING = "waiting"
    ANSWERED = "answered"


@allow_compiled_writes
class Conversation(models.Model):
    audit_type = "chat.conversation"

    id = models.UUIDField(primary_key=True, default=uuid4)
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, related_name="+", db_index=False
    )
    assistant = models.ForeignKey(
        Assistant, models.SET_NULL, null=True, related_name="+", db_index=False
    )
    title = models.CharField(max_length=100)
    updated_at = models.DateTimeField(default=timezone.now)
    turn_count = models.PositiveIntegerField(default=1)
    handover = models.CharField(max_length=10, choices=HandoverStatus, blank=True)
    handed_over_at = models.DateTimeField(null=True)
    key_tools = models.JSONField(null=True)  # The tool scope of the API key that created it.

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["user", "-updated_at"], name="conversation_recent"),
            models.Index(
                fields=["handed_over_at"],
                condition=models.Q(handed_over_at__isnull=False),
                name="conversation_queue",
            ),
        ]

    def __str__(self) -> str:
        return str(self.id)


class TurnStatus(models.TextChoices):
    RUNNING = "running"
    WAITING = "waiting_approval"
    DONE = "done"
    FAILED = "failed"
    STOPPED = "stopped"
    INTERRUPTED = "interrupted"


ACTIVE_TURN_STATUSES = [TurnStatus.RUNNING, TurnStatus.WAITING]


@allow_compiled_writes
class Turn(models.Model):
    """One user message and the steps that answer it. Its id is also its trace id."""

    audit_type = "chat.turn"

    id = models.UUIDField(primary_key=True, default=uuid4)
    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="turns")
    number = models.PositiveIntegerField()
    question = models.TextField(_("question"))
    entry_point = models.CharField(max_length=16)
    plan_first = models.BooleanField(default=False)
    language = models.CharField(max_length=10)
    status = models.CharField(max_length=16, choices=TurnStatus, db_index=True)
    error = models.TextField(blank=True)
    # The permissions required for all data sent to the model.
    provenance = models.JSONField(default=list)
    rating = models.SmallIntegerField(
        _("rating"), default=0, choices=[(1, "👍"), (0, ""), (-1, "👎")]
    )
    comment = models.TextField(_("comment"), blank=True)
    # When staff corrected or dismissed the rating. A new rating clears it.
    reviewed_at = models.DateTimeField(_("reviewed"), null=True)
    created_at = models.DateTimeField(_("time"), default=timezone.now)
    lease_expires_at = models.DateTimeField(default=get_lease_expiry)

    class Meta:
        verbose_name = _("rated answer")
        verbose_name_plural = _("rated answers")
        default_permissions = ["view"]

    def __str__(self) -> str:
        return str(self.id)


@allow_compiled_writes
class Step(models.Model):
    """One reply from the model or from staff. Its tool results are stored in ToolCall rows."""

    audit_type = "chat.step"

    turn = models.ForeignKey(Turn, models.CASCADE, related_name="steps")
    number = models.PositiveSmallIntegerField()
    text = models.TextField(blank=True)
    # Each item has the keys call (ToolCall.id), id (the provider's), name, arguments and extra.
    # One with is_repeat was not run, and has no ToolCall.
    calls = models.JSONField(default=list)
    # ModelProvider.model_key. The extra fields are sent back only to this model.
    model = models.CharField(max_length=750)
    extra = models.JSONField(default=dict)
    # The staff username; empty for the model.
    author = models.CharField(max_length=150, blank=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.turn_id}/{self.number}"
