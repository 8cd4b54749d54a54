"""Turns a question's phrases such as "sales over 500,000" into SQL conditions."""

import re
from decimal import Decimal

from tools_app.database.column_types import NUMERIC_KINDS
from tools_app.database.name_stems import get_stems
from tools_app.database.question_terms import TableMatch

OPERATORS = {
    phrase: operator
    for operator, phrases in {
        ">": "over,above,more than,greater than,exceeding,exceeded,超过,大于,高于",
        "<": "under,below,less than,低于,小于,少于",
        ">=": "at least,至少",
        "<=": "at most,至多",
    }.items()
    for phrase in phrases.split(",")
}
MULTIPLIERS = {"": 1, "k": 10**3, "thousand": 10**3, "万": 10**4, "million": 10**6, "亿": 10**8}
THRESHOLD_PATTERN = re.compile(
    rf"(?<![a-z])({'|'.join(OPERATORS)}) ?[$¥€£]?(\d{{1,15}}(?:,\d{{3}})*(?:\.\d{{1,6}})?)"
    r" ?(k\b|thousand|million|万|亿|%|[a-z](?<=\d.)|)"
)
MAX_COLUMN_DISTANCE = 6  # In words, from the column's name to the comparison.


def build_threshold_conditions(question: str, match: TableMatch) -> list[str] | None:
    """Return None if a threshold's column or unit is not clear."""
    policy, conditions = match.policy, []
    for threshold in THRESHOLD_PATTERN.finditer(text := question.lower()):
        words = get_stems(text[: threshold.start()])[-MAX_COLUMN_DISTANCE:]
        names = [
            name
            for word in words
            for name, stems in match.columns.items()
            if word in stems and policy.columns[name].kind in NUMERIC_KINDS
        ]
        if not names or threshold[3] not in MULTIPLIERS:
            return None
        number = Decimal(threshold[2].replace(",", "")) * MULTIPLIERS[threshold[3]]
        column = policy.table.adapter.format_name(names[-1])
        conditions.append(f"{column} {OPERATORS[threshold[1]]} {number:f}")
    return conditions
