"""Views in which users create and revoke their own API keys.

They require a session, so an API key cannot create another key.
"""

from typing import Any

from django import forms
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import User
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext_lazy as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from agentplatform.accounts.api_keys import create_api_key, list_scopable_tools, revoke_api_key
from agentplatform.accounts.models import ApiKey
from agentplatform.core.site_url import build_absolute_url
from audit_app.actions import EntryPoint
from audit_app.recording import Actor

MAX_KEYS_PER_USER = 50


class ApiKeyForm(forms.Form):
    name = ApiKey._meta.get_field("name").formfield(required=True)
    for_mcp = forms.BooleanField(required=False)
    every_tool = forms.BooleanField(required=False)
    tools = forms.MultipleChoiceField(required=False, widget=forms.CheckboxSelectMultiple)

    def __init__(self, user: User, data: Any = None) -> None:
        super().__init__(data)
        self.user = user
        tools_field: Any = self.fields["tools"]
        tools_field.choices = [(name, name) for name in list_scopable_tools(user)]

    def clean(self) -> None:
        data = self.cleaned_data
        if not (self.errors or data["every_tool"] or data["tools"]):
            self.add_error("tools", _("Tick at least one tool."))
        if self.user.api_keys.count() >= MAX_KEYS_PER_USER:
            self.add_error(None, _("You have %d keys. Revoke one first.") % MAX_KEYS_PER_USER)
        elif self.user.api_keys.filter(name=data.get("name")).exists():
            self.add_error("name", _("You already have a key of that name."))

    def save(self) -> str:
        data = self.cleaned_data
        return create_api_key(
            self.user,
            Actor.for_user(self.user, EntryPoint.WEB),
            name=data["name"],
            tools=None if data["every_tool"] else data["tools"],
            for_mcp=data["for_mcp"],
        )


@never_cache
@login_required
def manage_api_keys(request: Any) -> HttpResponse:
    form, created_key = ApiKeyForm(request.user, request.POST or None), None
    if form.is_valid():
        created_key, form = form.cleaned_data | {"key": form.save()}, ApiKeyForm(request.user)
    context = {
        "form": form,
        "made": created_key,
        "keys": request.user.api_keys.all(),
        "site": build_absolute_url(""),
    }
    return render(request, "accounts/keys.html", context)


@require_POST
@login_required
def revoke_own_key(request: Any, pk: int) -> HttpResponse:
    key = get_object_or_404(request.user.api_keys, pk=pk)
    revoke_api_key(key, Actor.for_user(request.user, EntryPoint.WEB))
    return redirect("keys")
