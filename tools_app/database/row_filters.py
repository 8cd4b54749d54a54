"""Compiles a row filter to SQL. `related_filters` must have expanded its `visible(…)` calls."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, NamedTuple

from django.utils.translation import gettext as _
from sqlglot import exp

from agentplatform.core.error_messages import format_name_suggestions, match_name
from tools_app.access.user_attributes import UserAttributes
from tools_app.database.column_types import ColumnInfo, can_compare_safely, require_known_type
from tools_app.database.conditions import ConditionBuilder, Operand
from tools_app.database.dictionary import Link, TableInfo, get_source_timezone
from tools_app.database.filter_syntax import (
    Path,
    check_relation_count,
    get_attribute_names,
    get_column_path,
    is_attribute,
    make_syntax_error,
    parse_row_filter,
)
from tools_app.database.sql import (
    FALSE,
    TABLE_ALIAS,
    Sql,
    combine_with_and,
    combine_with_or,
    format_sql,
)
from tools_app.exceptions import Invalid

COMPARISONS = {exp.EQ: "=", exp.NEQ: "!=", exp.GT: ">", exp.GTE: ">=", exp.LT: "<", exp.LTE: "<="}
NEGATIONS = {"=": "!=", "!=": "="}


class MissingAttributeError(Invalid):
    pass


@dataclass(frozen=True)
class RowFilter:
    """A row filter compiled with one user's attributes."""

    condition: Sql
    # A hash of the filter that is independent of the user's attribute values. Stored results record
    # it, so a change to the generated SQL would withhold them.
    fingerprint: str
    attributes: UserAttributes
    is_monotonic: bool  # Whether adding values to an attribute can only add rows.
    follows_relations: bool
    can_fail: bool  # Whether evaluating it on a row can raise a database error.


class Comparison(NamedTuple):
    links: tuple[Link, ...]  # From the filtered table to the table of `column`.
    column: ColumnInfo
    op: str
    values: list[Any]


class Connective(NamedTuple):
    is_conjunction: bool
    operands: list[Condition]


type Condition = Comparison | Connective


def compile_row_filter(table: TableInfo, text: str, attributes: UserAttributes | None) -> RowFilter:
    """Compile `text` with a user's `attributes`, or with None only to validate it.

    Raise `Invalid` if an attribute is missing or has the wrong type, or if the filter does not
    match the schema.
    """
    tree, generic_parser = parse_row_filter(text), FilterParser(table, None)
    generic_condition = generic_parser.parse_condition(tree)
    generic_sql = FilterBuilder(table, is_for_fingerprint=True).build_filter(generic_condition)
    fingerprint_text = generic_sql.render_text(for_display=False) + tree.sql()
    builder = FilterBuilder(table)
    condition = builder.build_filter(FilterParser(table, attributes).parse_condition(tree))
    return RowFilter(
        condition=condition,
        fingerprint=hashlib.sha256(fingerprint_text.encode()).hexdigest()[:24],
        attributes={name: attributes[name] for name in sorted(get_attribute_names(text))}
        if attributes is not None
        else {},
        is_monotonic=generic_parser.is_monotonic,
        follows_relations=any(item.links for item in iter_comparisons(generic_condition)),
        can_fail=builder.can_fail,
    )


def list_comparisons(table: TableInfo, text: str) -> list[Comparison]:
    return list(iter_comparisons(FilterParser(table, None).parse_condition(parse_row_filter(text))))


def iter_comparisons(condition: Condition) -> Iterator[Comparison]:
    if isinstance(condition, Comparison):
        yield condition
    else:
        for operand in condition.operands:
            yield from iter_comparisons(operand)


