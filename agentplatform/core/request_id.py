"""The request id attached to log records. asyncio tasks and pool threads inherit it."""

import logging
import secrets
from contextvars import ContextVar

request_id: ContextVar[str] = ContextVar("request_id", default="-")


def set_request_id(provided_id: str = "") -> str:
    request_id.set(value := provided_id or secrets.token_hex(16))
    return value


def add_request_id(record: logging.LogRecord) -> bool:
    record.request_id = request_id.get()
    return True
