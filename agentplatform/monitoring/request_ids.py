"""Assigns each HTTP request an id. This is ASGI middleware, so that it also covers /mcp."""

import logging
import re
import time
from typing import Any

from django.urls import Resolver404, resolve

from agentplatform.core.request_id import set_request_id

logger = logging.getLogger("agentplatform.requests")

REQUEST_ID_HEADER = b"x-request-id"
REQUEST_ID_PATTERN = re.compile(rb"[\w.-]{8,64}")


def wrap_with_request_id(application: Any) -> Any:
    async def middleware(scope: Any, receive: Any, send: Any) -> None:
        # Reuse the proxy's id, so that its log and this one can be correlated.
        provided_id = dict(scope["headers"]).get(REQUEST_ID_HEADER, b"")
        assigned_id = set_request_id(
            provided_id.decode() if REQUEST_ID_PATTERN.fullmatch(provided_id) else ""
        ).encode()
        start_time, status = time.perf_counter(), None

        async def send_with_id(message: Any) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (REQUEST_ID_HEADER, assigned_id)]
            await send(message)

        try:
            await application(scope, receive, send_with_id)
        finally:
            if logger.isEnabledFor(logging.INFO):
                log_request(scope, status, time.perf_counter() - start_time)

    return middleware


def log_request(scope: Any, status: int | None, duration_seconds: float) -> None:
    try:
        # Log the route pattern, not the path: signed links contain secrets.
        route = f"/{resolve(scope['path']).route}"
    except Resolver404:
        route = "/mcp" if scope["path"].rstrip("/") == "/mcp" else "(other)"
    fields = {"method": scope["method"], "route": route, "status": status}
    fields["duration_ms"] = round(duration_seconds * 1000, 1)
    logger.info("%(method)s %(route)s %(status)s in %(duration_ms)s ms", fields, extra=fields)
