from datetime import datetime
from uuid import UUID

from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from pydantic import BaseModel
from rest_framework.decorators import api_view, parser_classes
from rest_framework.exceptions import ParseError
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from agentplatform.core.site_url import build_absolute_url
from templates_app.attachments import replace_file
from templates_app.models import Attachment
from tools_app.api.utils import (
    ErrorResponse,
    get_entry_point,
    get_request_principal,
    require_permission,
)
from tools_app.execution import downloads

UPLOAD_SCHEMA = {"type": "object", "properties": {"file": {"type": "string", "format": "binary"}}}


class SignedLinkResponse(BaseModel):
    url: str
    expires_at: datetime


class AttachmentVersionResponse(BaseModel):
    name: str
    version: int


@extend_schema(
    responses={(200, "application/octet-stream"): OpenApiTypes.BINARY, 404: ErrorResponse}
)
@api_view(["GET"])
def download_file(request: Request, call_id: UUID, file_id: str) -> HttpResponse:
    """Download a file that a tool call created, or that its approval card lists."""
    return downloads.build_download_response(
        get_request_principal(request), get_entry_point(request), call_id, file_id
    )


@extend_schema(request=None, responses={200: SignedLinkResponse, 404: ErrorResponse})
@api_view(["POST"])
def create_file_link(request: Request, call_id: UUID, file_id: str) -> Response:
    """Create a signed URL for the file. It requires no authentication and expires in two hours."""
    url = build_absolute_url(
        downloads.create_signed_path(get_request_principal(request), call_id, file_id)
    )
    return Response(
        SignedLinkResponse(url=url, expires_at=timezone.now() + downloads.LINK_LIFETIME)
    )


@extend_schema(
    request={"multipart/form-data": UPLOAD_SCHEMA},
    responses={200: AttachmentVersionResponse} | dict.fromkeys([400, 403, 404], ErrorResponse),
)
@api_view(["PUT"])
@parser_classes([MultiPartParser])
def replace_attachment(request: Request, name: str) -> Response:
    """Publish a new version of an attachment."""
    actor = require_permission(request, "templates_app.change_attachment")
    attachment = Attachment.objects.get(name=name)
    if (upload := request.FILES.get("file")) is None:
        raise ParseError(_("Send the file as the multipart field “file”."))
    try:
        version = replace_file(attachment, str(upload.name), upload, actor)
    except ValidationError as error:
        raise ParseError(error.message) from None
    return Response(AttachmentVersionResponse(name=name, version=version.number))
