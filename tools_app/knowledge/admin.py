from contextlib import suppress
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html_join
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _
from unfold.decorators import display
from unfold.widgets import UnfoldAdminFileFieldWidget

from templates_app.attachments import validate_size
from tools_app.access.grants import list_granted_objects
from tools_app.admin_mixins import GrantableAdmin, GrantableForm
from tools_app.exceptions import Invalid
from tools_app.files.text_extraction import extract_text
from tools_app.knowledge.manuals import replace_passages
from tools_app.knowledge.models import Manual

PREVIEW_PASSAGE_COUNT = 3


def extract_sections(upload: Any) -> list[tuple[str, str]]:
    """Return the sections of `upload`, or raise `ValidationError`. Both are cached on `upload`."""
    if not hasattr(upload, "sections"):
        validate_size(upload)
        try:
            upload.sections = extract_text(upload.name, upload.read())
        except Invalid as error:
            upload.sections = forms.ValidationError(str(error))
    if isinstance(upload.sections, forms.ValidationError):
        raise upload.sections
    return upload.sections


class ManualForm(GrantableForm):
    upload = forms.FileField(
        label=_("File"),
        widget=UnfoldAdminFileFieldWidget,
        help_text=_("PDF, DOCX, Markdown or text. Only its text is kept. A new file replaces it."),
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["upload"].required = self.instance.pk is None

    def clean_upload(self) -> Any:
        if upload := self.cleaned_data["upload"]:
            extract_sections(upload)
        return upload


@admin.register(Manual)
class ManualAdmin(GrantableAdmin):
    form = ManualForm
    list_display = ["name", "file_name", "passage_count", "enabled"]
    search_fields = ["name"]
    readonly_fields = ["file_name", "passage_count", "text_preview"]
    fieldsets = [(None, {"fields": ["name", "upload", "enabled"]})]

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).annotate(Count("passages"))

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        main_fieldset, *role_fieldsets = super().get_fieldsets(request, obj)
        if obj is None:
            return [main_fieldset, *role_fieldsets]
        if not self.has_change_permission(request, obj):
            main_fieldset = (None, {"fields": ["name", "enabled"]})
        fields = ["file_name", "passage_count"]
        # The permission to manage manuals does not include reading them; that needs a grant.
        fields += ["text_preview"] * bool(list_granted_objects(Manual, request.user, pk=obj.pk))  # type: ignore[arg-type]
        return [main_fieldset, *role_fieldsets, (_("What was read"), {"fields": fields})]

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # Parse the upload first: parsing a long PDF in the form's transaction would hold SQLite's
        # write lock.
        can_upload = self.has_add_permission(request) or self.has_change_permission(request)
        if can_upload and "upload" in request.FILES:
            with suppress(forms.ValidationError):  # clean_upload() reports the error.
                extract_sections(request.FILES["upload"])
        return super().changeform_view(request, *args, **kwargs)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> tuple[Any, ...]:
        """List only the manuals. Django's default would show passage headings without a grant."""
        return [str(manual) for manual in objs], {_("manuals"): len(objs)}, set(), []

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if upload := form.cleaned_data["upload"]:
            replace_passages(obj, upload.name, extract_sections(upload))

    @display(description=_("passages"))
    def passage_count(self, manual: Any) -> int:
        return manual.passages__count

    @display(description=_("how it begins"))
    def text_preview(self, manual: Manual) -> str:
        passages = manual.passages.all()[:PREVIEW_PASSAGE_COUNT]
        lines = ((passage.place, Truncator(passage.text).chars(250)) for passage in passages)
        return format_html_join("", '<p class="mb-2"><b>{}</b> {}</p>', lines)
