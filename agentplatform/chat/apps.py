from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class ChatConfig(AppConfig):
    name = "agentplatform.chat"
    verbose_name = _("Assistants")

    def ready(self) -> None:
        from agentplatform.chat import receivers  # noqa: F401
