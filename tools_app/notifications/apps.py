from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class NotificationsConfig(AppConfig):
    name = "tools_app.notifications"
    label = "notices"  # Stored in table names, permissions and migration records.
    verbose_name = _("Review")
