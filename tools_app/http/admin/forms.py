from typing import Any

from django import forms
from django.contrib.auth.models import Group
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminFileFieldWidget

from tools_app.access import grants
from tools_app.admin_mixins import SecretForm, make_checkbox_field, make_secret_field
from tools_app.http.models import Argument, ParameterLocation
from tools_app.http.openapi import parse_operation_drafts
from tools_app.http.openapi_parser import MAX_MEGABYTES
from tools_app.http.url_validation import PLACEHOLDER


class ConnectionForm(SecretForm):
    new_secret = make_secret_field(_("Key, password or client secret"))
    openapi_file = forms.FileField(
        label=_("OpenAPI file"),
        required=False,
        widget=UnfoldAdminFileFieldWidget,
        help_text=_("JSON or YAML. After saving, you pick the operations that you want."),
    )

    def clean_openapi_file(self) -> Any:
        if file := self.cleaned_data["openapi_file"]:
            self.instance.drafts = parse_operation_drafts(file.read(MAX_MEGABYTES * 2**20 + 1))
        return file


class OperationForm(forms.ModelForm):
    roles = make_checkbox_field(Group.objects.order_by("name"), label=_("Granted to"))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            self.initial["roles"] = list(grants.get_granted_roles(self.instance.tool))


class ArgumentFormSet(forms.BaseInlineFormSet):
    def clean(self) -> None:
        super().clean()
        if any(self.errors):
            return
        submitted = [
            form.instance
            for form in self.forms
            if form.cleaned_data and not form.cleaned_data.get("DELETE")
        ]
        # add_path_arguments() creates an argument for each path placeholder that has none, so
        # include those in the collision check.
        path_names = {
            argument.name for argument in submitted if argument.place == ParameterLocation.PATH
        }
        missing_names = set(PLACEHOLDER.findall(self.instance.path)) - path_names
        implicit = [Argument(name=name, place=ParameterLocation.PATH) for name in missing_names]
        for argument in implicit:
            try:
                argument.full_clean(exclude=["operation"])
            except forms.ValidationError:
                raise forms.ValidationError(
                    _("Add an argument for {%s}, with a name for the model.") % argument.name
                ) from None
        self.instance.validate_arguments(submitted + implicit)
