from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from ipaddress import ip_address
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models, transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agentplatform.core import metrics
from agentplatform.core.db.compiled_queries import (
    CompiledQuery,
    allow_compiled_writes,
    build_instance,
)
from tools_app.fields import HasSecret

RESERVED_OUTPUT_TOKENS = 1000


class Timeouts(NamedTuple):
    """Seconds allowed until a reply's first token, and between its later events."""

    first_token: int
    idle: int


HOSTED_TIMEOUTS = Timeouts(first_token=120, idle=120)
# Two CPU cores process 5 to 20 prompt tokens per second, and Ollama buffers a whole tool call.
LOCAL_TIMEOUTS = Timeouts(first_token=1800, idle=300)


class Preset(models.TextChoices):
    OPENAI = "openai", "OpenAI"
    DEEPSEEK = "deepseek", "DeepSeek"
    OLLAMA = "ollama", "Ollama"
    AZURE = "azure", "Azure OpenAI"
    OTHER = "other", _("Another OpenAI-compatible server")


DEFAULT_BASE_URLS: dict[str, str] = {
    Preset.OPENAI: "https://api.openai.com/v1",
    Preset.DEEPSEEK: "https://api.deepseek.com",
    Preset.OLLAMA: "http://localhost:11434/v1",
}

# Request overrides by model_key. A provider configured by environment variables has no row to store
# them in.
_environment_overrides: dict[str, dict[str, Any]] = {}


def build_price_field(label: Any) -> models.DecimalField:
    return models.DecimalField(
        label, max_digits=12, decimal_places=4, default=0, validators=[MinValueValidator(0)]
    )


def build_timeout_field(
    label: Any, help_text: Any
) -> models.PositiveIntegerField[int | None, int | None]:
    validators = [MinValueValidator(1), MaxValueValidator(settings.MAX_MODEL_TIMEOUT_SECONDS)]
    return models.PositiveIntegerField(
        label, null=True, blank=True, validators=validators, help_text=help_text
    )


@lru_cache
def is_local_url(url: str) -> bool:
    """Return whether url uses plain HTTP, localhost or a private IP address, unlike a cloud API."""
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        return parts.scheme == "http" or host == "localhost" or not ip_address(host).is_global
    except ValueError:
        return False


