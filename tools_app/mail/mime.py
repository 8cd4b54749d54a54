"""Serialize emails to bytes.

The email package decodes RFC 2047 encoded words in every header. User input that looks like an
encoded word must stay literal, or the email would differ from its preview.
"""

from email.header import Header
from email.message import MIMEPart
from email.policy import SMTP, Policy

from django.core.mail import EmailMessage

from tools_app.definitions.effects import Download

ENCODED_WORD_START = "=?"


class LiteralSubject(str):
    """A header object, which an email policy stores without parsing and serializes with `fold`."""

    name = "Subject"

    def fold(self, *, policy: Policy) -> str:
        encoded = Header(str(self), "utf-8", header_name=self.name).encode(linesep=policy.linesep)
        return f"{self.name}: {encoded}{policy.linesep}"


def serialize_message(message: EmailMessage) -> bytes:
    mime_message = message.message(policy=SMTP)
    if ENCODED_WORD_START in (subject := str(message.subject)):
        mime_message.replace_header("Subject", LiteralSubject(subject))
    return mime_message.as_bytes()


def build_attachment(file: Download) -> MIMEPart:
    """Return `file` as a base64 MIME part. Django would decode text and change its line endings."""
    # RFC 2046 forbids base64 for message/* parts.
    is_message = file.content_type.startswith("message/")
    content_type = "application/octet-stream" if is_message else file.content_type
    filename = file.name.replace(ENCODED_WORD_START, "=_")
    part = MIMEPart()
    part.set_content(file.content, *content_type.split("/", 1), filename=filename)
    return part
