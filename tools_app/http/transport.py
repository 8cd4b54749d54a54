"""Send one HTTP request, with a response size limit and a deadline."""

import json  # Needed for parse_float, which pydantic_core lacks.
import time
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from django.utils.translation import gettext as _
lazy import httpx2

from agentplatform.core.backoff import parse_retry_after
from agentplatform.core.http_client import get_http_client
from tools_app.exceptions import ToolError, ToolTimeoutError
from tools_app.http.request_builder import Request

MAX_RESPONSE_MEGABYTES = 5
CONNECT_TIMEOUT_SECONDS = 5


class RequestNotSentError(ToolError):
    """The request was not sent, so it had no effect on the remote system."""

    code = "unavailable"


class UpstreamFailureError(ToolError):
    code = "unavailable"


class InvalidResponseError(ToolError):
    pass


@dataclass
class Response:
    status: int
    content: bytes
    next_link: str
    retry_after: float

    @cached_property
    def data(self) -> Any:
        try:
            return (
                json.loads(self.content, parse_float=parse_float_or_decimal)
                if self.content
                else None
            )
        except ValueError, RecursionError:
            raise InvalidResponseError(_("The API response is not JSON.")) from None


def parse_float_or_decimal(text: str) -> float | Decimal:
    """Parse a JSON number as a float, or as a Decimal if a float would lose digits."""
    number = float(text)
    is_rounded = len(text) > 15 and "e" not in text.lower() and repr(number) != text.rstrip("0")
    return Decimal(text) if is_rounded else number


def send_request(request: Request, deadline: float) -> Response:
    """Send `request` and read the response before `deadline`, a time.monotonic() value.

    Errors omit httpx2's messages, which can contain the URL and therefore the API key.
    """
    timeout_error = ToolTimeoutError(_("The API did not respond in time."))
    if (timeout_seconds := deadline - time.monotonic()) <= 0:
        raise timeout_error
    try:
        with get_http_client().stream(
            request.method,
            request.address,
            params=request.query,
            headers=httpx2.Headers({"Accept": "application/json"} | request.headers),
            json=request.json_body,
            data=request.form,
            timeout=httpx2.Timeout(
                timeout_seconds, connect=min(timeout_seconds, CONNECT_TIMEOUT_SECONDS)
            ),
        ) as response:
            content = bytearray()
            for chunk in response.iter_bytes():  # The size limit applies after decompression.
                content += chunk
                if len(content) > MAX_RESPONSE_MEGABYTES * 2**20:
                    raise InvalidResponseError(
                        _("The response is over %d MB.") % MAX_RESPONSE_MEGABYTES
                    )
                if time.monotonic() > deadline:
                    raise timeout_error
    except httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout:
        raise RequestNotSentError(
            _("The API is unreachable, or its TLS certificate is invalid.")
        ) from None
    except httpx2.InvalidURL, httpx2.LocalProtocolError, UnicodeError:
        raise ToolError(_("The URL, a header or the API key is malformed.")) from None
    except httpx2.TimeoutException:
        raise timeout_error from None
    except httpx2.HTTPError:
        raise UpstreamFailureError(
            _("The connection failed before the response was complete.")
        ) from None
    retry_after = parse_retry_after(response.headers.get("Retry-After", "")) or 0
    next_link = response.links.get("next", {}).get("url", "")
    return Response(response.status_code, bytes(content), next_link, retry_after)
