"""Model request errors. The class determines whether to retry, trim or use the fallback."""

import re
from typing import Any

from django.utils.translation import gettext as _

from agentplatform.core.backoff import parse_retry_after

MAX_RETRY_AFTER_SECONDS = 30
CONTEXT_OVERFLOW_PATTERN = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|context (window|size)|"
    r"prompt is too long|too many (input )?tokens|input token count",
    re.I,
)
NO_CREDIT_PATTERN = re.compile(r"insufficient[_ ](quota|balance)", re.I)


class ModelError(Exception):
    """A failure that is not retried, but allows the fallback. The message is user-facing."""


class TransientModelError(ModelError):
    def __init__(self, message: str, retry_after_seconds: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class ContextOverflowError(ModelError):
    """The request may exceed the model's context window."""


class LengthLimitError(ModelError):
    """The reply was cut off at the output limit."""


class FatalModelError(ModelError):
    """A failure that must not be sent to the fallback model either."""


class ModelBadRequestError(ModelError):
    def __init__(self, message: str, response_body: str) -> None:
        super().__init__(message)
        self.response_body = response_body


def parse_http_error(status: int, body: Any, headers: Any) -> ModelError:
    body_text, server_message = str(body), body.get("message") if isinstance(body, dict) else None
    message = _("The model's server returned HTTP %(status)d: %(words)s") % {
        "status": status,
        "words": str(server_message or "-")[:300],
    }
    if status == 401:
        # Omit the server's message, which can contain the API key.
        return ModelError(
            _("The model's server did not accept the API key. Tell an administrator.")
        )
    if status == 402 or NO_CREDIT_PATTERN.search(body_text):
        return ModelError(_("The model's account is out of credit. Tell an administrator."))
    if status != 429 and CONTEXT_OVERFLOW_PATTERN.search(body_text):
        return build_overflow_error()
    if status in (408, 409, 429) or status >= 500:
        retry_after_seconds = parse_retry_after(headers.get("retry-after", ""))
        if retry_after_seconds and retry_after_seconds > MAX_RETRY_AFTER_SECONDS:
            message_template = _("The model's provider is busy. Try again in %d seconds.")
            return ModelError(message_template % retry_after_seconds)
        return TransientModelError(message, retry_after_seconds)
    return ModelBadRequestError(message, body_text) if status in (400, 422) else ModelError(message)


def parse_stream_error(error: Any) -> ModelError:
    """Return the exception for an error event in a stream whose HTTP status was 200."""
    if CONTEXT_OVERFLOW_PATTERN.search(str(error)):
        return build_overflow_error()
    server_message = error.get("message", error) if isinstance(error, dict) else error
    return ModelError(_("The model's server failed: %s") % str(server_message)[:300])


def build_overflow_error() -> ContextOverflowError:
    return ContextOverflowError(
        _(
            "This is too long for the model's context. Shorten the message, or ask an "
            "administrator to raise the context size."
        )
    )
