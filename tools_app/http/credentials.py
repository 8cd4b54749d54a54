"""Request authentication with an API key, HTTP Basic, or a fetched and cached access token."""

import re
import time
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from threading import Lock
from urllib.parse import quote_plus
from uuid import UUID

from django.utils.translation import gettext as _

from tools_app.exceptions import ToolError, ToolTimeoutError
from tools_app.http.models import AuthType, Connection, ParameterLocation
from tools_app.http.request_builder import Request, build_multi_value_params, expand_dotted_keys
from tools_app.http.response_extraction import evaluate_expression
from tools_app.http.transport import (
    InvalidResponseError,
    RequestNotSentError,
    UpstreamFailureError,
    send_request,
)

DEFAULT_TOKEN_LIFETIME_SECONDS = 300
# Renew after this fraction of the lifetime, so that a token does not expire in transit.
RENEWAL_FRACTION = 0.9


@dataclass
class CachedToken:
    text: str = field(default="", repr=False)
    fetched_at: float = 0
    renew_at: float = 0
    lock: Lock = field(default_factory=Lock)

    @property
    def age_seconds(self) -> float:
        return time.monotonic() - self.fetched_at

    def mark_expired(self) -> None:
        self.renew_at = 0


@lru_cache(maxsize=1024)
def get_cached_token(revision: UUID) -> CachedToken:
    return CachedToken()


def authenticate_request(request: Request, connection: Connection, deadline: float) -> Request:
    if connection.auth == AuthType.NONE:
        return request
    if not (key := connection.secret):
        raise ToolError(_("“%s” has no secret. An administrator must enter it.") % connection)
    if connection.auth == AuthType.BASIC:
        return copy_with_header(
            request, "Authorization", build_basic_auth_header(connection.client_id, key)
        )
    if connection.uses_token:
        key = get_access_token(connection, deadline)
    if connection.auth == AuthType.OAUTH2:
        return copy_with_header(request, "Authorization", f"Bearer {key}")
    if connection.key_place == ParameterLocation.QUERY:
        return request.model_copy(update={"query": request.query | {connection.key_name: [key]}})
    return copy_with_header(request, connection.key_name, f"{connection.key_prefix} {key}".strip())


def copy_with_header(request: Request, name: str, value: str) -> Request:
    other_headers = {
        key: text for key, text in request.headers.items() if key.lower() != name.lower()
    }
    return request.model_copy(update={"headers": other_headers | {name: value}})


def build_basic_auth_header(username: str, password: str) -> str:
    return "Basic " + b64encode(f"{username}:{password}".encode()).decode()


def get_access_token(connection: Connection, deadline: float) -> str:
    token = get_cached_token(connection.revision)
    # Serialize fetches: some vendors revoke the previous token when they issue a new one.
    with token.lock:
        if time.monotonic() >= token.renew_at:
            token.text, lifetime = fetch_token(connection, deadline)
            token.fetched_at = time.monotonic()
            token.renew_at = token.fetched_at + lifetime * RENEWAL_FRACTION
        return token.text


def fetch_token(connection: Connection, deadline: float) -> tuple[str, float]:
    try:
        response = send_request(build_token_request(connection), deadline)
    except UpstreamFailureError, ToolTimeoutError:
        response = None
    if response is None or response.status >= 500:
        raise RequestNotSentError(_("The API's token endpoint is unavailable."))
    is_vendor_specific = connection.auth == AuthType.TOKEN
    with suppress(InvalidResponseError):
        access_token = evaluate_expression(
            connection.token_at if is_vendor_specific else "access_token", response.data
        )
        if response.status < 300 and access_token and isinstance(access_token, str):
            lifetime = str(
                evaluate_expression(
                    connection.lifetime_at if is_vendor_specific else "expires_in", response.data
                )
            )
            return access_token, float(
                lifetime
            ) if lifetime.isdecimal() else DEFAULT_TOKEN_LIFETIME_SECONDS
    raise ToolError(
        _("“%(name)s” gave no token (HTTP %(status)d). An administrator must check its sign-in.")
        % {"name": connection, "status": response.status}
    )


def build_token_request(connection: Connection) -> Request:
    substitutions = {"{id}": connection.client_id, "{secret}": connection.secret}
    lines = (line.partition("=") for line in connection.token_fields.splitlines() if line.strip())
    fields = {
        name.strip(): re.sub(
            r"\{id\}|\{secret\}", lambda match: substitutions[match[0]], value.strip()
        )
        for name, _equals, value in lines
    }
    url = connection.token_url
    if connection.auth == AuthType.OAUTH2:
        form = build_multi_value_params({"grant_type": "client_credentials"} | fields)
        # RFC 6749 section 2.3.1: servers must support HTTP Basic, and a client must not use more
        # than one authentication method in a request.
        has_secret_in_form = "{secret}" in connection.token_fields
        headers = (
            {}
            if has_secret_in_form
            else {
                "Authorization": build_basic_auth_header(*map(quote_plus, substitutions.values()))
            }
        )
        return Request(method="POST", address=url, form=form, headers=headers)
    if connection.token_request == "query":
        return Request(method="GET", address=url, query=build_multi_value_params(fields))
    if connection.token_request == "form":
        return Request(method="POST", address=url, form=build_multi_value_params(fields))
    return Request(method="POST", address=url, json_body=expand_dotted_keys(fields))
