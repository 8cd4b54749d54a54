"""Downloads of a tool call's files, by an authenticated user or through a signed link."""

from datetime import timedelta
from uuid import UUID

from django.contrib.auth.models import User
from django.core import signing
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.http import content_disposition_header

from audit_app import recording
from audit_app.actions import Action, EntryPoint
from audit_app.recording import Actor
from templates_app.models import StoredFile
from tools_app.access.principal import Principal
from tools_app.access.provenance import AccessChecker
from tools_app.definitions.effects import Download
from tools_app.execution import approvals, calls
from tools_app.models import ToolCall

LINK_LIFETIME = timedelta(hours=2)
SALT = "download"


def get_download(principal: Principal, call_id: UUID, file_id: str) -> tuple[ToolCall, Download]:
    call = approvals.get_visible_call(principal, call_id)
    if AccessChecker(principal.user).can_read(call.provenance):
        effect = calls.get_effect(call)
        if file_id in [
            call.file_id,
            *(link.id for link in (effect.card().files if effect else ())),
        ]:
            file = StoredFile.objects.get(pk=file_id)
            return call, Download(file.name, file.content_type, file.read())
        if effect and (download := effect.generate_download(file_id)):
            return call, download
    raise ToolCall.DoesNotExist


def build_download_response(
    principal: Principal, entry_point: str, call_id: UUID, file_id: str
) -> HttpResponse:
    call, file = get_download(principal, call_id, file_id)
    actor = Actor.for_user(principal.user, entry_point, call.trace_id)
    recording.record_entry(
        Action.FILE_DOWNLOADED, actor, call, details={"file": file_id, "name": file.name}
    )
    headers = {
        "Content-Disposition": content_disposition_header(True, file.name),
        "Cache-Control": "no-store",
    }
    return HttpResponse(file.content, content_type=file.content_type, headers=headers)


def create_signed_path(principal: Principal, call_id: UUID, file_id: str) -> str:
    get_download(principal, call_id, file_id)
    return reverse(
        "download", args=[signing.dumps([principal.user.pk, str(call_id), file_id], salt=SALT)]
    )


def serve_signed_link(request: HttpRequest, token: str) -> HttpResponse:
    """Serve a file without authentication, if the user who signed `token` can still read it."""
    try:
        user_id, call_id, file_id = signing.loads(token, salt=SALT, max_age=LINK_LIFETIME)
        # create_signed_path checked the API key's scope for this call, and neither can change.
        principal = Principal(User.objects.get(pk=user_id, is_active=True), scope=None)
        return build_download_response(principal, EntryPoint.LINK, call_id, file_id)
    except signing.BadSignature, User.DoesNotExist, ToolCall.DoesNotExist:
        raise Http404 from None
