"""Request and store embeddings, with a cooldown after the embedding server fails."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Protocol

lazy import numpy as np
lazy from numpy import ndarray

from tools_app.knowledge.models import Vector

logger = logging.getLogger(__name__)

MAX_CHARACTERS = 1000
MIN_CHARACTERS = 125
QUERY_TIMEOUT_SECONDS = 2
BATCH_TIMEOUT_SECONDS = 60
BATCH_SIZE = 10
COOLDOWN_SECONDS = 30
MAX_KEYS_PER_QUERY = 500


class EmbeddingError(Exception):
    pass


class TextRejectedError(EmbeddingError):
    """The embedding server is available but rejected these texts."""


class Embedder(Protocol):
    """An embedding model. It is hashable, and equal instances must return the same vectors."""

    @property
    def name(self) -> str: ...

    def embed_texts(self, texts: Sequence[str], timeout_seconds: float) -> list[list[float]]:
        """Return one vector for each text, or raise `EmbeddingError`."""

    def __hash__(self) -> int: ...


# The llm app appends a function that returns the configured embedder, or None.
embedder_finders: list[Callable[[], Embedder | None]] = []

_cooldown_until: dict[Embedder, float] = {}


def get_available_embedder() -> Embedder | None:
    """Return the configured embedder, or None if there is none or it is in cooldown.

    The cooldown prevents an outage from delaying every search.
    """
    embedder = next(filter(None, (find() for find in embedder_finders)), None)
    return embedder if embedder and _cooldown_until.get(embedder, 0) <= time.monotonic() else None


def compute_unit_vectors(
    embedder: Embedder, texts: Sequence[str], timeout_seconds: float
) -> ndarray:
    try:
        matrix = np.array(
            embed_with_truncation(embedder, texts, timeout_seconds, MAX_CHARACTERS), "<f4"
        )
        norms = np.linalg.norm(matrix, axis=1, keepdims=True)
        if len(matrix) != len(texts) or not (np.isfinite(norms) & (norms > 0)).all():
            raise EmbeddingError("Expected one finite, non-zero vector for each text.")
    except (EmbeddingError, ValueError, TypeError) as error:
        logger.warning("The embedding model failed; falling back to keyword search: %s", error)
        _cooldown_until[embedder] = time.monotonic() + COOLDOWN_SECONDS
        raise EmbeddingError from error
    return matrix / norms


def embed_with_truncation(
    embedder: Embedder, texts: Sequence[str], timeout_seconds: float, max_length: int
) -> list[list[float]]:
    """Embed `texts` truncated to `max_length`, halving it each time the server rejects them.

    Some servers reject a text that exceeds the model's input limit instead of truncating it.
    """
    try:
        return embedder.embed_texts([text[:max_length] for text in texts], timeout_seconds)
    except TextRejectedError:
        if max_length <= MIN_CHARACTERS:
            raise
        return embed_with_truncation(embedder, texts, timeout_seconds, max_length // 2)


@lru_cache(maxsize=256)
def embed_query(embedder: Embedder, query: str) -> ndarray:
    return compute_unit_vectors(embedder, [query], QUERY_TIMEOUT_SECONDS)[0]


def compute_digest(embedder: Embedder, text: str) -> str:
    return hashlib.sha256(f"{embedder.name}\n{text}".encode(errors="replace")).hexdigest()


def load_vectors(embedder: Embedder, texts: Sequence[str]) -> dict[str, ndarray]:
    texts_by_digest = {compute_digest(embedder, text): text for text in texts}
    return {
        texts_by_digest[digest]: np.frombuffer(data, "<f4")
        for digests in split_into_batches(list(texts_by_digest), MAX_KEYS_PER_QUERY)
        for digest, data in Vector.objects.filter(pk__in=digests).values_list()
    }


def store_vectors(embedder: Embedder, texts: Sequence[str]) -> None:
    matrix = compute_unit_vectors(embedder, texts, BATCH_TIMEOUT_SECONDS)
    Vector.objects.bulk_create(
        (
            Vector(compute_digest(embedder, text), row.tobytes())
            for text, row in zip(texts, matrix, strict=True)
        ),
        ignore_conflicts=True,
    )


def split_into_batches(items: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (items[start : start + size] for start in range(0, len(items), size))
