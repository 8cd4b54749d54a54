from typing import Any

from django import forms
from django.contrib import admin
from django.core.validators import FileExtensionValidator
from django.http import HttpRequest
from django.template.defaultfilters import filesizeformat
from django.utils.translation import gettext_lazy as _
from unfold.decorators import display
from unfold.widgets import UnfoldAdminFileFieldWidget

from audit_app.admin_mixins import get_admin_actor
from templates_app.admin.mixins import PublishableAdmin
from templates_app.attachments import validate_size
from templates_app.engine import TemplateError, compile_part
from templates_app.models import Attachment, Layout
from templates_app.storage import store_file
from templates_app.versions import publish_version

MAX_LOGO_BYTES = 500_000


class AttachmentForm(forms.ModelForm):
    upload = forms.FileField(
        label=_("File"),
        widget=UnfoldAdminFileFieldWidget,
        validators=[validate_size],
        help_text=_("Emails prepared from now on will attach this file."),
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["upload"].required = self.instance.pk is None


class LayoutForm(forms.ModelForm):
    upload = forms.FileField(
        label=_("Logo"),
        required=False,
        widget=UnfoldAdminFileFieldWidget,
        validators=[FileExtensionValidator(["png", "jpg", "jpeg", "gif"])],
    )

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        try:
            variables = compile_part(data.get("html", "")).variables.keys()
        except TemplateError as error:
            raise forms.ValidationError({"html": str(error)}) from None
        if not {"content"} <= variables <= {"content", "logo"}:
            self.add_error("html", _("A layout needs {{ content }}, and can also use {{ logo }}."))
        if "logo" in variables and not (data.get("upload") or self.instance.file_id):
            self.add_error("upload", _("Upload the logo, or remove it from the HTML."))
        elif data.get("upload") and data["upload"].size > MAX_LOGO_BYTES:
            self.add_error("upload", _("The logo is in every email, so keep it under 500 KB."))
        return super().clean() or data


class FileUploadAdmin(PublishableAdmin):
    list_display = ["name", "description", "current_file", "version"]
    list_select_related = ["published", "file"]
    readonly_fields = ["current_file", "version"]
    extra_fields: list[str] = []

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        upload = ["upload"] if obj is None or self.has_change_permission(request, obj) else []
        return [
            "name",
            "description",
            *self.extra_fields,
            *upload,
            *(self.readonly_fields if obj else []),
        ]

    @display(description=_("current file"))
    def current_file(self, record: Any) -> str:
        return f"{record.file.name} ({filesizeformat(record.file.size)})" if record.file else "-"

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        if upload := form.cleaned_data["upload"]:
            obj.file = store_file(upload.name, upload)
        super().save_model(request, obj, form, change)


@admin.register(Attachment)
class AttachmentAdmin(FileUploadAdmin):
    form = AttachmentForm
    extra_fields = ["shared"]
    save_buttons = {}

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        publish_version(obj, get_admin_actor(request))  # An upload needs no draft stage.


@admin.register(Layout)
class LayoutAdmin(FileUploadAdmin):
    form = LayoutForm
    extra_fields = ["html"]

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        # Publish at once: no email uses it yet, and templates ignore an unpublished layout.
        if not change:
            publish_version(obj, get_admin_actor(request))
