from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from pydantic import BaseModel, Field
from rest_framework.decorators import api_view, parser_classes
from rest_framework.exceptions import ParseError, PermissionDenied
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from templates_app.attachments import validate_size
from tools_app.api.files import UPLOAD_SCHEMA
from tools_app.api.utils import ErrorResponse
from tools_app.api.views import get_request_caller
from tools_app.exceptions import Invalid
from tools_app.execution.catalog import list_granted_tools
from tools_app.execution.serializers import ResultSchema, serialize_result
from tools_app.files.uploads import create_upload, delete_upload

PREVIEW_ROW_COUNT = 20


class UploadSchema(BaseModel):
    id: str
    name: str
    size: int
    result: ResultSchema | None = Field(description="For a CSV or XLSX, with its first 20 rows.")


@extend_schema(
    request={"multipart/form-data": UPLOAD_SCHEMA},
    responses={200: UploadSchema, 400: ErrorResponse, 403: ErrorResponse},
)
@api_view(["POST"])
@parser_classes([MultiPartParser])
def upload_file(request: Request) -> Response:
    """Upload a file that only this user can use. A CSV or XLSX file is also stored as a result."""
    caller = get_request_caller(request)
    if not list_granted_tools(caller, name="read_file"):
        raise PermissionDenied(_("None of your roles may use files. Ask an administrator."))
    if len(uploaded_files := request.FILES.getlist("file")) != 1:
        raise ParseError(_("Send one file, as the multipart field “file”."))
    try:
        validate_size(uploaded_files[0])
        upload = create_upload(caller, str(uploaded_files[0].name), uploaded_files[0].read())
    except ValidationError as error:
        raise ParseError(error.message) from None
    except Invalid as error:
        raise ParseError(str(error)) from None
    file, result = upload.file, serialize_result(upload.result) if upload.result else None
    if result:
        result.rows = result.rows[:PREVIEW_ROW_COUNT]
        result.truncated = len(result.rows) != result.total
    return Response(UploadSchema(id=file.pk, name=file.name, size=file.size, result=result))


@extend_schema(responses={204: None, 404: ErrorResponse})
@api_view(["DELETE"])
def delete_file(request: Request, file_id: str) -> Response:
    """Delete one of this user's uploads and its stored result."""
    delete_upload(get_request_caller(request), file_id)
    return Response(status=204)
