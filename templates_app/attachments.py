"""Validate and replace the files of the attachment library."""

from django.core.exceptions import ValidationError
from django.core.files import File
from django.db import transaction
from django.template.defaultfilters import filesizeformat
from django.utils.translation import gettext as _

from audit_app.recording import Actor
from templates_app.models import Attachment, Version
from templates_app.storage import store_file
from templates_app.versions import publish_version

MAX_FILE_BYTES = 20 * 2**20


def validate_size(upload: File) -> None:
    if not 0 < (upload.size or 0) <= MAX_FILE_BYTES:
        raise ValidationError(
            _("The file is empty, or larger than %s.") % filesizeformat(MAX_FILE_BYTES)
        )


@transaction.atomic
def replace_file(attachment: Attachment, name: str, upload: File, actor: Actor) -> Version:
    """Replace the attachment's file and publish it. An identical upload creates no new version."""
    validate_size(upload)
    file = store_file(name, upload)
    if (file.name, file.content) == (attachment.file.name, attachment.file.content):
        file.delete()
    else:
        attachment.file = file
        attachment.save(update_fields=["file"])
    return publish_version(attachment, actor)
