"""Turns the dates in raw SQL into literals in the user's time zone.

A literal lets the comparison be pushed down to an index, and shows the user which days were read.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _
from sqlglot import exp

from tools_app.database import date_ranges
from tools_app.database.column_types import TIME_KINDS
from tools_app.database.raw_sql.dialects import get_function_name, is_aggregate, parse_expression
from tools_app.database.raw_sql.scopes import NameScopes
from tools_app.database.raw_sql.time_zones import is_explicitly_converted
from tools_app.database.raw_sql.validation import make_too_complex_error
from tools_app.exceptions import Invalid

MAX_CONSTANTS = 20
MAX_COPIED_NODES = 1000  # Each range repeats the expression that is compared with it.
FLIPPED_COMPARISONS: dict[type, type] = {exp.GT: exp.LT, exp.GTE: exp.LTE, exp.EQ: exp.EQ}
FLIPPED_COMPARISONS |= {exp.LT: exp.GT, exp.LTE: exp.GTE, exp.NEQ: exp.NEQ}
SQLITE_DATE_FUNCTIONS = ("date", "time", "datetime", "julianday", "strftime", "timediff")
TIMESTAMP_FUNCTIONS = ("now", "sysdate", "current_timestamp", "localtimestamp")
ISO_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
EMPTY_DATE_PATTERN = re.compile(r"[0: -]*")  # An empty string, or MySQL's zero date.


def replace_clock(tree: Any, dialect: str, now: datetime) -> None:
    """Replace the current date and time by the user's, `now`. The session's are in UTC."""
    values = {"DATE": f"{now:%Y-%m-%d}", "TIME": f"{now:%H:%M:%S}"}
    values["DATETIME"] = " ".join(values.values())
    for node in list(tree.find_all(exp.Func)):
        name = get_function_name(node)
        if is_explicitly_converted(node):
            continue
        if name in ("current_date", "current_time", *TIMESTAMP_FUNCTIONS):
            type_name = "DATETIME" if name in TIMESTAMP_FUNCTIONS else name[8:].upper()
            node.replace(parse_expression(f"CAST('{values[type_name]}' AS {type_name})", dialect))
        elif dialect == "sqlite" and name in SQLITE_DATE_FUNCTIONS:
            if len(node.expressions) == (name == "strftime"):  # The default argument is 'now'.
                node.append("expressions", exp.Literal.string("now"))
            texts = {a.name.lower(): a for a in node.expressions if a.is_string}
            if "now" in texts:
                texts["now"].set("this", values["DATETIME"])
            if "localtime" in texts and "unixepoch" not in texts:
                texts["localtime"].pop()
        elif isinstance(node, exp.UnixToTime) and now.utcoffset() and not node.args.get("format"):
            template = f"CONVERT_TZ(x, '+00:00', '{now:%:z}')"
            node.replace(parse_expression(template, dialect, x=node))


def iter_comparisons(tree: Any) -> Iterator[Any]:
    """Yield each comparison, with a constant on the right if it has one."""
    for node in list(tree.find_all(exp.Between, exp.In, *FLIPPED_COMPARISONS)):
        if type(node) in FLIPPED_COMPARISONS and is_constant(node.this):
            if is_constant(node.expression) or node.expression.find(exp.Any, exp.All):
                continue
            flipped = FLIPPED_COMPARISONS[type(node)](this=node.expression, expression=node.this)
            node = node.replace(flipped)
        if not (node.args.get("symmetric") or node.args.get("negate")):
            yield node


def get_operands(comparison: Any) -> list[Any]:
    if isinstance(comparison, exp.Between):
        return [comparison.args["low"], comparison.args["high"]]
    return comparison.expressions if isinstance(comparison, exp.In) else [comparison.expression]


def is_constant(node: Any) -> bool:
    variable_nodes = (exp.Column, exp.Query, exp.Window, exp.Any, exp.All, exp.Null)
    return not any(isinstance(n, variable_nodes) or is_aggregate(n) for n in node.walk())


def get_date_text(node: Any) -> str | None:
    """Return the text of a literal such as `'last_month'` or `DATE '2026-03-31'`, or None."""
    node = node.unnest()
    if isinstance(node, exp.Cast) and node.to.is_type("date"):
        node = node.this
    return node.name if node.is_string else None


def build_date_literal(moment: datetime) -> Any:
    local = moment.replace(tzinfo=None)
    return exp.Literal.string(local.date() if local.time() == time() else local)


@dataclass
class DateResolver:
    scopes: NameScopes
    dialect: str
    zone: ZoneInfo
    now: datetime
    # Returns the values of SQL expressions that read no table. None leaves them to the query.
    evaluate_constants: Callable[[list[Any]], list[Any]] | None
    notes: list[str] = field(default_factory=list)

    def resolve_dates(self, tree: Any) -> None:
        if self.dialect != "postgres":  # Its sessions are in the user's time zone.
            replace_clock(tree, self.dialect, self.now.astimezone(self.zone))
        self.fold_constants(tree)
        for comparison in iter_comparisons(tree):
            self.expand_ranges(comparison)
        for function in tree.find_all(exp.Func):
            if self.scopes.get_kind(function) in TIME_KINDS or "time" in function.key:
                self.reject_relative_arguments(function)

    def fold_constants(self, tree: Any) -> None:
        constants = [
            operand
            for comparison in iter_comparisons(tree)
            if self.scopes.get_kind(comparison.this) in TIME_KINDS
            and not is_constant(comparison.this)
            for operand in get_operands(comparison)
            if is_constant(operand) and get_date_text(operand) is None and not operand.is_number
        ][:MAX_CONSTANTS]
        if not (constants and self.evaluate_constants):
            return
        for function in (f for constant in constants for f in constant.find_all(exp.Func)):
            self.reject_relative_arguments(function)
        for operand, value in zip(constants, self.evaluate_constants(constants), strict=True):
            if not isinstance(value, date | str):
                raise Invalid(
                    _("%(expression)s is not a date. Accepted formats: %(examples)s.")
                    % {
                        "expression": operand.sql(self.dialect)[:100],
                        "examples": date_ranges.EXAMPLE_FORMATS,
                    }
                )
            comparison, text = operand.parent, str(value)
            is_upper_bound = isinstance(comparison, exp.LTE) or operand.arg_key == "high"
            if is_upper_bound and self.scopes.get_kind(comparison.this) == "datetime":
                # A computed bound is an instant. As a date, it would include its whole day.
                text += " 00:00:00" * bool(ISO_DATE_PATTERN.fullmatch(text))
            else:
                text = text.removesuffix(" 00:00:00")
            operand.replace(exp.Literal.string(text))

    def reject_relative_arguments(self, function: Any) -> None:
        for argument in function.iter_expressions():
            if argument.is_string and "_" in argument.name and self.parse_relative(argument.name):
                message = _("Compare a date column with '%s' directly, without a function.")
                raise Invalid(message % argument.name)

    def parse_relative(self, text: str) -> date_ranges.DateRange | None:
        try:
            date_range, is_relative = date_ranges.parse_date_range(text, self.zone, self.now)
        except ValueError, OverflowError:
            return None
        return date_range if is_relative else None

    def find_date_subject(self, comparison: Any) -> Any:
        """Return the date expression that `comparison` tests, or None if it tests no date."""
        subject, kind = comparison.this, self.scopes.get_kind(comparison.this)
        if kind in TIME_KINDS:
            return subject
        texts = filter(None, map(get_date_text, get_operands(comparison)))
        if (text := next(filter(self.parse_relative, texts), None)) is None:
            return None
        columns = list(subject.find_all(exp.Column))
        if len(columns) == 1 and self.scopes.get_kind(columns[0]) in TIME_KINDS:
            # As in `strftime('%Y-%m', day) = 'last_month'`.
            return None if subject.find(exp.Case, exp.If) else columns[0]
        if isinstance(comparison, exp.EQ | exp.NEQ | exp.In):
            return None  # It may be a stored value.
        if not kind:
            return subject
        raise Invalid(
            _("%(column)s is not a date, so it cannot be compared with %(name)s (%(range)s).")
            % {"column": subject.sql()[:100], "name": text, "range": self.parse_relative(text)}
        )

    def expand_ranges(self, comparison: Any) -> None:
        if (subject := self.find_date_subject(comparison)) is None:
            return
        operands = get_operands(comparison)
        if isinstance(comparison, exp.Between):
            # `BETWEEN '2026-03-01' AND '2026-04-01'` means March, as it does in plain SQL.
            is_month_end = (get_date_text(operands[1]) or "")[7:] == "-01"
            is_exclusive = is_month_end and get_date_text(operands[0]) != get_date_text(operands[1])
            tests = [(exp.GTE, False), (exp.LTE, not is_exclusive)]
        elif isinstance(comparison, exp.EQ | exp.NEQ | exp.In):
            tests = [(exp.EQ, True)] * len(operands)
        else:
            tests = [(type(comparison), isinstance(comparison, exp.LTE))]
        ranges = [
            self.get_range(subject, operand, is_whole_day)
            for operand, (_operator, is_whole_day) in zip(operands, tests, strict=True)
        ]
        if not any(ranges):
            return
        if len(ranges) * sum(1 for _node in subject.walk()) > MAX_COPIED_NODES:
            raise make_too_complex_error()
        conditions = [
            build_range_test(subject, operator, date_range)
            if date_range
            else operator(this=subject.copy(), expression=operand.copy())
            for operand, (operator, _flag), date_range in zip(operands, tests, ranges, strict=True)
        ]
        combine = exp.and_ if isinstance(comparison, exp.Between) else exp.or_
        replace_condition(comparison, combine(*conditions, copy=False))

    def get_range(self, subject: Any, operand: Any, is_whole_day: bool) -> Any:
        """Return the days that `operand` stands for, or None if SQL's own meaning applies."""
        is_year = operand.is_int and len(operand.name) == len("2026")
        text = operand.name if is_year else get_date_text(operand)
        if text is None or EMPTY_DATE_PATTERN.fullmatch(text):
            return None
        try:
            date_range, is_relative = date_ranges.parse_date_range(text, self.zone, self.now)
        except ValueError, OverflowError:
            if self.dialect == "postgres":
                return None  # It accepts more formats, and rejects the rest.
            raise date_ranges.make_invalid_date_error(subject.sql()[:100]) from None
        if is_relative:
            self.notes.append(f"{text}: {date_range}")
        if date_range.end - date_range.start < timedelta(days=1):
            local_time = date_range.start.astimezone(self.zone).replace(tzinfo=None)
            if re.search(r"[TZ+]|:.*-", text):
                operand.replace(exp.Literal.string(local_time))
            return None
        if ISO_DATE_PATTERN.fullmatch(text):
            operand.replace(exp.Literal.string(text))
            is_timestamp = self.scopes.get_kind(subject) == "datetime"
            is_clamped = date_range.start.year != int(text[:4])
            return date_range if is_whole_day and is_timestamp and not is_clamped else None
        return date_range


def build_range_test(subject: Any, operator: type, date_range: date_ranges.DateRange) -> Any:
    def build_bound(bound_operator: type, moment: datetime) -> Any:
        return bound_operator(this=subject.copy(), expression=build_date_literal(moment))

    if operator is exp.EQ:
        return exp.and_(build_bound(exp.GTE, date_range.start), build_bound(exp.LT, date_range.end))
    moment = date_range.start if operator in (exp.GTE, exp.LT) else date_range.end
    return build_bound(exp.GTE if operator in (exp.GTE, exp.GT) else exp.LT, moment)


def replace_condition(comparison: Any, condition: Any) -> None:
    """Replace `comparison` by `condition`, which is negated if `comparison` is `<>`."""
    is_top_level = isinstance(comparison.parent, exp.Where | exp.Having | exp.Paren) or (
        isinstance(comparison.parent, exp.And) and isinstance(condition, exp.And)
    )
    if isinstance(comparison, exp.NEQ):
        condition = exp.not_(condition, copy=False)
    elif isinstance(condition, exp.Connector) and not is_top_level:
        condition = exp.paren(condition, copy=False)
    comparison.replace(condition)
