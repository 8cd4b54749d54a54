"""Build the email, the PDFs and the preview of an OutboxMessage."""

from collections.abc import Callable, Mapping
from email.message import MIMEPart
from functools import cached_property
from typing import Any

from templates_app import mail
from templates_app.documents import render_document_html, render_document_pdf
from templates_app.layouts import PublishedLayout
from templates_app.models import Version
from tools_app.definitions.effects import Download, EmailPreview
from tools_app.definitions.outputs import FileLink
from tools_app.documents.variable_binding import restore_value_types
from tools_app.mail.mime import build_attachment
from tools_app.mail.models import EmailBatch, OutboxMessage


class MessageBuilder:
    """Renders the messages of one EmailBatch, loading the data that they share only once.

    Pass `versions` and a cached `get_layout` to share those queries between several builders.
    """

    def __init__(
        self,
        batch: EmailBatch,
        versions: Mapping[int, Version] | None = None,
        get_layout: Callable[[Version | None], PublishedLayout] = PublishedLayout.from_version,
    ) -> None:
        self.batch, self.layout = batch, get_layout(batch.layout)
        versions = versions or get_document_versions(batch)
        self.documents = [
            (versions[pk], get_layout(versions.get(layout_id))) for pk, layout_id in batch.documents
        ]

    @cached_property
    def shared_attachments(self) -> list[MIMEPart]:
        """The batch's files as MIME parts. Cached, because encoding dominates the build time."""
        files = self.batch.files.order_by("name")
        return [
            build_attachment(Download(file.name, file.content_type, file.read())) for file in files
        ]

    def get_content(self, message: OutboxMessage) -> dict[str, Any]:
        content = mail.get_variant_content(self.batch.version.content, message.variant)
        return content | {"subject": ""} if self.batch.subject else content

    def get_values(self, message: OutboxMessage) -> dict[str, Any]:
        return restore_value_types(message.values, self.batch.shape)

    def validate_message(self, message: OutboxMessage) -> None:
        """Raise `TemplateError` if the email or one of its documents cannot be rendered."""
        values = self.get_values(message)
        mail.validate_values(self.get_content(message), values)
        for version, _layout in self.documents:
            render_document_html(version.content, values, PublishedLayout())

    def render_email(self, message: OutboxMessage, **email_options: Any) -> mail.TemplatedMail:
        # The subject override is literal text; it is never rendered as a template.
        email_options["subject"] = self.batch.subject
        return mail.TemplatedMail(
            self.get_content(message), self.get_values(message), self.layout, **email_options
        )

    def render_pdf(self, message: OutboxMessage, index: int) -> Download:
        version, layout = self.documents[index]
        content = render_document_pdf(version.content, self.get_values(message), layout)
        return Download(f"{version.name}.pdf", "application/pdf", content)

    def build_email(self, message: OutboxMessage, sender: str) -> mail.TemplatedMail:
        pdf_attachments = (
            build_attachment(self.render_pdf(message, index))
            for index in range(len(self.documents))
        )
        return self.render_email(
            message,
            from_email=sender,
            to=[message.address],
            cc=self.batch.cc,
            reply_to=list(filter(None, [self.batch.reply_to])),
            headers={"Message-ID": message.message_id},
            attachments=[*pdf_attachments, *self.shared_attachments],
        )

    def build_preview(self, message: OutboxMessage) -> EmailPreview:
        email = self.render_email(message)
        return EmailPreview(
            id=message.pk,
            to=message.shown_address,
            subject=email.subject,
            text=email.body,
            html=email.render_preview_html(),
            state=message.state,
            files=[
                FileLink(id=f"{message.pk}-{index}", name=f"{version.name}.pdf", size=None)
                for index, (version, _layout) in enumerate(self.documents)
            ],
        )


def get_document_versions(*batches: EmailBatch) -> dict[int, Version]:
    ids = {pk for batch in batches for pair in batch.documents for pk in pair if pk}
    return Version.objects.in_bulk(ids)
