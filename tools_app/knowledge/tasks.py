"""Store a vector for each searchable text, and delete unused vectors."""

from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from django.contrib.auth.models import User

from agentplatform.core import tasks
from tools_app.access.caller import Caller
from tools_app.database.models import DataSource, TableAccessRule
from tools_app.database.policy import UserDataPolicy
from tools_app.execution.catalog import list_granted_tools
from tools_app.knowledge import embeddings
from tools_app.knowledge.embeddings import Embedder, EmbeddingError, split_into_batches
from tools_app.knowledge.index import vectors_missing
from tools_app.knowledge.manuals import get_manual_index
from tools_app.knowledge.models import Manual, ManualGrant, Vector
from tools_app.knowledge.tables import get_table_index
from tools_app.knowledge.tool_selection import get_tool_index
from tools_app.models import ToolGrant

_synced_fingerprint: list[Any] = []


@tasks.task(tasks.Queue("embeddings", max_concurrency=1, poll_seconds=5))
def sync_vectors() -> None:
    if embedder := embeddings.get_available_embedder():
        with suppress(EmbeddingError):  # detect_content_changes() retries.
            replace_vectors(embedder)


@tasks.periodic_task(timedelta(seconds=10))
def detect_content_changes() -> None:
    embedder = embeddings.get_available_embedder()
    if embedder and get_content_fingerprint(embedder) != _synced_fingerprint:
        sync_vectors.enqueue()


@tasks.periodic_task(timedelta(seconds=5), is_per_process=True)
def report_missing_vectors() -> None:
    if vectors_missing.is_set():
        vectors_missing.clear()
        sync_vectors.enqueue()


def get_content_fingerprint(embedder: Embedder) -> list[Any]:
    """Return a value that changes with most edits to the searchable content.

    A search detects the remaining edits and sets `vectors_missing`.
    """
    return [
        embedder.name,
        *(list(model.objects.values_list("revision")) for model in (DataSource, Manual)),
        *(model.objects.count() for model in (TableAccessRule, ManualGrant, ToolGrant)),
    ]


def replace_vectors(embedder: Embedder) -> None:
    _synced_fingerprint.clear()
    fingerprint = get_content_fingerprint(embedder)
    stored_digests = set(Vector.objects.values_list("pk", flat=True))
    searchable_texts, is_complete = collect_searchable_texts()
    required = {embeddings.compute_digest(embedder, text): text for text in searchable_texts}
    missing_texts = sorted(
        (required[digest] for digest in required.keys() - stored_digests), key=len
    )
    for texts in split_into_batches(missing_texts, embeddings.BATCH_SIZE):
        if tasks.shutdown_event.is_set():
            return
        embeddings.store_vectors(embedder, texts)
    unused_digests = stored_digests - required.keys() if is_complete else ()
    for digests in split_into_batches(list(unused_digests), embeddings.MAX_KEYS_PER_QUERY):
        Vector.objects.filter(pk__in=digests).delete()
    _synced_fingerprint[:] = fingerprint


def collect_searchable_texts() -> tuple[set[str], bool]:
    """Return the texts that any user may search, and whether every user's indexes were built."""
    texts: set[str] = set()
    failed_users: list[User] = []
    for user in get_one_user_per_role_set():
        with tasks.isolate_failure(user, on_error=partial(failed_users.append, user)):
            indexes = (
                get_manual_index(user),
                get_table_index(UserDataPolicy(user).get_all_policies()),
                get_tool_index(list_granted_tools(Caller(user, ""))),
            )
            texts.update(entry.embedding_text for index in indexes for entry in index.entries)
    return texts, not failed_users


def get_one_user_per_role_set() -> list[User]:
    roles_by_user = defaultdict(set)
    for user_id, role_id in User.objects.filter(is_active=True).values_list("pk", "groups"):
        roles_by_user[user_id].add(role_id)
    user_by_role_set = {frozenset(role_ids): user_id for user_id, role_ids in roles_by_user.items()}
    return list(User.objects.filter(pk__in=user_by_role_set.values()))
