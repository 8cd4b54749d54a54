"""Resolves the names in raw SQL: synonyms, metrics, and slips that have only one meaning."""

from functools import partial
from typing import Any, NamedTuple

from django.utils.translation import gettext as _
from sqlglot import exp

from agentplatform.core.error_messages import format_name_suggestions
from tools_app.database import measures
from tools_app.database.aggregates import get_usable_metrics, normalize_name
from tools_app.database.join_paths import JoinStep, find_join_paths, format_join_path
from tools_app.database.policy import UserDataPolicy
from tools_app.database.query_scope import QueryScope, find_column_name
from tools_app.database.raw_sql import corrections
from tools_app.database.raw_sql.corrections import CorrectableError, Correction
from tools_app.database.raw_sql.dialects import is_aggregate, parse_expression
from tools_app.database.raw_sql.scopes import (
    NameScopes,
    Policies,
    ResolvedColumn,
    SourceColumn,
    get_from_items,
    get_output_name,
    set_qualifier,
)
from tools_app.database.table_policy import TablePolicy
from tools_app.exceptions import Invalid

MAX_TABLES_SUGGESTED = 2
MAX_ALIAS_EXPANSIONS = 20


class ColumnOwner(NamedTuple):
    path: list[JoinStep] | None  # From the query's tables. None if no join is known.
    label: str
    name: str


