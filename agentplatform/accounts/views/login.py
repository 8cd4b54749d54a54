"""The login view, and audit entries for successful and failed logins."""

from typing import Any

from django.contrib.auth import views
from django.contrib.auth.forms import AuthenticationForm
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext_lazy as _

from agentplatform.accounts.models import SignInProvider
from agentplatform.accounts.throttling import set_device_cookie

PASSWORD_BACKEND = "django.contrib.auth.backends.ModelBackend"


def get_enabled_providers() -> QuerySet[SignInProvider]:
    return SignInProvider.objects.filter(enabled=True)


LOGIN_CONTEXT = {
    "title": _("Sign in"),
    "action": _("Sign in"),
    "providers": get_enabled_providers,
    "signs_in": True,
}


class LoginView(views.LoginView):
    template_name = "accounts/form.html"
    extra_context = LOGIN_CONTEXT

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        return set_device_cookie(super().form_valid(form), form.get_user().get_username())


login_view = LoginView.as_view()


def render_login_error(request: HttpRequest, error_message: object, status: int) -> HttpResponse:
    context = {
        "form": AuthenticationForm(),
        "problem": error_message,
        "next": request.POST.get("next"),
    }
    return render(request, "accounts/form.html", LOGIN_CONTEXT | context, status=status)


def render_lockout(request: HttpRequest, response: HttpResponse, credentials: Any) -> HttpResponse:
    error_message = _("Too many wrong passwords have been tried. Try again in 15 minutes.")
    return render_login_error(request, error_message, 429)
