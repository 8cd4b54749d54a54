"""Rewrites a raw SELECT into a query on secured relations.

Each identifier in the AST is replaced by a numbered placeholder before sqlglot generates the SQL,
and the placeholders are then replaced by fragments that this package builds. So no identifier from
the caller reaches the database as a table name, even if the database parses the text differently
from sqlglot.
"""

import re
from dataclasses import replace
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _
from sqlglot import ErrorLevel, exp
from sqlglot.errors import SqlglotError

from tools_app.database.adapters import get_adapter
from tools_app.database.column_types import ColumnInfo
from tools_app.database.connections import UTC
from tools_app.database.models import DataSource
from tools_app.database.policy import UserDataPolicy
from tools_app.database.query_execution import Query
from tools_app.database.query_scope import get_mask_note
from tools_app.database.raw_sql import grouping, optimizer, row_order, time_zones, validation
from tools_app.database.raw_sql.column_resolution import ColumnResolver, alias_implicit_names
from tools_app.database.raw_sql.dialects import get_function_name, is_aggregate
from tools_app.database.raw_sql.fences import is_safe_without_fence
from tools_app.database.raw_sql.recipients import RecipientBuilder, expand_stars
from tools_app.database.raw_sql.scopes import NameScopes, map_table_policies
from tools_app.database.secured_relations import (
    RelationOptions,
    get_recipient_aliases,
    get_secured_relation,
)
from tools_app.database.sql import ALIAS_SUFFIX, INNER_ALIAS_PATTERN, Sql, join_sql, make_raw_sql
from tools_app.database.table_policy import TablePolicy
from tools_app.exceptions import Denied, Invalid

PLACEHOLDER_PREFIX = "\ue000"
PLACEHOLDER_PATTERN = re.compile(rf'["`]{PLACEHOLDER_PREFIX}(\d+)["`]')
COMPARISON_NODES = (
    exp.EQ,
    exp.NEQ,
    exp.GT,
    exp.GTE,
    exp.LT,
    exp.LTE,
    exp.In,
    exp.Between,
    exp.Like,
    exp.ILike,
)


def build_secured_query(user_policy: UserDataPolicy, source: DataSource, text: str) -> Query:
    table_names = validation.get_table_names(text, get_adapter(source.url).dialect)
    policies = tuple(user_policy.get_policy_by_name(source.name, name) for name in table_names)
    order_sensitive = frozenset(filter(user_policy.can_order_leak, policies))
    query, columns = rewrite_query(
        text, source, source.revision, policies, order_sensitive, user_policy.zone
    )
    notes = [get_mask_note(policy, column) for policy, names in columns.items() for column in names]
    if any(p.columns[name].kind == "datetime" for p, names in columns.items() for name in names):
        notes.append(_("Times are in %s.") % user_policy.zone.key)
    return replace(query, notes=list(filter(None, notes)))


@lru_cache(maxsize=512)
def rewrite_query(
    text: str,
    source: DataSource,
    revision: object,
    policies: tuple[TablePolicy, ...],
    order_sensitive: frozenset[TablePolicy],
    zone: ZoneInfo,
) -> tuple[Query, dict[TablePolicy, list[str]]]:
    """Return the query and the columns that it reads.

    `order_sensitive` holds the `policies` whose scan order could reveal hidden values.
    A changed policy is a new `TablePolicy` object, so it causes a cache miss.
    """
    adapter = get_adapter(source.url)
    tree = validation.parse_shared_select(text, adapter.dialect).copy()
    table_names = validation.get_table_names(text, adapter.dialect)
    resolver = ColumnResolver(tree, policies)
    resolver.validate_columns()
    columns = {policy: resolver.get_read_columns(policy) for policy in policies}
    while isinstance(tree, exp.Subquery) and not any(
        v for k, v in tree.args.items() if k != "this"
    ):
        tree = tree.this.pop()
    limit, offset = pop_limit_clause(tree, "limit"), pop_limit_clause(tree, "offset")
    has_arithmetic = any(policy.table.record.is_view for policy in policies) or any(
        isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Div) or is_aggregate(node)
        for node in tree.walk()
    )
    try:
        policies_by_name = dict(zip(table_names, policies, strict=True))
        rewriter = Rewriter(tree, source, policies_by_name, resolver, columns, zone)
        select, tie_breakers = rewriter.build_statement(order_sensitive)
    except SqlglotError, RecursionError:
        raise validation.make_too_complex_error() from None
    query = Query(
        source=source,
        policies=list(policies),
        permissions={
            permission
            for policy, read_columns in columns.items()
            for permission in policy.get_permissions(read_columns)
        },
        select=select,
        order=tie_breakers,
        recipient_indexes=rewriter.recipient_indexes,
        limit=limit,
        offset=offset or 0,
        is_total_limited=True,
        session_zone=zone if adapter.has_session_zone else UTC,
        plain_sql=text,
        timestamp_outputs=rewriter.timestamp_outputs,
        has_arithmetic=has_arithmetic,
    )
    return query, columns


