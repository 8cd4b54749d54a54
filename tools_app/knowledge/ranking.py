"""Search scoring: BM25 keywords, embedding similarity, and boosts from related entries."""

import logging
from collections.abc import Sequence

import bm25s
import numpy as np

from tools_app.knowledge.tokenizer import tokenize_text

logging.getLogger("bm25s").setLevel(logging.WARNING)  # bm25s sets its own logger to DEBUG.

TITLE_REPEATS = 3
# Scores are divided by at least this, so that a weak, probably accidental best match is not
# normalized to 1.
MIN_NORMALIZATION_SCORE = 16
LINK_WEIGHT = 0.5
GROUP_WEIGHT = 0.25


class KeywordScorer:
    def __init__(self, documents: Sequence[tuple[str, str]]) -> None:
        """Index `documents`, a sequence of (title, body) pairs."""
        # The empty term keeps the average document length above zero when there are no words.
        corpus = [
            ["", *tokenize_text(title) * TITLE_REPEATS, *tokenize_text(body)]
            for title, body in documents
        ]
        self.bm25 = bm25s.BM25()
        self.bm25.index(corpus, show_progress=False)

    def compute_scores(self, query: str) -> np.ndarray:
        token_ids = self.bm25.get_tokens_ids(list(dict.fromkeys(tokenize_text(query))))
        scores = self.bm25.get_scores_from_ids(token_ids)
        return scores / max(scores.max(), MIN_NORMALIZATION_SCORE)


class SemanticScorer:
    def __init__(self, vectors: Sequence[np.ndarray | None], dimensions: int) -> None:
        """Index `vectors`. An entry with no usable vector scores 0, so only keywords rank it."""
        usable = {
            index: vector
            for index, vector in enumerate(vectors)
            if vector is not None and len(vector) == dimensions
        }
        self.entry_count, self.entry_indexes = len(vectors), list(usable)
        self.matrix = np.array(list(usable.values())).reshape(-1, dimensions)

    def compute_scores(self, query_vector: np.ndarray) -> np.ndarray:
        """Return the z-score of each entry's cosine similarity, with negative values set to 0."""
        scores = np.zeros(self.entry_count)
        if self.entry_indexes:
            # Standardize, because the range of similarities differs between models.
            similarity = self.matrix @ query_vector
            z_scores = (
                (similarity - similarity.mean()) / similarity.std()
                if similarity.std()
                else np.ones(len(similarity))
            )
            scores[self.entry_indexes] = z_scores.clip(0)
        return scores


class LinkGraph:
    """Boosts entries related to a match: a question names its tables but not the join tables."""

    def __init__(self, pairs: Sequence[tuple[int, int]], groups: Sequence[str]) -> None:
        self.pairs = np.array([*pairs, *(pair[::-1] for pair in pairs)], int).reshape(-1, 2).T
        self.groups = np.unique(groups, return_inverse=True)[1]

    def propagate_scores(self, scores: np.ndarray) -> np.ndarray:
        max_linked_score, max_group_score = np.zeros((2, len(scores)))
        np.maximum.at(max_linked_score, self.pairs[0], scores[self.pairs[1]])
        np.maximum.at(max_group_score, self.groups, scores)
        scores = scores + LINK_WEIGHT * max_linked_score
        return scores + GROUP_WEIGHT * max_group_score[self.groups] * (scores > 0)
