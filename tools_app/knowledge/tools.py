from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import Annotated, Literal

from django.utils.text import Truncator
from pydantic import BaseModel, StringConstraints

from tools_app.access.caller import Caller, DataPermission
from tools_app.database.policy import UserDataPolicy
from tools_app.database.table_descriptions import build_table_description
from tools_app.definitions.outputs import Output
from tools_app.definitions.registry import tool
from tools_app.execution.catalog import list_granted_tools
from tools_app.knowledge.index import MAX_QUERY_LENGTH
from tools_app.knowledge.manuals import get_manual_index
from tools_app.knowledge.tables import search_tables
from tools_app.knowledge.tokenizer import tokenize_text
from tools_app.knowledge.tool_selection import search_tools

HitKind = Literal["manual", "table", "tool"]
Query = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_QUERY_LENGTH)
]

MAX_HITS_PER_KIND = 4
MAX_HITS_FOR_SINGLE_KIND = 10
MAX_HIT_LENGTH: dict[HitKind, int] = {"manual": 700, "table": 550, "tool": 150}


class SearchHit(BaseModel):
    kind: HitKind
    source: str
    text: str

    def for_model(self) -> str:
        text = Truncator(" ".join(self.text.split())).chars(MAX_HIT_LENGTH[self.kind])
        return f"{self.kind} [{self.source}] {text}"


class SearchResults(Output):
    hits: list[SearchHit]

    def format_for_model(self) -> str:
        if not self.hits:
            return "Nothing found. Try other words or another language, or tell the user."
        instruction = "Use only what fits the question, and cite its [source]."
        return "\n".join([instruction, *(hit.for_model() for hit in self.hits)])


@tool(read_only=True, time_limit=30, unlisted_parameters=("kind",))
def search_knowledge(caller: Caller, query: Query, kind: HitKind | None = None) -> SearchResults:
    """Search manuals, or find more tables and tools."""
    searchers = {"manual": iter_passage_hits, "table": iter_table_hits, "tool": iter_tool_hits}
    if kind:
        return SearchResults(hits=list(searchers[kind](caller, query, MAX_HITS_FOR_SINGLE_KIND)))
    # Interleave the kinds, so that the top hit of each remains if the reply is truncated.
    hits_by_rank = zip_longest(
        *(search(caller, query, MAX_HITS_PER_KIND) for search in searchers.values())
    )
    return SearchResults(hits=list(filter(None, chain(*hits_by_rank))))


def iter_passage_hits(caller: Caller, query: str, limit: int) -> Iterator[SearchHit]:
    for citation in get_manual_index(caller.user).search_keys(query, limit):
        caller.read_log.permissions.add(DataPermission(f"manual:{citation.manual_id}"))
        yield SearchHit(kind="manual", source=citation.source, text=citation.text)


def iter_table_hits(caller: Caller, query: str, limit: int) -> Iterator[SearchHit]:
    data_policy, query_terms = UserDataPolicy(caller.user), set(tokenize_text(query))
    for policy in search_tables(data_policy, query, limit):
        caller.read_log.permissions.update(policy.get_permissions(policy.columns))
        for relation, target in data_policy.get_joinable_relations(policy).values():
            caller.read_log.permissions.update(target.get_permissions(relation.target_columns))
        description = build_table_description(data_policy, policy)
        # List the columns that match the query first: the text is truncated to MAX_HIT_LENGTH.
        description.columns.sort(
            key=lambda c: query_terms.isdisjoint(tokenize_text(" ".join([c.name, *c.notes])))
        )
        text = description.format_for_model()
        yield SearchHit(kind="table", source=f"{description.source}.{description.table}", text=text)


def iter_tool_hits(caller: Caller, query: str, limit: int) -> Iterator[SearchHit]:
    for granted_tool in search_tools(list_granted_tools(caller), query, limit):
        caller.read_log.permissions.add(DataPermission(f"tool:{granted_tool.spec.name}"))
        yield SearchHit(
            kind="tool",
            source=granted_tool.spec.name,
            text=granted_tool.get_definition()["description"],
        )
