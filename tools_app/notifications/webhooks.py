"""Posts a text message in the webhook format of each chat service."""

import base64
import hmac
import time
from html import escape
from typing import Any

from django.utils.translation import gettext as _
lazy import httpx2

from agentplatform.core.http_client import get_http_client
from tools_app.exceptions import ToolError
from tools_app.notifications.models import Channel, Service

# These services report errors with HTTP 200 and a nonzero code in this field of the body.
ERROR_CODE_FIELDS: dict[str, str] = {
    Service.WECOM: "errcode",
    Service.DINGTALK: "errcode",
    Service.FEISHU: "code",
}


def compute_signature(key: str, message: str) -> str:
    return base64.b64encode(hmac.digest(key.encode(), message.encode(), "sha256")).decode()


def build_request(
    service: str, signing_secret: str, text: str, link: str
) -> tuple[dict[str, str], Any]:
    """Return the query parameters and the JSON body for `service`."""
    content, timestamp = f"{text}\n{link}", str(int(time.time()))
    match service:
        case Service.WECOM | Service.DINGTALK:
            timestamp_ms = f"{timestamp}000"
            signature_fields = {
                "timestamp": timestamp_ms,
                "sign": compute_signature(signing_secret, f"{timestamp_ms}\n{signing_secret}"),
            }
            query = signature_fields if signing_secret and service == Service.DINGTALK else {}
            return query, {"msgtype": "text", "text": {"content": content}}
        case Service.FEISHU:
            signature_fields = (
                {
                    "timestamp": timestamp,
                    "sign": compute_signature(f"{timestamp}\n{signing_secret}", ""),
                }
                if signing_secret
                else {}
            )
            return {}, {"msg_type": "text", "content": {"text": content}, **signature_fields}
        case Service.SLACK:
            return {}, {"text": f"{escape(text, quote=False)}\n{link}"}
    return {}, {"text": text, "link": link}


def post_message(channel: Channel, text: str, link: str) -> str:
    """Post to `channel`. Return an error message, or "" on success.

    The message never includes the webhook URL, which is a secret.
    """
    try:
        url, _newline, signing_secret = channel.secret.partition("\n")
        query, body = build_request(channel.service, signing_secret, text, link)
        response = get_http_client().post(httpx2.URL(url).copy_merge_params(query), json=body)
    except (httpx2.HTTPError, httpx2.InvalidURL, ToolError) as error:
        return type(error).__name__
    if not response.is_success:
        return f"HTTP {response.status_code}"
    if channel.service not in ERROR_CODE_FIELDS:
        return ""
    try:
        response_body = response.json()
        code = response_body[ERROR_CODE_FIELDS[channel.service]]
    except ValueError, LookupError, TypeError:
        return _("Unexpected response from the webhook. Check the address.")
    return f"{code} {response_body.get('errmsg') or response_body.get('msg')}"[:200] if code else ""
