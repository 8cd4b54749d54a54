"""Index the data dictionary, limited to the tables, columns and joins that a user may read."""

from collections import defaultdict
from functools import lru_cache

from tools_app.database.aggregates import get_usable_metrics
from tools_app.database.policy import UserDataPolicy
from tools_app.database.table_policy import TablePolicy
from tools_app.knowledge.index import INDEX_CACHE_SIZE, IndexEntry, SearchIndex, get_search_index
from tools_app.knowledge.tokenizer import humanize_identifier

# A column name that occurs in more tables than this, such as `tenant_id`, does not imply a join.
MAX_TABLES_PER_JOIN_KEY = 8
# Embedding models handle lists of identifiers worse than prose, so keyword matches, if any,
# dominate.
SEMANTIC_WEIGHT = 0.05


def search_tables(data_policy: UserDataPolicy, question: str, limit: int) -> list[TablePolicy]:
    table_ids = get_table_index(data_policy.get_all_policies()).search_keys(question, limit)
    return list(filter(None, map(data_policy.get_policy_by_id, table_ids)))


@lru_cache(maxsize=INDEX_CACHE_SIZE)
def get_table_index(policies: tuple[TablePolicy, ...]) -> SearchIndex:
    data_policy, inferred_joins = UserDataPolicy.from_policies(policies), infer_joins(policies)
    entries = tuple(
        build_table_entry(data_policy, policy, inferred_joins[policy]) for policy in policies
    )
    return get_search_index(entries, SEMANTIC_WEIGHT)


def build_table_entry(
    data_policy: UserDataPolicy, policy: TablePolicy, inferred_joins: set[int]
) -> IndexEntry:
    table, source, columns = policy.table.record, policy.table.source, policy.columns.values()
    description = table.description or table.comment
    body = [source.name, source.description, table.schema, description]
    for column in columns:
        body += [column.name, column.description, *column.synonyms]
        body += (name for name, _codes in column.meanings)
    body += (
        f"{name} {meaning}" for name, meaning in get_usable_metrics(data_policy, policy).items()
    )
    joins = {
        relation.target_id
        for relation, _target in data_policy.get_joinable_relations(policy).values()
    }
    heading = " ".join(filter(None, [humanize_identifier(table.name), table.synonyms, description]))
    column_names = ", ".join(humanize_identifier(column.name) for column in columns)
    return IndexEntry(
        key=table.pk,
        title=f"{table.name} {table.synonyms}",
        body=" ".join(body),
        embedding_text=f"{heading}: {column_names}",
        links=tuple(sorted((joins | inferred_joins) - {table.pk})),
        group=source.name,
    )


def infer_joins(policies: tuple[TablePolicy, ...]) -> dict[TablePolicy, set[int]]:
    """Return, for each table, the ids of the tables that share a key-like column name with it.

    Many databases declare no foreign keys but use the same column name on both sides of a join.
    """
    tables_by_column = defaultdict(list)
    for policy in policies:
        for name in map(str.casefold, policy.columns):
            if name.endswith(("id", "code", "key", "no")) and name not in ("id", "code"):
                tables_by_column[policy.table.source.pk, name].append(policy)
    joins: dict[TablePolicy, set[int]] = defaultdict(set)
    for tables in tables_by_column.values():
        for policy in tables if len(tables) <= MAX_TABLES_PER_JOIN_KEY else ():
            joins[policy].update(other.table.record.pk for other in tables)
    return joins
