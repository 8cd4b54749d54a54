"""Turns the literal dates that a model wrote for "last month" back into a relative date."""

import re
from contextlib import suppress
from datetime import datetime, timedelta

from tools_app.database import date_ranges
from tools_app.database.policy import UserDataPolicy
from tools_app.database.raw_sql.preparation import build_raw_query
from tools_app.exceptions import ToolError


def restore_relative_dates(
    user_policy: UserDataPolicy, source: str, sql: str, question: str, asked_at: datetime
) -> str:
    """Replace the bounds of each period that `question` names by that period's name."""
    for name in date_ranges.find_relative_names(question):
        period, _is_relative = date_ranges.parse_date_range(name, user_policy.zone, asked_at)
        if (candidate := replace_bounds(sql, name, period)) != sql:
            with suppress(ToolError):
                # The name survives preparation if it is compared with text instead of a date.
                if f"'{name}'" not in build_raw_query(user_policy, source, candidate).plain_sql:
                    sql = candidate
    return sql


def replace_bounds(sql: str, name: str, period: date_ranges.DateRange) -> str:
    last_day = period.end - timedelta(days=1)
    start, end, last = (
        rf"(?:(?:date|timestamp) )?'{day:%Y-%m-%d}(?: {clock})?'"
        for day, clock in [
            (period.start, "00:00:00"),
            (period.end, "00:00:00"),
            (last_day, "23:59:59"),
        ]
    )
    label = {"month": f"'{period.start:%Y-%m}'", "year": f"'{period.start:%Y}'"}.get(
        name.partition("_")[2], start
    )
    for pattern, replacement in [
        (rf"between\s+{start}\s+and\s+(?:{last}|{end})", f"BETWEEN '{name}' AND '{name}'"),
        (rf">=\s*{start}", f">= '{name}'"),
        (rf"<\s*{end}|<=\s*{last}", f"<= '{name}'"),
        (rf"(?<![<>!])=\s*(?:{start}|{label})", f"= '{name}'"),
    ]:
        sql = re.sub(pattern, replacement, sql, flags=re.I)
    return sql
