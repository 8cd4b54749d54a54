"""Retention periods in days. None keeps records indefinitely."""

from django.core.exceptions import ImproperlyConfigured

from agentplatform.settings.site import env

MAX_RETENTION_DAYS = 36_500


def parse_retention_days(text: str) -> int | None:
    # Reject 0: an operator could mean "unlimited" by it, but it would delete every record.
    if text and not (text.isdecimal() and 1 <= int(text) <= MAX_RETENTION_DAYS):
        raise ImproperlyConfigured(
            f"An AGENTPLATFORM_KEEP_..._DAYS variable is {text!r}. Give whole days from 1 to "
            f"{MAX_RETENTION_DAYS}, or leave it empty to keep everything."
        )
    return int(text) if text else None


KEEP_RESULTS_DAYS = parse_retention_days(env.str("AGENTPLATFORM_KEEP_RESULTS_DAYS", ""))
KEEP_CONVERSATIONS_DAYS = parse_retention_days(env.str("AGENTPLATFORM_KEEP_CONVERSATIONS_DAYS", ""))
KEEP_AUDIT_DAYS = parse_retention_days(env.str("AGENTPLATFORM_KEEP_AUDIT_DAYS", ""))
