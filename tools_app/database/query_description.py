"""Says in plain words what a query counted and filtered. It is derived from the SQL that ran."""

import re
from datetime import date
from functools import lru_cache
from typing import Any

import sqlglot
from django.utils.text import Truncator, capfirst
from django.utils.translation import get_language
from django.utils.translation import gettext as _
from sqlglot import exp
from sqlglot.errors import SqlglotError

from tools_app.database.sql import BoundParameter, Sql, format_literal

MAX_LENGTH = 700
MAX_LISTED_ITEMS = 8
VALUE_MARK = "\ue001"
VALUE_PATTERN = re.compile(rf"“{VALUE_MARK}(\d+)”")
DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
ARITHMETIC_SIGNS = {exp.Add: "+", exp.Sub: "−", exp.Mul: "×", exp.Div: "÷"}


def describe_statement(statement: Sql, dialect: str) -> str:
    # Values are filled in afterwards, so that queries of one shape share a cache entry.
    pieces: list[str] = []
    values: list[str] = []
    for part in statement.display:
        if not isinstance(part, BoundParameter):
            pieces.append(part)
        elif isinstance(part.value, date) or str(part.value).endswith("%"):
            pieces.append(format_literal(part.value).replace("\\", ""))
        else:
            pieces.append(f"'{VALUE_MARK}{len(values)}'")
            values.append(f"“{part.value}”" if isinstance(part.value, str) else str(part.value))
    text = describe_sql("".join(pieces), dialect, get_language())
    if values:
        text = VALUE_PATTERN.sub(lambda match: values[int(match[1]) % len(values)], text)
    return text if len(text) <= MAX_LENGTH else Truncator(text).chars(MAX_LENGTH)


@lru_cache(maxsize=512)
def describe_sql(text: str, dialect: str, language: str) -> str:
    try:
        return _("%s.") % capfirst(describe_node(sqlglot.parse_one(text, dialect)))
    except SqlglotError, RecursionError:
        return ""


def join_items(nodes: Any) -> str:
    items = list(dict.fromkeys(map(describe_node, nodes)))
    return _(", ").join(items[:MAX_LISTED_ITEMS] + ["…"] * (len(items) > MAX_LISTED_ITEMS))


def describe_select(select: Any) -> str:
    args, joins = select.args, select.args.get("joins") or []
    text = join_items(select.expressions)
    if args.get("distinct"):
        text = _("distinct %s") % text
    if args.get("from_"):
        sources = join_items([args["from_"].this, *(join.this for join in joins)])
        text = _("%(outputs)s from %(tables)s") % {"outputs": text, "tables": sources}
    conditions = [args["where"].this] if args.get("where") else []
    clauses = [text]
    for join in joins:
        condition = join.args.get("on")
        parts = condition.flatten() if isinstance(condition, exp.And) else filter(None, [condition])
        filters = [part for part in parts if not is_join_key(part)]
        if filters and join.side:
            clauses.append(_("matching only %s") % join_items(filters))
        else:
            conditions += filters
    if conditions:
        clauses.append(_("where %s") % describe_node(exp.and_(*conditions)))
    if args.get("group"):
        keys = (resolve_position(key, select) for key in args["group"].iter_expressions())
        clauses.append(_("for each %s") % join_items(keys))
    if args.get("having"):
        clauses.append(_("keeping those where %s") % describe_node(args["having"].this))
    return _(", ").join(clauses)


def is_join_key(node: Any) -> bool:
    return isinstance(node, exp.EQ) and all(
        isinstance(side, exp.Column) for side in node.iter_expressions()
    )


def resolve_position(key: Any, query: Any) -> Any:
    is_position = key.is_int and 0 < key.to_py() <= len(query.selects)
    return query.selects[key.to_py() - 1] if is_position else key


def describe_query(query: Any) -> str:
    if isinstance(query, exp.SetOperation):
        templates = {
            exp.Union: _("(%(a)s) together with (%(b)s)"),
            exp.Intersect: _("(%(a)s) that are also among (%(b)s)"),
            exp.Except: _("(%(a)s) except (%(b)s)"),
        }
        clauses = [describe_pair(templates[type(query)], query)]
    elif isinstance(query, exp.Subquery):
        clauses = [f"({describe_node(query.this)})"]
    else:
        clauses = [describe_select(query)]
    if limit := query.args.get("limit"):
        keys = query.args["order"].expressions if query.args.get("order") else []
        if key := next((key for key in keys if not isinstance(key.this, exp.Is)), None):
            template = _("highest %s first") if key.args.get("desc") else _("lowest %s first")
            clauses.append(template % describe_node(resolve_position(key.this, query)))
        if offset := query.args.get("offset"):
            clauses.append(_("skipping %s") % describe_node(offset.expression))
        count = limit.args.get("count") or limit.expression or exp.Literal.number(1)
        clauses.append(_("at most %s") % describe_node(count))
    definitions = (
        _("%(a)s is %(b)s") % {"a": cte.alias, "b": describe_node(cte.this)} for cte in query.ctes
    )
    return _("; ").join([_(", ").join(clauses), *definitions])


