from typing import Any

from django.conf import settings
from django.core.exceptions import MiddlewareNotUsed
from django.http import HttpRequest, HttpResponse, HttpResponsePermanentRedirect
from django.middleware.common import CommonMiddleware
from django.views.decorators.csp import csp_override

from agentplatform.accounts.middleware import View
from agentplatform.monitoring.middleware import PROBE_PATHS


class MethodPreservingRedirect(HttpResponsePermanentRedirect):
    status_code = 308


class AppendSlashMiddleware(CommonMiddleware):
    """Redirects with 308. After Django's 301, clients resend a POST as a GET with no body."""

    response_redirect_class = MethodPreservingRedirect


def select_csp_by_path(get_response: View) -> View:
    """Middleware that overrides SECURE_CSP for the path prefixes in CSP_BY_PATH."""
    policies: dict[str, Any] = settings.CSP_BY_PATH
    handlers = {prefix: csp_override(policy)(get_response) for prefix, policy in policies.items()}

    def middleware(request: HttpRequest) -> HttpResponse:
        for prefix, handler in handlers.items():
            if request.path_info.startswith(prefix):
                return handler(request)
        return get_response(request)

    return middleware


def redirect_to_https(get_response: View) -> View:
    """Middleware that redirects requests that reached the proxy over plain HTTP."""
    if not settings.PUBLIC_URL.startswith("https:"):
        raise MiddlewareNotUsed

    def middleware(request: HttpRequest) -> HttpResponse:
        is_plain_http = request.META.get("HTTP_X_FORWARDED_PROTO") == "http"
        if is_plain_http and request.path not in PROBE_PATHS:
            return HttpResponsePermanentRedirect(settings.PUBLIC_URL + request.get_full_path())
        return get_response(request)

    return middleware
