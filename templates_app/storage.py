"""Content-addressed file storage: StoredFile rows with identical content share one blob."""

import hashlib
import mimetypes

from django.conf import settings
from django.core.files import File
from django.core.files.storage import default_storage
from django.db import transaction
from django.db.models import QuerySet
lazy from botocore.exceptions import BotoCoreError, ClientError

from templates_app.models import StoredFile


def store_file(name: str, content: File) -> StoredFile:
    digest = hashlib.sha256()
    for chunk in content.chunks():
        digest.update(chunk)
    path = digest.hexdigest()
    content_type, compression = mimetypes.guess_type(name)
    # Create the row before writing the blob: once the row exists, delete_files keeps the blob.
    with transaction.atomic():
        lock_blob_rows(path)
        file = StoredFile.objects.create(
            name=" ".join(name.split()),
            content_type=content_type
            if content_type and not compression
            else "application/octet-stream",
            size=content.size,
            content=path,
        )
    if not default_storage.exists(path) or default_storage.size(path) != content.size:
        file.content = default_storage.save(path, content)
        file.save(update_fields=["content"])
    return file


@transaction.atomic
def delete_files(files: QuerySet[StoredFile], path: str) -> None:
    """Delete the `files` whose blob is `path`, and the blob too if no other row references it."""
    lock_blob_rows(path)
    deleted_count, _counts_by_model = files.filter(content=path).delete()
    # If no row was deleted, no lock may be held, and a concurrent store_file could be writing this
    # blob.
    if deleted_count and not StoredFile.objects.filter(content=path).exists():
        default_storage.delete(path)  # Before the commit, so that a failure is retried later.


def lock_blob_rows(path: str) -> None:
    rows = StoredFile.objects.filter(content=path).order_by("pk")
    list(rows.select_for_update(no_key=True).values_list("pk"))


def get_storage_exceptions(*others: type[Exception]) -> tuple[type[Exception], ...]:
    """Return `others` and the S3 outage exceptions. botocore comes only with the s3 extra."""
    return (BotoCoreError, ClientError, *others) if settings.STORAGE_URL else others