def follow_path(table: TableInfo, path: Path) -> list[tuple[Link, TableInfo]]:
    """Return each relation in `path`, with the table that it leads to."""
    check_relation_count(len(path))
    steps = []
    for name in path:
        link = table.find_link(name)
        if link is None or not table.has_link_columns(link):
            links = {*table.relations, *(item.name for item in table.reverse_links.values())}
            raise make_name_error(table, name, links - {link.name if link else ""})
        table = table.get_target(link)
        steps.append((link, table))
    return steps


def make_name_error(table: TableInfo, name: str, names: Any) -> Invalid:
    message = _("%(table)s has no column or relation “%(name)s”.")
    suggestions = format_name_suggestions(name, sorted(names)) if names else ""
    return Invalid(f"{message % {'table': table.label, 'name': name}} {suggestions}".strip())


class FilterParser:
    """Converts a syntax tree to a `Condition` with resolved names and no NOT."""

    def __init__(self, table: TableInfo, attributes: UserAttributes | None) -> None:
        self.table = table
        self.attributes = attributes  # None to validate the filter without a user.
        self.is_monotonic = True

    def parse_condition(self, node: Any, negated: bool = False) -> Condition:
        negated ^= bool(node is not None and node.args.get("negate"))
        match node:
            case exp.Paren():
                return self.parse_condition(node.this, negated)
            case exp.Not():
                return self.parse_condition(node.this, not negated)
            case exp.And() | exp.Or():
                return Connective(
                    isinstance(node, exp.And) != negated,
                    [self.parse_condition(side, negated) for side in node.flatten()],
                )
            case exp.In() if not node.args.get("query"):
                op, operands = "=", node.expressions or [node.args.get("field")]
            case exp.Is() if isinstance(node.expression, exp.Null | exp.Boolean):
                op, operands = "=", [node.expression]
            case _ if type(node) in COMPARISONS:
                op, operands = COMPARISONS[type(node)], [node.expression]
            case _:
                raise make_syntax_error(node)
        if negated and op not in NEGATIONS:
            raise make_syntax_error(node)
        op = NEGATIONS[op] if negated else op
        values = [value for operand in operands for value in self.resolve_values(operand)]
        links, column = self.resolve_column(get_column_path(node.this))
        if any(map(is_attribute, operands)):
            self.is_monotonic &= op == "="
            require_known_type(column)
        return Comparison(links, column, op, values)

    def resolve_column(self, path: Path) -> tuple[tuple[Link, ...], ColumnInfo]:
        steps = follow_path(self.table, path[:-1])
        table = steps[-1][1] if steps else self.table
        if (name := match_name(path[-1], table.columns)) is None:
            raise make_name_error(table, path[-1], table.columns)
        return tuple(link for link, _target in steps), table.columns[name]

    def resolve_values(self, node: Any) -> list[Any]:
        match node:
            case exp.Null():
                return [None]
            case exp.Literal() | exp.Boolean():
                return [node.this]
            case exp.Neg() if node.this.is_number:
                return [-Decimal(node.this.name)]
            case exp.Column() if is_attribute(node):
                if self.attributes is None:
                    return []
                if node.name not in self.attributes:
                    raise MissingAttributeError(_("The user has no attribute “%s”.") % node.name)
                return list(self.attributes[node.name])
        raise make_syntax_error(node)


