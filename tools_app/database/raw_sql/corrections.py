"""Edits that turn a refused query into the likeliest valid one, which its error then proposes.

A small model copies a whole query much more reliably than it follows advice. The edits are guesses,
so a corrected query runs only if the caller sends it.
"""

from collections.abc import Callable, Iterable
from difflib import SequenceMatcher
from typing import Any

from sqlglot import exp

from tools_app.database.join_paths import JoinStep, find_join_paths, format_join_condition
from tools_app.database.name_stems import get_stems
from tools_app.database.policy import UserDataPolicy
from tools_app.database.raw_sql.dialects import parse_expression
from tools_app.database.raw_sql.scopes import NameScopes, get_from_items, set_qualifier
from tools_app.database.table_policy import TablePolicy
from tools_app.exceptions import Invalid

type Correction = Callable[[], object]

MIN_MISSPELLING_SIMILARITY = 0.9
OPTIONAL_STEMS = frozenset(get_stems("id code name"))


class CorrectableError(Invalid):
    """`correction` edits the tree of `node` in place."""

    def __init__(self, message: str, node: Any, correction: Correction | None) -> None:
        super().__init__(message)
        self.tree, self.correction = node.root(), correction


def list_tables(items: Iterable[Any], scopes: NameScopes) -> dict[Any, TablePolicy]:
    """Return the policies of the FROM `items` that are tables, by alias."""
    return {
        item.alias_or_name: scopes.policies[id(item)]
        for item in items
        if id(item) in scopes.policies
    }


def get_aliases(tables: dict[str, TablePolicy]) -> dict[int, str]:
    return {policy.table.record.pk: alias for alias, policy in tables.items()}


def set_column(column: Any, policy: TablePolicy, alias: str, name: str) -> None:
    adapter = policy.table.adapter
    column.replace(parse_expression(adapter.format_name(alias, name), adapter.dialect))


def find_similar_column(name: str, tables: dict[str, TablePolicy]) -> tuple[str, str] | None:
    """Return the only (alias, column) that `name` misspells, or names with an optional word.

    `net_amount` is not similar to `amount`, but `order_amount` is in the table `orders`.
    """
    stems = set(get_stems(name))
    matches = [
        (alias, column)
        for alias, policy in tables.items()
        for column in policy.columns
        if (
            stems & (column_stems := set(get_stems(column)))
            and stems ^ column_stems <= {*get_stems(policy.table.record.name), *OPTIONAL_STEMS}
            and (stems <= column_stems or column_stems <= stems)
        )
        or SequenceMatcher(None, name.casefold(), column.casefold()).ratio()
        >= MIN_MISSPELLING_SIMILARITY
    ]
    return matches[0] if len(matches) == 1 else None


def build_condition(step: JoinStep, aliases: dict[int, str]) -> Any:
    return parse_expression(format_join_condition(step, aliases), step.origin.table.adapter.dialect)


def insert_joins(
    select: Any, index: int, path: list[JoinStep], aliases: dict[int, str], scopes: NameScopes
) -> None:
    """Join the tables of `path` before the join `index` of `select`."""
    new_names = {name.casefold() for step in path for name in step.target.columns}
    for column in list(select.find_all(exp.Column)):
        if column.name.casefold() in new_names and not column.table:  # It would become ambiguous.
            sources = [match.source for match in scopes.find_columns(column) or ()]
            if (
                len(sources) == 1
                and sources[0].parent_select is select
                and sources[0].alias_or_name
            ):
                set_qualifier(column, sources[0])
    joins = list(select.args.get("joins") or ())
    for position, step in enumerate(path, index):
        target = step.target.table
        table: Any = exp.to_table(target.sql_name, dialect=target.adapter.dialect)
        if alias := aliases.get(target.record.pk):
            table = table.as_(alias, table=True)
        joins.insert(position, exp.Join(this=table, on=build_condition(step, aliases)))
    select.set("joins", joins)


