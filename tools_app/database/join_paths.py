"""Finds how tables join, using only the relations that the user may follow."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable
from functools import lru_cache
from itertools import combinations
from operator import itemgetter
from typing import NamedTuple

from tools_app.database.name_stems import get_stems
from tools_app.database.policy import UserDataPolicy
from tools_app.database.table_policy import TablePolicy

MAX_PATH_LENGTH = 3
MAX_TABLES_SHARING_KEY = 10
# Matches the stems of `custid`, `order_no` and `city_name`, but not of `paid` or `name`.
KEY_NAME_PATTERN = re.compile(r"(?<!pa)(?<!val)(?<!vo)(?<!\bb)id$| (?:cod|nam|key|no|number)$")


class JoinStep(NamedTuple):
    origin: TablePolicy
    target: TablePolicy
    keys: tuple[tuple[str, str], ...]  # (column of `origin`, column of `target`)


type JoinGraph = dict[int, list[JoinStep]]


@lru_cache(maxsize=32)
def build_join_graph(policies: tuple[TablePolicy, ...]) -> JoinGraph:
    """Return the joins from each table, by its id, in both directions of each relation."""
    user_policy = UserDataPolicy.from_policies(policies)
    graph: defaultdict[int, list[JoinStep]] = defaultdict(list)
    for policy in policies:
        positions = {name: index for index, name in enumerate(policy.columns)}
        relations = user_policy.get_joinable_relations(policy).values()
        for relation, target in sorted(relations, key=lambda item: positions[item[0].columns[0]]):
            keys = tuple(zip(relation.columns, relation.target_columns, strict=True))
            add_join(graph, JoinStep(policy, target, keys))
    return dict(graph)


def add_join(graph: defaultdict[int, list[JoinStep]], step: JoinStep) -> None:
    graph[step.origin.table.record.pk].append(step)
    reversed_keys = tuple((right, left) for left, right in step.keys)
    graph[step.target.table.record.pk].append(JoinStep(step.target, step.origin, reversed_keys))


@lru_cache(maxsize=32)
def build_advice_graph(policies: tuple[TablePolicy, ...]) -> JoinGraph:
    """Add joins guessed from column names, for tables with no relation, as in most warehouses."""
    declared = build_join_graph(policies)
    graph = defaultdict(list, {table_id: list(steps) for table_id, steps in declared.items()})
    # Under each name, such as `customer_id`, are `orders.customer_id` and `customers.id`.
    columns_by_name = defaultdict(list)
    for policy in policies:
        table_stems = get_stems(policy.table.record.name)
        for name in policy.columns:
            stems = get_stems(name)
            stems = table_stems + stems if stems == ["id"] else stems
            if KEY_NAME_PATTERN.search(" ".join(stems)) and policy.can_join_on([name]):
                is_owner = stems[:-1] == table_stems or policy.primary_key == [name]
                columns_by_name[policy.table.source, *stems].append((policy, name, is_owner))
    guesses = []
    for columns in columns_by_name.values():
        owners = [column for column in columns if column[2]]
        if len(owners) == 1:
            guesses += [(0, owners[0], column) for column in columns]
        elif len(columns) <= MAX_TABLES_SHARING_KEY:
            guesses += [(1, *pair) for pair in combinations(columns, 2)]
    for _rank, (left, left_name, _), (right, right_name, _) in sorted(guesses, key=itemgetter(0)):
        is_declared = left.table.record.pk in declared and right.table.record.pk in declared
        if left is not right and not is_declared:
            add_join(graph, JoinStep(left, right, ((left_name, right_name),)))
    return dict(graph)


def find_join_paths(
    user_policy: UserDataPolicy, origins: Iterable[TablePolicy]
) -> dict[int, list[JoinStep]]:
    """Return the shortest path from any of `origins` to each table nearby, by its id."""
    graph = build_advice_graph(user_policy.get_all_policies())
    paths: dict[int, list[JoinStep]] = {origin.table.record.pk: [] for origin in origins}
    queue = deque(paths)
    while queue:
        table_id = queue.popleft()
        for step in graph.get(table_id, ()) if len(paths[table_id]) < MAX_PATH_LENGTH else ():
            if (target_id := step.target.table.record.pk) not in paths:
                paths[target_id] = [*paths[table_id], step]
                queue.append(target_id)
    return paths


def format_join_condition(step: JoinStep, aliases: dict[int, str]) -> str:
    """`aliases` has the query's table aliases, by table id."""

    def format_column(policy: TablePolicy, column: str) -> str:
        table = policy.table
        return table.adapter.format_name(aliases.get(table.record.pk, table.record.name), column)

    return " AND ".join(
        f"{format_column(step.origin, left)} = {format_column(step.target, right)}"
        for left, right in step.keys
    )


def format_join_path(path: list[JoinStep], aliases: dict[int, str]) -> str:
    return " ".join(
        f"JOIN {step.target.table.sql_name} ON {format_join_condition(step, aliases)}"
        for step in path
    )
