"""Call a connection's API with retries and a circuit breaker, and map failures to tool errors."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress

from django.utils.translation import gettext as _

from agentplatform.core.backoff import Backoff
from tools_app.exceptions import Invalid, ToolError, ToolTimeoutError
from tools_app.http.circuit_breaker import get_circuit_breaker
from tools_app.http.credentials import authenticate_request, get_cached_token
from tools_app.http.models import Connection, Operation
from tools_app.http.request_builder import Request
from tools_app.http.response_extraction import evaluate_expression
from tools_app.http.transport import (
    InvalidResponseError,
    RequestNotSentError,
    Response,
    UpstreamFailureError,
    send_request,
)
from tools_app.models import Tool

BACKOFF = Backoff((0.2, 0.6), jitter_range=(1, 1.5))  # Only reads are retried.
ERROR_CODE = re.compile(r"[\w.-]{1,60}", re.ASCII)
MIN_TOKEN_AGE_TO_REFRESH_SECONDS = 60


class NotFoundError(ToolError):
    code = "not_found"


def get_deadline(operation: Operation) -> float:
    """Return the time.monotonic() value at which the tool's `time_limit` expires.

    The executor cannot cancel a thread, so the request code must enforce the timeout itself.
    """
    return time.monotonic() + Tool.objects.get(pk=operation.tool_id).time_limit


def call_api(connection: Connection, request: Request, deadline: float, *, retry: bool) -> Response:
    breaker = get_circuit_breaker(connection.revision)
    if not breaker.allow_request():
        raise RequestNotSentError(
            _("“%s” keeps failing, so nothing was sent. Tell the user to try again in a minute.")
            % connection
        )
    try:
        response = send_with_retries(connection, request, deadline, BACKOFF if retry else ())
    except RequestNotSentError, UpstreamFailureError, ToolTimeoutError:
        breaker.record_result(failed=True)
        raise
    breaker.record_result(failed=response.status >= 500)
    if response.status >= 300 or not matches_success_condition(connection, response):
        # Some vendors report a revoked token as a generic error with HTTP 200 or 400, not 401.
        token = get_cached_token(connection.revision)
        if connection.uses_token and token.age_seconds > MIN_TOKEN_AGE_TO_REFRESH_SECONDS:
            token.mark_expired()
            if retry and response.status in (200, 400):
                return call_api(connection, request, deadline, retry=True)
        raise build_response_error(connection, response)
    return response


def send_with_retries(
    connection: Connection, request: Request, deadline: float, delays: Iterable[float]
) -> Response:
    """Send `request`, and retry after each of `delays` while the failure is transient.

    A retry is skipped if its delay would pass `deadline`.
    """
    for attempt, delay in enumerate(delays):
        try:
            response = send_authenticated_request(connection, request, deadline)
        except RequestNotSentError, UpstreamFailureError:
            if time.monotonic() + delay >= deadline:
                raise
        else:
            is_token_stale = response.status == 401 and connection.uses_token and attempt == 0
            is_retryable = response.status == 429 or response.status >= 500 or is_token_stale
            delay = max(delay, response.retry_after)
            if not is_retryable or time.monotonic() + delay >= deadline:
                return response
        time.sleep(delay)
    return send_authenticated_request(connection, request, deadline)


def send_authenticated_request(
    connection: Connection, request: Request, deadline: float
) -> Response:
    response = send_request(authenticate_request(request, connection, deadline), deadline)
    if response.status == 401:
        get_cached_token(connection.revision).mark_expired()
    return response


def matches_success_condition(connection: Connection, response: Response) -> bool:
    if not connection.success_when or not response.content:
        return True
    try:
        return bool(evaluate_expression(connection.success_when, response.data))
    except ToolError as error:
        # This error type makes a write report that its outcome is unknown.
        raise InvalidResponseError(str(error)) from None


def build_response_error(connection: Connection, response: Response) -> ToolError:
    """Return the tool error for an unsuccessful `response`.

    Include only the status and the error code: the body can contain any user's data or the API key.
    """
    reason = f"HTTP {response.status}"
    with suppress(InvalidResponseError):
        code = evaluate_expression(connection.error_code_at, response.data)
        if code is not None and ERROR_CODE.fullmatch(str(code)):
            reason += f", code {code}"
    params = {"name": connection, "reason": reason}
    match response.status:
        case status if status >= 500:
            return UpstreamFailureError(_("“%(name)s” failed (%(reason)s).") % params)
        case status if 300 <= status < 400:
            message = _("“%(name)s” sent a redirect (%(reason)s). Redirects are never followed.")
            return InvalidResponseError(message % params)
        case 400 | 422:
            return Invalid(
                _("“%(name)s” rejected the arguments (%(reason)s). Check them.") % params
            )
        case 401 | 403:
            message = _("“%(name)s” denied access (%(reason)s). An administrator must check it.")
        case 404:
            return NotFoundError(_("“%(name)s” did not find the resource (%(reason)s).") % params)
        case 429:
            message = _("“%(name)s” is rate-limiting (%(reason)s). Tell the user to retry later.")
        case _:
            message = _("“%(name)s” rejected the request (%(reason)s). Tell the user.")
    return ToolError(message % params)
