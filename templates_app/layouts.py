"""Wrap the HTML of an email or a document in a published layout."""

import base64
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from django.utils.safestring import mark_safe

from templates_app.engine import StrictContext, compile_part
from templates_app.models import Layout, StoredFile, Version

LOGO_CONTENT_ID = "logo@agentplatform"


def get_layout_version(content: dict[str, Any]) -> Version | None:
    """Return the published version of the layout that `content` references, or None."""
    layout = Layout.objects.filter(pk=content["layout"]).first()
    return layout.published if layout else None


@dataclass
class PublishedLayout:
    html: str = "{{ content }}"
    logo: StoredFile | None = None

    @classmethod
    def from_version(cls, version: Version | None) -> Self:
        if version is None:
            return cls()
        return cls(
            version.content["html"], StoredFile.objects.filter(pk=version.content["file"]).first()
        )

    @cached_property
    def logo_bytes(self) -> bytes:
        return (
            self.logo.read() if self.logo and "logo" in compile_part(self.html).variables else b""
        )

    def wrap_html(self, html: str, *, is_email: bool) -> str:
        # Email clients block data: images, and only email clients can resolve cid: URLs.
        logo_url = f"cid:{LOGO_CONTENT_ID}"
        if self.logo and not is_email:
            logo_url = (
                f"data:{self.logo.content_type};base64,{base64.b64encode(self.logo_bytes).decode()}"
            )
        values = {"content": mark_safe(html or " "), "logo": logo_url}
        return compile_part(self.html).render(StrictContext(values, autoescape=True))