class ModelProvider(HasSecret):
    """One model on one server. The secret attribute holds its API key."""

    audit_type = "llm.provider"

    endpoint_fields = ("preset", "base_url")

    preset = models.CharField(_("provider"), max_length=10, choices=Preset, default=Preset.OPENAI)
    model = models.CharField(
        _("model"),
        max_length=200,
        help_text=_("As the provider names it; for Azure, the deployment. It must call tools."),
    )
    base_url = models.CharField(
        _("address"),
        max_length=500,
        blank=True,
        help_text=_("Leave empty for the provider's usual one. Otherwise it often ends in /v1."),
    )
    is_default = models.BooleanField(
        _("default"), default=True, help_text=_("Used by assistants that name no model.")
    )
    context_size = models.PositiveIntegerField(
        _("context size (tokens)"),
        default=32_000,
        validators=[MinValueValidator(2000)],
        help_text=_("At most the server's limit. If Ollama reports a lower one, that applies."),
    )
    fallback = models.ForeignKey(
        "self",
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        verbose_name=_("fallback model"),
        help_text=_("Gets the conversation when this one cannot answer."),
    )
    embedding_model = models.CharField(
        _("embedding model"),
        max_length=200,
        blank=True,
        help_text=_("Optional, on the same server. Search then also matches by meaning."),
    )
    temperature = models.FloatField(
        _("temperature"), null=True, blank=True, help_text=_("Not sent unless set.")
    )
    max_output = models.PositiveIntegerField(
        _("longest reply (tokens)"), null=True, blank=True, help_text=_("Not sent unless set.")
    )
    first_token_timeout = build_timeout_field(
        _("first-token timeout (seconds)"),
        _(
            "How long the model may take to read a request and start its reply. Leave empty for "
            "1,800 on a local server (http:// or a private IP address), and 120 on any other."
        ),
    )
    idle_timeout = build_timeout_field(
        _("idle timeout (seconds)"),
        _(
            "How long a reply may pause once it has started. Leave empty for 300 on a local "
            "server, and 120 on any other."
        ),
    )
    extra_fields = models.JSONField(
        _("extra request fields"),
        null=True,
        blank=True,
        help_text=_('A JSON object, such as {"top_p": 0.9}.'),
    )
    prompt_price = build_price_field(_("price of a million tokens in"))
    completion_price = build_price_field(_("price of a million tokens out"))
    learned = models.JSONField(
        _("learned from the server"),
        default=dict,
        editable=False,
        help_text=_("Request fields that the server requires. Saving this page resets them."),
    )

    class Meta:
        db_table = "llm_provider"
        verbose_name = _("model")
        verbose_name_plural = _("models")
        ordering = ["model"]

    def __str__(self) -> str:
        return self.model

    @transaction.atomic
    def save(self, *args: Any, **kwargs: Any) -> None:
        if self.is_default:
            ModelProvider.objects.exclude(pk=self.pk).update(is_default=False)
        self.learned = {}
        super().save(*args, **kwargs)

    @property
    def endpoint(self) -> str:
        if self.preset == Preset.AZURE and not urlsplit(self.base_url).path.strip("/"):
            return self.base_url and f"{self.base_url.rstrip('/')}/openai/v1"
        return self.base_url or DEFAULT_BASE_URLS.get(self.preset, "")

    @property
    def model_key(self) -> str:
        return f"{self.endpoint} {self.model}"

    @property
    def is_ollama(self) -> bool:
        return self.preset == Preset.OLLAMA or ":11434/" in self.endpoint

    def get_timeouts(self) -> Timeouts:
        default = LOCAL_TIMEOUTS if is_local_url(self.endpoint) else HOSTED_TIMEOUTS
        return Timeouts(
            self.first_token_timeout or default.first_token, self.idle_timeout or default.idle
        )

    def get_max_prompt_tokens(self, context_size: int) -> int:
        return context_size - (self.max_output or min(RESERVED_OUTPUT_TOKENS, context_size // 4))

    @property
    def request_overrides(self) -> dict[str, Any]:
        return self.learned if self.pk else _environment_overrides.setdefault(self.model_key, {})

    def save_request_overrides(self) -> None:
        ModelProvider.objects.filter(pk=self.pk).update(learned=self.learned)

    def build_request_fields(self) -> dict[str, Any]:
        overrides = dict(self.request_overrides)
        overrides.pop("message_fields", None)
        fields = {
            "stream_options": {"include_usage": True},
            "temperature": self.temperature,
            overrides.pop("limit_field", "max_tokens"): self.max_output,
        }
        merged = fields | (self.extra_fields or {}) | overrides
        return {name: value for name, value in merged.items() if value is not None}

    def add_required_message_fields(
        self, messages: Sequence[dict[str, Any]]
    ) -> Sequence[dict[str, Any]]:
        """Add the server's required fields to every assistant message, even another model's."""
        if not (fields := self.request_overrides.get("message_fields")):
            return messages
        return [
            fields | message if message["role"] == "assistant" else message for message in messages
        ]

    def build_usage(self, prompt_tokens: int, completion_tokens: int, is_estimate: bool) -> Usage:
        cost = (
            Decimal(prompt_tokens * self.prompt_price + completion_tokens * self.completion_price)
            / 10**6
        )
        metrics.record_usage(self.model, prompt_tokens, completion_tokens, cost)
        return build_instance(
            Usage,
            model=self.model,
            prompt_tokens=prompt_tokens,
            completion_tokens=completion_tokens,
            is_estimate=is_estimate,
            cost=cost,
        )

    def clean(self) -> None:
        if not self.endpoint.startswith(("http://", "https://")):
            raise ValidationError({"base_url": _("Enter a URL with http:// or https://.")})
        if not isinstance(self.extra_fields or {}, dict):
            raise ValidationError({"extra_fields": _("Enter a JSON object.")})
        if self.pk and self.fallback_id == self.pk:
            raise ValidationError({"fallback": _("A model cannot be its own fallback.")})

    @classmethod
    def get_default(cls) -> Self | None:
        return next(iter(default_provider_query()), None) or cls.from_environment()

    @classmethod
    def from_environment(cls) -> Self | None:
        if not settings.OPENAI_MODEL:
            return None
        provider = build_instance(
            cls,
            model=settings.OPENAI_MODEL,
            base_url=settings.OPENAI_BASE_URL,
            first_token_timeout=settings.FIRST_TOKEN_TIMEOUT,
            idle_timeout=settings.IDLE_TIMEOUT,
        )
        provider.secret = settings.OPENAI_API_KEY
        return provider


default_provider_query: CompiledQuery[Any] = CompiledQuery(
    lambda: ModelProvider.objects.filter(is_default=True)
)


@allow_compiled_writes
class Usage(models.Model):
    """One model request. It outlives its conversation, so deletion does not restore quota."""

    audit_type = "llm.usage"

    user = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.SET_NULL,
        null=True,
        db_index=False,
        related_name="+",
        verbose_name=_("user"),
    )
    at = models.DateTimeField(_("time"), default=timezone.now, db_index=True)
    trace_id = models.CharField(_("trace"), max_length=36)
    model = models.CharField(_("model"), max_length=200)
    prompt_tokens = models.PositiveIntegerField(_("tokens in"))
    completion_tokens = models.PositiveIntegerField(_("tokens out"))
    is_estimate = models.BooleanField(_("estimated"))  # The server reported no token counts.
    cost = models.DecimalField(_("cost"), max_digits=15, decimal_places=8)

    class Meta:
        verbose_name = _("model call")
        verbose_name_plural = _("model calls")
        default_permissions = ["view"]
        indexes = [models.Index(fields=["user", "at"], name="usage_by_user")]

    def __str__(self) -> str:
        return f"{self.model} #{self.pk}"
