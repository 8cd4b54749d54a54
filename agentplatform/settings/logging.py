"""Logging to standard error. The default format is text on a terminal and JSON otherwise."""

import sys

from django.core.exceptions import ImproperlyConfigured
from pythonjsonlogger.core import RESERVED_ATTRS

from agentplatform.core.request_id import add_request_id
from agentplatform.settings.site import env

log_format = env.str("AGENTPLATFORM_LOG_FORMAT", "") or ("text" if sys.stderr.isatty() else "json")
if log_format not in ("text", "json"):
    raise ImproperlyConfigured("AGENTPLATFORM_LOG_FORMAT must be text or json.")
log_requests = env.bool("AGENTPLATFORM_LOG_REQUESTS", False)

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "text": {"format": "%(asctime)s %(levelname)s %(name)s [%(request_id)s] %(message)s"},
        "json": {
            "()": "pythonjsonlogger.json.JsonFormatter",
            "fmt": ["levelname", "name", "request_id", "message"],
            "rename_fields": {"levelname": "level", "name": "logger", "exc_info": "exception"},
            "timestamp": "time",
            # Django adds `request` to log records, and formatting it would log the query string.
            "reserved_attrs": [*RESERVED_ATTRS, "request"],
        },
    },
    "handlers": {
        "console": {
            "class": "logging.StreamHandler",
            "formatter": log_format,
            "filters": [add_request_id],
        }
    },
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        # Without a handler here, DBOS adds one with its own format.
        "dbos": {"handlers": ["console"], "propagate": False},
        "agentplatform.requests": {"level": "INFO" if log_requests else "WARNING"},
    },
}
