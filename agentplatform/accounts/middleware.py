"""CORS for token issuers' origins, on the routes open to external users. Never allows cookies."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.utils.cache import patch_vary_headers

from agentplatform.accounts.jwt_authentication import EXTERNAL_USER_ROUTES, extract_jwt
from agentplatform.accounts.models import Issuer
from agentplatform.core.db.compiled_queries import CompiledQuery

View = Callable[[HttpRequest], HttpResponse]

PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": "GET, POST, PUT, PATCH, DELETE",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, Idempotency-Key",
    "Access-Control-Max-Age": "600",
}

query_enabled_issuers = CompiledQuery(lambda: Issuer.objects.filter(enabled=True))


def allow_issuer_origins(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        origin, is_preflight = request.headers.get("Origin"), request.method == "OPTIONS"
        if not (
            origin
            and (is_preflight or extract_jwt(request.headers.get("Authorization", "")))
            and EXTERNAL_USER_ROUTES.fullmatch(request.path_info)
            and any(issuer.allows_origin(origin) for issuer in query_enabled_issuers())
        ):
            return get_response(request)
        response = (
            HttpResponse(headers=PREFLIGHT_HEADERS) if is_preflight else get_response(request)
        )
        response["Access-Control-Allow-Origin"] = origin
        patch_vary_headers(response, ["Origin"])
        return response

    return middleware
