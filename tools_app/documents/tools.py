import re
import tempfile
from itertools import islice
from typing import Any, Literal
from zipfile import ZipFile

from django.core.files import File
from django.core.files.base import ContentFile
from django.utils.translation import gettext as _

from templates_app.documents import render_document_pdf
from templates_app.engine import TemplateError
from templates_app.layouts import PublishedLayout, get_layout_version
from templates_app.models import DocumentTemplate
from tools_app.access.caller import Caller
from tools_app.definitions.argument_types import OneOrMany, OptionalLimit
from tools_app.definitions.outputs import FileLink
from tools_app.definitions.registry import tool
from tools_app.documents import charts, spreadsheets
from tools_app.documents.template_lookup import (
    get_published_version,
    get_template_content_query,
    resolve_template,
)
from tools_app.documents.variable_binding import (
    TemplateBinding,
    VariableBinder,
    format_template_signature,
    restore_value_types,
)
from tools_app.exceptions import Invalid
from tools_app.execution.result_refetch import iter_all_rows
from tools_app.execution.results import get_column, load_result

MAX_DOCUMENTS = 200
WRITERS = {"xlsx": spreadsheets.write_xlsx, "csv": spreadsheets.write_csv}


def build_file_name(requested_name: str, extension: str) -> str:
    stem = re.sub(r"[^\w .()-]+", "_", requested_name.removesuffix(f".{extension}")).strip(" ._")
    return f"{stem[:80] or 'result'}.{extension}"


@tool(read_only=True, time_limit=120, needs="result")
def export_result(
    caller: Caller,
    result: str,
    format: Literal["xlsx", "csv"] = "xlsx",
    name: str = "",
    first: OptionalLimit = None,
) -> FileLink:
    """Save all rows of a result as a file for the user.

    Args:
        result: A result id.
        first: Only this many rows from the top.
    """
    source = load_result(caller, result)
    with tempfile.TemporaryFile() as file:
        WRITERS[format](file, source.columns, iter_all_rows(caller, source, first))
        file.flush()
        return FileLink.store(build_file_name(name, format), File(file))


@tool(read_only=True, needs="result")
def make_chart(
    caller: Caller,
    result: str,
    x: str,
    y: OneOrMany[str],
    type: charts.ChartType = "bar",
    title: str = "",
    series: str = "",
    first: OptionalLimit = None,
) -> charts.Chart:
    """Show the user a chart of a result, in the order of its rows.

    Args:
        result: A result id.
        x: The column of labels.
        y: Columns of numbers.
        series: A column whose values each get their own line or bar.
    """
    source = load_result(caller, result)
    if not y or (series and len(y) > 1):
        raise Invalid(_("y must name at least one column, and exactly one if series is set."))
    max_rows = charts.MAX_POINTS[type] * charts.MAX_SERIES
    if min(first or max_rows + 1, source.total or len(source.rows)) > max_rows:
        raise charts.build_size_error(type)

    def get_column_index(name: str) -> int:
        return source.columns.index(get_column(source.columns, name))

    x_index = get_column_index(x)
    y_indexes = [*map(get_column_index, y)]
    series_index = get_column_index(series) if series else None
    points = [
        (
            row[x_index],
            source.columns[y_index] if series_index is None else row[series_index],
            row[y_index],
        )
        for row in iter_all_rows(caller, source, first)
        for y_index in y_indexes
    ]
    return charts.build_chart(type, title[:200], points)


def build_document_briefing(caller: Caller) -> str:
    lines = [
        f"- {format_template_signature(name, content)} {description}"
        for name, description, content in get_template_content_query(DocumentTemplate)(
            caller.user.pk
        )
    ]
    if lines and caller.prompt_request:
        caller.prompt_request.available_inputs.add("document")
    return "\n".join(["Document templates, for PDFs:", *map(str.strip, lines)]) if lines else ""


@tool(read_only=True, briefing=build_document_briefing, time_limit=180, needs="document")
def make_pdf(
    caller: Caller,
    template: str,
    result: str = "",
    each: str = "",
    variables: dict[str, str] = {},
    data: dict[str, Any] = {},
    name: str = "",
) -> FileLink:
    """Make a PDF from a document template and a result. To mail each recipient their own, name the
    template in send_email's attachments instead.

    Args:
        result: A result id.
        each: A column. Makes one PDF for each of its values, in a zip file.
        variables: For a variable whose column has another name. Example: {"name":"company"}
        data: Other values.
    """
    version = get_published_version(resolve_template(DocumentTemplate, caller, template))
    content = version.content
    layout = PublishedLayout.from_version(get_layout_version(version.content))
    if not result:
        VariableBinder([content], data)  # Raises Invalid if data lacks a required variable.
        pdf = ContentFile(render_document_pdf(content, data, layout))
        return FileLink.store(build_file_name(name or version.name, "pdf"), pdf)

    source = load_result(caller, result)
    each = each and get_column(source.columns, each)
    binder = VariableBinder([content], data, source.columns, variables, group_column=each)
    group_index = source.columns.index(each) if each else None
    groups = binder.bind_rows(
        iter_all_rows(caller, source),
        lambda row: None if group_index is None else str(row[group_index]),
    )
    bindings = list(islice(groups, MAX_DOCUMENTS + 1))
    if not 0 < len(bindings) <= MAX_DOCUMENTS:
        raise Invalid(_("The result must produce from 1 to %d PDFs.") % MAX_DOCUMENTS)

    def render_pdf(binding: TemplateBinding) -> bytes:
        try:
            return render_document_pdf(
                content, restore_value_types(binding.values, binder.get_type_metadata()), layout
            )
        except TemplateError as error:
            raise Invalid(
                _("Row %(row)d: %(problem)s") % {"row": binding.row_number, "problem": error}
            ) from None

    if len(bindings) == 1:
        return FileLink.store(
            build_file_name(name or version.name, "pdf"), ContentFile(render_pdf(bindings[0]))
        )
    with tempfile.TemporaryFile() as file:
        with ZipFile(file, "w") as archive:
            for number, binding in enumerate(bindings, 1):
                label = version.name if group_index is None else binding.first_row[group_index]
                archive.writestr(build_file_name(f"{number} {label}", "pdf"), render_pdf(binding))
        file.flush()
        return FileLink.store(build_file_name(name or version.name, "zip"), File(file))