def describe_pair(template: str, node: Any) -> str:
    return template % {"a": describe_node(node.this), "b": describe_node(node.expression)}


def get_comparison_template(node: Any) -> str:
    is_date = bool(DATE_PATTERN.match(node.expression.name))
    return {
        exp.EQ: _("%(a)s is %(b)s"),
        exp.Is: _("%(a)s is %(b)s"),
        exp.NEQ: _("%(a)s is not %(b)s"),
        exp.GT: _("%(a)s is after %(b)s") if is_date else _("%(a)s is over %(b)s"),
        exp.LT: _("%(a)s is before %(b)s") if is_date else _("%(a)s is under %(b)s"),
        exp.GTE: _("%(a)s is on or after %(b)s") if is_date else _("%(a)s is at least %(b)s"),
        exp.LTE: _("%(a)s is on or before %(b)s") if is_date else _("%(a)s is at most %(b)s"),
    }[type(node)]


def describe_condition(node: Any) -> str | None:
    match node:
        case _ if node.args.get("negate"):
            positive = node.copy()
            positive.set("negate", None)
            return describe_condition(exp.Not(this=positive))
        case exp.And():
            return describe_pair(_("%(a)s and %(b)s"), node)
        case exp.Or():
            return describe_pair(_("%(a)s or %(b)s"), node)
        case exp.Not(this=exp.Is(expression=exp.Null()) as test):
            return describe_pair(_("%(a)s is not %(b)s"), test)
        case exp.Not(this=exp.Is(expression=exp.Boolean(this=True)) as test):
            return _("not (%s)") % describe_node(test.this.unnest())
        case exp.Not():
            return _("not (%s)") % describe_node(node.this.unnest())
        case exp.EQ() | exp.Is() | exp.NEQ() | exp.GT() | exp.LT() | exp.GTE() | exp.LTE():
            return describe_pair(get_comparison_template(node), node)
        case exp.Between():
            parts = {key: describe_node(node.args[key]) for key in ("this", "low", "high")}
            return _("%(this)s is from %(low)s to %(high)s") % parts
        case exp.In():
            values = join_items(node.expressions or filter(None, [node.args.get("query")]))
            return _("%(a)s is one of %(b)s") % {"a": describe_node(node.this), "b": values}
        case exp.Like() | exp.ILike():
            if match := re.fullmatch("%([^%_!]+)%", node.expression.name):
                sides = {"a": describe_node(node.this), "b": f"“{match[1]}”"}
                return _("%(a)s contains %(b)s") % sides
            return describe_pair(_("%(a)s is like %(b)s"), node)
        case exp.Exists():
            return _("there is (%s)") % describe_node(node.this)
    return None


def describe_aggregate(node: Any) -> str | None:
    templates = {
        exp.Count: _("number of %s"),
        exp.Sum: _("total %s"),
        exp.Avg: _("average %s"),
        exp.Min: _("lowest %s"),
        exp.Max: _("highest %s"),
    }
    if type(node) not in templates or node.this is None or node.expressions:
        return None
    if isinstance(node, exp.Count) and isinstance(node.this, exp.Star | exp.Literal):
        return _("number of rows")
    argument = describe_node(node.this)
    return templates[type(node)] % (
        f"({argument})" if isinstance(node.this, exp.Binary) else argument
    )


def describe_node(node: Any) -> str:
    match node:
        case exp.Query():
            return describe_query(node)
        case _ if node.is_star:
            return _("all columns")
        case exp.Column() | exp.Table() if node.name:
            return node.name.replace("_", " ")
        case exp.Literal() if node.is_string:
            is_date = DATE_PATTERN.match(node.name)
            return node.name.removesuffix(" 00:00:00") if is_date else f"“{node.name}”"
        case exp.Null():
            return _("empty")
        case exp.Paren(this=exp.And()) if isinstance(node.parent, exp.And):
            return describe_node(node.this)
        case exp.Paren():
            return f"({describe_node(node.this)})"
        case exp.Distinct():
            return _("distinct %s") % join_items(node.expressions)
        case exp.Alias() | exp.Cast() | exp.Round() | exp.Lower() | exp.Escape():
            return describe_node(node.this)
        case exp.Mul() if node.expression.name == "1.0":
            return describe_node(node.this)
        case (
            exp.Nullif(expression=exp.Literal(this="0"))
            | exp.Coalesce(expressions=[exp.Literal(this="0")])
        ):
            return describe_node(node.this)
        case exp.Add() | exp.Sub() | exp.Mul() | exp.Div():
            return describe_pair(f"%(a)s {ARITHMETIC_SIGNS[type(node)]} %(b)s", node)
    return describe_condition(node) or describe_aggregate(node) or describe_other(node)


def describe_other(node: Any) -> str:
    """Name the output if it has an alias, or else fall back to its SQL."""
    if isinstance(node.parent, exp.Alias) and not node.find(exp.Predicate):
        return node.parent.alias.replace("_", " ")
    return node.sql(unsupported_level=sqlglot.ErrorLevel.IGNORE)