def pop_limit_clause(tree: Any, clause: str) -> int | None:
    """Remove the outermost LIMIT or OFFSET and return its value, so the row cap can be applied."""
    node = tree.args.get(clause)
    if node is None:
        return None
    count, options = node.args.get("count") or node.expression, node.args.get("limit_options")
    is_integer_literal = isinstance(count, exp.Literal) and count.is_int and len(count.name) < 15
    if not is_integer_literal or (
        options and (options.args.get("percent") or options.args.get("with_ties"))
    ):
        raise Invalid(_("LIMIT and OFFSET must be integer literals."))
    node.pop()
    return int(count.name)


class Rewriter:
    def __init__(
        self,
        tree: Any,
        source: DataSource,
        policies_by_name: dict[str, TablePolicy],
        resolver: ColumnResolver,
        read_columns: dict[TablePolicy, list[str]],
        zone: ZoneInfo,
    ):
        self.read_columns = {policy: frozenset(names) for policy, names in read_columns.items()}
        self.tree, self.resolver, self.adapter = tree, resolver, get_adapter(source.url)
        self.tables = [
            (table, validation.resolve_cte(table))
            for table in validation.find_table_references(tree)
        ]
        self.policies = map_table_policies(tree, policies_by_name)
        self.zone = zone
        self.local_columns = {
            policy: time_zones.find_local_columns(tree, policy, zone) & names
            for policy, names in self.read_columns.items()
        }
        self.timestamp_outputs: dict[int, ColumnInfo] = {}
        self.recipient_indexes: list[int] = []
        self.fragments: dict[Sql, int] = {}

    def make_placeholder(self, fragment: Sql) -> exp.Identifier:
        index = self.fragments.setdefault(fragment, len(self.fragments))
        return exp.Identifier(this=f"{PLACEHOLDER_PREFIX}{index}", quoted=True)

    def make_column_placeholder(self, name: str) -> exp.Identifier:
        return self.make_placeholder(self.adapter.quote_name(self.adapter.column_prefix + name))

    def build_statement(self, order_sensitive: frozenset[TablePolicy]) -> tuple[Sql, Sql]:
        """Return the statement, and the sort keys to append when its rows are fetched."""
        has_recipients = any(
            get_recipient_aliases(policy).keys() & names
            for policy, names in self.read_columns.items()
        )
        if has_recipients or any(self.local_columns.values()):
            expand_stars(self.tree, self.policies)
            self.timestamp_outputs = time_zones.find_decoded_outputs(
                self.tree, NameScopes(self.policies), self.local_columns
            )
        is_fenced = not is_safe_without_fence(self.tree, self.policies, self.adapter.dialect)
        sorted_policies, tie_breakers = order_sensitive, Sql()
        if order_sensitive and not (
            is_fenced or row_order.depends_on_row_order(self.tree, self.policies, self.adapter)
        ):
            sorted_policies, tie_breakers = frozenset(), self.build_tie_breakers()
        if sorted_policies and self.adapter.dialect == "mysql":
            self.add_window_tie_breakers()
        if self.adapter.dialect != "sqlite":
            for select in list(self.tree.find_all(exp.Select)):
                grouping.add_dependent_groups(select, self.policies)
        if self.adapter.column_prefix:
            alias_implicit_names(self.tree)
        else:
            self.alias_subquery_columns()
        recipients = RecipientBuilder(
            NameScopes(self.policies), self.adapter.dialect, self.make_column_placeholder
        )
        self.recipient_indexes = recipients.add_outputs(self.tree) if has_recipients else []
        relations = {
            id(table): self.build_relation(
                table, is_fenced, sorted_policies, id(table) in recipients.table_ids
            )
            for table, cte in self.tables
            if cte is None
        }
        self.replace_named_conversions()
        self.bind_string_literals()
        self.replace_tables(relations)
        return self.generate_sql(), tie_breakers

    def get_key_columns(self, table: exp.Table) -> list[str]:
        """Return the columns that distinguish rows of `table`, and add them to its relation."""
        policy = self.policies[id(table)]
        self.read_columns[policy] |= set(policy.primary_key)
        return policy.primary_key or [c for c in policy.columns if c in self.read_columns[policy]]

    def build_tie_breakers(self) -> Sql:
        adapter, keys = self.adapter, []
        for table in row_order.get_row_sources(self.tree, self.policies):
            policy, alias = self.policies[id(table)], get_safe_alias(table.alias_or_name)
            for name in self.get_key_columns(table):
                value = adapter.quote_name(alias, adapter.column_prefix + name)
                field = policy.columns[name]
                keys += [value] if policy.primary_key else adapter.get_tie_breakers(value, field)
        return row_order.extend_order(self.tree, keys)

    def add_window_tie_breakers(self) -> None:
        """MariaDB would break a window's ties by memory address, which varies between runs."""
        for window, tables in row_order.find_positional_windows(self.tree, self.policies):
            order = window.args.get("order") or exp.Order()
            for table in tables:
                for name in self.get_key_columns(table):
                    column = exp.column(name, table.alias_or_name, quoted=True)
                    order.append("expressions", exp.Ordered(this=column, nulls_first=True))
            window.set("order", order if order.expressions else None)

    def build_relation(
        self,
        table: exp.Table,
        is_fenced: bool,
        sorted_policies: frozenset[TablePolicy],
        include_recipients: bool,
    ) -> Sql:
        policy = self.policies[id(table)]
        options = RelationOptions(
            columns=self.read_columns[policy],
            is_fenced=is_fenced,
            is_sorted=policy in sorted_policies,
            nullified_columns=optimizer.find_nullified_columns(self.tree, policy),
            column_prefix=self.adapter.column_prefix,
            include_recipients=include_recipients,
            local_columns=self.local_columns[policy],
            local_zone=self.zone,
        )
        hides_indexes = (
            (is_fenced and policy.has_row_filter)
            or options.is_sorted
            or options.nullified_columns
            or options.local_columns
        )
        conditions = (
            optimizer.get_pushdown_conditions(table, self.policies, options.local_columns)
            if hides_indexes
            else []
        )
        return get_secured_relation(policy, options, conditions)

    def generate_sql(self) -> Sql:
        if self.adapter.dialect == "mysql":
            self.adapt_for_mariadb()
        self.wrap_generate_series()
        self.replace_identifiers()
        dialect = self.adapter.dialect
        text = self.tree.sql(
            dialect, comments=False, copy=False, unsupported_level=ErrorLevel.RAISE
        )
        # Parse the generated SQL again, in case generation turned a literal into SQL syntax.
        if not all(
            t.name.startswith(PLACEHOLDER_PREFIX)
            for t in validation.find_table_references(validation.parse_select(text, dialect))
        ):
            raise Denied(_("That SQL is not allowed here."))
        pieces, fragments = PLACEHOLDER_PATTERN.split(text), list(self.fragments)
        return join_sql(
            "", (fragments[int(p)] if n % 2 else make_raw_sql(p) for n, p in enumerate(pieces))
        )

    def alias_subquery_columns(self) -> None:
        """Alias scalar subqueries. Their default name is their SQL, which includes the policy."""
        for select in list(self.tree.find_all(exp.Select)):
            for position, value in enumerate(list(select.expressions), 1):
                if not isinstance(value, exp.Alias) and value.find(exp.Table):
                    alias = value.replace(exp.Alias(alias=exp.to_identifier(f"column{position}")))
                    alias.set("this", value)

    def replace_tables(self, relations: dict[int, Sql]) -> None:
        # Give CTEs names that no table has, so that a wrongly resolved reference fails instead of
        # reading a table.
        ctes = {
            id(cte): self.adapter.quote_name(f"cte {number}")
            for number, cte in enumerate(self.tree.find_all(exp.CTE))
        }
        for table, cte in self.tables:
            replacement = ctes[id(cte)] if cte else relations[id(table)]
            if not table.alias:
                table.set("alias", exp.TableAlias(this=table.this))
            table.set("this", self.make_placeholder(replacement))
            table.set("db", None)
            table.set("catalog", None)
        for cte in self.tree.find_all(exp.CTE):
            cte.args["alias"].set("this", self.make_placeholder(ctes[id(cte)]))

    def adapt_for_mariadb(self) -> None:
        has_outer_join = any(join.side for join in self.tree.find_all(exp.Join))
        for aggregate in self.tree.find_all(exp.Min, exp.Max):
            # See `Adapter.wrap_outer_join_column`.
            if has_outer_join and isinstance(aggregate.this, exp.Column):
                aggregate.set("this", exp.Coalesce(this=aggregate.this))
        for match in list(self.tree.find_all(exp.RegexpLike)):  # MariaDB has no REGEXP_LIKE.
            position = exp.RegexpInstr(this=match.this, expression=match.expression)
            match.replace(exp.paren(position > 0))

    def replace_named_conversions(self) -> None:
        """CONVERT_TZ returns NULL for a named zone, unless the server's zone tables are loaded."""
        for function in list(self.tree.find_all(exp.Anonymous)):
            if get_function_name(function) == "convert_tz" and time_zones.has_named_zone(function):
                value = function.expressions[0]
                parts: list[Any] = value.parts[-2:] if isinstance(value, exp.Column) else []
                column = self.adapter.quote_name(*map(self.get_name, parts))
                conversion = time_zones.build_named_conversion(function, column, self.adapter)
                function.replace(exp.Column(this=self.make_placeholder(conversion)))

    def wrap_generate_series(self) -> None:
        """Wrap each generate_series table in a subquery, so that its alias is a row.

        On PostgreSQL, `n.f` calls any function `f` if `n` is a scalar, but not if it is a row.
        """
        for table in [table for table in self.tree.find_all(exp.Table) if not table.name]:
            alias = exp.TableAlias(this=exp.to_identifier(table.alias or "generate_series"))
            if not table.alias_column_names:
                table.set(
                    "alias", exp.TableAlias(this=alias.this.copy(), columns=[alias.this.copy()])
                )
            subquery = table.replace(exp.Subquery(alias=alias))
            if table.args.get("joins") or any(table.this.find_all(exp.Query)):
                raise Invalid(_("Pass constants to generate_series, or use it in a SELECT list."))
            subquery.set("this", exp.Select(expressions=[exp.Star()], from_=exp.From(this=table)))

    def bind_string_literals(self) -> None:
        for literal in list(self.tree.find_all(exp.Literal)):
            clause = literal.find_ancestor(exp.Where, exp.Select)
            is_filter = isinstance(clause, exp.Where) and isinstance(clause.parent, exp.Select)
            if literal.is_string and is_filter and isinstance(literal.parent, COMPARISON_NODES):
                column = optimizer.resolve_column(literal.parent.this, clause.parent, self.policies)
                is_pattern = isinstance(literal.parent, exp.Like | exp.ILike)
                field = column.field if column and not is_pattern else None
                parameter = optimizer.bind_string(literal.name, field)
                literal.replace(exp.Column(this=self.make_placeholder(parameter)))

    def replace_identifiers(self) -> None:
        for column in self.tree.find_all(exp.Column):
            column.set("db", None)
            column.set("catalog", None)
        for node in list(self.tree.find_all(exp.Identifier)):
            if not node.name.startswith(PLACEHOLDER_PREFIX):
                node.replace(self.make_placeholder(self.adapter.quote_name(self.get_name(node))))

    def get_name(self, identifier: exp.Identifier) -> str:
        key, parent = identifier.arg_key, identifier.parent
        if key == "table" or (key == "this" and isinstance(parent, exp.TableAlias)):
            return get_safe_alias(identifier.name)
        if isinstance(parent, exp.Collate):
            return identifier.name
        return self.adapter.column_prefix + self.resolver.normalize_case(identifier)


def get_safe_alias(name: str) -> str:
    """Return a table alias that differs from those inside secured relations.

    If a row filter's column had been dropped, its name would resolve to the caller's table.
    """
    name = name.lower()
    return name + ALIAS_SUFFIX if INNER_ALIAS_PATTERN.fullmatch(name) else name
