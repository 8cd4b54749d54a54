"""Render a stored mail template and its values as an email."""

import hashlib
from email.message import EmailMessage
from typing import Any

from django.utils import translation
from templated_mail.mail import BaseEmailMessage

from templates_app.engine import TemplatePart, compile_part
from templates_app.html_text import convert_html_to_text
from templates_app.layouts import LOGO_CONTENT_ID, PublishedLayout
from templates_app.tables import ROWS_VARIABLE, TABLE_VARIABLE, build_context

Content = dict[str, Any]

# Maps django-templated-mail's block names to the keys of a template's content.
CONTENT_KEY_BY_BLOCK = {"subject": "subject", "text_body": "text", "html_body": "html"}


def compile_parts(content: Content) -> list[TemplatePart]:
    return [
        compile_part(content[content_key], block_name)
        for block_name, content_key in CONTENT_KEY_BY_BLOCK.items()
        if content.get(content_key)
    ]


def get_template_variables(*contents: Content) -> dict[str, bool]:
    """Return {variable name: whether it is required} for these templates and their variants."""
    variables: dict[str, bool] = {}
    for content in contents:
        for variant in (content, *content.get("variants", ())):
            for part in compile_parts(variant):
                for name, is_required in part.variables.items():
                    name = ROWS_VARIABLE if name == TABLE_VARIABLE else name
                    variables[name] = is_required or variables.get(name, False)
        if content.get("variants") and content["variant_by"]:
            variables[content["variant_by"]] = True
    return variables


def choose_variant(content: Content, values: dict[str, Any], address: str) -> str:
    """Return the name of the variant for a recipient, or "" for the original.

    Choose by the `variant_by` variable if it is set. Otherwise choose by weight, using a hash of
    `address`, so that an address always gets the same variant.
    """
    if content["variant_by"]:
        value = str(values.get(content["variant_by"])).strip().casefold()
        for variant in content["variants"]:
            if value in (
                v.strip().casefold() for v in variant["when"].replace("，", ",").split(",") if v
            ):
                return variant["name"]
        return ""
    weights = {"": content["weight"]} | {v["name"]: v["weight"] for v in content["variants"]}
    digest = hashlib.sha256(f"{list(weights)} {address.lower()}".encode()).digest()
    bucket = int.from_bytes(digest[:8]) % (sum(weights.values()) or 1)
    return next((name for name, weight in weights.items() if (bucket := bucket - weight) < 0), "")


def get_variant_content(content: Content, variant_name: str) -> Content:
    for variant in content["variants"]:
        if variant["name"] == variant_name:
            # Take both bodies from one source, so that the original's text part is never sent with
            # the variant's HTML part.
            body = variant if variant["html"] or variant["text"] else content
            return {
                "subject": variant["subject"] or content["subject"],
                "html": body["html"],
                "text": body["text"],
            }
    return content


def validate_values(content: Content, values: dict[str, Any]) -> None:
    """Raise `TemplateError` if `values` do not render. Much faster than building the email."""
    for part in compile_parts(content):
        part.render(build_context(values, is_html=part.name == "html_body"))


class TemplatedMail(BaseEmailMessage):
    """An email that is rendered from a template's stored content once, on construction."""

    def __init__(
        self,
        content: Content,
        values: dict[str, Any],
        layout: PublishedLayout | None = None,
        **email_options: Any,
    ) -> None:
        super().__init__(context=values, **email_options)
        self.parts, self.layout = compile_parts(content), layout or PublishedLayout()
        self.render()

    def render(self) -> None:
        # Always render in English, so that the sent email matches the approved preview whichever
        # language is active.
        with translation.override("en"):
            for part in self.parts:
                self._process_node(
                    part, build_context(self.context, is_html=part.name == "html_body")
                )
        self.subject: str = " ".join(self.subject.split())
        self.html_without_layout: str | None = self.html
        self.html: str | None = self.html and self.layout.wrap_html(self.html, is_email=True)
        self.body: str = self.body or convert_html_to_text(self.html or "", display_links=True)
        self._attach_body()

    def render_preview_html(self) -> str | None:
        return self.html_without_layout and str(
            self.layout.wrap_html(self.html_without_layout, is_email=False)
        )

    def message(self, **options: Any) -> EmailMessage:
        """Build the MIME message, with the layout's logo related to the HTML part."""
        message = super().message(**options)
        if self.html and self.layout.logo and self.layout.logo_bytes:
            subtype = self.layout.logo.content_type.partition("/")[2]
            html_part = message.get_body(["html"])
            html_part.add_related(
                self.layout.logo_bytes, "image", subtype, cid=f"<{LOGO_CONTENT_ID}>"
            )
        return message
