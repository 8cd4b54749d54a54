from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class DatabaseConfig(AppConfig):
    name = "tools_app.database"
    verbose_name = _("Data")

    def ready(self) -> None:
        from tools_app.access.provenance import OriginType, origin_types
        from tools_app.database.policy import build_table_checker, get_table_user_ids

        origin_types["table"] = OriginType(build_table_checker, get_table_user_ids)
