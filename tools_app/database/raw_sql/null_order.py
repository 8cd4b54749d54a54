"""Sorts NULLs last in both directions, as the structured tools do, so that a top N has values."""

from typing import Any

from sqlglot import exp

from tools_app.database.adapters import Adapter
from tools_app.database.raw_sql.grouping import resolve_key
from tools_app.database.raw_sql.scopes import NameScopes


def sort_nulls_last(tree: Any, scopes: NameScopes, adapter: Adapter) -> None:
    has_outer_join = any(join.side for join in tree.find_all(exp.Join))
    for key in list(tree.find_all(exp.Ordered)):
        owner = key.parent.parent
        if not key.args.get("nulls_first") or not isinstance(owner, exp.Query | exp.Window):
            continue
        value = key.this
        if isinstance(owner, exp.Select) and not owner.is_star:
            value = resolve_key(value, owner, scopes.policies)
        column = scopes.resolve_column(value)
        is_required = column and not (
            column.field.nullable or column.field.storage or has_outer_join
        )
        if is_required or isinstance(value, exp.Count | exp.Rand) or is_null_test(value):
            continue
        if adapter.dialect != "mysql":
            key.set("nulls_first", False)
        elif not (value.is_int or owner.args.get("spec")):  # A RANGE frame allows only one key.
            insert_null_test(key, value)


def is_null_test(node: Any) -> bool:
    return isinstance(node, exp.Is) and isinstance(node.expression, exp.Null)


def insert_null_test(key: Any, value: Any) -> None:
    """Sort by `value IS NULL` before `key`, because MySQL has no NULLS LAST."""
    keys, test = key.parent.expressions, value.is_(exp.null())
    if not any(other.this == test for other in keys):
        test_key = exp.Ordered(this=test, nulls_first=True)
        key.parent.set("expressions", [*keys[: key.index], test_key, *keys[key.index :]])
