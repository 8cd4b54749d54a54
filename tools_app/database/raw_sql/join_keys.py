"""Rejects a join that contradicts the declared keys, such as `teacher.id = lessons.course_id`.

Such a join returns plausible rows, because both columns hold small integers.
"""

from typing import Any

from django.utils.translation import gettext as _
from sqlglot import exp

from tools_app.database.join_paths import JoinStep, build_join_graph, format_join_condition
from tools_app.database.policy import UserDataPolicy
from tools_app.database.raw_sql import corrections
from tools_app.database.raw_sql.corrections import CorrectableError
from tools_app.database.raw_sql.scopes import NameScopes, ResolvedColumn
from tools_app.database.table_policy import TablePolicy

MAX_KEY_DEPTH = 5


def reject_mismatched_keys(tree: Any, scopes: NameScopes, user_policy: UserDataPolicy) -> None:
    for test in tree.find_all(exp.EQ, exp.In):
        if not (nodes := corrections.get_compared_columns(test)):
            continue
        left, right = map(scopes.resolve_column, nodes)
        definitions = list(map(scopes.get_definition, nodes))
        if isinstance(test, exp.In) and left and definitions[0] is definitions[1]:
            reject_outer_output(test, scopes, user_policy)
        if not (left and right) or left.policy.table is right.policy.table:
            continue
        left_keys, right_keys = (
            find_referenced_keys(side.policy, side.field.name, user_policy)
            for side in (left, right)
        )
        if not (left_keys and right_keys) or left_keys & right_keys:
            continue
        # With no known join between the two tables, this one may be on a key that is undeclared.
        written = " = ".join(node.sql() for node in nodes)
        if steps := list_direct_joins(left, right, user_policy):
            aliases = {s.policy.table.record.pk: s.table.alias_or_name for s in (left, right)}
            conditions = " / ".join(format_join_condition(step, aliases) for step in steps)
            message = _("%(written)s compares different keys. Replace it with: %(conditions)s.")
            raise CorrectableError(
                message % {"written": written, "conditions": conditions},
                test,
                corrections.plan_key_replacement(test, scopes, user_policy, steps[0]),
            )
        if bridge := find_bridge_table(left.policy, right.policy, user_policy):
            message = _("%(written)s compares different keys. Join through %(table)s.")
            raise CorrectableError(
                message % {"written": written, "table": bridge.table.label},
                test,
                corrections.plan_join_replacement(test, scopes, user_policy),
            )


def reject_outer_output(test: Any, scopes: NameScopes, user_policy: UserDataPolicy) -> None:
    """`id IN (SELECT id FROM t)` is always true if `t` has no `id`."""
    message = _("%s compares a column with itself, because the subquery’s table lacks it.")
    correction = corrections.plan_key_replacement(test, scopes, user_policy)
    raise CorrectableError(message % test.sql()[:200], test, correction)


def list_direct_joins(
    left: ResolvedColumn, right: ResolvedColumn, user_policy: UserDataPolicy
) -> list[JoinStep]:
    """Return the declared joins, or else those that keep one side and reference the same key."""
    steps = build_join_graph(user_policy.get_all_policies()).get(left.policy.table.record.pk, [])
    if declared := [s for s in steps if s.target.table.record == right.policy.table.record]:
        return declared
    pairs = [(name, right.field.name) for name in left.policy.columns]
    pairs += ((left.field.name, name) for name in right.policy.columns)
    return [
        JoinStep(left.policy, right.policy, ((left_name, right_name),))
        for left_name, right_name in pairs
        if find_referenced_keys(left.policy, left_name, user_policy)
        & find_referenced_keys(right.policy, right_name, user_policy)
    ]


def find_bridge_table(
    left: TablePolicy, right: TablePolicy, user_policy: UserDataPolicy
) -> TablePolicy | None:
    """Return a table that references both `left` and `right`."""
    graph = build_join_graph(user_policy.get_all_policies())
    for step in graph.get(left.table.record.pk, ()):
        relations = user_policy.get_joinable_relations(step.target).values()
        if {left.table.record, right.table.record} <= {t.table.record for _r, t in relations}:
            return step.target
    return None


def find_referenced_keys(
    table: TablePolicy, column: str, user_policy: UserDataPolicy
) -> set[tuple[int, str]]:
    """Return each key that `column` of `table` is or leads to, as (table id, column name)."""
    keys: set[tuple[int, str]] = set()
    pending = [(table, column)]
    for _depth in range(MAX_KEY_DEPTH):
        keys |= {(policy.table.record.pk, name) for policy, name in pending}
        pending = [
            (target, relation.target_columns[relation.columns.index(name)])
            for policy, name in pending
            for relation, target in user_policy.get_joinable_relations(policy).values()
            if name in relation.columns
        ]
    return keys if len(keys) > 1 or table.primary_key == [column] else set()
