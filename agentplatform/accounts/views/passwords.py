"""Views that set a password through an administrator's link, or change the current one."""

from base64 import b64encode
from collections.abc import Iterable
from io import BytesIO
from typing import Any

from django.contrib import admin
from django.contrib.auth import views
from django.contrib.auth.models import User
from django.contrib.auth.tokens import default_token_generator
from django.db import transaction
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse, reverse_lazy
from django.utils.http import urlsafe_base64_encode
from django.utils.translation import gettext_lazy as _

from agentplatform.accounts.views.login import (
    PASSWORD_BACKEND,
    get_enabled_providers,
    render_login_error,
)
from agentplatform.core.site_url import build_absolute_url
from audit_app import recording
from audit_app.actions import Action, EntryPoint
from audit_app.admin_mixins import get_admin_actor
from audit_app.recording import Actor
from tools_app.documents.spreadsheets import write_csv


def get_password_eligible_users() -> QuerySet[User]:
    return User.objects.filter(Q(identity=None) | Q(is_superuser=True), is_active=True)


def make_password_link(user: User) -> str:
    uidb64 = urlsafe_base64_encode(str(user.pk).encode())
    token = default_token_generator.make_token(user)
    return build_absolute_url(reverse("choose_password", args=[uidb64, token]))


@transaction.atomic
def render_password_links(request: HttpRequest, user_ids: Iterable[int]) -> HttpResponse:
    links = []
    for user in get_password_eligible_users().filter(pk__in=user_ids).order_by("username"):
        reason = _("Made a link with which to choose a password.")
        recording.record_entry(
            Action.RECORD_CHANGED, get_admin_actor(request), user, reason=str(reason)
        )
        links.append((user.username, user.email, make_password_link(user)))
    write_csv(file := BytesIO(), ["username", "email", "link"], links)
    context = {
        "title": _("Links to choose a password"),
        "opts": User._meta,
        "links": links,
        "csv": b64encode(file.getvalue()).decode(),
    }
    return render(request, "accounts/links.html", admin.site.each_context(request) | context)


class PasswordViewMixin:
    template_name: Any = "accounts/form.html"
    success_url: Any = reverse_lazy("chat")

    @transaction.atomic
    def form_valid(self, form: Any) -> HttpResponse:
        actor = Actor.for_user(form.user, EntryPoint.WEB)
        recording.record_entry(Action.RECORD_CHANGED, actor, form.user, details={"password": ""})
        return super().form_valid(form)  # type: ignore[misc]


class SetPasswordView(PasswordViewMixin, views.PasswordResetConfirmView):
    title = _("Choose your password")
    extra_context = {"action": _("Save and sign in")}
    post_reset_login, post_reset_login_backend = True, PASSWORD_BACKEND

    def get_user(self, uidb64: str) -> Any:
        user = super().get_user(uidb64)
        return user and get_password_eligible_users().filter(pk=user.pk).first()

    def render_to_response(self, context: Any, **options: Any) -> HttpResponse:
        if not self.validlink:
            error_message = _(
                "That link was used or has expired. Ask an administrator for another."
            )
            return render_login_error(self.request, error_message, 404)
        note = _("Your user name is %s.") % context["form"].user.username
        return super().render_to_response(context | {"note": note}, **options)


class ChangePasswordView(PasswordViewMixin, views.PasswordChangeView):
    def get_context_data(self, **context: Any) -> dict[str, Any]:
        is_connected = hasattr(self.request.user, "identity")
        context |= {
            "action": _("Change password"),
            "to_connect": () if is_connected else get_enabled_providers,
        }
        return super().get_context_data(**context)
