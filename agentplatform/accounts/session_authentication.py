"""REST API authentication by session cookie."""

from typing import Any

from django.contrib.auth.models import User
from drf_spectacular.authentication import SessionScheme
from rest_framework.authentication import SessionAuthentication

from tools_app.access.principal import Principal


class PrincipalSessionAuthentication(SessionAuthentication):
    """Sets `request.auth` to a Principal, as the API key and JWT authenticators do."""

    def authenticate(self, request: Any) -> tuple[User, Principal] | None:
        if (result := super().authenticate(request)) is None:
            return None
        user, _auth = result
        return user, Principal(user, scope=None)


class PrincipalSessionScheme(SessionScheme):
    target_class = f"{__name__}.PrincipalSessionAuthentication"
