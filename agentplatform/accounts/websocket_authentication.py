"""Authenticates websocket connections by JWT, API key or session cookie."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from io import BytesIO
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user
from django.contrib.auth.models import User
from django.contrib.sessions.backends.db import SessionStore
from django.contrib.sessions.models import Session
from django.core.exceptions import DisallowedHost
from django.core.handlers.asgi import ASGIRequest
from django.db.models import Exists, QuerySet
from django.utils import timezone
from django.utils.translation import get_language_from_request
from rest_framework.exceptions import APIException

from agentplatform.accounts import jwt_authentication
from agentplatform.accounts.api_keys import ApiKeyAuthentication
from agentplatform.core.db.compiled_queries import CompiledQuery
from agentplatform.core.thread_pools import REQUEST_THREADS, run_in_thread
from audit_app.actions import EntryPoint
from tools_app.access.principal import Principal

BEARER_SUBPROTOCOL = "bearer"

# Maps the close callback of each websocket in this process to its user id.
open_sockets: dict[Callable[[], Coroutine[Any, Any, None]], int] = {}


class NotAuthenticatedError(Exception):
    pass


@CompiledQuery
def query_session_user(user_id: Any, password: Any, session_key: Any, now: Any) -> QuerySet[User]:
    session = Session.objects.filter(session_key=session_key, expire_date__gt=now)
    return User.objects.filter(Exists(session), pk=user_id, password=password, is_active=True)


def get_trusted_origins(request: Any) -> set[str]:
    host = request.get_host()
    return {f"http://{host}", f"https://{host}", *settings.CSRF_TRUSTED_ORIGINS}


class WebSocketAuthenticator:
    session_user: Any = None  # Cached after the first session lookup.

    def __init__(self, scope: dict[str, Any]) -> None:
        self.scope = scope
        request = self.build_request()
        self.session_key = request.COOKIES.get(settings.SESSION_COOKIE_NAME)
        self.origin, authorization = map(request.headers.get, ["Origin", "Authorization"])
        # Browsers cannot set websocket headers, so they offer the subprotocols ["bearer", token].
        # The browser closes the connection unless the server accepts one of them.
        subprotocols = scope.get("subprotocols", [])
        self.subprotocol = BEARER_SUBPROTOCOL if subprotocols[:1] == [BEARER_SUBPROTOCOL] else None
        self.token = jwt_authentication.extract_jwt(
            " ".join(subprotocols) if self.subprotocol else authorization or ""
        )
        if self.token or self.subprotocol:
            self.entry_point = EntryPoint.EXTERNAL_USER
        else:
            self.entry_point = EntryPoint.CHAT if authorization is None else EntryPoint.API

    def build_request(self) -> Any:
        """Build a request from `scope`. Caching it would be a sixth of a socket's memory."""
        return ASGIRequest(self.scope | {"method": "GET"}, BytesIO())

    def get_language(self) -> str:
        return get_language_from_request(self.build_request())

    def authenticate(self) -> Principal:
        """Return the principal, or raise NotAuthenticatedError.

        Each call queries the database, so logout and key revocation apply to open sockets.
        """
        try:
            if self.entry_point == EntryPoint.API:
                return self.authenticate_api_key()
            is_external = self.entry_point == EntryPoint.EXTERNAL_USER
            user = self.authenticate_jwt() if is_external else self.authenticate_session()
        except APIException, DisallowedHost:
            raise NotAuthenticatedError from None
        if not isinstance(user, User):
            raise NotAuthenticatedError
        return Principal(user, scope=None)

    def authenticate_jwt(self) -> object:
        return self.token and jwt_authentication.authenticate_external_user(
            self.token, self.origin, allow_fetch=False
        )

    def authenticate_api_key(self) -> Principal:
        if (result := ApiKeyAuthentication().authenticate(self.build_request())) is None:
            raise NotAuthenticatedError
        _user, principal = result
        return principal

    def authenticate_session(self) -> object:
        session_key = self.session_key
        if user := self.session_user:
            return next(
                iter(query_session_user(user.pk, user.password, session_key, timezone.now())), None
            )
        # Browsers send the session cookie whichever page opens the socket, so check Origin. A
        # different port is a different origin.
        if self.origin in get_trusted_origins(request := self.build_request()):
            request.session = SessionStore(session_key)
            # Django cycles the session key after SECRET_KEY is rotated, but a websocket cannot set
            # the new cookie.
            request.session.cycle_key = lambda: None
            self.session_user = get_user(request)
        return self.session_user


def wrap_with_jwks_prefetch(consumer: Any) -> Any:
    """Fetch the signing keys of a connection's JWT before `consumer` runs.

    `WebSocketAuthenticator.authenticate` must not fetch them, because it runs on the database
    thread that all turns share.
    """

    async def prefetch_signing_keys(scope: Any, receive: Any, send: Any) -> None:
        if token := WebSocketAuthenticator(scope).token:
            with suppress(APIException):  # The consumer rejects an invalid token.
                await run_in_thread(
                    REQUEST_THREADS, lambda: jwt_authentication.verify_jwt(token, allow_fetch=True)
                )
        await consumer(scope, receive, send)

    return prefetch_signing_keys
