"""Parse common date formats and spreadsheet serial dates."""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from dateutil.parser import parserinfo

parse_month_name = parserinfo().month  # English names, regardless of the server's locale.

TIME_PATTERN = r"(?:[ T](\d\d?):(\d\d)(?::(\d\d)(?:\.(\d{1,6}))?)?(?: ?([AP])M)?)?"
DATE_PATTERNS = [
    re.compile(day + TIME_PATTERN)
    for day in (
        r"(?P<y>\d{4})[-/.年](?P<m>\d\d?)[-/.月](?P<d>\d\d?)日?",
        r"(?P<d>\d\d?)[-/.](?P<m>\d\d?)[-/.](?P<y>\d{4})",
        r"(?P<m>\d\d?)[-/](?P<d>\d\d?)[-/](?P<y>\d{4})",
        r"(?P<d>\d\d?)(?:st|nd|rd|th)?[- /](?P<m>[A-Za-z]{3,9})\.?,?[- /](?P<y>\d{4})",
        r"(?P<m>[A-Za-z]{3,9})\.?[- ](?P<d>\d\d?)(?:st|nd|rd|th)?,?[- ](?P<y>\d{4})",
    )
]
# Does not match "due" or "sales to date", which may be columns of amounts.
DATE_COLUMN_NAME = re.compile(
    r"(^|[ _-])(?<!to.)date$|^date[ _]of[ _]|(?-i:[a-z](?<!To)Date$)|日期", re.I
)
SERIAL_EPOCH = datetime(1899, 12, 30)
SERIAL_RANGE = range(10_000, 73_051)  # From 1927 to 2099.


def parse_date(pattern: re.Pattern[str], cell: str) -> date:
    if not (match := pattern.fullmatch(cell)):
        raise ValueError
    month = int(match["m"]) if match["m"].isdecimal() else parse_month_name(match["m"]) or 0
    day = date(int(match["y"]), month, int(match["d"]))
    hour, minute, second, fraction, meridiem = match.groups("")[3:]
    if not hour:
        return day
    hours = int(hour) % 12 + 12 * (meridiem == "P") if meridiem else int(hour)
    return datetime.combine(
        day, time(hours, int(minute), int(second or 0), int(fraction.ljust(6, "0")))
    )


def convert_serial_date(days: int | Decimal) -> date:
    """Convert a serial date: the day count that a spreadsheet shows without a date format."""
    timestamp = SERIAL_EPOCH + timedelta(seconds=round(days * 86_400))
    return timestamp if days % 1 else timestamp.date()
