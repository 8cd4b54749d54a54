"""Look up a user's own files: their uploads and the files that their tool calls created."""

from django.db.models import Q
from django.utils.translation import gettext as _

from agentplatform.core.error_messages import format_name_suggestions
from templates_app.models import StoredFile
from tools_app.access.caller import Caller
from tools_app.access.provenance import WITHHELD_MESSAGE, AccessChecker
from tools_app.exceptions import Denied, Invalid
from tools_app.files.models import Upload
from tools_app.models import ToolCall

MAX_SUGGESTED_UPLOADS = 50


def get_user_file(
    caller: Caller, id_or_name: str, alternatives: list[str] | None = None
) -> StoredFile:
    """Return the caller's file with this id, or their newest file with this name.

    If a tool call created the file, the current call inherits that call's provenance, so the same
    access checks apply to its output.
    """
    file_filter = Q(file=id_or_name) | Q(file__name=id_or_name)
    uploads = Upload.objects.filter(owner=caller.user).order_by("-created_at")
    upload = uploads.filter(file_filter).first()
    call = ToolCall.objects.filter(file_filter, user=caller.user).order_by("-created_at").first()
    if upload and not (call and call.created_at > upload.created_at):
        return upload.file
    if call is None or call.file is None:
        names = [
            *(alternatives or ()),
            *uploads.values_list("file__name", flat=True)[:MAX_SUGGESTED_UPLOADS],
        ]
        message = _("There is no file “%s”. Pass a file id from another tool, or a file name.")
        raise Invalid(f"{message % id_or_name[:60]} {format_name_suggestions(id_or_name, names)}")
    if not AccessChecker(caller.user).can_read(call.provenance):
        raise Denied(str(WITHHELD_MESSAGE))
    caller.read_log.inherit_provenance(call.provenance)
    return call.file
