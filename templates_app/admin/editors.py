"""Template ModelAdmins with live preview. tools_app adds grants to them and registers them."""

import re
from typing import Any

from django import forms
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import URLPattern, path
from django.utils.html import linebreaks
from django.utils.translation import gettext_lazy as _
from unfold.admin import StackedInline

from audit_app.admin_mixins import ParentPermissionsMixin
from templates_app.admin.mixins import PublishableAdmin
from templates_app.documents import render_document_pdf
from templates_app.engine import TemplateError
from templates_app.layouts import PublishedLayout, get_layout_version
from templates_app.mail import TemplatedMail
from templates_app.models import DocumentTemplate, Variant
from templates_app.validation import find_template_errors, parse_samples

GENERAL_FIELDSET = (None, {"fields": ["name", "description", "enabled", "version"]})
MARKUP = re.compile(r"<[a-zA-Z!]|{%|{{\s*table\b")


def convert_linebreaks(body: str) -> str:
    """Add <p> and <br> tags to a plain-text `body`, which would otherwise render as one line."""
    return body if not body or MARKUP.search(body) else linebreaks(body)


class BodyField(forms.CharField):
    def to_python(self, value: Any) -> str:
        return convert_linebreaks(super().to_python(value) or "")


class BodyFieldMixin:
    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "html":
            kwargs["form_class"] = BodyField
        return super().formfield_for_dbfield(db_field, request, **kwargs)  # type: ignore[misc]


def get_draft_layout(draft: dict[str, Any]) -> PublishedLayout:
    return PublishedLayout.from_version(get_layout_version(draft))


class TemplateEditor(BodyFieldMixin, PublishableAdmin):
    list_display = ["name", "description", "enabled", "version"]
    change_form_after_template = "templates_app/preview.html"

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.preview_view)
        return [
            path("preview/", view, name=f"{self.opts.app_label}_{self.opts.model_name}_preview"),
            *super().get_urls(),
        ]

    def preview_view(self, request: HttpRequest) -> JsonResponse:
        """Render the posted form fields, saved or not, with their sample values."""
        if not (self.has_add_permission(request) or self.has_change_permission(request)):
            raise PermissionDenied
        parts = {name: request.POST.get(name, "") for name in ("subject", "html", "text")}
        parts["html"] = convert_linebreaks(parts["html"].strip())
        samples, layout_id = request.POST.get("samples", ""), request.POST.get("layout", "")
        if errors := find_template_errors(parts, samples):
            return JsonResponse({"problem": " ".join(errors.values())})
        layout = get_draft_layout({"layout": layout_id if layout_id.isdecimal() else None})
        email = TemplatedMail(parts, parse_samples(samples), layout)
        return JsonResponse(
            {"subject": email.subject, "html": email.render_preview_html(), "text": email.body}
        )


class VariantInline(ParentPermissionsMixin, BodyFieldMixin, StackedInline):
    model = Variant
    extra = 0


class MailTemplateEditor(TemplateEditor):
    fieldsets = [
        GENERAL_FIELDSET,
        (
            _("Draft"),
            {"fields": ["subject", "html", "samples", "layout", "attachments", "document"]},
        ),
        (
            _("More"),
            {"fields": ["text", "allow_subject", "variant_by", "weight"], "classes": ["collapse"]},
        ),
    ]
    inlines = [VariantInline]
    draft_relations = ["attachments", "variants"]


class DocumentTemplateEditor(TemplateEditor):
    fieldsets = [
        GENERAL_FIELDSET,
        (_("Draft"), {"fields": ["html", "samples", "layout", "landscape"]}),
    ]
    save_buttons = TemplateEditor.save_buttons | {"render_sample_pdf": _("Save and view the PDF")}

    def render_sample_pdf(
        self, request: HttpRequest, template: DocumentTemplate
    ) -> HttpResponse | None:
        draft = template.get_draft()
        try:
            pdf = render_document_pdf(
                draft, parse_samples(template.samples), get_draft_layout(draft)
            )
        except TemplateError as error:
            return self.message_user(request, str(error), "error")
        return HttpResponse(pdf, content_type="application/pdf")
