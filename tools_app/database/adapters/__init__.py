"""One adapter for each database engine. A URL whose scheme has no adapter is rejected."""

from django.utils.translation import gettext as _

from tools_app.database.adapters import mysql, postgresql, sqlite  # noqa: F401  Self-registering.
from tools_app.database.adapters.base import ADAPTERS, Adapter
from tools_app.exceptions import ToolError

__all__ = ["Adapter", "get_adapter"]


def get_adapter(url: str) -> Adapter:
    scheme = url.partition(":")[0].partition("+")[0].lower()
    if scheme not in ADAPTERS:
        raise ToolError(
            _("There is no adapter for the URL scheme “%(scheme)s”. Supported: %(known)s.")
            % {"scheme": scheme[:30], "known": ", ".join(sorted(ADAPTERS))}
        )
    return ADAPTERS[scheme]