class NameResolver:
    def __init__(self, user_policy: UserDataPolicy, policies: Policies, dialect: str) -> None:
        self.user_policy, self.policies, self.dialect = user_policy, policies, dialect
        self.scopes = NameScopes(policies)
        self.notes: list[str] = []

    def resolve_names(self, tree: Any) -> None:
        for table in tree.find_all(exp.Table):
            if policy := self.policies.get(id(table)):
                self.write_table_name(table, policy)
        columns = [column for column in tree.find_all(exp.Column) if not column.is_star]
        alias_references: list[Any] = []
        # Start with the subqueries, whose outputs the other columns may refer to.
        for column in sorted(columns, key=lambda c: -len(list(self.scopes.iter_selects(c)))):
            matches = self.scopes.find_columns(column)
            if matches is None or (len(matches) != 1 and is_output_reference(column)):
                alias_references += [column] if matches == [] else []
                continue
            if not matches:
                self.replace_unknown_column(column)
                self.scopes = NameScopes(self.policies)
            elif len(matches) > 1:
                qualify_ambiguous_column(column, matches)
            elif self.dialect == "postgres" and isinstance(matches[0].definition, ResolvedColumn):
                write_declared_case(column, matches[0].name)
        if self.dialect == "postgres":
            for column in alias_references[:MAX_ALIAS_EXPANSIONS]:
                expand_alias(column)

    def write_table_name(self, table: exp.Table, policy: TablePolicy) -> None:
        """Replace a synonym or a source prefix by a name that the database knows."""
        record, name = policy.table.record, policy.table.sql_name
        written = ".".join(part.name for part in table.parts)
        real_names = [record.label, f"{record.schema}.{record.name}"]
        if self.dialect == "sqlite":
            written, real_names = written.casefold(), list(map(str.casefold, real_names))
        if written in real_names and (table.this.quoted or name == record.label):
            return
        if not table.alias and table.name.casefold() != record.name.casefold():
            table.set("alias", exp.TableAlias(this=table.this))
        real_table = exp.to_table(name, dialect=self.dialect)
        for key in ("this", "db", "catalog"):
            table.set(key, real_table.args.get(key))

    def replace_unknown_column(self, column: Any) -> None:
        select, qualifier = column.parent_select, column.table.casefold()
        sources = get_from_items(select) if select else []
        tables = [(item, self.policies[id(item)]) for item in sources if id(item) in self.policies]
        named_tables = [
            (table, policy)
            for table, policy in tables
            if qualifier in ("", table.alias_or_name.casefold(), table.name.casefold())
        ]
        replacements = [
            replacement
            for table, policy in named_tables
            if (replacement := self.build_dictionary_term(column, table, policy))
        ]
        if len(replacements) == 1:
            replace_column(column, replacements[0])
        elif self.is_quoted_string(column):
            column.replace(exp.Literal.string(column.name))
        elif not self.requalify_column(column, sources):
            raise self.make_unknown_column_error(column, tables)

    def build_dictionary_term(self, column: Any, table: exp.Table, policy: TablePolicy) -> Any:
        """Return the expression for a column, synonym or metric of `table`, or None."""
        qualifier = table.args["alias"].this if table.alias else table.this
        if name := find_column_name(policy, column.name):
            identifier = parse_expression(policy.table.adapter.format_name(name), self.dialect).this
            return exp.Column(this=identifier, table=qualifier.copy())
        for name in get_usable_metrics(self.user_policy, policy):
            if normalize_name(name) == normalize_name(column.name):
                scope, formula = (
                    QueryScope(self.user_policy, policy),
                    policy.table.metrics[name].formula,
                )
                text = measures.compile_measure(scope, formula).sql.render_text(for_display=True)
                if len(scope.aliases) > 1:
                    message = _(
                        "The metric %(name)s reads a related table. Join it and write: %(formula)s"
                    )
                    raise Invalid(message % {"name": name, "formula": formula})
                expression = parse_expression(text, self.dialect)
                for operand in expression.find_all(exp.Column):
                    operand.set("table", qualifier.copy())
                return expression
        return None

    def is_quoted_string(self, column: Any) -> bool:
        """Return whether `column` is a value in double quotes, as in `city = "Paris"`."""
        comparison = column.parent
        return (
            bool(column.this.args.get("quoted") and not column.table)
            and isinstance(comparison, exp.EQ | exp.NEQ | exp.In | exp.Like | exp.ILike)
            and column is not comparison.this
            and self.scopes.get_kind(comparison.this) == "text"
        )

    def requalify_column(self, column: Any, sources: list[Any]) -> bool:
        """Move `column` to the only table of its SELECT that has it. Return True if moved."""
        owners = [
            source
            for source in sources
            for candidate in self.scopes.get_columns(source) or ()
            if candidate.name.casefold() == column.name.casefold()
        ]
        # In a comparison of two columns, the wrong table means that a join is missing.
        if len(owners) != 1 or is_join_key(column) or not owners[0].alias_or_name:
            return False
        written = column.sql()
        set_qualifier(column, owners[0])
        names = {"written": written, "column": column.sql()}
        self.notes.append(_("%(written)s does not exist, so %(column)s was used.") % names)
        return True

    def make_unknown_column_error(
        self, column: Any, tables: list[tuple[exp.Table, TablePolicy]]
    ) -> Invalid:
        written = ".".join(filter(None, [column.table, column.name]))[:100]
        message = _("There is no column “%s” that this user may read.") % written
        choices = [
            f"{table.alias_or_name}.{name}"
            for table, policy in tables
            if (name := find_column_name(policy, column.name))
        ]
        if len(choices) > 1:
            return Invalid(f"{message} " + _("Or use one of: %s.") % ", ".join(choices))
        owners = self.find_column_owners(column.name, [policy for _table, policy in tables])
        aliases = {policy.table.record.pk: table.alias_or_name for table, policy in tables}
        hints = [
            _("%(column)s is in the table %(table)s.") % {"column": name, "table": label}
            + (" " + _("Add: %s") % format_join_path(path, aliases) + "." if path else "")
            for path, label, name in owners
        ]
        if not hints:
            hints = [_("Use single quotes for strings.")] * bool(column.this.args.get("quoted"))
            names = (name for policy in self.policies.values() for name in policy.columns)
            hints.append(format_name_suggestions(column.name, names))
        correction = self.plan_correction(column, owners) if tables else None
        return CorrectableError(" ".join([message, *hints]), column, correction)

    def find_column_owners(self, name: str, origins: list[TablePolicy]) -> list[ColumnOwner]:
        """Return the tables nearest to `origins` that have the column `name`."""
        sources = {policy.table.source for policy in self.policies.values()}
        paths = find_join_paths(self.user_policy, origins)
        owners = [
            ColumnOwner(paths.get(policy.table.record.pk), policy.table.label, column)
            for policy in self.user_policy.get_all_policies()
            if policy.table.source in sources and (column := find_column_name(policy, name))
        ]
        owners.sort(key=lambda owner: (owner.path is None, len(owner.path or ())))
        return owners[:MAX_TABLES_SUGGESTED]

    def plan_correction(self, column: Any, owners: list[ColumnOwner]) -> Correction | None:
        test = column.parent
        if isinstance(test, exp.Select):
            test = test.parent and test.parent.parent  # It may be the subquery of an IN.
        if test and (
            correction := corrections.plan_key_replacement(test, self.scopes, self.user_policy)
            or (
                is_join_key(column)
                and corrections.plan_join_replacement(test, self.scopes, self.user_policy)
            )
        ):
            return correction
        if owners and (path := owners[0].path) and not is_join_key(column):
            return partial(corrections.join_column_owner, column, owners[0].name, path, self.scopes)
        tables = corrections.list_tables(get_from_items(column.parent_select), self.scopes)
        if column.table:
            tables = {a: p for a, p in tables.items() if a.casefold() == column.table.casefold()}
        if similar := corrections.find_similar_column(column.name, tables):
            return partial(corrections.set_column, column, tables[similar[0]], *similar)
        return None


