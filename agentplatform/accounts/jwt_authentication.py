"""Authentication with an issuer's JWT, and the allowlist of routes that accept one."""

import re
from typing import Any

from django.contrib.auth.models import User
from django.utils.translation import gettext as _
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed, PermissionDenied
lazy import jwt

from agentplatform.accounts.external_users import provision_external_user
from agentplatform.accounts.models import Issuer
from agentplatform.core.db.compiled_queries import CompiledQuery
from audit_app.actions import EntryPoint
from tools_app.access.principal import Principal
from tools_app.fields import SecretDecryptionError
from tools_app.json_values import sanitize_text
lazy from agentplatform.accounts.signing_keys import get_key_and_algorithms

MAX_TOKEN_LENGTH = 8192
CLOCK_SKEW_SECONDS = 10
BEARER_JWT = re.compile(r"bearer +([\w-]+\.[\w-]+\.[\w-]*)", re.I | re.A)

# Each of these views returns only the user's own data. All other routes reject external users.
EXTERNAL_USER_ROUTES = re.compile(
    r"""/api/v1/(
        chat/ | assistants/ | conversations/.* | turns/[^/]+/rating/
        | approvals/(count/)? | calls/[^/]+/(approve/|reject/)?
    )""",
    re.VERBOSE,
)

query_issuer_by_iss = CompiledQuery(lambda iss: Issuer.objects.filter(iss=iss, enabled=True))


def extract_jwt(authorization: str) -> str | None:
    """Return the JWT in `authorization`, or None. An API key has no dots, so it never matches."""
    match = BEARER_JWT.fullmatch(authorization)
    return match[1] if match else None


def verify_jwt(token: str, *, allow_fetch: bool) -> tuple[Issuer, dict[str, Any]]:
    unknown_issuer_error = AuthenticationFailed(
        _("This token is not from an issuer that this site accepts.")
    )
    if len(token) > MAX_TOKEN_LENGTH:
        raise AuthenticationFailed(_("This token is too long."))
    try:
        unverified = jwt.decode_complete(token, options={"verify_signature": False})
        for issuer in query_issuer_by_iss(sanitize_text(str(unverified["payload"].get("iss")))):
            key, algorithms = get_key_and_algorithms(
                issuer, unverified["header"].get("kid"), allow_fetch=allow_fetch
            )
            if (algorithm := unverified["header"].get("alg")) in algorithms:
                return issuer, jwt.decode(
                    token,
                    jwt.Key.load(key, algorithm),
                    [algorithm],
                    issuer=issuer.iss,
                    audience=issuer.audience,
                    leeway=CLOCK_SKEW_SECONDS,
                    options={"require": ["exp", "sub"]},
                )
    except jwt.PyJWTError as error:
        raise AuthenticationFailed(_("This token is not valid: %s.") % error) from None
    except SecretDecryptionError, RecursionError:
        raise unknown_issuer_error from None
    raise unknown_issuer_error


def authenticate_external_user(token: str, origin: str | None, *, allow_fetch: bool) -> User:
    """Verify `token` and return its user. `origin` is None for a non-browser client."""
    issuer, claims = verify_jwt(token, allow_fetch=allow_fetch)
    if origin is not None and not issuer.allows_origin(origin):
        raise PermissionDenied(_("The Origin header is not in this issuer's allowed origins."))
    return provision_external_user(issuer, claims)


class JwtAuthentication(BaseAuthentication):
    """Also enforces EXTERNAL_USER_ROUTES, because a view could override a permission class."""

    entry_point = EntryPoint.EXTERNAL_USER

    def authenticate(self, request: Any) -> tuple[User, Principal] | None:
        if not (token := extract_jwt(request.headers.get("Authorization", ""))):
            return None
        if not EXTERNAL_USER_ROUTES.fullmatch(request.path_info):
            raise PermissionDenied(_("Outside users can only chat and confirm their own calls."))
        user = authenticate_external_user(token, request.headers.get("Origin"), allow_fetch=True)
        return user, Principal(user, scope=None)

    def authenticate_header(self, request: Any) -> str:
        return "Bearer"


class JwtScheme(OpenApiAuthenticationExtension):
    target_class = JwtAuthentication
    name = "outsideToken"

    def get_security_requirement(self, auto_schema: Any) -> Any:
        return {self.name: []} if EXTERNAL_USER_ROUTES.fullmatch(auto_schema.path) else []

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}
