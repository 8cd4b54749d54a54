"""The fallback model provider, used when no default provider is set in the admin."""

from django.core.exceptions import ImproperlyConfigured

from agentplatform.settings.site import env

MAX_MODEL_TIMEOUT_SECONDS = 86_400


def read_timeout(variable: str) -> int | None:
    """Return the variable's value in seconds, or None for the default if it is empty."""
    if not (text := env.str(variable, "").strip()):
        return None
    if not (text.isdecimal() and 1 <= int(text) <= MAX_MODEL_TIMEOUT_SECONDS):
        raise ImproperlyConfigured(
            f"{variable} is {text!r}; expected whole seconds from 1 to {MAX_MODEL_TIMEOUT_SECONDS}."
        )
    return int(text)


OPENAI_BASE_URL = env.str("OPENAI_BASE_URL", "")
OPENAI_API_KEY = env.str("OPENAI_API_KEY", "")
OPENAI_MODEL = env.str("OPENAI_MODEL", "")
FIRST_TOKEN_TIMEOUT = read_timeout("AGENTPLATFORM_FIRST_TOKEN_TIMEOUT")
IDLE_TIMEOUT = read_timeout("AGENTPLATFORM_IDLE_TIMEOUT")
