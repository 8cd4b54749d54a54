"""Carries the addresses of recipient-only columns through raw SQL, as extra, unnamed outputs.

Nothing that the caller wrote may reach an extra output. So they are added only if the query has no
`*`, NATURAL JOIN, column alias list or out-of-range position, and no name that could be theirs.
"""

from collections.abc import Callable
from typing import Any
from unicodedata import normalize

from sqlglot import exp

from tools_app.database.raw_sql.dialects import is_aggregate, parse_expression
from tools_app.database.raw_sql.scopes import NameScopes, Policies, ResolvedColumn, get_source_query
from tools_app.database.secured_relations import RECIPIENT_MARK, get_recipient_aliases

# A group has an address only if all its rows have the same one. On SQLite, another MIN or MAX would
# change the row that ungrouped columns come from.
GROUP_ADDRESS = "CASE WHEN MIN(x) = MAX(x) THEN MIN(x) END"
SQLITE_GROUP_ADDRESS = "CASE WHEN COUNT(DISTINCT x) = 1 AND COUNT(x) = COUNT(*) THEN x END"


def expand_stars(tree: Any, policies: Policies) -> None:
    """Write out each `*` whose columns are known and have distinct names in their tables."""
    for select in reversed(list(tree.find_all(exp.Select))):
        for star in [output for output in select.expressions if output.is_star]:
            columns = NameScopes(policies).expand_star(star) or []
            names = [(column.source.alias_or_name, column.name.casefold()) for column in columns]
            if columns and len(set(names)) == len(names) and all(map(all, names)):
                outputs = [exp.column(c.name, c.source.alias_or_name, quoted=True) for c in columns]
                before, after = (
                    select.expressions[: star.index],
                    select.expressions[star.index + 1 :],
                )
                select.set("expressions", [*before, *outputs, *after])


def can_reach_extra_outputs(tree: Any) -> bool:
    for node in tree.walk():
        match node:
            case exp.Star() if not isinstance(node.parent, exp.Count):
                return True
            case exp.Join() if node.method:
                return True
            case exp.TableAlias() if node.columns:
                return True
            case exp.Identifier() if RECIPIENT_MARK in normalize("NFKC", node.name):
                return True
            case exp.Select() if has_unknown_position(node):
                return True
    return False


def has_unknown_position(select: Any) -> bool:
    clauses = filter(None, (select.args.get(name) for name in ("order", "group", "distinct")))
    containers = (exp.Order, exp.Ordered, exp.Group, exp.Distinct, exp.Tuple, exp.Paren)
    containers += (exp.Rollup, exp.Cube, exp.GroupingSets)  # type: ignore[assignment]
    return any(
        not (key.is_int and 0 < key.to_py() <= len(select.expressions))
        for clause in clauses
        for key in clause.walk(prune=lambda node: not isinstance(node, containers))
        if not isinstance(key, containers) and not key.find(exp.Column, exp.Star)
    )


class RecipientBuilder:
    def __init__(self, scopes: NameScopes, dialect: str, make_name: Callable[[str], Any]) -> None:
        self.scopes, self.dialect, self.make_name = scopes, dialect, make_name
        self.table_ids: set[int] = set()  # The tables whose relations must include addresses.
        self.output_count = 0

    def add_outputs(self, tree: Any) -> list[int]:
        """Append an address for each recipient-only output, and return those outputs' indexes."""
        if not isinstance(tree, exp.Select) or can_reach_extra_outputs(tree):
            return []
        paths = {index: self.trace_output(item) for index, item in enumerate(tree.expressions)}
        for path in filter(None, paths.values()):
            self.add_path(path)
        return [index for index, path in paths.items() if path]

    def trace_output(self, output: Any) -> list[tuple[Any, Any]]:
        """Return (SELECT, its column) for each level from `output` down to a recipient column."""
        select, column = output.parent, output.unalias()
        matches = self.scopes.find_columns(column) if isinstance(column, exp.Column) else None
        if not matches or len(matches) > 1 or not can_add_output(select):
            return []
        match = matches[0]
        if match.source.parent_select is not select or not match.source.alias_or_name:
            return []
        if isinstance(match.definition, ResolvedColumn):
            is_recipient = match.name in get_recipient_aliases(match.definition.policy)
            return [(select, match)] if is_recipient else []
        if match.definition.parent is not get_source_query(match.source):
            return []  # A set operation.
        inner_path = self.trace_output(match.definition)
        return inner_path and [(select, match), *inner_path]

    def add_path(self, path: list[tuple[Any, Any]]) -> None:
        column = path[-1][1].definition
        name = get_recipient_aliases(column.policy)[column.field.name]
        self.table_ids.add(id(column.table))
        for select, match in reversed(path):
            address = exp.Column(
                this=self.make_name(name), table=exp.to_identifier(match.source.alias_or_name)
            )
            if select.args.get("distinct"):
                positions = map(exp.Literal.number, range(1, len(select.expressions) + 1))
                select.set("group", exp.Group(expressions=list(positions)))
                select.set("distinct", None)
            if select.args.get("group"):
                template = SQLITE_GROUP_ADDRESS if self.dialect == "sqlite" else GROUP_ADDRESS
                address = parse_expression(template, self.dialect, x=address)
            self.output_count += 1
            name = f"{RECIPIENT_MARK}{self.output_count}"
            select.append("expressions", exp.Alias(this=address, alias=self.make_name(name)))


def can_add_output(select: Any) -> bool:
    is_grouped, distinct = bool(select.args.get("group")), select.args.get("distinct")
    nodes = [node for node in select.walk() if node.parent_select is select]
    if distinct:  # It becomes a GROUP BY, which applies before windows and aggregates do.
        is_computed = any(is_aggregate(n) or isinstance(n, exp.Window) for n in nodes)
        return not (is_grouped or is_computed or distinct.args.get("on"))
    return is_grouped or not any(is_aggregate(n) and not n.find_ancestor(exp.Window) for n in nodes)
