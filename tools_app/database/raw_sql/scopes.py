"""Finds the FROM item that each column of a query belongs to, and the kind of each expression."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlglot import exp

from tools_app.database.column_types import TIME_KINDS, ColumnInfo
from tools_app.database.raw_sql.dialects import get_function_name
from tools_app.database.raw_sql.validation import (
    find_table_references,
    get_qualified_name,
    resolve_cte,
)
from tools_app.database.table_policy import TablePolicy

Policies = dict[int, TablePolicy]  # Keyed by the `id()` of each table's AST node.

MAX_ALIAS_DEPTH = 60
MAX_STAR_COLUMNS = 2000  # Each `SELECT *, *` in a chain of CTEs doubles the count.
KINDS_BY_FUNCTION = {
    name: kind
    for kind, names in {
        "integer": "count length row_number rank dense_rank",
        "float": "avg total julianday",
        "date": "date current_date ts_or_ds_to_date last_day",
        "datetime": "datetime now current_timestamp date_trunc timestamp_trunc",
        "text": "strftime time_to_str lower upper concat substring",
    }.items()
    for name in names.split()
}
KINDS_BY_TYPE = {"DATE": "date", "DECIMAL": "decimal", "FLOAT": "float", "DOUBLE": "float"}
KINDS_BY_TYPE |= dict.fromkeys(["DATETIME", "TIMESTAMP", "TIMESTAMPTZ"], "datetime")
# These have the kind of their first argument.
TRANSPARENT_NODES = (exp.Paren, exp.Alias, exp.Window, exp.Filter, exp.Min, exp.Max, exp.Sum)
TRANSPARENT_NODES += (exp.Lag, exp.Lead, exp.Coalesce, exp.Nullif, exp.Round, exp.Abs)  # type: ignore[assignment]


class ResolvedColumn(NamedTuple):
    table: exp.Table
    policy: TablePolicy
    field: ColumnInfo


class SourceColumn(NamedTuple):
    """A column of the FROM item `source`."""

    source: Any
    name: str
    # A `ResolvedColumn`, the subquery's output node, or None if that is not known.
    definition: Any


def get_from_items(select: Any) -> list[Any]:
    clauses = [select.args.get("from_"), *(select.args.get("joins") or ())]
    return [clause.this for clause in clauses if clause]


def map_table_policies(tree: Any, policies_by_name: dict[str, TablePolicy]) -> Policies:
    return {
        id(table): policies_by_name[get_qualified_name(table)]
        for table in find_table_references(tree)
        if resolve_cte(table) is None
    }


def get_output_name(output: Any) -> str:
    """Return the name by which an outer query can refer to `output`, or "" if it has none."""
    if isinstance(output, exp.Alias | exp.Column):
        return output.alias_or_name
    if isinstance(output, exp.Window | exp.Filter | exp.WithinGroup | exp.Cast | exp.Paren):
        return get_output_name(output.this)
    return get_function_name(output)


def set_qualifier(column: Any, source: Any) -> None:
    column.set("table", (source.args["alias"].this if source.alias else source.this).copy())
    column.set("db", None)


def get_source_query(source: Any) -> Any:
    """Return the query of a subquery or CTE reference in FROM, or None for anything else."""
    query = resolve_cte(source) if isinstance(source, exp.Table) else source
    while isinstance(query, exp.CTE | exp.Lateral | exp.Subquery):
        query = query.this
    return query if isinstance(query, exp.Select | exp.SetOperation) else None


class NameScopes:
    """It caches the outputs of subqueries, so create a new one after replacing an output."""

    def __init__(self, policies: Policies) -> None:
        self.policies = policies
        self.columns_by_source: dict[int, list[SourceColumn] | None] = {}
        self.kinds_by_output: dict[int, str] = {}

    def get_columns(self, source: Any) -> list[SourceColumn] | None:
        """Return the columns of the FROM item `source`, or None if they are not known."""
        if id(source) not in self.columns_by_source:
            self.columns_by_source[id(source)] = None  # Ends the recursion of a recursive CTE.
            self.columns_by_source[id(source)] = self.list_columns(source)
        return self.columns_by_source[id(source)]

    def list_columns(self, source: Any) -> list[SourceColumn] | None:
        cte = resolve_cte(source) if isinstance(source, exp.Table) else None
        if (
            source.args.get("joins")
            or source.alias_column_names
            or (cte and cte.alias_column_names)
        ):
            return None
        if policy := self.policies.get(id(source)):
            return [
                SourceColumn(source, name, ResolvedColumn(source, policy, field))
                for name, field in policy.columns.items()
            ]
        query = get_source_query(source)
        while isinstance(query, exp.SetOperation | exp.Subquery):
            query = query.this
        if not isinstance(query, exp.Select):
            return None
        columns = []
        for output in query.expressions:
            if not output.is_star:
                columns.append(SourceColumn(source, get_output_name(output), output))
            elif (expanded := self.expand_star(output)) is None:
                return None
            else:
                columns += (column._replace(source=source) for column in expanded)
        return columns

    def expand_star(self, star: Any) -> list[SourceColumn] | None:
        select, qualifier = star.parent, star.text("table").casefold()
        if any(j.method or j.args.get("using") for j in select.args.get("joins") or ()):
            return None
        column_lists = [
            self.get_columns(source)
            for source in get_from_items(select)
            if qualifier in ("", source.alias_or_name.casefold())
        ]
        if not column_lists or None in column_lists:
            return None
        columns = [column for columns in column_lists for column in columns or ()]
        return columns if len(columns) <= MAX_STAR_COLUMNS else None

    def iter_selects(self, node: Any) -> Iterator[Any]:
        """Yield the SELECTs around `node`, innermost first."""
        while node := node.parent_select:
            yield node

    def find_columns(self, column: Any) -> list[SourceColumn] | None:
        """Return the matches of `column` in the nearest scope with any, or None if uncertain."""
        qualifier, name = column.table.casefold(), column.name.casefold()
        for select in self.iter_selects(column):
            items = get_from_items(select)
            sources = [s for s in items if qualifier in ("", s.alias_or_name.casefold())]
            matches = [
                candidate
                for source in sources
                for candidate in self.get_columns(source) or ()
                if candidate.name.casefold() == name
            ]
            # An item without an alias can be a parenthesized join, which has aliases inside it.
            possible_sources = [*sources, *(s for s in items if not s.alias_or_name)]
            if not matches and any(self.get_columns(s) is None for s in possible_sources):
                return None
            if matches or (qualifier and sources):
                return [match for match in matches if match.name == column.name] or matches
        return []

    def get_definition(self, node: Any) -> Any:
        matches = self.find_columns(node) if isinstance(node, exp.Column) else None
        return matches[0].definition if matches and len(matches) == 1 else None

    def resolve_column(self, node: Any) -> ResolvedColumn | None:
        """Return the table's column that `node` is, directly or through subqueries."""
        for _depth in range(MAX_ALIAS_DEPTH):
            if (node := self.get_definition(node.unalias().unnest())) is None:
                break
            if isinstance(node, ResolvedColumn):
                return node
        return None

    def get_kind(self, node: Any) -> str:
        """Return the `ColumnInfo.kind` of the expression `node`, or "" if it is not known."""
        match node:
            case exp.Column():
                return self.get_column_kind(node)
            case exp.Literal():
                return "text" if node.is_string else "integer" if node.is_int else "float"
            case exp.Cast():
                return KINDS_BY_TYPE.get(node.to.this.name, "")
            case exp.Add() | exp.Sub() | exp.Mul() | exp.Div():
                kinds = [self.get_kind(node.this), self.get_kind(node.expression)]
                if kinds[0] in TIME_KINDS and isinstance(node.expression, exp.Interval):
                    return kinds[0]
                return "float" if "float" in kinds else ""
        if isinstance(node, TRANSPARENT_NODES):
            return self.get_kind(node.this)
        return KINDS_BY_FUNCTION.get(get_function_name(node), "")

    def get_column_kind(self, column: Any) -> str:
        definition = self.get_definition(column)
        if definition is None or isinstance(definition, ResolvedColumn):
            return definition.field.kind if definition else ""
        if id(definition) not in self.kinds_by_output:
            self.kinds_by_output[id(definition)] = ""
            self.kinds_by_output[id(definition)] = self.get_kind(definition)
        return self.kinds_by_output[id(definition)]
