"""Built-in tools that belong to no tool app."""

from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _
from pydantic import Field

from agentplatform.core.error_messages import format_name_suggestions, match_name
from agentplatform.core.timezones import get_timezone_names
from tools_app.access.caller import Caller
from tools_app.access.user_attributes import get_user_attributes, get_user_timezone
from tools_app.calculator import Calculation
from tools_app.definitions.registry import tool
from tools_app.exceptions import Invalid


@tool(read_only=True)
def current_time(caller: Caller, timezone: str = "") -> dict[str, str]:
    """Get the current date and time."""
    name = (
        match_name(timezone, get_timezone_names())
        if timezone
        else get_user_timezone(get_user_attributes(caller.user)).key
    )
    if name is None:
        raise Invalid(
            _("Unknown time zone.") + " " + format_name_suggestions(timezone, get_timezone_names())
        )
    now = datetime.now(ZoneInfo(name))
    return {"time": now.isoformat(timespec="seconds"), "weekday": f"{now:%A}", "timezone": name}


@tool(read_only=True)
def calculate(expression: Annotated[str, Field(max_length=500)]) -> str:
    """Do exact arithmetic. Example: round(9 * 13% / 7, 2)"""
    return Calculation(expression).format_result()
