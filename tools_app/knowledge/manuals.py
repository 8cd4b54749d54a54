"""Split manuals into passages that are short enough to quote and to embed, and index them."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple
from uuid import UUID, uuid4

from django.contrib.auth.models import User
from django.db import transaction

from tools_app.access.grants import list_granted_objects
from tools_app.access.provenance import PermissionChecker
from tools_app.json_values import sanitize_text
from tools_app.knowledge.index import INDEX_CACHE_SIZE, IndexEntry, SearchIndex
from tools_app.knowledge.models import Manual, Passage

MAX_PASSAGE_LENGTH = 700
MAX_LOCATION_LENGTH = 150
# Matches a sentence or line with its delimiter, or else MAX_PASSAGE_LENGTH characters.
SENTENCE = re.compile(
    rf".{{1,{MAX_PASSAGE_LENGTH - 2}}}?(?:[.!?]\s|[。！？；\n]|\Z)|.{{1,{MAX_PASSAGE_LENGTH}}}",
    re.S,
)


class Citation(NamedTuple):
    manual_id: int
    source: str
    text: str


def split_passages(text: str) -> Iterator[str]:
    """Yield passages of at most MAX_PASSAGE_LENGTH characters.

    A passage repeats the previous one's last sentence, if that is short enough, to keep the
    context.
    """
    buffer: list[str] = []
    for sentence in SENTENCE.findall(text):
        if sum(map(len, buffer)) + len(sentence) > MAX_PASSAGE_LENGTH:
            yield "".join(buffer).strip()
            buffer = buffer[-1:] if len(buffer[-1] + sentence) <= MAX_PASSAGE_LENGTH // 2 else []
        buffer.append(sentence)
    yield "".join(buffer).strip()


@transaction.atomic
def replace_passages(manual: Manual, file_name: str, sections: list[tuple[str, str]]) -> None:
    """Replace the passages of `manual` with those of `sections`, (location, text) pairs."""
    manual.file_name, manual.revision = sanitize_text(file_name)[:255], uuid4()
    manual.save()
    manual.passages.all().delete()
    Passage.objects.bulk_create(
        Passage(manual=manual, place=sanitize_text(location)[:MAX_LOCATION_LENGTH], text=passage)
        for location, text in sections
        for passage in split_passages(sanitize_text(text))
        if passage
    )


def get_manual_index(user: User) -> SearchIndex:
    return build_manual_index(
        tuple(
            (manual.pk, manual.name, manual.revision)
            for manual in list_granted_objects(Manual, user)
        )
    )


@lru_cache(maxsize=INDEX_CACHE_SIZE)
def build_manual_index(manuals: tuple[tuple[int, str, UUID], ...]) -> SearchIndex:
    names = {pk: name for pk, name, _revision in manuals}
    passages = Passage.objects.filter(manual__in=names).values_list("manual", "place", "text")
    return SearchIndex(
        tuple(build_passage_entry(pk, names[pk], location, text) for pk, location, text in passages)
    )


def build_passage_entry(manual_id: int, name: str, location: str, text: str) -> IndexEntry:
    source = ", ".join(filter(None, [name, location]))
    citation = Citation(manual_id, source, text)
    return IndexEntry(
        key=citation,
        title="",
        body=f"{source} {text}",
        embedding_text=f"{location}\n{text}".strip(),
    )


def build_manual_checker(user: User) -> PermissionChecker:
    origins = {f"manual:{manual.pk}" for manual in list_granted_objects(Manual, user)}
    return lambda permission: permission.origin in origins
