from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class McpConfig(AppConfig):
    name = "tools_app.mcp"
    verbose_name = _("Tools")

    def ready(self) -> None:
        from tools_app.mcp import receivers, tool_provider  # noqa: F401
