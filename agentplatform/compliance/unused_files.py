"""Delete unreferenced StoredFile rows and their blobs."""

import re
from datetime import timedelta
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from agentplatform.core import tasks
from templates_app.models import StoredFile, Version
from templates_app.storage import delete_files
from tools_app.models import ToolCall

# A tool stores its file before the ToolCall row references it, so new files are exempt.
GRACE_PERIOD = timedelta(hours=1)


def delete_unused_files() -> None:
    unreferenced = exclude_referenced_files(
        StoredFile.objects.filter(created_at__lt=timezone.now() - GRACE_PERIOD)
    )
    paths = dict(unreferenced.values_list("pk", "content"))
    for pk in paths.keys() - get_file_ids_in_json() if paths else ():
        with tasks.isolate_failure(pk):
            if not tasks.shutdown_event.is_set():
                delete_files(unreferenced.filter(pk=pk), paths[pk])


def exclude_referenced_files(files: QuerySet[StoredFile]) -> QuerySet[StoredFile]:
    """Exclude the `files` that any foreign key references, including those of a site's own apps."""
    relations: Any = StoredFile._meta.get_fields(include_hidden=True)
    for relation in relations:
        if relation.auto_created and (relation.one_to_many or relation.one_to_one):
            referencing_rows = relation.related_model._base_manager.filter(
                **{relation.field.name: OuterRef("pk")}
            )
            files = files.filter(~Exists(referencing_rows))
    return files


def get_file_ids_in_json() -> set[str]:
    """Return the file ids in Version.content, and every id-like string in ToolCall.effect."""
    file_ids = set(Version.objects.values_list("content__file", flat=True))
    effects = ToolCall.objects.filter(effect__isnull=False).values_list("effect", flat=True)
    for effect in effects.iterator():
        file_ids.update(re.findall(r"\bf[a-z0-9]{11}\b", str(effect)))
    return file_ids
