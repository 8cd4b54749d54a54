"""An email's attachments: library files, the user's own files and per-recipient PDFs."""

from dataclasses import dataclass, field

from django.template.defaultfilters import filesizeformat
from django.utils.translation import gettext as _

from agentplatform.core.error_messages import match_name
from templates_app.attachments import MAX_FILE_BYTES
from templates_app.models import Attachment, DocumentTemplate, StoredFile, Version
from tools_app.access.caller import Caller
from tools_app.documents.template_lookup import get_published_version, get_usable_templates
from tools_app.exceptions import Invalid
from tools_app.files.ownership import get_user_file


@dataclass
class AttachmentSet:
    files: set[StoredFile] = field(default_factory=set)
    documents: dict[int, Version] = field(default_factory=dict)

    def add(self, item: Attachment | DocumentTemplate) -> None:
        if isinstance(item, DocumentTemplate):
            self.documents[item.pk] = get_published_version(item)
        elif item.published:
            self.files.add(StoredFile.objects.get(pk=item.published.content["file"]))


def resolve_attachments(
    caller: Caller, version: Version, requested_names: list[str]
) -> AttachmentSet:
    attachment_set, content = AttachmentSet(), version.content
    template_attachments: list[Attachment | DocumentTemplate] = [
        *Attachment.objects.filter(pk__in=content["attachments"]),
        *DocumentTemplate.objects.filter(
            pk=content["document"], enabled=True, published__isnull=False
        ),
    ]
    if len(template_attachments) != len(content["attachments"]) + bool(content["document"]):
        raise Invalid(
            _("A template attachment is deleted, disabled or unpublished. Tell the user.")
        )
    for item in template_attachments:
        attachment_set.add(item)
    if requested_names:
        available = [
            *Attachment.objects.filter(shared=True),
            *get_usable_templates(DocumentTemplate, caller).values(),
            *template_attachments,
        ]
        by_name = {item.name: item for item in available}
        for requested_name in requested_names:
            if name := match_name(requested_name.removesuffix(".pdf").replace(" ", "_"), by_name):
                attachment_set.add(by_name[name])
            else:
                attachment_set.files.add(get_user_file(caller, requested_name, list(by_name)))
    if sum(file.size for file in attachment_set.files) > MAX_FILE_BYTES:
        raise Invalid(
            _("The total size of the attachments exceeds %s.") % filesizeformat(MAX_FILE_BYTES)
        )
    return attachment_set
