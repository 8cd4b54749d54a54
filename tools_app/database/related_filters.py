"""`visible(relation)` in a row filter: a live reference to the role's filter on a related table."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from django.utils.translation import gettext as _
from sqlglot import exp

from tools_app.database.dictionary import TableInfo
from tools_app.database.filter_syntax import (
    Path,
    check_length,
    check_relation_count,
    format_path,
    get_column_path,
    make_syntax_error,
    parse_row_filter,
    prefix_columns,
)
from tools_app.database.row_filters import compile_row_filter, follow_path
from tools_app.exceptions import Invalid

FUNCTION_NAME = "visible"

# Maps a table id to one role's row filter: "" if it has none, and None if it cannot read the table.
type FilterLookup = Callable[[int], str | None]


def validate_row_filter(table: TableInfo, text: str, get_filter: FilterLookup) -> None:
    """Raise `Invalid` unless `text` is a valid row filter for `table`."""
    compile_row_filter(table, expand_references(table, text, get_filter), None)
    for negation in parse_row_filter(text).find_all(exp.Not):
        if not isinstance(negation.this, exp.In | exp.Is):  # NOT IN and IS NOT are comparisons.
            reject_to_many_links(table, negation)


def reject_to_many_links(table: TableInfo, negation: Any) -> None:
    """`NOT orders.status = 'late'` reads as "has no late order", which no filter can express."""
    for comparison in negation.find_all(exp.Predicate):
        for link, _target in follow_path(table, get_column_path(comparison.this)[:-1]):
            if link.is_to_many:
                raise Invalid(
                    _("NOT cannot be applied to %s, which can have many rows. Use != or NOT IN.")
                    % link.name
                )


def has_references(text: str) -> bool:
    return FUNCTION_NAME in text.lower()


def expand_references(
    table: TableInfo, text: str, get_filter: FilterLookup, outer_table_ids: tuple[int, ...] = ()
) -> str:
    """Replace each `visible(path)` in `text` with the filters of the tables along that path."""
    if not has_references(text):
        return text
    check_relation_count(len(outer_table_ids))
    table_ids, replacements = (*outer_table_ids, table.record.pk), []
    for path in get_reference_paths(text):
        replacements.append(expand_reference(table, path, get_filter, table_ids))
        check_length(sum(map(len, replacements)))
    return substitute_references(text, tuple(replacements)) if replacements else text


def expand_reference(
    table: TableInfo, path: Path, get_filter: FilterLookup, table_ids: tuple[int, ...]
) -> str:
    steps, conditions = follow_path(table, path), []
    for length, (link, target) in enumerate(steps, 1):
        text, is_last = get_filter(link.target_id), length == len(steps)
        if link.target_id in table_ids:
            raise Invalid(_("The row filter of %s would depend on itself.") % target.label)
        if text:
            expanded_text = expand_references(target, text, get_filter, table_ids)
            conditions.append(prefix_columns(path[:length], expanded_text))
        elif is_last and text is None:
            raise Invalid(_("It follows %s, which this role cannot read.") % target.label)
        elif is_last:
            conditions.append(f"{format_path((*path, link.target_columns[0]))} IS NOT NULL")
    return " AND ".join(f"({item})" if conditions[1:] else item for item in conditions)


def find_references(tree: Any) -> list[Any]:
    return [node for node in tree.find_all(exp.Anonymous) if node.name.lower() == FUNCTION_NAME]


@lru_cache(maxsize=1024)
def get_reference_paths(text: str) -> list[Path]:
    references = find_references(parse_row_filter(text))
    for node in references:
        ancestor = node.parent
        while isinstance(ancestor, exp.And | exp.Or | exp.Paren):
            ancestor = ancestor.parent
        if ancestor is not None or len(node.expressions) != 1:
            raise make_syntax_error(ancestor or node)
    return [get_column_path(node.expressions[0]) for node in references]


@lru_cache(maxsize=1024)
def substitute_references(text: str, replacements: tuple[str, ...]) -> str:
    tree = parse_row_filter(text).copy()
    for node, replacement in zip(find_references(tree), replacements, strict=True):
        if node is tree:
            return replacement
        node.replace(exp.paren(parse_row_filter(replacement)))
    return tree.sql()


def format_reference(path: Path) -> str:
    return f"{FUNCTION_NAME}({format_path(path)})"


def derive_row_filter(table: TableInfo, filters: Mapping[int, str]) -> str:
    """Return a filter that follows the filtered tables that `table` references, or "" if none.

    `filters` maps table ids to one role's row filters.
    """
    return " AND ".join(map(format_reference, find_filtered_paths(table, filters)))


def derive_reverse_row_filter(table: TableInfo, filters: Mapping[int, str]) -> str:
    """Return a filter for the rows of `table` that a visible row refers to, or "" if none does."""
    names = {link.name for link in table.reverse_links.values() if filters.get(link.target_id)}
    return " OR ".join(format_reference((name,)) for name in sorted(names))


def find_filtered_paths(table: TableInfo, filters: Mapping[int, str]) -> Iterator[Path]:
    """Yield the shortest relation path to each filtered table, without passing through one."""
    seen, queue = {table.record.pk}, deque[tuple[TableInfo, Path]]([(table, ())])
    while queue and any(filters.values()):
        current_table, path = queue.popleft()
        for name, relation in sorted(current_table.relations.items()):
            if relation.target_id in seen:
                continue
            seen.add(relation.target_id)
            if filters.get(relation.target_id):
                yield (*path, name)
            else:
                queue.append((current_table.get_target(relation), (*path, name)))
