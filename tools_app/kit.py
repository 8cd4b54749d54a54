"""The public API for tool authors. See docs/tools.md for examples."""

from tools_app.access.caller import Caller
from tools_app.definitions.effects import Card, Effect
from tools_app.definitions.outputs import FileLink, Output
from tools_app.definitions.registry import tool
from tools_app.definitions.rows import Rows
from tools_app.exceptions import Denied, Invalid, ToolError

__all__ = [
    "Caller",
    "Card",
    "Denied",
    "Effect",
    "FileLink",
    "Invalid",
    "Output",
    "Rows",
    "ToolError",
    "tool",
]
