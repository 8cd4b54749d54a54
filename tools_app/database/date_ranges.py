"""Parses absolute and relative dates into ranges, so that `<= 2026-03` includes all of March."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from dateutil.relativedelta import relativedelta
from django.utils.translation import gettext as _

from tools_app.exceptions import Invalid

UNITS = {
    "day": relativedelta(days=1),
    "week": relativedelta(weeks=1),
    "month": relativedelta(months=1),
    "quarter": relativedelta(months=3),
    "year": relativedelta(years=1),
}
OFFSETS = {"last": -1, "previous": -1, "this": 0, "current": 0, "next": 1}
ALIASES = {
    "today": "this day",
    "yesterday": "last day",
    "tomorrow": "next day",
    "今天": "this day",
    "昨天": "last day",
    "明天": "next day",
    "本周": "this week",
    "上周": "last week",
    "下周": "next week",
    "本月": "this month",
    "这个月": "this month",
    "上月": "last month",
    "上个月": "last month",
    "下月": "next month",
    "下个月": "next month",
    "本季度": "this quarter",
    "上季度": "last quarter",
    "今年": "this year",
    "去年": "last year",
    "明年": "next year",
}
RELATIVE_DATE_PATTERN = re.compile(rf"({'|'.join(OFFSETS)}) (?:(\d{{1,4}}) )?({'|'.join(UNITS)})s?")
CALENDAR_DATE_PATTERN = re.compile(
    r"(\d{4})(?:[-/年](\d\d?)(?:[-/月](\d\d?)日?|月)?|[- ]?q([1-4])|年)?"
)
EXAMPLE_FORMATS = "2026-03-31, 2026-03, 2026-Q1, 2026-03-31 09:00, today, last_month, last_30_days"
SUPPORTED_YEARS = range(2, 9999)  # Leaves a margin for time zone conversion.


@dataclass(frozen=True)
class DateRange:
    """The half-open interval from `start` (inclusive) to `end` (exclusive)."""

    start: datetime
    end: datetime

    def __str__(self) -> str:
        return f"{self.start:%Y-%m-%d} – {self.end - timedelta(microseconds=1):%Y-%m-%d}"


def parse_date_range(text: str, zone: ZoneInfo, now: datetime | None) -> tuple[DateRange, bool]:
    """Return the range and whether `text` is relative to `now`. Raise ValueError if invalid."""
    normalized = " ".join(text.lower().replace("_", " ").split())
    if now and (match := RELATIVE_DATE_PATTERN.fullmatch(ALIASES.get(normalized, normalized))):
        return get_relative_range(
            OFFSETS[match[1]], int(match[2] or 0), match[3], now.astimezone(zone)
        ), True
    if match := CALENDAR_DATE_PATTERN.fullmatch(normalized):
        year, month, day, quarter = match.groups()
        first_month = 3 * int(quarter) - 2 if quarter else int(month or 1)
        start = datetime(int(year), first_month, int(day or 1), tzinfo=zone)
        length = UNITS["day" if day else "month" if month else "quarter" if quarter else "year"]
    else:
        start = datetime.fromisoformat(text.strip())
        start = start.replace(tzinfo=start.tzinfo or zone)
        precision = relativedelta(microseconds=1000 if start.microsecond else 1_000_000)
        length = UNITS["day"] if normalized.isdigit() else precision
    # Clamp sentinel dates, such as 9999-12-31, to the years that every engine can compare.
    start = start.replace(year=min(max(start.year, SUPPORTED_YEARS[0]), SUPPORTED_YEARS[-1] - 1))
    return DateRange(start, start + length), False


def find_relative_names(text: str) -> list[str]:
    """Return the relative dates that `text` mentions, as names such as `last_month`."""
    text = text.lower()
    # Without a count, "the last year" can be the past 12 months, and "last day" that of a month.
    phrases = [
        match[0]
        for match in RELATIVE_DATE_PATTERN.finditer(text)
        if match[2] or not (match[3] == "day" or text.endswith("the ", 0, match.start()))
    ]
    phrases += (phrase for alias, phrase in ALIASES.items() if alias in text)
    return list(dict.fromkeys(phrase.replace(" ", "_") for phrase in phrases))


def get_relative_range(offset: int, count: int, unit: str, now: datetime) -> DateRange:
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if count and offset < 0:  # "Last 30 days" includes today.
        return DateRange(today + UNITS["day"] - UNITS[unit] * count, today + UNITS["day"])
    if count:
        return DateRange(today, today + UNITS[unit] * count)
    current_start = {
        "day": today,
        "week": today - timedelta(days=today.weekday()),
        "month": today.replace(day=1),
        "quarter": today.replace(month=today.month - (today.month - 1) % 3, day=1),
        "year": today.replace(month=1, day=1),
    }[unit]
    start = current_start + UNITS[unit] * offset
    return DateRange(start, start + UNITS[unit])


def make_invalid_date_error(column_name: str) -> Invalid:
    return Invalid(
        _("Invalid date for %(column)s. Accepted formats: %(examples)s.")
        % {"column": column_name, "examples": EXAMPLE_FORMATS}
    )
