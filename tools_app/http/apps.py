from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class HttpConfig(AppConfig):
    name = "tools_app.http"
    verbose_name = _("HTTP tools")

    def ready(self) -> None:
        from tools_app.http import receivers, tool_provider  # noqa: F401