def join_column_owner(column: Any, name: str, path: list[JoinStep], scopes: NameScopes) -> None:
    """Make `column` the column `name` of the last table of `path`, and join that table."""
    select, owner = column.parent_select, path[-1].target
    items = get_from_items(select)
    aliases, owner_name = get_aliases(list_tables(items, scopes)), owner.table.record.name
    used_names = {owner_name.casefold(), *(item.alias_or_name.casefold() for item in items)}
    if column.table and column.table.casefold() not in used_names:
        aliases[owner.table.record.pk] = owner_name = column.table
    insert_joins(select, len(items) - 1, path, aliases, scopes)
    set_column(column, owner, owner_name, name)


def plan_join_replacement(
    equality: Any, scopes: NameScopes, user_policy: UserDataPolicy
) -> Correction | None:
    """Plan to replace `equality`, in an ON clause, by the known path to that clause's table."""
    join, select = equality.find_ancestor(exp.Join, exp.Select), equality.parent_select
    if not (isinstance(equality, exp.EQ) and isinstance(join, exp.Join) and join.parent is select):
        return None
    index = join.index or 0
    earlier_tables = list_tables(get_from_items(select)[: index + 1], scopes)
    target = scopes.policies.get(id(join.this))
    paths = find_join_paths(user_policy, earlier_tables.values())
    if not (target and (path := paths.get(target.table.record.pk))):
        return None
    all_aliases = get_aliases(list_tables(get_from_items(select), scopes))
    if any(step.target.table.record.pk in all_aliases for step in path[:-1]):
        return None
    aliases = get_aliases(earlier_tables) | {target.table.record.pk: join.this.alias_or_name}

    def replace_join() -> None:
        insert_joins(select, index, path[:-1], aliases, scopes)
        equality.replace(build_condition(path[-1], aliases))

    return replace_join


def get_compared_columns(test: Any) -> tuple[Any, Any] | None:
    """Return the `a` and `b` of `a = b` or `a IN (SELECT b ...)`, if both are columns."""
    other = test.expression if isinstance(test, exp.EQ) else None
    if isinstance(test, exp.In) and (query := test.args.get("query")):
        other = next(iter(query.this.selects), None) if isinstance(query.this, exp.Select) else None
    is_pair = isinstance(test.this, exp.Column) and isinstance(other, exp.Column)
    return (test.this, other) if is_pair else None


def find_intended_table(column: Any, scopes: NameScopes) -> tuple[str, TablePolicy] | None:
    """Return the alias and policy of the table that `column`, which may not exist, belongs to."""
    own_tables = list_tables(get_from_items(column.parent_select), scopes)
    if column.parent is column.parent_select and len(own_tables) == 1:
        return own_tables.popitem()  # The output of a subquery.
    if resolved := scopes.resolve_column(column):
        return resolved.table.alias_or_name, resolved.policy
    for select in scopes.iter_selects(column):
        for alias, policy in list_tables(get_from_items(select), scopes).items():
            if column.table.casefold() in ("", alias.casefold()):
                return alias, policy
    return None


def plan_key_replacement(
    test: Any, scopes: NameScopes, user_policy: UserDataPolicy, step: JoinStep | None = None
) -> Correction | None:
    """Plan to make `test` compare the keys of `step`, or else those that join its two tables."""
    columns = get_compared_columns(test)
    tables = [find_intended_table(column, scopes) for column in columns or ()]
    if not (columns and (left := tables[0]) and (right := tables[1])):
        return None
    target_id = right[1].table.record.pk
    steps = [step] if step else find_join_paths(user_policy, [left[1]]).get(target_id, [])
    if len(steps) != 1 or len(steps[0].keys) != 1:
        return None

    def replace_keys() -> None:
        for column, (alias, policy), name in zip(
            columns, (left, right), steps[0].keys[0], strict=True
        ):
            set_column(column, policy, alias, name)

    return replace_keys