def is_join_key(column: Any) -> bool:
    return isinstance(column.parent, exp.EQ) and all(
        isinstance(side, exp.Column) for side in column.parent.iter_expressions()
    )


def is_output_reference(column: Any) -> bool:
    """Return whether `column` can name an output of its query, as in ORDER BY."""
    child = column
    while not isinstance(child.parent, exp.Query | None):
        child = child.parent
    query = child.parent
    if not isinstance(query, exp.Select):
        return True  # The ORDER BY of a set operation or of a parenthesized query.
    outputs = (
        output
        for output in query.expressions
        if output is not child and (isinstance(output, exp.Alias) or child.arg_key == "order")
    )
    names = {get_output_name(output).casefold() for output in outputs}
    return not column.table and column.name.casefold() in names


def expand_alias(column: Any) -> None:
    """PostgreSQL accepts an output's alias only as a whole ORDER BY or GROUP BY key."""
    clause = column.find_ancestor(exp.Where, exp.Having, exp.Query)
    if isinstance(clause, exp.Where | exp.Having) and isinstance(clause.parent, exp.Select):
        for output in clause.parent.expressions:
            if output.alias.casefold() == column.name.casefold():
                column.replace(exp.paren(output.this))
                return


def replace_column(column: Any, replacement: Any) -> None:
    node = column
    if is_aggregate(column.parent) and any(map(is_aggregate, replacement.walk())):
        node = column.parent  # A metric is an aggregate already.
    is_output = isinstance(node.parent, exp.Select) and node.arg_key == "expressions"
    is_renamed = is_output and get_output_name(replacement) != column.name
    node.replace(exp.Alias(this=replacement, alias=column.this) if is_renamed else replacement)


def write_declared_case(column: Any, name: str) -> None:
    if name != (column.name if column.this.quoted else column.name.lower()):
        column.set("this", exp.to_identifier(name, quoted=True))


def qualify_ambiguous_column(column: Any, matches: list[SourceColumn]) -> None:
    """Qualify a column that two tables have, if an inner join equates the two."""
    select = matches[0].source.parent_select
    joins = select.args.get("joins") or ()
    aliases = [match.source.alias_or_name for match in matches]
    if column.table or not all(aliases) or any(j.method or j.args.get("using") for j in joins):
        return
    expected_sides = {(alias.casefold(), column.name.casefold()) for alias in aliases}
    for join in joins:
        if isinstance(condition := join.args.get("on"), exp.EQ) and not join.side:
            sides = {
                (side.text("table").casefold(), side.name.casefold())
                for side in condition.iter_expressions()
            }
            if sides == expected_sides:
                set_qualifier(column, matches[0].source)
                return
    choices = ", ".join(f"{alias}.{column.name}" for alias in aliases)
    raise Invalid(_("The column name is ambiguous. Use one of: %s.") % choices)
