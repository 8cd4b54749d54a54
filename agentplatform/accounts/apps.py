from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class AccountsConfig(AppConfig):
    name = "agentplatform.accounts"
    verbose_name = _("People")

    def ready(self) -> None:
        from agentplatform.accounts import receivers  # noqa: F401
