"""The shared HTTP client for external systems configured in the admin, and URL validation."""

import logging
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.parse import urlsplit

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
lazy import httpx2

TIMEOUT_SECONDS = 10
# In seconds. The default for a new external tool, whose calls can make several requests.
EXTERNAL_TOOL_TIME_LIMIT = 15


def validate_http_url(url: str) -> None:
    """Validate `url`. Unlike Django's URLValidator, accept single-label intranet host names."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValidationError(_("Enter a URL that starts with http:// or https://."))
    if "@" in parts.netloc:
        raise ValidationError(_("The URL must not contain a user name or password."))


@cache
def get_http_client() -> httpx2.Client:
    # At INFO level it logs URLs, which can contain API keys.
    logging.getLogger("httpx2").setLevel(logging.WARNING)
    return httpx2.Client(
        timeout=TIMEOUT_SECONDS,
        # A redirect would send the request and its credentials to a URL that is not configured.
        follow_redirects=False,
        # Reject all cookies, or a session cookie from one user's call would be sent with other
        # users' calls.
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
    )
