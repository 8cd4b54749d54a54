"""Supported languages and translation settings."""

from django.core.exceptions import ImproperlyConfigured

from agentplatform.settings.site import PACKAGE_DIR, env

LANGUAGES = [("en", "English"), ("zh-hans", "简体中文")]
LANGUAGE_CODE = env.str("AGENTPLATFORM_LANGUAGE", "") or "en"
if LANGUAGE_CODE not in dict(LANGUAGES):
    raise ImproperlyConfigured(f"Set AGENTPLATFORM_LANGUAGE to {' or '.join(dict(LANGUAGES))}.")

LOCALE_PATHS = [PACKAGE_DIR / "locale"]
LANGUAGE_COOKIE_AGE = 365 * 24 * 3600
LANGUAGE_COOKIE_SAMESITE = "Lax"
