"""Language selection. A cookie caches the user's preference, so that requests need no query."""

from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.middleware.locale import LocaleMiddleware
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST
from django.views.i18n import set_language

from tools_app.languages.models import Preference

LANGUAGE_SESSION_KEY = "chosen_language"


@require_POST
def switch_language(request: HttpRequest) -> HttpResponse:
    language = request.POST.get("language", "")
    if language not in dict(settings.LANGUAGES):
        return HttpResponseBadRequest(_("That language is not supported."))
    if isinstance(request.user, User):
        save_language_preference(request.user, language, is_chosen=True)
    else:
        request.session[LANGUAGE_SESSION_KEY] = language
    return set_language(request)


def save_language_preference(user: User, language: str, *, is_chosen: bool) -> None:
    fields = {"language": language, "is_chosen": is_chosen}
    Preference.objects.update_or_create(user=user, defaults=fields)


class AccountLocaleMiddleware(LocaleMiddleware):
    """Also sets the language cookie after login, because `user_logged_in` provides no response."""

    def process_response(self, request: HttpRequest, response: Any) -> Any:
        if (chosen_language := getattr(request, "language_cookie", None)) is not None:
            response.set_cookie(
                settings.LANGUAGE_COOKIE_NAME,
                chosen_language,
                max_age=settings.LANGUAGE_COOKIE_AGE if chosen_language else 0,
                samesite=settings.LANGUAGE_COOKIE_SAMESITE,
            )
        return super().process_response(request, response)
