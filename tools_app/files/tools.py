import csv
import re
from decimal import Decimal
from io import BytesIO, StringIO
from math import ceil
from pathlib import PurePath
from typing import Annotated

from django.core.files.base import ContentFile
from django.utils.translation import gettext as _
from pydantic import Field

from tools_app.access.caller import Caller
from tools_app.definitions.argument_types import PositiveInteger
from tools_app.definitions.outputs import FileLink
from tools_app.definitions.registry import tool
from tools_app.definitions.rows import Rows
from tools_app.documents.spreadsheets import write_csv
from tools_app.documents.tools import build_file_name
from tools_app.exceptions import Invalid
from tools_app.files.ownership import get_user_file
from tools_app.files.tables import is_table_file, read_table
from tools_app.files.text_extraction import extract_text
from tools_app.files.uploads import build_upload_prompt, truncate_table

PART_LENGTH = 5000  # Fits within the default size limit of a tool reply.
MAX_CONTENT_LENGTH = 100_000
WRITABLE_EXTENSIONS = ("txt", "md", "csv")


@tool(read_only=True, briefing=build_upload_prompt, time_limit=60, needs="file")
def read_file(caller: Caller, file: str, part: PositiveInteger = 1, sheet: str = "") -> Rows | str:
    """Read one of the user's files. A CSV or XLSX gives a result.

    Args:
        file: Its id or name.
        part: Of a long text.
    """
    stored_file = get_user_file(caller, file)
    if is_table_file(stored_file.name):
        if caller.refetch and stored_file.created_at > caller.refetch.as_of:
            raise Invalid(_("A newer file has that name now. Read the file again."))
        table = read_table(stored_file.name, stored_file.read(), sheet)
        return table if caller.refetch else truncate_table(table)

    sections = extract_text(stored_file.name, stored_file.read())
    full_text = "\n\n".join(
        text if location in text.partition("\n")[0] else f"[{location}]\n{text}"
        for location, text in sections
    ).replace("</data", "<\\/data")
    part_count = ceil(len(full_text) / PART_LENGTH)
    if part > part_count:
        raise Invalid(_("part must be at most %d.") % part_count)
    part_text = full_text[(part - 1) * PART_LENGTH : part * PART_LENGTH]
    return f"file={stored_file.pk} part={part} of {part_count}\n<data>\n{part_text}\n</data>"


# read_only because, like an export, it only creates a new file for the user and needs no approval.
@tool(read_only=True, unaudited=("content",))
def write_file(
    caller: Caller,
    name: str,
    content: Annotated[str, Field(min_length=1, max_length=MAX_CONTENT_LENGTH)],
) -> FileLink:
    """Save text as a file. Use .txt, .md or .csv."""
    extension = PurePath(name).suffix.lower().lstrip(".") or "txt"
    if extension not in WRITABLE_EXTENSIONS or re.search(r"[/\\]", name):
        raise Invalid(_("name must have no directory and must end in .txt, .md or .csv."))
    # `content` may contain anything that the model has read, so it inherits all that provenance.
    caller.read_log.inherit_provenance(caller.context_provenance)
    data = escape_csv_formulas(content) if extension == "csv" else content.encode()
    return FileLink.store(build_file_name(PurePath(name).stem, extension), ContentFile(data))


def escape_csv_formulas(text: str) -> bytes:
    header, *rows = csv.reader(StringIO(text, newline=""))
    negative_number, file = re.compile(r"-(0|[1-9][0-9]*)(\.[0-9]+)?"), BytesIO()
    write_csv(
        file,
        header,
        (
            [Decimal(cell) if negative_number.fullmatch(cell) else cell for cell in row]
            for row in rows
        ),
    )
    return file.getvalue()
