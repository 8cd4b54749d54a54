from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class MailConfig(AppConfig):
    name = "tools_app.mail"
    verbose_name = _("Mail")

    def ready(self) -> None:
        from tools_app.mail.notification_backend import (
            filter_email_recipients,
            send_notification_emails,
        )
        from tools_app.notifications.backends import NotificationBackend, notification_backends

        notification_backends["email"] = NotificationBackend(
            filter_email_recipients, send_notification_emails
        )