class FilterBuilder:
    """Builds the SQL of a `Condition`, with an EXISTS subquery for each relation."""

    def __init__(self, table: TableInfo, *, is_for_fingerprint: bool = False) -> None:
        self.table, self.is_for_fingerprint = table, is_for_fingerprint
        self.comparer = ConditionBuilder(table.adapter, get_source_timezone(table.source))
        self.can_fail = False

    def build_filter(self, condition: Condition) -> Sql:
        return self.build_at(condition, self.table, 0)

    def build_at(self, condition: Condition, table: TableInfo, depth: int) -> Sql:
        """Build `condition` inside the subqueries of its first `depth` links, on `table`."""
        if isinstance(condition, Comparison):
            if links := condition.links[depth:]:
                return self.build_exists(condition, table, depth, links)
            return self.build_comparison(condition, get_alias(depth))
        if not condition.is_conjunction:
            return combine_with_or(self.build_at(item, table, depth) for item in condition.operands)
        return combine_with_and(
            self.build_exists(operand, table, depth, shared_links)
            for shared_links, operand in group_by_related_row(condition, depth)
        )

    def build_comparison(self, comparison: Comparison, alias: str) -> Sql:
        adapter, column = self.table.adapter, comparison.column
        if self.is_for_fingerprint:  # How a column is stored does not change what a filter means.
            column = replace(column, storage="", collation="")
        operand = Operand(
            adapter.read_column(adapter.quote_name(alias, column.name), column), column
        )
        if not comparison.values:
            return FALSE
        return self.comparer.build_comparison(operand, comparison.op, comparison.values)

    def build_exists(
        self, condition: Condition, table: TableInfo, depth: int, links: tuple[Link, ...]
    ) -> Sql:
        if not links:
            return self.build_at(condition, table, depth)
        link, quote_name = links[0], table.adapter.quote_name
        target, alias, inner_alias = table.get_target(link), get_alias(depth), get_alias(depth + 1)
        keys = list(zip(link.columns, link.target_columns, strict=True))
        self.can_fail |= target.has_computed_columns or not all(
            can_compare_safely(table.columns[a], target.columns[b]) for a, b in keys
        )
        join_conditions = [
            format_sql("{} = {}", quote_name(inner_alias, b), quote_name(alias, a)) for a, b in keys
        ]
        inner_condition = self.build_exists(condition, target, depth + 1, links[1:])
        return format_sql(
            "EXISTS (SELECT 1 FROM {} AS {} WHERE {})",
            quote_name(target.record.schema, target.record.name),
            quote_name(inner_alias),
            combine_with_and([*join_conditions, inner_condition]),
        )


def get_alias(depth: int) -> str:
    return TABLE_ALIAS + "r" * depth


def get_to_many_links(comparison: Comparison, depth: int) -> tuple[Link, ...]:
    """Return the links from `depth` through the next one-to-many link, or () if there is none."""
    links = comparison.links[depth:]
    return next((links[: n + 1] for n, link in enumerate(links) if link.is_to_many), ())


def group_by_related_row(
    conjunction: Connective, depth: int
) -> list[tuple[tuple[Link, ...], Condition]]:
    """Merge the operands that follow the same one-to-many links, and return them with those links.

    In `orders.year = 2026 AND orders.rep = user.id`, one order must satisfy both comparisons.
    Separate subqueries would open more rows.
    """

    def get_paths(condition: Condition) -> set[tuple[Link, ...]]:
        return {get_to_many_links(item, depth) for item in iter_comparisons(condition)}

    def flatten_conjunction(condition: Condition) -> list[Condition]:
        if isinstance(condition, Comparison) or not condition.is_conjunction:
            return [condition]
        return [item for operand in condition.operands for item in flatten_conjunction(operand)]

    if get_paths(conjunction) == {()}:
        return [((), operand) for operand in conjunction.operands]
    groups: dict[tuple[Link, ...], list[Condition]] = {}
    mixed_paths: list[tuple[Link, ...]] = []
    for operand in flatten_conjunction(conjunction):
        paths = get_paths(operand)
        groups.setdefault(next(iter(paths)) if len(paths) == 1 else (), []).append(operand)
        mixed_paths += paths if len(paths) > 1 else ()
    for links, use_count in Counter([*groups, *mixed_paths]).items():
        if links and use_count > 1:
            raise Invalid(
                _(
                    "It is unclear which conditions apply to the same row of %s. Write the filter "
                    "as alternatives: (… AND …) OR (… AND …)."
                )
                % links[-1].name
            )
    return [
        *(((), operand) for operand in groups.pop((), [])),
        *((links, Connective(True, operands)) for links, operands in groups.items()),
    ]
