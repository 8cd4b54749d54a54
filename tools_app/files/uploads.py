"""Store and delete uploads, and list the recent ones in the model's prompt."""

from dataclasses import replace
from datetime import timedelta
from pathlib import PurePath
from typing import Any

from django.core.files.base import ContentFile
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from agentplatform.core.db.compiled_queries import CompiledQuery, insert_instance
from audit_app import recording
from audit_app.actions import Action
from templates_app.storage import store_file
from tools_app.access.caller import Caller
from tools_app.definitions.rows import Rows
from tools_app.exceptions import Invalid
from tools_app.execution.results import build_result, format_data_line
from tools_app.files.models import Upload
from tools_app.files.tables import TABLE_SUFFIXES, is_table_file, read_table
from tools_app.files.text_extraction import READERS, extract_text
from tools_app.models import Result, ToolCall

MAX_STORED_ROWS = 1000
RECENT_PERIOD = timedelta(hours=24)
MAX_PROMPT_UPLOADS = 5
MAX_PROMPT_COLUMNS = 30


def truncate_table(table: Rows) -> Rows:
    """Keep MAX_STORED_ROWS rows. As with a query, a tool that needs all rows reruns read_file."""
    total = len(table.rows)
    return replace(
        table, rows=table.rows[:MAX_STORED_ROWS], total=total, truncated=total > MAX_STORED_ROWS
    )


def create_upload(caller: Caller, name: str, content: bytes) -> Upload:
    """Parse and store a file. Raise `Invalid`, storing nothing, if it cannot be read.

    Parsing at upload time reports the error while the user can still correct the file.
    """
    if PurePath(name).suffix.lower() not in (suffixes := [*TABLE_SUFFIXES, *READERS]):
        raise Invalid(_("Unsupported file type. Supported types: %s.") % ", ".join(suffixes))
    table = truncate_table(read_table(name, content)) if is_table_file(name) else None
    if table is None:
        extract_text(name, content)
    with transaction.atomic():
        file = store_file(name, ContentFile(content))
        read_call = ToolCall(tool="read_file", arguments={"file": file.pk})
        result = insert_instance(build_result(caller, read_call, table)) if table else None
        result_summary = summarize_result(result) if result else ""
        summary = f"file={file.pk} {format_data_line([file.name])}{result_summary}"
        upload = Upload.objects.create(file=file, owner=caller.user, result=result, summary=summary)
        recording.record_entry(
            Action.FILE_UPLOADED,
            caller.actor,
            upload,
            row_count=result.total if result else None,
            details={"size": file.size, "result": upload.result_id},
        )
    return upload


@transaction.atomic
def delete_upload(caller: Caller, file_id: str) -> None:
    """Delete an upload and its results. Keep the StoredFile, which an email may have attached."""
    upload = Upload.objects.get(pk=file_id, owner=caller.user)
    recording.record_entry(Action.RECORD_DELETED, caller.actor, upload)
    # Also delete results read by file name: a refetch would return the rows of an older file with
    # that name.
    by_name = Q(recipe__tool="read_file", recipe__arguments__file=upload.file.name)
    Result.objects.filter(Q(pk=upload.result_id) | by_name, owner=caller.user).delete()
    upload.delete()


def summarize_result(result: Result) -> str:
    columns = result.columns[:MAX_PROMPT_COLUMNS] + ["…"] * (
        len(result.columns) > MAX_PROMPT_COLUMNS
    )
    notes = f" notes={format_data_line(result.notes[:3])}" if result.notes else ""
    return f" result={result.pk} rows={result.total} columns={format_data_line(columns)}{notes}"


@CompiledQuery
def query_recent_summaries(user_id: Any, since: Any) -> QuerySet[Upload, tuple[str]]:
    uploads = Upload.objects.filter(owner=user_id, created_at__gte=since).order_by("-created_at")
    return uploads.values_list("summary")[:MAX_PROMPT_UPLOADS]


def build_upload_prompt(caller: Caller) -> str:
    lines = [
        line for (line,) in query_recent_summaries(caller.user.pk, timezone.now() - RECENT_PERIOD)
    ]
    if lines and caller.prompt_request:
        caller.prompt_request.available_inputs |= {"file", "result"}
    heading = (
        "Files that the user uploaded, newest first. Pass a result id straight to other tools."
    )
    return "\n".join([heading, "<data>", *lines, "</data>"]) if lines else ""
