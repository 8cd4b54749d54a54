"""Exceptions that tools raise. The model reads the message, so it should state the next step."""

from agentplatform.core.exceptions import ApplicationError


class ToolError(ApplicationError):
    status = "failed"
    code = "failed"


class Denied(ToolError):
    status = "denied"
    code = "denied"


class Invalid(ToolError):
    status = "invalid"
    code = "invalid_arguments"
    http_status = 400


class UnknownToolError(Invalid):
    code = "unknown_tool"


class ToolTimeoutError(ToolError):
    code = "timeout"


class ToolCrashError(ToolError):
    code = "crashed"
