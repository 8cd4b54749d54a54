"""Locks out password guessing that is spread over many usernames or many IP addresses.

django-axes counts failures only per (username, IP address) pair.
"""

from datetime import timedelta
from typing import Any

from axes.attempts import get_cool_off_threshold
from axes.handlers.database import AxesDatabaseHandler
from axes.helpers import get_client_username
from axes.models import AccessAttempt
from django.conf import settings
from django.http import HttpRequest, HttpResponse

MAX_USERNAMES_PER_IP = 20
MAX_IPS_PER_USERNAME = 10
DEVICE_COOKIE_NAME = "signed_in_before"
DEVICE_COOKIE_LIFETIME = timedelta(days=365)


class LockoutHandler(AxesDatabaseHandler):
    """Adds per-IP and per-username lockouts, except for a browser with the user's device cookie.

    Without that exemption, an attacker could lock out a whole office, or any user.
    """

    def is_locked(self, request: Any, credentials: dict[str, Any] | None = None) -> bool:
        username = get_client_username(request, credentials)
        return super().is_locked(request, credentials) or (
            not has_device_cookie(request, username) and is_distributed_attack(request, username)
        )


def is_distributed_attack(request: Any, username: str) -> bool:
    # A successful login deletes that pair's attempts, so corrected typos are not counted.
    recent_attempts = AccessAttempt.objects.filter(
        attempt_time__gte=get_cool_off_threshold(request)
    )
    usernames = (
        recent_attempts.filter(ip_address=request.axes_ip_address).values("username").distinct()
    )
    ip_addresses = recent_attempts.filter(username=username).values("ip_address").distinct()
    return usernames.count() >= MAX_USERNAMES_PER_IP or ip_addresses.count() >= MAX_IPS_PER_USERNAME


def has_device_cookie(request: HttpRequest, username: str) -> bool:
    return bool(
        request.get_signed_cookie(
            DEVICE_COOKIE_NAME, "", salt=username, max_age=DEVICE_COOKIE_LIFETIME
        )
    )


def set_device_cookie(response: HttpResponse, username: str) -> HttpResponse:
    response.set_signed_cookie(
        DEVICE_COOKIE_NAME,
        "yes",
        salt=username,
        max_age=DEVICE_COOKIE_LIFETIME,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Lax",
    )
    return response
