"""The search index used for tables, tools and manuals.

Each index contains only what one set of permissions may read. Filtering the results of a shared
index would leak: hidden text would affect the scores through inverse document frequency.
"""

import threading
from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

lazy from numpy import ndarray

from tools_app.knowledge import embeddings
from tools_app.knowledge.embeddings import Embedder, EmbeddingError
lazy from tools_app.knowledge.ranking import KeywordScorer, LinkGraph, SemanticScorer

MAX_QUERY_LENGTH = 2000
INDEX_CACHE_SIZE = 32

vectors_missing = threading.Event()  # Set when a search finds an entry with no stored vector.


class IndexEntry(NamedTuple):
    key: Any
    title: str
    body: str
    embedding_text: str
    links: tuple[Hashable, ...] = ()  # Keys of related entries, such as joined tables.
    group: str = ""  # A match boosts the other matches in its group, such as one data source.


class SearchIndex:
    """Hybrid keyword and embedding search over `entries`.

    The scorers are built on first use, which defers importing `ranking` and numpy, a slow import.
    """

    def __init__(self, entries: tuple[IndexEntry, ...], semantic_weight: float = 0.2) -> None:
        self.entries, self.semantic_weight = entries, semantic_weight
        self.semantic_scorer_cache: dict[tuple[str, int], SemanticScorer] = {}

    @cached_property
    def keyword_scorer(self) -> KeywordScorer:
        return KeywordScorer([(entry.title, entry.body) for entry in self.entries])

    @cached_property
    def link_graph(self) -> LinkGraph:
        index_by_key = {entry.key: index for index, entry in enumerate(self.entries)}
        pairs = [
            (index_by_key[entry.key], index_by_key[key])
            for entry in self.entries
            for key in entry.links
        ]
        return LinkGraph(pairs, [entry.group for entry in self.entries])

    def get_semantic_scorer(self, embedder: Embedder, dimensions: int) -> SemanticScorer:
        if cached := self.semantic_scorer_cache.get((embedder.name, dimensions)):
            return cached
        stored = embeddings.load_vectors(embedder, [entry.embedding_text for entry in self.entries])
        scorer = SemanticScorer(
            [stored.get(entry.embedding_text) for entry in self.entries], dimensions
        )
        if len(scorer.entry_indexes) == len(self.entries):
            self.semantic_scorer_cache = {(embedder.name, dimensions): scorer}
        else:
            vectors_missing.set()
        return scorer

    def compute_scores(self, query: str) -> ndarray:
        scores = self.keyword_scorer.compute_scores(query)
        if embedder := embeddings.get_available_embedder():
            with suppress(EmbeddingError):
                vector = embeddings.embed_query(embedder, query)
                similarity = self.get_semantic_scorer(embedder, len(vector)).compute_scores(vector)
                scores = scores + self.semantic_weight * similarity
        return self.link_graph.propagate_scores(scores)

    def search_keys(self, query: str, limit: int) -> list[Any]:
        """Return the keys of up to `limit` matches, best first. This can take seconds."""
        if not (self.entries and query.strip()):
            return []
        scores = self.compute_scores(query[:MAX_QUERY_LENGTH])
        top_indexes = (-scores).argsort(kind="stable")[:limit]
        return [self.entries[index].key for index in top_indexes if scores[index] > 0]


# The cache key is the full content, so users with the same permissions share an index and a cached
# index is never stale.
get_search_index = lru_cache(maxsize=INDEX_CACHE_SIZE)(SearchIndex)
